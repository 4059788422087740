package ops

import (
	"github.com/tflrun/tflrun/internal/intmath"
	"github.com/tflrun/tflrun/pal/simd/matmul"
	"github.com/tflrun/tflrun/schema"
)

// The inputs of fused attention. The operands of its steps follow them.
const (
	queryInput = iota
	keyInput
	valueInput
	firstStepInput
)

// ScoreStep is a node between the two matrix multiplications of attention, such as a scale, a mask or the softmax.
type ScoreStep struct {
	Function *RowFunction
	// Inputs holds the operands of Function, of which the one at ScoreIndex is the previous step's output.
	Inputs     []*Tensor
	ScoreIndex int
	Output     *Tensor
}

// FuseAttention returns the kernel that computes scores, applies steps in order, and multiplies the result as the
// left-hand operand of m, one tile of rows at a time. It returns nil if the operands do not allow that.
//
// The kernel's inputs are the queries and the keys of scores, the values of m, and the other operands of each step.
func (m *MatMul) FuseAttention(scores *MatMul, steps []ScoreStep) *Strided {
	return m.newAttention(scores, m, steps)
}

// attention is the part of a fused attention kernel that does not depend on the layouts.
type attention struct {
	scores, context *MatMul
	steps           []ScoreStep
}

func newAttention(scores, context *MatMul, steps []ScoreStep) *Strided {
	rowCount, scoreType := scores.totalRowCount(), scores.n.Outputs[0].Type
	if context.totalRowCount() != rowCount || context.depth != scores.columnCount || !context.lhs.Layout.IsDense() {
		return nil
	}
	a := &attention{scores: scores, context: context, steps: steps}
	s := &Strided{Inputs: []StridedOperand{scores.lhs, scores.rhs, context.rhs}, Output: context.output, prepare: a.prepare}
	for _, step := range steps {
		if step.Output.Type != scoreType || step.Function.RowCount != 0 && !step.Function.IsSoftmax() {
			return nil
		}
		for i, input := range step.Inputs {
			operand, ok := step.Function.NewOperand(input, step.Output, rowCount)
			if !ok || i == step.ScoreIndex && !operand.Layout.IsDense() {
				return nil
			}
			if i != step.ScoreIndex {
				s.Inputs = append(s.Inputs, operand)
			}
		}
	}
	return s
}

// attentionKernel holds what float and integer attention have in common. A work item is a tile of queries.
type attentionKernel struct {
	tiles        rowTiles
	keys, values rhsMatrices
	output       stridedRows
	steps        []scoreKernel
	keyCount     int
	// scores holds the scores of one tile.
	scores Region
	// stepCycles is the cost of the steps for one tile.
	stepCycles float64
}

// scoreKernel is a prepared ScoreStep.
type scoreKernel struct {
	function *RowFunction
	kernel   rowKernel
	operands []stridedRows
	// inputs holds the position of each operand among the node's inputs, or scoreOperand.
	inputs []int
}

const scoreOperand = -1

func (a *attention) prepare(n *Node, s *Strided) (Eval, error) {
	n.Traits.MACs = a.scores.countMACs() + a.context.countMACs()
	k := &attentionKernel{
		keys: a.scores.locateRHS(n, s, keyInput), values: a.context.locateRHS(n, s, valueInput),
		output: s.Output.getRows(n.Outputs[0]), keyCount: a.scores.columnCount,
	}
	queries := s.Inputs[queryInput].getRows(n.Inputs[queryInput])
	runLength := intmath.GCD(queries.runLength, k.keys.groupRowCount, k.values.groupRowCount, k.output.runLength)
	for input := firstStepInput; input < len(s.Inputs); input++ {
		runLength = intmath.GCD(runLength, s.Inputs[input].getRows(n.Inputs[input]).runLength)
	}
	// The scores of a tile should stay in the L2 cache, beside a panel of the keys or the values.
	const maxScoreBytes, minRowCount = 192 << 10, 2 * matmul.MaxTileHeight
	scoreType := n.Outputs[0].Type
	maxRowCount := maxIntegerTileRowCount
	if scoreType == schema.Float32 {
		maxRowCount = maxFloatTileRowCount
	}
	maxRowCount = min(max(maxScoreBytes/scoreType.Bytes(k.keyCount), minRowCount), maxRowCount)
	k.tiles = newRowTiles(a.scores.totalRowCount(), runLength, maxRowCount, matmul.MaxTileHeight)
	k.scores = n.ReserveWorkerScratch(multiplySizes(k.tiles.tileRowCount, scoreType.Bytes(k.keyCount)))
	k.prepareSteps(n, s, a.steps)
	if scoreType == schema.Float32 {
		return k.newFloatEval(n, s), nil
	}
	return k.prepareInteger(n, a, queries)
}

