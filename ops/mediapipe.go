package ops

import (
	"cmp"
	"encoding/binary"
	"slices"

	"github.com/tflrun/tflrun/internal/window"
	"github.com/tflrun/tflrun/pal/simd/argmaxpool"
	"github.com/tflrun/tflrun/pal/simd/strided"
	"github.com/tflrun/tflrun/schema"
)

// The custom operators of MediaPipe's segmentation models, as XNNPACK runs them. The two pools exchange a tensor of indices:
// although its declared type is float32, each element is a uint32 column-major index into a window.
var (
	Convolution2DTransposeBias = &Operator{
		Code: schema.OpCustom, CustomName: "Convolution2DTransposeBias", Inputs: 3, Outputs: 1, Types: Float32,
		Prepare: prepareTransposeBias,
	}
	MaxPoolingWithArgmax2D = &Operator{
		Code: schema.OpCustom, CustomName: "MaxPoolingWithArgmax2D", Inputs: 1, Outputs: 2, Types: Float32,
		Prepare: prepareArgmaxPool, Notes: "the stride equals the window",
	}
	MaxUnpooling2D = &Operator{
		Code: schema.OpCustom, CustomName: "MaxUnpooling2D", Inputs: 2, Outputs: 1, Types: Float32,
		Prepare: prepareUnpool, Notes: "the stride equals the window",
	}
)

// readMediaPipeOptions reads custom options that are a C struct of 32-bit fields: a padding, then those given.
func readMediaPipeOptions(n *Node, fields ...*int) (schema.Padding, error) {
	data := n.Op.CustomOptions
	need := 4 + 4*len(fields)
	if len(data) < need {
		return 0, schema.Invalidf("the options have %d bytes, but need %d", len(data), need)
	}
	for i, field := range fields {
		*field = int(int32(binary.LittleEndian.Uint32(data[4+4*i:])))
	}
	padding := binary.LittleEndian.Uint32(data)
	switch padding {
	case 1:
		return schema.PaddingSame, nil
	case 2:
		return schema.PaddingValid, nil
	default:
		return 0, schema.Invalidf("the padding %d is unknown", padding)
	}
}

func prepareTransposeBias(n *Node) (Eval, error) {
	in, weights := n.Inputs[0], n.Inputs[weightsInput]
	var strides [2]int
	padding, err := readMediaPipeOptions(n, &strides[1], &strides[0])
	if err := cmp.Or(err, in.CheckRank(4), weights.CheckRank(4), weights.WantType(Float32)); err != nil {
		return nil, err
	}
	l := newLinear(n, 0, biasInput, 0, schema.ActivationNone)
	shape, declared := []int{in.Shape[0], 0, 0, l.outputChannelCount()}, n.Outputs[0].Shape
	for axis := 1; axis <= 2; axis++ {
		size, taps, stride := in.Shape[axis], weights.Shape[axis], strides[axis-1]
		if shape[axis], err = computeUpsampledSize(size, taps, stride, padding); err != nil {
			return nil, err
		}
		// Several sizes convolve to the input's. The file picks one, unless the input was resized.
		if len(declared) == len(shape) {
			if forward, err := newWindowAxis(declared[axis], taps, stride, 1, padding); err == nil && forward.OutputSize == size {
				shape[axis] = declared[axis]
			}
		}
	}
	if err := l.setTransposedShape(shape, 4, 3); err != nil {
		return nil, err
	}
	return l.prepareTransposed2D(strides[0], strides[1], padding)
}

// computeUpsampledSize returns the usual size of an axis that a window reduces to the given one.
func computeUpsampledSize(size, taps, stride int, padding schema.Padding) (int, error) {
	upsampledSize := int64(size) * int64(stride)
	if padding == schema.PaddingValid && size > 0 {
		upsampledSize += int64(taps) - int64(stride)
	}
	if upsampledSize != int64(int32(upsampledSize)) || stride < 1 {
		return 0, schema.Invalidf("a window of size %d and stride %d cannot upsample an axis of size %d", taps, stride, size)
	}
	return int(upsampledSize), nil
}

// readPoolOptions reads the options of the two pools, and checks their operands.
func readPoolOptions(n *Node, taps *Tensor) (o schema.Pool2DOptions, err error) {
	var activation int
	o.Padding, err = readMediaPipeOptions(n, &o.StrideW, &o.StrideH, &o.FilterW, &o.FilterH, &activation)
	if err := cmp.Or(err, n.Inputs[0].CheckRank(4), n.Outputs[0].WantType(Float32), taps.WantType(Float32)); err != nil {
		return o, err
	}
	if o.StrideW != o.FilterW || o.StrideH != o.FilterH || activation != 0 {
		return o, schema.Unsupportedf("the stride must equal the window, and there must be no activation")
	}
	return o, nil
}

