// Package imagefile decodes and resizes PNG, JPEG, BMP and WebP files to the pixels that Pillow gives for
//
//	ImageOps.exif_transpose(Image.open(file)).convert(mode).resize(size, Image.BILINEAR)
//
// Libraries decompress PNG, BMP and WebP. JPEG is decoded here, since image/jpeg takes several times as long, and its
// pixels differ from libjpeg's. Chroma upsampling, color conversion and resampling run on SIMD microkernels, one row at
// a time, so the decoder's output is the only full-size buffer.
package imagefile

import (
	"bytes"
	"errors"
	"fmt"
	"image"
	"io"
	"slices"
	"sync"

	"github.com/tflrun/tflrun/pal/simd"
	"github.com/tflrun/tflrun/pal/simd/preprocess"
)

// maxPixelCount bounds the size of an image, so that offsets into a decoder's output fit in 32 bits.
const maxPixelCount = 1 << 27

// decoderStateBytes bounds a decoder's memory that does not depend on the image size: Huffman tables and zlib's window.
const decoderStateBytes = 128 << 10

// codec is one file format.
type codec struct {
	hasSignature func(prefix []byte) bool
	// parseHeader returns an error that wraps io.ErrUnexpectedEOF if prefix ends inside the header.
	parseHeader func(prefix []byte) (Header, error)
	decode      func(content []byte) (*Image, error)
}

var codecs = []codec{
	{hasJPEGSignature, parseJPEGHeader, decodeJPEG},
	{hasPNGSignature, parsePNGHeader, decodePNG},
	{hasWebPSignature, parseWebPHeader, decodeWebP},
	{hasBMPSignature, parseBMPHeader, decodeBMP},
}

func findCodec(prefix []byte) (codec, error) {
	index := slices.IndexFunc(codecs, func(c codec) bool { return c.hasSignature(prefix) })
	if index < 0 {
		return codec{}, errors.New("not a PNG, JPEG, BMP or WebP image")
	}
	return codecs[index], nil
}

// HasSignature reports whether the first 16 bytes of a file identify a supported format.
func HasSignature(prefix []byte) bool {
	_, err := findCodec(prefix)
	return err == nil
}

// Header describes an image file without its pixels.
type Header struct {
	// Size is the stored width and height, before the Exif orientation is applied.
	Size image.Point
	// decoderBytes bounds the decoder's pixel and coefficient buffers.
	decoderBytes int64
	// fileCopyCount is the decoder's other memory, as a multiple of the file size.
	fileCopyCount int64
}

// ReadHeader reads the start of an image file.
func ReadHeader(r io.Reader) (Header, error) {
	var prefix bytes.Buffer
	for readSize := int64(2 << 10); ; readSize *= 4 {
		_, readErr := io.CopyN(&prefix, r, readSize)
		if readErr != nil && !errors.Is(readErr, io.EOF) {
			return Header{}, readErr
		}
		header, err := ParseHeader(prefix.Bytes())
		if readErr != nil || !errors.Is(err, io.ErrUnexpectedEOF) {
			return header, err
		}
	}
}

// ParseHeader is ReadHeader for a file in memory.
func ParseHeader(content []byte) (Header, error) {
	c, err := findCodec(content)
	if err != nil {
		return Header{}, err
	}
	header, err := c.parseHeader(content)
	if err != nil {
		return Header{}, fmt.Errorf("cannot decode the image: %w", err)
	}
	return header, checkSize(header.Size)
}

func checkSize(size image.Point) error {
	if min(size.X, size.Y) <= 0 || max(size.X, size.Y) > maxPixelCount || CountPixels(size) > maxPixelCount {
		return fmt.Errorf("image size %dx%d is not between 1 and %d pixels", size.X, size.Y, maxPixelCount)
	}
	return nil
}

// CountPixels returns width times height.
func CountPixels(size image.Point) int64 { return int64(size.X) * int64(size.Y) }

// EstimatePeakBytes bounds the live memory of Decode and Image.Resize, including the fileSize bytes of content and
// excluding the output. A zero coordinate in outputSize keeps that dimension.
func (h Header) EstimatePeakBytes(fileSize int64, outputSize image.Point, fit Fit) int64 {
	var resizeBytes int64
	// The orientation is not known yet: PNG and WebP may store it after the pixels.
	for _, o := range []orientation{{}, {transposed: true}} {
		resizeBytes = max(resizeBytes, o.planResize(h.Size, ResolveSize(outputSize, o.transposeSize(h.Size)), fit).estimateBytes())
	}
	// Upsampling and color conversion keep up to four component rows, two RGB rows and a gray or alpha row.
	rowBufferBytes := 11 * int64(h.Size.X)
	return decoderStateBytes + fileSize*(1+h.fileCopyCount) + h.decoderBytes + rowBufferBytes + resizeBytes
}

var getKernels = sync.OnceValue(func() *preprocess.Kernels { return preprocess.Select(simd.Best()) })

type (
	// channelReader returns row y of one channel, which is valid until the next call.
	channelReader func(y int) []byte
	// rowReader is a channelReader for all channels.
	rowReader func(y int) preprocess.Row
)

