package ops

import (
	"slices"

	"github.com/tflrun/tflrun/internal/intmath"
	"github.com/tflrun/tflrun/pal"
	"github.com/tflrun/tflrun/pal/simd/dynquant"
	"github.com/tflrun/tflrun/pal/simd/gemm"
	"github.com/tflrun/tflrun/pal/simd/gemmdirect"
	"github.com/tflrun/tflrun/schema"
)

// prefersUnpackedWeights reports whether package gemmdirect should multiply the weights where the file has them. Packing
// pays off only for weights that stay in the cache, or whose channels are short.
func (l *linear) prefersUnpackedWeights() bool {
	const minDepth = 128
	op := &l.op
	minWeightCount := 64 << 10
	if op.RowCount <= gemm.MaxMemoryBoundRowCount {
		minWeightCount = 96 << 10
	}
	isFloat := op.Weights == schema.Float32
	return op.Code == schema.OpFullyConnected && l.weightsTensor.IsConstant() && !op.Shuffled && (Float32 | Int8 | Int4 | Int2).Has(op.Weights) &&
		l.matrixElementCount >= minWeightCount && op.Depth >= minDepth && op.Depth <= gemmdirect.MaxDepth &&
		(!isFloat || op.Depth%gemmdirect.DepthAlignment == 0) && gemmdirect.Select(l.n.ISA).IsVectorized(op.Weights, op.RowCount)
}

// planUnpacked plans the multiplication of all rows by the constant weights of a FULLY_CONNECTED.
func (l *linear) planUnpacked() (*gemmdirect.Plan, error) {
	n, w, op := l.n, l.weightsTensor, &l.op
	if err := n.Compiler.Reserve(gemmdirect.BoundPlanBytes(w.Type, op.RowCount, op.ChannelCount, op.Depth, op.BlockSize)); err != nil {
		return nil, err
	}
	type matrixKey struct{} // the matrix does not depend on the input shapes
	return Cached(n, matrixKey{}, func() *gemmdirect.Matrix {
		var blockScales []uint16
		if op.BlockSize > 0 {
			blockScales = n.Numerics.RoundBlockScales(op, schema.View[uint16](w.BlockScales.Data)[:w.Elements()/op.BlockSize])
		}
		return gemmdirect.Select(n.ISA).NewMatrix(w.Data, w.Type, op.ChannelCount, op.Depth, blockScales)
	}).NewPlan(op.RowCount), nil
}

// unpackedKernel multiplies float32 rows by unpacked weights. It quantizes and packs the rows, and then multiplies each block
// of channels by each tile of panels and rescales the accumulators.
type unpackedKernel struct {
	plan                *gemmdirect.Plan
	depth, channelCount int
	kernels             *dynquant.Kernels
	// quantizer is nil for float32 weights.
	quantizer *dynquant.RowQuantizer
	// rescalers has an entry for each block.
	rescalers []dynquant.Rescaler
	bias      operand
	// skipsRows is Fusion.SkipsRows.
	skipsRows bool
	// packedInput holds the packed panels, and then the quantization parameters of each row.
	packedInput bufferFunc
	// These are the scratch memory of each worker.
	rows, accumulators, scratch Region
}

// prepareUnpacked returns the results of Prepare for a float32 input. rule is ignored if the weights are float32 too.
func (l *linear) prepareUnpacked(scales []float32, rule pal.HybridRule) (Eval, error) {
	n := l.n
	plan, err := l.planUnpacked()
	if err != nil {
		return nil, err
	}
	k := &unpackedKernel{plan: plan, depth: l.op.Depth, channelCount: l.op.ChannelCount, kernels: dynquant.Select(n.ISA), bias: l.bias}
	n.Traits.Fusions |= FuseSkipRows
	k.skipsRows = n.Fusion.SkipsRows
	if l.biasTensor == nil {
		k.bias = operand{data: make([]byte, 4*k.channelCount)}
	}
	if plan.InputType != schema.Float32 {
		k.quantizer = k.kernels.NewRowQuantizer(rule.Input, plan.InputType)
	}
	k.buildRescalers(dynquant.Rescaler{
		Scales: scales, WeightSums: plan.WeightSums, HasFloatAccumulators: l.op.BlockSize > 0 || k.quantizer == nil,
		Rule: rule.Rescale, Clamp: n.acceptClampFusion(l.arithmetic.Clamp),
	})
	k.accumulators = n.ReserveWorkerScratch(4 * plan.MaxPanelRowCount * plan.AccumulatorStride)
	k.scratch = n.ReserveWorkerScratch(plan.ScratchBytes)
	pack := k.preparePackedInput(n, l.op.RowCount, rule.Input)
	tileCount := intmath.DivideRoundUp(len(plan.Panels), plan.TilePanelCount)
	cyclesPerItem := plan.EstimateCycles(l.op.RowCount/tileCount, k.channelCount) / float64(len(plan.Blocks))
	return sequenceEvals(pack, Parallel(tileCount*len(plan.Blocks), cyclesPerItem, k.multiplyBlocks)), nil
}

