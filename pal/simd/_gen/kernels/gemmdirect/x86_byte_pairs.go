package gemmdirect

import "github.com/tflrun/tflrun/pal/simd/gen/asm"

// defineBytePairKernels installs the int8 microkernels that only targets with BytePairMultiply and no DotProduct have.
// pal/simd/gemmdirect/saturation.go explains the corrections.
func defineBytePairKernels(f *asm.File) {
	if f.IsExtension() {
		f.Install("t.gemmBytePairs = nil")
		return
	}
	f.Install("t.gemmBytePairs = %s", defineGemmKernel(f, formatInt8BytePairs))
	if f.Base == nil {
		f.DefineKernel("flagLargePairs", "(flags []uint32, weights []byte)", emitFlagLargePairs)
	}
	f.DefineKernel("widenWeights", "(dst, src []byte)", func(k *asm.Function) {
		dst, src := k.LoadStream("dst", asm.Bits16), k.LoadStream("src", asm.Element{Bytes: 1, LaneBytes: 2, Signed: true})
		k.ForEach(k.LoadLen("src"), 4, []asm.Stream{dst, src}, func(chunk asm.Chunk) { chunk.Store(dst, chunk.Load(src)) })
	})
}

// emitFlagLargePairs needs vectors of 32 bytes, so wider targets inherit it.
func emitFlagLargePairs(k *asm.Function) {
	flags, weights, mask := k.LoadParam("flags"), k.LoadParam("weights"), k.AllocReg()
	ones, maxMagnitude := k.SplatBits(0x01010101), k.SplatBits(0x00800080)
	k.Repeat(k.LoadLen("flags"), func() {
		sums := k.Load(asm.At(weights, 0), 1)
		k.MulAddBytePairs(sums, sums, ones, true)
		k.Op(asm.AbsI16, sums, sums)
		k.Compare(asm.GreaterI16, sums, sums, maxMagnitude)
		k.EmitX86("VPMOVMSKB", mask, sums[0])
		k.StoreInt32(asm.At(flags, 0), mask)
		k.Add(flags, 4)
		k.Add(weights, k.VectorBytes)
	})
}

func (g *gemm) addBytePairProducts(acc asm.Vecs, x, weights asm.Vec) {
	pairs := g.AllocVecs(1)
	g.EmitX86("VPMADDUBSW", pairs[0], x, weights)
	g.AccumulateProductsI16(acc, pairs, g.ones)
}

// applyCorrections adds the products of the weights that were cleared because they could have caused saturation.
func (g *gemm) applyCorrections() {
	entries, roundCount := g.LoadParam("corrections"), g.AllocReg()
	g.LoadInt32(roundCount, asm.At(entries, 0))
	g.Add(entries, 4)
	g.Move(g.panel, g.Param("panel"))
	g.Repeat(roundCount, func() {
		for channel, accumulators := range g.accumulators {
			g.Scope(func() {
				offset, weights := g.AllocReg(), g.Splat(asm.At(entries, 8*channel+4))
				g.LoadInt32(offset, asm.At(entries, 8*channel))
				g.Mul(offset, g.vectorCount*g.VectorBytes)
				for vector, acc := range accumulators {
					g.Scope(func() {
						x := g.Load(asm.Mem{Base: g.panel, Index: offset, Offset: vector * g.VectorBytes}, 1)
						g.addBytePairProducts(acc, x[0], weights[0])
					})
				}
			})
		}
		g.Add(entries, 8*g.channelCount)
	})
	g.Move(g.Param("corrections"), entries)
}
