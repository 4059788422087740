// Package strided holds the microkernels that copy, fill, transpose and gather strided data.
package strided

import (
	"github.com/tflrun/tflrun/pal/simd"
)

// Kernels holds this family's microkernels for one instruction set.
type Kernels struct {
	*simd.ISA

	// These pack the input and the weights of a convolution. They process count runs of bytes, which are a stride apart. An
	// xorMask or pattern is one element replicated to 32 bits.
	//
	// CopyRows applies xorMask as it copies. WidenRows also zero-extends each byte to 16 bits.
	CopyRows, WidenRows func(dst, src []byte, dstStride, srcStride, count, bytes int, xorMask uint32)
	// CopyPixels and WidenPixels do the same for the pixels of several rows.
	CopyPixels, WidenPixels func(dst, src []byte, grid *PixelGrid, rows int, xorMask uint32)
	FillRows                func(dst []byte, stride, count, bytes int, pattern uint32)
	AddToInt16s             func(values []int16, pattern uint32)

	// These are the assembly of a Copier, each list from the narrowest vector to the widest. They are empty in portable code.
	transposers []transposer
	runCopiers  []runCopier
	shufflers   []shuffler
	// fillWords repeats 8 bytes along count rows.
	fillWords func(dst []byte, stride, count, bytes int, pattern int64)
	// copyString is REP MOVSB, which need not read the cache lines that it overwrites.
	copyString func(dst, src []byte)
}

var cache simd.Cache[Kernels]

// Select returns the microkernels for an instruction set.
func Select(isa *simd.ISA) *Kernels { return cache.Get(isa, newKernels) }

func newKernels(isa *simd.ISA) *Kernels {
	k := &Kernels{
		ISA:         isa,
		CopyRows:    copyRowsPortable,
		WidenRows:   widenRowsPortable,
		CopyPixels:  newPixelKernel(copyRowsPortable),
		WidenPixels: newPixelKernel(widenRowsPortable),
		FillRows:    fillRowsPortable,
		AddToInt16s: addToInt16sPortable,
	}
	k.installAssembly(isa)
	return k
}
