// Package rowwise holds the microkernels that finish reductions and normalize rows: averaging, rescaling with per-row
// parameters, and the exponentials of softmax.
package rowwise

import (
	"github.com/tflrun/tflrun/pal"
	"github.com/tflrun/tflrun/pal/simd"
	"github.com/tflrun/tflrun/schema"
)

// Kernels holds this family's microkernels for one instruction set. Arrays are indexed by the type of dst.
type Kernels struct {
	*simd.ISA

	average        [simd.TypeCount]averageKernel
	rootMeanSquare averageKernel
	requantize     [simd.TypeCount]requantizeKernel
	requantizeOnce [simd.TypeCount]requantizeKernel
	affine         [simd.TypeCount]affineKernel
	lookupExp      func(dst, sums []int32, src, maxima []byte, width int, table *pal.SoftmaxTable)
	exp            func(dst, sums, src, maxima []float32, width int, beta float32)
	reciprocal     func(values []int32)
	// softmax is scaledSoftmax for a beta of 1.
	softmax, scaledSoftmax softmaxKernel
}

var cache simd.Cache[Kernels]

// Select returns the microkernels for an instruction set.
func Select(isa *simd.ISA) *Kernels { return cache.Get(isa, newKernels) }

func newKernels(isa *simd.ISA) *Kernels {
	k := &Kernels{
		ISA:            isa,
		rootMeanSquare: rootMeanSquarePortable,
		lookupExp:      lookupExpPortable,
		exp:            expPortable,
		reciprocal:     reciprocalPortable,
		softmax:        softmaxPortable,
		scaledSoftmax:  softmaxPortable,
	}
	installPortable[int8](k, schema.Int8)
	installPortable[uint8](k, schema.Uint8)
	installPortable[int16](k, schema.Int16)
	k.average[schema.Float32] = averageFloat32Portable
	k.affine[schema.Float32] = affineFloat32Portable
	k.installAssembly(isa)
	return k
}

func installPortable[T simd.QuantizedInteger](k *Kernels, typ schema.Type) {
	k.average[typ] = averagePortable[T]
	k.requantize[typ] = newPortableRequantizeKernel[T](false)
	k.requantizeOnce[typ] = newPortableRequantizeKernel[T](true)
	k.affine[typ] = affinePortable[T]
}
