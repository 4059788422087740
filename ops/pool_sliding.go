package ops

import (
	"github.com/tflrun/tflrun/internal/window"
	"github.com/tflrun/tflrun/pal/simd/reduce"
	"github.com/tflrun/tflrun/pal/simd/strided"
	"github.com/tflrun/tflrun/schema"
)

// slidingPool slides a pooling window over a feature map. A work item is one output row.
type slidingPool struct {
	*pooling
	runs []poolRun
	// Short output rows whose windows have the same height are computed in tiles of tileRowCount rows, which saves calls.
	// firstClippedRow is the first output row whose windows extend into the bottom padding.
	tileRowCount, firstClippedRow int
	// rowReducer iterates over the outputs of a row, and tileReducer over the rows of a tile. denseReducer is tileReducer
	// with the layout of dense.
	rowReducer, tileReducer, denseReducer *reduce.Reducer
	accPixelBytes                         int
	// accumulators has the layout of an output tile, and dense that of an output tile for a horizontal stride of 1.
	accumulators, dense Region
}

// poolRun is a run of outputs along a row.
type poolRun struct {
	window.Run
	// These are set if the run is computed with a stride of 1. They copy every Stride-th pixel of a row and of a tile.
	subsampleRow, subsampleTile *strided.Copier
}

// prepareSliding returns the Eval of a pool, and the reducers that it uses.
func (p *pooling) prepareSliding(n *Node, op reduce.Op, accType schema.Type) (Eval, []*reduce.Reducer, error) {
	if n.Outputs[0].Elements() == 0 {
		return noOpEval, nil, nil
	}
	const runBytes = 48
	if err := n.Compiler.Reserve(runBytes * int64(min(p.x.OutputSize, p.x.KernelSize))); err != nil {
		return nil, nil, err
	}
	in, pixelBytes := n.Inputs[0], p.channelCount*p.elementBytes
	s := &slidingPool{
		pooling:         p,
		accPixelBytes:   p.channelCount * accType.Size(),
		firstClippedRow: (p.y.InputSize+p.y.Padding-p.y.KernelSize)/p.y.Stride + 1,
	}
	columnStride := min(p.x.Stride, p.x.InputSize)
	rowStrideBytes := min(p.y.Stride, p.y.InputSize) * p.x.InputSize * pixelBytes
	newReducer := func(dstStride, srcStride int) *reduce.Reducer {
		return reduce.Select(n.ISA).NewReducer(op, in.Type, accType, reduce.Strides{
			Dst: dstStride, Src: srcStride, Row: p.x.InputSize * pixelBytes, Tap: pixelBytes,
		})
	}
	s.rowReducer = newReducer(s.accPixelBytes, columnStride*pixelBytes)
	s.tileReducer = newReducer(p.x.OutputSize*s.accPixelBytes, rowStrideBytes)
	s.denseReducer = newReducer(p.x.InputSize*s.accPixelBytes, rowStrideBytes)
	// With very few channels it is faster to compute all positions in full vectors, and then subsample.
	const maxSubsampledStrideBytes = 32
	subsamples := columnStride > 1 && s.accPixelBytes <= maxSubsampledStrideBytes/columnStride
	s.tileRowCount = s.chooseTileRowCount(in.Bytes(), rowStrideBytes, subsamples)
	for _, run := range p.x.SplitRuns() {
		s.runs = append(s.runs, poolRun{Run: run})
		if subsamples && run.OutputCount > 1 {
			s.prepareSubsampling(n, &s.runs[len(s.runs)-1])
		}
	}
	if p.average != nil {
		s.accumulators = n.ReserveWorkerScratch(multiplySizes(s.tileRowCount*p.x.OutputSize, s.accPixelBytes))
	}
	n.Traits.OverlapDistance = new(s.computeOverlapDistance(in.Shape[0]) * pixelBytes)
	cycles := float64(p.x.OutputSize) * float64(p.maxWindowSize()+4) * float64(p.channelCount/16+1)
	return Parallel(in.Shape[0]*p.y.OutputSize, cycles, s.run), []*reduce.Reducer{s.rowReducer, s.tileReducer, s.denseReducer}, nil
}

// chooseTileRowCount keeps a tile in the L1 cache, and its scratch memory small relative to the input.
func (s *slidingPool) chooseTileRowCount(inputBytes, rowStrideBytes int, subsamples bool) int {
	const (
		tileBytes           = 8 << 10
		inputToScratchRatio = 8
		minScratchBytes     = 1 << 10
	)
	rowCount := tileBytes / rowStrideBytes
	if subsamples || s.average != nil {
		rowCount = min(rowCount, max(inputBytes/inputToScratchRatio, minScratchBytes)/s.accPixelBytes/s.x.InputSize)
	}
	return min(max(rowCount, 1), s.y.OutputSize)
}

