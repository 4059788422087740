package golden

import (
	"cmp"
	"context"
	"maps"
	"math"
	"slices"

	"github.com/tflrun/tflrun/internal/numbers"
	"github.com/tflrun/tflrun/interp"
	"github.com/tflrun/tflrun/schema"
	"github.com/tflrun/tflrun/schema/npy"
)

// isolator runs each operator on the inputs that the other runtime gave it. After an operator's output is compared with
// its dump, it is overwritten with the dump, so that no error propagates past a dumped tensor.
type isolator struct {
	*checker
	graph *schema.Subgraph
	step  int
	// dumps, layers and isApproximate are keyed by tensor index. dumps includes the model's outputs.
	dumps  map[int]*npy.Array
	layers map[int]*Layer
	// isApproximate marks the tensors that may not have the other runtime's bits in this step. Those are computed
	// ones, and ones that printing has rounded.
	isApproximate map[int]bool
	// undumpedProducers maps each tensor that was computed at run time and not overwritten in this step to its operator.
	undumpedProducers map[int]int
	// isChecked is indexed by operator. It is also set for those that are evaluated at compile time.
	isChecked []bool
}

// isolateOperators sets result.Layers, UncheckedOperators and Suspect. cumulative has the differences of the unmodified
// model by tensor index. It reports whether an operator is wrong by more than the tolerances in Options.
func (c *checker) isolateOperators(ctx context.Context, cumulative map[int]*Difference, result *Result) (hasFault bool, err error) {
	graph := getEntryGraph(c.model)
	s := &isolator{checker: c, graph: graph, dumps: maps.Clone(c.expected.Tensors), layers: map[int]*Layer{}, isChecked: make([]bool, len(graph.Operators))}
	for position, array := range c.expected.Outputs {
		if index := c.model.Outputs()[position].Index; array != nil && s.dumps[index] == nil {
			s.dumps[index] = array
		}
	}
	for _, difference := range result.Outputs {
		cumulative[difference.Tensor] = cmp.Or(cumulative[difference.Tensor], difference)
	}
	it, err := c.model.NewObservedInterpreter(newLayerObserver(func(observation *interp.Observation, tensor *interp.Tensor) error {
		return s.visitOutput(ctx, observation, tensor)
	}))
	if err != nil {
		return false, err
	}
	defer it.Close()
	stepCount, err := c.countSteps(slices.Collect(maps.Values(c.expected.Tensors)))
	for ; err == nil && s.step < stepCount; s.step++ {
		s.isApproximate = map[int]bool{}
		s.undumpedProducers = map[int]int{}
		err = c.invokeStep(ctx, it, s.step)
	}
	// A wrong dump, such as one of indices, can make a later operator fail. The operators before it have their results.
	if err := filterFatalError(ctx, err); err != nil {
		return false, err
	}
	for index, op := range graph.Operators {
		for _, tensor := range op.Outputs {
			if layer := s.layers[tensor]; layer != nil {
				layer.Cumulative = cumulative[tensor]
				result.Layers = append(result.Layers, layer)
				hasFault = hasFault || layer.Status == LayerFault && c.exceedsExplicitTolerance(layer, graph.Tensors[tensor].Type)
			}
		}
		if !s.isChecked[index] {
			result.UncheckedOperators = append(result.UncheckedOperators, index)
		}
	}
	result.Suspect = findSuspect(graph, result.Layers)
	return hasFault, nil
}

// floatSeverityScale makes the relative error of floats comparable to the error in LSB of 8-bit integers.
const floatSeverityScale = 255

func (c *checker) exceedsExplicitTolerance(layer *Layer, tensorType schema.Type) bool {
	if isInteger(tensorType) {
		return layer.severity > float64(c.options.IntegerTolerance)
	}
	return c.options.Tolerance == nil || layer.severity > floatSeverityScale**c.options.Tolerance
}

