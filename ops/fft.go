package ops

import (
	"cmp"
	"math/bits"
	"math/cmplx"
	"slices"

	"github.com/tflrun/tflrun/internal/intmath"
	"github.com/tflrun/tflrun/pal/simd/fft"
	"github.com/tflrun/tflrun/pal/simd/strided"
	"github.com/tflrun/tflrun/schema"
)

const complexTypes = Complex64 | 1<<schema.Complex128

// The Fourier transform, and the parts of its results.
var (
	RFFT2D = &Operator{
		Code: schema.OpRFFT2D, Inputs: 2, Outputs: 1, Types: Float32, Prepare: prepareRFFT2D, Notes: "lengths are powers of two",
	}
	ComplexAbs = &Operator{Code: schema.OpComplexAbs, Inputs: 1, Outputs: 1, Types: complexTypes, Prepare: prepareComplexAbs}
	Real       = &Operator{Code: schema.OpReal, Inputs: 1, Outputs: 1, Types: complexTypes, Prepare: prepareComplexPart}
	Imag       = &Operator{Code: schema.OpImag, Inputs: 1, Outputs: 1, Types: complexTypes, Prepare: prepareComplexPart}
)

// setRealShape checks that the output holds one part of each complex input, and gives it that shape.
func setRealShape(n *Node) error {
	part := Float32
	if n.Inputs[0].Type == schema.Complex128 {
		part = Float64
	}
	return cmp.Or(n.Outputs[0].WantType(part), n.SetShape(0, slices.Clone(n.Inputs[0].Shape)))
}

func prepareComplexPart(n *Node) (Eval, error) {
	if err := setRealShape(n); err != nil {
		return nil, err
	}
	size, offset := n.Outputs[0].Type.Size(), 0
	if n.Op.Code == schema.OpImag {
		offset = size
	}
	copier := strided.Select(n.ISA).NewCopier(size, []strided.Axis{{Count: n.Outputs[0].Elements(), DstStride: size, SrcStride: 2 * size}})
	return func(f *Frame) error {
		copier.Run(f.Out[0], 0, f.In[0], offset)
		return nil
	}, nil
}

func prepareComplexAbs(n *Node) (Eval, error) {
	const block = 1024
	kernels, count, isComplex128 := fft.Select(n.ISA), n.Inputs[0].Elements(), n.Inputs[0].Type == schema.Complex128
	return Parallel(intmath.DivideRoundUp(count, block), block/2, func(f *Frame, _, begin, end int) {
		begin, end = begin*block, min(end*block, count)
		if !isComplex128 {
			kernels.ComputeMagnitudes(Out[float32](f, 0)[begin:end], In[complex64](f, 0)[begin:end])
			return
		}
		out := Out[float64](f, 0)[begin:end]
		for i, z := range In[complex128](f, 0)[begin:end] {
			out[i] = cmplx.Abs(z)
		}
	}), setRealShape(n)
}

const (
	fftPlaneBytes = 4 * fft.LaneCount
	fftPointBytes = 2 * fftPlaneBytes
)

func prepareRFFT2D(n *Node) (Eval, error) {
	in, out := n.Inputs[0], n.Outputs[0]
	axis, err := in.Axis(-2)
	if err := cmp.Or(err, out.WantType(Complex64)); err != nil {
		return nil, err
	}
	lengths, err := n.readInts(1, 2)
	if err != nil {
		return nil, err
	}
	height, width := lengths[0], lengths[1]
	if min(height, width) < 1 || height&(height-1) != 0 || width&(width-1) != 0 {
		return nil, schema.Unsupportedf("the lengths %d x %d are not powers of two", height, width)
	}
	if err := cmp.Or(
		n.SetShape(0, append(slices.Clone(in.Shape[:axis]), height, width/2+1)),
		n.Compiler.Reserve(fft.PlanBytesPerPoint*(int64(height)+int64(width))),
	); err != nil {
		return nil, err
	}
	if in.Elements() == 0 {
		return clearOutput, nil
	}
	t := transform2D{in.Shape[:axis].Elements(), in.Shape[axis], in.Shape[axis+1], height, width}
	if height == 1 {
		if t.inHeight == 1 { // lines are stored once they have been read
			n.Traits.OverlapDistance = new(max(out.Bytes()-in.Bytes(), 0))
		}
		return t.newRowJob(n).Run, nil
	}
	return sequenceEvals(t.newRowJob(n).Run, t.newColumnJob(n).Run), nil
}

