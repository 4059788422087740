package gemmdirect

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/tflrun/tflrun/internal/memory"
	"github.com/tflrun/tflrun/pal"
	"github.com/tflrun/tflrun/pal/simd"
	"github.com/tflrun/tflrun/schema"
)

// BenchmarkMultiply times layers that stay in the cache, with normally distributed int8 weights, or blockwise int4 or int2 weights.
func BenchmarkMultiply(b *testing.B) {
	const channelCount, depth, blockSize = 384, 576, 32
	random := rand.New(rand.NewPCG(1, 1))
	weights := memory.Aligned(channelCount * depth)
	for i := range weights {
		weights[i] = byte(int8(min(max(30*random.NormFloat64(), -127), 127)))
	}
	for _, weightType := range []schema.Type{schema.Int8, schema.Int4, schema.Int2} {
		var blockScales []uint16
		if weightType != schema.Int8 {
			blockScales = slices.Repeat([]uint16{pal.ToFloat16(1)}, len(weights)/blockSize)
		}
		for _, rowCount := range []int{1, 64} {
			b.Run(fmt.Sprintf("%v/rows=%d", weightType, rowCount), func(b *testing.B) {
				kernels := Select(simd.Best())
				if !kernels.IsVectorized(weightType, rowCount) {
					b.Skip("the instruction set has no such microkernel")
				}
				plan := kernels.NewMatrix(weights, weightType, channelCount, depth, blockScales).NewPlan(rowCount)
				rows, packed, scratch := memory.Aligned(plan.PackedBytes), memory.Aligned(plan.PackedBytes), memory.Aligned(plan.ScratchBytes)
				accumulators := schema.View[float32](memory.Aligned(4 * plan.MaxPanelRowCount * plan.AccumulatorStride))
				for b.Loop() {
					for panel := range plan.Panels {
						plan.PackPanel(packed, rows, panel)
					}
					for block := range plan.Blocks {
						plan.UnpackBlock(scratch, block)
						for panel := range plan.Panels {
							plan.Multiply(accumulators, nil, packed, scratch, panel, block)
						}
					}
				}
				b.ReportMetric(float64(b.N)*float64(rowCount*len(weights))/float64(b.Elapsed().Nanoseconds()), "GMAC/s")
			})
		}
	}
}
