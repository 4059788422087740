package imagefile

import (
	"image"
	"math"

	"github.com/tflrun/tflrun/pal/simd/preprocess"
)

// maxRoundedTapCount is the widest window whose weights are rounded independently. Beyond it the weights have so few
// significant bits that their sum would drift from 1, so each one's rounding error is carried into the next.
const maxRoundedTapCount = 1 << 16

// resizeAxis resamples the source interval of inputCount pixels to outputCount pixels.
type resizeAxis struct {
	inputCount, outputCount int
	source                  Interval
}

func (a resizeAxis) isIdentity() bool {
	return a.inputCount == a.outputCount && a.source == Interval{0, float64(a.inputCount)}
}

// resizePlan describes a separable resize in the stored image's coordinates. Each pass rounds to 8 bits.
type resizePlan struct {
	horizontal, vertical resizeAxis
	verticalFirst        bool
	// destination is the region of the upright output that receives the result.
	destination image.Rectangle
}

// planResize plans to fit a stored image to uprightSize. The source region is centered, so flips do not move it.
func (o orientation) planResize(storedSize, uprightSize image.Point, fit Fit) resizePlan {
	imageSize := o.transposeSize(storedSize)
	geometry := fit.ComputeGeometry(imageSize, uprightSize)
	horizontal := resizeAxis{imageSize.X, geometry.Destination.Dx(), geometry.SourceX}
	vertical := resizeAxis{imageSize.Y, geometry.Destination.Dy(), geometry.SourceY}
	// Pillow starts along the upright rows. The other order differs by at most one level, and is used where the
	// intermediate image would otherwise be this many times larger, as for a very tall and narrow input.
	const maxCostRatio = 100
	horizontalFirstCost := vertical.source.Length * float64(horizontal.outputCount)
	verticalFirstCost := float64(horizontal.inputCount) * float64(vertical.outputCount)
	verticalFirst := horizontalFirstCost > maxCostRatio*verticalFirstCost
	if o.transposed {
		return resizePlan{vertical, horizontal, !verticalFirst, geometry.Destination}
	}
	return resizePlan{horizontal, vertical, verticalFirst, geometry.Destination}
}

// getVerticalPassWidth returns the number of pixels in the rows that the vertical pass filters.
func (p resizePlan) getVerticalPassWidth() int {
	if p.verticalFirst {
		return p.horizontal.inputCount
	}
	return p.horizontal.outputCount
}

// estimateBytes bounds the memory of newResizer for three channels: filters, row buffers and accumulators.
func (p resizePlan) estimateBytes() int64 {
	var byteCount int64
	if !p.horizontal.isIdentity() {
		byteCount += p.horizontal.estimateFilterBytes() + 3*int64(p.horizontal.outputCount)
		byteCount += preprocess.EstimateRowFilterBytes(p.horizontal.outputCount, p.horizontal.countMaxTaps())
	}
	if !p.vertical.isIdentity() {
		accumulatorRowCount := int64(p.vertical.countOverlappingWindows())
		byteCount += p.vertical.estimateFilterBytes() + 3*int64(p.getVerticalPassWidth())*(1+4*accumulatorRowCount)
	}
	return byteCount
}

// newResizer returns the rows of the resized image, which must be read in order.
func (p resizePlan) newResizer(readRow rowReader, channelCount int) rowReader {
	width := p.getVerticalPassWidth()
	if p.verticalFirst {
		return newHorizontalPass(newVerticalPass(readRow, p.vertical, width, channelCount), p.horizontal, channelCount)
	}
	return newVerticalPass(newHorizontalPass(readRow, p.horizontal, channelCount), p.vertical, width, channelCount)
}

// computeFilterSupport returns the radius of the triangle filter in input pixels. Widening it by the downscaling
// factor is what antialiases.
func (a resizeAxis) computeFilterSupport() float64 {
	return max(1, a.source.Length/float64(a.outputCount))
}

func (a resizeAxis) countMaxTaps() int {
	return min(a.inputCount, 2*int(math.Ceil(a.computeFilterSupport()))+1)
}

// countOverlappingWindows bounds the number of windows that contain one input index.
func (a resizeAxis) countOverlappingWindows() int {
	outputCount := float64(a.outputCount)
	return int(min(outputCount, 2*math.Floor(outputCount/a.source.Length)+3))
}

func (a resizeAxis) estimateFilterBytes() int64 {
	const windowBytes = 32
	return int64(a.outputCount) * (windowBytes + 4*int64(a.countMaxTaps()))
}

// computeWindows returns the normalized triangle filter of each output index, truncated at the image's edges.
func (a resizeAxis) computeWindows() []preprocess.Window {
	scale := a.source.Length / float64(a.outputCount)
	support := a.computeFilterSupport()
	windows := make([]preprocess.Window, a.outputCount)
	weights := make([]int32, 0, a.outputCount*a.countMaxTaps())
	for outputIndex := range windows {
		// The conversions prevent fused multiply-adds, which would make results depend on the CPU.
		center := a.source.Start + float64((float64(outputIndex)+0.5)*scale)
		start := max(0, int(center-support+0.5))
		end := min(a.inputCount, int(center+support+0.5))
		evaluateTriangle := func(index int) float64 { return max(0, 1-math.Abs(float64(index)-center+0.5)/support) }
		var total, carry float64
		for index := start; index < end; index++ {
			total += evaluateTriangle(index)
		}
		offset := len(weights)
		for index := start; index < end; index++ {
			exact := float64(evaluateTriangle(index)/total*(1<<preprocess.WeightBits)) + carry
			rounded := math.Floor(exact + 0.5)
			if end-start > maxRoundedTapCount {
				carry = exact - rounded
			}
			weights = append(weights, int32(rounded))
		}
		windows[outputIndex] = preprocess.Window{Start: start, Weights: weights[offset:]}
	}
	return windows
}

func newHorizontalPass(readRow rowReader, axis resizeAxis, channelCount int) rowReader {
	if axis.isIdentity() {
		return readRow
	}
	filter := getKernels().NewRowFilter(axis.computeWindows(), axis.inputCount)
	var output preprocess.Row
	for channel := range channelCount {
		output[channel] = filter.NewOutput()
	}
	return func(y int) preprocess.Row {
		input := readRow(y)
		for channel := range channelCount {
			filter.Apply(output[channel], input[channel])
		}
		return output
	}
}

// newVerticalPass adds each input row to the accumulators of all windows that contain it. The accumulators are a ring
// buffer of output rows, so memory does not grow with the downscaling factor.
func newVerticalPass(readRow rowReader, axis resizeAxis, width, channelCount int) rowReader {
	if axis.isIdentity() {
		return readRow
	}
	k, windows, ringSize := getKernels(), axis.computeWindows(), axis.countOverlappingWindows()
	ring := make([]int32, ringSize*channelCount*width)
	getAccumulators := func(y, channel int) []int32 { return ring[(y%ringSize*channelCount+channel)*width:][:width] }
	output := newRow(width, channelCount)
	inputY := windows[0].Start
	return func(y int) preprocess.Row {
		for ; inputY < windows[y].End(); inputY++ {
			row := readRow(inputY)
			for outputY := y; outputY < len(windows) && windows[outputY].Start <= inputY; outputY++ {
				w := windows[outputY]
				for channel := range channelCount {
					k.AccumulateRow(getAccumulators(outputY, channel), row[channel], w.Weights[inputY-w.Start])
				}
			}
		}
		for channel := range channelCount {
			k.RoundRow(output[channel], getAccumulators(y, channel))
			clear(getAccumulators(y, channel))
		}
		return output
	}
}
