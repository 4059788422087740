package recurrent

import (
	"math"
	"sync/atomic"
	"unsafe"

	"github.com/tflrun/tflrun/internal/intmath"
	"github.com/tflrun/tflrun/pal"
	"github.com/tflrun/tflrun/pal/simd/elementwise"
	"github.com/tflrun/tflrun/pal/simd/requant"
	"github.com/tflrun/tflrun/schema"
)

// IntegerCellParams describes the elementwise part of an integer LSTM.
type IntegerCellParams struct {
	pal.LSTMCellParams
	CellCount int
	// Coupled computes the input gate as one minus the forget gate (CIFG).
	Coupled bool
	// RecurrentMultipliers requantizes the recurrent accumulators of each gate.
	RecurrentMultipliers [MaxGateCount]pal.Scaler
	// HiddenType is Int8, Uint8 or Int16. HiddenZeroPoint is added to the hidden state before it saturates to that type.
	HiddenType      schema.Type
	HiddenZeroPoint int32
}

// IntegerCell computes one time step of one sequence. Its gates are int16 values with a stride of PaddedCount.
type IntegerCell struct {
	CellShape
	kernels *Kernels
	params  IntegerCellParams

	recurrentMultipliers                                [MaxGateCount]requant.VectorMultiplier
	forgetMultiplier, inputMultiplier, hiddenMultiplier requant.VectorMultiplier
	recurrentMin, recurrentMax                          int32
	// Each of these holds an int16 twice, except that hiddenSignMask holds a byte four times. A Uint8 hidden state is
	// computed as Int8 and XORed with hiddenSignMask.
	stateMin, stateMax, hiddenZeroPoint, hiddenSignMask uint32
	hiddenBytes                                         int
	cellFormat                                          expInputFormat

	// If usesLUT is 1, these interpolated lookup tables activate the gates before the microkernels run.
	usesLUT                  int
	logistic, tanh, cellTanh *elementwise.Map
}

// expInputFormat describes the fixed-point format of the argument of pal.fixedExp to the assembly. Each field holds an int16
// twice.
type expInputFormat struct {
	// factor negates the argument, and left-aligns its remainder modulo 1/4.
	factor uint32
	// powers holds the masks of the bits with the values 1/4, 1/2 and so on. The last mask covers all bits of value 16 or
	// more.
	powers [7]uint32
}

func newExpInputFormat(integerBits int) expInputFormat {
	c := expInputFormat{factor: intmath.Replicate(-1<<integerBits, 2)}
	for i := range c.powers {
		bits := int32(1) << (13 - integerBits + i)
		if i == len(c.powers)-1 {
			bits = -bits
		}
		c.powers[i] = intmath.Replicate(bits&math.MaxInt16, 2)
	}
	return c
}

// NewIntegerCell prepares a cell.
func (k *Kernels) NewIntegerCell(params IntegerCellParams) *IntegerCell {
	signMask := int32(intmath.FromBool(params.HiddenType == schema.Uint8) << 7)
	c := &IntegerCell{
		CellShape: k.newCellShape(params.CellCount, 2, params.Coupled), kernels: k, params: params,
		usesLUT:          intmath.FromBool(params.Interpolates),
		forgetMultiplier: k.requant.NewVectorMultiplier(params.Forget),
		inputMultiplier:  k.requant.NewVectorMultiplier(params.Input),
		hiddenMultiplier: k.requant.NewVectorMultiplier(params.Hidden),
		recurrentMin:     params.Recurrent.Min, recurrentMax: params.Recurrent.Max,
		stateMin: intmath.Replicate(params.Cell.Min, 2), stateMax: intmath.Replicate(params.Cell.Max, 2),
		hiddenZeroPoint: intmath.Replicate(params.HiddenZeroPoint-signMask, 2), hiddenSignMask: intmath.Replicate(signMask, 1),
		hiddenBytes: params.HiddenType.Size(),
	}
	for gate := range c.GateCount {
		c.recurrentMultipliers[gate] = k.requant.NewVectorMultiplier(params.RecurrentMultipliers[gate])
	}
	if !params.Interpolates {
		c.cellFormat = newExpInputFormat(16 + params.Exponent)
		return c
	}
	c.logistic = k.elementwise.NewSigmoid16(pal.GateSigmoid(pal.GateExponent, false))
	c.tanh = k.elementwise.NewSigmoid16(pal.GateSigmoid(pal.GateExponent, true))
	c.cellTanh = k.elementwise.NewSigmoid16(pal.GateSigmoid(params.Exponent, true))
	return c
}

// HiddenBytes returns the size of a hidden value.
func (c *IntegerCell) HiddenBytes() int { return c.hiddenBytes }

// FlipSignBits converts values between int8 and uint8 in place, by XORing the sign bit.
func (k *Kernels) FlipSignBits(values []byte) {
	k.strided.CopyRows(values, values, 0, 0, 1, len(values), intmath.Replicate(0x80, 1))
}

// Gate returns the values of one gate, including the padding.
func (c *IntegerCell) Gate(gates []int16, gate int) []int16 {
	return gates[gate*c.PaddedCount:][:c.PaddedCount]
}

// AccumulateGates sets gates to inputTerms plus the requantized recurrentAcc. In both, the gates have a stride of CellCount.
func (c *IntegerCell) AccumulateGates(gates, inputTerms []int16, recurrentAcc []int32) {
	c.kernels.accumulateGates(getCheckedPointer(gates, c.GateCount*c.PaddedCount),
		getCheckedPointer(inputTerms, c.GateBufferLength()), getCheckedPointer(recurrentAcc, c.GateBufferLength()), c)
}

