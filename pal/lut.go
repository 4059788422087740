package pal

import (
	"math"

	"github.com/tflrun/tflrun/schema"
)

// QuantizedFunction maps a quantized input value to a quantized output value.
type QuantizedFunction func(q int32) int32

// PopulateLUT returns the lookup table of the function for the 8-bit input type t, indexed by the input's byte.
func (c QuantizedFunction) PopulateLUT(t schema.Type) *[256]byte {
	qmin, qmax, _ := t.Range()
	var table [256]byte
	for q := int32(qmin); q <= int32(qmax); q++ {
		table[byte(q)] = byte(c(q))
	}
	return &table
}

// withFinitePole returns f with the saturated value that the runtimes give it at its pole and outside its domain.
func (f Function) withFinitePole(out QuantizationParams) func(x float32) float32 {
	if f != FnLog && f != FnRsqrt {
		return f.Apply
	}
	pole := out.Dequantize(out.Bounds().Min)
	if f == FnRsqrt {
		pole = out.Dequantize(out.Bounds().Max)
	}
	return func(x float32) float32 {
		if x <= 0 {
			return pole
		}
		return f.Apply(x)
	}
}

// NewQuantizedFunction returns the formula of a quantized function that is not interpolated, as all 8-bit ones are.
func (r ElementwiseRules) NewQuantizedFunction(f Function, in, out QuantizationParams) QuantizedFunction {
	bounds := out.Bounds()
	inverse := 1 / out.Scale
	function := f.withFinitePole(out)
	sigmoid := f == FnLogistic || f == FnTanh
	switch {
	case f == FnHardSwish:
		return newHardSwish(in, out)
	case f == FnRsqrt:
		return r.newRsqrt(in, out)
	case f == FnSqrt:
		return func(q int32) int32 { return bounds.Apply(Truncate(float64(f.Apply(in.Dequantize(q)) / out.Scale))) }
	case r.FixedPointSigmoids && sigmoid && in.Type == schema.Int8:
		return newFixedPointSigmoid(f, in)
	case r.Delegated && (sigmoid || f == FnElu && in.Type == schema.Int8):
		bounds.ZeroPoint = 0
		return func(q int32) int32 {
			return bounds.Apply(RoundEven(r.MulAdd.Apply(function(in.Dequantize(q)), inverse, float32(out.ZeroPoint))))
		}
	}
	return func(q int32) int32 { return bounds.Apply(RoundAway(function(in.Dequantize(q)) * inverse)) }
}

// newFixedPointSigmoid works in Q4, and always gives the output its standard range.
func newFixedPointSigmoid(f Function, in QuantizationParams) QuantizedFunction {
	toQ4 := Decompose(float64(in.Scale) * (1 << 27))
	radius := Truncate(math.Ldexp(15<<27, -toQ4.Exponent))
	function, shift, bounds := FixedTanh[int32], 24, Bounds{0, math.MinInt8, math.MaxInt8}
	if f == FnLogistic {
		function, shift, bounds.ZeroPoint = FixedLogistic[int32], 23, math.MinInt8
	}
	return func(q int32) int32 {
		x := q - in.ZeroPoint
		switch {
		case x <= -radius:
			return bounds.Min
		case x >= radius:
			return bounds.Max
		default:
			return bounds.Apply(ShiftRightAway(function(toQ4.Scale(x), 4), shift))
		}
	}
}

// newHardSwish multiplies the input by a gate from 0 to 1, all in 16 bits.
func newHardSwish(in, out QuantizationParams) QuantizedFunction {
	highResolutionScale := in.Scale / 128
	toOutput := newClampedScaler(RoundTwice, highResolutionScale/out.Scale)
	toGate := newClampedScaler(RoundTwice, highResolutionScale/(3.0/32768))
	bounds := out.Bounds()
	return func(q int32) int32 {
		x := int16(q-in.ZeroPoint) << 7
		gate := fixedMul(fixedShiftLeft(x, max(toGate.Exponent-1, 0)), int16(toGate.Mantissa16()))
		gate = fixedShiftRight(fixedShiftLeft(gate, min(toGate.LeftShift(), 1)), toGate.RightShift())
		gated := (int32(gate) + 1<<15) >> 1 * int32(fixedMul(x, int16(toOutput.Mantissa16()))) / (1 << 15)
		return bounds.Apply(ShiftRightAway(shiftLeftSaturating(gated, toOutput.LeftShift()), toOutput.RightShift()))
	}
}

