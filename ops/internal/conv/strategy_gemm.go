package conv

import (
	"cmp"

	"github.com/tflrun/tflrun/internal/intmath"
	"github.com/tflrun/tflrun/pal/simd/gemm"
)

// gemmConfig is a convolution seen as a matrix multiplication with one row for each output pixel.
type gemmConfig struct {
	shape        gemm.Shape
	microkernels *gemm.Microkernels
}

func (pl *Planner) selectGEMMConfig(c *Params) gemmConfig {
	shape := gemm.Shape{SegmentCount: c.Y.KernelSize * c.X.KernelSize, SegmentSize: c.InputChannelCount / c.GroupCount, GroupCount: c.GroupCount}
	if c.GroupCount == 1 && c.X.Dilation == 1 { // each row of taps is contiguous
		shape.SegmentCount = c.Y.KernelSize
		shape.SegmentSize *= c.X.KernelSize
	}
	shape.HasManyRows = c.WeightLayoutRowCount == 0 && c.outputPixelCount() > 1
	rowCount := cmp.Or(c.WeightLayoutRowCount, c.outputPixelCount())
	return gemmConfig{shape: shape, microkernels: pl.gemm.SelectMicrokernels(c.newOperands(), shape, rowCount)}
}

func (g gemmConfig) inputFormat() inputFormat {
	format := g.microkernels.Format
	return inputFormat{Format: format, phaseCount: 1, outputTileSize: 1, overreadBytes: format.OverreadBytes(g.shape.SegmentSize)}
}

// matrixPlan multiplies the pixels of an indirection buffer by panels of weights.
type matrixPlan interface {
	weightLayout
	PanelCount() int
	ScratchBytes(rowCount int) int
	Multiply(dst, src, packed, scratch []byte, rows []gemm.RowOffsets, residual gemm.Residual, firstPanel, endPanel int)
}

// gemmKernel implements strategyTiledGEMM, strategySingleTileGEMM and the sparse strategies.
type gemmKernel struct {
	plan matrixPlan
	// pixels is the indirection buffer of a row tile. Its offsets, like residualOffsets, are relative to the tile's first row.
	pixels          []gemm.RowOffsets
	residualOffsets []int32
	outputWidth     int
	// blockPixelCount is the number of pixels that are multiplied by all panels before the next pixels are.
	blockPixelCount      int
	panelsPerChannelTile int
}

const (
	// Multiples of pixelAlignment fill the register tiles of every microkernel.
	pixelAlignment = 24
	// With fewer than minRowTilesPerThread, each panel is a channel tile.
	minRowTilesPerThread = 8
)

func (p *Plan) planGEMM(config gemmConfig) (*gemmKernel, *gemm.Plan) {
	c, input, output := &p.params, &p.input.layout, &p.output
	plan := p.planner.gemm.NewPlan(config.microkernels, c.newOperands(), config.shape, gemm.Addressing{
		SegmentOffsets:  computeSegmentOffsets(c, input, config.shape),
		HasDenseOutput:  output.PixelStride == c.outputPixelBytes() && output.phaseCount <= 1,
		FlipsOutputSign: p.kernelFlipsSign(),
	})
	p.weights, p.recomputesOutputs = plan, plan.HasOverlappingPanels()

	// The inputs and outputs of a block should stay in the L1 cache, but a block needs enough pixels to amortize loading
	// all the weights.
	const l1Bytes, minBlockPixelCount = 24 << 10, 96
	bytesPerPixel := input.PixelStride*c.X.Stride*c.Y.Stride + c.outputPixelBytes()
	preferredBlockPixelCount := intmath.RoundUp(max(l1Bytes/bytesPerPixel, minBlockPixelCount), pixelAlignment)
	p.setTileHeight(p.choosePixelTileHeight(preferredBlockPixelCount, plan.PanelCount()))
	tilePixelCount := p.tileHeight * c.X.OutputSize
	blockCount := max(tilePixelCount/preferredBlockPixelCount, 1)
	blockPixelCount := intmath.RoundUp(intmath.DivideRoundUp(tilePixelCount, blockCount), pixelAlignment)

	// A plan that must save memory on one thread keeps its row tiles unsplit, because the output of such a tile can overwrite
	// its packed input.
	savesMemory := c.ShrinkLevel > 0 && c.ThreadCount == 1
	return p.newGEMMKernel(plan, blockPixelCount, !savesMemory && c.BatchSize*p.rowTileCount < minRowTilesPerThread*c.ThreadCount), plan
}

