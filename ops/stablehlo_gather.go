package ops

import (
	"cmp"
	"slices"

	"github.com/tflrun/tflrun/pal/simd/strided"
	"github.com/tflrun/tflrun/schema"
)

// StablehloGather copies slices of one shape, which start at the coordinates that an index tensor holds.
var StablehloGather = &Operator{
	Code: schema.OpStablehloGather, Inputs: 2, Outputs: 1, Types: Copyable,
	Notes:   "a slice that is out of range is moved into range",
	Prepare: prepareStablehloGather,
}

// checkDistinctAxes returns an error unless an attribute names distinct axes below rank.
func checkDistinctAxes(name string, axes []int64, rank int) error {
	for i, axis := range axes {
		if axis < 0 || axis >= int64(rank) || slices.Contains(axes[:i], axis) {
			return schema.Invalidf("%s holds %d, expected distinct axes below %d", name, axis, rank)
		}
	}
	return nil
}

// partitionAxes returns the axes below rank that an attribute names in ascending order, and the other axes.
func partitionAxes(name string, axes []int64, rank int) (named, others []int, err error) {
	if err := checkDistinctAxes(name, axes, rank); err != nil {
		return nil, nil, err
	}
	if !slices.IsSorted(axes) {
		return nil, nil, schema.Invalidf("%s is %v, expected ascending order", name, axes)
	}
	for axis := range rank {
		if slices.Contains(axes, int64(axis)) {
			named = append(named, axis)
		} else {
			others = append(others, axis)
		}
	}
	return named, others, nil
}

// computeStridedOffset returns the sum of each coordinate times its stride, for the element of shape at a row-major index.
func computeStridedOffset(index int, shape schema.Shape, strides []int) (offset int) {
	for axis, size := range slices.Backward(shape) {
		offset += index % size * strides[axis]
		index /= size
	}
	return offset
}

// startIndices describes input 1 of a gather or scatter: a batch of vectors that each hold the start of a slice of input 0.
type startIndices struct {
	batchShape schema.Shape
	// batchStrides and componentStride count elements.
	batchStrides    []int
	componentStride int
	// operandAxes holds the axis of input 0 for each component of a vector.
	operandAxes []int64
	load        func(src []byte, i int) int64
}

// parseStartIndices validates index_vector_dim, and operandAxes, which is the attribute with the given name.
func parseStartIndices(n *Node, vectorAxis int64, name string, operandAxes []int64) (*startIndices, error) {
	indices := n.Inputs[1]
	if vectorAxis < 0 || vectorAxis > int64(indices.Rank()) {
		return nil, schema.Invalidf("index_vector_dim %d is out of range for tensor %q of shape %v", vectorAxis, indices.Name, indices.Shape)
	}
	axis := int(vectorAxis)
	shape := append(slices.Clone(indices.Shape), 1) // The vectors may be along an implicit last axis.
	if len(operandAxes) != shape[axis] {
		return nil, schema.Invalidf("%s has %d axes, but the vectors of tensor %q have %d components", name, len(operandAxes), indices.Name, shape[axis])
	}
	strides := computeStrides(shape)
	s := &startIndices{componentStride: strides[axis], operandAxes: operandAxes, load: selectIntegerLoader(indices.Type)}
	for i, size := range indices.Shape {
		if i != axis {
			s.batchShape = append(s.batchShape, size)
			s.batchStrides = append(s.batchStrides, strides[i])
		}
	}
	return s, cmp.Or(indices.WantType(Int32|Int64), checkDistinctAxes(name, operandAxes, n.Inputs[0].Rank()))
}

// readComponent returns a component of the vector that starts at the element vectorOffset.
func (s *startIndices) readComponent(f *Frame, vectorOffset, component int) int64 {
	return s.load(f.In[1], vectorOffset+component*s.componentStride)
}

// checkSliceSizes returns an error unless each slice size fits the operand, and is 1 on a collapsed axis.
func checkSliceSizes(operand *Tensor, sizes []int64, collapsedAxes []int) error {
	if err := checkAxisValues("slice_sizes", sizes, operand.Rank(), 0); err != nil {
		return err
	}
	for axis, size := range sizes {
		if int(size) > operand.Shape[axis] || size != 1 && slices.Contains(collapsedAxes, axis) {
			return schema.Invalidf("slice_sizes %v do not fit tensor %q of shape %v with the collapsed axes %v", sizes, operand.Name, operand.Shape, collapsedAxes)
		}
	}
	return nil
}

func prepareStablehloGather(n *Node) (Eval, error) {
	options, in := Options[schema.StableHLOGatherOptions](n), n.Inputs[0]
	starts, err := parseStartIndices(n, options.IndexVectorDim, "start_index_map", options.StartIndexMap)
	collapsedAxes, keptAxes, collapsedErr := partitionAxes("collapsed_slice_dims", options.CollapsedSliceDims, in.Rank())
	if err := cmp.Or(err, collapsedErr, checkSameType(in, n.Outputs[0]), checkSliceSizes(in, options.SliceSizes, collapsedAxes)); err != nil {
		return nil, err
	}
	shape := make(schema.Shape, len(starts.batchShape)+len(keptAxes))
	if err := checkAxisValues("offset_dims", options.OffsetDims, len(keptAxes), 0); err != nil {
		return nil, err
	}
	offsetAxes, batchAxes, err := partitionAxes("offset_dims", options.OffsetDims, len(shape))
	if err != nil {
		return nil, err
	}
	for i, axis := range offsetAxes {
		shape[axis] = int(options.SliceSizes[keptAxes[i]])
	}
	for i, axis := range batchAxes {
		shape[axis] = starts.batchShape[i]
	}
	if err := n.SetShape(0, shape); err != nil || shape.Elements() == 0 {
		return noOpEval, err
	}
	inputStrides, outputStrides := computeStrides(in.Shape), computeStrides(shape)
	sliceAxes, batchStrides := make([]strided.Axis, len(offsetAxes)), make([]int, len(batchAxes))
	for i, axis := range offsetAxes {
		sliceAxes[i] = strided.Axis{Count: shape[axis], DstStride: outputStrides[axis], SrcStride: inputStrides[keptAxes[i]]}
	}
	for i, axis := range batchAxes {
		batchStrides[i] = outputStrides[axis]
	}
	copier, sliceCount, elementBytes := newCopier(n, sliceAxes...), starts.batchShape.Elements(), in.Type.Size()
	return Parallel(sliceCount, 60+float64(n.Outputs[0].Bytes()/sliceCount)/copyBytesPerCycle, func(f *Frame, _, begin, end int) {
		for slice := begin; slice < end; slice++ {
			vectorOffset := computeStridedOffset(slice, starts.batchShape, starts.batchStrides)
			sourceOffset := 0
			for component, axis := range starts.operandAxes {
				maxStart := int64(in.Shape[axis]) - options.SliceSizes[axis]
				start := min(max(starts.readComponent(f, vectorOffset, component), 0), maxStart)
				sourceOffset += int(start) * inputStrides[axis]
			}
			copier.Run(f.Out[0], computeStridedOffset(slice, starts.batchShape, batchStrides)*elementBytes, f.In[0], sourceOffset*elementBytes)
		}
	}), nil
}
