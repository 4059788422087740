package golden_test

import (
	"errors"
	"slices"
	"testing"

	"github.com/tflrun/tflrun/internal/testfiles"
	"github.com/tflrun/tflrun/internal/testfiles/shared"
	"github.com/tflrun/tflrun/interp"
	"github.com/tflrun/tflrun/interp/golden"
	"github.com/tflrun/tflrun/schema"
)

// A file stores a dynamic dimension as 1, which an unpadded 3x3 convolution rejects.
func TestDynamicDimensionsTakeInputShape(t *testing.T) {
	image := schema.Tensor{Type: schema.Float32, Shape: schema.Shape{1, 1, 1, 1}, ShapeSignature: schema.Shape{1, -1, -1, 1}}
	var builder testfiles.GraphBuilder
	input := builder.AddTensor(image)
	weights := builder.AddTensor(schema.Tensor{Shape: schema.Shape{1, 3, 3, 1}, Data: schema.BytesOf(slices.Repeat([]float32{1}, 9))})
	bias := builder.AddTensor(schema.Tensor{Shape: schema.Shape{1}, Data: schema.BytesOf([]float32{0})})
	options := &schema.Conv2DOptions{Padding: schema.PaddingValid, StrideW: 1, StrideH: 1, DilationW: 1, DilationH: 1}
	builder.AddOperator(schema.OpConv2D, options, image, input, weights, bias)
	c := newCaseFromFiles(t, builder.Model(), testfiles.WriteNPY(t, "x.npy", schema.Shape{1, 4, 5, 1}, slices.Repeat([]float32{2}, 20)))
	dir := t.TempDir()
	must(c.Record(t.Context(), dir, golden.Recording{Layers: true, ExtractOperators: []int{0}}))
	expected := testfiles.EncodeNPY(t, schema.Shape{1, 1, 2, 3, 1}, slices.Repeat([]float32{18}, 6))
	files := readTree(dir)
	for _, name := range []string{"reference/output_0.npy", "reference/operator_0/reference/output_0.npy"} {
		if files[name] != string(expected) {
			t.Errorf("%s is not a 2x3 image of the value 18", name)
		}
	}
	golden.Test(t, dir)

	// Random inputs have the stored shape, so they cannot resolve the dynamic dimensions.
	randomCase := newRandomCase(t, c.Model, 1, 0)
	if _, err := randomCase.Record(t.Context(), t.TempDir(), golden.Recording{}); !errors.Is(err, interp.ErrResizeRequired) {
		t.Errorf("error is %v, expected ErrResizeRequired", err)
	}
}

func TestDynamicConvolutionMatchesLiteRT(t *testing.T) {
	golden.Test(t, shared.Path(t, "cases", "models", "dynamic_valid_conv"))
}
