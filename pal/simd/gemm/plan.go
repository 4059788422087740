package gemm

import (
	"math/bits"

	"github.com/tflrun/tflrun/internal/intmath"
	"github.com/tflrun/tflrun/schema"
)

// Plan multiplies rows by packed weights of one shape, with one set of microkernels. It is immutable.
type Plan struct {
	kernels      *Kernels
	microkernels *Microkernels
	shape        Shape
	params       params
	panels       []panel
	// segmentOffsets is set only if the packed weights keep a zero point, whose correction needs the sum of each row.
	segmentOffsets []int32
	packing        *packing
}

// panel is a range of output channels whose weights are packed together: the epilogue blocks, and then the weights of each
// iteration of the k loop.
type panel struct {
	multiply                                       microkernel
	index, firstChannel, channelCount, vectorCount int
	// These are byte offsets into the packed weights, an input row and an output row.
	packedStart, packedEnd, srcOffset, dstOffset int
}

// Addressing describes how rows are stored.
type Addressing struct {
	// SegmentOffsets holds the byte offset of each segment from the start of its row. The first is 0.
	SegmentOffsets []int32
	// HasDenseOutput says that consecutive output rows are adjacent, except possibly for gaps, and in ascending order.
	HasDenseOutput bool
	// FlipsOutputSign says that 8-bit outputs are stored with the opposite signedness.
	FlipsOutputSign bool
}

// NewPlan prepares a multiplication with microkernels that SelectMicrokernels returned for o and shape.
func (k *Kernels) NewPlan(microkernels *Microkernels, o *Operands, shape Shape, addressing Addressing) *Plan {
	p := k.newPlan(microkernels, o, shape, addressing.SegmentOffsets, k.NewEpilogue(o, microkernels.Format, addressing.FlipsOutputSign))
	if len(p.panels) == 1 && addressing.HasDenseOutput {
		p.params.denseRowStride = o.ChannelCount * o.Output.Size()
	}
	if p.packedWeightZeroPoint() != 0 {
		p.segmentOffsets = addressing.SegmentOffsets
	}
	return p
}

func (k *Kernels) newPlan(microkernels *Microkernels, o *Operands, shape Shape, segmentOffsets []int32, epilogue Epilogue) *Plan {
	p := &Plan{kernels: k, microkernels: microkernels, shape: shape, params: params{Epilogue: epilogue, segmentSize: shape.SegmentSize}}
	p.params.kOffsets = p.computeKOffsets(segmentOffsets)
	p.packing = p.newPacking(o)
	p.panels = p.listPanels(o.ChannelCount)
	for i := range p.panels {
		p.reservePanel(&p.panels[i])
	}
	return p
}

// OverreadBytes returns how far a microkernel may read past the end of a segment of segmentSize inputs. The size of
// each load is a power of two, or else a multiple of 8 inputs.
func (f Format) OverreadBytes(segmentSize int) int {
	loadedCount := min(1<<bits.Len(uint(max(f.KStep-1, 0))), intmath.RoundUp(max(f.KStep, 1), 8))
	return (loadedCount - min(segmentSize, max(f.KStep, 1))) * f.Input.Size()
}

// computeIterationOffset returns the byte offset within a segment of the inputs of one iteration of the k loop. A partial
// last iteration overlaps the previous one, if there is one, to stay within the segment.
func (p *Plan) computeIterationOffset(iteration int) int {
	format := &p.microkernels.Format
	return max(min(iteration*format.KStep, p.shape.SegmentSize-format.KStep), 0) * format.Input.Size()
}

func (p *Plan) computeKOffsets(segmentOffsets []int32) []int32 {
	if p.microkernels.IsPortable {
		return segmentOffsets
	}
	iterationCount := intmath.DivideRoundUp(p.shape.SegmentSize, p.microkernels.KStep)
	kOffsets := make([]int32, 0, len(segmentOffsets)*iterationCount)
	for _, segmentOffset := range segmentOffsets {
		for iteration := range iterationCount {
			kOffsets = append(kOffsets, segmentOffset+int32(p.computeIterationOffset(iteration)))
		}
	}
	if p.microkernels.schedule != nil {
		return p.microkernels.schedule.scheduleKOffsets(kOffsets)
	}
	if p.microkernels.hasRelativeKOffsets {
		for i := range len(kOffsets) - 1 {
			kOffsets[i] = kOffsets[i+1] - kOffsets[i]
		}
	}
	return kOffsets
}

