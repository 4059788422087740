package equalize

import (
	"context"
	"math"
	"slices"

	"github.com/tflrun/tflrun/pal"
)

// Precision describes the quantization of a layer. A step count of 0 means float.
type Precision struct {
	// WeightStepCount is the number of steps from zero to the largest weight, and InputStepCount the number across the
	// input's range.
	WeightStepCount, InputStepCount int
	PerTensor                       bool
}

const (
	// headroom keeps a rescaled channel below the range of its tensor, since other data exceeds the calibrated range.
	headroom = 1.25
	// minRelativeRange limits the factor of a channel that is almost always zero.
	minRelativeRange = 1.0 / 64
	// rangeToRMS is the assumed ratio of a channel's largest magnitude to its root mean square.
	rangeToRMS = 4
)

// ChooseScaling returns the factors that minimize an estimate of the quantization noise at the group's consumers, and
// reports whether they are worth applying. channelRanges holds the calibrated range of each channel of each tensor.
//
// A factor is the inverse of the channel's relative range, raised to a power from 0 to 1 that the search selects. A
// higher power reduces the noise of the activations, but widens the range of the consumers' weights.
func (g *Group) ChooseScaling(ctx context.Context, channelRanges map[int][]pal.Interval, getPrecision func(operator int) Precision) (Scaling, bool, error) {
	const minGain = 1.1
	estimator := &noiseEstimator{group: g, channelRanges: channelRanges, getPrecision: getPrecision, weights: map[*layer][]float32{}}
	for _, l := range slices.Concat(g.producers, g.consumers) {
		values, err := l.weights.LoadValues(ctx)
		if err != nil {
			return Scaling{}, false, err
		}
		estimator.weights[l] = values
	}
	relativeRanges := g.computeRelativeRanges(channelRanges)
	best := Scaling{Group: g}
	baselines := estimator.estimateNoise(make([]uint8, g.channelCount))
	minNoise := float64(len(baselines)) / minGain
	for _, power := range []float64{0.25, 0.5, 0.75, 1} {
		exponents := make([]uint8, g.channelCount)
		for channel, relativeRange := range relativeRanges {
			// A channel that was always zero has no range to go by.
			if relativeRange > 0 {
				maxExponent := -exponentsPerOctave * math.Log2(min(headroom*relativeRange+minRelativeRange, 1))
				exponents[channel] = uint8(power * maxExponent)
			}
		}
		var noise float64
		for i, consumerNoise := range estimator.estimateNoise(exponents) {
			noise += (consumerNoise + math.SmallestNonzeroFloat64) / (baselines[i] + math.SmallestNonzeroFloat64)
		}
		if noise < minNoise {
			best.Exponents, minNoise = exponents, noise
		}
	}
	return best, best.Exponents != nil, nil
}

// computeRelativeRanges returns the largest fraction of a tensor's range that each channel occupies.
func (g *Group) computeRelativeRanges(channelRanges map[int][]pal.Interval) []float64 {
	relativeRanges := make([]float64, g.channelCount)
	for _, tensor := range g.Tensors {
		total := mergeScaledRanges(channelRanges[tensor], slices.Repeat([]float32{1}, g.channelCount))
		// A bound close to zero is cheap to exceed.
		minBound := max((total.Max-total.Min)/8, math.SmallestNonzeroFloat32)
		for channel, r := range channelRanges[tensor] {
			relativeRanges[channel] = max(relativeRanges[channel], float64(r.Max/max(total.Max, minBound)), float64(-r.Min/max(-total.Min, minBound)))
		}
	}
	return relativeRanges
}

// mergeScaledRanges returns the range, including zero, of all channels after multiplying them by factors.
func mergeScaledRanges(channels []pal.Interval, factors []float32) (total pal.Interval) {
	for channel, r := range channels {
		total = pal.Interval{Min: min(total.Min, r.Min*factors[channel]), Max: max(total.Max, r.Max*factors[channel])}
	}
	return total
}

