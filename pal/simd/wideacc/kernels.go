// Package wideacc holds the microkernels that build accumulators of more than 32 bits from 32-bit partial sums.
package wideacc

import "github.com/tflrun/tflrun/pal/simd"

// Kernels holds this family's microkernels for one instruction set.
type Kernels struct {
	// extractDigit stores src*multiplier>>16 & mask.
	extractDigit func(dst, src []int16, multiplier, mask int32)
	combine      func(dst []int16, partialSums []int32, bias []float64, c *Combiner, rowCount int)
}

var cache simd.Cache[Kernels]

// Select returns the microkernels for an instruction set.
func Select(isa *simd.ISA) *Kernels { return cache.Get(isa, newKernels) }

func newKernels(isa *simd.ISA) *Kernels {
	k := &Kernels{extractDigit: extractDigitPortable, combine: combinePortable}
	k.installAssembly(isa)
	return k
}

// ExtractDigit stores bitCount bits of each value of src, starting at firstBit. A digit that contains the sign bit is signed.
func (k *Kernels) ExtractDigit(dst, src []int16, firstBit, bitCount int) {
	mask := int32(-1)
	if firstBit+bitCount < 16 {
		mask = 1<<bitCount - 1
	}
	k.extractDigit(dst[:len(src)], src, 1<<(16-firstBit), mask)
}

func extractDigitPortable(dst, src []int16, multiplier, mask int32) {
	for i, x := range src {
		dst[i] = int16(int32(x) * multiplier >> 16 & mask)
	}
}
