package vecmath

import (
	"math"

	"github.com/tflrun/tflrun/pal/simd/gen/asm"
)

// FloatType holds the instructions and constants that differ between float32 and float64.
type FloatType struct {
	sub, mul, div, mulAdd asm.Instruction
	// greaterAsInt compares bit patterns as integers, which orders magnitudes correctly and makes NaN the largest.
	equal, greaterAsInt asm.Instruction
	loadConst           func(k *asm.Function, value float64) asm.Vecs
	// atanCoefficients holds the coefficients of atan(x)/x in x*x, for x up to 1.
	atanCoefficients []float64
}

// The floating-point types.
var (
	Float32 = FloatType{
		sub: asm.SubF32, mul: asm.MulF32, div: asm.DivF32, mulAdd: asm.MulAddF32, equal: asm.EqualF32, greaterAsInt: asm.GreaterI32,
		loadConst:        func(k *asm.Function, value float64) asm.Vecs { return k.ConstF32(float32(value)) },
		atanCoefficients: []float64{1, -0.333331527, 0.199937728, -0.142110553, 0.106660047, -0.0755221437, 0.0432118619, -0.0163679286, 0.00292069239},
	}
	Float64 = FloatType{
		sub: asm.SubF64, mul: asm.MulF64, div: asm.DivF64, mulAdd: asm.MulAddF64, equal: asm.EqualF64, greaterAsInt: asm.GreaterI64,
		loadConst: (*asm.Function).ConstF64,
		atanCoefficients: []float64{
			1, -0.333333333333307, 0.1999999999975231, -0.14285714274686637, 0.11111110827526766, -0.090909043832937,
			0.07692253564182837, -0.06666214370915692, 0.058795099763367185, -0.05249366638684719, 0.04709246978013,
			-0.041870772536141576, 0.03602449800199765, -0.028973618243504723, 0.02089260664889145, -0.012912646727945627,
			0.006522051887574913, -0.0025489847414154653, 0.0007161859397322826, -0.00012789560664782303,
			1.0855325905493073e-05,
		},
	}
)

// Atan2 replaces y with atan2(y, x). It clobbers x.
func (t FloatType) Atan2(k *asm.Function, y, x asm.Vecs) {
	absX, absY, angle := k.AllocLike(x), k.AllocLike(x), k.AllocLike(x)
	k.Scope(func() {
		sign := t.loadConst(k, math.Copysign(0, -1))
		k.Op(asm.And, absX, x, sign)
		k.Op(asm.Xor, absX, absX, x)
		k.Copy(absY, y)
		k.Op(asm.And, y, y, sign)
		k.Op(asm.Xor, absY, absY, y)
	})
	xIsNegative, yIsLarger := x, absY
	k.Scope(func() { k.Compare(t.greaterAsInt, xIsNegative, k.AllocZeros(1), x) })
	k.Scope(func() {
		smaller, larger := k.AllocLike(x), absX
		k.Op(asm.Xor, smaller, absX, absY)
		k.Copy(angle, absY)
		k.Compare(t.greaterAsInt, yIsLarger, absY, absX)
		k.Op(asm.And, smaller, smaller, yIsLarger)
		k.Op(asm.Xor, larger, absX, smaller)
		k.Op(asm.Xor, smaller, angle, smaller)
		k.Op(t.div, angle, smaller, larger)
		k.Scope(func() { k.ReplaceWhere(angle, t.loadConst(k, 1), t.equal, smaller, larger) })
		k.ReplaceWhere(angle, larger, t.equal, larger, k.AllocZeros(1))
	})
	square, reflected := absX, absX
	k.Op(t.mul, square, angle, angle)
	k.Scope(func() {
		loadCoefficient := func(i int) asm.Vecs { return t.loadConst(k, t.atanCoefficients[i]) }
		k.Op(t.mul, angle, angle, EvalHorner(k, square, t.mulAdd, len(t.atanCoefficients), loadCoefficient))
	})
	k.Scope(func() { k.Op(t.sub, reflected, t.loadConst(k, math.Pi/2), angle) })
	k.Blend(yIsLarger, reflected, angle)
	k.Scope(func() { k.Op(t.sub, reflected, t.loadConst(k, math.Pi), yIsLarger) })
	k.Blend(xIsNegative, reflected, yIsLarger)
	k.Op(asm.Or, y, y, xIsNegative)
}

// SinOrCos replaces x, of magnitude at most 2^17, with its sine or cosine. The magnitude of the result can exceed 1 by one
// ULP.
func SinOrCos(k *asm.Function, x asm.Vecs, isCosine bool) {
	// Cody-Waite range reduction by pi, in three parts.
	const pi1, pi2 = 0x1.921fb6p1, -0x1.777a5cp-24
	square := k.AllocLike(x)
	k.Scope(func() {
		multiple, sign := square, k.AllocLike(x)
		offset := float32(magicBias)
		if isCosine {
			offset = 0.5
		}
		k.Scope(func() { k.Copy(sign, k.ConstF32(offset)) })
		MulAddConst(k, sign, x, 1/math.Pi)
		if isCosine {
			k.OpF32(asm.AddF32, sign, sign, magicBias)
		}
		k.OpF32(asm.SubF32, multiple, sign, magicBias)
		if isCosine {
			k.OpF32(asm.SubF32, multiple, multiple, 0.5)
		}
		for _, part := range []float32{pi1, pi2, math.Pi - pi1 - pi2} {
			MulAddConst(k, x, multiple, -part)
		}
		k.Shift(asm.ShiftLeftI32, sign, sign, 31)
		k.Op(asm.Xor, x, x, sign)
	})
	k.Op(asm.MulF32, square, x, x)
	k.Op(asm.MulF32, x, x, evalPolynomial(k, square, 1, -0.166666642, 0.00833311025, -0.000198098729, 2.60273873e-06))
}