func (s *isolator) visitOutput(ctx context.Context, observation *interp.Observation, tensor *interp.Tensor) error {
	index := tensor.Info().Index
	op := s.graph.Operators[observation.Index]
	_, hasChecksum := s.expected.Checksums[index]
	pair, err := s.expected.newTensorPair(tensor, s.dumps[index], s.step)
	if err != nil {
		return err
	}
	if pair != nil || tensor.IsConstant() || hasChecksum && s.options.IntegerTolerance == 0 {
		s.isChecked[observation.Index] = true
	}
	isOverwritten := false
	if pair != nil {
		if err := s.compareLayer(ctx, observation, pair); err != nil {
			return err
		}
		if !tensor.IsConstant() {
			if isOverwritten, err = pair.overwriteTensor(); err != nil {
				return err
			}
		}
	}
	switch {
	case isOverwritten:
		s.isApproximate[index] = pair.external != nil && pair.external.Text && !isInteger(tensor.Type()) && !pair.hasAllFloatDigits()
	case !tensor.IsConstant():
		s.undumpedProducers[index] = observation.Index
		s.isApproximate[index] = !s.hasExactInputs(op) || !slices.Contains(dataMovementOperators, op.Code.String())
	}
	return nil
}

// hasExactInputs reports whether op certainly has the same input bits, and state, as in the other runtime.
func (s *isolator) hasExactInputs(op *schema.Operator) bool {
	return !slices.ContainsFunc(op.Inputs, func(index int) bool {
		if index == schema.Absent {
			return false
		}
		t := s.graph.Tensors[index]
		return s.isApproximate[index] || t.Variable || t.Type == schema.Resource
	})
}

// findUndumpedOperators returns the operators between op and the nearest dumped tensors, in ascending order.
func (s *isolator) findUndumpedOperators(op *schema.Operator) []int {
	found := map[int]bool{}
	for pending := slices.Clone(op.Inputs); len(pending) > 0; pending = pending[1:] {
		if producer, ok := s.undumpedProducers[pending[0]]; ok && !found[producer] {
			found[producer] = true
			pending = append(pending, s.graph.Operators[producer].Inputs...)
		}
	}
	return slices.Sorted(maps.Keys(found))
}

// compareLayer adds one step of an operator output to its Layer.
func (s *isolator) compareLayer(ctx context.Context, observation *interp.Observation, pair *tensorPair) error {
	index := pair.tensor.Info().Index
	op := s.graph.Operators[observation.Index]
	layer := s.layers[index]
	if layer == nil {
		layer = &Layer{Operator: observation.Index, OperatorName: observation.Name, Tensor: index, Name: pair.tensor.Name(), Status: LayerOK}
		s.layers[index] = layer
	}
	storedValues := numbers.NewList(pair.stored.Type, pair.stored.Data)
	layer.ValueCount += int64(storedValues.Len())
	// An operator with subgraphs has inner tensors, of which there is no dump.
	isExact := s.hasExactInputs(op) && len(op.Subgraphs()) == 0
	difference, err := s.compareIsolated(ctx, observation, pair, isExact)
	if difference == nil || err != nil {
		return err
	}
	severity := float64(difference.MaxError)
	isRounding := false
	switch quantization := pair.tensor.Quantization(); {
	case difference.ValueCount == 0:
		severity = math.Inf(1) // The shapes or the types differ.
	case quantization != nil && isInteger(pair.tensor.Type()):
		if pair.external != nil && pair.external.Real {
			severity = math.Round(severity / float64(slices.Min(quantization.Scales)))
		}
		// Even truncation changes only half of the values, whereas a wrong zero point changes all.
		const minSampleSize = 32
		isOffset := difference.ValueCount >= minSampleSize && 4*difference.MismatchCount > 3*difference.ValueCount
		isRounding = severity <= 1 && (!isOffset || !isExact)
	case storedValues.IsFloat():
		computedMagnitude := findMaxMagnitude(numbers.NewList(pair.computed.Type, pair.computed.Data), 0)
		severity *= floatSeverityScale / max(computedMagnitude, findMaxMagnitude(storedValues, 0), math.SmallestNonzeroFloat32)
		// The runtimes break the ties of dynamic quantization differently, which moves a few inputs by 1/127 of their range.
		isRounding = isHybrid(s.graph, op) && severity <= 1
	}
	status := LayerFault
	includes := s.findUndumpedOperators(op)
	if isRounding {
		status = LayerRounding
	} else if !isExact || len(includes) > 0 {
		status = LayerDiffers
	}
	// Isolated covers only the steps with the worst status, so that its first mismatch shows the fault.
	switch compareLayerStatuses(status, layer.Status) {
	case 1:
		layer.Status = status
		layer.Isolated = difference
		layer.Includes = includes
		layer.severity = severity
	case 0:
		layer.Isolated.merge(difference)
		layer.severity = max(layer.severity, severity)
	}
	return nil
}

