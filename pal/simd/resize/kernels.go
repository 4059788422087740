// Package resize holds the microkernels of bilinear interpolation.
package resize

import (
	"github.com/tflrun/tflrun/pal/simd"
	"github.com/tflrun/tflrun/schema"
)

// Kernels holds this family's microkernels for one instruction set.
type Kernels struct {
	*simd.ISA

	horizontal [simd.TypeCount]horizontalKernel
	vertical   [simd.TypeCount]verticalKernel
	// These are for uint8.
	blend, blendProducts, blendFused blendKernel
}

var cache simd.Cache[Kernels]

// Select returns the microkernels for an instruction set.
func Select(isa *simd.ISA) *Kernels { return cache.Get(isa, newKernels) }

func newKernels(isa *simd.ISA) *Kernels {
	k := &Kernels{
		ISA: isa,
		horizontal: [simd.TypeCount]horizontalKernel{
			schema.Int8: horizontalPortable[int8], schema.Uint8: horizontalPortable[uint8],
			schema.Int16: horizontalPortable[int16], schema.Float32: horizontalFloatPortable,
		},
		vertical: [simd.TypeCount]verticalKernel{
			schema.Int8: verticalPortable[int8], schema.Uint8: verticalPortable[uint8],
			schema.Int16: verticalPortable[int16], schema.Float32: verticalFloatPortable,
		},
		blend:         blendPortable,
		blendProducts: blendPortable,
		blendFused:    blendPortable,
	}
	k.installAssembly(isa)
	return k
}
