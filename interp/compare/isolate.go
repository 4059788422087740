package compare

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"slices"
	"sync"

	"github.com/tflrun/tflrun/internal/memlimit"
	"github.com/tflrun/tflrun/interp"
	"github.com/tflrun/tflrun/interp/internal/extract"
	"github.com/tflrun/tflrun/schema"
)

// isolatedPair holds the single-operator models that measure the local error of one candidate operator.
type isolatedPair struct {
	candidate *isolatedOperator
	// reference is nil if no single reference operator corresponds to the candidate's, or if that operator would get
	// the same input as in the full model. The expected output is then the tensor of the full reference model.
	reference *isolatedOperator
	// isConversionOnly marks a QUANTIZE or DEQUANTIZE without a reference operator. Its expected output is its input.
	isConversionOnly bool
}

// isolatedOperator is an operator that is extracted into a model of its own.
type isolatedOperator struct {
	graph *graph
	op    *schema.Operator
	// segment lists the operators to run. It ends with op or, if that has a prefix, with the operator that op stands for.
	segment []*schema.Operator
	// inputPositions lists the positions in op.Inputs that are inputs of the model. The other operands are constants.
	inputPositions []int

	// mutex guards compilation. Once isCompiled is set, model is immutable; it is nil if op cannot run in isolation.
	mutex      sync.Mutex
	isCompiled bool
	model      *interp.Model
}

// newIsolatedOperator returns nil if op shares state with other operators.
func newIsolatedOperator(g *graph, op *schema.Operator) *isolatedOperator {
	// The handles of strings cannot be copied to another interpreter.
	isString := func(tensor int) bool { return tensor != schema.Absent && g.Tensors[tensor].Type == schema.String }
	if extract.SharesState(g.Subgraph, op) || slices.ContainsFunc(op.Inputs, isString) {
		return nil
	}
	isConstant := func(position int) bool { return g.properties[op.Inputs[position]].isConstant }
	return &isolatedOperator{graph: g, op: op, segment: []*schema.Operator{op}, inputPositions: slices.DeleteFunc(extract.FindInputPositions(g.Subgraph, op), isConstant)}
}

// filterMemoryError returns err if it reports the process memory limit, and otherwise nil. Other failures of an
// isolated operator only make its local error unknown, but the report must not depend on the available memory.
func filterMemoryError(err error) error {
	if errors.Is(err, memlimit.ErrExceeded) {
		return err
	}
	return nil
}

// compileOnce compiles the model on its first successful call. It needs an observation of the operator in the full
// model, which provides the run-time shapes and the values of computed constants.
func (o *isolatedOperator) compileOnce(observation *interp.Observation, limits interp.Limits) error {
	o.mutex.Lock()
	defer o.mutex.Unlock()
	if o.isCompiled {
		return nil
	}
	positions := extract.FindInputPositions(o.graph.Subgraph, o.op)
	shapes := map[int]schema.Shape{}
	for _, position := range positions {
		shapes[o.op.Inputs[position]] = observation.Inputs[position].Shape()
	}
	model := extract.BuildSegment(o.graph.model.Schema(), o.graph.Subgraph, o.segment, o.op.Outputs, shapes)
	subgraph := model.Subgraphs[0]
	allInputs := subgraph.Inputs
	subgraph.Inputs = nil
	for i, position := range positions {
		if slices.Contains(o.inputPositions, position) {
			subgraph.Inputs = append(subgraph.Inputs, allInputs[i])
			continue
		}
		constant := observation.Inputs[position].Bytes()
		if err := memlimit.Check(int64(len(constant))); err != nil {
			return err
		}
		subgraph.Tensors[allInputs[i]].Data = bytes.Clone(constant)
	}
	var err error
	o.model, err = interp.CompileModel(model, copyCompileOptions(o.graph.model, limits)...)
	err = filterMemoryError(err)
	o.isCompiled = err == nil
	return err
}

