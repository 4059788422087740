package dwconv

import (
	"math"
	"slices"

	"github.com/tflrun/tflrun/internal/intmath"
	"github.com/tflrun/tflrun/pal/simd/gemm"
	"github.com/tflrun/tflrun/schema"
)

// maxBlockElementCount bounds the block size of every microkernel.
const maxBlockElementCount = 64

// PackedBytes returns the size of the packed weights. Each packed block holds an epilogue block for each vector, and then
// the weights in the order of Plan.tapOrder.
func (p *Plan) PackedBytes() int { return p.packedBlockCount * p.params.packedBlockBytes }

func (c Config) repeatedBiasBytes() int {
	return 4 * c.blockElementCount() * intmath.FromBool(c.repeatsBiases)
}

// narrowFlagBytes returns the size of the int64 flag at the end of a block, padded to a vector, or 0 if there is none.
func (c Config) narrowFlagBytes() int {
	hasFlag := c.hasNarrowBlockFlags && c.variant.kernelSize == 3 && c.variant.termCount*c.Weight.Size() > 1
	return 4 * c.LaneCount * intmath.FromBool(hasFlag)
}

func (p *Plan) weightCount() int { return p.y.KernelSize * p.x.KernelSize * p.params.channelCount }

// PackScratchBytes returns the scratch memory that Pack needs.
func (p *Plan) PackScratchBytes() int {
	if p.config.Weight == schema.Float32 {
		return 0
	}
	return 2 * p.weightCount()
}

// PackingKey returns a comparable value. Plans with equal keys pack the same weights and bias into the same bytes.
func (p *Plan) PackingKey() any {
	type packingKey struct {
		format                                      gemm.Format
		variant                                     variant
		kernelHeight, kernelWidth, packedBlockCount int
		epilogue                                    gemm.EpilogueKey
	}
	return packingKey{
		format: p.config.Format, variant: p.config.variant, kernelHeight: p.y.KernelSize, kernelWidth: p.x.KernelSize,
		packedBlockCount: p.packedBlockCount, epilogue: p.params.Key(),
	}
}

// computeElementIndex returns which element of a block a lane of one of its vectors holds. The instructions that
// interleave taps operate within each 128 bits, which permutes the elements.
func (c Config) computeElementIndex(vector, lane int) int {
	if half := c.blockVectorCount / 2; c.separatesEvenAndOdd {
		return 2*(vector%half*c.LaneCount+lane) + vector/half
	}
	groupSize := c.GroupSize
	return vector/groupSize*groupSize*c.LaneCount + lane/4*4*groupSize + vector%groupSize*4 + lane%4
}

// Pack writes the weights, the int32 or float32 bias (which may be nil) and the multipliers to dst, without allocating.
// dst must have the length PackedBytes.
func (p *Plan) Pack(dst, weights, bias, scratch []byte) {
	a, epilogue := &p.arithmetic, &p.params.Epilogue
	laneCount, elementCount, channelCount := p.config.LaneCount, p.config.blockElementCount(), p.params.channelCount
	clear(dst)
	if a.Weights != schema.Float32 {
		p.kernels.gemm.WidenWeights(scratch, weights[:p.weightCount()*a.Weights.Size()], 0, 1, a)
		weights = scratch
	}
	inputZeroPoint := a.InputZeroPoint + p.config.InputOffset(a.Input)
	laneChannels := make([]int32, elementCount, maxBlockElementCount)
	for i := range laneChannels {
		laneChannels[i] = int32(p.config.computeElementIndex(i/laneCount, i%laneCount) % channelCount)
	}
	channelIncrement := int32(elementCount % channelCount)
	for ; len(dst) > 0; dst = dst[p.params.packedBlockBytes:] {
		var weightSums [maxBlockElementCount]int32
		afterEpilogue := dst[p.config.blockVectorCount*epilogue.BlockBytes() : p.params.packedBlockBytes]
		p.packBlockWeights(afterEpilogue[p.config.repeatedBiasBytes():], weights, laneChannels, weightSums[:])
		for vector := range p.config.blockVectorCount {
			block := schema.View[int32](dst[vector*epilogue.BlockBytes():])
			for lane, channel := range laneChannels[vector*laneCount:][:laneCount] {
				correction := inputZeroPoint * weightSums[vector*laneCount+lane]
				block[lane] = epilogue.InitialAccumulator(schema.View[int32](bias), int(channel)) - correction
				epilogue.PutMultiplier(block, lane, int(channel))
			}
			if p.config.repeatsBiases {
				copy(schema.View[int32](afterEpilogue)[vector*laneCount:], block[:laneCount])
			}
		}
		for i := range laneChannels {
			laneChannels[i] += channelIncrement
			if int(laneChannels[i]) >= channelCount {
				laneChannels[i] -= int32(channelCount)
			}
		}
	}
}

