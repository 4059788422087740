package vecmath

import (
	"math"

	"github.com/tflrun/tflrun/pal/simd/gen/asm"
)

// reduceByLn2 is the range reduction of exp: it subtracts n * ln 2 from x for the nearest integer n. It returns n as a
// float, and leaves n + bias in the low bits of bits.
func reduceByLn2(k *asm.Function, x, bits asm.Vecs, bias float32) (n asm.Vecs) {
	k.Scope(func() { k.Copy(bits, k.ConstF32(magicBias+bias)) })
	MulAddConst(k, bits, x, math.Log2E)
	n = k.AllocLike(x)
	k.OpF32(asm.SubF32, n, bits, magicBias+bias)
	MulAddConst(k, x, n, -math.Ln2) // the nearest float32 matches ln 2 to 28 bits
	return n
}

// evalReducedExp returns e^x for x reduced by reduceByLn2.
func evalReducedExp(k *asm.Function, x asm.Vecs) asm.Vecs {
	return evalPolynomial(k, x, 1, 1, 0.499992307, 0.166671151, 0.0418902726, 0.00831250772)
}

// reduceToPowerOfTwo is reduceByLn2 for x in [-87, 89]. It returns 2^n, which is infinite at the upper end.
func reduceToPowerOfTwo(k *asm.Function, x asm.Vecs) asm.Vecs {
	power := k.AllocLike(x)
	k.Scope(func() { reduceByLn2(k, x, power, exponentBias) })
	k.Shift(asm.ShiftLeftI32, power, power, 23)
	return power
}

// Exp replaces x with e^x, within 4 ULP. It needs 4*len(x) + 2 free registers.
func Exp(k *asm.Function, x asm.Vecs) {
	ClampConst(k, x, -104, 89)
	k.Scope(func() {
		bits := k.AllocLike(x)
		n := reduceByLn2(k, x, bits, 2*exponentBias)
		y := evalReducedExp(k, x)
		if k.Has(asm.ExponentOps) {
			k.Op(asm.ScaleF32, x, y, n)
			return
		}
		// 2^n may be outside the range of float32, so it is applied as two factors.
		halfExponent := n
		k.Shift(asm.ShiftRightI32, halfExponent, bits, 1)
		k.Op(asm.SubI32, bits, bits, halfExponent)
		k.Shift(asm.ShiftLeftI32, halfExponent, halfExponent, 23)
		k.Shift(asm.ShiftLeftI32, bits, bits, 23)
		k.Op(asm.MulF32, y, y, halfExponent)
		k.Op(asm.MulF32, x, y, bits)
	})
}

// Expm1 replaces x, at most 88, with e^x - 1, without cancellation near zero.
func Expm1(k *asm.Function, x asm.Vecs) {
	ClampConst(k, x, -20, 88)
	k.Scope(func() {
		power := reduceToPowerOfTwo(k, x)
		y := evalPolynomial(k, x, 1, 0.5, 0.166665429, 0.0416662816, 0.00836660159, 0.00139464813)
		k.Op(asm.MulF32, y, y, x)
		k.OpF32(asm.SubF32, x, power, 1)
		k.Op(asm.MulAddF32, x, y, power)
	})
}

// Logistic replaces x with 1 / (1 + e^-x).
func Logistic(k *asm.Function, x asm.Vecs) {
	k.OpU32(asm.Xor, x, x, SignBit)
	ClampConst(k, x, -87, 89)
	k.Scope(func() {
		power := reduceToPowerOfTwo(k, x)
		y, one := evalReducedExp(k, x), k.ConstF32(1)
		k.Copy(x, one)
		k.Op(asm.MulAddF32, x, y, power)
		k.Op(asm.DivF32, x, one, x)
	})
}

// Log replaces x with its natural logarithm.
func Log(k *asm.Function, x asm.Vecs) {
	k.Scope(func() {
		exponent := splitExponent(k, x)
		k.OpF32(asm.SubF32, x, x, 1)
		k.Op(asm.MulF32, x, x, evalPolynomial(k, x, 1, -0.500000477, 0.333336323, -0.249940306, 0.199742436, -0.168068096,
			0.150002003, -0.122118399, 0.0556567386))
		MulAddConst(k, x, exponent, math.Ln2)
	})
}

// splitExponent scales x into [0.75, 1.5) by a power of two, and returns the exponent that it removed. The exponent is
// infinite for zero and infinity. For NaN and negative values, x or the exponent is NaN.
func splitExponent(k *asm.Function, x asm.Vecs) asm.Vecs {
	exponent := k.AllocLike(x)
	k.Scope(func() {
		temp := k.AllocLike(x)
		if k.Has(asm.ExponentOps) {
			k.Op(asm.ExponentF32, exponent, x)
			k.Op(asm.MantissaF32, x, x)
			k.Op(asm.ExponentF32, temp, x)
			k.Op(asm.SubF32, exponent, exponent, temp)
			return
		}
		correction := temp
		ifAnyNotPositiveNormal(k, x, correction, func() {
			evalNonFiniteLog(k, correction, x)
			subnormal := exponent
			k.Scope(func() { k.Compare(asm.GreaterF32, subnormal, k.ConstF32(0x1p-126), x) })
			k.Scope(func() {
				scale := k.AllocLike(x)
				k.OpU32(asm.And, scale, subnormal, 24<<23)
				k.OpF32(asm.AddI32, scale, scale, 1)
				k.Op(asm.MulF32, x, x, scale)
			})
			k.OpF32(asm.And, subnormal, subnormal, 24)
			k.Op(asm.SubF32, correction, correction, subnormal)
		})
		k.OpF32(asm.SubI32, exponent, x, 0.75)
		k.OpU32(asm.And, x, exponent, 1<<23-1)
		k.OpF32(asm.AddI32, x, x, 0.75)
		k.Shift(asm.ShiftRightI32, exponent, exponent, 23)
		k.Op(asm.IntToFloat, exponent, exponent)
		k.Op(asm.AddF32, exponent, exponent, correction)
	})
	return exponent
}

// evalNonFiniteLog sets dst to log(x) where that is infinite or NaN, and to zero elsewhere.
func evalNonFiniteLog(k *asm.Function, dst, x asm.Vecs) {
	k.Scope(func() {
		mask, zero := k.AllocLike(x), k.AllocZeros(1)
		k.Compare(asm.GreaterF32, dst, k.ConstF32(float32(math.Inf(1))), x)
		k.Blend(dst, zero, x)
		k.Compare(asm.GreaterF32, mask, zero, x)
		k.Op(asm.Or, dst, dst, mask)
		k.Compare(asm.EqualF32, mask, zero, x)
		k.Shift(asm.ShiftLeftI32, mask, mask, 23)
		k.Op(asm.Or, dst, dst, mask)
	})
}