func (r ElementwiseRules) newRsqrt(in, out QuantizationParams) QuantizedFunction {
	const fraction = 20
	inverse := float64(FnSqrt.Apply(in.Scale) * out.Scale)
	if r.Float64Scales {
		inverse = math.Sqrt(float64(in.Scale)) * float64(out.Scale)
	}
	toOutput, bounds := newClampedScaler(r.Rounding, 1/inverse).shiftExponent(-fraction), out.Bounds()
	return func(q int32) int32 {
		if q <= in.ZeroPoint {
			return bounds.Max
		}
		root := Scaler{Rounding: r.Rounding, QuantizedMultiplier: inverseSqrt(q - in.ZeroPoint)}.shiftExponent(fraction)
		return bounds.Apply(toOutput.Apply(int64(root.Apply(1))))
	}
}

// Int16LUT is the lookup table of an int16 function, with an entry for every 128th input and linear interpolation in
// between.
type Int16LUT [513]int16

// NewInt16LUT samples f as TFLite's LUTPopulate does: each entry is corrected by half the interpolation error in the middle
// of its segment.
func (r ElementwiseRules) NewInt16LUT(f Function, in, out QuantizationParams) *Int16LUT {
	outputRange := out.Dequantize(math.MaxInt16) - out.Dequantize(math.MinInt16)
	return populateInt16LUT(r.MulAdd.Apply, f.withFinitePole(out), in.Dequantize(math.MinInt16), in.Dequantize(math.MaxInt16), outputRange)
}

//nolint:unconvert // the conversion keeps the product from being fused with the sum
func multiplyThenAdd[F Float](a, b, c F) F { return F(a*b) + c }

// populateInt16LUT is NewInt16LUT in either precision, for inputs from first to last and an output range of outputRange.
//
//nolint:unconvert // the conversions keep products from being fused with sums
func populateInt16LUT[F Float](mulAdd func(a, b, c F) F, function func(F) F, first, last, outputRange F) *Int16LUT {
	step, inverseOutputScale := (last-first)/512, 65536/outputRange
	scaled := func(x F) F { return F(function(x) * inverseOutputScale) }
	round := func(x F) F { return F(math.Round(float64(x))) }
	var p Int16LUT
	value := function(first)
	for i := range 512 {
		sample, middle := round(value*inverseOutputScale), round(scaled(mulAdd(F(i), step, first)+F(step/2)))
		value = function(mulAdd(F(i+1), step, first))
		interpolated := round(mulAdd(value, inverseOutputScale, sample) / 2)
		if bias := round((interpolated - middle) / 2); math.Abs(float64(bias)) <= math.MaxFloat32 {
			sample -= bias
		}
		p[i] = saturateFixed[int16](int64(RoundAway(sample)))
	}
	p[512] = saturateFixed[int16](int64(RoundAway(scaled(last))))
	return &p
}

// Apply returns the function of x.
func (p *Int16LUT) Apply(x int16) int16 {
	i := 256 + x>>7
	return p[i] + int16((int32(p[i+1]-p[i])*int32(x&127)+64)>>7)
}

// NewConcatenationLUT returns the table with which uint8 CONCATENATION requantizes an input.
func (r ElementwiseRules) NewConcatenationLUT(in, out QuantizationParams) *[256]byte {
	scale := in.Scale * (1 / out.Scale)
	bias, bounds := float32(float32(-in.ZeroPoint)*scale), out.Bounds()
	requantize := func(q int32) int32 { return bounds.Apply(RoundAway(r.MulAdd.Apply(float32(q), scale, bias))) }
	return QuantizedFunction(requantize).PopulateLUT(schema.Uint8)
}
