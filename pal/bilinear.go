package pal

import (
	"math"

	"github.com/tflrun/tflrun/schema"
)

// BilinearRule is a way to locate and blend the four source pixels of RESIZE_BILINEAR.
type BilinearRule uint8

const (
	// BilinearFloat multiplies each pixel by one weight and then the other, in float32.
	BilinearFloat BilinearRule = iota
	// BilinearFloatProducts multiplies the weights first.
	BilinearFloatProducts
	// BilinearFloatFused is BilinearFloatProducts with fused multiply-add.
	BilinearFloatFused
	// BilinearSeparable blends along the width and then the height, in float32.
	BilinearSeparable
	// BilinearQ10 computes coordinates and weights in Q10, and rounds ties away from zero.
	BilinearQ10
	// BilinearQ10Up is BilinearQ10 with ties rounded up.
	BilinearQ10Up
	// BilinearQ11 computes coordinates in float32 and weights in Q11, and rounds ties up.
	BilinearQ11
)

// BilinearOne is 1.0 as a Q11 Weight.
const BilinearOne = 1 << 11

// SelectBilinearRule returns the rule for a type. XNNPACK takes only an operator whose output size is constant.
func (r ReduceRules) SelectBilinearRule(t schema.Type, constantSize bool) BilinearRule {
	switch {
	case t == schema.Float32:
		return BilinearSeparable
	case r.Delegated && constantSize && t.Size() == 1:
		return BilinearQ11
	case t != schema.Uint8 && r.Rounding == RoundOnce:
		return BilinearQ10Up
	case t != schema.Uint8:
		return BilinearQ10
	case r.Optimized && r.MulAdd == MulAddFused:
		return BilinearFloatFused
	case r.Optimized:
		return BilinearFloatProducts
	}
	return BilinearFloat
}

// BilinearTap locates an output between two inputs along one axis.
type BilinearTap struct {
	Low, High int
	// Weight and Fraction are the interpolation weight of High, in Q11 for the integer rules and in float32 for the others.
	Weight   int32
	Fraction float32
}

// ComputeTaps returns the tap of each output along an axis. Both sizes are positive.
func (r BilinearRule) ComputeTaps(mulAdd MulAddRule, in, out int, alignCorners, halfPixel bool) []BilinearTap {
	from, to := int64(in), int64(out)
	if alignCorners && out > 1 {
		from, to = from-1, to-1
	}
	step, stepQ10 := float32(from)/float32(to), (from<<10+to/2)/to
	isQ10 := r == BilinearQ10 || r == BilinearQ10Up
	taps := make([]BilinearTap, out)
	for i := range taps {
		position := float64(float32(float32(i) * step))
		switch {
		case isQ10 && halfPixel:
			position = float64(int64(i)*stepQ10+stepQ10/2-512) / 1024
		case isQ10:
			position = float64(int64(i)*stepQ10) / 1024
		case r == BilinearQ11 && halfPixel:
			position = float64(mulAdd.Apply(float32(i), step, float32(0.5*step)-0.5))
		case halfPixel:
			position = float64(mulAdd.Apply(float32(i)+0.5, step, -0.5))
		}
		inside := func(x float64) int { return int(min(max(x, 0), float64(in-1))) }
		tap := BilinearTap{Low: inside(math.Floor(position)), High: inside(math.Ceil(position))}
		tap.Fraction = float32(position - float64(tap.Low))
		if tap.Low != tap.High {
			tap.Weight = RoundEven(tap.Fraction * BilinearOne)
		}
		taps[i] = tap
	}
	return taps
}

// IsExactInFloat reports whether the float rules blend bytes at these taps without any rounding error. If that holds
// along both axes, they equal BilinearQ11 with the same taps.
func IsExactInFloat(taps []BilinearTap) bool {
	for _, tap := range taps {
		if steps := float64(tap.Fraction) * 128; steps != math.Floor(steps) {
			return false
		}
	}
	return true
}

// Round returns the output for a sum of pixels times both their Weights, under an integer rule.
func (r BilinearRule) Round(sum int64) int32 {
	if r == BilinearQ10 && sum < 0 {
		sum--
	}
	return int32((sum + BilinearOne*BilinearOne/2) >> 22)
}

// IsNonSeparable reports whether the rule is one of those for uint8 that round in float32 at every step.
func (r BilinearRule) IsNonSeparable() bool { return r <= BilinearFloatFused }

// Blend returns the value between four pixels under such a rule. The output adds one half and truncates.
func (r BilinearRule) Blend(topLeft, topRight, bottomLeft, bottomRight, y, x float32) float32 {
	if r == BilinearFloatFused {
		sum := MulAddFused.Apply(topLeft, (1-y)*(1-x), topRight*((1-y)*x))
		return MulAddFused.Apply(bottomRight, y*x, MulAddFused.Apply(bottomLeft, y*(1-x), sum))
	}
	if r == BilinearFloatProducts {
		return float32(topLeft*((1-y)*(1-x))) + float32(topRight*((1-y)*x)) + float32(bottomLeft*(y*(1-x))) + float32(bottomRight*(y*x))
	}
	return float32(topLeft*(1-y)*(1-x)) + float32(bottomLeft*y*(1-x)) + float32(topRight*(1-y)*x) + float32(bottomRight*y*x)
}
