package conv

import "github.com/tflrun/tflrun/pal/simd/dwconv"

func (pl *Planner) selectDepthwiseConfig(c *Params) dwconv.Config {
	return pl.dwconv.SelectConfig(&c.Arithmetic, c.WeightRange, c.Y, c.X)
}

// newDepthwiseInputFormat has a phase for each column of the stride, so that the inputs of one tap are contiguous.
func newDepthwiseInputFormat(config dwconv.Config, c *Params) inputFormat {
	return inputFormat{Format: config.Format, phaseCount: c.X.Stride, outputTileSize: 1, overreadBytes: config.OverreadBytes()}
}

// depthwiseKernel implements strategyDepthwise.
type depthwiseKernel struct {
	plan                     *dwconv.Plan
	leftPaddingBytes         int
	partitionsPerChannelTile int
}

func (p *Plan) planDepthwise(config dwconv.Config) *depthwiseKernel {
	c, input := &p.params, &p.input.layout
	plan := p.planner.dwconv.NewPlan(config, c.newOperands(), dwconv.Geometry{
		Y: c.Y, X: c.X, InputRowStride: input.RowStride, OutputRowStride: p.output.RowStride,
		ColumnOffset: input.columnOffset, FlipsOutputSign: p.kernelFlipsSign(),
	})
	p.weights = plan
	p.channelTileCount = 1
	if p.allowsChannelTiles() {
		p.channelTileCount = plan.PartitionCount()
	}
	p.setTileHeight(p.chooseTileHeight(dwconv.L1Bytes/(input.RowStride*c.Y.Stride), config.RowAlignment(), p.channelTileCount))
	return &depthwiseKernel{
		plan: plan, leftPaddingBytes: p.output.leftPadding * p.output.PixelStride,
		partitionsPerChannelTile: plan.PartitionCount() / p.channelTileCount,
	}
}

func (k *depthwiseKernel) run(dst, src, packedWeights, _ []byte, t tile) {
	k.plan.Run(dst[k.leftPaddingBytes:], src, packedWeights, t.rowCount,
		t.firstChannelTile*k.partitionsPerChannelTile, t.endChannelTile*k.partitionsPerChannelTile)
}

// clippedDepthwiseKernel implements strategyClippedDepthwise. Its input source is inputUnpadded.
type clippedDepthwiseKernel struct {
	plan             *dwconv.ClippedPlan
	leftPaddingBytes int
}

func newClippedDepthwiseKernel(replaced *depthwiseKernel) *clippedDepthwiseKernel {
	return &clippedDepthwiseKernel{plan: replaced.plan.NewClippedPlan(), leftPaddingBytes: replaced.leftPaddingBytes}
}

func (k *clippedDepthwiseKernel) run(dst, image, packedWeights, _ []byte, t tile) {
	k.plan.Run(dst[k.leftPaddingBytes:], image, packedWeights, t.firstRow, t.rowCount)
}
