package rowwise

import (
	"github.com/tflrun/tflrun/pal/simd/gen/asm"
	"github.com/tflrun/tflrun/pal/simd/gen/kernels/requant"
	"github.com/tflrun/tflrun/pal/simd/gen/kernels/tensortype"
	"github.com/tflrun/tflrun/pal/simd/gen/kernels/vecmath"
)

func defineRowwise(f *asm.File) {
	if f.IsExtension() {
		return
	}
	const averageSignature = "(dst, sums []byte, length int, divisor, minValue, maxValue float32)"
	for _, t := range []tensortype.Type{tensortype.Int8, tensortype.Uint8, tensortype.Int16, tensortype.Float32} {
		tensortype.DefineKernel(f, "average", t, averageSignature, func(k *asm.Function) { emitAverage(k, t.Widened, false) })
		tensortype.DefineKernel(f, "affine", t, "(dst, src []byte, rows []pal.RowAffine, width int, m *AffineMap)",
			func(k *asm.Function) { emitAffine(k, t.Widened) })
		if t.Widened != asm.Bits32 {
			const signature = "(dst []byte, src []int32, rows []pal.RowMultiplier, width int, zeroPoint int32)"
			tensortype.DefineKernel(f, "requantize", t, signature, func(k *asm.Function) { emitRequantize(k, t.Widened, false) })
			tensortype.DefineKernel(f, "requantizeOnce", t, signature, func(k *asm.Function) { emitRequantize(k, t.Widened, true) })
		}
	}
	f.DefineKernel("rootMeanSquare", averageSignature, func(k *asm.Function) { emitAverage(k, asm.Bits32, true) })
	f.DefineKernel("reciprocal", "(values []int32)", func(k *asm.Function) {
		values := k.LoadStream("values", asm.Bits32)
		k.InitFixedPoint()
		k.ForEach(k.LoadLen("values"), 2, []asm.Stream{values}, func(chunk asm.Chunk) {
			chunk.Store(values, vecmath.NormalReciprocal(k, chunk.Load(values), chunk.AllocVecs()))
		})
	})
	f.DefineKernel("exp", "(dst, sums, src, maxima []float32, width int, beta float32)", emitExp)
	f.DefineKernel("lookupExp", "(dst, sums []int32, src, maxima []byte, width int, table *pal.SoftmaxTable)", emitLookupExp)
}

// emitAverage divides in float32 for every type. That is exact up to MaxAverageCount: the correctly rounded quotient of such
// small integers is a rounding tie only if the exact quotient is.
func emitAverage(k *asm.Function, output asm.Element, takesSqrt bool) {
	if output == asm.Bits32 {
		k.FlushSubnormals()
	}
	dst, sums := k.LoadStream("dst", output), k.LoadStream("sums", asm.Bits32)
	divisor := k.Splat(k.Param("divisor"))
	minValue := k.Splat(k.Param("minValue"))
	maxValue := k.Splat(k.Param("maxValue"))
	roundingOffset, signBit := k.SplatFloat(0.5-0x1p-25), k.SplatBits(1<<31)
	k.ForEach(k.LoadParam("length"), 4, []asm.Stream{dst, sums}, func(chunk asm.Chunk) {
		x := chunk.Load(sums)
		if output != asm.Bits32 {
			k.Op(asm.IntToFloat, x, x)
		}
		k.Op(asm.DivF32, x, x, divisor)
		if takesSqrt {
			k.Op(asm.SqrtF32, x, x)
		}
		vecmath.Clamp(k, x, minValue, maxValue)
		if output != asm.Bits32 {
			vecmath.TruncateWithOffset(k, x, roundingOffset, signBit)
		}
		chunk.Store(dst, x)
	})
}

func emitAffine(k *asm.Function, output asm.Element) {
	if output == asm.Bits32 {
		k.FlushSubnormals()
	}
	dst := k.LoadStream("dst", output)
	src := k.LoadStream("src", asm.Bits32)
	rows := k.LoadParam("rows")
	m := k.LoadParam("m")
	roundingOffset := k.Splat(asm.Field(m, "AffineMap_rounding"))
	zeroPoint := k.Splat(asm.Field(m, "AffineMap_zeroPoint"))
	signBit := k.SplatBits(1 << 31)
	minValue, maxValue := k.SplatFloat(-1<<30), k.SplatFloat(1<<30)
	k.Repeat(k.LoadLen("rows"), func() {
		affine := k.SplatNext(rows, 3)
		k.ForEach(k.LoadParam("width"), 4, []asm.Stream{dst, src}, func(chunk asm.Chunk) {
			x := chunk.Load(src)
			if output != asm.Bits32 {
				k.If(asm.Field(m, "AffineMap_isInt32Input"), asm.NotEqual, 0, func() { k.Op(asm.IntToFloat, x, x) })
			}
			k.Op(asm.SubF32, x, x, affine[0])
			multiplyThenAdd := func() {
				k.Op(asm.MulF32, x, x, affine[1])
				k.Op(asm.AddF32, x, x, affine[2])
			}
			if output == asm.Bits32 {
				multiplyThenAdd()
			} else {
				k.If(asm.Field(m, "AffineMap_isFused"), asm.Equal, 0, multiplyThenAdd)
				k.If(asm.Field(m, "AffineMap_isFused"), asm.NotEqual, 0, func() { vecmath.MulAddInPlace(k, x, affine[1], affine[2]) })
				k.Op(asm.MaxF32, x, x, minValue)
				k.Op(asm.MinF32, x, x, maxValue)
				k.If(asm.Field(m, "AffineMap_isTiesEven"), asm.NotEqual, 0, func() { k.Op(asm.FloatToIntEven, x, x) })
				k.If(asm.Field(m, "AffineMap_isTiesEven"), asm.Equal, 0, func() { vecmath.TruncateWithOffset(k, x, roundingOffset, signBit) })
				k.Op(asm.AddI32, x, x, zeroPoint)
			}
			chunk.Store(dst, x)
		})
	})
}

