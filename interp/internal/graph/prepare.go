package graph

import (
	"errors"
	"slices"

	"github.com/tflrun/tflrun/ops"
	"github.com/tflrun/tflrun/schema"
)

// errDeferred says that a node can be prepared only at run time.
var errDeferred = errors.New("the value of an input is not known until run time")

// Kernel is the result of an operator's Prepare.
type Kernel struct {
	// Prepared is the argument of Prepare, after the call.
	Prepared ops.Node
	Eval     ops.Eval

	callees []*Program
	// reservedBytes is what Prepare counted against the memory limit.
	reservedBytes int64
	// scratchBudget is nil if the scratch memory of Traits.Convolution is unconstrained.
	scratchBudget *ops.ScratchBudget
}

// Traits returns the traits that Prepare declared.
func (k *Kernel) Traits() *ops.Traits { return &k.Prepared.Traits }

// planConvolution sets Eval if Prepare left that to Traits.Convolution. No fusion applies to the convolution afterwards.
func (k *Kernel) planConvolution() error {
	convolution := k.Traits().Convolution
	if convolution == nil {
		return nil
	}
	eval, err := convolution.Plan(&k.Prepared, k.scratchBudget)
	if err != nil {
		return err
	}
	k.Eval = eval
	k.Traits().Convolution = nil
	return nil
}

// onlyWritesOutputs reports whether the only effect of Eval is to fill outputs of known shapes.
func (k *Kernel) onlyWritesOutputs() bool {
	return len(k.Prepared.Outputs) > 0 && !k.Traits().DynamicShapes && !k.Traits().Stateful && len(k.callees) == 0
}

// PrepareReplacement returns a new node that computes the outputs of original from inputs, with the kernel that
// definition prepares for fusion. The node keeps the operator, location and schedule index of original. The result is nil
// if Prepare fails, or infers other output shapes. Only Config.Optimize may call it.
func (g *Graph) PrepareReplacement(original *Node, definition *ops.Operator, inputs []*Value, fusion ops.Fusion) *Node {
	c := g.compilation
	n := new(*original)
	n.Definition = definition
	n.Inputs = inputs
	usedBytes := c.budget.usedBytes
	c.budget.usedBytes -= original.reservedBytes // The original kernel becomes garbage.
	kernel, err := c.prepare(n, prepareArgs{inputs: getTensors(inputs), outputs: cloneTensors(n.Outputs), fusion: fusion})
	hasSameShape := func(t *ops.Tensor, v *Value) bool { return slices.Equal(t.Shape, v.Shape) }
	if err != nil || !slices.EqualFunc(kernel.Prepared.Outputs, n.Outputs, hasSameShape) {
		c.budget.usedBytes = usedBytes
		return nil
	}
	n.Kernel = kernel
	return n
}

// prepareArgs holds the arguments of one call of Prepare.
type prepareArgs struct {
	inputs, outputs []*ops.Tensor
	fusion          ops.Fusion
	// readInput returns the bytes of an input that is not constant. It is nil before run time.
	readInput func(input int) []byte
}

// prepare calls the operator's Prepare, which sets the shapes of args.outputs.
func (c *compilation) prepare(n *Node, args prepareArgs) (Kernel, error) {
	compiler := &nodeCompiler{compilation: c, node: n, readInput: args.readInput}
	prepared := &ops.Node{
		Op: n.Op, Inputs: args.inputs, Outputs: args.outputs, Fusion: args.fusion,
		Numerics: c.Numerics, ISA: c.ISA, Store: c.store, Threads: c.ThreadCount, Compiler: compiler,
	}
	for _, index := range n.Op.Intermediates {
		t := &ops.Tensor{Tensor: *c.Model.Subgraphs[n.Location.Subgraph].Tensors[index]}
		prepared.Intermediates = append(prepared.Intermediates, t)
	}
	usedBefore := c.budget.usedBytes
	eval, err := n.Definition.Prepare(prepared)
	switch {
	case compiler.isDeferred:
		return Kernel{}, errDeferred
	case err != nil:
		return Kernel{}, err
	}
	for _, t := range args.outputs {
		if err := c.Limits.checkShape(t.Name, t.Type, t.Shape); err != nil {
			return Kernel{}, err
		}
	}
	return Kernel{Prepared: *prepared, Eval: eval, callees: compiler.callees, reservedBytes: c.budget.usedBytes - usedBefore}, nil
}

// nodeCompiler implements ops.Compiler for one call of Prepare.
type nodeCompiler struct {
	*compilation
	node       *Node
	readInput  func(input int) []byte
	isDeferred bool
	callees    []*Program
}

func (c *nodeCompiler) Value(input int) ([]byte, error) {
	if c.readInput == nil {
		c.isDeferred = true
		return nil, errDeferred
	}
	return c.readInput(input), nil
}

func (c *nodeCompiler) Cached(key any, build func() any) any {
	identity := c.identifyNode(c.node)
	return c.getCached(cacheKey{identity.origin, key}, identity.value, build)
}

func (c *nodeCompiler) Reserve(bytes int64) error { return c.reserveMemory(bytes) }

func (c *nodeCompiler) Handle(container, name string) int32 {
	return c.getVariableHandle(container, name)
}

func (c *nodeCompiler) SubgraphSource(index int) *schema.Subgraph { return c.Model.Subgraphs[index] }

func (c *nodeCompiler) Subgraph(index int, inputs []ops.Port) (*ops.Subgraph, error) {
	// Only the calls that the validator followed are known not to recurse.
	if c.node.Op.Code == schema.OpStablehloComposite || !slices.Contains(c.node.Op.Subgraphs(), index) {
		return nil, schema.Invalidf("subgraph %d is not a callee in the operator's options", index)
	}
	callee, err := c.compileProgram(index, inputs, programOptions{})
	if err != nil {
		return nil, err
	}
	subgraph := &ops.Subgraph{ID: len(c.callees)}
	c.callees = append(c.callees, callee)
	if err := c.addGraphElements(len(inputs) + len(callee.Outputs)); err != nil {
		return nil, err
	}
	for _, v := range callee.Outputs {
		subgraph.Outputs = append(subgraph.Outputs, v.toPort())
	}
	return subgraph, nil
}
