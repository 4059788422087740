package ops

import (
	"cmp"
	"math"
	"slices"
	"unsafe"

	"github.com/tflrun/tflrun/pal"
	"github.com/tflrun/tflrun/schema"
)

// The Fourier transforms of TFLite Micro's signal library. A spectrum holds the real and imaginary part of each bin.
var (
	SignalRfft = &Operator{
		Code: schema.OpCustom, CustomName: "SignalRfft", Inputs: 1, Outputs: 1, Types: Float32 | Int16 | Int32,
		Prepare: prepareSignalRfft, Notes: "lengths are powers of two",
	}
	SignalIrfft = &Operator{
		Code: schema.OpCustom, CustomName: "SignalIrfft", Inputs: 1, Outputs: 1, Types: Float32 | Int16 | Int32,
		Prepare: prepareSignalIrfft, Notes: "lengths are powers of two",
	}
)

func prepareSignalRfft(n *Node) (Eval, error)  { return prepareSignalFFT(n, false) }
func prepareSignalIrfft(n *Node) (Eval, error) { return prepareSignalFFT(n, true) }

func prepareSignalFFT(n *Node, isInverse bool) (Eval, error) {
	const maxLength = 1 << 20
	s, in := newSignalNode(n), n.Inputs[0]
	inputLength := s.readFrameLength()
	minLength := inputLength
	if isInverse {
		minLength = 0
	}
	length := s.readOption("fft_length", minLength, math.MaxInt32)
	switch {
	case s.err != nil:
		return nil, s.err
	case length < 4 || length > maxLength || length&(length-1) != 0:
		return nil, schema.Unsupportedf("the length %d is not a power of two from 4 to %d", length, maxLength)
	case isInverse && inputLength != length+2:
		return nil, schema.Invalidf("the last dimension of tensor %q is %d, expected %d for fft_length %d", in.Name, inputLength, length+2, length)
	}
	outputLength := length + 2
	if isInverse {
		outputLength = length
	}
	s.setOutput(0, TypeSet(1)<<in.Type, append(slices.Clone(in.Shape[:in.Rank()-1]), outputLength)...)
	if err := cmp.Or(s.err, n.Compiler.Reserve(int64(2*in.Type.Size()*length))); err != nil {
		return nil, err
	}
	switch in.Type {
	case schema.Int16:
		return newSignalFFTEval[int16](s, length, isInverse), nil
	case schema.Int32:
		return newSignalFFTEval[int32](s, length, isInverse), nil
	}
	return newSignalFFTEval[float32](s, length, isInverse), nil
}

func viewAsComplex[T pal.FFTSample](values []T) []pal.Complex[T] {
	return unsafe.Slice((*pal.Complex[T])(unsafe.Pointer(unsafe.SliceData(values))), len(values)/2)
}

func newSignalFFTEval[T pal.FFTSample](s *signalNode, length int, isInverse bool) Eval {
	inputLength, outputLength := s.readFrameLength(), s.Outputs[0].Shape[s.Outputs[0].Rank()-1]
	plan, scratch := pal.NewRealFFT[T](length, isInverse), newWorkerArray[T](s.Node, length)
	return Parallel(s.countRows(1), 20*float64(length), func(f *Frame, worker, begin, end int) {
		samples := scratch.get(f, worker)
		for frame := begin; frame < end; frame++ {
			in, out := In[T](f, 0)[frame*inputLength:][:inputLength], Out[T](f, 0)[frame*outputLength:][:outputLength]
			if isInverse {
				plan.TransformInverse(viewAsComplex(out), viewAsComplex(in), viewAsComplex(samples))
			} else {
				clear(samples[copy(samples, in):])
				plan.Transform(viewAsComplex(out), viewAsComplex(samples))
			}
		}
	})
}
