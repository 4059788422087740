package ops

import (
	"cmp"
	"fmt"
	"math"
	"slices"

	"github.com/tflrun/tflrun/pal"
	"github.com/tflrun/tflrun/pal/simd/strided"
	"github.com/tflrun/tflrun/schema"
)

// The unsorted segment operators reduce the slices that have the same segment ID. A slice with a negative ID is skipped.
var (
	UnsortedSegmentSum  = &Operator{Code: schema.OpUnsortedSegmentSum, Inputs: 3, Outputs: 1, Types: Float32 | Int32, Prepare: prepareUnsortedSegment}
	UnsortedSegmentProd = &Operator{Code: schema.OpUnsortedSegmentProd, Inputs: 3, Outputs: 1, Types: Float32 | Int32, Prepare: prepareUnsortedSegment}
	UnsortedSegmentMax  = &Operator{Code: schema.OpUnsortedSegmentMax, Inputs: 3, Outputs: 1, Types: Float32 | Int32, Prepare: prepareUnsortedSegment}
	UnsortedSegmentMin  = &Operator{Code: schema.OpUnsortedSegmentMin, Inputs: 3, Outputs: 1, Types: Float32 | Int32, Prepare: prepareUnsortedSegment}
)

// selectSegmentReduction returns an operator's operation, and the result for an empty segment as an element of type t.
func selectSegmentReduction(code schema.OpCode, t schema.Type) (operation pal.Operation, initialValue []byte) {
	encode := func(floatValue float32, intValue int32) []byte {
		if t == schema.Float32 {
			return schema.BytesOf([]float32{floatValue})
		}
		return schema.BytesOf([]int32{intValue})
	}
	switch code {
	case schema.OpUnsortedSegmentProd:
		return pal.Mul, encode(1, 1)
	case schema.OpUnsortedSegmentMax:
		return pal.Maximum, encode(-math.MaxFloat32, math.MinInt32)
	case schema.OpUnsortedSegmentMin:
		return pal.Minimum, encode(math.MaxFloat32, math.MaxInt32)
	}
	return pal.Add, encode(0, 0)
}

func prepareUnsortedSegment(n *Node) (Eval, error) {
	in, ids, out := n.Inputs[0], n.Inputs[1], n.Outputs[0]
	segmentCount, err := n.readScalarInt(2)
	if err := cmp.Or(err, checkSameType(in, out), ids.WantType(Int32)); err != nil {
		return nil, err
	}
	if ids.Rank() > in.Rank() || !slices.Equal(ids.Shape, in.Shape[:ids.Rank()]) {
		return nil, schema.Invalidf("the shape %v of tensor %q is not a prefix of the shape %v of %q", ids.Shape, ids.Name, in.Shape, in.Name)
	}
	sliceShape := in.Shape[ids.Rank():]
	if err := n.SetShape(0, slices.Concat(schema.Shape{segmentCount}, sliceShape)); err != nil {
		return nil, err
	}
	operation, initialValue := selectSegmentReduction(n.Op.Code, in.Type)
	fill, combine := newCopier(n, strided.Axis{Count: out.Elements(), DstStride: 1}), newCombiningMap(n, operation, in.Type)
	sliceBytes := in.Type.Bytes(sliceShape.Elements())
	return func(f *Frame) error {
		fill.Run(f.Out[0], 0, initialValue, 0)
		for i, id := range In[int32](f, 1) {
			if int(id) >= segmentCount {
				return fmt.Errorf("tensor %q holds the segment ID %d, which is out of range for %d segments", ids.Name, id, segmentCount)
			}
			if id >= 0 {
				segment := f.Out[0][int(id)*sliceBytes:][:sliceBytes]
				combine.Apply(segment, segment, f.In[0][i*sliceBytes:])
			}
		}
		return nil
	}, nil
}
