package dwconv

import (
	"github.com/tflrun/tflrun/internal/window"
	"github.com/tflrun/tflrun/schema"
)

// clippedWindows describes consecutive outputs of a row whose windows have the same taps after clipping to the input.
// Strides, offsets and increments are in bytes.
type clippedWindows struct {
	outputCount, channelCount      int
	dstPixelStride, srcPixelStride int
	// Two nested loops visit the taps. The weights of the inner loop are contiguous, and its inputs innerStride apart.
	outerTapCount, innerTapCount, innerStride int
	// The increments lead from the end of one iteration of the outer loop to the start of the next.
	inputIncrement, weightIncrement int
	// firstWeightOffset is the offset of the first tap's weights in a packed block.
	firstWeightOffset int
}

// ClippedPlan computes a float32 depthwise convolution directly from a dense input without padding, by clipping each
// window to the input. It uses the packed weights and the order of additions of its Plan, so both give the same result.
type ClippedPlan struct {
	plan                *Plan
	rowRuns, columnRuns []window.Run
	// windows has an entry for each row run and column run, in row-major order.
	windows []clippedWindows
}

// SupportsClipping reports whether a Plan for these arguments can have a ClippedPlan.
func (k *Kernels) SupportsClipping(config Config, channelCount int, y, x window.Axis) bool {
	const maxKernelSize = 9
	// Each window must contain at least one input.
	supportsAxis := func(a window.Axis) bool {
		return a.Dilation == 1 && a.KernelSize <= maxKernelSize && a.Padding < a.KernelSize && a.InputStart(a.OutputSize-1) < a.InputSize
	}
	return k.convolveClipped != nil && config.Input == schema.Float32 && channelCount >= config.LaneCount &&
		supportsAxis(y) && supportsAxis(x)
}

// NewClippedPlan returns the ClippedPlan of p.
func (p *Plan) NewClippedPlan() *ClippedPlan {
	c := &ClippedPlan{plan: p, rowRuns: p.y.SplitRuns(), columnRuns: p.splitColumnRuns()}
	for _, rowRun := range c.rowRuns {
		for _, columnRun := range c.columnRuns {
			c.windows = append(c.windows, p.clipWindows(rowRun, columnRun))
		}
	}
	return c
}

// splitColumnRuns returns the runs of columns that one call of the microkernel computes. It makes a pass over them for each
// block of channels, so runs of large pixels are short: the prefetcher can then follow each pixel.
func (p *Plan) splitColumnRuns() (runs []window.Run) {
	const minLargeChannelCount, maxOutputCount = 128, 4
	if p.params.channelCount < minLargeChannelCount {
		return p.x.SplitRuns()
	}
	for _, run := range p.x.SplitRuns() {
		for first := 0; first < run.OutputCount; first += maxOutputCount {
			part := run
			part.FirstOutput += first
			part.FirstInput += first * p.x.Stride
			part.OutputCount = min(maxOutputCount, run.OutputCount-first)
			runs = append(runs, part)
		}
	}
	return runs
}

func (p *Plan) clipWindows(rowRun, columnRun window.Run) clippedWindows {
	type tapLoop struct{ firstTap, tapCount, stride int }
	pixelBytes, tapWeightBytes := 4*p.params.channelCount, 4*p.config.blockElementCount()
	outer := tapLoop{
		firstTap: rowRun.FirstInput - p.y.InputStart(rowRun.FirstOutput), tapCount: rowRun.TapCount, stride: p.x.InputSize * pixelBytes,
	}
	inner := tapLoop{
		firstTap: columnRun.FirstInput - p.x.InputStart(columnRun.FirstOutput), tapCount: columnRun.TapCount, stride: pixelBytes,
	}
	if p.config.variant.kernelSize > 0 { // an unrolled window is square, and packed in column-major order
		outer, inner = inner, outer
	}
	return clippedWindows{
		outputCount: columnRun.OutputCount, channelCount: p.params.channelCount,
		dstPixelStride: pixelBytes, srcPixelStride: p.x.Stride * pixelBytes,
		outerTapCount: outer.tapCount, innerTapCount: inner.tapCount, innerStride: inner.stride,
		inputIncrement:  outer.stride - inner.tapCount*inner.stride,
		weightIncrement: (p.x.KernelSize - inner.tapCount) * tapWeightBytes,
		// The biases precede the weights, and have the size of one tap's weights.
		firstWeightOffset: (1 + outer.firstTap*p.x.KernelSize + inner.firstTap) * tapWeightBytes,
	}
}

// Run computes rowCount output rows, starting at firstRow, from a dense image. dst starts at the first of those outputs.
func (c *ClippedPlan) Run(dst, image, packed []byte, firstRow, rowCount int) {
	p := c.plan
	pixelBytes := 4 * p.params.channelCount
	for i, rowRun := range c.rowRuns {
		for y := max(firstRow, rowRun.FirstOutput); y < min(firstRow+rowCount, rowRun.FirstOutput+rowRun.OutputCount); y++ {
			inputRow, _ := p.y.Clip(y)
			for j, columnRun := range c.columnRuns {
				outputs := dst[(y-firstRow)*p.outputRowStride+columnRun.FirstOutput*pixelBytes:]
				inputs := image[(inputRow*p.x.InputSize+columnRun.FirstInput)*pixelBytes:]
				p.kernels.convolveClipped(&p.params, outputs, inputs, packed, &c.windows[i*len(c.columnRuns)+j])
			}
		}
	}
}
