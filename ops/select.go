package ops

import (
	"cmp"
	"slices"

	"github.com/tflrun/tflrun/pal/simd/elementwise"
	"github.com/tflrun/tflrun/pal/simd/strided"
	"github.com/tflrun/tflrun/schema"
)

// Select chooses between two tensors of one shape: per element, along the first axis, or by a scalar condition.
var Select = &Operator{
	Code: schema.OpSelect, Inputs: 3, Outputs: 1, Types: Copyable, TypedInput: 1,
	Quantization: QuantizationRule{Scales: InputsTakeOutputScale, Operands: []int{1, 2}}, Prepare: prepareSelect,
}

// SelectV2 chooses between two tensors, broadcasting them and the condition.
var SelectV2 = &Operator{
	Code: schema.OpSelectV2, Inputs: 3, Outputs: 1, Types: Copyable, TypedInput: 1,
	Quantization: QuantizationRule{Scales: InputsTakeOutputScale, Operands: []int{1, 2}}, Prepare: prepareSelect,
}

func prepareSelect(n *Node) (Eval, error) {
	condition, a, b, out := n.Inputs[0], n.Inputs[1], n.Inputs[2], n.Outputs[0]
	if err := condition.WantType(Bool); err != nil {
		return nil, err
	}
	if err := checkSameType(a, b, out); err != nil {
		return nil, err
	}
	m := elementwise.Select(n.ISA).NewSelect(a.Type.Size())
	if condition.Elements() == 1 && a.Elements() == 1 && b.Elements() == 1 && out.Elements() == 1 {
		// TFLite lets the file choose the rank of a single value.
		return newBroadcastEval(n, m, nil, elementwise.Operand{}, elementwise.Operand{}, elementwise.Operand{}), nil
	}
	if n.Op.Code == schema.OpSelectV2 && condition.Elements() == 1 {
		return prepareScalarSelect(n)
	} else if n.Op.Code == schema.OpSelectV2 {
		eval, err := newElementwiseEval(n, m)
		n.setRowFunctionKind(selectionRows)
		return eval, err
	}
	leading := a.Shape[:min(condition.Rank(), a.Rank())]
	if !slices.Equal(a.Shape, b.Shape) || !slices.Equal(condition.Shape, leading) || len(leading) > 1 && len(leading) < a.Rank() {
		return nil, schema.Invalidf("a condition of shape %v cannot choose between the shapes %v and %v", condition.Shape, a.Shape, b.Shape)
	}
	out.Shape, n.Traits.InPlace = a.Shape, []int{1, 2}
	if len(leading) == a.Rank() {
		n.declareElementwiseRows(m, len(n.Inputs))
		n.setRowFunctionKind(selectionRows)
	}
	values := elementwise.Operand{Shape: schema.Shape{condition.Elements(), a.Shape[len(leading):].Elements()}}
	const minCopiedRowBytes = 128
	kernels, row := strided.Select(n.ISA), a.Type.Bytes(values.Shape[1])
	if row >= minCopiedRowBytes {
		return Parallel(condition.Elements(), float64(row)/copyBytesPerCycle, func(f *Frame, _, begin, end int) {
			for i := begin; i < end; i++ {
				kernels.Copy(f.Out[0][i*row:], f.In[2-min(f.In[0][i], 1)][i*row:][:row])
			}
		}), nil
	}
	return newBroadcastEval(n, m, values.Shape, elementwise.Operand{Shape: schema.Shape{condition.Elements(), 1}}, values, values), nil
}

// prepareScalarSelect copies one of the two tensors, broadcast to the output.
func prepareScalarSelect(n *Node) (Eval, error) {
	shape, err := computeBroadcastShape(n.Inputs)
	if err := cmp.Or(err, n.SetShape(0, shape)); err != nil {
		return nil, err
	}
	var copies [2]Eval
	for i, t := range n.Inputs[1:] {
		region := copyRegion{input: 1 + i, axes: buildBroadcastAxes(t.Shape, shape)}
		copies[i] = newCopyEval(n, []byteRegion{region.convertToBytes(t.Type.Size())})
		if t.Elements() == shape.Elements() {
			n.Traits.InPlace = append(n.Traits.InPlace, 1+i)
		}
	}
	return func(f *Frame) error { return copies[1-min(f.In[0][0], 1)](f) }, nil
}
