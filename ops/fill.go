package ops

import (
	"math"

	"github.com/tflrun/tflrun/pal/simd/vector"
	"github.com/tflrun/tflrun/schema"
)

// Fill makes a tensor of one value.
var Fill = &Operator{
	Code: schema.OpFill, Inputs: 2, Outputs: 1, Types: Copyable | String, TypedInput: 1,
	Quantization: QuantizationRule{Scales: OutputTakesInputScale, Operands: []int{1}},
	Prepare:      prepareFill,
}

// ZerosLike makes a tensor of zero bytes in the shape of another.
var ZerosLike = &Operator{Code: schema.OpZerosLike, Inputs: 1, Outputs: 1, Types: Copyable, Prepare: prepareZerosLike}

// Range counts from a start up to, but not including, a limit.
var Range = &Operator{Code: schema.OpRange, Inputs: 3, Outputs: 1, Types: Float32 | Int32 | Int64, Prepare: prepareRange}

func prepareFill(n *Node) (Eval, error) {
	shape, err := n.readShape(0)
	if err != nil {
		return nil, err
	}
	return prepareFillFromInput(n, shape, 1)
}

// prepareFillFromInput gives the output its shape, and returns the Eval that fills it with the one value of an input.
func prepareFillFromInput(n *Node, shape schema.Shape, input int) (Eval, error) {
	if err := n.Inputs[input].checkSingleElement(); err != nil {
		return nil, err
	}
	if err := n.SetShape(0, shape); err != nil {
		return nil, err
	}
	return prepareCopies(n, copyRegion{input: input}.broadcastToOutput(n))
}

func prepareZerosLike(n *Node) (Eval, error) {
	return finishDataMovement(n, 0, n.Inputs[0].Shape, clearOutput)
}

func prepareRange(n *Node) (Eval, error) {
	if err := checkSameType(n.Outputs[0], n.Inputs...); err != nil {
		return nil, err
	}
	for _, t := range n.Inputs {
		if err := t.checkSingleElement(); err != nil {
			return nil, err
		}
	}
	if n.Inputs[0].Type == schema.Float32 {
		return prepareTypedRange(n, countFloatRange)
	}
	if n.Inputs[0].Type == schema.Int32 {
		return prepareTypedRange(n, countIntegerRange[int32])
	}
	return prepareTypedRange(n, countIntegerRange[int64])
}

func countFloatRange(start, limit, delta float32) float64 {
	return math.Ceil(math.Abs(float64((limit - start) / delta)))
}

func countIntegerRange[T int32 | int64](start, limit, delta T) float64 {
	distance, step := uint64(limit)-uint64(start), uint64(delta)
	if delta < 0 {
		distance, step = -distance, -step
	}
	return float64(distance/step + min(distance%step, 1))
}

func prepareTypedRange[T float32 | int32 | int64](n *Node, countElements func(start, limit, delta T) float64) (Eval, error) {
	var operands [3]T
	for i := range operands {
		data, err := n.Value(i)
		if err != nil {
			return nil, err
		}
		operands[i] = schema.View[T](data)[0]
	}
	start, limit, delta := operands[0], operands[1], operands[2]
	leads := delta > 0 && start <= limit || delta < 0 && start >= limit
	if !leads {
		return nil, schema.Invalidf("delta %v does not lead from start %v to limit %v", delta, start, limit)
	}
	size := countElements(start, limit, delta)
	if !(size <= math.MaxInt32) {
		return nil, schema.Invalidf("delta %v gives over 2^31 elements from start %v to limit %v", delta, start, limit)
	}
	kernels := vector.Select(n.ISA)
	return func(f *Frame) error {
		vector.FillRange(kernels, Out[T](f, 0), start, delta)
		return nil
	}, n.SetShape(0, schema.Shape{int(size)})
}