// Image is a decoded image. It is not safe for concurrent use.
type Image struct {
	// size is the stored size.
	size        image.Point
	orientation orientation
	// readRow gives channelCount channels: 1 for gray or 3 for RGB, not multiplied by alpha.
	readRow      rowReader
	channelCount int
	// readAlphaRow is nil for an image without an alpha channel.
	readAlphaRow channelReader
}

// Decode decodes an image file. It allocates what the header asks for, so callers check EstimatePeakBytes first.
func Decode(content []byte) (*Image, error) {
	c, err := findCodec(content)
	if err != nil {
		return nil, err
	}
	m, err := c.decode(content)
	if err != nil {
		return nil, fmt.Errorf("cannot decode the image: %w", err)
	}
	return m, m.checkAlpha()
}

func (m *Image) checkAlpha() error {
	if m.hasContentOnlyInAlpha() {
		return errors.New("the image's content is only in the alpha channel, and without that channel the image is one " +
			"solid color; composite it over the background that the model was trained with")
	}
	return nil
}

// hasContentOnlyInAlpha reports that dropping the alpha channel leaves a blank image, as for strokes on a transparent
// canvas. The color need not be exactly constant, since lossy compression adds noise and ink is often near-black.
func (m *Image) hasContentOnlyInAlpha() bool {
	const minContrastRatio = 16
	if m.readAlphaRow == nil {
		return false
	}
	colorContrast := measureContrast(m.readRow, m.size.Y, m.channelCount, 255/minContrastRatio)
	if colorContrast > 255/minContrastRatio {
		return false
	}
	return measureContrast(joinChannels(m.readAlphaRow), m.size.Y, 1, 255) > minContrastRatio*colorContrast
}

// measureContrast returns the largest max - min of any channel. It stops at the first row where that exceeds threshold.
func measureContrast(readRow rowReader, height, channelCount, threshold int) int {
	minLevels := [3]byte{255, 255, 255}
	var maxLevels [3]byte
	contrast := 0
	for y := 0; y < height && contrast <= threshold; y++ {
		row := readRow(y)
		for channel := range channelCount {
			minLevels[channel] = min(minLevels[channel], slices.Min(row[channel]))
			maxLevels[channel] = max(maxLevels[channel], slices.Max(row[channel]))
			contrast = max(contrast, int(maxLevels[channel]-minLevels[channel]))
		}
	}
	return contrast
}

// Size returns the width and height after the Exif orientation is applied.
func (m *Image) Size() image.Point { return m.orientation.transposeSize(m.size) }

// Layout describes a dense array of 8-bit pixels.
type Layout struct {
	Size image.Point
	// ChannelCount is 1 for BT.601 luma or 3 for RGB.
	ChannelCount int
	// ChannelsFirst selects CHW order instead of HWC.
	ChannelsFirst bool
	Fit           Fit
}

// Strides returns the distance in elements between adjacent pixels of a row, and between the channels of a pixel.
func (l Layout) Strides() (pixelStride, channelStride int) {
	if l.ChannelsFirst {
		return 1, l.Size.X * l.Size.Y
	}
	return l.ChannelCount, 1
}

// Resize writes the upright image to output, fitted to layout.Size.
func (m *Image) Resize(output []byte, layout Layout) {
	if layout.Fit.IsLetterbox {
		for i := range output {
			output[i] = layout.Fit.PadValue
		}
	}
	pixelStride, channelStride := layout.Strides()
	m.resizeStrided(output, layout, pixelStride, channelStride)
}

// ToRGBA returns the upright image, without its alpha channel.
func (m *Image) ToRGBA() *image.RGBA {
	upright := image.NewRGBA(image.Rectangle{Max: m.Size()})
	for i := 3; i < len(upright.Pix); i += 4 {
		upright.Pix[i] = 255
	}
	m.resizeStrided(upright.Pix, Layout{Size: m.Size(), ChannelCount: 3}, 4, 1)
	return upright
}

func (m *Image) resizeStrided(output []byte, layout Layout, pixelStride, channelStride int) {
	readRow := m.readRow
	channelCount := min(m.channelCount, layout.ChannelCount)
	if channelCount < m.channelCount {
		readRow = newLumaConverter(readRow, m.size.X)
	}
	plan := m.orientation.planResize(m.size, layout.Size, layout.Fit)
	readRow = plan.newResizer(readRow, channelCount)

	origin, xStride, yStride := m.orientation.computeStrides(plan.destination, pixelStride, pixelStride*layout.Size.X)
	for y := range plan.vertical.outputCount {
		row := readRow(y)
		for channel := range layout.ChannelCount {
			// A gray row serves all three output channels.
			scatterLevels(output, origin+y*yStride+channel*channelStride, xStride, row[channel%channelCount])
		}
	}
}

func scatterLevels(output []byte, offset, stride int, levels []byte) {
	if stride == 1 {
		copy(output[offset:], levels)
		return
	}
	for _, level := range levels {
		output[offset] = level
		offset += stride
	}
}
