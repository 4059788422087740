package ops

import (
	"slices"

	"github.com/tflrun/tflrun/pal/simd/strided"
	"github.com/tflrun/tflrun/schema"
)

// Reshape gives a tensor another shape with as many elements.
var Reshape = &Operator{
	Code: schema.OpReshape, Inputs: 1, OptionalInputs: 1, Outputs: 1, Types: movableTypes | Int2 | String,
	Quantization: QuantizationRule{Scales: OutputTakesInputScale, Operands: []int{0}},
	Prepare:      prepareReshape,
}

// Squeeze removes dimensions of size 1.
var Squeeze = &Operator{
	Code: schema.OpSqueeze, Inputs: 1, Outputs: 1, Types: movableTypes | String,
	Quantization: QuantizationRule{Scales: OutputTakesInputScale},
	Prepare:      prepareSqueeze,
}

// ExpandDims inserts a dimension of size 1.
var ExpandDims = &Operator{
	Code: schema.OpExpandDims, Inputs: 2, Outputs: 1, Types: movableTypes | String,
	Quantization: QuantizationRule{Scales: OutputTakesInputScale, Operands: []int{0}},
	Prepare:      prepareExpandDims,
}

// Bitcast reads a tensor's bytes as another type.
var Bitcast = &Operator{Code: schema.OpBitcast, Inputs: 1, Outputs: 1, Types: Copyable, Prepare: prepareBitcast}

func prepareReshape(n *Node) (Eval, error) {
	expectedShape, err := readNewShape(n)
	if err != nil {
		return nil, err
	}
	in, shape := n.Inputs[0], slices.Clone(expectedShape)
	free := slices.Index(shape, -1)
	if free >= 0 {
		shape[free] = 1
		if shape.Valid() && shape.Elements() > 0 {
			shape[free] = in.Elements() / shape.Elements()
		} else if shape.Valid() {
			shape[free] = countElementsIgnoringZeros(in.Shape) / countElementsIgnoringZeros(shape)
		}
	}
	if !shape.Valid() || shape.Elements() != in.Elements() {
		return nil, schema.Invalidf("tensor %q of shape %v cannot take the shape %v", in.Name, in.Shape, expectedShape)
	}
	return prepareSameElements(n, shape)
}

func countElementsIgnoringZeros(shape schema.Shape) int {
	count := 1
	for _, d := range shape {
		count *= max(d, 1)
	}
	return count
}

// readNewShape returns the requested shape, in which -1 is the inferred dimension.
func readNewShape(n *Node) (schema.Shape, error) {
	t := n.Inputs[1]
	if t != nil && t.Rank() == 1 && (Int32 | Int64).Has(t.Type) {
		return n.Ints(1)
	}
	shape := Options[schema.ReshapeOptions](n).NewShape
	switch {
	case len(shape) == 1 && shape[0] == 0 && n.Inputs[0].Elements() == 1: // How early converters wrote a scalar.
		return nil, nil
	case len(shape) == 0 && n.Inputs[0].Elements() != 1: // TFLite Micro goes by the output's declared shape.
		return n.Outputs[0].Shape, nil
	}
	return shape, nil
}

func prepareSqueeze(n *Node) (Eval, error) {
	in, axes := n.Inputs[0], Options[schema.SqueezeOptions](n).SqueezeDims
	listed := make([]bool, in.Rank())
	for _, given := range axes {
		axis, err := in.Axis(given)
		if err != nil {
			return nil, err
		}
		if in.Shape[axis] != 1 {
			return nil, schema.Invalidf("axis %d of tensor %q of shape %v is not of size 1", given, in.Name, in.Shape)
		}
		listed[axis] = true
	}
	var shape schema.Shape
	for i, d := range in.Shape {
		if d != 1 || len(axes) > 0 && !listed[i] {
			shape = append(shape, d)
		}
	}
	return prepareSameElements(n, shape)
}

func prepareExpandDims(n *Node) (Eval, error) {
	axis, err := n.readScalarInt(1)
	if err != nil {
		return nil, err
	}
	shape, _, err := insertAxis(n.Inputs[0], axis, 1)
	if err != nil {
		return nil, err
	}
	return prepareSameElements(n, shape)
}

// insertAxis returns t's shape with one more dimension, and that dimension's index. axis may count from the end.
func insertAxis(t *Tensor, axis, size int) (schema.Shape, int, error) {
	if axis < -t.Rank()-1 || axis > t.Rank() {
		return nil, 0, schema.Invalidf("tensor %q of shape %v cannot get a new axis at %d", t.Name, t.Shape, axis)
	}
	if axis < 0 {
		axis += t.Rank() + 1
	}
	return slices.Insert(slices.Clone(t.Shape), axis, size), axis, nil
}

func prepareBitcast(n *Node) (Eval, error) {
	in, out := n.Inputs[0], n.Outputs[0]
	if err := out.WantType(Copyable); err != nil {
		return nil, err
	}
	shape, from, to := slices.Clone(in.Shape), in.Type.Size(), out.Type.Size()
	if from > to {
		shape = append(shape, from/to)
	} else if from < to {
		if in.Rank() == 0 || shape[in.Rank()-1] != to/from {
			return nil, schema.Invalidf("%v tensor %q has the shape %v, but its last dimension must be %d to make %v",
				in.Type, in.Name, in.Shape, to/from, out.Type)
		}
		shape = shape[:in.Rank()-1]
	}
	// A view would keep only the input's alignment.
	if from >= to {
		n.Traits.Views = []View{{}}
	}
	return newInputCopyEval(n, 0), n.SetShape(0, shape)
}

// prepareSameElements prepares an operator whose output is input 0 under another shape.
func prepareSameElements(n *Node, shape schema.Shape) (Eval, error) {
	if err := checkSameType(n.Inputs[0], n.Outputs[0]); err != nil {
		return nil, err
	}
	n.Traits.Views = []View{{}}
	return newInputCopyEval(n, 0), n.SetShape(0, shape)
}

func newInputCopyEval(n *Node, input int) Eval {
	kernels := strided.Select(n.ISA)
	return func(f *Frame) error {
		kernels.Copy(f.Out[0], f.In[input])
		return nil
	}
}
