package wideacc

import "github.com/tflrun/tflrun/pal/simd/gen/asm"

func defineWideacc(f *asm.File) {
	if f.IsExtension() {
		return
	}
	f.DefineKernel("extractDigit", "(dst, src []int16, multiplier, mask int32)", func(k *asm.Function) {
		dst, src := k.LoadStream("dst", asm.Int16To32), k.LoadStream("src", asm.Int16To32)
		multiplier, mask := k.Splat(k.Param("multiplier")), k.Splat(k.Param("mask"))
		k.ForEach(k.LoadLen("src"), 4, []asm.Stream{dst, src}, func(chunk asm.Chunk) {
			x := chunk.Load(src)
			k.Op(asm.MulI32, x, x, multiplier)
			k.Shift(asm.ShiftRightI32, x, x, 16)
			k.Op(asm.And, x, x, mask)
			chunk.Store(dst, x)
		})
	})
	f.DefineKernel("combine", "(dst []int16, partialSums []int32, bias []float64, c *Combiner, rowCount int)", emitCombine)
}

// emitCombine converts each vector of int32 partial sums to two vectors of float64.
func emitCombine(k *asm.Function) {
	c, dst, row := k.LoadParam("c"), k.LoadStream("dst", asm.Int16To32), k.LoadParam("partialSums")
	layoutField := func(name string) asm.Mem { return asm.Field(c, "Combiner_PartialSums").Field("PartialSums_" + name) }
	rowStride, partStride := k.LoadReg(layoutField("RowStride")), k.LoadReg(layoutField("PartStride"))
	k.ShiftLeft(rowStride, 2)
	k.ShiftLeft(partStride, 2)
	radix, zeroPoint := k.Splat64(layoutField("Radix")), k.Splat(asm.Field(c, "Combiner_zeroPoint"))
	minOutput, maxOutput := k.Splat64(asm.Field(c, "Combiner_minOutput")), k.Splat64(asm.Field(c, "Combiner_maxOutput"))
	minAccumulator, maxAccumulator := k.Splat64(asm.Field(c, "Combiner_minAccumulator")), k.Splat64(asm.Field(c, "Combiner_maxAccumulator"))
	k.Repeat(k.LoadParam("rowCount"), func() {
		partialSums, float64s := asm.NewStream(k.LoadReg(row), asm.Bits32), asm.Element{Bytes: 8, LaneBytes: 4, Signed: true}
		bias, multipliers := k.LoadStream("bias", float64s), asm.NewStream(k.LoadReg(asm.Field(c, "Combiner_multipliers")), float64s)
		roundingOffsets := asm.NewStream(k.LoadReg(asm.Field(c, "Combiner_roundingOffsets")), float64s)
		k.ForEach(k.LoadReg(layoutField("ChannelCount")), 1, []asm.Stream{dst, partialSums, bias, multipliers, roundingOffsets}, func(chunk asm.Chunk) {
			accumulator := k.AllocZeros(2)
			k.Scope(func() {
				part := k.LoadReg(partialSums.Pointer)
				k.Repeat(k.LoadReg(layoutField("PartCount")), func() {
					x := k.ConvertI32ToF64(chunk.LoadAt(asm.At(part, 0), asm.Bits32)[0])
					k.Op(asm.MulAddF64, x, accumulator, radix)
					k.Copy(accumulator, x)
					k.Add(part, partStride)
				})
			})
			k.Scope(func() { k.Op(asm.AddF64, accumulator, accumulator, k.Load(asm.At(bias.Pointer, 0), 2)) })
			k.Op(asm.MaxF64, accumulator, accumulator, minAccumulator)
			k.Op(asm.MinF64, accumulator, accumulator, maxAccumulator)
			multiplier := k.Load(asm.At(multipliers.Pointer, 0), 2)
			k.Switch(asm.Field(c, "Combiner_isFixedPoint"),
				asm.Case(1, func() { multiplyExactly(k, accumulator, multiplier, k.Load(asm.At(roundingOffsets.Pointer, 0), 2)) }),
				asm.Case(0, func() { k.Op(asm.MulF64, accumulator, accumulator, multiplier) }))
			k.Op(asm.MaxF64, accumulator, accumulator, minOutput)
			k.Op(asm.MinF64, accumulator, accumulator, maxOutput)
			x := k.RoundF64ToI32(accumulator)
			k.Op(asm.AddI32, x, x, zeroPoint)
			chunk.Store(dst, x)
		})
		k.Add(row, rowStride)
	})
}

// multiplyExactly sets x to floor(x*multiplier + roundingOffset), and clobbers roundingOffset. Rounding can make the first
// estimate too large by 1, in which case the remainder is negative.
func multiplyExactly(k *asm.Function, x, multiplier, roundingOffset asm.Vecs) {
	estimate, remainder := k.AllocLike(x), roundingOffset
	k.Copy(estimate, roundingOffset)
	k.Op(asm.MulAddF64, estimate, x, multiplier)
	k.Op(asm.FloorF64, estimate, estimate)
	k.Op(asm.SubF64, remainder, roundingOffset, estimate)
	k.Op(asm.MulAddF64, remainder, x, multiplier)
	k.Op(asm.FloorF64, remainder, remainder)
	k.Op(asm.MinF64, remainder, remainder, k.AllocZeros(1))
	k.Op(asm.AddF64, x, estimate, remainder)
}
