// Package vecmath emits the floating-point and fixed-point functions that several descriptions inline.
package vecmath

import "github.com/tflrun/tflrun/pal/simd/gen/asm"

// The coefficients in this package are chosen so that every float16 result rounds like that of package pal.

const (
	// SignBit is the sign bit of a float32.
	SignBit      = 1 << 31
	exponentBias = 127
	// Adding magicBias rounds a float below 2^22 to an integer, which is then in the low mantissa bits of the sum.
	magicBias = 0x1.8p23
)

// MulAddConst adds x * factor to acc.
func MulAddConst(k *asm.Function, acc, x asm.Vecs, factor float32) {
	k.Scope(func() { k.Op(asm.MulAddF32, acc, x, k.ConstF32(factor)) })
}

// Clamp limits x to [low, high], and propagates a NaN in x.
func Clamp(k *asm.Function, x, low, high asm.Vecs) {
	k.Op(asm.MaxF32, x, low, x)
	k.Op(asm.MinF32, x, high, x)
}

// ClampConst is Clamp with constant limits.
func ClampConst(k *asm.Function, x asm.Vecs, low, high float32) {
	k.Scope(func() { Clamp(k, x, k.ConstF32(low), k.ConstF32(high)) })
}

// evalPolynomial returns new registers with a polynomial of x. coefficients starts with the constant term.
func evalPolynomial(k *asm.Function, x asm.Vecs, coefficients ...float32) asm.Vecs {
	return EvalHorner(k, x, asm.MulAddF32, len(coefficients), func(i int) asm.Vecs { return k.ConstF32(coefficients[i]) })
}

// EvalHorner evaluates a polynomial of count coefficients by Horner's method, into new registers. mulAdd is MulAddF32 or
// MulAddF64, and coefficient loads the coefficient of x^i into a new register.
func EvalHorner(k *asm.Function, x asm.Vecs, mulAdd asm.Instruction, count int, coefficient func(i int) asm.Vecs) asm.Vecs {
	acc := k.AllocLike(x)
	k.Scope(func() {
		// Without InPlaceMultiplyAdd the destination is the addend, so two groups alternate.
		groups := []asm.Vecs{acc, acc}
		if !k.Has(asm.InPlaceMultiplyAdd) {
			groups[1] = k.AllocLike(x)
		}
		for i := count - 1; i >= 0; i-- {
			k.Scope(func() {
				c, next := coefficient(i), groups[i%2]
				switch {
				case i == count-1:
					k.Copy(next, c)
				case k.Has(asm.InPlaceMultiplyAdd):
					k.Op(mulAdd.InPlace(), acc, x, c)
				default:
					k.Copy(next, c)
					k.Op(mulAdd, next, groups[1-i%2], x)
				}
			})
		}
	})
	return acc
}

// ifAnyNotPositiveNormal sets mask in the lanes of x that hold no positive normal float, and runs body if there are any.
func ifAnyNotPositiveNormal(k *asm.Function, x, mask asm.Vecs, body func()) {
	const minNormal, infinity = 1 << 23, 255 << 23
	k.OpU32(asm.AddI32, mask, x, SignBit-infinity) // infinity and NaN wrap around
	k.Scope(func() { k.Compare(asm.GreaterI32, mask, k.ConstU32(SignBit-infinity+minNormal), mask) })
	k.IfAny(mask, body)
}

// ReplaceNegatives returns new registers with replacement in the lanes where x is negative, and x in the others.
func ReplaceNegatives(k *asm.Function, x, replacement asm.Vecs) asm.Vecs {
	result := k.AllocLike(x)
	k.Scope(func() { k.Compare(asm.GreaterF32, result, k.AllocZeros(1), x) })
	k.Blend(result, replacement, x)
	return result
}

// TruncateWithOffset adds offset to the magnitude of x, and converts it to int32 toward zero. signBit holds SignBit in every
// lane.
func TruncateWithOffset(k *asm.Function, x, offset, signBit asm.Vecs) {
	k.Scope(func() {
		signedOffset := k.AllocLike(x)
		k.Op(asm.And, signedOffset, x, signBit)
		k.Op(asm.Or, signedOffset, signedOffset, offset)
		k.Op(asm.AddF32, x, x, signedOffset)
		k.Op(asm.FloatToIntZero, x, x)
	})
}

// MulAddInPlace sets x to x*factor + addend, with one rounding. factor and addend are one vector each.
func MulAddInPlace(k *asm.Function, x, factor, addend asm.Vecs) {
	if k.Has(asm.InPlaceMultiplyAdd) {
		k.Op(asm.MulAddF32.InPlace(), x, factor, addend)
		return
	}
	k.Scope(func() {
		sum := k.AllocLike(x)
		k.Op(asm.Or, sum, addend, addend)
		k.Op(asm.MulAddF32, sum, x, factor)
		k.Op(asm.Or, x, sum, sum)
	})
}
