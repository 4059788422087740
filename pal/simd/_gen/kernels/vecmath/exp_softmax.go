package vecmath

import "github.com/tflrun/tflrun/pal/simd/gen/asm"

// ExpFlushingToZero is Exp for x of at most 88, in a function that flushes subnormals. It needs fewer instructions.
func ExpFlushingToZero(k *asm.Function, x asm.Vecs) {
	k.Scope(func() { k.Op(asm.MaxF32, x, k.ConstF32(-88), x) }) // at -88, the power of two has the bits of zero
	k.Scope(func() {
		power := reduceToPowerOfTwo(k, x)
		k.Op(asm.MulF32, x, evalReducedExp(k, x), power)
	})
}
