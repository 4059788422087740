package ops

import (
	"cmp"
	"math"
	"slices"

	"github.com/tflrun/tflrun/internal/intmath"
	"github.com/tflrun/tflrun/internal/memory"
	"github.com/tflrun/tflrun/ops/internal/conv"
	"github.com/tflrun/tflrun/pal"
	"github.com/tflrun/tflrun/pal/simd/dynquant"
	"github.com/tflrun/tflrun/pal/simd/gemm"
	"github.com/tflrun/tflrun/schema"
)

// hybridMatMul multiplies float32 rows by a constant int8 matrix of the shape [len(scales), depth], with dynamic-range
// quantization of each row. One worker quantizes, multiplies and rescales a block of rows while it is in the cache.
type hybridMatMul struct {
	rowCount, depth int
	// weights holds the one matrix. Its bias must be nil.
	weights constantWeights
	// scales has an entry for each output column, and so has bias unless it is nil.
	scales, bias []float32
	rule         pal.HybridRule
	src, dst     bufferFunc
}

func (m hybridMatMul) newEval(n *Node) (Eval, error) {
	const maxBlockRowCount, macsPerCycle = 24, 64
	rowCount, depth, columnCount := m.rowCount, m.depth, len(m.scales)
	blockRowCount := min(rowCount, maxBlockRowCount)
	inputType := gemm.Select(n.ISA).PreferredInputType()
	fullBlock, fullErr := m.planBlock(n, inputType, blockRowCount)
	lastBlock, lastErr := m.planBlock(n, inputType, (rowCount-1)%blockRowCount+1)
	if err := cmp.Or(fullErr, lastErr); err != nil {
		return nil, err
	}
	packed, err := packConstantWeights(n, fullBlock, m.weights)
	if err != nil {
		return nil, err
	}
	kernels := dynquant.Select(n.ISA)
	quantizer := kernels.NewRowQuantizer(m.rule.Input, inputType)
	rescaler := &dynquant.Rescaler{Scales: m.scales, Rule: m.rule.Rescale, Clamp: pal.Unbounded()}
	if inputType.Size() == 1 { // 8-bit inputs keep their zero point
		type weightSumsKey struct{ weightsID any }
		rescaler.WeightSums = cacheIf(n, m.weights.id != nil, weightSumsKey{weightsID: m.weights.id}, func() []float32 {
			return kernels.ComputeWeightSums(slices.Collect(m.weights.matrices)[0], depth)
		})
	}
	bias := m.bias
	if bias == nil {
		bias = make([]float32, columnCount)
	}

	// A worker's scratch memory holds the accumulators of a block, and then the scratch memory of the plan.
	accumulatorBytes := intmath.RoundUp(4*blockRowCount*columnCount, memory.CacheLine)
	quantizedRegion := n.ReserveWorkerScratch(blockRowCount * depth * inputType.Size())
	rowParamsRegion := n.ReserveWorkerScratch(4 * blockRowCount * dynquant.RowParamCount)
	scratchRegion := n.ReserveWorkerScratch(accumulatorBytes + max(fullBlock.ScratchBytes(), lastBlock.ScratchBytes()))
	cyclesPerBlock := float64(blockRowCount) * float64(depth) * float64(columnCount) / macsPerCycle
	packedWeights, getSrc, getDst := packed[0], m.src, m.dst
	return Parallel(intmath.DivideRoundUp(rowCount, blockRowCount), cyclesPerBlock, func(f *Frame, worker, begin, end int) {
		src, dst := schema.View[float32](getSrc(f)), schema.View[float32](getDst(f))
		quantized, scratch := f.WorkerScratch(quantizedRegion, worker), f.WorkerScratch(scratchRegion, worker)
		rowParams := schema.View[float32](f.WorkerScratch(rowParamsRegion, worker))
		for firstRow := begin * blockRowCount; firstRow < end*blockRowCount; firstRow += blockRowCount {
			plan, endRow := fullBlock, min(firstRow+blockRowCount, rowCount)
			if endRow == rowCount {
				plan = lastBlock
			}
			quantizer.QuantizeRows(quantized, rowParams, src[firstRow*depth:endRow*depth], depth)
			plan.Run(scratch, quantized, packedWeights, scratch[accumulatorBytes:], 0, plan.ItemCount())
			kernels.Rescale(dst[firstRow*columnCount:endRow*columnCount], schema.View[float32](scratch), bias, rowParams, rescaler)
		}
	}), nil
}

// planBlock plans the multiplication of blockRowCount quantized rows. All blocks get the same packed weight layout.
func (m hybridMatMul) planBlock(n *Node, inputType schema.Type, blockRowCount int) (*conv.Plan, error) {
	params := conv.NewMatMulParams(blockRowCount, m.depth, len(m.scales))
	params.Arithmetic = gemm.Arithmetic{Input: inputType, Weights: schema.Int8, Output: schema.Int32}
	params.ThreadCount = 1
	params.WeightLayoutRowCount = math.MaxInt
	if m.rowCount <= gemm.MaxMemoryBoundRowCount {
		params.WeightLayoutRowCount = gemm.MaxMemoryBoundRowCount
	}
	return planConvolution(n, params)
}
