package golden

import (
	"math"
	"slices"

	"github.com/tflrun/tflrun/internal/numbers"
	"github.com/tflrun/tflrun/schema"
)

const (
	// safetyFactor multiplies the largest deviation of the trials, of which a correct runtime is one more sample.
	safetyFactor = 3
	// maxRelativeRMS limits the RMS tolerance, relative to the RMS of the tensor, however chaotic the model is.
	maxRelativeRMS = 0.5
	// minRowLength is the least number of values that share a tolerance.
	minRowLength = 64
)

// measuredTolerance is the error that the trials of one step justify in one tensor. Each trial can only widen it.
type measuredTolerance struct {
	// overall covers all trials, and quantization those with quantization noise. Both are relative to the magnitude
	// that measureDeviation returns.
	overall, quantization deviation
	// rowErrors has the largest absolute error that last-bit noise caused in each row of rowLength values. A few rows,
	// such as some tokens of a transformer, are far more sensitive than the others, and must not set the tolerance of all.
	rowErrors []float64
	rowLength int
}

// scaleDeviation returns the relative tolerance that one trial justifies. It is zero if a value became non-finite.
func scaleDeviation(perturbed, baseline numbers.List) deviation {
	measured, magnitude := measureDeviation(perturbed, baseline, nil)
	if math.IsInf(measured.maxError, 0) || magnitude.maxError == 0 {
		return deviation{}
	}
	tolerance := measured.combine(magnitude, func(value, unit float64) float64 { return safetyFactor * value / unit })
	tolerance.rmsError = min(tolerance.rmsError, maxRelativeRMS)
	return tolerance
}

// addQuantizationTrial adds a trial with quantization noise, scaled down so that its maxError is at most limit.
func (t *measuredTolerance) addQuantizationTrial(perturbed, baseline numbers.List, limit float64) {
	tolerance := scaleDeviation(perturbed, baseline)
	if tolerance.maxError > limit {
		factor := limit / tolerance.maxError
		tolerance = tolerance.combine(deviation{}, func(value, _ float64) float64 { return factor * value })
	}
	t.quantization = t.quantization.combine(tolerance, math.Max)
	t.overall = t.overall.combine(tolerance, math.Max)
}

func (t *measuredTolerance) addLastBitTrial(perturbed, baseline numbers.List, shape schema.Shape) {
	tolerance := scaleDeviation(perturbed, baseline)
	if tolerance.maxError == 0 {
		return
	}
	t.overall = t.overall.combine(tolerance, math.Max)
	if t.rowErrors == nil {
		t.rowLength = 1
		for _, size := range slices.Backward(shape) {
			if t.rowLength < minRowLength {
				t.rowLength *= size
			}
		}
		t.rowErrors = make([]float64, baseline.Len()/t.rowLength)
	}
	for i := range baseline.Len() {
		row := i / t.rowLength
		t.rowErrors[row] = max(t.rowErrors[row], float64(computeFloatError(perturbed, baseline, i)))
	}
}

// newValueTolerances returns the absolute tolerance of each value by its flat index, which is at least minTolerance.
// maxMagnitude is the largest magnitude in the tensor.
func (t measuredTolerance) newValueTolerances(minTolerance, maxMagnitude float64) func(index int) float64 {
	minTolerance = max(minTolerance, t.quantization.maxError*maxMagnitude)
	if t.rowErrors == nil {
		return func(int) float64 { return minTolerance }
	}
	// The trials may have missed what moves a row, so each row gets at least twice the error of a typical one.
	squareSum := 0.0
	for _, rowError := range t.rowErrors {
		squareSum += rowError * rowError
	}
	minRowError := min(2*math.Sqrt(squareSum/float64(len(t.rowErrors))), slices.Max(t.rowErrors))
	return func(index int) float64 {
		return max(minTolerance, safetyFactor*max(minRowError, t.rowErrors[index/t.rowLength]))
	}
}
