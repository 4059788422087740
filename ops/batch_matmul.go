package ops

import (
	"cmp"
	"slices"

	"github.com/tflrun/tflrun/ops/internal/conv"
	"github.com/tflrun/tflrun/pal/simd/strided"
	"github.com/tflrun/tflrun/schema"
)

// BatchMatMul is the BATCH_MATMUL operator.
var BatchMatMul = &Operator{
	Code: schema.OpBatchMatMul, Inputs: 2, Outputs: 1, Types: Float32 | Int8 | Int16, Prepare: prepareBatchMatMul,
	Notes:        "hybrid; int16 by int8; int8 to int32 or float; blockwise",
	Quantization: QuantizationRule{Scales: FreeScales, Operands: []int{0}, Weights: &WeightRule{weightsInput, schema.Absent, -1}},
}

// matrixBatch is an operand of BATCH_MATMUL. Each matrix has a depth axis, which is contracted, and a free axis.
type matrixBatch struct {
	// batch has the operand's name and its batch dimensions.
	batch           *Tensor
	freeSize, depth int
}

func newMatrixBatch(t *Tensor, isDepthLast bool) (matrixBatch, error) {
	rank := t.Rank()
	if rank < 2 {
		return matrixBatch{}, schema.Invalidf("tensor %q has the shape %v, but needs at least 2 dimensions", t.Name, t.Shape)
	}
	m := matrixBatch{batch: &Tensor{Name: t.Name, Shape: t.Shape[:rank-2]}, freeSize: t.Shape[rank-2], depth: t.Shape[rank-1]}
	if !isDepthLast {
		m.freeSize, m.depth = m.depth, m.freeSize
	}
	return m, nil
}

// listTransposeAxes returns the axes of the strided copy that moves the depth axis of one matrix from first to last.
func (m matrixBatch) listTransposeAxes(elementSize int) []strided.Axis {
	return []strided.Axis{
		{Count: m.freeSize, DstStride: m.depth * elementSize, SrcStride: elementSize},
		{Count: m.depth, DstStride: elementSize, SrcStride: m.freeSize * elementSize},
	}
}

// findMatrixIndex returns the index of the matrix that is broadcast to a flat index of the output's batch dimensions.
func (m matrixBatch) findMatrixIndex(batchIndex int, outputBatchShape schema.Shape) int {
	shape := m.batch.Shape
	matrixIndex, stride := 0, 1
	for i := 1; i <= len(shape); i++ {
		outputSize, size := outputBatchShape[len(outputBatchShape)-i], shape[len(shape)-i]
		matrixIndex += batchIndex % outputSize % size * stride
		batchIndex /= outputSize
		stride *= size
	}
	return matrixIndex
}

func prepareBatchMatMul(n *Node) (Eval, error) {
	if n.hasFloat16Output() {
		return prepareInFloat32(n, prepareBatchMatMul)
	}
	options := Options[schema.BatchMatMulOptions](n)
	l := newLinear(n, 0, schema.Absent, n.Inputs[1].Rank()-1, schema.ActivationNone)
	lhs, lhsErr := newMatrixBatch(l.inputTensor, !options.AdjX)
	rhs, rhsErr := newMatrixBatch(l.weightsTensor, options.AdjY)
	if err := cmp.Or(lhsErr, rhsErr); err != nil {
		return nil, err
	}
	if lhs.depth != rhs.depth {
		return nil, l.newChannelMismatchError()
	}
	batchShape, err := computeBroadcastShape([]*Tensor{lhs.batch, rhs.batch})
	if err != nil {
		return nil, err
	}
	if err := n.SetShape(0, append(slices.Clone(batchShape), lhs.freeSize, rhs.freeSize)); err != nil {
		return nil, err
	}
	if options.AdjY {
		l.channelAxis--
	}
	if lhs.depth == 0 || n.Outputs[0].Elements() == 0 {
		zeroPoint := byte(n.Outputs[0].ZeroPoint())
		return func(f *Frame) error {
			fillBytes(f.Out[0], zeroPoint)
			return nil
		}, l.validateTypes()
	}
	if !l.weightsTensor.IsConstant() && checkSameType(l.inputTensor, l.weightsTensor, n.Outputs[0]) == nil {
		product := newMatMul(n, lhs, rhs, batchShape)
		if q := l.weightsTensor.Quantization; q == nil || len(q.Scales) <= 1 {
			n.Traits.MatMul = product
		}
		if l.inputTensor.Type == schema.Float32 {
			return product.prepareFloat(n)
		}
	}
	if err := l.setBatchGeometry(lhs, rhs, batchShape); err != nil {
		return nil, err
	}
	if !options.AdjY {
		l.subconvolutions[0].weights = newWeightSlice(rhs.listTransposeAxes(1)...)
	}
	if options.AdjX {
		if err := l.transposeInput(lhs); err != nil {
			return nil, err
		}
	}
	l.op.AsymmetricInputs = options.AsymmetricInputs
	return l.prepare()
}

// transposeInput replaces the input by a copy whose matrices have the depth axis last.
func (l *linear) transposeInput(lhs matrixBatch) (err error) {
	size := l.inputTensor.Type.Size()
	matrixBytes := lhs.freeSize * lhs.depth * size
	batchAxis := strided.Axis{Count: lhs.batch.Elements(), DstStride: matrixBytes, SrcStride: matrixBytes}
	copier := strided.Select(l.n.ISA).NewCopier(size, append(lhs.listTransposeAxes(size), batchAxis))
	l.input, err = l.convertOperand(l.input, l.inputTensor.Bytes(), func(dst, src []byte) { copier.Run(dst, 0, src, 0) })
	return err
}

// setBatchGeometry sets the geometry. Trailing batch axes over which rhs is broadcast are merged into the rows of lhs.
func (l *linear) setBatchGeometry(lhs, rhs matrixBatch, batchShape schema.Shape) error {
	mergedCount, rhsShape := 1, rhs.batch.Shape
	for i := 1; i <= len(batchShape) && (i > len(rhsShape) || rhsShape[len(rhsShape)-i] == 1); i++ {
		mergedCount *= batchShape[len(batchShape)-i]
	}
	entryCount := batchShape.Elements() / mergedCount
	if err := l.n.Compiler.Reserve(batchEntryBytes * int64(entryCount)); err != nil {
		return err
	}
	l.geometry = geometry{
		subconvolutions: []subconvolution{{params: conv.NewMatMulParams(mergedCount*lhs.freeSize, lhs.depth, rhs.freeSize)}},
		batch:           make([]batchEntry, entryCount), matrixElementCount: rhs.freeSize * rhs.depth,
	}
	for i := range l.batch {
		batchIndex := i * mergedCount
		l.batch[i] = batchEntry{
			inputOffset:  lhs.findMatrixIndex(batchIndex, batchShape) * lhs.freeSize * lhs.depth,
			matrixIndex:  rhs.findMatrixIndex(batchIndex, batchShape),
			outputOffset: batchIndex * lhs.freeSize * rhs.freeSize,
		}
	}
	return nil
}
