package ops

import (
	"slices"

	"github.com/tflrun/tflrun/internal/intmath"
	"github.com/tflrun/tflrun/pal/simd/reduce"
	"github.com/tflrun/tflrun/schema"
)

// rowBlocks partitions the rows of input 0, along its last axis, into blocks. A kernel runs each of its microkernels on a
// full block, so that short rows amortize the call overhead and long rows stay in the cache.
type rowBlocks struct {
	rowCount, width, blockRowCount int
}

// newRowBlocks partitions input 0, and sets the shape of output 0 to that of input 0.
func newRowBlocks(n *Node) (rowBlocks, error) {
	in := n.Inputs[0]
	if in.Rank() == 0 {
		return rowBlocks{}, schema.Invalidf("tensor %q is a scalar, but needs at least one dimension", in.Name)
	}
	width := max(in.Shape[in.Rank()-1], 1)
	return partitionRows(in.Elements()/width, width), n.SetShape(0, slices.Clone(in.Shape))
}

func partitionRows(rowCount, width int) rowBlocks {
	const blockElementCount = 2048
	return rowBlocks{rowCount: rowCount, width: width, blockRowCount: max(min(blockElementCount/width, rowCount), 1)}
}

// newRowReducer returns the Reducer that reduces each row.
func (b rowBlocks) newRowReducer(n *Node, op reduce.Op, t schema.Type) *reduce.Reducer {
	return reduce.Select(n.ISA).NewReducer(op, t, t, reduce.Strides{Src: b.width * t.Size()})
}

// rowBlock is the argument of a kernel: the slices of input 0 and output 0 that belong to one block.
type rowBlock struct {
	*Frame
	worker, rowCount int
	dst, src         []byte
}

// newEval returns the Eval that runs kernel on every block.
func (b rowBlocks) newEval(n *Node, cyclesPerElement float64, kernel func(rowBlock)) Eval {
	inputRowBytes := b.width * n.Inputs[0].Type.Size()
	outputRowBytes := b.width * n.Outputs[0].Type.Size()
	cycles := float64(b.blockRowCount) * (30 + cyclesPerElement*float64(b.width))
	return Parallel(intmath.DivideRoundUp(b.rowCount, b.blockRowCount), cycles, func(f *Frame, worker, begin, end int) {
		for firstRow := begin * b.blockRowCount; firstRow < end*b.blockRowCount; firstRow += b.blockRowCount {
			rowCount := min(b.blockRowCount, b.rowCount-firstRow)
			kernel(rowBlock{
				Frame: f, worker: worker, rowCount: rowCount,
				dst: f.Out[0][firstRow*outputRowBytes:][:rowCount*outputRowBytes],
				src: f.In[0][firstRow*inputRowBytes:][:rowCount*inputRowBytes],
			})
		}
	})
}

// newWidener returns the function that converts quantized values to int32, and subtracts zeroPoint.
func newWidener(n *Node, t schema.Type, zeroPoint int32) func(dst []int32, src []byte) {
	reducer := reduce.Select(n.ISA).NewReducer(reduce.Sum, t, schema.Int32, reduce.Strides{})
	inputBytes := t.Size()
	reducer.SetInitialValue(-float64(zeroPoint))
	return func(dst []int32, src []byte) {
		reducer.ReduceWindows(schema.BytesOf(dst), src, 1, len(src)/inputBytes, 1, 1)
	}
}
