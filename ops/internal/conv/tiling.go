package conv

import (
	"math"

	"github.com/tflrun/tflrun/internal/intmath"
)

// allowsChannelTiles reports whether a row tile may be divided into channel tiles.
func (p *Plan) allowsChannelTiles() bool {
	return p.outputLUT == nil && !p.params.isTileFused && p.input.source != inputUnpadded
}

// chooseTileHeight returns a number of rows near preferredHeight. It is a multiple of rowAlignment, unless it covers the
// image or load balancing matters more. The input and the weight layout must be planned.
// Threads can also divide a row tile into up to channelTileCount channel tiles.
func (p *Plan) chooseTileHeight(preferredHeight, rowAlignment, channelTileCount int) int {
	c := &p.params
	if !p.allowsChannelTiles() {
		channelTileCount = 1
	}
	inputBytesPerRow := p.input.layout.RowStride * c.Y.Stride
	switch {
	case p.input.packer != nil:
		// With fewer rows, the input rows that consecutive tiles share would be packed many times.
		preferredHeight = max(preferredHeight, (c.Y.Extent(1)-1)/c.Y.Stride)
	case p.input.source == inputProduced:
		preferredHeight = min(lineBufferBytes/inputBytesPerRow, c.Y.OutputSize/(4*c.ThreadCount))
		rowAlignment = max(rowAlignment, c.Producer.Plan.rowAlignment)
	}
	p.rowAlignment = rowAlignment
	tileCount := max(c.Y.OutputSize/max(preferredHeight, rowAlignment), 1)
	tileCount = max(tileCount, min(tileCount<<c.ShrinkLevel, p.maxRowTileCount()))

	// Threads that compute the same rows of consecutive layers exchange little data. That is worthwhile if each thread has
	// enough pixels to amortize loading all the weights.
	const minPixelsPerThread, minAlignedTilesPerThread = 12, 6
	if c.ThreadCount > 1 && (tileCount > 1 || channelTileCount == 1 || c.Y.OutputSize*c.X.OutputSize >= minPixelsPerThread*c.ThreadCount) {
		tileCount = intmath.RoundUp(tileCount, c.ThreadCount)
		if tileCount < minAlignedTilesPerThread*c.ThreadCount {
			rowAlignment = 1
		}
	}
	// Offsets within a tile have 32 bits.
	residualRowBytes := 0
	if p.residual != nil {
		residualRowBytes = p.residual.RowStride
	}
	maxHeight := max(math.MaxInt32/2/max(inputBytesPerRow, p.output.RowStride, residualRowBytes), 1)
	height := min(intmath.RoundUp(intmath.DivideRoundUp(c.Y.OutputSize, tileCount), rowAlignment), c.Y.OutputSize, maxHeight)
	if c.ThreadCount == 1 {
		return height
	}
	return c.balanceTileHeight(height, channelTileCount, max(p.input.outputTileSize, 1))
}

// balanceTileHeight reduces height, to a multiple of rowAlignment, if that notably shortens the work of the thread with the
// most items.
func (c *Params) balanceTileHeight(height, channelTileCount, rowAlignment int) int {
	// An item costs as much as itemOverheadPixels more pixels, mostly to load its weights.
	const minGain, itemOverheadPixels = 1.03, 4
	estimateBusiestThread := func(height int) float64 {
		itemCount := c.BatchSize * intmath.DivideRoundUp(c.Y.OutputSize, height) * channelTileCount
		return float64(height*c.X.OutputSize+itemOverheadPixels) * float64(intmath.DivideRoundUp(itemCount, c.ThreadCount))
	}
	tileCount := intmath.DivideRoundUp(c.Y.OutputSize, height)
	for extraTileCount := 1; extraTileCount <= c.ThreadCount; extraTileCount++ {
		candidate := intmath.RoundUp(intmath.DivideRoundUp(c.Y.OutputSize, tileCount+extraTileCount), rowAlignment)
		if minGain*estimateBusiestThread(candidate) < estimateBusiestThread(height) {
			height = candidate
		}
	}
	return height
}

func (p *Plan) setTileHeight(height int) {
	p.tileHeight = height
	p.rowTileCount = intmath.DivideRoundUp(p.params.Y.OutputSize, height)
}

// maxRowTileCount returns the number of row tiles per image above which their overhead becomes significant.
func (p *Plan) maxRowTileCount() int {
	const minTileCycles, minGEMMPixelCount = 750, 48
	c := &p.params
	minHeight := p.rowAlignment
	if !c.usesDepthwiseKernel() {
		minHeight = max(minHeight, intmath.DivideRoundUp(minGEMMPixelCount, c.X.OutputSize)) // to fill the register tiles
	}
	return int(min(p.estimateCycles()/float64(c.BatchSize)/minTileCycles, float64(intmath.DivideRoundUp(c.Y.OutputSize, minHeight))))
}

// CanShrink reports whether a higher Params.ShrinkLevel could change the plan.
func (p *Plan) CanShrink() bool {
	return p.rowTileCount < p.maxRowTileCount() || p.strategy == strategyWinograd
}
