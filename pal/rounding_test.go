package pal

import (
	"math"
	"math/big"
	"math/rand/v2"
	"testing"

	"github.com/tflrun/tflrun/schema"
)

// Ways in which an exact value rounds to an integer when it lies half-way.
const (
	tieUp = iota
	tieAway
	tieEven
)

func toRational(x float64) *big.Rat { return new(big.Rat).SetFloat64(x) }

// multiplyExactly returns the product of the factors and 2^exponent.
func multiplyExactly(exponent int, factors ...int64) *big.Rat {
	product := toRational(math.Ldexp(1, exponent))
	for _, f := range factors {
		product.Mul(product, big.NewRat(f, 1))
	}
	return product
}

// roundRational rounds x and saturates it to int32.
func roundRational(x *big.Rat, tie int) int32 {
	raised := new(big.Rat).Add(x, big.NewRat(1, 2))
	integer := new(big.Int).Div(raised.Num(), raised.Denom())
	if raised.IsInt() && (tie == tieAway && x.Sign() < 0 || tie == tieEven && integer.Bit(0) == 1) {
		integer.Sub(integer, big.NewInt(1))
	}
	switch {
	case integer.Cmp(big.NewInt(math.MaxInt32)) > 0:
		return math.MaxInt32
	case integer.Cmp(big.NewInt(math.MinInt32)) < 0:
		return math.MinInt32
	}
	return int32(integer.Int64())
}

// generateEdgeInt32 favors the extremes, small values, and those with many trailing zeros, which provoke ties.
func generateEdgeInt32(r *rand.Rand) int32 {
	x := int32(r.Uint32())
	return []int32{x, x >> r.IntN(32), x >> r.IntN(32), x << r.IntN(32), x >> 28, math.MinInt32, math.MaxInt32}[r.IntN(7)]
}

func generateEdgeFactor(r *rand.Rand, qmin, qmax int) float64 {
	fraction := []float64{0.5, 0.75, math.Nextafter(1, 0), 0.5 + r.Float64()/2, 0.5 + r.Float64()/2}[r.IntN(5)]
	return math.Ldexp(fraction, qmin+r.IntN(qmax-qmin+1))
}

func runSeeded(count int, check func(r *rand.Rand)) {
	r := rand.New(rand.NewPCG(1, 2))
	for range count {
		check(r)
	}
}

func assertEqual[T comparable](t *testing.T, actual, expected T, description ...any) {
	t.Helper()
	if actual != expected {
		t.Fatalf("%v is %v, expected %v", description, actual, expected)
	}
}

func TestRoundingPrimitives(t *testing.T) {
	runSeeded(5000, func(r *rand.Rand) {
		a, b, shift := generateEdgeInt32(r), generateEdgeInt32(r), r.IntN(40)
		assertEqual(t, doublingHighMul(a, b), roundRational(multiplyExactly(-31, int64(a), int64(b)), tieUp), "doublingHighMul", a, b)
		assertEqual(t, ShiftRightAway(a, shift), roundRational(multiplyExactly(-shift, int64(a)), tieAway), "ShiftRightAway", a, shift)
		assertEqual(t, shiftRightUp(a, shift), roundRational(multiplyExactly(-shift, int64(a)), tieUp), "shiftRightUp", a, shift)
		assertEqual(t, shiftLeftSaturating(a, shift), roundRational(multiplyExactly(shift, int64(a)), tieUp), "shiftLeftSaturating", a, shift)
		x := math.Ldexp(float64(a), 4-r.IntN(8))
		assertEqual(t, RoundAway(x), roundRational(toRational(x), tieAway), "RoundAway", x)
		assertEqual(t, RoundEven(x), roundRational(toRational(x), tieEven), "RoundEven", x)
	})
	for x, expected := range map[float64]int32{math.NaN(): 0, math.Inf(1): math.MaxInt32, math.Inf(-1): math.MinInt32, -1.9: -1} {
		assertEqual(t, Truncate(x), expected, "Truncate", x)
	}
}

