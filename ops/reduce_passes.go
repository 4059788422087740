package ops

import (
	"github.com/tflrun/tflrun/internal/intmath"
	"github.com/tflrun/tflrun/pal/simd/reduce"
	"github.com/tflrun/tflrun/schema"
)

// axisSplit views a tensor as [outer][count][inner].
type axisSplit struct {
	outer, count, inner int
}

// splitShape returns the axisSplit whose middle dimension merges the axes from firstAxis to lastAxis.
func splitShape(shape schema.Shape, firstAxis, lastAxis int) axisSplit {
	return axisSplit{
		outer: shape[:firstAxis].Elements(),
		count: shape[firstAxis : lastAxis+1].Elements(),
		inner: shape[lastAxis+1:].Elements(),
	}
}

const (
	// reductionChannelTile is the number of channels in one work item of a reduction.
	reductionChannelTile = 256
	// reductionBatchSize is the number of accumulators that are finalized at once. They fit in the L1 cache.
	reductionBatchSize = 4 * reductionChannelTile
)

// planReductionPasses merges adjacent reduced axes of a non-empty shape, and returns the passes that reduce them.
func planReductionPasses(shape schema.Shape, reduced []bool) []axisSplit {
	var passes []axisSplit
	elementCount, inner := shape.Elements(), 1
	for axis := len(shape) - 1; axis >= 0; {
		count := 1
		for ; axis >= 0 && (reduced[axis] || shape[axis] == 1); axis-- {
			count *= shape[axis]
		}
		if count > 1 {
			elementCount /= count
			passes = append(passes, axisSplit{elementCount / inner, count, inner}.splitForVectorWidth()...)
		} else if axis >= 0 {
			inner *= shape[axis]
			axis--
		}
	}
	if passes == nil {
		return []axisSplit{{1, 1, elementCount}}
	}
	return passes
}

// splitForVectorWidth splits a long reduction of few channels into two passes, so that the first fills its vectors.
func (s axisSplit) splitForVectorWidth() []axisSplit {
	const minChannelCount, minRowCount = 32, 16
	if s.inner > 1 && s.inner < minChannelCount {
		for groupSize := min(reductionChannelTile/s.inner, s.count/minRowCount); groupSize > 1; groupSize-- {
			if s.count%groupSize == 0 {
				return []axisSplit{{s.outer, s.count / groupSize, groupSize * s.inner}, {s.outer, groupSize, s.inner}}
			}
		}
	}
	return []axisSplit{s}
}

// splitForInt16Sums splits a sum of 8-bit values into two passes, so that the first, which does most of the work, fits in
// int16 accumulators. It returns nil if that would not pay off.
func (s axisSplit) splitForInt16Sums() (passes []axisSplit) {
	const (
		minElementCount = 8192
		minRowCount     = 16
		maxRowCount     = 128
	)
	// Rows of exactly one microkernel iteration are read sequentially, which is twice as fast from the L2 cache.
	const iterationBytes = 128
	for rowCount := min(s.count, maxRowCount); rowCount >= minRowCount && s.inner > 1 && s.count*s.inner >= minElementCount; rowCount-- {
		if s.count%rowCount != 0 {
			continue
		}
		secondPass := axisSplit{s.outer, s.count / rowCount, s.inner}
		width := secondPass.count * s.inner
		if iterationBytes%s.inner == 0 && width%iterationBytes == 0 {
			return []axisSplit{{s.outer * (width / iterationBytes), rowCount, iterationBytes}, secondPass}
		}
		if passes == nil {
			passes = []axisSplit{{s.outer, rowCount, width}, secondPass}
		}
	}
	return passes
}

// finalizer converts accumulators to outputs. firstOutput is the index of the first output in dst.
type finalizer func(dst, acc []byte, firstOutput int)

// reduction reduces input 0 to output 0.
type reduction struct {
	op      reduce.Op
	accType schema.Type
	// finalize is nil if the accumulators are the outputs.
	finalize finalizer
}

