package ops

import (
	"fmt"
	"slices"

	"github.com/tflrun/tflrun/schema"
)

// Shape returns a tensor's dimensions.
var Shape = &Operator{Code: schema.OpShape, Inputs: 1, Outputs: 1, Prepare: prepareShape}

// Rank returns a tensor's number of dimensions.
var Rank = &Operator{Code: schema.OpRank, Inputs: 1, Outputs: 1, Prepare: prepareRank}

// BroadcastArgs returns the shape to which two shapes broadcast.
var BroadcastArgs = &Operator{
	Code: schema.OpBroadcastArgs, Inputs: 2, Outputs: 1, Types: Int32 | Int64, Prepare: prepareBroadcastArgs,
}

func prepareShape(n *Node) (Eval, error) {
	return prepareConstantInts(n, schema.Shape{n.Inputs[0].Rank()}, n.Inputs[0].Shape)
}

func prepareRank(n *Node) (Eval, error) {
	return prepareConstantInts(n, nil, []int{n.Inputs[0].Rank()})
}

func prepareConstantInts(n *Node, shape schema.Shape, values []int) (Eval, error) {
	write, err := selectIndexWriter(n.Outputs[0])
	if err != nil {
		return nil, err
	}
	// The extra element keeps an empty value from being nil, which would mean unknown.
	data := schema.BytesOf(make([]int64, len(values)+1))[:n.Outputs[0].Type.Bytes(len(values))]
	write(data, values)
	return prepareConstant(n, shape, data)
}

func prepareBroadcastArgs(n *Node) (Eval, error) {
	var shapes [2]*indexInput
	for i, t := range n.Inputs {
		err := t.CheckRank(1)
		if err == nil {
			shapes[i], err = n.prepareIndexInput(i)
		}
		if err != nil {
			return nil, err
		}
	}
	if n.Inputs[0].Elements() < n.Inputs[1].Elements() {
		slices.Reverse(shapes[:])
	}
	write, err := selectIndexWriter(n.Outputs[0])
	if err != nil {
		return nil, err
	}
	return func(f *Frame) error {
		long, short := shapes[0].read(f), shapes[1].read(f)
		for i, d := range short {
			other := &long[len(long)-len(short)+i]
			if *other == 1 {
				*other = d
			} else if d != 1 && d != *other {
				return fmt.Errorf("the shapes %v and %v do not broadcast", schema.Shape(shapes[0].read(f)), schema.Shape(short))
			}
		}
		write(f.Out[0], long)
		return nil
	}, n.SetShape(0, schema.Shape{shapes[0].values.count})
}

// prepareConstant prepares a node whose one output is known without the values of its inputs.
func prepareConstant(n *Node, shape schema.Shape, data []byte) (Eval, error) {
	n.Traits.Constant = [][]byte{data}
	return func(f *Frame) error {
		copy(f.Out[0], data)
		return nil
	}, n.SetShape(0, shape)
}
