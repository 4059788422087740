package imagefile

import (
	"bytes"
	"image"
	"image/jpeg"
	"sync"
)

func hasJPEGSignature(prefix []byte) bool { return bytes.HasPrefix(prefix, []byte{0xff, markerSOI}) }

func parseJPEGHeader(prefix []byte) (Header, error) {
	h, err := readJPEGHeader(prefix)
	if err != nil {
		return Header{}, err
	}
	// The decoder copies a scan without its byte stuffing.
	header := Header{Size: h.size, fileCopyCount: 1}
	for _, c := range h.components {
		blockCount, bufferedCount := h.countBlocks(c)
		header.decoderBytes += (CountPixels(blockCount) + 2*int64(bufferedCount)) * jpegBlockSize * jpegBlockSize
	}
	return header, nil
}

func decodeJPEG(content []byte) (*Image, error) {
	h, err := readJPEGHeader(content)
	if err != nil {
		return nil, err
	}
	planes, err := h.decodePlanes(content)
	if err != nil {
		return nil, err
	}
	m := &Image{size: h.size, orientation: h.parseOrientation(), channelCount: min(len(planes), 3)}
	components := make([]channelReader, len(planes))
	for i, p := range planes {
		components[i] = newJPEGUpsampler(p, h.components[i].subsampling, h.size.X)
	}
	m.readRow = joinChannels(components[:m.channelCount]...)
	if m.channelCount == 3 && h.isYCbCr() {
		m.readRow = newRGBConverter(m.readRow, h.size.X, getKernels().ConvertFullRange)
	}
	if len(components) == 4 {
		m.readRow = newCMYKConverter(m.readRow, components[3], h.size.X, h.isYCbCr())
	}
	return m, nil
}

// getDefaultHuffmanTables returns the DHT payload for the tables in annex K of T.81, which Motion JPEG frames use
// without storing them. The encoder of image/jpeg always writes those tables.
var getDefaultHuffmanTables = sync.OnceValue(func() []byte {
	var encoded bytes.Buffer
	_ = jpeg.Encode(&encoded, image.NewRGBA(image.Rect(0, 0, 1, 1)), nil) // Writing to memory cannot fail.
	for rest := encoded.Bytes()[2:]; ; {
		marker, payload, next, err := cutSegment(rest)
		if err != nil || marker == markerDHT {
			return payload
		}
		rest = next
	}
})
