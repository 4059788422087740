package sparse

import (
	"math"

	"github.com/tflrun/tflrun/internal/intmath"
	"github.com/tflrun/tflrun/internal/memory"
	"github.com/tflrun/tflrun/pal/simd/gemm"
	"github.com/tflrun/tflrun/schema"
)

// WeightPlan multiplies contiguous rows of inputs by pruned weights, and skips the weights that are zero. It transposes the
// inputs and the outputs, so that a vector holds one channel of consecutive rows. It is immutable.
//
// The packed weights are, in this order: a mask for each block and output channel; the index of the first nonzero weight
// of each block and panel; the biases; and the nonzero weights, by block and output channel.
type WeightPlan struct {
	rowBlocks
	kernels *Kernels
	writer  *gemm.FloatWriter
	weightShape
	indicesOffset, biasesOffset, weightsOffset int
}

// weightShape determines the packed weights of a WeightPlan.
type weightShape struct {
	channelCount, depth, nonzeroCount int
	blockSize, blockCount             int
}

// panelChannelCount is the number of output channels in a panel, a multiple of every vector length.
const panelChannelCount = 48

func (k *Kernels) newWeightShape(o *gemm.Operands) weightShape {
	// A block must be small enough for a panel that hides the latency of the multiply-adds.
	const minVectorCount = 8
	blockCount := intmath.DivideRoundUp(o.Depth, min(maxPanelBytes/(minVectorCount*k.isa.VectorBytes), maxBlockSize))
	s := weightShape{channelCount: o.ChannelCount, depth: o.Depth, nonzeroCount: o.CountNonzeroWeights()}
	s.blockSize = min(intmath.RoundUp(intmath.DivideRoundUp(o.Depth, blockCount), 4), o.Depth)
	s.blockCount = intmath.DivideRoundUp(o.Depth, s.blockSize)
	return s
}

func (k *Kernels) computeMaxRowCount(s *weightShape) int {
	return min(maxPanelBytes/(s.blockSize*k.isa.VectorBytes), len(k.multiplyWeights)) * k.laneCount()
}

// PrefersWeightPlan reports whether a WeightPlan is faster than GEMM for rowCount rows and constant weights.
func (k *Kernels) PrefersWeightPlan(o *gemm.Operands, rowCount int) bool {
	const minGain = 1.1
	if k.multiplyWeights == nil || rowCount < 2*k.laneCount() || !mayBePruned(schema.View[float32](o.Constants.Weights)) {
		return false
	}
	s := k.newWeightShape(o)
	rowBlockCount := intmath.DivideRoundUp(rowCount, k.computeMaxRowCount(&s))
	cycles := float64(rowBlockCount) * k.estimateWeightCycles(&s, intmath.DivideRoundUp(rowCount, rowBlockCount*k.laneCount()))
	// GEMM takes these cycles for each vector of products and of outputs.
	const denseCycles, denseStoreCycles = 0.55, 3
	return minGain*cycles < float64(rowCount)/float64(k.laneCount())*float64(o.ChannelCount)*(denseCycles*float64(o.Depth)+denseStoreCycles)
}

// mayBePruned reports whether at least a quarter of a sample of the weights is zero. That saves reading all dense weights.
func mayBePruned(weights []float32) bool {
	const sampleCount = 61
	zeroCount := 0
	for i := range int64(sampleCount) {
		zeroCount += intmath.FromBool(weights[i*int64(len(weights))/sampleCount] == 0)
	}
	return 4*zeroCount >= sampleCount
}

// estimateWeightCycles returns the cycles for vectorCount vectors of rows. The costs were fitted on AVX2. A vector of
// AVX-512 takes more instructions to transpose.
func (k *Kernels) estimateWeightCycles(s *weightShape, vectorCount int) float64 {
	const blockCycles, multiplyAddLatency = 1.2, 4
	nonzeroCycles := max(0.62*float64(vectorCount)+0.5, multiplyAddLatency)
	transposeCycles := max(3.5, float64(k.laneCount())/3)
	vectorCycles := transposeCycles*float64(s.depth+s.channelCount) + blockCycles*float64(s.blockCount*s.channelCount)
	return float64(s.nonzeroCount)*nonzeroCycles + float64(vectorCount)*vectorCycles
}

// NewWeightPlan prepares a multiplication by constant weights. It needs an instruction set with vectors.
func (k *Kernels) NewWeightPlan(o *gemm.Operands) *WeightPlan {
	p := &WeightPlan{kernels: k, writer: k.gemm.NewFloatWriter(o), weightShape: k.newWeightShape(o)}
	p.indicesOffset = 8 * p.blockCount * p.channelCount
	p.biasesOffset = p.indicesOffset + 8*p.blockCount*p.PanelCount()
	p.weightsOffset = p.biasesOffset + 4*p.channelCount
	p.rowBlocks = rowBlocks{multiplier: p, maxRowCount: k.computeMaxRowCount(&p.weightShape), rowAlignment: k.laneCount()}
	return p
}

