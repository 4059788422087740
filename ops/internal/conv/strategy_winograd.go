package conv

import (
	"sort"

	"github.com/tflrun/tflrun/internal/intmath"
	"github.com/tflrun/tflrun/internal/window"
	"github.com/tflrun/tflrun/pal/simd"
	"github.com/tflrun/tflrun/pal/simd/gemm"
	"github.com/tflrun/tflrun/pal/simd/winograd"
	"github.com/tflrun/tflrun/schema"
)

// In this file, a tile without a qualifier is Winograd's square of outputs, not a row tile of the Plan.
const (
	// The transformed weights are up to eight times as large as the original ones. Those of one convolution may
	// take maxWinogradWeightBytes, and stay in the L2 cache up to l2WinogradWeightBytes.
	maxWinogradWeightBytes = 5 << 20
	l2WinogradWeightBytes  = 640 << 10
	// With fewer tiles in a block, loading the weights limits the speed.
	minBlockTileCount = 4
)

// supportsWinograd reports whether the algorithm applies to c, for weights that winograd.Kernels accepts.
func (pl *Planner) supportsWinograd(c *Params) bool {
	const minDepth = 8
	supportsAxis := func(a window.Axis) bool { return a.KernelSize == 3 && a.Stride == 1 && a.Dilation == 1 }
	return pl.winograd.IsAvailable() && supportsAxis(c.Y) && supportsAxis(c.X) && !c.IsDepthwise &&
		c.InputChannelCount/c.GroupCount >= minDepth && c.Input != schema.Int16 && c.Weights != schema.Int16 && c.Constants != nil
}

func (pl *Planner) newWinogradShape(c *Params) winograd.Shape {
	return pl.winograd.NewShape(c.Input, c.InputChannelCount, c.OutputChannelCount, c.GroupCount)
}

func (pl *Planner) newWinogradInputFormat(c *Params) inputFormat {
	shape := pl.newWinogradShape(c)
	return inputFormat{
		Format: shape.InputFormat(), phaseCount: shape.OutputTileSize(), outputTileSize: shape.OutputTileSize(),
		overreadBytes: pl.winograd.OverreadBytes(),
	}
}

func countWinogradTiles(c *Params, shape *winograd.Shape) int {
	return intmath.DivideRoundUp(c.Y.OutputSize, shape.OutputTileSize()) * intmath.DivideRoundUp(c.X.OutputSize, shape.OutputTileSize())
}

// chooseBlockTileCount returns the preferred number of tiles in a block. It keeps the scratch memory proportional to the
// size of the output.
func chooseBlockTileCount(c *Params, shape *winograd.Shape) int {
	const maxScratchElementsPerOutput = 8
	tileCount := int64(12)
	if shape.WeightBytes() > l2WinogradWeightBytes || shape.OutputTileSize() < winograd.MaxOutputTileSize {
		tileCount = 24
	}
	maxScratchBytes := maxScratchElementsPerOutput * int64(c.Y.OutputSize) * int64(c.X.OutputSize*c.OutputChannelCount) * int64(c.Input.Size())
	return int(min(tileCount, int64(countWinogradTiles(c, shape)), max(maxScratchBytes/shape.TileScratchBytes(), 1)))
}

// isWinogradFaster compares estimated cycle counts of Winograd's algorithm and GEMM for one image.
func (pl *Planner) isWinogradFaster(c *Params) bool {
	const memoryBytesPerCycle, minSpeedup = 32, 1.15
	// The cycles that one tile takes for each vector of input channels, for each vector of output channels, and in addition.
	inputTransformCycles, outputTransformCycles, tileOverheadCycles := 90, 110, 250.0
	switch {
	case c.Input == schema.Float32:
		inputTransformCycles, outputTransformCycles, tileOverheadCycles = 40, 40, 50
	case simd.IsARM64: // without dot products, a core has one multiplier, so the unit of these estimates is two cycles
		inputTransformCycles, outputTransformCycles, tileOverheadCycles = 50, 90, 60
	}
	shape := pl.newWinogradShape(c)
	blockTileCount, tileCount := chooseBlockTileCount(c, &shape), countWinogradTiles(c, &shape)
	if blockTileCount < minBlockTileCount || shape.WeightBytes() > maxWinogradWeightBytes {
		return false
	}
	paddedChannelCount := shape.PanelCount * shape.PanelChannelCount
	multiplyCycles := shape.Format.EstimateRowCycles(shape.PointCount()*shape.Depth, paddedChannelCount)
	transformCycles := float64(inputTransformCycles*c.InputChannelCount+outputTransformCycles*paddedChannelCount) / float64(shape.Format.LaneCount)
	winogradCycles := float64(tileCount) * (multiplyCycles + transformCycles + tileOverheadCycles)
	if shape.WeightBytes() > l2WinogradWeightBytes {
		winogradCycles += float64(intmath.DivideRoundUp(tileCount, blockTileCount)) * float64(shape.WeightBytes()) / memoryBytesPerCycle
	}
	config := pl.selectGEMMConfig(c)
	gemmRowCycles := config.microkernels.EstimateRowCycles(c.OutputChannelCount, config.shape)
	return float64(c.Y.OutputSize)*float64(c.X.OutputSize)*gemmRowCycles > minSpeedup*winogradCycles
}

