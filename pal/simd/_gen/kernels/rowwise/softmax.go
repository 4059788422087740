package rowwise

import (
	"math"

	"github.com/tflrun/tflrun/pal/simd/gen/asm"
	"github.com/tflrun/tflrun/pal/simd/gen/kernels/vecmath"
)

func defineSoftmax(f *asm.File) {
	if f.IsExtension() {
		return
	}
	const signature = "(dst, src []float32, rowCount, width int, beta float32)"
	f.DefineKernel("softmax", signature, func(k *asm.Function) { emitSoftmax(k, false) })
	f.DefineKernel("scaledSoftmax", signature, func(k *asm.Function) { emitSoftmax(k, true) })
}

// emitSoftmax makes three passes over each row. Without isScaled, beta must be 1.
func emitSoftmax(k *asm.Function, isScaled bool) {
	k.FlushSubnormals()
	dst, src := k.LoadStream("dst", asm.Bits32), k.LoadStream("src", asm.Bits32)
	k.Repeat(k.LoadParam("rowCount"), func() {
		maxLogit := emitRowMaximum(k, src.Pointer)
		sum := k.AllocZeros(1)
		exponentials := asm.NewStream(k.LoadReg(dst.Pointer), asm.Bits32)
		k.ForEachUnrolled(k.LoadParam("width"), []int{4, 2, 1}, []asm.Stream{exponentials, src}, func(chunk asm.Chunk) {
			x := chunk.Load(src)
			k.Op(asm.SubF32, x, x, maxLogit)
			if isScaled {
				k.Scope(func() { k.Op(asm.MulF32, x, x, k.Splat(k.Param("beta"))) })
				k.Scope(func() { k.Op(asm.MinF32, x, k.ConstF32(88), x) }) // beta may be negative
			}
			vecmath.ExpFlushingToZero(k, x)
			chunk.Store(exponentials, x)
			if chunk.ElementCount < k.LaneCount() {
				chunk.FillUnused(x, k.AllocZeros(1))
			}
			// Vectors are added in order, so that the sum does not change if vectors of zeros are left out.
			for i := range x {
				k.Op(asm.AddF32, sum, sum, x[i:i+1])
			}
		})
		k.Reduce(asm.AddF32, sum)
		reciprocal := k.ConstF32(1)
		k.Op(asm.DivF32, reciprocal, reciprocal, sum)
		k.ForEach(k.LoadParam("width"), 4, []asm.Stream{dst}, func(chunk asm.Chunk) {
			x := chunk.Load(dst)
			k.Op(asm.MulF32, x, x, reciprocal)
			chunk.Store(dst, x)
		})
	})
}

// emitRowMaximum returns a new register with the maximum of the row in every lane.
func emitRowMaximum(k *asm.Function, row asm.Reg) asm.Vecs {
	maximum := k.ConstF32(float32(math.Inf(-1)))
	k.Scope(func() {
		logits := asm.NewStream(k.LoadReg(row), asm.Bits32)
		k.ForEach(k.LoadParam("width"), 8, []asm.Stream{logits}, func(chunk asm.Chunk) {
			x := chunk.Load(logits)
			chunk.FillUnused(x, maximum)
			k.AccumulateGroup(maximum, asm.MaxF32, x)
		})
	})
	k.Reduce(asm.MaxF32, maximum)
	return maximum
}
