package strided

import (
	"cmp"
	"slices"
	"unsafe"

	"github.com/tflrun/tflrun/internal/memory"
)

// Axis is one dimension of a strided copy: Count positions, DstStride apart in the destination and SrcStride apart in the
// source. DstStride is positive; SrcStride may be zero or negative.
type Axis struct {
	Count, DstStride, SrcStride int
}

// MergeAxes simplifies a copy of runBytes contiguous bytes at every position of axes, whose strides are in bytes. It returns
// the longest contiguous run and the fewest axes that make the same copy, in the destination's order. It reuses the memory
// of axes.
func MergeAxes(runBytes int, axes []Axis) (int, []Axis) {
	if slices.ContainsFunc(axes, func(a Axis) bool { return a.Count == 0 }) {
		return 0, nil
	}
	axes = slices.DeleteFunc(axes, func(a Axis) bool { return a.Count == 1 })
	slices.SortFunc(axes, func(a, b Axis) int { return cmp.Compare(b.DstStride, a.DstStride) })
	merged := axes[:0]
	for _, a := range axes {
		last := len(merged) - 1
		if last >= 0 && merged[last].DstStride == a.Count*a.DstStride && merged[last].SrcStride == a.Count*a.SrcStride {
			merged[last] = Axis{merged[last].Count * a.Count, a.DstStride, a.SrcStride}
		} else {
			merged = append(merged, a)
		}
	}
	last := len(merged) - 1
	if last >= 0 && merged[last].DstStride == runBytes && merged[last].SrcStride == runBytes {
		return runBytes * merged[last].Count, merged[:last]
	}
	return runBytes, merged
}

// grid is the two innermost axes of a Copier.
type grid struct {
	rows, columns Axis
	runBytes      int
}

// gridKernel copies a grid whose first run is at dst and src.
type gridKernel func(dst, src unsafe.Pointer, g grid)

// Copier is a prepared strided copy. It implements slicing, padding, concatenation, transposition, reversal and tiling.
type Copier struct {
	kernels *Kernels
	// kernel is nil for a single run.
	kernel       gridKernel
	grid         grid
	outer        []Axis
	replications []replication
	// DstBytes, srcBytesBefore and srcBytes bound the bytes accessed, relative to the first run.
	DstBytes, srcBytesBefore, srcBytes int
}

// NewCopier prepares a copy of runBytes contiguous bytes at every position of axes, whose strides are in bytes.
func (t *Kernels) NewCopier(runBytes int, axes []Axis) Copier {
	runBytes, axes = MergeAxes(runBytes, slices.Clone(axes))
	m := Copier{kernels: t, DstBytes: runBytes, srcBytes: runBytes}
	if len(axes) == 0 {
		return m
	}
	for _, a := range axes {
		m.DstBytes += (a.Count - 1) * a.DstStride
		m.srcBytes += (a.Count - 1) * max(a.SrcStride, 0)
		m.srcBytesBefore -= (a.Count - 1) * min(a.SrcStride, 0)
	}
	axes, m.replications = t.extractReplications(runBytes, axes)
	m.grid, m.outer = chooseContiguousGrid(runBytes, axes)
	m.kernel = t.selectVectorKernel(m.grid)
	// Within the L1 cache the order does not matter, only the number of calls.
	const cachedBytes, shortRun = 32 << 10, 16
	if len(m.outer) > 0 && m.DstBytes <= cachedBytes && (m.kernel == nil || runBytes >= shortRun) {
		m.grid, m.outer = chooseLargestGrid(runBytes, axes)
		m.kernel = t.selectVectorKernel(m.grid)
	}
	if m.kernel == nil {
		m.kernel = t.selectScalarKernel(&m.grid)
	}
	return m
}

// chooseContiguousGrid pairs the axes along which each side is contiguous, which uses every cache line in full.
func chooseContiguousGrid(runBytes int, axes []Axis) (g grid, outer []Axis) {
	last := len(axes) - 1
	if last == 0 {
		return grid{Axis{Count: 1}, axes[0], runBytes}, nil
	}
	rows := slices.IndexFunc(axes[:last], func(a Axis) bool { return a.SrcStride == runBytes && runBytes < cacheLineBytes })
	if rows < 0 {
		rows = last - 1
	}
	return grid{axes[rows], axes[last], runBytes}, slices.Concat(axes[:rows], axes[rows+1:last])
}

// chooseLargestGrid pairs the two longest axes, and reorders them all.
func chooseLargestGrid(runBytes int, axes []Axis) (g grid, outer []Axis) {
	slices.SortStableFunc(axes, func(a, b Axis) int { return cmp.Compare(a.Count, b.Count) })
	outer, rows, columns := axes[:len(axes)-2], axes[len(axes)-2], axes[len(axes)-1]
	if rows.DstStride < columns.DstStride {
		rows, columns = columns, rows
	}
	return grid{rows, columns, runBytes}, outer
}

// Run makes the copy, with the first run at dst[dstOffset] and src[srcOffset]. Only a single run may overlap its source.
func (m *Copier) Run(dst []byte, dstOffset int, src []byte, srcOffset int) {
	dst = dst[dstOffset : dstOffset+m.DstBytes : len(dst)]
	if m.kernel == nil {
		m.kernels.Copy(dst, src[srcOffset:srcOffset+m.srcBytes])
		return
	}
	memory.AssertLength(src[srcOffset-m.srcBytesBefore:], m.srcBytesBefore+m.srcBytes)
	if len(m.outer) == 0 {
		m.kernel(unsafe.Pointer(&dst[0]), unsafe.Pointer(&src[srcOffset]), m.grid)
	} else {
		m.copyOuterAxes(unsafe.Pointer(&dst[0]), unsafe.Pointer(&src[srcOffset]), m.outer)
	}
	for i := range m.replications {
		m.replications[i].Run(dst, m.replications[i].offset, dst, 0)
	}
}

func (m *Copier) copyOuterAxes(dst, src unsafe.Pointer, outer []Axis) {
	a := outer[0]
	for i := range a.Count {
		d, s := unsafe.Add(dst, i*a.DstStride), unsafe.Add(src, i*a.SrcStride)
		if len(outer) == 1 {
			m.kernel(d, s, m.grid)
		} else {
			m.copyOuterAxes(d, s, outer[1:])
		}
	}
}
