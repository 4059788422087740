package ops

import (
	"slices"

	"github.com/tflrun/tflrun/internal/intmath"
	"github.com/tflrun/tflrun/schema"
)

// newMultiplyRescaleEvals returns the Evals that run multiply, and rescale its accumulators to float32 in the output.
// weightSums is the result of selectHybridTypes.
func (l *linear) newMultiplyRescaleEvals(h *hybridKernel, multiply *batchKernel, weightSums [][]float32) []Eval {
	pixelCount := l.n.Outputs[0].Elements() / l.outputChannelCount()
	pixelsPerEntry := pixelCount / len(multiply.batch)
	cyclesPerPixel := estimateRescaleCycles(l.outputChannelCount())
	var rescalePixels Task
	if h.isPerPixel {
		h.rescalers = slices.Repeat(h.rescalers, max(len(weightSums), 1))
		for i := range weightSums {
			h.rescalers[i].WeightSums = weightSums[i]
		}
		rescalePixels = func(f *Frame, _, begin, end int) { h.rescalePerPixel(f, multiply.batch, pixelsPerEntry, begin, end) }
	} else {
		rescalePixels = l.newPerImageRescaleTask(h, weightSums)
	}
	sub, job := &multiply.subconvolutions[0], multiply.job
	if len(multiply.subconvolutions) > 1 || sub.plan.HasChannelTiles() || sub.packedMatrices == nil {
		return []Eval{job.Run, Parallel(pixelCount, cyclesPerPixel, rescalePixels)}
	}
	// Each item is a range of pixels, which is rescaled while it is still in the cache.
	cyclesPerItem := job.CyclesPerItem + cyclesPerPixel*float64(pixelCount/job.ItemCount)
	return []Eval{Parallel(job.ItemCount, cyclesPerItem, func(f *Frame, worker, begin, end int) {
		for item := begin; item < end; item++ {
			multiply.run(f, worker, item, item+1)
			entryPixel, planItem := item/multiply.itemsPerEntry*pixelsPerEntry, item%multiply.itemsPerEntry
			rescalePixels(f, worker, entryPixel+sub.plan.FirstPixel(planItem), entryPixel+sub.plan.FirstPixel(planItem+1))
		}
	})}
}

// estimateRescaleCycles returns the rough cost of rescaling one pixel.
func estimateRescaleCycles(channelCount int) float64 { return 2 + float64(channelCount)/6 }

// rescalePerPixel rescales the output pixels [begin, end), each with the scale of its input pixel.
func (h *hybridKernel) rescalePerPixel(f *Frame, batch []batchEntry, pixelsPerEntry, begin, end int) {
	bias := schema.View[float32](h.bias.getBytes(f))
	for entryIndex := begin / pixelsPerEntry; begin < end; entryIndex++ {
		entry := &batch[entryIndex]
		rescaler := &h.rescalers[min(entry.matrixIndex, len(h.rescalers)-1)]
		pixelCount := min(end, (entryIndex+1)*pixelsPerEntry) - begin
		output := Out[float32](f, 0)[begin*len(bias):][:pixelCount*len(bias)]
		firstRow := entry.inputOffset/h.rowElementCount + begin - entryIndex*pixelsPerEntry
		h.kernels.Rescale(output, output, bias, h.getRowParams(f, firstRow, pixelCount), rescaler)
		begin += pixelCount
	}
}

// newPerImageRescaleTask returns the task that rescales a range of output pixels with the scale of their input image. It
// repeats the per-channel constants for several pixels, to fill the vectors.
//
// The phases of a transposed convolution have different weight sums. The repeated constants then cover the column phases,
// and the range that contains the first pixel of an output row rescales the entire row.
func (l *linear) newPerImageRescaleTask(h *hybridKernel, weightSums [][]float32) Task {
	const minElementCount = 128
	shape, channelCount := l.n.Outputs[0].Shape, l.outputChannelCount()
	imagePixelCount := shape[1] * shape[2]
	hasPhases := len(weightSums) > 1
	// Consecutive segments of segmentPixelCount pixels cycle through the rescalers.
	columnPhaseCount, segmentPixelCount := 1, imagePixelCount
	if hasPhases {
		columnPhaseCount, segmentPixelCount = max(l.columnPhaseCount, 1), shape[2]
	}
	repeatCount := 1
	if !h.bias.isDynamic() {
		repeatCount = intmath.DivideRoundUp(minElementCount, columnPhaseCount*channelCount)
		h.bias = operand{data: slices.Repeat(h.bias.data, columnPhaseCount*repeatCount)}
	}
	rowPhaseCount := len(weightSums) / columnPhaseCount
	h.rescalers[0].Scales = slices.Repeat(h.rescalers[0].Scales, columnPhaseCount*repeatCount)
	h.rescalers = slices.Repeat(h.rescalers, max(rowPhaseCount, 1))
	for phase := range rowPhaseCount {
		h.rescalers[phase].WeightSums = slices.Repeat(slices.Concat(weightSums[phase*columnPhaseCount:][:columnPhaseCount]...), repeatCount)
	}
	return func(f *Frame, _, begin, end int) {
		bias := schema.View[float32](h.bias.getBytes(f))
		if hasPhases {
			begin = intmath.DivideRoundUp(begin, segmentPixelCount) * segmentPixelCount
			end = intmath.DivideRoundUp(end, segmentPixelCount) * segmentPixelCount
		}
		for begin < end {
			segmentEnd := min(end, (begin/segmentPixelCount+1)*segmentPixelCount)
			output := Out[float32](f, 0)[begin*channelCount : segmentEnd*channelCount]
			params := h.getRowParams(f, begin/imagePixelCount, 1)
			rescaler := &h.rescalers[begin%imagePixelCount/segmentPixelCount%len(h.rescalers)]
			tailStart := len(output) / len(bias) * len(bias)
			h.kernels.Rescale(output[:tailStart], output, bias, params, rescaler)
			h.kernels.Rescale(output[tailStart:], output[tailStart:], bias, params, rescaler)
			begin = segmentEnd
		}
	}
}
