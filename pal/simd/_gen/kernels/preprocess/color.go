package preprocess

import "github.com/tflrun/tflrun/pal/simd/gen/asm"

func defineColor(f *asm.File) {
	if f.IsExtension() {
		return
	}
	const ycbcrSignature = "(red, green, blue, luma, cb, cr []byte)"
	f.DefineKernel("convertFullRange", ycbcrSignature, func(k *asm.Function) { emitYCbCr(k, fullRange) })
	f.DefineKernel("convertLimitedRange", ycbcrSignature, func(k *asm.Function) { emitYCbCr(k, limitedRange) })
	f.DefineKernel("computeLuma", "(luma, red, green, blue []byte)", emitLuma)
	f.DefineKernel("splitRGBA", "(red, green, blue, pixels []byte)", emitSplitRGBA)
	f.DefineKernel("interpolateChroma", "(output, near, far []byte, offsets *[2]int16)", emitInterpolateChroma)
}

// ycbcrFormula computes a channel as (luma*lumaFactor + offset + each chroma term) >> resultShift, where each product is
// first shifted right by productShift. A term with a negative factor is the product with its magnitude, subtracted.
type ycbcrFormula struct {
	lumaFactor                int32
	productShift, resultShift int
	// channels holds the factors of Cb and Cr, and the offset, for red, green and blue.
	channels [3][3]int32
}

var (
	fullRange = ycbcrFormula{1 << 16, 0, 16, [3][3]int32{
		{0, 91881, 1<<15 - 128*91881}, {-22554, -46802, 1<<15 + 128*(22554+46802)}, {116130, 0, 1<<15 - 128*116130},
	}}
	limitedRange = ycbcrFormula{19077, 8, 6, [3][3]int32{{0, 26149, -14234}, {-6419, -13320, 8708}, {33050, 0, -17685}}}
)

func emitYCbCr(k *asm.Function, formula ycbcrFormula) {
	streams := loadStreams(k, asm.Uint8To32, "red", "green", "blue", "luma", "cb", "cr")
	multiply := func(dst, x asm.Vecs, factor int32) {
		opConstant(k, asm.MulI32, dst, x, factor)
		if formula.productShift > 0 {
			k.Shift(asm.ShiftRightI32, dst, dst, formula.productShift)
		}
	}
	k.ForEach(k.LoadLen("red"), 2, streams, func(chunk asm.Chunk) {
		luma := chunk.Load(streams[3])
		chroma := []asm.Vecs{chunk.Load(streams[4]), chunk.Load(streams[5])}
		multiply(luma, luma, formula.lumaFactor)
		acc, product := chunk.AllocVecs(), chunk.AllocVecs()
		for channel, constants := range formula.channels {
			opConstant(k, asm.AddI32, acc, luma, constants[2])
			for i, factor := range constants[:2] {
				if factor > 0 {
					multiply(product, chroma[i], factor)
					k.Op(asm.AddI32, acc, acc, product)
				} else if factor < 0 {
					multiply(product, chroma[i], -factor)
					k.Op(asm.SubI32, acc, acc, product)
				}
			}
			k.Shift(asm.ShiftRightI32, acc, acc, formula.resultShift)
			chunk.Store(streams[channel], acc)
		}
	})
}

func emitLuma(k *asm.Function) {
	streams := loadStreams(k, asm.Uint8To32, "luma", "red", "green", "blue")
	half := k.SplatBits(1 << 15)
	factors := []asm.Vecs{k.SplatBits(19595), k.SplatBits(38470), k.SplatBits(7471)}
	k.ForEach(k.LoadLen("luma"), 2, streams, func(chunk asm.Chunk) {
		acc := half
		for channel, factor := range factors {
			x := chunk.Load(streams[1+channel])
			k.Op(asm.MulI32, x, x, factor)
			k.Op(asm.AddI32, x, x, acc)
			acc = x
		}
		k.Shift(asm.ShiftRightI32, acc, acc, 16)
		chunk.Store(streams[0], acc)
	})
}

func emitSplitRGBA(k *asm.Function) {
	streams := append(loadStreams(k, asm.Uint8To32, "red", "green", "blue"), k.LoadStream("pixels", asm.Bits32))
	lowByte := k.SplatBits(0xff)
	k.ForEach(k.LoadLen("red"), 4, streams, func(chunk asm.Chunk) {
		pixels, levels := chunk.Load(streams[3]), chunk.AllocVecs()
		for channel, output := range streams[:3] {
			if channel > 0 {
				k.Shift(asm.ShiftRightU32, pixels, pixels, 8)
			}
			k.Op(asm.And, levels, pixels, lowByte)
			chunk.Store(output, levels)
		}
	})
}

// emitInterpolateChroma computes the two pixels between each pair of adjacent samples as one 16-bit lane.
func emitInterpolateChroma(k *asm.Function) {
	output, near, far := k.LoadStream("output", asm.Bits16), k.LoadStream("near", asm.Uint8To16), k.LoadStream("far", asm.Uint8To16)
	offsetsPointer, offsets := k.LoadParam("offsets"), k.AllocVecs(2)
	for i, offset := range offsets {
		k.SplatElement(offset, asm.At(offsetsPointer, 2*i), 2)
	}
	three := k.SplatBits(0x00030003)
	// blend sets dst to 3*first + second.
	blend := func(dst, first, second asm.Vecs) {
		k.Op(asm.MulI16, dst, first, three)
		k.Op(asm.AddI16, dst, dst, second)
	}
	count := k.LoadLen("near")
	k.Sub(count, 1)
	k.ForEach(count, 2, []asm.Stream{output, near, far}, func(chunk asm.Chunk) {
		var columns, pixels [2]asm.Vecs
		for i := range columns {
			columns[i] = chunk.LoadAt(asm.At(near.Pointer, i), near.Element)
			pixels[i] = chunk.LoadAt(asm.At(far.Pointer, i), far.Element)
			blend(columns[i], columns[i], pixels[i])
		}
		for i, pixel := range pixels {
			blend(pixel, columns[i], columns[1-i])
			k.Op(asm.AddI16, pixel, pixel, offsets[i:i+1])
			k.Shift(asm.ShiftRightI16, pixel, pixel, 4)
		}
		k.Shift(asm.ShiftLeftI16, pixels[1], pixels[1], 8)
		k.Op(asm.Or, pixels[0], pixels[0], pixels[1])
		chunk.Store(output, pixels[0])
	})
}
