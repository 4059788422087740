package imagefile

import (
	"bytes"
	"encoding/binary"
	"errors"
)

const (
	maxCodeLength = 16
	// lookupBits is the length up to which a code is decoded with one table lookup.
	lookupBits = 10
)

var errInvalidHuffmanTable = errors.New("a JPEG Huffman table is invalid")

// huffmanTable is a canonical Huffman code. The zero value has no codes.
type huffmanTable struct {
	// lookup is indexed by the next lookupBits bits. An entry holds a symbol times 256 plus the length of its code, or 0.
	lookup [1 << lookupBits]uint16
	// codeCounts[i] is the number of codes of i+1 bits.
	codeCounts, symbols []byte
}

// parse reads the table at the start of a DHT payload, and returns the bytes after it.
func (t *huffmanTable) parse(data []byte) (rest []byte, err error) {
	if len(data) < maxCodeLength {
		return nil, errInvalidHuffmanTable
	}
	*t = huffmanTable{codeCounts: data[:maxCodeLength], symbols: data[maxCodeLength:]}
	code, symbolCount := 0, 0
	for i, count := range t.codeCounts {
		length := i + 1
		if code+int(count) > 1<<length || symbolCount+int(count) > len(t.symbols) {
			return nil, errInvalidHuffmanTable
		}
		for range count {
			if length <= lookupBits {
				entries := t.lookup[code<<(lookupBits-length) : (code+1)<<(lookupBits-length)]
				for j := range entries {
					entries[j] = uint16(t.symbols[symbolCount])<<8 | uint16(length)
				}
			}
			code++
			symbolCount++
		}
		code <<= 1
	}
	return t.symbols[symbolCount:], nil
}

// search returns the entry for the code at the top of window, which may have any length, or 0 if none matches.
func (t *huffmanTable) search(window uint64) uint16 {
	firstCode, firstIndex := 0, 0
	for i, count := range t.codeCounts {
		// The code is at least firstCode, or a shorter one would have matched.
		rank := int(window>>(63-i)) - firstCode
		if rank < int(count) {
			return uint16(t.symbols[firstIndex+rank])<<8 | uint16(i+1)
		}
		firstCode = (firstCode + int(count)) << 1
		firstIndex += int(count)
	}
	return 0
}

// bitReader reads the entropy-coded data of a JPEG scan. Callers check for errors after each block.
type bitReader struct {
	// data has no stuffed bytes or markers. It is padded, so that reading one block past endBit is safe.
	data             []byte
	position, endBit uint64
	// restartOffsets holds the byte offsets of the restart intervals that have not begun yet.
	restartOffsets []int
	hasInvalidCode bool
}

// maxBlockBytes bounds the bits of one block, a code and a value of up to 16 bits for each coefficient, and a final load.
const maxBlockBytes = 65*4 + 8

// reset starts a scan. It reuses the reader's memory.
func (r *bitReader) reset(entropyData []byte) {
	data := r.data[:0]
	if cap(data) < len(entropyData)+maxBlockBytes {
		data = make([]byte, 0, len(entropyData)+maxBlockBytes)
	}
	var restartOffsets []int
	for len(entropyData) > 0 {
		run, rest, _ := bytes.Cut(entropyData, []byte{0xff})
		data = append(data, run...)
		for len(rest) > 0 && rest[0] == 0xff {
			rest = rest[1:]
		}
		if len(rest) == 0 {
			break
		}
		if rest[0] == 0 {
			data = append(data, 0xff)
		} else {
			restartOffsets = append(restartOffsets, len(data))
		}
		entropyData = rest[1:]
	}
	*r = bitReader{data: data[:cap(data)], endBit: 8 * uint64(len(data)), restartOffsets: restartOffsets}
}

// skipToRestartMarker reports false if no marker is left, or if the last interval ran past it.
func (r *bitReader) skipToRestartMarker() bool {
	if len(r.restartOffsets) == 0 || r.position > 8*uint64(r.restartOffsets[0]) {
		return false
	}
	r.position = 8 * uint64(r.restartOffsets[0])
	r.restartOffsets = r.restartOffsets[1:]
	return true
}

// peekBits returns at least 57 bits from position on, at the top of the result.
func peekBits(data []byte, position uint64) uint64 {
	return binary.BigEndian.Uint64(data[position>>3:]) << (position & 7)
}

// extendSign decodes the value in the top bitCount bits of window, at most 15. A leading 0 marks a negative value, which is
// stored in ones' complement.
func extendSign(window uint64, bitCount uint64) int16 {
	negativeMask := ^(int64(window) >> 63)
	magnitude := int64((window ^ uint64(negativeMask)) >> 1 >> ((63 - bitCount) & 63))
	return int16((magnitude ^ negativeMask) - negativeMask)
}

// readBits reads an unsigned value of at most 16 bits.
func (r *bitReader) readBits(bitCount uint64) int {
	value := peekBits(r.data, r.position) >> (64 - bitCount)
	r.position += bitCount
	return int(value)
}

func (r *bitReader) readBit() bool {
	isSet := r.data[r.position>>3]<<(r.position&7) >= 0x80
	r.position++
	return isSet
}

func (r *bitReader) readSigned(bitCount uint64) int16 {
	value := extendSign(peekBits(r.data, r.position), bitCount)
	r.position += bitCount
	return value
}

// readSymbol returns 0 for an invalid code.
func (r *bitReader) readSymbol(table *huffmanTable) uint64 {
	window := peekBits(r.data, r.position)
	entry := table.lookup[window>>(64-lookupBits)]
	if entry == 0 {
		entry = r.searchCode(table, window)
	}
	r.position += uint64(byte(entry))
	return uint64(entry >> 8)
}

func (r *bitReader) searchCode(table *huffmanTable, window uint64) uint16 {
	entry := table.search(window)
	r.hasInvalidCode = r.hasInvalidCode || entry == 0
	return entry
}
