package ops

import (
	"slices"

	"github.com/tflrun/tflrun/internal/intmath"
	"github.com/tflrun/tflrun/ops/internal/conv"
	"github.com/tflrun/tflrun/pal/simd/gemm"
)

// batchKernel runs every subconvolution of a geometry for every batch entry, as one Job.
type batchKernel struct {
	job             Job
	subconvolutions []plannedSubconvolution
	batch           []batchEntry
	itemsPerEntry   int
	// skipsRows is Fusion.SkipsRows. It requires one batch entry and one subconvolution.
	skipsRows bool

	weights, bias                                      operand
	src, dst                                           bufferFunc
	inputElementBytes, outputElementBytes, matrixBytes int
	// All regions are per worker. Only dynamic weights need the last three.
	scratch, packedWeights, packScratch, gatheredWeights Region
}

// plannedSubconvolution is a subconvolution with its plan.
type plannedSubconvolution struct {
	plan   *conv.Plan
	gather *weightGather
	// packedMatrices is nil if the weights or the bias are dynamic.
	packedMatrices [][]byte
	// The subconvolution has the job items [firstItem, firstItem+itemCount) of each batch entry. Each job item consists of
	// planItemsPerItem items of the plan.
	firstItem, itemCount, planItemsPerItem int
	inputOffset, outputOffset              int
}

// newBatchEval returns an Eval that runs the prologue, and then the geometry from src to dst with the current arithmetic.
func (l *linear) newBatchEval(src, dst bufferFunc) (Eval, error) {
	k, err := l.newBatchKernel(src, dst)
	if err != nil {
		return nil, err
	}
	return sequenceEvals(append(l.prologue, k.job.Run)...), nil
}

func (l *linear) newBatchKernel(src, dst bufferFunc) (*batchKernel, error) {
	k := &batchKernel{
		batch: l.batch, weights: l.weights, bias: l.bias, src: src, dst: dst,
		inputElementBytes: l.arithmetic.Input.Size(), outputElementBytes: l.arithmetic.Output.Size(), matrixBytes: l.matrixBytes(),
	}
	var cyclesPerEntry float64
	var scratchBytes, packedBytes, packScratchBytes, gatheredBytes int
	for i := range l.subconvolutions {
		sub, err := l.planSubconvolution(&l.subconvolutions[i])
		if err != nil {
			return nil, err
		}
		sub.firstItem = k.itemsPerEntry
		k.itemsPerEntry += sub.itemCount
		k.subconvolutions = append(k.subconvolutions, sub)
		cyclesPerEntry += sub.plan.CyclesPerItem() * float64(sub.plan.ItemCount())
		scratchBytes = max(scratchBytes, sub.plan.ScratchBytes())
		if sub.packedMatrices == nil {
			cyclesPerEntry += float64(sub.plan.PackedBytes()) / 8
			packedBytes = max(packedBytes, sub.plan.PackedBytes())
			packScratchBytes = max(packScratchBytes, sub.plan.PackScratchBytes())
			gatheredBytes = max(gatheredBytes, sub.gather.dstBytes)
		}
	}
	k.scratch = l.n.ReserveWorkerScratch(scratchBytes)
	k.packedWeights = l.n.ReserveWorkerScratch(packedBytes)
	k.packScratch = l.n.ReserveWorkerScratch(packScratchBytes)
	k.gatheredWeights = l.n.ReserveWorkerScratch(gatheredBytes)
	k.job = Job{len(k.batch) * k.itemsPerEntry, cyclesPerEntry / float64(k.itemsPerEntry), k.run}
	return k, nil
}

