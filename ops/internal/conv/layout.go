package conv

import (
	"github.com/tflrun/tflrun/internal/intmath"
	"github.com/tflrun/tflrun/pal/simd/strided"
)

// Layout describes how a batch of NHWC feature maps is stored. A microkernel reads its input with explicit padding, in
// its own signedness, and possibly with the columns deinterleaved into phases, so that strided columns are adjacent.
type Layout struct {
	// Bytes is the size of the entire batch.
	Bytes int
	// The strides are in bytes. A caller may set only these, to scatter the output of a convolution.
	ImageStride, RowStride, PixelStride int

	// height excludes the padding. All three count pixels.
	height, topPadding, leftPadding int
	overreadBytes                   int
	// Column x of the padded image is pixel x/phaseCount of phase x%phaseCount. A phaseCount of 0 means 1.
	phaseCount, phaseStride int
	// runs lists the ranges of a row that are not padding. It is empty if there is no padding and only one phase.
	runs []pixelRun
	// flipsSign says that 8-bit values have the opposite signedness of their tensor's type.
	flipsSign bool
	// paddingValue is the zero point, replicated to fill 32 bits.
	paddingValue uint32
}

// pixelRun is one phase of a row without its padding: the columns firstColumn, firstColumn+phaseCount, and so on.
type pixelRun struct {
	// offset is the byte offset within the row.
	offset                  int
	firstColumn, pixelCount int
	// paddingBytes is the size of the padding up to the next run, which may be in the next row.
	paddingBytes int
}

func newDenseLayout(batchSize, height, width, pixelBytes int) Layout {
	rowBytes := width * pixelBytes
	return Layout{Bytes: batchSize * height * rowBytes, ImageStride: height * rowBytes, RowStride: rowBytes, PixelStride: pixelBytes}
}

// newInputLayout returns the layout in which a microkernel of the given format reads the input of c.
func newInputLayout(c *Params, format inputFormat) Layout {
	paddedHeight, paddedWidth := c.Y.PaddedSize(format.outputTileSize), c.X.PaddedSize(format.outputTileSize)
	signOffset := format.InputOffset(c.Input)
	l := Layout{
		PixelStride: c.InputChannelCount * c.channelRepeatCount() * format.Input.Size(),
		height:      c.Y.InputSize, topPadding: c.Y.Padding, leftPadding: c.X.Padding,
		overreadBytes: format.overreadBytes, phaseCount: min(format.phaseCount, paddedWidth),
		flipsSign: signOffset != 0, paddingValue: intmath.Replicate(c.InputZeroPoint+signOffset, format.Input.Size()),
	}
	l.phaseStride = intmath.DivideRoundUp(paddedWidth, l.phaseCount) * l.PixelStride
	l.RowStride = l.phaseCount * l.phaseStride
	l.ImageStride = paddedHeight * l.RowStride
	if paddedHeight > c.Y.InputSize || paddedWidth > c.X.InputSize || l.phaseCount > 1 {
		l.findRuns(c.X.InputSize)
		l.ImageStride += l.firstPixelOffset() // the padding after the last run of the last row ends there
	}
	l.Bytes = c.BatchSize*l.ImageStride + l.overreadBytes
	return l
}

// findRuns sets l.runs for an image of width pixels without padding.
func (l *Layout) findRuns(width int) {
	for phase := range l.phaseCount {
		firstColumn := ((phase-l.leftPadding)%l.phaseCount + l.phaseCount) % l.phaseCount
		if firstColumn < width {
			l.runs = append(l.runs, pixelRun{
				offset: l.columnOffset(firstColumn + l.leftPadding), firstColumn: firstColumn,
				pixelCount: intmath.DivideRoundUp(width-firstColumn, l.phaseCount),
			})
		}
	}
	for i := range l.runs {
		nextOffset := l.RowStride + l.runs[0].offset
		if i+1 < len(l.runs) {
			nextOffset = l.runs[i+1].offset
		}
		run := &l.runs[i]
		run.paddingBytes = nextOffset - run.offset - run.pixelCount*l.PixelStride
	}
}

