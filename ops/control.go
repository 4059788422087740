package ops

import (
	"slices"

	"github.com/tflrun/tflrun/pal/simd/strided"
	"github.com/tflrun/tflrun/schema"
)

// If runs one of two subgraphs on all of its inputs but the first, which chooses.
var If = &Operator{Code: schema.OpIf, Inputs: 1, OptionalInputs: Variadic, Outputs: Variadic, Types: Bool, Prepare: prepareIf}

// StablehloCase is If with any number of branches. An index that is out of range chooses the last.
var StablehloCase = &Operator{
	Code: schema.OpStablehloCase, Inputs: 1, OptionalInputs: Variadic, Outputs: Variadic, Types: Int32, Prepare: prepareCase,
}

// While passes its inputs through a body for as long as a condition holds.
var While = &Operator{
	Code: schema.OpWhile, OptionalInputs: Variadic, Outputs: Variadic, Prepare: prepareWhile,
	Notes: "shapes may change between iterations",
}

// CallOnce runs a subgraph in the first invocation after an interpreter is made or reset.
var CallOnce = &Operator{Code: schema.OpCallOnce, Prepare: prepareCallOnce}

// StablehloComposite is computed by its decomposition.
var StablehloComposite = &Operator{
	Code: schema.OpStablehloComposite, OptionalInputs: Variadic, Outputs: Variadic, Inlined: true,
	Notes: "runs its decomposition",
}

func prepareIf(n *Node) (Eval, error) {
	options := Options[schema.IfOptions](n)
	return prepareBranches(n, []int{options.ElseSubgraph, options.ThenSubgraph}, func(f *Frame) uint32 { return uint32(f.In[0][0]) })
}

func prepareCase(n *Node) (Eval, error) {
	options := Options[schema.StableHLOCaseOptions](n)
	return prepareBranches(n, options.BranchSubgraphs, func(f *Frame) uint32 { return In[uint32](f, 0)[0] })
}

func prepareBranches(n *Node, subgraphs []int, choose func(f *Frame) uint32) (Eval, error) {
	if err := n.Inputs[0].checkSingleElement(); err != nil {
		return nil, err
	}
	if len(subgraphs) == 0 {
		return nil, schema.Invalidf("the list of branch subgraphs is empty")
	}
	branches := make([]*Subgraph, len(subgraphs))
	var outputs []Port
	for i, index := range subgraphs {
		var err error
		if branches[i], err = prepareCall(n, index, portsOf(n.Inputs[1:])); err != nil {
			return nil, err
		}
		if i == 0 {
			outputs = branches[0].Outputs
		}
		outputs = mergePorts(outputs, branches[i].Outputs)
	}
	if err := setPorts(n, outputs); err != nil {
		return nil, err
	}
	kernels := strided.Select(n.ISA)
	dynamic := n.Traits.DynamicShapes
	for _, branch := range branches {
		branch.FillsOutputs = !dynamic
	}
	return func(f *Frame) error {
		in, _ := f.Runtime.Operands()
		results, err := f.Runtime.Call(branches[min(choose(f), uint32(len(branches)-1))], in[1:])
		if err != nil {
			return err
		}
		return copyToOutputs(kernels, f, results, dynamic)
	}, nil
}

