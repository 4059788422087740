package ops

import (
	"cmp"
	"math"

	"github.com/tflrun/tflrun/pal"
	"github.com/tflrun/tflrun/pal/simd/elementwise"
	"github.com/tflrun/tflrun/pal/simd/reduce"
	"github.com/tflrun/tflrun/pal/simd/rowwise"
	"github.com/tflrun/tflrun/schema"
)

// The operators that divide by a norm along the last axis.
var (
	L2Normalization = &Operator{
		Code: schema.OpL2Normalization, Inputs: 1, Outputs: 1, Types: Float32 | Int8 | Uint8, Prepare: prepareL2Normalization,
	}
	LocalResponseNormalization = &Operator{
		Code: schema.OpLocalResponseNormalization, Inputs: 1, Outputs: 1, Types: Float32, Prepare: prepareLocalResponseNormalization,
	}
)

func prepareL2Normalization(n *Node) (Eval, error) {
	blocks, err := newRowBlocks(n)
	if err := cmp.Or(err, checkSameType(n.Inputs[0], n.Outputs[0])); err != nil {
		return nil, err
	}
	activation := Options[schema.L2NormOptions](n).Activation
	if activation != schema.ActivationNone {
		return nil, newActivationError(activation)
	}
	if n.Inputs[0].Type != schema.Float32 {
		return prepareQuantizedL2Normalization(n, blocks)
	}
	const minNorm = 1e-6
	if blocks.suitsChannelMajor(maxFloatChannelCount) {
		c := newChannelMajorBlocks(n, blocks)
		clampedSqrt := rowwise.Select(n.ISA).NewRMSAverager(pal.Interval{Min: minNorm, Max: pal.Unbounded().Max})
		sumSquares := c.newChannelReducer(n, reduce.SumSquares)
		divide := elementwise.Select(n.ISA).NewOperation(pal.Div, schema.Float32, pal.Unbounded())
		return c.newEval(n, func(b rowBlock) {
			norms := sumSquares.reduceBlock(b)
			clampedSqrt(norms, norms, 1)
			c.applyBroadcast(b, divide, norms)
		}), nil
	}
	sumSquares := blocks.newRowReducer(n, reduce.SumSquares, schema.Float32)
	affine := rowwise.Select(n.ISA).NewFloatAffineMap()
	sumBuffer := newWorkerArray[float32](n, blocks.blockRowCount)
	rowParamsBuffer := newWorkerArray[pal.RowAffine](n, blocks.blockRowCount)
	return blocks.newEval(n, 0.2, func(b rowBlock) {
		sums := sumBuffer.get(b.Frame, b.worker)
		rowParams := rowParamsBuffer.get(b.Frame, b.worker)[:b.rowCount]
		sumSquares.ReduceRows(schema.BytesOf(sums), b.src, b.rowCount, blocks.width)
		for row := range rowParams {
			rowParams[row] = pal.RowAffine{Factor: 1 / max(float32(math.Sqrt(float64(sums[row]))), minNorm)}
		}
		affine.Apply(b.dst, b.src, rowParams, blocks.width)
	}), nil
}

