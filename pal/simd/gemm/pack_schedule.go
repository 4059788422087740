package gemm

import (
	"github.com/tflrun/tflrun/schema"
)

// In a panel with a schedule, the epilogue blocks are followed by one vector that holds the panel's bounds, as int32 byte
// offsets into params.kOffsets. Then each iteration has its vectors of weights, and then its complement masks.

// computeScheduledBytes returns the size of the bounds and the iterations of a panel.
func (p *Plan) computeScheduledBytes(panel *panel) int {
	bounds, vectorCount := &p.microkernels.schedule.bounds[panel.index], 1
	for maskCount := range maxMaskCount + 1 {
		vectorCount += int(bounds[maskCount+1]-bounds[maskCount]) * (panel.vectorCount + maskCount)
	}
	return vectorCount * 4 * p.microkernels.LaneCount
}

// scheduleKOffsets returns the entry of kOffsets for each entry of s.offsets.
func (s *schedule) scheduleKOffsets(kOffsets []int32) []int32 {
	isIdentity := true
	for i, offset := range kOffsets {
		isIdentity = isIdentity && int(offset) == 4*i
	}
	if isIdentity {
		return s.offsets
	}
	scheduled := make([]int32, len(s.offsets))
	for i, offset := range s.offsets {
		scheduled[i] = kOffsets[offset/4]
	}
	return scheduled
}

// packScheduledWeights writes the bounds and the iterations of a panel. interleaved holds its weights in the order of k.
// nextWeights, which must not be empty, is what the next panel will read.
func (p *Plan) packScheduledWeights(dst []byte, panel *panel, interleaved, nextWeights []byte) {
	s, vectorBytes := p.microkernels.schedule, 4*p.microkernels.LaneCount
	bounds, weightBytes := &s.bounds[panel.index], panel.vectorCount*vectorBytes
	clear(dst[:vectorBytes])
	for i, bound := range bounds {
		schema.View[int32](dst)[i] = 4 * bound
	}
	dst = dst[vectorBytes:]
	for maskCount, gatherIterations := range p.kernels.scheduleKernels.gatherIterations[panel.vectorCount-1] {
		offsets := s.offsets[bounds[maskCount]:bounds[maskCount+1]]
		if len(offsets) == 0 {
			continue
		}
		gathered := dst[:len(offsets)*(weightBytes+maskCount*vectorBytes)]
		prefetchOffset := min(int(bounds[maskCount]-bounds[0])*weightBytes, len(nextWeights)-1)
		gatherIterations(gathered, interleaved, offsets, &nextWeights[prefetchOffset])
		if maskCount == 0 && s.hasRepeats {
			newWeightDecoder(p.params.arithmetic).divideRepeats(gathered, offsets, weightBytes)
		}
		dst = dst[len(gathered):]
	}
}

// divideRepeats divides the weights of each repeated iteration, which take weightBytes in gathered, among its repeats. Those
// come first.
func (d weightDecoder) divideRepeats(gathered []byte, offsets []int32, weightBytes int) {
	for len(offsets) > 1 && offsets[0] == offsets[1] {
		partCount := 2
		for partCount < len(offsets) && offsets[partCount] == offsets[0] {
			partCount++
		}
		d.divideWeights(gathered, gathered[:weightBytes], partCount)
		gathered, offsets = gathered[partCount*weightBytes:], offsets[partCount:]
	}
}

// divideWeights writes partCount consecutive arrays of int8, which add up to weights and differ by at most 1. The first
// may be weights itself.
func (d weightDecoder) divideWeights(dst, weights []byte, partCount int) {
	for i, b := range weights {
		remainder := d.decode(b)
		for part := range partCount {
			quotient := remainder / (partCount - part)
			dst[part*len(weights)+i] = byte(quotient)
			remainder -= quotient
		}
	}
}
