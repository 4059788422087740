package linalg

import (
	"math"

	"github.com/tflrun/tflrun/internal/parallel"
)

// BlockColumnCount is the number of right-hand sides of a triangular system that are solved together, in the cache.
const BlockColumnCount = 64

// FactorCholesky returns the upper triangular R with Rᵀ·R = h. It reports false if h is not positive definite.
func FactorCholesky(h Matrix, workerCount int) (r Matrix, ok bool) {
	// The contribution of the rows above a panel is one matrix multiplication.
	const panelRowCount = 96
	size := h.RowCount
	r = NewMatrix(size, size)
	column := make([]float32, panelRowCount)
	for first := 0; first < size; first += panelRowCount {
		rowCount := min(panelRowCount, size-first)
		var above Matrix
		if first > 0 {
			above = MultiplyTransposed(r.copyBlock(first, first, rowCount), r.copyBlock(first, first, size-first), workerCount)
		}
		for i := range rowCount {
			k := first + i
			for j := range i {
				column[j] = r.Row(first + j)[k]
			}
			row := r.Row(k)[k:]
			SumRows(row, column[:i], r.Values[first*size+k:], size)
			if first > 0 {
				Add(row, above.Row(i)[i:])
			}
			source := h.Row(k)[k:]
			pivot := source[0] - row[0]
			if !(pivot > 0 && pivot <= math.MaxFloat32) {
				return Matrix{}, false
			}
			reciprocal := float32(1 / math.Sqrt(float64(pivot)))
			for j := range row {
				row[j] = (source[j] - row[j]) * reciprocal
			}
		}
	}
	return r, true
}

// copyBlock returns columnCount columns, starting at firstColumn, of the first rowCount rows.
func (m Matrix) copyBlock(rowCount, firstColumn, columnCount int) Matrix {
	block := NewMatrix(rowCount, columnCount)
	for row := range rowCount {
		copy(block.Row(row), m.Row(row)[firstColumn:])
	}
	return block
}

// SolveCholesky overwrites b with the solution x of Rᵀ·R·x = b.
func SolveCholesky(r, b Matrix, workerCount int) {
	lower := r.Transpose()
	parallel.ForEachRange(workerCount, b.ColumnCount, BlockColumnCount, func(begin, end int) {
		x := b.copyBlock(b.RowCount, begin, end-begin)
		sums := make([]float32, x.ColumnCount)
		substitute := func(k int, coefficients []float32, firstRow int) {
			SumRows(sums, coefficients, x.Values[firstRow*x.ColumnCount:], x.ColumnCount)
			row, reciprocal := x.Row(k), 1/r.Row(k)[k]
			for j := range row {
				row[j] = (row[j] - sums[j]) * reciprocal
			}
		}
		for k := range x.RowCount {
			substitute(k, lower.Row(k)[:k], 0)
		}
		for k := x.RowCount - 1; k >= 0; k-- {
			substitute(k, r.Row(k)[k+1:], k+1)
			copy(b.Row(k)[begin:], x.Row(k))
		}
	})
}