// PackedBytes returns the size of the packed weights. They end with a zero, at which an empty last row starts.
func (p *WeightPlan) PackedBytes() int {
	return intmath.RoundUp(p.weightsOffset+4*(p.nonzeroCount+1), 8)
}

// PackScratchBytes returns the scratch memory that Pack needs.
func (p *WeightPlan) PackScratchBytes() int { return 0 }

// PackingKey returns a comparable value. Plans with equal keys pack the same weights and bias into the same bytes.
func (p *WeightPlan) PackingKey() any { return p.weightShape }

func (p *WeightPlan) viewMasks(packed []byte, block int) []uint64 {
	return schema.View[uint64](packed[:p.indicesOffset])[block*p.channelCount:][:p.channelCount]
}

func (p *WeightPlan) viewIndices(packed []byte, block int) []int64 {
	return schema.View[int64](packed[p.indicesOffset:p.biasesOffset])[block*p.PanelCount():]
}

// Pack writes the weights that the plan was made for, and the bias, which may be nil, to dst.
func (p *WeightPlan) Pack(dst, weights, bias, _ []byte) {
	clear(dst[p.biasesOffset:p.weightsOffset])
	copy(dst[p.biasesOffset:], bias)
	nonzeros, nonzeroCount := schema.View[uint32](dst[p.weightsOffset:]), 0
	for block := range p.blockCount {
		masks, indices, first := p.viewMasks(dst, block), p.viewIndices(dst, block), block*p.blockSize
		for channel := range masks {
			if channel%panelChannelCount == 0 {
				indices[channel/panelChannelCount] = int64(nonzeroCount)
			}
			var mask uint64
			for i, bits := range schema.View[uint32](weights)[channel*p.depth+first:][:min(p.blockSize, p.depth-first)] {
				isNonzero := intmath.FromBool(bits&math.MaxInt32 != 0)
				nonzeros[nonzeroCount] = bits
				nonzeroCount += isNonzero
				mask |= uint64(isNonzero) << (i % maxBlockSize)
			}
			masks[channel] = mask
		}
	}
	clear(nonzeros[nonzeroCount:])
}

// MACsPerCycle returns a rough estimate of the throughput, counting the skipped products.
func (p *WeightPlan) MACsPerCycle() float64 {
	rowCount := p.maxRowCount
	return float64(rowCount) * float64(p.depth*p.channelCount) / p.kernels.estimateWeightCycles(&p.weightShape, rowCount/p.kernels.laneCount())
}

// PanelCount returns the number of panels, which can be computed independently. Each call of Multiply transposes the inputs.
func (p *WeightPlan) PanelCount() int {
	return intmath.DivideRoundUp(p.channelCount, panelChannelCount)
}

func (p *WeightPlan) computeBlockBytes(rowCount int) int {
	channelBytes := 4 * intmath.RoundUp(rowCount, p.kernels.laneCount())
	return p.blockSize*channelBytes + p.writer.ComputeColumnBytes(p.channelCount, channelBytes)
}

func (p *WeightPlan) multiplyBlock(dst, src, packed, scratch []byte, rows []gemm.RowOffsets, residual gemm.Residual, firstPanel, endPanel int) {
	k, rowCount := p.kernels, len(rows)
	memory.AssertLength(scratch, p.computeBlockBytes(rowCount))
	src, packed = src[:4*rowCount*p.depth], packed[:p.PackedBytes()]
	isFinite := k.isFinite(src) // first, since it also brings the rows into the cache in address order
	vectorCount := intmath.DivideRoundUp(rowCount, k.laneCount())
	channelBytes := vectorCount * k.isa.VectorBytes
	firstChannel, endChannel := firstPanel*panelChannelCount, min(endPanel*panelChannelCount, p.channelCount)
	transposed, accumulators := scratch[:p.blockSize*channelBytes], scratch[p.blockSize*channelBytes:]
	biases := &packed[p.biasesOffset+4*firstChannel]
	for block := range p.blockCount {
		first := block * p.blockSize
		k.strided.Transpose32(transposed, src[4*first:], min(p.blockSize, p.depth-first), rowCount, channelBytes, 4*p.depth)
		weights := &packed[p.weightsOffset+4*int(p.viewIndices(packed, block)[firstPanel])]
		masks := &packed[8*(block*p.channelCount+firstChannel)]
		k.multiplyWeights[vectorCount-1](&accumulators[0], biases, weights, masks, &transposed[0], endChannel-firstChannel)
		biases = nil
	}
	if !isFinite {
		p.addSkippedNaNs(accumulators[:(endChannel-firstChannel)*channelBytes], schema.View[float32](src), packed, firstChannel, endChannel)
	}
	p.writer.WriteColumns(dst, accumulators, channelBytes, rows, residual, firstChannel, endChannel-firstChannel)
}
