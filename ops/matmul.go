package ops

import (
	"github.com/tflrun/tflrun/internal/intmath"
	"github.com/tflrun/tflrun/internal/layout"
	"github.com/tflrun/tflrun/schema"
)

// MatMul describes a batched product of input 0 and input 1, which is not constant. All operands have the same type.
type MatMul struct {
	// Each of matrixCount matrices of lhs has rowCount rows, and each of rhs has depth rows.
	matrixCount, rowCount, depth, columnCount int
	lhs, rhs, output                          StridedOperand
	// n is the node of the operator.
	n *Node
	// newAttention is a field so that a program without a matrix multiplication does not link attention.
	newAttention func(scores, context *MatMul, steps []ScoreStep) *Strided
}

// newMatMul describes the BATCH_MATMUL n, whose output has the batch dimensions batchShape and is not empty.
func newMatMul(n *Node, lhs, rhs matrixBatch, batchShape schema.Shape) *MatMul {
	m := &MatMul{
		matrixCount: batchShape.Elements(), rowCount: lhs.freeSize, depth: lhs.depth, columnCount: rhs.freeSize,
		n: n, newAttention: newAttention,
	}
	newOperand := func(batch *Tensor, rowCount, columnCount int, isTransposed bool) StridedOperand {
		rows, columns := layout.Axis{Count: rowCount, Stride: columnCount}, layout.Axis{Count: columnCount, Stride: 1}
		if isTransposed {
			rows.Stride, columns.Stride = 1, rowCount
		}
		return StridedOperand{
			Layout:      layout.NewBroadcast(batch.Shape, batchShape, rows, columns),
			columnCount: columnCount, acceptsScale: n.Inputs[0].Type == schema.Float32,
		}
	}
	options := Options[schema.BatchMatMulOptions](n)
	m.lhs = newOperand(lhs.batch, m.rowCount, m.depth, options.AdjX)
	m.lhs.accepts = func(rows stridedRows) bool { return rows.keepsTilesLarge(m.rowCount) }
	m.rhs = newOperand(rhs.batch, m.depth, m.columnCount, options.AdjY)
	m.rhs.accepts = func(rows stridedRows) bool { return rows.runLength%m.depth == 0 }
	m.output = StridedOperand{Layout: layout.NewDense(n.Outputs[0].Elements()), columnCount: m.columnCount}
	m.output.accepts = func(rows stridedRows) bool { return rows.hasContiguousRows() && rows.keepsTilesLarge(m.rowCount) }
	return m
}

func (m *MatMul) totalRowCount() int { return m.matrixCount * m.rowCount }

func (m *MatMul) countMACs() int64 {
	return int64(m.totalRowCount()) * int64(m.depth) * int64(m.columnCount)
}

// rhsMatrices locates the right-hand matrices of a MatMul.
type rhsMatrices struct {
	stridedRows
	// input is the position of the matrices among the node's inputs.
	input, depth, lhsRowCount int
	// groupRowCount is the number of consecutive left-hand rows that share a matrix, such as those of grouped heads.
	groupRowCount int
}

// locateRHS returns the matrices of m if they are the given input of the kernel s.
func (m *MatMul) locateRHS(n *Node, s *Strided, input int) rhsMatrices {
	r := rhsMatrices{
		stridedRows: s.Inputs[input].getRows(n.Inputs[input]),
		input:       input, depth: m.depth, lhsRowCount: m.rowCount, groupRowCount: m.rowCount,
	}
	if matrixStarts, _, _ := r.starts.SplitRows(m.depth); matrixStarts.InnerAxis().Stride == 0 {
		r.groupRowCount *= matrixStarts.InnerAxis().Count
	}
	return r
}

// locateMatrix returns the byte offset of the matrix by which a left-hand row is multiplied.
func (r *rhsMatrices) locateMatrix(lhsRow int) int {
	return r.starts.Locate(lhsRow/r.lhsRowCount*r.depth) * r.elementBytes
}

func (r *rhsMatrices) getMatrix(f *Frame, lhsRow int) []byte {
	return f.In[r.input][r.locateMatrix(lhsRow):]
}

// indexRange is the indices [begin, end).
type indexRange struct{ begin, end int }

func (r indexRange) count() int { return r.end - r.begin }

// findHull returns the smallest range that contains r and other.
func (r indexRange) findHull(other indexRange) indexRange {
	return indexRange{min(r.begin, other.begin), max(r.end, other.end)}
}

// findBlocks returns the indices of the blocks of blockSize that overlap r.
func (r indexRange) findBlocks(blockSize int) indexRange {
	return indexRange{r.begin / blockSize, intmath.DivideRoundUp(r.end, blockSize)}
}

// matrixCache records which blocks of which right-hand matrix a worker has copied to its scratch memory.
type matrixCache struct {
	// group is the index of the left-hand rows that share the matrix.
	group  int
	blocks indexRange
}

// invalidateMatrixCaches must precede each Job that uses caches, since scratch memory does not outlast an Eval.
func invalidateMatrixCaches(f *Frame, caches workerArray[matrixCache]) {
	for worker := range f.PerWorkerScratch {
		caches.get(f, worker)[0] = matrixCache{group: -1}
	}
}
