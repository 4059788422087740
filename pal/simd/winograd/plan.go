package winograd

import (
	"cmp"
	"slices"

	"github.com/tflrun/tflrun/internal/intmath"
	"github.com/tflrun/tflrun/internal/memory"
	"github.com/tflrun/tflrun/pal/simd/gemm"
	"github.com/tflrun/tflrun/schema"
)

// Shape describes the matrix multiplications at each interpolation point.
type Shape struct {
	*variant
	// Format is the format of the matrix multiplication microkernel.
	Format gemm.Format
	// Each group has Depth input channels.
	GroupCount, Depth  int
	OutputChannelCount int
	// All panels have PanelChannelCount output channels, including padding. PanelCount is the total over all groups.
	PanelCount, PanelChannelCount int
}

// NewShape divides the output channels of a convolution into panels.
func (k *Kernels) NewShape(inputType schema.Type, inputChannelCount, outputChannelCount, groupCount int) Shape {
	v := &k.int8
	if inputType == schema.Float32 {
		v = &k.float32
	}
	format, maxPanelWidth := k.gemm.BatchFormat(v.operandType)
	vectorCount := intmath.DivideRoundUp(outputChannelCount/groupCount, format.LaneCount)
	// Choose the width, in vectors, with the least padding. A width of 1 is slow.
	bestWidth := min(vectorCount, maxPanelWidth)
	for width := bestWidth - 1; width > 1; width-- {
		if intmath.RoundUp(vectorCount, width) < intmath.RoundUp(vectorCount, bestWidth) {
			bestWidth = width
		}
	}
	return Shape{
		variant: v, Format: format, GroupCount: groupCount, Depth: inputChannelCount / groupCount, OutputChannelCount: outputChannelCount,
		PanelCount: groupCount * intmath.DivideRoundUp(vectorCount, bestWidth), PanelChannelCount: bestWidth * format.LaneCount,
	}
}

// OutputTileSize returns the width and the height of a tile, in outputs.
func (s *Shape) OutputTileSize() int { return s.outputTileSize }

func (s *Shape) inputTileSize() int { return s.outputTileSize + 2 }

// PointCount returns the number of interpolation points.
func (s *Shape) PointCount() int { return s.inputTileSize() * s.inputTileSize() }

// InputFormat returns the format of the input transform, which reads int8 or float32 values.
func (s *Shape) InputFormat() gemm.Format { return gemm.Format{Input: s.inputType} }

// These are sizes at one interpolation point: of one group's inputs or one output channel's weights, of all inputs of a
// tile, and of the accumulators of a tile for one panel.
func (s *Shape) depthBytes() int       { return s.operandType.Size() * s.Depth }
func (s *Shape) inputBytes() int       { return s.GroupCount * s.depthBytes() }
func (s *Shape) accumulatorBytes() int { return 4 * s.PanelChannelCount }

// TileScratchBytes returns the scratch memory for each tile of a Block, without padding.
func (s *Shape) TileScratchBytes() int64 {
	return int64(s.PointCount()) * int64(s.inputBytes()+s.accumulatorBytes())
}

// WeightBytes returns the size of the transformed weights.
func (s *Shape) WeightBytes() int64 {
	return int64(s.PointCount()) * int64(s.PanelCount*s.PanelChannelCount) * int64(s.depthBytes())
}

// locatePanel returns the group and the output channels of a panel.
func (s *Shape) locatePanel(panel int) (group, firstChannel, channelCount int) {
	panelsPerGroup, channelsPerGroup := s.PanelCount/s.GroupCount, s.OutputChannelCount/s.GroupCount
	group = panel / panelsPerGroup
	channelInGroup := panel % panelsPerGroup * s.PanelChannelCount
	return group, group*channelsPerGroup + channelInGroup, min(s.PanelChannelCount, channelsPerGroup-channelInGroup)
}

// Plan holds the weight layout and the epilogue of one convolution. It is immutable.
type Plan struct {
	kernels     *Kernels
	shape       Shape
	arithmetic  gemm.Arithmetic
	batch       *gemm.Batch
	requantizer gemm.Requantizer
	// direct multiplies a window by the original weights. It is set only for float32.
	direct *gemm.Batch
}

// NewPlan prepares a convolution for which AcceptsWeights holds. flipOutputSign says that 8-bit outputs are stored with the
// opposite signedness.
func (k *Kernels) NewPlan(shape Shape, o *gemm.Operands, flipOutputSign bool) *Plan {
	vectorCount := shape.PanelChannelCount / shape.Format.LaneCount
	p := &Plan{
		kernels: k, shape: shape, arithmetic: o.Arithmetic,
		batch:       k.gemm.NewBatch(shape.operandType, shape.Depth, vectorCount),
		requantizer: k.gemm.NewRequantizer(k.gemm.NewEpilogue(o, shape.Format, flipOutputSign)),
	}
	if shape.operandType == schema.Float32 {
		p.direct = k.gemm.NewBatch(schema.Float32, tapCount*shape.Depth, vectorCount)
	}
	return p
}

// MACsPerCycle returns a rough estimate of the throughput, in multiply-accumulates of the direct convolution.
func (p *Plan) MACsPerCycle() float64 {
	const transformFraction = 0.25
	directMACs := tapCount * p.shape.outputTileSize * p.shape.outputTileSize
	return (1 - transformFraction) * float64(directMACs) / float64(p.shape.PointCount()) * p.batch.MACsPerCycle()
}

