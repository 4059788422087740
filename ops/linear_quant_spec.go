package ops

import (
	"cmp"
	"math"
	"slices"

	"github.com/tflrun/tflrun/schema"
)

// The schemes that FULLY_CONNECTED's quant_spec can name have int2 weights with a scale for each channel, and quantize each
// block of quantSpecBlockSize inputs to int4 with a power-of-two scale.
const (
	quantSpecBlockSize = 32
	quantSpecMinInput  = -8
	quantSpecMaxInput  = 7
)

// ParseQuantSpec returns the zero point of the weights, and the value that act_dilation adds to the maximum quantized input.
func ParseQuantSpec(data []byte) (weightZeroPoint, dilation float32, err error) {
	attributes, err := schema.ParseAttributes(data)
	if err != nil {
		return 0, 0, err
	}
	switch name, _ := attributes["spec"].(string); name {
	case "cint2_fp32_int4_e8m0_drq":
		weightZeroPoint = -0.5
	case "int2_fp32_int4_e8m0_drq":
	default:
		return 0, 0, schema.Unsupportedf("quant_spec names the scheme %.80q, which is not supported", name)
	}
	value, err := attributes.Float("act_dilation", -1)
	if err == nil && !(value >= 0 && value <= math.MaxFloat32) {
		err = schema.Invalidf("act_dilation in quant_spec is missing, negative or not finite")
	}
	return weightZeroPoint, float32(value), err
}

// prepareQuantSpec returns the results of Prepare for a FULLY_CONNECTED with a quant_spec.
func (l *linear) prepareQuantSpec(spec []byte) (Eval, error) {
	w := l.weightsTensor
	zeroPoint, dilation, err := ParseQuantSpec(spec)
	scales, scalesErr := getChannelScales(w, l.channelAxis)
	if err := cmp.Or(err, l.inputTensor.WantType(Float32), w.WantType(Int2), scalesErr); err != nil {
		return nil, err
	}
	depth := w.Shape[1]
	if depth%quantSpecBlockSize != 0 || w.hasNonzeroZeroPoint() {
		return nil, schema.Invalidf("with a quant_spec, weights %q of shape %v need zero points of 0 and a depth that is a multiple of %d", w.Name, w.Shape, quantSpecBlockSize)
	}
	// Each row of the weights is one block.
	blockwise := &Tensor{
		Name: w.Name, Type: w.Type, Shape: w.Shape,
		Quantization:    &schema.Quantization{Blocks: &schema.BlockwiseQuantization{Size: depth, Shape: schema.Shape{1, depth}}},
		BlockScales:     &schema.Tensor{Type: schema.Float32, Shape: schema.Shape{len(scales), 1}, Data: schema.BytesOf(scales)},
		BlockZeroPoints: &schema.Tensor{Type: schema.Float32, Shape: schema.Shape{1, 1}, Data: schema.BytesOf([]float32{zeroPoint})},
	}
	return l.newBlockwiseEval(blockwise, Float32, func(dst []float32, src []byte) float64 {
		copy(dst, schema.View[float32](src))
		for block := range slices.Chunk(dst, quantSpecBlockSize) {
			fakeQuantizeToInt4(block, dilation)
		}
		return 1
	})
}

// fakeQuantizeToInt4 rounds each value to an int4 multiple of a power of two that the largest magnitude determines.
func fakeQuantizeToInt4(values []float32, dilation float32) {
	var maxMagnitude float32
	for _, x := range values {
		maxMagnitude = max(maxMagnitude, x, -x)
	}
	scale := 1.0
	if minScale := maxMagnitude / (quantSpecMaxInput + dilation); minScale > 0 {
		exponent := float32(math.Log2(float64(minScale)))
		scale = math.Exp2(math.Ceil(float64(exponent)))
	}
	for i, x := range values {
		values[i] = float32(scale * min(max(math.RoundToEven(float64(x)/scale), quantSpecMinInput), quantSpecMaxInput))
	}
}
