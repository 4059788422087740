package ops_test

import (
	"math"
	"strings"
	"testing"

	"github.com/tflrun/tflrun/schema"
)

func newInt32Input(values []int32, shape ...int) schema.Tensor {
	return newTensor("", schema.Int32, 0, values, shape...)
}

func newInt32Call(code schema.OpCode, options any, inputs ...schema.Tensor) modelCall {
	return modelCall{code: code, options: options, output: newOutputTensor(schema.Int32, 0), inputs: inputs}
}

// newRowGather returns a STABLEHLO_GATHER of rows of a 3x2 matrix, whose index vectors are along an implicit last axis. LiteRT
// reads beyond the shape for those, so no recorded case has them.
func newRowGather(modify func(*schema.StableHLOGatherOptions)) modelCall {
	options := &schema.StableHLOGatherOptions{
		OffsetDims: []int64{1}, CollapsedSliceDims: []int64{0}, StartIndexMap: []int64{0}, IndexVectorDim: 1, SliceSizes: []int64{1, 2},
	}
	modify(options)
	indices := newTensor("", schema.Int64, 0, []int64{1, math.MinInt64, math.MaxInt64}, 3)
	return newInt32Call(schema.OpStablehloGather, options, newInt32Input([]int32{1, 2, 3, 4, 5, 6}, 3, 2), indices)
}

func TestStablehloGatherClampsImplicitIndexVectors(t *testing.T) {
	assertOutput(t, newRowGather(func(*schema.StableHLOGatherOptions) {}), []int32{3, 4, 1, 2, 5, 6})
}

func TestStablehloPadCropsEveryElement(t *testing.T) {
	options := &schema.StableHLOPadOptions{EdgePaddingLow: []int64{-5}, EdgePaddingHigh: []int64{4}, InteriorPadding: []int64{1}}
	assertOutput(t, newInt32Call(schema.OpStablehloPad, options, newInt32Input([]int32{1, 2}, 2), newInt32Input([]int32{9})), []int32{9, 9})
}

func TestShiftLeftBeyondWidthGivesZero(t *testing.T) {
	call := newInt32Call(schema.OpStablehloShiftLeft, nil, newInt32Input([]int32{1, 1, 1}, 3), newInt32Input([]int32{31, 32, -1}, 3))
	assertOutput(t, call, []int32{math.MinInt32, 0, 0})
}

func TestInvalidAttributesAndIndicesAreRejected(t *testing.T) {
	pair, scalar := newInt32Input([]int32{0, 2}, 2), newInt32Input([]int32{2})
	croppingPad := &schema.StableHLOPadOptions{EdgePaddingLow: []int64{-3}, EdgePaddingHigh: []int64{0}, InteriorPadding: []int64{0}}
	for expected, call := range map[string]modelCall{
		"slice_sizes [1 3] do not fit":          newRowGather(func(o *schema.StableHLOGatherOptions) { o.SliceSizes[1] = 3 }),
		"start_index_map holds 2":               newRowGather(func(o *schema.StableHLOGatherOptions) { o.StartIndexMap[0] = 2 }),
		"offset_dims holds 2":                   newRowGather(func(o *schema.StableHLOGatherOptions) { o.OffsetDims[0] = 2 }),
		"index_vector_dim 2 is out of range":    newRowGather(func(o *schema.StableHLOGatherOptions) { o.IndexVectorDim = 2 }),
		"impossible shape [-1]":                 newInt32Call(schema.OpStablehloPad, croppingPad, pair, scalar),
		"the dilations tensor holds 0":          newInt32Call(schema.OpDilate, nil, pair, newInt32Input([]int32{0}, 1), scalar),
		"segment ID 2, which is out of range":   newInt32Call(schema.OpUnsortedSegmentSum, nil, pair, pair, scalar),
		"boundaries are not in ascending order": newInt32Call(schema.OpBucketize, &schema.BucketizeOptions{Boundaries: []float32{2, 1}}, pair),
	} {
		if _, err := call.run(t); err == nil || !strings.Contains(err.Error(), expected) {
			t.Errorf("%v: error is %v, expected one with %q", call.code, err, expected)
		}
	}
}
