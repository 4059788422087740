package gemm

import "github.com/tflrun/tflrun/pal/simd/gen/asm"

func definePeaksX86(f *asm.File) {
	for _, p := range ListX86Formats(f.Target) {
		definePeak(f, p.Name, p.Input, p.GroupSize*f.LaneCount(), func(k *asm.Function, acc, x, w asm.Vec) { p.MulAdd(k, acc, x, w) })
	}
	if !f.IsExtension() {
		definePeak(f, "Int8NonSaturating", "Uint8", 4*f.LaneCount(), func(k *asm.Function, acc, x, w asm.Vec) {
			k.Scope(func() {
				products := k.AllocVecs(1)
				k.MulAddBytePairs(products, asm.Vecs{x}, asm.Vecs{w}, false)
				k.AccumulateProductsI16(asm.Vecs{acc}, products, asm.Vecs{w})
			})
		})
	}
}
