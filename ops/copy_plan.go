package ops

import (
	"slices"

	"github.com/tflrun/tflrun/internal/intmath"
	"github.com/tflrun/tflrun/pal/simd/strided"
	"github.com/tflrun/tflrun/schema"
)

// movableTypes holds the types that data movement accepts, which depends only on the element size.
const movableTypes = Copyable | Int4

// copyRegion is a strided copy from an input to an output. Offsets and strides count elements.
type copyRegion struct {
	input, output int
	// literal, unless nil, is read instead of the input.
	literal  []byte
	dst, src int
	axes     []strided.Axis
}

// computeStrides returns the stride in elements of each dimension of a contiguous tensor.
func computeStrides(shape schema.Shape) []int {
	strides := make([]int, len(shape))
	for i, stride := len(shape)-1, 1; i >= 0; i-- {
		strides[i] = stride
		stride *= shape[i]
	}
	return strides
}

// buildRegionAxes returns the axes that copy a region of the given size between contiguous tensors of the shapes dst and
// src.
func buildRegionAxes(size, dst, src schema.Shape) []strided.Axis {
	dstStrides, srcStrides := computeStrides(dst), computeStrides(src)
	axes := make([]strided.Axis, len(size))
	for i, count := range size {
		axes[i] = strided.Axis{Count: count, DstStride: dstStrides[i], SrcStride: srcStrides[i]}
	}
	return axes
}

// withContiguousDst sets the destination strides of axes so that they write contiguously, and returns them.
func withContiguousDst(axes ...strided.Axis) []strided.Axis {
	for i, stride := len(axes)-1, 1; i >= 0; i-- {
		axes[i].DstStride = stride
		stride *= axes[i].Count
	}
	return axes
}

// byteRegion is a copyRegion in bytes, with its axes merged.
type byteRegion struct {
	copyRegion
	runBytes int
}

func (b copyRegion) convertToBytes(size int) byteRegion {
	b.dst, b.src, b.axes = b.dst*size, b.src*size, slices.Clone(b.axes)
	for i := range b.axes {
		b.axes[i].DstStride *= size
		b.axes[i].SrcStride *= size
	}
	size, b.axes = strided.MergeAxes(size, b.axes)
	if size == 0 {
		b.dst, b.src = 0, 0
	}
	return byteRegion{b, size}
}

// slicePartition returns partition index of count partitions of about equal size, split along the outermost axis that is
// long enough.
func (b byteRegion) slicePartition(index, count int) byteRegion {
	// The microkernels for short runs process tiles of up to this many positions.
	granularity := 16
	if b.runBytes >= 16 {
		granularity = 1
	}
	b.axes = append(slices.Clone(b.axes), strided.Axis{Count: b.runBytes, DstStride: 1, SrcStride: 1})
	splitAxis := 0
	for i, a := range b.axes {
		if a.Count > b.axes[splitAxis].Count {
			splitAxis = i
		}
		if a.Count >= count*granularity || a.Count >= count && i < len(b.axes)-3 {
			splitAxis = i
			break
		}
	}
	a := &b.axes[splitAxis]
	if splitAxis == len(b.axes)-1 {
		granularity = 64
	} else if a.Count < count*granularity {
		granularity = 1
	}
	unitCount := int64(intmath.DivideRoundUp(a.Count, granularity))
	edge := func(i int) int { return min(int(unitCount*int64(i)/int64(count))*granularity, a.Count) }
	begin, end := edge(index), edge(index+1)
	b.dst, b.src, a.Count = b.dst+begin*a.DstStride, b.src+begin*a.SrcStride, end-begin
	b.runBytes, b.axes = strided.MergeAxes(1, b.axes)
	return b
}

// newCopier prepares a copy between tensors of output 0's type, along axes whose strides count elements.
func newCopier(n *Node, axes ...strided.Axis) *strided.Copier {
	b := copyRegion{axes: axes}.convertToBytes(getUnpackedElementSize(n.Outputs[0]))
	copier := strided.Select(n.ISA).NewCopier(b.runBytes, b.axes)
	return &copier
}

// preparedCopy is a prepared copyRegion.
type preparedCopy struct {
	input, output, dst, src int
	literal                 []byte
	copier                  strided.Copier
}

type copyList []preparedCopy

func (copies copyList) appendRegion(n *Node, b byteRegion) copyList {
	if b.runBytes == 0 {
		return copies
	}
	return append(copies, preparedCopy{b.input, b.output, b.dst, b.src, b.literal, strided.Select(n.ISA).NewCopier(b.runBytes, b.axes)})
}

func (copies copyList) run(f *Frame) error {
	for i := range copies {
		s := &copies[i]
		src := s.literal
		if src == nil {
			src = f.In[s.input]
		}
		s.copier.Run(f.Out[s.output], s.dst, src, s.src)
	}
	return nil
}

