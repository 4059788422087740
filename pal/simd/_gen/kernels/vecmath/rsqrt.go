package vecmath

import "github.com/tflrun/tflrun/pal/simd/gen/asm"

func rsqrtByDivision(k *asm.Function, x asm.Vecs) {
	k.Op(asm.SqrtF32, x, x)
	k.Scope(func() { k.Op(asm.DivF32, x, k.ConstF32(1), x) })
}

// RsqrtFrom12Bits is Rsqrt by a second-order correction of AVX2's 12-bit estimate. The estimate differs between CPU vendors,
// so correct rounding to float16 is not guaranteed.
func RsqrtFrom12Bits(k *asm.Function, x asm.Vecs) {
	estimate, residual := k.AllocLike(x), k.AllocLike(x)
	k.Op(asm.RsqrtEstimateF32, estimate, x)
	k.Op(asm.MulF32, residual, x, estimate)
	k.Scope(func() { k.Op(asm.NegMulAddInPlaceF32, residual, estimate, k.ConstF32(1)) })
	k.Scope(func() { k.Op(asm.MulF32, residual, residual, evalPolynomial(k, residual, 0.5, 0.375)) })
	k.Op(asm.MulAddF32, estimate, estimate, residual)
	ifAnyNotPositiveNormal(k, x, residual, func() {
		rsqrtByDivision(k, x)
		k.Blend(residual, x, estimate)
		k.Copy(estimate, residual)
	})
	k.Copy(x, estimate)
}

// Rsqrt replaces x with 1 / sqrt(x).
func Rsqrt(k *asm.Function, x asm.Vecs) {
	if k.RsqrtEstimateBits < 14 {
		rsqrtByDivision(k, x)
		return
	}
	// One Newton-Raphson iteration. Its factor is NaN for zero and infinity, whose estimates are exact, so MaxF32 replaces it.
	estimate := k.AllocLike(x)
	k.Op(asm.RsqrtEstimateF32, estimate, x)
	k.Op(asm.MulF32, x, x, estimate)
	k.Op(asm.MulF32, x, x, estimate)
	factor := evalPolynomial(k, x, 1.5, -0.5)
	k.OpF32(asm.MaxF32, factor, factor, 0.5)
	k.Op(asm.MulF32, x, estimate, factor)
}