// A packed panel consists of its epilogue blocks, a matrix for each interpolation point, and the matrix of direct, if any.
func (p *Plan) epilogueBytes() int {
	return p.shape.PanelChannelCount / p.shape.Format.LaneCount * p.requantizer.Epilogue().BlockBytes()
}

func (p *Plan) matricesBytes() int { return p.shape.PointCount() * p.batch.MatrixBytes() }

func (p *Plan) panelBytes() int {
	if p.direct == nil {
		return p.epilogueBytes() + p.matricesBytes()
	}
	return p.epilogueBytes() + p.matricesBytes() + p.direct.MatrixBytes()
}

func (p *Plan) slicePanel(packed []byte, panel int) (blocks, matrices, directWeights []byte) {
	panelBytes, matricesStart := p.panelBytes(), p.epilogueBytes()
	packed = packed[panel*panelBytes:][:panelBytes]
	matricesEnd := matricesStart + p.matricesBytes()
	return packed[:matricesStart], packed[matricesStart:matricesEnd], packed[matricesEnd:]
}

// PackedBytes returns the size of the packed weights.
func (p *Plan) PackedBytes() int { return p.shape.PanelCount * p.panelBytes() }

// unpackedBytes returns the size of the scratch memory that holds the taps of one output channel, and later one unpacked
// matrix.
func (p *Plan) unpackedBytes() int {
	bytes := max(p.shape.PanelChannelCount, tapCount) * p.shape.depthBytes()
	if p.direct != nil {
		bytes = p.shape.PanelChannelCount * p.shape.windowBytes()
	}
	return intmath.RoundUp(bytes, memory.CacheLine) + memory.CacheLine
}

// PackScratchBytes returns the scratch memory that Pack needs.
func (p *Plan) PackScratchBytes() int {
	return p.unpackedBytes() + cmp.Or(p.direct, p.batch).PackScratchBytes()
}

// PackingKey returns a comparable value. Plans with equal keys pack the same weights and bias into the same bytes.
func (p *Plan) PackingKey() any {
	type packingKey struct {
		shape    Shape
		epilogue gemm.EpilogueKey
	}
	return packingKey{shape: p.shape, epilogue: p.requantizer.Epilogue().Key()}
}

// Pack writes the transformed weights, the int32 or float32 bias (which may be nil) and the multipliers to dst, without allocating.
func (p *Plan) Pack(dst, weights, bias, scratch []byte) {
	epilogue := p.requantizer.Epilogue()
	laneCount, depthBytes := p.shape.Format.LaneCount, p.shape.depthBytes()
	for panel := range p.shape.PanelCount {
		blocks, matrices, directWeights := p.slicePanel(dst, panel)
		clear(blocks)
		_, firstChannel, channelCount := p.shape.locatePanel(panel)
		for i := range channelCount {
			channel, lane := firstChannel+i, i%laneCount
			block := schema.View[int32](blocks[i/laneCount*epilogue.BlockBytes():])
			correction := p.transformChannel(matrices[i*depthBytes:], weights, scratch, channel)
			block[lane] = epilogue.InitialAccumulator(schema.View[int32](bias), channel) - correction
			epilogue.PutMultiplier(block, lane, channel)
		}
		packMatrix := func(batch *gemm.Batch, dst, src []byte, channelBytes int) {
			unpacked := scratch[:p.shape.PanelChannelCount*channelBytes]
			copiedBytes := copy(unpacked, src[:channelCount*channelBytes])
			clear(unpacked[copiedBytes:])
			batch.PackMatrix(dst, unpacked, scratch[p.unpackedBytes():])
		}
		for matrix := range slices.Chunk(matrices, p.batch.MatrixBytes()) {
			packMatrix(p.batch, matrix, matrix, depthBytes)
		}
		if p.direct != nil {
			packMatrix(p.direct, directWeights, weights[firstChannel*p.shape.windowBytes():], p.shape.windowBytes())
		}
	}
}

// transformChannel writes the transformed weights of an output channel to the start of each matrix in dst. It returns
// the input zero point times the sum of the channel's weights.
func (p *Plan) transformChannel(dst, weights, scratch []byte, channel int) (correction int32) {
	a, depth := &p.arithmetic, p.shape.Depth
	channelBytes := tapCount * depth * a.Weights.Size()
	taps, channelWeights := scratch[:p.shape.windowBytes()], weights[channel*channelBytes:][:channelBytes]
	if a.Weights == schema.Float32 {
		copy(taps, channelWeights) // the transform reads full vectors
	} else {
		p.kernels.gemm.WidenWeights(taps, channelWeights, 0, 1, a)
	}
	strides := tileStrides{srcRowStride: 3 * p.shape.depthBytes(), srcColumnStride: p.shape.depthBytes(), dstStride: p.batch.MatrixBytes()}
	p.shape.transformWeights(dst, scratch, &strides, depth)
	zeroPoint := a.InputZeroPoint + p.shape.InputFormat().InputOffset(a.Input)
	if zeroPoint == 0 {
		return 0
	}
	// The transformed weight at the point (1, 1) is the sum of the nine taps.
	for _, tapSum := range gemm.ViewElements[int16](dst, (p.shape.inputTileSize()+1)*p.batch.MatrixBytes(), depth) {
		correction += zeroPoint * int32(tapSum)
	}
	return correction
}