func (k *attentionKernel) prepareSteps(n *Node, s *Strided, steps []ScoreStep) {
	scoreBytes := n.Outputs[0].Type.Size()
	nextInput := firstStepInput
	for _, step := range steps {
		prepared := scoreKernel{function: step.Function}
		for i := range step.Inputs {
			rows, input := stridedRows{rowStride: k.keyCount * scoreBytes, columnStride: scoreBytes}, scoreOperand
			if i != step.ScoreIndex {
				rows, input = s.Inputs[nextInput].getRows(n.Inputs[nextInput]), nextInput
				nextInput++
			}
			prepared.operands = append(prepared.operands, rows)
			prepared.inputs = append(prepared.inputs, input)
		}
		prepared.kernel = step.Function.newKernel(n, rowShape{maxRowCount: k.tiles.tileRowCount, operands: prepared.operands})
		k.steps = append(k.steps, prepared)
		k.stepCycles += step.Function.cyclesPerElement * float64(k.tiles.tileRowCount) * float64(k.keyCount)
	}
}

// applySteps turns the dense scores of a tile, which cover the given keys, into probabilities.
func (k *attentionKernel) applySteps(f *Frame, worker, firstRow, rowCount int, keys indexRange) {
	scores := f.WorkerScratch(k.scores, worker)
	for i := range k.steps {
		step := &k.steps[i]
		args := rowArguments{frame: f, worker: worker, firstRow: firstRow, rowCount: rowCount, width: keys.count(), dst: scores}
		for j, input := range step.inputs {
			rows := &step.operands[j]
			if input == scoreOperand {
				args.operands[j], args.rowStrides[j] = scores, keys.count()*rows.columnStride
			} else {
				args.operands[j], args.rowStrides[j] = rows.skipRows(f.In[input], firstRow)[keys.begin*rows.columnStride:], rows.rowStride
			}
		}
		step.kernel(args)
	}
}

func (k *attentionKernel) newFloatEval(n *Node, s *Strided) Eval {
	queries := newFloatTileLoader(n, s, k.tiles)
	keyProduct := newFloatProduct(n, k.keys, s.Inputs[keyInput].scale, k.tiles, false)
	valueProduct := newFloatProduct(n, k.values, s.Inputs[valueInput].scale, k.tiles, true)
	mask := k.findMask(n, s)
	cycles := keyProduct.estimateCycles(k.tiles) + k.stepCycles + valueProduct.estimateCycles(k.tiles)
	run := Parallel(k.tiles.tileCount, cycles, func(f *Frame, worker, begin, end int) {
		for tile := begin; tile < end; tile++ {
			firstRow, rowCount := k.tiles.locateTile(tile)
			keys := indexRange{0, k.keyCount}
			if mask != nil {
				keys = mask.findVisibleKeys(f, firstRow, rowCount)
			}
			scores := matmul.Matrix{Data: f.WorkerScratch(k.scores, worker), RowStride: 4 * keys.count()}
			keyProduct.multiply(f, worker, floatTile{
				dst: scores, lhs: queries.loadTile(f, worker, firstRow, rowCount), firstRow: firstRow, rowCount: rowCount,
				depths: indexRange{0, k.keys.depth}, columns: keys,
			})
			k.applySteps(f, worker, firstRow, rowCount, keys)
			valueProduct.multiply(f, worker, floatTile{
				dst: matmul.Matrix{Data: k.output.skipRows(f.Out[0], firstRow), RowStride: k.output.rowStride},
				lhs: scores, firstRow: firstRow, rowCount: rowCount,
				depths: keys, columns: indexRange{0, k.output.columnCount},
			})
		}
	})
	attend := func(f *Frame) error {
		keyProduct.invalidateCaches(f)
		valueProduct.invalidateCaches(f)
		return run(f)
	}
	if mask == nil {
		return attend
	}
	n.Traits.MaskedAttention = &MaskedAttention{n: n, kernel: k, queries: queries.rows, mask: mask}
	return sequenceEvals(mask.newScanEval(), attend)
}
