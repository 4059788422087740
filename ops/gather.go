package ops

import (
	"fmt"
	"slices"

	"github.com/tflrun/tflrun/pal/simd/strided"
	"github.com/tflrun/tflrun/schema"
)

// Gather selects positions along an axis.
var Gather = &Operator{
	Code: schema.OpGather, Inputs: 2, Outputs: 1, Types: movableTypes | String,
	Quantization: QuantizationRule{Scales: OutputTakesInputScale, Operands: []int{0}},
	Prepare:      prepareGather,
}

// GatherND selects slices by their coordinates in the leading dimensions.
var GatherND = &Operator{
	Code: schema.OpGatherND, Inputs: 2, Outputs: 1, Types: Copyable | String,
	Quantization: QuantizationRule{Scales: OutputTakesInputScale, Operands: []int{0}},
	Prepare:      prepareGatherND,
}

// ReverseSequence reverses the start of each sequence of a batch, up to that sequence's length.
var ReverseSequence = &Operator{
	Code: schema.OpReverseSequence, Inputs: 2, Outputs: 1, Types: Copyable,
	Quantization: QuantizationRule{Scales: OutputTakesInputScale, Operands: []int{0}},
	Prepare:      prepareReverseSequence,
}

// gatherParams describes a gather from an input of outerCount blocks, outerStride bytes apart. Each block contributes
// indexCount runs of runBytes bytes, and each batch of outerCountPerBatch blocks uses the next indexCount offsets.
type gatherParams struct {
	input                                       int
	outerCount, outerCountPerBatch, outerStride int
	indexCount, runBytes                        int
}

func (g gatherParams) newEval(n *Node, s sliceOffsets) Eval {
	if g.outerCount == 0 || g.indexCount == 0 || g.runBytes == 0 {
		return s.compute
	}
	const minIndexCountPerCall = 32
	if g.outerCountPerBatch == 1 && g.outerCount > 1 && g.indexCount < minIndexCountPerCall {
		// Blocks that each have separate offsets can be treated as one block.
		s.compute = sequenceEvals(s.compute, func(f *Frame) error {
			offsets := s.offsets.get(f)
			for table := range g.outerCount {
				for i := range g.indexCount {
					offsets[table*g.indexCount+i] += table * g.outerStride
				}
			}
			return nil
		})
		return gatherParams{input: g.input, outerCount: 1, outerCountPerBatch: 1, indexCount: g.outerCount * g.indexCount, runBytes: g.runBytes}.newEval(n, s)
	}
	// With few indices and many blocks, each index is one strided copy.
	const maxStridedIndexCount = 4
	if g.indexCount <= maxStridedIndexCount && g.outerCountPerBatch > g.indexCount && g.runBytes < minCopyPartitionBytes {
		copier := strided.Select(n.ISA).NewCopier(g.runBytes, []strided.Axis{{Count: g.outerCountPerBatch, DstStride: g.indexCount * g.runBytes, SrcStride: g.outerStride}})
		return sequenceEvals(s.compute, func(f *Frame) error {
			for i, offset := range s.offsets.get(f) {
				table, index := i/g.indexCount*g.outerCountPerBatch, i%g.indexCount
				copier.Run(f.Out[0], (table*g.indexCount+index)*g.runBytes, f.In[g.input], table*g.outerStride+offset)
			}
			return nil
		})
	}
	gather := strided.Select(n.ISA).SelectGather(g.runBytes)
	return sequenceEvals(s.compute, Parallel(g.outerCount*g.indexCount, 2+float64(g.runBytes)/copyBytesPerCycle, func(f *Frame, _, begin, end int) {
		offsets, in, out := s.offsets.get(f), f.In[g.input], f.Out[0]
		table, index := begin/g.indexCount, begin%g.indexCount
		offsets, batchPosition := offsets[table/g.outerCountPerBatch*g.indexCount:], table%g.outerCountPerBatch
		for ; begin < end; table, index = table+1, 0 {
			count := min(g.indexCount-index, end-begin)
			gather(out[begin*g.runBytes:], in[table*g.outerStride:], offsets[index:index+count], g.runBytes)
			begin += count
			batchPosition++
			if batchPosition == g.outerCountPerBatch {
				offsets, batchPosition = offsets[g.indexCount:], 0
			}
		}
	}))
}

func prepareGather(n *Node) (Eval, error) {
	options, in, indices := Options[schema.GatherOptions](n), n.Inputs[0], n.Inputs[1]
	axis, err := in.Axis(options.Axis)
	if err != nil {
		return nil, err
	}
	batchDims := options.BatchDims
	if batchDims < 0 {
		batchDims += indices.Rank()
	}
	if batchDims < 0 || batchDims > min(axis, indices.Rank()) || !slices.Equal(in.Shape[:batchDims], indices.Shape[:batchDims]) {
		return nil, schema.Invalidf("tensors %q of shape %v and %q of shape %v do not share %d batch dimensions before axis %d",
			in.Name, in.Shape, indices.Name, indices.Shape, options.BatchDims, axis)
	}
	return prepareGatherAlong(n, 0, 1, axis, batchDims)
}

