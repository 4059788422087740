package winograd

import (
	"math/bits"

	"github.com/tflrun/tflrun/pal/simd/gen/asm"
)

// The 8-bit transforms implement F(4x4, 3x3) with the interpolation points 0, ±1, ±2 and infinity along each axis, in that order.
// Their matrices are scaled to integers, so output i of an axis is too large by the factor 3 << outputShifts[i].
var outputShifts = [4]int{3, 2, 1, 1}

// emitResult receives result index of a 1-D transform. compute emits the instructions for it, the last through out.
type emitResult func(index int, compute func(out laneArithmetic) asm.Vec)

// tileTransform maps a square of srcSize vectors to a square of dstSize vectors, by applying a 1-D transform to its columns
// and then to its rows.
type tileTransform struct {
	srcSize, dstSize       int
	srcElement, dstElement asm.Element
	transformLine          func(a laneArithmetic, x asm.Vecs, emit emitResult)
	isFloat                bool
}

func defineWinograd(f *asm.File) {
	if f.IsExtension() {
		return
	}
	define := func(name string, t tileTransform) { defineTransform(f, "int8."+name, t) }
	int8To16 := asm.Element{Bytes: 1, LaneBytes: 2, Signed: true}
	define("transformInput", tileTransform{srcSize: 6, dstSize: 6, srcElement: int8To16, dstElement: asm.Bits16, transformLine: transformInputLine})
	define("transformWeights", tileTransform{srcSize: 3, dstSize: 6, srcElement: asm.Bits16, dstElement: asm.Bits16, transformLine: transformWeightLine})
	define("transformOutput", tileTransform{srcSize: 6, dstSize: 4, srcElement: asm.Bits32, dstElement: asm.Bits32, transformLine: transformOutputLine})
	defineFloat32Transforms(f)
}

func defineTransform(f *asm.File, field string, t tileTransform) {
	f.DefineKernel(field, "(dst, src []byte, strides *tileStrides, elementCount int) uint32", func(k *asm.Function) { emitTileTransform(k, t) })
}

func transformInputLine(a laneArithmetic, d asm.Vecs, emit emitResult) {
	even2, odd2 := a.addMultiple(d[4], -1, d[2]), a.addMultiple(d[3], -1, d[1])
	emit(0, func(out laneArithmetic) asm.Vec { return out.addMultiple(even2, 4, a.addMultiple(d[0], -1, d[2])) })
	emit(3, func(out laneArithmetic) asm.Vec { return out.addMultiple(even2, 2, odd2) })
	emit(4, func(out laneArithmetic) asm.Vec { return out.addMultiple(even2, -2, odd2) })
	emit(5, func(out laneArithmetic) asm.Vec { return out.addMultiple(a.addMultiple(d[5], -1, d[3]), -4, odd2) })
	even1, odd1 := a.addMultiple(d[4], -4, d[2]), a.addMultiple(d[3], -4, d[1])
	emit(1, func(out laneArithmetic) asm.Vec { return out.addMultiple(even1, 1, odd1) })
	emit(2, func(out laneArithmetic) asm.Vec { return out.addMultiple(even1, -1, odd1) })
}

func transformWeightLine(a laneArithmetic, g asm.Vecs, emit emitResult) {
	emit(0, func(out laneArithmetic) asm.Vec { return out.multiply(6, g[0]) })
	for i, sign := range []int{-1, 1} {
		point := i + 1
		even := a.addMultiple(g[0], point*point, g[2])
		emit(2*i+1, func(out laneArithmetic) asm.Vec { return out.multiply(sign, a.addMultiple(even, point, g[1])) })
		emit(2*i+2, func(out laneArithmetic) asm.Vec { return out.multiply(sign, a.addMultiple(even, -point, g[1])) })
	}
	emit(5, func(out laneArithmetic) asm.Vec { return out.multiply(6, g[2]) })
}

func transformOutputLine(a laneArithmetic, m asm.Vecs, emit emitResult) {
	for parity, sign := range []int{1, -1} {
		a.Scope(func() {
			at1, at2 := a.addMultiple(m[1], sign, m[2]), a.addMultiple(m[3], sign, m[4])
			for i := parity; i < 4; i += 2 {
				emit(i, func(out laneArithmetic) asm.Vec {
					var y asm.Vec
					if i < 3 {
						y = out.addMultiple(at2, 4>>i, at1)
					} else {
						y = out.addMultiple(at1, 2, at2)
					}
					if i == 0 || i == 3 { // these also include the points 0 and infinity
						a.Op(a.add, asm.Vecs{y}, asm.Vecs{y}, asm.Vecs{m[i/3*5]})
					}
					return y
				})
			}
		})
	}
}

