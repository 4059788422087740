// Package linalg provides the dense float32 linear algebra of weight fitting, on the interpreter's SIMD microkernels.
// No result depends on the worker count.
package linalg

import (
	"sync"

	"github.com/tflrun/tflrun/internal/parallel"
	"github.com/tflrun/tflrun/pal"
	"github.com/tflrun/tflrun/pal/simd"
	"github.com/tflrun/tflrun/pal/simd/elementwise"
	"github.com/tflrun/tflrun/pal/simd/matmul"
	"github.com/tflrun/tflrun/pal/simd/strided"
	"github.com/tflrun/tflrun/pal/simd/vector"
	"github.com/tflrun/tflrun/schema"
)

var (
	getKernels      = sync.OnceValue(func() *matmul.Kernels { return matmul.Select(simd.Best()) })
	getCopyKernels  = sync.OnceValue(func() *strided.Kernels { return strided.Select(simd.Best()) })
	getAccumulation = sync.OnceValue(func() func(dst, src []byte) { return vector.Select(simd.Best()).SelectAccumulate(schema.Float32) })
	getSubtraction  = sync.OnceValue(func() *elementwise.Map {
		return elementwise.Select(simd.Best()).NewOperation(pal.Sub, schema.Float32, pal.Unbounded())
	})
)

// Matrix is a row-major matrix.
type Matrix struct {
	RowCount, ColumnCount int
	Values                []float32
}

// NewMatrix returns a matrix of zeros.
func NewMatrix(rowCount, columnCount int) Matrix {
	return Matrix{RowCount: rowCount, ColumnCount: columnCount, Values: make([]float32, rowCount*columnCount)}
}

// Row returns one row, without copying.
func (m Matrix) Row(index int) []float32 { return m.Values[index*m.ColumnCount:][:m.ColumnCount] }

// SliceRows returns the rows [begin, end), without copying.
func (m Matrix) SliceRows(begin, end int) Matrix {
	return Matrix{RowCount: end - begin, ColumnCount: m.ColumnCount, Values: m.Values[begin*m.ColumnCount : end*m.ColumnCount]}
}

// Transpose returns a transposed copy.
func (m Matrix) Transpose() Matrix {
	transposed := NewMatrix(m.ColumnCount, m.RowCount)
	m.transposeInto(transposed.Values)
	return transposed
}

func (m Matrix) transposeInto(dst []float32) {
	const elementBytes = 4
	copier := getCopyKernels().NewCopier(elementBytes, []strided.Axis{
		{Count: m.ColumnCount, DstStride: m.RowCount * elementBytes, SrcStride: elementBytes},
		{Count: m.RowCount, DstStride: elementBytes, SrcStride: m.ColumnCount * elementBytes},
	})
	copier.Run(schema.BytesOf(dst), 0, schema.BytesOf(m.Values), 0)
}

// AddScaled adds factor times src to dst.
func AddScaled(dst, src []float32, factor float32) {
	src = src[:len(dst)]
	for i := range dst {
		dst[i] += factor * src[i]
	}
}

// Add adds src to dst.
func Add(dst, src []float32) { getAccumulation()(schema.BytesOf(dst), schema.BytesOf(src[:len(dst)])) }

// Subtract subtracts src from dst.
func Subtract(dst, src []float32) {
	getSubtraction().Apply(schema.BytesOf(dst), schema.BytesOf(dst), schema.BytesOf(src[:len(dst)]))
}

// Dot returns the inner product of a and b.
func Dot(a, b []float32) (sum float64) {
	b = b[:len(a)]
	for i, x := range a {
		sum += float64(x * b[i])
	}
	return sum
}

// SumRows fills dst with the sum of weights[i] times the row that starts at rows[i*stride].
func SumRows(dst, weights, rows []float32, stride int) {
	if len(weights) == 0 {
		clear(dst)
		return
	}
	getKernels().Multiply(viewMatrix(dst, len(dst)), viewMatrix(weights, len(weights)), viewMatrix(rows, stride), 1, len(dst), len(weights))
}

func viewMatrix(values []float32, stride int) matmul.Matrix {
	return matmul.Matrix{Data: schema.BytesOf(values), RowStride: schema.Float32.Bytes(stride)}
}

// Multiply returns a·b. No dimension may be 0.
func Multiply(a, b Matrix, workerCount int) Matrix {
	product := NewMatrix(a.RowCount, b.ColumnCount)
	multiplyInto(product, a, b, make([]float32, len(b.Values)), false, workerCount)
	return product
}

// multiplyInto sets product to a·b, and uses packed, which has the size of b, as scratch memory. With isUpperOnly it may
// leave the elements below the diagonal unchanged.
func multiplyInto(product, a, b Matrix, packed []float32, isUpperOnly bool, workerCount int) {
	// A block of rows stays in the cache while it is multiplied by each contiguous panel of columns.
	const blockRowCount = 16 * matmul.MaxTileHeight
	kernels := getKernels()
	panelWidth, depth := kernels.GetPanelWidth(blockRowCount), b.RowCount
	for first := 0; first < b.ColumnCount; first += panelWidth {
		width := min(panelWidth, b.ColumnCount-first)
		for row := range depth {
			copy(packed[first*depth+row*width:][:width], b.Values[row*b.ColumnCount+first:])
		}
	}
	parallel.ForEachRange(workerCount, a.RowCount, blockRowCount, func(begin, end int) {
		lhs := viewMatrix(a.SliceRows(begin, end).Values, depth)
		for first := 0; first < b.ColumnCount; first += panelWidth {
			width := min(panelWidth, b.ColumnCount-first)
			if !isUpperOnly || first+width > begin {
				dst := viewMatrix(product.Values[begin*product.ColumnCount+first:], product.ColumnCount)
				kernels.Multiply(dst, lhs, viewMatrix(packed[first*depth:], width), end-begin, width, depth)
			}
		}
	})
}

// MultiplyTransposed returns aᵀ·b. It sums over blocks of rows that fit in the cache.
func MultiplyTransposed(a, b Matrix, workerCount int) Matrix {
	return multiplyTransposed(a, b, false, workerCount)
}

// ComputeGram returns aᵀ·a.
func ComputeGram(a Matrix, workerCount int) Matrix {
	gram := multiplyTransposed(a, a, true, workerCount)
	transposed := gram.Transpose()
	for row := range gram.RowCount {
		copy(gram.Row(row)[:row], transposed.Row(row))
	}
	return gram
}

func multiplyTransposed(a, b Matrix, isUpperOnly bool, workerCount int) Matrix {
	blockRowCount := min(a.RowCount, 496)
	product, partial := NewMatrix(a.ColumnCount, b.ColumnCount), NewMatrix(a.ColumnCount, b.ColumnCount)
	transposed, packed := NewMatrix(a.ColumnCount, blockRowCount), make([]float32, blockRowCount*b.ColumnCount)
	for begin := 0; begin < a.RowCount; begin += blockRowCount {
		end := min(begin+blockRowCount, a.RowCount)
		transposed.ColumnCount = end - begin
		a.SliceRows(begin, end).transposeInto(transposed.Values)
		multiplyInto(partial, transposed, b.SliceRows(begin, end), packed, isUpperOnly, workerCount)
		Add(product.Values, partial.Values)
	}
	return product
}
