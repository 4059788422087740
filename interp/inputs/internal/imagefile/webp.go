package imagefile

import (
	"bytes"
	"errors"
	"image"
	"io"
	"iter"

	"golang.org/x/image/riff"
	"golang.org/x/image/webp"

	"github.com/tflrun/tflrun/pal/simd/preprocess"
)

func hasWebPSignature(prefix []byte) bool {
	return len(prefix) >= 12 && string(prefix[:4]) == "RIFF" && string(prefix[8:12]) == "WEBP"
}

// iterateWebPChunks yields the identifier and data of each chunk, up to the end of content or a damaged chunk.
func iterateWebPChunks(content []byte) iter.Seq2[string, io.Reader] {
	return func(yield func(string, io.Reader) bool) {
		_, chunks, err := riff.NewReader(bytes.NewReader(content))
		if err != nil {
			return
		}
		for {
			id, _, data, err := chunks.Next()
			if err != nil || !yield(string(id[:]), data) {
				return
			}
		}
	}
}

func parseWebPHeader(prefix []byte) (Header, error) {
	for id := range iterateWebPChunks(prefix) {
		var pixelBytes int64
		switch id {
		case "VP8 ":
			pixelBytes = 2 // 4:2:0 planes, and filter parameters for each macroblock.
		case "VP8L":
			pixelBytes = 7 // RGBA, and either packed palette indices or the subsampled images of the transforms.
		case "ALPH":
			pixelBytes = 8 // The alpha plane is copied out of a lossless image.
		case "ANIM":
			return Header{}, errors.New("animated WebP is not supported")
		default:
			continue
		}
		config, err := webp.DecodeConfig(bytes.NewReader(prefix))
		size := image.Pt(config.Width, config.Height)
		macroblockPadding := image.Pt(15, 15)
		return Header{Size: size, decoderBytes: pixelBytes * CountPixels(size.Add(macroblockPadding)), fileCopyCount: 1}, err
	}
	return Header{}, io.ErrUnexpectedEOF
}

func decodeWebP(content []byte) (*Image, error) {
	decoded, err := webp.Decode(bytes.NewReader(content))
	if err != nil {
		return nil, err
	}
	var m *Image
	switch p := decoded.(type) {
	case *image.YCbCr:
		m = wrapLossyWebP(p)
	case *image.NYCbCrA:
		m = wrapLossyWebP(&p.YCbCr)
		m.readAlphaRow = newPlane(p.A, p.AStride, m.size).getRow
	default:
		m = wrapImage(decoded)
	}
	var found metadata
	for id, data := range iterateWebPChunks(content) {
		switch id {
		case "EXIF":
			found.exif, _ = io.ReadAll(data)
		case "XMP ":
			found.xmp, _ = io.ReadAll(data)
		}
	}
	m.orientation = found.parseOrientation()
	return m, nil
}

// wrapLossyWebP converts a VP8 frame as libwebp does: 4:2:0 chroma is interpolated, and the samples are limited-range.
func wrapLossyWebP(p *image.YCbCr) *Image {
	size := p.Rect.Size()
	chromaSize := computeSubsampledSize(size, image.Pt(2, 2))
	rounding := &preprocess.ChromaRounding{8, 8}
	readYCbCr := joinChannels(
		newPlane(p.Y, p.YStride, size).getRow,
		newBilinearUpsampler(newPlane(p.Cb, p.CStride, chromaSize), rounding, size.X),
		newBilinearUpsampler(newPlane(p.Cr, p.CStride, chromaSize), rounding, size.X),
	)
	return &Image{size: size, channelCount: 3, readRow: newRGBConverter(readYCbCr, size.X, getKernels().ConvertLimitedRange)}
}
