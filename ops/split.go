package ops

import (
	"slices"

	"github.com/tflrun/tflrun/pal/simd/strided"
	"github.com/tflrun/tflrun/schema"
)

// Split splits a tensor into equal parts along an axis.
var Split = &Operator{
	Code: schema.OpSplit, Inputs: 2, Outputs: Variadic, Types: movableTypes, TypedInput: 1,
	Quantization: QuantizationRule{Scales: OutputTakesInputScale, Operands: []int{1}},
	Prepare:      prepareSplit,
}

// SplitV splits a tensor into parts of given sizes along an axis.
var SplitV = &Operator{
	Code: schema.OpSplitV, Inputs: 3, Outputs: Variadic, Types: movableTypes,
	Quantization: QuantizationRule{Scales: OutputTakesInputScale, Operands: []int{0}},
	Prepare:      prepareSplitV,
}

// Unpack splits a tensor into one part for each index of an axis, and removes that axis.
var Unpack = &Operator{
	Code: schema.OpUnpack, Inputs: 1, Outputs: Variadic, Types: movableTypes,
	Quantization: QuantizationRule{Scales: OutputTakesInputScale},
	Prepare:      prepareUnpack,
}

func checkSplitOutputCount(n *Node, count int) error {
	if count != len(n.Outputs) || count == 0 {
		return schema.Invalidf("the operator has %d outputs for %d parts", len(n.Outputs), count)
	}
	return nil
}

func prepareSplit(n *Node) (Eval, error) {
	in, partCount := n.Inputs[1], Options[schema.SplitOptions](n).NumSplits
	if err := checkSplitOutputCount(n, partCount); err != nil {
		return nil, err
	}
	axis, err := n.readAxis(in, 0)
	if err != nil {
		return nil, err
	}
	if in.Shape[axis]%partCount != 0 {
		return nil, schema.Invalidf("axis %d of tensor %q of shape %v is not divisible by num_splits %d", axis, in.Name, in.Shape, partCount)
	}
	return prepareSplitRegions(n, 1, axis, func(int) []int { return []int{in.Shape[axis] / partCount} })
}

func prepareSplitV(n *Node) (Eval, error) {
	in := n.Inputs[0]
	if err := checkSplitOutputCount(n, Options[schema.SplitVOptions](n).NumSplits); err != nil {
		return nil, err
	}
	sizes, err := n.readInts(1, len(n.Outputs))
	if err != nil {
		return nil, err
	}
	axis, err := n.readAxis(in, 2)
	if err != nil {
		return nil, err
	}
	free, remaining, valid := slices.Index(sizes, -1), int64(in.Shape[axis]), true
	for i, size := range sizes {
		if i != free {
			remaining, valid = remaining-int64(size), valid && size >= 0
		}
	}
	if !valid || remaining < 0 || remaining > 0 && free < 0 {
		return nil, schema.Invalidf("the sizes %v do not add up to axis %d of tensor %q of shape %v", sizes, axis, in.Name, in.Shape)
	}
	if free >= 0 {
		sizes[free] = int(remaining)
	}
	return prepareSplitRegions(n, 0, axis, func(output int) []int { return sizes[output : output+1] })
}

func prepareUnpack(n *Node) (Eval, error) {
	in := n.Inputs[0]
	axis, err := in.Axis(Options[schema.UnpackOptions](n).Axis)
	if err != nil {
		return nil, err
	}
	if err := checkSplitOutputCount(n, in.Shape[axis]); err != nil {
		return nil, err
	}
	return prepareSplitRegions(n, 0, axis, func(int) []int { return nil })
}

// prepareSplitRegions splits an input along axis. replacement returns the dimensions that replace that axis in an output.
func prepareSplitRegions(n *Node, input, axis int, replacement func(output int) []int) (Eval, error) {
	inputShape := n.Inputs[input].Shape
	rows, width := inputShape[:axis].Elements(), inputShape[axis:].Elements()
	regions, column := make([]copyRegion, len(n.Outputs)), 0
	for i := range regions {
		shape := slices.Concat(inputShape[:axis], replacement(i), inputShape[axis+1:])
		if err := n.SetShape(i, shape); err != nil {
			return nil, err
		}
		columns := shape[axis:].Elements()
		regions[i] = copyRegion{input: input, output: i, src: column, axes: []strided.Axis{
			{Count: rows, DstStride: columns, SrcStride: width}, {Count: columns, DstStride: 1, SrcStride: 1},
		}}
		column += columns
	}
	return prepareCopies(n, regions...)
}