// noiseEstimator models rounding errors as independent and uniform. It omits their common factor of 1/12.
type noiseEstimator struct {
	group         *Group
	channelRanges map[int][]pal.Interval
	getPrecision  func(operator int) Precision
	weights       map[*layer][]float32
}

func computeEnergy(r pal.Interval) float64 {
	rms := float64(max(r.Max, -r.Min, 0)) / rangeToRMS
	return rms * rms
}

// estimateNoise returns the noise power at the output of each consumer.
func (e *noiseEstimator) estimateNoise(exponents []uint8) (noise []float64) {
	factors := computeFactors(exponents)
	var producerNoise float64
	for _, l := range e.group.producers {
		producerNoise += e.estimateProducerNoise(l, factors)
	}
	for _, l := range e.group.consumers {
		precision, channels := e.getPrecision(l.index), e.channelRanges[l.Inputs[0]]
		if len(channels) < l.input.count {
			continue
		}
		inputNoise := producerNoise
		if precision.InputStepCount > 0 {
			total := mergeScaledRanges(channels, factors)
			inputNoise += math.Pow(float64(total.Max-total.Min)/float64(precision.InputStepCount), 2)
		}
		// For each output channel: the largest rescaled weight, and the energy of the inputs that it reads.
		maxWeights, inputEnergies := make([]float64, l.output.count), make([]float64, l.output.count)
		reciprocals, energies := make([]float64, l.input.count), make([]float64, l.input.count)
		for channel := range reciprocals {
			reciprocals[channel] = 1 / float64(factors[channel])
			energies[channel] = computeEnergy(channels[channel]) * float64(factors[channel]*factors[channel])
		}
		var gain float64
		inputs, outputs := channelCursor{channelMap: l.input}, channelCursor{channelMap: l.output}
		for _, weight := range e.weights[l] {
			input, output := inputs.next(), outputs.next()
			magnitude := math.Abs(float64(weight)) * reciprocals[input]
			gain += magnitude * magnitude
			if magnitude > maxWeights[output] {
				maxWeights[output] = magnitude
			}
			inputEnergies[output] += energies[input]
		}
		if precision.PerTensor {
			maxWeights = slices.Repeat([]float64{slices.Max(maxWeights)}, len(maxWeights))
		}
		total := gain * inputNoise
		for output, maxWeight := range maxWeights {
			total += computeWeightNoise(maxWeight, precision) * inputEnergies[output]
		}
		noise = append(noise, total)
	}
	return noise
}

func computeWeightNoise(maxWeight float64, precision Precision) float64 {
	// compensation is the fraction of the weights' rounding noise that remains after error compensation.
	const compensation = 0.25
	if precision.WeightStepCount == 0 {
		return 0
	}
	step := maxWeight / float64(precision.WeightStepCount)
	return compensation * step * step
}

// estimateProducerNoise returns the noise that a per-tensor weight scale adds to each rescaled output channel. The noise of
// per-channel scales does not depend on the factors.
func (e *noiseEstimator) estimateProducerNoise(l *layer, factors []float32) float64 {
	precision := e.getPrecision(l.index)
	if !precision.PerTensor {
		return 0
	}
	var maxWeight, weightEnergy, outputEnergy float64
	l.output.forEachRun(e.weights[l], func(run []float32, channel int) {
		for _, weight := range run {
			maxWeight = max(maxWeight, math.Abs(float64(weight*factors[channel])))
			weightEnergy += float64(weight * weight)
		}
	})
	for _, r := range e.channelRanges[l.Outputs[0]] {
		outputEnergy += computeEnergy(r)
	}
	depth := len(e.weights[l]) / l.output.count
	return computeWeightNoise(maxWeight, precision) * float64(depth) * outputEnergy / max(weightEnergy, math.SmallestNonzeroFloat32)
}

// channelCursor yields the channels of consecutive elements.
type channelCursor struct {
	channelMap
	offset, channel int
}

func (c *channelCursor) next() int {
	channel := c.channel
	if c.offset++; c.offset == c.runLength {
		c.offset = 0
		if c.channel++; c.channel == c.count {
			c.channel = 0
		}
	}
	return channel
}
