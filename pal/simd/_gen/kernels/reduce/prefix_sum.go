package reduce

import (
	"github.com/tflrun/tflrun/pal/simd/gen/asm"
	"github.com/tflrun/tflrun/pal/simd/gen/kernels/tensortype"
)

func definePrefixSums(f *asm.File) {
	if f.IsExtension() {
		return
	}
	for _, t := range []tensortype.Type{tensortype.Int32, tensortype.Int64, tensortype.Float32} {
		tensortype.DefineKernel(f, "prefixSum", t, "(dst, src []byte, offset, srcDelay, rowStride, rowCount, rowBytes int)", func(k *asm.Function) {
			dst := k.LoadStream("dst", asm.Bits8)
			src := k.LoadStream("src", asm.Bits8)
			rowStride := k.LoadParam("rowStride")
			k.Add(dst.Pointer, k.Param("offset"))
			k.Sub(dst.Pointer, rowStride)
			k.Add(src.Pointer, k.Param("offset"))
			k.Sub(src.Pointer, k.Param("srcDelay"))
			// A remainder is processed in power-of-two chunks, which never split an element.
			k.ForEach(k.LoadParam("rowBytes"), 2, []asm.Stream{dst, src}, func(chunk asm.Chunk) {
				acc := chunk.Load(dst)
				dstRow := asm.NewStream(k.LoadReg(dst.Pointer), asm.Bits8)
				srcRow := asm.NewStream(k.LoadReg(src.Pointer), asm.Bits8)
				k.RepeatNonzero(k.LoadParam("rowCount"), func() {
					k.Add(dstRow.Pointer, rowStride)
					k.Op(t.Add, acc, acc, chunk.Load(srcRow))
					chunk.Store(dstRow, acc)
					k.Add(srcRow.Pointer, rowStride)
				})
			})
		})
	}
}
