package recurrent

import (
	"github.com/tflrun/tflrun/pal/simd/gen/asm"
	"github.com/tflrun/tflrun/pal/simd/gen/kernels/requant"
	"github.com/tflrun/tflrun/pal/simd/gen/kernels/vecmath"
)

// The gates, in the order of the constants in pal/simd/recurrent.
const (
	gateForget = iota
	gateCell
	gateOutput
	gateInput
)

func defineLSTM(f *asm.File) {
	if f.IsExtension() {
		return
	}
	f.DefineKernel("accumulateGates", "(gates, inputTerms *int16, recurrentAcc *int32, c *IntegerCell)", emitAccumulateGates)
	f.DefineKernel("updateIntegerState", "(cell, gates *int16, c *IntegerCell)", emitUpdateIntegerState)
	f.DefineKernel("computeIntegerHidden", "(hidden *byte, cell, gate *int16, c *IntegerCell)", emitIntegerHidden)
	f.DefineKernel("addScaledProducts", "(dst, a, b []int16, s *requant.VectorMultiplier)", func(k *asm.Function) {
		dst := k.LoadStream("dst", asm.Int16To32)
		a := k.LoadStream("a", asm.Int16To32)
		b := k.LoadStream("b", asm.Int16To32)
		multiplier := k.LoadParam("s")
		k.InitFixedPoint()
		k.ForEach(k.LoadLen("dst"), 2, []asm.Stream{dst, a, b}, func(chunk asm.Chunk) {
			x := chunk.Load(a)
			k.Op(asm.MulI32, x, x, chunk.Load(b))
			requant.Scale(k, asm.At(multiplier, 0), x)
			requant.LimitScaled(k, x)
			k.Op(asm.AddI32, x, x, chunk.Load(dst))
			chunk.Store(dst, x)
		})
	})
	f.DefineKernel("computeMoments", "(moments []int32, gate []int16)", emitMoments)
	const normalizeSignature = "(gate, weights []int16, bias, inverseStddev []int32, output *requant.VectorMultiplier, mean int32)"
	f.DefineKernel("normalizeGate", normalizeSignature, func(k *asm.Function) { emitNormalizeGate(k, false) })
	f.DefineKernel("normalizeGateTiesUp", normalizeSignature, func(k *asm.Function) { emitNormalizeGate(k, true) })
	f.DefineKernel("updateFloatState", "(cell, inputTerms, recurrentTerms *float32, c *FloatCell)", emitUpdateFloatState)
	f.DefineKernel("computeFloatHidden", "(hidden, cell, inputTerms, recurrentTerms *float32, c *FloatCell)", emitFloatHidden)
	f.DefineKernel("multiplyAdd", "(dst, a, b, c []float32)", func(k *asm.Function) {
		k.FlushSubnormals()
		dst := k.LoadStream("dst", asm.Bits32)
		a := k.LoadStream("a", asm.Bits32)
		b := k.LoadStream("b", asm.Bits32)
		c := k.LoadStream("c", asm.Bits32)
		k.ForEach(k.LoadLen("dst"), 2, []asm.Stream{dst, a, b, c}, func(chunk asm.Chunk) {
			x := chunk.Load(a)
			k.Op(asm.MulF32, x, x, chunk.Load(b))
			k.Op(asm.AddF32, x, x, chunk.Load(c))
			chunk.Store(dst, x)
		})
	})
	f.DefineKernel("standardize", "(values []float32, inverseCount, epsilon float32)", emitStandardize)
}

// cellLoop iterates over the vectors of a recurrent.IntegerCell or recurrent.FloatCell.
type cellLoop struct {
	*asm.Function
	params   asm.Reg
	typeName string
	// elementBytes is the size of an element of the cell state.
	elementBytes int
}

func (c cellLoop) param(name string) asm.Mem { return asm.Field(c.params, c.typeName+"_"+name) }
func (c cellLoop) shape(name string) asm.Mem { return c.param("CellShape").Field("CellShape_" + name) }

