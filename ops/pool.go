package ops

import (
	"cmp"

	"github.com/tflrun/tflrun/internal/window"
	"github.com/tflrun/tflrun/pal"
	"github.com/tflrun/tflrun/pal/simd/reduce"
	"github.com/tflrun/tflrun/pal/simd/rowwise"
	"github.com/tflrun/tflrun/schema"
)

// The pooling operators.
var (
	AveragePool2D = &Operator{
		Code: schema.OpAveragePool2D, Inputs: 1, Outputs: 1, Types: Float32 | Quantized, Prepare: prepareAveragePool,
		Quantization: QuantizationRule{Scales: OutputTakesInputScale},
	}
	MaxPool2D = &Operator{
		Code: schema.OpMaxPool2D, Inputs: 1, Outputs: 1, Types: Float32 | Quantized, Prepare: prepareMaxPool,
		Quantization: QuantizationRule{Scales: OutputTakesInputScale},
	}
	L2Pool2D = &Operator{Code: schema.OpL2Pool2D, Inputs: 1, Outputs: 1, Types: Float32, Prepare: prepareL2Pool}
)

// pooling holds the validated parameters of a pooling operator.
type pooling struct {
	y, x                       window.Axis
	channelCount, elementBytes int
	// bounds is the range of the fused activation, in quantized values for a quantized type.
	bounds pal.Interval
	// average is nil if the accumulators are the outputs.
	average rowwise.Averager
}

// newPooling checks the operands and sets the output's shape.
func newPooling(n *Node, delegable bool) (*pooling, error) {
	in := n.Inputs[0]
	out := n.Outputs[0]
	options := Options[schema.Pool2DOptions](n)
	if err := cmp.Or(in.CheckRank(4), checkSameType(in, out)); err != nil {
		return nil, err
	}
	y, errY := newWindowAxis(in.Shape[1], options.FilterH, options.StrideH, 1, options.Padding)
	x, errX := newWindowAxis(in.Shape[2], options.FilterW, options.StrideW, 1, options.Padding)
	activationRange, err := getActivationInterval(options.Activation)
	if err := cmp.Or(errY, errX, err); err != nil {
		return nil, err
	}
	if in.Type == schema.Float32 {
		activationRange = n.acceptClampFusion(activationRange)
	} else {
		rule, params := pal.ActivationTiesAway, pal.QuantizationParams{Scale: 1}
		if delegable && n.Numerics.Reduce.Delegated && in.Type.Size() == 1 && y.Stride <= y.KernelSize && x.Stride <= x.KernelSize {
			rule = pal.ActivationTiesEven
		}
		if options.Activation != schema.ActivationNone {
			if params, err = out.Coding(); err != nil {
				return nil, err
			}
		}
		bounds := rule.QuantizeRange(activationRange, out.Type, params.Scale, params.ZeroPoint)
		activationRange = pal.Interval{Min: float32(bounds.Min), Max: float32(bounds.Max)}
	}
	p := &pooling{y: y, x: x, channelCount: in.Shape[3], elementBytes: in.Type.Size(), bounds: activationRange}
	return p, n.SetShape(0, schema.Shape{in.Shape[0], y.OutputSize, x.OutputSize, p.channelCount})
}

// maxWindowSize returns the maximum number of inputs that one output reduces.
func (p *pooling) maxWindowSize() int {
	return min(p.y.KernelSize, p.y.InputSize) * min(p.x.KernelSize, p.x.InputSize)
}

// isGlobal reports whether there is one output pixel, whose window covers the entire feature map.
func (p *pooling) isGlobal() bool {
	_, height := p.y.Clip(0)
	_, width := p.x.Clip(0)
	return p.y.OutputSize == 1 && p.x.OutputSize == 1 && height == p.y.InputSize && width == p.x.InputSize
}

// prepareDirect returns the Eval of a pool whose reducers clamp and write the outputs, with no averaging pass.
func (p *pooling) prepareDirect(n *Node, op reduce.Op) (Eval, error) {
	eval, reducers, err := p.prepareSliding(n, op, n.Inputs[0].Type)
	for _, reducer := range reducers {
		reducer.SetBounds(float64(p.bounds.Min), float64(p.bounds.Max))
	}
	return eval, err
}

func prepareMaxPool(n *Node) (Eval, error) {
	p, err := newPooling(n, true)
	if err != nil {
		return nil, err
	}
	return p.prepareDirect(n, reduce.Max)
}

func prepareL2Pool(n *Node) (Eval, error) {
	p, err := newPooling(n, false)
	if err != nil {
		return nil, err
	}
	p.average = rowwise.Select(n.ISA).NewRMSAverager(p.bounds)
	eval, _, err := p.prepareSliding(n, reduce.SumSquares, schema.Float32)
	return eval, err
}

func prepareAveragePool(n *Node) (Eval, error) {
	p, err := newPooling(n, false)
	if err != nil {
		return nil, err
	}
	t := n.Inputs[0].Type
	accType := schema.Float32
	windowSize := p.maxWindowSize()
	isSliding := !p.isGlobal() || n.Inputs[0].Elements() == 0
	if t != schema.Float32 {
		accType = schema.Int32
		reportSumOverflow(n, windowSize)
	} else if isSliding {
		return p.prepareDirect(n, reduce.Mean)
	}
	if t == schema.Float32 || windowSize <= rowwise.MaxAverageCount(t) {
		p.average = rowwise.Select(n.ISA).NewAverager(t, p.bounds)
	} else {
		p.average = newScalarAverager(t, pal.Bounds{Min: int32(p.bounds.Min), Max: int32(p.bounds.Max)})
	}
	if isSliding {
		eval, _, err := p.prepareSliding(n, reduce.Sum, accType)
		return eval, err
	}
	finalize := func(dst, sums []byte, _ int) { p.average(dst, sums, windowSize) }
	return reduction{op: reduce.Sum, accType: accType, finalize: finalize}.newEval(n, []bool{false, true, true, false}), nil
}

// newScalarAverager returns an Averager for windows beyond rowwise.MaxAverageCount, where the division costs little relative
// to the sum.
func newScalarAverager(out schema.Type, bounds pal.Bounds) rowwise.Averager {
	store := selectIntegerStorer(out)
	return func(dst, sums []byte, count int) {
		for i, sum := range schema.View[int32](sums) {
			store(dst, i, int64(bounds.Apply(pal.DivideRoundAway(sum, int32(count)))))
		}
	}
}
