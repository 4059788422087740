package stats

import (
	"math"

	"github.com/tflrun/tflrun/pal/simd/gen/asm"
)

func defineStats(f *asm.File) {
	if f.IsExtension() {
		return
	}
	f.DefineKernel("measureRange", "(results, x []float32)", func(k *asm.Function) {
		results := k.LoadParam("results")
		clipMin := k.Splat(asm.At(results, 0))
		clipMax := k.Splat(asm.At(results, 4))
		one := k.SplatFloat(1)
		sumSquares := k.AllocZeros(1)
		clippedCount := k.AllocZeros(1)
		clippingError := k.AllocZeros(1)
		minimum, maximum := k.SplatFloat(math.MaxFloat32), k.SplatFloat(-math.MaxFloat32)
		forEachVector(k, []string{"x"}, func(values []asm.Vecs) {
			x := values[0]
			clipped := k.AllocVecs(1)
			isInside := k.AllocVecs(1)
			k.Op(asm.MulAddF32, sumSquares, x, x)
			k.Op(asm.MinF32, minimum, minimum, x)
			k.Op(asm.MaxF32, maximum, maximum, x)
			k.Op(asm.MaxF32, clipped, clipMin, x)
			k.Op(asm.MinF32, clipped, clipMax, clipped)
			k.Compare(asm.EqualF32, isInside, clipped, x)
			k.Op(asm.SubF32, clipped, clipped, x)
			k.Op(asm.MulAddF32, clippingError, clipped, clipped)
			k.Op(asm.And, isInside, isInside, one)
			k.Op(asm.Xor, isInside, isInside, one)
			k.Op(asm.AddF32, clippedCount, clippedCount, isInside)
		})
		storeResults(k, results, []asm.Instruction{asm.AddF32, asm.MinF32, asm.MaxF32, asm.AddF32, asm.AddF32}, sumSquares, minimum, maximum, clippedCount, clippingError)
	})
	f.DefineKernel("measureDistance", "(results, a, b []float32)", func(k *asm.Function) {
		sumSquares := k.AllocZeros(1)
		sum := k.AllocZeros(1)
		maximum := k.AllocZeros(1)
		absMask := k.SplatBits(math.MaxInt32)
		forEachVector(k, []string{"a", "b"}, func(values []asm.Vecs) {
			difference := values[0]
			k.Op(asm.SubF32, difference, difference, values[1])
			k.Op(asm.And, difference, difference, absMask)
			k.Op(asm.MulAddF32, sumSquares, difference, difference)
			k.Op(asm.AddF32, sum, sum, difference)
			k.Op(asm.MaxF32, maximum, maximum, difference)
		})
		storeResults(k, k.LoadParam("results"), []asm.Instruction{asm.AddF32, asm.AddF32, asm.MaxF32}, sumSquares, sum, maximum)
	})
}

// forEachVector emits body for each full vector of the named float32 slice parameters, which must have equal lengths.
func forEachVector(k *asm.Function, names []string, body func(values []asm.Vecs)) {
	remaining := k.LoadLen(names[0])
	var pointers []asm.Reg
	for _, name := range names {
		pointers = append(pointers, k.LoadParam(name))
	}
	k.While(remaining, asm.GreaterEqual, k.LaneCount(), func() {
		var values []asm.Vecs
		for _, pointer := range pointers {
			values = append(values, k.Load(asm.At(pointer, 0), 1))
			k.Add(pointer, k.VectorBytes)
		}
		body(values)
		k.Sub(remaining, k.LaneCount())
	})
}

// storeResults reduces the lanes of accumulators[i] with combine[i], and stores the result in element i of dst.
func storeResults(k *asm.Function, dst asm.Reg, combine []asm.Instruction, accumulators ...asm.Vecs) {
	for i, accumulator := range accumulators {
		k.Reduce(combine[i], accumulator)
		k.StoreBytes(asm.At(dst, 4*i), accumulator[0], 4)
	}
}
