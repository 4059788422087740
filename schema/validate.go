package schema

import (
	"cmp"
	"fmt"
	"reflect"
	"slices"
)

// Validate checks every index, shape, buffer size, enumeration and quantization parameter of a model that was built
// or changed in memory. Parse and Marshal call it. It does not check operator order or operand types.
func (m *Model) Validate() error {
	if m.validationErrors != nil {
		return m.validationErrors[0]
	}
	return m.validate(func(err error) error { return err })
}

// validate passes each error in a tensor's data or quantization to onTensorError, and continues if that returns nil.
func (m *Model) validate(onTensorError func(error) error) error {
	if len(m.Subgraphs) == 0 {
		return Invalidf("the model has no subgraph")
	}
	for i := range m.Subgraphs {
		if err := m.validateSubgraph(i, onTensorError); err != nil {
			return err
		}
	}
	for _, s := range m.Signatures {
		if err := m.validateSignature(s); err != nil {
			return err
		}
	}
	return nil
}

func (m *Model) validateSignature(s Signature) error {
	if !isInRange(s.Subgraph, len(m.Subgraphs)) {
		return Invalidf("signature %q names subgraph %d of %d", s.Key, s.Subgraph, len(m.Subgraphs))
	}
	count := len(m.Subgraphs[s.Subgraph].Tensors)
	for _, named := range slices.Concat(s.Inputs, s.Outputs) {
		if !isInRange(named.Tensor, count) {
			return Invalidf("signature %q: %q is tensor %d of %d", s.Key, named.Name, named.Tensor, count)
		}
	}
	return nil
}

func isInRange(index, count int) bool { return index >= 0 && index < count }

func wrapSubgraphError(graph int, err error) error {
	if graph == 0 {
		return err
	}
	return fmt.Errorf("subgraph %d: %w", graph, err)
}

func wrapTensorError(graph, index int, name string, err error) error {
	return wrapSubgraphError(graph, fmt.Errorf("tensor %d (%.200q): %w", index, name, err))
}

func wrapOperatorError(graph, index int, op *Operator, err error) error {
	return wrapSubgraphError(graph, fmt.Errorf("operator %d (%.200s): %w", index, op.Name(), err))
}

func (m *Model) validateSubgraph(index int, onTensorError func(error) error) error {
	graph := m.Subgraphs[index]
	for i, t := range graph.Tensors {
		if err := t.validate(graph); err != nil {
			err = wrapTensorError(index, i, t.Name, err)
			if !t.Shape.Valid() || onTensorError(err) != nil {
				return err
			}
		}
	}
	// Only a subgraph that an operator calls may omit inputs or outputs.
	validateInterface := graph.validateOptionalIndices
	if index == 0 {
		validateInterface = graph.validateRequiredIndices
	}
	if err := cmp.Or(validateInterface("graph input", graph.Inputs), validateInterface("graph output", graph.Outputs)); err != nil {
		return wrapSubgraphError(index, err)
	}
	for i, op := range graph.Operators {
		err := op.validateOperands(graph)
		if err == nil {
			err = op.validateOptions(len(m.Subgraphs))
		}
		if err != nil {
			return wrapOperatorError(index, i, op, err)
		}
	}
	return nil
}

func (s *Subgraph) validateIndices(role string, indices []int, minIndex int) error {
	for i, index := range indices {
		if index < minIndex || index >= len(s.Tensors) {
			return Invalidf("%s %d is tensor %d of %d", role, i, index, len(s.Tensors))
		}
	}
	return nil
}

func (s *Subgraph) validateRequiredIndices(role string, indices []int) error {
	return s.validateIndices(role, indices, 0)
}

// validateOptionalIndices checks a list in which the format allows Absent, but tflrun does not support it.
func (s *Subgraph) validateOptionalIndices(role string, indices []int) error {
	if err := s.validateIndices(role, indices, Absent); err != nil {
		return err
	}
	position := slices.Index(indices, Absent)
	if position >= 0 {
		return Unsupportedf("%s %d is omitted (tensor index -1), which is not supported", role, position)
	}
	return nil
}

func (o *Operator) validateOperands(graph *Subgraph) error {
	if err := graph.validateIndices("input", o.Inputs, Absent); err != nil {
		return err
	}
	if err := graph.validateOptionalIndices("output", o.Outputs); err != nil {
		return err
	}
	for i, index := range o.Outputs {
		if len(graph.Tensors[index].Data) > 0 {
			return Invalidf("output %d is tensor %d, a constant", i, index)
		}
	}
	return graph.validateOptionalIndices("intermediate", o.Intermediates)
}

func (o *Operator) validateOptions(subgraphCount int) error {
	if o.Code == OpCustom && o.CustomName == "" {
		return Invalidf("a custom operator needs a name")
	}
	if o.Options == nil {
		return nil
	}
	options := reflect.Indirect(reflect.ValueOf(o.Options))
	if !options.CanAddr() || options.Type() != o.Code.lookupOptionsType().goType {
		return Invalidf("options of type %T do not match the operator", o.Options)
	}
	for i := range options.NumField() {
		f := options.Field(i)
		if f.Kind() == reflect.Uint8 {
			if maxValue, ok := maxEnumValues[f.Type()]; ok && f.Uint() > maxValue {
				return Invalidf("option %s has the unknown value %d", options.Type().Field(i).Name, f.Uint())
			}
		}
	}
	for _, callee := range o.Subgraphs() {
		if !isInRange(callee, subgraphCount) {
			return Invalidf("the operator calls subgraph %d of %d", callee, subgraphCount)
		}
	}
	return nil
}

// maxEnumValues omits WeightsFormat and Type, whose unknown values are valid but unsupported.
var maxEnumValues = map[reflect.Type]uint64{
	reflect.TypeFor[Padding]():       uint64(PaddingValid),
	reflect.TypeFor[Activation]():    uint64(ActivationSignBit),
	reflect.TypeFor[LSTMKernel]():    uint64(LSTMBasic),
	reflect.TypeFor[RngAlgorithm]():  uint64(RngThreefry),
	reflect.TypeFor[MirrorPadMode](): uint64(MirrorPadSymmetric),
}

// Subgraphs returns the indices of the subgraphs that the operator calls.
func (o *Operator) Subgraphs() []int {
	switch options := o.Options.(type) {
	case *IfOptions:
		return []int{options.ThenSubgraph, options.ElseSubgraph}
	case *WhileOptions:
		return []int{options.CondSubgraph, options.BodySubgraph}
	case *CallOnceOptions:
		return []int{options.InitSubgraph}
	case *StableHLOCaseOptions:
		return options.BranchSubgraphs
	case *StableHLOScatterOptions:
		return []int{options.UpdateSubgraph}
	case *StableHLOReduceWindowOptions:
		return []int{options.BodySubgraph}
	case *StableHLOCompositeOptions:
		return []int{options.DecompositionSubgraph}
	}
	return nil
}