func (l *linear) planSubconvolution(sub *subconvolution) (planned plannedSubconvolution, err error) {
	planned = plannedSubconvolution{gather: l.newWeightGather(sub), planItemsPerItem: 1, inputOffset: sub.inputOffset, outputOffset: sub.outputOffset}
	if err := l.n.Compiler.Reserve(subconvolutionBytes + int64(planned.gather.dstBytes)); err != nil {
		return planned, err
	}
	params := l.buildParams(sub)
	isConstant := !l.weights.isDynamic() && !l.bias.isDynamic()
	matrixCount := len(l.weights.data) / l.matrixBytes()
	weights := constantWeights{id: sub.weights, matrixCount: matrixCount, matrices: l.gatherMatrices(sub), bias: l.bias.data, isTransient: matrixCount > 1}
	if isConstant && matrixCount == 1 {
		matrices := slices.Collect(weights.matrices)
		params.Constants = &gemm.Constants{Weights: matrices[0], Bias: l.bias.data}
		weights.matrices = slices.Values(matrices)
	}
	if planned.plan, err = planConvolution(l.n, params); err != nil {
		return planned, err
	}
	if isConstant {
		planned.packedMatrices, err = packConstantWeights(l.n, planned.plan, weights)
	} else {
		// Each worker packs the weights that it needs, so a batch entry has only enough items to occupy all workers.
		planned.planItemsPerItem = intmath.DivideRoundUp(planned.plan.ItemCount(), intmath.DivideRoundUp(max(l.n.Threads, 1), len(l.batch)))
	}
	planned.itemCount = intmath.DivideRoundUp(planned.plan.ItemCount(), planned.planItemsPerItem)
	return planned, err
}

func (k *batchKernel) run(f *Frame, worker, begin, end int) {
	src, dst, scratch := k.src(f), k.dst(f), f.WorkerScratch(k.scratch, worker)
	entryIndex, item := begin/k.itemsPerEntry, begin%k.itemsPerEntry
	subIndex := 0
	// packedWeights belongs to packedSub and packedMatrixIndex. Consecutive items with the same weights reuse it.
	var packedWeights []byte
	var packedSub *plannedSubconvolution
	var packedMatrixIndex int
	for remainingCount := end - begin; remainingCount > 0; {
		for item >= k.subconvolutions[subIndex].firstItem+k.subconvolutions[subIndex].itemCount {
			subIndex++
		}
		entry, sub := &k.batch[entryIndex], &k.subconvolutions[subIndex]
		if sub != packedSub || entry.matrixIndex != packedMatrixIndex {
			packedWeights = k.getPackedWeights(f, worker, sub, entry.matrixIndex)
			packedSub, packedMatrixIndex = sub, entry.matrixIndex
		}
		firstItem := item - sub.firstItem
		itemCount := min(remainingCount, sub.itemCount-firstItem)
		output := dst[(entry.outputOffset+sub.outputOffset)*k.outputElementBytes:]
		input := src[(entry.inputOffset+sub.inputOffset)*k.inputElementBytes:]
		planItems := indexRange{firstItem * sub.planItemsPerItem, min((firstItem+itemCount)*sub.planItemsPerItem, sub.plan.ItemCount())}
		if k.skipsRows {
			runLiveRowTiles(f, sub.plan, output, input, packedWeights, scratch, planItems)
		} else {
			sub.plan.Run(output, input, packedWeights, scratch, planItems.begin, planItems.end)
		}
		remainingCount -= itemCount
		item += itemCount
		if item == k.itemsPerEntry {
			entryIndex++
			item, subIndex = 0, 0
		}
	}
}

// runLiveRowTiles is plan.Run for those of items that compute a live row.
func runLiveRowTiles(f *Frame, plan *conv.Plan, output, input, packedWeights, scratch []byte, items indexRange) {
	for item := items.begin; item < items.end; {
		firstRow, rowCount, endItem := plan.LocateRowTile(item)
		if hasLiveRow(f, true, firstRow, rowCount) {
			plan.Run(output, input, packedWeights, scratch, item, min(endItem, items.end))
		}
		item = endItem
	}
}

// getPackedWeights returns a weight matrix packed for sub. It packs dynamic weights into the worker's scratch memory.
func (k *batchKernel) getPackedWeights(f *Frame, worker int, sub *plannedSubconvolution, matrixIndex int) []byte {
	if sub.packedMatrices != nil {
		return sub.packedMatrices[matrixIndex]
	}
	matrix := k.weights.getBytes(f)[matrixIndex*k.matrixBytes:][:k.matrixBytes]
	weights := sub.gather.getWeights(matrix, f.WorkerScratch(k.gatheredWeights, worker))
	packed := f.WorkerScratch(k.packedWeights, worker)
	sub.plan.Pack(packed, weights, k.bias.getBytes(f), f.WorkerScratch(k.packScratch, worker))
	return packed
}
