package quality

import (
	"math"
	"slices"
)

// A logit is positive above 0, and a probability above 0.5. A reference value counts as a detection only above these
// values, a probability of 0.6, so that ordinary noise does not lose it.
const confidentLogit, confidentProbability = 0.405, 0.6

// Accumulator sums the error of one output over samples. It is not safe for concurrent use.
type Accumulator struct {
	layout *Layout
	// sums is indexed by group. Its last element takes the samples whose size does not fit the layout's labels.
	sums []errorSums
}

// errorSums describes the elements that are finite in the reference.
type errorSums struct {
	valueCount int64
	// signal and noise are the sums of the squared expected values and of the squared errors.
	signal, noise                      float64
	maxError, minExpected, maxExpected float64
	logits, probabilities              detectionCounts
}

// detectionCounts counts the reference's detections, and those of them that the candidate also makes.
type detectionCounts struct{ expectedCount, retainedCount int64 }

func (d *detectionCounts) add(isExpected, isDetected bool) {
	if isExpected {
		d.expectedCount++
		if isDetected {
			d.retainedCount++
		}
	}
}

func (d *detectionCounts) merge(other detectionCounts) {
	d.expectedCount += other.expectedCount
	d.retainedCount += other.retainedCount
}

func (s *errorSums) add(expected, actual float64) {
	if !(math.Abs(expected) <= math.MaxFloat32) {
		return
	}
	difference := math.Abs(expected - actual)
	if math.IsNaN(difference) {
		difference = math.Inf(1)
	}
	s.valueCount++
	// The conversions prevent fused multiply-adds, so that the sums are the same on every CPU.
	s.signal += float64(expected * expected)
	s.noise += float64(difference * difference)
	if difference > s.maxError {
		s.maxError = difference
	}
	if expected < s.minExpected {
		s.minExpected = expected
	}
	if expected > s.maxExpected {
		s.maxExpected = expected
	}
	s.logits.add(expected > confidentLogit, actual > 0)
	s.probabilities.add(expected > confidentProbability, actual > 0.5)
}

func (s *errorSums) merge(other errorSums) {
	s.valueCount += other.valueCount
	s.signal += other.signal
	s.noise += other.noise
	s.maxError = max(s.maxError, other.maxError)
	s.minExpected = min(s.minExpected, other.minExpected)
	s.maxExpected = max(s.maxExpected, other.maxExpected)
	s.logits.merge(other.logits)
	s.probabilities.merge(other.probabilities)
}

// NewAccumulator returns an accumulator without samples.
func (l *Layout) NewAccumulator() *Accumulator {
	return &Accumulator{layout: l, sums: make([]errorSums, len(l.groups)+1)}
}

// Add adds the dequantized values of one sample. It ignores a sample in which the two differ in length.
func (a *Accumulator) Add(expected, actual []float32) {
	if len(expected) != len(actual) {
		return
	}
	labels := a.layout.labels
	if len(labels) == 0 || len(expected)%len(labels) != 0 {
		sums := &a.sums[len(a.sums)-1]
		for i, value := range expected {
			sums.add(float64(value), float64(actual[i]))
		}
		return
	}
	for offset := 0; offset < len(expected); offset += len(labels) {
		for i, label := range labels {
			a.sums[label].add(float64(expected[offset+i]), float64(actual[offset+i]))
		}
	}
}

// Merge adds the samples of other, which has the same layout. Float addition is not associative, so the last bits of the
// result depend on the order of the calls.
func (a *Accumulator) Merge(other *Accumulator) {
	for group, sums := range other.sums {
		a.sums[group].merge(sums)
	}
}

// MoveFrom is like Merge, and resets other.
func (a *Accumulator) MoveFrom(other *Accumulator) {
	a.Merge(other)
	clear(other.sums)
}

// ComputeContribution returns the part of the distortion of a that is due to subset, which holds some of its samples.
func (a *Accumulator) ComputeContribution(subset *Accumulator) float64 {
	masked := Accumulator{layout: a.layout, sums: slices.Clone(a.sums)}
	for group, sums := range subset.sums {
		masked.sums[group].noise = sums.noise
	}
	return masked.Evaluate().ComputeDistortion()
}

// Evaluate returns the quality of the samples so far.
func (a *Accumulator) Evaluate() Result {
	var total errorSums
	for _, sums := range a.sums {
		total.merge(sums)
	}
	result := Result{Entire: evaluateGroup(groupInfo{Origin: entireOutput, isProbability: a.layout.isProbability}, total)}
	groupSums := a.sums[:len(a.layout.groups)]
	maxSignal := slices.MaxFunc(groupSums, compareSignals).signal
	for group, sums := range groupSums {
		// Channels of similar magnitude cannot hide each other.
		isSmallChannel := sums.signal*smallChannelPowerRatio < maxSignal
		info := a.layout.groups[group]
		if sums.signal > 0 && !isNegligible(info, sums) && (!a.layout.isByChannel || isSmallChannel) {
			result.Groups = append(result.Groups, evaluateGroup(info, sums))
		}
	}
	return result
}
