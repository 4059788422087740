package requant

import "github.com/tflrun/tflrun/pal/simd/gen/asm"

// backend holds the steps of requantization whose algorithm, or layout of constants, belongs to one architecture.
type backend struct {
	// ShiftLeft shifts x left by amount, with saturation.
	shiftLeft       func(k *asm.Function, block asm.Reg, x, amount asm.Vecs)
	scaleFixed      func(k *asm.Function, block asm.Reg, x asm.Vecs, roundsTiesAway bool)
	prepareRowScale func(k *asm.Function, multiplier, shift, one asm.Vecs) func(x, temp asm.Vecs)
	// mulQ31Floor sets x to its Q31 product with a factor that is the same in every lane, rounded down. It clobbers temp.
	mulQ31Floor func(k *asm.Function, x, factor, temp asm.Vecs)
	// splatPlane broadcasts the constants for two lanes at m to v.
	splatPlane func(k *asm.Function, v asm.Vec, m asm.Mem)
}

var backends = map[asm.Arch]backend{asm.X86: x86Backend, asm.ARM64: arm64Backend}

// HasSplitRules reports whether the target has the split rules, which replace a Q31 multiplication by float32 arithmetic.
func HasSplitRules(t *asm.Target) bool { return !t.Has(asm.Q31Multiply) }

// HasMantissaRule reports whether the target has the mantissa rule, a shorter form of the split rules.
func HasMantissaRule(t *asm.Target) bool {
	return HasSplitRules(t) && t.Has(asm.EmbeddedRounding|asm.TwoSourcePermute)
}

// ScaleRoundingOnce is pal.RoundOnce for a Q31 multiplier that is the same in every lane. shiftMinusOne holds the right shift
// minus 1, as EncodeRightShift encodes it. It clobbers temp.
func ScaleRoundingOnce(k *asm.Function, x, multiplier, shiftMinusOne, temp asm.Vecs) {
	backends[k.Arch].mulQ31Floor(k, x, multiplier, temp)
	k.Op(asm.ShiftVariableI32, x, x, shiftMinusOne)
	k.OpU32(asm.AddI32, x, x, 1)
	k.Shift(asm.ShiftRightI32, x, x, 1)
}

// PrepareRowScale returns a function that multiplies x by a Q31 multiplier and shifts it right, with ties away from zero.
// multiplier and shift are the same in every lane, and one holds 1. It clobbers shift, and the function clobbers temp.
func PrepareRowScale(k *asm.Function, multiplier, shift, one asm.Vecs) func(x, temp asm.Vecs) {
	return backends[k.Arch].prepareRowScale(k, multiplier, shift, one)
}
