package conv

// ShareLayout makes producer write its output in the layout that consumer's microkernel reads, and updates both. It
// reports false if that is impossible or saves nothing. The intermediate tensor then takes producer.OutputLayout.Bytes.
func (pl *Planner) ShareLayout(producer, consumer *Params) bool {
	layout, _, ok := pl.findSharedLayout(consumer)
	switch {
	case !ok || !layout.flipsSign && layout.isUnpadded() && layout.overreadBytes == 0:
		return false
	case layout.isUnpadded():
		// Without padding, the two convolutions may view the tensor with different shapes.
		dense := newDenseLayout(producer.BatchSize, producer.Y.OutputSize, producer.X.OutputSize, producer.outputPixelBytes())
		dense.Bytes, dense.flipsSign = layout.Bytes, layout.flipsSign
		layout = dense
	case !producer.canWrite(&layout, consumer):
		return false
	case producer.outputPixelCount() == 1:
		return false // A padded output would exclude strategyGEMV, which adds floats in a different order.
	}
	producer.OutputLayout = &layout
	consumer.hasSharedLayout = true
	return true
}

// findSharedLayout returns the layout and the format in which consumer reads its input, or false if that needs a
// conversion that no producer's epilogue performs.
func (pl *Planner) findSharedLayout(consumer *Params) (Layout, inputFormat, bool) {
	if consumer.validate() != nil {
		return Layout{}, inputFormat{}, false
	}
	format := pl.selectInputFormat(consumer)
	return newInputLayout(consumer, format), format, format.Input.Size() == consumer.Input.Size() && consumer.channelRepeatCount() == 1
}

// canWrite reports whether c can write its output in layout, which is the input layout of consumer.
func (c *Params) canWrite(layout *Layout, consumer *Params) bool {
	hasSameShape := c.Y.OutputSize == consumer.Y.InputSize && c.X.OutputSize == consumer.X.InputSize &&
		c.OutputChannelCount == consumer.InputChannelCount
	return hasSameShape && (!c.usesDepthwiseKernel() || layout.phaseCount == 1)
}

// FuseTiles makes consumer run producer on demand, one row tile at a time, so that the intermediate tensor is never stored
// in full. It updates both, and reports false if that is impossible or unprofitable. It is profitable if the padded
// intermediate tensor exceeds the cache or maxIntermediateBytes, and has enough rows for consumer.ThreadCount threads.
//
// The Plan of consumer then reads the input of producer. Before planning it, set consumer.Producer.
func (pl *Planner) FuseTiles(producer, consumer *Params, maxIntermediateBytes int64) bool {
	if !isTileFusionProfitable(producer, consumer, maxIntermediateBytes) {
		return false
	}
	return pl.fuseTiles(producer, consumer)
}

func isTileFusionProfitable(producer, consumer *Params, maxIntermediateBytes int64) bool {
	const (
		// A tensor of this size does not stay in a small L2 cache together with the adjacent tensors.
		minUncachedBytes = 128 << 10
		// The two convolutions alternate, so the weights of both must stay in that cache, unless they are small beside the
		// intermediate tensor.
		maxWeightBytes = 96 << 10
	)
	y, x := consumer.Y, consumer.X
	intermediateBytes := float64(y.PaddedSize(1)) * float64(x.PaddedSize(1)) * float64(consumer.inputPixelBytes())
	if intermediateBytes < minUncachedBytes && intermediateBytes <= float64(maxIntermediateBytes) {
		return false
	}
	// The line buffer of a typical row tile must be at most half of the image.
	if x.InputSize == 1 || 2*y.Extent(5*y.Dilation) > y.InputSize {
		return false
	}
	// Threads divide a chain only by rows, and each but the first recomputes the rows that its first window shares.
	const minRowsPerThread, maxRecomputedFraction = 3, 1.0 / 8
	recomputedRowCount := (consumer.ThreadCount - 1) * max(y.Extent(1)-y.Stride, 0)
	if consumer.BatchSize < consumer.ThreadCount &&
		(y.OutputSize < minRowsPerThread*consumer.ThreadCount || float64(recomputedRowCount) > maxRecomputedFraction*float64(y.InputSize)) {
		return false
	}
	// A chain of fused convolutions should end at a small tensor, not continue through a layer that expands it.
	inputElementCount := y.InputSize * x.InputSize * consumer.InputChannelCount
	if producer.isTileFused && y.OutputSize*x.OutputSize*consumer.OutputChannelCount >= 2*inputElementCount {
		return false
	}
	return float64(max(producer.weightBytes(), consumer.weightBytes())) <= max(maxWeightBytes, intermediateBytes/2)
}

func (c *Params) weightBytes() int { return c.Depth() * c.OutputChannelCount * c.Weights.Size() }

// fuseTiles is FuseTiles regardless of profit. It excludes Winograd's algorithm, whose tiles would not line up with the row
// tiles of another convolution.
func (pl *Planner) fuseTiles(producer, consumer *Params) bool {
	layout, format, ok := pl.findSharedLayout(consumer)
	if !ok || format.outputTileSize > 1 || !producer.canWrite(&layout, consumer) || producer.PostOps.ResidualChannelCount > 0 ||
		producer.validate() != nil || pl.selectAlgorithm(producer) == algorithmWinograd {
		return false
	}
	producer.OutputLayout = &layout
	consumer.hasSharedLayout = true
	producer.isTileFused, consumer.isTileFused = true, true
	return true
}
