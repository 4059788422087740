package inputs

import (
	"errors"
	"fmt"
	"math"
	"slices"
	"sync/atomic"

	"github.com/tflrun/tflrun/interp"
	"github.com/tflrun/tflrun/pal"
	"github.com/tflrun/tflrun/schema"
)

// Sample holds one value for each input. It can fill any number of interpreters, also concurrently.
type Sample struct {
	// Index counts from 0. Reports and messages show it as the step number.
	Index int
	// File is the sample's file, if the set has several files for one input.
	File string

	set *Set
	// values and fileNames are indexed by the set's inputs.
	values    []*lazyValue
	fileNames []string
}

// Fill resizes an interpreter's inputs if necessary, and writes the sample's values to them. It writes an input
// with feedback only while the interpreter is in its initial state.
//
// The interpreter may belong to another model with the same number of inputs, which are matched as by MatchInputs.
// If the two models are quantized differently, the interpreter gets the same real values.
func (s *Sample) Fill(it *interp.Interpreter) error {
	setIndices, err := s.set.matchInterpreterInputs(it)
	if err != nil {
		return err
	}
	values := make([]*tensorValue, len(setIndices))
	// A nil shape keeps the input's current one.
	newShapes := make([]schema.Shape, len(setIndices))
	firstResized := -1
	for i, setIndex := range setIndices {
		if s.values[setIndex] == nil || s.set.specs[setIndex].hasFeedback && !it.IsInitialState() {
			continue
		}
		if values[i], err = s.values[setIndex].load(); err != nil {
			return s.wrapError(setIndex, err)
		}
		if !slices.Equal(values[i].shape, it.Input(i).Shape()) {
			newShapes[i] = values[i].shape
			if firstResized < 0 {
				firstResized = i
			}
		}
	}
	if firstResized >= 0 {
		if err := it.Resize(newShapes...); err != nil {
			setIndex := setIndices[firstResized]
			return s.wrapError(setIndex, newResizeError(s.set.specs[setIndex], values[firstResized].shape, err))
		}
	}
	for i, setIndex := range setIndices {
		if values[i] == nil {
			continue
		}
		if err := s.set.writeValue(it.Input(i), values[i], setIndex); err != nil {
			return s.wrapError(setIndex, err)
		}
	}
	return nil
}

// wrapError adds the step number and the file of the set's input at index.
func (s *Sample) wrapError(index int, err error) error {
	if s.set.isStacked {
		err = fmt.Errorf("step %d: %w", s.Index, err)
	}
	return prefixFileName(s.fileNames[index], err)
}

func newResizeError(spec *tensorSpec, shape schema.Shape, err error) error {
	if errors.Is(err, interp.ErrInvalidModel) {
		err = errors.New(err.Error()) // The shape is invalid, not the model.
	}
	return fmt.Errorf("%v cannot be resized to %v: %w%s", spec, shape, err, spec.formatBatchHint(shape))
}

// matchInterpreterInputs returns, for each input of an interpreter, the index of the set's input that feeds it.
func (s *Set) matchInterpreterInputs(it *interp.Interpreter) ([]int, error) {
	if it.NumInputs() != len(s.specs) {
		return nil, fmt.Errorf("the models differ: one has %d inputs and the other %d", len(s.specs), it.NumInputs())
	}
	getSetName := func(i int) string { return s.specs[i].names[0] }
	getOtherName := func(i int) string { return getTensorNames(it.Input(i).Info())[0] }
	return matchByName(len(s.specs), getSetName, getOtherName), nil
}

// MatchInputs pairs the inputs of two models that have the same number of them: by name if all names agree, and
// otherwise by index. For each input in other, it returns the index of its counterpart in opened.
func MatchInputs(opened, other []interp.TensorInfo) []int {
	getOpenedName := func(i int) string { return getTensorNames(opened[i])[0] }
	getOtherName := func(i int) string { return getTensorNames(other[i])[0] }
	return matchByName(len(opened), getOpenedName, getOtherName)
}

func matchByName(inputCount int, getOpenedName, getOtherName func(index int) string) []int {
	indicesByName := make(map[string]int, inputCount)
	for i := range inputCount {
		indicesByName[getOpenedName(i)] = i
	}
	matches := make([]int, inputCount)
	for i := range matches {
		index, ok := indicesByName[getOtherName(i)]
		if !ok {
			for j := range matches {
				matches[j] = j
			}
			break
		}
		matches[i] = index
		delete(indicesByName, getOtherName(i))
	}
	return matches
}

func isSameQuantization(a, b *schema.Quantization) bool {
	return a == b || a != nil && b != nil && a.Axis == b.Axis && slices.Equal(a.Scales, b.Scales) && slices.Equal(a.ZeroPoints, b.ZeroPoints)
}

