package quality

import (
	"cmp"
	"fmt"
	"math"
	"slices"

	"github.com/tflrun/tflrun/schema"
)

const (
	// destroyedSQNR is the SQNR, in dB, below which a group is destroyed: its RMS error exceeds half of its RMS value.
	destroyedSQNR = 6
	// smallChannelPowerRatio is how many times less power than the largest a channel must have to be judged separately.
	smallChannelPowerRatio = 32 * 32
	// negligibleProbabilityError is the largest error of probabilities that is harmless whatever their SQNR. Scores
	// without a detection are all close to zero, and round to it.
	negligibleProbabilityError = 1.0 / 32
	// A group holds detection scores if it has at least minDetectionCount detections, and those are at most
	// maxDetectionFraction of its values. It is destroyed if the candidate retains less than minRetainedFraction of them.
	minDetectionCount    = 5
	maxDetectionFraction = 0.05
	minRetainedFraction  = 0.25
)

var entireOutput = Origin{Concatenation: schema.Absent, Tensor: schema.Absent}

// Result is the quality of one output.
type Result struct {
	Entire Group
	// Groups lists the parts that are judged separately: the inputs of a final CONCATENATION, or else the channels that
	// are much smaller than the largest. A part without a signal, or with a negligible error, is omitted.
	Groups []Group
}

// Group is the quality of an output or of a part of one.
type Group struct {
	Origin
	// SQNR is in dB, and infinite if there is no error.
	SQNR float64
	// MinExpected and MaxExpected bound the reference's values and zero.
	MinExpected, MaxExpected float64
	// DetectionCount is the number of reference values that clearly exceed the decision threshold Threshold, and
	// RetainedCount the number of those where the candidate exceeds it too. They are 0 unless the group looks like
	// detection scores: logits or probabilities of which few are positive.
	DetectionCount, RetainedCount int64
	Threshold                     float64
	// IsDestroyed is set if the group is useless: it is mostly noise, or LosesDetections.
	IsDestroyed bool
}

func compareSignals(a, b errorSums) int { return cmp.Compare(a.signal, b.signal) }

func isNegligible(info groupInfo, sums errorSums) bool {
	return info.isProbability && sums.maxExpected < confidentProbability && sums.maxError <= negligibleProbabilityError
}

func evaluateGroup(info groupInfo, sums errorSums) Group {
	group := Group{Origin: info.Origin, SQNR: math.Inf(1), MinExpected: sums.minExpected, MaxExpected: sums.maxExpected}
	if sums.noise > 0 {
		group.SQNR = 10 * math.Log10(sums.signal/sums.noise)
	}
	var detections detectionCounts
	switch {
	case sums.minExpected < 0:
		detections = sums.logits
	case sums.maxExpected <= 1:
		detections = sums.probabilities
		group.Threshold = 0.5
	}
	if detections.expectedCount >= minDetectionCount && float64(detections.expectedCount) <= maxDetectionFraction*float64(sums.valueCount) {
		group.DetectionCount = detections.expectedCount
		group.RetainedCount = detections.retainedCount
	}
	group.IsDestroyed = group.LosesDetections() || sums.signal > 0 && group.SQNR < destroyedSQNR && !isNegligible(info, sums)
	return group
}

// LosesDetections reports whether the candidate misses most of the reference's detections.
func (g Group) LosesDetections() bool {
	return float64(g.RetainedCount) < minRetainedFraction*float64(g.DetectionCount)
}

// DescribeFault says how a destroyed group fails, in a clause that can follow the name of its output.
func (g Group) DescribeFault() string {
	fault := fmt.Sprintf("has an SQNR of only %.1f dB", g.SQNR)
	if g.LosesDetections() && g.SQNR >= destroyedSQNR {
		fault = fmt.Sprintf("keeps only %d of %d scores above the decision threshold %g", g.RetainedCount, g.DetectionCount, g.Threshold)
	}
	if g.Name == "" {
		return fault
	}
	return fault + " in " + g.Name
}

// FindWorst returns the group, or the entire output, with the lowest SQNR. A destroyed one takes precedence.
func (r Result) FindWorst() Group {
	groups := append([]Group{r.Entire}, r.Groups...)
	if destroyed := slices.DeleteFunc(slices.Clone(groups), func(g Group) bool { return !g.IsDestroyed }); len(destroyed) > 0 {
		groups = destroyed
	}
	return slices.MinFunc(groups, func(a, b Group) int { return cmp.Compare(a.SQNR, b.SQNR) })
}

// ComputeDistortion returns the sum of the noise-to-signal ratios of the entire output and of its groups. Independent
// errors add up in it, and its sum over all outputs weights each equally.
func (r Result) ComputeDistortion() float64 {
	var distortion float64
	for _, group := range append([]Group{r.Entire}, r.Groups...) {
		// An output that is all zero, or a NaN in the candidate, would make every comparison a tie.
		const minSQNR = -60
		if group.MinExpected < group.MaxExpected {
			distortion += math.Pow(10, -max(group.SQNR, minSQNR)/10)
		}
	}
	return distortion
}
