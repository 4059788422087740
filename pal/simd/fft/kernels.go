// Package fft holds the microkernels of the fast Fourier transform.
package fft

import (
	"github.com/tflrun/tflrun/pal/simd"
)

// Kernels holds this family's microkernels for one instruction set.
type Kernels struct {
	*simd.ISA

	// butterflies does one stage, which pairs the points that lie half apart. It uses every stride-th twiddle.
	butterflies func(points []Point, twiddles []complex64, half, stride int)
	realBins    func(dst, points []Point, bins []realBin)
	// magnitudes takes a multiple of LaneCount.
	magnitudes func(dst []float32, src []complex64)
}

var cache simd.Cache[Kernels]

// Select returns the microkernels for an instruction set.
func Select(isa *simd.ISA) *Kernels { return cache.Get(isa, newKernels) }

func newKernels(isa *simd.ISA) *Kernels {
	k := &Kernels{
		ISA:         isa,
		butterflies: butterfliesPortable,
		realBins:    realBinsPortable,
		magnitudes:  magnitudesPortable,
	}
	k.installAssembly(isa)
	return k
}
