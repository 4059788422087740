package gemm

import (
	"github.com/tflrun/tflrun/internal/intmath"
	"github.com/tflrun/tflrun/internal/memory"
	"github.com/tflrun/tflrun/schema"
)

// Requantizer applies an Epilogue to accumulators in memory. It needs an instruction set with vectors.
type Requantizer struct {
	params       params
	microkernels []microkernel
}

// NewRequantizer returns a Requantizer for epilogue.
func (k *Kernels) NewRequantizer(epilogue Epilogue) Requantizer {
	microkernels := k.requantize
	if epilogue.arithmetic.Output == schema.Float32 {
		microkernels = k.storeFloat32
	}
	return Requantizer{params: params{Epilogue: epilogue}, microkernels: microkernels}
}

// Epilogue returns the epilogue, which defines the blocks that RequantizePanel reads.
func (r *Requantizer) Epilogue() *Epilogue { return &r.params.Epilogue }

// RequantizePanel adds the initial accumulators in blocks to channelCount channels of each row, and stores the outputs.
// It reads full vectors of accumulators, and channelCount must not exceed the width of a panel.
func (r *Requantizer) RequantizePanel(dst, accumulators, blocks []byte, rows []RowOffsets, firstChannel, channelCount int) {
	vectorCount := intmath.DivideRoundUp(channelCount, r.params.laneCount)
	r.microkernels[vectorCount-1](&r.params, dst, accumulators, blocks, rows, nil, nil, nil, firstChannel, channelCount)
}

// MatrixRequantizer is a Requantizer for a matrix of a fixed shape, with its bias.
type MatrixRequantizer struct {
	requantizer                    Requantizer
	blocks                         []byte
	rows                           []RowOffsets
	channelCount, accumulatorCount int
}

// NewMatrixRequantizer prepares for rowCount rows of len(bias) accumulators. The rows are rowStride accumulators apart,
// which must be a multiple of the vector length.
func (k *Kernels) NewMatrixRequantizer(a *Arithmetic, bias []int32, rowCount, rowStride int) *MatrixRequantizer {
	laneCount := k.float32.LaneCount
	epilogue := newGeneralEpilogue(*a, laneCount, false)
	m := &MatrixRequantizer{
		requantizer:  k.NewRequantizer(epilogue),
		blocks:       memory.Aligned(intmath.DivideRoundUp(len(bias), laneCount) * epilogue.BlockBytes()),
		channelCount: len(bias), accumulatorCount: rowCount * rowStride,
	}
	for channel := range bias {
		block := schema.View[int32](m.blocks[channel/laneCount*epilogue.BlockBytes():])
		block[channel%laneCount] = bias[channel]
		epilogue.PutMultiplier(block, channel%laneCount, channel)
	}
	for row := range rowCount {
		m.rows = append(m.rows, RowOffsets{Src: int32(4 * row * rowStride), Dst: int32(row * len(bias) * a.Output.Size())})
	}
	return m
}

// Run stores all rows to dst, contiguously.
func (m *MatrixRequantizer) Run(dst, accumulators []byte) {
	epilogue := m.requantizer.Epilogue()
	memory.AssertLength(dst, len(m.rows)*m.channelCount*epilogue.outputElementBytes)
	memory.AssertLength(accumulators, 4*m.accumulatorCount)
	panelChannelCount := len(m.requantizer.microkernels) * epilogue.laneCount
	for first := 0; first < m.channelCount; first += panelChannelCount {
		blocks := m.blocks[first/epilogue.laneCount*epilogue.BlockBytes():]
		m.requantizer.RequantizePanel(dst[first*epilogue.outputElementBytes:], accumulators[4*first:], blocks, m.rows,
			first, min(panelChannelCount, m.channelCount-first))
	}
}
