package strided

import "github.com/tflrun/tflrun/pal/simd/gen/asm"

// definePacking emits the microkernels that pack a convolution's input.
func definePacking(f *asm.File) {
	if f.IsExtension() {
		return
	}
	const copySignature = "(dst, src []byte, dstStride, srcStride, count, bytes int, xorMask uint32)"
	f.DefineKernel("CopyRows", copySignature, func(k *asm.Function) { copyRows(k, asm.Bits8, asm.Bits8) })
	f.DefineKernel("WidenRows", copySignature, func(k *asm.Function) { copyRows(k, asm.Bits16, asm.Uint8To16) })
	f.DefineKernel("FillRows", "(dst []byte, stride, count, bytes int, pattern uint32)", func(k *asm.Function) { fillRows(k, k.Splat(k.Param("pattern"))) })
	f.DefineKernel("fillWords", "(dst []byte, stride, count, bytes int, pattern int64)", func(k *asm.Function) { fillRows(k, k.Splat64(k.Param("pattern"))) })
	const pixelSignature = "(dst, src []byte, grid *PixelGrid, rows int, xorMask uint32)"
	f.DefineKernel("CopyPixels", pixelSignature, func(k *asm.Function) { copyPixels(k, asm.Bits8, asm.Bits8) })
	f.DefineKernel("WidenPixels", pixelSignature, func(k *asm.Function) { copyPixels(k, asm.Bits16, asm.Uint8To16) })
	f.DefineKernel("AddToInt16s", "(values []int16, pattern uint32)", func(k *asm.Function) {
		values, pattern := k.LoadStream("values", asm.Bits16), k.Splat(k.Param("pattern"))
		k.ForEach(k.LoadLen("values"), 2, []asm.Stream{values}, func(chunk asm.Chunk) {
			x := chunk.Load(values)
			k.Op(asm.AddI16, x, x, pattern)
			chunk.Store(values, x)
		})
	})
}

func copyRows(k *asm.Function, to, from asm.Element) {
	xorMask := k.Splat(k.Param("xorMask"))
	dstRow, srcRow, dstStride, srcStride := k.LoadParam("dst"), k.LoadParam("src"), k.LoadParam("dstStride"), k.LoadParam("srcStride")
	k.Repeat(k.LoadParam("count"), func() {
		dst, src := asm.NewStream(k.LoadReg(dstRow), to), asm.NewStream(k.LoadReg(srcRow), from)
		k.ForEach(k.LoadParam("bytes"), 2, []asm.Stream{dst, src}, newXorCopyBody(dst, src, xorMask))
		k.Add(dstRow, dstStride)
		k.Add(srcRow, srcStride)
	})
}

func fillRows(k *asm.Function, pattern asm.Vecs) {
	const cacheLineBytes = 64
	row := k.LoadParam("dst")
	k.Repeat(k.LoadParam("count"), func() {
		dst := asm.NewStream(k.LoadReg(row), asm.Bits8)
		k.ForEach(k.LoadParam("bytes"), cacheLineBytes/k.VectorBytes, []asm.Stream{dst}, func(chunk asm.Chunk) { chunk.Store(dst, pattern) })
		k.Add(row, k.Param("stride"))
	})
}

func newXorCopyBody(dst, src asm.Stream, xorMask asm.Vecs) func(asm.Chunk) {
	return func(chunk asm.Chunk) {
		x := chunk.Load(src)
		chunk.Function.Op(asm.Xor, x, x, xorMask)
		chunk.Store(dst, x)
	}
}

// copyPixels takes one vector of every pixel of a row before the next, so that small pixels cost no branches.
func copyPixels(k *asm.Function, to, from asm.Element) {
	xorMask, grid := k.Splat(k.Param("xorMask")), k.LoadParam("grid")
	gridField := func(name string) asm.Mem { return asm.Field(grid, "PixelGrid_"+name) }
	dstRow, srcRow, dstPixel, srcPixel := k.LoadParam("dst"), k.LoadParam("src"), k.LoadReg(gridField("DstPixelStride")), k.LoadReg(gridField("SrcPixelStride"))
	k.Repeat(k.LoadParam("rows"), func() {
		dstPart, srcPart := asm.NewStream(k.LoadReg(dstRow), to), asm.NewStream(k.LoadReg(srcRow), from)
		k.ForEach(k.LoadReg(gridField("PixelBytes")), 4, []asm.Stream{dstPart, srcPart}, func(chunk asm.Chunk) {
			dst, src := asm.NewStream(k.LoadReg(dstPart.Pointer), to), asm.NewStream(k.LoadReg(srcPart.Pointer), from)
			k.RepeatNonzero(k.LoadReg(gridField("PixelCount")), func() {
				newXorCopyBody(dst, src, xorMask)(chunk)
				k.Add(dst.Pointer, dstPixel)
				k.Add(src.Pointer, srcPixel)
			})
		})
		k.Add(dstRow, gridField("DstRowStride"))
		k.Add(srcRow, gridField("SrcRowStride"))
	})
}
