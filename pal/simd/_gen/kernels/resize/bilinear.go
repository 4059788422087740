package resize

import (
	"github.com/tflrun/tflrun/pal/simd/gen/asm"
	"github.com/tflrun/tflrun/pal/simd/gen/kernels/tensortype"
)

const bilinearBits = 11

func defineBilinear(f *asm.File) {
	if f.IsExtension() {
		return
	}
	const (
		horizontalSignature = "(dst []int32, src []byte, b *Bilinear)"
		verticalSignature   = "(dst []byte, top, bottom []int32, weight int32, fraction float32, b *Bilinear)"
		blendSignature      = "(dst, top, bottom []byte, fraction float32, b *Bilinear)"
	)
	for _, t := range []tensortype.Type{tensortype.Int8, tensortype.Uint8, tensortype.Int16} {
		tensortype.DefineKernel(f, "horizontal", t, horizontalSignature, func(k *asm.Function) { emitHorizontalPass(k, t.Widened) })
		tensortype.DefineKernel(f, "vertical", t, verticalSignature, func(k *asm.Function) { emitVerticalPass(k, t.Widened) })
	}
	tensortype.DefineKernel(f, "horizontal", tensortype.Float32, horizontalSignature, emitHorizontalFloatPass)
	tensortype.DefineKernel(f, "vertical", tensortype.Float32, verticalSignature, emitVerticalFloatPass)
	f.DefineKernel("blend", blendSignature, func(k *asm.Function) { emitBlend(k, false, false) })
	f.DefineKernel("blendProducts", blendSignature, func(k *asm.Function) { emitBlend(k, true, false) })
	f.DefineKernel("blendFused", blendSignature, func(k *asm.Function) { emitBlend(k, true, true) })
}

// bilinearPixel is one chunk of the channels of an output pixel.
type bilinearPixel struct {
	asm.Chunk
	column, low, high asm.Reg
}

func (p bilinearPixel) load(row asm.Stream, offset asm.Reg) asm.Vecs {
	return p.LoadAt(asm.Mem{Base: row.Pointer, Index: offset}, row.Element)
}

// forEachPixel stores what body returns for every pixel of a row. The loop over channels is the outer one.
func forEachPixel(k *asm.Function, dst asm.Stream, sources []asm.Stream, body func(p bilinearPixel) asm.Vecs) {
	b := k.LoadParam("b")
	pixelStride := k.LoadReg(asm.Field(b, "Bilinear_channelCount"))
	k.ShiftLeft(pixelStride, dst.Bytes/2)
	k.ForEach(k.LoadReg(asm.Field(b, "Bilinear_channelCount")), 4, append(sources, dst), func(chunk asm.Chunk) {
		output, column := k.LoadReg(dst.Pointer), k.LoadReg(asm.Field(b, "Bilinear_columns"))
		k.RepeatNonzero(k.LoadReg(asm.Field(b, "Bilinear_columns").Plus(8)), func() {
			p := bilinearPixel{chunk, column, k.LoadReg(asm.Field(column, "bilinearColumn_low")), k.LoadReg(asm.Field(column, "bilinearColumn_high"))}
			chunk.Store(asm.NewStream(output, dst.Element), body(p))
			k.Add(output, pixelStride)
			k.Add(column, "$bilinearColumn__size")
		})
	})
}

// interpolate sets first to its blend with second, in Q11. It clobbers second.
func interpolate(k *asm.Function, first, second, weight asm.Vecs) {
	k.Op(asm.SubI32, second, second, first)
	k.Op(asm.MulI32, second, second, weight)
	k.Shift(asm.ShiftLeftI32, first, first, bilinearBits)
	k.Op(asm.AddI32, first, first, second)
}

func emitHorizontalPass(k *asm.Function, from asm.Element) {
	src := k.LoadStream("src", from)
	forEachPixel(k, k.LoadStream("dst", asm.Bits32), []asm.Stream{src}, func(p bilinearPixel) asm.Vecs {
		left := p.load(src, p.low)
		interpolate(k, left, p.load(src, p.high), k.Splat(asm.Field(p.column, "bilinearColumn_weight")))
		return left
	})
}

func emitVerticalPass(k *asm.Function, to asm.Element) {
	dst, top, bottom := k.LoadStream("dst", to), k.LoadStream("top", asm.Bits32), k.LoadStream("bottom", asm.Bits32)
	weight, away := k.Splat(k.Param("weight")), k.Splat(asm.Field(k.LoadParam("b"), "Bilinear_awayMask"))
	shift, unroll := 2*bilinearBits, 4
	if to == asm.Int16To32 {
		shift, unroll = bilinearBits, 2
	}
	half, lowBits := k.SplatBits(1<<(shift-1)), k.SplatBits(1<<bilinearBits-1)
	k.ForEach(k.LoadLen("top"), unroll, []asm.Stream{dst, top, bottom}, func(chunk asm.Chunk) {
		x, other := chunk.Load(top), chunk.Load(bottom)
		switch to {
		case asm.Int16To32:
			interpolateInt16(k, x, other, weight, lowBits, away)
		case asm.Int8To32:
			interpolate(k, x, other, weight)
			k.Shift(asm.ShiftRightI32, other, x, 31)
			k.Op(asm.And, other, other, away)
			k.Op(asm.AddI32, x, x, other)
		default:
			interpolate(k, x, other, weight)
		}
		k.Op(asm.AddI32, x, x, half)
		k.Shift(asm.ShiftRightI32, x, x, shift)
		chunk.Store(dst, x)
	})
}

