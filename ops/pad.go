package ops

import (
	"bytes"
	"slices"

	"github.com/tflrun/tflrun/pal/simd/strided"
	"github.com/tflrun/tflrun/schema"
)

// Pad surrounds a tensor with zeros.
var Pad = &Operator{
	Code: schema.OpPad, Inputs: 2, OptionalInputs: 1, Outputs: 1, Types: Copyable,
	Quantization: QuantizationRule{Scales: OutputTakesInputScale, Operands: []int{0}},
	Prepare:      preparePad,
}

// PadV2 surrounds a tensor with a given value.
var PadV2 = &Operator{
	Code: schema.OpPadV2, Inputs: 2, OptionalInputs: 1, Outputs: 1, Types: Copyable,
	Quantization: QuantizationRule{Scales: InputsTakeOutputScale, Operands: []int{0, 2}},
	Prepare:      preparePad,
}

// MirrorPad surrounds a tensor with its own reflection.
var MirrorPad = &Operator{
	Code: schema.OpMirrorPad, Inputs: 2, Outputs: 1, Types: Copyable, Notes: "up to 8 padded axes",
	Quantization: QuantizationRule{Scales: OutputTakesInputScale, Operands: []int{0}},
	Prepare:      prepareMirrorPad,
}

// preparePaddedInterior sets the output's shape, and returns the paddings and the region that copies the input.
func preparePaddedInterior(n *Node) ([][2]int, copyRegion, error) {
	in := n.Inputs[0]
	paddings, err := n.readPaddings(1, in.Rank())
	if err != nil {
		return nil, copyRegion{}, err
	}
	shape := slices.Clone(in.Shape)
	for i, m := range paddings {
		shape[i] = toDimension(int64(m[0]) + int64(shape[i]) + int64(m[1]))
	}
	interior := copyRegion{axes: buildRegionAxes(in.Shape, shape, in.Shape)}
	for i, m := range paddings {
		interior.dst += m[0] * interior.axes[i].DstStride
	}
	return paddings, interior, n.SetShape(0, shape)
}

func preparePad(n *Node) (Eval, error) {
	in, out, value := n.Inputs[0], n.Outputs[0], n.Inputs[2]
	if value == nil && out.isQuantized() {
		if err := out.checkZeroPoints(); err != nil {
			return nil, err
		}
	}
	fill, zero := copyRegion{literal: encodeZero(out)}, true
	if value != nil {
		if err := checkPadValue(n, out, value); err != nil {
			return nil, err
		}
		fill, zero = copyRegion{input: 2}, slices.Equal(value.Data, fill.literal)
	}
	paddings, interior, err := preparePaddedInterior(n)
	if err != nil {
		return nil, err
	}
	if zero && hasSameQuantization(in, out) {
		n.Traits.Padding = paddings
	}
	// Writing a small output twice is faster than filling each padding region.
	const filledBytes = 2048
	if in.Elements() == 0 || in.Elements() < out.Elements() && out.Bytes() <= filledBytes {
		return prepareCopies(n, fill.broadcastToOutput(n), interior)
	}
	if in.Elements() == out.Elements() {
		return prepareCopies(n, interior)
	}
	return prepareCopies(n, append(buildPaddingRegions(fill, interior, out.Elements()), interior)...)
}

func checkPadValue(n *Node, out, value *Tensor) error {
	if err := checkSameType(out, value); err != nil {
		return err
	}
	ignoresScale := n.Numerics.CopiesUnequalScales && out.Type == schema.Int16
	if Quantized.Has(out.Type) && !hasSameQuantization(out, value) && !ignoresScale {
		return schema.Invalidf("the padding value %q must have the scale and zero point of %q", value.Name, out.Name)
	}
	return value.checkSingleElement()
}

// buildPaddingRegions returns the regions that write the element of fill around interior, in an output of total elements.
// The padding after one row and that before the next are one region.
func buildPaddingRegions(fill, interior copyRegion, total int) []copyRegion {
	const wordBytes = 16 // a gap up to this size is quicker to copy than to fill
	gap := func(start, size int, repeats ...strided.Axis) copyRegion {
		region := fill
		region.dst, region.axes = start, append(repeats, strided.Axis{Count: size, DstStride: 1})
		if fill.literal != nil && size <= wordBytes/len(fill.literal) {
			region.literal, region.axes[len(repeats)].SrcStride = bytes.Repeat(fill.literal, size), 1
		}
		return region
	}
	regions := []copyRegion{gap(0, interior.dst)}
	extent, axes := strided.MergeAxes(1, slices.Clone(interior.axes))
	for i := range axes {
		axes[i].SrcStride = 0
	}
	for i, a := range slices.Backward(axes) {
		a.Count--
		regions = append(regions, gap(interior.dst+extent, a.DstStride-extent, append(slices.Clone(axes[:i]), a)...))
		extent += a.Count * a.DstStride
	}
	return append(regions, gap(interior.dst+extent, total-interior.dst-extent))
}

func prepareMirrorPad(n *Node) (Eval, error) {
	mode := Options[schema.MirrorPadOptions](n).Mode
	if mode > schema.MirrorPadSymmetric {
		return nil, schema.Unsupportedf("the mode %v is not supported", mode)
	}
	skipped := 0
	if mode == schema.MirrorPadReflect {
		skipped = 1
	}
	paddings, interior, err := preparePaddedInterior(n)
	if err != nil {
		return nil, err
	}
	regions, padded := []copyRegion{interior}, 0
	for i, m := range paddings {
		if m == [2]int{} {
			continue
		}
		// Each padded axis triples the number of regions.
		padded++
		if padded > 8 {
			return nil, schema.Unsupportedf("at most 8 axes can be padded")
		}
		a := interior.axes[i]
		if max(m[0], m[1]) > a.Count-skipped {
			return nil, schema.Invalidf("axis %d has %d elements, too few to pad by %v in mode %v", i, a.Count, m, mode)
		}
		for _, b := range regions {
			regions = append(regions, b.mirror(i, m[0], -m[0], m[0]-1+skipped), b.mirror(i, m[1], a.Count, a.Count-1-skipped))
		}
	}
	return prepareCopies(n, regions...)
}

// mirror returns b with count positions along axis, written forward from dst and read backward from src.
func (b copyRegion) mirror(axis, count, dst, src int) copyRegion {
	a := b.axes[axis]
	b.dst, b.src, b.axes = b.dst+dst*a.DstStride, b.src+src*a.SrcStride, slices.Clone(b.axes)
	b.axes[axis] = strided.Axis{Count: count, DstStride: a.DstStride, SrcStride: -a.SrcStride}
	return b
}
