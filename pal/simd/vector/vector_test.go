package vector

import (
	"slices"
	"testing"

	"github.com/tflrun/tflrun/internal/simdtest"
	"github.com/tflrun/tflrun/pal"
	"github.com/tflrun/tflrun/schema"
)

func TestUnpack(t *testing.T) {
	simdtest.Run(t, 100, func(tc simdtest.Case) {
		typ, first, count := simdtest.Choose(tc, schema.Int4, schema.Uint4, schema.Int2), simdtest.Choose(tc, 0, 4, tc.IntN(5)), tc.IntN(400)
		src := simdtest.RandomInts[uint8](tc, typ.Bytes(first+count), 0, 255)
		actual, expected := simdtest.NewGuarded[int8](tc, count), make([]int8, count)
		Select(tc.ISA).Unpack(actual, src, typ, first)
		pal.Unpack(expected, src, typ, first)
		simdtest.AssertEqual(tc, actual, expected)
	})
}

func TestScaleInt8s(t *testing.T) {
	simdtest.Run(t, 50, func(tc simdtest.Case) {
		scales, width := simdtest.RandomFloats(tc, tc.IntN(4), 1), tc.IntN(200)
		src := simdtest.RandomInts[int8](tc, len(scales)*width, -128, 127)
		actual, expected := simdtest.NewGuarded[float32](tc, len(src)), make([]float32, len(src))
		Select(tc.ISA).ScaleInt8s(actual, src, scales, width)
		for i, v := range src {
			expected[i] = float32(v) * scales[i/width]
		}
		simdtest.AssertEqual(tc, actual, expected)
	})
}

func checkAccumulator[T int8 | int32 | int64 | float32](tc simdtest.Case, typ schema.Type, random func() T, add func(a, b T) T) {
	count := tc.IntN(200)
	accumulators, terms := simdtest.NewGuarded[T](tc, count), simdtest.NewGuarded[T](tc, count)
	expected := slices.Clone(accumulators)
	for i := range accumulators {
		accumulators[i], terms[i] = random(), random()
		expected[i] = add(accumulators[i], terms[i])
	}
	Select(tc.ISA).SelectAccumulate(typ)(schema.BytesOf(accumulators), schema.BytesOf(terms))
	simdtest.AssertEqual(tc, accumulators, expected)

	width := tc.IntBetween(min(count, 1), count)
	offsets := make([]int, count/max(width, 1))
	for r := range offsets {
		offset := tc.IntN(count - width + 1)
		offsets[r] = offset * typ.Size()
		for i, term := range terms[r*width:][:width] {
			expected[offset+i] = add(expected[offset+i], term)
		}
	}
	Select(tc.ISA).SelectScatterAdd(typ)(schema.BytesOf(accumulators), schema.BytesOf(terms), offsets, width*typ.Size())
	simdtest.AssertEqual(tc, accumulators, expected)
}

func TestAccumulator(t *testing.T) {
	simdtest.Run(t, 50, func(tc simdtest.Case) {
		checkAccumulator(tc, schema.Int8, func() int8 { return int8(tc.Int()) }, func(a, b int8) int8 { return a + b })
		checkAccumulator(tc, schema.Int32, tc.Int32, func(a, b int32) int32 { return a + b })
		checkAccumulator(tc, schema.Int64, tc.Int64, func(a, b int64) int64 { return a + b })
		checkAccumulator(tc, schema.Float32, tc.Float32, func(a, b float32) float32 { return a + b })
		checkAccumulator(tc, schema.Bool, func() int8 { return int8(tc.IntN(2)) }, func(a, b int8) int8 { return a | b })
	})
}

func checkFillRange[T int32 | int64 | float32](tc simdtest.Case, start, step T) {
	actual := simdtest.NewGuarded[T](tc, tc.IntN(100))
	expected := make([]T, len(actual))
	for i := range expected {
		expected[i] = start + T(i)*step
	}
	FillRange(Select(tc.ISA), actual, start, step)
	simdtest.AssertEqual(tc, actual, expected)
}

func TestFillRange(t *testing.T) {
	simdtest.Run(t, 50, func(tc simdtest.Case) {
		checkFillRange(tc, int32(tc.Uint32()), int32(tc.Uint32()))
		checkFillRange(tc, int64(tc.Uint64()), int64(tc.Uint64()))
		checkFillRange(tc, float32(tc.IntBetween(-9, 9)), float32(tc.IntBetween(-9, 9))/4)
	})
}
