package vecmath

import "github.com/tflrun/tflrun/pal/simd/gen/asm"

// evalOddRational replaces x with x * P(s) / Q(s), where s = min(x*x, limit*limit), and p and q are the coefficients of P
// and Q.
func evalOddRational(k *asm.Function, x asm.Vecs, limit float32, p, q []float32) {
	k.Scope(func() {
		square := k.AllocLike(x)
		k.Op(asm.MulF32, square, x, x)
		k.OpF32(asm.MinI32, square, square, limit*limit) // an integer minimum does not occupy the multiplier ports
		k.Scope(func() { k.Op(asm.MulF32, x, x, evalPolynomial(k, square, p...)) })
		k.Op(asm.DivF32, x, x, evalPolynomial(k, square, q...))
	})
}

// Tanh replaces x with tanh(x).
func Tanh(k *asm.Function, x asm.Vecs) {
	evalOddRational(k, x, 9.1, []float32{1, 0.133839807, 0.00349899658, 2.06612709e-05, 1.34198337e-08},
		[]float32{1, 0.467173022, 0.0258902083, 0.00032910392, 7.80473415e-07})
	ClampConst(k, x, -1, 1)
}

// TanhFloat16 is Tanh with fewer terms, which still rounds every float16 result correctly.
func TanhFloat16(k *asm.Function, x asm.Vecs) {
	evalOddRational(k, x, 4.625, []float32{1, 0.132022202, 0.00317873689, 9.6382164e-06}, []float32{1, 0.465356946, 0.0249612164, 0.000253234961})
	ClampConst(k, x, -1, 1)
}

// evalCDF replaces x with 1/2 + evalOddRational(x), clamped to [0, 1]. It does not propagate NaN.
func evalCDF(k *asm.Function, x asm.Vecs, limit float32, p, q []float32) {
	evalOddRational(k, x, limit, p, q)
	k.OpF32(asm.AddF32, x, x, 0.5)
	k.OpF32(asm.MaxI32, x, x, 0)
	k.OpF32(asm.MinI32, x, x, 1)
}

// NormalCDF replaces x with the cumulative distribution function of the standard normal distribution, within 3e-7.
func NormalCDF(k *asm.Function, x asm.Vecs) {
	evalCDF(k, x, 6.5, []float32{0.398942235, 0.033852775, 0.00467726897, 0.000168827036, 6.35213211e-06, 2.27493371e-08},
		[]float32{1, 0.251522241, 0.0286459463, 0.00188445251, 7.36479645e-05, 1.19750416e-06})
}

// TanhCDF replaces x with the tanh approximation of NormalCDF that GELU uses, (1 + tanh(sqrt(2/pi) * (x + 0.044715 * x^3)))
// / 2, within 3e-7.
func TanhCDF(k *asm.Function, x asm.Vecs) {
	evalCDF(k, x, 5, []float32{0.398942024, 0.0368174575, 0.00368904858, 0.000164921992, 4.51135838e-06},
		[]float32{1, 0.259775579, 0.0271921158, 0.00143586239, 7.28063387e-05, 4.37977292e-07})
}
