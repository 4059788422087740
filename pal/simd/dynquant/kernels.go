// Package dynquant holds the microkernels of dynamic-range quantization, which quantize input rows and rescale accumulators
// to float32.
package dynquant

import (
	"github.com/tflrun/tflrun/internal/memory"
	"github.com/tflrun/tflrun/pal"
	"github.com/tflrun/tflrun/pal/simd"
	"github.com/tflrun/tflrun/pal/simd/strided"
)

// Kernels holds this family's microkernels for one instruction set. All strides are in bytes.
type Kernels struct {
	strided *strided.Kernels

	// SumWeights sums each segment of depth 8-bit weights. Each weight is its unsigned byte XOR signMask, minus zeroPoint.
	SumWeights func(sums []WeightSum, weights []byte, depth int, signMask, zeroPoint int32)
	// findRanges sets the first two parameters of each row to the minimum and the maximum of its values and 0.
	findRanges func(rowParams, src []float32, rowCount, depth int)
	// The quantizing microkernels are indexed by storage format.
	quantizeTiesAway, quantizeTiesEven             [formatCount]quantizeMicrokernel
	quantizeZeroPointFirst, quantizeZeroPointFused [formatCount]quantizeMicrokernel
	rescaleRows                                    func(dst, accumulators, addend, rowParams []float32, r *Rescaler, rowCount, width, addendStride, paramsStride int)
}

var cache simd.Cache[Kernels]

// Select returns the microkernels for an instruction set.
func Select(isa *simd.ISA) *Kernels { return cache.Get(isa, newKernels) }

func newKernels(isa *simd.ISA) *Kernels {
	k := &Kernels{strided: strided.Select(isa), SumWeights: sumWeightsPortable, findRanges: findRangesPortable, rescaleRows: rescaleRowsPortable}
	for format := range formatCount {
		k.quantizeTiesAway[format] = newPortableQuantizer(format, pal.InputAsymmetric)
		k.quantizeTiesEven[format] = newPortableQuantizer(format, pal.InputAsymmetricEven)
		k.quantizeZeroPointFirst[format] = newPortableQuantizer(format, pal.InputZeroPointFirst)
		k.quantizeZeroPointFused[format] = newPortableQuantizer(format, pal.InputZeroPointFused)
	}
	k.installAssembly(isa)
	return k
}

// computeRowStride returns the byte stride of values, which holds either rowCount rows of width elements or one row that is
// broadcast.
func computeRowStride(values []float32, width, rowCount int) int {
	if len(values) == width {
		return 0
	}
	memory.AssertLength(values, rowCount*width)
	return 4 * width
}
