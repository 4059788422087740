package passes

import (
	"slices"

	"github.com/tflrun/tflrun/interp/internal/graph"
	"github.com/tflrun/tflrun/ops"
	"github.com/tflrun/tflrun/schema"
)

// skipPaddedRows makes matrix multiplications skip the rows that cannot affect an output: those of the padding tokens of
// a text encoder, if attention masks them, and if the pooling multiplies them by zero or slices other rows. A new node
// finds the live rows in each invocation, from the masks.
var skipPaddedRows = rule{rewriteGraph: func(g *graph.Graph) bool {
	index := slices.IndexFunc(g.Nodes, func(n *graph.Node) bool { return n.Traits().MaskedAttention != nil })
	if index < 0 {
		return false
	}
	attention := g.Nodes[index]
	keys := attention.Inputs[1]
	if keys.Rank() == 0 {
		return false
	}
	rowCount := keys.Elements() / keys.Shape[keys.Rank()-1]
	if attention.Traits().MaskedAttention.NewKeyMarker(rowCount) == nil {
		return false
	}
	a := analyzeRowLiveness(g, rowCount)
	return len(a.skippingNodes) > 0 && a.applyTo(g, attention)
}}

// rowLiveness is a backward analysis of the values with rowCount rows, of which only the live ones must be defined.
type rowLiveness struct {
	rowCount int
	// needsAllRows holds the values that some consumer reads in full.
	needsAllRows map[*graph.Value]bool
	// isLate holds the values that are not available before the first matrix multiplication.
	isLate map[*graph.Value]bool

	// A row is live if it is set in constantLiveRows, or if a marker sets it given the value at the same index.
	constantLiveRows []byte
	markers          []ops.RowMarker
	markerInputs     []*graph.Value

	// skippingNodes is in reverse schedule order.
	skippingNodes []*graph.Node
	// factorInputs holds, for each product with a factor for each row, the position of that factor.
	factorInputs map[*graph.Node]int
}

func analyzeRowLiveness(g *graph.Graph, rowCount int) *rowLiveness {
	a := &rowLiveness{
		rowCount: rowCount, needsAllRows: map[*graph.Value]bool{}, isLate: map[*graph.Value]bool{},
		constantLiveRows: make([]byte, rowCount), factorInputs: map[*graph.Node]int{},
	}
	for _, n := range g.Nodes {
		isLate := !n.IsFusible() || n.Traits().MACs > 0 || slices.ContainsFunc(n.Inputs, func(v *graph.Value) bool { return a.isLate[v] })
		for _, v := range n.Outputs {
			a.isLate[v] = isLate
		}
	}
	for _, v := range g.Outputs {
		a.needsAllRows[v] = true
	}
	for _, n := range slices.Backward(g.Nodes) {
		var partialInputs []int
		if n.IsFusible() && a.isLate[n.Outputs[0]] {
			partialInputs = a.visitNode(n)
		}
		for position, v := range n.Inputs {
			if !slices.Contains(partialInputs, position) {
				a.needsAllRows[v] = true
			}
		}
	}
	return a
}

// visitNode returns the positions of the inputs of which n needs only the live rows.
func (a *rowLiveness) visitNode(n *graph.Node) (partialInputs []int) {
	traits, output := n.Traits(), n.Outputs[0]
	isOutputPartial := !a.needsAllRows[output] && output.Elements()%a.rowCount == 0
	if attention := traits.MaskedAttention; attention != nil {
		if isOutputPartial && attention.KeepsQueryRows(a.rowCount) {
			partialInputs = []int{0}
		}
		mask := n.Inputs[attention.MaskInput()]
		if marker := attention.NewKeyMarker(a.rowCount); marker != nil && !a.isLate[mask] {
			a.addMarker(marker, mask)
			partialInputs = append(partialInputs, 1, 2)
		}
		return partialInputs
	}
	switch {
	case traits.Rows != nil && isOutputPartial:
		return a.listRowwiseInputs(n)
	case traits.IsProduct && traits.Rows != nil:
		return a.visitProduct(n)
	case traits.Fusions.Has(ops.FuseSkipRows) && isOutputPartial && output.Elements() == a.rowCount*output.Shape[output.Rank()-1]:
		a.skippingNodes = append(a.skippingNodes, n)
		return []int{0}
	case a.visitView(n, isOutputPartial):
		return []int{0}
	}
	return nil
}

// listRowwiseInputs returns the positions of the inputs of a row function that have a row for each row of its output.
func (a *rowLiveness) listRowwiseInputs(n *graph.Node) (positions []int) {
	function := n.Traits().Rows
	for position, v := range n.Inputs[:function.OperandCount] {
		if operand, ok := function.NewOperand(v.Tensor, n.Outputs[0].Tensor, a.rowCount); ok && operand.ReadsSameRow(v.Tensor, a.rowCount) {
			positions = append(positions, position)
		}
	}
	return positions
}