// writeValue converts v, a value of the set's input at index, to the type and quantization of tensor.
func (s *Set) writeValue(tensor *interp.Tensor, v *tensorValue, index int) error {
	tensorType := tensor.Type()
	isQuantized := tensor.Quantization() != nil
	switch {
	case tensorType == schema.String && v.elementType == schema.String:
		return tensor.SetStrings(v.decodeStrings())
	case tensorType == v.elementType && isSameQuantization(tensor.Quantization(), v.quantization):
		copy(tensor.Bytes(), v.data)
	case v.elementType == schema.String, isComplex(tensorType) != isComplex(v.elementType), !isComplex(tensorType) && !isFloat(tensorType) && !isQuantized,
		v.quantization != nil && len(v.quantization.Scales) != 1:
		return fmt.Errorf("the values of %v cannot be converted for the %v input %q", s.specs[index], tensorType, tensor.Name())
	case tensorType == schema.Float32 || tensorType == schema.Complex64:
		dequantizeValue(schema.View[float32](tensor.Bytes()), schema.Float32, v)
	case tensorType == schema.Float64 || tensorType == schema.Complex128:
		dequantizeValue(schema.View[float64](tensor.Bytes()), schema.Float64, v)
	default:
		floats := schema.View[float32](v.data)
		if v.elementType != schema.Float32 {
			floats = make([]float32, v.shape.Elements())
			dequantizeValue(floats, schema.Float32, v)
		}
		clippedCount, err := tensor.SetFloats(floats)
		if err != nil || !isQuantized {
			return err
		}
		return s.clipping[index].add(floats, clippedCount, tensor, v.image != nil)
	}
	return nil
}

// dequantizeValue casts v to outputType, the type of F, and dequantizes it if it is quantized.
func dequantizeValue[F float32 | float64](output []F, outputType schema.Type, v *tensorValue) {
	castElements(schema.BytesOf(output), outputType, v.data, v.elementType)
	if v.quantization != nil {
		params := getPerTensorParams(v.elementType, v.quantization)
		for i, x := range output {
			output[i] = F(params.DequantizeFloat64(float64(x)))
		}
	}
}

// getPerTensorParams returns the parameters of a quantization that has one scale.
func getPerTensorParams(elementType schema.Type, q *schema.Quantization) pal.QuantizationParams {
	return pal.QuantizationParams{Type: elementType, Scale: q.Scales[0], ZeroPoint: pal.Saturate32(q.ZeroPoints[0])}
}

// computeRealRange returns the real values of the smallest and the largest quantized value, under one scale.
func computeRealRange(elementType schema.Type, q *schema.Quantization) (minValue, maxValue float64) {
	qmin, qmax, _ := elementType.Range()
	params := getPerTensorParams(elementType, q)
	return params.DequantizeFloat64(float64(qmin)), params.DequantizeFloat64(float64(qmax))
}

// clippingCounter counts the float values that were quantized for one input.
type clippingCounter struct{ clippedCount, totalCount atomic.Int64 }

func (c *clippingCounter) add(floats []float32, clippedCount int, tensor *interp.Tensor, isImage bool) error {
	if clippedCount > 0 {
		nanIndex := slices.IndexFunc(floats, func(x float32) bool { return math.IsNaN(float64(x)) })
		if nanIndex >= 0 {
			return fmt.Errorf("the NaN at index %d cannot be quantized for input %q", nanIndex, tensor.Name())
		}
		// Common normalizations put white one quantization step beyond the range, which is not worth reporting.
		q := tensor.Quantization()
		if isImage && len(q.Scales) == 1 {
			minValue, maxValue := computeRealRange(tensor.Type(), q)
			tolerance := 1.5 * float64(q.Scales[0])
			if float64(slices.Min(floats)) > minValue-tolerance && float64(slices.Max(floats)) < maxValue+tolerance {
				clippedCount = 0
			}
		}
	}
	c.clippedCount.Add(int64(clippedCount))
	c.totalCount.Add(int64(len(floats)))
	return nil
}

// DescribeClipping returns a message for each input whose values, in the samples filled so far, exceeded its quantized range.
func (s *Set) DescribeClipping() (messages []string) {
	for i, spec := range s.specs {
		clippedCount := s.clipping[i].clippedCount.Load()
		if clippedCount == 0 {
			continue
		}
		message := fmt.Sprintf("%d of %d values were clipped to the range of %v", clippedCount, s.clipping[i].totalCount.Load(), spec)
		if spec.quantization != nil && len(spec.quantization.Scales) == 1 {
			minValue, maxValue := computeRealRange(spec.elementType, spec.quantization)
			message += fmt.Sprintf(", %.6g to %.6g", minValue, maxValue)
		}
		messages = append(messages, message)
	}
	return messages
}
