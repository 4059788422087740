package imagefile

import (
	"encoding/binary"
	"errors"
	"fmt"
	"image"
	"io"
	"slices"
)

// maxScanCount bounds the passes over a progressive image. Encoders write about ten, and a few bytes suffice for each.
const maxScanCount = 100

// decodedComponent holds the coefficients and the samples of one component.
type decodedComponent struct {
	jpegComponent
	// blockCount is the number of blocks across and down, including those that only pad the last MCUs.
	blockCount image.Point
	// blocks holds one row of MCUs if the decoder is streaming, and otherwise all of them.
	blocks []block
	// quantization is the table that was defined at the component's first scan, or nil before that.
	quantization *[64]int32
	samples      plane
}

func (c *decodedComponent) getBlockRow(y int) []block {
	return c.blocks[y*c.blockCount.X%len(c.blocks):][:c.blockCount.X]
}

// transformBlockRows computes the samples of rowCount rows of blocks, starting at firstRow.
func (c *decodedComponent) transformBlockRows(firstRow, rowCount int) {
	for y := firstRow; y < firstRow+rowCount; y++ {
		getKernels().InverseDCT(c.samples.samples[y*jpegBlockSize*c.samples.rowStride:], c.samples.rowStride, c.getBlockRow(y), c.quantization)
	}
}

// jpegDecoder decodes the Huffman-coded DCT processes of ITU-T T.81, sequential and progressive.
type jpegDecoder struct {
	header     *jpegHeader
	components []*decodedComponent
	reader     bitReader
	// huffmanTables is indexed by class (0 for DC, 1 for AC) and then by table selector.
	huffmanTables      [2][4]huffmanTable
	quantizationTables [4]*[64]int32
	// restartInterval is the number of MCUs between restart markers, or 0.
	restartInterval int
	scanCount       int
}

// isStreaming reports that one scan holds all coefficients, so that each row of MCUs can be transformed and discarded.
func (h *jpegHeader) isStreaming() bool {
	return !h.isProgressive && h.firstScanComponentCount == len(h.components)
}

// countBlocks returns the number of a component's blocks across and down, and how many are in memory at once.
func (h *jpegHeader) countBlocks(c jpegComponent) (blockCount image.Point, bufferedCount int) {
	blockCount = image.Pt(h.mcuCount.X*c.blocksPerMCU.X, h.mcuCount.Y*c.blocksPerMCU.Y)
	if h.isStreaming() {
		return blockCount, blockCount.X * c.blocksPerMCU.Y
	}
	return blockCount, blockCount.X * blockCount.Y
}

// decodePlanes returns each component at its stored resolution, without color conversion.
func (h *jpegHeader) decodePlanes(content []byte) ([]plane, error) {
	d := &jpegDecoder{header: h}
	for _, c := range h.components {
		blockCount, bufferedCount := h.countBlocks(c)
		paddedSize := blockCount.Mul(jpegBlockSize)
		samples := newPlane(make([]byte, CountPixels(paddedSize)), paddedSize.X, c.size)
		d.components = append(d.components, &decodedComponent{jpegComponent: c, blockCount: blockCount, blocks: make([]block, bufferedCount), samples: samples})
	}
	if err := d.decodeSegments(content[2:]); err != nil {
		return nil, err
	}
	var planes []plane
	for _, c := range d.components {
		if c.quantization == nil {
			return nil, fmt.Errorf("no JPEG scan holds component %d", c.id)
		}
		if !h.isStreaming() {
			c.transformBlockRows(0, c.blockCount.Y)
		}
		planes = append(planes, c.samples)
	}
	return planes, nil
}

func (d *jpegDecoder) decodeSegments(data []byte) error {
	if !d.header.hasHuffmanTables {
		if err := d.parseHuffmanTables(getDefaultHuffmanTables()); err != nil {
			return err
		}
	}
	for {
		marker, payload, rest, err := cutSegment(data)
		switch marker {
		case markerDQT:
			err = d.parseQuantizationTables(payload)
		case markerDHT:
			err = d.parseHuffmanTables(payload)
		case markerDRI:
			err = d.parseRestartInterval(payload)
		case markerSOS:
			end := findMarker(rest)
			err = d.decodeScan(payload, rest[:end])
			rest = rest[end:]
		case markerEOI:
			return nil
		}
		if err != nil {
			return err
		}
		data = rest
	}
}

func (d *jpegDecoder) parseQuantizationTables(payload []byte) error {
	for len(payload) > 0 {
		valueBytes, selector := 1+int(payload[0]>>4), int(payload[0]&15)
		if valueBytes > 2 || selector >= len(d.quantizationTables) || len(payload) < 1+64*valueBytes {
			return errors.New("a JPEG quantization table is invalid")
		}
		table := new([64]int32)
		for i, b := range payload[1:][:64*valueBytes] {
			index := zigzagOrder[i/valueBytes]
			table[index] = table[index]<<8 | int32(b)
		}
		d.quantizationTables[selector] = table
		payload = payload[1+64*valueBytes:]
	}
	return nil
}

func (d *jpegDecoder) parseHuffmanTables(payload []byte) (err error) {
	for len(payload) > 0 && err == nil {
		class, selector := payload[0]>>4, payload[0]&15
		if class > 1 || selector > 3 {
			return errInvalidHuffmanTable
		}
		payload, err = d.huffmanTables[class][selector].parse(payload[1:])
	}
	return err
}

func (d *jpegDecoder) parseRestartInterval(payload []byte) error {
	if len(payload) != 2 {
		return fmt.Errorf("the JPEG restart interval has invalid length %d", len(payload))
	}
	d.restartInterval = int(binary.BigEndian.Uint16(payload))
	return nil
}