// forEachVector emits body for each vector of cells. After each iteration it advances every pointer by one vector.
func (c cellLoop) forEachVector(pointers []asm.Reg, body func()) {
	remaining := c.LoadReg(c.shape("PaddedCount"))
	c.DoWhile(func() {
		c.Scope(body)
		for _, pointer := range pointers {
			c.Add(pointer, c.VectorBytes)
		}
		c.Sub(remaining, c.VectorBytes/c.elementBytes)
	}, remaining, asm.Greater, 0)
}

// loadGateOffsets returns registers with the byte offsets of the gates from the forget gate. gateStride is in elements.
func (c cellLoop) loadGateOffsets(gateStride asm.Mem) map[int]asm.Reg {
	cellGateOffset := c.LoadReg(gateStride)
	c.ShiftLeft(cellGateOffset, c.elementBytes/2)
	inputGateOffset := c.LoadReg(cellGateOffset)
	c.Add(inputGateOffset, cellGateOffset)
	c.Add(inputGateOffset, cellGateOffset)
	return map[int]asm.Reg{gateCell: cellGateOffset, gateInput: inputGateOffset}
}

// switchOnInputGate emits body for cells with and without an input gate. It passes the gates that update the cell state.
func (c cellLoop) switchOnInputGate(body func(gates []int)) {
	c.Switch(c.shape("GateCount"),
		asm.Case("MaxGateCount", func() { body([]int{gateCell, gateForget, gateInput}) }),
		asm.Case("", func() { body([]int{gateCell, gateForget}) }))
}

func newIntegerCellLoop(k *asm.Function) cellLoop {
	k.InitFixedPoint()
	return cellLoop{Function: k, params: k.LoadParam("c"), typeName: "IntegerCell", elementBytes: 2}
}

func newFloatCellLoop(k *asm.Function) cellLoop {
	return cellLoop{Function: k, params: k.LoadParam("c"), typeName: "FloatCell", elementBytes: 4}
}

func emitAccumulateGates(k *asm.Function) {
	c := newIntegerCellLoop(k)
	gates := k.LoadStream("gates", asm.Int16To32)
	inputTerms := k.LoadParam("inputTerms")
	recurrentAcc := k.LoadParam("recurrentAcc")
	multiplier := k.AllocReg()
	k.LoadAddress(multiplier, c.param("recurrentMultipliers"))
	recurrentMin := k.Splat(c.param("recurrentMin"))
	recurrentMax := k.Splat(c.param("recurrentMax"))
	k.Repeat(k.LoadReg(c.shape("GateCount")), func() {
		inputTerm, acc := k.LoadReg(inputTerms), k.LoadReg(recurrentAcc)
		c.forEachVector([]asm.Reg{gates.Pointer, inputTerm, acc, acc}, func() {
			chunk, x := k.NewChunk(2, 2*k.LaneCount(), 4), k.Load(asm.At(acc, 0), 2)
			requant.Scale(k, asm.At(multiplier, 0), x)
			k.Op(asm.MinI32, x, x, recurrentMax)
			k.Op(asm.MaxI32, x, x, recurrentMin)
			k.Op(asm.AddI32, x, x, chunk.LoadAt(asm.At(inputTerm, 0), asm.Int16To32))
			chunk.Store(gates, x)
		})
		k.Move(inputTerm, c.shape("CellCount"))
		k.Add(inputTerm, inputTerm)
		k.Add(inputTerms, inputTerm)
		k.Add(recurrentAcc, inputTerm)
		k.Add(recurrentAcc, inputTerm)
		k.Add(multiplier, "$requant_VectorMultiplier__size")
	})
}

// scaleProduct multiplies the int16 lanes of a by those of b, requantizes the products, and saturates them to int16.
func scaleProduct(k *asm.Function, a, b asm.Vecs, multiplier asm.Mem) {
	k.Scope(func() {
		high := k.AllocVecs(1)
		k.MulWideningInPlace(a, high, b)
		products := asm.Vecs{a[0], high[0]}
		requant.Scale(k, multiplier, products)
		k.Pack(products, 4, true)
	})
}

