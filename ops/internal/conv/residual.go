package conv

import "github.com/tflrun/tflrun/schema"

// SupportsPostOps reports whether a plan for c can apply PostOps, without another algorithm or order of additions.
func (pl *Planner) SupportsPostOps(c *Params) bool {
	// A single pixel may use strategyGEMV.
	if c.Input != schema.Float32 || c.outputPixelCount() == 1 || c.validate() != nil {
		return false
	}
	a := pl.selectAlgorithm(c)
	return a != algorithmDepthwise && a != algorithmWinograd &&
		pl.gemm.SupportsPostOps(pl.selectGEMMConfig(c).microkernels, c.OutputChannelCount/c.GroupCount)
}

// ShareResidualLayout makes c read its residual in the layout in which producer writes it after ShareLayout, and reports
// whether that is possible.
func (c *Params) ShareResidualLayout(producer *Params) bool {
	if producer.OutputLayout.isUnpadded() {
		return true
	}
	c.residualLayout = producer.OutputLayout
	return c.BatchSize == producer.BatchSize && c.Y.OutputSize == producer.Y.OutputSize && c.X.OutputSize == producer.X.OutputSize
}

func (p *Plan) planResidual() {
	c := &p.params
	switch {
	case c.residualLayout != nil:
		p.residual = c.residualLayout
	case c.PostOps.ResidualChannelCount > 0:
		p.residual = new(newDenseLayout(c.BatchSize, c.Y.OutputSize, c.X.OutputSize, 4*c.PostOps.ResidualChannelCount))
	}
}

// listResidualOffsets returns the offset of each pixel of a row tile from the tile's first row, or nil without a residual.
func (p *Plan) listResidualOffsets() []int32 {
	if p.residual == nil {
		return nil
	}
	width := p.params.X.OutputSize
	offsets := make([]int32, p.tileHeight*width)
	for x := range width {
		columnOffset := p.residual.columnOffset(p.residual.leftPadding + x)
		for y := range p.tileHeight {
			offsets[y*width+x] = int32(y*p.residual.RowStride + columnOffset)
		}
	}
	return offsets
}

// sliceResidual returns the residual from an output row of an image on, or nil if there is none.
func (p *Plan) sliceResidual(residual []byte, image, row int) []byte {
	if p.residual == nil {
		return nil
	}
	return residual[:p.residual.Bytes][image*p.residual.ImageStride+(p.residual.topPadding+row)*p.residual.RowStride:]
}

// CanOverwriteResidual reports whether the output may have the memory of the residual.
func (p *Plan) CanOverwriteResidual() bool {
	a, b := p.residual, &p.output
	return a != nil && !p.recomputesOutputs && a.ImageStride == b.ImageStride && a.RowStride == b.RowStride && a.PixelStride == b.PixelStride &&
		a.topPadding == b.topPadding && a.leftPadding == b.leftPadding && a.phaseCount == b.phaseCount
}