func TestDecompose(t *testing.T) {
	runSeeded(5000, func(r *rand.Rand) {
		value := generateEdgeFactor(r, -40, 40)
		m := Decompose(value)
		if m == (QuantizedMultiplier{}) {
			assertEqual(t, value < 0x1p-32, true, "vanishing", value)
			return
		}
		assertEqual(t, m.Mantissa >= 1<<30 && m.Exponent >= -31, true, "normal form", value)
		assertEqual(t, m.Mantissa, roundRational(toRational(math.Ldexp(value, 31-m.Exponent)), tieAway), "mantissa", value)
		below, ok := DecomposeBelowOne(value)
		assertEqual(t, below, m, "DecomposeBelowOne", value)
		assertEqual(t, ok, multiplyExactly(m.Exponent-31, int64(m.Mantissa)).Cmp(big.NewRat(1, 1)) < 0, "below one", value)
	})
	assertEqual(t, Decompose(0), QuantizedMultiplier{}, "zero")
}

func TestScalerRoundings(t *testing.T) {
	runSeeded(5000, func(r *rand.Rand) {
		factor, sum := generateEdgeFactor(r, -31, 20), int64(generateEdgeInt32(r))
		m := Decompose(factor)
		shifted := roundRational(multiplyExactly(m.LeftShift(), sum), tieUp)
		high := int64(roundRational(multiplyExactly(-31, int64(shifted), int64(m.Mantissa)), tieUp))
		short, wide := int64(min(roundRational(multiplyExactly(-16, int64(m.Mantissa)), tieUp), math.MaxInt16)), sum<<r.IntN(17)
		single, _ := new(big.Rat).Mul(toRational(float64(float32(sum))), toRational(float64(float32(factor)))).Float32()
		double, _ := new(big.Rat).Mul(big.NewRat(wide, 1), toRational(factor)).Float64()
		for _, c := range []struct {
			rounding Rounding
			sum      int64
			expected int32
		}{
			{RoundTwice, sum, roundRational(multiplyExactly(-m.RightShift(), high), tieAway)},
			{RoundTwiceUp, sum, roundRational(multiplyExactly(-m.RightShift(), high), tieUp)},
			{RoundOnce, sum, roundRational(multiplyExactly(-31-m.RightShift(), int64(shifted), int64(m.Mantissa)), tieUp)},
			{RoundWide, wide, roundRational(multiplyExactly(m.Exponent-15, wide, short), tieUp)},
			{RoundFloat32, sum, roundRational(toRational(float64(single)), tieEven)},
			{RoundFloat64, wide, roundRational(toRational(double), tieAway)},
		} {
			assertEqual(t, NewScaler(c.rounding, factor).Apply(c.sum), c.expected, c.rounding, factor, c.sum)
		}
	})
}

func TestActivationBounds(t *testing.T) {
	activations := []schema.Activation{schema.ActivationNone, schema.ActivationRelu, schema.ActivationRelu6, schema.ActivationReluN1To1}
	runSeeded(3000, func(r *rand.Rand) {
		typ := []schema.Type{schema.Int8, schema.Uint8, schema.Int16}[r.IntN(3)]
		qmin, qmax, _ := typ.Range()
		scale, zero := float32(generateEdgeFactor(r, -40, 3)), qmin+r.Int64N(qmax-qmin+1)
		if r.IntN(2) == 0 {
			scale = float32(generateEdgeFactor(r, -6, 3))
		}
		interval, _ := GetActivationRange(activations[r.IntN(len(activations))])
		for rule, tie := range map[ActivationRounding]int{ActivationTiesAway: tieAway, ActivationTiesEven: tieEven} {
			bound := func(end float32) int32 {
				scaled, _ := new(big.Rat).Quo(toRational(min(max(float64(end), -1e9), 1e9)), toRational(float64(scale))).Float32()
				q := int64(roundRational(toRational(float64(scaled)), tie)) + zero
				if rule == ActivationTiesEven {
					offsetValue, _ := new(big.Rat).Add(toRational(float64(scaled)), big.NewRat(zero, 1)).Float32()
					q = int64(roundRational(toRational(float64(offsetValue)), tie))
				}
				return int32(min(max(q, qmin), qmax))
			}
			expected := Bounds{int32(zero), bound(interval.Min), bound(interval.Max)}
			assertEqual(t, rule.QuantizeRange(interval, typ, scale, int32(zero)), expected, rule, interval, typ, scale, zero)
		}
	})
	_, ok := GetActivationRange(schema.ActivationTanh)
	assertEqual(t, ok, false, "tanh as a clamp")
}
