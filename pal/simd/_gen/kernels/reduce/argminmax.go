package reduce

import (
	"github.com/tflrun/tflrun/pal/simd/gen/asm"
	"github.com/tflrun/tflrun/pal/simd/gen/kernels/tensortype"
)

func defineArgMinMax(f *asm.File) {
	if f.IsExtension() {
		return
	}
	const signature = "(dst []int32, src []byte, a *ArgMinMax)"
	for _, t := range []tensortype.Type{tensortype.Int8, tensortype.Uint8, tensortype.Int32, tensortype.Float32} {
		tensortype.DefineKernel(f, "argMinMaxContiguous", t, signature, func(k *asm.Function) { newArgMaxEmitter(k, t).emitContiguous() })
		tensortype.DefineKernel(f, "argMinMaxStrided", t, signature, func(k *asm.Function) { newArgMaxEmitter(k, t).emitStrided() })
	}
	if f.VectorBytes <= 32 { // wider targets inherit it, because of ReduceMinU16
		f.DefineKernel("argMinMaxBytes", signature, emitArgMinMaxBytes)
	}
}

// argMaxEmitter emits a search that keeps, in each lane, the running maximum and the index of its first occurrence.
// ArgMinMax.orderMask turns an argmin into an argmax.
type argMaxEmitter struct {
	*asm.Function
	asm.Element
	greater, max                asm.Instruction
	params                      asm.Reg
	orderMask, negativeInfinity asm.Vecs
}

func newArgMaxEmitter(k *asm.Function, t tensortype.Type) *argMaxEmitter {
	e := &argMaxEmitter{Function: k, Element: t.Widened, greater: asm.GreaterI32, max: asm.MaxI32, params: k.LoadParam("a")}
	e.orderMask = k.Splat(asm.Field(e.params, "ArgMinMax_orderMask"))
	if t == tensortype.Float32 {
		e.greater = asm.GreaterF32
		e.max = asm.MaxF32
		e.negativeInfinity = k.SplatBits(0xff800000)
	}
	return e
}

func (e *argMaxEmitter) load(chunk asm.Chunk, src asm.Reg) asm.Vecs {
	x := chunk.LoadAt(asm.At(src, 0), e.Element)
	e.Op(asm.Xor, x, x, e.orderMask)
	return x
}

// update merges x into best and bestIndices. indices must exceed all earlier indices.
func (e *argMaxEmitter) update(best, bestIndices, x, indices asm.Vecs) {
	isGreater := e.AllocLike(x)
	e.Compare(e.greater, isGreater, x, best)
	if e.Has(asm.NaNPropagation) && e.negativeInfinity != nil {
		e.Op(asm.MaxNumberF32, x, x, e.negativeInfinity) // a NaN must not replace best
	}
	e.Op(e.max, best, x, best)
	e.Op(asm.And, isGreater, isGreater, indices)
	e.Op(asm.MaxI32, bestIndices, bestIndices, isGreater)
}

func (e *argMaxEmitter) emitStrided() {
	k := e.Function
	dst := k.LoadStream("dst", asm.Bits32)
	src := k.LoadStream("src", e.Element)
	axisStride := k.LoadReg(asm.Field(e.params, "ArgMinMax_axisStride"))
	one := k.SplatBits(1)
	k.ForEach(k.LoadLen("dst"), 2, []asm.Stream{dst, src}, func(chunk asm.Chunk) {
		row := k.LoadReg(src.Pointer)
		best := e.load(chunk, row)
		bestIndices := k.AllocZeros(chunk.VectorCount)
		index := k.AllocZeros(1)
		k.RepeatNonzero(k.LoadReg(asm.Field(e.params, "ArgMinMax_axisSize")), func() {
			e.update(best, bestIndices, e.load(chunk, row), index)
			k.Op(asm.AddI32, index, index, one)
			k.Add(row, axisStride)
		})
		chunk.Store(dst, bestIndices)
	})
}

