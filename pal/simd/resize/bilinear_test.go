package resize

import (
	"math"
	"testing"

	"github.com/tflrun/tflrun/internal/simdtest"
	"github.com/tflrun/tflrun/pal"
	"github.com/tflrun/tflrun/pal/simd"
	"github.com/tflrun/tflrun/schema"
)

func checkBilinear[T simd.Number](tc simdtest.Case, typ schema.Type, rules ...pal.BilinearRule) {
	rule, width, channelCount := simdtest.Choose(tc, rules...), tc.IntBetween(1, 6), simdtest.Choose(tc, tc.IntBetween(1, 9), tc.IntBetween(1, 90))
	taps := rule.ComputeTaps(pal.MulAddSeparate, width, simdtest.Choose(tc, 2*width, tc.IntBetween(1, 12)), false, tc.IntN(2) == 0)
	top, bottom, actual := simdtest.RandomValues[T](tc, width*channelCount), simdtest.RandomValues[T](tc, width*channelCount), simdtest.NewGuarded[T](tc, len(taps)*channelCount)
	b, weight := Select(tc.ISA).NewBilinear(rule, typ, taps, channelCount), int32(simdtest.Choose(tc, 0, 1024, 2048, tc.IntN(2049)))
	y := tc.Float32()
	if rule.IsNonSeparable() {
		b.Blend(schema.BytesOf(actual), schema.BytesOf(top), schema.BytesOf(bottom), y)
	} else {
		upper, lower := simdtest.NewGuarded[int32](tc, len(actual)), simdtest.NewGuarded[int32](tc, len(actual))
		b.InterpolateHorizontally(upper, schema.BytesOf(top))
		b.InterpolateHorizontally(lower, schema.BytesOf(bottom))
		b.InterpolateVertically(schema.BytesOf(actual), upper, lower, pal.BilinearTap{Weight: weight, Fraction: y})
	}
	expected := make([]T, len(actual))
	for i := range expected {
		tap := taps[i/channelCount]
		left, right := tap.Low*channelCount+i%channelCount, tap.High*channelCount+i%channelCount
		interpolate := func(a, b float64, weight int32) float64 { return a + (b-a)*float64(weight)/2048 }
		exact := interpolate(interpolate(float64(top[left]), float64(top[right]), tap.Weight),
			interpolate(float64(bottom[left]), float64(bottom[right]), tap.Weight), weight)
		blendFloats := func(a, b T, fraction float32) T { return T(float32(a)*(1-fraction)) + T(float32(b)*fraction) }
		switch {
		case rule == pal.BilinearSeparable:
			expected[i] = blendFloats(blendFloats(top[left], top[right], tap.Fraction), blendFloats(bottom[left], bottom[right], tap.Fraction), y)
		case rule.IsNonSeparable():
			expected[i] = T(rule.Blend(float32(top[left]), float32(top[right]), float32(bottom[left]), float32(bottom[right]), y, tap.Fraction) + 0.5)
		case rule == pal.BilinearQ10:
			expected[i] = T(math.Round(exact))
		default:
			expected[i] = T(math.Floor(exact + 0.5))
		}
	}
	simdtest.AssertEqual(tc, actual, expected)
}

func TestBilinear(t *testing.T) {
	simdtest.Run(t, 150, func(tc simdtest.Case) {
		checkBilinear[int8](tc, schema.Int8, pal.BilinearQ10, pal.BilinearQ10Up, pal.BilinearQ11)
		checkBilinear[uint8](tc, schema.Uint8, pal.BilinearQ11, pal.BilinearFloat, pal.BilinearFloatProducts, pal.BilinearFloatFused)
		checkBilinear[int16](tc, schema.Int16, pal.BilinearQ10, pal.BilinearQ10Up)
		checkBilinear[float32](tc, schema.Float32, pal.BilinearSeparable)
	})
}
