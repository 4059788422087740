package requant

import "github.com/tflrun/tflrun/pal/simd/gen/asm"

func defineScaleAccumulators(f *asm.File) {
	if f.IsExtension() {
		return
	}
	f.DefineKernel("scaleAccumulators", "(dst, src []int32, s *VectorMultiplier)", func(k *asm.Function) {
		dst, src, multiplier := k.LoadStream("dst", asm.Bits32), k.LoadStream("src", asm.Bits32), k.LoadParam("s")
		k.InitFixedPoint()
		k.ForEach(k.LoadLen("dst"), 4, []asm.Stream{dst, src}, func(chunk asm.Chunk) {
			x := chunk.Load(src)
			Scale(k, asm.At(multiplier, 0), x)
			chunk.Store(dst, x)
		})
	})
}
