package sparse

import (
	"github.com/tflrun/tflrun/internal/intmath"
	"github.com/tflrun/tflrun/internal/memory"
	"github.com/tflrun/tflrun/pal/simd/gemm"
	"github.com/tflrun/tflrun/schema"
)

// InputPlan multiplies contiguous rows of inputs by dense weights, and skips the inputs that are zero. It is immutable.
type InputPlan struct {
	rowBlocks
	kernels             *Kernels
	writer              *gemm.FloatWriter
	channelCount, depth int
	panels              []inputPanel
	packedBytes         int
}

// inputPanel is a range of output channels. Its packed weights are a header, a row of biases, and a row for each input.
type inputPanel struct {
	firstChannel, channelCount, vectorCount int
	packedStart, blockSize                  int
}

// The first byte of a panel's header is 1 if a weight is not finite. Its product with zero then cannot be skipped.
const panelHeaderBytes = memory.CacheLine

// tileVectorCount is the size of the largest register tile, and a multiple of the height of each.
const tileVectorCount = 12

// fullMask selects every row of a block.
var fullMask = [8]byte{0xff, 0xff, 0xff, 0xff, 0xff, 0xff, 0xff, 0xff}

// PrefersInputPlan reports whether an InputPlan is expected to be faster than GEMM for rowCount rows of inputs that come
// from a ReLU. In public image and audio models, a register tile skips 15% to 65% of those.
func (k *Kernels) PrefersInputPlan(rowCount, depth, channelCount int) bool {
	const minRowCount, minDepth, minVectorCount = 9, 96, 4
	return k.multiplyInputs != nil && depth%8 == 0 && depth >= minDepth && rowCount >= minRowCount && channelCount >= minVectorCount*k.laneCount()
}

// listInputPanels divides the channels into panels of nearly equal width.
func (k *Kernels) listInputPanels(depth, channelCount int) (panels []inputPanel) {
	remainingVectorCount := intmath.DivideRoundUp(channelCount, k.laneCount())
	var panel inputPanel
	for panelCount := intmath.DivideRoundUp(remainingVectorCount, len(k.multiplyInputs)); panelCount > 0; panelCount-- {
		panel.vectorCount = intmath.DivideRoundUp(remainingVectorCount, panelCount)
		panel.channelCount = min(panel.vectorCount*k.laneCount(), channelCount-panel.firstChannel)
		rowBytes := panel.vectorCount * k.isa.VectorBytes
		// The masks of a block start at a byte.
		blockCount := intmath.DivideRoundUp(depth, min(maxPanelBytes/rowBytes&^7, maxBlockSize))
		panel.blockSize = intmath.RoundUp(intmath.DivideRoundUp(depth, blockCount), 8)
		panels = append(panels, panel)
		panel.firstChannel += panel.channelCount
		panel.packedStart += k.computePanelBytes(&panel, depth)
		remainingVectorCount -= panel.vectorCount
	}
	return panels
}

func (k *Kernels) computePanelBytes(panel *inputPanel, depth int) int {
	return intmath.RoundUp(panelHeaderBytes+(1+depth)*panel.vectorCount*k.isa.VectorBytes, memory.CacheLine)
}

// NewInputPlan prepares a multiplication whose depth is a multiple of 8. The instruction set must be one for which
// PrefersInputPlan can return true.
func (k *Kernels) NewInputPlan(o *gemm.Operands) *InputPlan {
	p := &InputPlan{
		kernels: k, writer: k.gemm.NewFloatWriter(o), channelCount: o.ChannelCount, depth: o.Depth,
		panels: k.listInputPanels(o.Depth, o.ChannelCount),
	}
	last := &p.panels[len(p.panels)-1]
	p.packedBytes = last.packedStart + k.computePanelBytes(last, o.Depth)
	p.rowBlocks = rowBlocks{multiplier: p, maxRowCount: 10 * tileVectorCount, rowAlignment: tileVectorCount}
	return p
}

// PackedBytes returns the size of the packed weights.
func (p *InputPlan) PackedBytes() int { return p.packedBytes }

