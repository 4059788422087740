// Package stats holds the microkernels that measure the range of a block of values, and its distance from another block.
package stats

import "github.com/tflrun/tflrun/pal/simd"

// Kernels holds this family's microkernels for one instruction set. They accumulate in float32, and take a multiple of
// blockAlignment values. They are nil without assembly. The portable versions accumulate in float64, so they also handle
// remainders and the blocks for which float32 would overflow or underflow.
type Kernels struct {
	*simd.ISA

	// measureRange reads the clipping bounds from results[0] and results[1]. It then writes the fields of a Range.
	measureRange func(results, x []float32)
	// measureDistance writes the fields of a Distance.
	measureDistance func(results, a, b []float32)
}

var cache simd.Cache[Kernels]

// Select returns the microkernels for an instruction set.
func Select(isa *simd.ISA) *Kernels { return cache.Get(isa, newKernels) }

func newKernels(isa *simd.ISA) *Kernels {
	k := &Kernels{ISA: isa}
	k.installAssembly(isa)
	return k
}
