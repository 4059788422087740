// Package layout describes where the elements of a strided view are stored, and composes such descriptions.
package layout

import (
	"cmp"
	"slices"

	"github.com/tflrun/tflrun/schema"
)

// Axis is Count positions that are Stride elements apart. Stride is 0 for a broadcast, and never negative.
type Axis struct {
	Count, Stride int
}

// Layout maps the row-major index of each element of a view to the element's offset in the viewed tensor. It does not
// depend on the view's shape, so a RESHAPE keeps it.
type Layout struct {
	offset int
	// axes are the fewest that describe the mapping, the outermost first.
	axes []Axis
}

// New returns the layout that starts at offset and iterates over axes, the outermost first. Counts must be positive.
func New(offset int, axes ...Axis) Layout {
	l := Layout{offset: offset}
	for _, a := range axes {
		last := len(l.axes) - 1
		switch {
		case a.Count == 1:
		case last >= 0 && l.axes[last].Stride == a.Count*a.Stride:
			l.axes[last] = Axis{l.axes[last].Count * a.Count, a.Stride}
		default:
			l.axes = append(l.axes, a)
		}
	}
	return l
}

// NewDense returns the layout of elementCount contiguous elements.
func NewDense(elementCount int) Layout { return New(0, Axis{elementCount, 1}) }

// NewBroadcast returns the layout of a dense tensor of the shape from, broadcast to the shape to. Each position of those
// shapes holds a block with the given axes, or one element if there are none.
func NewBroadcast(from, to schema.Shape, block ...Axis) Layout {
	axes := make([]Axis, len(to))
	stride := New(0, block...).ElementCount()
	for fromEnd := 1; fromEnd <= len(to); fromEnd++ {
		a := &axes[len(to)-fromEnd]
		a.Count = to[len(to)-fromEnd]
		if fromEnd <= len(from) && from[len(from)-fromEnd] != 1 {
			a.Stride = stride
			stride *= a.Count
		}
	}
	return New(0, append(axes, block...)...)
}

// ElementCount returns the number of elements of the view.
func (l Layout) ElementCount() int {
	count := 1
	for _, a := range l.axes {
		count *= a.Count
	}
	return count
}

// IsDense reports whether the layout maps each index to itself.
func (l Layout) IsDense() bool {
	return l.offset == 0 && (len(l.axes) == 0 || len(l.axes) == 1 && l.axes[0].Stride == 1)
}

// InnerAxis returns the innermost axis: within each aligned run of Count indices, offsets are Stride apart.
func (l Layout) InnerAxis() Axis {
	if len(l.axes) == 0 {
		return Axis{Count: 1}
	}
	return l.axes[len(l.axes)-1]
}

// Locate returns the offset of the element with the given index.
func (l Layout) Locate(index int) int {
	offset := l.offset
	for i := len(l.axes) - 1; i > 0; i-- {
		offset += index % l.axes[i].Count * l.axes[i].Stride
		index /= l.axes[i].Count
	}
	if len(l.axes) > 0 {
		offset += index * l.axes[0].Stride
	}
	return offset
}

// SplitRows divides the view into rows of width elements. It returns the layout of the first element of each row, and the
// stride within a row. It fails unless that stride is uniform.
func (l Layout) SplitRows(width int) (rows Layout, columnStride int, ok bool) {
	inner := l.InnerAxis()
	switch {
	case width == 1:
		return l, 0, true
	case inner.Count%width != 0:
		return Layout{}, 0, false
	}
	axes := slices.Clone(l.axes)
	axes[len(axes)-1] = Axis{inner.Count / width, inner.Stride * width}
	return New(l.offset, axes...), inner.Stride, true
}

// RemoveBroadcasts returns the layout without its axes of stride 0, and the mapping from the indices of l to its indices.
func (l Layout) RemoveBroadcasts() (distinct, indices Layout) {
	numbered, stride := slices.Clone(l.axes), 1
	for i, a := range slices.Backward(l.axes) {
		if a.Stride != 0 {
			numbered[i].Stride = stride
			stride *= a.Count
		}
	}
	isBroadcast := func(a Axis) bool { return a.Stride == 0 }
	return New(l.offset, slices.DeleteFunc(slices.Clone(l.axes), isBroadcast)...), New(0, numbered...)
}

// Invert returns the layout that maps each offset to its index. It fails unless l is a permutation.
func (l Layout) Invert() (Layout, bool) {
	type indexedAxis struct {
		Axis
		indexStride int
	}
	sorted, indexStride := make([]indexedAxis, len(l.axes)), 1
	for i, a := range slices.Backward(l.axes) {
		sorted[i] = indexedAxis{a, indexStride}
		indexStride *= a.Count
	}
	slices.SortFunc(sorted, func(a, b indexedAxis) int { return cmp.Compare(b.Stride, a.Stride) })
	inverse, denseStride := make([]Axis, len(sorted)), 1
	for i, a := range slices.Backward(sorted) {
		if a.Stride != denseStride {
			return Layout{}, false
		}
		inverse[i] = Axis{a.Count, a.indexStride}
		denseStride *= a.Count
	}
	return New(0, inverse...), l.offset == 0
}

// Compose returns the layout that maps each index to view.Locate(l.Locate(index)). It fails if the axes of l do not
// align with those of view.
func (l Layout) Compose(view Layout) (Layout, bool) {
	// An index of view is a mixed-radix number with a digit for each axis. The composition is linear if no digit carries.
	maxDigits := make([]int, len(view.axes))
	remainder := l.offset
	for i, a := range slices.Backward(view.axes) {
		maxDigits[i] = remainder % a.Count
		remainder /= a.Count
	}
	var axes []Axis // the innermost first
	for _, a := range slices.Backward(l.axes) {
		if a.Stride == 0 {
			axes = append(axes, a)
			continue
		}
		for i := len(view.axes) - 1; i >= 0 && a.Count > 1; i-- {
			digit := view.axes[i]
			if a.Stride%digit.Count == 0 {
				a.Stride /= digit.Count
				continue
			}
			count := a.Count
			if (count-1)*a.Stride >= digit.Count {
				count = digit.Count / a.Stride
				if digit.Count%a.Stride != 0 || a.Count%count != 0 {
					return Layout{}, false
				}
			}
			maxDigits[i] += (count - 1) * a.Stride
			if maxDigits[i] >= digit.Count {
				return Layout{}, false
			}
			axes = append(axes, Axis{count, a.Stride * digit.Stride})
			a = Axis{a.Count / count, 1}
		}
	}
	slices.Reverse(axes)
	return New(view.Locate(l.offset), axes...), true
}
