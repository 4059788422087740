package ops

import (
	"errors"
	"math"
	"math/rand/v2"
	"reflect"
	"strings"
	"testing"

	"github.com/tflrun/tflrun/schema"
)

func reshapeToPairs(t schema.Tensor) schema.Tensor {
	t.Shape = schema.Shape{t.Shape[0] / 2, 2}
	return t
}

func TestMovementRejectsInvalidInput(t *testing.T) {
	const huge = math.MaxInt32
	matrix, featureMap, one := newSequenceTensor(2, 3), newSequenceTensor(1, 3, 4, 2), newSequenceTensor()
	for _, c := range []struct {
		call     *kernelCall
		expected string
	}{
		{newKernelCall(Reshape, nil, matrix, newConstantInts(4, -1)), "cannot take the shape [4,-1]"},
		{newKernelCall(Reshape, nil, matrix, newConstantInts(-1, -1)), "cannot take the shape"},
		{newKernelCall(Reshape, nil, matrix, newConstantInts(6)).withOutputTypes(schema.Float32), "is float32"},
		{newKernelCall(Squeeze, &schema.SqueezeOptions{SqueezeDims: []int{1}}, matrix), "not of size 1"},
		{newKernelCall(ExpandDims, nil, matrix, newConstantInts(3)), "new axis at 3"},
		{newKernelCall(Bitcast, nil, matrix).withOutputTypes(schema.Int32), "must be 4"},
		{newKernelCall(Pad, nil, matrix, reshapeToPairs(newConstantInts(0, 0, -1, 0))), "negative"},
		{newKernelCall(Pad, nil, matrix, reshapeToPairs(newConstantInts(0, 0, huge, huge))), "impossible shape"},
		{newKernelCall(PadV2, nil, matrix, reshapeToPairs(newConstantInts(0, 0, 1, 0)), matrix), "one value"},
		{newKernelCall(MirrorPad, nil, matrix, reshapeToPairs(newConstantInts(2, 0, 0, 0))), "too few"},
		{newKernelCall(Concatenation, nil, matrix, newSequenceTensor(2, 4)), "cannot be concatenated"},
		{newKernelCall(Concatenation, &schema.ConcatenationOptions{Activation: 1}, matrix), "fused activation"},
		{newKernelCall(Pack, &schema.PackOptions{ValuesCount: 2}, matrix, one), "has the shape []"},
		{newKernelCall(Split, &schema.SplitOptions{NumSplits: 2}, newConstantInts(1), matrix).withOutputTypes(schema.Int8, schema.Int8), "not divisible by num_splits 2"},
		{newKernelCall(SplitV, &schema.SplitVOptions{NumSplits: 1}, matrix, newConstantInts(2), newConstantInts(1)), "do not add up to"},
		{newKernelCall(Unpack, nil, matrix), "1 outputs for 2 parts"},
		{newKernelCall(Slice, nil, matrix, newConstantInts(0, 2), newConstantInts(1, 2)), "out of range for axis 1"},
		{newKernelCall(Slice, nil, matrix, newInputInts(-1, 0), newConstantInts(1, 2)), "out of range for axis 0"},
		{newKernelCall(StridedSlice, nil, matrix, newConstantInts(0), newConstantInts(1), newConstantInts(0)), "stride 0 is zero"},
		{newKernelCall(StridedSlice, &schema.StridedSliceOptions{ShrinkAxisMask: 1}, matrix, newInputInts(2), newInputInts(3), newConstantInts(1)), "out of range"},
		{newKernelCall(Transpose, nil, matrix, newConstantInts(1, -1)), "twice"},
		{newKernelCall(ReverseV2, nil, matrix, newConstantInts(2)), "axis 2 is out of range"},
		{newKernelCall(ReverseSequence, &schema.ReverseSequenceOptions{SeqDim: 1}, matrix, newInputInts(1, 4)), "length 4"},
		{newKernelCall(Tile, nil, matrix, newConstantInts(huge, huge)), "impossible shape"},
		{newKernelCall(BroadcastTo, nil, matrix, newConstantInts(4, 3)), "cannot be broadcast"},
		{newKernelCall(BroadcastArgs, nil, newInputInts(2, 3), newInputInts(4)), "[2,3] and [4] do not broadcast"},
		{newKernelCall(Fill, nil, newConstantInts(-2), one), "impossible shape"},
		{newKernelCall(Range, nil, newConstantInts(0), newConstantInts(5), newConstantInts(0)), "does not lead"},
		{newKernelCall(Range, nil, newConstantInts(math.MinInt64), newConstantInts(math.MaxInt64), newConstantInts(1)), "over 2^31 elements"},
		{newKernelCall(SpaceToDepth, &schema.SpaceToDepthOptions{BlockSize: 2}, featureMap), "does not divide"},
		{newKernelCall(DepthToSpace, nil, featureMap), "does not divide"},
		{newKernelCall(SpaceToBatchND, nil, featureMap, newConstantInts(2), reshapeToPairs(newConstantInts(0, 0))), "does not divide"},
		{newKernelCall(BatchToSpaceND, nil, featureMap, newConstantInts(1), reshapeToPairs(newConstantInts(2, 2))), "impossible shape"},
		{newKernelCall(Gather, nil, matrix, newInputInts(0, 2)), "the index 2"},
		{newKernelCall(Gather, nil, matrix, newConstantInts(-1)), "the index -1"},
		{newKernelCall(GatherND, nil, matrix, newInputInts(1, 1<<32)), "out of range"},
		{newKernelCall(EmbeddingLookup, nil, newInputInts(2), matrix), "the index 2"},
		{newKernelCall(EmbeddingLookup, nil, newInputInts(0), matrix).withOutputTypes(schema.Float32), "no quantization parameters"},
		{newKernelCall(ScatterND, nil, reshapeToPairs(newInputInts(0, 3)), newSequenceTensor(1), newConstantInts(2, 3)), "the index 3"},
		{newKernelCall(SparseToDense, nil, newInputInts(5), newConstantInts(5), one, one), "the index 5"},
		{newKernelCall(DynamicUpdateSlice, nil, matrix, newSequenceTensor(1, 4), newInputInts(0, 0)), "does not fit"},
		{newKernelCall(OneHot, nil, newInputInts(0), newConstantInts(-1), one, one), "impossible shape"},
		{newKernelCall(ResizeNearestNeighbor, nil, featureMap, newConstantInts(0, 2)), "cannot be resized"},
		{newKernelCall(MatrixSetDiag, nil, matrix, newSequenceTensor(3)), "must hold 2"},
		{newKernelCall(Densify, nil, matrix), "not sparse"},
	} {
		if _, err := c.call.run(); err == nil || !strings.Contains(err.Error(), c.expected) {
			t.Errorf("%s gave the error %v, expected one with %q", c.call.op.Name(), err, c.expected)
		}
	}
}

