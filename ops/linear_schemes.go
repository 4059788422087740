package ops

import (
	"cmp"
	"slices"

	"github.com/tflrun/tflrun/pal"
	"github.com/tflrun/tflrun/pal/simd/elementwise"
	"github.com/tflrun/tflrun/schema"
)

// This file maps uncommon quantization schemes to the arithmetic that the microkernels have.

// prepareInt8ToFloat returns the results of Prepare for a matrix multiplication with an int8 input and a float32 output.
// It dequantizes the accumulators in place.
func (l *linear) prepareInt8ToFloat() (Eval, error) {
	const maxDepth = 1 << 15 // A product is below 2^16, and the accumulators have 32 bits.
	a, channelCount := &l.arithmetic, l.outputChannelCount()
	inputParams, inputErr := l.inputTensor.Coding()
	weightScales, weightsErr := getChannelScales(l.weightsTensor, l.channelAxis)
	bias, biasErr := l.convertBiasToFloat64()
	if err := cmp.Or(inputErr, weightsErr, biasErr, l.widenWeights()); err != nil {
		return nil, err
	}
	if depth := l.firstParams().InputChannelCount; depth > maxDepth {
		return nil, schema.Unsupportedf("the depth %d exceeds the limit of %d for an int8 input with a float output", depth, maxDepth)
	}
	if l.op.PerChannel && l.weightsTensor.hasNonzeroZeroPoint() {
		return nil, schema.Unsupportedf("per-channel weights %q must have zero points of 0 with a float output", l.weightsTensor.Name)
	}
	clamp := a.Clamp
	a.InputZeroPoint, a.WeightZeroPoint = inputParams.ZeroPoint, l.op.WeightZeroPoint
	a.Output = schema.Int32
	a.Clamp = pal.Unbounded()
	l.bias = operand{}
	multiply, err := l.newBatchEval(l.input.buffer, getOutputBuffer)
	dequantize := Parallel(l.n.Outputs[0].Elements()/channelCount, 4*float64(channelCount), func(f *Frame, _, begin, end int) {
		for row := begin; row < end; row++ {
			accumulators, output := Out[int32](f, 0)[row*channelCount:], Out[float32](f, 0)[row*channelCount:]
			for channel, channelBias := range schema.View[float64](bias.getBytes(f)) {
				weightScale := weightScales[min(channel, len(weightScales)-1)]
				product := float64(float64(accumulators[channel]) * float64(inputParams.Scale) * float64(weightScale))
				output[channel] = clamp.Clamp(float32(product + channelBias))
			}
		}
	})
	return sequenceEvals(multiply, dequantize), err
}

func isNegative(scale float32) bool { return scale < 0 }

// normalizeChannels converts per-channel weights that the microkernels cannot multiply by to symmetric int16 weights with
// positive scales, and returns those scales. It subtracts the zero points of uint8 weights, which Circle has, and negates
// the weights and the bias of a channel whose scale is negative. Other weights stay unchanged.
func (l *linear) normalizeChannels(scales []float32) (_ []float32, err error) {
	w := l.weightsTensor
	isUnsigned := w.Type == schema.Uint8
	if !l.op.PerChannel || !isUnsigned && !slices.ContainsFunc(scales, isNegative) {
		return scales, nil
	}
	if w.Type.Bits() != 8 || l.inputTensor.Type.Bits() != 8 {
		return nil, schema.Unsupportedf("weights %q have a negative scale, which is supported only with 8-bit weights and inputs", w.Name)
	}
	zeroPoints := make([]int64, len(scales))
	if isUnsigned {
		zeroPoints = w.Quantization.ZeroPoints
		if err := w.checkZeroPoints(); err != nil {
			return nil, err
		}
	}
	widen, channelStride := elementwise.Select(l.n.ISA).NewCast(w.Type, schema.Int16), w.Shape[l.channelAxis+1:].Elements()
	l.weights, err = l.convertOperand(l.weights, 2*w.Elements(), func(dst, src []byte) {
		widen.Apply(dst, src)
		values := schema.View[int16](dst)
		for i := range values {
			channel := i / channelStride % len(scales)
			values[i] -= int16(zeroPoints[channel])
			if isNegative(scales[channel]) {
				values[i] = -values[i]
			}
		}
	})
	if err == nil && l.biasTensor != nil {
		l.bias, err = l.convertOperand(l.bias, l.biasTensor.Bytes(), func(dst, src []byte) {
			for channel, value := range schema.View[int32](src) {
				if isNegative(scales[channel]) {
					value = -value
				}
				schema.View[int32](dst)[channel] = value
			}
		})
	}
	l.arithmetic.Weights = schema.Int16
	l.op.WeightZeroPoint = 0
	magnitudes := make([]float32, len(scales))
	for i, scale := range scales {
		magnitudes[i] = max(scale, -scale)
	}
	return magnitudes, err
}

// isWeightQuantizationDelegable reports whether XNNPACK accepts the quantization parameters of the weights w, where its
// delegate tests them.
func isWeightQuantizationDelegable(w *Tensor) bool {
	q := w.Quantization
	switch {
	case q == nil:
		return true
	case q.Blocks != nil:
		return q.Blocks.Shape == nil || isBlockShapeDelegable(w)
	}
	return len(q.Scales) <= 1 || w.Type != schema.Uint8 && q.ZeroPoints[0] == 0 && !slices.ContainsFunc(q.Scales, isNegative)
}
