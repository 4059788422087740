package weights

import (
	"math"
	"slices"

	"github.com/tflrun/tflrun/internal/parallel"
	"github.com/tflrun/tflrun/interp/quantize/internal/linalg"
	"github.com/tflrun/tflrun/interp/quantize/internal/ranges"
	"github.com/tflrun/tflrun/pal"
	"github.com/tflrun/tflrun/schema"
)

// MinRange keeps a scale positive when all values are zero.
const MinRange = 1e-9

// Estimator selects how a scale is derived from the weights that share it.
type Estimator int

const (
	// MinMax maps the extreme weights to the extreme levels.
	MinMax Estimator = iota
	// Search tries several scales for a type of fewer than 8 bits, and keeps the one with the least squared error.
	Search
	// OCTAV finds the clipping bound with the Newton iteration of Sakr et al. (2022).
	OCTAV
	// RMS takes a fixed multiple of the root mean square. ai-edge-quantizer calls it MSE.
	RMS
	// Spacing takes the smallest distance between two magnitudes, which is the scale of dequantized weights.
	Spacing
)

// ChooseParams returns the scales and zero points of a weight tensor, which must be finite and not empty.
func ChooseParams(values []float32, shape schema.Shape, format Format, estimator Estimator, workerCount int) Params {
	groups := format.getGroups(shape)
	groupLength := len(values) / groups.groupCount
	values = GatherGroups(values, groups.runLength, groups.groupCount)
	params := Params{Scales: make([]float32, groups.groupCount), ZeroPoints: make([]float32, groups.groupCount)}
	const chunkLength = 1 << 16
	parallel.ForEachRange(workerCount, groups.groupCount, max(chunkLength/groupLength, 1), func(begin, end int) {
		calculator := ranges.NewCalculator()
		for group := begin; group < end; group++ {
			members := values[group*groupLength:][:groupLength]
			params.Scales[group], params.ZeroPoints[group] = format.chooseScale(members, calculator.ComputeRange(members), estimator)
		}
	})
	return params
}

// GatherGroups reorders values, in which runs of runLength elements cycle through groupCount groups, so that each group is
// contiguous. It returns values itself if that is already so.
func GatherGroups(values []float32, runLength, groupCount int) []float32 {
	switch {
	case groupCount == 1 || runLength*groupCount == len(values):
		return values
	case runLength == 1:
		return linalg.Matrix{RowCount: len(values) / groupCount, ColumnCount: groupCount, Values: values}.Transpose().Values
	}
	gathered := make([]float32, 0, len(values))
	for group := range groupCount {
		for start := group * runLength; start < len(values); start += runLength * groupCount {
			gathered = append(gathered, values[start:][:runLength]...)
		}
	}
	return gathered
}

func (f Format) chooseScale(values []float32, extremes pal.Interval, estimator Estimator) (scale, zeroPoint float32) {
	minValue, maxValue := f.getLimits()
	scale = max(ranges.ComputeMaxAbs(extremes), MinRange) / maxValue
	if f.IsAsymmetric {
		lower := min(extremes.Min, 0)
		scale = max(max(extremes.Max, 0)-lower, MinRange) / (maxValue - minValue)
		zeroPoint = roundToLevel(minValue-float32(lower/scale), minValue, maxValue)
	}
	switch {
	case estimator == Search && f.Type.Bits() < 8:
		scale = f.searchScale(values, scale, zeroPoint)
	case estimator == Spacing:
		// Rounding a block scale further would move the weights off their grid.
		return f.findSpacing(values), zeroPoint
	case estimator == OCTAV:
		scale = min(scale, max(findOCTAVBound(values, f.Type.Bits()), MinRange)/maxValue)
	case estimator == RMS:
		multiplier := float32(0.37755)
		if f.Type == schema.Int8 {
			multiplier = 0.05408
		}
		scale = max(multiplier*float32(math.Sqrt(linalg.Dot(values, values)/float64(len(values)))), MinRange/maxValue)
	}
	return f.roundScale(scale), zeroPoint
}

// roundScale rounds a block scale to a value that is exact in both float16, which the file stores, and bfloat16, which
// XNNPACK computes with. The result is infinite if the scale is too large.
func (f Format) roundScale(scale float32) float32 {
	const minSubnormal = 0x0001
	if f.BlockSize == 0 {
		return scale
	}
	return pal.FromFloat16(max(pal.ToFloat16(pal.FromBFloat16(pal.ToBFloat16(scale))), minSubnormal))
}

// searchScale returns the scale with the least squared error among fractions of maxScale.
func (f Format) searchScale(values []float32, maxScale, zeroPoint float32) float32 {
	// The error is not convex in the scale, so the search ends only after several candidates without an improvement.
	const ratio, maxCandidateCount, maxFailureCount = 0.93, 40, 3
	minValue, maxValue := f.getLimits()
	best, minError := maxScale, float32(math.Inf(1))
	failureCount := 0
	for i := 0; i < maxCandidateCount && failureCount < maxFailureCount; i++ {
		scale := f.roundScale(maxScale)
		reciprocal := 1 / scale
		var squaredError float32
		for _, x := range values {
			level := x * reciprocal
			difference := level - roundToLevel(level, minValue-zeroPoint, maxValue-zeroPoint)
			squaredError += difference * difference
		}
		failureCount++
		if squaredError *= scale * scale; squaredError < minError {
			best, minError = scale, squaredError
			failureCount = 0
		}
		maxScale *= ratio
	}
	return best
}

// findSpacing returns the smallest nonzero distance among zero and the magnitudes of values.
func (f Format) findSpacing(values []float32) float32 {
	magnitudes := make([]float32, len(values)+1)
	for i, x := range values {
		magnitudes[i] = max(x, -x)
	}
	slices.Sort(magnitudes)
	spacing := magnitudes[len(values)]
	for i, magnitude := range magnitudes[1:] {
		if distance := magnitude - magnitudes[i]; distance > MinRange {
			spacing = min(spacing, distance)
		}
	}
	return max(spacing, f.roundScale(MinRange))
}

// ComputeMaxError returns the largest error of rounding values with params.
func ComputeMaxError(values []float32, shape schema.Shape, format Format, params Params) (maxError float32) {
	minValue, maxValue := format.getLimits()
	format.getGroups(shape).forEachRun(0, len(values), func(from, to, group int) {
		scale, zeroPoint := params.Scales[group], params.ZeroPoints[group]
		for _, x := range values[from:to] {
			difference := x - float32(scale*roundToLevel(x/scale, minValue-zeroPoint, maxValue-zeroPoint))
			maxError = max(maxError, difference, -difference)
		}
	})
	return maxError
}

// findOCTAVBound returns the magnitude at which clipping balances the rounding error of bitCount bits. The start value
// and the iteration count are those of ai-edge-quantizer.
func findOCTAVBound(values []float32, bitCount int) float32 {
	const iterationCount = 10
	roundingVariance := math.Pow(4, -float64(bitCount)) / 3
	bound := float32(1)
	for range iterationCount {
		var clippedSum, clippedCount float64
		for _, x := range values {
			if magnitude := max(x, -x); magnitude >= bound {
				clippedSum += float64(magnitude)
				clippedCount++
			}
		}
		bound = float32(clippedSum / (clippedCount + roundingVariance*(float64(len(values))-clippedCount)))
	}
	return bound
}
