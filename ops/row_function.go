package ops

import (
	"github.com/tflrun/tflrun/internal/layout"
	"github.com/tflrun/tflrun/pal/simd/elementwise"
	"github.com/tflrun/tflrun/pal/simd/strided"
	"github.com/tflrun/tflrun/schema"
)

const maxRowOperandCount = elementwise.MaxRowOperandCount

// RowFunction describes a node that computes each row of its only output from the same row of its leading inputs, with
// results that do not depend on the row's index. A fused kernel can run it on any block of rows.
type RowFunction struct {
	// OperandCount is the number of those inputs.
	OperandCount int
	// RowCount is 0 for an elementwise function, whose inputs are broadcast and whose rows may have any length.
	RowCount int

	kind rowFunctionKind
	// beta is that of a softmax.
	beta             float32
	cyclesPerElement float64
	// newKernel reserves the scratch memory of the kernel in n.
	newKernel func(n *Node, shape rowShape) rowKernel
}

// rowFunctionKind is 0 for any elementwise function that has no kind of its own.
type rowFunctionKind uint8

const (
	// additionRows and productRows are a float32 ADD and MUL without an activation.
	additionRows rowFunctionKind = iota + 1
	productRows
	selectionRows
	concatenationRows
	// The operands of the last two kinds must be dense.
	reductionRows
	softmaxRows
)

// IsSoftmax reports whether the function is a softmax.
func (r *RowFunction) IsSoftmax() bool { return r.kind == softmaxRows }

// rowShape is what a rowKernel is prepared for.
type rowShape struct {
	maxRowCount int
	operands    []stridedRows
}

// rowKernel computes one block of rows.
type rowKernel func(args rowArguments)

// rowArguments locates a block of rows. dst is dense. An elementwise function or a softmax may overwrite a dense operand.
type rowArguments struct {
	frame                      *Frame
	worker, firstRow, rowCount int
	// width is the length of an output row. Elementwise functions and a float32 softmax allow less than the full length.
	width      int
	dst        []byte
	operands   [maxRowOperandCount][]byte
	rowStrides [maxRowOperandCount]int
}

// NewOperand returns the operand of the function for input, if output is divided into rowCount rows. It fails unless the
// rows of input are contiguous or a single value.
func (r *RowFunction) NewOperand(input, output *Tensor, rowCount int) (StridedOperand, bool) {
	if input.Type.Size() == 0 || output.Type.Size() == 0 || output.Elements() == 0 || output.Elements()%rowCount != 0 {
		return StridedOperand{}, false
	}
	o := StridedOperand{Layout: layout.NewDense(input.Elements())}
	if r.RowCount == 0 {
		o.Layout = layout.NewBroadcast(input.Shape, output.Shape)
	} else if r.RowCount != rowCount {
		return o, false
	}
	o.columnCount = o.Layout.ElementCount() / rowCount
	original, ok := o.splitRows(1)
	o.accepts = func(rows stridedRows) bool {
		if r.kind >= reductionRows {
			return rows.isDense()
		}
		return rows.columnStride == original.columnStride && rows.keepsTilesLarge(original.runLength)
	}
	return o, ok
}

// declareElementwiseRows sets Traits.Rows for a node that applies m to its first operandCount inputs.
func (n *Node) declareElementwiseRows(m *elementwise.Map, operandCount int) {
	newKernel := func(_ *Node, shape rowShape) rowKernel {
		var rowStrides [maxRowOperandCount]int
		var isBroadcast [maxRowOperandCount]bool
		for i, rows := range shape.operands {
			rowStrides[i], isBroadcast[i] = rows.rowStride, rows.columnStride == 0
		}
		rowMap := m.NewRowMap(rowStrides, isBroadcast)
		return func(args rowArguments) {
			rowMap.Apply(args.dst, &args.operands, args.rowStrides, args.rowCount, args.width)
		}
	}
	n.Traits.Rows = &RowFunction{OperandCount: operandCount, cyclesPerElement: m.CyclesPerElement(), newKernel: newKernel}
}

