package ops

import (
	"github.com/tflrun/tflrun/internal/intmath"
	"github.com/tflrun/tflrun/pal/simd/matmul"
	"github.com/tflrun/tflrun/pal/simd/strided"
)

// maxFloatTileRowCount is the number of left-hand rows that amortizes loading a panel into the L1 cache.
const maxFloatTileRowCount = 8 * matmul.MaxTileHeight

// prepareFloat prepares the product of two float32 activations.
func (m *MatMul) prepareFloat(n *Node) (Eval, error) {
	s := &Strided{Inputs: []StridedOperand{m.lhs, m.rhs}, Output: m.output, prepare: m.prepareStridedFloatMatMul}
	return s.Prepare(n)
}

func (m *MatMul) prepareStridedFloatMatMul(n *Node, s *Strided) (Eval, error) {
	n.Traits.MACs = m.countMACs()
	lhsRows, rhs, output := s.Inputs[0].getRows(n.Inputs[0]), m.locateRHS(n, s, 1), s.Output.getRows(n.Outputs[0])
	runLength := intmath.GCD(lhsRows.runLength, rhs.groupRowCount, output.runLength)
	tiles := newRowTiles(m.totalRowCount(), runLength, maxFloatTileRowCount, matmul.MaxTileHeight)
	lhs := newFloatTileLoader(n, s, tiles)
	product := newFloatProduct(n, rhs, s.Inputs[1].scale, tiles, false)
	// The columns are divided only if there are too few row tiles to balance the threads.
	blockWidth := m.columnCount
	if n.Threads > 1 {
		blockCount := intmath.DivideRoundUp(4*n.Threads, tiles.tileCount)
		blockWidth = intmath.RoundUp(intmath.DivideRoundUp(m.columnCount, blockCount), product.panelWidth)
	}
	blockCount := intmath.DivideRoundUp(m.columnCount, blockWidth)
	run := Parallel(tiles.tileCount*blockCount, product.estimateCycles(tiles)/float64(blockCount), func(f *Frame, worker, begin, end int) {
		for item := begin; item < end; item++ {
			firstRow, rowCount := tiles.locateTile(item % tiles.tileCount)
			firstColumn := item / tiles.tileCount * blockWidth
			dst := matmul.Matrix{Data: output.skipRows(f.Out[0], firstRow), RowStride: output.rowStride}
			product.multiply(f, worker, floatTile{
				dst: dst.SkipColumns(firstColumn), lhs: lhs.loadTile(f, worker, firstRow, rowCount), firstRow: firstRow, rowCount: rowCount,
				depths: indexRange{0, m.depth}, columns: indexRange{firstColumn, min(firstColumn+blockWidth, m.columnCount)},
			})
		}
	})
	return func(f *Frame) error {
		product.invalidateCaches(f)
		return run(f)
	}, nil
}

// floatTileLoader provides tiles of input 0 with contiguous rows.
type floatTileLoader struct {
	rows  stridedRows
	scale func(values []byte)
	// copier is nil if the tiles are read in place.
	copier *tileCopier
	buffer Region
}

func newFloatTileLoader(n *Node, s *Strided, tiles rowTiles) *floatTileLoader {
	l := &floatTileLoader{rows: s.Inputs[0].getRows(n.Inputs[0]), scale: s.Inputs[0].scale}
	if !l.rows.hasContiguousRows() || l.scale != nil {
		l.copier = newTileCopier(n, l.rows, tiles, false)
		l.buffer = n.ReserveWorkerScratch(multiplySizes(4*tiles.tileRowCount, l.rows.columnCount))
	}
	return l
}

func (l *floatTileLoader) loadTile(f *Frame, worker, firstRow, rowCount int) matmul.Matrix {
	src := l.rows.skipRows(f.In[0], firstRow)
	if l.copier == nil {
		return matmul.Matrix{Data: src, RowStride: l.rows.rowStride}
	}
	rowBytes := 4 * l.rows.columnCount
	tile := f.WorkerScratch(l.buffer, worker)[:rowCount*rowBytes]
	l.copier.copyTile(tile, src, rowCount)
	if l.scale != nil {
		l.scale(tile)
	}
	return matmul.Matrix{Data: tile, RowStride: rowBytes}
}

// floatProduct multiplies tiles by parts of the right-hand matrices. Unless it reads those in place, each worker packs the
// blocks that it needs into panels of panelWidth columns.
type floatProduct struct {
	kernels    *matmul.Kernels
	rhs        rhsMatrices
	scale      func(values []byte)
	panelWidth int

	isPacked bool
	// With dividesDepth, a block is blockDepth rows of every panel. Otherwise it is one panel, and blockDepth the full depth.
	dividesDepth bool
	blockDepth   int
	// copiers pack blockDepth rows of one panel. The indices say whether there are fewer rows, and fewer columns.
	copiers [2][2]strided.Copier
	panels  Region
	caches  workerArray[matrixCache]
}

