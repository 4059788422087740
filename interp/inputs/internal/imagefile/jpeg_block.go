package imagefile

import "github.com/tflrun/tflrun/pal/simd/preprocess"

type block = preprocess.Block

// An AC symbol holds a run of zero coefficients in its high four bits, and the bit count of the next value in the others.
// With a bit count of 0, maxZeroRun skips 16 zeros, and any other run ends the block.
const (
	maxZeroRun      = 15
	lastCoefficient = 63
)

// zigzagOrder maps a coefficient's index in the file to its row-major index.
var zigzagOrder = func() (order [64]byte) {
	index := 0
	for diagonal := range 2*jpegBlockSize - 1 {
		for i := max(0, diagonal-jpegBlockSize+1); i <= min(diagonal, jpegBlockSize-1); i++ {
			row := i
			if diagonal%2 == 0 {
				row = diagonal - i
			}
			order[index] = byte(row*jpegBlockSize + diagonal - row)
			index++
		}
	}
	return order
}()

// scanComponent is one component's state during a scan.
type scanComponent struct {
	*decodedComponent
	dcTable, acTable *huffmanTable
	// dcPredictor is the DC coefficient of the previous block.
	dcPredictor int16
}

// scanDecoder decodes the blocks of one scan, as in annexes F and G of ITU-T T.81.
type scanDecoder struct {
	*bitReader
	// A progressive scan holds coefficients firstIndex to lastIndex, without their low shift bits.
	firstIndex, lastIndex, shift uint64
	// emptyBlockCount is the number of following blocks that have no new coefficient in this scan: the EOB run.
	emptyBlockCount int
}

// blockDecoder adds what a scan holds of one block to its coefficients.
type blockDecoder func(s *scanDecoder, c *scanComponent, coefficients *block)

func (s *scanDecoder) decodeSequential(c *scanComponent, coefficients *block) {
	s.decodeFirstDC(c, coefficients)
	// This loop takes most of the time of a baseline file, so it inlines readSymbol and readSigned over one load.
	data, position, table := s.data, s.position, c.acTable
	for index := uint64(1); index <= lastCoefficient; index++ {
		window := peekBits(data, position)
		entry := table.lookup[window>>(64-lookupBits)]
		if entry == 0 {
			entry = s.searchCode(table, window)
		}
		codeLength, zeroRun, bitCount := uint64(entry&31), uint64(entry>>12), uint64(entry>>8&15)
		position += codeLength + bitCount
		index += zeroRun
		if bitCount != 0 {
			coefficients[zigzagOrder[min(index, lastCoefficient)]&63] = extendSign(window<<codeLength, bitCount)
		} else if zeroRun != maxZeroRun {
			break
		}
	}
	s.position = position
}

func (s *scanDecoder) decodeFirstDC(c *scanComponent, coefficients *block) {
	bitCount := s.readSymbol(c.dcTable)
	s.hasInvalidCode = s.hasInvalidCode || bitCount > 15
	c.dcPredictor += s.readSigned(bitCount & 15)
	coefficients[0] = c.dcPredictor << s.shift
}

func (s *scanDecoder) refineDC(_ *scanComponent, coefficients *block) {
	if s.readBit() {
		coefficients[0] |= 1 << s.shift
	}
}

// readEOBRun returns the number of blocks that end here, including the current one.
func (s *scanDecoder) readEOBRun(bitCount uint64) int { return 1<<bitCount + s.readBits(bitCount) }

func (s *scanDecoder) decodeFirstAC(c *scanComponent, coefficients *block) {
	if s.emptyBlockCount > 0 {
		s.emptyBlockCount--
		return
	}
	for index := s.firstIndex; index <= s.lastIndex; index++ {
		symbol := s.readSymbol(c.acTable)
		zeroRun, bitCount := symbol>>4, symbol&15
		index += zeroRun
		if bitCount != 0 {
			coefficients[zigzagOrder[min(index, lastCoefficient)]] = s.readSigned(bitCount) << s.shift
		} else if zeroRun != maxZeroRun {
			s.emptyBlockCount = s.readEOBRun(zeroRun) - 1
			return
		}
	}
}

// refineAC reads one more bit of each coefficient. A symbol places a coefficient that becomes nonzero with this bit.
func (s *scanDecoder) refineAC(c *scanComponent, coefficients *block) {
	index := s.firstIndex
	for ; s.emptyBlockCount == 0 && index <= s.lastIndex; index++ {
		symbol := s.readSymbol(c.acTable)
		zeroRun := symbol >> 4
		var value int16
		if symbol&15 != 0 {
			value = s.readSigned(1) << s.shift
		} else if zeroRun != maxZeroRun {
			s.emptyBlockCount = s.readEOBRun(zeroRun)
			break
		}
		index = s.refineNonzero(coefficients, index, zeroRun)
		if value != 0 {
			coefficients[zigzagOrder[min(index, lastCoefficient)]] = value
		}
	}
	if s.emptyBlockCount > 0 {
		s.refineNonzero(coefficients, index, lastCoefficient+1)
		s.emptyBlockCount--
	}
}

// refineNonzero reads a correction bit for each nonzero coefficient from index on. It passes zeroRun zero coefficients,
// and returns the index of the next zero one.
func (s *scanDecoder) refineNonzero(coefficients *block, index, zeroRun uint64) uint64 {
	bit := int16(1) << s.shift
	for ; index <= s.lastIndex; index++ {
		coefficient := &coefficients[zigzagOrder[index&63]&63]
		switch {
		case *coefficient == 0 && zeroRun == 0:
			return index
		case *coefficient == 0:
			zeroRun--
		case s.readBit() && *coefficient&bit == 0:
			*coefficient += (*coefficient>>15 | 1) * bit
		}
	}
	return index
}
