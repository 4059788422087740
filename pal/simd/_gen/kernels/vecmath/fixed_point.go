package vecmath

import "github.com/tflrun/tflrun/pal/simd/gen/asm"

// NormalReciprocal returns pal.ReciprocalOfNormalized(x) in new registers, by three Newton-Raphson iterations. It clobbers
// temp.
func NormalReciprocal(k *asm.Function, x, temp asm.Vecs) asm.Vecs {
	y := k.AllocLike(x)
	k.Scope(func() { k.MulQ31(y, x, k.ConstU32(1<<32-1010580540)) })
	k.OpU32(asm.AddI32, y, y, 1515870810)
	for range 3 {
		k.MulQ31(temp, x, y)
		k.Scope(func() { k.Op(asm.SubI32, temp, k.ConstU32(1<<29), temp) })
		k.MulQ31(temp, temp, y)
		k.Shift(asm.ShiftLeftI32, temp, temp, 2)
		k.Op(asm.AddI32, y, y, temp)
	}
	k.OpU32(asm.Xor, temp, y, 1<<31-1) // doubling y must saturate
	k.Op(asm.MinI32, temp, temp, y)
	k.Op(asm.AddI32, y, y, temp)
	return y
}

// RescaleSoftmaxTerm replaces x with pal.RescaleExponential(x).
func RescaleSoftmaxTerm(k *asm.Function, x asm.Vecs) {
	k.OpU32(asm.AddI32, x, x, 1<<11)
	k.Shift(asm.ShiftRightU32, x, x, 12)
}
