package graph

import (
	"cmp"
	"errors"
	"slices"

	"github.com/tflrun/tflrun/ops"
	"github.com/tflrun/tflrun/schema"
)

// builder converts the operators of one subgraph into prepared nodes. An inlined subgraph has a separate builder that
// appends to the same graph.
type builder struct {
	*compilation
	graph     *Graph
	subgraph  int
	source    *schema.Subgraph
	isInlined bool
	// currentValues maps a tensor index to the tensor's most recent value.
	currentValues map[int]*Value
	// readBeforeWrite is the set of tensor indices that were read before any operator wrote them.
	readBeforeWrite map[int]bool
	// maySkipNodes is set once a node with Traits.MayEndInvocation has been added.
	maySkipNodes bool
}

func (c *compilation) newBuilder(g *Graph, subgraph int) *builder {
	source := c.Model.Subgraphs[subgraph]
	return &builder{
		compilation:     c,
		graph:           g,
		subgraph:        subgraph,
		source:          source,
		currentValues:   make(map[int]*Value, min(len(source.Tensors), 4*len(source.Operators))),
		readBeforeWrite: map[int]bool{},
	}
}

// buildGraph prepares and constant-folds a subgraph. placeholderInputs lists the positions of the inputs whose shape
// contains a placeholder.
func (c *compilation) buildGraph(subgraph int, inputs []ops.Port, placeholderInputs []int) (*Graph, error) {
	g := &Graph{}
	b := c.newBuilder(g, subgraph)
	if err := b.addInputs(inputs); err != nil {
		return nil, err
	}
	for _, position := range placeholderInputs {
		g.Inputs[position].dependsOnPlaceholder = true
	}
	outputs, err := b.addOperators()
	if err != nil {
		return nil, err
	}
	for _, v := range slices.Concat(g.Inputs, outputs) {
		if v.Type.Bits() == 0 {
			return nil, schema.Unsupportedf("type %v is not supported for tensor %q", v.Type, v.Name)
		}
	}
	for _, v := range outputs {
		// An output must be writable by the caller, and change only during an invocation.
		if v.storage != arenaStorage && (!v.IsDynamic() || slices.Contains(g.Inputs, v)) {
			if v, err = b.addOutputCopy(v); err != nil {
				return nil, err
			}
		}
		g.Outputs = append(g.Outputs, v)
	}
	return g, nil
}

// addInputs creates the graph's inputs. A tensor that is listed twice has one value.
func (b *builder) addInputs(inputs []ops.Port) error {
	if err := b.checkInputCount(len(inputs)); err != nil {
		return err
	}
	for position, index := range b.source.Inputs {
		port := inputs[position]
		if err := b.checkInputType(index, port.Type); err != nil {
			return err
		}
		v := b.currentValues[index]
		if v == nil {
			var err error
			if v, err = b.newInputValue(index, port); err != nil {
				return err
			}
			b.currentValues[index] = v
		}
		if !v.IsDynamic() && (port.Dynamic || !slices.Equal(v.Shape, port.Shape)) {
			return schema.Invalidf("tensor %q is listed as two inputs, with the shapes %v and %v", v.Name, v.Shape, port.Shape)
		}
		b.graph.Inputs = append(b.graph.Inputs, v)
	}
	return nil
}

func (b *builder) checkInputCount(argumentCount int) error {
	if argumentCount != len(b.source.Inputs) {
		return schema.Invalidf("subgraph %d has %d inputs, but is called with %d", b.subgraph, len(b.source.Inputs), argumentCount)
	}
	return nil
}

func (b *builder) checkInputType(tensorIndex int, argumentType schema.Type) error {
	if t := b.source.Tensors[tensorIndex]; t.Type != argumentType {
		return schema.Invalidf("input %q of subgraph %d is %v, but the argument is %v", t.Name, b.subgraph, t.Type, argumentType)
	}
	return nil
}

// addOperators appends the nodes of the subgraph and returns its outputs.
func (b *builder) addOperators() ([]*Value, error) {
	for index, op := range b.source.Operators {
		n := &Node{Location: Location{b.subgraph, index}, Op: op, Definition: b.lookupOperator(op), IsInternal: b.isInlined}
		if err := b.addOperator(n); err != nil {
			return nil, n.wrapError(err)
		}
	}
	outputs := make([]*Value, len(b.source.Outputs))
	for position, index := range b.source.Outputs {
		var err error
		if outputs[position], err = b.readTensor(index, false); err != nil {
			return nil, err
		}
	}
	return outputs, nil
}

func (b *builder) addOperator(n *Node) error {
	_, isUnsupported := b.unsupported[n.Location]
	if err := b.connectOperands(n); err != nil {
		return err
	}
	if !isUnsupported {
		var err error
		if n.Definition.Inlined {
			err = b.inlineSubgraph(n)
		} else {
			err = b.addNode(n)
		}
		if b.collectUnsupported(n.Location, n.Op, err) != nil {
			return err
		}
		isUnsupported = err != nil
	}
	for position, index := range n.Op.Outputs {
		// The consumers of an unsupported node are checked with the shapes that the file declares, unless those are
		// unusable, or the output would have been a constant whose value the consumers may need.
		v := n.Outputs[position]
		if isUnsupported && (n.hasOnlyConstantInputs() || n.hasInput((*Value).IsDynamic) || b.Limits.checkShape(v.Name, v.Type, v.Shape) != nil) {
			v.storage = dynamicStorage
		}
		b.currentValues[index] = v
	}
	return nil
}

