// Package window describes the sliding window of a convolution or pooling operator along one spatial axis.
package window

import "github.com/tflrun/tflrun/internal/intmath"

// Axis is the geometry of a window along one axis. Tap k of output i reads input i*Stride + k*Dilation - Padding.
type Axis struct {
	InputSize, OutputSize        int
	KernelSize, Stride, Dilation int
	// Padding is the number of implicit zeros before the first input.
	Padding int
}

// Pointwise returns the Axis of a kernel of size 1, with stride 1, over size inputs.
func Pointwise(size int) Axis {
	return Axis{InputSize: size, OutputSize: size, KernelSize: 1, Stride: 1, Dilation: 1}
}

// IsPointwise reports whether output i reads only input i, for every input.
func (a Axis) IsPointwise() bool { return a == Pointwise(a.InputSize) }

// IsGlobal reports whether there is one output, whose taps are exactly the inputs.
func (a Axis) IsGlobal() bool {
	return a.OutputSize == 1 && a.Padding == 0 && a.KernelSize == a.InputSize && a.Extent(1) == a.InputSize
}

// Extent returns the size of the receptive field of outputCount consecutive outputs, including padding.
func (a Axis) Extent(outputCount int) int {
	return (outputCount-1)*a.Stride + (a.KernelSize-1)*a.Dilation + 1
}

// PaddedSize returns the size of the input including padding, if OutputSize is rounded up to a multiple of tileSize.
func (a Axis) PaddedSize(tileSize int) int {
	return max(a.Extent(intmath.RoundUp(a.OutputSize, tileSize)), a.Padding+a.InputSize)
}

// InputStart returns the input index of the first tap of an output. It is negative within the leading padding.
func (a Axis) InputStart(output int) int { return output*a.Stride - a.Padding }

// Clip returns the first input and the tap count of an output's window without its padding. Dilation must be 1.
func (a Axis) Clip(output int) (firstInput, tapCount int) {
	start := a.InputStart(output)
	firstInput = max(start, 0)
	return firstInput, min(start+a.KernelSize, a.InputSize) - firstInput
}

// Run is a range of outputs whose clipped windows have the same taps: either the outputs that read no padding, or a
// single output that does.
type Run struct {
	FirstOutput, OutputCount int
	// FirstInput and TapCount are the result of Clip for FirstOutput.
	FirstInput, TapCount int
}

// SplitRuns partitions the outputs into runs. Dilation must be 1.
func (a Axis) SplitRuns() []Run {
	var runs []Run
	for output := range a.OutputSize {
		firstInput, tapCount := a.Clip(output)
		last := len(runs) - 1
		if last >= 0 && tapCount == a.KernelSize && runs[last].TapCount == tapCount {
			runs[last].OutputCount++
		} else {
			runs = append(runs, Run{FirstOutput: output, OutputCount: 1, FirstInput: firstInput, TapCount: tapCount})
		}
	}
	return runs
}
