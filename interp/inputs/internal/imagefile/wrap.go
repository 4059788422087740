package imagefile

import (
	"image"
	"image/draw"
)

// subsamplingFactors holds the pixels per chroma sample, across and down.
var subsamplingFactors = map[image.YCbCrSubsampleRatio]image.Point{
	image.YCbCrSubsampleRatio444: {1, 1}, image.YCbCrSubsampleRatio422: {2, 1}, image.YCbCrSubsampleRatio420: {2, 2},
	image.YCbCrSubsampleRatio440: {1, 2}, image.YCbCrSubsampleRatio411: {4, 1}, image.YCbCrSubsampleRatio410: {4, 2},
}

// NewHeader describes an image that is already decoded, for EstimatePeakBytes. It fails for a size that a file may not have.
func NewHeader(source image.Image) (Header, error) {
	size := source.Bounds().Size()
	// Wrap may convert the image to NRGBA.
	return Header{Size: size, decoderBytes: 4 * CountPixels(size)}, checkSize(size)
}

// Wrap adapts an image that NewHeader accepts. It copies the pixels only if their format is uncommon.
func Wrap(source image.Image) (*Image, error) {
	m := wrapImage(source)
	return m, m.checkAlpha()
}

// convertToNRGBA serves the formats for which wrapImage has no row reader.
func convertToNRGBA(source image.Image) *image.NRGBA {
	converted := image.NewNRGBA(source.Bounds())
	draw.Draw(converted, converted.Rect, source, converted.Rect.Min, draw.Src)
	return converted
}

// isChromaAligned reports whether the image starts at the edge of a chroma sample, which a subimage may not.
func isChromaAligned(p *image.YCbCr) bool {
	factor := subsamplingFactors[p.SubsampleRatio]
	return factor != image.Point{} && p.Rect.Min.X >= 0 && p.Rect.Min.Y >= 0 && p.Rect.Min.X%factor.X == 0 && p.Rect.Min.Y%factor.Y == 0
}

// newYCbCrReader converts an aligned image like a JPEG file.
func newYCbCrReader(p *image.YCbCr) rowReader {
	size, factor := p.Rect.Size(), subsamplingFactors[p.SubsampleRatio]
	chromaSize := computeSubsampledSize(size, factor)
	readYCbCr := joinChannels(
		newPlane(p.Y, p.YStride, size).getRow,
		newJPEGUpsampler(newPlane(p.Cb, p.CStride, chromaSize), factor, size.X),
		newJPEGUpsampler(newPlane(p.Cr, p.CStride, chromaSize), factor, size.X),
	)
	return newRGBConverter(readYCbCr, size.X, getKernels().ConvertFullRange)
}
