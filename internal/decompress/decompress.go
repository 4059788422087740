// Package decompress decodes the weight compression formats of TFLite Micro. It checks every index, since the data comes
// from a model file.
package decompress

import (
	"encoding/binary"
	"fmt"
)

// Layout describes the decoded tensor. Element i belongs to channel i / ChannelStride % ChannelCount.
type Layout struct{ ElementBytes, ChannelCount, ChannelStride int }

func (l Layout) findChannel(element int) int { return element / l.ChannelStride % l.ChannelCount }

// readBits returns the bitCount bits, at most 16, at bitOffset of data. The first bit is the most significant one, and bits
// beyond data are 0.
func readBits(data []byte, bitOffset int64, bitCount int) int {
	window := 0
	for i := bitOffset / 8; i < bitOffset/8+3; i++ {
		window <<= 8
		if i < int64(len(data)) {
			window |= int(data[i])
		}
	}
	return window >> (24 - int(bitOffset%8) - bitCount) & (1<<bitCount - 1)
}

func checkBitCount(data []byte, elementCount, bitsPerElement int) error {
	if int64(elementCount)*int64(bitsPerElement) > 8*int64(len(data)) {
		return fmt.Errorf("%d bytes cannot hold %d fields of %d bits", len(data), elementCount, bitsPerElement)
	}
	return nil
}

// LUT is the lookup table format, in which each element is an index into the values of its channel.
type LUT struct {
	Layout
	IndexBits int
	// Values holds ValuesPerChannel elements for each channel.
	Values           []byte
	ValuesPerChannel int
}

// Decode fills dst from the packed indices.
func (l LUT) Decode(dst, indices []byte) error {
	const maxIndexBits = 7
	size := l.ElementBytes
	if l.IndexBits < 1 || l.IndexBits > maxIndexBits {
		return fmt.Errorf("the index width is %d bits, expected 1 to %d", l.IndexBits, maxIndexBits)
	}
	if err := checkBitCount(indices, len(dst)/size, l.IndexBits); err != nil {
		return err
	}
	for i := range len(dst) / size {
		index := int64(l.findChannel(i))*int64(l.ValuesPerChannel) + int64(readBits(indices, int64(i)*int64(l.IndexBits), l.IndexBits))
		if index >= int64(len(l.Values)/size) {
			return fmt.Errorf("element %d refers to entry %d of a lookup table with %d entries", i, index, len(l.Values)/size)
		}
		copy(dst[i*size:][:size], l.Values[int(index)*size:])
	}
	return nil
}

// Pruning is the format in which a bit mask selects the elements that are stored. The others equal their zero point.
type Pruning struct {
	Layout
	Values []byte
	// ZeroPoints has an entry for each channel.
	ZeroPoints []int64
}

// Decode fills dst from the bit mask.
func (p Pruning) Decode(dst, mask []byte) error {
	size, values := p.ElementBytes, p.Values
	if err := checkBitCount(mask, len(dst)/size, 1); err != nil {
		return err
	}
	var zeroPoint [8]byte
	for i := range len(dst) / size {
		element := dst[i*size:][:size]
		switch {
		case readBits(mask, int64(i), 1) == 0:
			binary.LittleEndian.PutUint64(zeroPoint[:], uint64(p.ZeroPoints[p.findChannel(i)]))
			copy(element, zeroPoint[:])
		case len(values) < size:
			return fmt.Errorf("the bit mask selects more than the %d stored values", len(p.Values)/size)
		default:
			copy(element, values)
			values = values[size:]
		}
	}
	return nil
}

// Huffman is the format of Huffman codes with a tree of decoding tables.
//
// From the most significant bit, a table entry holds a flag, a 4-bit count and a value. With the flag, the value is an
// element and the count is the number of index bits that belong to its code. Without it, the value is the offset from the
// entry to the next table, which has count+1 index bits.
type Huffman struct {
	// ElementBytes is at most EntryBytes, which is 2 or 4.
	ElementBytes, EntryBytes int
	Tables                   []byte
	// RootIndexBits is the number of bits that index the first table.
	RootIndexBits int
}

// Decode fills dst from the bit stream of codes.
func (h Huffman) Decode(dst, codes []byte) error {
	valueBits := 8*h.EntryBytes - 5
	var bitOffset int64
	for i := 0; i < len(dst); i += h.ElementBytes {
		entryIndex, indexBits := 0, h.RootIndexBits
		for {
			entryIndex += readBits(codes, bitOffset, indexBits)
			if entryIndex >= len(h.Tables)/h.EntryBytes {
				return fmt.Errorf("a Huffman code refers to entry %d of %d", entryIndex, len(h.Tables)/h.EntryBytes)
			}
			var entryBytes [4]byte
			copy(entryBytes[:h.EntryBytes], h.Tables[entryIndex*h.EntryBytes:])
			entry := binary.LittleEndian.Uint32(entryBytes[:])
			count, isLeaf := int(entry>>valueBits&15), entry>>(valueBits+4) != 0
			if isLeaf {
				indexBits = min(indexBits, count)
			}
			bitOffset += int64(indexBits)
			if bitOffset > 8*int64(len(codes)) {
				return fmt.Errorf("the Huffman codes end before element %d", i/h.ElementBytes)
			}
			if isLeaf {
				copy(dst[i:][:h.ElementBytes], entryBytes[:])
				break
			}
			entryIndex += int(entry & (1<<valueBits - 1))
			indexBits = count + 1
		}
	}
	return nil
}
