package ops

import (
	"cmp"
	"fmt"
	"math"

	"github.com/tflrun/tflrun/internal/memory"
	"github.com/tflrun/tflrun/pal"
	"github.com/tflrun/tflrun/pal/simd/elementwise"
	"github.com/tflrun/tflrun/pal/simd/reduce"
	"github.com/tflrun/tflrun/pal/simd/rowwise"
	"github.com/tflrun/tflrun/pal/simd/softmax"
	"github.com/tflrun/tflrun/schema"
)

// The operators that turn the logits along the last axis into probabilities.
var (
	Softmax = &Operator{
		Code: schema.OpSoftmax, Inputs: 1, Outputs: 1, Types: Float32 | Float16 | Quantized, Prepare: prepareSoftmax,
		Notes: "8-bit input may have int16 output", Quantization: QuantizationRule{Scales: OutputZeroToOne},
	}
	LogSoftmax = &Operator{
		Code: schema.OpLogSoftmax, Inputs: 1, Outputs: 1, Types: Float32 | Int8 | Uint8, Prepare: prepareLogSoftmax,
	}
)

// checkOutputQuantization returns an error unless out has zeroPoint and, within 0.1%, scale.
func checkOutputQuantization(n *Node, out pal.QuantizationParams, scale float32, zeroPoint int32) error {
	if out.ZeroPoint != zeroPoint || math.Abs(float64(out.Scale/scale-1)) > 0.001 {
		return schema.Invalidf("output %q has the scale %g and zero point %d, expected %g and %d",
			n.Outputs[0].Name, out.Scale, out.ZeroPoint, scale, zeroPoint)
	}
	return nil
}

func prepareSoftmax(n *Node) (Eval, error) {
	blocks, err := newRowBlocks(n)
	if err == nil && (n.Inputs[0].Type.Size() != 1 || n.Outputs[0].Type != schema.Int16) {
		err = checkSameType(n.Inputs[0], n.Outputs[0])
	}
	if err != nil {
		return nil, err
	}
	beta := Options[schema.SoftmaxOptions](n).Beta
	switch n.Inputs[0].Type {
	case schema.Float32:
		if blocks.suitsChannelMajor(maxFloatChannelCount) {
			return prepareChannelMajorFloatSoftmax(n, newChannelMajorBlocks(n, blocks), beta), nil
		}
		return prepareFloatSoftmax(n, blocks, beta), nil
	case schema.Float16:
		return blocks.newEval(n, 1, newFloatSoftmax(n, blocks, beta).newFloat16Kernel(n)), nil
	}
	in, out, err := getInputOutputParams(n)
	switch {
	case err != nil:
		return nil, err
	case !(beta >= 0 && beta <= math.MaxFloat32):
		return nil, schema.Unsupportedf("beta is %g, but must be finite and not negative for quantized tensors", beta)
	case in.Type == schema.Int16:
		return prepareInt16Softmax(n, blocks, in.Scale, beta), checkOutputQuantization(n, out, 0x1p-15, 0)
	case out.Type == schema.Int8:
		err = checkOutputQuantization(n, out, 0x1p-8, math.MinInt8)
	}
	// Circle's quantizer gives a uint8 output the scale 1/255, which only the optimized kernel applies.
	needsOutputScale := n.Op.Circle && out.Type == schema.Uint8 && out.Scale != 0x1p-8
	newKernel := newFixedPointSoftmax
	usesTwoClassLUT := blocks.width == 2 && blocks.blockRowCount >= logitDifferenceCount && out.Type.Size() == 1
	if n.Numerics.Reduce.IntegerSoftmax && out.Type.Size() == 1 {
		newKernel = newUint16TableSoftmax
	} else if n.Numerics.Reduce.Optimized || needsOutputScale {
		newKernel = newOptimizedSoftmax
	} else if !usesTwoClassLUT && suitsChannelMajorSoftmax(n, blocks) {
		c := newChannelMajorBlocks(n, blocks)
		s := softmax.Select(n.ISA).NewSoftmax(in.Type, out.Type, c.width, c.channelStride, pal.NewFixedPointExpTable(in.Scale, beta))
		return c.newEval(n, func(b rowBlock) { s.Apply(b.dst, b.src, b.rowCount) }), err
	}
	if usesTwoClassLUT {
		return blocks.newEval(n, 1, newTwoClassLUT(n, newKernel(n, blocks, in, out, beta))), err
	}
	blocks.blockRowCount = max(blocks.blockRowCount, min(blocks.rowCount, interleavedRowCount))
	return blocks.newSoftmaxEval(n, 1, func(n *Node) func(rowBlock) { return newKernel(n, blocks, in, out, beta) }), err
}