// newFloatProduct prepares for tiles that use a range of the rows of rhs if dividesDepth is set, and otherwise a range of
// its columns.
func newFloatProduct(n *Node, rhs rhsMatrices, scale func([]byte), tiles rowTiles, dividesDepth bool) *floatProduct {
	p := &floatProduct{kernels: matmul.Select(n.ISA), rhs: rhs, scale: scale, dividesDepth: dividesDepth, blockDepth: rhs.depth}
	p.panelWidth = min(p.kernels.GetPanelWidth(tiles.tileRowCount), rhs.columnCount)
	// Packing avoids cache conflicts between the rows of a panel, which matters only if it has many and is read many times.
	const maxUnpackedDepth = 32
	hasConflicts := rhs.depth > maxUnpackedDepth && rhs.rowStride > 4*p.panelWidth && rhs.groupRowCount > 2*matmul.MaxTileHeight
	p.isPacked = !rhs.hasContiguousRows() || scale != nil || hasConflicts
	if !p.isPacked {
		return p
	}
	if dividesDepth {
		p.blockDepth = min(keyBlockSize, rhs.depth)
	}
	for i, rowCount := range []int{p.blockDepth, rhs.depth % p.blockDepth} {
		for j, columnCount := range []int{p.panelWidth, rhs.columnCount % p.panelWidth} {
			p.copiers[i][j] = strided.Select(n.ISA).NewCopier(4, []strided.Axis{
				{Count: rowCount, DstStride: 4 * p.panelWidth, SrcStride: rhs.rowStride},
				{Count: columnCount, DstStride: 4, SrcStride: rhs.columnStride},
			})
		}
	}
	p.panels = n.ReserveWorkerScratch(multiplySizes(4*rhs.depth, intmath.RoundUp(rhs.columnCount, p.panelWidth)))
	p.caches = newWorkerArray[matrixCache](n, 1)
	return p
}

// estimateCycles returns the cost of multiplying one tile by an entire matrix.
func (p *floatProduct) estimateCycles(tiles rowTiles) float64 {
	const callCycles, loadCostInRows = 100, 2
	macsPerCycle := float64(max(p.kernels.VectorBytes/2, 1))
	return callCycles + float64(tiles.tileRowCount+loadCostInRows)*float64(p.rhs.depth)*float64(p.rhs.columnCount)/macsPerCycle
}

func (p *floatProduct) invalidateCaches(f *Frame) {
	if p.isPacked {
		invalidateMatrixCaches(f, p.caches)
	}
}

// floatTile is the product of rowCount left-hand rows and the given rows and columns of their right-hand matrix. The first
// column of lhs belongs to depths.begin, and that of dst to columns.begin.
type floatTile struct {
	dst, lhs           matmul.Matrix
	firstRow, rowCount int
	depths, columns    indexRange
}

func (p *floatProduct) multiply(f *Frame, worker int, t floatTile) {
	if !p.isPacked {
		rhs := matmul.Matrix{Data: p.rhs.getMatrix(f, t.firstRow), RowStride: p.rhs.rowStride}
		p.kernels.Multiply(t.dst, t.lhs, rhs.SkipRows(t.depths.begin).SkipColumns(t.columns.begin), t.rowCount, t.columns.count(), t.depths.count())
		return
	}
	p.packMissingBlocks(f, worker, &t)
	panels := matmul.Matrix{Data: f.WorkerScratch(p.panels, worker), RowStride: 4 * p.panelWidth}
	for column := t.columns.begin; column < t.columns.end; {
		panel, offset := column/p.panelWidth, column%p.panelWidth
		columnCount := min(p.panelWidth-offset, t.columns.end-column)
		rhs := panels.SkipRows(panel*p.rhs.depth + t.depths.begin).SkipColumns(offset)
		p.kernels.Multiply(t.dst.SkipColumns(column-t.columns.begin), t.lhs, rhs, t.rowCount, columnCount, t.depths.count())
		column += columnCount
	}
}

// packMissingBlocks extends the worker's packed range to the blocks that t reads.
func (p *floatProduct) packMissingBlocks(f *Frame, worker int, t *floatTile) {
	blocks := t.columns.findBlocks(p.panelWidth)
	if p.dividesDepth {
		blocks = t.depths.findBlocks(p.blockDepth)
	}
	cache, group := &p.caches.get(f, worker)[0], t.firstRow/p.rhs.groupRowCount
	if cache.group != group || blocks.begin > cache.blocks.end || blocks.end < cache.blocks.begin {
		*cache = matrixCache{group, indexRange{blocks.begin, blocks.begin}}
	}
	panels, matrix := f.WorkerScratch(p.panels, worker), p.rhs.getMatrix(f, t.firstRow)
	for _, missing := range [...]indexRange{{blocks.begin, cache.blocks.begin}, {cache.blocks.end, blocks.end}} {
		for block := missing.begin; block < missing.end; block++ {
			if !p.dividesDepth {
				p.packBlock(panels, matrix, 0, block)
				continue
			}
			for panel := 0; panel*p.panelWidth < p.rhs.columnCount; panel++ {
				p.packBlock(panels, matrix, block*p.blockDepth, panel)
			}
		}
	}
	cache.blocks = cache.blocks.findHull(blocks)
}

// packBlock packs up to blockDepth rows of one panel.
func (p *floatProduct) packBlock(panels, matrix []byte, firstRow, panel int) {
	rowCount, firstColumn, rowBytes := min(p.blockDepth, p.rhs.depth-firstRow), panel*p.panelWidth, 4*p.panelWidth
	dst := panels[(panel*p.rhs.depth+firstRow)*rowBytes:][:rowCount*rowBytes]
	copier := &p.copiers[intmath.FromBool(rowCount < p.blockDepth)][intmath.FromBool(firstColumn+p.panelWidth > p.rhs.columnCount)]
	copier.Run(dst, 0, matrix, firstRow*p.rhs.rowStride+firstColumn*p.rhs.columnStride)
	if p.scale != nil {
		p.scale(dst)
	}
}