func TestMovementTraits(t *testing.T) {
	matrix, featureMap, two := newSequenceTensor(4, 3), newSequenceTensor(1, 3, 4, 2), []schema.Type{schema.Int8, schema.Int8}
	paddings := reshapeToPairs(newConstantInts(0, 0, 1, 2, 3, 4, 0, 0))
	for _, c := range []struct {
		call     *kernelCall
		expected Traits
	}{
		{newKernelCall(Slice, nil, matrix, newConstantInts(1, 0), newConstantInts(2, -1)), Traits{Views: []View{{0, 3}}}},
		{newKernelCall(Slice, nil, matrix, newConstantInts(1, 0), newConstantInts(2, 2)), Traits{}},
		{newKernelCall(Gather, nil, matrix, newConstantInts(2)), Traits{Views: []View{{0, 6}}}},
		{newKernelCall(Transpose, nil, newSequenceTensor(1, 5), newConstantInts(1, 0)), Traits{Views: []View{{}}, Permutation: []int{1, 0}}},
		{newKernelCall(Split, &schema.SplitOptions{NumSplits: 2}, newConstantInts(0), matrix).withOutputTypes(two...), Traits{Views: []View{{1, 0}, {1, 6}}}},
		{newKernelCall(Concatenation, nil, matrix, newSequenceTensor(0, 3), matrix), Traits{IsConcatenation: true}},
		{newKernelCall(Concatenation, &schema.ConcatenationOptions{Axis: 1}, matrix, matrix), Traits{}},
		{newKernelCall(Pad, nil, featureMap, paddings), Traits{Padding: [][2]int{{0, 0}, {1, 2}, {3, 4}, {0, 0}}}},
		{newKernelCall(PadV2, nil, featureMap, paddings, newSequenceTensor()), Traits{}},
		{newKernelCall(Rank, nil, matrix).withOutputTypes(schema.Int32), Traits{Constant: [][]byte{{2, 0, 0, 0}}}},
	} {
		if _, err := c.call.run(); err != nil {
			t.Fatal(err)
		}
		actual := c.call.node.Traits
		actual.Layout, actual.Rows = nil, nil // the optimizer's tests check these through their fusions
		if !reflect.DeepEqual(actual, c.expected) {
			t.Errorf("%s has the traits %+v, expected %+v", c.call.op.Name(), actual, c.expected)
		}
	}
}

