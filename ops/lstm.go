package ops

import (
	"cmp"

	"github.com/tflrun/tflrun/pal/simd/recurrent"
	"github.com/tflrun/tflrun/schema"
)

// UnidirectionalSequenceLSTM is the UNIDIRECTIONAL_SEQUENCE_LSTM operator.
var UnidirectionalSequenceLSTM = &Operator{
	Code: schema.OpUnidirectionalSequenceLSTM, Inputs: 1, OptionalInputs: lstmInputCount - 1, Outputs: 1, Types: Float32 | Int8 | Int16,
	Notes:   "hybrid; coupled gates, peepholes, projection and layer normalization, except in int16; diagonal recurrent weights for float inputs",
	Prepare: prepareSequenceLSTM,
}

// LSTM is the LSTM operator, which computes one time step.
var LSTM = &Operator{
	Code: schema.OpLSTM, Inputs: 1, OptionalInputs: lstmInputCount - 1, Outputs: Variadic, Types: Float32 | Int8 | Uint8,
	Notes:   "hybrid; the full kernel for float32 and int8, with 16-bit or 8-bit gates; the basic kernel for float32 and uint8",
	Prepare: prepareLSTM,
}

// The inputs of an LSTM. Those of gates come in the order input, forget, cell, output; the cell gate has no peephole.
const (
	lstmInputWeights     = 1
	lstmRecurrentWeights = 5
	lstmPeepholes        = 9
	lstmBiases           = 12
	lstmProjection       = 16
	lstmProjectionBias   = 17
	lstmHiddenState      = 18
	lstmCellState        = 19
	lstmNorms            = 20
	lstmInputCount       = 24
)

// lstmGate holds the weights of one gate. Its peephole and norm may be nil.
type lstmGate struct {
	name string
	// index is the gate's index among the operator's inputs and intermediates.
	index                                                int
	inputWeights, recurrentWeights, peephole, bias, norm *Tensor
}

// lstm is an LSTM with validated operands. Its gates are in the order of package recurrent.
type lstm struct {
	*recurrentNode
	sequenceShape
	// direction is nil unless the LSTM is part of a bidirectional operator.
	direction                  *direction
	options                    *schema.UnidirectionalSequenceLSTMOptions
	gates                      []lstmGate
	projection, projectionBias *Tensor
	// cellCount is the size of the cell state, and hiddenSize the size of the hidden state.
	cellCount, hiddenSize                  int
	hasPeepholes, hasLayerNorm, isDiagonal bool
}

func prepareSequenceLSTM(n *Node) (Eval, error) {
	return prepareAnyLSTM(n, 3, nil, Options[schema.UnidirectionalSequenceLSTMOptions](n))
}

func prepareLSTM(n *Node) (Eval, error) {
	options := Options[schema.LSTMOptions](n)
	switch {
	case options.KernelType == schema.LSTMBasic:
		if err := checkClipLimits(options.CellClip, options.ProjClip); err != nil {
			return nil, err
		}
		return prepareBasicLSTM(n)
	case len(n.Outputs) != 1:
		return nil, schema.Invalidf("the output count is %d, expected 1", len(n.Outputs))
	case n.Inputs[0].Type == schema.Uint8:
		return nil, schema.Unsupportedf("the full kernel does not support type uint8 for tensor %q", n.Inputs[0].Name)
	}
	return prepareAnyLSTM(n, 2, nil, &schema.UnidirectionalSequenceLSTMOptions{
		Activation: options.Activation, CellClip: options.CellClip, ProjClip: options.ProjClip, AsymmetricInputs: options.AsymmetricInputs,
	})
}

// checkClipLimits also rejects NaN.
func checkClipLimits(cellClip, projectionClip float32) error {
	if cellClip >= 0 && projectionClip >= 0 {
		return nil
	}
	return schema.Invalidf("cell_clip %g and proj_clip %g must not be negative", cellClip, projectionClip)
}

func prepareAnyLSTM(n *Node, rank int, d *direction, options *schema.UnidirectionalSequenceLSTMOptions) (Eval, error) {
	if err := checkClipLimits(options.CellClip, options.ProjClip); err != nil {
		return nil, err
	}
	shape, err := parseSequenceShape(n.Inputs[0], rank, options.TimeMajor)
	if err != nil {
		return nil, err
	}
	r, err := newRecurrentNode(n, options.AsymmetricInputs, lstmHiddenState, lstmCellState)
	if err != nil {
		return nil, err
	}
	l := &lstm{
		recurrentNode: r, sequenceShape: shape, options: options, direction: d,
		projection: r.operands[lstmProjection], projectionBias: r.operands[lstmProjectionBias],
	}
	if err := l.findGates(); err != nil {
		return nil, err
	}
	if err := l.checkOperands(); err != nil {
		return nil, err
	}
	if hasOutput, err := r.setOutputShape(l.hiddenSize); !hasOutput {
		return noOpEval, err
	}
	switch {
	case n.Inputs[0].Type == schema.Float32:
		return l.prepareFloat()
	case n.Op.Code == schema.OpLSTM && len(n.Intermediates) == intermediatesPerGate*recurrent.MaxGateCount:
		return l.prepare8BitGates()
	}
	return l.prepareInteger()
}

