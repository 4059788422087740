package ops

import (
	"fmt"
	"math"
	"slices"

	"github.com/tflrun/tflrun/pal"
	"github.com/tflrun/tflrun/pal/simd/reduce"
	"github.com/tflrun/tflrun/pal/simd/rowwise"
	"github.com/tflrun/tflrun/pal/simd/strided"
	"github.com/tflrun/tflrun/schema"
)

const reducedTypes = Float32 | Quantized | Int32 | Int64

// The operators that reduce any set of axes.
var (
	Mean = &Operator{
		Code: schema.OpMean, Inputs: 2, Outputs: 1, Types: reducedTypes | Float16, Prepare: prepareMean,
		Quantization: QuantizationRule{Scales: FreeScales, Operands: []int{0}},
	}
	Sum = &Operator{
		Code: schema.OpSum, Inputs: 2, Outputs: 1, Types: reducedTypes | Float16, Prepare: prepareReduceSum,
		Quantization: QuantizationRule{Scales: WideOutputTakesInputScale, Operands: []int{0}},
	}
	ReduceProd = &Operator{Code: schema.OpReduceProd, Inputs: 2, Outputs: 1, Types: reducedTypes, Prepare: prepareReduceProd}
	ReduceMax  = &Operator{
		Code: schema.OpReduceMax, Inputs: 2, Outputs: 1, Types: reducedTypes | Float16 | Bool, Prepare: prepareReduceMax,
		Quantization: QuantizationRule{Scales: OutputTakesInputScale, Operands: []int{0}},
	}
	ReduceMin = &Operator{
		Code: schema.OpReduceMin, Inputs: 2, Outputs: 1, Types: reducedTypes | Float16 | Bool, Prepare: prepareReduceMin,
		Quantization: QuantizationRule{Scales: OutputTakesInputScale, Operands: []int{0}},
	}
	ReduceAny = &Operator{Code: schema.OpReduceAny, Inputs: 2, Outputs: 1, Types: Bool, Prepare: prepareReduceMax}
	ReduceAll = &Operator{Code: schema.OpReduceAll, Inputs: 2, Outputs: 1, Types: Bool, Prepare: prepareReduceMin}
)

// reduceNode is a node that reduces the axes that its second input lists.
type reduceNode struct {
	*Node
	in, out *Tensor
	reduced []bool
	// count is the number of inputs that each output reduces.
	count int
}

// newReduceNode checks the operands and sets the output's shape.
func newReduceNode(n *Node) (*reduceNode, error) {
	r := &reduceNode{Node: n, in: n.Inputs[0], out: n.Outputs[0], count: 1}
	if err := checkSameType(r.in, r.out); err != nil {
		return nil, err
	}
	axes, err := n.Ints(1)
	if err != nil {
		return nil, err
	}
	r.reduced = make([]bool, r.in.Rank())
	for _, axis := range axes {
		if r.in.Rank() == 0 {
			break // converters emit arbitrary axes for a scalar
		}
		if axis, err = r.in.Axis(axis); err != nil {
			return nil, err
		}
		r.reduced[axis] = true
	}
	shape := schema.Shape{}
	for axis, size := range r.in.Shape {
		if !r.reduced[axis] {
			shape = append(shape, size)
			continue
		}
		r.count *= size
		if Options[schema.ReducerOptions](n).KeepDims {
			shape = append(shape, 1)
		}
	}
	return r, n.SetShape(0, shape)
}

func (r *reduceNode) isEmpty() bool { return r.in.Elements() == 0 }

// newEmptyInputEval returns the Eval for an input without elements. It fills the output with floatValue or intValue,
// depending on its type.
func (r *reduceNode) newEmptyInputEval(floatValue float32, intValue int64) Eval {
	value := schema.BytesOf([]int64{intValue})
	if r.out.Type == schema.Float32 {
		value = schema.BytesOf([]float32{floatValue})
	}
	size := r.out.Type.Size()
	fill := strided.Select(r.ISA).NewCopier(size, []strided.Axis{{Count: r.out.Elements(), DstStride: size}})
	return func(f *Frame) error {
		fill.Run(f.Out[0], 0, value, 0)
		return nil
	}
}

// newUnquantizedEval returns the Eval that accumulates in the input type.
func (r *reduceNode) newUnquantizedEval(op reduce.Op) Eval {
	return reduction{op: op, accType: r.in.Type}.newEval(r.Node, r.reduced)
}

func prepareMean(n *Node) (Eval, error) {
	if n.hasFloat16Output() {
		return prepareInFloat32(n, prepareMean)
	}
	r, err := newReduceNode(n)
	switch {
	case err != nil:
		return nil, err
	case r.isEmpty():
		return r.newEmptyInputEval(float32(math.NaN()), int64(r.out.ZeroPoint())), nil
	case Quantized.Has(r.in.Type):
		return r.prepareQuantizedSum(true)
	case r.in.Type == schema.Float32:
		average := rowwise.Select(n.ISA).NewAverager(schema.Float32, pal.Unbounded())
		finalize := func(dst, sums []byte, _ int) { average(dst, sums, r.count) }
		return reduction{op: reduce.Sum, accType: schema.Float32, finalize: finalize}.newEval(n, r.reduced), nil
	}
	if r.count == 1 {
		return r.newUnquantizedEval(reduce.Sum), nil
	}
	finalize := newTruncatingMeanFinalizer[int32](r.count)
	if r.out.Type == schema.Int64 {
		finalize = newTruncatingMeanFinalizer[int64](r.count)
	}
	return reduction{op: reduce.Sum, accType: schema.Int64, finalize: finalize}.newEval(n, r.reduced), nil
}

