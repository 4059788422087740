package quantize

import (
	"math"

	"github.com/tflrun/tflrun/interp/quantize/internal/ranges"
	"github.com/tflrun/tflrun/interp/quantize/internal/recipe"
	"github.com/tflrun/tflrun/interp/quantize/internal/weights"
	"github.com/tflrun/tflrun/pal"
	"github.com/tflrun/tflrun/schema"
)

// zeroActivationScale is the scale of an activation that was zero in every calibration sample. A scale derived from
// weights.MinRange would give scale ratios that runtimes reject.
const zeroActivationScale = 0x1p-16

// floatParams denotes an unquantized float32 tensor. It is the zero value, and so the default of a missing map entry.
var floatParams = pal.QuantizationParams{Type: schema.Float32}

// chooseParams returns parameters for the activation type of config that cover valueRange and zero.
func chooseParams(config recipe.Config, valueRange pal.Interval) pal.QuantizationParams {
	dtype := config.ActivationType
	if dtype == schema.Int16 || config.SymmetricActivations {
		_, maxValue, _ := dtype.Range()
		return pal.QuantizationParams{Type: dtype, Scale: max(ranges.ComputeMaxAbs(valueRange), weights.MinRange) / float32(maxValue)}
	}
	minValue, maxValue := min(valueRange.Min, 0), max(valueRange.Max, 0)
	scale := max(maxValue-minValue, weights.MinRange) / math.MaxUint8
	zeroPoint := math.RoundToEven(float64(math.MinInt8 - float32(minValue/scale)))
	return pal.QuantizationParams{Type: dtype, Scale: scale, ZeroPoint: int32(zeroPoint)}
}

// getTensorParams is the inverse of cloneWithParams.
func getTensorParams(t *schema.Tensor) pal.QuantizationParams {
	if t.Type == schema.Float32 {
		return floatParams
	}
	return pal.QuantizationParams{Type: t.Type, Scale: t.Quantization.Scales[0], ZeroPoint: int32(t.Quantization.ZeroPoints[0])}
}

// cloneWithParams returns a copy of t with the type, scale and zero point of params, and without data.
func cloneWithParams(t *schema.Tensor, params pal.QuantizationParams) *schema.Tensor {
	if params == floatParams {
		return cloneWithType(t, schema.Float32, nil, nil)
	}
	quantization := &schema.Quantization{Scales: []float32{params.Scale}, ZeroPoints: []int64{int64(params.ZeroPoint)}}
	return cloneWithType(t, params.Type, quantization, nil)
}

// cloneWithType returns a dense copy of t with the given type, quantization and data.
func cloneWithType(t *schema.Tensor, dtype schema.Type, quantization *schema.Quantization, data []byte) *schema.Tensor {
	clone := *t
	clone.Type = dtype
	clone.Quantization = quantization
	clone.Data = data
	clone.Sparsity = nil
	return &clone
}

// encodeConstant returns the data of a constant operand, quantized with params. Out-of-range values saturate.
func encodeConstant(values []float32, params pal.QuantizationParams) []byte {
	if params == floatParams {
		return schema.BytesOf(values)
	}
	if params.Type == schema.Int16 {
		quantized := make([]int16, len(values))
		weights.QuantizeValues(quantized, values, params.Scale, 0, -math.MaxInt16, math.MaxInt16)
		return schema.BytesOf(quantized)
	}
	quantized := make([]int8, len(values))
	weights.QuantizeValues(quantized, values, params.Scale, float32(params.ZeroPoint), math.MinInt8, math.MaxInt8)
	return schema.BytesOf(quantized)
}
