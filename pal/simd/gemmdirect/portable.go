package gemmdirect

import (
	"encoding/binary"

	"github.com/tflrun/tflrun/pal"
	"github.com/tflrun/tflrun/schema"
)

// The portable microkernels read the inputs and the scales in their original order.

func gemvBlockwiseInt4Portable(accumulators []float32, row, weights []byte, scales []uint16, p *gemvParams, _ int) {
	sumBlocks(accumulators, row, weights, scales, p, func(inputs []int8, weights []byte) (sum int32) {
		for ; len(inputs) >= 8; inputs, weights = inputs[8:], weights[4:] {
			x, w := (*[8]int8)(inputs), int32(binary.LittleEndian.Uint32(weights))
			sum += w<<28>>28*int32(x[0]) + w<<24>>28*int32(x[1]) + w<<20>>28*int32(x[2]) + w<<16>>28*int32(x[3]) +
				w<<12>>28*int32(x[4]) + w<<8>>28*int32(x[5]) + w<<4>>28*int32(x[6]) + w>>28*int32(x[7])
		}
		return sum
	})
}

func gemvBlockwiseInt2Portable(accumulators []float32, row, weights []byte, scales []uint16, p *gemvParams, _ int) {
	sumBlocks(accumulators, row, weights, scales, p, func(inputs []int8, weights []byte) (sum int32) {
		for ; len(inputs) >= 4; inputs, weights = inputs[4:], weights[1:] {
			x, w := (*[4]int8)(inputs), int32(weights[0])
			sum += w<<30>>30*int32(x[0]) + w<<28>>30*int32(x[1]) + w<<26>>30*int32(x[2]) + w<<24>>30*int32(x[3])
		}
		return sum
	})
}

// sumBlocks sets each accumulator to the sum of the scaled dot products of its channel's blocks.
func sumBlocks(accumulators []float32, row, weights []byte, scales []uint16, p *gemvParams, computeDotProduct func([]int8, []byte) int32) {
	inputs, blockBytes := schema.View[int8](row), p.channelBytes/p.blockCount
	for channel := range accumulators {
		var total float32
		for block, scale := range scales[channel*p.blockCount:][:p.blockCount] {
			sum := computeDotProduct(inputs[block*p.blockSize:][:p.blockSize], weights[channel*p.channelBytes+block*blockBytes:])
			total += float32(sum) * pal.FromFloat16(scale)
		}
		accumulators[channel] = total
	}
}