// laneArithmetic emits arithmetic for one lane type. A result is in dst if that is set and otherwise in a new register,
// unless it equals an operand.
type laneArithmetic struct {
	*asm.Function
	add, sub  asm.Instruction
	shiftLeft asm.ShiftInstruction
	dst       asm.Vecs
}

func (a laneArithmetic) withDestination(dst asm.Vecs) laneArithmetic {
	a.dst = dst
	return a
}

func (a laneArithmetic) allocateResult() asm.Vecs {
	if a.dst != nil {
		return a.dst
	}
	return a.AllocVecs(1)
}

func newLaneArithmetic(k *asm.Function, t tileTransform) laneArithmetic {
	if t.isFloat {
		return laneArithmetic{Function: k, add: asm.AddF32, sub: asm.SubF32}
	}
	if t.dstElement.LaneBytes == 2 {
		return laneArithmetic{Function: k, add: asm.AddI16, sub: asm.SubI16, shiftLeft: asm.ShiftLeftI16}
	}
	return laneArithmetic{Function: k, add: asm.AddI32, sub: asm.SubI32, shiftLeft: asm.ShiftLeftI32}
}

// multiply returns factor*x. A factor other than 1 needs integer lanes, of 16 bits unless it is a power of two.
func (a laneArithmetic) multiply(factor int, x asm.Vec) asm.Vec {
	if factor == 1 {
		return x
	}
	result, factorBits := a.allocateResult(), uint16(factor)
	switch {
	case factor == 2:
		a.Op(a.add, result, asm.Vecs{x}, asm.Vecs{x})
	case bits.OnesCount16(factorBits) == 1:
		a.Shift(a.shiftLeft, result, asm.Vecs{x}, bits.TrailingZeros16(factorBits))
	default:
		a.OpU32(asm.MulI16, result, asm.Vecs{x}, uint32(factorBits)*0x10001)
	}
	return result[0]
}

// addMultiple returns x + factor*y.
func (a laneArithmetic) addMultiple(x asm.Vec, factor int, y asm.Vec) asm.Vec {
	result := a.allocateResult()
	a.Scope(func() {
		if factor < 0 {
			a.Op(a.sub, result, asm.Vecs{x}, asm.Vecs{a.withDestination(nil).multiply(-factor, y)})
		} else {
			a.Op(a.add, result, asm.Vecs{x}, asm.Vecs{a.withDestination(nil).multiply(factor, y)})
		}
	})
	return result[0]
}

// tileEmitter emits a winograd.transform. Between the two passes, the rows that do not fit in registers are kept in dst.
type tileEmitter struct {
	laneArithmetic
	tileTransform
	chunk    asm.Chunk
	src, dst asm.Reg
	// srcColumnStride and nextTileOffset are fields of winograd.tileStrides.
	srcColumnStride, nextTileOffset asm.Reg
	// These address the vectors of a column of the source, of a column of the destination, and of a row of the destination.
	srcColumn, dstColumn, dstRow lineAddresser
	// nonFinite accumulates the result of a float32 transform.
	nonFinite asm.Vecs
}

func (t tileTransform) inputTileSize() int      { return max(t.srcSize, t.dstSize) }
func (t tileTransform) isOutputTransform() bool { return t.dstSize < t.srcSize }

func emitTileTransform(k *asm.Function, t tileTransform) {
	e := &tileEmitter{
		laneArithmetic: newLaneArithmetic(k, t), tileTransform: t, chunk: k.NewChunk(1, k.VectorBytes/t.dstElement.LaneBytes, t.dstElement.LaneBytes),
		dst: k.LoadParam("dst"), src: k.LoadParam("src"),
	}
	lineRegisterCount := 12
	if t.isFloat {
		k.FlushSubnormals()
		lineRegisterCount = 7
		e.nonFinite = k.AllocZeros(1)
	}
	e.loadStrides()
	remainingCount := k.LoadParam("elementCount")
	k.DoWhile(func() {
		cachedRows := make([]asm.Vecs, min((k.FreeVecCount()-lineRegisterCount)/t.srcSize, t.dstSize))
		for i := range cachedRows {
			cachedRows[i] = k.AllocVecs(t.srcSize)
		}
		k.Scope(func() { k.Schedule(func() { e.transformColumns(cachedRows) }) })
		k.Scope(func() { k.Schedule(func() { e.transformRows(cachedRows) }) })
		k.Add(e.src, e.chunk.ElementCount*t.srcElement.Bytes)
		k.Add(e.dst, k.VectorBytes)
		k.Sub(remainingCount, e.chunk.ElementCount)
	}, remainingCount, asm.Greater, 0)
	if t.isFloat {
		k.Reduce(asm.Or, e.nonFinite)
	} else {
		e.nonFinite = k.AllocZeros(1)
	}
	k.FreeRegs(remainingCount)
	k.SetResult(e.nonFinite)
}

