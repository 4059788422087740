package recurrent

import (
	"github.com/tflrun/tflrun/pal/simd/gen/asm"
	"github.com/tflrun/tflrun/pal/simd/gen/kernels/requant"
)

func emitMoments(k *asm.Function) {
	gate, moments := k.LoadStream("gate", asm.Int16To32), k.AllocZeros(3)
	maxHigh := k.AllocZeros(1)
	k.ForEach(k.LoadLen("gate"), 1, []asm.Stream{gate}, func(chunk asm.Chunk) {
		x := chunk.Load(gate)
		high := chunk.AllocVecs()
		low := chunk.AllocVecs()
		k.Op(asm.MulI32, low, x, x)
		k.Shift(asm.ShiftRightI32, high, low, 15)
		k.OpU32(asm.And, low, low, 1<<15-1)
		k.Op(asm.AddI32, moments, moments, asm.Vecs{x[0], high[0], low[0]})
		k.Op(asm.MaxI32, maxHigh, maxHigh, high)
	})
	dst := k.LoadParam("moments")
	for i, moment := range moments {
		k.Reduce(asm.AddI32, asm.Vecs{moment})
		k.StoreBytes(asm.At(dst, 4*i), moment, 4)
	}
	k.Reduce(asm.MaxI32, maxHigh)
	k.StoreBytes(asm.At(dst, 4*len(moments)), maxHigh[0], 4)
}

// emitNormalizeGate emits pal.GateNorm.Apply without UsesNEON, or ApplyTiesUp if tiesUp is set.
func emitNormalizeGate(k *asm.Function, tiesUp bool) {
	k.InitFixedPoint()
	gate := k.LoadStream("gate", asm.Int16To32)
	weights := k.LoadStream("weights", asm.Int16To32)
	bias := k.LoadStream("bias", asm.Bits32)
	inverseStddev := requant.SplatBlock(k, k.LoadParam("inverseStddev"))
	output := k.LoadParam("output")
	mean := k.Splat(k.Param("mean"))
	k.ForEach(k.LoadLen("gate"), 2, []asm.Stream{gate, weights, bias}, func(chunk asm.Chunk) {
		x := chunk.Load(gate)
		k.Shift(asm.ShiftLeftI32, x, x, 10)
		k.Op(asm.SubI32, x, x, mean)
		k.Scope(func() { requant.ShiftLeft(k, inverseStddev, x) })
		k.Scope(func() { requant.ScaleFixed(k, inverseStddev, x, !tiesUp) })
		k.Scope(func() {
			if tiesUp {
				emitWideWeighting(k, x, chunk.Load(weights), func() asm.Vecs { return chunk.Load(bias) })
				return
			}
			k.Op(asm.MulI32, x, x, chunk.Load(weights))
			k.Op(asm.AddI32, x, x, chunk.Load(bias))
			// Rounding the magnitude as an unsigned number cannot overflow.
			sign := chunk.AllocVecs()
			k.Shift(asm.ShiftRightI32, sign, x, 31)
			k.NegateWhere(sign, x)
			k.OpU32(asm.AddI32, x, x, 1<<9)
			k.Shift(asm.ShiftRightU32, x, x, 10)
			k.NegateWhere(sign, x)
		})
		requant.Scale(k, asm.At(output, 0), x)
		chunk.Store(gate, x)
	})
}

// emitWideWeighting sets x to the low 32 bits of (x*weights + bias + 512) >> 10, whose sum needs 48 bits. It handles the low
// 10 bits of x and of the bias separately, and clobbers weights.
func emitWideWeighting(k *asm.Function, x, weights asm.Vecs, loadBias func() asm.Vecs) {
	const fractionMask = 1<<10 - 1
	low := k.AllocLike(x)
	k.OpU32(asm.And, low, x, fractionMask)
	k.Op(asm.MulI32, low, low, weights)
	k.Shift(asm.ShiftRightI32, x, x, 10)
	k.Op(asm.MulI32, x, x, weights)
	bias, biasFraction := loadBias(), weights
	k.OpU32(asm.And, biasFraction, bias, fractionMask)
	k.Op(asm.AddI32, low, low, biasFraction)
	k.OpU32(asm.AddI32, low, low, 1<<9)
	for _, term := range []asm.Vecs{low, bias} {
		k.Shift(asm.ShiftRightI32, term, term, 10)
		k.Op(asm.AddI32, x, x, term)
	}
}
