package rowwise

import (
	"math"
	"testing"

	"github.com/tflrun/tflrun/internal/simdtest"
	"github.com/tflrun/tflrun/pal"
	"github.com/tflrun/tflrun/pal/simd"
	"github.com/tflrun/tflrun/schema"
)

func applyAffineReference(a pal.RowAffine, x float32) float64 {
	return float64(float32((x-a.Center)*a.Factor) + a.Offset)
}

func checkQuantizedOutputs[T simd.QuantizedInteger](tc simdtest.Case, typ schema.Type) {
	kernels := Select(tc.ISA)
	typeMin, typeMax, _ := typ.Range()
	rowCount, width := tc.IntBetween(1, 3), tc.IntBetween(1, 100)
	zeroPoint := int32(tc.IntBetween(-128, 255))
	actual := simdtest.NewGuarded[T](tc, rowCount*width)
	assertOutputs := func(reference func(row, i int) float64) {
		tc.Helper()
		expected := make([]T, len(actual))
		for i := range expected {
			expected[i] = T(min(max(reference(i/width, i), float64(typeMin)), float64(typeMax)))
		}
		simdtest.AssertEqual(tc, actual, expected)
	}

	count := simdtest.Choose(tc, tc.IntBetween(1, 10), tc.IntBetween(1, MaxAverageCount(typ)), MaxAverageCount(typ))
	sums := simdtest.RandomInts[int32](tc, len(actual), typeMin*int64(count), typeMax*int64(count))
	for i := 0; i < len(sums); i += 2 {
		sums[i] = sums[i]/int32(count)*int32(count) + int32(count/2+tc.IntN(2)) // at or next to a rounding tie
	}
	bounds := pal.Interval{Min: float32(typeMin + 3), Max: float32(typeMax - 3)}
	kernels.NewAverager(typ, bounds)(schema.BytesOf(actual), schema.BytesOf(sums), count)
	assertOutputs(func(_, i int) float64 {
		return float64(bounds.Clamp(float32(math.Round(float64(sums[i]) / float64(count)))))
	})

	inputBits := tc.IntBetween(4, 29)
	multipliers := make([]pal.RowMultiplier, rowCount)
	for row := range multipliers {
		multipliers[row] = pal.RowMultiplier{
			Bias:       int32(tc.IntBetween(-9, 9)),
			LeftShift:  int32(tc.IntN(30 - inputBits)),
			Mantissa:   simdtest.Choose(tc, 1<<30, math.MaxInt32, tc.Int32()),
			RightShift: tc.Int32N(32),
		}
	}
	ints := simdtest.RandomInts[int32](tc, len(actual), -1<<inputBits, 1<<inputBits)
	kernels.NewRequantizer(pal.RoundTwice, typ, zeroPoint)(schema.BytesOf(actual), ints, multipliers, width)
	assertOutputs(func(row, i int) float64 {
		m := multipliers[row]
		highProduct := (int64(ints[i]+m.Bias)<<m.LeftShift*int64(m.Mantissa) + 1<<30) >> 31
		return math.Round(math.Ldexp(float64(highProduct), -int(m.RightShift))) + float64(zeroPoint)
	})

	kernels.NewRequantizer(pal.RoundOnce, typ, zeroPoint)(schema.BytesOf(actual), ints, multipliers, width)
	assertOutputs(func(row, i int) float64 {
		m := multipliers[row]
		product := int64(ints[i]+m.Bias) << m.LeftShift * int64(m.Mantissa)
		return float64((product+1<<(30+m.RightShift))>>(31+m.RightShift)) + float64(zeroPoint)
	})

	affines := make([]pal.RowAffine, rowCount)
	for row := range affines {
		affines[row] = pal.RowAffine{
			Center: 3,
			Factor: simdtest.Choose(tc, 0.5, 1e12, 200/float32(int(1)<<inputBits)),
			Offset: simdtest.Choose(tc, 0, tc.Float32()),
		}
	}
	floats := simdtest.NewGuarded[float32](tc, len(actual))
	for i, x := range ints {
		floats[i] = float32(x)
	}
	for rounding, round := range map[pal.FloatRounding]func(float64) float64{pal.TiesEven: math.RoundToEven, pal.TiesAway: math.Round} {
		for inputType, src := range map[schema.Type][]byte{schema.Int32: schema.BytesOf(ints), schema.Float32: schema.BytesOf(floats)} {
			mulAdd := simdtest.Choose(tc, pal.MulAddSeparate, pal.MulAddFused)
			kernels.NewQuantizingAffineMap(inputType, typ, mulAdd, rounding, zeroPoint).Apply(schema.BytesOf(actual), src, affines, width)
			assertOutputs(func(row, i int) float64 {
				a := affines[row]
				value := applyAffineReference(a, floats[i])
				if mulAdd == pal.MulAddFused {
					value = float64(mulAdd.Apply(floats[i]-a.Center, a.Factor, a.Offset))
				}
				return round(value) + float64(zeroPoint)
			})
		}
	}
}

