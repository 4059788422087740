package ops

import (
	"cmp"
	"slices"

	"github.com/tflrun/tflrun/pal"
	"github.com/tflrun/tflrun/schema"
)

// BidirectionalSequenceLSTM runs one LSTM forward in time, and another backward.
var BidirectionalSequenceLSTM = &Operator{
	Code: schema.OpBidirectionalSequenceLSTM, Inputs: 1, OptionalInputs: 47, Outputs: Variadic, Types: Float32,
	Notes:   "hybrid; coupled gates, peepholes, projection and an auxiliary input",
	Prepare: prepareBidirectionalLSTM,
}

// BidirectionalSequenceRNN runs one RNN forward in time, and another backward.
var BidirectionalSequenceRNN = &Operator{
	Code: schema.OpBidirectionalSequenceRNN, Inputs: 9, OptionalInputs: 3, Outputs: Variadic, Types: Float32,
	Notes:   "hybrid; an auxiliary input",
	Prepare: prepareBidirectionalRNN,
}

// direction makes one direction of a bidirectional operator behave as a unidirectional operator.
type direction struct {
	isBackward bool
	// operands holds the index of each input of the unidirectional operator among those of the bidirectional one.
	operands []int
	// auxiliaryWeights holds the indices of the weights that multiply the auxiliary input.
	auxiliaryWeights []int
	// auxiliaryShape is the shape of the auxiliary input, and auxiliarySequence that input in the direction's time order.
	auxiliaryShape    schema.Shape
	auxiliarySequence Region
}

// bidirectional describes the operands of a bidirectional operator.
type bidirectional struct {
	directions [2]direction
	// auxiliaryInput is the index of that input. Without auxiliary weights, it is the input of the backward direction.
	auxiliaryInput          int
	timeMajor, mergeOutputs bool
	// prepareDirection prepares the unidirectional operator.
	prepareDirection func(n *Node, d *direction) (Eval, error)
}

// listIndices returns count consecutive indices.
func listIndices(first, count int) []int {
	indices := make([]int, count)
	fillOffsets(indices, first, 1)
	return indices
}

func prepareBidirectionalLSTM(n *Node) (Eval, error) {
	const weightCount, firstState, auxiliaryInput, gateCount = lstmProjectionBias, 35, 39, 4
	options := Options[schema.BidirectionalSequenceLSTMOptions](n)
	b := &bidirectional{auxiliaryInput: auxiliaryInput, timeMajor: options.TimeMajor, mergeOutputs: options.MergeOutputs}
	for i := range b.directions {
		b.directions[i] = direction{
			operands:         slices.Concat([]int{0}, listIndices(1+i*weightCount, weightCount), listIndices(firstState+2*i, 2)),
			auxiliaryWeights: listIndices(auxiliaryInput+1+i*gateCount, gateCount),
		}
	}
	b.prepareDirection = func(n *Node, d *direction) (Eval, error) {
		return prepareAnyLSTM(n, 3, d, &schema.UnidirectionalSequenceLSTMOptions{
			Activation: options.Activation, CellClip: options.CellClip, ProjClip: options.ProjClip,
			TimeMajor: options.TimeMajor, AsymmetricInputs: options.AsymmetricInputs,
		})
	}
	return b.prepare(n, lstmInputCount)
}

func prepareBidirectionalRNN(n *Node) (Eval, error) {
	const auxiliaryInput = 1 + 2*rnnState
	options := Options[schema.BidirectionalSequenceRNNOptions](n)
	b := &bidirectional{auxiliaryInput: auxiliaryInput, timeMajor: options.TimeMajor, mergeOutputs: options.MergeOutputs}
	for i := range b.directions {
		b.directions[i] = direction{
			operands:         slices.Concat([]int{0}, listIndices(1+i*rnnState, rnnState)),
			auxiliaryWeights: []int{auxiliaryInput + 1 + i},
		}
	}
	b.prepareDirection = func(n *Node, d *direction) (Eval, error) {
		return prepareAnyRNN(n, 3, d, &schema.SequenceRNNOptions{
			Activation: options.Activation, TimeMajor: options.TimeMajor, AsymmetricInputs: options.AsymmetricInputs,
		})
	}
	return b.prepare(n, rnnState+1)
}