// suitsChannelMajorSoftmax reports whether to transpose the rows for package softmax. That pays off only with vectors.
func suitsChannelMajorSoftmax(n *Node, blocks rowBlocks) bool {
	return n.ISA.VectorBytes > 0 && blocks.suitsChannelMajor(softmax.MaxChannelCount)
}

// newFixedPointSoftmax returns the reference 8-bit kernel. It maps [0, 1) to the full range of the output type, regardless
// of the output scale.
func newFixedPointSoftmax(n *Node, blocks rowBlocks, in, out pal.QuantizationParams, beta float32) func(rowBlock) {
	requantize := rowwise.Select(n.ISA).NewRequantizer(pal.RoundTwice, out.Type, out.Bounds().Min)
	bits := out.Type.Bits()
	lookup := newExponentialLookup(n, blocks, pal.NewFixedPointExpTable(in.Scale, beta))
	rowParamsBuffer := newWorkerArray[pal.RowMultiplier](n, blocks.blockRowCount)
	return func(b rowBlock) {
		block, rowParams := lookup.lookupBlock(b), rowParamsBuffer.get(b.Frame, b.worker)[:b.rowCount]
		for row := range rowParams {
			normalizedSum, exponent := pal.NormalizeSoftmaxSum(block.computeFixedPointSum(row), bits)
			block.sums[row] = normalizedSum
			rowParams[row] = pal.NewRowMultiplier(pal.QuantizedMultiplier{Mantissa: math.MaxInt32, Exponent: exponent}, 0)
		}
		lookup.kernels.ComputeReciprocals(block.sums[:b.rowCount])
		for row := range rowParams {
			rowParams[row].Mantissa = min(rowParams[row].Mantissa, block.sums[row]) // the mantissa is 0 if the shift discards every bit
		}
		requantize(b.dst, block.exponentials, rowParams, blocks.width)
	}
}

// logitDifferenceCount is the number of distinct differences between two 8-bit logits.
const logitDifferenceCount = 511

// newTwoClassLUT replaces an 8-bit kernel for two classes by a lookup table, indexed by the difference of the logits.
func newTwoClassLUT(n *Node, kernel func(rowBlock)) func(rowBlock) {
	signMask := byte(0)
	if n.Inputs[0].Type == schema.Int8 {
		signMask = 0x80
	}
	logits, lut := make([]byte, 0, 2*logitDifferenceCount), make([]byte, 2*logitDifferenceCount)
	for difference := -255; difference <= 255; difference++ {
		logits = append(logits, byte(max(difference, 0))^signMask, byte(max(-difference, 0))^signMask)
	}
	frame := &Frame{PerWorkerScratch: [][]byte{memory.Aligned(n.Traits.WorkerScratchBytes)}}
	kernel(rowBlock{Frame: frame, rowCount: logitDifferenceCount, dst: lut, src: logits})
	return func(b rowBlock) {
		for i := 0; i < 2*b.rowCount; i += 2 {
			*(*[2]byte)(b.dst[i:]) = [2]byte(lut[2*(255+int(b.src[i]^signMask)-int(b.src[i+1]^signMask)):])
		}
	}
}