// visitProduct returns the position of an operand that n multiplies by a factor for each row, as masked pooling does.
func (a *rowLiveness) visitProduct(n *graph.Node) []int {
	position := slices.IndexFunc(n.Inputs, func(v *graph.Value) bool { return v.Elements() == a.rowCount && !a.isLate[v] })
	if position < 0 || n.Outputs[0].Elements() == a.rowCount || len(a.listRowwiseInputs(n)) != 2 {
		return nil
	}
	a.factorInputs[n] = position
	a.addMarker(ops.MarkNonzeroRows, n.Inputs[position])
	return []int{1 - position}
}

// visitView reports whether n is a reshape of a partial value, or a slice of a few rows, which become live.
func (a *rowLiveness) visitView(n *graph.Node, isOutputPartial bool) bool {
	view, isView := getViewLayout(n)
	if !isView || n.Inputs[0].Elements()%a.rowCount != 0 {
		return false
	}
	inputCount, outputCount := n.Inputs[0].Elements(), n.Outputs[0].Elements()
	if outputCount > inputCount/2 {
		return isOutputPartial && view.IsDense() && outputCount == inputCount
	}
	isRead, readCount := make([]byte, a.rowCount), 0
	for index := range outputCount {
		row := view.Locate(index) / (inputCount / a.rowCount)
		readCount += int(1 - isRead[row])
		isRead[row] = 1
	}
	if readCount == a.rowCount {
		return false
	}
	for row := range isRead {
		a.constantLiveRows[row] |= isRead[row]
	}
	return true
}

func (a *rowLiveness) addMarker(marker ops.RowMarker, input *graph.Value) {
	a.markers = append(a.markers, marker)
	a.markerInputs = append(a.markerInputs, input)
}

// applyTo rewrites g, and reports whether it did. The node that finds the live rows takes the location of attention.
func (a *rowLiveness) applyTo(g *graph.Graph, attention *graph.Node) bool {
	liveRows := &graph.Value{
		Tensor:   &ops.Tensor{Name: "live rows", Type: schema.Bool, Shape: schema.Shape{a.rowCount}},
		Location: attention.Outputs[0].Location, StorageBytes: a.rowCount,
	}
	markRows := newFusedNode(g, attention, newFusedOperator("LIVE_ROWS"), a.markerInputs, []*graph.Value{liveRows}, newMarkerPrepare(a.constantLiveRows, a.markers))
	var replacements []*graph.Node
	for _, n := range a.skippingNodes {
		fusion := n.Prepared.Fusion
		fusion.SkipsRows = true
		replacements = append(replacements, g.PrepareReplacement(n, n.Definition, append(slices.Clone(n.Inputs), liveRows), fusion))
	}
	for n, factorInput := range a.factorInputs {
		product := n.Eval
		replacements = append(replacements, newFusedNode(g, n, n.Op, n.Inputs, n.Outputs, func(prepared *ops.Node) (ops.Eval, error) {
			prepared.Traits = ops.Traits{InPlace: n.Traits().InPlace, WorkerScratchBytes: n.Traits().WorkerScratchBytes}
			return ops.ClearRowsOfZeroFactor(product, factorInput), nil
		}))
	}
	if markRows == nil || slices.Contains(replacements, nil) {
		return false
	}
	firstIndex := a.skippingNodes[len(a.skippingNodes)-1].ScheduleIndex
	replaceNodes(g, replacements)
	insertWithProducers(g, markRows, firstIndex)
	return true
}

// newMarkerPrepare returns the Prepare of a node whose output is constantLiveRows after each marker has read its input.
func newMarkerPrepare(constantLiveRows []byte, markers []ops.RowMarker) func(*ops.Node) (ops.Eval, error) {
	return func(*ops.Node) (ops.Eval, error) {
		return func(f *ops.Frame) error {
			copy(f.Out[0], constantLiveRows)
			for input, mark := range markers {
				mark(f.Out[0], f.In[input])
			}
			return nil
		}, nil
	}
}

// insertWithProducers schedules n at index, and moves the later nodes on which it depends before it.
func insertWithProducers(g *graph.Graph, n *graph.Node, index int) {
	isNeeded := map[*graph.Value]bool{}
	var hoisted, remaining []*graph.Node
	for _, candidate := range slices.Backward(append(slices.Clone(g.Nodes[index:]), n)) {
		if candidate != n && !slices.ContainsFunc(candidate.Outputs, func(v *graph.Value) bool { return isNeeded[v] }) {
			remaining = append(remaining, candidate)
			continue
		}
		hoisted = append(hoisted, candidate)
		for v := range candidate.PresentInputs {
			isNeeded[v] = true
		}
	}
	slices.Reverse(hoisted)
	slices.Reverse(remaining)
	g.Nodes = slices.Concat(g.Nodes[:index], hoisted, remaining)
}
