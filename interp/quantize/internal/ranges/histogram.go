package ranges

import (
	"math"
	"slices"

	"github.com/tflrun/tflrun/pal"
)

// A bin is identified by the sign, the exponent and the leading mantissa bits of a float32. Magnitudes below 2^-33 share
// the first bin of their sign, and those from 2^31 the last.
const (
	mantissaBitCount = 4
	binShift         = 23 - mantissaBitCount
	firstBinKey      = (127 - 33) << mantissaBitCount
	binsPerSign      = 64 << mantissaBitCount
)

// maxBinnedCount bounds the values that one call of Add bins. Each of them then stands for several.
const maxBinnedCount = 4096

// Histogram counts values in logarithmic bins. The bins are fixed and the counts are integers, so the result does not
// depend on the order of the values.
type Histogram struct {
	// counts holds the positive bins and then the negative bins, each by ascending magnitude.
	counts [2 * binsPerSign]int64
}

func findBin(x float32) int {
	bits := math.Float32bits(x)
	return min(max(int(bits<<1>>(binShift+1))-firstBinKey, 0), binsPerSign-1) + int(bits>>31)*binsPerSign
}

// getBinEdge returns the smallest magnitude of a positive bin.
func getBinEdge(bin int) float64 {
	return float64(math.Float32frombits(uint32(bin+firstBinKey) << binShift))
}

// Add counts values, whose finite range is extremes. A large slice is sampled at positions that depend on seed.
func (h *Histogram) Add(values []float32, extremes pal.Interval, seed uint64) {
	stride := (len(values)-1)/maxBinnedCount + 1
	if stride <= 1 {
		for _, x := range values {
			h.counts[findBin(x)]++
		}
		return
	}
	// A fixed offset within each stride would sample only some of the channels.
	for start := 0; start+stride <= len(values); start += stride {
		seed = seed*6364136223846793005 + 1442695040888963407
		offset := int((seed >> 32) * uint64(stride) >> 32)
		h.counts[findBin(values[start+offset])] += int64(stride)
	}
	if !IsEmpty(extremes) {
		h.counts[findBin(extremes.Min)]++
		h.counts[findBin(extremes.Max)]++
	}
}

// clipCandidate is a bound on the magnitudes of one sign, with the sum of the squared errors of clipping to it.
type clipCandidate struct{ bound, squaredError float64 }

// listClipCandidates returns maxMagnitude and other bounds, up to limit, for the bins of one sign, whose values count as
// clamped to maxMagnitude. It also returns the number of nonzero values.
func listClipCandidates(counts []int64, maxMagnitude, limit float64) (candidates []clipCandidate, valueCount float64) {
	const maxCandidateCount = 6 << mantissaBitCount
	candidates = []clipCandidate{{bound: maxMagnitude}}
	if maxMagnitude == 0 {
		return candidates, 0
	}
	const tailValueCount = 8
	var sum, squareSum, tailScale float64
	for bin := binsPerSign - 1; bin > 0; bin-- {
		edge, count := getBinEdge(bin), float64(counts[bin])
		// The upper edge overestimates the clipping error, which protects a saturated maximum such as that of RELU6.
		magnitude := min(getBinEdge(bin+1), maxMagnitude)
		if valueCount < tailValueCount && valueCount+count >= tailValueCount && valueCount > 0 {
			tailScale = sum/valueCount - magnitude
		}
		valueCount += count
		sum += count * magnitude
		squareSum += count * magnitude * magnitude
		if edge < maxMagnitude && len(candidates) < maxCandidateCount {
			candidates = append(candidates, clipCandidate{bound: edge, squaredError: squareSum - 2*edge*sum + edge*edge*valueCount})
		}
	}
	if maxMagnitude >= limit || tailScale <= 0 {
		return candidates, valueCount
	}
	// As many unseen values include about one above maxMagnitude. Its excess is modeled as exponential, with the mean
	// excess of the largest seen values.
	unseenError := 2 * tailScale * tailScale
	for i := range candidates {
		candidates[i].squaredError += unseenError
	}
	for multiple := 0.5; multiple <= 4; multiple += 0.5 {
		bound := min(maxMagnitude+multiple*tailScale, limit)
		candidates = append(candidates, clipCandidate{bound: bound, squaredError: unseenError * math.Exp((maxMagnitude-bound)/tailScale)})
	}
	return candidates, valueCount
}

// Grid describes the quantization levels that a range is chosen for.
type Grid struct {
	// StepCount is the number of levels minus one.
	StepCount   int
	IsSymmetric bool
	// CoversExtremes restricts the choice to ranges that clip no calibration value.
	CoversExtremes bool
}

// ChooseRange returns the range within limits that minimizes the expected squared error of rounding and clipping. Values
// beyond extremes count as equal to its bounds. The result is extremes unless another range divides the error by minGain.
func (h *Histogram) ChooseRange(extremes, limits pal.Interval, grid Grid, minGain float64) pal.Interval {
	if IsEmpty(extremes) {
		return extremes
	}
	uppers, positiveCount := listClipCandidates(h.counts[:binsPerSign], max(float64(extremes.Max), 0), float64(limits.Max))
	lowers, negativeCount := listClipCandidates(h.counts[binsPerSign:], max(-float64(extremes.Min), 0), -float64(limits.Min))
	if grid.CoversExtremes {
		uppers = slices.DeleteFunc(uppers, func(c clipCandidate) bool { return c.bound < float64(extremes.Max) })
		lowers = slices.DeleteFunc(lowers, func(c clipCandidate) bool { return c.bound < -float64(extremes.Min) })
	}
	computeError := func(lower, upper clipCandidate) float64 {
		width := lower.bound + upper.bound
		if grid.IsSymmetric {
			width = 2 * max(lower.bound, upper.bound)
		}
		step := width / float64(grid.StepCount)
		return (positiveCount+negativeCount)*step*step/12 + lower.squaredError + upper.squaredError
	}
	best, minError := extremes, computeError(lowers[0], uppers[0])/minGain
	for _, lower := range lowers {
		for _, upper := range uppers {
			if squaredError := computeError(lower, upper); squaredError < minError {
				best = pal.Interval{Min: float32(-lower.bound), Max: float32(upper.bound)}
				minError = squaredError
			}
		}
	}
	return best
}

// FindOutlierThreshold returns the magnitude above which a sample is an outlier, given the largest magnitude of each
// sample. Outliers are few, and a wide gap separates them from the rest. The result is +Inf if there are none.
func FindOutlierThreshold(magnitudes []float32) float32 {
	const minSampleCount, samplesPerOutlier, minGapRatio = 8, 25, 4
	if len(magnitudes) >= minSampleCount {
		sorted := slices.Sorted(slices.Values(magnitudes))
		for outlierCount := max(len(sorted)/samplesPerOutlier, 1); outlierCount > 0; outlierCount-- {
			inlier, outlier := sorted[len(sorted)-outlierCount-1], sorted[len(sorted)-outlierCount]
			if inlier > 0 && outlier > minGapRatio*inlier {
				return inlier
			}
		}
	}
	return pal.Unbounded().Max
}
