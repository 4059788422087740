package conv

import (
	"github.com/tflrun/tflrun/internal/intmath"
	"github.com/tflrun/tflrun/internal/memory"
	"github.com/tflrun/tflrun/internal/window"
)

// Plan is a convolution prepared for one instruction set. It is immutable: the caller owns the packed weights and the
// scratch memory.
type Plan struct {
	// The fields that a single-tile strategy reads come first, to share a cache line.

	// strategyGEMV has gemv, which Run calls directly to save nanoseconds. Every other strategy has kernel.
	gemv                    *gemvKernel
	kernel                  tileKernel
	strategy                strategy
	inputBytes, outputBytes int
	// The scratch memory holds the input's buffer, the kernel's scratch memory, and then that of the producer, if any.
	inputBufferBytes, kernelScratchBytes int
	// Each image has rowTileCount tiles of tileHeight rows, except that the last may have fewer.
	tileHeight, rowTileCount, channelTileCount int
	// rowAlignment is the number of rows that fill the kernel's register tiles.
	rowAlignment int

	input  inputPlan
	output Layout
	// residual is nil without a residual.
	residual *Layout
	// recomputesOutputs says that the kernel stores some outputs twice.
	recomputesOutputs bool
	// outputLUT is Params.OutputLUT, followed by the sign flip that the output layout requires.
	outputLUT *[256]byte

	weights weightLayout
	params  Params
	planner *Planner
}

func (p *Plan) planOutput() {
	c, output := &p.params, &p.output
	pixelBytes := c.outputPixelBytes()
	*output = newDenseLayout(c.BatchSize, c.Y.OutputSize, c.X.OutputSize, pixelBytes)
	if c.OutputLayout != nil {
		*output = *c.OutputLayout
	}
	if c.Y.IsPointwise() && c.X.IsPointwise() && !c.usesDepthwiseKernel() && !c.isTileFused && c.residualLayout == nil &&
		output.isDense(c.Y.OutputSize, c.X.OutputSize, pixelBytes) {
		// Reshape the batch to one column of pixels, so that a row tile can end at any pixel.
		pixelCount := c.outputPixelCount()
		c.BatchSize, c.Y, c.X = 1, window.Pointwise(pixelCount), window.Pointwise(1)
		output.ImageStride, output.RowStride = pixelCount*pixelBytes, pixelBytes
	}
	lastPixelOffset := (c.BatchSize-1)*output.ImageStride + (c.Y.OutputSize-1)*output.RowStride + (c.X.OutputSize-1)*output.PixelStride
	p.outputBytes = max(output.Bytes, lastPixelOffset+pixelBytes)
	if c.OutputLUT != nil {
		p.outputLUT = new([256]byte)
		for i, value := range c.OutputLUT {
			p.outputLUT[i] = value ^ byte(intmath.FromBool(output.flipsSign)<<7)
		}
	}
}

// kernelFlipsSign reports whether the microkernel must store 8-bit outputs with the opposite signedness.
func (p *Plan) kernelFlipsSign() bool { return p.output.flipsSign && p.outputLUT == nil }

func (p *Plan) planScratch() {
	p.kernelScratchBytes = intmath.RoundUp(p.kernelScratchBytes, memory.CacheLine)
	p.inputBufferBytes = p.planInputBuffer()
	if p.kernelScratchBytes > 0 || p.params.isTileFused {
		p.inputBufferBytes = intmath.RoundUp(p.inputBufferBytes, memory.CacheLine) // more scratch memory follows
	}
}

// ScratchBytes returns the scratch memory that each concurrent Run needs.
func (p *Plan) ScratchBytes() int {
	bytes := p.producerScratchOffset()
	if p.params.Producer != nil {
		bytes += p.params.Producer.Plan.ScratchBytes()
	}
	return bytes
}

func (p *Plan) producerScratchOffset() int { return p.inputBufferBytes + p.kernelScratchBytes }

// ItemCount returns the number of items, which can be computed independently. Their order is by image, then by row tile,
// then by channel tile.
func (p *Plan) ItemCount() int { return p.params.BatchSize * p.rowTileCount * p.channelTileCount }

// HasChannelTiles reports whether several items compute different channels of the same pixels.
func (p *Plan) HasChannelTiles() bool { return p.channelTileCount > 1 }

