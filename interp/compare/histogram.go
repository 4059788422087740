package compare

import "math"

const (
	binCount = 512
	// histogramBytes is the approximate size of a histogramBuilder.
	histogramBytes = 2 * binCount * 8
	// maxValuesPerSample is the approximate limit on the values that one sample adds to a histogram.
	maxValuesPerSample = 2048
	// minWidthExponent is the base-2 exponent of the initial bin width, which is the smallest subnormal float32.
	minWidthExponent = -149
)

// histogramBuilder counts values in bins that are centered on zero. The bin width is a power of two that doubles
// whenever a value is out of range, so the result does not depend on the order of the values.
type histogramBuilder struct {
	// doublingCount is the number of times that the bin width has doubled.
	doublingCount int
	// counts holds the bins of the reference, and then those of the candidate.
	counts [2][binCount]int64
}

func (h *histogramBuilder) binWidth() float64 { return math.Ldexp(1, minWidthExponent+h.doublingCount) }

func (h *histogramBuilder) doubleBinWidth() {
	h.doublingCount++
	for series, oldCounts := range h.counts {
		h.counts[series] = [binCount]int64{}
		for bin, count := range oldCounts {
			h.counts[series][binCount/4+bin/2] += count
		}
	}
}

// addValues counts a strided subset of the values, which must be finite. To visit every channel, the stride is coprime
// to 2 and 3 and does not divide the length. The start offset varies with sampleIndex.
func (h *histogramBuilder) addValues(expected, actual []float32, sampleIndex int) {
	stride := len(expected)/maxValuesPerSample + 1
	for stride > 1 && len(expected)%stride == 0 || stride%2 == 0 || stride%3 == 0 {
		stride++
	}
	inverseWidth := 1 / h.binWidth()
	for i := sampleIndex % stride; i < len(expected); i += stride {
		for series, value := range [...]float32{expected[i], actual[i]} {
			for math.Abs(float64(value)*inverseWidth) >= binCount/2 {
				h.doubleBinWidth()
				inverseWidth /= 2
			}
			h.counts[series][int(math.Floor(float64(value)*inverseWidth))+binCount/2]++
		}
	}
}

// moveCountsFrom adds the counts of other to h, and clears them in other. Both end up with the larger bin width.
func (h *histogramBuilder) moveCountsFrom(other *histogramBuilder) {
	for h.doublingCount < other.doublingCount {
		h.doubleBinWidth()
	}
	for other.doublingCount < h.doublingCount {
		other.doubleBinWidth()
	}
	for series := range h.counts {
		for bin, count := range &other.counts[series] {
			h.counts[series][bin] += count
		}
	}
	clear(other.counts[:])
}

// Histogram counts a subset of a tensor's values in both models. Bin i covers [Start + i*Width, Start + (i+1)*Width).
type Histogram struct {
	Start, Width         float64
	Reference, Candidate []int64
}

// build returns the histogram without its leading and trailing empty bins, or nil if all bins are empty.
func (h *histogramBuilder) build() *Histogram {
	start, end := binCount, 0
	for bin := range binCount {
		if h.counts[0][bin]+h.counts[1][bin] > 0 {
			start = min(start, bin)
			end = bin + 1
		}
	}
	if end == 0 {
		return nil
	}
	return &Histogram{
		Start:     float64(start-binCount/2) * h.binWidth(),
		Width:     h.binWidth(),
		Reference: h.counts[0][start:end],
		Candidate: h.counts[1][start:end],
	}
}
