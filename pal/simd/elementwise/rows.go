package elementwise

import (
	"unsafe"

	"github.com/tflrun/tflrun/internal/memory"
)

// MaxRowOperandCount is the largest number of operands of a RowMap.
const MaxRowOperandCount = maxOperands

// RowMap applies a Map to operands with strided rows. The result is dense.
type RowMap struct {
	kernel       Map
	operandCount int
}

// NewRowMap prepares a copy of m for operands whose rows are usually rowStrides bytes apart. An operand that isBroadcast
// has one element in each row; at least one must not be.
func (m *Map) NewRowMap(rowStrides [maxOperands]int, isBroadcast [maxOperands]bool) *RowMap {
	r := &RowMap{kernel: *m}
	r.kernel.rowStrides = rowStrides
	for i, size := range m.operandSizes {
		r.kernel.columnMasks[i] = -1
		if isBroadcast[i] {
			r.kernel.columnMasks[i] = 0
		}
		if size > 0 {
			r.operandCount++
		}
	}
	return r
}

// CyclesPerElement returns a rough estimate of the cost of one result.
func (m *Map) CyclesPerElement() float64 { return m.cyclesPerElement }

// Apply computes rowCount rows of columnCount results. It is slower if rowStrides are neither dense nor those of NewRowMap.
func (r *RowMap) Apply(dst []byte, operands *[maxOperands][]byte, rowStrides [maxOperands]int, rowCount, columnCount int) {
	m := &r.kernel
	var sources [maxOperands]unsafe.Pointer
	isDense := true
	for i := range r.operandCount {
		denseStride := columnCount * m.operandSizes[i] & m.columnMasks[i]
		sources[i] = memory.Address(operands[i], (rowCount-1)*rowStrides[i]+max(denseStride, m.operandSizes[i]))
		isDense = isDense && rowStrides[i] == denseStride
	}
	result := memory.Address(dst, rowCount*columnCount*m.dstSize)
	switch {
	case isDense:
		m.microkernel(result, sources[0], sources[1], sources[2], 1, rowCount*columnCount, m)
	case r.operandCount > 1 && rowStrides == m.rowStrides:
		m.microkernel(result, sources[0], sources[1], sources[2], rowCount, columnCount, m)
	default:
		for row := range rowCount {
			m.microkernel(unsafe.Add(result, row*columnCount*m.dstSize), unsafe.Add(sources[0], row*rowStrides[0]),
				unsafe.Add(sources[1], row*rowStrides[1]), unsafe.Add(sources[2], row*rowStrides[2]), 1, columnCount, m)
		}
	}
}
