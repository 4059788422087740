package reduce

import "github.com/tflrun/tflrun/schema"

// prefixSumKernel computes rowCount rows of dst, starting at offset. Each is the previous row of dst plus the row of src
// that lies srcDelay bytes earlier. Offsets and strides are in bytes.
type prefixSumKernel func(dst, src []byte, offset, srcDelay, rowStride, rowCount, rowBytes int)

// PrefixSum computes the cumulative sums down the columns of a matrix of float32, int32 or int64.
type PrefixSum struct {
	kernel             prefixSumKernel
	rowCount, rowBytes int
	// firstOffset is the byte offset of the row at which the sums start. rowStride is negative for a reverse sum.
	firstOffset, rowStride int
	// srcDelay is rowStride for an exclusive sum, and 0 for an inclusive one.
	srcDelay int
}

// NewPrefixSum prepares a prefix sum. rowCount must be positive. Row i of an exclusive sum omits input row i.
func (k *Kernels) NewPrefixSum(typ schema.Type, rowCount, columnCount int, exclusive, reverse bool) *PrefixSum {
	rowBytes := columnCount * typ.Size()
	s := &PrefixSum{kernel: k.prefixSum[typ], rowCount: rowCount, rowBytes: rowBytes, rowStride: rowBytes}
	if reverse {
		s.firstOffset = (rowCount - 1) * rowBytes
		s.rowStride = -rowBytes
	}
	if exclusive {
		s.srcDelay = s.rowStride
	}
	return s
}

// Apply writes the prefix sums of the matrix src to dst.
func (s *PrefixSum) Apply(dst, src []byte) {
	dst = dst[: s.rowCount*s.rowBytes : len(dst)]
	src = src[: s.rowCount*s.rowBytes : len(src)]
	firstRow := dst[s.firstOffset:][:s.rowBytes]
	if s.srcDelay != 0 {
		clear(firstRow)
	} else {
		copy(firstRow, src[s.firstOffset:])
	}
	// The microkernel iterates over the rows once for each group of columns, so a row tile must fit in the L1 cache.
	const tileBytes = 4096
	tileRowCount := max(tileBytes/max(s.rowBytes, 1), 1)
	for row := 1; row < s.rowCount; row += tileRowCount {
		s.kernel(dst, src, s.firstOffset+row*s.rowStride, s.srcDelay, s.rowStride, min(tileRowCount, s.rowCount-row), s.rowBytes)
	}
}

func prefixSumPortable[T int32 | int64 | float32](dst, src []byte, offset, srcDelay, rowStride, rowCount, rowBytes int) {
	for range rowCount {
		current := schema.View[T](dst[offset:][:rowBytes])
		previous := schema.View[T](dst[offset-rowStride:][:rowBytes])
		for i, x := range schema.View[T](src[offset-srcDelay:][:rowBytes]) {
			current[i] = previous[i] + x
		}
		offset += rowStride
	}
}
