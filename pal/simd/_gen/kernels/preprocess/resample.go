package preprocess

import "github.com/tflrun/tflrun/pal/simd/gen/asm"

// The constants of the same names in package preprocess.
const (
	weightBits       = 22
	filterOutputTile = 4
	partialSumCount  = 16
)

func defineResample(f *asm.File) {
	if f.IsExtension() {
		return
	}
	if f.LaneCount() <= groupSize {
		f.DefineKernel("filterRow", "(output, input []byte, starts []int, weights []int32, tapGroupCount int)", emitFilterRow)
	}
	f.DefineKernel("accumulateRow", "(accumulators []int32, row []byte, weight int32)", emitAccumulateRow)
	f.DefineKernel("roundRow", "(output []byte, accumulators []int32)", emitRoundRow)
	f.DefineKernel("sumProducts", "(sums *[partialSumCount]float32, a, b []float32)", emitSumProducts)
}

// emitFilterRow computes four dot products at a time, so that one horizontal reduction serves them all.
func emitFilterRow(k *asm.Function) {
	output, input := k.LoadStream("output", asm.Uint8To32), k.LoadParam("input")
	starts, weights := k.LoadParam("starts"), k.LoadParam("weights")
	half, remainingCount := k.SplatBits(1<<(weightBits-1)), k.LoadLen("starts")
	taps := k.NewChunk(groupSize/k.LaneCount(), groupSize, 4)
	k.While(remainingCount, asm.Greater, 0, func() {
		acc := k.AllocZeros(filterOutputTile)
		var offsets [filterOutputTile]asm.Reg
		for i := range offsets {
			offsets[i] = k.LoadReg(asm.At(starts, 8*i))
		}
		pixels := k.LoadReg(input)
		k.RepeatNonzero(k.LoadParam("tapGroupCount"), func() {
			for i, offset := range offsets {
				k.Scope(func() {
					x := taps.LoadAt(asm.Mem{Base: pixels, Index: offset}, asm.Uint8To32)
					k.Op(asm.MulI32, x, x, k.Load(asm.At(weights, 4*groupSize*i), len(x)))
					k.AccumulateGroup(acc[i:i+1], asm.AddI32, x)
				})
			}
			k.Add(pixels, groupSize)
			k.Add(weights, 4*groupSize*filterOutputTile)
		})
		k.TransposeAndSum(asm.AddI32, acc)
		sums := acc[:1]
		k.ReduceLanes(16, sums, func(other asm.Vecs) { k.Op(asm.AddI32, sums, sums, other) })
		k.Op(asm.AddI32, sums, sums, half)
		k.Shift(asm.ShiftRightI32, sums, sums, weightBits)
		k.StoreBytes(asm.At(output.Pointer, 0), k.Pack(k.Pack(sums, 4, true), 2, false)[0], filterOutputTile)
		k.Add(output.Pointer, filterOutputTile)
		k.Add(starts, 8*filterOutputTile)
		k.Sub(remainingCount, filterOutputTile)
	})
}

func emitAccumulateRow(k *asm.Function) {
	accumulators, row := k.LoadStream("accumulators", asm.Bits32), k.LoadStream("row", asm.Uint8To32)
	weight := k.Splat(k.Param("weight"))
	k.ForEach(k.LoadLen("row"), 4, []asm.Stream{accumulators, row}, func(chunk asm.Chunk) {
		x := chunk.Load(row)
		k.Op(asm.MulI32, x, x, weight)
		k.Op(asm.AddI32, x, x, chunk.Load(accumulators))
		chunk.Store(accumulators, x)
	})
}

func emitRoundRow(k *asm.Function) {
	output, accumulators := k.LoadStream("output", asm.Uint8To32), k.LoadStream("accumulators", asm.Bits32)
	half := k.SplatBits(1 << (weightBits - 1))
	k.ForEach(k.LoadLen("output"), 4, []asm.Stream{output, accumulators}, func(chunk asm.Chunk) {
		x := chunk.Load(accumulators)
		k.Op(asm.AddI32, x, x, half)
		k.Shift(asm.ShiftRightI32, x, x, weightBits)
		chunk.Store(output, x)
	})
}

// emitSumProducts keeps the same partial sums for every vector width, and does not fuse, so that all targets agree.
func emitSumProducts(k *asm.Function) {
	a, b, remainingCount := k.LoadParam("a"), k.LoadParam("b"), k.LoadLen("a")
	chunk := k.NewChunk(partialSumCount/k.LaneCount(), partialSumCount, 4)
	sums := k.AllocZeros(chunk.VectorCount)
	k.While(remainingCount, asm.Greater, 0, func() {
		x := k.Load(asm.At(a, 0), len(sums))
		k.Op(asm.MulF32, x, x, k.Load(asm.At(b, 0), len(sums)))
		k.Op(asm.AddF32, sums, sums, x)
		k.Add(a, 4*partialSumCount)
		k.Add(b, 4*partialSumCount)
		k.Sub(remainingCount, partialSumCount)
	})
	chunk.Store(k.LoadStream("sums", asm.Bits32), sums)
}
