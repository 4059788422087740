package gemmdirect

import (
	"sync"

	"github.com/tflrun/tflrun/internal/intmath"
	"github.com/tflrun/tflrun/internal/memory"
	"github.com/tflrun/tflrun/pal"
	"github.com/tflrun/tflrun/schema"
)

const (
	// MaxDepth is the largest number of integer weights with one scale whose accumulators cannot overflow.
	MaxDepth = 1 << 16
	// DepthAlignment is the number of weights to which a block is padded. The depth of float32 weights must be a multiple of
	// it, since a zero input does not cancel a NaN of the next channel.
	DepthAlignment = 32
	// ChannelAlignment is a multiple of the channel count of every register tile.
	ChannelAlignment = 8
	// maxOverreadBytes bounds how far a microkernel reads past the weights of a channel.
	maxOverreadBytes = memory.CacheLine
)

// Matrix is a weight matrix that the microkernels can read. It is immutable.
type Matrix struct {
	kernels    *Kernels
	weightType schema.Type
	format     int
	// depth is the number of stored weights of a channel, including the padding of its blocks.
	channelCount, depth, blockCount int
	// body holds the channels before firstTailChannel, where the caller stored them. tail is a padded copy of the others,
	// which do not fill a register tile, or which the microkernels would read past.
	body, tail       channelData
	firstTailChannel int
	gemvParams       gemvParams
	gemvRows         RowLayout
	gemvBlocks       []ChannelBlock
	// gemvScales holds the scales of each of gemvBlocks, if the weights are blockwise.
	gemvScales [][]uint16
	// These compute their results on the first call.
	getWeightSums  func() []float32
	getCorrections func() *corrections
}

// RowLayout describes the input rows before they are packed.
type RowLayout struct {
	// InputType is Float32, Int16, Int8 or Uint8.
	InputType schema.Type
	// A row takes RowBytes, and has BlockCount blocks that start BlockStride bytes apart. Its other bytes must be zero.
	RowBytes, BlockCount, BlockStride int
}

// newRowLayout returns the layout of rows whose depth is padded to a multiple of depthAlignment.
func (m *Matrix) newRowLayout(inputType schema.Type, depthAlignment int) RowLayout {
	return RowLayout{
		InputType: inputType, RowBytes: inputType.Bytes(intmath.RoundUp(m.depth, depthAlignment)),
		BlockCount: m.blockCount, BlockStride: inputType.Bytes(m.depth / m.blockCount),
	}
}

type channelData struct {
	weights []byte
	scales  []uint16
}

// needsPaddedBlocks reports whether the weights must be copied, because a block or a channel ends within a lane or a byte.
func needsPaddedBlocks(weightType schema.Type, blockSize int, isBlockwise bool) bool {
	return isBlockwise && blockSize%DepthAlignment != 0 || blockSize*weightType.Bits()%8 != 0
}

// BoundPlanBytes returns an upper bound on the memory of a Matrix and a Plan. blockSize is 0 unless the weights are blockwise.
func BoundPlanBytes(weightType schema.Type, rowCount, channelCount, depth, blockSize int) int64 {
	isBlockwise := blockSize > 0
	if !isBlockwise {
		blockSize = depth
	}
	channelBytes := int64(depth/blockSize) * int64(weightType.Bytes(intmath.RoundUp(blockSize, DepthAlignment))+2)
	const tailBytes, bytesPerChannel, bytesPerRow = 4 << 10, 32, 16
	bytes := 4*ChannelAlignment*channelBytes + tailBytes + bytesPerChannel*int64(channelCount) + bytesPerRow*int64(rowCount)
	bytes += int64(channelCount) * channelBytes / 2 // corrections, or copies of the block scales
	if needsPaddedBlocks(weightType, blockSize, isBlockwise) {
		bytes += int64(channelCount) * channelBytes
	}
	return bytes
}