// choosePixelTileHeight is chooseTileHeight for about preferredPixelCount pixels.
func (p *Plan) choosePixelTileHeight(preferredPixelCount, panelCount int) int {
	width, rowAlignment := p.params.X.OutputSize, 1
	if width == 1 {
		rowAlignment = pixelAlignment
	}
	return p.chooseTileHeight(intmath.DivideRoundUp(preferredPixelCount, width), rowAlignment, panelCount)
}

// newGEMMKernel plans the channel tiles and the scratch memory, after the row tiles.
func (p *Plan) newGEMMKernel(plan matrixPlan, blockPixelCount int, prefersChannelTiles bool) *gemmKernel {
	c, input, output := &p.params, &p.input.layout, &p.output
	k := &gemmKernel{
		plan: plan, residualOffsets: p.listResidualOffsets(), outputWidth: c.X.OutputSize,
		blockPixelCount: blockPixelCount, panelsPerChannelTile: plan.PanelCount(),
	}
	if prefersChannelTiles && p.allowsChannelTiles() {
		k.panelsPerChannelTile = 1
	}
	p.channelTileCount = plan.PanelCount() / k.panelsPerChannelTile
	tilePixelCount := p.tileHeight * c.X.OutputSize
	p.kernelScratchBytes = plan.ScratchBytes(min(blockPixelCount, tilePixelCount))

	k.pixels = make([]gemm.RowOffsets, tilePixelCount)
	for x := range c.X.OutputSize {
		src, dst := x*c.X.Stride*input.PixelStride, output.columnOffset(output.leftPadding+x)
		for y := range p.tileHeight {
			k.pixels[y*c.X.OutputSize+x] = gemm.RowOffsets{Src: int32(src + y*c.Y.Stride*input.RowStride), Dst: int32(dst + y*output.RowStride)}
		}
	}
	return k
}

// computeSegmentOffsets returns the byte offset of each segment of a window from the window's first input.
func computeSegmentOffsets(c *Params, input *Layout, shape gemm.Shape) []int32 {
	offsets := make([]int32, 0, shape.SegmentCount)
	for y := range c.Y.KernelSize {
		for x := range shape.SegmentCount / c.Y.KernelSize {
			offsets = append(offsets, int32(y*c.Y.Dilation*input.RowStride+x*c.X.Dilation*input.PixelStride))
		}
	}
	return offsets
}

func (k *gemmKernel) run(dst, src, packedWeights, scratch []byte, t tile) {
	firstPanel, endPanel := t.firstChannelTile*k.panelsPerChannelTile, t.endChannelTile*k.panelsPerChannelTile
	pixelCount := t.rowCount * k.outputWidth
	for start := 0; start < pixelCount; start += k.blockPixelCount {
		residual := gemm.Residual{Data: t.residual, RowOffsets: k.residualOffsets}.SkipRows(start)
		k.plan.Multiply(dst, src, packedWeights, scratch, k.pixels[start:min(start+k.blockPixelCount, pixelCount)], residual, firstPanel, endPanel)
	}
}

// gemvKernel implements strategyGEMV.
type gemvKernel struct {
	panelsPerChannelTile int
	gemm.GEMV
}

// planGEMV replaces a gemmKernel of one row. A GEMV converts its input as it loads it, so it needs a packed input only to
// keep an overread within a buffer.
func (p *Plan) planGEMV(replaced *gemmKernel, plan *gemm.Plan) *gemvKernel {
	convertsInput := p.input.packer != nil && p.input.layout.overreadBytes == 0
	if convertsInput {
		p.input.source, p.input.packer = inputInPlace, nil
	}
	return &gemvKernel{panelsPerChannelTile: replaced.panelsPerChannelTile, GEMV: plan.NewGEMV(convertsInput)}
}
