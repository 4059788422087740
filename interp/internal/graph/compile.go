package graph

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/tflrun/tflrun/ops"
	"github.com/tflrun/tflrun/schema"
)

// Program is a subgraph that is ready to run. It is immutable.
type Program struct {
	Graph
	Subgraph int
	// IsStateful reports whether an invocation can affect the next.
	IsStateful bool
	// ShapeError is why an operator rejects the input shapes, which contain a placeholder. Unless it is nil, the
	// program cannot be invoked.
	ShapeError error
	// Feedback has an entry for each of the entry point's Config.Feedback.
	Feedback []Feedback

	values             []*Value
	arenaBytes         int64
	dynamicBufferCount int
}

// compilation is the state of compiling an entry point, or a node that is prepared at run time.
type compilation struct {
	*Module
	budget memoryBudget
	store  *ops.WeightStore
	// elementCount counts the tensors and operators built so far.
	elementCount int
	unsupported  map[Location]UnsupportedOperator
	// programs is keyed by subgraph and input ports. The entry is nil for a program with an unsupported operator.
	programs map[string]*Program
	// constants holds the model's constants as kernels need them: aligned, and dense unless the key says otherwise.
	constants map[constantKey]*Value
	// placeholderFailure is set once a node rejects operands that depend on a placeholder.
	placeholderFailure *placeholderFailure
}

func (m *Module) newCompilation() *compilation {
	return &compilation{
		Module:      m,
		budget:      memoryBudget{limitBytes: m.Limits.Memory},
		unsupported: map[Location]UnsupportedOperator{},
		programs:    map[string]*Program{},
		constants:   map[constantKey]*Value{},
	}
}

// Compile prepares a subgraph for the given input shapes. An observable program is not optimized: it keeps a node for
// every operator, and does not alias the node's inputs and outputs.
func (m *Module) Compile(subgraph int, shapes []schema.Shape, isObservable bool) (*Program, error) {
	c := m.newCompilation()
	c.store = &ops.WeightStore{ExpectedBytes: m.weightBytes * 9 / 8, PacksAllWeights: !m.hasCompiled.Swap(true)}
	defer c.store.Wait()
	validator := newValidator(c)
	if err := validator.visitSubgraph(subgraph, 0); err != nil {
		return nil, c.selectError(err)
	}
	source := m.Model.Subgraphs[subgraph]
	inputs := make([]ops.Port, len(shapes))
	options := programOptions{isEntryPoint: true, isObservable: isObservable}
	for position, shape := range shapes {
		t := source.Tensors[source.Inputs[position]]
		inputs[position] = ops.Port{Type: t.Type, Shape: shape}
		if HasPlaceholder(t, shape) {
			options.placeholderInputs = append(options.placeholderInputs, position)
		}
	}
	p, err := c.compileProgram(subgraph, inputs, options)
	if err := c.selectError(err); err != nil {
		return nil, err
	}
	if c.placeholderFailure != nil {
		if err := m.findSizeIndependentError(subgraph, inputs, options.placeholderInputs); err != nil {
			return nil, err
		}
		p.ShapeError = c.placeholderFailure.err
	}
	p.IsStateful = validator.isStateful
	return p, nil
}

// selectError returns the list of unsupported operators if there are any, since err may only be their consequence.
// Otherwise it returns err.
func (c *compilation) selectError(err error) error {
	if len(c.unsupported) == 0 {
		return err
	}
	return UnsupportedOperators(slices.SortedFunc(maps.Values(c.unsupported), func(a, b UnsupportedOperator) int {
		return cmp.Or(a.Subgraph-b.Subgraph, a.Index-b.Index)
	}))
}

