package ops

import (
	"slices"

	"github.com/tflrun/tflrun/internal/intmath"
	"github.com/tflrun/tflrun/internal/layout"
	"github.com/tflrun/tflrun/pal/simd/strided"
)

// Strided is the immutable description of a kernel that addresses its operands through layouts. It can therefore read
// and write in place what a TRANSPOSE, SLICE or BROADCAST_TO beside it would copy.
type Strided struct {
	// Inputs has an entry for each input, and Output describes output 0.
	Inputs []StridedOperand
	Output StridedOperand

	prepare func(n *Node, s *Strided) (Eval, error)
}

// Prepare prepares the kernel for the inputs of n, to which the layouts must refer. It keeps the shapes of the outputs.
func (s *Strided) Prepare(n *Node) (Eval, error) {
	n.Traits.Strided = s
	return s.prepare(n, s)
}

// StridedOperand is an operand that a kernel sees as rows of equal length.
type StridedOperand struct {
	// Layout maps the row-major index of each element to its offset in the tensor.
	Layout layout.Layout

	columnCount int
	// accepts reports whether the kernel can address rows efficiently. It is nil if Layout cannot change.
	accepts func(rows stridedRows) bool
	// acceptsScale says that the kernel applies scale, unless nil, to a copy of the values before it uses them.
	acceptsScale bool
	scale        func(values []byte)
}

// WithView returns the operand for a tensor that is a view of another, with offsets in that other tensor.
func (o StridedOperand) WithView(view layout.Layout) (StridedOperand, bool) {
	composed, ok := o.Layout.Compose(view)
	if !ok || o.accepts == nil {
		return o, false
	}
	o.Layout = composed
	rows, ok := o.splitRows(1)
	return o, ok && o.accepts(rows)
}

// WithScale returns the operand for a tensor that is another times factor, with offsets in that other tensor. product is
// the function of the float32 MUL, and factor holds its second input.
func (o StridedOperand) WithScale(product *RowFunction, factor []byte) (StridedOperand, bool) {
	if !o.acceptsScale || o.scale != nil {
		return o, false
	}
	o.scale = product.bindScalar(factor)
	return o, true
}

// stridedRows is a StridedOperand with a uniform column stride. Strides are in bytes.
type stridedRows struct {
	// starts maps the index of a row to the offset of its first element.
	starts                    layout.Layout
	columnCount, elementBytes int
	rowStride, columnStride   int
	// runLength is the number of rows in each aligned run within which rowStride applies.
	runLength int
}

func (o StridedOperand) splitRows(elementBytes int) (stridedRows, bool) {
	starts, columnStride, ok := o.Layout.SplitRows(o.columnCount)
	run := starts.InnerAxis()
	if o.columnCount == 1 && run.Stride != 0 {
		columnStride = 1
	}
	return stridedRows{
		starts: starts, columnCount: o.columnCount, elementBytes: elementBytes,
		rowStride: run.Stride * elementBytes, columnStride: columnStride * elementBytes, runLength: run.Count,
	}, ok
}

// getRows is splitRows for an operand that is known to be valid, and whose tensor is t.
func (o StridedOperand) getRows(t *Tensor) stridedRows {
	rows, _ := o.splitRows(t.Type.Size())
	return rows
}

// skipRows returns data from the start of the row with the given index.
func (r *stridedRows) skipRows(data []byte, row int) []byte {
	return data[r.starts.Locate(row)*r.elementBytes:]
}

func (r *stridedRows) hasContiguousRows() bool {
	return r.columnStride == r.elementBytes || r.columnCount == 1
}

func (r *stridedRows) isDense() bool {
	return r.hasContiguousRows() && r.rowStride == r.columnCount*r.elementBytes && r.runLength == r.starts.ElementCount()
}

// minTileRowCount is the number of rows below which a strided copy is faster than the smaller tiles that would avoid it.
const minTileRowCount = 16

// keepsTilesLarge reports whether the runs of r leave tiles of enough rows, within matrices of matrixRowCount rows.
func (r *stridedRows) keepsTilesLarge(matrixRowCount int) bool {
	return intmath.GCD(r.runLength, matrixRowCount) >= min(matrixRowCount, minTileRowCount)
}