// FirstPixel returns the index of the first output pixel of an item. HasChannelTiles must be false.
func (p *Plan) FirstPixel(item int) int {
	c := &p.params
	return (item/p.rowTileCount*c.Y.OutputSize + item%p.rowTileCount*p.tileHeight) * c.X.OutputSize
}

// CyclesPerItem returns a rough estimate of the cost of one item.
func (p *Plan) CyclesPerItem() float64 {
	return p.estimateCycles()/float64(p.ItemCount()) + float64(p.inputBufferBytes)/64/float64(p.channelTileCount)
}

// estimateCycles returns a rough estimate of the cost of all items, including the producers.
func (p *Plan) estimateCycles() float64 {
	cycles := float64(p.params.MACs())/p.weights.MACsPerCycle() + float64(p.outputBytes)/8 + float64(p.PackedBytes())/64
	if p.params.Producer != nil {
		cycles += p.params.Producer.Plan.estimateCycles()
	}
	return cycles
}

// Run computes the items [begin, end) of the output dst from the input src.
func (p *Plan) Run(dst, src, packedWeights, scratch []byte, begin, end int) {
	p.RunWithResidual(dst, src, nil, packedWeights, scratch, begin, end)
}

// RunWithResidual is Run for a plan that may have a residual.
func (p *Plan) RunWithResidual(dst, src, residual, packedWeights, scratch []byte, begin, end int) {
	memory.AssertLength(dst, p.outputBytes)
	memory.AssertLength(src, p.inputBytes)
	if !p.strategy.isSingleTile() {
		p.runTiles(dst, src, residual, packedWeights, scratch, begin, end)
		return
	}
	if begin == end {
		return
	}
	if p.input.packer != nil {
		p.input.packer.packContiguous(scratch[:p.inputBufferBytes], src, p.inputBytes)
		src = scratch
	}
	if p.strategy == strategyGEMV {
		p.gemv.Multiply(dst, src, packedWeights, begin*p.gemv.panelsPerChannelTile, end*p.gemv.panelsPerChannelTile)
		return
	}
	t := tile{rowCount: p.tileHeight, firstChannelTile: begin, endChannelTile: end, residual: p.sliceResidual(residual, 0, 0)}
	p.kernel.run(dst, src, packedWeights, scratch[p.inputBufferBytes:], t)
}

func (p *Plan) runTiles(dst, src, residual, packedWeights, scratch []byte, begin, end int) {
	var image, rowTile int
	var t tile
	if begin > 0 {
		image = begin / p.channelTileCount / p.rowTileCount
		rowTile = begin / p.channelTileCount % p.rowTileCount
		t.firstChannelTile = begin % p.channelTileCount
	}
	for remainingCount := end - begin; remainingCount > 0; t.firstChannelTile = 0 {
		t.firstRow = rowTile * p.tileHeight
		t.rowCount = min(p.tileHeight, p.params.Y.OutputSize-t.firstRow)
		t.endChannelTile = min(t.firstChannelTile+remainingCount, p.channelTileCount)
		t.residual = p.sliceResidual(residual, image, t.firstRow)
		outputImage := dst[image*p.output.ImageStride:]
		p.runTile(outputImage[(p.output.topPadding+t.firstRow)*p.output.RowStride:], src, packedWeights, scratch, image, t)
		if t.firstChannelTile == 0 {
			p.output.fillImagePadding(p.planner.strided, outputImage, t.firstRow, t.firstRow+t.rowCount)
		}
		remainingCount -= t.endChannelTile - t.firstChannelTile
		rowTile++
		if rowTile == p.rowTileCount {
			image, rowTile = image+1, 0
		}
	}
}

// runTile computes tile t of an image, which has at most tileHeight rows. dst starts at its first row.
func (p *Plan) runTile(dst, src, packedWeights, scratch []byte, image int, t tile) {
	p.kernel.run(dst, p.loadInput(src, scratch, image, t), packedWeights, scratch[p.inputBufferBytes:], t)
	if p.outputLUT != nil {
		// This also maps the padding between the rows, which is filled afterward.
		values := dst[p.output.firstPixelOffset():][:t.rowCount*p.output.RowStride]
		p.planner.elementwise.Lookup(values, values, p.outputLUT)
	}
}