func prepareLogSoftmax(n *Node) (Eval, error) {
	blocks, err := newRowBlocks(n)
	if err := cmp.Or(err, checkSameType(n.Inputs[0], n.Outputs[0])); err != nil {
		return nil, err
	}
	if n.Inputs[0].Type == schema.Float32 {
		return blocks.newEval(n, 0.5, newFloatSoftmax(n, blocks, 1).newLogSoftmaxKernel(n)), nil
	}
	in, out, err := getInputOutputParams(n)
	if err := cmp.Or(err, checkOutputQuantization(n, out, 0x1p-4, out.Bounds().Max)); err != nil {
		return nil, err
	}
	if n.Numerics.Reduce.Optimized {
		return prepareOptimizedLogSoftmax(n, blocks, in, out), nil
	}
	exponentials := pal.NewFixedPointExpTable(in.Scale, 1)
	logits := pal.NewFixedPointLogitTable(in.Scale)
	if suitsChannelMajorSoftmax(n, blocks) {
		c := newChannelMajorBlocks(n, blocks)
		s := softmax.Select(n.ISA).NewLogSoftmax(in.Type, c.width, c.channelStride, exponentials, logits)
		return c.newEval(n, func(b rowBlock) { s.Apply(b.dst, b.src, b.rowCount) }), nil
	}
	requantize := rowwise.Select(n.ISA).NewRequantizer(pal.RoundTwice, out.Type, out.ZeroPoint)
	lookup := newExponentialLookup(n, blocks, exponentials)
	rowParamsBuffer := newWorkerArray[pal.RowMultiplier](n, blocks.blockRowCount)
	return blocks.newEval(n, 1.5, func(b rowBlock) {
		block, rowParams := lookup.lookupBlock(b), rowParamsBuffer.get(b.Frame, b.worker)[:b.rowCount]
		for row := range rowParams {
			rowParams[row] = pal.ComputeLogSoftmaxMultiplier(block.computeFixedPointSum(row))
		}
		lookup.kernels.LookupExponentials(block.exponentials, block.sums, b.src, block.maxima, blocks.width, logits)
		requantize(b.dst, block.exponentials, rowParams, blocks.width)
	}), nil
}

// exponentialLookup looks up the exponential of each 8-bit logit, relative to the maximum of its row.
type exponentialLookup struct {
	kernels            *rowwise.Kernels
	width              int
	table              *pal.SoftmaxTable
	maxReducer         *reduce.Reducer
	maxima             Region
	exponentials, sums workerArray[int32]
}

func newExponentialLookup(n *Node, blocks rowBlocks, table *pal.SoftmaxTable) *exponentialLookup {
	return &exponentialLookup{
		kernels:      rowwise.Select(n.ISA),
		width:        blocks.width,
		table:        table,
		maxReducer:   blocks.newRowReducer(n, reduce.Max, n.Inputs[0].Type),
		maxima:       n.ReserveWorkerScratch(blocks.blockRowCount),
		exponentials: newWorkerArray[int32](n, blocks.blockRowCount*blocks.width),
		sums:         newWorkerArray[int32](n, blocks.blockRowCount),
	}
}

// exponentialRows holds the results of an exponentialLookup for one block.
type exponentialRows struct {
	width              int
	maxima             []byte
	exponentials, sums []int32
}

func (e *exponentialLookup) lookupBlock(b rowBlock) exponentialRows {
	rows := exponentialRows{
		width:        e.width,
		maxima:       b.WorkerScratch(e.maxima, b.worker)[:b.rowCount],
		exponentials: e.exponentials.get(b.Frame, b.worker),
		sums:         e.sums.get(b.Frame, b.worker),
	}
	e.maxReducer.ReduceRows(rows.maxima, b.src, b.rowCount, e.width)
	e.kernels.LookupExponentials(rows.exponentials, rows.sums, b.src, rows.maxima, e.width, e.table)
	return rows
}

func (e *exponentialRows) computeFixedPointSum(row int) (sum int64) {
	if e.width <= pal.MaxSoftmaxDepth {
		return int64(e.sums[row])
	}
	for _, exponential := range e.exponentials[row*e.width:][:e.width] {
		sum += int64(pal.RescaleExponential(exponential))
	}
	return sum
}

// interleavedRowCount is the number of sequential sums that hides the latency of an addition.
const interleavedRowCount = 4

