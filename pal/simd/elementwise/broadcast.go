package elementwise

import (
	"math/bits"
	"slices"
	"unsafe"

	"github.com/tflrun/tflrun/internal/intmath"
	"github.com/tflrun/tflrun/internal/memory"
	"github.com/tflrun/tflrun/pal/simd/strided"
	"github.com/tflrun/tflrun/schema"
)

const (
	// blockElementCount is the approximate size of a work item. It keeps the item's expanded operands in the L1 cache.
	blockElementCount = 2048
	// unrolledElementCount is a multiple of the number of elements that a microkernel with several operands computes per
	// iteration.
	unrolledElementCount = 128
	// A row shorter than shortRowLength does not justify a microkernel call. From longRowLength on, the remainder loop's
	// cost is negligible.
	shortRowLength, longRowLength = 16, 256
)

// Operand is an array that a Broadcast reads. Its shape, aligned at the end, has the result's dimensions or 1.
type Operand struct {
	Shape schema.Shape
	// Data is set for a constant.
	Data []byte
}

// broadcastAxis is a dimension of the result, with each operand's stride in bytes.
type broadcastAxis struct {
	count   int
	strides [maxOperands]int
}

// Broadcast applies a Map to operands of different shapes. The result is divided into work items: for each index of
// outerAxes, blockCount blocks of blockLength positions along blockAxis. Each position has innerElementCount elements.
type Broadcast struct {
	kernel                                     *Map
	outerAxes                                  []broadcastAxis
	blockAxis                                  broadcastAxis
	blockLength, innerElementCount, blockCount int
	// byRows makes each position of blockAxis a row for the microkernel. Otherwise each block is a row.
	byRows bool

	operands []broadcastOperand
	// elementCount is the size of the result. expands is set if an operand is expanded into scratch memory.
	elementCount, scratchBytes int
	expands                    bool
	// expandsEachBlock is set if an expansion is valid for only one block.
	expandsEachBlock bool
}

type broadcastOperand struct {
	constant  unsafe.Pointer
	byteCount int
	// expansion is nil for an operand that the microkernel reads in place.
	expansion *operandExpansion
}

// operandExpansion copies an operand so that it has one element for each element of a block.
type operandExpansion struct {
	fullBlock, lastBlock strided.Copier
	scratchOffset        int
	// precomputed holds a constant's expansion if it is the same for every block.
	precomputed []byte
}

// NewBroadcast prepares m for a result of the given shape. Nothing else may use m afterwards.
func (k *Kernels) NewBroadcast(m *Map, shape schema.Shape, operands ...Operand) *Broadcast {
	b := &Broadcast{kernel: m, elementCount: shape.Elements(), operands: make([]broadcastOperand, len(operands))}
	if b.elementCount == 0 {
		return b
	}
	for i, o := range operands {
		b.operands[i].byteCount = o.Shape.Elements() * m.operandSizes[i]
		if o.Data != nil {
			b.operands[i].constant = memory.Address(o.Data, b.operands[i].byteCount)
		}
	}
	axes := mergeAxes(m, shape, operands)
	columns, blockAxisIndex := axes[len(axes)-1], len(axes)-1
	b.innerElementCount = 1
	switch {
	case blockAxisIndex == 0 || columns.count >= blockElementCount:
	case !isExpansionCheaper(axes, len(operands), max(shortRowLength, k.VectorBytes/m.dstSize)):
		blockAxisIndex--
		b.innerElementCount = columns.count
		b.byRows = true
	default:
		for ; blockAxisIndex > 0 && b.innerElementCount*axes[blockAxisIndex].count <= blockElementCount; blockAxisIndex-- {
			b.innerElementCount *= axes[blockAxisIndex].count
		}
	}
	b.outerAxes, b.blockAxis = axes[:blockAxisIndex], axes[blockAxisIndex]
	b.blockLength = max(blockElementCount/b.innerElementCount, 1)
	lengthMultiple := max(unrolledElementCount>>bits.TrailingZeros(uint(b.innerElementCount)), 1)
	if b.blockLength > lengthMultiple {
		b.blockLength -= b.blockLength % lengthMultiple
	}
	b.blockLength = min(b.blockLength, b.blockAxis.count)
	b.blockCount = intmath.DivideRoundUp(b.blockAxis.count, b.blockLength)
	for i, stride := range b.blockAxis.strides {
		b.kernel.rowStrides[i] = stride
		if !b.byRows {
			b.kernel.rowStrides[i] *= b.blockLength
		}
	}
	for i, o := range operands {
		if !b.byRows && !hasUniformStride(axes[blockAxisIndex:], i, m.operandSizes[i]) && !hasUniformStride(axes[blockAxisIndex:], i, 0) {
			b.operands[i].expansion = b.newExpansion(k, axes[blockAxisIndex:], i, o.Data)
		} else if columns.strides[i] == 0 {
			b.kernel.columnMasks[i] = 0
		}
	}
	return b
}

