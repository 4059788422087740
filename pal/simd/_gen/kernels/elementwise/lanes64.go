package elementwise

import (
	"math"

	"github.com/tflrun/tflrun/pal/simd/gen/asm"
	"github.com/tflrun/tflrun/pal/simd/gen/kernels/vecmath"
)

// define64BitMaps emits the microkernels for int64, and those that need the precision of float64.
func define64BitMaps(f *asm.File) {
	if f.IsExtension() {
		return
	}
	operation := func(kernelName string, format laneFormat, combine func(k *asm.Function, a, b asm.Vecs)) {
		defineMap(f, newUniformSpec(kernelName, format, 2).withHighPressure(), newBinaryBody(combine))
	}
	defineInt64Arithmetic(f, "add", func(k *asm.Function, a, b asm.Vecs) { k.Op(asm.AddI64, a, a, b) })
	defineInt64Arithmetic(f, "sub", func(k *asm.Function, a, b asm.Vecs) { k.Op(asm.SubI64, a, a, b) })
	defineInt64Arithmetic(f, "mul", (*asm.Function).MulI64)
	operation("mul", complex64In64, emitComplexMultiply)
	operation("maximum", int64In64, func(k *asm.Function, a, b asm.Vecs) { k.ReplaceWhere(a, b, asm.GreaterI64, b, a) })
	operation("minimum", int64In64, func(k *asm.Function, a, b asm.Vecs) { k.ReplaceWhere(a, b, asm.GreaterI64, a, b) })
	defineMap(f, newUniformSpec("comparison", int64In64, 2).withResult(boolIn64), func(k mapKernel) mapBody { return k.prepareComparison(asm.EqualI64, asm.GreaterI64) })
	defineMap(f, newUniformSpec("sign", float64In64, 1), newUnaryBody(func(k *asm.Function, x asm.Vecs) {
		zero, one, positive := k.AllocZeros(1), k.ConstF64(1), k.AllocLike(x)
		k.Compare(asm.GreaterF64, positive, x, zero)
		k.Compare(asm.GreaterF64, x, zero, x)
		k.Op(asm.And, positive, positive, one)
		k.Op(asm.And, x, x, one)
		k.Op(asm.SubF64, x, positive, x)
	}))
	defineSelect(f, int64In64, asm.EqualI64)
	for _, pair := range [][2]laneFormat{
		{int32In64, int64In64}, {int64In64, int32In64}, {uint32In64, int64In64}, {boolIn64, int64In64},
		{float32AsF64, float64In64}, {float64In64, float32AsF64},
	} {
		defineCast(f, pair[0], pair[1], func(mapKernel, asm.Vecs) {})
	}
	if f.Has(asm.Int64Arithmetic) {
		defineCast(f, int64In64, float32AsF64, func(k mapKernel, x asm.Vecs) {
			// Going by way of float32 keeps the value from being rounded twice.
			for _, v := range x {
				k.NarrowLanes(asm.Float32AsInt64, v)
				k.WidenLanes(asm.Float32AsFloat64, v)
			}
		})
	}

	// The quotient of two int32 is never so close to an integer that float64 rounds it there.
	operation("div", int32AsF64, func(k *asm.Function, a, b asm.Vecs) { k.Op(asm.DivF64, a, a, b) })
	defineMap(f, newUniformSpec("divClamped", int32AsF64, 2).withHighPressure(), func(k mapKernel) mapBody {
		limits := asm.Vecs{k.loadParam("low")[0], k.loadParam("high")[0]}
		for _, v := range limits {
			k.WidenLanes(asm.Int32AsFloat64, v)
		}
		return newBinaryBody(func(k *asm.Function, a, b asm.Vecs) {
			k.Op(asm.DivF64, a, a, b)
			k.Scope(func() { k.ReplaceWhere(a, limits[:1], asm.EqualF64, a, k.ConstF64(1<<31)) }) // it wraps around
			k.Op(asm.MaxF64, a, a, limits[:1])
			k.Op(asm.MinF64, a, a, limits[1:])
		})(k)
	})
	for _, format := range []laneFormat{int32AsF64, float32AsF64} {
		operation("floorDiv", format, func(k *asm.Function, a, b asm.Vecs) { emitFloorDivision(k, a, a, b) })
	}
	operation("floorMod", int32AsF64, func(k *asm.Function, a, b asm.Vecs) {
		truncated := k.AllocLike(a)
		emitFloorDivision(k, truncated, a, b)
		k.Op(asm.MulF64, truncated, truncated, b)
		k.Op(asm.SubF64, a, a, truncated)
	})
	operation("atan2", float64In64, vecmath.Float64.Atan2)
	operation("pow", float32AsF64, emitPow)
}

// defineInt64Arithmetic emits an operation on int64, with and without limits: few CPUs clamp that in one instruction.
func defineInt64Arithmetic(f *asm.File, kernelName string, operation func(k *asm.Function, a, b asm.Vecs)) {
	spec := newUniformSpec(kernelName, int64In64, 2).withHighPressure()
	defineMap(f, spec, newBinaryBody(operation))
	spec.name += "Clamped"
	defineMap(f, spec, func(k mapKernel) mapBody {
		low, high := k.Splat64(k.paramAddress("low64")), k.Splat64(k.paramAddress("high64"))
		return newBinaryBody(func(k *asm.Function, a, b asm.Vecs) {
			operation(k, a, b)
			k.ReplaceWhere(a, low, asm.GreaterI64, low, a)
			k.ReplaceWhere(a, high, asm.GreaterI64, a, high)
		})(k)
	})
}

func emitFloorDivision(k *asm.Function, dst, a, b asm.Vecs) {
	k.Op(asm.DivF64, dst, a, b)
	k.Op(asm.FloorF64, dst, dst)
}

