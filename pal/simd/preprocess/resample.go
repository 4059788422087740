package preprocess

import (
	"math/bits"

	"github.com/tflrun/tflrun/internal/intmath"
)

// WeightBits is the number of fraction bits in the weights of an image filter. It equals Pillow's, so that results round alike.
const WeightBits = 22

const (
	// filterRow computes filterOutputTile outputs at a time, from groups of filterTapTile taps.
	filterOutputTile = 4
	filterTapTile    = 8
	// partialSumCount is the number of interleaved sums of a float dot product.
	partialSumCount = 16
)

// Window holds the filter taps of one output index: Weights[i] applies to input index Start + i. The weights are not
// negative, and sum to about 1<<WeightBits.
type Window struct {
	Start   int
	Weights []int32
}

// End returns the index after the window's last.
func (w Window) End() int { return w.Start + len(w.Weights) }

// RowFilter resamples rows of one channel. It is not safe for concurrent use.
type RowFilter struct {
	kernels                           *Kernels
	inputCount, outputCount, tapCount int
	// starts and weights are padded to full tiles. weights is indexed by output tile, tap group, output and tap.
	starts  []int
	weights []int32
	// paddedInput is nil unless a row is shorter than tapCount.
	paddedInput []byte
}

// EstimateRowFilterBytes bounds the memory of a RowFilter whose windows have at most maxTapCount taps.
func EstimateRowFilterBytes(outputCount, maxTapCount int) int64 {
	tapCount := int64(intmath.RoundUp(maxTapCount, filterTapTile))
	return int64(intmath.RoundUp(outputCount, filterOutputTile))*(bits.UintSize/8+4*tapCount) + tapCount
}

// NewRowFilter packs one window for each output. Each must lie within inputCount pixels.
func (t *Kernels) NewRowFilter(windows []Window, inputCount int) *RowFilter {
	f := &RowFilter{kernels: t, inputCount: inputCount, outputCount: len(windows), starts: make([]int, intmath.RoundUp(len(windows), filterOutputTile))}
	for _, w := range windows {
		f.tapCount = max(f.tapCount, intmath.RoundUp(len(w.Weights), filterTapTile))
	}
	if inputCount < f.tapCount {
		f.paddedInput = make([]byte, f.tapCount)
	}
	f.weights = make([]int32, len(f.starts)*f.tapCount)
	for x, w := range windows {
		// A window near the end starts early, with zero weights, so that no load passes the end of the row.
		f.starts[x] = max(0, min(w.Start, inputCount-f.tapCount))
		tile := f.weights[x/filterOutputTile*filterOutputTile*f.tapCount+x%filterOutputTile*filterTapTile:]
		for i, weight := range w.Weights {
			tap := w.Start - f.starts[x] + i
			tile[tap/filterTapTile*filterTapTile*filterOutputTile+tap%filterTapTile] = weight
		}
	}
	return f
}

// NewOutput allocates a row for Apply, which may write to its spare capacity.
func (f *RowFilter) NewOutput() []byte { return make([]byte, f.outputCount, len(f.starts)) }

// Apply filters input into output, which must come from NewOutput.
func (f *RowFilter) Apply(output, input []byte) {
	input = input[:f.inputCount]
	if f.paddedInput != nil {
		copy(f.paddedInput, input)
		input = f.paddedInput
	}
	f.kernels.filterRow(output[:len(f.starts)], input, f.starts, f.weights, f.tapCount/filterTapTile)
}

func roundAccumulator(accumulator int32) byte {
	return clampToByte((accumulator + 1<<(WeightBits-1)) >> WeightBits)
}

func filterRowPortable(output, input []byte, starts []int, weights []int32, tapGroupCount int) {
	const groupStride = filterOutputTile * filterTapTile
	for x, start := range starts {
		tile := weights[x/filterOutputTile*tapGroupCount*groupStride+x%filterOutputTile*filterTapTile:]
		var acc int32
		for group := range tapGroupCount {
			w, p := (*[filterTapTile]int32)(tile[group*groupStride:]), (*[filterTapTile]byte)(input[start+group*filterTapTile:])
			acc += w[0]*int32(p[0]) + w[1]*int32(p[1]) + w[2]*int32(p[2]) + w[3]*int32(p[3]) +
				w[4]*int32(p[4]) + w[5]*int32(p[5]) + w[6]*int32(p[6]) + w[7]*int32(p[7])
		}
		output[x] = roundAccumulator(acc)
	}
}

// AccumulateRow adds row times weight to accumulators.
func (t *Kernels) AccumulateRow(accumulators []int32, row []byte, weight int32) {
	t.accumulateRow(accumulators[:len(row)], row, weight)
}

func accumulateRowPortable(accumulators []int32, row []byte, weight int32) {
	for i, level := range row {
		accumulators[i] += weight * int32(level)
	}
}

// RoundRow converts the results of AccumulateRow to pixels.
func (t *Kernels) RoundRow(output []byte, accumulators []int32) {
	t.roundRow(output, accumulators[:len(output)])
}

func roundRowPortable(output []byte, accumulators []int32) {
	for i, accumulator := range accumulators {
		output[i] = roundAccumulator(accumulator)
	}
}

// RoundUpDotLength returns the smallest length for ComputeDot that is at least count.
func RoundUpDotLength(count int) int { return intmath.RoundUp(count, partialSumCount) }

// ComputeDot returns the dot product of a, whose length comes from RoundUpDotLength, and the start of b. The result is the
// same on every instruction set. sums is scratch memory, which would otherwise be allocated for each call.
func (t *Kernels) ComputeDot(sums *PartialSums, a, b []float32) float32 {
	t.sumProducts((*[partialSumCount]float32)(sums), a[:RoundUpDotLength(len(a))], b[:RoundUpDotLength(len(a))])
	var total float32
	for i := range partialSumCount / 4 {
		total += (sums[i] + sums[i+4]) + (sums[i+8] + sums[i+12])
	}
	return total
}

// PartialSums is the scratch memory of ComputeDot.
type PartialSums [partialSumCount]float32

func sumProductsPortable(sums *[partialSumCount]float32, a, b []float32) {
	clear(sums[:])
	for i := range a {
		sums[i%partialSumCount] += float32(a[i] * b[i])
	}
}