// findGates groups the operands by gate. The output gate's recurrent weights determine the sizes.
func (l *lstm) findGates() error {
	in := l.operands
	newGate := func(name string, index int, peephole *Tensor) lstmGate {
		return lstmGate{
			name:             name,
			index:            index,
			inputWeights:     in[lstmInputWeights+index],
			recurrentWeights: in[lstmRecurrentWeights+index],
			peephole:         peephole,
			bias:             in[lstmBiases+index],
			norm:             in[lstmNorms+index],
		}
	}
	l.gates = []lstmGate{
		recurrent.GateInput:  newGate("input", 0, in[lstmPeepholes]),
		recurrent.GateForget: newGate("forget", 1, in[lstmPeepholes+1]),
		recurrent.GateCell:   newGate("cell", 2, nil),
		recurrent.GateOutput: newGate("output", 3, in[lstmPeepholes+2]),
	}
	input := l.gates[recurrent.GateInput]
	if input.inputWeights == nil && input.recurrentWeights == nil && input.bias == nil && input.norm == nil {
		l.gates = l.gates[:recurrent.GateInput]
	}
	output := l.gates[recurrent.GateOutput]
	if output.recurrentWeights == nil || output.recurrentWeights.Rank() == 0 {
		return schema.Invalidf("the output gate's recurrent weights are missing or have no dimensions")
	}
	shape := output.recurrentWeights.Shape
	l.cellCount = shape[0]
	l.hiddenSize = shape[len(shape)-1]
	l.isDiagonal = len(shape) == 1
	for _, g := range l.gates {
		l.hasPeepholes, l.hasLayerNorm = l.hasPeepholes || g.peephole != nil, l.hasLayerNorm || g.norm != nil
	}
	return nil
}

// lstmTypes gives the types of the operands for one type of input.
type lstmTypes struct {
	weights, peephole, bias, norm TypeSet
	cell                          schema.Type
}

func (l *lstm) getOperandTypes() lstmTypes {
	switch l.Inputs[0].Type {
	case schema.Int8:
		return lstmTypes{weights: Int8, peephole: Int16, bias: Int32, norm: Int16, cell: schema.Int16}
	case schema.Int16:
		return lstmTypes{weights: Int8, peephole: Int16, bias: Int32 | Int64, norm: Int16, cell: schema.Int16}
	}
	return lstmTypes{weights: floatWeightTypes, peephole: floatWeightTypes, bias: Float32, norm: Float32, cell: schema.Float32}
}

func (l *lstm) checkOperands() error {
	types := l.getOperandTypes()
	for i := range l.gates {
		if err := l.checkGate(i, types); err != nil {
			return err
		}
	}
	var errs []error
	switch {
	case l.projection != nil:
		errs = append(errs, checkOperand(l.projection, "projection weights", types.weights, l.hiddenSize, l.cellCount))
	case l.projectionBias != nil || l.hiddenSize != l.cellCount:
		return schema.Invalidf("the tensor for the projection weights is missing")
	}
	if l.projectionBias != nil {
		errs = append(errs, checkOperand(l.projectionBias, "projection bias", types.bias, l.hiddenSize))
	}
	const vectorBytesPerCell = 128 // for the scales, biases and peepholes of all gates
	return cmp.Or(append(errs, l.Compiler.Reserve(vectorBytesPerCell*int64(l.cellCount)),
		checkState(l.Inputs[lstmHiddenState], l.Inputs[0].Type, l.batchSize, l.hiddenSize),
		checkState(l.Inputs[lstmCellState], types.cell, l.batchSize, l.cellCount))...)
}

func (l *lstm) checkGate(gate int, types lstmTypes) error {
	g := &l.gates[gate]
	recurrentTypes, recurrentShape := types.weights, []int{l.cellCount, l.hiddenSize}
	if l.isDiagonal {
		recurrentTypes, recurrentShape = types.weights&Float32, []int{l.cellCount}
	}
	err := cmp.Or(
		checkOperand(g.inputWeights, g.name+" gate's input weights", types.weights, l.cellCount, l.inputSize),
		checkOperand(g.recurrentWeights, g.name+" gate's recurrent weights", recurrentTypes, recurrentShape...),
		checkOperand(g.bias, g.name+" gate's bias", types.bias, l.cellCount))
	if err == nil && l.hasPeepholes && gate != recurrent.GateCell {
		err = checkOperand(g.peephole, g.name+" gate's peephole weights", types.peephole, l.cellCount)
	}
	if err == nil && l.hasLayerNorm {
		err = checkOperand(g.norm, g.name+" gate's normalization weights", types.norm, l.cellCount)
	}
	return err
}

// collectGateTensors returns the tensor that getTensor selects from each gate.
func (l *lstm) collectGateTensors(getTensor func(g *lstmGate) *Tensor) []*Tensor {
	tensors := make([]*Tensor, len(l.gates))
	for i := range tensors {
		tensors[i] = getTensor(&l.gates[i])
	}
	return tensors
}

func (l *lstm) collectBiases() []*Tensor {
	return l.collectGateTensors(func(g *lstmGate) *Tensor { return g.bias })
}
