package quantize

import (
	"fmt"
	"slices"

	"github.com/tflrun/tflrun/interp/quantize/internal/ranges"
)

// markOutliers marks the samples of c whose magnitude is far above that of the others, and adds a note for each. tensor
// describes what getMagnitude measures.
func (q *quantizer) markOutliers(c *calibration, tensor string, getMagnitude func(*retainedSample) float32) {
	consequence := "is ignored"
	if q.recipe.IsStatic() && !q.usesHistograms() {
		consequence = "widens the ranges"
	}
	inliers := slices.DeleteFunc(slices.Clone(c.samples), isOutlier)
	var magnitudes []float32
	for _, s := range inliers {
		magnitudes = append(magnitudes, getMagnitude(s))
	}
	threshold := ranges.FindOutlierThreshold(magnitudes)
	for i, s := range inliers {
		if magnitudes[i] > threshold {
			s.isOutlier = true
			q.notes = append(q.notes, fmt.Sprintf("%v is an outlier, and %s: %s has a magnitude of %.3g, against %.3g in the other samples",
				s.sample, consequence, tensor, magnitudes[i], threshold))
		}
	}
}

func isOutlier(s *retainedSample) bool { return s.isOutlier }

func (q *quantizer) markInputOutliers(c *calibration) {
	for position, input := range c.data.model.Inputs() {
		q.markOutliers(c, fmt.Sprintf("input %q", input.Name), func(s *retainedSample) float32 { return s.magnitudes[position] })
	}
}

// markScoreOutliers marks the samples with extremely negative detection logits. Such a sample looks ordinary, but drives a
// detector's activations far beyond their usual range. Other large outputs may be the rare events that a model must find.
func (q *quantizer) markScoreOutliers(c *calibration) {
	calculator := ranges.NewCalculator()
	for position, output := range c.data.model.Outputs() {
		if c.isScoreOutput[position] {
			q.markOutliers(c, fmt.Sprintf("output %q", output.Name), func(s *retainedSample) float32 {
				return max(-calculator.ComputeStats(s.expected[position]).Finite.Min, 0)
			})
		}
	}
}

// removeOutliers drops the marked samples, and reports whether there were any. Other quantizers keep their samples.
func (q *quantizer) removeOutliers() (hadOutliers bool) {
	q.calibrations = slices.Clone(q.calibrations)
	for i, c := range q.calibrations {
		inliers := *c
		inliers.samples = slices.DeleteFunc(slices.Clone(c.samples), isOutlier)
		q.calibrations[i] = &inliers
		hadOutliers = hadOutliers || len(inliers.samples) < len(c.samples)
	}
	return hadOutliers
}
