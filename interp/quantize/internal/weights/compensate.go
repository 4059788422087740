package weights

import (
	"slices"

	"github.com/tflrun/tflrun/internal/parallel"
	"github.com/tflrun/tflrun/interp/quantize/internal/linalg"
	"github.com/tflrun/tflrun/schema"
)

// listScaleFactors returns the multiples of a channel's scales that roundWithCompensation tries. Compensation widens the
// distribution of the weights, and with few weights some grids fit much better than others.
func (p *Problem) listScaleFactors() []float32 {
	const maxSmallDepth = 64
	switch {
	case p.Format.Axis == schema.Absent:
		return []float32{1}
	case p.Format.Type.Bits() < 8 && p.Weights.ColumnCount <= maxSmallDepth:
		return []float32{1, 0.86, 0.9, 0.93, 0.96, 0.98, 1.02, 1.04, 1.06, 1.09, 1.12, 1.15, 1.19, 1.24, 1.3, 1.4}
	case p.Format.Type.Bits() < 8:
		return []float32{1, 0.93, 1.08, 1.18}
	case p.Weights.ColumnCount <= maxSmallDepth:
		return []float32{1, 1.003, 1.007, 1.012, 1.018, 1.025, 1.033, 1.042}
	}
	return []float32{1}
}

// roundWithCompensation rounds each row of target so that its error e has a small |R·e|, where R is h.factor. It rounds
// the weights from the last row of R to the first, and shifts each to cancel the error so far. That is Babai's nearest
// plane algorithm, which is equivalent to GPTQ without inverting the Hessian.
func (p *Problem) roundWithCompensation(target linalg.Matrix, h hessian) Solution {
	s := Solution{Weights: linalg.NewMatrix(target.RowCount, target.ColumnCount), Params: p.chooseParams(target)}
	factors := p.listScaleFactors()
	minValue, maxValue := p.Format.getLimits()
	depth := target.ColumnCount
	groupCount := len(s.Params.Scales) / target.RowCount
	parallel.ForEachRange(p.WorkerCount, target.RowCount, linalg.BlockColumnCount/len(factors), func(begin, end int) {
		// A column is one pair of a channel and a scale factor.
		columnCount := (end - begin) * len(factors)
		scales := linalg.NewMatrix(groupCount, columnCount)
		for group := range groupCount {
			for column := range columnCount {
				scale := s.Params.Scales[(begin+column/len(factors))*groupCount+group]
				scales.Row(group)[column] = p.Format.roundScale(scale * factors[column%len(factors)])
			}
		}
		rounded, weightErrors := linalg.NewMatrix(depth, columnCount), linalg.NewMatrix(depth, columnCount)
		sums, losses := make([]float32, columnCount), make([]float32, columnCount)
		for k, input := range slices.Backward(h.order) {
			linalg.SumRows(sums, h.factor.Row(k)[k+1:], weightErrors.Values[(k+1)*columnCount:], columnCount)
			pivot, group := h.factor.Row(k)[k], input/(depth/groupCount)
			scaleRow, roundedRow, errorRow := scales.Row(group), rounded.Row(input), weightErrors.Row(k)
			for channel := begin; channel < end; channel++ {
				weight, zeroPoint := target.Row(channel)[input], s.Params.ZeroPoints[channel*groupCount+group]
				for i := range factors {
					column := (channel-begin)*len(factors) + i
					shifted := weight + sums[column]/pivot
					roundedRow[column] = scaleRow[column] * roundToLevel(shifted/scaleRow[column], minValue-zeroPoint, maxValue-zeroPoint)
					errorRow[column] = weight - roundedRow[column]
					residual := pivot * (shifted - roundedRow[column])
					losses[column] += residual * residual
				}
			}
		}
		for channel := begin; channel < end; channel++ {
			best := (channel - begin) * len(factors)
			channelLosses := losses[best:][:len(factors)]
			best += max(slices.Index(channelLosses, slices.Min(channelLosses)), 0)
			for input := range depth {
				s.Weights.Row(channel)[input] = rounded.Row(input)[best]
			}
			for group := range groupCount {
				s.Params.Scales[channel*groupCount+group] = scales.Row(group)[best]
			}
		}
	})
	return s
}
