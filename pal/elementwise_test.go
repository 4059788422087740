package pal

import (
	"math"
	"math/rand/v2"
	"testing"

	"github.com/tflrun/tflrun/schema"
)

func assertNear(t *testing.T, actual, expected, tolerance float64, description ...any) {
	t.Helper()
	if actual != expected && !(math.Abs(actual-expected) <= tolerance) {
		t.Fatalf("%v is %v, expected %v", description, actual, expected)
	}
}

func TestElementaryFunctions(t *testing.T) {
	runSeeded(5000, func(r *rand.Rand) {
		x := math.Ldexp(r.NormFloat64(), r.IntN(16)-10)
		for name, f := range map[string][2]func(float64) float64{"exp": {Exp, math.Exp}, "expm1": {expm1, math.Expm1}, "tanh": {tanh, math.Tanh}} {
			assertNear(t, f[0](x), f[1](x), 2e-15*math.Abs(f[1](x)), name, x)
		}
		assertNear(t, erfc(x), math.Erfc(x), 1e-10*math.Erfc(x)+1e-300, "erfc", x)
		assertNear(t, logarithm(math.Exp(x)), math.Log(math.Exp(x)), 2e-15*math.Abs(x), "log", x)
	})
}

func TestFixedPointFunctions(t *testing.T) {
	runSeeded(5000, func(r *rand.Rand) {
		raw, bits := generateEdgeInt32(r), 1+r.IntN(6)
		x, short := math.Ldexp(float64(raw), bits-31), math.Ldexp(float64(raw>>16), -12)
		assertNear(t, float64(fixedExp(min(raw, -raw), bits))*0x1p-31, math.Exp(-math.Abs(x)), 3e-7, "exp", raw, bits)
		assertNear(t, float64(FixedLogistic(raw, bits))*0x1p-31, 1/(1+math.Exp(-x)), 2e-7, "logistic", raw, bits)
		assertNear(t, float64(FixedTanh(raw, bits))*0x1p-31, math.Tanh(x), 3e-7, "tanh", raw, bits)
		assertNear(t, float64(FixedTanh(int16(raw>>16), 3))*0x1p-15, math.Tanh(short), 5e-4, "short tanh", raw>>16)
		if raw > 0 {
			reciprocal, shift := fixedReciprocal(raw, bits)
			assertNear(t, math.Ldexp(float64(reciprocal), -31-shift)*x, 1, 1e-8, "reciprocal", raw, bits)
			root := inverseSqrt(raw)
			assertNear(t, math.Ldexp(float64(root.Mantissa), root.Exponent-31)*math.Sqrt(float64(raw)), 1, 2e-5, "inverse root", raw)
		}
	})
}

func generate8BitParams(r *rand.Rand) (a, b, out QuantizationParams, qmin int32) {
	typ := []schema.Type{schema.Int8, schema.Uint8}[r.IntN(2)]
	qmin = QuantizationParams{Type: typ}.Bounds().Min
	generateParams := func() QuantizationParams {
		return QuantizationParams{typ, float32(math.Ldexp([]float64{1, 1 + r.Float64()}[min(r.IntN(6), 1)], -4-r.IntN(3))), qmin + r.Int32N(256)}
	}
	return generateParams(), generateParams(), generateParams(), qmin
}

func TestLinearizedAddIsExact(t *testing.T) {
	checkLinearizedAdd(t, ElementwiseRules{Rounding: RoundTwice})
	checkLinearizedAdd(t, ElementwiseRules{Rounding: RoundOnce})
}

func checkLinearizedAdd(t *testing.T, rules ElementwiseRules) {
	const caseCount = 150
	found := 0
	runSeeded(caseCount, func(r *rand.Rand) {
		a, b, out, qmin := generate8BitParams(r)
		s := rules.NewAddParams(a, b, out, AddOptions{Subtracts: r.IntN(2) == 0, Activation: []Interval{Unbounded(), {0, 6}}[r.IntN(2)]})
		linear := s.Linearize(qmin)
		if linear == nil {
			return
		}
		found++
		for i := range int32(1 << 16) {
			if x, y := qmin+i>>8, qmin+i&255; s.Bounds.Apply(linear.Apply(x, y)) != s.Apply(x, y) {
				t.Fatalf("%+v differs from %+v at %d, %d", linear, s, x, y)
			}
		}
	})
	if found < caseCount*9/10 {
		t.Errorf("only %d of %d additions have a linear form", found, caseCount)
	}
}

func TestFloatMultiplierIsExact(t *testing.T) {
	for _, rules := range []ElementwiseRules{{}, {Float64Scales: true}, {Rounding: RoundOnce, Float64Scales: true}, {Delegated: true}} {
		checkFloatMultiplier(t, rules)
	}
}

func checkFloatMultiplier(t *testing.T, rules ElementwiseRules) {
	const caseCount = 60
	found := 0
	runSeeded(caseCount, func(r *rand.Rand) {
		a, b, out, _ := generate8BitParams(r)
		out.Scale = float32(math.Ldexp(float64(out.Scale), r.IntN(12)-6))
		p := rules.NewMulParams(a, b, out, []Interval{Unbounded(), {0, 6}}[r.IntN(2)])
		f, ok := p.FindFloatMultiplier()
		if !ok {
			return
		}
		found++
		for x := int32(-255 * 255); x <= 255*255; x++ {
			if p.Bounds.Apply(f.Apply(x)) != p.Bounds.Apply(p.Output.Apply(int64(x))) {
				t.Fatalf("%+v differs from %+v at %d", f, p, x)
			}
		}
	})
	if found < caseCount*9/10 {
		t.Errorf("only %d of %d products have a float32 form", found, caseCount)
	}
}

// TFLite's own shift overflows for the smallest of these quotients.
func TestDivIsWithinHalfAnLSB(t *testing.T) {
	runSeeded(5000, func(r *rand.Rand) {
		a, b, out, qmin := generate8BitParams(r)
		out.Scale = float32(math.Ldexp(float64(out.Scale), r.IntN(12)))
		x, y := qmin+r.Int32N(256), qmin+r.Int32N(256)
		if q := (ElementwiseRules{}).NewDivParams(a, b, out, Unbounded()); y != b.ZeroPoint {
			expected := float64(a.Dequantize(x)/b.Dequantize(y)/out.Scale) + float64(out.ZeroPoint)
			assertNear(t, float64(q.Apply(x, y)), min(max(expected, float64(q.Min)), float64(q.Max)), 0.501, q, x, y)
		}
	})
}