// addIsolatedPairs creates an isolatedPair for each candidate operator whose local error can be measured.
func (p *plan) addIsolatedPairs() {
	p.isolatedPairs = make([]*isolatedPair, len(p.candidate.Operators))
	p.isolatedReferences = make([]*isolatedOperator, len(p.reference.Operators))
	for index, op := range p.candidate.Operators {
		probedPosition := slices.IndexFunc(op.Outputs, p.isProbed)
		if probedPosition < 0 {
			continue
		}
		segment := []*schema.Operator{op}
		if prefix, source := p.findPrefix(op); prefix != nil {
			segment = append(prefix, op)
			op = new(*op)
			op.Inputs = slices.Concat([]int{source}, op.Inputs[1:])
		}
		candidate := newIsolatedOperator(p.candidate, op)
		isUnpaired := func(position int) bool {
			return p.candidate.isFloatOrQuantized(op.Inputs[position]) && !p.isProbed(op.Inputs[position])
		}
		if candidate == nil || len(candidate.inputPositions) == 0 || slices.ContainsFunc(candidate.inputPositions, isUnpaired) {
			continue
		}
		candidate.segment = segment
		reference := p.isolateReferenceOperator(candidate, probedPosition)
		p.isolatedPairs[index] = &isolatedPair{
			candidate:        candidate,
			reference:        reference,
			isConversionOnly: reference == nil && isConversion(op) && p.isProbed(op.Inputs[0]),
		}
	}
}

// findPrefix returns the unpaired operators, in execution order, that transform the paired tensor source into the input of
// op, a layer with weights. A Hadamard rotation is such a prefix, and belongs to the layer. prefix is nil if there is none.
func (p *plan) findPrefix(op *schema.Operator) (prefix []*schema.Operator, source int) {
	const maxOperatorCount = 4
	g := p.candidate
	if g.findWeights(op) == nil || !slices.Equal(g.findActivationInputs(op), []int{0}) {
		return nil, schema.Absent
	}
	var indices []int
	for pending := []int{op.Inputs[0]}; len(pending) > 0; pending = pending[1:] {
		producer := g.getProducer(pending[0])
		if p.isProbed(pending[0]) {
			continue
		}
		if producer == nil || len(indices) == maxOperatorCount || extract.SharesState(g.Subgraph, producer) {
			return nil, schema.Absent
		}
		indices = mergeIndices(indices, []int{g.properties[pending[0]].producer})
		for _, position := range g.findActivationInputs(producer) {
			pending = append(pending, producer.Inputs[position])
		}
	}
	for _, index := range indices {
		prefix = append(prefix, g.Operators[index])
	}
	sources := extract.FindSegmentInputs(g.Subgraph, prefix)
	if len(sources) != 1 || !p.isProbed(sources[0]) || !slices.Equal(g.properties[sources[0]].shape, g.properties[op.Inputs[0]].shape) {
		return nil, schema.Absent
	}
	return prefix, sources[0]
}

// isolateReferenceOperator finds the producer of the reference tensor that is paired with the candidate's output at
// outputPosition, and adds it to isolatedReferences. It returns nil unless that operator has the same type and paired
// inputs, at least one of which is not float32 in the candidate.
func (p *plan) isolateReferenceOperator(candidate *isolatedOperator, outputPosition int) *isolatedOperator {
	candidateOp := candidate.op
	referenceTensor := p.matches[candidateOp.Outputs[outputPosition]].referenceTensor
	referenceOp := p.reference.getProducer(referenceTensor)
	if referenceOp == nil || !haveSameType(candidateOp, referenceOp) ||
		len(referenceOp.Outputs) != len(candidateOp.Outputs) || referenceOp.Outputs[outputPosition] != referenceTensor {
		return nil
	}
	reference := newIsolatedOperator(p.reference, referenceOp)
	if reference == nil || !slices.Equal(reference.inputPositions, candidate.inputPositions) {
		return nil
	}
	hasRoundedInput := false
	for _, position := range candidate.inputPositions {
		candidateInput := candidateOp.Inputs[position]
		referenceInput := referenceOp.Inputs[position]
		inputType := p.candidate.Tensors[candidateInput].Type
		if p.candidate.isFloatOrQuantized(candidateInput) {
			if p.reference.getSource(p.matches[candidateInput].referenceTensor) != p.reference.getSource(referenceInput) {
				return nil
			}
		} else if inputType != p.reference.Tensors[referenceInput].Type {
			return nil
		}
		hasRoundedInput = hasRoundedInput || inputType != schema.Float32
	}
	index := p.reference.properties[referenceTensor].producer
	if !hasRoundedInput || p.isolatedReferences[index] != nil {
		return nil
	}
	p.isolatedReferences[index] = reference
	return reference
}

// prepareIsolatedInterpreter creates the worker's interpreter for operator in w.isolatedInterpreters, if it has none
// yet. The entry is nil if the operator cannot run in isolation.
func (w *worker) prepareIsolatedInterpreter(operator *isolatedOperator, observation *interp.Observation) error {
	if _, ok := w.isolatedInterpreters[operator]; ok {
		return nil
	}
	err := operator.compileOnce(observation, w.Limits)
	if err != nil {
		return err
	}
	var it *interp.Interpreter
	if operator.model != nil {
		it, err = operator.model.NewInterpreter()
	}
	w.isolatedInterpreters[operator] = it
	return filterMemoryError(err)
}

