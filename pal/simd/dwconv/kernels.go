// Package dwconv holds the depthwise convolution microkernels and their weight packing.
//
// A microkernel treats each row of a feature map as one flat array of elements, divided into blocks of a few vectors. That
// fills every lane for any channel count. In exchange, the packed weights are repeated until the channels line up with
// the blocks again.
package dwconv

import (
	"github.com/tflrun/tflrun/pal/simd"
	"github.com/tflrun/tflrun/pal/simd/gemm"
	"github.com/tflrun/tflrun/schema"
)

// microkernel is the depthwise microkernel of one format. The format's GroupSize is the number of taps that a lane
// multiplies at a time.
type microkernel struct {
	gemm.Format
	// convolve computes rowCount rows of the blocks that start at the elements first, first+stride, and so on, below
	// end. It reads consecutive packed blocks, and wraps around at the end of packed.
	convolve func(p *params, dst, src, packed []byte, rowCount, first, end, stride int)
	// A register tile has blockVectorCount vectors in each of up to tileHeight rows.
	blockVectorCount, tileHeight int
	// separatesEvenAndOdd says that the first half of a block's vectors holds its even elements, and the second half its odd
	// elements. For an odd element, an unpaired last tap of a group is one byte later in its lane.
	separatesEvenAndOdd bool
	// repeatsBiases says that the weights of a block start with a contiguous copy of its initial accumulators, from which
	// one instruction fills a row of a tile.
	repeatsBiases bool
	// hasNarrowBlockFlags says that a block of a 3x3 window ends with a flag if a packed weight may take two bytes. The flag
	// says that the block is narrow: it has one byte for each weight instead, and no -128. In uint8 models most blocks are.
	hasNarrowBlockFlags bool
	// variants lists the code paths of convolve.
	variants []variant
}

// variant is a code path of a microkernel.
type variant struct {
	// kernelSize and stride describe a square window whose taps are unrolled, so that the rows of a tile share their
	// loads. Both are 0 for the code path that handles any window.
	kernelSize, stride int
	// termCount is the number of packed values whose sum is one weight.
	termCount int
}

// params holds the arguments of the microkernels that do not change between calls. Strides and offsets are in bytes.
type params struct {
	// Epilogue must be the first field: assembly addresses its fields from the start of params.
	gemm.Epilogue
	// tapOffsets holds the offset of each tap from the first, padded to full groups. For an unrolled window it covers
	// only the first row of taps.
	tapOffsets []int32
	// variantIndex indexes microkernel.variants.
	variantIndex int
	// The row strides lead from one output row to the next, in the output and in the input.
	dstRowStride, srcRowStride int
	// tapRowStride leads from one row of taps to the next.
	tapRowStride int
	// tileRowStride leads from one input row of a register tile to the next.
	tileRowStride    int
	packedBlockBytes int
	// columnOffsets repeats the tapOffsets of an unrolled window, from the second on.
	columnOffsets [4]int

	// Only the portable microkernels read these.
	channelCount, outputElementBytes int
}

// Kernels holds this family's microkernels for one instruction set.
type Kernels struct {
	isa  *simd.ISA
	gemm *gemm.Kernels

	// int8 is nil if 8-bit inputs must be widened to int16.
	int8, int16, float32 *microkernel
	// int8Paired, unless nil, replaces int8 for unrolled windows whose weights are fitsSymmetricInt8.
	int8Paired *microkernel
	// convolveClipped computes the float32 outputs that windows describes. It is nil for portable code.
	convolveClipped func(p *params, dst, src, packed []byte, windows *clippedWindows)
}

var cache simd.Cache[Kernels]

// Select returns the microkernels for an instruction set.
func Select(isa *simd.ISA) *Kernels { return cache.Get(isa, newKernels) }

func newKernels(isa *simd.ISA) *Kernels {
	k := &Kernels{
		isa:     isa,
		gemm:    gemm.Select(isa),
		int16:   newPortableMicrokernel[int16, int16, int32](schema.Int16, schema.Int16),
		float32: newPortableMicrokernel[float32, float32, float32](schema.Float32, schema.Float32),
	}
	if isa.VectorBytes == 0 { // vector code on widened operands is faster than portable code on bytes
		k.int8 = newPortableMicrokernel[uint8, int16, int32](schema.Uint8, schema.Int16)
	}
	k.installAssembly(isa)
	return k
}
