package ops

import (
	"github.com/tflrun/tflrun/internal/intmath"
	"github.com/tflrun/tflrun/pal/simd/elementwise"
	"github.com/tflrun/tflrun/pal/simd/reduce"
	"github.com/tflrun/tflrun/pal/simd/softmax"
	"github.com/tflrun/tflrun/pal/simd/strided"
	"github.com/tflrun/tflrun/schema"
)

// channelMajorBlocks transposes blocks of short rows, such as the logits of a segmentation model, which would leave most
// vector lanes unused. After the transposition the values of each channel are contiguous.
type channelMajorBlocks struct {
	rowBlocks
	// channelStride is in elements.
	channelStride int
	// full transposes a full block, and partial the last block if that is shorter.
	full, partial blockTransposes
	// in and out hold the transposed block. They alias if the input and output elements have the same size.
	in, out Region
}

type blockTransposes struct{ load, store strided.Copier }

// suitsChannelMajor reports whether the rows have at most maxWidth elements, and are numerous enough to fill a vector.
func (b rowBlocks) suitsChannelMajor(maxWidth int) bool {
	return b.width <= maxWidth && b.rowCount >= softmax.RowTileSize
}

func newChannelMajorBlocks(n *Node, blocks rowBlocks) *channelMajorBlocks {
	if blocks.blockRowCount < blocks.rowCount {
		blocks.blockRowCount -= blocks.blockRowCount % softmax.RowTileSize
	}
	c := &channelMajorBlocks{rowBlocks: blocks, channelStride: intmath.RoundUp(blocks.blockRowCount, softmax.RowTileSize)}
	inputBytes := n.Inputs[0].Type.Size()
	outputBytes := n.Outputs[0].Type.Size()
	channelCount := c.width
	newTransposes := func(rowCount int) blockTransposes {
		copiers := strided.Select(n.ISA)
		return blockTransposes{
			load: copiers.NewCopier(inputBytes, []strided.Axis{
				{Count: channelCount, DstStride: inputBytes * c.channelStride, SrcStride: inputBytes},
				{Count: rowCount, DstStride: inputBytes, SrcStride: inputBytes * channelCount},
			}),
			store: copiers.NewCopier(outputBytes, []strided.Axis{
				{Count: rowCount, DstStride: outputBytes * channelCount, SrcStride: outputBytes},
				{Count: channelCount, DstStride: outputBytes, SrcStride: outputBytes * c.channelStride},
			}),
		}
	}
	c.full = newTransposes(c.blockRowCount)
	if c.rowCount%c.blockRowCount > 0 {
		c.partial = newTransposes(c.rowCount % c.blockRowCount)
	}
	c.in = n.ReserveWorkerScratch(channelCount * c.channelStride * inputBytes)
	c.out = c.in
	if outputBytes != inputBytes {
		c.out = n.ReserveWorkerScratch(channelCount * c.channelStride * outputBytes)
	}
	return c
}

// newEval returns the Eval that runs kernel on each transposed block.
func (c *channelMajorBlocks) newEval(n *Node, kernel func(rowBlock)) Eval {
	return c.rowBlocks.newEval(n, 0.5, func(b rowBlock) {
		transposed := b
		transposed.dst = b.WorkerScratch(c.out, b.worker)
		transposed.src = b.WorkerScratch(c.in, b.worker)
		transposes := &c.full
		if b.rowCount < c.blockRowCount {
			transposes = &c.partial
		}
		transposes.load.Run(transposed.src, 0, b.src, 0)
		kernel(transposed)
		transposes.store.Run(b.dst, 0, transposed.dst, 0)
	})
}

// maxFloatChannelCount is the maximum width at which transposing float32 rows pays off.
const maxFloatChannelCount = 12

// channelReducer reduces the channels of each row of a transposed float32 block.
type channelReducer struct {
	*channelMajorBlocks
	reducer *reduce.Reducer
	results Region
}

func (c *channelMajorBlocks) newChannelReducer(n *Node, op reduce.Op) *channelReducer {
	return &channelReducer{
		channelMajorBlocks: c,
		reducer:            reduce.Select(n.ISA).NewReducer(op, schema.Float32, schema.Float32, reduce.Strides{Tap: 4 * c.channelStride}),
		results:            n.ReserveWorkerScratch(4 * c.channelStride),
	}
}

func (r *channelReducer) reduceBlock(b rowBlock) []byte {
	results := b.WorkerScratch(r.results, b.worker)[:4*b.rowCount]
	r.reducer.ReduceWindows(results, b.src, 1, b.rowCount, 1, r.width)
	return results
}

// getFloatChannel returns one channel of a transposed float32 block. Float blocks are computed in place.
func (c *channelMajorBlocks) getFloatChannel(b rowBlock, channel int) []byte {
	return b.dst[4*channel*c.channelStride:][:4*b.rowCount]
}

// applyBroadcast applies the binary operation m to each channel of a float32 block and rowValues, which has a value for each
// row.
func (c *channelMajorBlocks) applyBroadcast(b rowBlock, m *elementwise.Map, rowValues []byte) {
	for channel := range c.width {
		m.Apply(c.getFloatChannel(b, channel), c.getFloatChannel(b, channel), rowValues)
	}
}
