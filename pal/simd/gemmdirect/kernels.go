// Package gemmdirect multiplies rows by a row-major weight matrix without packing it. A model then holds large weights once,
// in the bytes of its file, for any number of rows and in all of its signatures.
//
// For few rows, the GEMV microkernels read each channel's weights as vectors, at the memory bandwidth. For many, the GEMM
// microkernels pack the rows into the lanes of vectors instead, and broadcast the weights.
package gemmdirect

import (
	"github.com/tflrun/tflrun/pal/simd"
	"github.com/tflrun/tflrun/pal/simd/elementwise"
	"github.com/tflrun/tflrun/pal/simd/strided"
	"github.com/tflrun/tflrun/pal/simd/vector"
	"github.com/tflrun/tflrun/schema"
)

// The formats of the weights.
const (
	formatFloat32 = iota
	formatInt8
	formatInt4
	formatInt2
	formatBlockwiseInt4
	formatBlockwiseInt2
	formatCount
)

// gemvMicrokernel multiplies one row by 4*streamChannelCount channels. It reads entire vectors of weights,
// so the row must be padded with zeros. scales holds the float16 scales of blockwise weights, as packScales orders them.
//
// With sub-byte weights, the inputs for one vector of weights are deinterleaved: those for the lowest field of each byte
// come first.
type gemvMicrokernel func(accumulators []float32, row, weights []byte, scales []uint16, p *gemvParams, streamChannelCount int)

type gemvParams struct {
	channelBytes int
	// iterationCount is the number of vectors that cover the weights of a channel.
	iterationCount int
	// The portable microkernels read these instead.
	blockCount, blockSize int
}

// gemmMicrokernel multiplies a panel of rows by channelCount channels, and stores rows of maxBlockChannelCount accumulators.
// A panel holds 4 bytes of each row in turn. Sub-byte weights have been unpacked to int8, and the scales to float32. totals
// is scratch memory for the accumulators of one register tile. The microkernel prefetches the memory from prefetched on, and
// the rows that start at output. corrections is for Kernels.gemmBytePairs.
type gemmMicrokernel func(accumulators []float32, panel, weights []byte, scales, totals []float32, corrections []uint32,
	prefetched *byte, output *float32, p *gemmParams, channelCount int)

type gemmParams struct {
	// channelBytes and channelScaleBytes are the strides of the weights and the scales.
	channelBytes, channelScaleBytes int
	// Each of blockCount blocks takes iterationCount iterations of the k loop.
	blockCount, iterationCount int
	// prefetchStepBytes is how far the prefetches advance in each iteration.
	prefetchStepBytes int
	outputRowBytes    int
}

type gemmMicrokernels struct {
	// Entry i multiplies panels of i+1 vectors of rows.
	byVectorCount []gemmMicrokernel
	inputType     schema.Type
	// channelCount is the width of a register tile, and iterationBytes what one iteration reads of each row.
	channelCount, iterationBytes int
}

// Kernels holds this family's microkernels for one instruction set.
type Kernels struct {
	isa         *simd.ISA
	elementwise *elementwise.Kernels
	strided     *strided.Kernels
	vector      *vector.Kernels

	// These are indexed by format. inputTypes applies to gemv. The int4 entries of gemm also serve int2, and its other entries
	// may be nil.
	inputTypes [formatCount]schema.Type
	gemv       [formatCount]gemvMicrokernel
	gemm       [formatCount]*gemmMicrokernels
	// gemmBytePairs and widenWeights, from int8 to int16, exist where gemm[formatInt8] multiplies int16 values.
	gemmBytePairs *gemmMicrokernels
	// flagLargePairs has a bit in flags for each weight, and sets those of each pair whose sum exceeds 128 in magnitude.
	flagLargePairs func(flags []uint32, weights []byte)
	widenWeights   func(dst, src []byte)
}

var cache simd.Cache[Kernels]

// Select returns the microkernels for an instruction set.
func Select(isa *simd.ISA) *Kernels { return cache.Get(isa, newKernels) }

func newKernels(isa *simd.ISA) *Kernels {
	k := &Kernels{isa: isa, elementwise: elementwise.Select(isa), strided: strided.Select(isa), vector: vector.Select(isa)}
	k.gemv[formatBlockwiseInt4], k.inputTypes[formatBlockwiseInt4] = gemvBlockwiseInt4Portable, schema.Int8
	k.gemv[formatBlockwiseInt2], k.inputTypes[formatBlockwiseInt2] = gemvBlockwiseInt2Portable, schema.Int8
	k.installAssembly(isa)
	return k
}

// getFormat returns the format of Float32, Int8, Int4 or Int2 weights. Only the last two may be blockwise.
func getFormat(weightType schema.Type, isBlockwise bool) int {
	switch {
	case weightType == schema.Float32:
		return formatFloat32
	case weightType == schema.Int8:
		return formatInt8
	case weightType == schema.Int4 && isBlockwise:
		return formatBlockwiseInt4
	case weightType == schema.Int4:
		return formatInt4
	case isBlockwise:
		return formatBlockwiseInt2
	}
	return formatInt2
}

// selectGEMM returns the GEMM microkernels for rowCount rows, or nil if there are none or the GEMV microkernel is faster.
func (k *Kernels) selectGEMM(format, rowCount int) *gemmMicrokernels {
	if rowCount <= k.getMaxGEMVRowCount() {
		return nil
	}
	if format == formatInt2 || format == formatBlockwiseInt2 {
		format--
	}
	return k.gemm[format]
}

// getMaxGEMVRowCount returns the number of rows up to which most lanes of a GEMM microkernel would be idle.
func (k *Kernels) getMaxGEMVRowCount() int { return max(k.isa.VectorBytes/8, 4) }

// IsVectorized reports whether there are vector microkernels for rowCount rows and weights of weightType with at most one
// scale for each channel. Blockwise weights are always supported.
func (k *Kernels) IsVectorized(weightType schema.Type, rowCount int) bool {
	format := getFormat(weightType, false)
	return k.gemv[format] != nil && (rowCount <= k.getMaxGEMVRowCount() || k.selectGEMM(format, rowCount) != nil)
}
