package conv

import (
	"github.com/tflrun/tflrun/internal/intmath"
	"github.com/tflrun/tflrun/internal/window"
)

// inputSource says where a kernel finds the input rows of a tile.
type inputSource uint8

const (
	// inputInPlace is the input tensor, which already has the kernel's layout.
	inputInPlace inputSource = iota
	// inputUnpadded is the tile's entire image in the dense input tensor. The kernel clips its windows to the image.
	inputUnpadded
	// inputPacked is a copy of the rows in scratch memory, in the kernel's layout.
	inputPacked
	// inputPackedAtEnd is inputInPlace, except for tiles whose overread would pass the end of the tensor.
	inputPackedAtEnd
	// inputProduced is a line buffer in scratch memory, which a fused producer fills on demand.
	inputProduced
)

// inputPlan describes how the input reaches the kernel.
type inputPlan struct {
	// packer is set for inputPacked and inputPackedAtEnd.
	packer *inputPacker
	source inputSource
	// layout is the layout that the kernel reads.
	layout         Layout
	outputTileSize int
	// dense holds the strides of the input tensor. It is not set if the tensor has a shared layout.
	dense denseStrides
}

// denseStrides locates the pixels that a convolution reads in a dense NHWC tensor. The strides are in bytes.
type denseStrides struct{ image, row, pixel int }

// planInput chooses the input source for a kernel that reads a padded input of the given format.
func (p *Plan) planInput(format inputFormat) {
	c, input := &p.params, &p.input
	input.layout = newInputLayout(c, format)
	input.outputTileSize = format.outputTileSize
	switch {
	case c.Producer != nil:
		input.source = inputProduced
		p.inputBytes = c.Producer.Plan.inputBytes
	case c.hasSharedLayout:
		input.source = inputInPlace
		p.inputBytes = input.layout.Bytes
	case format.Input == c.Input && input.layout.isUnpadded() && format.overreadBytes == 0:
		input.source = inputInPlace
		p.planDenseInput()
	default:
		input.source = inputPacked
		p.planDenseInput()
		p.planPacker(format)
	}
}

// planUnpaddedInput is planInput for a kernel that clips its windows. The padded layout only guides the tile height.
func (p *Plan) planUnpaddedInput(format inputFormat) {
	p.input = inputPlan{source: inputUnpadded, layout: newInputLayout(&p.params, format)}
	p.planDenseInput()
}

func (p *Plan) planDenseInput() {
	c := &p.params
	rowBytes := c.X.InputSize * c.inputPixelBytes()
	p.input.dense = denseStrides{image: c.Y.InputSize * rowBytes, row: rowBytes, pixel: c.inputPixelBytes()}
	p.inputBytes = c.BatchSize * p.input.dense.image
}

func (p *Plan) planPacker(format inputFormat) {
	c, input := &p.params, &p.input
	// A depthwise convolution may use GEMM because of its stride, which must then remain.
	if c.IsDepthwise == c.usesDepthwiseKernel() {
		subsampleAxis(&c.Y, &input.dense.row)
		if subsampleAxis(&c.X, &input.dense.pixel) {
			format.phaseCount = 1
		}
		input.layout = newInputLayout(c, format)
	}
	input.packer = newInputPacker(p.planner.strided, c, format, &input.layout, input.dense)
	if input.packer.isContiguous && format.Input == c.Input && c.channelRepeatCount() == 1 {
		input.source = inputPackedAtEnd
	}
}

// subsampleAxis moves the stride of a kernel of size 1 into byteStride, so that only the pixels that are read are
// packed. It reports whether that was possible.
func subsampleAxis(a *window.Axis, byteStride *int) bool {
	if a.KernelSize > 1 || a.Padding > 0 || a.Stride == 1 || a.Extent(a.OutputSize) > a.InputSize {
		return false
	}
	*byteStride *= min(a.Stride, a.InputSize)
	*a = window.Pointwise(a.OutputSize)
	return true
}

// planInputBuffer returns the scratch memory that the input source needs. The tiles must be planned.
func (p *Plan) planInputBuffer() int {
	c, input := &p.params, &p.input
	rowCount := c.Y.Extent(p.tileHeight)
	switch input.source {
	case inputProduced:
		c.Producer.Plan.limitTileHeight(rowCount)
		return lineBufferHeaderBytes + input.layout.computeTileBytes(rowCount)
	case inputPacked, inputPackedAtEnd:
		if c.BatchSize*p.rowTileCount == 1 {
			input.source = inputPacked // the output of a single tile can then overwrite the input
		}
		return input.packer.planBuffer(rowCount)
	}
	return 0
}

// loadInput returns the input of tile t of an image, in the form that the input source defines. Except for inputUnpadded,
// it starts at the first padded row that t reads.
func (p *Plan) loadInput(src, scratch []byte, image int, t tile) []byte {
	input, y := &p.input, &p.params.Y
	firstRow := t.firstRow * y.Stride
	offset := image*input.layout.ImageStride + firstRow*input.layout.RowStride
	switch input.source {
	case inputInPlace:
		return src[offset:]
	case inputUnpadded:
		return src[image*input.dense.image:]
	case inputProduced:
		return p.fillLineBuffer(src, scratch, image, firstRow, y.Extent(t.rowCount))
	case inputPackedAtEnd:
		if offset+input.layout.computeTileBytes(y.Extent(t.rowCount)) <= p.inputBytes {
			return src[offset:]
		}
	}
	rowCount := y.Extent(intmath.RoundUp(t.rowCount, input.outputTileSize))
	input.packer.pack(scratch[:p.inputBufferBytes], src[image*input.dense.image:], firstRow, rowCount)
	return scratch
}
