// Package requant prepares requantization multipliers in the form that the other families' assembly reads.
package requant

import (
	"github.com/tflrun/tflrun/pal/simd"
)

// Kernels holds this family's microkernels for one instruction set.
type Kernels struct {
	*simd.ISA

	// scaleAccumulators is the requantization that other microkernels inline. It exists so that tests can reach all its cases.
	scaleAccumulators func(dst, src []int32, s *VectorMultiplier)
}

var cache simd.Cache[Kernels]

// Select returns the microkernels for an instruction set.
func Select(isa *simd.ISA) *Kernels { return cache.Get(isa, newKernels) }

func newKernels(isa *simd.ISA) *Kernels {
	k := &Kernels{
		ISA:               isa,
		scaleAccumulators: scaleAccumulatorsPortable,
	}
	k.installAssembly(isa)
	return k
}
