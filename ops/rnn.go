package ops

import (
	"cmp"

	"github.com/tflrun/tflrun/pal"
	"github.com/tflrun/tflrun/pal/simd/vector"
	"github.com/tflrun/tflrun/schema"
)

// RNN is the RNN operator, which computes one time step.
var RNN = &Operator{Code: schema.OpRNN, Inputs: 5, Outputs: 1, Types: Float32, Notes: "hybrid", Prepare: prepareRNN}

// UnidirectionalSequenceRNN is the UNIDIRECTIONAL_SEQUENCE_RNN operator.
var UnidirectionalSequenceRNN = &Operator{
	Code: schema.OpUnidirectionalSequenceRNN, Inputs: 5, Outputs: 1, Types: Float32, Notes: "hybrid", Prepare: prepareSequenceRNN,
}

// The inputs of an RNN after the first.
const (
	rnnWeights = 1 + iota
	rnnRecurrentWeights
	rnnBias
	rnnState
)

func prepareRNN(n *Node) (Eval, error) {
	options := Options[schema.RNNOptions](n)
	return prepareAnyRNN(n, 2, nil, &schema.SequenceRNNOptions{Activation: options.Activation, AsymmetricInputs: options.AsymmetricInputs})
}

func prepareSequenceRNN(n *Node) (Eval, error) {
	return prepareAnyRNN(n, 3, nil, Options[schema.SequenceRNNOptions](n))
}

// prepareAnyRNN prepares an RNN whose input has the given rank. d is nil unless it is part of a bidirectional operator.
func prepareAnyRNN(n *Node, rank int, d *direction, options *schema.SequenceRNNOptions) (Eval, error) {
	shape, err := parseSequenceShape(n.Inputs[0], rank, options.TimeMajor)
	if err != nil {
		return nil, err
	}
	r, err := newRecurrentNode(n, options.AsymmetricInputs, rnnState)
	if err != nil {
		return nil, err
	}
	unitCount := r.operands[rnnBias].Elements()
	if err := cmp.Or(
		checkOperand(r.operands[rnnBias], "bias", Float32, unitCount),
		checkOperand(r.operands[rnnWeights], "input weights", floatWeightTypes, unitCount, shape.inputSize),
		checkOperand(r.operands[rnnRecurrentWeights], "recurrent weights", floatWeightTypes, unitCount, unitCount),
	); err != nil {
		return nil, err
	}
	if err := checkState(n.Inputs[rnnState], schema.Float32, shape.batchSize, unitCount); err != nil {
		return nil, err
	}
	if hasOutput, err := r.setOutputShape(unitCount); !hasOutput {
		return noOpEval, err
	}
	return r.newRNNEval(d, shape, unitCount, options.Activation)
}

func (r *recurrentNode) newRNNEval(d *direction, shape sequenceShape, unitCount int, activation schema.Activation) (Eval, error) {
	inputTerms := r.reserveRows(shape.rowCount(), unitCount, 0, 4)
	recurrentTerms := r.reserveRows(shape.batchSize, unitCount, 0, 4)
	hidden := r.reserveRows(shape.batchSize, unitCount, 0, 4)
	activate, err := newFloatActivation(r.Node, activation)
	multiplyInput, inputErr := r.prepareFloatMatMul(stackedMatMul{
		name: "input", rowCount: shape.rowCount(), matrices: r.operands[rnnWeights:][:1], bias: r.operands[rnnBias].Data, dst: inputTerms,
	}, pal.Unbounded())
	multiplyHidden, recurrentErr := r.prepareFloatMatMul(stackedMatMul{
		name: "recurrent", rowCount: shape.batchSize, repeatCount: shape.stepCount - 1,
		matrices: r.operands[rnnRecurrentWeights:][:1], src: &hidden, dst: recurrentTerms,
	}, pal.Unbounded())
	add := vector.Select(r.ISA).SelectAccumulate(schema.Float32)
	if d.hasAuxiliaryWeights() {
		multiplyAuxiliary, auxiliaryTerms, err := r.prepareAuxiliaryTerms(d, r.operands[rnnState+1:], unitCount)
		if err != nil {
			return nil, err
		}
		multiplyInput = sequenceEvals(multiplyInput, multiplyAuxiliary, func(f *Frame) error {
			add(f.Scratch(inputTerms), f.Scratch(auxiliaryTerms))
			return nil
		})
	}
	rowBytes := 4 * unitCount
	return func(f *Frame) error {
		if err := multiplyInput(f); err != nil {
			return err
		}
		copy(f.Scratch(hidden), f.In[rnnState])
		for step := range shape.stepCount {
			if err := cmp.Or(multiplyHidden(f), timeStepCanceler.check(f, step)); err != nil {
				return err
			}
			for b := range shape.batchSize {
				offset := shape.getRowIndex(step, b) * rowBytes
				sum := f.Scratch(recurrentTerms)[b*rowBytes:]
				state := f.Scratch(hidden)[b*rowBytes:][:rowBytes]
				add(sum, f.Scratch(inputTerms)[offset:][:rowBytes])
				activate.Apply(state, sum)
				copy(f.Out[0][offset:], state)
			}
		}
		copy(f.In[rnnState], f.Scratch(hidden))
		return nil
	}, cmp.Or(err, inputErr, recurrentErr)
}