func emitUpdateIntegerState(k *asm.Function) {
	c := newIntegerCellLoop(k)
	cell := k.LoadParam("cell")
	firstGate := k.LoadParam("gates")
	offsets := c.loadGateOffsets(c.shape("PaddedCount"))
	c.switchOnInputGate(func(gates []int) {
		c.forEachVector([]asm.Reg{cell, firstGate}, func() {
			x := k.AllocVecs(3)
			candidate, forget, input := x[0:1], x[1:2], x[2:3]
			var functions []vecmath.Sigmoid
			for i, gate := range gates {
				k.LoadBytes(x[i], asm.Mem{Base: firstGate, Index: offsets[gate]}, k.VectorBytes)
				functions = append(functions, vecmath.Sigmoid{IsTanh: gate == gateCell})
			}
			k.If(c.param("usesLUT"), asm.Equal, 0, func() { vecmath.FixedSigmoids(k, x[:len(gates)], functions...) })
			if len(gates) < len(x) {
				vecmath.OpI16(k, asm.Xor, input, forget, 1<<15-1)
			}
			scaleProduct(k, forget, k.Load(asm.At(cell, 0), 1), c.param("forgetMultiplier"))
			scaleProduct(k, input, candidate, c.param("inputMultiplier"))
			k.Op(asm.AddSatI16, forget, forget, input)
			k.Op(asm.MinI16, forget, forget, k.Splat(c.param("stateMax")))
			k.Op(asm.MaxI16, forget, forget, k.Splat(c.param("stateMin")))
			k.StoreBytes(asm.At(cell, 0), forget[0], k.VectorBytes)
		})
	})
}

func emitIntegerHidden(k *asm.Function) {
	c := newIntegerCellLoop(k)
	hidden := k.LoadParam("hidden")
	cell := k.LoadParam("cell")
	gate := k.LoadParam("gate")
	format := c.param("cellFormat")
	c.forEachVector([]asm.Reg{cell, gate}, func() {
		state, outputGate := k.Load(asm.At(cell, 0), 1), k.Load(asm.At(gate, 0), 1)
		k.If(c.param("usesLUT"), asm.Equal, 0, func() {
			// The output gate is available long before the cell state, so their activations are not interleaved.
			vecmath.FixedSigmoids(k, outputGate, vecmath.Sigmoid{})
			vecmath.FixedSigmoids(k, state, vecmath.Sigmoid{IsTanh: true, Format: &format})
		})
		scaleProduct(k, state, outputGate, c.param("hiddenMultiplier"))
		k.Op(asm.AddSatI16, state, state, k.Splat(c.param("hiddenZeroPoint")))
		k.If(c.param("hiddenBytes"), asm.Equal, 2, func() {
			k.StoreBytes(asm.At(hidden, 0), state[0], k.VectorBytes)
			k.Add(hidden, k.VectorBytes)
		})
		k.If(c.param("hiddenBytes"), asm.Equal, 1, func() {
			k.Narrow(state, asm.Element{Bytes: 1, LaneBytes: 2, Signed: true})
			k.Op(asm.Xor, state, state, k.Splat(c.param("hiddenSignMask")))
			k.StoreBytes(asm.At(hidden, 0), state[0], k.VectorBytes/2)
			k.Add(hidden, k.VectorBytes/2)
		})
	})
}

func (c cellLoop) activateFloats(x asm.Vecs) {
	c.If(c.param("isTanh"), asm.NotEqual, 0, func() { vecmath.Tanh(c.Function, x) })
	c.If(c.param("isTanh"), asm.Equal, 0, func() {
		vecmath.Clamp(c.Function, x, c.Splat(c.param("activationMin")), c.Splat(c.param("activationMax")))
	})
}

// loadGate sets dst to the sum of the vectors at a+offset and b+offset.
func (c cellLoop) loadGate(dst asm.Vecs, a, b, offset asm.Reg) {
	c.Scope(func() {
		c.Op(asm.AddF32, dst, c.Load(asm.Mem{Base: a, Index: offset}, 1), c.Load(asm.Mem{Base: b, Index: offset}, 1))
	})
}