// computeFloatSums returns the sum of each row, in the memory of e.sums. It adds sequentially, because the quantized outputs
// depend on the rounding of the sum.
func (e *exponentialRows) computeFloatSums() []float32 {
	exponentials := schema.View[float32](schema.BytesOf(e.exponentials))
	sums := schema.View[float32](schema.BytesOf(e.sums))[:len(e.maxima)]
	getRow := func(row int) []float32 { return exponentials[min(row, len(sums)-1)*e.width:][:e.width] }
	for row := 0; row < len(sums); row += interleavedRowCount {
		row0, row1, row2, row3 := getRow(row), getRow(row+1), getRow(row+2), getRow(row+3)
		row1, row2, row3 = row1[:len(row0)], row2[:len(row0)], row3[:len(row0)] // eliminates the bounds checks
		var sum0, sum1, sum2, sum3 float32
		for i := range row0 {
			sum0, sum1, sum2, sum3 = sum0+row0[i], sum1+row1[i], sum2+row2[i], sum3+row3[i]
		}
		copy(sums[row:], []float32{sum0, sum1, sum2, sum3})
	}
	return sums
}

// newOptimizedSoftmax returns the 8-bit kernel of TFLite's optimized SOFTMAX, which computes in float32.
func newOptimizedSoftmax(n *Node, blocks rowBlocks, in, out pal.QuantizationParams, beta float32) func(rowBlock) {
	roundingMode, zeroPoint := pal.TiesAway, out.ZeroPoint
	if out.Type == schema.Uint8 {
		roundingMode, zeroPoint = pal.TiesPlusHalf, 0
	}
	affine := rowwise.Select(n.ISA).NewQuantizingAffineMap(schema.Float32, out.Type, pal.MulAddSeparate, roundingMode, zeroPoint)
	lookup := newExponentialLookup(n, blocks, pal.NewFloatExpTable(in.Scale, beta))
	rowParamsBuffer := newWorkerArray[pal.RowAffine](n, blocks.blockRowCount)
	return func(b rowBlock) {
		block, rowParams := lookup.lookupBlock(b), rowParamsBuffer.get(b.Frame, b.worker)[:b.rowCount]
		for row, sum := range block.computeFloatSums() {
			rowParams[row] = pal.ComputeFloatSoftmaxAffine(sum, out.Scale)
		}
		affine.Apply(b.dst, schema.BytesOf(block.exponentials), rowParams, blocks.width)
	}
}

// newUint16TableSoftmax returns the 8-bit kernel of TFLite's optimized SOFTMAX on ARM64, which adds integer exponentials.
func newUint16TableSoftmax(n *Node, blocks rowBlocks, in, out pal.QuantizationParams, beta float32) func(rowBlock) {
	requantize := rowwise.Select(n.ISA).NewRequantizer(pal.RoundTwice, out.Type, out.ZeroPoint)
	lookup := newExponentialLookup(n, blocks, pal.NewUint16ExpTable(in.Scale, beta))
	accType := schema.Int32
	if blocks.width > math.MaxInt32/math.MaxUint16 {
		accType = schema.Int64
	}
	sumReducer := reduce.Select(n.ISA).NewReducer(reduce.Sum, schema.Int32, accType, reduce.Strides{Src: 4 * blocks.width})
	load := selectIntegerLoader(accType)
	sumRegion := n.ReserveWorkerScratch(accType.Bytes(blocks.blockRowCount))
	rowParamsBuffer := newWorkerArray[pal.RowMultiplier](n, blocks.blockRowCount)
	return func(b rowBlock) {
		block, rowParams := lookup.lookupBlock(b), rowParamsBuffer.get(b.Frame, b.worker)[:b.rowCount]
		sums := b.WorkerScratch(sumRegion, b.worker)
		sumReducer.ReduceRows(sums, schema.BytesOf(block.exponentials), b.rowCount, blocks.width)
		for row := range rowParams {
			rowParams[row] = pal.ComputeUint16SoftmaxMultiplier(load(sums, row), out.Scale)
		}
		requantize(b.dst, block.exponentials, rowParams, blocks.width)
	}
}

