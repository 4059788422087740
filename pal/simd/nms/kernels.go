// Package nms holds the intersection-over-union microkernel of non-maximum suppression.
package nms

import (
	"github.com/tflrun/tflrun/pal/simd"
)

// Kernels holds this family's microkernels for one instruction set.
type Kernels struct {
	*simd.ISA

	overlapsAny func(coordinates []float32, stride, count int, top, left, bottom, right, threshold float32) int32
}

var cache simd.Cache[Kernels]

// Select returns the microkernels for an instruction set.
func Select(isa *simd.ISA) *Kernels { return cache.Get(isa, newKernels) }

func newKernels(isa *simd.ISA) *Kernels {
	k := &Kernels{
		ISA: isa,
	}
	k.installAssembly(isa)
	return k
}