func newTruncatingMeanFinalizer[T int32 | int64](count int) finalizer {
	return func(dst, sums []byte, _ int) {
		means := schema.View[T](dst)
		for i, sum := range schema.View[int64](sums) {
			means[i] = T(sum / int64(count))
		}
	}
}

func prepareReduceSum(n *Node) (Eval, error) {
	if n.hasFloat16Output() {
		return prepareInFloat32(n, prepareReduceSum)
	}
	r, err := newReduceNode(n)
	switch {
	case err != nil:
		return nil, err
	case r.isEmpty():
		return r.newEmptyInputEval(0, int64(r.out.ZeroPoint())), nil
	case r.in.isQuantized():
		return r.prepareQuantizedSum(false)
	}
	return r.newUnquantizedEval(reduce.Sum), nil
}

// chooseAccumulatorType returns the type that holds any sum of count values of the quantized type t.
func chooseAccumulatorType(t schema.Type, count int) schema.Type {
	if count < 1<<(31-t.Bits()) {
		return schema.Int32
	}
	return schema.Int64
}

// reportSumOverflow sets the Overflow trait of n if a sum of count values of its first input can exceed 32 bits.
func reportSumOverflow(n *Node, count int) {
	if inputType := n.Inputs[0].Type; count >= 1<<(32-inputType.Bits()) {
		n.Traits.Overflow = fmt.Sprintf("a sum of %d %v values can exceed 32 bits", count, inputType)
	}
}

func (r *reduceNode) prepareQuantizedSum(isMean bool) (Eval, error) {
	in, out, err := getInputOutputParams(r.Node)
	if err != nil {
		return nil, err
	}
	axes := r.Inputs[1]
	params := r.Numerics.Reduce.NewReduceSumParams(pal.ReduceSumOp{
		Input: in, Output: out, Count: r.count, IsMean: isMean,
		Delegable: axes.isStatic() && axes.Rank() <= 1 && slices.Contains(r.reduced, true) && axes.Elements() <= maxDelegatedRank,
		Spatial:   r.out.Rank() == 4 && slices.Equal(r.reduced, []bool{false, true, true, false}),
	})
	reportSumOverflow(r.Node, r.count)
	sumReduction := reduction{op: reduce.Sum, accType: schema.Int32}
	switch {
	case params.InFloat:
		affine := rowwise.Select(r.ISA).NewQuantizingAffineMap(schema.Int32, out.Type, params.MulAdd, params.Ties, params.ZeroPoint)
		rowParams := []pal.RowAffine{params.Affine}
		sumReduction.finalize = func(dst, sums []byte, _ int) { affine.Apply(dst, sums, rowParams, len(sums)/4) }
	case !params.VectorTiesUp && r.count <= 1<<30>>(in.Type.Bits()+params.LeftShift()):
		requantize := rowwise.Select(r.ISA).NewRequantizer(params.Rounding, out.Type, params.ZeroPoint)
		rowParams := []pal.RowMultiplier{pal.NewRowMultiplier(params.QuantizedMultiplier, params.Bias)}
		sumReduction.finalize = func(dst, sums []byte, _ int) { requantize(dst, schema.View[int32](sums), rowParams, len(sums)/4) }
	default:
		channelCount := r.out.Shape[max(r.out.Rank()-1, 0):].Elements()
		sumReduction.finalize = newScalarFinalizer(out.Type, func(sum int32, output int) int32 {
			return params.Apply(sum, output%channelCount < channelCount-channelCount%pal.MeanVectorChannelCount)
		})
	}
	return sumReduction.newEval(r.Node, r.reduced), nil
}

func prepareReduceMax(n *Node) (Eval, error) { return prepareReduceMinMax(n, reduce.Max) }
func prepareReduceMin(n *Node) (Eval, error) { return prepareReduceMinMax(n, reduce.Min) }

// getComparisonType returns the type whose microkernels compare elements of type t.
func getComparisonType(t schema.Type) schema.Type {
	if t == schema.Bool {
		return schema.Uint8
	}
	return t
}

func prepareReduceMinMax(n *Node, op reduce.Op) (Eval, error) {
	if n.hasFloat16Output() {
		return prepareInFloat32(n, func(wide *Node) (Eval, error) { return prepareReduceMinMax(wide, op) })
	}
	r, err := newReduceNode(n)
	if err != nil {
		return nil, err
	}
	if r.in.isQuantized() && !hasSameQuantization(r.in, r.out) {
		return nil, schema.Invalidf("tensors %q and %q must have the same scale and zero point", r.in.Name, r.out.Name)
	}
	if !r.isEmpty() {
		return reduction{op: op, accType: getComparisonType(r.in.Type)}.newEval(n, r.reduced), nil
	}
	typeMin, typeMax, _ := r.in.Type.Range()
	if op == reduce.Max {
		return r.newEmptyInputEval(-math.MaxFloat32, typeMin), nil
	}
	return r.newEmptyInputEval(math.MaxFloat32, max(typeMax, 1)), nil
}

func prepareReduceProd(n *Node) (Eval, error) {
	r, err := newReduceNode(n)
	switch {
	case err != nil:
		return nil, err
	case r.in.isQuantized():
		return r.prepareQuantizedProduct()
	case r.isEmpty():
		return r.newEmptyInputEval(1, 1), nil
	}
	return r.newUnquantizedEval(reduce.Product), nil
}
