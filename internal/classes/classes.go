// Package classes recognizes the outputs of a classifier.
package classes

import (
	"cmp"
	"math"
	"slices"

	"github.com/tflrun/tflrun/internal/numbers"
	"github.com/tflrun/tflrun/interp"
	"github.com/tflrun/tflrun/schema"
)

// Count returns the class count of an output whose shape is [batch, 1, ..., 1, classes] or [classes], and otherwise 0.
func Count(info interp.TensorInfo) int {
	lastAxis := len(info.Shape) - 1
	if lastAxis < 0 || !numbers.IsNumeric(info.Type) || lastAxis > 1 && info.Shape[1:lastAxis].Elements() != 1 {
		return 0
	}
	return info.Shape[lastAxis]
}

// IsProbabilityTensor reports whether SOFTMAX or LOG_SOFTMAX produces a tensor, followed only by changes of its
// quantization or shape.
func IsProbabilityTensor(graph *schema.Subgraph, tensorIndex int) bool {
	op, _ := FindProducer(graph, tensorIndex)
	return op != nil && (op.Code == schema.OpSoftmax || op.Code == schema.OpLogSoftmax)
}

// FindProducer returns the operator that computes a tensor's values, or nil, and which of its outputs holds them. It skips
// changes of quantization or shape.
func FindProducer(graph *schema.Subgraph, tensorIndex int) (producer *schema.Operator, outputIndex int) {
	for _, op := range slices.Backward(graph.Operators) {
		if !slices.Contains(op.Outputs, tensorIndex) {
			continue
		}
		switch op.Code {
		case schema.OpQuantize, schema.OpDequantize, schema.OpReshape, schema.OpSqueeze:
			tensorIndex = op.Inputs[0]
		default:
			return op, slices.Index(op.Outputs, tensorIndex)
		}
	}
	return nil, 0
}

// FindTopClass returns the index of the first highest score. NaN is lowest.
func FindTopClass(scores []float32) (top int) {
	for class, score := range scores {
		if cmp.Less(scores[top], score) {
			top = class
		}
	}
	return top
}

// ComputeRank returns how many classes rank before class. Of equal scores, the lower index ranks first. If the score of
// class is NaN, the result is math.MaxInt, so that it is never a hit.
func ComputeRank(scores []float32, class int) (rank int) {
	if math.IsNaN(float64(scores[class])) {
		return math.MaxInt
	}
	for other, score := range scores {
		if score > scores[class] || score == scores[class] && other < class {
			rank++
		}
	}
	return rank
}
