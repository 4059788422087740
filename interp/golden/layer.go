package golden

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/tflrun/tflrun/internal/text"
	"github.com/tflrun/tflrun/schema"
)

// LayerStatus is the outcome of running one operator on the inputs in a layer dump.
type LayerStatus string

// The values of LayerStatus, from best to worst.
const (
	// LayerOK means that the operator's integers are equal, and its floats are within their tolerance.
	LayerOK LayerStatus = "ok"
	// LayerRounding means that the differences are no more than another rounding rule explains.
	LayerRounding LayerStatus = "rounding"
	// LayerDiffers means that the differences are larger, but may come from Layer.Includes or from internal state.
	LayerDiffers LayerStatus = "differs"
	// LayerFault means that the operator itself is wrong.
	LayerFault LayerStatus = "fault"
)

func compareLayerStatuses(a, b LayerStatus) int {
	order := []LayerStatus{LayerOK, LayerRounding, LayerDiffers, LayerFault}
	return cmp.Compare(slices.Index(order, a), slices.Index(order, b))
}

// Layer is the result for one operator output that has a dump.
type Layer struct {
	Operator     int         `json:"operator"`
	OperatorName string      `json:"operator_name"`
	Tensor       int         `json:"tensor"`
	Name         string      `json:"name"`
	Status       LayerStatus `json:"status"`
	// ValueCount is the number of values that were compared, over all steps.
	ValueCount int64 `json:"total"`
	// Cumulative is the difference when tflrun runs the entire model, or nil if that is within the tolerance.
	Cumulative *Difference `json:"cumulative,omitempty"`
	// Isolated is the difference when the operator gets its inputs from the dump, or nil. Options does not affect it.
	Isolated *Difference `json:"isolated,omitempty"`
	// Includes lists the upstream operators without a usable dump, whose errors are part of Isolated.
	Includes []int `json:"includes,omitempty"`

	// severity is the largest isolated error, in LSB for integers and in 1/255 of the largest magnitude for floats.
	severity float64
}

// findSuspect returns the layer that most likely holds a bug, or nil if no isolated error exceeds rounding.
func findSuspect(graph *schema.Subgraph, layers []*Layer) *Layer {
	wrongLayers := slices.DeleteFunc(slices.Clone(layers), func(layer *Layer) bool { return compareLayerStatuses(layer.Status, LayerRounding) <= 0 })
	if len(wrongLayers) == 0 {
		return nil
	}
	suspect := slices.MaxFunc(wrongLayers, func(a, b *Layer) int { return cmp.Compare(a.severity, b.severity) })
	// A dump that was corrupted after its consumer ran makes the consumer look wrong too, by up to this factor more.
	const maxAmplification = 4
	for _, layer := range slices.Backward(wrongLayers) {
		isInput := slices.ContainsFunc(append([]int{suspect.Operator}, suspect.Includes...), func(operator int) bool {
			return slices.Contains(graph.Operators[operator].Inputs, layer.Tensor)
		})
		if isInput && (maxAmplification*layer.severity >= suspect.severity) {
			suspect = layer
		}
	}
	return suspect
}

// describeLayers returns the lines of Details that summarize Layers.
func (r Result) describeLayers() (lines []string) {
	listOperators := func(statuses ...LayerStatus) (operators []int) {
		for _, layer := range r.Layers {
			if slices.Contains(statuses, layer.Status) && (r.Suspect == nil || layer.Operator != r.Suspect.Operator) {
				operators = append(operators, layer.Operator)
			}
		}
		return slices.Compact(operators)
	}
	switch {
	case r.Suspect == nil:
	case len(r.Suspect.Includes) > 0:
		lines = append(lines, fmt.Sprintf("wrong on the nearest dumped inputs: %v; the cause may also be in %s, without a dump",
			r.Suspect.Isolated, formatOperators(r.Suspect.Includes)))
	default:
		lines = append(lines, fmt.Sprintf("wrong on its own inputs: %v", r.Suspect.Isolated))
	}
	if operators := listOperators(LayerDiffers, LayerFault); len(operators) > 0 {
		lines = append(lines, "other errors that rounding does not explain: "+formatOperators(operators))
	}
	if operators := listOperators(LayerRounding); len(operators) > 0 {
		lines = append(lines, fmt.Sprintf("on their own inputs, %s by rounding only", text.FormatCount(len(operators), "layer differs", "layers differ")))
	}
	if len(r.UncheckedOperators) > 0 {
		lines = append(lines, "unchecked, for lack of a dump: "+formatOperators(r.UncheckedOperators))
	}
	return lines
}

// formatOperators formats ascending operator indices, as in "operators 0-3, 7".
func formatOperators(operators []int) string {
	if len(operators) == 1 {
		return fmt.Sprint("operator ", operators[0])
	}
	var ranges []string
	for start, end := 0, 1; start < len(operators); start, end = end, end+1 {
		for end < len(operators) && operators[end] == operators[end-1]+1 {
			end++
		}
		if end-start == 1 {
			ranges = append(ranges, fmt.Sprint(operators[start]))
		} else {
			ranges = append(ranges, fmt.Sprintf("%d-%d", operators[start], operators[end-1]))
		}
	}
	return "operators " + strings.Join(ranges, ", ")
}
