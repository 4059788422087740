package ops

import (
	"slices"

	"github.com/tflrun/tflrun/pal/simd/elementwise"
	"github.com/tflrun/tflrun/pal/simd/strided"
	"github.com/tflrun/tflrun/schema"
)

// Concatenation joins tensors along one of their axes.
var Concatenation = &Operator{
	Code: schema.OpConcatenation, Inputs: 1, OptionalInputs: Variadic, Outputs: 1, Types: movableTypes,
	Notes:        "uint8 inputs may have scales of their own",
	Quantization: QuantizationRule{Scales: InputsTakeOutputScale},
	Prepare:      prepareConcatenation,
}

// Pack stacks tensors of one shape along a new axis.
var Pack = &Operator{
	Code: schema.OpPack, Inputs: 1, OptionalInputs: Variadic, Outputs: 1, Types: movableTypes,
	Quantization: QuantizationRule{Scales: InputsTakeOutputScale},
	Prepare:      preparePack,
}

func prepareConcatenation(n *Node) (Eval, error) {
	options, first, out := Options[schema.ConcatenationOptions](n), n.Inputs[0], n.Outputs[0]
	if options.Activation != schema.ActivationNone {
		return nil, newActivationError(options.Activation)
	}
	if first.Rank() == 0 && options.Axis == 0 {
		return prepareStack(n, 0)
	}
	axis, err := first.Axis(options.Axis)
	if err != nil {
		return nil, err
	}
	shape, total := slices.Clone(first.Shape), int64(0)
	for _, t := range n.Inputs {
		if t.Rank() != len(shape) || !slices.Equal(t.Shape[:axis], shape[:axis]) || !slices.Equal(t.Shape[axis+1:], shape[axis+1:]) {
			return nil, schema.Invalidf("tensors %q of shape %v and %q of shape %v cannot be concatenated along axis %d",
				first.Name, first.Shape, t.Name, t.Shape, axis)
		}
		total += int64(t.Shape[axis])
	}
	shape[axis] = toDimension(total)
	if err := n.SetShape(0, shape); err != nil {
		return nil, err
	}
	regions := buildConcatenationRegions(n, axis)
	differing := findDifferentlyQuantizedInput(n)
	switch {
	case differing != nil && out.Type == schema.Uint8:
		return prepareRescalingConcatenation(n, regions)
	case differing != nil && out.Type == schema.Int8:
		return nil, newUnequalScalesError(differing, out)
	}
	if axis == len(shape)-1 {
		n.declareConcatenationRows()
	}
	declareRepetitionLayout(n, axis)
	return prepareCopies(n, regions...)
}

func preparePack(n *Node) (Eval, error) {
	options := Options[schema.PackOptions](n)
	if options.ValuesCount != len(n.Inputs) {
		return nil, schema.Invalidf("values_count is %d, but the operator has %d inputs", options.ValuesCount, len(n.Inputs))
	}
	t := findDifferentlyQuantizedInput(n)
	if t != nil && Quantized.Has(t.Type) && !n.Numerics.CopiesUnequalScales {
		return nil, newUnequalScalesError(t, n.Outputs[0])
	}
	return prepareStack(n, options.Axis)
}

func prepareStack(n *Node, axis int) (Eval, error) {
	first := n.Inputs[0]
	if err := checkSameShape(first, n.Inputs...); err != nil {
		return nil, err
	}
	shape, axis, err := insertAxis(first, axis, len(n.Inputs))
	if err != nil {
		return nil, err
	}
	if err := n.SetShape(0, shape); err != nil {
		return nil, err
	}
	return prepareCopies(n, buildConcatenationRegions(n, axis)...)
}

func findDifferentlyQuantizedInput(n *Node) *Tensor {
	for _, t := range n.Inputs {
		if !hasSameQuantization(t, n.Outputs[0]) {
			return t
		}
	}
	return nil
}

func newUnequalScalesError(in, out *Tensor) error {
	return schema.Unsupportedf("%v tensor %q must have the scale and zero point of the output %q", in.Type, in.Name, out.Name)
}

// buildConcatenationRegions returns a region for each input, as a matrix whose columns are the dimensions from axis on.
func buildConcatenationRegions(n *Node, axis int) []copyRegion {
	shape := n.Outputs[0].Shape
	rows, width := shape[:axis].Elements(), shape[axis:].Elements()
	regions, column := make([]copyRegion, len(n.Inputs)), 0
	for i, t := range n.Inputs {
		columns := t.Shape[axis:].Elements()
		regions[i] = copyRegion{input: i, dst: column, axes: []strided.Axis{
			{Count: rows, DstStride: width, SrcStride: columns}, {Count: columns, DstStride: 1, SrcStride: 1},
		}}
		column += columns
	}
	return regions
}

// prepareRescalingConcatenation concatenates uint8 inputs, and first requantizes in scratch memory those whose scale is not
// the output's.
func prepareRescalingConcatenation(n *Node, regions []copyRegion) (Eval, error) {
	to, err := n.Outputs[0].Coding()
	if err != nil {
		return nil, err
	}
	eval, err := prepareCopies(n, regions...)
	if err != nil {
		return nil, err
	}
	n.Traits.IsConcatenation, n.Traits.Views, n.Traits.Layout = false, nil, nil
	for i, t := range n.Inputs {
		from, err := t.Coding()
		if err != nil {
			return nil, err
		}
		if from != to {
			kernels, lut := elementwise.Select(n.ISA), n.Numerics.Elementwise.NewConcatenationLUT(from, to)
			eval = withConvertedInput(n, i, schema.Uint8, eval, func(dst, src []byte) { kernels.Lookup(dst, src, lut) })
		}
	}
	return eval, nil
}
