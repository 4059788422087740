package ops

import (
	"cmp"
	"encoding/binary"
	"slices"

	"github.com/tflrun/tflrun/schema"
)

// StringHandle is an element of a string tensor. Runtime.ReadString returns its bytes, and the zero value is the empty string.
// Equal strings may have different handles.
type StringHandle uint64

// readElement returns the bytes of element index of an input of type t: its string, or its encoding.
func readElement(f *Frame, input int, t schema.Type, index int) []byte {
	if t == schema.String {
		return f.Runtime.ReadString(In[StringHandle](f, input)[index])
	}
	return f.In[input][index*t.Size():][:t.Size()]
}

// packStrings returns count strings in the layout of a string constant: their count, the offset of each and of the end, and
// their bytes. The result is valid during this invocation.
func packStrings(f *Frame, count int, getString func(index int) []byte) ([]byte, error) {
	headerBytes := 4 * (int64(count) + 2)
	size := headerBytes
	for i := range count {
		size += int64(len(getString(i)))
	}
	_, packed, err := f.Runtime.NewString(size)
	if err != nil {
		return nil, err
	}
	offset := int(headerBytes)
	binary.LittleEndian.PutUint32(packed, uint32(count))
	binary.LittleEndian.PutUint32(packed[4:], uint32(offset))
	for i := range count {
		offset += copy(packed[offset:], getString(i))
		binary.LittleEndian.PutUint32(packed[4*(i+2):], uint32(offset))
	}
	return packed, nil
}

// getPackedString returns a string of the result of packStrings.
func getPackedString(packed []byte, index int) []byte {
	return packed[binary.LittleEndian.Uint32(packed[4*(index+1):]):binary.LittleEndian.Uint32(packed[4*(index+2):])]
}

// computeBroadcastStrides returns the stride in t of each axis of the shape that t is broadcast to.
func computeBroadcastStrides(t *Tensor, rank int) []int {
	strides := computeStrides(t.Shape)
	for axis, size := range t.Shape {
		if size == 1 {
			strides[axis] = 0
		}
	}
	return slices.Concat(make([]int, rank-t.Rank()), strides)
}

// prepareStringEquality prepares EQUAL or NOT_EQUAL.
func prepareStringEquality(n *Node) (Eval, error) {
	shape, err := computeBroadcastShape(n.Inputs)
	if err := cmp.Or(err, n.SetShape(0, shape)); err != nil {
		return nil, err
	}
	leftStrides, rightStrides := computeBroadcastStrides(n.Inputs[0], len(shape)), computeBroadcastStrides(n.Inputs[1], len(shape))
	resultIfEqual := n.Op.Code == schema.OpEqual
	return Parallel(shape.Elements(), 100, func(f *Frame, _, begin, end int) {
		for i := begin; i < end; i++ {
			left := readElement(f, 0, schema.String, computeStridedOffset(i, shape, leftStrides))
			right := readElement(f, 1, schema.String, computeStridedOffset(i, shape, rightStrides))
			Out[bool](f, 0)[i] = (string(left) == string(right)) == resultIfEqual
		}
	}), nil
}
