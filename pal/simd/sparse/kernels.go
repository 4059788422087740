// Package sparse multiplies float32 matrices of which one has many zeros, and skips those.
//
// A microkernel adds a row of a dense panel to its accumulators for each nonzero factor, which a bit mask lists. The panel has a block of up to 64 rows, and stays in the L1 cache. An [InputPlan] takes the factors from
// the inputs, and a [WeightPlan] from the weights.
//
// Both add the products in the order of GEMM without split k, and give its results, even for infinities and NaNs.
package sparse

import (
	"github.com/tflrun/tflrun/pal/simd"
	"github.com/tflrun/tflrun/pal/simd/gemm"
	"github.com/tflrun/tflrun/pal/simd/strided"
	"github.com/tflrun/tflrun/schema"
)

// Both kinds of microkernel start from biases or, if that is nil, from the accumulators of the previous block.
type (
	// multiplyInputsMicrokernel has a row for each pixel, and a panel of weights. It ANDs each mask with blockMask. Each
	// register tile prefetches prefetchBytes of the weights that follow the block.
	multiplyInputsMicrokernel func(accumulators, biases, inputs, masks, panel *byte, rowCount, inputStride, maskStride, blockMask, prefetchBytes int)
	// multiplyWeightsMicrokernel has a row for each output channel, and a panel of transposed inputs. weights holds only
	// the nonzero values, and masks has 64 bits for each row.
	multiplyWeightsMicrokernel func(accumulators, biases, weights, masks, panel *byte, rowCount int)
)

const (
	// maxBlockSize is the number of bits in a mask.
	maxBlockSize = 64
	// maxPanelBytes is the part of the L1 data cache for a block of the panel.
	maxPanelBytes = 24 << 10
)

// Kernels holds this family's microkernels for one instruction set. Portable code has none.
type Kernels struct {
	isa     *simd.ISA
	gemm    *gemm.Kernels
	strided *strided.Kernels

	// Entry i of each slice multiplies panels of i+1 vectors.
	multiplyInputs  []multiplyInputsMicrokernel
	multiplyWeights []multiplyWeightsMicrokernel
	// findNonzeros sets each bit of masks where the corresponding float32 is not zero.
	findNonzeros func(masks []byte, values *byte)
	// findMaxMagnitude returns the maximum of the values' bits without the sign.
	findMaxMagnitude func(values []float32) uint32
}

var cache simd.Cache[Kernels]

// Select returns the microkernels for an instruction set.
func Select(isa *simd.ISA) *Kernels { return cache.Get(isa, newKernels) }

func newKernels(isa *simd.ISA) *Kernels {
	k := &Kernels{isa: isa, gemm: gemm.Select(isa), strided: strided.Select(isa)}
	k.installAssembly(isa)
	return k
}

func (k *Kernels) laneCount() int { return k.isa.VectorBytes / 4 }

// isFinite reports whether every float32 in values is finite.
func (k *Kernels) isFinite(values []byte) bool {
	const infinityBits = 0x7f800000
	return k.findMaxMagnitude(schema.View[float32](values)) < infinityBits
}