const (
	// minCopyPartitionBytes is the smallest copy that justifies a work item, and maxCopyPartitionCount limits the number of
	// items.
	minCopyPartitionBytes = 32 << 10
	maxCopyPartitionCount = 16
	// copyBytesPerCycle is a rough speed for data that is in cache.
	copyBytesPerCycle = 16
)

// prepareCopies returns the Eval that writes the outputs, whose shapes must be set, from regions, and declares the traits
// that follow from them. Regions may overlap only in outputs smaller than minCopyPartitionBytes, where the last one wins.
func prepareCopies(n *Node, regions ...copyRegion) (Eval, error) {
	// A few bytes of a model can request thousands of regions.
	const maxUnaccountedRegionCount, bytesPerCopy = 128, 256
	if len(regions) > max(maxUnaccountedRegionCount, len(n.Inputs), len(n.Outputs)) {
		if err := n.Compiler.Reserve(int64(len(regions)) * maxCopyPartitionCount * bytesPerCopy); err != nil {
			return nil, err
		}
	}
	merged := make([]byteRegion, len(regions))
	for i, b := range regions {
		if b.literal == nil {
			if err := checkSameType(n.Outputs[b.output], n.Inputs[b.input]); err != nil {
				return nil, err
			}
		}
		merged[i] = b.convertToBytes(getUnpackedElementSize(n.Outputs[b.output]))
	}
	if n.Outputs[0].Type.Size() == 0 {
		return withUnpackedOperands(n, newCopyEval(n, merged)), nil
	}
	declareCopyTraits(n, merged)
	if len(regions) == 1 {
		declareLayout(n, regions[0])
	}
	return newCopyEval(n, merged), nil
}

// prepareCopy sets the output's shape, and is prepareCopies for one region of input 0.
func prepareCopy(n *Node, shape schema.Shape, src int, axes []strided.Axis) (Eval, error) {
	if err := n.SetShape(0, shape); err != nil {
		return nil, err
	}
	return prepareCopies(n, copyRegion{src: src, axes: axes})
}

// newCopyEval partitions every region in the same way, so that a work item writes adjacent memory and each cache line is
// visited once.
func newCopyEval(n *Node, regions []byteRegion) Eval {
	bytes := 0.0
	for _, t := range n.Outputs {
		bytes += float64(t.Bytes())
	}
	count := int(min(bytes/minCopyPartitionBytes, maxCopyPartitionCount))
	// On one thread, partitions help only where the regions' runs are so short that they share cache lines.
	interleaved := len(regions) > 1 && slices.ContainsFunc(regions, func(b byteRegion) bool {
		return len(b.axes) > 0 && b.literal == nil && b.runBytes <= 256
	})
	if count <= 1 || n.Threads <= 1 && !interleaved {
		var copies copyList
		for _, b := range regions {
			copies = copies.appendRegion(n, b)
		}
		return copies.run
	}
	partitions := make([]copyList, count)
	for i := range partitions {
		for _, b := range regions {
			partitions[i] = partitions[i].appendRegion(n, b.slicePartition(i, count))
		}
	}
	return Parallel(count, bytes/float64(count)/copyBytesPerCycle, func(f *Frame, _, begin, end int) {
		for _, copies := range partitions[begin:end] {
			_ = copies.run(f) // It never fails.
		}
	})
}

func declareCopyTraits(n *Node, regions []byteRegion) {
	views, isConcatenation := len(regions) == len(n.Outputs), len(regions) == len(n.Inputs) && len(n.Outputs) == 1
	concatenatedBytes := 0
	for i, b := range regions {
		if b.literal != nil || len(b.axes) > 0 {
			return
		}
		views = views && b.output == i && b.runBytes == n.Outputs[i].Bytes()
		isConcatenation = isConcatenation && b.input == i && b.runBytes == n.Inputs[i].Bytes() && (b.dst == concatenatedBytes || b.runBytes == 0)
		concatenatedBytes += b.runBytes
	}
	if !views {
		n.Traits.IsConcatenation = isConcatenation && concatenatedBytes == n.Outputs[0].Bytes()
		return
	}
	for _, b := range regions {
		n.Traits.Views = append(n.Traits.Views, View{b.input, b.src})
	}
}

// finishDataMovement checks the output's type, sets its shape, and wraps eval, which copies unpacked elements of the input,
// for sub-byte types.
func finishDataMovement(n *Node, input int, shape schema.Shape, eval Eval) (Eval, error) {
	if err := checkSameType(n.Inputs[input], n.Outputs[0]); err != nil {
		return nil, err
	}
	if err := n.SetShape(0, shape); err != nil {
		return nil, err
	}
	return withUnpackedOperands(n, eval), nil
}

// broadcastToOutput returns a region that fills output 0 with the element at which b starts.
func (b copyRegion) broadcastToOutput(n *Node) copyRegion {
	b.axes = []strided.Axis{{Count: n.Outputs[0].Elements(), DstStride: 1}}
	return b
}