// newEval returns the Eval that reduces the axes for which reduced is true. The input must not be empty.
func (r reduction) newEval(n *Node, reduced []bool) Eval {
	splits := planReductionPasses(n.Inputs[0].Shape, reduced)
	if splits[0].count == 1 && r.finalize == nil && r.accType != schema.Float32 { // a float reduction can change a NaN or the sign of zero
		n.Traits.Views = []View{{}}
		return newInputCopyEval(n, 0)
	}
	inputType := getComparisonType(n.Inputs[0].Type)
	var source *Region
	accType := r.accType
	int16Passes := splits[0].splitForInt16Sums()
	if int16Passes != nil && r.op == reduce.Sum && inputType.Size() == 1 && accType.Size() >= 4 {
		splits = append(int16Passes, splits[1:]...)
		accType = schema.Int16
	}
	evals := make([]Eval, len(splits))
	for i, split := range splits {
		pass := &reductionPass{axisSplit: split, source: source, inBytes: inputType.Size(), accBytes: accType.Size(), outBytes: accType.Size()}
		strides := reduce.Strides{Dst: pass.inner * pass.accBytes, Src: pass.count * pass.inner * pass.inBytes, Tap: pass.inner * pass.inBytes}
		op := r.op
		if i == 0 && op == reduce.Sum && inputType == schema.Float32 {
			n.Traits.Fusions |= FuseSquareInput
			if n.Fusion.SquareInput {
				op = reduce.SumSquares
			}
		}
		pass.reducer = reduce.Select(n.ISA).NewReducer(op, inputType, accType, strides)
		switch {
		case i < len(splits)-1:
			pass.target = new(n.ReserveScratch(pass.outer * pass.inner * pass.accBytes))
		case r.finalize != nil:
			pass.finalize = r.finalize
			pass.outBytes = n.Outputs[0].Type.Size()
			pass.accumulators = n.ReserveWorkerScratch(min(pass.outer*pass.inner, reductionBatchSize) * pass.accBytes)
		}
		if len(splits) == 1 && pass.inner == 1 && pass.count > 1 {
			pass.declareRows(n)
		}
		pass.tileCount = intmath.DivideRoundUp(pass.inner, reductionChannelTile)
		evals[i] = Parallel(pass.outer*pass.tileCount, 8+float64(pass.count)*float64(min(pass.inner, reductionChannelTile))/16, pass.run)
		inputType = accType
		source = pass.target
		accType = r.accType
	}
	return sequenceEvals(evals...)
}

// reductionPass reduces one group of adjacent axes. A work item is a tile of channels at one outer index.
type reductionPass struct {
	axisSplit
	tileCount                   int
	reducer                     *reduce.Reducer
	inBytes, accBytes, outBytes int
	// source is nil for the operator's input, and target for its output.
	source, target *Region
	finalize       finalizer
	accumulators   Region
}

func (p *reductionPass) run(f *Frame, worker, begin, end int) {
	src, dst := f.In[0], f.Out[0]
	if p.source != nil {
		src = f.Scratch(*p.source)
	}
	if p.target != nil {
		dst = f.Scratch(*p.target)
	}
	for item := begin; item < end; {
		outer, channel := item/p.tileCount, item%p.tileCount*reductionChannelTile
		var itemCount int
		outputCount, channelCount := 1, p.inner
		if p.tileCount == 1 {
			itemCount = min(end-item, reductionBatchSize/p.inner)
			outputCount = itemCount
		} else {
			itemCount = min(end-item, p.tileCount-item%p.tileCount, reductionBatchSize/reductionChannelTile)
			channelCount = min(itemCount*reductionChannelTile, p.inner-channel)
		}
		values := src[(outer*p.count*p.inner+channel)*p.inBytes:]
		results := dst[(outer*p.inner+channel)*p.outBytes:]
		acc := results
		if p.finalize != nil {
			acc = f.WorkerScratch(p.accumulators, worker)[:outputCount*channelCount*p.accBytes]
		}
		if p.inner == 1 {
			p.reducer.ReduceRows(acc, values, outputCount, p.count)
		} else {
			p.reducer.ReduceWindows(acc, values, outputCount, channelCount, 1, p.count)
		}
		if p.finalize != nil {
			p.finalize(results, acc, outer*p.inner+channel)
		}
		item += itemCount
	}
}

// newScalarFinalizer returns the finalizer that applies formula to each int32 accumulator, for cases without a microkernel.
func newScalarFinalizer(outputType schema.Type, formula func(sum int32, output int) int32) finalizer {
	store := selectIntegerStorer(outputType)
	return func(dst, sums []byte, firstOutput int) {
		for i, sum := range schema.View[int32](sums) {
			store(dst, i, int64(formula(sum, firstOutput+i)))
		}
	}
}