// transform2D holds the sizes of an RFFT2D, whose input is cropped or zero-padded to height x width.
type transform2D struct {
	batchCount, inHeight, inWidth, height, width int
}

// fftPass transforms the rows or columns ("lines") of several matrices. A work item is a group of lines, one for each lane.
type fftPass struct {
	matrixCount, lineCount int
	// src and dst hold the strides in bytes between matrices and between lines.
	src, dst struct{ matrix, line int }
	// load and store give the axes that copy the parts of one line.
	load, store []strided.Axis
	// length is the number of points, and padded says that load leaves some of them out.
	length int
	padded bool
	// real says that the lines are real and come from the input. Otherwise they are transformed within the output.
	real bool
}

func (t transform2D) newRowJob(n *Node) *Job {
	inputLength, bins := min(t.inWidth, t.width), t.width/2+1
	p := fftPass{
		matrixCount: t.batchCount, lineCount: min(t.inHeight, t.height), length: max(t.width/2, 1), padded: inputLength < max(t.width, 2), real: true,
		load: []strided.Axis{{Count: inputLength, DstStride: fftPlaneBytes, SrcStride: 4}}, store: []strided.Axis{{Count: 2 * bins, DstStride: 4, SrcStride: fftPlaneBytes}},
	}
	p.src.line, p.dst.line = 4*t.inWidth, 8*bins
	p.src.matrix, p.dst.matrix = t.inHeight*p.src.line, t.height*p.dst.line
	if t.inHeight == t.height {
		p.matrixCount, p.lineCount = 1, p.matrixCount*p.lineCount
	}
	return p.newJob(n)
}

func (t transform2D) newColumnJob(n *Node) *Job {
	inputLength, rowBytes := min(t.inHeight, t.height), 8*(t.width/2+1)
	p := fftPass{
		matrixCount: t.batchCount, lineCount: t.width/2 + 1, length: t.height, padded: inputLength < t.height,
		load:  []strided.Axis{{Count: inputLength, DstStride: fftPointBytes, SrcStride: rowBytes}, {Count: 2, DstStride: fftPlaneBytes, SrcStride: 4}},
		store: []strided.Axis{{Count: 2, DstStride: 4, SrcStride: fftPlaneBytes}},
	}
	// An axis for each bit of the index puts the results back in order.
	for bit := 1; bit < t.height; bit *= 2 {
		p.store = append(p.store, strided.Axis{Count: 2, DstStride: bit * rowBytes, SrcStride: t.height / 2 / bit * fftPointBytes})
	}
	p.src.matrix, p.src.line = t.height*rowBytes, 8
	p.dst = p.src
	return p.newJob(n)
}

func (p *fftPass) newJob(n *Node) *Job {
	const lanes = fft.LaneCount
	groups := intmath.DivideRoundUp(p.lineCount, lanes)
	type copiers struct{ load, store strided.Copier }
	newCopiers := func(lines int) *copiers {
		return &copiers{
			strided.Select(n.ISA).NewCopier(4, append(slices.Clone(p.load), strided.Axis{Count: lines, DstStride: 4, SrcStride: p.src.line})),
			strided.Select(n.ISA).NewCopier(4, append(slices.Clone(p.store), strided.Axis{Count: lines, DstStride: p.dst.line, SrcStride: 4})),
		}
	}
	fullCopiers, last, plan := newCopiers(lanes), newCopiers(p.lineCount-(groups-1)*lanes), fft.Select(n.ISA).NewPlan(p.length)
	points := newWorkerArray[fft.Point](n, p.length)
	results := points
	if p.real {
		results = newWorkerArray[fft.Point](n, p.length+1)
	}
	return &Job{p.matrixCount * groups, float64(p.length) * float64(2*bits.Len(uint(p.length))+10), func(f *Frame, worker, begin, end int) {
		for item := begin; item < end; item++ {
			matrixIndex, first := item/groups, item%groups*lanes
			copier := fullCopiers
			block := f.WorkerScratch(points.region, worker)
			if first+lanes > p.lineCount {
				copier = last
			}
			if p.padded || copier == last {
				clear(block)
			}
			at := matrixIndex*p.src.matrix + first*p.src.line
			if p.real {
				copier.load.Run(block, 0, f.In[0], at)
				plan.TransformReal(results.get(f, worker), points.get(f, worker))
			} else {
				copier.load.Run(block, 0, f.Out[0], at)
				plan.Transform(points.get(f, worker))
			}
			copier.store.Run(f.Out[0], matrixIndex*p.dst.matrix+first*p.dst.line, f.WorkerScratch(results.region, worker), 0)
		}
	}}
}