// runIsolatedPair accumulates the local error of an operator for one sample. It skips a sample on which the isolated
// operator fails, for example because a divisor was quantized to zero.
func (w *worker) runIsolatedPair(ctx context.Context, pair *isolatedPair, observation *interp.Observation) error {
	if err := w.prepareIsolatedInterpreter(pair.candidate, observation); err != nil {
		return err
	}
	candidate := w.isolatedInterpreters[pair.candidate]
	reference := w.isolatedInterpreters[pair.reference]
	if candidate == nil {
		return nil
	}
	err := w.setIsolatedInputs(pair.candidate, observation, candidate, reference)
	if err == nil {
		err = candidate.Invoke(ctx)
	}
	if err == nil && reference != nil {
		err = reference.Invoke(ctx)
	}
	if err != nil {
		return filterMemoryError(err)
	}
	for position, output := range pair.candidate.op.Outputs {
		probe := w.probesByTensor[output]
		if probe == nil {
			continue
		}
		var expectedErr error
		expected := w.referenceValues[probe.referenceTensor]
		if reference != nil {
			expected, expectedErr = viewAsFloats(reference.Output(position), &w.expectedBuffer)
		} else if pair.isConversionOnly {
			expected, expectedErr = viewAsFloats(candidate.Input(0), &w.expectedBuffer)
		}
		actual, actualErr := viewAsFloats(candidate.Output(position), &w.actualBuffer)
		err := cmp.Or(expectedErr, actualErr)
		if err == nil {
			err = w.accumulateLocalError(probe, expected, actual)
		}
		if err == nil && w.candidate.canMeasureCancellation(pair.candidate.op) {
			err = w.correlateErrors(probe, observation.Outputs[position])
		}
		if filterMemoryError(err) != nil {
			return err
		}
	}
	return nil
}

// setIsolatedInputs quantizes the reference model's values into the inputs of candidate, and then copies those
// quantized values, dequantized, into the inputs of reference, which may be nil. Other inputs, such as indices, are
// copied from observation.
func (w *worker) setIsolatedInputs(operator *isolatedOperator, observation *interp.Observation, candidate, reference *interp.Interpreter) error {
	w.shapeBuffer = w.shapeBuffer[:0]
	for _, position := range operator.inputPositions {
		w.shapeBuffer = append(w.shapeBuffer, observation.Inputs[position].Shape())
	}
	if err := resizeInputs(candidate, w.shapeBuffer); err != nil {
		return err
	}
	if reference != nil {
		if err := resizeInputs(reference, w.shapeBuffer); err != nil {
			return err
		}
	}
	for i, position := range operator.inputPositions {
		tensor := operator.op.Inputs[position]
		input := candidate.Input(i)
		if !w.candidate.isFloatOrQuantized(tensor) {
			copy(input.Bytes(), observation.Inputs[position].Bytes())
			if reference != nil {
				copy(reference.Input(i).Bytes(), input.Bytes())
			}
			continue
		}
		probe := w.probesByTensor[tensor]
		values := w.referenceValues[probe.referenceTensor]
		if probe.quantizer != nil && len(values) == input.Shape().Elements() {
			probe.quantizer.quantize.Apply(input.Bytes(), schema.BytesOf(values))
		} else if _, err := input.SetFloats(values); err != nil {
			return err
		}
		if reference != nil {
			if err := w.convertTensor(reference.Input(i), input); err != nil {
				return err
			}
		}
	}
	return nil
}

// convertTensor writes the dequantized values of source to destination, in the type of destination.
func (w *worker) convertTensor(destination, source *interp.Tensor) error {
	if destination.Type() == schema.Float32 {
		_, err := source.Floats(schema.View[float32](destination.Bytes()))
		return err
	}
	values, err := viewAsFloats(source, &w.actualBuffer)
	if err != nil {
		return err
	}
	_, err = destination.SetFloats(values)
	return err
}

// resizeInputs resizes the inputs of it to copies of shapes, unless they already have those shapes.
func resizeInputs(it *interp.Interpreter, shapes []schema.Shape) error {
	needsResize := false
	for i, shape := range shapes {
		needsResize = needsResize || !slices.Equal(shape, it.Input(i).Shape())
	}
	if !needsResize {
		return nil
	}
	copies := make([]schema.Shape, len(shapes))
	for i, shape := range shapes {
		copies[i] = append(schema.Shape{}, shape...) // A nil shape would keep the current one.
	}
	return it.Resize(copies...)
}
