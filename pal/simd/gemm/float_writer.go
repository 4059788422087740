package gemm

import (
	"github.com/tflrun/tflrun/internal/intmath"
	"github.com/tflrun/tflrun/internal/memory"
)

// writerMicrokernel is a microkernel that loads its float32 accumulators from src, and ignores RowOffsets.Src.
type writerMicrokernel func(
	p *params, dst, src *byte, srcStride int, rows []RowOffsets, residual *byte, residualOffsets *int32, firstChannel, channelCount int,
)

// FloatWriter applies the epilogue, with its PostOps, to float32 accumulators in memory that already include the bias. It
// needs an instruction set with vectors.
type FloatWriter struct {
	kernels *Kernels
	params  params
}

// NewFloatWriter returns a FloatWriter for the outputs of o.
func (k *Kernels) NewFloatWriter(o *Operands) *FloatWriter {
	return &FloatWriter{kernels: k, params: params{Epilogue: k.NewEpilogue(o, k.float32.Format, false)}}
}

// WriteRows stores channelCount channels of each of rows, starting at firstChannel. dst starts at channel 0. accumulators has
// a row of full vectors every rowStride bytes.
func (w *FloatWriter) WriteRows(dst, accumulators []byte, rowStride int, rows []RowOffsets, residual Residual, firstChannel, channelCount int) {
	memory.AssertLength(accumulators, len(rows)*rowStride)
	w.write(w.kernels.writeRows, dst, accumulators, rowStride, 4, rows, residual, firstChannel, channelCount)
}

// ComputeColumnBytes returns how many bytes of accumulators WriteColumns reads.
func (w *FloatWriter) ComputeColumnBytes(channelCount, channelStride int) int {
	const overreadBytes = 12
	return intmath.RoundUp(channelCount, w.params.laneCount)*channelStride + overreadBytes
}

// WriteColumns is WriteRows for transposed accumulators, with a channel every channelStride bytes.
func (w *FloatWriter) WriteColumns(dst, accumulators []byte, channelStride int, rows []RowOffsets, residual Residual, firstChannel, channelCount int) {
	memory.AssertLength(accumulators, w.ComputeColumnBytes(channelCount, channelStride))
	w.write(w.kernels.writeColumns, dst, accumulators, channelStride, channelStride, rows, residual, firstChannel, channelCount)
}

// write divides the channels into panels, and avoids a last one of a single vector.
func (w *FloatWriter) write(
	microkernels []writerMicrokernel, dst, src []byte, srcStride, channelStride int, rows []RowOffsets, residual Residual, firstChannel, channelCount int,
) {
	laneCount := w.params.laneCount
	remainingVectorCount := intmath.DivideRoundUp(channelCount, laneCount)
	for first := 0; first < channelCount; {
		vectorCount := min(remainingVectorCount, len(microkernels))
		if remainingVectorCount == len(microkernels)+1 {
			vectorCount--
		}
		channel, count := firstChannel+first, min(vectorCount*laneCount, channelCount-first)
		values, offsets := w.params.locateResidual(residual, channel)
		microkernels[vectorCount-1](&w.params, &dst[4*channel], &src[first*channelStride], srcStride, rows, values, offsets, channel, count)
		first += count
		remainingVectorCount -= vectorCount
	}
}
