package argmaxpool

import "github.com/tflrun/tflrun/pal/simd/gen/asm"

// defineArgmaxPool emits the microkernels of max pooling with indices, and of unpooling.
func defineArgmaxPool(f *asm.File) {
	if f.IsExtension() {
		return
	}
	const signature = "(values []float32, indices []uint32, unpooled []float32, pixelStride, pixelCount, channelCount int, index uint32)"
	f.DefineKernel("updateMax", signature, func(k *asm.Function) {
		forEachPooledChunk(k, func(chunk asm.Chunk, values, indices, unpooled asm.Stream, index asm.Vecs) {
			x, best, larger, mask := chunk.Load(unpooled), chunk.Load(values), chunk.AllocVecs(), chunk.AllocVecs()
			k.Compare(asm.GreaterF32, larger, x, best)
			k.Copy(mask, larger)
			k.Blend(mask, x, best)
			chunk.Store(values, mask)
			k.Blend(larger, index, chunk.Load(indices))
			chunk.Store(indices, larger)
		})
	})
	f.DefineKernel("unpool", signature, func(k *asm.Function) {
		forEachPooledChunk(k, func(chunk asm.Chunk, values, indices, unpooled asm.Stream, index asm.Vecs) {
			mask := chunk.Load(indices)
			k.Compare(asm.EqualI32, mask, mask, index)
			k.Op(asm.And, mask, mask, chunk.Load(values))
			chunk.Store(unpooled, mask)
		})
	})
}

func forEachPooledChunk(k *asm.Function, body func(chunk asm.Chunk, values, indices, unpooled asm.Stream, index asm.Vecs)) {
	index, pixel, pixelStride := k.Splat(k.Param("index")), k.LoadParam("unpooled"), k.LoadParam("pixelStride")
	values, indices := k.LoadStream("values", asm.Bits32), k.LoadStream("indices", asm.Bits32)
	k.Repeat(k.LoadParam("pixelCount"), func() {
		unpooled := asm.NewStream(k.LoadReg(pixel), asm.Bits32)
		k.ForEach(k.LoadParam("channelCount"), 1, []asm.Stream{values, indices, unpooled}, func(chunk asm.Chunk) { body(chunk, values, indices, unpooled, index) })
		k.Add(pixel, pixelStride)
	})
}
