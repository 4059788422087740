package gemm

import "github.com/tflrun/tflrun/schema"

// PostOps describes the operators that a float32 GEMM epilogue applies in registers. The zero value is none. The order is
// the residual, Arithmetic.Clamp, and the slopes.
type PostOps struct {
	// ResidualChannelCount, unless 0, is the number of leading channels to which a Residual is added.
	ResidualChannelCount int
	// NegativeSlopes, unless nil, has a factor for the negative outputs of each channel, as in PRELU.
	NegativeSlopes []float32
}

// Residual holds the values that PostOps.ResidualChannelCount adds to the rows of one multiplication.
type Residual struct {
	Data []byte
	// RowOffsets holds the byte offset in Data of each row.
	RowOffsets []int32
}

// SkipRows returns the residual of the rows from rowCount on.
func (r Residual) SkipRows(rowCount int) Residual {
	if r.Data != nil {
		r.RowOffsets = r.RowOffsets[rowCount:]
	}
	return r
}

// SupportsPostOps reports whether the microkernels can apply PostOps to channelCount channels of each group.
func (k *Kernels) SupportsPostOps(m *Microkernels, channelCount int) bool {
	holdsTwoRowsPerRegister := m == k.float32SplitK && k.hasLaneMasks() && channelCount <= m.LaneCount
	return m.Input == schema.Float32 && !holdsTwoRowsPerRegister
}

func (k *Kernels) hasLaneMasks() bool { return k.float32.LaneCount == 16 }

// setPostOps pads the slopes, so that a microkernel can load full vectors of them.
func (e *Epilogue) setPostOps(postOps PostOps) {
	e.residualChannelCount = postOps.ResidualChannelCount
	if postOps.NegativeSlopes != nil {
		e.negativeSlopes = make([]float32, len(postOps.NegativeSlopes)+e.laneCount)
		copy(e.negativeSlopes, postOps.NegativeSlopes)
	}
}

// locateResidual returns the arguments of a microkernel for the channels from firstChannel on. Both are nil if those have no
// residual.
func (e *Epilogue) locateResidual(residual Residual, firstChannel int) (values *byte, rowOffsets *int32) {
	if firstChannel >= e.residualChannelCount {
		return nil, nil
	}
	return &residual.Data[4*firstChannel], &residual.RowOffsets[0]
}
