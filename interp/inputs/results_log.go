package inputs

import (
	"errors"
	"fmt"
	"io"
	"slices"

	"github.com/tflrun/tflrun/internal/option"
	"github.com/tflrun/tflrun/interp/internal/devicelog"
	"github.com/tflrun/tflrun/schema"
)

// LogOptions selects the reading of a text file of results that has several. Only ReadResults uses it.
type LogOptions struct {
	// Base is the base of the numbers: 8, 10 or 16.
	Base int
	// Prefix selects the lines that contain this text. The values follow it.
	Prefix string
	// ValuesPerStep is how many leading values of each step were printed.
	ValuesPerStep int
}

func (o LogOptions) validate() error {
	if !slices.Contains([]int{0, 8, 10, 16}, o.Base) {
		return fmt.Errorf("%v must be 8, 10 or 16, not %d", option.DumpBase, o.Base)
	}
	if o.ValuesPerStep < 0 {
		return fmt.Errorf("%v must be positive, not %d", option.DumpValues, o.ValuesPerStep)
	}
	return nil
}

// addLog appends the samples in the text file f, of which there are at most maxSampleCount, to the tensor at index.
func (r *resultReader) addLog(index int, f inputFile, maxSampleCount int) error {
	spec, result := r.specs[index], r.results[index]
	if isComplex(spec.elementType) {
		return fmt.Errorf("text cannot hold the values of %v", spec)
	}
	var hasHeader *bool
	if r.options.Header != "" {
		hasHeader = new(r.options.Header == HeaderYes)
	}
	values, err := devicelog.Read(f.open, devicelog.Options{
		Type:          spec.elementType,
		ElementCount:  max(1, spec.shape.Elements()),
		StepCount:     maxSampleCount,
		Base:          r.options.Log.Base,
		Prefix:        r.options.Log.Prefix,
		ValuesPerStep: r.options.Log.ValuesPerStep,
		IsSpreadsheet: slices.Contains([]string{".csv", ".tsv"}, getExtension(f.name)),
		HasHeader:     hasHeader,
		MaxBytes:      r.options.MaxBytes,
	})
	switch {
	case spec.shape.Elements() == 0 && errors.Is(err, devicelog.ErrNoValues):
		// An empty tensor prints as blank lines.
		values = &devicelog.Values{Type: spec.elementType, ElementCounts: []int{0}}
	case err != nil:
		return err
	case spec.shape.Elements() == 0:
		return fmt.Errorf("the file has values, but %v is empty", spec)
	}
	fileType := values.Type
	if opposite, ok := oppositeByteTypes[fileType]; ok && r.options.Integers == IntegersShift {
		fileType = opposite
	}
	if r.options.Integers == "" && mayBeDequantized(values, spec) {
		return fmt.Errorf("the floats are all integers, so they may be quantized or dequantized values; set %s or %s",
			option.Integers.WithValue(IntegersStored), option.Integers.WithValue(IntegersReal))
	}
	convert, err := spec.newConverter(fileType, r.options.Integers)
	if err != nil {
		return err
	}
	if values.Description != "" {
		r.addNote("%s: %s", f.name, values.Description)
	}
	result.Text = result.Text || values.IsDecimal
	result.precision.Resolution = minPositive(result.precision.Resolution, values.Precision.Resolution)
	result.precision.SignificantDigitCount = max(result.precision.SignificantDigitCount, values.Precision.SignificantDigitCount)
	result.ElementCounts = append(result.ElementCounts, values.ElementCounts...)
	newReader := func(io.Reader) (valueReader, error) {
		data, elementCounts := values.Data, values.ElementCounts
		return func() (*lazyValue, error) {
			v, err := newTensorValue(fileType, spec.shape)
			if err != nil {
				return nil, err
			}
			data = data[copy(v.data, data[:elementCounts[0]*fileType.Size()]):]
			elementCounts = elementCounts[1:]
			return convert.applyLazily(v), nil
		}, nil
	}
	r.addSource(index, source{file: f.file, sampleLayout: newStackedLayout(spec.shape, len(values.ElementCounts)), newReader: newReader}, f)
	return nil
}

// minPositive returns the smaller argument, ignoring one that is 0.
func minPositive(a, b float64) float64 {
	if a == 0 || b == 0 {
		return max(a, b)
	}
	return min(a, b)
}

// mayBeDequantized reports whether values, which were printed as floats and are all integers, could also be the real
// values of a quantized tensor. A saturated softmax, printed as 0.00 and 1.00, is such a case.
func mayBeDequantized(values *devicelog.Values, spec *tensorSpec) bool {
	q := spec.quantization
	if values.Type != schema.Int64 || values.Precision.Resolution == 0 || q == nil || len(q.Scales) != 1 || q.Scales[0] == 1 && q.ZeroPoints[0] == 0 {
		return false
	}
	minValue, maxValue := computeRealRange(spec.elementType, q)
	integers := schema.View[int64](values.Data)
	return float64(slices.Min(integers)) >= minValue-0.5 && float64(slices.Max(integers)) <= maxValue+0.5
}
