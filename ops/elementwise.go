package ops

import (
	"bytes"
	"cmp"
	"slices"

	"github.com/tflrun/tflrun/pal"
	"github.com/tflrun/tflrun/pal/simd/elementwise"
	"github.com/tflrun/tflrun/schema"
)

// computeBroadcastShape returns the shape that holds every tensor, with dimensions of 1 repeated as needed.
func computeBroadcastShape(tensors []*Tensor) (schema.Shape, error) {
	rank := 0
	for _, t := range tensors {
		rank = max(rank, t.Rank())
	}
	shape := make(schema.Shape, rank)
	for i := range shape {
		shape[i] = 1
		var first *Tensor
		for _, t := range tensors {
			at := i - rank + t.Rank()
			if at < 0 || t.Shape[at] == 1 {
				continue
			}
			if first != nil && t.Shape[at] != shape[i] {
				return nil, schema.Invalidf("the shapes %v of %q and %v of %q cannot be broadcast together", first.Shape, first.Name, t.Shape, t.Name)
			}
			first, shape[i] = t, t.Shape[at]
		}
	}
	return shape, nil
}

// newElementwiseEval gives the output the shape to which the inputs broadcast, and returns the Eval that maps them.
func newElementwiseEval(n *Node, m *elementwise.Map) (Eval, error) {
	shape, err := computeBroadcastShape(n.Inputs)
	if err != nil {
		return nil, err
	}
	if err := n.SetShape(0, shape); err != nil {
		return nil, err
	}
	if len(n.Inputs) == 2 && n.Inputs[0].Type.Size() == 1 && n.Inputs[1].Type.Size() == 1 && n.Outputs[0].Type.Size() == 1 {
		composeLUT := func(a, b *[256]byte) *[256]byte {
			var lut [256]byte
			m.Apply(lut[:], cmp.Or(a, identityLUT)[:], cmp.Or(b, identityLUT)[:])
			return &lut
		}
		if eval := newConstantOperandLUTEval(n, composeLUT); eval != nil {
			return eval, nil
		}
		if n.Inputs[0].Elements() == shape.Elements() {
			n.Traits.ComposeLUT = composeLUT
		}
	}
	n.declareElementwiseRows(m, len(n.Inputs))
	operands := make([]elementwise.Operand, len(n.Inputs))
	for i, t := range n.Inputs {
		operands[i] = elementwise.Operand{Shape: t.Shape, Data: t.Data}
		if t.Elements() == shape.Elements() && t.Type.Size() == n.Outputs[0].Type.Size() {
			n.Traits.InPlace = append(n.Traits.InPlace, i)
		}
	}
	return newBroadcastEval(n, m, shape, operands...), nil
}

// newBroadcastEval returns the Eval that maps operands to output 0. Those that are not constant are the node's inputs.
func newBroadcastEval(n *Node, m *elementwise.Map, shape schema.Shape, operands ...elementwise.Operand) Eval {
	b := elementwise.Select(n.ISA).NewBroadcast(m, shape, operands...)
	itemCount, cycles := b.CountItems()
	if b.ScratchBytes() > 0 {
		scratch := n.ReserveWorkerScratch(b.ScratchBytes())
		return Parallel(itemCount, cycles, func(f *Frame, worker, begin, end int) {
			b.Run(f.Out[0], f.In, f.WorkerScratch(scratch, worker), begin, end)
		})
	}
	if itemCount == 1 {
		return func(f *Frame) error {
			b.Run(f.Out[0], f.In, nil, 0, 1)
			return nil
		}
	}
	return Parallel(itemCount, cycles, func(f *Frame, _, begin, end int) { b.Run(f.Out[0], f.In, nil, begin, end) })
}

// newEvalWithRemainder applies m to one or two inputs of one type that are as large as the output. Unless remainderMap is
// nil, it computes the last elements, which do not fill a vector of vectorLength: TFLite's optimized kernels round those
// differently.
func newEvalWithRemainder(n *Node, m, remainderMap *elementwise.Map, vectorLength int) Eval {
	in, out := n.Inputs[0], n.Outputs[0]
	vectorPart := schema.Shape{out.Elements()}
	if remainderMap != nil {
		vectorPart[0] -= vectorPart[0] % vectorLength
	}
	eval := newBroadcastEval(n, m, vectorPart, slices.Repeat([]elementwise.Operand{{Shape: vectorPart}}, len(n.Inputs))...)
	if vectorPart[0] == out.Elements() {
		return eval
	}
	from, to := getUnpackedType(in.Type).Bytes(vectorPart[0]), getUnpackedType(out.Type).Bytes(vectorPart[0])
	return func(f *Frame) error {
		remainderMap.Apply(f.Out[0][to:], f.In[0][from:], f.In[len(f.In)-1][from:])
		return eval(f)
	}
}

