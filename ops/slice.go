package ops

import (
	"fmt"
	"math/bits"
	"slices"

	"github.com/tflrun/tflrun/pal/simd/strided"
	"github.com/tflrun/tflrun/schema"
)

// Slice extracts a rectangular region of a tensor.
var Slice = &Operator{
	Code: schema.OpSlice, Inputs: 3, Outputs: 1, Types: movableTypes | String,
	Quantization: QuantizationRule{Scales: OutputTakesInputScale, Operands: []int{0}},
	Prepare:      prepareSlice,
}

// StridedSlice indexes a tensor as NumPy does.
var StridedSlice = &Operator{
	Code: schema.OpStridedSlice, Inputs: 4, Outputs: 1, Types: Copyable | String,
	Quantization: QuantizationRule{Scales: OutputTakesInputScale, Operands: []int{0}},
	Prepare:      prepareStridedSlice,
}

// sliceAxis is the range of a slice along one dimension of its input: count positions, stride apart.
type sliceAxis struct {
	size, count, stride int
	// entry says which value of the begin input gives the first position. Without one, the slice starts at an edge.
	entry int
	// fromEnd lets that value be negative, and clamped moves it into range.
	fromEnd, clamped bool
}

const noSliceEntry = -1

func newFullSliceAxis(size int) sliceAxis {
	return sliceAxis{size: size, count: size, stride: 1, entry: noSliceEntry}
}

// resolveIndex converts a begin or end value to a position, which may be one beyond the edge in the direction of stride.
func (a *sliceAxis) resolveIndex(value int) int {
	if a.fromEnd && value < 0 {
		value += a.size
	}
	switch {
	case !a.clamped:
		return value
	case a.stride > 0:
		return min(max(value, 0), a.size)
	}
	return min(max(value, -1), a.size-1)
}

func (a *sliceAxis) findFirstIndex(begin []int) int {
	switch {
	case a.entry != noSliceEntry:
		return a.resolveIndex(begin[a.entry])
	case a.stride > 0:
		return 0
	}
	return a.size - 1
}

// computeSliceOffset returns the flat index of a slice's first element, or an error if the slice is out of bounds.
func computeSliceOffset(axes []sliceAxis, begin []int) (int, error) {
	offset := 0
	for i := range axes {
		a := &axes[i]
		first := a.findFirstIndex(begin)
		last := int64(first) + int64(a.count-1)*int64(a.stride)
		if a.count > 0 && (uint(first) >= uint(a.size) || uint64(last) >= uint64(a.size)) || first < -1 || first > a.size {
			return 0, fmt.Errorf("%d elements from index %d on are out of range for axis %d of size %d", a.count, first, i, a.size)
		}
		offset = offset*a.size + first
	}
	return offset, nil
}

// prepareSlicing copies a slice of input 0. begin holds the values of input 1, or is nil if only Eval can know them.
func prepareSlicing(n *Node, shape schema.Shape, slice []sliceAxis, begin []int) (Eval, error) {
	in := n.Inputs[0]
	axes := make([]strided.Axis, len(slice))
	for i, stride := range computeStrides(in.Shape) {
		axes[i] = strided.Axis{Count: slice[i].count, SrcStride: slice[i].stride * stride}
		if slice[i].count > slice[i].size {
			return nil, schema.Invalidf("tensor %q of shape %v is too small for a slice of shape %v", in.Name, in.Shape, shape)
		}
	}
	if begin != nil {
		offset, err := computeSliceOffset(slice, begin)
		if err != nil {
			return nil, schema.Invalidf("%v", err)
		}
		return prepareCopy(n, shape, offset, withContiguousDst(axes...))
	}
	x, err := n.prepareIndexInput(1)
	if err != nil {
		return nil, err
	}
	copier, size, empty := newCopier(n, withContiguousDst(axes...)...), getUnpackedElementSize(in), slices.Contains(shape, 0)
	return finishDataMovement(n, 0, shape, func(f *Frame) error {
		offset, err := computeSliceOffset(slice, x.read(f))
		if err == nil && !empty {
			copier.Run(f.Out[0], 0, f.In[0], offset*size)
		}
		return err
	})
}

func prepareSlice(n *Node) (Eval, error) {
	in := n.Inputs[0]
	shape, err := n.readInts(2, in.Rank())
	if err != nil {
		return nil, err
	}
	begin, err := n.readIntsIfNeeded(1, in.Rank(), slices.Contains(shape, -1))
	if err != nil {
		return nil, err
	}
	slice := make([]sliceAxis, in.Rank())
	for i, size := range in.Shape {
		if shape[i] == -1 {
			shape[i] = size - min(max(begin[i], 0), size)
		}
		if shape[i] < 0 {
			return nil, schema.Invalidf("tensor %q holds the negative size %d", n.Inputs[2].Name, shape[i])
		}
		slice[i] = sliceAxis{size: size, count: shape[i], stride: 1, entry: i}
	}
	return prepareSlicing(n, shape, slice, begin)
}

