package ops

import (
	"cmp"
	"slices"

	"github.com/tflrun/tflrun/internal/intmath"
	"github.com/tflrun/tflrun/pal/simd/elementwise"
	"github.com/tflrun/tflrun/pal/simd/reduce"
	"github.com/tflrun/tflrun/pal/simd/strided"
	"github.com/tflrun/tflrun/schema"
)

const argMinMaxTypes = Float32 | Int8 | Uint8 | Int32 | Bool

// The operators that find the index of the maximum or minimum along an axis.
var (
	ArgMax = &Operator{Code: schema.OpArgMax, Inputs: 2, Outputs: 1, Types: argMinMaxTypes, Prepare: prepareArgMinMax}
	ArgMin = &Operator{Code: schema.OpArgMin, Inputs: 2, Outputs: 1, Types: argMinMaxTypes, Prepare: prepareArgMinMax}
)

func prepareArgMinMax(n *Node) (Eval, error) {
	in, out := n.Inputs[0], n.Outputs[0]
	axis, err := n.readAxis(in, 1)
	if err := cmp.Or(err, out.WantType(Int32|Int64)); err != nil {
		return nil, err
	}
	s := splitShape(in.Shape, axis, axis)
	if err := n.SetShape(0, slices.Delete(slices.Clone(in.Shape), axis, axis+1)); err != nil || out.Elements() == 0 {
		return noOpEval, err
	}
	if s.count == 0 {
		return nil, schema.Invalidf("axis %d of tensor %q is empty, so it has no minimum or maximum", axis, in.Name)
	}
	if s.count == 1 {
		return clearOutput, nil
	}
	// A work item is a block of the outputs in one group. For the last axis all outputs form one group. Otherwise there is a
	// group for each outer index.
	inputBytes := in.Type.Size()
	groupCount, groupLength, outputStride := s.outer, s.inner, 1
	if s.inner == 1 {
		groupCount, groupLength, outputStride = 1, s.outer, s.count
	}
	const blockBytes, minBlockLength = 16384, 64
	blockLength := min(max(blockBytes/inputBytes/s.count, min(minBlockLength, s.inner)), reductionBatchSize, groupLength)
	blockCount, findIndices := intmath.DivideRoundUp(groupLength, blockLength), newArgMinMaxFunc(n, s, blockLength)
	indexBuffer := newWorkerArray[int32](n, blockLength)
	store := elementwise.Select(n.ISA).NewCast(schema.Int32, out.Type)
	outputBytes := out.Type.Size()
	if s.inner == 1 && s.count*inputBytes >= outputBytes {
		n.Traits.OverlapDistance = new(0) // a block is read before its results are stored
	}
	return Parallel(groupCount*blockCount, float64(blockLength)*(3+float64(s.count)/8), func(f *Frame, worker, begin, end int) {
		for item := begin; item < end; item++ {
			outer, first := item/blockCount, item%blockCount*blockLength
			indices := indexBuffer.get(f, worker)[:min(blockLength, groupLength-first)]
			findIndices(f, worker, indices, f.In[0][(outer*s.count*s.inner+first*outputStride)*inputBytes:])
			store.Apply(f.Out[0][outputBytes*(outer*groupLength+first):][:outputBytes*len(indices)], schema.BytesOf(indices))
		}
	}), nil
}

// newArgMinMaxFunc returns the function that computes a block of at most blockLength outputs.
func newArgMinMaxFunc(n *Node, s axisSplit, blockLength int) func(f *Frame, worker int, dst []int32, src []byte) {
	typ := getComparisonType(n.Inputs[0].Type)
	isMin := n.Op.Code == schema.OpArgMin
	search := reduce.Select(n.ISA).NewArgMinMax(typ, isMin, s.count, s.inner)
	// For a short row, a horizontal reduction costs more than a transposition. 8-bit rows have a dedicated microkernel.
	const maxTransposedAxisSize, minTransposedRowCount = 64, 16
	if s.inner > 1 || typ.Size() == 1 || s.count > maxTransposedAxisSize || blockLength < minTransposedRowCount {
		return func(_ *Frame, _ int, dst []int32, src []byte) { search.FindIndices(dst, src) }
	}
	transpose := strided.Select(n.ISA).NewCopier(4, []strided.Axis{
		{Count: s.count, DstStride: 4 * blockLength, SrcStride: 4},
		{Count: blockLength, DstStride: 4, SrcStride: 4 * s.count},
	})
	transposedSearch := reduce.Select(n.ISA).NewArgMinMax(typ, isMin, s.count, blockLength)
	transposed := n.ReserveWorkerScratch(4 * blockLength * s.count)
	return func(f *Frame, worker int, dst []int32, src []byte) {
		if len(dst) < blockLength {
			search.FindIndices(dst, src)
			return
		}
		transpose.Run(f.WorkerScratch(transposed, worker), 0, src, 0)
		transposedSearch.FindIndices(dst, f.WorkerScratch(transposed, worker))
	}
}
