package ops

import (
	"slices"

	"github.com/tflrun/tflrun/internal/intmath"
	"github.com/tflrun/tflrun/schema"
)

// RowProgram is a sequence of row functions, such as those of a layer normalization, that runs on one block of rows at a
// time. Its intermediate values stay in the L1 cache, and the threads synchronize once.
type RowProgram struct {
	RowCount int
	// Steps is in execution order. The last step computes output 0.
	Steps []RowStep
}

// RowStep is one function of a RowProgram.
type RowStep struct {
	Function *RowFunction
	Operands []RowOperand
	// Result has the type and the size of the step's result.
	Result *Tensor
	// Output is the position of the result among the node's outputs, or schema.Absent for an intermediate value.
	Output int
}

// RowOperand is an operand of a RowStep.
type RowOperand struct {
	StridedOperand
	// Source is the index of an earlier step if IsResult is set, and otherwise the position of an input of the node.
	Source   int
	IsResult bool
}

// ReadsSameRow reports whether each row of the operand lies within the same row of t, if both have rowCount rows.
func (o StridedOperand) ReadsSameRow(t *Tensor, rowCount int) bool {
	rows, _ := o.splitRows(1)
	return rows.runLength == rowCount && rows.rowStride*rowCount == t.Elements() && o.Layout.Locate(o.columnCount-1) < rows.rowStride
}

// preparedRowStep is a RowStep with its kernel and memory.
type preparedRowStep struct {
	RowStep
	kernel          rowKernel
	operands        []stridedRows
	width, rowBytes int
	// buffer holds one block of an intermediate value, for each worker.
	buffer Region
}

// Prepare returns the Eval of the program. It fails if the operands would make the blocks too small to be efficient.
func (p *RowProgram) Prepare(n *Node) (Eval, error) {
	steps := make([]preparedRowStep, len(p.Steps))
	runLength, maxRowBytes := p.RowCount, 0
	var cyclesPerRow float64
	for i, step := range p.Steps {
		prepared := &steps[i]
		*prepared = preparedRowStep{RowStep: step, width: step.Result.Elements() / p.RowCount, rowBytes: step.Result.Bytes() / p.RowCount}
		for _, operand := range step.Operands {
			source := p.getSource(n, operand)
			rows := operand.getRows(source)
			prepared.operands = append(prepared.operands, rows)
			runLength = intmath.GCD(runLength, rows.runLength)
			maxRowBytes = max(maxRowBytes, prepared.rowBytes, rows.columnCount*rows.elementBytes)
		}
		if !slices.ContainsFunc(prepared.operands, func(rows stridedRows) bool { return rows.columnStride != 0 }) {
			return nil, schema.Unsupportedf("every operand of %q is broadcast", step.Result.Name)
		}
		cyclesPerRow += step.Function.cyclesPerElement * float64(prepared.operands[0].columnCount)
	}
	const minBlockBytes, maxBlockBytes, callCycles = 2 << 10, 12 << 10, 50
	if runLength*maxRowBytes < minBlockBytes {
		return nil, schema.Unsupportedf("a block of %d rows of %d bytes is below the minimum of %d bytes", runLength, maxRowBytes, minBlockBytes)
	}
	blocks := newRowTiles(p.RowCount, runLength, max(maxBlockBytes/maxRowBytes, 1), 1)
	assignRowBuffers(n, steps, blocks.tileRowCount)
	for i := range steps {
		steps[i].kernel = steps[i].Function.newKernel(n, rowShape{maxRowCount: blocks.tileRowCount, operands: steps[i].operands})
	}
	declareInPlaceInputs(n, &steps[len(steps)-1], steps)
	return Parallel(blocks.tileCount, float64(callCycles*len(steps))+cyclesPerRow*float64(blocks.tileRowCount), func(f *Frame, worker, begin, end int) {
		for block := begin; block < end; block++ {
			firstRow, rowCount := blocks.locateTile(block)
			runRowSteps(steps, rowArguments{frame: f, worker: worker, firstRow: firstRow, rowCount: rowCount})
		}
	}), nil
}