// prepareOptimizedLogSoftmax prepares TFLite's optimized 8-bit LOG_SOFTMAX, which computes in float32.
func prepareOptimizedLogSoftmax(n *Node, blocks rowBlocks, in, out pal.QuantizationParams) Eval {
	rules := n.Numerics.Reduce
	affine := rowwise.Select(n.ISA).NewQuantizingAffineMap(schema.Int32, out.Type, rules.MulAdd, pal.TiesEven, out.ZeroPoint)
	widen, load := newWidener(n, in.Type, 0), selectIntegerLoader(in.Type)
	lookup := newExponentialLookup(n, blocks, pal.NewFloatExpTable(in.Scale, 1))
	rowParamsBuffer := newWorkerArray[pal.RowAffine](n, blocks.blockRowCount)
	return blocks.newEval(n, 2, func(b rowBlock) {
		block, rowParams := lookup.lookupBlock(b), rowParamsBuffer.get(b.Frame, b.worker)[:b.rowCount]
		for row, sum := range block.computeFloatSums() {
			rowParams[row] = rules.ComputeFloatLogSoftmaxAffine(sum, int32(load(block.maxima, row)), in.Scale, out.Scale)
		}
		widen(block.exponentials, b.src)
		affine.Apply(b.dst, schema.BytesOf(block.exponentials), rowParams, blocks.width)
	})
}

func prepareInt16Softmax(n *Node, blocks rowBlocks, inputScale, beta float32) Eval {
	params := n.Numerics.Reduce.NewSoftmax16(inputScale, beta)
	if maxDifference := params.MaxLogitDifference(); maxDifference < math.MaxUint16 {
		n.Traits.Overflow = fmt.Sprintf("with the input scale %g and beta %g, a logit more than %d LSB below its row's maximum overflows 32 bits and can get a large probability",
			inputScale, beta, maxDifference)
	}
	return blocks.newSoftmaxEval(n, 1.5, func(n *Node) func(rowBlock) { return newInt16Softmax(n, blocks, params) })
}

func newInt16Softmax(n *Node, blocks rowBlocks, params pal.Softmax16) func(rowBlock) {
	width := blocks.width
	accType := chooseAccumulatorType(schema.Int16, blocks.width)
	maxReducer := blocks.newRowReducer(n, reduce.Max, schema.Int16)
	widen := newWidener(n, schema.Int16, 0)
	sumReducer := reduce.Select(n.ISA).NewReducer(reduce.Sum, schema.Int16, accType, reduce.Strides{Src: 2 * width})
	load := selectIntegerLoader(accType)
	requantizeLogits := rowwise.Select(n.ISA).NewRequantizer(params.SelectLogitRounding(), schema.Int16, pal.Softmax16MaxInput)
	requantizeOutputs := rowwise.Select(n.ISA).NewRequantizer(pal.RoundTwice, schema.Int16, 0)
	exponentiate := elementwise.Select(n.ISA).NewInt16Lookup(params.Exponentials)
	resultRegion := n.ReserveWorkerScratch(8 * blocks.blockRowCount)
	widenedBuffer := newWorkerArray[int32](n, blocks.blockRowCount*width)
	rowParamsBuffer := newWorkerArray[pal.RowMultiplier](n, blocks.blockRowCount)
	return func(b rowBlock) {
		results := b.WorkerScratch(resultRegion, b.worker)
		widened := widenedBuffer.get(b.Frame, b.worker)
		rowParams := rowParamsBuffer.get(b.Frame, b.worker)[:b.rowCount]
		maxReducer.ReduceRows(results, b.src, b.rowCount, width)
		maxLogits := schema.View[int16](results)[:b.rowCount]
		if params.NeedsWraparound() {
			scaled, logits := schema.View[int16](b.dst), schema.View[int16](b.src)
			for row, maxLogit := range maxLogits {
				for i := row * width; i < (row+1)*width; i++ {
					scaled[i] = params.ScaleLogit(int32(logits[i]) - int32(maxLogit))
				}
			}
		} else {
			for row, maxLogit := range maxLogits {
				rowParams[row] = params.ComputeLogitMultiplier(int32(maxLogit))
			}
			widen(widened, b.src)
			requantizeLogits(b.dst, widened, rowParams, width)
		}
		exponentiate.Apply(b.dst, b.dst)
		sumReducer.ReduceRows(results, b.dst, b.rowCount, width)
		for row := range rowParams {
			rowParams[row] = params.ComputeOutputMultiplier(load(results, row))
		}
		widen(widened, b.dst)
		requantizeOutputs(b.dst, widened, rowParams, width)
	}
}
