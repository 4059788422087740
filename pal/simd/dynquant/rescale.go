package dynquant

import (
	"math"

	"github.com/tflrun/tflrun/internal/memory"
	"github.com/tflrun/tflrun/pal"
)

// Rescaler holds the parameters that convert the accumulators of a hybrid operator to float32. It must not change once it
// is in use.
type Rescaler struct {
	// Scales holds the weight scale of each channel.
	Scales []float32
	// WeightSums, unless nil, holds the sum of each channel's weights. Its product with the row's stored zero point is
	// subtracted from the accumulator.
	WeightSums []float32
	// HasFloatAccumulators says that the accumulators and WeightSums are floats. Otherwise they hold the bits of int32 values.
	HasFloatAccumulators bool
	Rule                 pal.RescaleRule
	Clamp                pal.Interval
	// RowPadding is the number of unused accumulators after each row.
	RowPadding int
	// DstPaddingBytes is the size of the memory between two rows of outputs, which is left unchanged.
	DstPaddingBytes int
}

// Rescale fills the rows of dst from accumulators, which may be the same memory. addend is one row of biases, or as long
// as dst. rowParams holds the parameters of each row, or one set for all. A single row may be partial.
func (k *Kernels) Rescale(dst, accumulators, addend, rowParams []float32, r *Rescaler) {
	rowCount, width, dstPadding := 1, len(r.Scales), r.DstPaddingBytes/4
	if len(dst) > width {
		rowCount = (len(dst) + dstPadding) / (width + dstPadding)
	}
	addendStride := computeRowStride(addend, width, rowCount)
	paramsStride := computeRowStride(rowParams, RowParamCount, rowCount)
	if r.WeightSums != nil {
		memory.AssertLength(r.WeightSums, width)
	}
	accumulators = accumulators[:len(dst)+(rowCount-1)*(r.RowPadding-dstPadding)]
	k.rescaleRows(dst, accumulators, addend, rowParams, r, rowCount, min(width, len(dst)), addendStride, paramsStride)
}

func rescaleRowsPortable(dst, accumulators, addend, rowParams []float32, r *Rescaler, rowCount, width, addendStride, paramsStride int) {
	for row := range rowCount {
		params := rowParams[row*paramsStride/4:]
		inputScale, zeroPoint := params[paramScale], params[paramZeroPoint]
		for channel, weightScale := range r.Scales[:width] {
			accumulator := accumulators[row*(width+r.RowPadding)+channel]
			var weightSum float32
			if r.WeightSums != nil {
				weightSum = r.WeightSums[channel]
			}
			if r.HasFloatAccumulators {
				accumulator -= float32(zeroPoint * weightSum)
			} else {
				accumulator = float32(int32(math.Float32bits(accumulator)) - int32(zeroPoint)*int32(math.Float32bits(weightSum)))
			}
			dst[row*(width+r.DstPaddingBytes/4)+channel] = r.Clamp.Clamp(r.Rule.Apply(accumulator, inputScale, weightScale, addend[row*addendStride/4+channel]))
		}
	}
}
