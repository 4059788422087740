package passes

import (
	"slices"

	"github.com/tflrun/tflrun/interp/internal/graph"
	"github.com/tflrun/tflrun/ops"
)

// maxScoreStepCount allows a scale, a soft cap of three operators, a bias, a mask, the softmax and a mask after it.
const maxScoreStepCount = 8

// fuseAttention replaces two matrix multiplications, and a softmax with any elementwise operators between them, by one
// kernel that never stores the entire score matrix.
var fuseAttention = rule{
	pattern: &operation{accepts: func(n *graph.Node) bool { return n.Traits().MatMul != nil }},
	replace: func(m *match) []*graph.Node {
		chain, ok := traceScores(m.root.Inputs[0], maxScoreStepCount)
		if !ok || !slices.ContainsFunc(chain.steps, func(step ops.ScoreStep) bool { return step.Function.IsSoftmax() }) {
			return nil
		}
		kernel := m.root.Traits().MatMul.FuseAttention(chain.product.Traits().MatMul, chain.steps)
		if kernel == nil {
			return nil
		}
		inputs := slices.Concat(chain.product.Inputs, m.root.Inputs[1:], chain.operands)
		return m.withRootOutput(newFusedNode(m.graph, m.root, newFusedOperator("ATTENTION"), inputs, m.root.Outputs, kernel.Prepare))
	},
}

// scoreChain is a matrix multiplication and the row functions that follow it.
type scoreChain struct {
	product *graph.Node
	steps   []ops.ScoreStep
	// operands holds the inputs of the steps other than the scores.
	operands []*graph.Value
}

// traceScores returns the chain of at most maxStepCount steps that computes scores, and whose values have no other use.
func traceScores(scores *graph.Value, maxStepCount int) (chain scoreChain, ok bool) {
	n := findSoleProducer(scores)
	if n == nil {
		return chain, false
	}
	function := n.Traits().Rows
	if function == nil || maxStepCount == 0 {
		return scoreChain{product: n}, n.Traits().MatMul != nil
	}
	operands := n.Inputs[:function.OperandCount]
	for index, operand := range operands {
		if chain, ok = traceScores(operand, maxStepCount-1); !ok || operand.Elements() != scores.Elements() {
			continue
		}
		step := ops.ScoreStep{Function: function, ScoreIndex: index, Output: n.Outputs[0].Tensor}
		for _, v := range operands {
			step.Inputs = append(step.Inputs, v.Tensor)
		}
		chain.steps = append(chain.steps, step)
		chain.operands = slices.Concat(chain.operands, operands[:index], operands[index+1:])
		return chain, true
	}
	return chain, false
}