// PackScratchBytes returns the scratch memory that Pack needs.
func (p *InputPlan) PackScratchBytes() int { return 0 }

// PackingKey returns a comparable value. Plans with equal keys pack the same weights and bias into the same bytes.
func (p *InputPlan) PackingKey() any {
	type packingKey struct{ channelCount, depth int }
	return packingKey{channelCount: p.channelCount, depth: p.depth}
}

// Pack writes weights of the shape [channel count, depth] and the bias, which may be nil, to dst.
func (p *InputPlan) Pack(dst, weights, bias, _ []byte) {
	k := p.kernels
	for i := range p.panels {
		panel := &p.panels[i]
		packed, rowBytes := dst[panel.packedStart:][:k.computePanelBytes(panel, p.depth)], panel.vectorCount*k.isa.VectorBytes
		clear(packed)
		if bias != nil {
			copy(packed[panelHeaderBytes:], bias[4*panel.firstChannel:][:4*panel.channelCount])
		}
		panelWeights := weights[4*panel.firstChannel*p.depth:][:4*panel.channelCount*p.depth]
		packed[0] = byte(intmath.FromBool(!k.isFinite(panelWeights)))
		for first := 0; first < p.depth; first += panel.blockSize {
			k.strided.Transpose32(packed[panelHeaderBytes+(1+first)*rowBytes:], panelWeights[4*first:],
				min(panel.blockSize, p.depth-first), panel.channelCount, rowBytes, 4*p.depth)
		}
	}
}

// MACsPerCycle returns a rough estimate of the throughput.
func (p *InputPlan) MACsPerCycle() float64 { return 2.5 * float64(p.kernels.laneCount()) }

// PanelCount returns the number of panels, which can be computed independently.
func (p *InputPlan) PanelCount() int { return len(p.panels) }

func (p *InputPlan) computeBlockBytes(rowCount int) int {
	return rowCount*(p.panels[0].vectorCount*p.kernels.isa.VectorBytes+p.depth/8) + len(fullMask)
}

func (p *InputPlan) multiplyBlock(dst, src, packed, scratch []byte, rows []gemm.RowOffsets, residual gemm.Residual, firstPanel, endPanel int) {
	k, rowCount := p.kernels, len(rows)
	memory.AssertLength(src, 4*rowCount*p.depth)
	memory.AssertLength(scratch, p.computeBlockBytes(rowCount))
	accumulatorBytes := rowCount * p.panels[0].vectorCount * k.isa.VectorBytes
	masks, isNaN := scratch[accumulatorBytes:], k.fillIfNaN(scratch[:accumulatorBytes], schema.View[float32](src)[:rowCount*p.depth], p.depth)
	k.findNonzeros(masks[:rowCount*p.depth/8], &src[0])
	for i := firstPanel; i < endPanel; i++ {
		panel := &p.panels[i]
		multiply, rowBytes := k.multiplyInputs[panel.vectorCount-1], panel.vectorCount*k.isa.VectorBytes
		packedPanel := packed[panel.packedStart:][:k.computePanelBytes(panel, p.depth)]
		tileCount := max(rowCount*panel.vectorCount/tileVectorCount, 1)
		prefetchBytes := panel.blockSize * rowBytes / tileCount
		biases := &packedPanel[panelHeaderBytes]
		for first := 0; first < p.depth && !isNaN; first += panel.blockSize {
			blockMasks, maskStride := &masks[first/8], p.depth/8
			if packedPanel[0] != 0 {
				blockMasks, maskStride = &fullMask[0], 0
			}
			multiply(&scratch[0], biases, &src[4*first], blockMasks, &packedPanel[panelHeaderBytes+(1+first)*rowBytes],
				rowCount, 4*p.depth, maskStride, 1<<min(panel.blockSize, p.depth-first)-1, prefetchBytes)
			biases = nil
		}
		p.writer.WriteRows(dst, scratch, rowBytes, rows, residual, panel.firstChannel, panel.channelCount)
	}
}
