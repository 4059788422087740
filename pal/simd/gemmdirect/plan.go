package gemmdirect

import (
	"math"
	"slices"
	"unsafe"

	"github.com/tflrun/tflrun/internal/intmath"
	"github.com/tflrun/tflrun/internal/memory"
	"github.com/tflrun/tflrun/pal/simd/elementwise"
	"github.com/tflrun/tflrun/pal/simd/strided"
	"github.com/tflrun/tflrun/schema"
)

// The largest ChannelBlock for the GEMM and for the GEMV microkernels.
const maxBlockChannelCount, maxGEMVChannelCount = 64, 256

// The weights of a ChannelBlock, and the packed rows of a tile, each take at most this much of the L2 cache.
const maxBlockBytes, maxTileBytes = 96 << 10, 200 << 10

// ChannelBlock is a range of channels whose weights stay in the cache while they multiply the panels of a tile.
type ChannelBlock struct {
	FirstChannel, ChannelCount int
	paddedCount                int
}

// Panel is a range of rows that are packed together, and that one call of a microkernel multiplies.
type Panel struct {
	FirstRow, RowCount int
	// packedRowCount includes the unused lanes.
	packedRowCount int
	packer         *strided.Copier
}

// IsPartial reports whether some lanes of the panel have no row.
func (p *Panel) IsPartial() bool { return p.RowCount < p.packedRowCount }

// Plan multiplies a fixed number of rows by a Matrix. It is immutable.
type Plan struct {
	*Matrix
	RowLayout
	// WeightSums holds the accumulators of a row of ones, if InputType has 8 bits. Accumulators are float32 values for float32
	// or blockwise weights, and otherwise the bits of int32 values.
	WeightSums []float32
	// AccumulatorStride is the number of accumulators in a row of the result of Multiply.
	AccumulatorStride int
	Blocks            []ChannelBlock
	Panels            []Panel
	// TilePanelCount is the number of consecutive panels that a block should multiply at once.
	TilePanelCount int
	// MaxPanelRowCount bounds the rows that Multiply writes for a panel. PackedBytes is the size of all packed panels.
	MaxPanelRowCount, PackedBytes int
	// ScratchBytes is the scratch memory of UnpackBlock and Multiply: the totals, the scales, and then the weights.
	ScratchBytes               int
	scalesOffset, weightOffset int

	// gemm is nil if the GEMV microkernel multiplies each row.
	gemm       *gemmMicrokernels
	gemmParams gemmParams
	// corrections is nil unless gemm is Kernels.gemmBytePairs, and widenScales unless the weights are blockwise.
	corrections *corrections
	widenScales *elementwise.Map
}

// PackingKey identifies the layout of packed rows. It is comparable.
type PackingKey struct {
	inputType, weightType                             schema.Type
	rowCount, rowBytes, blockStride, maxPanelRowCount int
}

// PackingKey returns a key that is equal for two plans of one instruction set only if they can share packed rows.
func (p *Plan) PackingKey() PackingKey {
	last := p.Panels[len(p.Panels)-1]
	return PackingKey{p.InputType, p.weightType, last.FirstRow + last.RowCount, p.RowBytes, p.BlockStride, p.MaxPanelRowCount}
}

// NewPlan plans the multiplication of rowCount rows.
func (m *Matrix) NewPlan(rowCount int) *Plan {
	k := m.kernels
	p := &Plan{Matrix: m, gemm: k.selectGEMM(m.format, rowCount), RowLayout: m.gemvRows}
	if p.gemm == nil {
		p.Blocks = m.gemvBlocks
		p.AccumulatorStride = p.findMaxBlockChannelCount()
		p.partitionRows(rowCount, 1, k.getMaxGEMVRowCount(), m.newGEMVPacker)
	} else {
		if m.format == formatInt8 && k.gemmBytePairs != nil && m.getCorrections() != nil {
			p.gemm, p.corrections = k.gemmBytePairs, m.getCorrections()
		}
		p.RowLayout = m.newRowLayout(p.gemm.inputType, DepthAlignment)
		p.partitionRows(rowCount, k.isa.VectorBytes/4, len(p.gemm.byVectorCount), p.newGEMMPacker)
		p.planGEMM()
	}
	if p.InputType.Size() == 1 {
		p.WeightSums = m.getWeightSums()
	}
	return p
}