// mergeAxes returns the fewest axes, at least one, that visit the operands as the result's dimensions do.
func mergeAxes(m *Map, shape schema.Shape, operands []Operand) []broadcastAxis {
	var axes []broadcastAxis
	contiguousStrides := m.operandSizes
	for fromEnd := 1; fromEnd <= len(shape); fromEnd++ {
		axis := broadcastAxis{count: shape[len(shape)-fromEnd]}
		if axis.count == 1 {
			continue
		}
		last := len(axes) - 1
		isMergeable := last >= 0
		for i, o := range operands {
			if fromEnd <= len(o.Shape) && o.Shape[len(o.Shape)-fromEnd] != 1 {
				axis.strides[i], contiguousStrides[i] = contiguousStrides[i], contiguousStrides[i]*axis.count
			}
			isMergeable = isMergeable && axis.strides[i] == axes[last].strides[i]*axes[last].count
		}
		if isMergeable {
			axes[last].count *= axis.count
		} else {
			axes = append(axes, axis)
		}
	}
	if len(axes) == 0 {
		return []broadcastAxis{{1, m.operandSizes}}
	}
	slices.Reverse(axes)
	return axes
}

// isExpansionCheaper reports whether expanding operands costs less than calling the microkernel for each row.
func isExpansionCheaper(axes []broadcastAxis, operands, lanes int) bool {
	rows, columns := axes[len(axes)-2], axes[len(axes)-1]
	if columns.count < lanes {
		return true
	}
	// One expansion then serves many blocks.
	periodic := !slices.Contains(columns.strides[:operands], 0) && rows.count*columns.count >= 4*blockElementCount
	return periodic && columns.count < longRowLength
}

// hasUniformStride reports whether consecutive elements of axes are stride bytes apart in the operand.
func hasUniformStride(axes []broadcastAxis, operand, stride int) bool {
	for _, a := range slices.Backward(axes) {
		if a.strides[operand] != stride {
			return false
		}
		stride *= a.count
	}
	return true
}

func (b *Broadcast) newExpansion(t *Kernels, axes []broadcastAxis, operand int, constant []byte) *operandExpansion {
	copyAxes, bytes := make([]strided.Axis, len(axes)), b.kernel.operandSizes[operand]
	for i, a := range slices.Backward(axes) {
		copyAxes[i] = strided.Axis{Count: a.count, DstStride: bytes, SrcStride: a.strides[operand]}
		bytes *= a.count
	}
	bytes = b.blockLength * copyAxes[0].DstStride
	stridedCopy := func(positionCount int) strided.Copier {
		copyAxes[0].Count = positionCount
		return t.strided.NewCopier(b.kernel.operandSizes[operand], copyAxes)
	}
	s := &operandExpansion{fullBlock: stridedCopy(b.blockLength)}
	variesByBlock := b.blockCount > 1 && b.blockAxis.strides[operand] != 0
	varies := variesByBlock || slices.ContainsFunc(b.outerAxes, func(a broadcastAxis) bool { return a.strides[operand] != 0 })
	if constant != nil && !varies {
		s.precomputed = memory.Aligned(bytes)
		s.fullBlock.Run(s.precomputed, 0, constant, 0)
	} else {
		s.lastBlock = stridedCopy(b.blockAxis.count - (b.blockCount-1)*b.blockLength)
		s.scratchOffset = b.scratchBytes
		b.scratchBytes += intmath.RoundUp(bytes, memory.CacheLine)
	}
	b.expands = true
	b.expandsEachBlock = b.expandsEachBlock || variesByBlock
	return s
}

