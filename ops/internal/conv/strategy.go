package conv

import (
	"github.com/tflrun/tflrun/pal/simd/gemm"
	"github.com/tflrun/tflrun/schema"
)

// algorithm is a microkernel family. It determines the packed weights and the input layout, so it depends only on the
// shapes, the types, the constants and Params.HasRectifiedInput: not on the thread count, the shrink level or fusions.
type algorithm uint8

const (
	algorithmGEMM algorithm = iota
	algorithmDepthwise
	algorithmWinograd
	algorithmSparseWeights
	algorithmSparseInputs
)

// strategy is the way in which a Plan runs its algorithm. All strategies of an algorithm read the same packed weights.
type strategy uint8

const (
	// strategyTiledGEMM multiplies the pixels of each row tile through an indirection buffer.
	strategyTiledGEMM strategy = iota
	// strategySingleTileGEMM is strategyTiledGEMM for a small matrix multiplication. It omits the loop over row tiles,
	// which would cost as much as the arithmetic.
	strategySingleTileGEMM
	// strategyGEMV is strategySingleTileGEMM for one row, with dedicated microkernels.
	strategyGEMV
	// strategyDepthwise convolves each padded row as one flat array.
	strategyDepthwise
	// strategyClippedDepthwise reads a dense float32 input in place, and clips each window to it. With a stride,
	// deinterleaving the columns for strategyDepthwise would take longer than the arithmetic.
	strategyClippedDepthwise
	// strategyWinograd computes square tiles of outputs of a 3x3 convolution with fewer multiplications.
	strategyWinograd
	// strategySparseWeights and strategySparseInputs skip the products with zero in a pointwise float32 convolution.
	strategySparseWeights
	strategySparseInputs
)

func (s strategy) isSingleTile() bool { return s == strategySingleTileGEMM || s == strategyGEMV }

// tile is the part of one image's output that a tileKernel computes.
type tile struct {
	firstRow, rowCount               int
	firstChannelTile, endChannelTile int
	// residual, unless nil, starts at the first row of the tile.
	residual []byte
}

// tileKernel implements a strategy.
type tileKernel interface {
	// run computes t. dst starts at the first row of t, and src is the result of Plan.loadInput.
	run(dst, src, packedWeights, scratch []byte, t tile)
}

// weightLayout is the part of a microkernel family's plan that all its strategies share.
type weightLayout interface {
	PackedBytes() int
	PackScratchBytes() int
	PackingKey() any
	Pack(dst, weights, bias, scratch []byte)
	MACsPerCycle() float64
}

// usesDepthwiseKernel reports whether the algorithm is algorithmDepthwise. A depthwise convolution uses GEMM instead if it
// has one input channel, or if float32 inputs would be repeated many times only for a stride to skip them.
func (c *Params) usesDepthwiseKernel() bool {
	const largeDepthMultiplier = 8
	discardsRepeats := c.Input == schema.Float32 && c.X.Stride > 1 && c.OutputChannelCount >= largeDepthMultiplier*c.InputChannelCount
	return c.IsDepthwise && (c.InputChannelCount > 1 || c.OutputChannelCount == 1) && !discardsRepeats
}

func (pl *Planner) selectAlgorithm(c *Params) algorithm {
	switch {
	case c.usesDepthwiseKernel():
		return algorithmDepthwise
	case pl.supportsWinograd(c) && pl.isWinogradFaster(c) && pl.winograd.AcceptsWeights(c.newOperands()):
		return algorithmWinograd
	case c.supportsSparse() && pl.sparse.PrefersWeightPlan(c.newOperands(), c.outputPixelCount()):
		return algorithmSparseWeights
	case c.supportsSparse() && pl.prefersSparseInputs(c):
		return algorithmSparseInputs
	}
	return algorithmGEMM
}

// inputFormat is what a microkernel requires of its input.
type inputFormat struct {
	gemm.Format
	// The columns of each row are deinterleaved into phaseCount phases.
	phaseCount int
	// The microkernel reads the inputs of full squares of outputTileSize by outputTileSize outputs.
	outputTileSize int
	// overreadBytes is how far the microkernel may read past its last input.
	overreadBytes int
}

// selectInputFormat returns the inputFormat of the algorithm that a Plan for c will use.
func (pl *Planner) selectInputFormat(c *Params) inputFormat {
	switch pl.selectAlgorithm(c) {
	case algorithmDepthwise:
		return newDepthwiseInputFormat(pl.selectDepthwiseConfig(c), c)
	case algorithmWinograd:
		return pl.newWinogradInputFormat(c)
	case algorithmSparseWeights, algorithmSparseInputs:
		return sparseInputFormat
	}
	return pl.selectGEMMConfig(c).inputFormat()
}

// planStrategy chooses the strategy, and plans the input, the weight layout and the tiles for it.
func (p *Plan) planStrategy(a algorithm) {
	pl, c := p.planner, &p.params
	switch a {
	case algorithmWinograd:
		p.planInput(pl.newWinogradInputFormat(c))
		p.strategy, p.kernel = strategyWinograd, p.planWinograd()

	case algorithmSparseWeights:
		p.planInput(sparseInputFormat)
		p.strategy, p.kernel = strategySparseWeights, p.planSparse(pl.sparse.NewWeightPlan(c.newOperands()), 1)

	case algorithmSparseInputs:
		p.planInput(sparseInputFormat)
		p.strategy, p.kernel = strategySparseInputs, p.planSparse(pl.sparse.NewInputPlan(c.newOperands()), minRowTilesPerThread)

	case algorithmDepthwise:
		config := pl.selectDepthwiseConfig(c)
		format := newDepthwiseInputFormat(config, c)
		if !c.hasSharedLayout && c.X.Stride > 1 && c.channelRepeatCount() == 1 &&
			pl.dwconv.SupportsClipping(config, c.InputChannelCount, c.Y, c.X) {
			p.planUnpaddedInput(format)
			p.strategy, p.kernel = strategyClippedDepthwise, newClippedDepthwiseKernel(p.planDepthwise(config))
			return
		}
		p.planInput(format)
		p.strategy, p.kernel = strategyDepthwise, p.planDepthwise(config)

	case algorithmGEMM:
		config := pl.selectGEMMConfig(c)
		p.planInput(config.inputFormat())
		kernel, plan := p.planGEMM(config)
		switch {
		case !p.isSingleContiguousTile():
			p.strategy, p.kernel = strategyTiledGEMM, kernel
		case c.Y.OutputSize == 1 && plan.SupportsGEMV():
			p.strategy, p.gemv = strategyGEMV, p.planGEMV(kernel, plan)
		default:
			p.strategy, p.kernel = strategySingleTileGEMM, kernel
		}
	}
}

// isSingleContiguousTile reports whether the plan is a matrix multiplication in one row tile, whose input is contiguous,
// and whose output needs neither padding nor a lookup table.
func (p *Plan) isSingleContiguousTile() bool {
	c := &p.params
	isMatMul := c.Y.IsPointwise() && c.X.IsPointwise() && c.X.InputSize == 1
	hasContiguousInput := p.input.layout.isUnpadded() && (p.input.packer == nil || p.input.packer.isContiguous)
	return isMatMul && c.BatchSize*p.rowTileCount == 1 && hasContiguousInput &&
		p.output.isUnpadded() && c.OutputLUT == nil && !c.isTileFused
}