// partitionChannels divides the body and the tail, whose channels take channelBytes, into blocks of up to maxChannelCount.
func (m *Matrix) partitionChannels(channelBytes, maxChannelCount int) []ChannelBlock {
	maxChannelCount = min(max(maxBlockBytes/channelBytes/ChannelAlignment, 1)*ChannelAlignment, maxChannelCount)
	// Equal blocks, of which there are an even number, balance the load of two threads.
	blockCount := intmath.RoundUp(intmath.DivideRoundUp(m.channelCount, maxChannelCount), 2)
	maxChannelCount = intmath.RoundUp(intmath.DivideRoundUp(m.channelCount, blockCount), ChannelAlignment)
	var blocks []ChannelBlock
	for first := 0; first < m.channelCount; {
		end := min(first+maxChannelCount, m.channelCount)
		if first < m.firstTailChannel {
			end = min(end, m.firstTailChannel)
		}
		blocks = append(blocks, ChannelBlock{FirstChannel: first, ChannelCount: end - first, paddedCount: intmath.RoundUp(end-first, ChannelAlignment)})
		first = end
	}
	return blocks
}

func (p *Plan) findMaxBlockChannelCount() int {
	return slices.MaxFunc(p.Blocks, func(a, b ChannelBlock) int { return a.paddedCount - b.paddedCount }).paddedCount
}

// partitionRows divides the rows into panels of up to maxVectorCount vectors of laneCount rows. Their sizes are nearly equal,
// since a small panel is slow.
func (p *Plan) partitionRows(rowCount, laneCount, maxVectorCount int, newPacker func(packedRowCount int) *strided.Copier) {
	remainingVectorCount := intmath.DivideRoundUp(rowCount, laneCount)
	p.PackedBytes = int(min(int64(remainingVectorCount)*int64(laneCount)*int64(p.RowBytes), math.MaxInt/2))
	var panel Panel
	for panelCount := intmath.DivideRoundUp(remainingVectorCount, maxVectorCount); panelCount > 0; panelCount-- {
		vectorCount := intmath.DivideRoundUp(remainingVectorCount, panelCount)
		remainingVectorCount -= vectorCount
		panel.FirstRow += panel.RowCount
		if vectorCount*laneCount != panel.packedRowCount {
			panel.packedRowCount = vectorCount * laneCount
			panel.packer = newPacker(panel.packedRowCount)
		}
		panel.RowCount = min(panel.packedRowCount, rowCount-panel.FirstRow)
		p.Panels = append(p.Panels, panel)
	}
	p.MaxPanelRowCount = p.Panels[0].packedRowCount
	// Unpacking a block for fewer rows than this would cost more than reading the rows from the next cache level.
	const minTileRowCount = 128
	maxPanelCount := intmath.DivideRoundUp(max(maxTileBytes/p.RowBytes, minTileRowCount), p.MaxPanelRowCount)
	p.TilePanelCount = intmath.DivideRoundUp(len(p.Panels), intmath.DivideRoundUp(len(p.Panels), maxPanelCount))
}

// newGEMVPacker returns the copy that deinterleaves rowCount rows for the GEMV microkernel.
func (m *Matrix) newGEMVPacker(rowCount int) *strided.Copier {
	vectorBytes, fieldCount := m.kernels.isa.VectorBytes, 8/m.weightType.Bits()
	if vectorBytes == 0 || fieldCount <= 1 {
		return new(m.kernels.strided.NewCopier(rowCount*m.gemvRows.RowBytes, nil))
	}
	iterationBytes := vectorBytes * fieldCount
	return new(m.kernels.strided.NewCopier(1, []strided.Axis{
		{Count: rowCount * m.gemvRows.RowBytes / iterationBytes, DstStride: iterationBytes, SrcStride: iterationBytes},
		{Count: fieldCount, DstStride: vectorBytes, SrcStride: 1},
		{Count: vectorBytes, DstStride: 1, SrcStride: fieldCount},
	}))
}

// newGEMMPacker returns the copy that transposes rowCount rows of 32-bit lanes.
func (p *Plan) newGEMMPacker(rowCount int) *strided.Copier {
	return new(p.kernels.strided.NewCopier(4, []strided.Axis{
		{Count: p.RowBytes / 4, DstStride: 4 * rowCount, SrcStride: 4},
		{Count: rowCount, DstStride: 4, SrcStride: p.RowBytes},
	}))
}

func (p *Plan) planGEMM() {
	channelBytes := p.InputType.Bytes(p.depth)
	p.Blocks = p.partitionChannels(channelBytes, maxBlockChannelCount)
	blockChannelCount := p.findMaxBlockChannelCount()
	p.AccumulatorStride = maxBlockChannelCount
	iterationCount := intmath.DivideRoundUp(p.BlockStride, p.gemm.iterationBytes)
	p.gemmParams = gemmParams{
		channelBytes: channelBytes, channelScaleBytes: 4 * p.BlockCount, blockCount: p.BlockCount, iterationCount: iterationCount,
		// The panels of a tile together prefetch the next block.
		prefetchStepBytes: intmath.DivideRoundUp(p.gemm.channelCount*p.gemvParams.channelBytes, p.TilePanelCount*p.BlockCount*iterationCount),
		outputRowBytes:    4 * p.channelCount,
	}
	p.scalesOffset = 4 * p.gemm.channelCount * p.MaxPanelRowCount
	p.weightOffset = p.scalesOffset
	if p.isBlockwise() {
		p.widenScales = p.kernels.elementwise.NewCast(schema.Float16, schema.Float32)
		p.weightOffset += intmath.RoundUp(blockChannelCount*p.gemmParams.channelScaleBytes, memory.CacheLine)
	}
	p.ScratchBytes = p.weightOffset
	if p.unpacksWeights() {
		p.ScratchBytes += blockChannelCount*channelBytes + maxOverreadBytes
	}
}

