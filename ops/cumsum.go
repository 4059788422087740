package ops

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/tflrun/tflrun/pal"
	"github.com/tflrun/tflrun/pal/simd/reduce"
	"github.com/tflrun/tflrun/schema"
)

// The summation operators that preserve the rank.
var (
	Cumsum     = &Operator{Code: schema.OpCumsum, Inputs: 2, Outputs: 1, Types: Float32 | Int8 | Int32 | Int64, Prepare: prepareCumsum}
	SegmentSum = &Operator{
		Code: schema.OpSegmentSum, Inputs: 2, Outputs: 1, Types: Float32 | Int32, Prepare: prepareSegmentSum,
	}
)

// cumsum is a prepared CUMSUM. A work item is one outer index.
type cumsum struct {
	axisSplit
	exclusive bool
	// first is the element offset at which a sum starts, and stride the offset from one element to the next.
	first, stride int
}

func prepareCumsum(n *Node) (Eval, error) {
	in := n.Inputs[0]
	options := Options[schema.CumsumOptions](n)
	axis, err := n.readAxis(in, 1)
	if err := cmp.Or(err, checkSameType(in, n.Outputs[0]), n.SetShape(0, slices.Clone(in.Shape))); err != nil {
		return nil, err
	}
	s := &cumsum{axisSplit: splitShape(in.Shape, axis, axis), exclusive: options.Exclusive}
	s.stride = s.inner
	if options.Reverse {
		s.first = (s.count - 1) * s.inner
		s.stride = -s.inner
	}
	var task Task
	switch {
	case in.Type == schema.Int8:
		inputParams, outputParams, err := getInputOutputParams(n)
		if err != nil {
			return nil, err
		}
		if s.count > pal.MinOverflowingCumsum/int(inputParams.MaxMagnitude()) {
			n.Traits.Overflow = fmt.Sprintf("a running sum of %d LSB or more exceeds 32 bits", pal.MinOverflowingCumsum)
		}
		task = s.newQuantizedTask(inputParams.ZeroPoint, n.Numerics.Reduce.NewCumsumRequantizer(inputParams, outputParams))
	case s.inner > 1 && s.count > 0:
		task = s.newPrefixSumTask(reduce.Select(n.ISA).NewPrefixSum(in.Type, s.count, s.inner, options.Exclusive, options.Reverse), in.Type.Size())
	case in.Type == schema.Float32:
		task = newLastAxisCumsumTask[float32](s)
	case in.Type == schema.Int32:
		task = newLastAxisCumsumTask[int32](s)
	default:
		task = newLastAxisCumsumTask[int64](s)
	}
	return Parallel(s.outer, float64(s.count*s.inner), task), nil
}

// computeStartOffset returns the offset of the first element of sum i.
func (s *cumsum) computeStartOffset(i int) int {
	return i/s.inner*s.count*s.inner + i%s.inner + s.first
}

// newLastAxisCumsumTask sums along the last axis. It interleaves two rows to hide the latency of dependent additions.
func newLastAxisCumsumTask[T int32 | int64 | float32](s *cumsum) Task {
	return func(f *Frame, _, begin, end int) {
		in := In[T](f, 0)
		out := Out[T](f, 0)
		size := s.count * s.inner
		for row := begin; row < end; row += 2 {
			a := row * size
			b := min(row+1, end-1) * size
			sumRowPair(out[a:][:size], out[b:][:size], in[a:][:size], in[b:][:size], s.first, s.stride, s.exclusive)
		}
	}
}

func sumRowPair[T int32 | int64 | float32](outA, outB, inA, inB []T, first, stride int, exclusive bool) {
	outB = outB[:len(outA)]
	inA = inA[:len(outA)]
	inB = inB[:len(outA)]
	var a, b T
	for offset := first; uint(offset) < uint(len(outA)); offset += stride {
		if exclusive {
			nextA, nextB := a+inA[offset], b+inB[offset]
			outA[offset], outB[offset] = a, b
			a, b = nextA, nextB
		} else {
			a, b = a+inA[offset], b+inB[offset]
			outA[offset], outB[offset] = a, b
		}
	}
}

func (s *cumsum) newQuantizedTask(zeroPoint int32, requantize func(sum int64) int32) Task {
	return func(f *Frame, _, begin, end int) {
		in, out := In[int8](f, 0), Out[int8](f, 0)
		for i := begin * s.inner; i < end*s.inner; i++ {
			var sum int64
			offset := s.computeStartOffset(i)
			for range s.count {
				next := sum + int64(int32(in[offset])-zeroPoint)
				if !s.exclusive {
					sum = next
				}
				out[offset], sum = int8(requantize(sum)), next
				offset += s.stride
			}
		}
	}
}

func (s *cumsum) newPrefixSumTask(prefixSum *reduce.PrefixSum, elementBytes int) Task {
	matrixBytes := s.count * s.inner * elementBytes
	return func(f *Frame, _, begin, end int) {
		for outer := begin; outer < end; outer++ {
			prefixSum.Apply(f.Out[0][outer*matrixBytes:], f.In[0][outer*matrixBytes:])
		}
	}
}

func prepareSegmentSum(n *Node) (Eval, error) {
	in := n.Inputs[0]
	_, err := in.Axis(0)
	if err := cmp.Or(err, checkSameType(in, n.Outputs[0]), n.Inputs[1].CheckRank(1)); err != nil {
		return nil, err
	}
	ids, err := n.readInts(1, in.Shape[0])
	if err != nil {
		return nil, err
	}
	var startRows []int
	for row, id := range ids {
		if id == len(startRows) {
			startRows = append(startRows, row)
		} else if id < 0 || id != len(startRows)-1 {
			return nil, schema.Invalidf("segment id %d at index %d is out of order: ids must start at 0 and increase by at most 1", id, row)
		}
	}
	segmentCount, channelCount := len(startRows), in.Shape[1:].Elements()
	startRows = append(startRows, len(ids))
	rowBytes := channelCount * in.Type.Size()
	reducer := reduce.Select(n.ISA).NewReducer(reduce.Sum, in.Type, in.Type, reduce.Strides{Tap: rowBytes})
	return Parallel(segmentCount, 20+float64(in.Elements())/float64(8*segmentCount+1), func(f *Frame, _, begin, end int) {
		for i := begin; i < end; i++ {
			reducer.ReduceWindows(f.Out[0][i*rowBytes:], f.In[0][startRows[i]*rowBytes:], 1, channelCount, 1, startRows[i+1]-startRows[i])
		}
	}), n.SetShape(0, append(schema.Shape{segmentCount}, in.Shape[1:]...))
}
