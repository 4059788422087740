package elementwise

import (
	"slices"

	"github.com/tflrun/tflrun/pal/simd/gen/asm"
	"github.com/tflrun/tflrun/pal/simd/gen/kernels/requant"
)

// prepareWeightedSumARM64 is prepareWeightedSum with all four accumulators of a vector of bytes in flight, and with the
// narrowing of the high-half rules.
func (k mapKernel) prepareWeightedSumARM64() func(a, b asm.Vec) asm.Vecs {
	const accumulatorCount = 4
	// The digits are in the first registers, as SMLAL by element requires.
	digits, zero := []asm.Vecs{k.loadParam("factorA"), k.loadParam("factorB")}, k.AllocZeros(1)
	leftShift, biases := k.loadParam("shift"), k.AllocReg()
	k.Scope(func() { k.Op(asm.SubI32, leftShift, k.ConstU32(16), leftShift) })
	k.LoadAddress(biases, k.AllocStack(accumulatorCount*k.VectorBytes))
	k.Scope(func() {
		bias := k.loadParam("zeroPointB")
		for i := range accumulatorCount {
			k.StoreBytes(asm.At(biases, i*k.VectorBytes), bias[0], k.VectorBytes)
		}
	})
	// Consecutive vectors alternate between two sets of accumulators, so that their instructions can interleave.
	accumulatorSets := slices.Collect(slices.Chunk(k.AllocVecs(2*accumulatorCount), accumulatorCount))
	return func(a, b asm.Vec) asm.Vecs {
		slices.Reverse(accumulatorSets)
		accumulators, pairs := accumulatorSets[0], k.WidenBytePairs(asm.Vecs{a}, asm.Vecs{b}, zero)
		k.LoadConsecutiveARM64(accumulators, biases)
		for digit, weights := range digits {
			if digit > 0 {
				k.Shift(asm.ShiftRightI32, accumulators, accumulators, linearAddDigitBits)
			}
			for i, pair := range pairs {
				k.AccumulatePairs(accumulators[2*i:], pair, weights)
			}
		}
		requant.ShiftLeftARM64(k.Function, accumulators, leftShift)
		return requant.PackHighHalves(k.Function, accumulators, false)
	}
}