// prepare prepares both directions as operators with inputCount inputs.
func (b *bidirectional) prepare(n *Node, inputCount int) (Eval, error) {
	shape, err := parseSequenceShape(n.Inputs[0], 3, b.timeMajor)
	if err := cmp.Or(err, b.checkOperands(n)); err != nil {
		return nil, err
	}
	b.directions[1].isBackward = true
	var evals [2]Eval
	var results [2]Region
	var widths [2]int
	for i := range b.directions {
		if evals[i], results[i], widths[i], err = b.prepareSequence(n, &b.directions[i], shape, inputCount); err != nil {
			return nil, err
		}
	}
	outputWidths, backwardOutput, backwardOffset := widths[:], 1, 0
	if b.mergeOutputs {
		outputWidths, backwardOutput, backwardOffset = []int{widths[0] + widths[1]}, 0, 4*widths[0]
	}
	for i, width := range outputWidths {
		if err := n.SetShape(i, append(slices.Clone(n.Inputs[0].Shape[:2]), width)); err != nil || shape.rowCount() == 0 && i == backwardOutput {
			return noOpEval, err
		}
	}
	return sequenceEvals(evals[0], evals[1], func(f *Frame) error {
		shape.copyRows(f.Out[0], 4*outputWidths[0], f.Scratch(results[0]), false)
		shape.copyRows(f.Out[backwardOutput][backwardOffset:], 4*outputWidths[backwardOutput], f.Scratch(results[1]), true)
		return nil
	}), nil
}

// checkOperands checks the outputs and the auxiliary input, and assigns that input to the directions.
func (b *bidirectional) checkOperands(n *Node) error {
	in, auxiliary := n.Inputs[0], n.Inputs[b.auxiliaryInput]
	outputCount := 2
	if b.mergeOutputs {
		outputCount = 1
	}
	if len(n.Outputs) != outputCount {
		return schema.Invalidf("the output count is %d, expected %d with merge_outputs %t", len(n.Outputs), outputCount, b.mergeOutputs)
	}
	hasAuxiliaryWeights := slices.ContainsFunc(n.Inputs[b.auxiliaryInput+1:], func(t *Tensor) bool { return t != nil })
	switch {
	case auxiliary == nil && hasAuxiliaryWeights:
		return schema.Invalidf("the operator has auxiliary weights, but no auxiliary input")
	case auxiliary != nil && (auxiliary.Rank() != 3 || !slices.Equal(auxiliary.Shape[:2], in.Shape[:2])):
		return schema.Invalidf("the auxiliary input %q has the shape %v, but needs the batch size and length of %v", auxiliary.Name, auxiliary.Shape, in.Shape)
	case auxiliary != nil && !hasAuxiliaryWeights:
		b.directions[1].operands[0] = b.auxiliaryInput
	}
	if !hasAuxiliaryWeights {
		b.directions[0].auxiliaryWeights, b.directions[1].auxiliaryWeights = nil, nil
	}
	return cmp.Or(checkSameType(in, auxiliary), checkSameType(in, n.Outputs...))
}