// prepareSingleRounding returns the function that applies a row's multiplier under pal.RoundOnce. That needs a right shift of
// at least 1, so it adds 1 to both shifts of a row that has none.
func prepareSingleRounding(k *asm.Function, leftShift, mantissa, rightShift, one asm.Vecs) func(x, temp asm.Vecs) {
	k.Op(asm.SubI32, leftShift, leftShift, rightShift)
	k.Op(asm.MaxI32, rightShift, rightShift, one)
	k.Op(asm.AddI32, leftShift, leftShift, rightShift)
	k.Op(asm.SubI32, rightShift, rightShift, one)
	k.Scope(func() { k.EncodeRightShift(rightShift, nil) })
	return func(x, temp asm.Vecs) { requant.ScaleRoundingOnce(k, x, mantissa, rightShift, temp) }
}

func emitRequantize(k *asm.Function, output asm.Element, roundsOnce bool) {
	dst := k.LoadStream("dst", output)
	src := k.LoadStream("src", asm.Bits32)
	rows := k.LoadParam("rows")
	zeroPoint, one := k.Splat(k.Param("zeroPoint")), k.SplatBits(1)
	k.Repeat(k.LoadLen("rows"), func() {
		row := k.SplatNext(rows, 4)
		bias, leftShift, mantissa, rightShift := row[0], row[1], row[2], row[3]
		var emitScale func(x, temp asm.Vecs)
		if roundsOnce {
			emitScale = prepareSingleRounding(k, leftShift, mantissa, rightShift, one)
		} else {
			emitScale = requant.PrepareRowScale(k, mantissa, rightShift, one)
		}
		k.ForEach(k.LoadParam("width"), 4, []asm.Stream{dst, src}, func(chunk asm.Chunk) {
			x, temp := chunk.Load(src), chunk.AllocVecs()
			k.Op(asm.AddI32, x, x, bias)
			k.Op(asm.ShiftLeftVariable32, x, x, leftShift)
			emitScale(x, temp)
			k.Op(asm.AddI32, x, x, zeroPoint)
			chunk.Store(dst, x)
		})
	})
}

func emitLookupExp(k *asm.Function) {
	dst := k.LoadStream("dst", asm.Bits32)
	src := k.LoadStream("src", asm.Uint8To32)
	sums := k.LoadParam("sums")
	maxima := k.LoadParam("maxima")
	lookup := k.PrepareLookup32(k.LoadParam("table"), true)
	zero := k.AllocZeros(1)
	indexMask := k.ConstU32(0xff)
	k.Repeat(k.LoadLen("maxima"), func() {
		maxLogit, sum := k.AllocVecs(1), k.AllocZeros(1)
		k.SplatElement(maxLogit[0], asm.At(maxima, 0), 1)
		k.ForEach(k.LoadParam("width"), 1, []asm.Stream{dst, src}, func(chunk asm.Chunk) {
			index := chunk.Load(src)
			k.Op(asm.SubI32, index, maxLogit, index)
			k.Op(asm.And, index, index, indexMask)
			exponential := lookup(index)
			chunk.Store(dst, exponential)
			vecmath.RescaleSoftmaxTerm(k, exponential)
			chunk.FillUnused(exponential, zero)
			k.Op(asm.AddI32, sum, sum, exponential)
		})
		k.Reduce(asm.AddI32, sum)
		k.StoreBytes(asm.At(sums, 0), sum[0], 4)
		k.Add(sums, 4)
		k.Add(maxima, 1)
	})
}

func emitExp(k *asm.Function) {
	k.FlushSubnormals()
	dst := k.LoadStream("dst", asm.Bits32)
	src := k.LoadStream("src", asm.Bits32)
	sums := k.LoadParam("sums")
	maxima := k.LoadParam("maxima")
	beta, zero := k.Splat(k.Param("beta")), k.AllocZeros(1)
	k.Repeat(k.LoadLen("maxima"), func() {
		maxLogit, sum := k.SplatNext(maxima, 1)[0], k.AllocZeros(1)
		k.ForEach(k.LoadParam("width"), k.RegisterCount/8, []asm.Stream{dst, src}, func(chunk asm.Chunk) {
			x := chunk.Load(src)
			k.Op(asm.SubF32, x, x, maxLogit)
			chunk.FillUnused(x, zero) // unused lanes could underflow, which is slow
			k.Op(asm.MulF32, x, x, beta)
			vecmath.Exp(k, x)
			chunk.Store(dst, x)
			chunk.FillUnused(x, zero)
			k.AccumulateGroup(sum, asm.AddF32, x)
		})
		k.Reduce(asm.AddF32, sum)
		k.StoreBytes(asm.At(sums, 0), sum[0], 4)
		k.Add(sums, 4)
	})
}
