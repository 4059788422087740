// Package gemm holds the matrix multiplication (GEMM) microkernels, their weight packing, and the requantizing epilogue
// that they share with packages dwconv and winograd.
//
// Weights are packed into panels of a few vectors of output channels. Input rows are not packed: a microkernel finds
// them through an indirection buffer of offsets, so a convolution needs no im2col copy.
package gemm

import (
	"slices"

	"github.com/tflrun/tflrun/internal/intmath"
	"github.com/tflrun/tflrun/pal/simd"
	"github.com/tflrun/tflrun/pal/simd/dynquant"
	"github.com/tflrun/tflrun/pal/simd/strided"
	"github.com/tflrun/tflrun/schema"
)

// Format describes the operands that a microkernel multiplies.
type Format struct {
	Input, Weight schema.Type
	// A vector of packed weights holds LaneCount output channels, with GroupSize consecutive weights of each.
	LaneCount, GroupSize int
	// KStep is the number of inputs of a row that one iteration of the k loop reads.
	KStep int
	// IsPortable says that the microkernel is written in Go.
	IsPortable bool
}

// InputOffset returns what must be added to a value of inputType to convert it to the signedness of f.Input.
func (f Format) InputOffset(inputType schema.Type) int32 {
	return intmath.UnsignedOffset(inputType) - intmath.UnsignedOffset(f.Input)
}

// RowOffsets is an entry of the indirection buffer: the byte offsets of the first input and the first output of a row.
type RowOffsets struct {
	Src, Dst int32
}

// microkernel computes channelCount output channels, starting at firstChannel, for each entry of rows. packed holds one
// panel. If rowSums is not empty, each row's entry is subtracted from all of that row's accumulators. residual and
// residualOffsets are the results of Epilogue.locateResidual.
type microkernel func(
	p *params, dst, src, packed []byte, rows []RowOffsets, rowSums []int32, residual *byte, residualOffsets *int32, firstChannel, channelCount int,
)

// params holds the arguments of the microkernels that do not change between calls.
type params struct {
	// Epilogue must be the first field: assembly addresses its fields from the start of params.
	Epilogue
	// kOffsets holds, for each iteration of the k loop, the byte offset of its inputs from the start of the row.
	// Portable microkernels have one entry for each segment instead, and read segmentSize inputs there. With a schedule,
	// each panel has its own range of entries.
	kOffsets    []int32
	segmentSize int
	// denseRowStride is the size in bytes of an output row if one panel fills it and rows are in ascending order.
	// Otherwise it is 0.
	denseRowStride int
	// matrixBytes is the distance between the packed matrices of a batchMicrokernel.
	matrixBytes int

	// A gemvMicrokernel reads rowBytes of input, and then, unless tailOffset is 0, one more iteration at tailOffset.
	rowBytes, tailOffset int
	// byteInputCount, unless 0, makes an int16 gemvMicrokernel read that many 8-bit inputs instead, and widen them.
	byteInputCount int
	// signMask is XORed into the 8-bit inputs of a gemvMicrokernel.
	signMask uint32
	// sharedBlock, unless nil, holds the multipliers of every channel. A gemvMicrokernel then reads only the biases of
	// the packed blocks, which saves cache lines.
	sharedBlock []int32
}

// Microkernels holds the microkernels of one Format. Entry i of each slice multiplies panels of i+1 vectors.
type Microkernels struct {
	Format
	gemm []microkernel
	// gemv and batch are nil where they are not implemented.
	gemv  []gemvMicrokernel
	batch []batchMicrokernel
	// hasRelativeKOffsets says that each entry of params.kOffsets is instead the distance to the inputs of the next iteration.
	hasRelativeKOffsets bool
	// schedule is set in the copy of Kernels.int8NonSaturating that SelectMicrokernels returns for one layer.
	schedule *schedule
}

