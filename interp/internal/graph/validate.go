package graph

import (
	"slices"

	"github.com/tflrun/tflrun/ops"
	"github.com/tflrun/tflrun/schema"
)

// validator performs the checks that need no shapes, in a subgraph and its transitive callees. These checks therefore
// also cover the operators that are prepared only at run time.
type validator struct {
	*compilation
	// callHeights holds, for each visited subgraph, the depth to which calls nest below it.
	callHeights map[int]int
	// elementCounts holds the operators and outputs of each subgraph after inlining, so that an oversized graph is
	// rejected before it is built.
	elementCounts map[int]int
	isStateful    bool
}

// visitInProgress is the call height of a subgraph that is on the current call path.
const visitInProgress = -1

func newValidator(c *compilation) *validator {
	return &validator{compilation: c, callHeights: map[int]int{}, elementCounts: map[int]int{}}
}

// visitSubgraph validates a subgraph that is called at the given nesting depth.
func (v *validator) visitSubgraph(subgraph, depth int) error {
	height, isVisited := v.callHeights[subgraph]
	switch {
	case height == visitInProgress:
		return schema.Invalidf("subgraph %d calls itself", subgraph)
	case depth+height > v.Limits.Nesting:
		return newLimitError("subgraphs nest deeper than the limit of %d", v.Limits.Nesting)
	case isVisited:
		return nil
	}
	v.callHeights[subgraph] = visitInProgress
	source := v.Model.Subgraphs[subgraph]
	v.isStateful = v.isStateful || slices.ContainsFunc(source.Tensors, func(t *schema.Tensor) bool { return t.Variable })
	for index, op := range source.Operators {
		definition := v.lookupOperator(op)
		v.isStateful = v.isStateful || isStatefulOperator(source, op, definition)
		if err := v.collectUnsupported(Location{subgraph, index}, op, checkOperator(source, op, definition)); err != nil {
			return err
		}
		v.elementCounts[subgraph] += 1 + len(op.Outputs)
		if op.Code == schema.OpStablehloComposite && definition != nil && !definition.Inlined {
			continue // The user's kernel replaces the decomposition.
		}
		for _, callee := range op.Subgraphs() {
			if err := v.visitSubgraph(callee, depth+1); err != nil {
				return err
			}
			height = max(height, v.callHeights[callee]+1)
			if op.Code == schema.OpStablehloComposite {
				v.elementCounts[subgraph] += v.elementCounts[callee]
			}
		}
		if err := v.Limits.checkElementCount(v.elementCounts[subgraph]); err != nil {
			return err
		}
	}
	v.callHeights[subgraph] = height
	return nil
}

// isStatefulOperator reports whether op lets one invocation affect the next. definition may be nil.
func isStatefulOperator(source *schema.Subgraph, op *schema.Operator, definition *ops.Operator) bool {
	switch op.Code {
	case schema.OpAssignVariable, schema.OpReadVariable:
		return true
	case schema.OpHashtableImport: // Only the first import fills the table, which does not matter if its entries are constant.
		isComputed := func(index int) bool {
			return index != schema.Absent && source.Tensors[index].Data == nil && source.Tensors[index].Type != schema.Resource
		}
		return slices.ContainsFunc(op.Inputs, isComputed)
	}
	return definition != nil && definition.Stateful
}

// checkOperator checks the operand counts and types of op against its definition, which is nil if it is not registered.
func checkOperator(source *schema.Subgraph, op *schema.Operator, definition *ops.Operator) error {
	if definition == nil {
		return schema.Unsupportedf("%s", describeMissingKernel(op))
	}
	if err := checkOperandCounts(op, definition); err != nil {
		return err
	}
	for position, index := range slices.Concat(op.Inputs, op.Outputs) {
		if index == schema.Absent {
			continue
		}
		t := source.Tensors[index]
		isConstrained := position == definition.TypedInput && position < len(op.Inputs) && definition.Types != 0
		if t.Type.Bits() == 0 || isConstrained && !definition.Types.Has(t.Type) {
			return schema.Unsupportedf("type %v is not supported for tensor %q", t.Type, t.Name)
		}
	}
	return nil
}

func checkOperandCounts(op *schema.Operator, definition *ops.Operator) error {
	requiredCount := definition.Inputs
	maxCount, isBounded := getMaxInputCount(definition)
	firstOmitted := slices.Index(op.Inputs, schema.Absent)
	switch {
	case isBounded:
		if len(op.Inputs) > maxCount && slices.Max(op.Inputs[maxCount:]) != schema.Absent {
			return schema.Invalidf("input count is %d, expected at most %d", len(op.Inputs), maxCount)
		}
	case definition.Inlined:
		requiredCount = max(requiredCount, 0) // bindInlinedInputs handles omitted inputs.
	case op.Code == schema.OpStablehloComposite && firstOmitted >= 0:
		return schema.Unsupportedf("input %d is omitted, but the registered kernel has variadic inputs", firstOmitted)
	default:
		requiredCount = max(requiredCount, len(op.Inputs))
	}
	switch {
	case len(op.Inputs) < requiredCount:
		return schema.Invalidf("input count is %d, expected at least %d", len(op.Inputs), requiredCount)
	case firstOmitted >= 0 && firstOmitted < requiredCount:
		return schema.Invalidf("required input %d is missing", firstOmitted)
	case definition.Outputs != ops.Variadic && len(op.Outputs) != definition.Outputs:
		return schema.Invalidf("output count is %d, expected %d", len(op.Outputs), definition.Outputs)
	}
	return nil
}

// getMaxInputCount returns the number of required and optional inputs, or false if definition is variadic or nil.
func getMaxInputCount(definition *ops.Operator) (count int, isBounded bool) {
	if definition == nil || definition.Inputs == ops.Variadic || definition.OptionalInputs == ops.Variadic {
		return 0, false
	}
	return definition.Inputs + definition.OptionalInputs, true
}
