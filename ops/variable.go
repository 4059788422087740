package ops

import (
	"slices"

	"github.com/tflrun/tflrun/pal/simd/strided"
	"github.com/tflrun/tflrun/schema"
)

// VarHandle names a resource variable, which keeps its value between invocations and is shared by all subgraphs.
var VarHandle = &Operator{Code: schema.OpVarHandle, Outputs: 1, Prepare: prepareVarHandle}

// ReadVariable copies the value of a resource variable.
var ReadVariable = &Operator{Code: schema.OpReadVariable, Inputs: 1, Outputs: 1, Prepare: prepareReadVariable}

// AssignVariable gives a resource variable a value, of any shape.
var AssignVariable = &Operator{
	Code: schema.OpAssignVariable, Inputs: 2, Types: Copyable, TypedInput: 1, Prepare: prepareAssignVariable,
}

// handleTypes includes int32, which older converters declare for handles.
const handleTypes = Resource | Int32

func prepareVarHandle(n *Node) (Eval, error) {
	if err := n.Outputs[0].WantType(handleTypes); err != nil {
		return nil, err
	}
	options := Options[schema.VarHandleOptions](n)
	handle := schema.BytesOf([]int32{n.Compiler.Handle(options.Container, options.SharedName)})
	return prepareConstant(n, nil, handle)
}

func checkHandleInput(n *Node) error {
	n.Traits.Stateful = true
	if err := n.Inputs[0].WantType(handleTypes); err != nil {
		return err
	}
	return n.Inputs[0].checkSingleElement()
}

func prepareReadVariable(n *Node) (Eval, error) {
	out, kernels := n.Outputs[0], strided.Select(n.ISA)
	// The file has the same empty shape for a scalar as for an unknown rank.
	dynamic := out.Rank() == 0 || slices.Contains(out.ShapeSignature, -1)
	n.Traits.DynamicShapes = dynamic
	return func(f *Frame) error {
		value := f.Runtime.Variable(In[int32](f, 0)[0])
		switch {
		case value == nil:
			return schema.Invalidf("the variable for tensor %q is read before it is assigned", out.Name)
		case value.Type != out.Type || !dynamic && len(value.Data) != len(f.Out[0]):
			return schema.Invalidf("the variable is %v%v, but tensor %q is %v%v", value.Type, value.Shape, out.Name, out.Type, out.Shape)
		case dynamic:
			if err := f.Resize(0, value.Shape); err != nil {
				return err
			}
		}
		kernels.Copy(f.Out[0], value.Data)
		return nil
	}, checkHandleInput(n)
}

func prepareAssignVariable(n *Node) (Eval, error) {
	value := n.Inputs[1]
	return func(f *Frame) error {
		return f.Runtime.Assign(In[int32](f, 0)[0], Array{Type: value.Type, Shape: value.Shape, Data: f.In[1]})
	}, checkHandleInput(n)
}
