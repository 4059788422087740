package gemm

import (
	"github.com/tflrun/tflrun/internal/intmath"
	"github.com/tflrun/tflrun/pal/simd"
)

// gemvMicrokernel multiplies one contiguous row by consecutive panels of equal width, which hold channelCount channels.
type gemvMicrokernel func(p *params, dst, src, packed *byte, channelCount int)

// GEMV multiplies a single row. Its weights evict everything else from the L1 cache, so each call and each pointer
// dereference costs as much as a dozen iterations of the k loop. It therefore keeps all its arguments in one struct.
type GEMV struct {
	// The panels of a Plan have at most two widths.
	ranges     [2]panelRange
	panelCount int
	params     params
	plan       *Plan
}

// panelRange is a range of panels of equal width.
type panelRange struct {
	multiply                             gemvMicrokernel
	packedStart, dstOffset, channelCount int
}

// SupportsGEMV reports whether NewGEMV may be called.
func (p *Plan) SupportsGEMV() bool {
	if simd.IsARM64 && p.microkernels.InputOffset(p.params.arithmetic.Input) != 0 { // those microkernels convert no inputs
		return false
	}
	return p.microkernels.gemv != nil && p.shape.SegmentCount == 1 && p.shape.GroupCount == 1 && p.segmentOffsets == nil && !p.HasOverlappingPanels()
}

// NewGEMV returns a GEMV that reads the packed weights of p. With convertsInput it reads a row of the operand's type, and
// flips the sign bit or widens as it loads. Otherwise the row must have the microkernel's type.
func (p *Plan) NewGEMV(convertsInput bool) GEMV {
	format, depth := &p.microkernels.Format, p.shape.SegmentSize
	g := GEMV{panelCount: len(p.panels), params: p.params, plan: p}
	g.params.rowBytes = max(depth/format.KStep, 1) * format.KStep * format.Input.Size()
	g.params.sharedBlock = p.packing.sharedBlock
	if depth%format.KStep != 0 {
		g.params.tailOffset = p.computeIterationOffset(depth / format.KStep)
	}
	inputType := p.params.arithmetic.Input
	if convertsInput && format.InputOffset(inputType) != 0 {
		g.params.signMask = intmath.Replicate(0x80, format.Input.Size())
	}
	if convertsInput && format.Input.Size() > inputType.Size() {
		g.params.byteInputCount = depth
	}
	for _, panel := range p.panels {
		r := &g.ranges[intmath.FromBool(panel.vectorCount != p.panels[0].vectorCount)]
		if r.multiply == nil {
			*r = panelRange{multiply: p.microkernels.gemv[panel.vectorCount-1], packedStart: panel.packedStart, dstOffset: panel.dstOffset}
		}
		r.channelCount += panel.channelCount
	}
	return g
}

// Multiply computes the output channels of the panels [firstPanel, endPanel). The caller checks the buffer lengths.
func (g *GEMV) Multiply(dst, src, packed []byte, firstPanel, endPanel int) {
	if endPanel-firstPanel < g.panelCount {
		for _, panel := range g.plan.panels[firstPanel:endPanel] {
			g.plan.microkernels.gemv[panel.vectorCount-1](&g.params, &dst[panel.dstOffset], &src[0], &packed[panel.packedStart], panel.channelCount)
		}
		return
	}
	for i := range g.ranges {
		r := &g.ranges[i]
		if r.multiply != nil {
			r.multiply(&g.params, &dst[r.dstOffset], &src[0], &packed[r.packedStart], r.channelCount)
		}
	}
}
