package audiofile

import (
	"math"

	"github.com/tflrun/tflrun/pal/simd"
	"github.com/tflrun/tflrun/pal/simd/preprocess"
)

// The low-pass filter is a Kaiser-windowed sinc. It is flat up to 88% of the lower of the two Nyquist frequencies, and
// attenuates by 80 dB from that frequency on.
const (
	// filterRadius is in samples of the lower rate.
	filterRadius = 48
	cutoff       = 0.943
	kaiserBeta   = 8.5
	// maxPhaseCount is the resolution of the filter table, per sample of the lower rate. The common rates need fewer
	// phases. For others, adjacent phases are interpolated.
	maxPhaseCount = 1024
	// inputBlockSize is the number of samples that are read at once.
	inputBlockSize = 4096
)

// MaxReaderBytes bounds the memory of a reader and its Resampler, for any two rates.
const MaxReaderBytes = 2 << 20

// Resampler is an immutable polyphase filter between two sample rates.
type Resampler struct {
	inputRate, outputRate int
	// An output lies between the inputs of taps radius-1 and radius.
	radius, tapCount, phaseCount int
	// weights holds the taps of each fractional position from 0 to 1 inclusive.
	weights []float32
}

// NewResampler takes rates from MinSampleRate to MaxSampleRate.
func NewResampler(inputRate, outputRate int) *Resampler {
	r := &Resampler{inputRate: inputRate, outputRate: outputRate}
	if inputRate == outputRate {
		return r
	}
	bandwidth := min(1, float64(outputRate)/float64(inputRate))
	r.radius = int(math.Ceil(filterRadius / bandwidth))
	r.tapCount = preprocess.RoundUpDotLength(2 * r.radius)
	r.phaseCount = min(outputRate/computeGCD(inputRate, outputRate), int(math.Ceil(maxPhaseCount*bandwidth)))
	r.weights = make([]float32, (r.phaseCount+1)*r.tapCount)
	gain := bandwidth * cutoff / evaluateBesselI0(kaiserBeta)
	// The filter is symmetric, so the second half of the phases mirrors the first.
	for phase := range r.phaseCount/2 + 1 {
		for tap := range 2 * r.radius {
			distance := (float64(tap-r.radius+1) - float64(phase)/float64(r.phaseCount)) * bandwidth
			weight := float32(gain * evaluateWindowedSinc(distance))
			r.weights[phase*r.tapCount+tap] = weight
			r.weights[(r.phaseCount-phase)*r.tapCount+2*r.radius-1-tap] = weight
		}
	}
	return r
}

func computeGCD(a, b int) int {
	for b != 0 {
		a, b = b, a%b
	}
	return a
}

func evaluateWindowedSinc(distance float64) float64 {
	if math.Abs(distance) >= filterRadius {
		return 0
	}
	window := evaluateBesselI0(kaiserBeta * math.Sqrt(1-distance*distance/(filterRadius*filterRadius)))
	if distance == 0 {
		return window
	}
	angle := math.Pi * cutoff * distance
	return window * math.Sin(angle) / angle
}

// evaluateBesselI0 sums the power series of the modified Bessel function of the first kind and order 0.
func evaluateBesselI0(x float64) float64 {
	sum, term := 1.0, 1.0
	for k := 1.0; term > 1e-10*sum; k++ {
		term *= x * x / (4 * k * k)
		sum += term
	}
	return sum
}

// InputRate returns the sample rate from which r converts.
func (r *Resampler) InputRate() int { return r.inputRate }

// Apply converts a signal without delaying it: the first samples of both are at the same time.
func (r *Resampler) Apply(readInput ReadFunc) ReadFunc {
	if r.inputRate == r.outputRate {
		return readInput
	}
	kernels, sums := preprocess.Select(simd.Best()), new(preprocess.PartialSums)
	buffer := make([]float32, r.tapCount+inputBlockSize)
	// inputs starts at the first tap of the next output, which lies remainder/outputRate after the input of tap radius-1.
	inputs, remainder := buffer[:r.radius-1], 0
	filter := func(phase int) float32 {
		return kernels.ComputeDot(sums, r.weights[phase*r.tapCount:][:r.tapCount], inputs)
	}
	return func(samples []float32) error {
		for i := range samples {
			if len(inputs) < r.tapCount {
				if err := readInput(buffer[copy(buffer, inputs):]); err != nil {
					return err
				}
				inputs = buffer
			}
			phase, fraction := remainder*r.phaseCount/r.outputRate, remainder*r.phaseCount%r.outputRate
			samples[i] = filter(phase)
			if fraction > 0 {
				samples[i] += float32((filter(phase+1) - samples[i]) * (float32(fraction) / float32(r.outputRate)))
			}
			remainder += r.inputRate
			inputs = inputs[remainder/r.outputRate:]
			remainder %= r.outputRate
		}
		return nil
	}
}
