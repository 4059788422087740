package imagefile

import (
	"bytes"
	"compress/zlib"
	"encoding/binary"
	"encoding/hex"
	"image"
	"image/color"
	"image/png"
	"io"
	"iter"
)

const pngSignature = "\x89PNG\r\n\x1a\n"

// maxPNGTextBytes bounds a decompressed text chunk, as in Pillow.
const maxPNGTextBytes = 1 << 20

func hasPNGSignature(prefix []byte) bool { return bytes.HasPrefix(prefix, []byte(pngSignature)) }

// iteratePNGChunks yields the type and data of each chunk. The data of a truncated last chunk is incomplete.
func iteratePNGChunks(content []byte) iter.Seq2[string, []byte] {
	const headerSize, checksumSize = 8, 4
	return func(yield func(string, []byte) bool) {
		for rest := content[len(pngSignature):]; len(rest) >= headerSize; {
			dataSize := int(min(int64(binary.BigEndian.Uint32(rest)), int64(len(rest)-headerSize)))
			if !yield(string(rest[4:headerSize]), rest[headerSize:][:dataSize]) {
				return
			}
			rest = rest[min(len(rest), headerSize+dataSize+checksumSize):]
		}
	}
}

func parsePNGHeader(prefix []byte) (Header, error) {
	config, err := png.DecodeConfig(bytes.NewReader(prefix))
	if err != nil {
		return Header{}, err
	}
	var hasColorKey, isInterlaced bool
	for chunkType, data := range iteratePNGChunks(prefix) {
		switch chunkType {
		case "IHDR":
			isInterlaced = isInterlaced || len(data) == 13 && data[12] != 0
		case "tRNS":
			hasColorKey = true
		case "IDAT":
			size := image.Pt(config.Width, config.Height)
			pixelBytes := getDecodedPixelBytes(config.ColorModel, hasColorKey)
			if isInterlaced {
				pixelBytes *= 2 // Each Adam7 pass is decoded into a separate image.
			}
			// Unfiltering keeps two rows.
			return Header{Size: size, decoderBytes: pixelBytes * CountPixels(size.Add(image.Pt(0, 2)))}, nil
		}
	}
	return Header{}, io.ErrUnexpectedEOF
}

// getDecodedPixelBytes returns the size of a pixel in the PNG or BMP decoder's output. A color key turns gray into RGBA.
func getDecodedPixelBytes(model color.Model, hasColorKey bool) int64 {
	if _, isPaletted := model.(color.Palette); isPaletted {
		return 1
	}
	switch {
	case model == color.GrayModel && !hasColorKey:
		return 1
	case model == color.Gray16Model && !hasColorKey:
		return 2
	case model == color.Gray16Model, model == color.RGBA64Model, model == color.NRGBA64Model:
		return 8
	}
	return 4
}

func decodePNG(content []byte) (*Image, error) {
	decoded, err := png.Decode(bytes.NewReader(content))
	if err != nil {
		return nil, err
	}
	m := wrapImage(decoded)
	m.orientation = findPNGMetadata(content).parseOrientation()
	return m, nil
}

func findPNGMetadata(content []byte) metadata {
	var found metadata
	var rawProfile, xmp pngText
	for chunkType, data := range iteratePNGChunks(content) {
		keyword, body, _ := bytes.Cut(data[:min(len(data), maxPNGTextBytes)], []byte{0})
		switch {
		case chunkType == "eXIf":
			found.exif = data
		case chunkType != "tEXt" && chunkType != "zTXt" && chunkType != "iTXt":
		case string(keyword) == "Raw profile type exif":
			rawProfile = pngText{chunkType, body}
		case string(keyword) == "XML:com.adobe.xmp":
			xmp = pngText{chunkType, body}
		}
	}
	found.xmp = xmp.decode()
	// ImageMagick writes Exif as text: an empty line, the profile's name, its length, and then lines of hex digits.
	if lines := bytes.SplitN(rawProfile.decode(), []byte("\n"), 4); found.exif == nil && len(lines) == 4 {
		found.exif, _ = hex.AppendDecode(nil, bytes.ReplaceAll(lines[3], []byte("\n"), nil))
	}
	return found
}

// pngText is a text chunk. Its body follows the keyword.
type pngText struct {
	chunkType string
	body      []byte
}

// decode returns the text, or as much of it as is undamaged.
func (t pngText) decode() []byte {
	if len(t.body) < 2 || t.chunkType == "tEXt" {
		return t.body
	}
	text := t.body[1:] // zTXt starts with the compression method.
	if t.chunkType == "iTXt" {
		// A compression flag and method precede the language tag and the translated keyword.
		fields := bytes.SplitN(t.body[2:], []byte{0}, 3)
		text = fields[len(fields)-1]
		if t.body[0] == 0 {
			return text
		}
	}
	decompressor, err := zlib.NewReader(bytes.NewReader(text))
	if err != nil {
		return nil
	}
	text, _ = io.ReadAll(io.LimitReader(decompressor, maxPNGTextBytes))
	return text
}
