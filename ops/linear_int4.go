package ops

import (
	"math"

	"github.com/tflrun/tflrun/internal/intmath"
	"github.com/tflrun/tflrun/internal/memory"
	"github.com/tflrun/tflrun/pal/simd/gemm"
	"github.com/tflrun/tflrun/pal/simd/gemmdirect"
	"github.com/tflrun/tflrun/pal/simd/strided"
	"github.com/tflrun/tflrun/schema"
)

// validateBlocks rejects blockwise weights that no runtime multiplies by, and sets op.BlockSize.
func (l *linear) validateBlocks() error {
	w := l.weightsTensor
	l.op.BlockSize = w.Quantization.Blocks.Size
	l.op.HasBlockShape = w.Quantization.Blocks.Shape != nil
	switch {
	case l.op.Code != schema.OpFullyConnected || !w.IsConstant() || !(Int4 | Int2).Has(w.Type):
		return schema.Unsupportedf("blockwise weights such as %q must be int4 or int2 constants of a FULLY_CONNECTED", w.Name)
	case w.BlockScales.Type != schema.Float16:
		return schema.Unsupportedf("the block scales of weights %q are %v, not float16", w.Name, w.BlockScales.Type)
	case w.hasBlockZeroPoints():
		return schema.Unsupportedf("the blocks of weights %q have zero points; only 0 is supported", w.Name)
	case l.op.BlockSize > gemmdirect.MaxDepth:
		return schema.Unsupportedf("weights %q have the block size %d, which exceeds the limit of %d", w.Name, l.op.BlockSize, gemmdirect.MaxDepth)
	}
	return nil
}

// prefersStaticInt4 reports whether an operator with an int8 input should keep its sub-byte weights as they are, because it
// has so few rows and so many weights that memory bandwidth limits it.
func (l *linear) prefersStaticInt4() bool {
	const minWeightCount, minDepth = 128 << 10, 256
	a := &l.arithmetic
	return l.op.Weights.Bits() < 8 && l.prefersUnpackedWeights() && a.Input == schema.Int8 && a.WeightZeroPoint == 0 && !l.bias.isDynamic() &&
		l.op.RowCount <= gemm.MaxMemoryBoundRowCount && l.matrixElementCount >= minWeightCount && l.op.Depth >= minDepth
}

// prepareStaticInt4 multiplies the rows, which are one panel, and requantizes all accumulators at the end.
func (l *linear) prepareStaticInt4() (Eval, error) {
	n, rowCount, depth := l.n, l.op.RowCount, l.op.Depth
	plan, err := l.planUnpacked()
	if err != nil {
		return nil, err
	}
	const bytesPerChannel = 48 // for the bias and the multiplier
	stride := intmath.RoundUp(l.op.ChannelCount, memory.CacheLine/4)
	if err := n.Compiler.Reserve(bytesPerChannel * int64(stride)); err != nil {
		return nil, err
	}
	inputZeroPoint := l.arithmetic.InputZeroPoint
	if plan.InputType == schema.Uint8 {
		inputZeroPoint -= math.MinInt8
	}
	bias := make([]int32, l.op.ChannelCount)
	copy(bias, schema.View[int32](l.bias.data))
	for i := range bias {
		bias[i] -= inputZeroPoint * int32(math.Float32bits(plan.WeightSums[i]))
	}
	requantizer := gemm.Select(n.ISA).NewMatrixRequantizer(&l.arithmetic, bias, rowCount, stride)
	kernels, signMask := strided.Select(n.ISA), intmath.Replicate(128-intmath.UnsignedOffset(plan.InputType), 1)
	rows, packed := n.ReserveScratch(plan.PackedBytes), n.ReserveScratch(plan.PackedBytes)
	accumulators, blockAccumulators := n.ReserveScratch(4*rowCount*stride), n.ReserveWorkerScratch(4*rowCount*plan.AccumulatorStride)
	multiply := Parallel(len(plan.Blocks), plan.EstimateCycles(rowCount, plan.Blocks[0].ChannelCount), func(f *Frame, worker, begin, end int) {
		results := f.WorkerScratch(blockAccumulators, worker)
		for index := begin; index < end; index++ {
			block := &plan.Blocks[index]
			plan.Multiply(schema.View[float32](results), nil, f.Scratch(packed), nil, 0, index)
			kernels.CopyRows(f.Scratch(accumulators)[4*block.FirstChannel:], results, 4*stride, 4*plan.AccumulatorStride, rowCount, 4*block.ChannelCount, 0)
		}
	})
	return func(f *Frame) error {
		clear(f.Scratch(rows))
		kernels.CopyRows(f.Scratch(rows), f.In[0], plan.RowBytes, depth, rowCount, depth, signMask)
		plan.PackPanel(f.Scratch(packed), f.Scratch(rows), 0)
		if err := multiply(f); err != nil {
			return err
		}
		requantizer.Run(f.Out[0], f.Scratch(accumulators))
		return nil
	}, nil
}
