package recurrent

import (
	"github.com/tflrun/tflrun/internal/intmath"
	"github.com/tflrun/tflrun/internal/memory"
)

// The gates of an LSTM, in memory order. A cell with coupled input and forget gates (CIFG) has no input gate.
const (
	GateForget = iota
	GateCell
	GateOutput
	GateInput
	MaxGateCount
)

// CellShape is the size of an LSTM cell. The microkernels process full vectors, so a state buffer needs PaddedCount
// elements: CellCount rounded up to the vector length. The values in the padding do not affect the result.
type CellShape struct {
	CellCount, PaddedCount, GateCount int
}

func (k *Kernels) newCellShape(cellCount, elementBytes int, coupled bool) CellShape {
	return CellShape{
		CellCount:   cellCount,
		PaddedCount: intmath.RoundUp(cellCount, max(k.VectorBytes/elementBytes, 1)),
		GateCount:   MaxGateCount - intmath.FromBool(coupled),
	}
}

// GateBufferLength returns the number of elements that the microkernels read from gates with a stride of CellCount.
func (s CellShape) GateBufferLength() int { return (s.GateCount-1)*s.CellCount + s.PaddedCount }

// getCheckedPointer returns the address of values[0]. It panics if values has fewer than count elements.
func getCheckedPointer[T any](values []T, count int) *T {
	memory.AssertLength(values, count)
	return &values[0]
}