// newConstantOperandLUTEval returns nil unless one of the node's two inputs is a single constant byte.
func newConstantOperandLUTEval(n *Node, composeLUT func(a, b *[256]byte) *[256]byte) Eval {
	repeated := func(input int) *[256]byte { return (*[256]byte)(bytes.Repeat(n.Inputs[input].Data, 256)) }
	switch {
	case len(n.Inputs[1].Data) == 1:
		return NewLUTEval(n, composeLUT(nil, repeated(1)))
	case len(n.Inputs[0].Data) == 1:
		n.Traits.InPlace = []int{1}
		return newLookupEval(n, composeLUT(repeated(0), nil), 1)
	}
	return nil
}

// identityLUT must not be changed.
var identityLUT = pal.QuantizedFunction(func(q int32) int32 { return q }).PopulateLUT(schema.Uint8)

// NewLUTEval declares the traits of a node that replaces each byte of input 0 by a table's entry, and returns its Eval.
// The output's shape must be set.
func NewLUTEval(n *Node, lut *[256]byte) Eval {
	n.Traits.LUT, n.Traits.InPlace, n.Traits.Views = lut, []int{0}, nil
	if *lut == *identityLUT {
		n.Traits.Views = []View{{}}
	}
	return newLookupEval(n, lut, 0)
}

func newLookupEval(n *Node, lut *[256]byte, input int) Eval {
	shape := schema.Shape{n.Outputs[0].Bytes()}
	lookup := elementwise.Select(n.ISA).NewLookup(lut)
	if input == 0 {
		n.declareElementwiseRows(lookup, 1)
	}
	b := elementwise.Select(n.ISA).NewBroadcast(lookup, shape, elementwise.Operand{Shape: shape})
	itemCount, cycles := b.CountItems()
	return Parallel(itemCount, cycles, func(f *Frame, _, begin, end int) { b.Run(f.Out[0], f.In[input:], nil, begin, end) })
}

// newQuantizedFunctionEval returns the Eval of a quantized function of input 0, given element by element.
func newQuantizedFunctionEval(n *Node, function pal.QuantizedFunction) (Eval, error) {
	in, out := n.Inputs[0], n.Outputs[0]
	if in.Type.Size() > 1 || out.Type.Size() > 1 {
		return newElementwiseEval(n, elementwise.NewQuantizedFunctionMap(function, in.Type, out.Type))
	}
	out.Shape = in.Shape
	return NewLUTEval(n, function.PopulateLUT(in.Type)), nil
}

// newRequantizeEval is newQuantizedFunctionEval for a requantization, which also has microkernels for 16- and 32-bit types.
func newRequantizeEval(n *Node, requantize pal.RequantizeParams) (Eval, error) {
	if requantize.Positive == requantize.Negative {
		n.declareRequantization(requantize.Positive.Scaler, requantize.Bounds)
	}
	in, out := n.Inputs[0], n.Outputs[0]
	if in.Type.Size() == 1 && out.Type.Size() == 1 {
		return newQuantizedFunctionEval(n, requantize.Apply)
	}
	return newElementwiseEval(n, elementwise.Select(n.ISA).NewRequantize(requantize, in.Type, out.Type))
}

func (n *Node) declareRequantization(s pal.Scaler, bounds pal.Bounds, inputRescales ...pal.InputRescale) {
	n.Traits.Requantization = &pal.Requantization{Multipliers: []pal.Scaler{s}, Bounds: bounds, Inputs: inputRescales}
}

// maxDelegatedRank is the highest rank that XNNPACK accepts.
const maxDelegatedRank = 6

// getElementwiseRules returns the profile's rules, without delegation if XNNPACK rejects one of the node's tensors in every
// operator.
func (n *Node) getElementwiseRules() pal.ElementwiseRules {
	isUnsupported := func(t *Tensor) bool {
		return t.Rank() > maxDelegatedRank || t.Quantization != nil && t.Quantization.Axis != 0
	}
	rules := n.Numerics.Elementwise
	rules.Delegated = rules.Delegated && !slices.ContainsFunc(n.Inputs, isUnsupported) && !isUnsupported(n.Outputs[0])
	return rules
}
