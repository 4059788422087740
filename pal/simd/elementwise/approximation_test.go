package elementwise

import (
	"math"
	"testing"

	"github.com/tflrun/tflrun/internal/simdtest"
	"github.com/tflrun/tflrun/pal"
	"github.com/tflrun/tflrun/schema"
)

var approximateFunctions = []pal.Function{
	pal.FnRsqrt, pal.FnHardSwish, pal.FnExp, pal.FnLog, pal.FnSin, pal.FnCos, pal.FnLogistic, pal.FnTanh, pal.FnElu, pal.FnGelu, pal.FnGeluTanh,
}

func TestApproximateFunctions(t *testing.T) {
	simdtest.Run(t, 100, func(tc simdtest.Case) {
		for _, f := range approximateFunctions {
			src := schema.View[float32](generateElements(tc, schema.Float32, tc.IntN(300)))
			actual := simdtest.NewGuarded[float32](tc, len(src))
			Select(tc.ISA).NewFunction(f, schema.Float32).Apply(schema.BytesOf(actual), schema.BytesOf(src))
			for i, x := range src {
				g, expected := float64(actual[i]), float64(f.Apply(x))
				tolerance := 5e-7*math.Abs(expected) + 1e-38
				if f == pal.FnGelu || f == pal.FnGeluTanh {
					tolerance = 4e-7 * min(math.Abs(float64(x)), max(expected, 6.5))
				}
				// The reference's own product overflows for the largest float.
				overflows := f == pal.FnHardSwish && x == math.MaxFloat32
				isFlushed := tc.ISA.VectorBytes > 0 && actual[i] == 0 && flushSubnormal(f.Apply(x)) == 0
				if !overflows && !isFlushed && !isNear(actual[i], f.Apply(x), tolerance+1e-44) {
					tc.Fatalf("%s(%g) = %g, expected %g", functionKernels[f].assembly.name, x, g, expected)
				}
			}
		}
	})
}

// One ULP of a float16 exceeds the tolerance for floats, so the approximations must round as pal does.
func TestFunctionsOfEveryFloat16(t *testing.T) {
	src := make([]uint16, 1<<16)
	for i := range src {
		src[i] = uint16(i)
	}
	for _, f := range approximateFunctions {
		expected := f.TabulateFloat16()
		simdtest.Run(t, 1, func(tc simdtest.Case) {
			actual, splitIndex := make([]uint16, len(src)), tc.IntN(100)
			m := Select(tc.ISA).NewFunction(f, schema.Float16)
			m.Apply(schema.BytesOf(actual[:splitIndex]), schema.BytesOf(src))
			m.Apply(schema.BytesOf(actual[splitIndex:]), schema.BytesOf(src[splitIndex:]))
			for i := range src {
				if g, w := pal.FromFloat16(actual[i]), pal.FromFloat16(expected[i]); !isNear(g, w, 0) {
					tc.Fatalf("%s(%g) = %g, expected %g", functionKernels[f].assembly.name, pal.FromFloat16(src[i]), g, w)
				}
			}
		})
	}
}

func TestSwishEqualsLogisticTimesInput(t *testing.T) {
	simdtest.Run(t, 50, func(tc simdtest.Case) {
		src := generateElements(tc, schema.Float32, tc.IntN(300))
		actual, expected := simdtest.NewGuarded[byte](tc, len(src)), make([]byte, len(src))
		Select(tc.ISA).NewSwish().Apply(actual, src)
		Select(tc.ISA).NewFunction(pal.FnLogistic, schema.Float32).Apply(expected, src)
		Select(tc.ISA).NewOperation(pal.Mul, schema.Float32, pal.Unbounded()).Apply(expected, expected, src)
		assertEqualElements(tc, "swish", schema.Float32, actual, expected)
	})
}

func isNear(actual, expected float32, tolerance float64) bool {
	g, w := float64(actual), float64(expected)
	return g == w || math.IsNaN(g) && math.IsNaN(w) || math.Abs(g-w) <= min(tolerance, math.MaxFloat32)
}

func TestPowAndAtan2(t *testing.T) {
	simdtest.Run(t, 200, func(tc simdtest.Case) {
		op, function, ulps := pal.Pow, math.Pow, 1.0
		if tc.IntN(2) == 0 {
			op, function, ulps = pal.Atan2, math.Atan2, 3
		}
		count := tc.IntN(200)
		a, b := schema.View[float32](generateElements(tc, schema.Float32, count)), schema.View[float32](generateElements(tc, schema.Float32, count))
		if isIntegerPower := op == pal.Pow && tc.IntN(3) == 0; isIntegerPower {
			for i := range a {
				a[i], b[i], ulps = float32(tc.IntBetween(-15, 15)), float32(tc.IntBetween(0, 6)), 0
			}
		}
		actual := simdtest.NewGuarded[float32](tc, count)
		Select(tc.ISA).NewOperation(op, schema.Float32, pal.Unbounded()).Apply(schema.BytesOf(actual), schema.BytesOf(a), schema.BytesOf(b))
		for i := range actual {
			expected := float32(function(float64(a[i]), float64(b[i])))
			if !isNear(actual[i], expected, ulps*(0x1p-23*math.Abs(float64(expected))+0x1p-149)) {
				tc.Fatalf("%s(%g, %g) = %g, expected %g", operationAssembly[op].name, a[i], b[i], actual[i], expected)
			}
		}
	})
}

func TestAtan2OfFloat64(t *testing.T) {
	simdtest.Run(t, 200, func(tc simdtest.Case) {
		count := tc.IntN(100)
		y, x, actual := simdtest.NewGuarded[float64](tc, count), simdtest.NewGuarded[float64](tc, count), simdtest.NewGuarded[float64](tc, count)
		for i := range actual {
			y[i], x[i] = float64(generateFloat(tc))*simdtest.Choose(tc, 1, -1, tc.Float64()), float64(generateFloat(tc))*simdtest.Choose[float64](tc, 1, -1)
		}
		Select(tc.ISA).NewOperation(pal.Atan2, schema.Float64, pal.Unbounded()).Apply(schema.BytesOf(actual), schema.BytesOf(y), schema.BytesOf(x))
		for i, g := range actual {
			if expected := math.Atan2(y[i], x[i]); !(math.Abs(g-expected) <= 3*0x1p-52*math.Abs(expected) || math.IsNaN(g) && math.IsNaN(expected)) {
				tc.Fatalf("atan2(%g, %g) = %g, expected %g", y[i], x[i], g, expected)
			}
		}
	})
}