// compareIsolated compares an operator output, ignoring the tolerances in Options. With exact inputs, floats have the
// tolerance of a single operator. Otherwise they have that of the tensor in the entire model.
func (s *isolator) compareIsolated(ctx context.Context, observation *interp.Observation, pair *tensorPair, isExact bool) (*Difference, error) {
	bound := s.errorBounds[pair.tensor.Info().Index]
	if isExact {
		allowed := pair.newTolerances(min(bound.relativeTolerance, floatTolerance))
		if bound.isRounded {
			allowed.minMagnitude = max(allowed.minMagnitude, cancellationRatio*findMaxInputMagnitude(observation))
		}
		return pair.compare(s.model, allowed), nil
	}
	allowed := pair.newTolerances(bound.relativeTolerance)
	difference := pair.compare(s.model, allowed)
	if difference == nil || difference.Reason != "" || !bound.isMeasurable() {
		return difference, nil
	}
	return s.compareWithMeasuredTolerance(ctx, pair, allowed)
}

// cancellationRatio is the fraction of an operator's largest input below which its output counts as cancellation. The
// rounding error of such a sum, as in the mean of a normalized tensor, is relative to its terms.
const cancellationRatio = 1.0 / 16

func findMaxInputMagnitude(observation *interp.Observation) float64 {
	if len(observation.Inputs) == 0 || observation.Inputs[0] == nil || observation.Inputs[0].Type() != schema.Float32 ||
		!slices.Contains(summingOperators, observation.Name) {
		return 0
	}
	return findMaxMagnitude(numbers.NewList(schema.Float32, observation.Inputs[0].Bytes()), 0)
}

// hasAllFloatDigits reports whether the stored text has enough digits to identify each float32.
func (p *tensorPair) hasAllFloatDigits() bool {
	values := numbers.NewList(p.stored.Type, p.stored.Data)
	for i := range values.Len() {
		if value := values.Float(i); value != 0 && p.external.GetPrintError(value) > math.Abs(value)/(1<<25) {
			return false
		}
	}
	return true
}

// overwriteTensor replaces the tensor's values by the stored ones, and reports whether those determine all of them.
// A value that printing has rounded is replaced only if it differs by more than that, since the original is then unknown.
func (p *tensorPair) overwriteTensor() (bool, error) {
	tensor := p.tensor
	storedValues := numbers.NewList(p.stored.Type, p.stored.Data)
	switch {
	case p.isTruncated || !slices.Equal(p.stored.Shape, tensor.Shape()):
		return false, nil
	case p.stored.Type == tensor.Type() && (p.external == nil || !p.external.Text || !storedValues.IsFloat()):
		copy(tensor.Bytes(), p.stored.Data)
		return true, nil
	case p.external == nil || !storedValues.IsFloat() || storedValues.Len() != tensor.Shape().Elements():
		return false, nil
	}
	floats, err := tensor.Floats(nil)
	if err != nil {
		return false, err
	}
	for i, computed := range floats {
		stored := storedValues.Float(i)
		printError := p.external.GetPrintError(stored)
		if p.external.Real && 2*printError >= float64(slices.Min(tensor.Quantization().Scales)) {
			return false, nil
		}
		if !(math.Abs(float64(computed)-stored) <= printError) {
			floats[i] = float32(stored)
		}
	}
	_, err = tensor.SetFloats(floats)
	return err == nil, nil // SetFloats does not support every type.
}