// NewMatrix returns the matrix of Float32, Int8, Int4 or Int2 weights of the shape [channelCount, depth]. blockScales holds a
// float16 scale for each block, or is nil. The matrix retains both slices.
func (k *Kernels) NewMatrix(weights []byte, weightType schema.Type, channelCount, depth int, blockScales []uint16) *Matrix {
	isBlockwise := blockScales != nil
	m := &Matrix{
		kernels: k, weightType: weightType, format: getFormat(weightType, isBlockwise),
		channelCount: channelCount, depth: depth, blockCount: max(len(blockScales)/channelCount, 1),
	}
	blockSize := depth / m.blockCount
	if needsPaddedBlocks(weightType, blockSize, isBlockwise) {
		paddedSize := intmath.RoundUp(blockSize, DepthAlignment)
		weights = k.padBlocks(weights, weightType, channelCount*m.blockCount, blockSize, paddedSize)
		blockSize, m.depth = paddedSize, paddedSize*m.blockCount
	}
	m.gemvRows = m.newRowLayout(k.inputTypes[m.format], max(m.countVectorWeights(), DepthAlignment))
	m.body = channelData{weights: weights, scales: blockScales}
	m.planGEMV(blockSize)
	m.copyTail()
	m.gemvBlocks = m.partitionChannels(m.gemvParams.channelBytes, maxGEMVChannelCount)
	if isBlockwise {
		m.packScales()
	}
	m.getWeightSums, m.getCorrections = sync.OnceValue(m.computeWeightSums), sync.OnceValue(m.findCorrections)
	return m
}

// countVectorWeights returns the number of weights in a vector, or 0 for portable code.
func (m *Matrix) countVectorWeights() int { return 8 * m.kernels.isa.VectorBytes / m.weightType.Bits() }

func (m *Matrix) isBlockwise() bool { return m.body.scales != nil }

// padBlocks pads each of blockCount blocks of blockSize sub-byte weights with zeros to paddedSize.
func (k *Kernels) padBlocks(weights []byte, weightType schema.Type, blockCount, blockSize, paddedSize int) []byte {
	blockBytes := weightType.Bytes(paddedSize)
	padded, block := make([]byte, blockCount*blockBytes), make([]int8, blockSize)
	for i := range blockCount {
		k.vector.Unpack(block, weights, weightType, i*blockSize)
		pal.Pack(padded[i*blockBytes:], block, weightType)
	}
	return padded
}

func (m *Matrix) planGEMV(blockSize int) {
	p := &m.gemvParams
	*p = gemvParams{channelBytes: m.weightType.Bytes(m.depth), blockCount: m.blockCount, blockSize: blockSize}
	vectorWeightCount := m.countVectorWeights()
	if vectorWeightCount > 0 {
		p.iterationCount = intmath.DivideRoundUp(m.depth, vectorWeightCount)
	}
}

// packScales sets gemvScales. The vector microkernels read a scale for each DepthAlignment weights: for each iteration, for each
// vector that remains after merging the four streams, for each 128 bits, for each of its streams.
func (m *Matrix) packScales() {
	p := &m.gemvParams
	if p.iterationCount == 0 {
		for _, block := range m.gemvBlocks {
			m.gemvScales = append(m.gemvScales, m.getChannels(block.FirstChannel).scales)
		}
		return
	}
	const streamCount = 4
	segmentCount := m.countVectorWeights() / DepthAlignment // in one vector of weights
	segmentsPer128Bits := 128 / m.weightType.Bits() / DepthAlignment
	streamsPerVector, laneCount := streamCount/segmentsPer128Bits, m.kernels.isa.VectorBytes/4
	// offsets holds the position of each segment's scale for stream 0, and blocks the index of that scale in its channel.
	offsets, blocks := make([]int, m.depth/DepthAlignment), make([]int, m.depth/DepthAlignment)
	for i := range offsets {
		iteration, segment := i/segmentCount, i%segmentCount
		offsets[i] = iteration*streamCount*segmentCount + segment/segmentsPer128Bits*4 + segment%segmentsPer128Bits
		blocks[i] = i * DepthAlignment / p.blockSize
	}
	tileScaleCount := p.iterationCount * streamCount * segmentCount
	free := make([]uint16, m.PaddedChannelCount()/streamCount*tileScaleCount)
	for _, block := range m.gemvBlocks {
		scales, streamChannelCount := m.getChannels(block.FirstChannel).scales, block.paddedCount/streamCount
		for channel := range block.paddedCount {
			stream := channel / streamChannelCount
			dst := free[channel%streamChannelCount*tileScaleCount+stream/streamsPerVector*laneCount+stream%streamsPerVector*segmentsPer128Bits:]
			src := scales[channel*m.blockCount:]
			for i, offset := range offsets {
				dst[offset] = src[blocks[i]]
			}
		}
		m.gemvScales = append(m.gemvScales, free[:streamChannelCount*tileScaleCount])
		free = free[streamChannelCount*tileScaleCount:]
	}
}

