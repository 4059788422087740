package pal

import (
	"math"

	"github.com/tflrun/tflrun/schema"
)

// Interval is a closed range of real values. An end may be infinite.
type Interval struct {
	Min, Max float32
}

// Unbounded returns the interval that holds every value.
func Unbounded() Interval { return Interval{float32(math.Inf(-1)), float32(math.Inf(1))} }

// GetActivationRange returns the range that a fused activation clamps to. It reports false if the activation is not a clamp.
func GetActivationRange(activation schema.Activation) (Interval, bool) {
	switch activation {
	case schema.ActivationNone:
		return Unbounded(), true
	case schema.ActivationRelu:
		return Interval{0, Unbounded().Max}, true
	case schema.ActivationRelu6:
		return Interval{0, 6}, true
	case schema.ActivationReluN1To1:
		return Interval{-1, 1}, true
	}
	return Interval{}, false
}

// Clamp limits x to the interval.
func (i Interval) Clamp(x float32) float32 { return min(max(x, i.Min), i.Max) }

// Compose returns the single clamp that equals clamping to i and then to next.
func (i Interval) Compose(next Interval) Interval {
	return Interval{next.Clamp(i.Min), next.Clamp(i.Max)}
}

// ActivationRounding is the rounding with which the limits of a fused activation are quantized.
type ActivationRounding uint8

const (
	// ActivationTiesAway rounds end/scale away from zero, then adds the zero point.
	ActivationTiesAway ActivationRounding = iota
	// ActivationTiesEven adds the zero point in float32, then rounds to even.
	ActivationTiesEven
)

// QuantizeRange returns the quantized limits of interval, for an output of integer type t.
func (r ActivationRounding) QuantizeRange(interval Interval, t schema.Type, scale float32, zeroPoint int32) Bounds {
	qmin, qmax, _ := t.Range()
	quantize := func(end float32) int32 {
		scaled := float32(end / scale)
		q := int64(RoundAway(scaled)) + int64(zeroPoint)
		if r == ActivationTiesEven {
			q = int64(RoundEven(scaled + float32(zeroPoint)))
		}
		return Saturate32(min(max(q, qmin), qmax))
	}
	return Bounds{zeroPoint, quantize(interval.Min), quantize(interval.Max)}
}