func (e *argMaxEmitter) emitContiguous() {
	k := e.Function
	dst := k.LoadParam("dst")
	src := k.LoadStream("src", e.Element)
	laneIndices := k.ConstSequence(0, 1)
	k.RepeatNonzero(k.LoadLen("dst"), func() {
		best := e.load(k.NewChunk(1, 1, 4), src.Pointer)
		bestIndices := k.AllocZeros(1)
		indices := k.AllocVecs(1)
		k.SplatLane0(best[0])
		k.Copy(indices, laneIndices)
		k.ForEach(k.LoadReg(asm.Field(e.params, "ArgMinMax_axisSize")), 1, []asm.Stream{src}, func(chunk asm.Chunk) {
			x := e.load(chunk, src.Pointer)
			chunk.FillUnused(x, best)
			e.update(best, bestIndices, x, indices)
			if !chunk.IsMasked() {
				k.Op(asm.AddI32, indices, indices, k.SplatBits(uint32(chunk.ElementCount)))
			}
		})
		// Lanes below the overall maximum get the index MaxInt32, so that the horizontal minimum ignores them.
		mask := indices
		k.Copy(mask, best)
		k.Reduce(e.max, mask)
		k.Compare(e.greater, mask, mask, best)
		k.Shift(asm.ShiftRightU32, mask, mask, 1)
		k.Op(asm.Or, bestIndices, bestIndices, mask)
		k.Reduce(asm.MinI32, bestIndices)
		k.StoreBytes(asm.At(dst, 0), bestIndices[0], 4)
		k.Add(dst, 4)
	})
}

// emitArgMinMaxBytes packs each value and its index into a 16-bit key, so that one minimum finds both.
func emitArgMinMaxBytes(k *asm.Function) {
	dst := k.LoadParam("dst")
	row := k.LoadParam("src")
	params := k.LoadParam("a")
	tailOffset := k.LoadReg(asm.Field(params, "ArgMinMax_tailOffset"))
	outputStride := k.LoadReg(asm.Field(params, "ArgMinMax_outputStride"))
	orderMask := k.Splat(asm.Field(params, "ArgMinMax_byteOrderMask"))
	tailIndices := k.Load(asm.Field(params, "ArgMinMax_tailIndices"), 1)
	tailMask := k.Load(asm.Field(params, "ArgMinMax_tailMask"), 1)
	firstIndices := k.ConstSequence(0x03020100, 0x04040404)
	indexIncrement := k.SplatBits(uint32(k.VectorBytes) * 0x01010101)
	indexMask := k.SplatBits(0xff)
	loadKeys := func(offset asm.Reg, indices, tailMask asm.Vecs) asm.Vecs {
		x, high := k.Load(asm.Mem{Base: row, Index: offset}, 1), k.AllocVecs(1)
		k.Op(asm.Xor, x, x, orderMask)
		if tailMask != nil {
			k.Op(asm.Or, x, x, tailMask)
		}
		k.Op(asm.ZipHigh8, high, indices, x)
		k.Op(asm.ZipLow8, x, indices, x)
		k.Op(asm.MinU16, x, x, high)
		return x
	}
	emitRows := func(hasMultipleVectors bool) {
		k.RepeatNonzero(k.LoadLen("dst"), func() {
			best := loadKeys(tailOffset, tailIndices, tailMask)
			if hasMultipleVectors {
				offset, indices := k.LoadReg(0), k.AllocVecs(1)
				k.Copy(indices, firstIndices)
				k.DoWhile(func() {
					k.Op(asm.MinU16, best, best, loadKeys(offset, indices, nil))
					k.Op(asm.AddI8, indices, indices, indexIncrement)
					k.Add(offset, k.VectorBytes)
				}, offset, asm.Less, tailOffset)
			}
			k.ReduceMinU16(best[0])
			k.Op(asm.And, best, best, indexMask)
			k.StoreBytes(asm.At(dst, 0), best[0], 4)
			k.Add(dst, 4)
			k.Add(row, outputStride)
		})
	}
	k.If(tailOffset, asm.Equal, 0, func() { emitRows(false) })
	k.If(tailOffset, asm.NotEqual, 0, func() { emitRows(true) })
}
