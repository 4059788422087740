// Package equalize implements cross-layer equalization: it multiplies each channel of an activation by a factor that its
// producers and consumers absorb in their weights, so that small channels use more quantization levels.
package equalize

import (
	"slices"

	"github.com/tflrun/tflrun/internal/numbers"
	"github.com/tflrun/tflrun/interp/internal/constants"
	"github.com/tflrun/tflrun/schema"
)

const weightsPosition, biasPosition = 1, 2

// Group is a set of activations whose channels, the indices of the last axis, must share their factors.
type Group struct {
	// Tensors is ascending, and Operators lists the operators that read or write them.
	Tensors, Operators []int

	subgraph     int
	channelCount int
	// producers and consumers are the layers that absorb the factors.
	producers, consumers []*layer
}

// channelMap assigns channel i / runLength % count to element i of a constant.
type channelMap struct{ runLength, count int }

// forEachRun calls visit for each run of elements of one channel.
func (m channelMap) forEachRun(values []float32, visit func(run []float32, channel int)) {
	channel := 0
	for run := range slices.Chunk(values, m.runLength) {
		visit(run, channel)
		if channel++; channel == m.count {
			channel = 0
		}
	}
}

// layer is an operator that is linear in its first input, with constant weights that no other operator uses.
type layer struct {
	*schema.Operator
	index         int
	weights       *constants.Constant
	input, output channelMap
}

// grouper partitions the tensors of a graph with a union-find structure.
type grouper struct {
	graph     *schema.Subgraph
	constants map[int]*constants.Constant
	// useCounts counts the operators of all subgraphs that read each buffer.
	useCounts map[constants.Buffer]int
	parents   []int
	// isFixed marks the tensors that must keep their values.
	isFixed []bool
}

// FindGroups returns the groups of a subgraph that can be rescaled without changing its outputs.
func FindGroups(model *schema.Model, subgraph int) (groups []*Group) {
	graph := model.Subgraphs[subgraph]
	g := &grouper{graph: graph, constants: constants.Find(graph), useCounts: constants.CountBufferUses(model)}
	for index, t := range graph.Tensors {
		g.parents = append(g.parents, index)
		g.isFixed = append(g.isFixed, t.Type != schema.Float32 || t.Variable || g.constants[index] != nil || countChannels(t) == 0)
	}
	g.markFixed(graph.Inputs, graph.Outputs)
	layers := make([]*layer, len(graph.Operators))
	for index, op := range graph.Operators {
		if layers[index] = g.newLayer(index, op); layers[index] == nil {
			g.joinOperands(op)
		}
		if activation := op.Activation(); activation != schema.ActivationNone && activation != schema.ActivationRelu && activation != schema.ActivationRelu6 {
			g.markFixed(op.Outputs)
		}
	}
	for index := range graph.Tensors {
		if g.isFixed[index] {
			g.isFixed[g.findRoot(index)] = true
		}
	}
	groupsByTensor := make(map[int]*Group)
	for index, t := range graph.Tensors {
		// A root is the lowest index of its set.
		root := g.findRoot(index)
		if g.isFixed[root] {
			continue
		}
		if root == index {
			groupsByTensor[index] = &Group{subgraph: subgraph}
			groups = append(groups, groupsByTensor[index])
		}
		group := groupsByTensor[root]
		groupsByTensor[index] = group
		group.Tensors = append(group.Tensors, index)
		group.channelCount = max(group.channelCount, countChannels(t))
	}
	for index, op := range graph.Operators {
		if len(op.Inputs) == 0 || len(op.Outputs) == 0 {
			continue
		}
		if group := groupsByTensor[op.Inputs[0]]; group != nil && layers[index] != nil {
			group.Operators = append(group.Operators, index)
			group.consumers = append(group.consumers, layers[index])
		}
		if group := groupsByTensor[op.Outputs[0]]; group != nil {
			group.Operators = append(group.Operators, index)
			if layers[index] != nil {
				group.producers = append(group.producers, layers[index])
			}
		}
	}
	return slices.DeleteFunc(groups, func(group *Group) bool { return len(group.producers) == 0 || len(group.consumers) == 0 })
}

func countChannels(t *schema.Tensor) int {
	last := len(t.Shape) - 1
	if last < 0 || last < len(t.ShapeSignature) && t.ShapeSignature[last] < 0 {
		return 0
	}
	return t.Shape[last]
}

func (g *grouper) findRoot(tensor int) int {
	for g.parents[tensor] != tensor {
		g.parents[tensor] = g.parents[g.parents[tensor]]
		tensor = g.parents[tensor]
	}
	return tensor
}

func (g *grouper) markFixed(tensorLists ...[]int) {
	for _, index := range slices.Concat(tensorLists...) {
		if index != schema.Absent {
			g.isFixed[index] = true
		}
	}
}

