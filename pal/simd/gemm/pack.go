package gemm

import (
	"math"
	"slices"

	"github.com/tflrun/tflrun/internal/intmath"
	"github.com/tflrun/tflrun/internal/memory"
	"github.com/tflrun/tflrun/pal/simd/requant"
	"github.com/tflrun/tflrun/pal/simd/strided"
	"github.com/tflrun/tflrun/schema"
)

// packing holds what Plan.Pack needs, precomputed so that packing allocates nothing.
type packing struct {
	// channelBytes is the size of one output channel's weights in the microkernel's type, with each segment padded to a
	// multiple of KStep.
	channelBytes              int
	packedBytes, scratchBytes int
	// interleave[i] interleaves the channels of a panel of i+1 vectors.
	interleave []strided.Copier
	// interleavedOffset is where in the scratch memory a panel with a schedule is interleaved.
	interleavedOffset int
	// transpose, unless nil, converts channels-last weights to channels-first, at transposedOffset in the scratch memory.
	transpose        *strided.Copier
	transposedOffset int
	// zeroPointParams make a microkernel multiply a row whose inputs all equal their zero point, and store the raw
	// accumulators. That computes the zero-point correction of each channel. zeroPointRow is the indirection buffer.
	zeroPointParams params
	zeroPointRow    [1]RowOffsets
	// sharedBlock is the epilogue block of channels without a bias if all have the same multiplier. Otherwise it is nil.
	sharedBlock []int32
}

func (p *Plan) newPacking(o *Operands) *packing {
	format, epilogue := &p.microkernels.Format, &p.params.Epilogue
	result := &packing{
		channelBytes: p.shape.SegmentCount * p.paddedSegmentBytes(),
		interleave:   make([]strided.Copier, len(p.microkernels.gemm)),
		zeroPointParams: params{
			Epilogue: newGeneralEpilogue(Arithmetic{Output: schema.Int32}, epilogue.laneCount, false),
			kOffsets: p.params.kOffsets, segmentSize: p.shape.SegmentSize,
		},
	}
	if p.shape.SegmentCount > 1 { // the row holds only one segment
		result.zeroPointParams.kOffsets = make([]int32, len(p.params.kOffsets))
	}
	result.zeroPointParams.mode.BlockBytes = epilogue.BlockBytes()

	channelsPerGroup := o.ChannelCount / p.shape.GroupCount
	maxPanelChannelCount := min(len(p.microkernels.gemm)*format.LaneCount, intmath.RoundUp(channelsPerGroup, format.LaneCount))
	result.scratchBytes = p.zeroPointRowBytes() + 4*maxPanelChannelCount
	if p.needsConversion(channelsPerGroup) {
		result.scratchBytes = max(result.scratchBytes, maxPanelChannelCount*result.channelBytes)
	}
	if p.microkernels.schedule != nil {
		result.interleavedOffset = result.scratchBytes
		result.scratchBytes += maxPanelChannelCount * result.channelBytes
	}
	if o.IsChannelsLast {
		size := o.Weights.Size()
		result.transpose = new(p.kernels.strided.NewCopier(size, []strided.Axis{
			{Count: o.ChannelCount, DstStride: o.Depth * size, SrcStride: size},
			{Count: o.Depth, DstStride: size, SrcStride: o.ChannelCount * size},
		}))
		result.transposedOffset = intmath.RoundUp(result.scratchBytes, memory.CacheLine)
		result.scratchBytes = result.transposedOffset + o.ChannelCount*o.Depth*size
	}
	if epilogue.mode.Rule != requant.ScaleNone && len(o.Requantization.Multipliers) == 1 && epilogue.constantOutputs == nil {
		result.sharedBlock = schema.View[int32](memory.Aligned(epilogue.BlockBytes()))
		for lane := range epilogue.laneCount {
			result.sharedBlock[lane] = p.computeUncorrectedAccumulator(nil, 0)
			epilogue.PutMultiplier(result.sharedBlock, lane, 0)
		}
	}
	return result
}

func (p *Plan) paddedSegmentBytes() int {
	return intmath.RoundUp(p.shape.SegmentSize, p.microkernels.KStep) * p.microkernels.Weight.Size()
}

func (p *Plan) zeroPointRowBytes() int {
	return intmath.RoundUp(max(p.shape.SegmentSize, p.microkernels.KStep)*p.microkernels.Input.Size(), 4)
}

// computeEpilogueBytes returns the size of the epilogue blocks of a panel of vectorCount vectors.
func (p *Plan) computeEpilogueBytes(vectorCount int) int {
	return intmath.DivideRoundUp(vectorCount*p.microkernels.LaneCount, p.params.laneCount) * p.params.BlockBytes()
}

