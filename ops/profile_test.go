package ops

import (
	"math"
	"slices"
	"testing"

	"github.com/tflrun/tflrun/pal"
	"github.com/tflrun/tflrun/schema"
)

func TestPadValueOfAnotherScale(t *testing.T) {
	input := withScale(newVector[int16](schema.Int16, 5, 6), 0.5, 0)
	paddings := newConstantInts(1, 0)
	paddings.Shape = schema.Shape{1, 2}
	value := withScale(newVector[int16](schema.Int16, 9), 0.25, 0)
	for _, profile := range pal.Profiles() {
		call := newKernelCall(PadV2, nil, input, paddings, value).withOutputQuantization(input)
		call.numerics = profile
		outputs, err := call.run()
		if (err == nil) != profile.IsMicro {
			t.Errorf("%s: the error is %v, but exactly TFLite Micro accepts the model", profile.Name, err)
		}
		if err == nil && !slices.Equal(schema.View[int16](outputs[0]), []int16{9, 5, 6}) {
			t.Errorf("%s: the output is %v, expected [9 5 6]", profile.Name, schema.View[int16](outputs[0]))
		}
	}
}

// The largest difference between logits, 65535, is multiplied by 6553.5 times the scale, and passes 2^31 at a scale of 5.
func TestInt16SoftmaxReportsOverflow(t *testing.T) {
	logits := newVector[int16](schema.Int16, math.MinInt16, math.MaxInt16)
	for _, profile := range pal.Profiles() {
		for scale, expected := range map[float32]bool{0.001: false, 4.99: false, 5.01: true, 30: true, 1e30: true} {
			call := newKernelCall(Softmax, &schema.SoftmaxOptions{Beta: 1}, withScale(logits, scale, 0))
			call = call.withOutputQuantization(withScale(logits, 0x1p-15, 0))
			call.numerics = profile
			outputs, err := call.run()
			if err != nil {
				t.Fatal(err)
			}
			if overflow := call.node.Traits.Overflow; (overflow != "") != expected {
				t.Errorf("%s, scale %g: Overflow is %q, expected an overflow: %t", profile.Name, scale, overflow, expected)
			}
			if probabilities := schema.View[int16](outputs[0]); !expected && probabilities[0] > 2 {
				t.Errorf("%s, scale %g: the outputs %v wrapped around", profile.Name, scale, probabilities)
			}
		}
	}
}
