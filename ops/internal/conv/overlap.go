package conv

// OverlapDistance returns how many bytes before the input the output must start for the two to overlap safely, if one
// thread runs the items in order.
func (p *Plan) OverlapDistance() int {
	c := &p.params
	// A tile with an input buffer has read all its input from the tensor before it writes any output.
	readsBeforeWriting := p.channelTileCount == 1 && (p.input.source == inputPacked || p.input.source == inputProduced)
	// The distance is linear in the image and the row tile, except for the first and the last row tile, so its maximum
	// is at one of these.
	distance := 0
	for _, image := range [...]int{0, min(1, c.BatchSize-1), c.BatchSize - 1} {
		for _, rowTile := range [...]int{0, min(1, p.rowTileCount-1), max(p.rowTileCount-2, 0), p.rowTileCount - 1} {
			readOffset := p.computeMinReadOffset(image, rowTile*p.tileHeight*c.Y.Stride+p.countRetainedRows(rowTile))
			if !readsBeforeWriting {
				distance = max(distance, p.computeWrittenBytes(image, rowTile+1)-readOffset)
			} else if image+rowTile > 0 {
				distance = max(distance, p.computeWrittenBytes(image, rowTile)-readOffset)
			}
		}
	}
	return distance
}

// OverlapBytes returns how much memory the input and the output can share.
func (p *Plan) OverlapBytes() int {
	return min(max(p.outputBytes-p.OverlapDistance(), 0), p.inputBytes)
}

// computeWrittenBytes returns the size of the part of the output that is written after rowTileCount row tiles of an image.
func (p *Plan) computeWrittenBytes(image, rowTileCount int) int {
	output := &p.output
	if rowTileCount == 0 || rowTileCount == p.rowTileCount {
		return (image + rowTileCount/p.rowTileCount) * output.ImageStride
	}
	return image*output.ImageStride + (output.topPadding+rowTileCount*p.tileHeight)*output.RowStride + output.firstPixelOffset()
}

// countRetainedRows returns how many input rows of a row tile remain in the line buffer from the previous one.
func (p *Plan) countRetainedRows(rowTile int) int {
	if rowTile == 0 || p.input.source != inputProduced {
		return 0
	}
	return max(p.params.Y.Extent(1)-p.params.Y.Stride, 0)
}

// computeMinReadOffset returns a lower bound, possibly negative, on the offsets in the input tensor that are read for the
// padded input rows from row on.
func (p *Plan) computeMinReadOffset(image, row int) int {
	input := &p.input
	switch input.source {
	case inputInPlace:
		return image*input.layout.ImageStride + row*input.layout.RowStride
	case inputProduced:
		producer := p.params.Producer.Plan
		return producer.computeMinReadOffset(image, (row-input.layout.topPadding)*producer.params.Y.Stride)
	}
	return image*input.dense.image + (row-input.layout.topPadding)*input.dense.row
}
