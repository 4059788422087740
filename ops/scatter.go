package ops

import (
	"cmp"
	"slices"

	"github.com/tflrun/tflrun/pal/simd/strided"
	"github.com/tflrun/tflrun/pal/simd/vector"
	"github.com/tflrun/tflrun/schema"
)

// ScatterND adds slices to a tensor of zeros, at their coordinates in its leading dimensions.
var ScatterND = &Operator{
	Code: schema.OpScatterND, Inputs: 3, Outputs: 1, Types: Float32 | Int8 | Uint8 | Int32 | Int64 | Bool, TypedInput: 1,
	Prepare: prepareScatterND,
}

// SparseToDense writes values at their coordinates in a tensor that is full of a default value.
var SparseToDense = &Operator{
	Code: schema.OpSparseToDense, Inputs: 4, Outputs: 1, Types: Copyable, TypedInput: 2,
	Notes:   "indices in any order; the last of equal ones wins",
	Prepare: prepareSparseToDense,
}

// OneHot adds an axis along which each index selects one position. An index that is out of range selects none.
var OneHot = &Operator{Code: schema.OpOneHot, Inputs: 4, Outputs: 1, Types: Copyable, TypedInput: 2, Prepare: prepareOneHot}

func prepareScatterND(n *Node) (Eval, error) {
	shape, err := n.readShape(2)
	if err != nil {
		return nil, err
	}
	indexShape, grid, sliceShape, err := splitByCoordinates(shape, n.Inputs[0])
	if err != nil {
		return nil, err
	}
	updates := n.Inputs[1]
	expectedShape := slices.Concat(indexShape, sliceShape)
	if !slices.Equal(updates.Shape, expectedShape) {
		return nil, schema.Invalidf("tensor %q has the shape %v, but needs %v", updates.Name, updates.Shape, expectedShape)
	}
	runBytes := updates.Type.Bytes(sliceShape.Elements())
	s, err := n.prepareSliceOffsets(0, indexShape.Elements(), grid, runBytes)
	if err != nil {
		return nil, err
	}
	accumulate := vector.Select(n.ISA).SelectScatterAdd(updates.Type)
	return finishDataMovement(n, 1, shape, sequenceEvals(s.compute, func(f *Frame) error {
		clear(f.Out[0])
		accumulate(f.Out[0], f.In[1], s.offsets.get(f), runBytes)
		return nil
	}))
}

// prepareFillAndScatter fills the output with input 3, then writes the next element of input 2, or its only one, at each
// offset of s that is not negative.
func prepareFillAndScatter(n *Node, shape schema.Shape, s sliceOffsets) (Eval, error) {
	fill, err := prepareFillFromInput(n, shape, 3)
	if err != nil {
		return nil, err
	}
	n.Traits.Views = nil
	values := n.Inputs[2]
	size, scatter := values.Type.Size(), strided.SelectScatter(values.Type.Size())
	if values.Elements() == 1 {
		size = 0
	}
	return sequenceEvals(s.compute, fill, func(f *Frame) error {
		scatter(f.Out[0], f.In[2], s.offsets.get(f), size)
		return nil
	}), checkSameType(values, n.Outputs[0])
}

func prepareSparseToDense(n *Node) (Eval, error) {
	indices, values := n.Inputs[0], n.Inputs[2]
	shape, err := n.readShape(1)
	if err != nil {
		return nil, err
	}
	count, width := indices.Elements(), 1
	if indices.Rank() == 2 {
		count, width = indices.Shape[0], indices.Shape[1]
	}
	if indices.Rank() > 2 || width != len(shape) {
		return nil, schema.Invalidf("tensor %q of shape %v does not hold coordinates in the shape %v", indices.Name, indices.Shape, shape)
	}
	if values.Rank() > 0 {
		if err := values.checkElementCount(count); err != nil {
			return nil, err
		}
	}
	s, err := n.prepareSliceOffsets(0, count, shape, values.Type.Size())
	if err != nil {
		return nil, err
	}
	return prepareFillAndScatter(n, shape, s)
}

func prepareOneHot(n *Node) (Eval, error) {
	if err := n.Inputs[2].checkSingleElement(); err != nil {
		return nil, err
	}
	depth, err := n.readScalarInt(1)
	if err != nil {
		return nil, err
	}
	shape, axis, err := insertAxis(n.Inputs[0], Options[schema.OneHotOptions](n).Axis, depth)
	if err != nil {
		return nil, err
	}
	indices, on := n.Inputs[0], n.Inputs[2]
	fill, err := prepareFillFromInput(n, shape, 3)
	if err := cmp.Or(err, indices.WantType(indexTypes), checkSameType(on, n.Outputs[0])); err != nil {
		return nil, err
	}
	selectKernel := map[schema.Type]func(size int) oneHotKernel{
		schema.Int16: selectOneHotKernel[int16], schema.Int32: selectOneHotKernel[int32], schema.Int64: selectOneHotKernel[int64],
	}[indices.Type]
	n.Traits.Views = nil
	kernel, inner := selectKernel(on.Type.Size()), shape[axis+1:].Elements()
	return sequenceEvals(fill, func(f *Frame) error {
		kernel(f, depth, inner)
		return nil
	}), nil
}

// oneHotKernel writes the value of input 2 at the positions that input 0 names, along an axis of the given depth.
type oneHotKernel func(f *Frame, depth, inner int)

func selectOneHotKernel[I int16 | int32 | int64](size int) oneHotKernel {
	return map[int]oneHotKernel{
		1: writeOneHot[I, int8], 2: writeOneHot[I, int16], 4: writeOneHot[I, int32], 8: writeOneHot[I, int64],
	}[size]
}

func writeOneHot[I int16 | int32 | int64, T schema.Element](f *Frame, depth, inner int) {
	out, on, indices := Out[T](f, 0), In[T](f, 2)[0], In[I](f, 0)
	if inner == 1 {
		for i, index := range indices {
			if uint64(index) < uint64(depth) {
				out[i*depth+int(index)] = on
			}
		}
		return
	}
	for first, at := 0, 0; first < len(indices); first, at = first+inner, at+depth*inner {
		for i, index := range indices[first : first+inner] {
			if uint64(index) < uint64(depth) {
				out[at+i+int(index)*inner] = on
			}
		}
	}
}
