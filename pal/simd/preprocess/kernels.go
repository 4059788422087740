// Package preprocess holds the microkernels that turn image and audio files into model inputs: JPEG's inverse DCT, color
// conversion, and resampling. Rows of pixels are planar, with one slice for each channel.
package preprocess

import "github.com/tflrun/tflrun/pal/simd"

// Kernels holds this family's microkernels for one instruction set.
type Kernels struct {
	*simd.ISA

	inverseDCT func(output []byte, rowStride int, blocks []Block, quantization *[64]int32)

	convertFullRange, convertLimitedRange func(red, green, blue, luma, cb, cr []byte)
	computeLuma                           func(luma, red, green, blue []byte)
	splitRGBA                             func(red, green, blue, pixels []byte)
	interpolateChroma                     func(output, near, far []byte, offsets *[2]int16)

	filterRow     func(output, input []byte, starts []int, weights []int32, tapGroupCount int)
	accumulateRow func(accumulators []int32, row []byte, weight int32)
	roundRow      func(output []byte, accumulators []int32)
	sumProducts   func(sums *[partialSumCount]float32, a, b []float32)
}

var cache simd.Cache[Kernels]

// Select returns the microkernels for an instruction set.
func Select(isa *simd.ISA) *Kernels { return cache.Get(isa, newKernels) }

func newKernels(isa *simd.ISA) *Kernels {
	k := &Kernels{
		ISA:                 isa,
		inverseDCT:          inverseDCTPortable,
		convertFullRange:    convertFullRangePortable,
		convertLimitedRange: convertLimitedRangePortable,
		computeLuma:         computeLumaPortable,
		splitRGBA:           splitRGBAPortable,
		interpolateChroma:   interpolateChromaPortable,
		filterRow:           filterRowPortable,
		accumulateRow:       accumulateRowPortable,
		roundRow:            roundRowPortable,
		sumProducts:         sumProductsPortable,
	}
	k.installAssembly(isa)
	return k
}

func clampToByte(value int32) byte { return byte(max(0, min(value, 255))) }
