package passes

import (
	"slices"

	"github.com/tflrun/tflrun/interp/internal/graph"
	"github.com/tflrun/tflrun/ops"
	"github.com/tflrun/tflrun/schema"
)

const (
	// minFusedRowsBytes is the size of a tensor that no longer stays in the L1 cache from one operator to the next.
	minFusedRowsBytes = 32 << 10
	// minFusedRowLength is the number of elements that amortizes the overhead of a row.
	minFusedRowLength = 32
	// maxRowGroupDistance bounds the search for producers, in schedule indices.
	maxRowGroupDistance = 64
)

// fuseRows merges connected operators that work row by row into one kernel, which runs all of them on one block of rows at
// a time. That covers every exporter's form of layer and RMS normalization with their residual additions, gated
// activations such as SwiGLU, decomposed GELU and rotary position embeddings.
var fuseRows = rule{
	pattern:        &operation{accepts: func(n *graph.Node) bool { return n.Traits().Rows != nil }},
	visitsBackward: true,
	condition: func(m *match) bool {
		output := m.root.Outputs[0]
		return output.Bytes() >= minFusedRowsBytes && output.Shape[output.Rank()-1] >= minFusedRowLength
	},
	replace: func(m *match) []*graph.Node {
		group := growRowGroup(m.graph, m.root)
		if !group.isWorthFusing() {
			return nil
		}
		program, inputs, outputs := group.buildProgram()
		if n := newFusedNode(m.graph, m.root, newFusedOperator("ROWWISE"), inputs, outputs, program.Prepare); n != nil {
			return []*graph.Node{n}
		}
		return nil
	},
}

// rowGroup is a set of nodes that can run in place of the last of them.
type rowGroup struct {
	rowCount int
	// members is in reverse schedule order.
	members []rowMember
	// edgeCounts holds the number of uses of each value that the fusion removes.
	edgeCounts map[*graph.Value]int
}

type rowMember struct {
	node     *graph.Node
	operands []rowOperand
}

// rowOperand reads value, which is an input of a member or the source of such a view.
type rowOperand struct {
	ops.StridedOperand
	value *graph.Value
}

// growRowGroup returns the group of root and of the producers that can be delayed until root runs.
func growRowGroup(g *graph.Graph, root *graph.Node) *rowGroup {
	output := root.Outputs[0]
	group := &rowGroup{rowCount: output.Elements() / output.Shape[output.Rank()-1], edgeCounts: map[*graph.Value]int{}}
	if !group.addMember(root) {
		return group
	}
	isNeededEarlier := map[*graph.Value]bool{}
	isAdjacent := true
	for _, n := range slices.Backward(g.Nodes[max(root.ScheduleIndex-maxRowGroupDistance, 0):root.ScheduleIndex]) {
		if n.IsEliminated {
			continue
		}
		isCandidate := n.IsFusible() && group.edgeCounts[n.Outputs[0]] > 0 && !isNeededEarlier[n.Outputs[0]]
		if isCandidate && (group.absorbView(n) || group.absorbProducer(n, isAdjacent)) {
			continue
		}
		isAdjacent = false
		for v := range n.PresentInputs {
			isNeededEarlier[v] = true
		}
	}
	return group
}

// listReaders returns the operands that read v.
func (g *rowGroup) listReaders(v *graph.Value) (readers []*rowOperand) {
	for _, member := range g.members {
		for i := range member.operands {
			if member.operands[i].value == v {
				readers = append(readers, &member.operands[i])
			}
		}
	}
	return readers
}

// absorbView makes the members read the input of n instead of its output, if n is a view that only they use.
func (g *rowGroup) absorbView(n *graph.Node) bool {
	view, isView := getViewLayout(n)
	if !isView || g.edgeCounts[n.Outputs[0]] != n.Outputs[0].UseCount {
		return false
	}
	readers := g.listReaders(n.Outputs[0])
	composed := make([]rowOperand, len(readers))
	for i, reader := range readers {
		operand, ok := reader.WithView(view)
		if !ok {
			return false
		}
		composed[i] = rowOperand{operand, n.Inputs[0]}
	}
	for i, reader := range readers {
		*reader = composed[i]
	}
	g.edgeCounts[n.Inputs[0]]++
	return true
}

// absorbProducer adds n if the members read its output row by row. Unless it isAdjacent to the group in the schedule,
// delaying it must not keep more memory live.
func (g *rowGroup) absorbProducer(n *graph.Node, isAdjacent bool) bool {
	output := n.Outputs[0]
	inputBytes := 0
	for v := range n.PresentInputs {
		if !v.IsConstant() {
			inputBytes += v.Bytes()
		}
	}
	readsOtherRows := func(reader *rowOperand) bool { return !reader.ReadsSameRow(output.Tensor, g.rowCount) }
	return n.Traits().Rows != nil && (isAdjacent || inputBytes <= output.Bytes()) &&
		!slices.ContainsFunc(g.listReaders(output), readsOtherRows) && g.addMember(n)
}

func (g *rowGroup) addMember(n *graph.Node) bool {
	function, member := n.Traits().Rows, rowMember{node: n}
	for _, v := range n.Inputs[:function.OperandCount] {
		operand, ok := function.NewOperand(v.Tensor, n.Outputs[0].Tensor, g.rowCount)
		if !ok {
			return false
		}
		member.operands = append(member.operands, rowOperand{operand, v})
	}
	for v := range n.PresentInputs {
		g.edgeCounts[v]++
	}
	g.members = append(g.members, member)
	return true
}

// isWorthFusing excludes chains of per-channel operators, as in convolutional networks, whose separate kernels are faster
// on short rows.
func (g *rowGroup) isWorthFusing() bool {
	isRowwise := func(m rowMember) bool { return m.node.Traits().Rows.RowCount != 0 }
	hasBroadcast := func(m rowMember) bool {
		return slices.ContainsFunc(m.operands, func(o rowOperand) bool {
			return o.value.Elements() > 1 && o.value.Elements() < o.Layout.ElementCount()
		})
	}
	return len(g.members) > 1 && (slices.ContainsFunc(g.members, isRowwise) || !slices.ContainsFunc(g.members, hasBroadcast))
}

// buildProgram returns the program of the group, and the operands of its node.
func (g *rowGroup) buildProgram() (program *ops.RowProgram, inputs, outputs []*graph.Value) {
	program = &ops.RowProgram{RowCount: g.rowCount}
	outputs = []*graph.Value{g.members[0].node.Outputs[0]}
	stepIndices := map[*graph.Value]int{}
	for _, member := range slices.Backward(g.members) {
		result := member.node.Outputs[0]
		step := ops.RowStep{Function: member.node.Traits().Rows, Result: result.Tensor, Output: schema.Absent}
		if result == outputs[0] {
			step.Output = 0
		} else if g.edgeCounts[result] < result.UseCount {
			step.Output = len(outputs)
			outputs = append(outputs, result)
		}
		for _, operand := range member.operands {
			source, isResult := stepIndices[operand.value]
			if !isResult {
				source = len(inputs)
				inputs = append(inputs, operand.value)
			}
			step.Operands = append(step.Operands, ops.RowOperand{StridedOperand: operand.StridedOperand, Source: source, IsResult: isResult})
		}
		stepIndices[result] = len(program.Steps)
		program.Steps = append(program.Steps, step)
	}
	return program, inputs, outputs
}