func prepareArgmaxPool(n *Node) (Eval, error) {
	o, err := readPoolOptions(n, n.Outputs[1])
	if err != nil {
		return nil, err
	}
	in := n.Inputs[0].Shape
	y, errY := newWindowAxis(in[1], o.FilterH, o.StrideH, 1, o.Padding)
	x, errX := newWindowAxis(in[2], o.FilterW, o.StrideW, 1, o.Padding)
	shape := schema.Shape{in[0], y.OutputSize, x.OutputSize, in[3]}
	if err := cmp.Or(errY, errX, n.SetShape(0, shape), n.SetShape(1, slices.Clone(shape))); err != nil {
		return nil, err
	}
	if shape.Elements() == 0 {
		return noOpEval, nil
	}
	p := newArgmaxPool(n, y, x, in[3])
	return Parallel(in[0]*y.OutputSize, float64(min(y.KernelSize, y.InputSize)*x.InputSize*p.channels)/4, func(f *Frame, worker, begin, end int) {
		featureMap, row := y.InputSize*x.InputSize*p.channels, x.OutputSize*p.channels
		for item := begin; item < end; item++ {
			values, taps := Out[float32](f, 0)[item*row:][:row], Out[uint32](f, 1)[item*row:][:row]
			p.poolRow(values, taps, In[float32](f, 0)[item/y.OutputSize*featureMap:], p.contiguous.get(f, worker), item%y.OutputSize)
		}
	}), nil
}

type argmaxPool struct {
	kernels  *argmaxpool.Kernels
	y, x     window.Axis
	channels int
	runs     []window.Run
	// tapCopiers has, for each run, the copy of one tap of every window.
	tapCopiers []strided.Copier
	// contiguous holds the copied taps if a pixel does not fill its vectors, since each load would otherwise wait for the
	// preceding store.
	contiguous workerArray[float32]
}

func newArgmaxPool(n *Node, y, x window.Axis, channels int) *argmaxPool {
	const widestVector = 16
	p, pixel := &argmaxPool{kernels: argmaxpool.Select(n.ISA), y: y, x: x, channels: channels, runs: x.SplitRuns()}, 4*channels
	for _, run := range p.runs {
		p.tapCopiers = append(p.tapCopiers, strided.Select(n.ISA).NewCopier(pixel, []strided.Axis{{Count: run.OutputCount, DstStride: pixel, SrcStride: run.TapCount * pixel}}))
	}
	if channels%widestVector != 0 {
		p.contiguous = newWorkerArray[float32](n, x.OutputSize*channels)
	}
	return p
}

// poolRow pools one row of the output. The first of equal values wins, and padding repeats the nearest pixel, so a pixel at
// the top or left edge counts as the first tap of its column or row.
func (p *argmaxPool) poolRow(values []float32, taps []uint32, featureMap, dense []float32, row int) {
	top, rows := p.y.Clip(row)
	clear(taps)
	for i, run := range p.runs {
		best, from := values[run.FirstOutput*p.channels:][:run.OutputCount*p.channels], taps[run.FirstOutput*p.channels:]
		for x := run.FirstInput; x < run.FirstInput+run.TapCount; x++ {
			for y := top; y < top+rows; y++ {
				tap, source := computeTapIndex(p.x, x)*uint32(p.y.KernelSize)+computeTapIndex(p.y, y), featureMap[(y*p.x.InputSize+x)*p.channels:]
				switch {
				case x == run.FirstInput && y == top:
					p.tapCopiers[i].Run(schema.BytesOf(best), 0, schema.BytesOf(source), 0)
				case len(dense) > 0:
					p.tapCopiers[i].Run(schema.BytesOf(dense), 0, schema.BytesOf(source), 0)
					p.kernels.UpdateMax(best, from, dense, len(best), 1, tap)
				default:
					p.kernels.UpdateMax(best, from, source, p.channels, run.TapCount, tap)
				}
			}
		}
	}
}

func computeTapIndex(a window.Axis, position int) uint32 {
	if position == 0 {
		return 0
	}
	return uint32((position + a.Padding) % a.KernelSize)
}

// prepareUnpool gives zeros for a window whose tap is out of range, as XNNPACK does.
func prepareUnpool(n *Node) (Eval, error) {
	o, err := readPoolOptions(n, n.Inputs[1])
	if err != nil {
		return nil, err
	}
	in, taps := n.Inputs[0].Shape, n.Inputs[1]
	if !slices.Equal(in, taps.Shape) {
		return nil, schema.Invalidf("the indices %q have the shape %v, but the values have %v", taps.Name, taps.Shape, in)
	}
	height, errY := computeUpsampledSize(in[1], o.FilterH, o.StrideH, o.Padding)
	width, errX := computeUpsampledSize(in[2], o.FilterW, o.StrideW, o.Padding)
	if err := cmp.Or(errY, errX, n.SetShape(0, schema.Shape{in[0], height, width, in[3]})); err != nil {
		return nil, err
	}
	kernels, channels, row := argmaxpool.Select(n.ISA), in[3], in[2]*in[3]
	return Parallel(in[0]*height, float64(width*channels)/4, func(f *Frame, _, begin, end int) {
		for item := begin; item < end; item++ {
			at, out := item/o.FilterH*row, Out[float32](f, 0)[item*width*channels:]
			for x := range o.FilterW {
				tap := uint32(x*o.FilterH + item%o.FilterH)
				kernels.Unpool(In[float32](f, 0)[at:][:row], In[uint32](f, 1)[at:], out[x*channels:], channels, o.FilterW, tap)
			}
		}
	}), nil
}