// reservePanel appends a panel to the packed weights, and sets its byte range.
func (p *Plan) reservePanel(panel *panel) {
	packing, vectorCount := p.packing, panel.vectorCount
	channelCount := vectorCount * p.microkernels.LaneCount
	if packing.interleave[vectorCount-1].DstBytes == 0 {
		groupBytes := p.microkernels.GroupSize * p.microkernels.Weight.Size()
		packing.interleave[vectorCount-1] = p.kernels.strided.NewCopier(groupBytes, []strided.Axis{
			{Count: channelCount, DstStride: groupBytes, SrcStride: packing.channelBytes},
			{Count: packing.channelBytes / groupBytes, DstStride: channelCount * groupBytes, SrcStride: groupBytes},
		})
	}
	weightBytes := channelCount * packing.channelBytes
	if p.microkernels.schedule != nil {
		weightBytes = p.computeScheduledBytes(panel)
	}
	if p.microkernels == p.kernels.int8Skewed {
		weightBytes += computeIterationListBytes(len(p.params.kOffsets))
	}
	panel.packedStart = packing.packedBytes
	packing.packedBytes += p.computeEpilogueBytes(vectorCount) + weightBytes
	panel.packedEnd = packing.packedBytes
}

// PackedBytes returns the size of the packed weights.
func (p *Plan) PackedBytes() int { return p.packing.packedBytes }

// PackScratchBytes returns the scratch memory that Pack needs.
func (p *Plan) PackScratchBytes() int { return p.packing.scratchBytes }

// PackingKey returns a comparable value. Plans with equal keys pack the same weights and bias into the same bytes.
func (p *Plan) PackingKey() any {
	type packingKey struct {
		format         Format
		shape          Shape
		isChannelsLast bool
		epilogue       EpilogueKey
	}
	return packingKey{format: p.microkernels.Format, shape: p.shape, isChannelsLast: p.packing.transpose != nil, epilogue: p.params.Key()}
}

// Pack writes the weights, the int32 or float32 bias (which may be nil) and the multipliers to dst, without allocating.
func (p *Plan) Pack(dst, weights, bias, scratch []byte) {
	if p.packing.transpose != nil {
		p.packing.transpose.Run(scratch, p.packing.transposedOffset, weights, 0)
		weights = scratch[p.packing.transposedOffset:]
	}
	channelBytes := p.shape.SegmentCount * p.shape.SegmentSize * p.params.arithmetic.Weights.Size()
	for i := range p.panels {
		panel := &p.panels[i]
		p.packPanelWeights(dst, panel, weights[panel.firstChannel*channelBytes:], scratch)
		p.packPanelBlocks(dst[panel.packedStart:panel.packedEnd], panel, schema.View[int32](bias), scratch)
	}
}

// needsConversion reports whether the weights of channelCount channels must be converted or padded before they are
// interleaved.
func (p *Plan) needsConversion(channelCount int) bool {
	format, a := &p.microkernels.Format, p.params.arithmetic
	return channelCount%format.LaneCount != 0 || p.shape.SegmentSize%format.KStep != 0 ||
		a.Weights != format.Weight || (format.Weight == schema.Int16 || p.microkernels.schedule != nil) && a.WeightZeroPoint != 0
}

// packPanelWeights packs the weights of a panel, with which weights starts.
func (p *Plan) packPanelWeights(dst []byte, panel *panel, weights, scratch []byte) {
	nextWeights := weights[min(panel.channelCount*p.shape.SegmentCount*p.shape.SegmentSize, len(weights)-1):]
	if p.needsConversion(panel.channelCount) {
		channelBytes := p.packing.channelBytes
		p.convertSegments(scratch, weights, panel.channelCount*p.shape.SegmentCount)
		clear(scratch[panel.channelCount*channelBytes : panel.vectorCount*p.microkernels.LaneCount*channelBytes])
		weights = scratch
	}
	start := panel.packedStart + p.computeEpilogueBytes(panel.vectorCount)
	interleave := &p.packing.interleave[panel.vectorCount-1]
	if p.microkernels.schedule != nil {
		interleave.Run(scratch, p.packing.interleavedOffset, weights, 0)
		p.packScheduledWeights(dst[start:panel.packedEnd], panel, scratch[p.packing.interleavedOffset:], nextWeights)
		return
	}
	interleave.Run(dst, start, weights, 0)
	if p.microkernels == p.kernels.int8Skewed {
		packSkewed(dst[start:panel.packedEnd], panel.vectorCount, len(p.params.kOffsets))
	}
}

// convertSegments converts segmentCount segments of weights to the microkernel's type, and pads each to a multiple of KStep.
func (p *Plan) convertSegments(dst, src []byte, segmentCount int) {
	format, a := &p.microkernels.Format, p.params.arithmetic
	dstStride, srcStride := p.paddedSegmentBytes(), p.shape.SegmentSize*a.Weights.Size()
	dst, src = dst[:segmentCount*dstStride], src[:segmentCount*srcStride]
	switch {
	case format.Weight == schema.Int16:
		p.kernels.WidenWeights(dst, src, dstStride, segmentCount, a)
	case p.microkernels.schedule != nil:
		p.kernels.strided.CopyRows(dst, src, dstStride, srcStride, segmentCount, srcStride, 0)
		if a.WeightZeroPoint != 0 {
			p.kernels.scheduleKernels.subtractFromBytes(dst, byte(a.WeightZeroPoint))
		}
	default:
		signMask := intmath.Replicate(intmath.UnsignedOffset(format.Weight)-intmath.UnsignedOffset(a.Weights), 1)
		p.kernels.strided.CopyRows(dst, src, dstStride, srcStride, segmentCount, srcStride, signMask)
	}
	if p.shape.SegmentSize%format.KStep != 0 {
		for i := range segmentCount {
			p.alignLastIteration(dst[i*dstStride:][:dstStride])
		}
	}
}