// prepareSubsampling prepares the copies for the only run whose windows are not clipped.
func (s *slidingPool) prepareSubsampling(n *Node, run *poolRun) {
	pixelBytes := s.accPixelBytes
	row := strided.Axis{Count: run.OutputCount, DstStride: pixelBytes, SrcStride: s.x.Stride * pixelBytes}
	tile := strided.Axis{Count: s.tileRowCount, DstStride: s.x.OutputSize * pixelBytes, SrcStride: s.x.InputSize * pixelBytes}
	run.subsampleRow = new(strided.Select(n.ISA).NewCopier(pixelBytes, []strided.Axis{row}))
	run.subsampleTile = new(strided.Select(n.ISA).NewCopier(pixelBytes, []strided.Axis{tile, row}))
	s.dense = n.ReserveWorkerScratch(multiplySizes(s.tileRowCount*s.x.InputSize, pixelBytes))
}

// computeOverlapDistance returns Traits.OverlapDistance in pixels. The maximum is at the first or last row of the first or
// last feature map.
func (s *slidingPool) computeOverlapDistance(batchSize int) (distance int) {
	for _, batch := range []int{0, batchSize - 1} {
		for _, y := range []int{0, s.y.OutputSize - 1} {
			writeEnd := (batch*s.y.OutputSize + y + s.tileRowCount) * s.x.OutputSize
			readStart := (batch*s.y.InputSize + s.y.InputStart(y)) * s.x.InputSize
			distance = max(distance, writeEnd-readStart)
		}
	}
	return distance
}

func (s *slidingPool) run(f *Frame, worker, begin, end int) {
	pixelBytes := s.channelCount * s.elementBytes
	batch, y := begin/s.y.OutputSize, begin%s.y.OutputSize
	for item := begin; item < end; {
		firstInputRow, height := s.y.Clip(y)
		rowCount := 1
		if height == s.y.KernelSize {
			rowCount = min(s.tileRowCount, s.firstClippedRow-y, s.y.OutputSize-y, end-item)
		}
		src := f.In[0][(batch*s.y.InputSize+firstInputRow)*s.x.InputSize*pixelBytes:]
		dst := f.Out[0][item*s.x.OutputSize*pixelBytes:]
		acc := dst
		if s.average != nil {
			acc = f.WorkerScratch(s.accumulators, worker)
		}
		for i := range s.runs {
			run := &s.runs[i]
			s.reduceRun(acc[run.FirstOutput*s.accPixelBytes:], src[run.FirstInput*pixelBytes:],
				f.WorkerScratch(s.dense, worker), run, rowCount, height)
		}
		if s.average != nil {
			s.averageRows(dst, acc, rowCount, height)
		}
		item += rowCount
		y += rowCount
		if y == s.y.OutputSize {
			batch, y = batch+1, 0
		}
	}
}

// reduceRun reduces the windows of run, which have height rows, for rowCount output rows.
func (s *slidingPool) reduceRun(acc, src, dense []byte, run *poolRun, rowCount, height int) {
	accRowBytes := s.x.OutputSize * s.accPixelBytes
	srcRowBytes := s.y.Stride * s.x.InputSize * s.channelCount * s.elementBytes
	switch {
	case run.subsampleRow != nil:
		s.denseReducer.ReduceWindows(dense, src, rowCount, ((run.OutputCount-1)*s.x.Stride+1)*s.channelCount, height, run.TapCount)
		if rowCount == s.tileRowCount {
			run.subsampleTile.Run(acc, 0, dense, 0)
			return
		}
		for y := range rowCount {
			run.subsampleRow.Run(acc, y*accRowBytes, dense, y*s.x.InputSize*s.accPixelBytes)
		}
	case run.OutputCount == 1 || s.x.Stride == 1:
		s.tileReducer.ReduceWindows(acc, src, rowCount, run.OutputCount*s.channelCount, height, run.TapCount)
	default:
		for y := range rowCount {
			s.rowReducer.ReduceWindows(acc[y*accRowBytes:], src[y*srcRowBytes:], run.OutputCount, s.channelCount, height, run.TapCount)
		}
	}
}

// averageRows divides rowCount rows of accumulators by their window sizes.
func (s *slidingPool) averageRows(dst, accumulators []byte, rowCount, height int) {
	if len(s.runs) == 1 {
		s.average(dst, accumulators[:rowCount*s.x.OutputSize*s.accPixelBytes], height*s.runs[0].TapCount)
		return
	}
	for y := range rowCount {
		for i := range s.runs {
			run := &s.runs[i]
			pixel := y*s.x.OutputSize + run.FirstOutput
			s.average(dst[pixel*s.channelCount*s.elementBytes:],
				accumulators[pixel*s.accPixelBytes:][:run.OutputCount*s.accPixelBytes], height*run.TapCount)
		}
	}
}
