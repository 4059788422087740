package pal

import "math"

// Function is a function of one real value.
type Function uint8

// The functions.
const (
	FnAbs Function = iota
	FnNeg
	FnSign
	FnSquare
	FnSqrt
	FnRsqrt
	FnFloor
	FnCeil
	FnRound
	FnHardSwish
	FnExp
	FnLog
	FnSin
	FnCos
	FnLogistic
	FnTanh
	FnElu
	FnGelu
	FnGeluTanh
	// FunctionCount is the number of functions.
	FunctionCount
)

// Apply computes the function in the steps of TFLite's reference kernels. Sine and cosine aside, the result is the
// same on every CPU.
func (f Function) Apply(x float32) float32 {
	wide := float64(x)
	switch f {
	case FnAbs:
		return float32(math.Abs(wide))
	case FnNeg:
		return -x
	case FnSign:
		return Sign(x)
	case FnSquare:
		return x * x
	case FnSqrt:
		return float32(math.Sqrt(wide))
	case FnRsqrt:
		return 1 / float32(math.Sqrt(wide))
	case FnFloor:
		return float32(math.Floor(wide))
	case FnCeil:
		return float32(math.Ceil(wide))
	case FnRound:
		return float32(math.RoundToEven(wide))
	case FnHardSwish:
		return x * min(max(x+3, 0), 6) / 6
	case FnExp:
		return float32(Exp(wide))
	case FnLog:
		return float32(logarithm(wide))
	case FnSin:
		return float32(math.Sin(wide))
	case FnCos:
		return float32(math.Cos(wide))
	case FnLogistic:
		return 1 / (1 + float32(Exp(-wide)))
	case FnTanh:
		return float32(tanh(wide))
	case FnElu:
		if x < 0 {
			return float32(expm1(wide))
		}
		return x
	case FnGelu:
		return 0.5 * x * float32(erfc(float64(x*(-1/math.Sqrt2))))
	}
	return 0.5 * x * (1 + FnTanh.Apply(math.Sqrt2/math.SqrtPi*(x+float32(0.044715*x*x*x))))
}

// ApplyFloat16 is Apply for a float16 argument. The reference GELU rounds each of its steps to that type.
func (f Function) ApplyFloat16(x float32) float32 {
	short := func(x float32) float32 { return FromFloat16(ToFloat16(x)) }
	switch f {
	case FnGelu:
		return short(0.5*x) * short(float32(erfc(float64(short(x*short(-1/math.Sqrt2))))))
	case FnGeluTanh:
		inner := short(x + short(short(0.044715)*short(short(x*x)*x)))
		return short(0.5*x) * short(1+short(FnTanh.Apply(short(short(math.Sqrt2/math.SqrtPi)*inner))))
	}
	return f.Apply(x)
}

// TabulateFloat16 returns the bits of ApplyFloat16 for the bits of each argument.
func (f Function) TabulateFloat16() *[1 << 16]uint16 {
	var table [1 << 16]uint16
	for i := range table {
		table[i] = ToFloat16(f.ApplyFloat16(FromFloat16(uint16(i))))
	}
	return &table
}

// Sign returns -1, 0 or 1, and 0 for NaN.
func Sign[T Float | Integer](x T) T {
	switch {
	case x > 0:
		return 1
	case x < 0:
		var zero T
		return zero - 1
	}
	return 0
}

// FakeQuant rounds real values to a uniform grid that includes zero.
type FakeQuant struct {
	Interval
	Scale, InverseScale float32
}

// NewFakeQuant returns the grid of 2^bits points that is closest to spanning an interval.
func NewFakeQuant(outputRange Interval, bits int) FakeQuant {
	last := float32(int32(1)<<bits - 1)
	step := (outputRange.Max - outputRange.Min) / last
	zero := min(max(float32(RoundAway(-outputRange.Min/step)), 0), last)
	return FakeQuant{Interval{(0 - zero) * step, (last - zero) * step}, step, 1 / step}
}

// Apply returns the point nearest to x.
func (q FakeQuant) Apply(x float32) float32 {
	return float32(float32(math.Round(float64((q.Clamp(x)-q.Min)*q.InverseScale)))*q.Scale) + q.Min
}