func emitUpdateFloatState(k *asm.Function) {
	k.FlushSubnormals()
	c := newFloatCellLoop(k)
	cell := k.LoadParam("cell")
	inputTerms := k.LoadParam("inputTerms")
	recurrentTerms := k.LoadParam("recurrentTerms")
	offsets := c.loadGateOffsets(c.shape("CellCount"))
	c.switchOnInputGate(func(gates []int) {
		c.forEachVector([]asm.Reg{cell, inputTerms, recurrentTerms}, func() {
			x := k.AllocVecs(3)
			candidate, forget, input := x[0:1], x[1:2], x[2:3]
			for i, gate := range gates {
				c.loadGate(x[i:i+1], inputTerms, recurrentTerms, offsets[gate])
			}
			vecmath.Logistic(k, x[1:len(gates)])
			c.activateFloats(candidate)
			if len(gates) < len(x) {
				k.Op(asm.SubF32, input, k.ConstF32(1), forget)
			}
			k.Op(asm.MulF32, forget, forget, k.Load(asm.At(cell, 0), 1))
			k.Op(asm.MulAddF32, forget, input, candidate)
			vecmath.Clamp(k, forget, k.Splat(c.param("stateMin")), k.Splat(c.param("stateMax")))
			k.StoreBytes(asm.At(cell, 0), forget[0], k.VectorBytes)
		})
	})
}

func emitFloatHidden(k *asm.Function) {
	k.FlushSubnormals()
	c := newFloatCellLoop(k)
	hidden := k.LoadParam("hidden")
	cell := k.LoadParam("cell")
	inputTerms := k.LoadParam("inputTerms")
	recurrentTerms := k.LoadParam("recurrentTerms")
	c.forEachVector([]asm.Reg{hidden, cell, inputTerms, recurrentTerms}, func() {
		outputGate := k.AllocVecs(1)
		c.loadGate(outputGate, inputTerms, recurrentTerms, "")
		vecmath.Logistic(k, outputGate)
		state := k.Load(asm.At(cell, 0), 1)
		c.activateFloats(state)
		k.Op(asm.MulF32, state, state, outputGate)
		k.StoreBytes(asm.At(hidden, 0), state[0], k.VectorBytes)
	})
}

func emitStandardize(k *asm.Function) {
	k.FlushSubnormals()
	inverseCount, zero := k.Splat(k.Param("inverseCount")), k.AllocZeros(1)
	emitPass := func(body func(chunk asm.Chunk, values asm.Stream)) {
		k.Scope(func() {
			values := k.LoadStream("values", asm.Bits32)
			k.ForEach(k.LoadLen("values"), 1, []asm.Stream{values}, func(chunk asm.Chunk) { body(chunk, values) })
		})
	}
	mean, deviation := k.AllocZeros(1), k.AllocZeros(1)
	emitPass(func(chunk asm.Chunk, values asm.Stream) { k.Op(asm.AddF32, mean, mean, chunk.Load(values)) })
	k.Reduce(asm.AddF32, mean)
	k.Op(asm.MulF32, mean, mean, inverseCount)
	emitPass(func(chunk asm.Chunk, values asm.Stream) {
		x := chunk.Load(values)
		k.Op(asm.SubF32, x, x, mean)
		chunk.FillUnused(x, zero)
		k.Op(asm.MulAddF32, deviation, x, x)
	})
	k.Reduce(asm.AddF32, deviation)
	k.Op(asm.MulF32, deviation, deviation, inverseCount)
	k.Op(asm.AddF32, deviation, deviation, k.Splat(k.Param("epsilon")))
	k.Op(asm.SqrtF32, deviation, deviation)
	emitPass(func(chunk asm.Chunk, values asm.Stream) {
		x := chunk.Load(values)
		k.Op(asm.SubF32, x, x, mean)
		k.Op(asm.DivF32, x, x, deviation)
		chunk.Store(values, x)
	})
}