// copyTail sets tail and firstTailChannel.
func (m *Matrix) copyTail() {
	p := &m.gemvParams
	overreadChannelCount := 0
	if m.gemvRows.InputType.Bytes(m.depth) < m.gemvRows.RowBytes {
		overreadChannelCount = intmath.DivideRoundUp(maxOverreadBytes, p.channelBytes)
	}
	m.firstTailChannel = max(m.channelCount-overreadChannelCount, 0) / ChannelAlignment * ChannelAlignment
	paddedCount := m.PaddedChannelCount() - m.firstTailChannel
	if paddedCount == 0 {
		return
	}
	m.tail.weights = memory.Aligned(paddedCount*p.channelBytes + maxOverreadBytes)
	copy(m.tail.weights, m.body.weights[m.firstTailChannel*p.channelBytes:m.channelCount*p.channelBytes])
	if m.isBlockwise() {
		m.tail.scales = make([]uint16, paddedCount*m.blockCount)
		copy(m.tail.scales, m.body.scales[m.firstTailChannel*m.blockCount:])
	}
}

// PaddedChannelCount returns the channel count rounded up to ChannelAlignment.
func (m *Matrix) PaddedChannelCount() int { return intmath.RoundUp(m.channelCount, ChannelAlignment) }

// getChannels returns the data from firstChannel to the end of the body or the tail.
func (m *Matrix) getChannels(firstChannel int) channelData {
	data := m.body
	if firstChannel >= m.firstTailChannel {
		data, firstChannel = m.tail, firstChannel-m.firstTailChannel
	}
	data.weights = data.weights[firstChannel*m.gemvParams.channelBytes:]
	if m.isBlockwise() {
		data.scales = data.scales[firstChannel*m.blockCount:]
	}
	return data
}

// multiplyRow multiplies a packed row by one of gemvBlocks.
func (m *Matrix) multiplyRow(accumulators []float32, row []byte, blockIndex int) {
	block := &m.gemvBlocks[blockIndex]
	weights := m.getChannels(block.FirstChannel).weights
	var scales []uint16
	if m.isBlockwise() {
		scales = m.gemvScales[blockIndex]
	}
	memory.AssertLength(row, m.gemvRows.RowBytes)
	memory.AssertLength(weights, block.paddedCount*m.gemvParams.channelBytes)
	m.kernels.gemv[m.format](accumulators[:block.paddedCount], row, weights, scales, &m.gemvParams, block.paddedCount/4)
}

func (m *Matrix) computeWeightSums() []float32 {
	layout := m.gemvRows
	ones, packed := make([]byte, layout.RowBytes), make([]byte, layout.RowBytes)
	m.kernels.strided.FillRows(ones, 0, 1, layout.InputType.Bytes(m.depth), intmath.Replicate(1, layout.InputType.Size()))
	m.newGEMVPacker(1).Run(packed, 0, ones, 0)
	sums := make([]float32, m.PaddedChannelCount())
	for index, block := range m.gemvBlocks {
		m.multiplyRow(sums[block.FirstChannel:], packed, index)
	}
	return sums
}
