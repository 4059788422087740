package pal

import (
	"math"

	"github.com/tflrun/tflrun/schema"
)

// QuantizationParams is the per-tensor affine quantization real = Scale * (quantized - ZeroPoint).
type QuantizationParams struct {
	Type      schema.Type
	Scale     float32
	ZeroPoint int32
}

// Dequantize returns the real value of a quantized value of at most 16 bits, whose product with Scale is rounded once.
func (c QuantizationParams) Dequantize(q int32) float32 {
	return float32(c.DequantizeFloat64(float64(q)))
}

// DequantizeFloat64 returns the real value of a quantized value of any width.
func (c QuantizationParams) DequantizeFloat64(value float64) float64 {
	return float64(float64(c.Scale) * (value - float64(c.ZeroPoint)))
}

// Bounds returns the zero point with the full range of the type.
func (c QuantizationParams) Bounds() Bounds {
	qmin, qmax, _ := c.Type.Range()
	return Bounds{c.ZeroPoint, Saturate32(qmin), Saturate32(qmax)}
}

// MaxMagnitude returns the largest distance of a quantized value from the zero point.
func (c QuantizationParams) MaxMagnitude() int64 {
	qmin, qmax, _ := c.Type.Range()
	return max(qmax-int64(c.ZeroPoint), int64(c.ZeroPoint)-qmin)
}

// quantizeActivation returns Bounds for an activation's interval.
func (c QuantizationParams) quantizeActivation(rule ActivationRounding, interval Interval) Bounds {
	return rule.QuantizeRange(interval, c.Type, c.Scale, c.ZeroPoint)
}

func (c QuantizationParams) is8Bit() bool { return c.Type.Size() == 1 }

// newClampedScaler is NewScaler for a factor that may have overflowed float32.
func newClampedScaler[F float32 | float64](rounding Rounding, factor F) Scaler {
	return NewScaler(rounding, min(float64(factor), 0x1p64))
}

// Quantizer converts real values to quantized values. NaN becomes Min.
type Quantizer struct {
	// The input is divided by Factor, with ties away from zero. If Multiplies is set it is multiplied, with ties to even.
	Factor     float32
	Multiplies bool
	// InFloat64 divides in float64.
	InFloat64 bool
	Bounds
}

// NewQuantizer returns the formula of QUANTIZE from float32.
func (r ElementwiseRules) NewQuantizer(out QuantizationParams) Quantizer {
	if r.Delegated && out.is8Bit() || r.Optimized && out.Type.Size() > 0 {
		return Quantizer{Factor: min(1/out.Scale, math.MaxFloat32), Multiplies: true, Bounds: out.Bounds()}
	}
	return Quantizer{Factor: out.Scale, InFloat64: r.isRemainder && out.Type.Size() > 0, Bounds: out.Bounds()}
}

// Apply returns the quantized value of x.
func (q *Quantizer) Apply(x float32) int32 {
	scaled, round := float64(x/q.Factor), RoundAway[float64]
	if q.Multiplies {
		scaled, round = float64(x*q.Factor), RoundEven[float64]
	} else if q.InFloat64 {
		scaled = float64(x) / float64(q.Factor)
	}
	if math.IsNaN(scaled) {
		return q.Min
	}
	return q.Bounds.Apply(round(scaled))
}

// Dequantizer is DEQUANTIZE: Scale * (integer - ZeroPoint) + Offset, with each step rounded. If MulAdd is
// MulAddFused, ZeroPoint is 0.
type Dequantizer struct {
	QuantizationParams
	Offset float32
	MulAdd MulAddRule
}

// NewDequantizer returns the formula of DEQUANTIZE for a tensor with one scale.
func (r ElementwiseRules) NewDequantizer(in QuantizationParams) Dequantizer {
	if r.Optimized && (!r.Delegated || !in.is8Bit()) {
		return Dequantizer{QuantizationParams{in.Type, in.Scale, 0}, in.Dequantize(0), r.MulAdd}
	}
	return Dequantizer{QuantizationParams: in}
}

// Apply returns the real value of the quantized value q.
func (d *Dequantizer) Apply(q int32) float32 {
	if d.MulAdd == MulAddFused {
		return d.MulAdd.Apply(float32(q), d.Scale, d.Offset)
	}
	return d.Dequantize(q) + d.Offset
}