// prepareGatherAlong gathers from one input the positions along axis that indexInput holds.
func prepareGatherAlong(n *Node, input, indexInput, axis, batchDims int) (Eval, error) {
	in, indices := n.Inputs[input], n.Inputs[indexInput]
	shape := slices.Concat(in.Shape[:axis], indices.Shape[batchDims:], in.Shape[axis+1:])
	if err := n.SetShape(0, shape); err != nil {
		return nil, err
	}
	outerCount, size, inner := in.Shape[:axis].Elements(), in.Shape[axis], in.Shape[axis+1:].Elements()
	if indices.IsConstant() && indices.Elements() == 1 {
		if index, err := n.readScalarInt(indexInput); err == nil && index >= 0 && index < size {
			axes := withContiguousDst(strided.Axis{Count: outerCount, SrcStride: size * inner}, strided.Axis{Count: inner, SrcStride: 1})
			return prepareCopies(n, copyRegion{input: input, src: index * inner, axes: axes})
		}
	}
	runBytes, isByteAligned := in.Type.Bytes(inner), inner%8*in.Type.Bits()%8 == 0
	if !isByteAligned {
		runBytes = inner
	}
	s, err := n.prepareSliceOffsets(indexInput, indices.Elements(), in.Shape[axis:axis+1], runBytes)
	if err != nil {
		return nil, err
	}
	n.Traits.OverlapDistance, n.Traits.OverlapInput = new(0), indexInput // the indices become offsets first
	eval := gatherParams{
		input: input, outerCount: outerCount, outerCountPerBatch: in.Shape[batchDims:axis].Elements(), outerStride: size * runBytes,
		indexCount: indices.Shape[batchDims:].Elements(), runBytes: runBytes,
	}.newEval(n, s)
	if !isByteAligned {
		eval = withUnpackedOperands(n, eval)
	}
	return eval, checkSameType(in, n.Outputs[0])
}

// splitByCoordinates splits the shape of a tensor that indices address into the dimensions that the coordinates along
// the last axis of indices cover and the rest, and returns the other dimensions of indices too.
func splitByCoordinates(shape schema.Shape, indices *Tensor) (indexShape, grid, sliceShape schema.Shape, err error) {
	last := indices.Rank() - 1
	if last < 0 || indices.Shape[last] > len(shape) {
		return nil, nil, nil, schema.Invalidf("tensor %q of shape %v does not hold coordinates in the shape %v", indices.Name, indices.Shape, shape)
	}
	return indices.Shape[:last], shape[:indices.Shape[last]], shape[indices.Shape[last]:], nil
}

func prepareGatherND(n *Node) (Eval, error) {
	in := n.Inputs[0]
	indexShape, grid, sliceShape, err := splitByCoordinates(in.Shape, n.Inputs[1])
	if err != nil {
		return nil, err
	}
	runBytes := in.Type.Bytes(sliceShape.Elements())
	s, err := n.prepareSliceOffsets(1, indexShape.Elements(), grid, runBytes)
	if err != nil {
		return nil, err
	}
	return finishDataMovement(n, 0, slices.Concat(indexShape, sliceShape), gatherParams{outerCount: 1, outerCountPerBatch: 1, indexCount: indexShape.Elements(), runBytes: runBytes}.newEval(n, s))
}

func prepareReverseSequence(n *Node) (Eval, error) {
	options, in := Options[schema.ReverseSequenceOptions](n), n.Inputs[0]
	sequence, batch := options.SeqDim, options.BatchDim
	outer, inner := min(sequence, batch), max(sequence, batch)
	if outer < 0 || inner >= in.Rank() || outer == inner {
		return nil, schema.Invalidf("%d and %d are not two axes of tensor %q of shape %v", sequence, batch, in.Name, in.Shape)
	}
	if err := n.Inputs[1].checkElementCount(in.Shape[batch]); err != nil {
		return nil, err
	}
	lengths, err := n.prepareIndexInput(1)
	if err != nil {
		return nil, err
	}
	// A table spans the two axes and those between them.
	table, runBytes := in.Shape[outer:inner+1], in.Type.Bytes(in.Shape[inner+1:].Elements())
	maxLength, s := in.Shape[sequence], sliceOffsets{offsets: n.reserveIntScratch(table.Elements())}
	s.compute = func(f *Frame) error {
		all := lengths.read(f)
		for _, length := range all {
			if length < 0 || length > maxLength {
				return fmt.Errorf("tensor %q holds the length %d, but the sequence axis has size %d", lengths.name, length, maxLength)
			}
		}
		computeReversedOffsets(s.offsets.get(f), all, table, sequence == inner, runBytes)
		return nil
	}
	outerCount := in.Shape[:outer].Elements()
	g := gatherParams{outerCount: outerCount, outerCountPerBatch: outerCount, outerStride: table.Elements() * runBytes, indexCount: table.Elements(), runBytes: runBytes}
	if in.Elements() == 0 {
		return prepareSameElements(n, in.Shape)
	}
	return finishDataMovement(n, 0, in.Shape, g.newEval(n, s))
}

// computeReversedOffsets finds the source of each cell of a table, whose first and last axes are those of the batch and of
// the steps, in either order.
func computeReversedOffsets(offsets, lengths []int, table schema.Shape, isSequenceLast bool, runBytes int) {
	width, plane := table[len(table)-1], table[1:].Elements()
	for first := range table[0] {
		for start := first * plane; start < (first+1)*plane; start += width {
			row := offsets[start:][:width]
			if isSequenceLast {
				length := lengths[first]
				fillOffsets(row[:length], (start+length-1)*runBytes, -runBytes)
				fillOffsets(row[length:], (start+length)*runBytes, runBytes)
				continue
			}
			for batch, length := range lengths[:width] {
				ahead := length - 1 - 2*first
				if first >= length {
					ahead = 0
				}
				row[batch] = (start + batch + ahead*plane) * runBytes
			}
		}
	}
}

func fillOffsets(offsets []int, at, step int) {
	for i := range offsets {
		offsets[i] = at
		at += step
	}
}
