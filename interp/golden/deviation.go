package golden

import (
	"fmt"
	"math"

	"github.com/tflrun/tflrun/internal/numbers"
)

// deviation holds four statistics of the difference of two float tensors, or a tolerance for each.
//
// Rounding noise has outliers, so the largest error alone would admit a systematic error of the same size in every
// value. The other three average the noise out, and so detect an offset or a wrong scale far below it.
type deviation struct {
	maxError, rmsError float64
	// meanShift is the absolute difference of the means, and rmsShift that of the root mean squares.
	meanShift, rmsShift float64
}

// combine applies operation to each pair of statistics.
func (d deviation) combine(other deviation, operation func(a, b float64) float64) deviation {
	return deviation{
		maxError:  operation(d.maxError, other.maxError),
		rmsError:  operation(d.rmsError, other.rmsError),
		meanShift: operation(d.meanShift, other.meanShift),
		rmsShift:  operation(d.rmsShift, other.rmsShift),
	}
}

// measureDeviation compares two lists of floats. It deducts the error that printing may have caused in stored, unless
// getPrintError is nil. Non-finite values count only in maxError, which is infinite if they differ.
//
// magnitude holds the unit of each statistic: the largest, the RMS, the mean and again the RMS magnitude of computed.
func measureDeviation(stored, computed numbers.List, getPrintError func(float64) float64) (measured, magnitude deviation) {
	var errorSum, squaredErrorSum, squaredStoredSum, printErrorSum, squaredPrintErrorSum float64
	var magnitudeSum, squaredMagnitudeSum float64
	for i := range computed.Len() {
		x, y := computed.Float(i), stored.Float(i)
		if !(math.Abs(y-x) <= math.MaxFloat64) {
			measured.maxError = max(measured.maxError, float64(computeFloatError(computed, stored, i)))
			continue
		}
		printError := 0.0
		if getPrintError != nil {
			printError = getPrintError(y)
		}
		excess := max(0, math.Abs(y-x)-printError)
		measured.maxError = max(measured.maxError, excess)
		squaredErrorSum += excess * excess
		errorSum += y - x
		squaredStoredSum += y * y
		printErrorSum += printError
		squaredPrintErrorSum += printError * printError
		magnitude.maxError = max(magnitude.maxError, math.Abs(x))
		magnitudeSum += math.Abs(x)
		squaredMagnitudeSum += x * x
	}
	count := float64(max(1, computed.Len()))
	magnitude.rmsError = math.Sqrt(squaredMagnitudeSum / count)
	magnitude.meanShift = magnitudeSum / count
	magnitude.rmsShift = magnitude.rmsError
	measured.rmsError = math.Sqrt(squaredErrorSum / count)
	measured.meanShift = max(0, math.Abs(errorSum)-printErrorSum) / count
	measured.rmsShift = max(0, math.Abs(math.Sqrt(squaredStoredSum/count)-magnitude.rmsShift)-math.Sqrt(squaredPrintErrorSum/count))
	return measured, magnitude
}

// describeExcess names the first statistic, other than maxError, that exceeds its tolerance, or returns "".
func (d deviation) describeExcess(tolerance deviation) string {
	const format = "%s %.3g (tolerance %.3g)"
	switch {
	case d.rmsError > tolerance.rmsError:
		return fmt.Sprintf(format, "the RMS error is", d.rmsError, tolerance.rmsError)
	case d.rmsShift > tolerance.rmsShift:
		return fmt.Sprintf(format, "the values are scaled: their RMS differs by", d.rmsShift, tolerance.rmsShift)
	case d.meanShift > tolerance.meanShift:
		return fmt.Sprintf(format, "the values are offset: their mean differs by", d.meanShift, tolerance.meanShift)
	}
	return ""
}
