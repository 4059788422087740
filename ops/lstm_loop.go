package ops

import (
	"github.com/tflrun/tflrun/internal/intmath"
	"github.com/tflrun/tflrun/pal/simd/recurrent"
)

// lstmLoop runs the time steps of an LSTM of any type. The states stay in scratch memory, padded to full vectors.
type lstmLoop struct {
	sequenceShape
	// blockStepCount is the number of time steps whose inputs are multiplied at once.
	blockStepCount int
	// inputTerms holds a row of gates for each input row of such a block, and recurrentTerms a row for each sequence. The
	// cells write their outputs to unprojected, which aliases hidden unless there is a projection. For an integer cell,
	// gates overlaps recurrentTerms.
	inputTerms, recurrentTerms, gates, cell, unprojected, hidden Region
	cellBytes, cellStride, hiddenBytes                           int

	multiplyInput, multiplyHidden, project Eval
	// updateCell updates the cell state of sequence b from its recurrentTerms and one row of inputTerms, and writes the cell
	// output.
	updateCell func(f *Frame, b, row int)
	// addAuxiliaryTerms, if not nil, adds to inputTerms for the block that starts at the time step firstStep.
	addAuxiliaryTerms func(f *Frame, firstStep int)
	// convertHidden, if not nil, converts a hidden state between the type of the tensor and the type used in scratch memory.
	convertHidden func(values []byte)
}

func (l *lstm) newLoop(shape recurrent.CellShape) *lstmLoop {
	cellElementBytes, hiddenElementBytes := l.getOperandTypes().cell.Size(), l.Inputs[0].Type.Size()
	rowLength, paddingCount := shape.GateCount*l.cellCount, shape.PaddedCount-l.cellCount
	loop := &lstmLoop{
		sequenceShape: l.sequenceShape,
		cellBytes:     l.cellCount * cellElementBytes,
		cellStride:    shape.PaddedCount * cellElementBytes,
		hiddenBytes:   l.hiddenSize * hiddenElementBytes,
		cell:          l.reserveRows(l.batchSize, shape.PaddedCount, 0, cellElementBytes),
	}
	// The gates have a stride of PaddedCount. They start early enough that writing them never overwrites an unread recurrent
	// term.
	gateOffset := 0
	if cellElementBytes == 2 {
		gateOffset = shape.GateCount * max(shape.PaddedCount/2-l.cellCount, 0)
	}
	loop.gates = l.reserveRows(l.batchSize, rowLength, gateOffset+paddingCount, 4)
	loop.recurrentTerms = loop.gates.skipBytes(4 * gateOffset)
	loop.blockStepCount = l.chooseBlockStepCount(rowLength, rowLength*cellElementBytes,
		paddingCount*cellElementBytes+shape.PaddedCount*hiddenElementBytes)
	loop.inputTerms = l.reserveRows(loop.blockStepCount*l.batchSize, rowLength, paddingCount, cellElementBytes)
	loop.unprojected = l.reserveRows(l.batchSize, l.cellCount, paddingCount, hiddenElementBytes)
	loop.hidden = loop.unprojected
	if l.projection != nil {
		loop.hidden = l.reserveRows(l.batchSize, l.hiddenSize, 0, hiddenElementBytes)
	}
	l.Traits.OverlapDistance = new(loop.computeOverlapDistance(l.batchSize * l.inputSize * hiddenElementBytes))
	return loop
}

// computeOverlapDistance returns Traits.OverlapDistance for stepBytes of input per time step. The distance is linear in the
// block index except for the last block, so only the last two are checked.
func (l *lstmLoop) computeOverlapDistance(stepBytes int) (distance int) {
	lastBlockStart := (l.stepCount - 1) / l.blockStepCount * l.blockStepCount
	for _, step := range []int{max(lastBlockStart-l.blockStepCount, 0), lastBlockStart} {
		distance = max(distance, step*l.batchSize*l.hiddenBytes-l.computeBlockStart(step)*stepBytes)
	}
	return distance
}

// computeBlockStart returns the first time step of the block that is multiplied at step. The last block may overlap the
// previous one.
func (l *lstmLoop) computeBlockStart(step int) int { return min(step, l.stepCount-l.blockStepCount) }