// alignLastIteration moves the weights of a segment's partial last iteration to match computeIterationOffset.
func (p *Plan) alignLastIteration(segment []byte) {
	format, segmentSize := &p.microkernels.Format, p.shape.SegmentSize
	size := format.Weight.Size()
	lastIteration := segment[len(segment)-format.KStep*size:]
	paddingBytes := len(segment) - segmentSize*size
	if segmentSize < format.KStep {
		clear(lastIteration[len(lastIteration)-paddingBytes:])
		return
	}
	copy(lastIteration[paddingBytes:], lastIteration)
	clear(lastIteration[:paddingBytes])
	if format.Weight == schema.Float32 {
		// An input that is read twice gets half its weight each time, since zero times infinity is NaN.
		weights := schema.View[float32](segment)
		for i := segmentSize - format.KStep; i < len(weights)-format.KStep; i++ {
			weights[i] /= 2
			weights[i+paddingBytes/size] = weights[i]
		}
	}
}

// packPanelBlocks writes the epilogue blocks of a panel whose weights are already packed. The initial accumulators
// include the zero-point corrections that do not depend on the input.
func (p *Plan) packPanelBlocks(packed []byte, panel *panel, bias []int32, scratch []byte) {
	laneCount, blockBytes := p.params.laneCount, p.params.BlockBytes()
	for start := 0; start < panel.channelCount; start += laneCount {
		block := schema.View[int32](packed[start/laneCount*blockBytes:][:blockBytes])
		if bias == nil && p.packing.sharedBlock != nil {
			copy(block, p.packing.sharedBlock)
			continue
		}
		channelCount := min(laneCount, panel.channelCount-start)
		p.putMultipliers(block, panel, panel.firstChannel+start, channelCount)
		for lane := range channelCount {
			block[lane] = p.computeUncorrectedAccumulator(bias, panel.firstChannel+start+lane)
		}
	}
	if !p.needsZeroPointCorrection() {
		return
	}
	rowBytes := p.zeroPointRowBytes()
	p.kernels.strided.FillRows(scratch, 0, 1, rowBytes, intmath.Replicate(p.inputZeroPoint(), p.microkernels.Input.Size()))
	complements := scratch[rowBytes:][:4*panel.channelCount]
	panel.multiply(&p.packing.zeroPointParams, complements, scratch, packed, p.packing.zeroPointRow[:], nil, nil, nil, 0, panel.channelCount)
	for vector := range slices.Chunk(complements, 4*laneCount) {
		p.kernels.strided.CopyRows(packed, vector, 0, 0, 1, len(vector), math.MaxUint32)
		packed = packed[blockBytes:]
	}
}

// needsZeroPointCorrection reports whether a row whose inputs all equal their zero point may change the accumulators.
func (p *Plan) needsZeroPointCorrection() bool {
	return p.inputZeroPoint() != 0 || p.microkernels.schedule != nil
}

// inputZeroPoint returns the zero point of the inputs in the microkernel's type.
func (p *Plan) inputZeroPoint() int32 {
	a := p.params.arithmetic
	return a.InputZeroPoint + p.microkernels.InputOffset(a.Input)
}

// computeUncorrectedAccumulator returns the initial accumulator of a channel before the input zero point times the sum
// of the weights is subtracted. If that subtraction follows, the result is complemented: a microkernel can only add,
// and ^(^a + b) equals a - b.
func (p *Plan) computeUncorrectedAccumulator(bias []int32, channel int) int32 {
	accumulator, zeroPoint := p.params.InitialAccumulator(bias, channel), p.inputZeroPoint()
	if !p.needsZeroPointCorrection() {
		return accumulator
	}
	return ^(accumulator + zeroPoint*p.packedWeightZeroPoint()*int32(p.shape.SegmentCount*p.shape.SegmentSize))
}

// putMultipliers writes the multipliers of channelCount channels, starting at firstChannel, to block.
func (p *Plan) putMultipliers(block []int32, panel *panel, firstChannel, channelCount int) {
	clear(block)
	if p.params.mode.Rule == requant.ScaleNone || copy(block, p.packing.sharedBlock) > 0 {
		return
	}
	// A split-k panel of one vector requantizes two rows in one register.
	holdsTwoRows := panel.vectorCount*p.microkernels.LaneCount < p.params.laneCount
	for lane := range channelCount {
		p.params.PutMultiplier(block, lane, firstChannel+lane)
		if holdsTwoRows {
			p.params.PutMultiplier(block, lane+p.microkernels.LaneCount, firstChannel+lane)
		}
	}
}