// parseScanComponents takes two bytes for each component: its identifier, and its Huffman table selectors.
func (d *jpegDecoder) parseScanComponents(selectors []byte) ([]scanComponent, error) {
	var components []scanComponent
	for selector := range slices.Chunk(selectors, 2) {
		// Some encoders give all components one identifier, so those that the scan already has are skipped.
		index := slices.IndexFunc(d.components, func(c *decodedComponent) bool {
			return c.id == selector[0] && !slices.ContainsFunc(components, func(other scanComponent) bool { return other.decodedComponent == c })
		})
		if index < 0 || selector[1]>>4 > 3 || selector[1]&15 > 3 {
			return nil, fmt.Errorf("a JPEG scan has invalid component %d or Huffman table selectors %#02x", selector[0], selector[1])
		}
		c := d.components[index]
		if c.quantization == nil && int(c.quantizationTable) < len(d.quantizationTables) {
			c.quantization = d.quantizationTables[c.quantizationTable]
		}
		if c.quantization == nil {
			return nil, fmt.Errorf("JPEG quantization table %d is not defined", c.quantizationTable)
		}
		components = append(components, scanComponent{decodedComponent: c, dcTable: &d.huffmanTables[0][selector[1]>>4], acTable: &d.huffmanTables[1][selector[1]&15]})
	}
	return components, nil
}

// parseProgression takes the start and the end of the spectral selection, and the bit positions of the successive
// approximation. Like libjpeg, it ignores them in a sequential file.
func (d *jpegDecoder) parseProgression(progression []byte, componentCount int) (*scanDecoder, blockDecoder, error) {
	s := &scanDecoder{bitReader: &d.reader}
	if !d.header.isProgressive {
		return s, (*scanDecoder).decodeSequential, nil
	}
	s.firstIndex, s.lastIndex, s.shift = uint64(progression[0]), uint64(progression[1]), uint64(progression[2]&15)
	isRefinement := progression[2]>>4 != 0
	switch {
	case s.firstIndex > s.lastIndex || s.lastIndex > lastCoefficient || s.shift > 13 || s.lastIndex > 0 && (s.firstIndex == 0 || componentCount > 1):
		return nil, nil, fmt.Errorf("a progressive JPEG scan has invalid parameters %v", progression)
	case s.lastIndex == 0 && isRefinement:
		return s, (*scanDecoder).refineDC, nil
	case s.lastIndex == 0:
		return s, (*scanDecoder).decodeFirstDC, nil
	case isRefinement:
		return s, (*scanDecoder).refineAC, nil
	}
	return s, (*scanDecoder).decodeFirstAC, nil
}

func (d *jpegDecoder) decodeScan(scanHeader, entropyData []byte) error {
	d.scanCount++
	switch {
	case len(scanHeader) < 6 || len(scanHeader) != 4+2*int(scanHeader[0]):
		return fmt.Errorf("a JPEG scan header has invalid length %d", len(scanHeader))
	case d.scanCount > 1 && d.header.isStreaming():
		return errors.New("a second JPEG scan follows the complete image")
	case d.scanCount > maxScanCount:
		return fmt.Errorf("the JPEG file has more than %d scans", maxScanCount)
	}
	components, err := d.parseScanComponents(scanHeader[1 : len(scanHeader)-3])
	if err != nil {
		return err
	}
	s, decodeBlock, err := d.parseProgression(scanHeader[len(scanHeader)-3:], len(components))
	if err != nil {
		return err
	}
	s.reset(entropyData)
	return d.decodeMCUs(s, decodeBlock, components)
}

func (d *jpegDecoder) decodeMCUs(s *scanDecoder, decodeBlock blockDecoder, components []scanComponent) error {
	// In a scan of one component, an MCU is one block, and no block is only padding.
	mcuCount := computeSubsampledSize(components[0].size, image.Pt(jpegBlockSize, jpegBlockSize))
	if len(components) > 1 {
		mcuCount = d.header.mcuCount
	}
	// slots lists the blocks of an MCU. That of MCU x is row[x*stride].
	type blockSlot struct {
		component *scanComponent
		row       []block
		stride    int
	}
	var slots []blockSlot
	untilRestartCount := d.restartInterval
	for mcuY := range mcuCount.Y {
		slots = slots[:0]
		for i := range components {
			c, mcuSize := &components[i], image.Pt(1, 1)
			if len(components) > 1 {
				mcuSize = c.blocksPerMCU
			}
			for j := range mcuSize.X * mcuSize.Y {
				slots = append(slots, blockSlot{c, c.getBlockRow(mcuY*mcuSize.Y + j/mcuSize.X)[j%mcuSize.X:], mcuSize.X})
			}
		}
		for mcuX := range mcuCount.X {
			if d.restartInterval > 0 && untilRestartCount == 0 {
				if !s.restart(components) {
					return fmt.Errorf("the JPEG restart marker before MCU %d is missing", mcuY*mcuCount.X+mcuX)
				}
				untilRestartCount = d.restartInterval
			}
			untilRestartCount--
			for i := range slots {
				decodeBlock(s, slots[i].component, &slots[i].row[mcuX*slots[i].stride])
				if s.position > s.endBit {
					return io.ErrUnexpectedEOF
				}
			}
		}
		if s.hasInvalidCode {
			return errors.New("a JPEG scan has an invalid Huffman code")
		}
		if d.header.isStreaming() {
			for _, c := range components {
				c.transformBlockRows(mcuY*c.blocksPerMCU.Y, c.blocksPerMCU.Y)
				clear(c.blocks)
			}
		}
	}
	return nil
}

// restart begins the next restart interval, and reports false if there is none.
func (s *scanDecoder) restart(components []scanComponent) bool {
	s.emptyBlockCount = 0
	for i := range components {
		components[i].dcPredictor = 0
	}
	return s.skipToRestartMarker()
}
