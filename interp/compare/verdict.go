package compare

import (
	"cmp"
	"fmt"
	"math"
	"slices"

	"github.com/tflrun/tflrun/internal/text"
)

// Verdict is a coarse classification of the least accurate output or group of one.
type Verdict string

// The values of Verdict. Top-1 agreement applies only to the outputs of a softmax.
const (
	// Identical means that no output has any error.
	Identical Verdict = "identical"
	// Close means an SQNR of at least 20 dB and a top-1 agreement of at least 95%.
	Close Verdict = "close"
	// Degraded means an SQNR of at least 10 dB and a top-1 agreement of at least 80%.
	Degraded Verdict = "degraded"
	// Far means lower metrics, a Fault, or a mismatch in size or in non-finite values.
	Far Verdict = "far"
)

// hasAnomalyMismatch reports whether the two tensors ever differ in size or in their non-finite values.
func (t *Tensor) hasAnomalyMismatch() bool { return t.NonFiniteMismatchCount+t.ShapeMismatchCount > 0 }

func (t *Tensor) losesDetections() bool { return t.OutputQuality != nil && t.hasLostDetections }

// findWorstGroup returns the group of an output with the lowest SQNR. It has no name if that is the entire output.
func (t *Tensor) findWorstGroup() Group {
	return slices.MinFunc(append([]Group{{SQNR: t.SQNR}}, t.Groups...), func(a, b Group) int { return cmp.Compare(a.SQNR, b.SQNR) })
}

func (t *Tensor) isSoftmaxOutput() bool { return t.Agreement != nil && t.IsProbability }

func computeVerdict(outputs []*Tensor) Verdict {
	meetsLimits := func(minSQNR, minTop1 Metric) bool {
		return !slices.ContainsFunc(outputs, func(output *Tensor) bool {
			// The negated comparison also rejects NaN.
			return !(output.findWorstGroup().SQNR >= minSQNR) || output.Fault != "" || output.hasAnomalyMismatch() || output.isSoftmaxOutput() && output.Top1 < minTop1
		})
	}
	switch {
	case meetsLimits(Metric(math.Inf(1)), 1):
		return Identical
	case meetsLimits(20, 0.95):
		return Close
	case meetsLimits(10, 0.8):
		return Degraded
	}
	return Far
}

var verdictPhrases = map[Verdict]string{
	Identical: "are identical to the reference's",
	Close:     "are close to the reference's",
	Degraded:  "are noticeably degraded",
	Far:       "are far from the reference's",
}

// Summary returns one sentence with the verdict and the metrics of the least accurate output.
func (r *Report) Summary() string {
	summary := fmt.Sprintf("The outputs %s over %s", verdictPhrases[r.Verdict], text.FormatCount(r.SampleCount, "step", "steps"))
	if r.Verdict == Identical {
		return summary + "."
	}
	worst := slices.MinFunc(r.Outputs, func(a, b *Tensor) int { return cmp.Compare(a.findWorstGroup().SQNR, b.findWorstGroup().SQNR) })
	worstGroup := worst.findWorstGroup()
	summary += fmt.Sprintf(": SQNR %.1f dB", worstGroup.SQNR)
	if worstGroup.Name != "" {
		summary += " in " + worstGroup.Name
	} else if len(r.Outputs) > 1 {
		summary += " at worst"
	} else if worst.isSoftmaxOutput() {
		summary += ", top-1 agreement " + formatPercent(worst.Top1)
	}
	if slices.ContainsFunc(r.Outputs, (*Tensor).losesDetections) {
		summary += ", and lost detections"
	}
	if slices.ContainsFunc(r.Outputs, (*Tensor).hasAnomalyMismatch) {
		summary += ", and NaNs, infinities or sizes that do not match"
	}
	return summary + "."
}
