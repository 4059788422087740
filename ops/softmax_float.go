package ops

import (
	"github.com/tflrun/tflrun/pal"
	"github.com/tflrun/tflrun/pal/simd/elementwise"
	"github.com/tflrun/tflrun/pal/simd/reduce"
	"github.com/tflrun/tflrun/pal/simd/rowwise"
	"github.com/tflrun/tflrun/schema"
)

func prepareFloatSoftmax(n *Node, blocks rowBlocks, beta float32) Eval {
	kernels := rowwise.Select(n.ISA)
	kernel := func(b rowBlock) {
		logits := schema.View[float32](b.src)
		kernels.ComputeSoftmax(schema.View[float32](b.dst), logits, b.rowCount, len(logits)/b.rowCount, beta)
	}
	n.Traits.InPlace = []int{0}
	return blocks.newSoftmaxEval(n, 0.75, func(*Node) func(rowBlock) { return kernel })
}

// floatSoftmax holds the steps of LOG_SOFTMAX and of a float16 softmax. Exponentials are relative to the maximum logit of their row.
type floatSoftmax struct {
	kernels                    *rowwise.Kernels
	width                      int
	beta                       float32
	maxReducer                 *reduce.Reducer
	affine                     *rowwise.AffineMap
	maxima, sums, exponentials workerArray[float32]
	rowParams                  workerArray[pal.RowAffine]
}

func newFloatSoftmax(n *Node, blocks rowBlocks, beta float32) *floatSoftmax {
	return &floatSoftmax{
		kernels:      rowwise.Select(n.ISA),
		width:        blocks.width,
		beta:         beta,
		maxReducer:   blocks.newRowReducer(n, reduce.Max, schema.Float32),
		affine:       rowwise.Select(n.ISA).NewFloatAffineMap(),
		maxima:       newWorkerArray[float32](n, blocks.blockRowCount),
		sums:         newWorkerArray[float32](n, blocks.blockRowCount),
		exponentials: newWorkerArray[float32](n, blocks.blockRowCount*blocks.width),
		rowParams:    newWorkerArray[pal.RowAffine](n, blocks.blockRowCount),
	}
}

// computeExponentials returns the exponentials of a block, and stores the maximum and the sum of each row.
func (s *floatSoftmax) computeExponentials(b rowBlock) []byte {
	maxima := s.maxima.get(b.Frame, b.worker)[:b.rowCount]
	exponentials := s.exponentials.get(b.Frame, b.worker)[:b.rowCount*s.width]
	s.maxReducer.ReduceRows(schema.BytesOf(maxima), b.src, b.rowCount, s.width)
	s.kernels.ComputeExponentials(exponentials, s.sums.get(b.Frame, b.worker), schema.View[float32](b.src), maxima, s.width, s.beta)
	return schema.BytesOf(exponentials)
}

func (s *floatSoftmax) normalize(b rowBlock, exponentials []byte) {
	rowParams := s.rowParams.get(b.Frame, b.worker)[:b.rowCount]
	for row, sum := range s.sums.get(b.Frame, b.worker)[:b.rowCount] {
		rowParams[row] = pal.RowAffine{Factor: 1 / sum}
	}
	s.affine.Apply(b.dst, exponentials, rowParams, s.width)
}

// newLogSoftmaxKernel returns the kernel of LOG_SOFTMAX.
func (s *floatSoftmax) newLogSoftmaxKernel(n *Node) func(rowBlock) {
	logarithm := elementwise.Select(n.ISA).NewFunction(pal.FnLog, schema.Float32)
	return func(b rowBlock) {
		s.computeExponentials(b)
		maxima := s.maxima.get(b.Frame, b.worker)
		sums := s.sums.get(b.Frame, b.worker)[:b.rowCount]
		rowParams := s.rowParams.get(b.Frame, b.worker)[:b.rowCount]
		logarithm.Apply(schema.BytesOf(sums), schema.BytesOf(sums))
		for row := range rowParams {
			rowParams[row] = pal.RowAffine{Center: maxima[row], Factor: 1, Offset: -sums[row]}
		}
		s.affine.Apply(b.dst, b.src, rowParams, s.width)
	}
}

// newFloat16Kernel returns the kernel for float16. As in TFLite, it rounds the exponentials to float16, but not their sum.
func (s *floatSoftmax) newFloat16Kernel(n *Node) func(rowBlock) {
	widen := elementwise.Select(n.ISA).NewCast(schema.Float16, schema.Float32)
	narrow := elementwise.Select(n.ISA).NewCast(schema.Float32, schema.Float16)
	floats := newWorkerArray[float32](n, s.exponentials.count)
	return func(b rowBlock) {
		widened := schema.BytesOf(floats.get(b.Frame, b.worker)[:b.rowCount*s.width])
		widen.Apply(widened, b.src)
		floatBlock := b
		floatBlock.dst, floatBlock.src = widened, widened
		exponentials := s.computeExponentials(floatBlock)
		narrow.Apply(b.dst, exponentials)
		widen.Apply(exponentials, b.dst)
		s.normalize(floatBlock, exponentials)
		narrow.Apply(b.dst, widened)
	}
}

func prepareChannelMajorFloatSoftmax(n *Node, c *channelMajorBlocks, beta float32) Eval {
	const f32 = schema.Float32
	maxReducer, sumReducer := c.newChannelReducer(n, reduce.Max), c.newChannelReducer(n, reduce.Sum)
	subtract := elementwise.Select(n.ISA).NewOperation(pal.Sub, f32, pal.Unbounded())
	divide := elementwise.Select(n.ISA).NewOperation(pal.Div, f32, pal.Unbounded())
	exp := elementwise.Select(n.ISA).NewFunction(pal.FnExp, f32)
	affine := rowwise.Select(n.ISA).NewFloatAffineMap()
	betaParams := []pal.RowAffine{{Factor: beta}}
	return c.newEval(n, func(b rowBlock) {
		maxima := maxReducer.reduceBlock(b)
		for channel := range c.width {
			values := c.getFloatChannel(b, channel)
			subtract.Apply(values, values, maxima)
			if beta != 1 {
				affine.Apply(values, values, betaParams, b.rowCount)
			}
			exp.Apply(values, values)
		}
		c.applyBroadcast(b, divide, sumReducer.reduceBlock(b))
	})
}
