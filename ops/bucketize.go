package ops

import (
	"cmp"
	"math/bits"
	"slices"
	"sort"

	"github.com/tflrun/tflrun/schema"
)

// Bucketize counts, for each value, the boundaries that do not exceed it.
var Bucketize = &Operator{Code: schema.OpBucketize, Inputs: 1, Outputs: 1, Types: Float32 | Float64 | Int32 | Int64, Prepare: prepareBucketize}

func prepareBucketize(n *Node) (Eval, error) {
	in, boundaries := n.Inputs[0], Options[schema.BucketizeOptions](n).Boundaries
	if !slices.IsSorted(boundaries) {
		return nil, schema.Invalidf("the %d boundaries are not in ascending order", len(boundaries))
	}
	// As in C++, an integer is rounded to float32 for the comparison.
	newTask := newBucketizeTask[float32, float32]
	switch in.Type {
	case schema.Float64:
		newTask = newBucketizeTask[float64, float64]
	case schema.Int32:
		newTask = newBucketizeTask[int32, float32]
	case schema.Int64:
		newTask = newBucketizeTask[int64, float32]
	}
	eval := Parallel(in.Elements(), float64(5+5*bits.Len(uint(len(boundaries)))), newTask(boundaries))
	return eval, cmp.Or(n.Outputs[0].WantType(Int32), n.SetShape(0, slices.Clone(in.Shape)))
}

// newBucketizeTask returns the Task for inputs of type T, which are compared in type F.
func newBucketizeTask[T float32 | float64 | int32 | int64, F float32 | float64](boundaries []float32) Task {
	return func(f *Frame, _, begin, end int) {
		out := Out[int32](f, 0)[begin:end]
		for i, value := range In[T](f, 0)[begin:end] {
			out[i] = int32(sort.Search(len(boundaries), func(k int) bool { return F(value) < F(boundaries[k]) }))
		}
	}
}
