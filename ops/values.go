package ops

import (
	"slices"

	"github.com/tflrun/tflrun/pal"
	"github.com/tflrun/tflrun/schema"
)

// Value returns the bytes of an input on which an output's shape depends. They are valid only during Prepare.
func (n *Node) Value(input int) ([]byte, error) {
	t := n.Inputs[input]
	if t.IsConstant() {
		return t.Data, nil
	}
	return n.Compiler.Value(input)
}

// Ints is Value for an int32 or int64 input. Values beyond the range of int32 saturate.
func (n *Node) Ints(input int) ([]int, error) {
	t := n.Inputs[input]
	if err := t.WantType(Int32 | Int64); err != nil {
		return nil, err
	}
	data, err := n.Value(input)
	if err != nil {
		return nil, err
	}
	values := make([]int, t.Elements())
	for i := range values {
		if t.Type == schema.Int32 {
			values[i] = int(schema.View[int32](data)[i])
		} else {
			values[i] = int(pal.Saturate32(schema.View[int64](data)[i]))
		}
	}
	return values, nil
}

// readShape is Ints for an input that holds a shape, which may be impossible.
func (n *Node) readShape(input int) (schema.Shape, error) {
	if err := n.Inputs[input].CheckRank(1); err != nil {
		return nil, err
	}
	return n.Ints(input)
}

// readInts is Ints for an input that must hold count values.
func (n *Node) readInts(input, count int) ([]int, error) {
	if err := n.Inputs[input].checkElementCount(count); err != nil {
		return nil, err
	}
	return n.Ints(input)
}

// readScalarInt is Ints for an input that must hold one value.
func (n *Node) readScalarInt(input int) (int, error) {
	values, err := n.readInts(input, 1)
	if err != nil {
		return 0, err
	}
	return values[0], nil
}

// readIntsIfNeeded is readInts, except that an input that is neither needed nor constant is only checked, and gives nil.
func (n *Node) readIntsIfNeeded(input, count int, needed bool) ([]int, error) {
	if needed || n.Inputs[input].IsConstant() {
		return n.readInts(input, count)
	}
	return nil, n.Inputs[input].checkElementCount(count)
}

// readAxis returns the axis of t that an input names.
func (n *Node) readAxis(t *Tensor, input int) (int, error) {
	axis, err := n.readScalarInt(input)
	if err != nil {
		return 0, err
	}
	return t.Axis(axis)
}

// readDistinctAxes returns the axes of t that an input names, none of them twice.
func (n *Node) readDistinctAxes(t *Tensor, input int) ([]int, error) {
	axes, err := n.Ints(input)
	if err != nil {
		return nil, err
	}
	seen := make([]bool, t.Rank())
	for i := range axes {
		if axes[i], err = t.Axis(axes[i]); err != nil {
			return nil, err
		}
		if seen[axes[i]] {
			return nil, schema.Invalidf("tensor %q names axis %d twice", n.Inputs[input].Name, axes[i])
		}
		seen[axes[i]] = true
	}
	return axes, nil
}

// readPaddings returns the padding before and after each of count axes, which the input holds as a matrix with two columns.
func (n *Node) readPaddings(input, count int) ([][2]int, error) {
	t := n.Inputs[input]
	if !slices.Equal(t.Shape, schema.Shape{count, 2}) {
		return nil, schema.Invalidf("tensor %q has the shape %v, but needs [%d,2]", t.Name, t.Shape, count)
	}
	values, err := n.Ints(input)
	if err != nil {
		return nil, err
	}
	paddings := make([][2]int, count)
	for i := range paddings {
		paddings[i] = [2]int(values[2*i:])
		if min(paddings[i][0], paddings[i][1]) < 0 {
			return nil, schema.Invalidf("tensor %q holds the negative paddings %v", t.Name, paddings[i])
		}
	}
	return paddings, nil
}