// UpdateState replaces cell by the new cell state. It clobbers every gate except the output gate.
func (c *IntegerCell) UpdateState(cell, gates []int16) {
	if c.usesLUT != 0 {
		c.activate(c.logistic, gates, GateForget)
		c.activate(c.tanh, gates, GateCell)
		if c.GateCount > GateInput {
			c.activate(c.logistic, gates, GateInput)
		}
	}
	c.kernels.updateIntegerState(getCheckedPointer(cell, c.PaddedCount), getCheckedPointer(gates, c.GateCount*c.PaddedCount), c)
}

// ComputeHidden computes the hidden state from the new cell state and the output gate. It clobbers gates.
func (c *IntegerCell) ComputeHidden(hidden []byte, cell, gates []int16) {
	if c.usesLUT != 0 {
		c.activate(c.logistic, gates, GateOutput)
		activated := c.Gate(gates, GateCell)
		c.cellTanh.Apply(schema.BytesOf(activated), schema.BytesOf(cell))
		cell = activated
	}
	c.kernels.computeIntegerHidden(getCheckedPointer(hidden, c.PaddedCount*c.hiddenBytes),
		getCheckedPointer(cell, c.PaddedCount), &c.Gate(gates, GateOutput)[0], c)
}

func (c *IntegerCell) activate(lut *elementwise.Map, gates []int16, gate int) {
	values := schema.BytesOf(c.Gate(gates, gate))
	lut.Apply(values, values)
}

// AddScaledProducts adds the scaled product of a and b to each element of dst, with saturation.
func (k *Kernels) AddScaledProducts(dst, a, b []int16, s *requant.VectorMultiplier) {
	k.addScaledProducts(dst, a[:len(dst)], b[:len(dst)], s)
}

func saturate16(x int64) int16 { return int16(min(max(x, math.MinInt16), math.MaxInt16)) }

func scaleProduct(a, b int16, s *requant.VectorMultiplier) int64 {
	return int64(s.Apply(int64(a) * int64(b)))
}

func accumulateGatesPortable(gates, inputTerms *int16, recurrentAcc *int32, c *IntegerCell) {
	dst := unsafe.Slice(gates, c.GateBufferLength())
	inputs := unsafe.Slice(inputTerms, c.GateBufferLength())
	acc := unsafe.Slice(recurrentAcc, c.GateBufferLength())
	for gate := range c.GateCount {
		for i := gate * c.CellCount; i < (gate+1)*c.CellCount; i++ {
			dst[i] = saturate16(int64(inputs[i]) + int64(c.params.Recurrent.Apply(c.recurrentMultipliers[gate].Apply(int64(acc[i])))))
		}
	}
}

func updateIntegerStatePortable(cell, gates *int16, c *IntegerCell) {
	gateValues := unsafe.Slice(gates, c.GateCount*c.CellCount)
	state := unsafe.Slice(cell, c.CellCount)
	for i, previous := range state {
		forget := c.applyLogistic(gateValues[GateForget*c.CellCount+i])
		candidate := c.applyTanh(gateValues[GateCell*c.CellCount+i], pal.GateExponent)
		input := math.MaxInt16 - forget
		if c.GateCount > GateInput {
			input = c.applyLogistic(gateValues[GateInput*c.CellCount+i])
		}
		forgetTerm := saturate16(scaleProduct(forget, previous, &c.forgetMultiplier))
		inputTerm := saturate16(scaleProduct(input, candidate, &c.inputMultiplier))
		state[i] = int16(c.params.Cell.Apply(int32(forgetTerm) + int32(inputTerm)))
	}
}

func computeIntegerHiddenPortable(hidden *byte, cell, gate *int16, c *IntegerCell) {
	dst := unsafe.Slice(hidden, c.CellCount*c.hiddenBytes)
	outputGate := unsafe.Slice(gate, c.CellCount)
	typeMin, typeMax, _ := c.params.HiddenType.Range()
	for i, state := range unsafe.Slice(cell, c.CellCount) {
		product := scaleProduct(c.applyLogistic(outputGate[i]), c.applyTanh(state, c.params.Exponent), &c.hiddenMultiplier)
		value := min(max(int64(saturate16(product))+int64(c.params.HiddenZeroPoint), typeMin), typeMax)
		if c.hiddenBytes == 1 {
			dst[i] = byte(value)
		} else {
			schema.View[int16](dst)[i] = int16(value)
		}
	}
}

// lazyLUT memoizes an int16 function that is slow in scalar code. A zero entry has not been computed, so pages that no model
// needs are never touched.
type lazyLUT [1 << 16]atomic.Uint32

var (
	logisticLUT lazyLUT
	// tanhLUTs is indexed by the number of integer bits of the argument.
	tanhLUTs [7]lazyLUT
)

func (l *lazyLUT) lookup(x int16, function func(int16) int16) int16 {
	const validBit = 1 << 16
	entry := l[uint16(x)].Load()
	if entry == 0 {
		entry = validBit | uint32(uint16(function(x)))
		l[uint16(x)].Store(entry)
	}
	return int16(entry)
}

func (c *IntegerCell) applyLogistic(x int16) int16 {
	if c.usesLUT != 0 {
		return x
	}
	return logisticLUT.lookup(x, func(x int16) int16 { return pal.FixedLogistic(x, 15+pal.GateExponent) })
}

func (c *IntegerCell) applyTanh(x int16, exponent int) int16 {
	if c.usesLUT != 0 {
		return x
	}
	return tanhLUTs[15+exponent].lookup(x, func(x int16) int16 { return pal.FixedTanh(x, 15+exponent) })
}

func addScaledProductsPortable(dst, a, b []int16, s *requant.VectorMultiplier) {
	for i := range dst {
		dst[i] = saturate16(int64(dst[i]) + scaleProduct(a[i], b[i], s))
	}
}
