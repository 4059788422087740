// Package pal holds the scalar definition of every rounding that tflrun reproduces. The microkernels under pal/simd are
// tested against it, and docs/numerics.md describes the rules.
//
// A quantized kernel starts with three types. [QuantizationParams] holds a tensor's scale and zero point, a [Scaler]
// multiplies an accumulator by a real factor under one [Rounding], and [Bounds] adds the output zero point and clamps.
//
// A [Profile] selects the rule of one runtime where runtimes differ. Kernels read its fields and methods, never its name.
//
// Integer results must be the same on every CPU, so use [RoundAway], [RoundEven], [Truncate] and [Exp] instead of Go's
// conversions and math.Exp, which are not.
package pal