// packBlockWeights writes the weights of a block whose lanes hold laneChannels, and adds them to weightSums. weights
// holds float32 values, or int16 values without a zero point.
func (p *Plan) packBlockWeights(dst, weights []byte, laneChannels, weightSums []int32) {
	groupSize, termCount, packedType := p.config.GroupSize, p.config.variant.termCount, p.config.Weight
	if flagBytes := p.config.narrowFlagBytes(); flagBytes > 0 && p.isNarrowBlock(schema.View[int16](weights), laneChannels) {
		termCount, packedType = 1, schema.Int8
		dst[len(dst)-flagBytes] = 1
	}
	termElementCount := len(laneChannels) * groupSize
	for i, tap := range p.tapOrder {
		dstIndex := i/groupSize*termCount*termElementCount + i%groupSize
		srcIndex := tap * p.params.channelCount
		switch {
		case tap < 0:
		case packedType == schema.Float32:
			gatherWeights(schema.View[int32](dst)[dstIndex:], schema.View[int32](weights)[srcIndex:], laneChannels, weightSums, groupSize)
		case packedType == schema.Int16:
			gatherWeights(schema.View[int16](dst)[dstIndex:], schema.View[int16](weights)[srcIndex:], laneChannels, weightSums, groupSize)
		case termCount == 1:
			gatherWeights(dst[dstIndex:], schema.View[int16](weights)[srcIndex:], laneChannels, weightSums, groupSize)
		default:
			for lane, channel := range laneChannels {
				weight := schema.View[int16](weights)[srcIndex+int(channel)]
				firstTerm := min(max(weight, math.MinInt8), math.MaxInt8)
				dst[dstIndex+lane*groupSize] = byte(firstTerm)
				dst[dstIndex+termElementCount+lane*groupSize] = byte(weight - firstTerm)
				weightSums[lane] += int32(weight)
			}
		}
		if p.config.separatesEvenAndOdd && tap >= 0 && i%2 == 0 && p.tapOrder[i+1] < 0 {
			for term := range termCount {
				for lane := len(laneChannels) / 2; lane < len(laneChannels); lane++ {
					pair := dst[dstIndex+term*termElementCount+lane*groupSize:]
					pair[0], pair[1] = 0, pair[0]
				}
			}
		}
	}
}

// isNarrowBlock reports whether every weight of laneChannels has a magnitude of at most 127.
func (p *Plan) isNarrowBlock(weights []int16, laneChannels []int32) bool {
	for tapWeights := range slices.Chunk(weights[:p.weightCount()], p.params.channelCount) {
		for _, channel := range laneChannels {
			if weight := tapWeights[channel]; weight < -math.MaxInt8 || weight > math.MaxInt8 {
				return false
			}
		}
	}
	return true
}

// gatherWeights copies the weight of each lane's channel to every dstStride-th element of dst, and adds it to weightSums.
//
//go:noinline
func gatherWeights[To, From uint8 | int16 | int32](dst []To, tapWeights []From, laneChannels, weightSums []int32, dstStride int) {
	weightSums = weightSums[:len(laneChannels)]
	for lane, channel := range laneChannels {
		weight := tapWeights[channel]
		dst[lane*dstStride] = To(weight)
		weightSums[lane] += int32(weight)
	}
}
