package pal

import "math"

// InputRule says how a dynamic-range ("hybrid") operator quantizes each row of its float input to int8.
type InputRule uint8

const (
	// InputSymmetric maps the largest magnitude to 127, and rounds away from zero.
	InputSymmetric InputRule = iota
	// InputAsymmetric maps the range to all 256 values, and rounds away from zero.
	InputAsymmetric
	// InputAsymmetricEven is XNNPACK's form: all in float32, and rounded to even.
	InputAsymmetricEven
	// InputAsymmetricAway is KleidiAI's form: the parameters of InputAsymmetricEven, and rounded away from zero.
	InputAsymmetricAway
	// InputZeroPointFirst is InputAsymmetric, but adds the zero point before rounding.
	InputZeroPointFirst
	// InputZeroPointFused is InputZeroPointFirst with a fused multiply-add.
	InputZeroPointFused
)

// RowQuantization is the quantization of one row: real = Scale * (integer - ZeroPoint).
type RowQuantization struct {
	Scale, InverseScale float32
	ZeroPoint           int32
}

// ChooseParams returns the quantization of values within [low, high], an interval that holds zero.
func (r InputRule) ChooseParams(low, high float32) RowQuantization {
	const almostHalf = 0.5 - 0x1p-54
	var q RowQuantization
	switch r {
	case InputSymmetric:
		maxMagnitude := high
		if -low > high {
			maxMagnitude = -low
		}
		q = RowQuantization{Scale: maxMagnitude / math.MaxInt8, InverseScale: math.MaxInt8 / maxMagnitude}
	case InputAsymmetric, InputZeroPointFirst, InputZeroPointFused:
		scale := float64(high-low) / math.MaxUint8
		below, above := -float64(low)/scale, float64(high)/scale
		zero := math.MaxInt8 - above
		if below+1 < above {
			zero = math.MinInt8 + below
		}
		q = RowQuantization{float32(scale), 1 / float32(scale), clampZeroPoint(zero + math.Copysign(almostHalf, zero))}
	case InputAsymmetricEven, InputAsymmetricAway:
		inverse := math.MaxUint8 / (high - low)
		below, above := float32(-low*inverse), float32(high*inverse)
		zero := math.MaxInt8 - above
		if (math.MinInt8-below)+(math.MaxInt8+above) > 0 {
			zero = math.MinInt8 + below
		}
		q = RowQuantization{1 / inverse, inverse, clampZeroPoint(math.RoundToEven(float64(zero)))}
	}
	if q.InverseScale > math.MaxFloat32 { // the row is zero or nearly zero
		return RowQuantization{Scale: 1, InverseScale: 1}
	}
	return q
}

// clampZeroPoint truncates x and limits it to int8. It runs for every row, so it is leaner than Truncate.
func clampZeroPoint(x float64) int32 {
	switch {
	case x > math.MaxInt8:
		return math.MaxInt8
	case x > math.MinInt8:
		return int32(x)
	}
	return math.MinInt8
}

// Quantize returns the int8 value of x.
func (r InputRule) Quantize(x float32, q RowQuantization) int32 {
	if r == InputZeroPointFirst || r == InputZeroPointFused {
		sum := MulAddRule(r == InputZeroPointFused).Apply(x, q.InverseScale, float32(q.ZeroPoint))
		return Bounds{Min: math.MinInt8, Max: math.MaxInt8}.Apply(RoundAway(sum))
	}
	scaled, bounds := float32(x*q.InverseScale), Bounds{q.ZeroPoint, math.MinInt8, math.MaxInt8}
	if r != InputAsymmetricEven {
		return bounds.Apply(RoundAway(scaled))
	}
	return bounds.Apply(RoundEven(scaled))
}

// RescaleRule is the order of the operations with which a hybrid operator dequantizes an accumulator.
type RescaleRule uint8

const (
	// RescaleByProduct is sum * (input scale * weight scale) + bias.
	RescaleByProduct RescaleRule = iota
	// RescaleWeightFirst is sum * weight scale * input scale + bias.
	RescaleWeightFirst
	// RescaleFused is sum * input scale * weight scale + bias, with one rounding for the last two steps.
	RescaleFused
)

// Apply returns the output for an accumulator.
func (r RescaleRule) Apply(accumulator, inputScale, weightScale, bias float32) float32 {
	switch r {
	case RescaleWeightFirst:
		return float32(float32(accumulator*weightScale)*inputScale) + bias
	case RescaleFused:
		return float32(math.FMA(float64(float32(accumulator*inputScale)), float64(weightScale), float64(bias)))
	}
	return float32(accumulator*float32(inputScale*weightScale)) + bias
}

// HybridRule is the arithmetic of a hybrid operator.
type HybridRule struct {
	Input   InputRule
	Rescale RescaleRule
}

// SelectBuiltinHybridRule returns the rule of TFLite's own matrix products, given their asymmetric_quantize_inputs option.
func SelectBuiltinHybridRule(asymmetric bool) HybridRule {
	if asymmetric {
		return HybridRule{Input: InputAsymmetric}
	}
	return HybridRule{}
}
