package winograd

import (
	"github.com/tflrun/tflrun/internal/intmath"
	"github.com/tflrun/tflrun/internal/memory"
	"github.com/tflrun/tflrun/pal/simd/gemm"
)

// InputStrides describes a padded input whose columns are deinterleaved into n phases, where n is Shape.OutputTileSize:
// column x is pixel x/n of phase x%n. Each position in a tile is then one contiguous array along a row of tiles.
type InputStrides struct {
	RowBytes, PhaseBytes, PixelBytes int
}

// Block computes a block of tiles at a time. Its scratch memory holds an array of transformed inputs for each
// interpolation point, then an array of accumulators for each, and for float32 one window. It is immutable.
type Block struct {
	plan                             *Plan
	input                            InputStrides
	inputStrides, accumulatorStrides tileStrides
	// rows locates each tile within the arrays.
	rows []gemm.RowOffsets
}

// NewBlock prepares for blocks of up to maxTileCount tiles.
func (p *Plan) NewBlock(maxTileCount int, input InputStrides) *Block {
	inputBytes, accumulatorBytes := p.shape.inputBytes(), p.shape.accumulatorBytes()
	// The input transform stores full vectors.
	vectorBytes := p.kernels.isa.VectorBytes
	paddingBytes := vectorBytes * intmath.FromBool(inputBytes%vectorBytes != 0)
	accumulatorStride := computeArrayStride(maxTileCount * accumulatorBytes)
	b := &Block{
		plan: p, input: input, rows: make([]gemm.RowOffsets, maxTileCount),
		inputStrides: tileStrides{
			srcRowStride: input.RowBytes, srcColumnStride: input.PhaseBytes, srcNextTileOffset: input.PixelBytes,
			dstStride: computeArrayStride(maxTileCount*inputBytes + paddingBytes),
		},
		accumulatorStrides: tileStrides{
			srcRowStride: p.shape.inputTileSize() * accumulatorStride, srcColumnStride: accumulatorStride,
			srcNextTileOffset: p.shape.outputTileSize * accumulatorStride, dstStride: accumulatorStride,
		},
	}
	for tile := range b.rows {
		b.rows[tile] = gemm.RowOffsets{Src: int32(tile * inputBytes), Dst: int32(tile * accumulatorBytes)}
	}
	return b
}

// computeArrayStride returns the distance between arrays of arrayBytes. An odd number of cache lines avoids conflict
// misses, which short arrays do not have.
func computeArrayStride(arrayBytes int) int {
	const maxShortLineCount = 4
	lineCount := intmath.DivideRoundUp(arrayBytes, memory.CacheLine)
	return (lineCount | intmath.FromBool(lineCount > maxShortLineCount)) * memory.CacheLine
}

// ScratchBytes returns the size of the scratch memory.
func (b *Block) ScratchBytes() int {
	return b.windowOffset() + b.plan.shape.windowBytes()*intmath.FromBool(b.plan.direct != nil)
}

func (b *Block) windowOffset() int {
	return b.plan.shape.PointCount() * (b.inputStrides.dstStride + b.accumulatorStrides.dstStride)
}

// AccumulatorOffset returns the gemm.RowOffsets.Src that ComputePanel needs for the output at (y, x) within a tile.
func (b *Block) AccumulatorOffset(tile, y, x int) int {
	return y*b.accumulatorStrides.srcRowStride + x*b.accumulatorStrides.srcColumnStride + tile*b.plan.shape.accumulatorBytes()
}

// TransformInput transforms tileCount horizontally adjacent tiles, which become the tiles of the block from firstTile on.
// src starts at the first input of the first of them. Calls must be in ascending order of firstTile.
func (b *Block) TransformInput(scratch, src []byte, firstTile, tileCount int) {
	shape := &b.plan.shape
	shape.transformInput(scratch[firstTile*shape.inputBytes():], src, &b.inputStrides, tileCount*shape.GroupCount*shape.Depth)
}

// Outputs lists the output pixels of a block.
type Outputs struct {
	// Pixels holds the AccumulatorOffset of each, and its offset in the output.
	Pixels []gemm.RowOffsets
	// Windows holds the window of each. Only float32 needs it.
	Windows []Window
}

// ComputePanel computes one panel of output channels for the first tileCount transformed tiles, and stores the outputs in
// dst. src is the input that their windows refer to.
func (b *Block) ComputePanel(dst, src, packed, scratch []byte, outputs Outputs, tileCount, panel int) {
	p := b.plan
	accumulators := scratch[p.shape.PointCount()*b.inputStrides.dstStride:]
	blocks, matrices, directWeights := p.slicePanel(packed, panel)
	group, firstChannel, channelCount := p.shape.locatePanel(panel)
	p.batch.Multiply(accumulators, scratch[group*p.shape.depthBytes():], matrices, b.rows[:tileCount],
		b.accumulatorStrides.dstStride, b.inputStrides.dstStride)
	nonFiniteFlags := p.shape.transformOutput(accumulators, accumulators, &b.accumulatorStrides, tileCount*p.shape.PanelChannelCount)
	if nonFiniteFlags != 0 {
		b.recomputeNonFinite(accumulators, src, directWeights, scratch[b.windowOffset():], outputs, panel)
	}
	p.requantizer.RequantizePanel(dst[firstChannel*p.arithmetic.Output.Size():], accumulators, blocks, outputs.Pixels, firstChannel, channelCount)
}
