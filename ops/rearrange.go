package ops

import (
	"slices"

	"github.com/tflrun/tflrun/pal/simd/strided"
	"github.com/tflrun/tflrun/schema"
)

// Transpose reorders a tensor's axes.
var Transpose = &Operator{
	Code: schema.OpTranspose, Inputs: 2, Outputs: 1, Types: movableTypes,
	Quantization: QuantizationRule{Scales: OutputTakesInputScale, Operands: []int{0}},
	Prepare:      prepareTranspose,
}

// ReverseV2 reverses a tensor along some axes.
var ReverseV2 = &Operator{
	Code: schema.OpReverseV2, Inputs: 2, Outputs: 1, Types: Copyable,
	Quantization: QuantizationRule{Scales: OutputTakesInputScale, Operands: []int{0}},
	Prepare:      prepareReverse,
}

// Tile repeats a tensor along each axis.
var Tile = &Operator{
	Code: schema.OpTile, Inputs: 2, Outputs: 1, Types: Copyable | String,
	Quantization: QuantizationRule{Scales: OutputTakesInputScale, Operands: []int{0}},
	Prepare:      prepareTile,
}

// BroadcastTo repeats a tensor along its dimensions of size 1, and along new leading ones.
var BroadcastTo = &Operator{
	Code: schema.OpBroadcastTo, Inputs: 2, Outputs: 1, Types: Copyable,
	Quantization: QuantizationRule{Scales: OutputTakesInputScale, Operands: []int{0}},
	Prepare:      prepareBroadcastTo,
}

// buildPermutedAxes returns the axes that read a dense tensor of the given shape with its dimensions in another order.
func buildPermutedAxes(shape schema.Shape, order ...int) []strided.Axis {
	strides, axes := computeStrides(shape), make([]strided.Axis, len(order))
	for i, axis := range order {
		axes[i] = strided.Axis{Count: shape[axis], SrcStride: strides[axis]}
	}
	return withContiguousDst(axes...)
}

func prepareTranspose(n *Node) (Eval, error) {
	in := n.Inputs[0]
	if err := n.Inputs[1].checkElementCount(in.Rank()); err != nil {
		return nil, err
	}
	order, err := n.readDistinctAxes(in, 1)
	if err != nil {
		return nil, err
	}
	shape := make(schema.Shape, in.Rank())
	for i, axis := range order {
		shape[i] = in.Shape[axis]
	}
	if hasSameQuantization(in, n.Outputs[0]) {
		n.Traits.Permutation = order
	}
	return prepareCopy(n, shape, 0, buildPermutedAxes(in.Shape, order...))
}

func prepareReverse(n *Node) (Eval, error) {
	in := n.Inputs[0]
	reversed, err := n.readDistinctAxes(in, 1)
	if err != nil {
		return nil, err
	}
	region := copyRegion{axes: buildRegionAxes(in.Shape, in.Shape, in.Shape)}
	for _, axis := range reversed {
		a := &region.axes[axis]
		region.src += (a.Count - 1) * a.SrcStride
		a.SrcStride = -a.SrcStride
	}
	return prepareCopy(n, in.Shape, region.src, region.axes)
}

func prepareTile(n *Node) (Eval, error) {
	in := n.Inputs[0]
	multiples, err := n.readInts(1, in.Rank())
	if err != nil {
		return nil, err
	}
	shape, axes := slices.Clone(in.Shape), make([]strided.Axis, 0, 2*in.Rank())
	for i, stride := range computeStrides(in.Shape) {
		if multiples[i] < 0 {
			return nil, schema.Invalidf("tensor %q holds the negative multiple %d", n.Inputs[1].Name, multiples[i])
		}
		axes = append(axes, strided.Axis{Count: multiples[i]}, strided.Axis{Count: shape[i], SrcStride: stride})
		shape[i] = toDimension(int64(shape[i]) * int64(multiples[i]))
	}
	return prepareCopy(n, shape, 0, withContiguousDst(axes...))
}

func prepareBroadcastTo(n *Node) (Eval, error) {
	in := n.Inputs[0]
	shape, err := n.readShape(1)
	if err != nil {
		return nil, err
	}
	added := len(shape) - in.Rank()
	if added < 0 || !slices.EqualFunc(in.Shape, shape[added:], func(from, to int) bool { return from == to || from == 1 }) {
		return nil, schema.Invalidf("tensor %q of shape %v cannot be broadcast to %v", in.Name, in.Shape, shape)
	}
	return prepareCopy(n, shape, 0, buildBroadcastAxes(in.Shape, shape))
}

// buildBroadcastAxes returns the axes that copy a tensor to a shape that it can be broadcast to.
func buildBroadcastAxes(from, to schema.Shape) []strided.Axis {
	axes, strides, added := make([]strided.Axis, len(to)), computeStrides(from), len(to)-len(from)
	for i, count := range to {
		axes[i].Count = count
		if i >= added && from[i-added] != 1 {
			axes[i].SrcStride = strides[i-added]
		}
	}
	return withContiguousDst(axes...)
}