func prepareQuantizedL2Normalization(n *Node, blocks rowBlocks) (Eval, error) {
	in, out, err := getInputOutputParams(n)
	if err := cmp.Or(err, checkOutputQuantization(n, out, 0x1p-7, out.Bounds().Min+128)); err != nil {
		return nil, err
	}
	accType := chooseAccumulatorType(schema.Int16, blocks.width) // the square of an 8-bit value minus its zero point has 16 bits
	sumSquares := reduce.Select(n.ISA).NewReducer(reduce.SumSquares, schema.Int32, accType, reduce.Strides{Src: 4 * blocks.width})
	load := selectIntegerLoader(accType)
	widen := newWidener(n, in.Type, in.ZeroPoint)
	requantize := rowwise.Select(n.ISA).NewRequantizer(n.Numerics.Reduce.Rounding, out.Type, out.ZeroPoint)
	widenedBuffer := newWorkerArray[int32](n, blocks.blockRowCount*blocks.width)
	sumRegion := n.ReserveWorkerScratch(8 * blocks.blockRowCount)
	rowParamsBuffer := newWorkerArray[pal.RowMultiplier](n, blocks.blockRowCount)
	return blocks.newEval(n, 0.5, func(b rowBlock) {
		widened := widenedBuffer.get(b.Frame, b.worker)
		sums := b.WorkerScratch(sumRegion, b.worker)
		rowParams := rowParamsBuffer.get(b.Frame, b.worker)[:b.rowCount]
		widen(widened, b.src)
		sumSquares.ReduceRows(sums, schema.BytesOf(widened), b.rowCount, blocks.width)
		for row := range rowParams {
			rowParams[row] = pal.ComputeL2NormMultiplier(load(sums, row), in.Type == schema.Uint8)
		}
		requantize(b.dst, widened, rowParams, blocks.width)
	}), nil
}

func prepareLocalResponseNormalization(n *Node) (Eval, error) {
	blocks, err := newRowBlocks(n)
	if err := cmp.Or(err, checkSameType(n.Inputs[0], n.Outputs[0])); err != nil {
		return nil, err
	}
	options := Options[schema.LocalResponseNormalizationOptions](n)
	width := blocks.width
	if options.Radius < 0 {
		return nil, schema.Invalidf("the radius %d is negative", options.Radius)
	}
	// The window of TFLite's reference kernel excludes the channel at +radius.
	radius := min(options.Radius, width)
	tapCount, paddedWidth := 2*radius, width+2*radius
	if n.Numerics.Reduce.Optimized {
		tapCount++
	}
	sumSquares := reduce.Select(n.ISA).NewReducer(reduce.SumSquares, schema.Float32, schema.Float32,
		reduce.Strides{Dst: 4 * width, Src: 4 * paddedWidth, Tap: 4})
	affine := rowwise.Select(n.ISA).NewFloatAffineMap()
	base := []pal.RowAffine{{Factor: options.Alpha, Offset: options.Bias}}
	applyPower := newPowerFunc(n, -options.Beta, options.Bias > 0 && options.Alpha >= 0)
	multiply := elementwise.Select(n.ISA).NewOperation(pal.Mul, schema.Float32, pal.Unbounded())
	paddedRows := n.ReserveWorkerScratch(4 * blocks.blockRowCount * paddedWidth)
	return blocks.newEval(n, 2+float64(tapCount)/16, func(b rowBlock) {
		padded := b.WorkerScratch(paddedRows, b.worker)
		clear(padded)
		for row := range b.rowCount {
			copy(padded[4*(row*paddedWidth+radius):], b.src[4*row*width:][:4*width])
		}
		if tapCount == 0 {
			clear(b.dst)
		} else {
			sumSquares.ReduceWindows(b.dst, padded, b.rowCount, width, 1, tapCount)
		}
		affine.Apply(b.dst, b.dst, base, b.rowCount*width)
		applyPower(b.dst)
		multiply.Apply(b.dst, b.dst, b.src)
	}), nil
}

// newPowerFunc returns the function that raises float32 values to exponent, in place.
func newPowerFunc(n *Node, exponent float32, allPositive bool) func(values []byte) {
	if !allPositive {
		power := elementwise.NewUnaryMap(func(x float32) float32 { return float32(math.Pow(float64(x), float64(exponent))) })
		return func(values []byte) { power.Apply(values, values) }
	}
	logarithm := elementwise.Select(n.ISA).NewFunction(pal.FnLog, schema.Float32)
	exponential := elementwise.Select(n.ISA).NewFunction(pal.FnExp, schema.Float32)
	affine := rowwise.Select(n.ISA).NewFloatAffineMap()
	factor := []pal.RowAffine{{Factor: exponent}}
	return func(values []byte) {
		logarithm.Apply(values, values)
		affine.Apply(values, values, factor, len(values)/4)
		exponential.Apply(values, values)
	}
}