func (p *RowProgram) getSource(n *Node, operand RowOperand) *Tensor {
	if operand.IsResult {
		return p.Steps[operand.Source].Result
	}
	return n.Inputs[operand.Source]
}

// assignRowBuffers reserves the buffers of the intermediate values. A buffer is reused after the last read of its value.
func assignRowBuffers(n *Node, steps []preparedRowStep, blockRowCount int) {
	lastReaders := make([]int, len(steps))
	for i, step := range steps {
		for _, operand := range step.Operands {
			if operand.IsResult {
				lastReaders[operand.Source] = i
			}
		}
	}
	var owners []int // the step whose result each buffer holds
	for i := range steps {
		step := &steps[i]
		if step.Output != schema.Absent {
			continue
		}
		// An elementwise function may overwrite an operand with the rows of its result, if no other operand reads that.
		canOverwrite := func(owner int) bool {
			for j, operand := range step.Operands {
				if operand.IsResult && operand.Source == owner && !step.canOverwrite(j) {
					return false
				}
			}
			return true
		}
		index := slices.IndexFunc(owners, func(owner int) bool {
			return steps[owner].rowBytes == step.rowBytes && lastReaders[owner] <= i && canOverwrite(owner)
		})
		if index < 0 {
			step.buffer = n.ReserveWorkerScratch(blockRowCount * step.rowBytes)
			owners = append(owners, i)
		} else {
			step.buffer = steps[owners[index]].buffer
			owners[index] = i
		}
	}
}

// canOverwrite reports whether the step's result may share its memory with the operand at index.
func (s *preparedRowStep) canOverwrite(index int) bool {
	return s.Function.RowCount == 0 && s.hasRowsOfResult(s.Operands[index], s.operands[index]) && s.operands[index].columnCount == s.width
}

// hasRowsOfResult reports whether each row of an operand occupies the bytes that the same row of the result would.
func (s *preparedRowStep) hasRowsOfResult(operand RowOperand, rows stridedRows) bool {
	return operand.Layout.IsDense() && rows.columnCount*rows.elementBytes == s.rowBytes
}

// declareInPlaceInputs lists the inputs whose rows are no longer needed when the last step writes the same rows.
func declareInPlaceInputs(n *Node, last *preparedRowStep, steps []preparedRowStep) {
	for i := range steps {
		for j, operand := range steps[i].Operands {
			isSafe := last.hasRowsOfResult(operand, steps[i].operands[j]) && (&steps[i] != last || last.canOverwrite(j))
			if !operand.IsResult && isSafe {
				n.Traits.InPlace = append(n.Traits.InPlace, operand.Source)
			}
		}
	}
}

func runRowSteps(steps []preparedRowStep, args rowArguments) {
	for i := range steps {
		step := &steps[i]
		args.width, args.dst = step.width, step.getResult(&args)
		args.rowStrides = [maxRowOperandCount]int{}
		for j := range step.Operands {
			operand, rows := &step.Operands[j], &step.operands[j]
			if operand.IsResult {
				args.operands[j] = rows.skipRows(steps[operand.Source].getResult(&args), 0)
			} else {
				args.operands[j] = rows.skipRows(args.frame.In[operand.Source], args.firstRow)
			}
			args.rowStrides[j] = rows.rowStride
		}
		step.kernel(args)
	}
}

// getResult returns the memory of the step's result for the block that args describes.
func (s *preparedRowStep) getResult(args *rowArguments) []byte {
	if s.Output == schema.Absent {
		return args.frame.WorkerScratch(s.buffer, args.worker)[:args.rowCount*s.rowBytes]
	}
	return args.frame.Out[s.Output][args.firstRow*s.rowBytes:][:args.rowCount*s.rowBytes]
}
