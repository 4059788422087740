package ops

import (
	"cmp"
	"math"

	"github.com/tflrun/tflrun/pal/simd/strided"
	"github.com/tflrun/tflrun/schema"
)

// StablehloPad inserts a value around and between the elements of each axis, and crops where a padding is negative.
var StablehloPad = &Operator{Code: schema.OpStablehloPad, Inputs: 2, Outputs: 1, Types: Copyable, Prepare: prepareStablehloPad}

// Dilate inserts a value between the elements of each axis.
var Dilate = &Operator{Code: schema.OpDilate, Inputs: 3, Outputs: 1, Types: Copyable, Prepare: prepareDilate}

// checkAxisValues returns an error unless an attribute has count values, each from minValue to math.MaxInt32.
func checkAxisValues[T int | int64](name string, values []T, count int, minValue T) error {
	if len(values) != count {
		return schema.Invalidf("%s has %d values, expected %d", name, len(values), count)
	}
	for _, value := range values {
		if value < minValue || value > math.MaxInt32 {
			return schema.Invalidf("%s holds %d, expected a value from %d to %d", name, value, minValue, math.MaxInt32)
		}
	}
	return nil
}

// axisPadding maps input index i of an axis to output index low + i*dilation, and appends high elements.
type axisPadding struct{ low, high, dilation int64 }

// computePaddedLayout returns the shape after padding each axis, and the region that copies the elements that are not cropped.
func computePaddedLayout(shape schema.Shape, paddings []axisPadding) (paddedShape schema.Shape, interior copyRegion, err error) {
	paddedShape = make(schema.Shape, len(shape))
	for axis, p := range paddings {
		paddedShape[axis] = toDimension(p.low + max(int64(shape[axis]-1)*p.dilation+1, 0) + p.high)
	}
	if !paddedShape.Valid() {
		return nil, interior, schema.Invalidf("padding the shape %v gives the impossible shape %v", shape, paddedShape)
	}
	interior.axes = buildRegionAxes(shape, paddedShape, shape)
	for axis, p := range paddings {
		a := &interior.axes[axis]
		countBefore := func(outputIndex int) int64 { return max(int64(outputIndex)-p.low+p.dilation-1, 0) / p.dilation }
		begin, end := countBefore(0), min(countBefore(paddedShape[axis]), int64(a.Count))
		if begin >= end {
			return paddedShape, copyRegion{axes: []strided.Axis{{}}}, nil
		}
		a.Count = int(end - begin)
		interior.src += int(begin) * a.SrcStride
		interior.dst += int(p.low+begin*p.dilation) * a.DstStride
		if a.Count > 1 {
			a.DstStride *= int(p.dilation)
		}
	}
	return paddedShape, interior, nil
}

// newPadder returns a function that fills dst, of paddedShape, with the element value and then copies interior from src.
func newPadder(n *Node, paddedShape schema.Shape, interior copyRegion) func(dst, src, value []byte) {
	elementBytes := n.Outputs[0].Type.Size()
	fill := newCopier(n, strided.Axis{Count: paddedShape.Elements(), DstStride: 1})
	copier := newCopier(n, interior.axes...)
	return func(dst, src, value []byte) {
		fill.Run(dst, 0, value, 0)
		copier.Run(dst, interior.dst*elementBytes, src, interior.src*elementBytes)
	}
}

// prepareInteriorPad pads input 0 with the single element of input valueInput.
func prepareInteriorPad(n *Node, paddings []axisPadding, valueInput int) (Eval, error) {
	in, value := n.Inputs[0], n.Inputs[valueInput]
	shape, interior, err := computePaddedLayout(in.Shape, paddings)
	if err := cmp.Or(err, checkSameType(in, value, n.Outputs[0]), value.checkSingleElement()); err != nil {
		return nil, err
	}
	pad := newPadder(n, shape, interior)
	return func(f *Frame) error {
		pad(f.Out[0], f.In[0], f.In[valueInput])
		return nil
	}, n.SetShape(0, shape)
}

func prepareStablehloPad(n *Node) (Eval, error) {
	options, rank := Options[schema.StableHLOPadOptions](n), n.Inputs[0].Rank()
	if err := cmp.Or(
		checkAxisValues("edge_padding_low", options.EdgePaddingLow, rank, -math.MaxInt32),
		checkAxisValues("edge_padding_high", options.EdgePaddingHigh, rank, -math.MaxInt32),
		checkAxisValues("interior_padding", options.InteriorPadding, rank, 0),
	); err != nil {
		return nil, err
	}
	paddings := make([]axisPadding, rank)
	for axis := range paddings {
		paddings[axis] = axisPadding{low: options.EdgePaddingLow[axis], high: options.EdgePaddingHigh[axis], dilation: options.InteriorPadding[axis] + 1}
	}
	return prepareInteriorPad(n, paddings, 1)
}

func prepareDilate(n *Node) (Eval, error) {
	dilations, err := n.Ints(1)
	if err := cmp.Or(err, checkAxisValues("the dilations tensor", dilations, n.Inputs[0].Rank(), 1)); err != nil {
		return nil, err
	}
	paddings := make([]axisPadding, len(dilations))
	for axis, dilation := range dilations {
		paddings[axis].dilation = int64(dilation)
	}
	return prepareInteriorPad(n, paddings, 2)
}
