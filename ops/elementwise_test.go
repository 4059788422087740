package ops

import (
	"math"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/tflrun/tflrun/pal"
	"github.com/tflrun/tflrun/schema"
)

// withOutputQuantization gives the call's outputs the quantization of a tensor.
func (c *kernelCall) withOutputQuantization(t schema.Tensor) *kernelCall {
	op := *c.op
	prepare := op.Prepare
	op.Prepare = func(n *Node) (Eval, error) {
		n.Op.Code, n.Outputs[0].Quantization = op.Code, t.Quantization
		return prepare(n)
	}
	c.op = &op
	return c
}

func newElementwiseCall(op *Operator, options any, inputs ...schema.Tensor) *kernelCall {
	return newKernelCall(op, options, inputs...).withOutputQuantization(inputs[op.TypedInput])
}

func TestElementwiseRejectsInvalidInput(t *testing.T) {
	ints, floats := newVector[int32](schema.Int32, 4, 0, -1), newVector[float32](schema.Float32, 1, 2, 3)
	bytes, int16s := withScale(newVector[int8](schema.Int8, 4, 5, 6), 0.5, 5), withScale(newVector[int16](schema.Int16, 1, -1, 0), 0.5, 0)
	bools := newVector(schema.Bool, true, false)
	for _, c := range []struct {
		call     *kernelCall
		expected string
	}{
		{newElementwiseCall(Div, nil, ints, ints), "division by zero"},
		{newElementwiseCall(Div, nil, ints, asConstant(newVector[int32](schema.Int32, 0))), "division by zero"},
		{newElementwiseCall(Div, nil, bytes, bytes), "division by zero"},
		{newElementwiseCall(Div, nil, int16s, int16s), "division by zero"},
		{newElementwiseCall(FloorDiv, nil, ints, ints), "division by zero"},
		{newElementwiseCall(FloorMod, nil, newInputInts(1, 2), newInputInts(0)), "division by zero"},
		{newElementwiseCall(Pow, nil, ints, ints), "holds a negative value"},
		{newElementwiseCall(Sqrt, nil, bytes), "no square root"},
		{newElementwiseCall(Rsqrt, nil, int16s), "no square root"},
		{newElementwiseCall(Add, nil, floats, newVector[float32](schema.Float32, 1, 2)), "cannot be broadcast"},
		{newElementwiseCall(Add, nil, floats, ints), "is int32"},
		{newElementwiseCall(Add, nil, newSequenceTensor(3), newSequenceTensor(3)), "no quantization parameters"},
		{newElementwiseCall(Add, &schema.AddOptions{Activation: schema.ActivationTanh}, floats, floats), "fused activation"},
		{newElementwiseCall(Mul, nil, bytes, withScale(bytes, 0, 0)), "not finite and positive"},
		{newElementwiseCall(Mul, nil, bytes, withScale(bytes, 1, 200)), "does not fit int8"},
		{newElementwiseCall(Mul, nil, floats, floats).withOutputTypes(schema.Int8), "is int8"},
		{newElementwiseCall(AddN, nil, floats, newVector[float32](schema.Float32, 1)), "has the shape [1]"},
		{newElementwiseCall(AddN, nil, bytes, withScale(bytes, 1, 0)), "same scale"},
		{newElementwiseCall(Less, nil, floats, floats), "type float32 is not supported"},
		{newElementwiseCall(Select, nil, bools, floats, floats), "cannot choose"},
		{newElementwiseCall(SelectV2, nil, ints, floats, floats), "type int32 is not supported"},
		{newElementwiseCall(Logistic, nil, int16s), "1/32768"},
		{newElementwiseCall(LeakyRelu, &schema.LeakyReluOptions{Alpha: float32(math.NaN())}, floats), "not finite"},
		{newElementwiseCall(Quantize, nil, floats).withOutputTypes(schema.Int8), "no quantization parameters"},
		{newElementwiseCall(Dequantize, nil, bytes), "type int8 is not supported"},
		{newElementwiseCall(FakeQuant, &schema.FakeQuantOptions{Min: 1, Max: 1, NumBits: 8}, floats), "min < max"},
		{newElementwiseCall(Cast, nil, floats).withOutputTypes(schema.String), "type string is not supported"},
	} {
		if _, err := c.call.run(); err == nil || !strings.Contains(err.Error(), c.expected) {
			t.Errorf("%s gave the error %v, expected one with %q", c.call.op.Name(), err, c.expected)
		}
	}
}

