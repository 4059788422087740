package ops

import (
	"slices"

	"github.com/tflrun/tflrun/pal/simd/strided"
	"github.com/tflrun/tflrun/schema"
)

// DynamicUpdateSlice overwrites a region of a tensor, at a position that is clamped so that the region fits.
var DynamicUpdateSlice = &Operator{
	Code: schema.OpDynamicUpdateSlice, Inputs: 3, Outputs: 1, Types: movableTypes,
	Quantization: QuantizationRule{Scales: InputsTakeOutputScale, Operands: []int{0, 1}},
	Prepare:      prepareDynamicUpdateSlice,
}

// MatrixDiag makes diagonal matrices of vectors.
var MatrixDiag = &Operator{Code: schema.OpMatrixDiag, Inputs: 1, Outputs: 1, Types: Copyable, Prepare: prepareMatrixDiag}

// MatrixSetDiag overwrites the diagonals of matrices.
var MatrixSetDiag = &Operator{
	Code: schema.OpMatrixSetDiag, Inputs: 2, Outputs: 1, Types: Copyable, Prepare: prepareMatrixSetDiag,
}

// prepareUpdate prepares an operator whose output is input 0, with some elements of input 1 written over it by update.
func prepareUpdate(n *Node, update Eval) (Eval, error) {
	if err := checkSameType(n.Inputs[0], n.Inputs[1]); err != nil {
		return nil, err
	}
	n.Traits.InPlace = []int{0}
	kernels, isPartialUpdate := strided.Select(n.ISA), n.Inputs[1].Elements() < n.Inputs[0].Elements()
	return finishDataMovement(n, 0, n.Inputs[0].Shape, func(f *Frame) error {
		if isPartialUpdate && &f.Out[0][0] != &f.In[0][0] {
			kernels.Copy(f.Out[0], f.In[0])
		}
		return update(f)
	})
}

func prepareDynamicUpdateSlice(n *Node) (Eval, error) {
	operand, updateTensor := n.Inputs[0], n.Inputs[1]
	if err := updateTensor.CheckRank(operand.Rank()); err != nil {
		return nil, err
	}
	if err := n.Inputs[2].checkElementCount(operand.Rank()); err != nil {
		return nil, err
	}
	maxStart := make([]int, operand.Rank())
	for i := range maxStart {
		maxStart[i] = operand.Shape[i] - updateTensor.Shape[i]
		if maxStart[i] < 0 {
			return nil, schema.Invalidf("tensor %q of shape %v does not fit in %q of shape %v", updateTensor.Name, updateTensor.Shape, operand.Name, operand.Shape)
		}
	}
	start, err := n.prepareIndexInput(2)
	if err != nil {
		return nil, err
	}
	copier, shape, size := newCopier(n, buildRegionAxes(updateTensor.Shape, operand.Shape, updateTensor.Shape)...), operand.Shape, getUnpackedElementSize(operand)
	return prepareUpdate(n, func(f *Frame) error {
		offset := 0
		for i, index := range start.read(f) {
			offset = offset*shape[i] + min(max(index, 0), maxStart[i])
		}
		if len(f.In[1]) > 0 {
			copier.Run(f.Out[0], offset*size, f.In[1], 0)
		}
		return nil
	})
}

// newDiagonalCopier returns the copy of vectors to the diagonals of the matrices in the last two dimensions of shape.
func newDiagonalCopier(n *Node, shape schema.Shape) *strided.Copier {
	rows, columns := shape[len(shape)-2], shape[len(shape)-1]
	return newCopier(n,
		strided.Axis{Count: shape[:len(shape)-2].Elements(), DstStride: rows * columns, SrcStride: min(rows, columns)},
		strided.Axis{Count: min(rows, columns), DstStride: columns + 1, SrcStride: 1})
}

func prepareMatrixDiag(n *Node) (Eval, error) {
	in := n.Inputs[0]
	last, err := in.Axis(-1)
	if err != nil {
		return nil, err
	}
	shape := append(slices.Clone(in.Shape), in.Shape[last])
	if err := n.SetShape(0, shape); err != nil {
		return nil, err
	}
	copier := newDiagonalCopier(n, shape)
	return func(f *Frame) error {
		clear(f.Out[0])
		copier.Run(f.Out[0], 0, f.In[0], 0)
		return nil
	}, checkSameType(in, n.Outputs[0])
}

func prepareMatrixSetDiag(n *Node) (Eval, error) {
	in := n.Inputs[0]
	rows, err := in.Axis(-2)
	if err != nil {
		return nil, err
	}
	if err := n.Inputs[1].checkElementCount(in.Shape[:rows].Elements() * min(in.Shape[rows], in.Shape[rows+1])); err != nil {
		return nil, err
	}
	copier := newDiagonalCopier(n, in.Shape)
	return prepareUpdate(n, func(f *Frame) error {
		copier.Run(f.Out[0], 0, f.In[1], 0)
		return nil
	})
}
