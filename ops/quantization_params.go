package ops

import (
	"math"
	"slices"

	"github.com/tflrun/tflrun/pal"
	"github.com/tflrun/tflrun/schema"
)

// Coding returns the tensor's one scale and zero point, or an error if it has none, several, or unusable ones.
func (t *Tensor) Coding() (pal.QuantizationParams, error) {
	params, err := t.getPerTensorParams()
	if err != nil {
		return params, err
	}
	return params, t.checkScales()
}

// getPerTensorParams is Coding for a kernel that accepts a negative scale, and a zero point beyond the tensor's type.
func (t *Tensor) getPerTensorParams() (pal.QuantizationParams, error) {
	q := t.Quantization
	switch {
	case q == nil:
		return pal.QuantizationParams{}, schema.Invalidf("%v tensor %q has no quantization parameters", t.Type, t.Name)
	case len(q.Scales) != 1:
		return pal.QuantizationParams{}, schema.Unsupportedf("tensor %q must have one scale, not one for each channel or block", t.Name)
	}
	return pal.QuantizationParams{Type: t.Type, Scale: q.Scales[0], ZeroPoint: int32(q.ZeroPoints[0])}, nil
}

// checkScales returns an error unless every scale is finite and positive, and every zero point fits the type.
func (t *Tensor) checkScales() error {
	for _, scale := range t.Quantization.Scales {
		if scale < 0 {
			return schema.Unsupportedf("tensor %q has the negative scale %g, which this operator does not support", t.Name, scale)
		}
		if !(scale > 0 && scale <= math.MaxFloat32) {
			return schema.Invalidf("tensor %q has the scale %g, which is not finite and positive", t.Name, scale)
		}
	}
	return t.checkZeroPoints()
}

// checkZeroPoints returns an error unless every zero point fits the type.
func (t *Tensor) checkZeroPoints() error {
	qmin, qmax, _ := t.Type.Range()
	for _, zeroPoint := range t.Quantization.ZeroPoints {
		if zeroPoint < qmin || zeroPoint > qmax {
			return schema.Unsupportedf("tensor %q has the zero point %d, which does not fit %v", t.Name, zeroPoint, t.Type)
		}
	}
	return nil
}

// hasNonzeroZeroPoint reports whether the tensor or any of its channels has a zero point other than 0.
func (t *Tensor) hasNonzeroZeroPoint() bool {
	return t.Quantization != nil && slices.ContainsFunc(t.Quantization.ZeroPoints, func(zeroPoint int64) bool { return zeroPoint != 0 })
}

// ZeroPoint returns the tensor's first zero point, or 0 if it is not quantized.
func (t *Tensor) ZeroPoint() int32 {
	if t.Quantization == nil || len(t.Quantization.ZeroPoints) == 0 {
		return 0
	}
	return int32(t.Quantization.ZeroPoints[0])
}

// isQuantized reports whether the tensor has an 8- or 16-bit integer type and quantization parameters.
func (t *Tensor) isQuantized() bool { return Quantized.Has(t.Type) && t.Quantization != nil }

// getQuantizationParams returns the one scale and zero point of each tensor.
func getQuantizationParams(tensors ...*Tensor) ([]pal.QuantizationParams, error) {
	params := make([]pal.QuantizationParams, len(tensors))
	for i, t := range tensors {
		var err error
		if params[i], err = t.Coding(); err != nil {
			return nil, err
		}
	}
	return params, nil
}

// getInputOutputParams returns the quantization of a node's first input and first output.
func getInputOutputParams(n *Node) (in, out pal.QuantizationParams, err error) {
	params, err := getQuantizationParams(n.Inputs[0], n.Outputs[0])
	if err != nil {
		return in, out, err
	}
	return params[0], params[1], nil
}

// getSymmetricScale returns the one scale of a tensor that must have no zero point.
func getSymmetricScale(t *Tensor) (float32, error) {
	q, err := t.Coding()
	if err == nil && q.ZeroPoint != 0 {
		err = schema.Unsupportedf("tensor %q has the zero point %d; only 0 is supported", t.Name, q.ZeroPoint)
	}
	return q.Scale, err
}

// getChannelScales returns the per-tensor scale of weights, or the scale of each output channel along axis. A channel of
// zeros may have the scale 0, and any channel a negative scale.
func getChannelScales(weights *Tensor, axis int) ([]float32, error) {
	q := weights.Quantization
	if q == nil || len(q.Scales) <= 1 {
		w, err := weights.Coding()
		return []float32{w.Scale}, err
	}
	if len(q.Scales) != weights.Shape[axis] || q.Axis != axis {
		return nil, schema.Unsupportedf("weights %q are quantized along axis %d, not along their output channels", weights.Name, q.Axis)
	}
	return q.Scales, nil
}

// hasSameQuantization reports whether a and b have equal scales and zero points.
func hasSameQuantization(a, b *Tensor) bool {
	p, q := a.Quantization, b.Quantization
	if p == nil || q == nil {
		return p == q
	}
	return slices.Equal(p.Scales, q.Scales) && slices.Equal(p.ZeroPoints, q.ZeroPoints)
}

// encodeZero returns the bytes of the element of t that represents the real value 0.
func encodeZero(t *Tensor) []byte {
	zero := make([]byte, getUnpackedElementSize(t))
	if Quantized.Has(t.Type) {
		copy(zero, schema.BytesOf([]int32{t.ZeroPoint()}))
	}
	return zero
}