// CountItems returns the number of independent work items, and the approximate cycles of one.
func (b *Broadcast) CountItems() (count int, cycles float64) {
	if b.elementCount == 0 {
		return 0, 0
	}
	return b.elementCount / (b.blockAxis.count * b.innerElementCount) * b.blockCount, float64(b.blockLength*b.innerElementCount)*b.kernel.cyclesPerElement + 20
}

// ScratchBytes returns the size of the scratch memory that Run needs.
func (b *Broadcast) ScratchBytes() int { return b.scratchBytes }

// Run computes the items [begin, end) of dst. src holds the operands that are not constant, at their positions.
func (b *Broadcast) Run(dst []byte, src [][]byte, scratch []byte, begin, end int) {
	var bases [maxOperands]unsafe.Pointer
	for i := range b.operands {
		bases[i] = b.operands[i].constant
		if bases[i] == nil {
			bases[i] = memory.Address(src[i], b.operands[i].byteCount)
		}
	}
	result := memory.Address(dst, b.elementCount*b.kernel.dstSize)
	switch {
	case b.expands || len(b.outerAxes) > 0 || end-begin < b.blockCount:
		b.runBlocks(result, &bases, scratch, begin, end)
	case b.byRows:
		b.kernel.microkernel(result, bases[0], bases[1], bases[2], b.blockAxis.count, b.innerElementCount, b.kernel)
	default:
		b.kernel.microkernel(result, bases[0], bases[1], bases[2], 1, b.elementCount, b.kernel)
	}
}

func (b *Broadcast) runBlocks(result unsafe.Pointer, bases *[maxOperands]unsafe.Pointer, scratch []byte, begin, end int) {
	// expandedOffsets holds the offset from which each operand was last expanded.
	expandedOffsets := [maxOperands]int{-1, -1, -1}
	for begin < end {
		outerIndex, block := begin/b.blockCount, begin%b.blockCount
		blockCount := min(b.blockCount-block, end-begin)
		switch {
		case b.expandsEachBlock:
			blockCount = 1
		case b.expands:
			blockCount = max(min(blockCount, b.blockAxis.count/b.blockLength-block), 1) // a shorter last block has a call of its own
		}
		begin += blockCount
		first := block * b.blockLength
		positionCount := min(blockCount*b.blockLength, b.blockAxis.count-first)
		var sources [maxOperands]unsafe.Pointer
		offsets := b.computeOffsets(outerIndex, first)
		for i := range b.operands {
			s := b.operands[i].expansion
			switch {
			case s == nil:
				sources[i] = unsafe.Add(bases[i], offsets[i])
			case s.precomputed != nil:
				sources[i] = memory.Address(s.precomputed, 0)
			default:
				sources[i] = memory.Address(scratch[s.scratchOffset:], 0)
				if expandedOffsets[i] != offsets[i] {
					stridedCopy := &s.fullBlock
					if positionCount < b.blockLength && b.blockAxis.strides[i] != 0 {
						stridedCopy = &s.lastBlock
					}
					stridedCopy.Run(scratch, s.scratchOffset, unsafe.Slice((*byte)(bases[i]), b.operands[i].byteCount), offsets[i])
					expandedOffsets[i] = offsets[i]
				}
			}
		}
		rows, columns := 1, positionCount*b.innerElementCount
		if b.byRows {
			rows, columns = positionCount, b.innerElementCount
		} else if b.expands && blockCount > 1 {
			rows, columns = blockCount, b.blockLength*b.innerElementCount
		}
		b.kernel.microkernel(unsafe.Add(result, (outerIndex*b.blockAxis.count+first)*b.innerElementCount*b.kernel.dstSize), sources[0], sources[1], sources[2], rows, columns, b.kernel)
	}
}

// computeOffsets returns each operand's byte offset for a position of blockAxis and a flat index into outerAxes.
func (b *Broadcast) computeOffsets(outerIndex, position int) (offsets [maxOperands]int) {
	axis := &b.blockAxis
	for k := len(b.outerAxes) - 1; ; k-- {
		for i, stride := range &axis.strides {
			offsets[i] += position * stride
		}
		if k < 0 {
			return offsets
		}
		axis = &b.outerAxes[k]
		outerIndex, position = outerIndex/axis.count, outerIndex%axis.count
	}
}
