package inputs

import (
	"fmt"
	"slices"
	"strings"

	"github.com/tflrun/tflrun/internal/option"
	"github.com/tflrun/tflrun/interp"
	"github.com/tflrun/tflrun/schema"
)

// maxBatchArenaBytes is the arena size above which a batch is run one item at a time, if that gives the same result.
const maxBatchArenaBytes = 128 << 20

// computeMaxBatchSize returns the largest number of items to run as one batch, or 0 if a batch must not be split.
// The arena gets a quarter of maxBytes, since the sample and a copy of the outputs are in memory at the same time.
func computeMaxBatchSize(model *interp.Model, maxBytes int64) int64 {
	if len(model.Inputs()) != 1 || !areBatchItemsIndependent(model.Schema().Subgraphs[model.Subgraph()]) {
		return 0
	}
	return max(1, min(maxBatchArenaBytes, maxBytes/4)/max(1, model.ArenaBytes()))
}

// These operators never mix the items of a batch, provided that it is the first axis of their operands and results.
var (
	// batchedFirstInputOperators may have the batch in their first input only.
	batchedFirstInputOperators = []schema.OpCode{
		schema.OpConv2D, schema.OpDepthwiseConv2D, schema.OpFullyConnected, schema.OpAveragePool2D, schema.OpMaxPool2D,
		schema.OpSoftmax, schema.OpLogSoftmax, schema.OpL2Normalization, schema.OpMean, schema.OpSum, schema.OpReduceMax,
		schema.OpReshape, schema.OpSqueeze, schema.OpExpandDims, schema.OpTranspose, schema.OpPad,
		schema.OpResizeBilinear, schema.OpResizeNearestNeighbor, schema.OpQuantize, schema.OpDequantize, schema.OpCast,
		schema.OpRelu, schema.OpRelu6, schema.OpLeakyRelu, schema.OpHardSwish, schema.OpGelu, schema.OpLogistic,
		schema.OpTanh, schema.OpRsqrt,
	}
	// batchedAnyInputOperators may have the batch in any input that has the rank of their output.
	batchedAnyInputOperators = []schema.OpCode{
		schema.OpAdd, schema.OpSub, schema.OpMul, schema.OpDiv, schema.OpMaximum, schema.OpMinimum, schema.OpPrelu,
		schema.OpSquaredDifference, schema.OpConcatenation,
	}
)

// areBatchItemsIndependent reports whether running a batch provably equals running each item. A dynamic first axis
// alone does not imply that, since it may be a time axis.
func areBatchItemsIndependent(graph *schema.Subgraph) bool {
	isBatched := map[int]bool{}
	// markBatched fails unless the first axis is the only dynamic one of each tensor.
	markBatched := func(indices []int) bool {
		for _, index := range indices {
			t := graph.Tensors[index]
			if len(t.ShapeSignature) < 2 || t.Shape[0] != 1 || t.ShapeSignature[0] >= 0 || slices.Min(t.ShapeSignature[1:]) < 0 {
				return false
			}
			isBatched[index] = true
		}
		return true
	}
	if !markBatched(graph.Inputs) {
		return false
	}
	for _, op := range graph.Operators {
		for operandIndex, tensorIndex := range op.Inputs {
			if !isBatched[tensorIndex] {
				continue
			}
			allowedAsFirst := operandIndex == 0 && slices.Contains(batchedFirstInputOperators, op.Code)
			allowedAsAny := slices.Contains(batchedAnyInputOperators, op.Code) && len(op.Outputs) == 1 &&
				len(graph.Tensors[tensorIndex].Shape) == len(graph.Tensors[op.Outputs[0]].Shape)
			if !allowedAsFirst && !allowedAsAny || !markBatched(op.Outputs) {
				return false
			}
		}
	}
	return !slices.ContainsFunc(graph.Outputs, func(index int) bool { return !isBatched[index] })
}

// splitBatch turns a batch into samples if Options.SplitBatches is set, or if the batch exceeds maxBatchSize.
func (b *binder) splitBatch(f file, spec *tensorSpec, layout sampleLayout) sampleLayout {
	if len(layout.shape) == 0 || !spec.isDynamic[0] || spec.shape[0] != 1 || layout.shape[0] <= 1 || layout.sampleCount != 1 {
		return layout
	}
	batchSize := layout.shape[0]
	if !b.options.SplitBatches {
		if b.maxBatchSize == 0 || layout.isStacked || int64(batchSize) <= b.maxBatchSize {
			return layout
		}
		b.addNote("%s: %d items are too many for one batch, so each is run as a separate sample", f.name, batchSize)
		b.didSplitBatch = true
	}
	return newStackedLayout(prependBatchAxis(layout.shape[1:]), batchSize)
}

// formatBatchHint returns a suffix for an error message that says how to run a batch as separate samples, or "".
func (t *tensorSpec) formatBatchHint(shape schema.Shape) string {
	if len(shape) == 0 || !t.isDynamic[0] || shape[0] <= 1 {
		return ""
	}
	itemShape := strings.Trim(prependBatchAxis(shape[1:]).String(), "[]")
	return fmt.Sprintf("; to run the %d items one by one, set %s", shape[0], option.InputShape.WithValue(t.names[0]+"="+itemShape))
}
