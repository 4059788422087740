package ops

import (
	"cmp"

	"github.com/tflrun/tflrun/pal/simd/strided"
	"github.com/tflrun/tflrun/schema"
)

// maxIntegerTileRowCount is the number of queries that amortizes packing the keys and the values, which each tile does.
const maxIntegerTileRowCount = 132

// prepareInteger prepares quantized attention. Each product is the BATCH_MATMUL of one tile, so it rounds as the operator
// does. Every key is computed, since a quantized mask does not guarantee a probability of zero.
func (k *attentionKernel) prepareInteger(n *Node, a *attention, queryRows stridedRows) (Eval, error) {
	if k.tiles.tileRowCount == 1 {
		return nil, schema.Unsupportedf("a tile of 1 row may round differently from the entire matrix")
	}
	keyProduct, keyErr := newIntegerProduct(n, a.scores, k.keys, k.tiles, 0)
	valueProduct, valueErr := newIntegerProduct(n, a.context, k.values, k.tiles, 1)
	if err := cmp.Or(keyErr, valueErr); err != nil {
		return nil, err
	}
	loadQueries, storeOutput := newTileCopier(n, queryRows, k.tiles, false), newTileCopier(n, k.output, k.tiles, true)
	// The buffer holds the queries of a tile, and later its output.
	buffer := n.ReserveWorkerScratch(multiplySizes(k.tiles.tileRowCount*queryRows.elementBytes, max(queryRows.columnCount, k.output.columnCount)))
	const macsPerCycle = 16
	cycles := float64(n.Traits.MACs)/macsPerCycle/float64(k.tiles.tileCount) + k.stepCycles
	run := Parallel(k.tiles.tileCount, cycles, func(f *Frame, worker, begin, end int) {
		tile, scores := f.WorkerScratch(buffer, worker), f.WorkerScratch(k.scores, worker)
		for index := begin; index < end; index++ {
			firstRow, rowCount := k.tiles.locateTile(index)
			loadQueries.copyTile(tile, queryRows.skipRows(f.In[queryInput], firstRow), rowCount)
			keyProduct.multiply(f, worker, scores, tile, firstRow)
			k.applySteps(f, worker, firstRow, rowCount, indexRange{0, k.keyCount})
			valueProduct.multiply(f, worker, tile, scores, firstRow)
			storeOutput.copyTile(k.output.skipRows(f.Out[0], firstRow), tile, rowCount)
		}
	})
	return func(f *Frame) error {
		if len(f.nested) != nestedFrameCount*len(f.PerWorkerScratch) {
			f.nested = make([]nestedFrame, nestedFrameCount*len(f.PerWorkerScratch))
		}
		invalidateMatrixCaches(f, keyProduct.caches)
		invalidateMatrixCaches(f, valueProduct.caches)
		return run(f)
	}, nil
}

// nestedFrameCount is the number of nested frames of each worker: one for each product.
const nestedFrameCount = 2

// nestedFrame is the Frame of a BATCH_MATMUL that runs within a Task, with the arrays that its slices refer to.
type nestedFrame struct {
	Frame
	in           [2][]byte
	out, scratch [1][]byte
}

// inlineRuntime runs each Job on the calling thread. It supports nothing else.
type inlineRuntime struct{ Runtime }

func (*inlineRuntime) Run(f *Frame, job *Job) error {
	job.Task(f, 0, 0, job.ItemCount)
	return nil
}

// integerProduct multiplies full tiles. A shorter tile has undefined extra rows.
type integerProduct struct {
	eval                  Eval
	runtime               inlineRuntime
	frameIndex            int
	lhsBytes, outputBytes int
	rhs                   rhsMatrices
	// transposer copies a right-hand matrix to transposed, with the depth last.
	transposer strided.Copier
	caches     workerArray[matrixCache]
	// All regions are per worker. The last two are the scratch memory of eval.
	transposed, sharedScratch, workerScratch Region
}

func newIntegerProduct(n *Node, m *MatMul, rhs rhsMatrices, tiles rowTiles, frameIndex int) (*integerProduct, error) {
	withShape := func(t *Tensor, shape ...int) *Tensor {
		reshaped := &Tensor{Tensor: t.Tensor}
		reshaped.Shape, reshaped.Data = shape, nil
		return reshaped
	}
	tile := &Node{
		Op:       &schema.Operator{Code: schema.OpBatchMatMul, Options: &schema.BatchMatMulOptions{AdjY: true}},
		Inputs:   []*Tensor{withShape(m.n.Inputs[0], tiles.tileRowCount, m.depth), withShape(m.n.Inputs[1], m.columnCount, m.depth)},
		Outputs:  []*Tensor{withShape(m.n.Outputs[0])},
		Numerics: n.Numerics, ISA: n.ISA, Store: n.Store, Threads: 1, Compiler: n.Compiler,
	}
	eval, err := prepareBatchMatMul(tile)
	if err == nil && tile.Traits.Convolution != nil {
		eval, err = tile.Traits.Convolution.Plan(tile, nil)
	}
	size := rhs.elementBytes
	return &integerProduct{
		eval: eval, frameIndex: frameIndex, lhsBytes: tile.Inputs[0].Bytes(), outputBytes: tile.Outputs[0].Bytes(), rhs: rhs,
		transposer: strided.Select(n.ISA).NewCopier(size, []strided.Axis{
			{Count: m.columnCount, DstStride: m.depth * size, SrcStride: rhs.columnStride},
			{Count: m.depth, DstStride: size, SrcStride: rhs.rowStride},
		}),
		caches:        newWorkerArray[matrixCache](n, 1),
		transposed:    n.ReserveWorkerScratch(tile.Inputs[1].Bytes()),
		sharedScratch: n.ReserveWorkerScratch(tile.Traits.ScratchBytes),
		workerScratch: n.ReserveWorkerScratch(tile.Traits.WorkerScratchBytes),
	}, err
}

// multiply sets dst to the product of lhs, the tile that starts at firstRow, and its right-hand matrix.
func (p *integerProduct) multiply(f *Frame, worker int, dst, lhs []byte, firstRow int) {
	transposed := f.WorkerScratch(p.transposed, worker)
	cache, group := &p.caches.get(f, worker)[0], firstRow/p.rhs.groupRowCount
	if cache.group != group {
		p.transposer.Run(transposed, 0, p.rhs.getMatrix(f, firstRow), 0)
		cache.group = group
	}
	nested := &f.nested[worker*nestedFrameCount+p.frameIndex]
	nested.in = [2][]byte{lhs[:p.lhsBytes], transposed}
	nested.out[0], nested.scratch[0] = dst[:p.outputBytes], f.WorkerScratch(p.workerScratch, worker)
	nested.Frame = Frame{
		In: nested.in[:], Out: nested.out[:], Runtime: &p.runtime,
		SharedScratch: f.WorkerScratch(p.sharedScratch, worker), PerWorkerScratch: nested.scratch[:],
	}
	_ = p.eval(&nested.Frame) // It fails only if its Runtime does.
}
