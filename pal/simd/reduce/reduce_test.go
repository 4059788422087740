package reduce

import (
	"math"
	"testing"

	"github.com/tflrun/tflrun/internal/simdtest"
	"github.com/tflrun/tflrun/pal/simd"
	"github.com/tflrun/tflrun/schema"
)

// generateInputs returns random inputs for op. Floats are chosen so that results are exact in any order.
func generateInputs[T simd.Number](tc simdtest.Case, count int, op Op) []T {
	values := simdtest.NewGuarded[T](tc, count)
	isFloat := T(1)/2 != 0
	for i := range values {
		switch {
		case isFloat && op == Product:
			values[i] = T(simdtest.Choose(tc, -1.0, 1, 1, -1, 2, 0.5))
		case isFloat && op >= Max && tc.IntN(5) == 0:
			values[i] = T(math.NaN())
		case isFloat:
			values[i] = T(tc.IntBetween(-100, 100))
		case op == Product:
			values[i] = T(tc.Int64() | 1)
		default:
			values[i] = T(tc.Int64())
		}
	}
	return values
}

func accumulateReference[T simd.Number](op Op, acc, x T) T {
	switch {
	case math.IsNaN(float64(x)):
		return acc
	case op == Sum:
		return acc + x
	case op == SumSquares:
		return acc + x*x
	case op == Product:
		return acc * x
	case op == Max:
		return max(acc, x)
	}
	return min(acc, x)
}

func checkReducer[In, Acc simd.Number](tc simdtest.Case, inputType, accType schema.Type, ops ...Op) {
	op := simdtest.Choose(tc, ops...)
	outputCount := tc.IntBetween(1, 9)
	channelCount := simdtest.Choose(tc, tc.IntBetween(1, 20), tc.IntBetween(1, 330))
	rowCount, tapCount := tc.IntBetween(1, 3), tc.IntBetween(1, 4)
	// These strides are in elements.
	dstStride := channelCount + tc.IntN(2)
	srcStride := simdtest.Choose(tc, channelCount, tc.IntN(400))
	rowStride, tapStride := tc.IntN(400), tc.IntN(400)
	inputBytes := inputType.Size()
	reducer := Select(tc.ISA).NewReducer(op, inputType, accType, Strides{
		Dst: dstStride * accType.Size(), Src: srcStride * inputBytes, Row: rowStride * inputBytes, Tap: tapStride * inputBytes,
	})

	src := generateInputs[In](tc, (outputCount-1)*srcStride+channelCount, op)
	if op >= Max {
		for output := range outputCount {
			src[output*srcStride+tc.IntN(channelCount)] = 3 // a row must not be all NaN
		}
	}
	actual := simdtest.NewGuarded[Acc](tc, outputCount)
	reducer.ReduceRows(schema.BytesOf(actual), schema.BytesOf(src), outputCount, channelCount)
	expected := make([]Acc, outputCount)
	for output := range expected {
		expected[output] = map[Op]Acc{Product: 1, Max: 3, Min: 3}[op]
		for _, x := range src[output*srcStride:][:channelCount] {
			expected[output] = accumulateReference(op, expected[output], Acc(x))
		}
	}
	simdtest.AssertEqual(tc, actual, expected)

	const minValue, maxValue = 10, 90
	initial := Acc(5)
	reducer.SetInitialValue(float64(initial))
	if op >= Max {
		reducer.SetBounds(minValue, maxValue)
		initial = map[Op]Acc{Max: minValue, Min: maxValue}[op]
	}
	src = generateInputs[In](tc, (outputCount-1)*srcStride+(rowCount-1)*rowStride+(tapCount-1)*tapStride+channelCount, op)
	actual = simdtest.NewGuarded[Acc](tc, (outputCount-1)*dstStride+channelCount)
	reducer.ReduceWindows(schema.BytesOf(actual), schema.BytesOf(src), outputCount, channelCount, rowCount, tapCount)
	expected = make([]Acc, len(actual))
	for i := range outputCount * channelCount {
		output, channel := i/channelCount, i%channelCount
		acc := initial
		for j := range rowCount * tapCount {
			acc = accumulateReference(op, acc, Acc(src[output*srcStride+j/tapCount*rowStride+j%tapCount*tapStride+channel]))
		}
		if op >= Max {
			acc = min(max(acc, minValue), maxValue)
		}
		expected[output*dstStride+channel] = acc
	}
	simdtest.AssertEqual(tc, actual, expected)
}

func TestReducer(t *testing.T) {
	allOps := []Op{Sum, SumSquares, Product, Max, Min}
	simdtest.Run(t, 120, func(tc simdtest.Case) {
		checkReducer[int8, int8](tc, schema.Int8, schema.Int8, Max, Min, Product)
		checkReducer[uint8, uint8](tc, schema.Uint8, schema.Uint8, Max, Min)
		checkReducer[int16, int16](tc, schema.Int16, schema.Int16, Max, Min, Sum)
		checkReducer[int8, int16](tc, schema.Int8, schema.Int16, Sum)
		checkReducer[uint8, int16](tc, schema.Uint8, schema.Int16, Sum)
		checkReducer[int16, int64](tc, schema.Int16, schema.Int64, Sum)
		checkReducer[int8, int32](tc, schema.Int8, schema.Int32, Sum)
		checkReducer[uint8, int32](tc, schema.Uint8, schema.Int32, Sum)
		checkReducer[int16, int32](tc, schema.Int16, schema.Int32, Sum)
		checkReducer[int32, int32](tc, schema.Int32, schema.Int32, allOps...)
		checkReducer[int32, int64](tc, schema.Int32, schema.Int64, Sum, SumSquares)
		checkReducer[int64, int64](tc, schema.Int64, schema.Int64, allOps...)
		checkReducer[float32, float32](tc, schema.Float32, schema.Float32, allOps...)
	})
}

func TestReducerMean(t *testing.T) {
	simdtest.Run(t, 60, func(tc simdtest.Case) {
		outputCount, channelCount := tc.IntBetween(1, 9), tc.IntBetween(1, 150)
		rowCount, tapCount := tc.IntBetween(1, 3), tc.IntBetween(1, 4)
		srcStride, rowStride := tc.IntN(400), tc.IntN(400)
		reducer := Select(tc.ISA).NewReducer(Mean, schema.Float32, schema.Float32, Strides{
			Dst: 4 * channelCount, Src: 4 * srcStride, Row: 4 * rowStride, Tap: 4 * channelCount,
		})
		reducer.SetBounds(-20, 30)
		src := generateInputs[float32](tc, (outputCount-1)*srcStride+(rowCount-1)*rowStride+tapCount*channelCount, Sum)
		actual := simdtest.NewGuarded[float32](tc, outputCount*channelCount)
		reducer.ReduceWindows(schema.BytesOf(actual), schema.BytesOf(src), outputCount, channelCount, rowCount, tapCount)

		expected := make([]float32, len(actual))
		for i := range expected {
			for j := range rowCount * tapCount {
				expected[i] += src[i/channelCount*srcStride+j/tapCount*rowStride+j%tapCount*channelCount+i%channelCount]
			}
			expected[i] = min(max(expected[i]/float32(rowCount*tapCount), -20), 30)
		}
		simdtest.AssertEqual(tc, actual, expected)
	})
}
