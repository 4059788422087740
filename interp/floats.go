package interp

import (
	"bytes"
	"fmt"
	"slices"

	"github.com/tflrun/tflrun/ops"
	"github.com/tflrun/tflrun/pal"
	"github.com/tflrun/tflrun/pal/simd/elementwise"
	"github.com/tflrun/tflrun/schema"
)

// SetFloats fills the tensor from float values. For an integer tensor it quantizes them like the QUANTIZE operator or,
// without a scale, rounds them. It returns how many were clipped to the type's range; NaN counts, and is stored as zero.
func (t *Tensor) SetFloats(values []float32) (clippedCount int, err error) {
	codec, elementCount, err := t.selectCodec()
	if err != nil {
		return 0, err
	}
	if len(values) != elementCount {
		return 0, fmt.Errorf("tensor %q of shape %v takes %d values, not %d", t.Name(), t.Shape(), elementCount, len(values))
	}
	if params, ok := t.getMicrokernelParams(); ok {
		return t.quantizeWithMicrokernel(values, params, codec), nil
	}
	for begin := 0; begin < elementCount; {
		params, end := t.getQuantizationParams(begin)
		clippedCount += codec.encode(t.Bytes()[begin*t.Type().Size():], values[begin:end], params)
		begin = end
	}
	return clippedCount, nil
}

// Floats returns the tensor's values as float32, dequantized if it has scales. It reuses buffer if that has the capacity.
func (t *Tensor) Floats(buffer []float32) ([]float32, error) {
	codec, elementCount, err := t.selectCodec()
	if err != nil {
		return nil, err
	}
	values := slices.Grow(buffer[:0], elementCount)[:elementCount]
	if params, ok := t.getMicrokernelParams(); ok {
		if t.dequantizer == nil {
			t.dequantizer = elementwise.Select(t.isa).NewDequantize(pal.Dequantizer{QuantizationParams: params})
		}
		t.dequantizer.Apply(schema.BytesOf(values), t.Bytes())
		return values, nil
	}
	for begin := 0; begin < elementCount; {
		params, end := t.getQuantizationParams(begin)
		codec.decode(values[begin:end], t.Bytes()[begin*t.Type().Size():], params)
		begin = end
	}
	return values, nil
}

// getMicrokernelParams returns the tensor's quantization parameters, or false if no microkernel supports them.
func (t *Tensor) getMicrokernelParams() (pal.QuantizationParams, bool) {
	q := t.Quantization()
	if !ops.Quantized.Has(t.Type()) || len(t.Bytes()) == 0 || q != nil && len(q.Scales) != 1 {
		return pal.QuantizationParams{}, false
	}
	params, _ := t.getQuantizationParams(0)
	bounds := params.Bounds()
	return params, params.Scale > 0 && params.ZeroPoint >= bounds.Min && params.ZeroPoint <= bounds.Max
}

func (t *Tensor) quantizeWithMicrokernel(values []float32, params pal.QuantizationParams, codec codec) (clippedCount int) {
	if t.quantizer == nil {
		t.quantizer = elementwise.Select(t.isa).NewQuantize(pal.ElementwiseRules{}.NewQuantizer(params), params.Type)
	}
	data, elementBytes := t.Bytes(), t.Type().Size()
	t.quantizer.Apply(data, schema.BytesOf(values))
	// Only elements that equal qmax or qmin can have been clipped. They are found by their most significant byte, and
	// encoded again by the scalar codec, which counts. qmin is last, since each NaN among those moves to the zero point.
	bounds := params.Bounds()
	for _, bound := range [...]int32{bounds.Max, bounds.Min} {
		highByte := byte(bound >> (8 * (elementBytes - 1)))
		for offset := 0; ; {
			distance := bytes.IndexByte(data[offset:], highByte)
			if distance < 0 {
				break
			}
			offset += distance + 1
			if offset%elementBytes == 0 {
				index := offset/elementBytes - 1
				clippedCount += codec.encode(data[index*elementBytes:], values[index:index+1], params)
			}
		}
	}
	return clippedCount
}

// getQuantizationParams returns the parameters of the run of elements that starts at index begin and belongs to one
// channel, and the end of that run.
func (t *Tensor) getQuantizationParams(begin int) (params pal.QuantizationParams, end int) {
	params = pal.QuantizationParams{Type: t.Type(), Scale: 1}
	runLength := t.Shape().Elements()
	if q := t.Quantization(); q != nil {
		if len(q.Scales) > 1 && q.Axis >= 0 && q.Axis < len(t.Shape()) {
			runLength = t.Shape()[q.Axis+1:].Elements()
		} else if len(q.Scales) > 1 {
			runLength = 1 // The quantized axis of a rank-1 tensor is not validated.
		}
		channel := begin / runLength % len(q.Scales)
		params.Scale = q.Scales[channel]
		params.ZeroPoint = int32(q.ZeroPoints[channel])
	}
	return params, begin + runLength
}

// selectCodec returns the codec for the tensor's type, or an error if the tensor cannot be converted.
func (t *Tensor) selectCodec() (c codec, elementCount int, err error) {
	c, ok := codecs[t.Type()]
	q := t.Quantization()
	if !ok || q != nil && q.Blocks != nil {
		return c, 0, schema.Unsupportedf("%v tensor %q cannot be converted to or from float32", t.Type(), t.Name())
	}
	if q != nil && slices.ContainsFunc(q.ZeroPoints, func(zeroPoint int64) bool { return zeroPoint != int64(int32(zeroPoint)) }) {
		return c, 0, schema.Unsupportedf("tensor %q has a zero point outside the int32 range", t.Name())
	}
	elementCount = t.Shape().Elements()
	if len(t.Bytes()) != t.Type().Bytes(elementCount) {
		return c, 0, fmt.Errorf("tensor %q is sparse, or has no value until the model is invoked", t.Name())
	}
	return c, elementCount, nil
}