// TestPartitionedCopies checks copies that are partitioned into work items against the formula for each output element.
func TestPartitionedCopies(t *testing.T) {
	for _, s := range []schema.Shape{{300, 301, 3}, {3, 300, 301}, {70, 65, 67}, {2, 2, 70_001}, {40_001, 2, 2}} {
		x := newSequenceTensor(s...)
		at := func(i, j, k int) byte {
			if uint(i) >= uint(s[0]) || uint(j) >= uint(s[1]) || uint(k) >= uint(s[2]) {
				return 0
			}
			return x.Data[(i*s[1]+j)*s[2]+k]
		}
		for call, expected := range map[*kernelCall]func(i, j, k int) byte{
			newKernelCall(Transpose, nil, x, newConstantInts(2, 0, 1)):                    func(i, j, k int) byte { return at(j, k, i) },
			newKernelCall(Transpose, nil, x, newConstantInts(2, 1, 0)):                    func(i, j, k int) byte { return at(k, j, i) },
			newKernelCall(ReverseV2, nil, x, newConstantInts(0, 2)):                       func(i, j, k int) byte { return at(s[0]-1-i, j, s[2]-1-k) },
			newKernelCall(Tile, nil, x, newConstantInts(1, 2, 2)):                         func(i, j, k int) byte { return at(i, j%s[1], k%s[2]) },
			newKernelCall(Pad, nil, x, reshapeToPairs(newConstantInts(1, 0, 0, 2, 1, 1))): func(i, j, k int) byte { return at(i-1, j, k-1) },
			newKernelCall(Concatenation, &schema.ConcatenationOptions{Axis: 2}, x, x):     func(i, j, k int) byte { return at(i, j, k%s[2]) },
			newKernelCall(Gather, &schema.GatherOptions{Axis: 1}, x, newInputInts(1, 0)):  func(i, j, k int) byte { return at(i, 1-j, k) },
		} {
			call.threads = 2
			out, err := call.run()
			if err != nil {
				t.Fatal(err)
			}
			shape := call.node.Outputs[0].Shape
			for i, actual := range out[0] {
				if actual != expected(i/shape[2]/shape[1], i/shape[2]%shape[1], i%shape[2]) {
					t.Fatalf("%s of shape %v is wrong at element %d", call.op.Name(), s, i)
				}
			}
		}
	}
}

func generateMovementOperand(r *rand.Rand) schema.Tensor {
	if r.IntN(3) == 0 {
		shape := make([]int, r.IntN(5))
		for i := range shape {
			shape[i] = []int{0, 1, 1, 2, 2, 2, 4, 4}[r.IntN(8)]
		}
		return newSequenceTensor(shape...)
	}
	values := make([]int64, []int{0, 1, 1, 1, 2, 2, 3, 4}[r.IntN(8)])
	for i := range values {
		values[i] = []int64{0, 0, 0, 1, 1, 1, 1, 2, 2, 3, -1, -1, -3, math.MaxInt32, math.MinInt64, 1 << 16}[r.IntN(16)]
	}
	t := []func(...int64) schema.Tensor{newInputInts, newConstantInts}[r.IntN(2)](values...)
	if len(values)%2 == 0 && r.IntN(2) == 0 {
		return reshapeToPairs(t)
	}
	return t
}

// TestMovementNeverPanics tries random operands and options. Each rejection must be classified as invalid or unsupported,
// and each operator must accept some inputs.
func TestMovementNeverPanics(t *testing.T) {
	r := rand.New(rand.NewPCG(1, 2))
	for _, op := range []*Operator{
		Reshape, Squeeze, ExpandDims, Bitcast, Pad, PadV2, MirrorPad, Concatenation, Pack, Split, SplitV, Unpack, Slice,
		StridedSlice, DynamicUpdateSlice, MatrixDiag, MatrixSetDiag, Transpose, ReverseV2, Tile, BroadcastTo, SpaceToDepth,
		DepthToSpace, SpaceToBatchND, BatchToSpaceND, Gather, GatherND, ReverseSequence, EmbeddingLookup, ResizeNearestNeighbor,
		ScatterND, SparseToDense, OneHot, Where, Unique, Shape, BroadcastArgs, Fill, ZerosLike, Range,
	} {
		acceptedCount := 0
		for range 10_000 {
			inputs := make([]schema.Tensor, op.Inputs+r.IntN(min(op.OptionalInputs*op.OptionalInputs, 1)+1))
			for i := range inputs {
				inputs[i] = generateMovementOperand(r)
			}
			call := newKernelCall(op, generateMovementOptions(r, op.Code), inputs...)
			if op.Types != 0 && !op.Types.Has(call.outputs[0]) {
				continue
			}
			if op == Unique || op.Outputs == Variadic && r.IntN(2) == 0 {
				call.outputs = append(call.outputs, call.outputs[0])
			}
			out, err := call.run()
			if out == nil && !errors.Is(err, schema.ErrInvalidModel) && !errors.Is(err, schema.ErrUnsupported) {
				t.Fatalf("%s rejected a model with the unclassified error %v", op.Name(), err)
			}
			if err == nil {
				acceptedCount++
			}
		}
		if acceptedCount == 0 {
			t.Errorf("%s rejected every input, so its Eval was not tested", op.Name())
		}
	}
}

func generateMovementOptions(r *rand.Rand, code schema.OpCode) any {
	options := code.NewOptions()
	if options == nil {
		return nil
	}
	for _, field := range reflect.ValueOf(options).Elem().Fields() {
		if field.CanInt() {
			field.SetInt([]int64{0, 0, 0, 1, 1, 2, 2, 3, -1, -2, math.MaxInt32}[r.IntN(11)])
		} else if field.Kind() == reflect.Bool {
			field.SetBool(r.IntN(2) == 0)
		}
	}
	return options
}