// preparePackedInput sets k.packedInput, and returns the Eval that fills it.
func (k *unpackedKernel) preparePackedInput(n *Node, rowCount int, rule pal.InputRule) Eval {
	type packingKey struct {
		layout gemmdirect.PackingKey
		rule   pal.InputRule
		depth  int
	}
	plan := k.plan
	packedBytes := toDimension(int64(plan.PackedBytes) + 4*dynquant.RowParamCount*int64(rowCount))
	n.Traits.PackedInput = &PackedInput{Key: packingKey{plan.PackingKey(), rule, k.depth}, Bytes: packedBytes}
	n.Traits.OverlapDistance = new(0) // the input is not read after it is packed
	switch {
	case n.Fusion.ReadsPackedInput:
		k.packedInput = newInputBuffer(PackedInputPosition)
		return noOpEval
	case n.Fusion.WritesPackedInput:
		k.packedInput = func(f *Frame) []byte { return f.Out[1] }
	default:
		k.packedInput = reserveScratchBuffer(n, packedBytes)
	}
	if k.quantizer != nil || plan.Panels[len(plan.Panels)-1].IsPartial() {
		k.rows = n.ReserveWorkerScratch(plan.MaxPanelRowCount * plan.RowBytes)
	}
	return Parallel(len(plan.Panels), float64(plan.MaxPanelRowCount)*(30+float64(k.depth)/2), k.packPanels)
}

// prepareUnpackedFloat is prepareUnpacked for float32 weights, whose rescaling only adds the bias and clamps.
func (l *linear) prepareUnpackedFloat() (Eval, error) {
	return l.prepareUnpacked(slices.Repeat([]float32{1}, l.op.ChannelCount), pal.HybridRule{})
}

// buildRescalers divides the rescaler of all channels among the blocks.
func (k *unpackedKernel) buildRescalers(all dynquant.Rescaler) {
	for _, block := range k.plan.Blocks {
		r := all
		r.Scales = all.Scales[block.FirstChannel:][:block.ChannelCount]
		if all.WeightSums != nil {
			r.WeightSums = all.WeightSums[block.FirstChannel:][:block.ChannelCount]
		}
		r.RowPadding = k.plan.AccumulatorStride - block.ChannelCount
		r.DstPaddingBytes = 4 * (k.channelCount - block.ChannelCount)
		k.rescalers = append(k.rescalers, r)
	}
}

func (k *unpackedKernel) getRowParams(f *Frame, panel *gemmdirect.Panel) []float32 {
	if k.quantizer == nil {
		return dynquant.UnitRowParams[:]
	}
	return schema.View[float32](k.packedInput(f)[k.plan.PackedBytes:])[panel.FirstRow*dynquant.RowParamCount:][:panel.RowCount*dynquant.RowParamCount]
}

func (k *unpackedKernel) packPanels(f *Frame, worker, begin, end int) {
	for index := begin; index < end; index++ {
		panel, rows := &k.plan.Panels[index], f.WorkerScratch(k.rows, worker)
		if !hasLiveRow(f, k.skipsRows, panel.FirstRow, panel.RowCount) {
			continue
		}
		input := f.In[0][4*panel.FirstRow*k.depth:][:4*panel.RowCount*k.depth]
		switch {
		case k.quantizer != nil:
			k.quantizeRows(rows, schema.View[float32](input), k.getRowParams(f, panel))
		case panel.IsPartial():
			clear(rows[copy(rows, input):])
		default:
			rows = input
		}
		k.plan.PackPanel(k.packedInput(f), rows, index)
	}
}

func (k *unpackedKernel) quantizeRows(dst []byte, src, params []float32) {
	plan, rowCount := k.plan, len(src)/k.depth
	k.quantizer.ComputeParams(params, src, k.depth)
	if plan.RowBytes > plan.InputType.Bytes(k.depth) {
		clear(dst)
	}
	if plan.BlockCount*plan.BlockStride == plan.InputType.Bytes(k.depth) {
		k.quantizer.QuantizeSegments(dst, src, params, rowCount, plan.RowBytes)
		return
	}
	for row := range rowCount {
		rowParams := params[row*dynquant.RowParamCount:][:dynquant.RowParamCount]
		k.quantizer.QuantizeSegments(dst[row*plan.RowBytes:], src[row*k.depth:][:k.depth], rowParams, plan.BlockCount, plan.BlockStride)
	}
}

// multiplyBlocks is a Task whose items are ordered by tile, and then by block.
func (k *unpackedKernel) multiplyBlocks(f *Frame, worker, begin, end int) {
	plan, packed, bias := k.plan, k.packedInput(f), schema.View[float32](k.bias.getBytes(f))
	accumulators, scratch := schema.View[float32](f.WorkerScratch(k.accumulators, worker)), f.WorkerScratch(k.scratch, worker)
	for item := begin; item < end; item++ {
		firstPanel, blockIndex := item/len(plan.Blocks)*plan.TilePanelCount, item%len(plan.Blocks)
		block := &plan.Blocks[blockIndex]
		plan.UnpackBlock(scratch, blockIndex)
		for index := firstPanel; index < min(firstPanel+plan.TilePanelCount, len(plan.Panels)); index++ {
			panel := &plan.Panels[index]
			if !hasLiveRow(f, k.skipsRows, panel.FirstRow, panel.RowCount) {
				continue
			}
			dst := Out[float32](f, 0)[panel.FirstRow*k.channelCount+block.FirstChannel:][:(panel.RowCount-1)*k.channelCount+block.ChannelCount]
			plan.Multiply(accumulators, dst, packed, scratch, index, blockIndex)
			k.kernels.Rescale(dst, accumulators, bias[block.FirstChannel:][:block.ChannelCount], k.getRowParams(f, panel), &k.rescalers[blockIndex])
		}
	}
}
