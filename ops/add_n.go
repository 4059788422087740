package ops

import (
	"slices"

	"github.com/tflrun/tflrun/internal/intmath"
	"github.com/tflrun/tflrun/pal"
	"github.com/tflrun/tflrun/pal/simd/elementwise"
	"github.com/tflrun/tflrun/schema"
)

// AddN adds any number of tensors of one shape.
var AddN = &Operator{
	Code: schema.OpAddN, Inputs: 1, OptionalInputs: Variadic, Outputs: 1, Types: Float32 | Int8 | Int32,
	Notes: "int8 inputs share one scale", Prepare: prepareAddN,
}

func prepareAddN(n *Node) (Eval, error) {
	first, out := n.Inputs[0], n.Outputs[0]
	if err := checkSameType(out, n.Inputs...); err != nil {
		return nil, err
	}
	if err := checkSameShape(first, n.Inputs...); err != nil {
		return nil, err
	}
	if out.Type == schema.Int8 {
		out.Shape = first.Shape
		return prepareQuantizedAddN(n)
	}
	if len(n.Inputs) == 1 {
		return prepareSameElements(n, first.Shape)
	}
	out.Shape = first.Shape
	add := elementwise.Select(n.ISA).NewOperation(pal.Add, out.Type, pal.Unbounded())
	return newAddNEval(n, func(f *Frame, _, begin, end int) {
		sum, dst := f.In[0][4*begin:], f.Out[0][4*begin:4*end]
		for _, in := range f.In[1:] {
			add.Apply(dst, sum, in[4*begin:])
			sum = dst
		}
	}), nil
}

// addNBlockLength is the number of elements that ADD_N sums at a time, so that the accumulators stay in the L1 cache.
const addNBlockLength = 2048

// newAddNEval calls block for ranges of at most addNBlockLength elements.
func newAddNEval(n *Node, block Task) Eval {
	count := n.Outputs[0].Elements()
	cycles := float64(min(count, addNBlockLength)*len(n.Inputs)) / 8
	return Parallel(intmath.DivideRoundUp(count, addNBlockLength), cycles, func(f *Frame, worker, begin, end int) {
		for i := begin; i < end; i++ {
			block(f, worker, i*addNBlockLength, min((i+1)*addNBlockLength, count))
		}
	})
}

func prepareQuantizedAddN(n *Node) (Eval, error) {
	if t := slices.IndexFunc(n.Inputs, func(t *Tensor) bool { return !hasSameQuantization(t, n.Inputs[0]) }); t >= 0 {
		return nil, schema.Unsupportedf("tensors %q and %q must have the same scale and zero point", n.Inputs[0].Name, n.Inputs[t].Name)
	}
	c, err := getQuantizationParams(n.Inputs[0], n.Outputs[0])
	if err != nil {
		return nil, err
	}
	requantize := n.getElementwiseRules().NewAddNParams(c[0], c[1], len(n.Inputs))
	kernels := elementwise.Select(n.ISA)
	widen := kernels.NewCast(schema.Int8, schema.Int32)
	add := kernels.NewOperation(pal.Add, schema.Int32, pal.Unbounded())
	finish := kernels.NewRequantize(requantize, schema.Int32, schema.Int8)
	scratch := n.ReserveWorkerScratch(2 * 4 * addNBlockLength)
	return newAddNEval(n, func(f *Frame, worker, begin, end int) {
		memory := f.WorkerScratch(scratch, worker)
		sum, term := memory[:4*(end-begin)], memory[4*addNBlockLength:][:4*(end-begin)]
		widen.Apply(sum, f.In[0][begin:])
		for _, in := range f.In[1:] {
			widen.Apply(term, in[begin:])
			add.Apply(sum, sum, term)
		}
		finish.Apply(f.Out[0][begin:end], sum)
	}), nil
}