// setRowFunctionKind refines the Traits.Rows of an elementwise node, if it has any.
func (n *Node) setRowFunctionKind(kind rowFunctionKind) {
	if n.Traits.Rows != nil {
		n.Traits.Rows.kind = kind
	}
}

// bindScalar returns the function that applies r, an elementwise function of two float32 operands, in place with scalar
// as the second.
func (r *RowFunction) bindScalar(scalar []byte) func(values []byte) {
	kernel := r.newKernel(nil, rowShape{maxRowCount: 1, operands: []stridedRows{{columnStride: 4}, {}}})
	return func(values []byte) {
		kernel(rowArguments{rowCount: 1, width: len(values) / 4, dst: values, operands: [maxRowOperandCount][]byte{values, scalar}})
	}
}

// declareConcatenationRows sets Traits.Rows for a concatenation along the last axis, if it joins two halves as a rotary
// position embedding does.
func (n *Node) declareConcatenationRows() {
	first := n.Inputs[0]
	if len(n.Inputs) != 2 || first.Elements() != n.Inputs[1].Elements() || first.Bytes() == 0 {
		return
	}
	width := first.Shape[first.Rank()-1]
	kernels, halfRowBytes := strided.Select(n.ISA), first.Type.Bytes(width)
	kernel := func(args rowArguments) {
		for i, half := range args.operands[:2] {
			kernels.CopyRows(args.dst[i*halfRowBytes:], half, 2*halfRowBytes, args.rowStrides[i], args.rowCount, halfRowBytes, 0)
		}
	}
	n.Traits.Rows = &RowFunction{
		OperandCount: 2, RowCount: first.Elements() / width, kind: concatenationRows, cyclesPerElement: 0.25,
		newKernel: func(*Node, rowShape) rowKernel { return kernel },
	}
}

// declareRows sets Traits.Rows for a node that consists of the pass, which reduces the last axis.
func (p *reductionPass) declareRows(n *Node) {
	newKernel := func(n *Node, shape rowShape) rowKernel {
		accumulators := n.ReserveWorkerScratch(shape.maxRowCount * p.accBytes)
		return func(args rowArguments) {
			if p.finalize == nil {
				p.reducer.ReduceRows(args.dst, args.operands[0], args.rowCount, p.count)
				return
			}
			acc := args.frame.WorkerScratch(accumulators, args.worker)[:args.rowCount*p.accBytes]
			p.reducer.ReduceRows(acc, args.operands[0], args.rowCount, p.count)
			p.finalize(args.dst, acc, args.firstRow)
		}
	}
	n.Traits.Rows = &RowFunction{OperandCount: 1, RowCount: p.outer, kind: reductionRows, cyclesPerElement: 0.125, newKernel: newKernel}
}

// newSoftmaxEval returns the Eval of a softmax that runs the result of newKernel on every block, and sets Traits.Rows.
func (b rowBlocks) newSoftmaxEval(n *Node, cyclesPerElement float64, newKernel func(n *Node) func(rowBlock)) Eval {
	inputBytes, outputBytes := n.Inputs[0].Type.Size(), n.Outputs[0].Type.Size()
	newRowKernel := func(n *Node, _ rowShape) rowKernel {
		kernel := newKernel(n)
		return func(args rowArguments) {
			for row := 0; row < args.rowCount; row += b.blockRowCount {
				rowCount := min(b.blockRowCount, args.rowCount-row)
				kernel(rowBlock{
					Frame: args.frame, worker: args.worker, rowCount: rowCount,
					dst: args.dst[row*args.width*outputBytes:][:rowCount*args.width*outputBytes],
					src: args.operands[0][row*args.width*inputBytes:][:rowCount*args.width*inputBytes],
				})
			}
		}
	}
	n.Traits.Rows = &RowFunction{
		OperandCount: 1, RowCount: b.rowCount, kind: softmaxRows, beta: Options[schema.SoftmaxOptions](n).Beta,
		cyclesPerElement: cyclesPerElement, newKernel: newRowKernel,
	}
	return b.newEval(n, cyclesPerElement, newKernel(n))
}
