package conv

import (
	"iter"
	"time"

	"github.com/tflrun/tflrun/internal/memory"
	"github.com/tflrun/tflrun/schema"
)

// Producer is the convolution that computes the input of a consumer after FuseTiles. It belongs to that one consumer.
type Producer struct {
	Plan *Plan
	// PackedWeights must be set before the consumer runs.
	PackedWeights []byte
}

// Producer returns Params.Producer.
func (p *Plan) Producer() *Producer { return p.params.Producer }

// lineBufferBytes is the preferred size of a line buffer: the rows of the intermediate tensor that one row tile reads.
const lineBufferBytes = 16 << 10

// A line buffer starts with a header of int64 values, which say which padded rows of which image it holds.
const (
	headerImage = iota
	headerFirstRow
	headerEndRow
	// While headerIsTimed is not 0, headerProducerTime accumulates the nanoseconds that all producers take.
	headerIsTimed
	headerProducerTime
	lineBufferHeaderBytes = memory.CacheLine
)

// limitTileHeight reduces the scratch memory of a producer from which the consumer never requests more than maxHeight rows.
func (p *Plan) limitTileHeight(maxHeight int) {
	if p.tileHeight > maxHeight {
		p.tileHeight = maxHeight
		p.planScratch()
	}
}

// InvalidateLineBuffers must be called on the scratch memory of a plan with a Producer before the first Run on each input.
func (p *Plan) InvalidateLineBuffers(scratch []byte) {
	for header := range p.listHeaders(scratch) {
		header[headerImage] = -1
		header[headerIsTimed] = 0
	}
}

// listHeaders yields the header of each line buffer in scratch, from the last convolution of the chain to the second.
func (p *Plan) listHeaders(scratch []byte) iter.Seq[[]int64] {
	return func(yield func([]int64) bool) {
		for ; p.params.Producer != nil && yield(schema.View[int64](scratch)); p = p.params.Producer.Plan {
			scratch = scratch[p.producerScratchOffset():]
		}
	}
}

// RunTimed is RunWithResidual, and adds the time of each convolution of the chain to times, in which the receiver is last.
func (p *Plan) RunTimed(dst, src, residual, packedWeights, scratch []byte, begin, end int, times []time.Duration) {
	for header := range p.listHeaders(scratch) {
		header[headerIsTimed] = 1
		header[headerProducerTime] = 0
	}
	start := time.Since(epoch)
	p.RunWithResidual(dst, src, residual, packedWeights, scratch, begin, end)
	consumer := len(times) - 1
	times[consumer] += time.Since(epoch) - start
	for header := range p.listHeaders(scratch) {
		producerTime := time.Duration(header[headerProducerTime])
		times[consumer] -= producerTime
		consumer--
		times[consumer] += producerTime
	}
}

// epoch is the origin for time.Since, which unlike time.Now reads only the monotonic clock.
var epoch = time.Now()

// fillLineBuffer computes rowCount padded input rows of an image, starting at firstRow, and returns them. Rows that the line
// buffer still holds from the previous row tile are moved instead of recomputed.
func (p *Plan) fillLineBuffer(src, scratch []byte, image, firstRow, rowCount int) []byte {
	layout, producer := &p.input.layout, p.params.Producer
	header, buffer := schema.View[int64](scratch), scratch[lineBufferHeaderBytes:p.inputBufferBytes]
	previousFirstRow, previousEndRow := int(header[headerFirstRow]), int(header[headerEndRow])
	retainedCount := 0
	if header[headerImage] == int64(image) && previousFirstRow < firstRow && firstRow < previousEndRow {
		retainedCount = min(previousEndRow-firstRow, rowCount)
		copy(buffer, buffer[(firstRow-previousFirstRow)*layout.RowStride:][:retainedCount*layout.RowStride])
	}
	header[headerImage] = int64(image)
	header[headerFirstRow], header[headerEndRow] = int64(firstRow), int64(firstRow+rowCount)

	begin, end := layout.clipRows(firstRow, rowCount)
	plan := producer.Plan
	if header[headerIsTimed] != 0 {
		header[headerProducerTime] -= int64(time.Since(epoch))
	}
	for y := max(begin, retainedCount); y < end; y += plan.tileHeight {
		t := tile{firstRow: firstRow + y - layout.topPadding, rowCount: min(plan.tileHeight, end-y), endChannelTile: plan.channelTileCount}
		plan.runTile(buffer[y*layout.RowStride:], src, producer.PackedWeights, scratch[p.producerScratchOffset():], image, t)
	}
	if header[headerIsTimed] != 0 {
		header[headerProducerTime] += int64(time.Since(epoch))
	}
	layout.fillTilePadding(p.planner.strided, buffer, begin, end, rowCount)
	return buffer
}