// winogradKernel implements strategyWinograd. It divides the tiles of a row tile, in row-major order, into blocks.
type winogradKernel struct {
	block                                 *winograd.Block
	input, output                         *Layout
	tileSize, tilesPerRow, blockTileCount int
	panelsPerChannelTile                  int
	// outputs lists the output pixels of each block, in row-major order.
	outputs []winograd.Outputs
}

func (p *Plan) planWinograd() *winogradKernel {
	c, input := &p.params, &p.input.layout
	shape := p.planner.newWinogradShape(c)
	tileSize := shape.OutputTileSize()
	plan := p.planner.winograd.NewPlan(shape, c.newOperands(), p.kernelFlipsSign())
	p.weights = plan
	k := &winogradKernel{input: input, output: &p.output, tileSize: tileSize, tilesPerRow: intmath.DivideRoundUp(c.X.OutputSize, tileSize)}

	preferredTileCount := chooseBlockTileCount(c, &shape)
	minTileCount := min(preferredTileCount, minBlockTileCount)
	preferredTileCount = max(preferredTileCount*(MaxShrinkLevel+2-c.ShrinkLevel)/(MaxShrinkLevel+2), minTileCount)
	countRows := func(tileCount int) int { return intmath.DivideRoundUp(tileCount, k.tilesPerRow) * tileSize }
	height := max(p.chooseTileHeight(countRows(preferredTileCount), tileSize, shape.PanelCount), countRows(minTileCount))
	p.setTileHeight(intmath.RoundUp(height, tileSize))

	// With fewer row tiles than threads, each panel is a channel tile, although each thread then transforms the same inputs.
	p.channelTileCount = 1
	if c.BatchSize*p.rowTileCount < c.ThreadCount && p.allowsChannelTiles() {
		p.channelTileCount = shape.PanelCount
	}
	k.panelsPerChannelTile = shape.PanelCount / p.channelTileCount

	tileCount := p.tileHeight / tileSize * k.tilesPerRow
	k.blockTileCount = intmath.DivideRoundUp(tileCount, intmath.DivideRoundUp(tileCount, preferredTileCount))
	k.block = plan.NewBlock(k.blockTileCount,
		winograd.InputStrides{RowBytes: input.RowStride, PhaseBytes: input.phaseStride, PixelBytes: input.PixelStride})
	p.kernelScratchBytes = k.block.ScratchBytes()
	k.listOutputs(p.tileHeight, c.X.OutputSize, intmath.DivideRoundUp(tileCount, k.blockTileCount), c.Input == schema.Float32)
	return k
}

// listOutputs sets k.outputs for a row tile of height by width pixels.
func (k *winogradKernel) listOutputs(height, width, blockCount int, needsWindows bool) {
	k.outputs = make([]winograd.Outputs, blockCount)
	for i := range k.outputs {
		k.outputs[i].Pixels = make([]gemm.RowOffsets, 0, k.blockTileCount*k.tileSize*k.tileSize)
	}
	for y := range height {
		for x := range width {
			tileIndex := y/k.tileSize*k.tilesPerRow + x/k.tileSize
			outputs := &k.outputs[tileIndex/k.blockTileCount]
			outputs.Pixels = append(outputs.Pixels, gemm.RowOffsets{
				Src: int32(k.block.AccumulatorOffset(tileIndex%k.blockTileCount, y%k.tileSize, x%k.tileSize)),
				Dst: int32(y*k.output.RowStride + k.output.columnOffset(k.output.leftPadding+x)),
			})
			if needsWindows {
				outputs.Windows = append(outputs.Windows, winograd.Window{
					FirstColumn: int32(y*k.input.RowStride + k.input.columnOffset(x)), SecondColumn: int32(y*k.input.RowStride + k.input.columnOffset(x+1)),
				})
			}
		}
	}
}

func (k *winogradKernel) run(dst, src, packedWeights, scratch []byte, t tile) {
	endTile := intmath.DivideRoundUp(t.rowCount, k.tileSize) * k.tilesPerRow
	for firstTile := 0; firstTile < endTile; firstTile += k.blockTileCount {
		tileCount := min(k.blockTileCount, endTile-firstTile)
		for i := 0; i < tileCount; {
			y, x := (firstTile+i)/k.tilesPerRow, (firstTile+i)%k.tilesPerRow
			adjacentCount := min(tileCount-i, k.tilesPerRow-x)
			k.block.TransformInput(scratch, src[y*k.tileSize*k.input.RowStride+x*k.input.PixelStride:], i, adjacentCount)
			i += adjacentCount
		}
		// The last row tile may end within a tile.
		outputs := k.outputs[firstTile/k.blockTileCount]
		pixelCount := sort.Search(len(outputs.Pixels), func(i int) bool { return int(outputs.Pixels[i].Dst) >= t.rowCount*k.output.RowStride })
		outputs.Pixels = outputs.Pixels[:pixelCount]
		for panel := t.firstChannelTile * k.panelsPerChannelTile; panel < t.endChannelTile*k.panelsPerChannelTile; panel++ {
			k.block.ComputePanel(dst, src, packedWeights, scratch, outputs, tileCount, panel)
		}
	}
}