// connectOperands sets the input and output values of n.
func (b *builder) connectOperands(n *Node) error {
	inputCount, isBounded := getMaxInputCount(n.Definition)
	if !isBounded {
		inputCount = len(n.Op.Inputs)
	}
	const operandsPerElement = 16 // These take about as much memory as one tensor or operator.
	if err := b.addGraphElements(1 + (inputCount+len(n.Op.Intermediates))/operandsPerElement); err != nil {
		return err
	}
	n.Inputs = make([]*Value, inputCount)
	n.Outputs = make([]*Value, len(n.Op.Outputs))
	var err error
	for position, index := range n.Op.Inputs[:min(inputCount, len(n.Op.Inputs))] {
		if index != schema.Absent {
			if n.Inputs[position], err = b.readTensor(index, n.Op.Code == schema.OpDensify); err != nil {
				return err
			}
		}
	}
	dependsOnPlaceholder := n.dependsOnPlaceholder()
	for position, index := range n.Op.Outputs {
		if b.readBeforeWrite[index] {
			return schema.Invalidf("tensor %q is read before it is written", b.source.Tensors[index].Name)
		}
		if n.Outputs[position], err = b.newValue(index); err != nil {
			return err
		}
		n.Outputs[position].dependsOnPlaceholder = dependsOnPlaceholder
	}
	return nil
}

// addNode prepares a connected node, constant-folds it if possible, and appends it to the graph.
func (b *builder) addNode(n *Node) error {
	err := errDeferred
	if !n.hasInput((*Value).IsDynamic) {
		n.Kernel, err = b.prepare(n, prepareArgs{inputs: getTensors(n.Inputs), outputs: getTensors(n.Outputs)})
	}
	if errors.Is(err, schema.ErrInvalidModel) && n.dependsOnPlaceholder() {
		b.placeholderFailure = cmp.Or(b.placeholderFailure, &placeholderFailure{node: n, err: n.wrapError(err)})
		err = errDeferred
	}
	n.isDeferred = errors.Is(err, errDeferred)
	if err != nil && !n.isDeferred {
		return err
	}
	if err := b.preserveSkippedOutputs(n); err != nil {
		return err
	}
	for _, v := range n.Outputs {
		if err := b.assignStorage(n, v); err != nil {
			return err
		}
	}
	// Kernels rely on not being run for empty outputs. Constant folding covers that, except for a node with a variable.
	mayHaveElements := func(v *Value) bool { return v.IsDynamic() || v.StorageBytes > 0 }
	if n.onlyWritesOutputs() && !slices.ContainsFunc(n.Outputs, mayHaveElements) {
		n.Eval = func(*ops.Frame) error { return nil }
	}
	b.foldConstants(n)
	b.graph.Nodes = append(b.graph.Nodes, n)
	return nil
}

// assignStorage sets the storage class and size of v, an output of the prepared node n.
func (b *builder) assignStorage(n *Node, v *Value) error {
	declaredShape := b.Model.Subgraphs[v.Location.Subgraph].Tensors[v.Location.Index].Shape
	switch {
	case v.Variable && (n.hasDynamicOutputs() || !slices.Equal(v.Shape, declaredShape)):
		return schema.Unsupportedf("variable tensor %q cannot change its shape from %v", v.Name, declaredShape)
	case v.Variable:
		v.storage = variableStorage
		v.StorageBytes = v.Bytes()
	case n.hasDynamicOutputs():
		v.storage = dynamicStorage
		if b.Limits.checkShape(v.Name, v.Type, v.Shape) != nil {
			v.Shape = schema.Shape{0}
		}
	default:
		v.StorageBytes = v.Bytes()
	}
	return nil
}

// addOutputCopy returns a copy of v that is stored in the graph's memory.
func (b *builder) addOutputCopy(v *Value) (*Value, error) {
	output := &Value{Tensor: new(*v.Tensor), Location: v.Location}
	output.Data = nil
	output.Variable = false
	return output, b.addNode(newCopyNode(Location{b.subgraph, schema.Absent}, &outputCopyOperator, v, output))
}

func newCopyNode(location Location, definition *ops.Operator, input, output *Value) *Node {
	return &Node{
		Location:   location,
		Op:         &schema.Operator{Code: schema.OpCustom, CustomName: "COPY"},
		Definition: definition,
		Inputs:     []*Value{input},
		Outputs:    []*Value{output},
		IsInternal: true,
	}
}

var (
	// identityOperator may be folded, or eliminated by aliasing its output to its input.
	identityOperator = ops.Operator{Prepare: func(n *ops.Node) (ops.Eval, error) {
		n.Traits.Views = []ops.View{{}}
		return prepareCopy(n)
	}}
	// outputCopyOperator always copies.
	outputCopyOperator = ops.Operator{Prepare: func(n *ops.Node) (ops.Eval, error) {
		n.Traits.Stateful = true
		return prepareCopy(n)
	}}
)

func prepareCopy(n *ops.Node) (ops.Eval, error) {
	return func(f *ops.Frame) error {
		copy(f.Out[0], f.In[0])
		return nil
	}, n.SetShape(0, n.Inputs[0].Shape)
}