// listPanels divides the channels of each group into panels of nearly equal width, since a narrow panel is slow.
func (p *Plan) listPanels(channelCount int) (panels []panel) {
	m, channelsPerGroup := p.microkernels, channelCount/p.shape.GroupCount
	for group := range p.shape.GroupCount {
		firstChannel, endChannel := group*channelsPerGroup, (group+1)*channelsPerGroup
		remainingVectorCount := intmath.DivideRoundUp(channelsPerGroup, m.LaneCount)
		for panelCount := intmath.DivideRoundUp(remainingVectorCount, len(m.gemm)); panelCount > 0; panelCount-- {
			vectorCount := intmath.DivideRoundUp(remainingVectorCount, panelCount)
			if p.HasOverlappingPanels() {
				firstChannel = max(min(firstChannel, endChannel-vectorCount*m.LaneCount), group*channelsPerGroup)
			}
			panels = append(panels, panel{
				multiply: m.gemm[vectorCount-1], index: len(panels), vectorCount: vectorCount,
				firstChannel: firstChannel, channelCount: min(vectorCount*m.LaneCount, endChannel-firstChannel),
				srcOffset: group * p.shape.SegmentSize * m.Input.Size(), dstOffset: firstChannel * p.params.outputElementBytes,
			})
			firstChannel += vectorCount * m.LaneCount
			remainingVectorCount -= vectorCount
		}
	}
	return panels
}

// HasOverlappingPanels reports whether the last panel of a group may start early, and compute some channels again, so that
// it has no partial vector. Without lane masks, such a vector is stored through the stack.
func (p *Plan) HasOverlappingPanels() bool {
	m := p.microkernels
	return p.shape.HasManyRows && !m.IsPortable && m.schedule == nil && !p.kernels.hasLaneMasks() &&
		p.params.channelCount/p.shape.GroupCount%m.LaneCount != 0
}

// packedWeightZeroPoint returns the zero point of the packed weights. Only 8-bit weights without a schedule keep one.
func (p *Plan) packedWeightZeroPoint() int32 {
	a, packedType := p.params.arithmetic, p.microkernels.Weight
	if packedType.Size() != 1 || p.microkernels.schedule != nil {
		return 0
	}
	return a.WeightZeroPoint + intmath.UnsignedOffset(a.Weights) - intmath.UnsignedOffset(packedType)
}

// PanelCount returns the number of panels, which can be computed independently.
func (p *Plan) PanelCount() int { return len(p.panels) }

// ScratchBytes returns the scratch memory that Multiply needs for rowCount rows.
func (p *Plan) ScratchBytes(rowCount int) int {
	return 4 * rowCount * intmath.FromBool(p.segmentOffsets != nil)
}

// MACsPerCycle returns a rough estimate of the throughput.
func (p *Plan) MACsPerCycle() float64 {
	if p.microkernels.schedule != nil {
		return 1.5 * float64(p.kernels.isa.VectorBytes)
	}
	return max(2*float64(p.kernels.isa.VectorBytes/p.microkernels.Input.Size()), 1)
}

// Multiply computes the output channels of the panels [firstPanel, endPanel) for each entry of rows.
func (p *Plan) Multiply(dst, src, packed, scratch []byte, rows []RowOffsets, residual Residual, firstPanel, endPanel int) {
	var rowSums []int32
	panels := p.panels[firstPanel:endPanel]
	for i := range panels {
		panel := &panels[i]
		if p.segmentOffsets != nil && (i == 0 || panel.srcOffset != panels[i-1].srcOffset) {
			rowSums = schema.View[int32](scratch)[:len(rows)]
			p.kernels.sumRows(rowSums, src[panel.srcOffset:], rows, p.segmentOffsets, p.shape.SegmentSize, p.packedWeightZeroPoint())
		}
		values, offsets := p.params.locateResidual(residual, panel.firstChannel)
		panel.multiply(&p.params, dst[panel.dstOffset:], src[panel.srcOffset:], packed[panel.packedStart:panel.packedEnd],
			rows, rowSums, values, offsets, panel.firstChannel, panel.channelCount)
	}
}