func prepareWhile(n *Node) (Eval, error) {
	options := Options[schema.WhileOptions](n)
	state := portsOf(n.Inputs)
	if err := checkOutputTypes(n, state); err != nil {
		return nil, err
	}
	body, state, err := prepareLoopBody(n, options.BodySubgraph, state)
	if err != nil {
		return nil, err
	}
	condition, err := n.Compiler.Subgraph(options.CondSubgraph, state)
	if err != nil {
		return nil, err
	}
	if len(condition.Outputs) != 1 || condition.Outputs[0].Type != schema.Bool {
		return nil, newLoopConditionError()
	}
	if err := setPorts(n, state); err != nil {
		return nil, err
	}
	kernels := strided.Select(n.ISA)
	dynamic := n.Traits.DynamicShapes
	return func(f *Frame) error {
		// The outputs hold the loop's state.
		next, out := f.Runtime.Operands()
		for {
			if err := copyToOutputs(kernels, f, next, dynamic); err != nil {
				return err
			}
			conditionOutputs, err := f.Runtime.Call(condition, out)
			switch {
			case err != nil:
				return err
			case len(conditionOutputs[0].Data) != 1:
				return newLoopConditionError()
			case conditionOutputs[0].Data[0] == 0:
				return nil
			}
			if next, err = f.Runtime.Call(body, out); err != nil {
				return err
			}
		}
	}, nil
}

func newLoopConditionError() error {
	return schema.Invalidf("the condition subgraph must return a single bool")
}

// prepareLoopBody finds which parts of a loop's state change their shape, and prepares the body for that.
func prepareLoopBody(n *Node, index int, state []Port) (*Subgraph, []Port, error) {
	// A shape change can propagate to one more value in each round, so after maxRoundCount rounds all are treated as
	// dynamic.
	const maxRoundCount = 3
	for round := 1; ; round++ {
		body, err := prepareCall(n, index, state)
		if err != nil {
			return nil, nil, err
		}
		merged := mergePorts(state, body.Outputs)
		if slices.EqualFunc(merged, state, func(a, b Port) bool { return a.Dynamic == b.Dynamic }) {
			return body, state, nil
		}
		for i := range merged {
			merged[i].Dynamic = merged[i].Dynamic || round == maxRoundCount
		}
		state = merged
	}
}

func prepareCallOnce(n *Node) (Eval, error) {
	g, err := prepareCall(n, Options[schema.CallOnceOptions](n).InitSubgraph, nil)
	return func(f *Frame) error { return f.Runtime.CallOnce(g) }, err
}

// prepareCall prepares a subgraph whose outputs become the node's.
func prepareCall(n *Node, index int, inputs []Port) (*Subgraph, error) {
	g, err := n.Compiler.Subgraph(index, inputs)
	if err != nil {
		return nil, err
	}
	return g, checkOutputTypes(n, g.Outputs)
}

func checkOutputTypes(n *Node, ports []Port) error {
	if len(ports) != len(n.Outputs) {
		return schema.Invalidf("the operator has %d outputs, but its subgraph or loop state has %d values", len(n.Outputs), len(ports))
	}
	for i, t := range n.Outputs {
		if t.Type != ports[i].Type {
			return schema.Invalidf("tensor %q is %v, but the subgraph's output is %v", t.Name, t.Type, ports[i].Type)
		}
	}
	return nil
}

func portsOf(tensors []*Tensor) []Port {
	ports := make([]Port, len(tensors))
	for i, t := range tensors {
		ports[i] = Port{Type: t.Type, Shape: t.Shape}
	}
	return ports
}

// mergePorts describes values that may come from either a or b.
func mergePorts(a, b []Port) []Port {
	merged := slices.Clone(a)
	for i := range merged {
		merged[i].Dynamic = a[i].Dynamic || b[i].Dynamic || !slices.Equal(a[i].Shape, b[i].Shape)
	}
	return merged
}

func setPorts(n *Node, ports []Port) error {
	for i, port := range ports {
		if port.Dynamic {
			n.Traits.DynamicShapes, port.Shape = true, schema.Shape{0}
		}
		if err := n.SetShape(i, port.Shape); err != nil {
			return err
		}
	}
	return nil
}

func copyToOutputs(kernels *strided.Kernels, f *Frame, values []*Array, resize bool) error {
	for i, value := range values {
		if resize {
			if err := f.Resize(i, value.Shape); err != nil {
				return err
			}
		}
		kernels.Copy(f.Out[i], value.Data)
	}
	return nil
}