// clampF64 keeps NaN.
func clampF64(k *asm.Function, x asm.Vecs, limit float64) {
	k.Scope(func() { k.Op(asm.MaxF64, x, k.ConstF64(-limit), x) })
	k.Scope(func() { k.Op(asm.MinF64, x, k.ConstF64(limit), x) })
}

func evalPolynomialF64(k *asm.Function, x asm.Vecs, coefficients ...float64) asm.Vecs {
	return vecmath.EvalHorner(k, x, asm.MulAddF64, len(coefficients), func(i int) asm.Vecs { return k.ConstF64(coefficients[i]) })
}

// emitPow raises x to the power y, to ten digits, so that a result which float32 can hold comes out exactly.
func emitPow(k *asm.Function, x, y asm.Vecs) {
	result := k.AllocLike(x)
	k.Scope(func() { k.Op(asm.And, result, x, k.ConstU64(math.MaxInt64)) })
	evalLog2F64(k, result)
	// An infinite exponent acts as a huge even one. The base 1 and the exponent 0 give 1, even with NaN.
	clampF64(k, y, 1e200)
	temp, zero := k.AllocLike(x), k.AllocZeros(1)
	k.Op(asm.MulF64, temp, result, y)
	k.Scope(func() { k.ReplaceWhere(temp, zero, asm.EqualF64, x, k.ConstF64(1)) })
	k.ReplaceWhere(temp, zero, asm.EqualF64, y, zero)
	evalExp2F64(k, result, temp)

	// A negative base keeps its sign for an odd exponent, and has no fractional power.
	k.OpF64(asm.MulF64, y, y, 0.5)
	k.Op(asm.FloorF64, temp, y)
	k.Op(asm.SubF64, y, y, temp) // 0 if even, and 1/2 if odd
	k.Scope(func() { k.Compare(asm.EqualF64, temp, y, k.ConstF64(0.5)) })
	k.Scope(func() {
		fractional := k.AllocLike(y)
		k.Compare(asm.GreaterF64, fractional, y, zero)
		k.Op(asm.Xor, fractional, fractional, temp)
		k.Compare(asm.GreaterF64, y, zero, x)
		k.Op(asm.And, y, y, fractional)
		k.Compare(asm.GreaterF64, fractional, x, k.ConstF64(math.Inf(-1)))
		k.Op(asm.And, y, y, fractional)
	})
	k.Op(asm.And, x, x, temp)
	k.Scope(func() { k.Op(asm.And, x, x, k.ConstU64(1<<63)) })
	k.Op(asm.Or, x, x, result)
	k.Op(asm.Or, x, x, y)
}

// evalLog2F64 takes values that came from float32 and are not negative.
func evalLog2F64(k *asm.Function, x asm.Vecs) {
	k.Scope(func() {
		exponent, s := k.AllocLike(x), k.AllocLike(x)
		k.OpF64(asm.SubI64, s, x, math.Sqrt2/2)
		k.OpF64(asm.AddI64, s, s, 1)
		k.Shift(asm.ShiftRightU64, exponent, s, 52)
		k.OpF64(asm.Or, exponent, exponent, 0x1p52)
		k.OpF64(asm.SubF64, exponent, exponent, 0x1p52+1023)
		k.Scope(func() { k.ReplaceWhere(exponent, k.ConstF64(math.Inf(-1)), asm.EqualF64, x, k.AllocZeros(1)) })
		k.Scope(func() { k.ReplaceWhere(exponent, x, asm.GreaterI64, x, k.ConstF64(math.MaxFloat64)) })
		k.Scope(func() { k.Op(asm.And, x, s, k.ConstU64(1<<52-1)) })
		k.OpF64(asm.AddI64, x, x, math.Sqrt2/2)
		k.OpF64(asm.SubF64, s, x, 1)
		k.OpF64(asm.AddF64, x, x, 1)
		k.Op(asm.DivF64, s, s, x)
		k.Op(asm.MulF64, x, s, s)
		const c = 2 * math.Log2E
		k.Op(asm.MulAddF64, exponent, s, evalPolynomialF64(k, x, c, c/3, c/5, c/7, c/9, c/11, c/13))
		k.Copy(x, exponent)
	})
}

// evalExp2F64 sets dst to 2 to the power x, which it clobbers, as far as float32 reaches.
func evalExp2F64(k *asm.Function, dst, x asm.Vecs) {
	clampF64(k, x, 200)
	k.Scope(func() {
		const magicBias = 0x1.8p52 + 1023
		scale, series := k.AllocLike(x), []float64{1}
		k.OpF64(asm.AddF64, scale, x, magicBias)
		k.OpF64(asm.SubF64, dst, scale, magicBias)
		k.Op(asm.SubF64, x, x, dst)
		k.Shift(asm.ShiftLeftI64, scale, scale, 52)
		for i := range 9 {
			series = append(series, series[i]*math.Ln2/float64(i+1))
		}
		k.Op(asm.MulF64, dst, scale, evalPolynomialF64(k, x, series...))
	})
}

// emitComplexMultiply rounds each product on its own.
func emitComplexMultiply(k *asm.Function, a, b asm.Vecs) {
	k.Scope(func() {
		cross := k.AllocLike(a)
		k.Op(asm.SwapAdjacent32, cross, a)
		k.DuplicateEvenLanes(a)
		k.Op(asm.MulF32, a, a, b)
		k.DuplicateEvenLanes(cross)
		k.Op(asm.SwapAdjacent32, b, b)
		k.Op(asm.MulF32, cross, cross, b)
		k.Op(asm.Xor, cross, cross, k.ConstU64(vecmath.SignBit))
		k.Op(asm.AddF32, a, a, cross)
	})
}
