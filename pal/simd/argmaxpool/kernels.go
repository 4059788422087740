// Package argmaxpool holds the microkernels of max pooling with indices, and of unpooling.
package argmaxpool

import (
	"github.com/tflrun/tflrun/pal/simd"
)

// Kernels holds this family's microkernels for one instruction set.
type Kernels struct {
	*simd.ISA

	updateMax, unpool microkernel
}

var cache simd.Cache[Kernels]

// Select returns the microkernels for an instruction set.
func Select(isa *simd.ISA) *Kernels { return cache.Get(isa, newKernels) }

func newKernels(isa *simd.ISA) *Kernels {
	k := &Kernels{
		ISA:       isa,
		updateMax: updateMaxPortable,
		unpool:    unpoolPortable,
	}
	k.installAssembly(isa)
	return k
}
