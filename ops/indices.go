package ops

import (
	"fmt"
	"math"

	"github.com/tflrun/tflrun/schema"
)

// indexTypes holds the types of indices that are read during Eval.
const indexTypes = Int16 | Int32 | Int64

// prepareIndexInput is an input of integers that select data but no shape, and so are read and checked during Eval.
type indexInput struct {
	input  int
	name   string
	values intScratch
	widen  func(dst []int, src []byte)
}

func (n *Node) prepareIndexInput(input int) (*indexInput, error) {
	t := n.Inputs[input]
	x := &indexInput{input, t.Name, n.reserveIntScratch(t.Elements()), widenIndices[int32]}
	if t.Type == schema.Int16 {
		x.widen = widenIndices[int16]
	}
	if t.Type == schema.Int64 {
		x.widen = widenIndices[int64]
	}
	return x, t.WantType(indexTypes)
}

func widenIndices[T int16 | int32 | int64](dst []int, src []byte) {
	for i, v := range schema.View[T](src)[:len(dst)] {
		dst[i] = int(min(max(int64(v), math.MinInt), math.MaxInt))
	}
}

// read returns the values, in memory that the caller may overwrite.
func (x *indexInput) read(f *Frame) []int {
	values := x.values.get(f)
	x.widen(values, f.In[x.input])
	return values
}

// sliceOffsets is a list of the byte offsets of slices, which compute writes to scratch memory during Eval.
type sliceOffsets struct {
	offsets intScratch
	compute Eval
}

// prepareSliceOffsets prepares an input that holds count coordinates into a contiguous grid of slices of cellBytes each.
func (n *Node) prepareSliceOffsets(input, count int, grid schema.Shape, cellBytes int) (sliceOffsets, error) {
	return n.preparePrefixOffsets(input, count, len(grid), grid, cellBytes)
}

// preparePrefixOffsets is prepareSliceOffsets for coordinates with componentCount components, of which grid uses the first.
func (n *Node) preparePrefixOffsets(input, count, componentCount int, grid schema.Shape, cellBytes int) (sliceOffsets, error) {
	t, offsets, locate := n.Inputs[input], n.reserveIntScratch(count), addAxisOffsets[int32]
	switch t.Type {
	case schema.Int16:
		locate = addAxisOffsets[int16]
	case schema.Int64:
		locate = addAxisOffsets[int64]
	}
	strides := computeStrides(grid)
	return sliceOffsets{offsets, func(f *Frame) error {
		found := offsets.get(f)
		clear(found)
		for axis, size := range grid {
			if index, ok := locate(found, f.In[input], axis, componentCount, size, strides[axis]*cellBytes); !ok {
				return fmt.Errorf("tensor %q holds the index %d, which is out of range for a dimension of size %d", t.Name, index, size)
			}
		}
		return nil
	}}, t.WantType(indexTypes)
}

// addAxisOffsets adds the contribution of one axis to each slice's offset. It stops at an index that is out of range.
func addAxisOffsets[T int16 | int32 | int64](offsets []int, coordinates []byte, axis, rank, size, stride int) (index int64, ok bool) {
	indices := schema.View[T](coordinates)
	for i := range offsets {
		index := int64(indices[axis+i*rank])
		if uint64(index) >= uint64(size) {
			return index, false
		}
		offsets[i] += int(index) * stride
	}
	return 0, true
}

// selectIndexWriter returns the function that stores integers in the type of t, which must be int32 or int64.
func selectIndexWriter(t *Tensor) (func(dst []byte, src []int), error) {
	if t.Type == schema.Int64 {
		return narrowIndices[int64], nil
	}
	return narrowIndices[int32], t.WantType(Int32 | Int64)
}

func narrowIndices[T int32 | int64](dst []byte, src []int) {
	out := schema.View[T](dst)
	for i, v := range src {
		out[i] = T(v)
	}
}