// chooseBlockStepCount keeps the input terms of a long sequence smaller than its tensors and the cache, with enough rows in
// a block to amortize reading the weights. If the weights fit in the L1 cache, it limits the scratch memory to what the
// output saves by overlapping the input.
func (l *lstm) chooseBlockStepCount(rowLength, rowBytes, otherBytes int) int {
	if l.batchSize > 1 && !l.timeMajor {
		return l.stepCount
	}
	const (
		weightsPerRow = 4 << 10
		minRowCount   = 6
		maxRowCount   = 96
	)
	rowCount := min(int64(rowLength)*int64(l.inputSize)/weightsPerRow, maxRowCount)
	inputBytes, outputBytes := int64(l.Inputs[0].Bytes()), int64(l.Outputs[0].Bytes())
	budgetBytes := min(inputBytes, outputBytes) + (inputBytes+outputBytes)/10
	budgetRowCount := (budgetBytes - int64(l.Traits.ScratchBytes+otherBytes)) / int64(rowBytes)
	if rowCount > 0 || budgetRowCount < 1 {
		budgetRowCount = minRowCount
	}
	preferredStepCount := intmath.DivideRoundUp(int(max(rowCount, min(budgetRowCount, minRowCount))), l.batchSize)
	blockCount := intmath.DivideRoundUp(l.stepCount, preferredStepCount)
	return intmath.DivideRoundUp(l.stepCount, blockCount)
}

// describeMatMuls returns the three matrix multiplications, without their biases.
func (l *lstm) describeMatMuls(loop *lstmLoop) (input, recurrent, project stackedMatMul) {
	inputWeights := l.collectGateTensors(func(g *lstmGate) *Tensor { return g.inputWeights })
	recurrentWeights := l.collectGateTensors(func(g *lstmGate) *Tensor { return g.recurrentWeights })
	blockCount := intmath.DivideRoundUp(l.stepCount, loop.blockStepCount)
	input = stackedMatMul{
		name: "input", rowCount: loop.blockStepCount * l.batchSize, repeatCount: blockCount - 1,
		matrices: inputWeights, dst: loop.inputTerms,
	}
	recurrent = stackedMatMul{
		name: "recurrent", rowCount: l.batchSize, repeatCount: l.stepCount - 1,
		matrices: recurrentWeights, src: &loop.hidden, dst: loop.recurrentTerms,
	}
	project = stackedMatMul{
		name: "projection", rowCount: l.batchSize, repeatCount: l.stepCount - 1,
		matrices: []*Tensor{l.projection}, src: &loop.unprojected, dst: loop.hidden,
	}
	return input, recurrent, project
}

// eval updates the variable tensors only after all time steps have succeeded.
func (l *lstmLoop) eval(f *Frame) error {
	cell, hidden := f.Scratch(l.cell), f.Scratch(l.hidden)[:l.batchSize*l.hiddenBytes]
	clear(cell)
	for b := range l.batchSize {
		copy(cell[b*l.cellStride:], f.In[lstmCellState][b*l.cellBytes:][:l.cellBytes])
	}
	copy(hidden, f.In[lstmHiddenState])
	if l.convertHidden != nil {
		l.convertHidden(hidden)
	}
	firstStep := -l.blockStepCount
	for step := range l.stepCount {
		if step == firstStep+l.blockStepCount {
			firstStep = l.computeBlockStart(step)
			if err := l.multiplyBlock(f, firstStep); err != nil {
				return err
			}
		}
		if err := l.runStep(f, step, firstStep); err != nil {
			return err
		}
		for b := range l.batchSize {
			copy(f.Out[0][l.getRowIndex(step, b)*l.hiddenBytes:], hidden[b*l.hiddenBytes:][:l.hiddenBytes])
		}
	}
	if l.convertHidden != nil {
		l.convertHidden(f.Out[0])
	}
	for b := range l.batchSize {
		copy(f.In[lstmCellState][b*l.cellBytes:], cell[b*l.cellStride:][:l.cellBytes])
		copy(f.In[lstmHiddenState][b*l.hiddenBytes:], f.Out[0][l.getRowIndex(l.stepCount-1, b)*l.hiddenBytes:][:l.hiddenBytes])
	}
	return nil
}

// multiplyBlock fills inputTerms for the block that starts at the time step firstStep.
func (l *lstmLoop) multiplyBlock(f *Frame, firstStep int) error {
	input := f.In[0]
	f.In[0] = input[len(input)/l.stepCount*firstStep:]
	err := l.multiplyInput(f)
	f.In[0] = input
	if l.addAuxiliaryTerms != nil {
		l.addAuxiliaryTerms(f, firstStep)
	}
	return err
}

func (l *lstmLoop) runStep(f *Frame, step, firstStep int) error {
	if err := l.multiplyHidden(f); err != nil {
		return err
	}
	// In ascending order, each sequence overwrites the padding that the previous one wrote.
	for b := range l.batchSize {
		l.updateCell(f, b, l.getRowIndex(step-firstStep, b))
	}
	if l.project != nil {
		if err := l.project(f); err != nil {
			return err
		}
	}
	return timeStepCanceler.check(f, step)
}
