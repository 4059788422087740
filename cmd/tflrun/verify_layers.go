package main

import (
	"fmt"

	"github.com/tflrun/tflrun/interp/golden"
)

// printLayerTable prints a row for each dumped tensor, with its difference in the entire model and in isolation.
func (v *verifyCommand) printLayerTable(result golden.Result) {
	if len(result.Layers) == 0 {
		return
	}
	rows := [][]any{
		{"", "", "", "", "cumulative", "", "isolated", "", "", ""},
		{"op", "type", "tensor", "values", "differ", "by", "differ", "by", "status", "first isolated mismatch"},
	}
	for _, layer := range result.Layers {
		row := []any{layer.Operator, truncateName(layer.OperatorName, maxNameWidth), layer.Tensor, layer.ValueCount}
		for _, difference := range []*golden.Difference{layer.Cumulative, layer.Isolated} {
			switch {
			case difference == nil:
				row = append(row, 0, "")
			case difference.Reason != "":
				row = append(row, "yes", "")
			default:
				row = append(row, difference.MismatchCount, fmt.Sprintf("%.4g", difference.MaxError))
			}
		}
		mismatch := ""
		if layer.Isolated != nil {
			mismatch = layer.Isolated.DescribeFirstMismatch()
		}
		rows = append(rows, append(row, layer.Status, mismatch))
	}
	v.printColumns("><>>>>>><<", rows)
}