func (e *tileEmitter) loadStrides() {
	strides := e.LoadParam("strides")
	loadStride := func(name string) asm.Reg { return e.LoadReg(asm.Field(strides, "tileStrides_"+name)) }
	srcRowStride, dstColumnStride := loadStride("srcRowStride"), loadStride("dstStride")
	e.srcColumnStride, e.nextTileOffset = loadStride("srcColumnStride"), loadStride("srcNextTileOffset")
	dstRowStride := strides
	e.Move(dstRowStride, e.inputTileSize())
	e.Mul(dstRowStride, dstColumnStride)
	var srcPointer, dstPointer asm.Reg
	if e.Has(asm.MemoryOperands) { // such targets have few general registers
		srcPointer, dstPointer = e.AllocReg(), e.AllocReg()
	}
	e.srcColumn = newLineAddresser(e.Function, srcRowStride, srcPointer, e.srcSize)
	e.dstColumn = newLineAddresser(e.Function, dstRowStride, dstPointer, e.dstSize)
	e.dstRow = newLineAddresser(e.Function, dstColumnStride, dstPointer, e.inputTileSize())
}

func (e *tileEmitter) loadLine(getAddress func(index int) asm.Mem, element asm.Element) (x asm.Vecs) {
	for i := range e.srcSize {
		x = append(x, e.chunk.LoadAt(getAddress(i), element)...)
	}
	return x
}

// transformColumns is the first pass. It leaves the first rows in cachedRows, and stores the others.
func (e *tileEmitter) transformColumns(cachedRows []asm.Vecs) {
	srcStart, dstStart := e.LoadReg(e.src), e.LoadReg(e.dst)
	for j := range e.srcSize {
		if e.srcSize == e.inputTileSize() && j == e.srcSize-2 {
			e.Move(srcStart, e.src)
			e.Add(srcStart, e.nextTileOffset)
		} else if j > 0 {
			e.Add(srcStart, e.srcColumnStride)
		}
		e.Scope(func() {
			column := e.loadLine(e.srcColumn.startLine(srcStart), e.srcElement)
			getAddress := e.dstColumn.startLine(dstStart)
			e.transformLine(e.laneArithmetic, column, func(i int, compute func(laneArithmetic) asm.Vec) {
				e.Scope(func() {
					if i >= len(cachedRows) {
						result := compute(e.laneArithmetic)
						e.StoreBytes(getAddress(i), result, e.VectorBytes)
						return
					}
					cached := cachedRows[i][j : j+1]
					if result := compute(e.withDestination(cached)); result != cached[0] {
						e.Copy(cached, asm.Vecs{result})
					}
				})
			})
		})
		if len(cachedRows) < e.dstSize {
			e.Add(dstStart, e.dstRow.stride)
		}
	}
}

// transformRows is the second pass, which stores the results.
func (e *tileEmitter) transformRows(cachedRows []asm.Vecs) {
	dstStart := e.LoadReg(e.dst)
	var inverseOfNine asm.Vecs
	if e.isOutputTransform() && !e.isFloat {
		inverseOfNine = e.ConstU32(0x38e38e39)
	}
	for i := range e.dstSize {
		if i > 0 {
			e.Add(dstStart, e.dstColumn.stride)
		}
		e.Scope(func() {
			if i >= len(cachedRows) {
				cachedRows = append(cachedRows, e.loadLine(e.dstRow.startLine(dstStart), e.dstElement))
			}
			getAddress := e.dstRow.startLine(dstStart)
			e.transformLine(e.laneArithmetic, cachedRows[i], func(j int, compute func(laneArithmetic) asm.Vec) {
				// A result that is freed last lets the next one be computed meanwhile.
				y := e.AllocVecs(1)
				e.Scope(func() {
					result := asm.Vecs{compute(e.withDestination(y))}
					switch {
					case e.isOutputTransform() && e.isFloat:
						e.Op(asm.Or, e.nonFinite, e.nonFinite, asm.Vecs{e.addMultiple(result[0], -1, result[0])}) // 0 or NaN
					case e.isOutputTransform():
						e.Op(asm.MulI32, result, result, inverseOfNine)
						e.Shift(asm.ShiftRightI32, result, result, outputShifts[i]+outputShifts[j])
					}
					e.StoreBytes(getAddress(j), result[0], e.VectorBytes)
				})
				e.FreeVecs(y...)
			})
		})
	}
}
