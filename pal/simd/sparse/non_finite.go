package sparse

import (
	"math"

	"github.com/tflrun/tflrun/schema"
)

const nanBits = 0x7fc00000

// fillIfNaN fills accumulators with NaNs, and reports true, if each row of depth inputs starts with one. NaNs spread to all
// channels, so that is their usual case, in which nothing could be skipped.
func (k *Kernels) fillIfNaN(accumulators []byte, inputs []float32, depth int) bool {
	for i := 0; i < len(inputs); i += depth {
		if !math.IsNaN(float64(inputs[i])) {
			return false
		}
	}
	k.strided.FillRows(accumulators, 0, 1, len(accumulators), nanBits)
	return true
}

// addSkippedNaNs stores NaN in each accumulator that skipped the product of zero and an input that is not finite.
// accumulators has a row for each of the channels [firstChannel, endChannel).
func (p *WeightPlan) addSkippedNaNs(accumulators []byte, inputs []float32, packed []byte, firstChannel, endChannel int) {
	if p.kernels.fillIfNaN(accumulators, inputs, p.depth) {
		return
	}
	outputs := schema.View[uint32](accumulators)
	channelStride := len(outputs) / (endChannel - firstChannel)
	for row := range len(inputs) / p.depth {
		for block := range p.blockCount {
			first := block * p.blockSize
			nonFiniteMask := findNonFinite(inputs[row*p.depth+first:][:min(p.blockSize, p.depth-first)])
			if nonFiniteMask == 0 {
				continue
			}
			for i, nonzeroMask := range p.viewMasks(packed, block)[firstChannel:endChannel] {
				if nonFiniteMask&^nonzeroMask != 0 {
					outputs[i*channelStride+row] = nanBits
				}
			}
		}
	}
}

// findNonFinite returns a bit for each of up to 64 values, which is set for an infinity or a NaN.
func findNonFinite(values []float32) (mask uint64) {
	for i, value := range values {
		if !(math.Abs(float64(value)) <= math.MaxFloat32) {
			mask |= 1 << i
		}
	}
	return mask
}