// collectUnsupported records err and returns nil if err says that op is unsupported, so that compilation continues. It
// returns any other error with the operator's location.
func (c *compilation) collectUnsupported(location Location, op *schema.Operator, err error) error {
	switch {
	case err == nil, errors.Is(err, errCalleeUnsupported):
		return nil
	case errors.Is(err, schema.ErrUnsupported) && !errors.Is(err, ErrLimit):
		c.unsupported[location] = UnsupportedOperator{Location: location, Name: op.Name(), Reason: err.Error()}
		return nil
	}
	return fmt.Errorf("%s: %w", location.describeOperator(op.Name()), err)
}

// errCalleeUnsupported prevents a program from being planned once an unsupported operator has been recorded.
var errCalleeUnsupported = errors.New("a subgraph has an unsupported operator")

// programOptions is zero for a subgraph that a node calls.
type programOptions struct {
	isEntryPoint, isObservable bool
	// placeholderInputs lists the positions of the inputs whose shape contains a placeholder.
	placeholderInputs []int
}

func (c *compilation) compileProgram(subgraph int, inputs []ops.Port, options programOptions) (*Program, error) {
	var key string
	if !options.isEntryPoint { // No subgraph can call the entry point.
		key = fmt.Sprint(subgraph, inputs)
	}
	if p, ok := c.programs[key]; ok {
		if p == nil {
			return nil, errCalleeUnsupported
		}
		return p, nil
	}
	g, err := c.buildGraph(subgraph, inputs, options.placeholderInputs)
	if err != nil {
		return nil, err
	}
	if len(c.unsupported) > 0 {
		c.programs[key] = nil
		return nil, errCalleeUnsupported
	}
	var ports []FeedbackPort
	if options.isEntryPoint {
		ports = c.Feedback[subgraph]
	}
	if !options.isObservable {
		if options.isEntryPoint && c.DisposableInputs && len(ports) == 0 {
			g.moveInputsToArena()
		}
		c.optimizeGraph(g, options.isEntryPoint)
	}
	for _, n := range g.Nodes {
		if err := n.planConvolution(); err != nil {
			return nil, n.wrapError(err)
		}
	}
	// Value sizes, scratch sizes and Evals are final from here on.
	p := &Program{Graph: *g, Subgraph: subgraph}
	p.connectFeedback(ports)
	if err := c.planMemory(p, !options.isObservable); err != nil {
		return nil, err
	}
	c.programs[key] = p
	return p, nil
}

func (g *Graph) moveInputsToArena() {
	for _, v := range g.Inputs {
		if v.storage == inputStorage && !v.Variable {
			v.storage = arenaStorage
		}
	}
}

// optimizeGraph sets the thread count, runs Config.Optimize, and then sets the scratch budgets that convolutions plan for.
func (c *compilation) optimizeGraph(g *Graph, isEntryPoint bool) {
	if isEntryPoint && c.AutoThreads {
		c.resolveThreadCount(g)
	}
	g.UnoptimizedPeakBytes = slices.Max(g.ComputeLiveBytes())
	g.compilation = c
	c.Optimize(g)
	g.compilation = nil
	assignScratchBudgets(g, c.ThreadCount)
}

// ArenaBytes returns the memory that an instance needs for inputs, outputs, intermediate values and scratch,
// including that of the subgraphs that it calls.
func (p *Program) ArenaBytes() int64 { return p.sumInstanceBytes(map[*Program]bool{}) }

// sumInstanceBytes adds up countInstanceBytes over p and its transitive callees, except those in visited.
func (p *Program) sumInstanceBytes(visited map[*Program]bool) int64 {
	if visited[p] {
		return 0
	}
	visited[p] = true
	total := p.countInstanceBytes()
	for _, n := range p.Nodes {
		for _, callee := range n.callees {
			total += callee.sumInstanceBytes(visited)
		}
	}
	return total
}

// countInstanceBytes returns the size of the arena and the input and feedback buffers of p, without those of its callees.
func (p *Program) countInstanceBytes() int64 {
	total := p.arenaBytes + p.countFeedbackBytes()
	for _, v := range p.values {
		if v.storage == inputStorage && v.viewedInput == nil {
			total += int64(v.StorageBytes)
		}
	}
	return total
}
