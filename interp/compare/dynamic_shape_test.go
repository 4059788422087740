package compare_test

import (
	"slices"
	"testing"

	"github.com/tflrun/tflrun/internal/testfiles"
	"github.com/tflrun/tflrun/schema"
)

// newBoxFilterModel returns a model that sums each 3x3 window of its input, without padding. If isQuantized is set, it
// rounds the sums to int8. If size is 1, the height and the width are dynamic; otherwise they equal size.
func newBoxFilterModel(size int, isQuantized bool) *schema.Model {
	newImage := func(size int, isDynamic bool) schema.Tensor {
		tensor := schema.Tensor{Type: schema.Float32, Shape: schema.Shape{1, size, size, 1}}
		if isDynamic {
			tensor.ShapeSignature = schema.Shape{1, -1, -1, 1}
		}
		return tensor
	}
	var builder testfiles.GraphBuilder
	input := builder.AddTensor(newImage(size, size == 1))
	weights := builder.AddTensor(schema.Tensor{Shape: schema.Shape{1, 3, 3, 1}, Data: schema.BytesOf(slices.Repeat([]float32{1}, 9))})
	bias := builder.AddTensor(schema.Tensor{Shape: schema.Shape{1}, Data: schema.BytesOf([]float32{0})})
	output := newImage(max(size-2, 1), size == 1)
	options := &schema.Conv2DOptions{Padding: schema.PaddingValid, StrideW: 1, StrideH: 1, DilationW: 1, DilationH: 1}
	sums := builder.AddOperator(schema.OpConv2D, options, output, input, weights, bias)
	if isQuantized {
		output.Type = schema.Int8
		output.Quantization = testfiles.NewQuantization(1, 0)
		builder.AddOperator(schema.OpQuantize, nil, output, sums)
	}
	return builder.Model()
}

// A file stores a dynamic dimension as 1, which an unpadded 3x3 convolution rejects.
func TestDynamicDimensionsTakeSampleShape(t *testing.T) {
	// Each of the 4x4 sums is 2.25, which rounds to 2.
	input := testfiles.WriteNPY(t, "x.npy", schema.Shape{1, 6, 6, 1}, slices.Repeat([]float32{0.25}, 36))
	for name, models := range map[string][2]*schema.Model{
		"dequantized reference": {newBoxFilterModel(1, true), nil},
		"both dynamic":          {newBoxFilterModel(1, true), newBoxFilterModel(1, false)},
		"static candidate":      {newBoxFilterModel(6, true), newBoxFilterModel(1, false)},
		"static reference":      {newBoxFilterModel(1, true), newBoxFilterModel(6, false)},
	} {
		t.Run(name, func(t *testing.T) {
			report := compareModels(t, models[0], models[1], input)
			output := report.Outputs[0]
			if output.ValueCount != 16 || len(report.Layers) != 2 || output.LocalError == nil {
				t.Fatalf("%d values, %d layers and the local error %v, expected 16, 2 and not nil", output.ValueCount, len(report.Layers), output.LocalError)
			}
			assertNear(t, "MAE", output.MAE, 0.25, 0)
			assertNear(t, "OwnMSE", output.OwnMSE, 0.0625, 0)
		})
	}
}
