package dwconv

import (
	"slices"

	"github.com/tflrun/tflrun/internal/intmath"
	"github.com/tflrun/tflrun/internal/window"
	"github.com/tflrun/tflrun/pal/simd/gemm"
)

// L1Bytes is the part of the L1 data cache that the packed weights, or the input rows of one Run, should fit in.
const L1Bytes = 20 << 10

// Geometry describes the window, and the memory layout of the input and the output. The input includes its padding, and
// has as many channels as the output. Strides and offsets are in bytes.
type Geometry struct {
	Y, X                            window.Axis
	InputRowStride, OutputRowStride int
	// ColumnOffset returns the offset of a column within an input row. The columns x and x+X.Stride must be adjacent.
	ColumnOffset func(x int) int
	// FlipsOutputSign says that 8-bit outputs are stored with the opposite signedness.
	FlipsOutputSign bool
}

// Plan computes one depthwise convolution. It is immutable.
type Plan struct {
	kernels    *Kernels
	config     Config
	params     params
	arithmetic gemm.Arithmetic
	y, x       window.Axis
	// tapOrder lists the index of each tap in the order of the packed weights. -1 pads a group.
	tapOrder                        []int
	inputRowStride, outputRowStride int
	rowElementCount                 int
	packedBlockCount                int
}

// NewPlan prepares a convolution with channels-last weights, and a config that SelectConfig returned for it.
func (k *Kernels) NewPlan(config Config, o *gemm.Operands, g Geometry) *Plan {
	p := &Plan{
		kernels: k, config: config, arithmetic: o.Arithmetic, y: g.Y, x: g.X,
		inputRowStride: g.InputRowStride, outputRowStride: g.OutputRowStride, rowElementCount: g.X.OutputSize * o.ChannelCount,
		params: params{
			Epilogue:     k.gemm.NewEpilogue(o, config.Format, g.FlipsOutputSign),
			variantIndex: slices.Index(config.variants, config.variant),
			dstRowStride: config.rowInterleave * g.OutputRowStride,
			srcRowStride: config.rowInterleave * g.Y.Stride * g.InputRowStride,
			tapRowStride: g.Y.Dilation * g.InputRowStride,
			channelCount: o.ChannelCount, outputElementBytes: o.Output.Size(),
		},
	}
	p.orderTaps(g)
	vectorWeightBytes := len(p.tapOrder) * config.variant.termCount * config.LaneCount * config.Weight.Size()
	p.params.packedBlockBytes = config.blockVectorCount*(p.params.BlockBytes()+vectorWeightBytes) +
		config.repeatedBiasBytes() + config.narrowFlagBytes()

	elementCount := config.blockElementCount()
	for elementCount%o.ChannelCount != 0 && elementCount < p.rowElementCount {
		elementCount += config.blockElementCount()
	}
	p.packedBlockCount = elementCount / config.blockElementCount()
	return p
}

// orderTaps sets tapOrder and the tap offsets. An unrolled window visits all rows of one group of columns before the next
// group. Any other window is treated as a single row of taps.
func (p *Plan) orderTaps(g Geometry) {
	groupSize, kernelWidth := p.config.GroupSize, g.X.KernelSize
	computeOffset := func(tap int) int {
		return tap/kernelWidth*p.params.tapRowStride + g.ColumnOffset(tap%kernelWidth*g.X.Dilation)
	}
	rowCount, columnCount := 1, g.Y.KernelSize*kernelWidth
	p.params.tileRowStride = p.params.srcRowStride
	if p.config.variant.kernelSize > 0 {
		p.params.tileRowStride = p.params.tapRowStride
		rowCount, columnCount = g.Y.KernelSize, kernelWidth
		for x := 1; x < columnCount; x++ {
			p.params.columnOffsets[x-1] = computeOffset(x)
		}
	}
	for firstColumn := 0; firstColumn < columnCount; firstColumn += groupSize {
		for i := range groupSize {
			p.params.tapOffsets = append(p.params.tapOffsets, int32(computeOffset(min(firstColumn+i, columnCount-1))))
		}
		for y := range rowCount {
			for x := firstColumn; x < min(firstColumn+groupSize, columnCount); x++ {
				p.tapOrder = append(p.tapOrder, y*columnCount+x)
			}
			// A group of an unpaired last column may hold two vertically adjacent taps, each in one half.
			alignment := groupSize
			if firstColumn == columnCount-1 && y < rowCount-1 && (groupSize == 2 || p.config.separatesEvenAndOdd) {
				alignment /= 2
			}
			for len(p.tapOrder)%alignment != 0 {
				p.tapOrder = append(p.tapOrder, -1)
			}
		}
	}
}

// isWeightStationary reports whether Run computes all blocks that share their weights before it loads other weights. It
// does if the weights exceed the L1 cache. Otherwise it computes the blocks in address order, which suits the prefetcher.
func (p *Plan) isWeightStationary() bool { return p.PackedBytes() > L1Bytes }

// PartitionCount returns the number of partitions of a row's elements, which can be computed independently.
func (p *Plan) PartitionCount() int {
	if p.isWeightStationary() {
		return p.packedBlockCount
	}
	return 1
}

// MACsPerCycle returns a rough estimate of the throughput.
func (p *Plan) MACsPerCycle() float64 { return max(float64(p.kernels.isa.VectorBytes)/2, 1) }

// Run computes the partitions [firstPartition, endPartition) of rowCount output rows. dst starts at the first output, and
// src at the first tap of that output.
func (p *Plan) Run(dst, src, packed []byte, rowCount, firstPartition, endPartition int) {
	convolve, interleave := p.config.convolve, p.config.rowInterleave
	blockElementCount, blockBytes := p.config.blockElementCount(), p.params.packedBlockBytes
	for y := range min(interleave, rowCount) {
		dst, src, rowCount := dst[y*p.outputRowStride:], src[y*p.inputRowStride:], rowCount
		if interleave > 1 {
			rowCount = intmath.DivideRoundUp(rowCount-y, interleave)
		}
		if !p.isWeightStationary() {
			convolve(&p.params, dst, src, packed[:p.PackedBytes()], rowCount, 0, p.rowElementCount, blockElementCount)
			continue
		}
		for block := firstPartition; block < endPartition; block++ {
			convolve(&p.params, dst, src, packed[block*blockBytes:][:blockBytes], rowCount,
				block*blockElementCount, p.rowElementCount, p.packedBlockCount*blockElementCount)
		}
	}
}
