package golden

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"

	"github.com/tflrun/tflrun/internal/numbers"
	"github.com/tflrun/tflrun/internal/text"
	"github.com/tflrun/tflrun/schema"
	"github.com/tflrun/tflrun/schema/npy"
)

// Difference describes how a tensor that tflrun computed differs from the stored one.
//
// Messages call the side under test "actual" and the other "expected". A case tests tflrun, whereas the files that
// ReadResults reads test the runtime that wrote them.
type Difference struct {
	// Output is the tensor's position among the model's outputs, or nil for a layer.
	Output *int `json:"output,omitempty"`
	// Tensor and Name are the tensor's index and name.
	Tensor int    `json:"tensor"`
	Name   string `json:"name"`
	// Operator is the index of the operator that produces the tensor, or -1.
	Operator     int    `json:"operator"`
	OperatorName string `json:"operator_name"`
	// Step is the first step that differs. StepCount is the number of differing steps that the counts below cover.
	Step      int `json:"step"`
	StepCount int `json:"steps"`
	// Reason is set if no single value explains the failure: a checksum, shape, type or statistic of the tensor differs.
	Reason string `json:"reason,omitempty"`
	// MismatchCount of the ValueCount values exceed their tolerance. MaxError is the largest error of those, and Tolerance
	// applies to the first.
	MismatchCount int64         `json:"count"`
	ValueCount    int64         `json:"total"`
	MaxError      AbsoluteError `json:"largest"`
	Tolerance     AbsoluteError `json:"allowed"`
	// Coordinates locates the first mismatch, whose values are Computed and Stored.
	Coordinates []int  `json:"at,omitempty"`
	Computed    string `json:"computed,omitempty"`
	Stored      string `json:"stored,omitempty"`
	// Close marks a small difference downstream of a QUANTIZE operator whose float input is inexact.
	Close bool `json:"close,omitempty"`

	// isStoredUnderTest reports that Stored is the actual value, and Computed the expected one.
	isStoredUnderTest bool
}

// orderActualFirst returns the value under test, and then the value that it should have.
func orderActualFirst[T any](computed, stored T, isStoredUnderTest bool) (actual, expected T) {
	if isStoredUnderTest {
		return stored, computed
	}
	return computed, stored
}

// AbsoluteError is the absolute difference of two values. It is infinite if exactly one of them is NaN or infinite.
type AbsoluteError float64

// MarshalJSON encodes an infinite error as the string "Infinity".
func (e AbsoluteError) MarshalJSON() ([]byte, error) {
	if math.IsInf(float64(e), 0) {
		return []byte(`"Infinity"`), nil
	}
	return json.Marshal(float64(e))
}

// String names the tensor and describes the difference in one line, with control characters escaped.
func (d *Difference) String() string {
	operator := fmt.Sprintf("operator %d (%s)", d.Operator, text.EscapeNonPrintable(d.OperatorName))
	location := fmt.Sprintf("%s, tensor %d %q", operator, d.Tensor, d.Name)
	if d.Output != nil {
		location = fmt.Sprintf("output %d %q", *d.Output, d.Name)
		if d.Operator >= 0 {
			location += ", from " + operator
		}
	}
	if d.StepCount > 1 {
		return fmt.Sprintf("%s, in %d steps from step %d: %s", location, d.StepCount, d.Step, d.describeMismatch())
	}
	return fmt.Sprintf("%s, step %d: %s", location, d.Step, d.describeMismatch())
}

func (d *Difference) describeMismatch() string {
	if d.Reason != "" {
		return d.Reason
	}
	var message strings.Builder
	fmt.Fprintf(&message, "%d of %d values differ, by up to %.6g", d.MismatchCount, d.ValueCount, d.MaxError)
	if d.Tolerance > 0 {
		fmt.Fprintf(&message, " (tolerance %.3g)", d.Tolerance)
	}
	return message.String() + "; first " + d.DescribeFirstMismatch()
}

// DescribeFirstMismatch returns the coordinates, the actual and the expected value of the first mismatch, or Reason.
func (d *Difference) DescribeFirstMismatch() string {
	if d.Reason != "" {
		return d.Reason
	}
	actual, expected := orderActualFirst(d.Computed, d.Stored, d.isStoredUnderTest)
	return fmt.Sprintf("at %v: actual %s, expected %s", schema.Shape(d.Coordinates), actual, expected)
}

// merge accumulates the difference of a later step into d.
func (d *Difference) merge(later *Difference) {
	d.StepCount++
	d.MismatchCount += later.MismatchCount
	d.ValueCount += later.ValueCount
	d.MaxError = max(d.MaxError, later.MaxError)
	d.Close = d.Close && later.Close
}

// Compare returns an error that describes how actual differs from expected, or nil if they agree. Integers must be
// equal. Floats may differ by tolerance times the largest finite magnitude in expected.
func Compare(actual, expected npy.Array, tolerance float64) error {
	difference := compareArrays(actual, expected, tolerances{floatRelative: tolerance}, false)
	if difference == nil {
		return nil
	}
	return errors.New(difference.describeMismatch())
}

