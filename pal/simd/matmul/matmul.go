// Package matmul holds the microkernels that multiply strided float32 matrices whose sizes are known only at run time.
//
// Unlike those of package gemm they need no plan and no packed format, which suits the product of two activations. Each
// output accumulates its products in ascending order, so a result does not depend on how the matrices are tiled.
package matmul

import (
	"github.com/tflrun/tflrun/internal/memory"
	"github.com/tflrun/tflrun/pal/simd"
	"github.com/tflrun/tflrun/schema"
)

// MaxTileHeight is the number of rows of the highest register tile. Multiples of it are multiplied fastest.
const MaxTileHeight = 6

// microkernel multiplies tileCount register tiles of consecutive rows. Strides are in bytes.
type microkernel func(dst, lhs, rhs []byte, tileCount, columnCount, depth, dstStride, lhsStride, rhsStride int)

// Kernels holds this family's microkernels for one instruction set.
type Kernels struct {
	*simd.ISA

	// Both arrays are indexed by the height of the register tile.
	multiply   [MaxTileHeight + 1]microkernel
	tileWidths [MaxTileHeight + 1]int
}

var cache simd.Cache[Kernels]

// Select returns the microkernels for an instruction set.
func Select(isa *simd.ISA) *Kernels { return cache.Get(isa, newKernels) }

func newKernels(isa *simd.ISA) *Kernels {
	k := &Kernels{ISA: isa}
	for height := range k.multiply {
		k.tileWidths[height] = 32
		k.multiply[height] = func(dst, lhs, rhs []byte, tileCount, columnCount, depth, dstStride, lhsStride, rhsStride int) {
			for row := range tileCount * height {
				multiplyRowPortable(schema.View[float32](dst[row*dstStride:][:4*columnCount]),
					schema.View[float32](lhs[row*lhsStride:][:4*depth]), schema.View[float32](rhs), rhsStride/4)
			}
		}
	}
	k.installAssembly(isa)
	return k
}

// GetPanelWidth returns the number of columns, a multiple of 16, that Multiply computes at once for rowCount rows.
func (k *Kernels) GetPanelWidth(rowCount int) int { return k.tileWidths[min(rowCount, MaxTileHeight)] }

// Matrix is a float32 matrix with contiguous rows that are RowStride bytes apart.
type Matrix struct {
	Data      []byte
	RowStride int
}

// SkipRows returns the matrix without its first rowCount rows.
func (m Matrix) SkipRows(rowCount int) Matrix {
	return Matrix{m.Data[rowCount*m.RowStride:], m.RowStride}
}

// SkipColumns returns the matrix without its first columnCount columns.
func (m Matrix) SkipColumns(columnCount int) Matrix {
	return Matrix{m.Data[4*columnCount:], m.RowStride}
}

func (m Matrix) assertSize(rowCount, columnCount int) {
	memory.AssertLength(m.Data[(rowCount-1)*m.RowStride:], 4*columnCount)
}

// Multiply sets dst, of rowCount by columnCount elements, to the product of lhs and rhs. All counts must be positive.
func (k *Kernels) Multiply(dst, lhs, rhs Matrix, rowCount, columnCount, depth int) {
	dst.assertSize(rowCount, columnCount)
	lhs.assertSize(rowCount, depth)
	rhs.assertSize(depth, columnCount)
	for row := 0; row < rowCount; {
		height := min(rowCount-row, MaxTileHeight)
		tileCount := (rowCount - row) / height
		k.multiply[height](dst.SkipRows(row).Data, lhs.SkipRows(row).Data, rhs.Data,
			tileCount, columnCount, depth, dst.RowStride, lhs.RowStride, rhs.RowStride)
		row += tileCount * height
	}
}

// multiplyRowPortable rounds each product, so that its two loops agree whether or not the compiler fuses operations.
func multiplyRowPortable(dst, lhs, rhs []float32, rhsStride int) {
	const unrollFactor = 8
	column := 0
	for ; column+unrollFactor <= len(dst); column += unrollFactor {
		var a0, a1, a2, a3, a4, a5, a6, a7 float32
		for i, x := range lhs {
			w := (*[unrollFactor]float32)(rhs[i*rhsStride+column:])
			a0, a1, a2, a3 = a0+float32(x*w[0]), a1+float32(x*w[1]), a2+float32(x*w[2]), a3+float32(x*w[3])
			a4, a5, a6, a7 = a4+float32(x*w[4]), a5+float32(x*w[5]), a6+float32(x*w[6]), a7+float32(x*w[7])
		}
		*(*[unrollFactor]float32)(dst[column:]) = [...]float32{a0, a1, a2, a3, a4, a5, a6, a7}
	}
	for ; column < len(dst); column++ {
		var accumulator float32
		for i, x := range lhs {
			accumulator += float32(x * rhs[i*rhsStride+column])
		}
		dst[column] = accumulator
	}
}