// columnOffset returns the byte offset of column x of the padded image within its row.
func (l *Layout) columnOffset(x int) int {
	if l.phaseCount <= 1 {
		return x * l.PixelStride
	}
	return x%l.phaseCount*l.phaseStride + x/l.phaseCount*l.PixelStride
}

// isUnpadded reports whether there is no padding and only one phase.
func (l *Layout) isUnpadded() bool { return len(l.runs) == 0 }

// isDense reports whether all pixels are adjacent and in order, in either signedness.
func (l *Layout) isDense(height, width, pixelBytes int) bool {
	return l.isUnpadded() && l.PixelStride == pixelBytes && l.RowStride == width*pixelBytes && l.ImageStride == height*l.RowStride
}

// firstPixelOffset returns the lowest byte offset within a row that is not padding.
func (l *Layout) firstPixelOffset() int {
	if l.isUnpadded() {
		return 0
	}
	return l.runs[0].offset
}

// computeTileBytes returns the size of a buffer for rowCount padded rows.
func (l *Layout) computeTileBytes(rowCount int) int {
	return rowCount*l.RowStride + l.firstPixelOffset() + l.overreadBytes
}

// clipRows returns which of the rowCount padded rows from firstRow on are not padding, as a range relative to firstRow.
// If all are padding, begin >= end.
func (l *Layout) clipRows(firstRow, rowCount int) (begin, end int) {
	return max(l.topPadding-firstRow, 0), min(l.topPadding+l.height-firstRow, rowCount)
}

// fillRange writes padding to buffer[begin:end].
func (l *Layout) fillRange(kernels *strided.Kernels, buffer []byte, begin, end int) {
	if begin < end {
		kernels.FillRows(buffer[begin:end], 0, 1, end-begin, l.paddingValue)
	}
}

// fillRunPadding writes the padding after each run of the rows [begin, end) of buffer.
func (l *Layout) fillRunPadding(kernels *strided.Kernels, buffer []byte, begin, end int) {
	for i := range l.runs {
		run := &l.runs[i]
		if run.paddingBytes > 0 {
			start := begin*l.RowStride + run.offset + run.pixelCount*l.PixelStride
			dst := buffer[start : start+(end-begin-1)*l.RowStride+run.paddingBytes]
			kernels.FillRows(dst, l.RowStride, end-begin, run.paddingBytes, l.paddingValue)
		}
	}
}

// fillTilePadding writes all padding of a buffer of rowCount rows. begin and end are the results of clipRows.
func (l *Layout) fillTilePadding(kernels *strided.Kernels, buffer []byte, begin, end, rowCount int) {
	switch {
	case begin >= end:
		l.fillRange(kernels, buffer, 0, rowCount*l.RowStride)
	case !l.isUnpadded():
		l.fillRunPadding(kernels, buffer, begin, end)
		l.fillRange(kernels, buffer, 0, begin*l.RowStride+l.firstPixelOffset())
		l.fillRange(kernels, buffer, end*l.RowStride+l.firstPixelOffset(), rowCount*l.RowStride)
	}
}

// fillImagePadding writes the padding that belongs to the rows [begin, end) of an image, counted without padding. The top
// padding belongs to the first row, and the bottom padding to the last.
func (l *Layout) fillImagePadding(kernels *strided.Kernels, image []byte, begin, end int) {
	if l.isUnpadded() {
		return
	}
	l.fillRunPadding(kernels, image, l.topPadding+begin, l.topPadding+end)
	if begin == 0 {
		l.fillRange(kernels, image, 0, l.topPadding*l.RowStride+l.firstPixelOffset())
	}
	if end == l.height {
		l.fillRange(kernels, image, (l.topPadding+end)*l.RowStride+l.firstPixelOffset(), l.ImageStride)
	}
}
