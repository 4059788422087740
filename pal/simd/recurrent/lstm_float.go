package recurrent

import (
	"math"
	"unsafe"

	"github.com/tflrun/tflrun/internal/intmath"
	"github.com/tflrun/tflrun/pal"
)

// FloatCellParams describes the elementwise part of a float LSTM.
type FloatCellParams struct {
	CellCount int
	// Coupled computes the input gate as one minus the forget gate (CIFG).
	Coupled bool
	// Tanh selects tanh as the activation of the cell gate and the cell state. Otherwise they are clamped to Activation.
	Tanh       bool
	Activation pal.Interval
	// Clip bounds the cell state.
	Clip pal.Interval
}

// FloatCell computes one time step of one sequence. Each gate is the sum of an input term and a recurrent term. In both
// buffers the gates have a stride of CellCount.
type FloatCell struct {
	CellShape
	kernels *Kernels
	// isTanh is 0 or 1, for the assembly.
	isTanh                                           int
	activationMin, activationMax, stateMin, stateMax float32
}

// NewFloatCell prepares a cell.
func (k *Kernels) NewFloatCell(params FloatCellParams) *FloatCell {
	return &FloatCell{
		CellShape: k.newCellShape(params.CellCount, 4, params.Coupled), kernels: k, isTanh: intmath.FromBool(params.Tanh),
		activationMin: params.Activation.Min, activationMax: params.Activation.Max, stateMin: params.Clip.Min, stateMax: params.Clip.Max,
	}
}

// UpdateState replaces cell by the new cell state.
func (c *FloatCell) UpdateState(cell, inputTerms, recurrentTerms []float32) {
	c.kernels.updateFloatState(getCheckedPointer(cell, c.PaddedCount),
		getCheckedPointer(inputTerms, c.GateBufferLength()), getCheckedPointer(recurrentTerms, c.GateBufferLength()), c)
}

// ComputeHidden computes the hidden state from the new cell state and the output gate.
func (c *FloatCell) ComputeHidden(hidden, cell, inputTerms, recurrentTerms []float32) {
	offset := GateOutput * c.CellCount
	c.kernels.computeFloatHidden(getCheckedPointer(hidden, c.PaddedCount), getCheckedPointer(cell, c.PaddedCount),
		getCheckedPointer(inputTerms[offset:], c.PaddedCount), getCheckedPointer(recurrentTerms[offset:], c.PaddedCount), c)
}

// MultiplyAdd sets dst to a*b + c, without fusing the two operations. dst may alias any operand.
func (k *Kernels) MultiplyAdd(dst, a, b, c []float32) {
	k.multiplyAdd(dst, a[:len(dst)], b[:len(dst)], c[:len(dst)])
}

// Standardize replaces each x of values by (x - mean) / sqrt(variance + epsilon).
func (k *Kernels) Standardize(values []float32, epsilon float32) {
	k.standardize(values, 1/float32(len(values)), epsilon)
}

func (c *FloatCell) activate(x float32) float32 {
	if c.isTanh != 0 {
		return pal.FnTanh.Apply(x)
	}
	return pal.Interval{Min: c.activationMin, Max: c.activationMax}.Clamp(x)
}

func updateFloatStatePortable(cell, inputTerms, recurrentTerms *float32, c *FloatCell) {
	x := unsafe.Slice(inputTerms, c.GateBufferLength())
	y := unsafe.Slice(recurrentTerms, c.GateBufferLength())
	state := unsafe.Slice(cell, c.CellCount)
	for i, previous := range state {
		loadGate := func(gate int) float32 { return x[gate*c.CellCount+i] + y[gate*c.CellCount+i] }
		forget := pal.FnLogistic.Apply(loadGate(GateForget))
		input := 1 - forget
		if c.GateCount > GateInput {
			input = pal.FnLogistic.Apply(loadGate(GateInput))
		}
		state[i] = pal.Interval{Min: c.stateMin, Max: c.stateMax}.Clamp(float32(forget*previous) + float32(input*c.activate(loadGate(GateCell))))
	}
}

func computeFloatHiddenPortable(hidden, cell, inputTerms, recurrentTerms *float32, c *FloatCell) {
	dst := unsafe.Slice(hidden, c.CellCount)
	x := unsafe.Slice(inputTerms, c.CellCount)
	y := unsafe.Slice(recurrentTerms, c.CellCount)
	for i, state := range unsafe.Slice(cell, c.CellCount) {
		dst[i] = pal.FnLogistic.Apply(x[i]+y[i]) * c.activate(state)
	}
}

func multiplyAddPortable(dst, a, b, c []float32) {
	for i := range dst {
		dst[i] = float32(a[i]*b[i]) + c[i]
	}
}

func standardizePortable(values []float32, inverseCount, epsilon float32) {
	var sum, sumSquares float32
	for _, x := range values {
		sum += x
	}
	for i, x := range values {
		values[i] = x - float32(sum*inverseCount)
		sumSquares += float32(values[i] * values[i])
	}
	stddev := float32(math.Sqrt(float64(float32(sumSquares*inverseCount) + epsilon)))
	for i := range values {
		values[i] /= stddev
	}
}
