package graph

import (
	"fmt"
	"strconv"
	"strings"

	"github.com/tflrun/tflrun/schema"
)

// UnsupportedOperator is an operator of a model that cannot run.
type UnsupportedOperator struct {
	Location
	Name, Reason string
}

// UnsupportedOperators is the error that lists every unsupported operator, in the model's order.
type UnsupportedOperators []UnsupportedOperator

func (UnsupportedOperators) Unwrap() error { return schema.ErrUnsupported }

// Error names each operator once, on one line, with the reason of its first use. Names with the same reason share it.
func (operators UnsupportedOperators) Error() string {
	const maxNameCount = 32
	var firstUses []UnsupportedOperator
	useCounts := map[string]int{}
	for _, operator := range operators {
		useCounts[operator.Name]++
		if useCounts[operator.Name] == 1 && len(firstUses) < maxNameCount {
			firstUses = append(firstUses, operator)
		}
	}
	var reasons []string
	namesByReason := map[string][]string{}
	for _, operator := range firstUses {
		name := operator.describeOperator(operator.Name)
		if count := useCounts[operator.Name]; count > 1 {
			name += fmt.Sprintf(" and %d more", count-1)
		}
		if namesByReason[operator.Reason] == nil {
			reasons = append(reasons, operator.Reason)
		}
		namesByReason[operator.Reason] = append(namesByReason[operator.Reason], name)
	}
	var descriptions []string
	for _, reason := range reasons {
		descriptions = append(descriptions, strings.Join(namesByReason[reason], ", ")+": "+reason)
	}
	if omittedCount := len(useCounts) - len(firstUses); omittedCount > 0 {
		descriptions = append(descriptions, fmt.Sprintf("and %d operators with other names", omittedCount))
	}
	// The example of interp.CompileWith shows this prefix.
	return "the model needs what is not supported: " + strings.Join(descriptions, "; ")
}

// describeOperator names the operator at l. name may come from the file, so its control characters are escaped.
func (l Location) describeOperator(name string) string {
	quoted := strconv.Quote(name)
	text := fmt.Sprintf("operator %d (%s)", l.Index, quoted[1:len(quoted)-1])
	if l.Subgraph != 0 {
		text += fmt.Sprintf(" of subgraph %d", l.Subgraph)
	}
	return text
}

// describeMissingKernel explains why op has no kernel, and what the user can do about it.
func describeMissingKernel(op *schema.Operator) string {
	switch {
	case op.Code.IsCircleOnly():
		return "an operator that only Samsung's Circle format has"
	case op.Code != schema.OpCustom:
		return "no kernel is registered for this builtin"
	case strings.HasPrefix(op.CustomName, "Flex"):
		return "a Flex operator, which needs the full TensorFlow runtime (convert without SELECT_TF_OPS)"
	case op.CustomName == "edgetpu-custom-op":
		return "a program for the Edge TPU (use the model from before edgetpu_compiler)"
	case op.CustomName == "ethos-u":
		return "a program for the Ethos-U NPU (use the model from before Vela)"
	case strings.HasPrefix(op.CustomName, "DISPATCH_OP"):
		return "a program that LiteRT compiled for an NPU (use the model from before that compilation)"
	}
	return "a custom operator that is not registered"
}