func TestQuantizedOutputs(t *testing.T) {
	simdtest.Run(t, 150, func(tc simdtest.Case) {
		checkQuantizedOutputs[int8](tc, schema.Int8)
		checkQuantizedOutputs[uint8](tc, schema.Uint8)
		checkQuantizedOutputs[int16](tc, schema.Int16)
	})
}

func TestFloatOutputs(t *testing.T) {
	simdtest.Run(t, 100, func(tc simdtest.Case) {
		kernels := Select(tc.ISA)
		rowCount, width := tc.IntBetween(1, 3), tc.IntBetween(1, 100)
		src := simdtest.RandomFloats(tc, rowCount*width, 40)
		actual := simdtest.NewGuarded[float32](tc, len(src))
		assertOutputs := func(tolerance float64, reference func(row int, x float32) float64) {
			tc.Helper()
			for i, x := range src {
				expected := reference(i/width, x)
				bothNaN := math.IsNaN(expected) && math.IsNaN(float64(actual[i]))
				if !(math.Abs(float64(actual[i])-expected) <= tolerance*math.Abs(expected)) && !bothNaN {
					tc.Fatalf("element %d is %g, expected %g", i, actual[i], expected)
				}
			}
		}
		bounds := pal.Interval{Min: 0.25, Max: 2}
		kernels.NewAverager(schema.Float32, bounds)(schema.BytesOf(actual), schema.BytesOf(src), 7)
		assertOutputs(0, func(_ int, x float32) float64 { return float64(bounds.Clamp(x / 7)) })
		kernels.NewRMSAverager(bounds)(schema.BytesOf(actual), schema.BytesOf(src), 7)
		assertOutputs(0, func(_ int, x float32) float64 { return float64(bounds.Clamp(float32(math.Sqrt(float64(x / 7))))) })

		affines := []pal.RowAffine{{Center: 1, Factor: 0.3, Offset: 2}, {Factor: -7}, {Center: -0.1, Factor: 1}}[:rowCount]
		kernels.NewFloatAffineMap().Apply(schema.BytesOf(actual), schema.BytesOf(src), affines, width)
		assertOutputs(0, func(row int, x float32) float64 { return applyAffineReference(affines[row], x) })

		maxima := simdtest.RandomFloats(tc, rowCount, 40)
		sums := simdtest.NewGuarded[float32](tc, rowCount)
		kernels.ComputeExponentials(actual, sums, src, maxima, width, 0.75)
		assertOutputs(1e-6, func(row int, x float32) float64 { return math.Exp(float64((x - maxima[row]) * 0.75)) })
		expectedSums := make([]float32, rowCount)
		for i, exponential := range actual {
			expectedSums[i/width] += exponential
		}
		for row, expected := range expectedSums {
			if !(math.Abs(float64(sums[row]/expected-1)) < 1e-5) {
				tc.Fatalf("the sum of row %d is %g, expected %g", row, sums[row], expected)
			}
		}
	})
}

func TestLookupExponentials(t *testing.T) {
	simdtest.Run(t, 100, func(tc simdtest.Case) {
		rowCount, width := tc.IntBetween(1, 3), tc.IntBetween(1, 100)
		table := simdtest.RandomInts[int32](tc, 256, 0, math.MaxInt32)
		src := simdtest.RandomInts[uint8](tc, rowCount*width, 0, 255)
		maxima := simdtest.RandomInts[uint8](tc, rowCount, 0, 255)
		actual, actualSums := simdtest.NewGuarded[int32](tc, len(src)), simdtest.NewGuarded[int32](tc, rowCount)
		Select(tc.ISA).LookupExponentials(actual, actualSums, src, maxima, width, (*pal.SoftmaxTable)(table))

		expected, expectedSums := make([]int32, len(src)), make([]int32, rowCount)
		for i, x := range src {
			expected[i] = table[maxima[i/width]-x]
			expectedSums[i/width] += int32(math.Round(float64(expected[i]) / 4096))
		}
		simdtest.AssertEqual(tc, actual, expected)
		simdtest.AssertEqual(tc, actualSums, expectedSums)
	})
}

func TestComputeReciprocals(t *testing.T) {
	simdtest.Run(t, 100, func(tc simdtest.Case) {
		inputs := simdtest.RandomInts[int32](tc, tc.IntBetween(1, 70), 1<<30, math.MaxInt32)
		actual := simdtest.NewGuarded[int32](tc, len(inputs))
		copy(actual, inputs)
		Select(tc.ISA).ComputeReciprocals(actual)
		for i, x := range inputs {
			// The input is Q1.30 and the output Q0.31. Newton-Raphson division leaves an error of a few LSB.
			exact := 0x1p61 / float64(x)
			if math.Abs(float64(actual[i])-exact) > 16 || actual[i] != pal.ReciprocalOfNormalized(x) {
				tc.Fatalf("the reciprocal of %d is %d, expected %d (exactly %g)", x, actual[i], pal.ReciprocalOfNormalized(x), exact)
			}
		}
	})
}