// sliceSpec holds the operands of STRIDED_SLICE. Each mask has a bit for each entry of begin, end and strides.
type sliceSpec struct {
	begin, end, strides                                       []int
	ellipsis, newAxis, shrink, beginMask, endMask, offsetMask uint32
}

func readSliceSpec(n *Node) (*sliceSpec, error) {
	const maxEntryCount = 32
	entries := n.Inputs[3].Elements()
	if entries > maxEntryCount {
		return nil, schema.Invalidf("the strides tensor has %d values, but the masks allow only %d", entries, maxEntryCount)
	}
	o, all := Options[schema.StridedSliceOptions](n), uint32(1<<entries-1)
	s := &sliceSpec{ellipsis: uint32(o.EllipsisMask) & all, beginMask: uint32(o.BeginMask), endMask: uint32(o.EndMask)}
	s.newAxis = uint32(o.NewAxisMask) & all &^ s.ellipsis
	s.shrink = uint32(o.ShrinkAxisMask) & all &^ s.ellipsis &^ s.newAxis
	ranges := all &^ (s.ellipsis | s.newAxis | s.shrink)
	if o.Offset {
		s.offsetMask = ranges &^ s.endMask
	}
	var err error
	if s.strides, err = n.Ints(3); err != nil {
		return nil, err
	}
	if s.begin, err = n.readIntsIfNeeded(1, entries, ranges&^s.beginMask&^s.offsetMask != 0); err != nil {
		return nil, err
	}
	s.end, err = n.readIntsIfNeeded(2, entries, ranges&^s.endMask != 0)
	return s, err
}

// resolveAxis returns the range that an entry, which is an index or a range, selects from a dimension.
func (s *sliceSpec) resolveAxis(entry, size int) (sliceAxis, error) {
	bit := uint32(1) << entry
	a := sliceAxis{size: size, count: 1, stride: s.strides[entry], entry: entry, fromEnd: true, clamped: s.shrink&bit == 0}
	if s.beginMask&bit != 0 {
		a.entry = noSliceEntry
	}
	var distance int64
	switch {
	case a.stride == 0:
		return a, schema.Invalidf("stride %d is zero", entry)
	case s.shrink&bit != 0:
		return a, nil
	case s.offsetMask&bit != 0:
		distance = int64(s.end[entry])
	case s.endMask&bit == 0:
		distance = int64(a.resolveIndex(s.end[entry]) - a.findFirstIndex(s.begin))
	case a.stride > 0:
		distance = int64(size - a.findFirstIndex(s.begin))
	default:
		distance = int64(-1 - a.findFirstIndex(s.begin))
	}
	absoluteStride := int64(a.stride)
	if absoluteStride < 0 {
		absoluteStride, distance = -absoluteStride, -distance
	}
	a.count = int(min(max(distance+absoluteStride-1, 0)/absoluteStride, int64(size)+1))
	return a, nil
}

func prepareStridedSlice(n *Node) (Eval, error) {
	s, err := readSliceSpec(n)
	if err != nil {
		return nil, err
	}
	in := n.Inputs[0]
	implicitAxisCount := in.Rank() - len(s.strides) + bits.OnesCount32(s.ellipsis|s.newAxis)
	if implicitAxisCount < 0 || bits.OnesCount32(s.ellipsis) > 1 {
		return nil, schema.Invalidf("the slice has too many indices or ellipses for tensor %q of shape %v", in.Name, in.Shape)
	}
	var slice []sliceAxis
	var shape schema.Shape
	appendImplicitAxes := func() {
		for ; implicitAxisCount > 0; implicitAxisCount-- {
			size := in.Shape[len(slice)]
			slice, shape = append(slice, newFullSliceAxis(size)), append(shape, size)
		}
	}
	for entry := range s.strides {
		bit := uint32(1) << entry
		switch {
		case s.ellipsis&bit != 0:
			appendImplicitAxes()
		case s.newAxis&bit != 0:
			shape = append(shape, 1)
		default:
			a, err := s.resolveAxis(entry, in.Shape[len(slice)])
			if err != nil {
				return nil, err
			}
			slice = append(slice, a)
			if s.shrink&bit == 0 {
				shape = append(shape, a.count)
			}
		}
	}
	appendImplicitAxes()
	return prepareSlicing(n, shape, slice, s.begin)
}
