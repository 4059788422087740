package imagefile

import (
	"image"
	"image/color"

	"github.com/tflrun/tflrun/pal/simd/preprocess"
)

// newRow allocates channelCount channels of width pixels.
func newRow(width, channelCount int) (row preprocess.Row) {
	for channel := range channelCount {
		row[channel] = make([]byte, width)
	}
	return row
}

// joinChannels reads up to three channels together.
func joinChannels(channels ...channelReader) rowReader {
	return func(y int) (row preprocess.Row) {
		for i, readChannel := range channels {
			row[i] = readChannel(y)
		}
		return row
	}
}

// wrapImage adapts an image of the standard library, such as from the PNG, BMP and lossless WebP decoders.
// Of a 16-bit sample, which is stored big-endian, it takes the high byte.
func wrapImage(decoded image.Image) *Image {
	m := &Image{size: decoded.Bounds().Size(), channelCount: 3}
	// gather reads one byte of every pixel, starting at pixels[0].
	gather := func(pixels []byte, rowStride, pixelStride int) channelReader {
		output := make([]byte, m.size.X)
		return func(y int) []byte {
			for x := range output {
				output[x] = pixels[y*rowStride+x*pixelStride]
			}
			return output
		}
	}
	splitRGBA := func(pixels []byte, rowStride int) rowReader {
		rgb := newRow(m.size.X, 3)
		return func(y int) preprocess.Row {
			getKernels().SplitRGBA(rgb, pixels[y*rowStride:])
			return rgb
		}
	}
	splitRGBA64 := func(pixels []byte, rowStride int) rowReader {
		return joinChannels(gather(pixels, rowStride, 8), gather(pixels[2:], rowStride, 8), gather(pixels[4:], rowStride, 8))
	}
	switch p := decoded.(type) {
	case *image.Gray:
		m.channelCount = 1
		m.readRow = joinChannels(newPlane(p.Pix, p.Stride, m.size).getRow)
	case *image.Gray16:
		m.channelCount = 1
		m.readRow = joinChannels(gather(p.Pix, p.Stride, 2))
	case *image.RGBA:
		if !p.Opaque() {
			return wrapImage(convertToNRGBA(p))
		}
		m.readRow = splitRGBA(p.Pix, p.Stride)
	case *image.RGBA64:
		if !p.Opaque() {
			return wrapImage(convertToNRGBA(p))
		}
		m.readRow = splitRGBA64(p.Pix, p.Stride)
	case *image.NRGBA:
		m.readRow = splitRGBA(p.Pix, p.Stride)
		m.readAlphaRow = gather(p.Pix[3:], p.Stride, 4)
	case *image.NRGBA64:
		m.readRow = splitRGBA64(p.Pix, p.Stride)
		m.readAlphaRow = gather(p.Pix[6:], p.Stride, 8)
	case *image.Paletted:
		m.readRow, m.readAlphaRow = newPaletteReaders(p)
	case *image.YCbCr:
		if !isChromaAligned(p) {
			return wrapImage(convertToNRGBA(p))
		}
		m.readRow = newYCbCrReader(p)
	default:
		return wrapImage(convertToNRGBA(p))
	}
	return m
}

func newPaletteReaders(p *image.Paletted) (readRow rowReader, readAlphaRow channelReader) {
	var tables [4][256]byte
	for i, entry := range p.Palette[:min(len(p.Palette), 256)] {
		c, _ := color.NRGBAModel.Convert(entry).(color.NRGBA)
		tables[0][i], tables[1][i], tables[2][i], tables[3][i] = c.R, c.G, c.B, c.A
	}
	indices := newPlane(p.Pix, p.Stride, p.Rect.Size())
	lookUp := func(table *[256]byte) channelReader {
		output := make([]byte, indices.size.X)
		return func(y int) []byte {
			for x, index := range indices.getRow(y) {
				output[x] = table[index]
			}
			return output
		}
	}
	return joinChannels(lookUp(&tables[0]), lookUp(&tables[1]), lookUp(&tables[2])), lookUp(&tables[3])
}

// newLumaConverter converts RGB rows to BT.601 luma.
func newLumaConverter(readRow rowReader, width int) rowReader {
	luma := newRow(width, 1)
	return func(y int) preprocess.Row {
		getKernels().ComputeLuma(luma[0], readRow(y))
		return luma
	}
}

// newRGBConverter applies convert to rows of three full-resolution components.
func newRGBConverter(readRow rowReader, width int, convert func(rgb, components preprocess.Row)) rowReader {
	rgb := newRow(width, 3)
	return func(y int) preprocess.Row {
		convert(rgb, readRow(y))
		return rgb
	}
}

// newCMYKConverter converts CMYK to RGB without a color profile, as Pillow does. JPEG stores inks inverted, with 255
// for none. isYCCK says that readRow gives cyan, magenta and yellow with 0 for none instead.
func newCMYKConverter(readRow rowReader, readBlackRow channelReader, width int, isYCCK bool) rowReader {
	var invertMask byte
	if isYCCK {
		invertMask = 255
	}
	rgb := newRow(width, 3)
	return func(y int) preprocess.Row {
		black := readBlackRow(y)
		for channel, levels := range readRow(y) {
			for x := range width {
				rgb[channel][x] = byte((int(levels[x]^invertMask)*int(black[x]) + 127) / 255)
			}
		}
		return rgb
	}
}
