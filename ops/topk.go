package ops

import (
	"cmp"
	"math"
	"slices"

	"github.com/tflrun/tflrun/pal/simd"
	"github.com/tflrun/tflrun/schema"
)

// TopKV2 is the TOPK_V2 operator.
var TopKV2 = &Operator{Code: schema.OpTopKV2, Inputs: 2, Outputs: 2, Types: reducedTypes, Prepare: prepareTopK}

func prepareTopK(n *Node) (Eval, error) {
	in := n.Inputs[0]
	kTensor := n.Inputs[1]
	indices := n.Outputs[1]
	axis, err := in.Axis(-1)
	if err := cmp.Or(
		err, checkSameType(in, n.Outputs[0]), kTensor.checkSingleElement(), kTensor.WantType(Int16|Int32), indices.WantType(Int16|Int32),
	); err != nil {
		return nil, err
	}
	value, err := n.Value(1)
	if err != nil {
		return nil, err
	}
	k := int(selectIntegerLoader(kTensor.Type)(value, 0))
	width := in.Shape[axis]
	if k < 0 || k > width {
		return nil, schema.Invalidf("k is %d, but the last axis of tensor %q has %d values", k, in.Name, width)
	}
	if indices.Type == schema.Int16 && width-1 > math.MaxInt16 {
		return nil, schema.Invalidf("the int16 tensor %q cannot index %d values", indices.Name, width)
	}
	shape := append(slices.Clone(in.Shape[:axis]), k)
	if err := cmp.Or(n.SetShape(0, shape), n.SetShape(1, slices.Clone(shape))); err != nil {
		return nil, err
	}
	t := &topK{width: width, best: newWorkerArray[heapEntry](n, k), hasInt16Indices: indices.Type == schema.Int16}
	task := map[schema.Type]func(*topK, *Frame, int, int, int){
		schema.Float32: computeTopKRows[float32], schema.Int8: computeTopKRows[int8], schema.Uint8: computeTopKRows[uint8],
		schema.Int16: computeTopKRows[int16], schema.Int32: computeTopKRows[int32], schema.Int64: computeTopKRows[int64],
	}[in.Type]
	return Parallel(indices.Elements()/max(k, 1), float64(width)+100*float64(k), func(f *Frame, worker, begin, end int) {
		task(t, f, worker, begin, end)
	}), nil
}

type topK struct {
	width           int
	best            workerArray[heapEntry]
	hasInt16Indices bool
}

func computeTopKRows[T simd.Number](t *topK, f *Frame, worker, begin, end int) {
	const maxInsertionSortWidth = 64
	best := t.best.get(f, worker)
	out := Out[T](f, 0)
	int16Indices := Out[int16](f, 1)
	int32Indices := Out[int32](f, 1)
	for row := begin; row < end; row++ {
		values := In[T](f, 0)[row*t.width:][:t.width]
		if t.width <= maxInsertionSortWidth {
			selectTopKByInsertion(best, values)
		} else {
			selectTopK(best, values, true)
		}
		for i, entry := range best {
			out[row*len(best)+i] = values[entry.index]
			if t.hasInt16Indices {
				int16Indices[row*len(best)+i] = int16(entry.index)
			} else {
				int32Indices[row*len(best)+i] = entry.index
			}
		}
	}
}