func TestElementwiseEdgeValues(t *testing.T) {
	nan, infinity := float32(math.NaN()), float32(math.Inf(1))
	extremes := newVector(schema.Float32, nan, infinity, -infinity, 3e9, -1.9)
	bytes := withScale(newVector[int8](schema.Int8, 5, -128, 9), 0.5, 5)
	blocks := newVector[byte](schema.Int4, 0x21, 0xf7)
	blocks.Shape, blocks.Quantization = schema.Shape{1, 4}, &schema.Quantization{Blocks: &schema.BlockwiseQuantization{Size: 2}}
	blockScales := newVector(schema.Float16, pal.ToFloat16(0.5), pal.ToFloat16(4))
	blockwise := *Dequantize
	blockwise.Prepare = func(n *Node) (Eval, error) {
		n.Inputs[0].BlockScales = &blockScales
		return Dequantize.Prepare(n)
	}
	for _, c := range []struct {
		call     *kernelCall
		expected []byte
	}{
		{newElementwiseCall(Cast, nil, extremes).withOutputTypes(schema.Int32), schema.BytesOf([]int32{0, math.MaxInt32, math.MinInt32, math.MaxInt32, -1})},
		{newElementwiseCall(Cast, nil, extremes).withOutputTypes(schema.Uint8), []byte{0, 255, 0, 255, 0}},
		{newKernelCall(Quantize, nil, extremes).withOutputQuantization(bytes).withOutputTypes(schema.Int8), schema.BytesOf([]int8{-128, 127, -128, 127, 1})},
		{newElementwiseCall(Div, nil, newVector[int32](schema.Int32, math.MinInt32, -7), newVector[int32](schema.Int32, -1, 2)), schema.BytesOf([]int32{math.MinInt32, -3})},
		{newElementwiseCall(Div, nil, bytes, withScale(newVector[int8](schema.Int8, 100), 1, 0)), schema.BytesOf([]int8{5, 4, 5})},
		{newElementwiseCall(Neg, nil, bytes), schema.BytesOf([]int8{5, 127, 1})},
		{newElementwiseCall(AddN, nil, bytes, bytes, bytes), schema.BytesOf([]int8{5, -128, 17})},
		{newElementwiseCall(Sub, nil, asConstant(withScale(newVector[int8](schema.Int8, 7), 0.5, 5)), bytes), schema.BytesOf([]int8{7, 127, 3})},
		{newElementwiseCall(Pow, nil, newVector[float32](schema.Float32, -2, 3), asConstant(newVector[float32](schema.Float32, 3))), schema.BytesOf([]float32{-8, 27})},
		{newKernelCall(&blockwise, nil, blocks).withOutputTypes(schema.Float32), schema.BytesOf([]float32{0.5, 1, 28, -4})},
	} {
		if actual, err := c.call.run(); err != nil || !slices.Equal(actual[0], c.expected) {
			t.Errorf("%s gave %v (error %v), expected %v", c.call.op.Name(), actual, err, c.expected)
		}
	}
}

func TestElementwiseTraits(t *testing.T) {
	floats, bytes := newVector[float32](schema.Float32, -4, 1, 4), withScale(newVector[int8](schema.Int8, 1, 2, 3), 0.5, 0)
	one := asConstant(withScale(newVector[int8](schema.Int8, 2), 0.5, 0))
	for _, c := range []struct {
		call     *kernelCall
		expected func(traits Traits) bool
	}{
		{newElementwiseCall(Relu6, nil, floats), func(t Traits) bool { return *t.Clamp == pal.Interval{Max: 6} }},
		{newElementwiseCall(Add, nil, bytes, one), func(t Traits) bool { return t.LUT[5] == 7 && t.LUT[127] == 127 }},
		{newElementwiseCall(Sub, nil, one, bytes), func(t Traits) bool { return t.LUT == nil && slices.Equal(t.InPlace, []int{1}) }},
		{newElementwiseCall(Mul, nil, floats, newVector[float32](schema.Float32, 2)), func(t Traits) bool { return slices.Equal(t.InPlace, []int{0}) }},
		{newElementwiseCall(Mul, nil, bytes, bytes), func(t Traits) bool { return t.Requantization.ChannelMultiplier(0).Factor == 0.5 }},
		{newElementwiseCall(Quantize, nil, bytes), func(t Traits) bool { return reflect.DeepEqual(t.Views, []View{{}}) }},
		{newElementwiseCall(Sqrt, nil, bytes), func(t Traits) bool { return t.LUT == nil }},
	} {
		if _, err := c.call.run(); err != nil || !c.expected(c.call.node.Traits) {
			t.Errorf("%s has the traits %+v (error %v)", c.call.op.Name(), c.call.node.Traits, err)
		}
	}
}
