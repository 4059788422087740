package main

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/tflrun/tflrun/interp/inspect"
	"github.com/tflrun/tflrun/schema"
)

// maxListedOperands bounds the listed inputs, and the listed outputs, of an operator.
const maxListedOperands = 4

func formatTensorType(t inspect.Tensor) string {
	return t.Type + truncateName(t.Shape.String(), maxNameWidth)
}

func formatTensorDetails(t inspect.Tensor) string {
	var details []string
	if t.ShapeSignature != nil {
		details = append(details, "dynamic "+t.ShapeSignature.String())
	}
	q := t.Quantization
	switch {
	case q == nil:
	case len(q.Scales) == 0:
		details = append(details, fmt.Sprintf("a scale for each block of %d", q.BlockSize))
	case len(q.Scales) > 1:
		details = append(details, fmt.Sprintf("%d scales along axis %d, %.4g to %.4g", len(q.Scales), q.Axis, slices.Min(q.Scales), slices.Max(q.Scales)))
	default:
		details = append(details, fmt.Sprintf("scale %g, zero point %d", q.Scales[0], q.ZeroPoints[0]))
		if q.Range != nil && !t.Constant {
			details = append(details, fmt.Sprintf("range %.4g to %.4g", q.Range[0], q.Range[1]))
		}
	}
	switch {
	case t.Sparse:
		details = append(details, "sparse constant")
	case t.Constant:
		details = append(details, "constant")
	case t.Variable:
		details = append(details, "variable")
	}
	return strings.Join(details, ", ")
}

func formatOperands(graph *inspect.Subgraph, indices []int) string {
	indices = slices.DeleteFunc(slices.Clone(indices), func(index int) bool { return index == schema.Absent })
	var operands []string
	for _, index := range indices[:min(len(indices), maxListedOperands)] {
		operands = append(operands, formatTensorType(graph.Tensors[index]))
	}
	if len(indices) > maxListedOperands {
		operands = append(operands, fmt.Sprintf("and %d more", len(indices)-maxListedOperands))
	}
	return strings.Join(operands, " ")
}

func (i *inspectCommand) printSubgraph(r *inspect.Report, index int) {
	graph := &r.Subgraphs[index]
	titleSuffix := ""
	if len(r.Subgraphs) > 1 {
		titleSuffix = strings.TrimSuffix(fmt.Sprintf(" of subgraph %d, %s", index, graph.Name), ", ")
	}
	if !i.brief {
		rows := [][]any{{"", "index", "operator", "MACs", "tensors"}}
		for _, op := range graph.Operators {
			name := strings.TrimSuffix(truncateName(op.Name, maxNameWidth)+"+"+op.Activation, "+")
			tensors := strings.TrimSpace(formatOperands(graph, op.Inputs) + " -> " + formatOperands(graph, op.Outputs))
			if len(op.Calls) > 0 {
				tensors += fmt.Sprintf(", calls subgraph %s", strings.Trim(fmt.Sprint(op.Calls), "[]"))
			}
			if op.Unsupported != "" {
				tensors += "  UNSUPPORTED"
			}
			rows = append(rows, []any{"", op.Index, name, formatMACCount(op.MACs), tensors})
		}
		i.printf("\nOperators%s\n", titleSuffix)
		i.printColumns("<><><", rows)
	}
	if i.tensors {
		var rows [][]any
		for _, t := range graph.Tensors {
			rows = append(rows, []any{"", t.Index, truncateName(t.Name, maxNameWidth), formatTensorType(t), formatTensorDetails(t)})
		}
		i.printf("\nTensors%s\n", titleSuffix)
		i.printColumns("<><<<", rows)
	}
}

// printOperatorCounts counts the operators of all subgraphs by name, in descending order of MACs.
func (i *inspectCommand) printOperatorCounts(r *inspect.Report) {
	type operatorTotal struct {
		name  string
		count int
		macs  int64
	}
	var totals []*operatorTotal
	totalByName := map[string]*operatorTotal{}
	for _, graph := range r.Subgraphs {
		for _, op := range graph.Operators {
			if totalByName[op.Name] == nil {
				totalByName[op.Name] = &operatorTotal{name: op.Name}
				totals = append(totals, totalByName[op.Name])
			}
			totalByName[op.Name].count++
			if len(op.Calls) == 0 {
				totalByName[op.Name].macs += op.MACs
			}
		}
	}
	slices.SortStableFunc(totals, func(a, b *operatorTotal) int {
		return cmp.Or(cmp.Compare(b.macs, a.macs), cmp.Compare(b.count, a.count))
	})
	rows := [][]any{{"", "count", "operator", "MACs"}}
	for _, total := range totals {
		rows = append(rows, []any{"", total.count, truncateName(total.name, maxNameWidth), formatMACCount(total.macs)})
	}
	i.printf("\nOperators by type\n")
	i.printColumns("<><>", rows)
}
