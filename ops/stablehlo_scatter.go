package ops

import (
	"cmp"
	"slices"

	"github.com/tflrun/tflrun/pal"
	"github.com/tflrun/tflrun/pal/simd/elementwise"
	"github.com/tflrun/tflrun/schema"
)

// StablehloScatter copies a tensor, and then replaces or combines windows of it with updates, in their row-major order.
var StablehloScatter = &Operator{
	Code: schema.OpStablehloScatter, Inputs: 3, Outputs: 1, Types: stablehloTypes,
	Notes:   "unquantized; the body is empty, or one sum, product, minimum or maximum; updates that are out of range are skipped",
	Prepare: prepareStablehloScatter,
}

// stablehloScatter is a prepared STABLEHLO_SCATTER. It processes the updates in runs: their last axis if that maps to the
// operand's last axis, and otherwise single elements.
type stablehloScatter struct {
	*startIndices
	operandShape schema.Shape
	// runShape is the shape of the updates, with 1 for the axis of a run.
	runShape schema.Shape
	// vectorStrides has an entry for each axis of the updates, which is 0 for a window axis.
	vectorStrides []int
	// windowAxes maps each axis of the updates to an axis of the operand, or to schema.Absent.
	windowAxes              []int
	runLength, elementBytes int
	// coordinates holds an int64 for each axis of the operand.
	coordinates Region
	// combine is nil if updates replace elements.
	combine *elementwise.Map
}

func prepareStablehloScatter(n *Node) (Eval, error) {
	options, in := Options[schema.StableHLOScatterOptions](n), n.Inputs[0]
	starts, err := parseStartIndices(n, options.IndexVectorDim, "scatter_dims_to_operand_dims", options.ScatterDimsToOperandDims)
	if err := cmp.Or(err, checkSameType(in, n.Inputs[2], n.Outputs[0]), n.SetShape(0, slices.Clone(in.Shape))); err != nil {
		return nil, err
	}
	s := &stablehloScatter{startIndices: starts, operandShape: in.Shape, elementBytes: in.Type.Size(), coordinates: n.ReserveScratch(8 * in.Rank())}
	if err := s.mapUpdateAxes(n.Inputs[2], options); err != nil {
		return nil, err
	}
	if body := n.Compiler.SubgraphSource(options.UpdateSubgraph); len(body.Operators) > 0 {
		operation, err := findBodyOperation(body)
		if err != nil {
			return nil, err
		}
		if s.combine = newCombiningMap(n, operation, in.Type); s.combine == nil {
			return nil, schema.Unsupportedf("the body's operator %v is not supported for type %v", body.Operators[0].Code, in.Type)
		}
	}
	runCount, canceler := s.runShape.Elements(), newLoopCanceler(100+float64(s.runLength))
	return func(f *Frame) error {
		copy(f.Out[0], f.In[0])
		for run := range runCount {
			if err := canceler.check(f, run); err != nil {
				return err
			}
			s.applyRun(f, run)
		}
		return nil
	}, nil
}

// mapUpdateAxes checks the shape of updates, and sets the fields that describe its axes.
func (s *stablehloScatter) mapUpdateAxes(updates *Tensor, options *schema.StableHLOScatterOptions) error {
	windowAxes, batchAxes, err := partitionAxes("update_window_dims", options.UpdateWindowDims, updates.Rank())
	_, operandAxes, insertedErr := partitionAxes("inserted_window_dims", options.InsertedWindowDims, len(s.operandShape))
	if err := cmp.Or(err, insertedErr); err != nil {
		return err
	}
	matchesBatch := func(axis, size int) bool { return updates.Shape[axis] == size }
	if len(windowAxes) != len(operandAxes) || !slices.EqualFunc(batchAxes, s.batchShape, matchesBatch) {
		return schema.Invalidf("tensor %q of shape %v with the window axes %v does not hold a window of rank %d for each of %v indices",
			updates.Name, updates.Shape, windowAxes, len(operandAxes), s.batchShape)
	}
	s.vectorStrides = make([]int, updates.Rank())
	s.windowAxes = slices.Repeat([]int{schema.Absent}, updates.Rank())
	for i, axis := range batchAxes {
		s.vectorStrides[axis] = s.batchStrides[i]
	}
	for i, axis := range windowAxes {
		s.windowAxes[axis] = operandAxes[i]
	}
	s.runShape, s.runLength = slices.Clone(updates.Shape), 1
	if last := updates.Rank() - 1; len(windowAxes) > 0 && s.windowAxes[last] == len(s.operandShape)-1 && updates.Shape[last] > 0 {
		s.runShape[last], s.runLength = 1, updates.Shape[last]
	}
	return nil
}

// applyRun applies the elements of a run that fall inside the operand.
func (s *stablehloScatter) applyRun(f *Frame, run int) {
	coordinates := schema.View[int64](f.Scratch(s.coordinates))
	clear(coordinates)
	vectorOffset, remainingIndex := 0, run
	for axis, size := range slices.Backward(s.runShape) {
		coordinate := remainingIndex % size
		remainingIndex /= size
		vectorOffset += coordinate * s.vectorStrides[axis]
		if s.windowAxes[axis] != schema.Absent {
			coordinates[s.windowAxes[axis]] = int64(coordinate)
		}
	}
	for component, axis := range s.operandAxes {
		coordinates[axis] += int64(pal.Saturate32(s.readComponent(f, vectorOffset, component)))
	}
	// offset locates the first element that is applied, and skippedCount counts the run's elements before it.
	var offset, skippedCount int64
	count := int64(1)
	for axis, start := range coordinates {
		extent := int64(1)
		if axis == len(coordinates)-1 {
			extent = int64(s.runLength)
		}
		size := int64(s.operandShape[axis])
		skippedCount = max(-start, 0)
		count = min(extent, size-start) - skippedCount
		if count <= 0 {
			return
		}
		offset = offset*size + start + skippedCount
	}
	dst := f.Out[0][int(offset)*s.elementBytes:][:int(count)*s.elementBytes]
	src := f.In[2][(run*s.runLength+int(skippedCount))*s.elementBytes:]
	if s.combine == nil {
		copy(dst, src)
	} else {
		s.combine.Apply(dst, dst, src)
	}
}
