package ops_test

import (
	"math"
	"strings"
	"testing"

	"github.com/tflrun/tflrun/schema"
)

// newMediaPipeCall gives every operand the type float32, and states no shape for the output.
func newMediaPipeCall(name string, options []int32, shapes ...[]int) modelCall {
	c := newLinearCall(schema.OpCustom, customOptions{name, schema.BytesOf(options)}, schema.Float32)
	for _, shape := range shapes {
		c.inputs = append(c.inputs, newZeroTensor(schema.Float32, shape...))
	}
	return c
}

func TestTransposeBiasInfersItsShape(t *testing.T) {
	for padding, expected := range map[int32][]float32{1: {11, 12, 113, 210}, 2: {11, 12, 113, 210, 310}} {
		c := newMediaPipeCall("Convolution2DTransposeBias", []int32{padding, 2, 1})
		c.inputs = []schema.Tensor{
			newTensor("", schema.Float32, 0, []float32{1, 100}, 1, 1, 2, 1),
			newTensor("weights", schema.Float32, 0, []float32{1, 2, 3}, 1, 1, 3, 1),
			newTensor("bias", schema.Float32, 0, []float32{10}, 1),
		}
		assertOutput(t, c, expected)
	}
}

func TestMediaPipeOperatorsRejectInvalidInput(t *testing.T) {
	const conv, unpool, huge = "Convolution2DTransposeBias", "MaxUnpooling2D", math.MaxInt32
	featureMap, filters, bias := []int{1, 4, 4, 2}, []int{3, 2, 2, 2}, []int{3}
	for _, c := range []struct {
		call     modelCall
		expected string
	}{
		{newMediaPipeCall(conv, []int32{1, 2}, featureMap, filters, bias), "need 12"},
		{newMediaPipeCall(conv, []int32{0, 2, 2}, featureMap, filters, bias), "padding 0"},
		{newMediaPipeCall(conv, []int32{1, 0, 2}, featureMap, filters, bias), "stride 0"},
		{newMediaPipeCall(conv, []int32{1, huge, 2}, featureMap, filters, bias), "cannot upsample"},
		{newMediaPipeCall(conv, []int32{1, 2, 2}, featureMap, bias, bias), "needs 4 dimensions"},
		{newMediaPipeCall(conv, []int32{1, 2, 2}, featureMap, []int{3, 2, 2, 5}, bias), "do not fit the channels"},
		{newMediaPipeCall(unpool, []int32{2, 2, 2, 3, 2, 0}, featureMap, featureMap), "must equal the window"},
		{newMediaPipeCall(unpool, []int32{2, 2, 2, 2, 2, 1}, featureMap, featureMap), "no activation"},
		{newMediaPipeCall(unpool, []int32{2, -1, 2, -1, 2, 0}, featureMap, featureMap), "stride -1"},
		{newMediaPipeCall(unpool, []int32{2, 2, 2, 2, 2, 0}, featureMap, filters), "but the values have"},
	} {
		if _, err := c.call.run(t); err == nil || !strings.Contains(err.Error(), c.expected) {
			t.Errorf("the error is %v, expected one with %q", err, c.expected)
		}
	}
}