// newLayer returns nil unless op can absorb factors on both its input and its output.
func (g *grouper) newLayer(index int, op *schema.Operator) *layer {
	if len(op.Inputs) <= weightsPosition || op.Inputs[0] == schema.Absent || len(op.Outputs) != 1 {
		return nil
	}
	weights := g.constants[op.Inputs[weightsPosition]]
	if weights == nil || !weights.IsFloat() || g.useCounts[weights.GetBuffer()] > 1 || len(weights.Source.Shape) < 2 || weights.Source.Shape.Elements() == 0 {
		return nil
	}
	shape := weights.Source.Shape
	inputCount, outputCount := countChannels(g.graph.Tensors[op.Inputs[0]]), countChannels(g.graph.Tensors[op.Outputs[0]])
	depth := shape[len(shape)-1]
	l := &layer{Operator: op, index: index, weights: weights}
	switch {
	case inputCount == 0:
		return nil
	case op.Code == schema.OpDepthwiseConv2D && depth == outputCount && outputCount%inputCount == 0:
		l.input, l.output = channelMap{outputCount / inputCount, inputCount}, channelMap{1, outputCount}
	case shape[0] != outputCount:
		return nil
	case op.Code == schema.OpConv2D && depth == inputCount, op.Code == schema.OpFullyConnected && depth%inputCount == 0:
		l.input, l.output = channelMap{1, inputCount}, channelMap{shape[1:].Elements(), outputCount}
	default:
		return nil
	}
	if l.hasBias() {
		bias := g.constants[op.Inputs[biasPosition]]
		if bias == nil || !bias.IsFloat() || bias.Source.Shape.Elements() != outputCount {
			return nil
		}
	}
	return l
}

func (l *layer) hasBias() bool {
	return len(l.Inputs) > biasPosition && l.Inputs[biasPosition] != schema.Absent
}

// joinOperands puts the output of op into one set with the inputs whose factors it passes on. All others are fixed.
func (g *grouper) joinOperands(op *schema.Operator) {
	joinedCount := g.countEquivariantInputs(op)
	g.markFixed(op.Inputs[joinedCount:])
	if joinedCount == 0 {
		g.markFixed(op.Outputs)
	}
	for _, input := range op.Inputs[:joinedCount] {
		a, b := g.findRoot(input), g.findRoot(op.Outputs[0])
		g.parents[max(a, b)] = min(a, b)
	}
}

// countEquivariantInputs returns the number of leading inputs of op such that multiplying one channel of all of them by a
// positive factor multiplies that channel of the output by it.
func (g *grouper) countEquivariantInputs(op *schema.Operator) int {
	if len(op.Inputs) == 0 || len(op.Outputs) != 1 || slices.Contains(op.Inputs, schema.Absent) {
		return 0
	}
	input, output := g.graph.Tensors[op.Inputs[0]], g.graph.Tensors[op.Outputs[0]]
	lastAxis := len(input.Shape) - 1
	keepsChannels := countChannels(input) == countChannels(output)
	switch op.Code {
	case schema.OpAdd, schema.OpSub, schema.OpMaximum, schema.OpMinimum:
		if keepsChannels && len(op.Inputs) == 2 && countChannels(g.graph.Tensors[op.Inputs[1]]) == countChannels(output) {
			return 2
		}
	case schema.OpRelu, schema.OpRelu6, schema.OpLeakyRelu, schema.OpPrelu, schema.OpMaxPool2D, schema.OpAveragePool2D,
		schema.OpResizeBilinear, schema.OpResizeNearestNeighbor, schema.OpReshape, schema.OpSqueeze, schema.OpExpandDims:
		if keepsChannels {
			return 1
		}
	case schema.OpPad:
		// Channels that are appended do not shift the others.
		if paddings := g.readIntegers(op); lastAxis >= 0 && len(paddings) == 2*len(input.Shape) && paddings[2*lastAxis] == 0 {
			return 1
		}
	case schema.OpMean, schema.OpSum, schema.OpReduceMax:
		if axes := g.readIntegers(op); axes != nil && !slices.Contains(axes, lastAxis) && !slices.Contains(axes, -1) {
			return 1
		}
	}
	return 0
}

// readIntegers returns the second of the two inputs of op, or nil if it is not constant.
func (g *grouper) readIntegers(op *schema.Operator) (values []int) {
	if len(op.Inputs) != 2 || g.constants[op.Inputs[1]] == nil {
		return nil
	}
	list, err := numbers.ReadConstant(g.constants[op.Inputs[1]].Source)
	for i := 0; err == nil && i < list.Len(); i++ {
		values = append(values, int(list.Float(i)))
	}
	return values
}
