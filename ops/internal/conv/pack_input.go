package conv

import (
	"github.com/tflrun/tflrun/internal/intmath"
	"github.com/tflrun/tflrun/internal/memory"
	"github.com/tflrun/tflrun/pal/simd/strided"
	"github.com/tflrun/tflrun/schema"
)

// inputPacker copies rows of a dense input into a buffer with the kernel's layout. It pads them, converts their type and
// deinterleaves their columns.
type inputPacker struct {
	copyRows   func(dst, src []byte, dstStride, srcStride, rowCount, rowBytes int, signMask uint32)
	copyPixels func(dst, src []byte, grid *strided.PixelGrid, rowCount int, signMask uint32)
	signMask   uint32
	strided    *strided.Kernels

	// layout is the destination of the copy. It is the kernel's layout, except that it has no repeated channels.
	layout *Layout
	// runs is not empty, and grids has an entry for each run.
	runs  []pixelRun
	grids []strided.PixelGrid
	// srcRowBytes is the size of an input row, and srcRowStride the distance between the rows that are read.
	srcRowBytes, srcRowStride int
	// copiesPixels says that a row is copied pixel by pixel, and isContiguous that all rows are copied as one range.
	copiesPixels, isContiguous bool

	// repeatChannels is set for a depth multiplier above 1. The copy then goes to unrepeatedOffset in the buffer, and
	// repeatChannels expands each of its rows to a row of kernelLayout.
	repeatChannels   *strided.Copier
	unrepeatedOffset int
	kernelLayout     *Layout
}

func newInputPacker(kernels *strided.Kernels, c *Params, format inputFormat, kernelLayout *Layout, src denseStrides) *inputPacker {
	pixelBytes, elementBytes := c.inputPixelBytes(), format.Input.Size()
	p := &inputPacker{
		copyRows: kernels.CopyRows, copyPixels: kernels.CopyPixels, strided: kernels,
		layout: kernelLayout, kernelLayout: kernelLayout, srcRowBytes: c.X.InputSize * pixelBytes, srcRowStride: src.row,
	}
	if format.Input == schema.Int16 && c.Input != schema.Int16 {
		p.copyRows, p.copyPixels = kernels.WidenRows, kernels.WidenPixels
	}
	if kernelLayout.flipsSign {
		p.signMask = intmath.Replicate(0x80, elementBytes)
	}
	repeatCount := c.channelRepeatCount()
	if repeatCount > 1 {
		unrepeated := *c
		unrepeated.OutputChannelCount = c.InputChannelCount
		format.overreadBytes = 0
		p.layout = new(newInputLayout(&unrepeated, format))
		p.repeatChannels = new(kernels.NewCopier(elementBytes, []strided.Axis{
			{Count: p.layout.RowStride / elementBytes, DstStride: repeatCount * elementBytes, SrcStride: elementBytes},
			{Count: repeatCount, DstStride: elementBytes, SrcStride: 0},
		}))
	}
	p.copiesPixels = p.layout.phaseCount > 1 || src.pixel != pixelBytes
	p.isContiguous = p.layout.isUnpadded() && !p.copiesPixels && src.row == p.srcRowBytes && src.image == c.Y.InputSize*src.row
	p.runs = p.layout.runs
	if p.layout.isUnpadded() {
		p.runs = []pixelRun{{pixelCount: c.X.InputSize}}
	}
	for _, run := range p.runs {
		p.grids = append(p.grids, strided.PixelGrid{
			PixelCount: run.pixelCount, PixelBytes: pixelBytes, DstPixelStride: p.layout.PixelStride, SrcPixelStride: p.layout.phaseCount * src.pixel,
			DstRowStride: p.layout.RowStride, SrcRowStride: src.row,
		})
	}
	return p
}

// planBuffer prepares for up to rowCount padded rows, and returns the size of the buffer.
func (p *inputPacker) planBuffer(rowCount int) int {
	bytes := p.kernelLayout.computeTileBytes(rowCount)
	if p.repeatChannels == nil {
		return bytes
	}
	p.unrepeatedOffset = intmath.RoundUp(bytes, memory.CacheLine)
	return p.unrepeatedOffset + p.layout.computeTileBytes(min(rowCount, p.layout.height))
}

// packContiguous packs the first srcBytes of src. isContiguous must be set.
func (p *inputPacker) packContiguous(buffer, src []byte, srcBytes int) {
	p.copyRows(buffer, src, 0, 0, 1, srcBytes, p.signMask)
}

// pack fills buffer with rowCount rows of the padded image, starting at the padded row firstRow.
func (p *inputPacker) pack(buffer, image []byte, firstRow, rowCount int) {
	if p.repeatChannels == nil {
		p.packUnrepeated(buffer, image, firstRow, rowCount)
		return
	}
	// Rows of padding, of which a dilation can cause many, are filled directly.
	begin := min(max(p.layout.topPadding-firstRow, 0), rowCount)
	end := max(min(p.layout.topPadding+p.layout.height-firstRow, rowCount), begin)
	p.packUnrepeated(buffer[p.unrepeatedOffset:], image, firstRow+begin, end-begin)
	rowStride := p.kernelLayout.RowStride
	for y := begin; y < end; y++ {
		p.repeatChannels.Run(buffer, y*rowStride, buffer, p.unrepeatedOffset+(y-begin)*p.layout.RowStride)
	}
	p.layout.fillRange(p.strided, buffer, 0, begin*rowStride)
	p.layout.fillRange(p.strided, buffer, end*rowStride, rowCount*rowStride)
}

// packUnrepeated is pack into p.layout.
func (p *inputPacker) packUnrepeated(buffer, image []byte, firstRow, rowCount int) {
	layout := p.layout
	begin, end := layout.clipRows(firstRow, rowCount)
	layout.fillTilePadding(p.strided, buffer, begin, end, rowCount)
	if begin >= end {
		return
	}
	src := image[(firstRow+begin-layout.topPadding)*p.srcRowStride:]
	switch {
	case p.isContiguous:
		p.packContiguous(buffer, src, (end-begin)*p.srcRowBytes)
	case p.copiesPixels:
		p.packPhases(buffer[begin*layout.RowStride:], src, end-begin)
	default:
		dst := buffer[begin*layout.RowStride+layout.firstPixelOffset():]
		p.copyRows(dst, src, layout.RowStride, p.srcRowStride, end-begin, p.srcRowBytes, p.signMask)
	}
}

// packPhases copies rowCount rows, one phase at a time. It works on blocks of rows that stay in the L1 cache meanwhile.
func (p *inputPacker) packPhases(dst, src []byte, rowCount int) {
	const blockBytes = 8 << 10
	blockRowCount := max(blockBytes/p.srcRowBytes, 1)
	for y := 0; y < rowCount; y += blockRowCount {
		for i := range p.runs {
			run, grid := &p.runs[i], &p.grids[i]
			p.copyPixels(dst[y*p.layout.RowStride+run.offset:], src[y*p.srcRowStride+run.firstColumn*grid.PixelBytes:], grid,
				min(blockRowCount, rowCount-y), p.signMask)
		}
	}
}
