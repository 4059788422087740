package pal

import "math"

// The functions here fill the tables of quantized operators. Unlike those of package math they give the same bits on
// every CPU: they use only the four basic operations, and each product is rounded before it is added to.

// Exp returns e^x to within a few units in the last place.
func Exp(x float64) float64 {
	if !(math.Abs(x) < 800) {
		return math.Exp(x) // zero, infinity or NaN
	}
	const ln2High, ln2Low = 0x1.62e42feep-1, math.Ln2 - 0x1.62e42feep-1
	tableIndex := math.RoundToEven(x * (exp2TableSize * math.Log2E))
	residual := x - float64(tableIndex*(ln2High/exp2TableSize)) - float64(tableIndex*(ln2Low/exp2TableSize))
	square := float64(residual * residual)
	low, high := 1.0/2+float64(residual*(1.0/6)), 1.0/24+float64(residual*(1.0/120))
	shifted := int(tableIndex) + exp2TableSize/2
	base, exponent := exp2Table[shifted&(exp2TableSize-1)], shifted>>exp2TableBits
	y := base + float64(base*(residual+float64(square*(low+float64(square*high)))))
	if math.Abs(x) > 700 {
		return math.Ldexp(y, exponent)
	}
	return float64(y * math.Float64frombits(uint64(exponent+1023)<<52))
}

const (
	exp2TableBits = 6
	exp2TableSize = 1 << exp2TableBits
)

// exp2Table holds 2^x for x from -1/2 upward, in increments of 1/exp2TableSize.
var exp2Table = func() (powers [exp2TableSize]float64) {
	for i := range powers {
		powers[i] = 1 + expm1Small(float64(float64(i-exp2TableSize/2)*(math.Ln2/exp2TableSize)))
	}
	return powers
}()

// expm1Small is the Taylor series of e^x - 1, for |x| up to 0.35.
func expm1Small(x float64) float64 {
	sum := 0.0
	for _, c := range &inverseFactorials {
		sum = float64((sum + c) * x)
	}
	return sum
}

var inverseFactorials = [...]float64{
	1.0 / 6227020800, 1.0 / 479001600, 1.0 / 39916800, 1.0 / 3628800, 1.0 / 362880, 1.0 / 40320, 1.0 / 5040,
	1.0 / 720, 1.0 / 120, 1.0 / 24, 1.0 / 6, 1.0 / 2, 1,
}

func expm1(x float64) float64 {
	if math.Abs(x) < 0.35 {
		return expm1Small(x)
	}
	return Exp(x) - 1
}

func tanh(x float64) float64 {
	e := expm1(-2 * math.Abs(x))
	return math.Copysign(e/(e+2), x)
}

// logarithm returns the natural logarithm of x to within a few units in the last place.
func logarithm(x float64) float64 {
	if !(x > 0 && x <= math.MaxFloat64) {
		return math.Log(x) // infinity or NaN
	}
	fraction, exponent := math.Frexp(x)
	if fraction < math.Sqrt2/2 {
		fraction, exponent = fraction+fraction, exponent-1
	}
	s := (fraction - 1) / (fraction + 1)
	square, sum := s*s, 0.0
	for _, c := range &logSeriesCoefficients {
		sum = float64(sum*square) + c
	}
	return float64(float64(exponent)*math.Ln2) + float64(s*sum)
}

var logSeriesCoefficients = [...]float64{2.0 / 21, 2.0 / 19, 2.0 / 17, 2.0 / 15, 2.0 / 13, 2.0 / 11, 2.0 / 9, 2.0 / 7, 2.0 / 5, 2.0 / 3, 2}

// erfc is good to ten digits, which is enough for a result in float32.
func erfc(x float64) float64 {
	if x < 0 {
		return 2 - erfc(-x)
	}
	square := float64(x * x)
	density := Exp(-square) / math.SqrtPi
	if x < 2.5 {
		term, sum := x, x
		for half := 1.5; term > sum*0x1p-50; half++ {
			term = float64(term * (square / half))
			sum += term
		}
		return 1 - float64(2*density*sum)
	}
	fraction := x
	for half := 14.0; half > 0; half -= 0.5 {
		fraction = x + half/fraction
	}
	return density / fraction
}
