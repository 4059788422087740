package strided

import (
	"slices"

	"github.com/tflrun/tflrun/internal/memory"
)

// Transpose32 writes rowCount rows of columnCount 32-bit elements to dst, from the columns of src. Unlike a Copier it needs
// no planning, and is meant for matrices that fit the cache. The strides are in bytes.
func (t *Kernels) Transpose32(dst, src []byte, rowCount, columnCount, dstStride, srcStride int) {
	const elementBytes = 4
	memory.AssertLength(dst, (rowCount-1)*dstStride+elementBytes*columnCount)
	memory.AssertLength(src, (columnCount-1)*srcStride+elementBytes*rowCount)
	for _, tile := range slices.Backward(t.transposers) {
		if tile.size == elementBytes && tile.rows <= rowCount && tile.columns <= columnCount {
			tile.kernel(&dst[0], &src[0], rowCount, columnCount, dstStride, srcStride)
			return
		}
	}
	for row := range rowCount {
		for column := range columnCount {
			copy(dst[row*dstStride+elementBytes*column:][:elementBytes], src[column*srcStride+elementBytes*row:][:elementBytes])
		}
	}
}