// rowTiles partitions rows into tiles, none of which crosses a multiple of runLength.
type rowTiles struct {
	runLength, tileRowCount, tilesPerRun, tileCount int
}

// newRowTiles returns tiles of nearly equal size. Where a run has several, they have a multiple of rowMultiple rows.
func newRowTiles(rowCount, runLength, maxTileRowCount, rowMultiple int) rowTiles {
	evenRowCount := intmath.DivideRoundUp(runLength, intmath.DivideRoundUp(runLength, maxTileRowCount))
	t := rowTiles{runLength: runLength, tileRowCount: min(intmath.RoundUp(evenRowCount, rowMultiple), runLength)}
	t.tilesPerRun = intmath.DivideRoundUp(runLength, t.tileRowCount)
	t.tileCount = rowCount / runLength * t.tilesPerRun
	return t
}

func (t *rowTiles) locateTile(tile int) (firstRow, rowCount int) {
	offset := tile % t.tilesPerRun * t.tileRowCount
	return tile/t.tilesPerRun*t.runLength + offset, min(t.tileRowCount, t.runLength-offset)
}

// tileCopier copies one tile of a strided operand from or to dense memory.
type tileCopier struct {
	tileRowCount int
	// last copies the last tile of a run, if that is shorter.
	full, last strided.Copier
}

// newTileCopier returns the copier that gathers the tiles of rows or, if scatters is set, writes them.
func newTileCopier(n *Node, rows stridedRows, tiles rowTiles, scatters bool) *tileCopier {
	newCopier := func(rowCount int) strided.Copier {
		axes := []strided.Axis{
			{Count: rowCount, DstStride: rows.columnCount * rows.elementBytes, SrcStride: rows.rowStride},
			{Count: rows.columnCount, DstStride: rows.elementBytes, SrcStride: rows.columnStride},
		}
		for i := 0; i < len(axes) && scatters; i++ {
			axes[i].DstStride, axes[i].SrcStride = axes[i].SrcStride, axes[i].DstStride
		}
		return strided.Select(n.ISA).NewCopier(rows.elementBytes, axes)
	}
	_, lastRowCount := tiles.locateTile(tiles.tilesPerRun - 1)
	return &tileCopier{tileRowCount: tiles.tileRowCount, full: newCopier(tiles.tileRowCount), last: newCopier(lastRowCount)}
}

func (c *tileCopier) copyTile(dst, src []byte, rowCount int) {
	if rowCount == c.tileRowCount {
		c.full.Run(dst, 0, src, 0)
	} else {
		c.last.Run(dst, 0, src, 0)
	}
}

// declareLayout sets Traits.Layout if region fills the output, in order, from input 0.
func declareLayout(n *Node, region copyRegion) {
	axes, dstStride := make([]layout.Axis, len(region.axes)), 1
	for i := len(axes) - 1; i >= 0; i-- {
		a := region.axes[i]
		if a.Count == 0 || a.Count > 1 && (a.DstStride != dstStride || a.SrcStride < 0) {
			return
		}
		axes[i] = layout.Axis{Count: a.Count, Stride: a.SrcStride}
		dstStride *= a.Count
	}
	if region.literal == nil && region.input == 0 && len(n.Outputs) == 1 && dstStride == n.Outputs[0].Elements() {
		n.Traits.Layout = new(layout.New(region.src, axes...))
	}
}

// declareRepetitionLayout sets Traits.Layout for a concatenation along axis that repeats one tensor, as exporters repeat a
// mask for grouped heads.
func declareRepetitionLayout(n *Node, axis int) {
	first := n.Inputs[0]
	if first.Type.Size() == 0 || first.Elements() == 0 || slices.ContainsFunc(n.Inputs, func(t *Tensor) bool { return t != first }) {
		return
	}
	innerCount := first.Shape[axis:].Elements()
	outer := layout.Axis{Count: first.Elements() / innerCount, Stride: innerCount}
	n.Traits.Layout = new(layout.New(0, outer, layout.Axis{Count: len(n.Inputs)}, layout.Axis{Count: innerCount, Stride: 1}))
}