// interpolateInt16 is interpolate for int16, whose sums need 37 bits. If awayMask is set, it subtracts 1 from a negative
// sum, so that ties round away from zero. It leaves all but the low 11 bits in first.
func interpolateInt16(k *asm.Function, first, second, weight, lowBits, awayMask asm.Vecs) {
	low := k.AllocLike(first)
	k.Op(asm.SubI32, second, second, first)
	k.Op(asm.And, low, second, lowBits)
	k.Op(asm.MulI32, low, low, weight)
	k.Shift(asm.ShiftRightI32, second, second, bilinearBits)
	k.Op(asm.MulI32, second, second, weight)
	k.Op(asm.AddI32, first, first, second)
	k.Shift(asm.ShiftRightI32, second, low, bilinearBits)
	k.Op(asm.AddI32, second, second, first)
	k.Shift(asm.ShiftRightI32, second, second, 31)
	k.Op(asm.And, second, second, awayMask)
	k.Op(asm.AddI32, low, low, second)
	k.Shift(asm.ShiftRightI32, low, low, bilinearBits)
	k.Op(asm.AddI32, first, first, low)
}

// loadColumnWeights returns the weights of the left and the right pixel.
func (p bilinearPixel) loadColumnWeights() (left, right asm.Vecs) {
	return p.Function.Splat(asm.Field(p.column, "bilinearColumn_complement")), p.Function.Splat(asm.Field(p.column, "bilinearColumn_fraction"))
}

// loadRowWeights returns the weights of the upper and the lower row.
func loadRowWeights(k *asm.Function) (upper, lower asm.Vecs) {
	upper, lower = k.SplatFloat(1), k.Splat(k.Param("fraction"))
	k.Op(asm.SubF32, upper, upper, lower)
	return upper, lower
}

// emitWeightedSum clobbers both its values.
func emitWeightedSum(k *asm.Function, first, second, firstWeight, secondWeight asm.Vecs) asm.Vecs {
	k.Op(asm.MulF32, first, first, firstWeight)
	k.Op(asm.MulF32, second, second, secondWeight)
	k.Op(asm.AddF32, first, first, second)
	return first
}

func emitHorizontalFloatPass(k *asm.Function) {
	k.FlushSubnormals()
	src := k.LoadStream("src", asm.Bits32)
	forEachPixel(k, k.LoadStream("dst", asm.Bits32), []asm.Stream{src}, func(p bilinearPixel) asm.Vecs {
		left, right := p.loadColumnWeights()
		return emitWeightedSum(k, p.load(src, p.low), p.load(src, p.high), left, right)
	})
}

func emitVerticalFloatPass(k *asm.Function) {
	k.FlushSubnormals()
	dst, top, bottom := k.LoadStream("dst", asm.Bits32), k.LoadStream("top", asm.Bits32), k.LoadStream("bottom", asm.Bits32)
	upper, lower := loadRowWeights(k)
	k.ForEach(k.LoadLen("top"), 4, []asm.Stream{dst, top, bottom}, func(chunk asm.Chunk) {
		chunk.Store(dst, emitWeightedSum(k, chunk.Load(top), chunk.Load(bottom), upper, lower))
	})
}

// emitBlend follows pal.BilinearRule.Blend step by step.
func emitBlend(k *asm.Function, productsFirst, isFused bool) {
	top, bottom := k.LoadStream("top", asm.Uint8To32), k.LoadStream("bottom", asm.Uint8To32)
	upper, lower := loadRowWeights(k)
	half := k.SplatFloat(0.5)
	forEachPixel(k, k.LoadStream("dst", asm.Uint8To32), []asm.Stream{top, bottom}, func(p bilinearPixel) asm.Vecs {
		left, right := p.loadColumnWeights()
		corners := []struct {
			row    asm.Stream
			offset asm.Reg
			y, x   asm.Vecs
		}{{top, p.low, upper, left}, {bottom, p.low, lower, left}, {top, p.high, upper, right}, {bottom, p.high, lower, right}}
		if productsFirst {
			corners[1], corners[2] = corners[2], corners[1]
		}
		if isFused {
			corners[0], corners[1] = corners[1], corners[0]
		}
		loadFactors := func(corner int) (x, weight asm.Vecs) {
			c := corners[corner]
			x = p.load(c.row, c.offset)
			k.Op(asm.IntToFloat, x, x)
			if !productsFirst {
				k.Op(asm.MulF32, x, x, c.y)
				return x, c.x
			}
			weight = k.AllocVecs(1)
			k.Op(asm.MulF32, weight, c.y, c.x)
			return x, weight
		}
		sum, firstWeight := loadFactors(0)
		k.Op(asm.MulF32, sum, sum, firstWeight)
		for corner := 1; corner < len(corners); corner++ {
			k.Scope(func() {
				x, weight := loadFactors(corner)
				if isFused {
					k.Op(asm.MulAddF32, sum, x, weight)
					return
				}
				k.Op(asm.MulF32, x, x, weight)
				k.Op(asm.AddF32, sum, sum, x)
			})
		}
		k.Op(asm.AddF32, sum, sum, half)
		k.Op(asm.FloatToIntZero, sum, sum)
		return sum
	})
}