// Kernels holds this family's microkernels for one instruction set.
type Kernels struct {
	isa      *simd.ISA
	dynquant *dynquant.Kernels
	strided  *strided.Kernels

	// These are the default microkernels for each operand size. int8 is nil if 8-bit operands are widened to int16.
	int8, int16, float32 *Microkernels

	// The variants below replace the default where SelectMicrokernels prefers them. Each may be nil.

	// The short-k variants have a smaller KStep, and a lower peak speed.
	int8ShortK, float32ShortK *Microkernels
	// The long-k variants have a larger KStep, and fewer instructions for each product.
	int8LongK, float32LongK *Microkernels
	// These have a KStep of 24, 32 and 48, and fewer instructions still. They serve only where that adds no padding.
	int8K24, int8K32, int8K48 *Microkernels
	// int8Paired reads the same packed weights as int8. It is faster, but adds the products of inputs that are
	// pairDistance apart in 16 bits, so their weights must not both be -128.
	int8Paired, int8PairedShortK *Microkernels
	// int8RGB multiplies a segment of up to maxRGBSegmentSize inputs in one iteration, such as a row of a 3x3 window on three
	// channels. Where int8Paired exists, it has the same condition.
	int8RGB *Microkernels
	// int8Skewed is int8Paired with a larger KStep, fewer instructions, and its own order of weights. It adds the products
	// of inputs that are skewedPairDistance apart.
	int8Skewed *Microkernels
	// The split-k variants give each channel two lanes, which accumulate alternate groups of inputs. A vector of weights
	// then has half the channels of an epilogue block.
	int8SplitK, float32SplitK *Microkernels
	// int8NonSaturating replaces int16 for constant 8-bit weights. schedule.go explains it.
	int8NonSaturating *Microkernels
	scheduleKernels   scheduleKernels
	// int8SignTransfer replaces int16 for few int8 rows, if no weight is -128. It needs no analysis of the weights, and no
	// masks, but takes an additional instruction for each vector of products.
	int8SignTransfer *Microkernels
	// int16Widening stores int8 weights, in half the memory, and widens them on each load.
	int16Widening *Microkernels

	// These hold microkernels without weights, whose rows are int32 or float32 accumulators. They are nil for portable code.
	requantize, storeFloat32 []microkernel
	writeRows, writeColumns  []writerMicrokernel
	// sumRows sets each entry of rowSums to multiplier times the sum of the 8-bit inputs of the corresponding row.
	sumRows func(rowSums []int32, src []byte, rows []RowOffsets, segmentOffsets []int32, segmentBytes int, multiplier int32)
	peaks   []PeakKernel

	// These say whether the epilogue implements requant's split rules and its mantissa rule.
	hasSplitRules, hasMantissaRule bool
	// hasHighHalfRules says the same of the high-half rules.
	hasHighHalfRules bool
}

var cache simd.Cache[Kernels]

// Select returns the microkernels for an instruction set.
func Select(isa *simd.ISA) *Kernels { return cache.Get(isa, newKernels) }

func newKernels(isa *simd.ISA) *Kernels {
	k := &Kernels{
		isa:      isa,
		dynquant: dynquant.Select(isa),
		strided:  strided.Select(isa),
		int16:    newPortableMicrokernels[int16, int32](schema.Int16),
		float32:  newPortableMicrokernels[float32, float32](schema.Float32),
		sumRows:  sumRowsPortable,
	}
	if isa.VectorBytes == 0 { // vector code on widened operands is faster than portable code on bytes
		k.int8 = newPortableMicrokernels[uint8, int32](schema.Uint8)
	}
	k.installAssembly(isa)
	return k
}

// PreferredInputType returns the type, Int8, Uint8 or Int16, in which the microkernels read 8-bit values without
// conversion.
func (k *Kernels) PreferredInputType() schema.Type {
	if k.int8 != nil {
		return k.int8.Input
	}
	return schema.Int16
}

// PeakKernel repeats one multiply-accumulate instruction sequence on registers, to measure its peak throughput.
type PeakKernel struct {
	OperandType      schema.Type
	MACsPerIteration int
	Run              func(iterationCount int)
}

// PeakKernels returns a PeakKernel for each multiply-accumulate sequence that the microkernels use. Portable code has none.
func (k *Kernels) PeakKernels() []PeakKernel { return slices.Clone(k.peaks) }
