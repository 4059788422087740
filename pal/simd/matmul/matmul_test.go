package matmul

import (
	"testing"

	"github.com/tflrun/tflrun/internal/simdtest"
	"github.com/tflrun/tflrun/schema"
)

func TestMultiply(t *testing.T) {
	simdtest.Run(t, 200, func(tc simdtest.Case) {
		rowCount, depth := tc.IntBetween(1, 20), tc.IntBetween(1, 14)
		columnCount := tc.IntBetween(1, simdtest.Choose(tc, 20, 300))
		generateMatrix := func(rowCount, columnCount int) (values []float32, stride int) {
			stride = columnCount + tc.IntN(4)
			return simdtest.RandomValues[float32](tc, (rowCount-1)*stride+columnCount), stride
		}
		actual, dstStride := generateMatrix(rowCount, columnCount)
		lhs, lhsStride := generateMatrix(rowCount, depth)
		rhs, rhsStride := generateMatrix(depth, columnCount)
		expected := append([]float32(nil), actual...)
		for row := range rowCount {
			for column := range columnCount {
				var sum float32
				for i := range depth {
					sum += lhs[row*lhsStride+i] * rhs[i*rhsStride+column]
				}
				expected[row*dstStride+column] = sum
			}
		}
		Select(tc.ISA).Multiply(Matrix{schema.BytesOf(actual), 4 * dstStride}, Matrix{schema.BytesOf(lhs), 4 * lhsStride},
			Matrix{schema.BytesOf(rhs), 4 * rhsStride}, rowCount, columnCount, depth)
		simdtest.AssertEqual(tc, actual, expected)
	})
}
