package imagefile

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"image"
	"io"

	"github.com/tflrun/tflrun/pal/simd/preprocess"
)

// JPEG marker codes, from table B.1 of ITU-T T.81.
const (
	markerSOF0  = 0xc0 // start of frame: baseline
	markerSOF1  = 0xc1 // start of frame: extended sequential
	markerSOF2  = 0xc2 // start of frame: progressive
	markerDHT   = 0xc4 // define Huffman tables
	markerSOF15 = 0xcf
	markerRST0  = 0xd0 // restart
	markerRST7  = 0xd7
	markerSOI   = 0xd8 // start of image
	markerEOI   = 0xd9 // end of image
	markerSOS   = 0xda // start of scan
	markerDQT   = 0xdb // define quantization tables
	markerDRI   = 0xdd // define restart interval
	markerAPP0  = 0xe0 // JFIF
	markerAPP1  = 0xe1 // Exif or XMP
	markerAPP14 = 0xee // Adobe
)

// jpegBlockSize is the width and height of a DCT block.
const jpegBlockSize = preprocess.BlockSize

func isRestartMarker(marker byte) bool { return markerRST0 <= marker && marker <= markerRST7 }

// findMarker returns the offset of the next marker that is not a restart marker, or len(data). Like libjpeg, it skips
// fill bytes and any other bytes before the marker.
func findMarker(data []byte) int {
	for offset := 0; ; offset++ {
		distance := bytes.IndexByte(data[offset:], 0xff)
		offset += distance
		if distance < 0 || offset+1 == len(data) {
			return len(data)
		}
		if code := data[offset+1]; code != 0 && code != 0xff && !isRestartMarker(code) {
			return offset
		}
	}
}

// cutSegment returns the first marker segment in data, and the bytes after it.
func cutSegment(data []byte) (marker byte, payload, rest []byte, err error) {
	data = data[findMarker(data):]
	if len(data) >= 2 && data[1] == markerEOI {
		return markerEOI, nil, data[2:], nil
	}
	if len(data) < 4 {
		return 0, nil, nil, io.ErrUnexpectedEOF
	}
	length := int(binary.BigEndian.Uint16(data[2:]))
	switch {
	case length < 2:
		return 0, nil, nil, fmt.Errorf("JPEG segment %#x has invalid length %d", data[1], length)
	case 2+length > len(data):
		return 0, nil, nil, io.ErrUnexpectedEOF
	}
	return data[1], data[4 : 2+length], data[2+length:], nil
}

// jpegComponent is one color component of a frame.
type jpegComponent struct {
	id, quantizationTable byte
	// blocksPerMCU holds the sampling factors: the component's blocks in a minimum coded unit, across and down.
	blocksPerMCU image.Point
	// subsampling is the number of pixels per sample, across and down.
	subsampling image.Point
	size        image.Point
}

// jpegHeader holds the segments before the first scan.
type jpegHeader struct {
	metadata
	size       image.Point
	components []jpegComponent
	// mcuCount is the number of minimum coded units in an interleaved scan, across and down.
	mcuCount image.Point

	isProgressive, hasHuffmanTables, hasJFIF, hasAdobe bool
	adobeTransform                                     byte

	firstScanComponentCount int
}

func readJPEGHeader(content []byte) (*jpegHeader, error) {
	h := &jpegHeader{}
	for rest := content[2:]; ; {
		marker, payload, next, err := cutSegment(rest)
		rest = next
		switch {
		case err != nil:
			return nil, err
		case marker == markerSOS && h.components != nil && len(payload) > 0:
			h.firstScanComponentCount = int(payload[0])
			return h, nil
		case marker == markerSOS, marker == markerEOI:
			return nil, errors.New("the JPEG file has no frame header followed by a scan")
		case marker == markerDHT:
			h.hasHuffmanTables = true
		case markerSOF0 <= marker && marker <= markerSOF15:
			if err := h.parseFrame(marker, payload); err != nil {
				return nil, err
			}
		default:
			h.parseApplicationSegment(marker, payload)
		}
	}
}