func (p *Plan) unpacksWeights() bool {
	return p.weightType.Bits() < p.InputType.Bits() || p.corrections != nil
}

// PackPanel stores a panel in packed, which holds all panels. rows holds the panel's rows. If the panel IsPartial, rows
// must have the length of MaxPanelRowCount rows.
func (p *Plan) PackPanel(packed, rows []byte, panelIndex int) {
	panel := &p.Panels[panelIndex]
	panel.packer.Run(packed, panel.FirstRow*p.RowBytes, rows, 0)
}

// UnpackBlock prepares scratch for calls of Multiply with that block.
func (p *Plan) UnpackBlock(scratch []byte, blockIndex int) {
	if p.gemm == nil || !p.unpacksWeights() {
		return
	}
	block := p.Blocks[blockIndex]
	data := p.getChannels(block.FirstChannel)
	unpacked := scratch[p.weightOffset:][:block.paddedCount*p.gemmParams.channelBytes]
	switch {
	case p.corrections != nil:
		p.kernels.strided.Copy(unpacked, data.weights[:len(unpacked)])
		p.corrections.clearOddWeights(schema.View[uint32](unpacked), block.FirstChannel, p.depth/4, p.gemm.channelCount)
	case p.InputType == schema.Int16:
		p.kernels.widenWeights(unpacked, data.weights[:len(unpacked)/2])
	default:
		p.kernels.vector.Unpack(schema.View[int8](unpacked), data.weights, p.weightType, 0)
	}
	if p.isBlockwise() {
		scales := data.scales[:block.paddedCount*p.BlockCount]
		p.widenScales.Apply(scratch[p.scalesOffset:][:4*len(scales)], schema.BytesOf(scales))
	}
}

// Multiply sets accumulators to the products of a panel and a block: AccumulatorStride for each row, of which the first
// ChannelCount are valid. output, which may be nil, is prefetched: it is where the caller will store the results, in a matrix
// with a column for each channel.
func (p *Plan) Multiply(accumulators, output []float32, packed, scratch []byte, panelIndex, blockIndex int) {
	panel, block := &p.Panels[panelIndex], &p.Blocks[blockIndex]
	rows := packed[panel.FirstRow*p.RowBytes:][:panel.packedRowCount*p.RowBytes]
	if p.gemm == nil {
		for row := range panel.RowCount {
			p.multiplyRow(accumulators[row*p.AccumulatorStride:], rows[row*p.RowBytes:], blockIndex)
		}
		return
	}
	memory.AssertLength(accumulators, panel.packedRowCount*p.AccumulatorStride)
	memory.AssertLength(scratch, p.ScratchBytes)
	stored := p.getChannels(block.FirstChannel).weights
	weights := stored
	if p.unpacksWeights() {
		weights = scratch[p.weightOffset:]
	}
	blockBytes := block.paddedCount * p.gemvParams.channelBytes
	prefetchOffset := min(blockBytes+blockBytes/p.TilePanelCount*(panelIndex%p.TilePanelCount), len(stored)-1)
	var entries []uint32
	if p.corrections != nil {
		entries = p.corrections.entries[p.corrections.tileStarts[block.FirstChannel/p.gemm.channelCount]:]
	}
	multiply := p.gemm.byVectorCount[4*panel.packedRowCount/p.kernels.isa.VectorBytes-1]
	multiply(accumulators, rows, weights, schema.View[float32](scratch[p.scalesOffset:]), schema.View[float32](scratch), entries,
		&stored[prefetchOffset], unsafe.SliceData(output), &p.gemmParams, block.paddedCount)
}

// EstimateCycles returns the rough cost of multiplying rowCount rows by channelCount channels.
func (p *Plan) EstimateCycles(rowCount, channelCount int) float64 {
	const bytesPerCycle = 8
	macsPerCycle := max(2*p.kernels.isa.VectorBytes/p.InputType.Size(), 1)
	return float64(channelCount) * (float64(p.gemvParams.channelBytes)/bytesPerCycle + float64(p.depth)*float64(rowCount)/float64(macsPerCycle))
}
