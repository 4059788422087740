package ops

import (
	"cmp"
	"math"
	"math/bits"
	"math/cmplx"

	"github.com/tflrun/tflrun/schema"
)

// AudioSpectrogram computes the magnitudes, or their squares, of the short-time Fourier transform with a periodic Hann
// window. It turns [samples, channels] into [channels, frames, bins].
var AudioSpectrogram = &Operator{
	Code: schema.OpCustom, CustomName: "AudioSpectrogram", Inputs: 1, Outputs: 1, Types: Float32, Prepare: prepareAudioSpectrogram,
}

func prepareAudioSpectrogram(n *Node) (Eval, error) {
	const maxWindowSize = 1 << 30
	in, s := n.Inputs[0], newSignalNode(n)
	windowSize, stride := s.readOption("window_size", 2, maxWindowSize), s.readOption("stride", 1, math.MaxInt32)
	isSquared, err := s.options.Bool("magnitude_squared", false)
	if err := cmp.Or(s.err, err, in.CheckRank(2)); err != nil {
		return nil, err
	}
	sampleCount, channelCount := in.Shape[0], in.Shape[1]
	frameCount, pointCount := 0, 1<<(bits.Len(uint(windowSize-1))-1)
	if sampleCount >= windowSize {
		frameCount = 1 + (sampleCount-windowSize)/stride
	}
	s.setOutput(0, Float32, channelCount, frameCount, pointCount+1)
	if s.err != nil || channelCount == 0 || frameCount == 0 {
		return noOpEval, s.err
	}
	const tableBytesPerPoint = 32
	if err := n.Compiler.Reserve(tableBytesPerPoint * int64(pointCount)); err != nil {
		return nil, err
	}
	window := make([]float64, windowSize)
	for i := range window {
		window[i] = 0.5 - 0.5*math.Cos(2*math.Pi*float64(i)/float64(windowSize))
	}
	transform, points := newRealFFT64(pointCount), newWorkerArray[complex128](n, pointCount)
	return Parallel(channelCount*frameCount, float64(pointCount)*float64(30+4*bits.Len(uint(pointCount))), func(f *Frame, worker, begin, end int) {
		for item := begin; item < end; item++ {
			samples := In[float32](f, 0)[item%frameCount*stride*channelCount+item/frameCount:]
			windowed := schema.View[float64](f.WorkerScratch(points.region, worker))
			for i, weight := range window {
				windowed[i] = float64(samples[i*channelCount]) * weight
			}
			clear(windowed[windowSize:])
			bins := Out[float32](f, 0)[item*(pointCount+1):][:pointCount+1]
			transform.computePowerSpectrum(bins, points.get(f, worker))
			for i := 0; i < len(bins) && !isSquared; i++ {
				bins[i] = float32(math.Sqrt(float64(bins[i])))
			}
		}
	}), nil
}

// realFFT64 transforms 2N real values as N complex points, where N is a power of two. It computes in float64, as LiteRT does:
// the logarithm in Mfcc would amplify the error that package fft has in quiet bins.
type realFFT64 struct {
	// twiddles[k] is exp(-iπk/N).
	twiddles []complex128
}

func newRealFFT64(pointCount int) realFFT64 {
	twiddles := make([]complex128, pointCount)
	for k := range twiddles {
		twiddles[k] = cmplx.Rect(1, -math.Pi*float64(k)/float64(pointCount))
	}
	return realFFT64{twiddles}
}

// computePowerSpectrum writes the N+1 squared magnitudes of the real values that points holds in pairs. It overwrites points.
func (t realFFT64) computePowerSpectrum(power []float32, points []complex128) {
	pointCount := len(points)
	// Decimation in frequency leaves the results in bit-reversed order.
	for half, twiddleStride := pointCount/2, 2; half > 0; half, twiddleStride = half/2, twiddleStride*2 {
		for group := points; len(group) > 0; group = group[2*half:] {
			low, high := group[:half], group[half:][:half]
			for i := range low {
				low[i], high[i] = low[i]+high[i], (low[i]-high[i])*t.twiddles[i*twiddleStride]
			}
		}
	}
	getResult := func(k int) complex128 { return points[bits.Reverse(uint(k))>>bits.LeadingZeros(uint(pointCount-1))] }
	for k := 0; k <= pointCount/2; k++ {
		z, mirrored := getResult(k), cmplx.Conj(getResult(-k&(pointCount-1)))
		even := (z + mirrored) * 0.5
		odd := (z - mirrored) * -0.5i * t.twiddles[k]
		power[k] = computeSquaredMagnitude(even + odd)
		power[pointCount-k] = computeSquaredMagnitude(even - odd)
	}
}

func computeSquaredMagnitude(z complex128) float32 { return float32(real(z)*real(z) + imag(z)*imag(z)) }
