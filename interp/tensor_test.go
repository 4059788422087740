package interp_test

import (
	"fmt"
	"math"
	"slices"
	"testing"

	"github.com/tflrun/tflrun/interp"
	"github.com/tflrun/tflrun/schema"
)

func newInputTensor(t *testing.T, elementType schema.Type, q *schema.Quantization, shape schema.Shape, options ...interp.Option) *interp.Tensor {
	g := &graphBuilder{}
	g.Tensors = []*schema.Tensor{{Name: "x", Type: elementType, Shape: shape, Quantization: q}}
	g.Inputs = []int{0}
	return newTestInterpreter(t, buildModel(g), options...).Input(0)
}

func TestDataChecksTheType(t *testing.T) {
	type sample int8
	tensor := newInputTensor(t, schema.Int8, nil, schema.Shape{3})
	must(interp.Data[sample](tensor))[2] = -1
	if !slices.Equal(tensor.Bytes(), []byte{0, 0, 255}) {
		t.Errorf("the bytes are %v", tensor.Bytes())
	}
	_, err := interp.Data[uint8](tensor)
	checkError(t, err, nil, `"x" is int8, not uint8`)
}

func TestFloats(t *testing.T) {
	nan, inf := float32(math.NaN()), float32(math.Inf(1))
	values := []float32{0.25, -0.25, 0.74, 58.5, 58.75, -69, -69.25, nan, inf, -1e30}
	newQuantization := func(scale float32, zeroPoint int64) *schema.Quantization {
		return &schema.Quantization{Scales: []float32{scale}, ZeroPoints: []int64{zeroPoint}}
	}
	for _, test := range []struct {
		elementType  schema.Type
		q            *schema.Quantization
		expected     string
		clippedCount int
	}{
		{schema.Int8, newQuantization(0.5, 10), "[0.5 -0.5 0.5 58.5 58.5 -69 -69 0 58.5 -69]", 5},
		{schema.Uint8, newQuantization(0.5, 255), "[0 -0.5 0 0 0 -69 -69.5 0 0 -127.5]", 7},
		{schema.Uint8, nil, "[0 0 1 59 59 0 0 0 255 0]", 5},
		{schema.Int16, newQuantization(0.5, 0), "[0.5 -0.5 0.5 58.5 59 -69 -69.5 0 16383.5 -16384]", 3},
		{schema.Int64, nil, "[0 0 1 59 59 -69 -69 0 9.223372e+18 -9.223372e+18]", 3},
		{schema.Int8, &schema.Quantization{Scales: []float32{0.25, 1}, ZeroPoints: []int64{0, 0}, Axis: 1}, "[0.25 0 0.75 59 31.75 -69 -32 0 31.75 -128]", 5},
		{schema.Float16, nil, "[0.25 -0.25 0.7402344 58.5 58.75 -69 -69.25 NaN +Inf -Inf]", 0},
		{schema.Float32, nil, fmt.Sprint(values), 0},
		{schema.Bool, nil, "[1 1 1 1 1 1 1 1 1 1]", 0},
	} {
		for _, isa := range interp.ISAs() {
			tensor := newInputTensor(t, test.elementType, test.q, schema.Shape{5, 2}, interp.WithISA(isa))
			clippedCount, actual := must(tensor.SetFloats(values)), must(tensor.Floats(nil))
			if fmt.Sprint(actual) != test.expected || clippedCount != test.clippedCount {
				t.Errorf("%v on %s: result is %v with %d clipped, expected %s with %d", test.elementType, isa, actual, clippedCount, test.expected, test.clippedCount)
			}
			if testing.AllocsPerRun(10, func() { must(tensor.SetFloats(values)); must(tensor.Floats(actual)) }) != 0 {
				t.Errorf("%v: SetFloats or Floats allocates", test.elementType)
			}
		}
	}
	_, err := newInputTensor(t, schema.Int8, nil, schema.Shape{3}).SetFloats(values)
	checkError(t, err, nil, "takes 3 values, not 10")
	_, err = newInputTensor(t, schema.Complex64, nil, nil).Floats(nil)
	checkError(t, err, interp.ErrUnsupported, "complex64")
}
