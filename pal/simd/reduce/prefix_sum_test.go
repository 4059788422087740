package reduce

import (
	"testing"

	"github.com/tflrun/tflrun/internal/simdtest"
	"github.com/tflrun/tflrun/schema"
)

func checkPrefixSum[T int32 | int64 | float32](tc simdtest.Case, typ schema.Type) {
	rowCount := tc.IntBetween(1, 40)
	columnCount := tc.IntBetween(1, simdtest.Choose(tc, 20, 300))
	exclusive, reverse := tc.IntN(2) == 0, tc.IntN(2) == 0
	src := simdtest.RandomValues[T](tc, rowCount*columnCount)
	actual := simdtest.RandomValues[T](tc, len(src))
	Select(tc.ISA).NewPrefixSum(typ, rowCount, columnCount, exclusive, reverse).Apply(schema.BytesOf(actual), schema.BytesOf(src))

	expected := make([]T, len(src))
	for i := range expected {
		outputRow := i / columnCount
		for row := range rowCount {
			if row == outputRow && !exclusive || row != outputRow && row > outputRow == reverse {
				expected[i] += src[row*columnCount+i%columnCount]
			}
		}
	}
	simdtest.AssertEqual(tc, actual, expected)
}

func TestPrefixSum(t *testing.T) {
	simdtest.Run(t, 60, func(tc simdtest.Case) {
		checkPrefixSum[int32](tc, schema.Int32)
		checkPrefixSum[int64](tc, schema.Int64)
		checkPrefixSum[float32](tc, schema.Float32)
	})
}