func (h *jpegHeader) parseApplicationSegment(marker byte, payload []byte) {
	hasPrefix := func(prefix string) bool { return bytes.HasPrefix(payload, []byte(prefix)) }
	switch {
	case marker == markerAPP0 && hasPrefix("JFIF\x00"):
		h.hasJFIF = true
	case marker == markerAPP1 && hasPrefix("Exif\x00\x00") && h.exif == nil:
		h.exif = payload
	case marker == markerAPP1 && hasPrefix("http://ns.adobe.com/xap/1.0/\x00"):
		h.xmp = payload
	case marker == markerAPP14 && hasPrefix("Adobe") && len(payload) >= 12:
		h.hasAdobe = true
		h.adobeTransform = payload[11]
	}
}

func (h *jpegHeader) parseFrame(marker byte, payload []byte) error {
	const fixedSize, componentSize = 6, 3
	switch {
	case marker > markerSOF2:
		return fmt.Errorf("lossless, hierarchical and arithmetic-coded JPEG (marker %#x) are not supported", marker)
	case h.components != nil:
		return errors.New("the JPEG file has several frame headers")
	case len(payload) < fixedSize || len(payload) != fixedSize+componentSize*int(payload[5]):
		return fmt.Errorf("the JPEG frame header has invalid length %d", len(payload))
	case payload[0] != 8:
		return fmt.Errorf("JPEG with %d bits per sample is not supported", payload[0])
	case payload[5] != 1 && payload[5] != 3 && payload[5] != 4:
		return fmt.Errorf("JPEG with %d components is not supported", payload[5])
	}
	h.isProgressive = marker == markerSOF2
	h.size = image.Pt(int(binary.BigEndian.Uint16(payload[3:])), int(binary.BigEndian.Uint16(payload[1:])))
	h.components = make([]jpegComponent, payload[5])
	var maxFactors image.Point
	for i := range h.components {
		fields := payload[fixedSize+componentSize*i:]
		factors := image.Pt(int(fields[1]>>4), int(fields[1]&15))
		if !factors.In(image.Rect(1, 1, 5, 5)) {
			return fmt.Errorf("JPEG sampling factors %v are not between 1 and 4", factors)
		}
		if len(h.components) == 1 {
			factors = image.Pt(1, 1) // The factors only matter relative to those of other components.
		}
		h.components[i] = jpegComponent{id: fields[0], blocksPerMCU: factors, quantizationTable: fields[2]}
		maxFactors = image.Pt(max(maxFactors.X, factors.X), max(maxFactors.Y, factors.Y))
	}
	h.mcuCount = computeSubsampledSize(h.size, maxFactors.Mul(jpegBlockSize))
	for i := range h.components {
		c := &h.components[i]
		if maxFactors.X%c.blocksPerMCU.X != 0 || maxFactors.Y%c.blocksPerMCU.Y != 0 {
			return fmt.Errorf("JPEG sampling factors %v do not divide the largest ones, %v", c.blocksPerMCU, maxFactors)
		}
		c.subsampling = image.Pt(maxFactors.X/c.blocksPerMCU.X, maxFactors.Y/c.blocksPerMCU.Y)
		c.size = computeSubsampledSize(h.size, c.subsampling)
	}
	return nil
}

// isYCbCr reports whether the first three components are YCbCr, rather than RGB or CMY, by libjpeg's rules.
func (h *jpegHeader) isYCbCr() bool {
	switch {
	case len(h.components) == 3 && h.hasJFIF:
		return true
	case h.hasAdobe:
		return h.adobeTransform != 0
	case len(h.components) == 3:
		return string([]byte{h.components[0].id, h.components[1].id, h.components[2].id}) != "RGB"
	}
	return false
}
