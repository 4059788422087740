package gemmdirect

import (
	"encoding/binary"
	"math/bits"
	"slices"
	"sync"
)

// Without a dot product, x86 multiplies bytes with VPMADDUBSW, which saturates the sum of two adjacent products to int16.
// That can happen only where two adjacent weights add up to more than 128 in magnitude, which is rare in trained weights.
// For Kernels.gemmBytePairs, UnpackBlock therefore clears the odd weights in each group of four that has such a pair. The
// microkernel multiplies those separately, after its k loop.

// oddBytes selects the second weight of each pair in a group.
const oddBytes = 0xff00ff00

// corrections lists the groups of a matrix that can saturate.
type corrections struct {
	// entries holds, for each register tile, a count of rounds and then the rounds. A round has, for each channel of the tile,
	// the index of a group and its odd weights, or zeros.
	entries []uint32
	// tileStarts holds the index in entries of each tile.
	tileStarts []int
}

// maxCorrectedPercent is the percentage of groups above which correcting them is slower than widening all weights to int16.
const maxCorrectedPercent = 15

// entryBuffers holds the slices in which entries grow, which would otherwise become garbage of several times their size.
var entryBuffers sync.Pool

// findCorrections returns the corrections of int8 weights, or nil if there are too many or the depth is not aligned.
func (m *Matrix) findCorrections() *corrections {
	if m.depth%DepthAlignment != 0 {
		return nil
	}
	tileChannelCount := m.kernels.gemmBytePairs.channelCount
	maxEntryCount := int64(m.PaddedChannelCount()) * int64(m.depth/4) * 2 * maxCorrectedPercent / 100
	buffer, _ := entryBuffers.Get().(*[]uint32)
	if buffer == nil {
		buffer = new([]uint32)
	}
	c := &corrections{entries: (*buffer)[:0], tileStarts: make([]int, 0, m.PaddedChannelCount()/tileChannelCount)}
	defer func() {
		*buffer, c.entries = c.entries, slices.Clone(c.entries)
		entryBuffers.Put(buffer)
	}()
	flags := make([]uint32, m.depth/DepthAlignment)
	for firstChannel := 0; firstChannel < m.PaddedChannelCount(); firstChannel += tileChannelCount {
		start := len(c.entries)
		c.tileStarts = append(c.tileStarts, start)
		c.entries = append(c.entries, 0)
		weights := m.getChannels(firstChannel).weights
		for channel := range tileChannelCount {
			channelWeights, round := weights[channel*m.depth:][:m.depth], 0
			m.kernels.flagLargePairs(flags, channelWeights)
			for chunk, mask := range flags {
				for ; mask != 0; round++ {
					index := bits.TrailingZeros32(mask) / 4
					mask &^= 0xf << (4 * index)
					if round == int(c.entries[start]) {
						c.entries[start]++
						c.entries = append(c.entries, make([]uint32, 2*tileChannelCount)...)
					}
					group, entry := chunk*DepthAlignment/4+index, c.entries[start+1+2*(round*tileChannelCount+channel):]
					entry[0], entry[1] = uint32(group), binary.LittleEndian.Uint32(channelWeights[4*group:])&oddBytes
				}
			}
		}
		if int64(len(c.entries)-len(c.tileStarts)) > maxEntryCount {
			return nil
		}
	}
	return c
}

// clearOddWeights removes the weights that the corrections hold from a copy of the channels from firstChannel on.
func (c *corrections) clearOddWeights(groups []uint32, firstChannel, channelGroupCount, tileChannelCount int) {
	entries := c.entries[c.tileStarts[firstChannel/tileChannelCount]:]
	for tile := range slices.Chunk(groups, tileChannelCount*channelGroupCount) {
		roundCount := entries[0]
		entries = entries[1:]
		for range roundCount {
			for channel := range tileChannelCount {
				tile[channel*channelGroupCount+int(entries[2*channel])] ^= entries[2*channel+1]
			}
			entries = entries[2*tileChannelCount:]
		}
	}
}