// tolerances are the errors that compareArrays accepts.
type tolerances struct {
	// floatRelative is relative to the largest finite magnitude in the stored array, or to minMagnitude if that is larger.
	floatRelative, minMagnitude float64
	// getAbsoluteTolerance returns the tolerance of the float at a flat index. It replaces floatRelative, unless it is nil.
	getAbsoluteTolerance func(index int) float64
	integerAbsolute      uint64
	// getPrintError returns the further error that printing may have caused in a stored float. It may be nil.
	getPrintError func(stored float64) float64
	// ignoreFloatType allows the stored array to have a different type if the computed array is of floats.
	ignoreFloatType bool
}

// compareArrays returns nil if the arrays agree within the allowed tolerances. Their data may end before their shape.
func compareArrays(computed, stored npy.Array, allowed tolerances, isStoredUnderTest bool) *Difference {
	if computed.Type == schema.String && stored.Type == schema.String && slices.Equal(computed.Shape, stored.Shape) {
		return compareStrings(computed, stored, isStoredUnderTest)
	}
	computedValues := numbers.NewList(computed.Type, computed.Data)
	storedValues := numbers.NewList(stored.Type, stored.Data)
	typesMatch := computed.Type == stored.Type || allowed.ignoreFloatType && computedValues.IsFloat() && stored.Type != schema.String
	if !typesMatch || !slices.Equal(computed.Shape, stored.Shape) || computedValues.Len() != storedValues.Len() {
		actual, expected := orderActualFirst(computed, stored, isStoredUnderTest)
		reason := fmt.Sprintf("actual %v%v, expected %v%v", actual.Type, actual.Shape, expected.Type, expected.Shape)
		return &Difference{StepCount: 1, Reason: reason}
	}
	if computed.Type == stored.Type && bytes.Equal(computed.Data, stored.Data) {
		return nil
	}
	difference := &Difference{StepCount: 1, ValueCount: int64(computedValues.Len()), isStoredUnderTest: isStoredUnderTest}
	computeError := computeFloatError
	switch {
	case !computedValues.IsFloat():
		computeError = computeIntegerError
		allowed.getPrintError = nil
		if computed.Type != schema.Bool {
			difference.Tolerance = AbsoluteError(allowed.integerAbsolute)
		}
	default:
		magnitude := max(findMaxMagnitude(storedValues, 0), allowed.minMagnitude)
		difference.Tolerance = AbsoluteError(min(allowed.floatRelative*magnitude, math.MaxFloat64))
	}
	baseTolerance := difference.Tolerance
	for i := range computedValues.Len() {
		absoluteError := computeError(computedValues, storedValues, i)
		tolerance := baseTolerance
		if allowed.getAbsoluteTolerance != nil {
			tolerance = AbsoluteError(allowed.getAbsoluteTolerance(i))
		}
		if absoluteError > tolerance && allowed.getPrintError != nil {
			tolerance += AbsoluteError(allowed.getPrintError(storedValues.Float(i)))
		}
		if absoluteError <= tolerance {
			continue
		}
		if difference.MismatchCount == 0 {
			valuesPerElement := computedValues.Len() * computed.Type.Size() / len(computed.Data) // 2 for complex types
			difference.Coordinates = unravelIndex(computed.Shape, i/valuesPerElement)
			difference.Computed = string(computedValues.Append(nil, i, appendFloat))
			difference.Stored = string(storedValues.Append(nil, i, appendFloat))
			difference.Tolerance = tolerance
		}
		difference.MismatchCount++
		difference.MaxError = max(difference.MaxError, absoluteError)
	}
	if difference.MismatchCount == 0 {
		return nil
	}
	return difference
}

func appendFloat(buffer []byte, value float64, bitSize int) []byte {
	return strconv.AppendFloat(buffer, value, 'g', -1, bitSize)
}

// computeIntegerError subtracts before converting to float64, so that 64-bit integers that differ by 1 have an error of 1.
func computeIntegerError(actual, expected numbers.List, index int) AbsoluteError {
	x, y := actual.Integer(index), expected.Integer(index)
	if actual.Type == schema.Uint64 {
		// Inverting the sign bit maps unsigned order to signed order.
		x ^= math.MinInt64
		y ^= math.MinInt64
	}
	return AbsoluteError(uint64(max(x, y)) - uint64(min(x, y)))
}

// computeFloatError treats two NaNs as equal. If actual is float32, it rounds the expected value to float32 first.
func computeFloatError(actual, expected numbers.List, index int) AbsoluteError {
	x, y := actual.Float(index), expected.Float(index)
	if actual.Type == schema.Float32 && math.Abs(y) <= math.MaxFloat32 {
		y = float64(float32(y))
	}
	switch {
	case x == y || math.IsNaN(x) && math.IsNaN(y):
		return 0
	case math.IsNaN(x) || math.IsNaN(y):
		return AbsoluteError(math.Inf(1))
	}
	return AbsoluteError(math.Abs(x - y))
}

// findMaxMagnitude returns the largest finite |value - zeroPoint|.
func findMaxMagnitude(values numbers.List, zeroPoint float64) float64 {
	maxMagnitude := 0.0
	for i := range values.Len() {
		magnitude := math.Abs(values.Float(i) - zeroPoint)
		if magnitude <= math.MaxFloat64 {
			maxMagnitude = max(maxMagnitude, magnitude)
		}
	}
	return maxMagnitude
}

// unravelIndex converts a row-major flat index into coordinates.
func unravelIndex(shape schema.Shape, flatIndex int) []int {
	coordinates := make([]int, len(shape))
	for axis, size := range slices.Backward(shape) {
		coordinates[axis] = flatIndex % size
		flatIndex /= size
	}
	return coordinates
}
