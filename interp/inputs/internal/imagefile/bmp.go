package imagefile

import (
	"bytes"
	"image"

	"golang.org/x/image/bmp"
)

// hasBMPSignature also checks the header's reserved bytes, since text may start with "BM" too.
func hasBMPSignature(prefix []byte) bool {
	return len(prefix) >= 10 && string(prefix[:2]) == "BM" && string(prefix[6:10]) == "\x00\x00\x00\x00"
}

func parseBMPHeader(prefix []byte) (Header, error) {
	config, err := bmp.DecodeConfig(bytes.NewReader(prefix))
	size := image.Pt(config.Width, config.Height)
	// The decoder buffers one row of the file.
	return Header{Size: size, decoderBytes: getDecodedPixelBytes(config.ColorModel, false) * CountPixels(size.Add(image.Pt(0, 1)))}, err
}

func decodeBMP(content []byte) (*Image, error) {
	decoded, err := bmp.Decode(bytes.NewReader(content))
	if err != nil {
		return nil, err
	}
	return wrapImage(decoded), nil
}
