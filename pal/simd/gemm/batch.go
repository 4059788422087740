package gemm

import (
	"github.com/tflrun/tflrun/internal/intmath"
	"github.com/tflrun/tflrun/internal/memory"
	"github.com/tflrun/tflrun/schema"
)

// batchMicrokernel multiplies rows by each matrix in packed, and stores the raw accumulators of consecutive rows
// contiguously. After each matrix it advances dst and src by their strides. It computes up to tileHeight rows at a time.
type batchMicrokernel struct {
	multiply      func(p *params, dst, src, packed []byte, rows []RowOffsets, tileHeight, dstStride, srcStride int)
	maxTileHeight int
}

// Batch multiplies a batch of int16 or float32 matrices by one panel of weights each, without a bias or an epilogue. It needs
// an instruction set with vectors.
type Batch struct {
	plan        *Plan
	microkernel batchMicrokernel
}

func (k *Kernels) selectBatchMicrokernels(operandType schema.Type) *Microkernels {
	if operandType == schema.Float32 {
		return k.float32
	}
	return k.int16
}

// BatchFormat returns the Format of a Batch of Int16 or Float32 operands, and the maximum number of vectors in its panels.
func (k *Kernels) BatchFormat(operandType schema.Type) (format Format, maxVectorCount int) {
	m := k.selectBatchMicrokernels(operandType)
	return m.Format, len(m.batch)
}

// NewBatch prepares for contiguous rows of depth inputs, and panels of vectorCount vectors.
func (k *Kernels) NewBatch(operandType schema.Type, depth, vectorCount int) *Batch {
	m := k.selectBatchMicrokernels(operandType)
	o := &Operands{Input: operandType, Weights: operandType, ChannelCount: vectorCount * m.LaneCount, Depth: depth}
	noEpilogue := Epilogue{arithmetic: &o.Arithmetic, laneCount: m.LaneCount}
	plan := k.newPlan(m, o, Shape{SegmentCount: 1, SegmentSize: depth, GroupCount: 1}, []int32{0}, noEpilogue)
	plan.params.matrixBytes = intmath.RoundUp(plan.PackedBytes(), memory.CacheLine) + memory.CacheLine
	return &Batch{plan: plan, microkernel: m.batch[vectorCount-1]}
}

// MatrixBytes returns the distance between packed matrices. It includes a cache line of padding, so that a caller can
// assemble the unpacked weights in the same memory with full vector stores.
func (b *Batch) MatrixBytes() int { return b.plan.params.matrixBytes }

// PackScratchBytes returns the scratch memory that PackMatrix needs.
func (b *Batch) PackScratchBytes() int { return b.plan.PackScratchBytes() }

// PackMatrix packs weights of the shape [channel count of the panel, depth] into dst.
func (b *Batch) PackMatrix(dst, weights, scratch []byte) {
	b.plan.packPanelWeights(dst, &b.plan.panels[0], weights, scratch)
}

// MACsPerCycle returns a rough estimate of the throughput.
func (b *Batch) MACsPerCycle() float64 { return b.plan.MACsPerCycle() }

// Multiply multiplies rows by each matrix in packed. The inputs and the outputs of consecutive matrices are srcStride
// and dstStride bytes apart.
func (b *Batch) Multiply(dst, src, packed []byte, rows []RowOffsets, dstStride, srcStride int) {
	tileCount := intmath.DivideRoundUp(len(rows), b.microkernel.maxTileHeight)
	b.microkernel.multiply(&b.plan.params, dst, src, packed, rows, intmath.DivideRoundUp(len(rows), tileCount), dstStride, srcStride)
}
