package compat

import (
	"fmt"
	"math"
	"slices"

	"github.com/tflrun/tflrun/interp"
	"github.com/tflrun/tflrun/schema"
)

// getExpSumLimit returns the sum of exponentials from which the 8-bit reference kernel of SOFTMAX or LOG_SOFTMAX aborts
// or overflows. It returns 0 if the rows of n are too short to reach it, since no exponential exceeds 1.
func getExpSumLimit(n node) int {
	input := n.input(0)
	limit := 4096
	if n.Code == schema.OpSoftmax && n.output().Type != schema.Int16 {
		limit = 512
	}
	isSoftmax := n.Code == schema.OpSoftmax || n.Code == schema.OpLogSoftmax
	if !isSoftmax || !hasType(input, "int8 uint8") || getDimension(input, len(input.Shape)-1) < limit {
		return 0
	}
	return limit
}

// CheckMicroValues returns an *interp.UnsupportedError if TFLite Micro aborts on the values that an operator of the
// main graph has received. CheckMicro must have accepted model.
func CheckMicroValues(model *interp.Model, observation *interp.Observation) error {
	graph := model.Schema().Subgraphs[0]
	n := node{Operator: graph.Operators[observation.Index], graph: graph, index: observation.Index}
	limit := getExpSumLimit(n)
	if limit == 0 {
		return nil
	}
	scale := float64(getScale(n.input(0)))
	if n.Code == schema.OpSoftmax {
		scale *= float64(getOptions[schema.SoftmaxOptions](n).Beta)
	}
	input := observation.Inputs[0]
	rowLength := input.Shape()[len(input.Shape())-1]
	for row := range slices.Chunk(schema.View[int8](input.Bytes()), rowLength) {
		maxValue := float64(slices.Max(row))
		expSum := 0.0
		for _, value := range row {
			expSum += math.Exp(scale * (float64(value) - maxValue))
		}
		if expSum >= float64(limit) {
			reason := fmt.Sprintf("aborts or overflows if the exponentials of a row sum to %d or more, and these sum to %.0f", limit, expSum)
			return checkNodes([]node{n}, func(node) string { return reason })
		}
	}
	return nil
}
