package ops

import (
	"cmp"
	"math"
	"slices"

	"github.com/tflrun/tflrun/pal"
	"github.com/tflrun/tflrun/pal/simd/strided"
	"github.com/tflrun/tflrun/schema"
)

const reduceWindowTypes = Float32 | Float64 | Int8 | Uint8 | Int16 | Int32 | Int64 | Bool

// ReduceWindow combines an initial value with the elements of each position of a window, which may span every axis.
var ReduceWindow = &Operator{
	Code: schema.OpReduceWindow, Inputs: 5, Outputs: 1, Types: reduceWindowTypes, Notes: "unquantized", Prepare: prepareReduceWindow,
}

// StablehloReduceWindow is ReduceWindow on an input that is first dilated and padded with the initial value.
var StablehloReduceWindow = &Operator{
	Code: schema.OpStablehloReduceWindow, Inputs: 2, Outputs: 1, Types: reduceWindowTypes,
	Notes:   "unquantized; the body is one sum, product, minimum, maximum, AND or OR",
	Prepare: prepareStablehloReduceWindow,
}

// windowReduction holds the parameters of a window reduction. Each slice has an entry for each axis.
type windowReduction struct {
	operation                 pal.Operation
	sizes, strides, dilations []int64
	// paddings is nil if the input is neither padded nor dilated.
	paddings []axisPadding
}

func prepareReduceWindow(n *Node) (Eval, error) {
	operations := [...]pal.Operation{
		schema.ReduceAdd: pal.Add, schema.ReduceMul: pal.Mul, schema.ReduceMinimum: pal.Minimum,
		schema.ReduceMaximum: pal.Maximum, schema.ReduceAll: pal.And, schema.ReduceAny: pal.Or,
	}
	function := Options[schema.ReduceWindowOptions](n).Function
	if function < schema.ReduceAdd || function > schema.ReduceAny {
		return nil, schema.Invalidf("reduce_function has the unknown value %d", function)
	}
	w := windowReduction{operation: operations[function]}
	for i, values := range []*[]int64{&w.sizes, &w.strides, &w.dilations} {
		if err := n.Inputs[2+i].WantType(Int64); err != nil {
			return nil, err
		}
		data, err := n.Value(2 + i)
		if err != nil {
			return nil, err
		}
		*values = schema.View[int64](data)
	}
	return w.prepare(n)
}

func prepareStablehloReduceWindow(n *Node) (Eval, error) {
	options, rank := Options[schema.StableHLOReduceWindowOptions](n), n.Inputs[0].Rank()
	withDefault := func(values []int64, count int, defaultValue int64) []int64 {
		if len(values) == 0 {
			return slices.Repeat([]int64{defaultValue}, count)
		}
		return values
	}
	baseDilations, padding := withDefault(options.BaseDilations, rank, 1), withDefault(options.Padding, 2*rank, 0)
	operation, err := findBodyOperation(n.Compiler.SubgraphSource(options.BodySubgraph))
	if err := cmp.Or(err, checkAxisValues("base_dilations", baseDilations, rank, 1), checkAxisValues("padding", padding, 2*rank, -math.MaxInt32)); err != nil {
		return nil, err
	}
	w := windowReduction{
		operation: operation, sizes: options.WindowDimensions,
		strides: withDefault(options.WindowStrides, rank, 1), dilations: withDefault(options.WindowDilations, rank, 1),
	}
	for axis, dilation := range baseDilations {
		w.paddings = append(w.paddings, axisPadding{low: padding[2*axis], high: padding[2*axis+1], dilation: dilation})
	}
	if !slices.ContainsFunc(w.paddings, func(p axisPadding) bool { return p != axisPadding{dilation: 1} }) {
		w.paddings = nil
	}
	return w.prepare(n)
}

func (w *windowReduction) prepare(n *Node) (Eval, error) {
	in, initialValue := n.Inputs[0], n.Inputs[1]
	if err := cmp.Or(
		checkSameType(in, initialValue, n.Outputs[0]), initialValue.checkSingleElement(),
		checkAxisValues("window_dimensions", w.sizes, in.Rank(), 1),
		checkAxisValues("window_strides", w.strides, in.Rank(), 1),
		checkAxisValues("window_dilations", w.dilations, in.Rank(), 1),
	); err != nil {
		return nil, err
	}
	if (w.operation == pal.And || w.operation == pal.Or) && in.Type != schema.Bool {
		return nil, schema.Unsupportedf("a logical reduction is not supported for tensor %q of type %v", in.Name, in.Type)
	}
	if w.paddings == nil {
		return w.newEval(n, in.Shape, func(f *Frame) []byte { return f.In[0] })
	}
	paddedShape, interior, err := computePaddedLayout(in.Shape, w.paddings)
	if err != nil {
		return nil, err
	}
	pad, padded := newPadder(n, paddedShape, interior), n.ReserveScratch(in.Type.Bytes(paddedShape.Elements()))
	return w.newEval(n, paddedShape, func(f *Frame) []byte {
		pad(f.Scratch(padded), f.In[0], f.In[1])
		return f.Scratch(padded)
	})
}

// newEval reduces the array of the given shape that getSource returns. For each tap of the window in turn, it gathers that
// tap of all windows and combines it with the output, so the elements of a window are combined in row-major order.
func (w *windowReduction) newEval(n *Node, shape schema.Shape, getSource func(f *Frame) []byte) (Eval, error) {
	out := n.Outputs[0]
	outputShape, windowShape := make(schema.Shape, len(shape)), make(schema.Shape, len(shape))
	for axis, size := range shape {
		extent := (w.sizes[axis]-1)*w.dilations[axis] + 1
		outputShape[axis] = int(max(int64(size)-extent+w.strides[axis], 0) / w.strides[axis])
		windowShape[axis] = int(w.sizes[axis])
	}
	if err := n.SetShape(0, outputShape); err != nil || out.Elements() == 0 {
		return noOpEval, err
	}
	outputAxes, tapStrides := buildRegionAxes(outputShape, outputShape, shape), computeStrides(shape)
	for axis, size := range shape {
		outputAxes[axis].SrcStride *= min(int(w.strides[axis]), size)
		tapStrides[axis] *= min(int(w.dilations[axis]), size) * out.Type.Size()
	}
	fill, gather := newCopier(n, strided.Axis{Count: out.Elements(), DstStride: 1}), newCopier(n, outputAxes...)
	combine, gathered := newCombiningMap(n, w.operation, out.Type), n.ReserveScratch(out.Bytes())
	canceler := newLoopCanceler(100 + float64(out.Elements()))
	return func(f *Frame) error {
		source := getSource(f)
		fill.Run(f.Out[0], 0, f.In[1], 0)
		for tap := range windowShape.Elements() {
			if err := canceler.check(f, tap); err != nil {
				return err
			}
			gather.Run(f.Scratch(gathered), 0, source, computeStridedOffset(tap, windowShape, tapStrides))
			combine.Apply(f.Out[0], f.Out[0], f.Scratch(gathered))
		}
		return nil
	}, nil
}