// prepareSequence returns the Eval that writes the output of one direction, with rows of width values in its own time order,
// to result. The node that it prepares has inputCount inputs, followed by any auxiliary weights.
func (b *bidirectional) prepareSequence(n *Node, d *direction, shape sequenceShape, inputCount int) (eval Eval, result Region, width int, err error) {
	operands := slices.Concat(d.operands, slices.Repeat([]int{schema.Absent}, inputCount-len(d.operands)))
	if d.auxiliaryWeights != nil {
		operands = append(operands, d.auxiliaryWeights...)
		d.auxiliaryShape = n.Inputs[b.auxiliaryInput].Shape
		d.auxiliarySequence = n.ReserveScratch(n.Inputs[b.auxiliaryInput].Bytes())
	}
	inner := *n
	inner.Compiler = remappedCompiler{Compiler: n.Compiler, operands: operands}
	inner.Inputs, inner.Outputs = make([]*Tensor, len(operands)), []*Tensor{new(*n.Outputs[0])}
	var stateInputs []int
	for i, operand := range operands {
		if operand != schema.Absent {
			inner.Inputs[i] = n.Inputs[operand]
		}
		if i > 0 && i < len(d.operands) && inner.Inputs[i] != nil && inner.Inputs[i].Variable {
			stateInputs = append(stateInputs, i)
		}
	}
	innerEval, err := b.prepareDirection(&inner, d)
	if err != nil {
		return nil, Region{}, 0, err
	}
	n.Traits.MACs, n.Traits.ScratchBytes, n.Traits.WorkerScratchBytes = inner.Traits.MACs, inner.Traits.ScratchBytes, inner.Traits.WorkerScratchBytes
	sequence := n.ReserveScratch(inner.Inputs[0].Bytes())
	result = n.ReserveScratch(inner.Outputs[0].Bytes())
	return func(f *Frame) error {
		shape.copyRows(f.Scratch(sequence), sequence.size/shape.rowCount(), f.In[operands[0]], d.isBackward)
		if d.auxiliaryWeights != nil {
			shape.copyRows(f.Scratch(d.auxiliarySequence), d.auxiliarySequence.size/shape.rowCount(), f.In[b.auxiliaryInput], d.isBackward)
		}
		// The unidirectional Eval accesses only its input, its states and its output.
		var savedInputs [lstmInputCount][]byte
		savedCount, savedOutput := copy(savedInputs[:], f.In), f.Out[0]
		f.In[0], f.Out[0] = f.Scratch(sequence), f.Scratch(result)
		for _, i := range stateInputs {
			f.In[i] = f.In[operands[i]]
		}
		err := innerEval(f)
		copy(f.In, savedInputs[:savedCount])
		f.Out[0] = savedOutput
		return err
	}, result, inner.Outputs[0].Shape[2], nil
}

// remappedCompiler is the Compiler of a node whose input i is input operands[i] of the original node.
type remappedCompiler struct {
	Compiler
	operands []int
}

func (c remappedCompiler) Value(input int) ([]byte, error) {
	return c.Compiler.Value(c.operands[input])
}

// Cached keeps the values of the two directions apart by their first weights.
func (c remappedCompiler) Cached(key any, build func() any) any {
	return c.Compiler.Cached([2]any{c.operands[1], key}, build)
}

// copyRows copies the contiguous rows of src to rows that are dstStride bytes apart. With reverse, it reverses the time steps.
func (s *sequenceShape) copyRows(dst []byte, dstStride int, src []byte, reverse bool) {
	rowBytes := len(src) / s.rowCount()
	for step := range s.stepCount {
		dstStep := step
		if reverse {
			dstStep = s.stepCount - 1 - step
		}
		for b := range s.batchSize {
			copy(dst[s.getRowIndex(dstStep, b)*dstStride:], src[s.getRowIndex(step, b)*rowBytes:][:rowBytes])
		}
	}
}

// hasAuxiliaryWeights reports whether d, which is nil for a unidirectional operator, multiplies an auxiliary input.
func (d *direction) hasAuxiliaryWeights() bool { return d != nil && d.auxiliaryWeights != nil }

// prepareAuxiliaryTerms checks weights, each of which has unitCount rows. It returns the Eval that writes their products
// with each row of the auxiliary input to terms.
func (r *recurrentNode) prepareAuxiliaryTerms(d *direction, weights []*Tensor, unitCount int) (multiply Eval, terms Region, err error) {
	for _, t := range weights {
		if err := checkOperand(t, "auxiliary weights", floatWeightTypes, unitCount, d.auxiliaryShape[2]); err != nil {
			return nil, terms, err
		}
	}
	rowCount := d.auxiliaryShape[:2].Elements()
	terms = r.reserveRows(rowCount, len(weights)*unitCount, 0, 4)
	multiply, err = r.prepareFloatMatMul(stackedMatMul{
		name: "auxiliary", rowCount: rowCount, matrices: weights, src: &d.auxiliarySequence, dst: terms,
	}, pal.Unbounded())
	return multiply, terms, err
}
