package quantize

import (
	"fmt"
	"math"
	"slices"

	"github.com/tflrun/tflrun/interp/quantize/internal/ranges"
	"github.com/tflrun/tflrun/interp/quantize/internal/weights"
	"github.com/tflrun/tflrun/pal"
	"github.com/tflrun/tflrun/schema"
)

// adjustScalesForBias raises the weight scale of each channel whose bias would overflow the accumulator. That happens
// only if the weights are negligible relative to the bias, so their coarser quantization does not affect the output.
func (r *rewriter) adjustScalesForBias(n *node, bias, scales []float32, input, output pal.QuantizationParams) error {
	depth := r.graph.Tensors[n.weights].Shape.Elements() / len(bias)
	maxBias := max(math.MaxInt32-float64(depth)*math.MaxInt8*math.MaxUint8, 1<<30) * (1 - 0x1p-20)
	// The scales of already quantized weights cannot change, nor can a scale that several nonzero channels share.
	isFixed := !r.constants[n.weights].IsFloat() || len(scales) < len(bias) && ranges.ComputeMaxAbs(r.getStats(n.weights).Finite) > weights.MinRange
	for channel, b := range bias {
		magnitude := math.Abs(float64(b))
		scale := &scales[channel%len(scales)]
		limit := maxBias
		if input.Type == schema.Int16 {
			// The kernels requantize accumulators of at most 48 bits, and flush a multiplier below 2^-31 to zero.
			limit = min(max(magnitude/float64(output.Scale), 1)*0x1p30, 0x1p46)
		}
		minScale := magnitude / limit / float64(input.Scale)
		switch {
		case minScale <= float64(*scale):
			continue
		case minScale > ranges.InfinityThreshold:
			return fmt.Errorf("the bias %g of channel %d is too large for any weight scale: skip the layer", b, channel)
		case isFixed:
			return fmt.Errorf("the bias %g of channel %d overflows the accumulator at scale %g: skip the layer",
				b, channel, input.Scale**scale)
		}
		*scale = float32(minScale)
	}
	return nil
}

// encodeBias quantizes bias with scale input.Scale * weightScales[channel]: to int64 for an int16 input, else to
// int32.
func encodeBias(source *schema.Tensor, bias []float32, input pal.QuantizationParams, weightScales []float32) *schema.Tensor {
	scales := make([]float32, len(weightScales))
	for i, scale := range weightScales {
		scales[i] = input.Scale * scale
	}
	int64Bias, int32Bias := make([]int64, len(bias)), make([]int32, len(bias))
	for i, b := range bias {
		if b != 0 {
			int64Bias[i] = int64(math.RoundToEven(float64(b / scales[i%len(scales)])))
			int32Bias[i] = int32(int64Bias[i])
		}
	}
	t := cloneWithType(source, schema.Int32, newSymmetricQuantization(scales, 0), schema.BytesOf(int32Bias))
	if input.Type == schema.Int16 {
		t.Type = schema.Int64
		t.Data = schema.BytesOf(int64Bias)
	}
	t.Shape = schema.Shape{len(bias)}
	t.ShapeSignature = nil
	return t
}

// quantizeBias replaces the bias of op, the operator of n, and quantizes w again if the bias needs larger scales.
func (r *rewriter) quantizeBias(n *node, op *schema.Operator, w *layerWeights, input, output pal.QuantizationParams, layer *Layer) error {
	bias, err := r.loadBias(n, w)
	if err != nil {
		return err
	}
	if r.isScoreLogits[n.Outputs[0]] && roundLogitsUp(bias, output) {
		layer.Note = "the detection logits are rounded up, so that a positive one stays positive"
	}
	scales := slices.Clone(w.params.Scales)
	if err := r.adjustScalesForBias(n, bias, scales, input, output); err != nil {
		return err
	}
	op.Inputs[n.rule.Weights.Bias] = r.addConstant(n.bias, encodeBias(r.graph.Tensors[n.bias], bias, input, scales))
	if slices.Equal(scales, w.params.Scales) {
		return nil
	}
	layer.Note = "some weight scales are raised, so that the bias fits"
	w.params.Scales = scales
	if w.values == nil {
		if w.values, err = r.loadWeights(n); err != nil {
			return err
		}
	}
	w.data, err = weights.Encode(w.values, w.shape, w.format, w.params, r.Workers)
	return err
}
