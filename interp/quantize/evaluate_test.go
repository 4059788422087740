package quantize

import (
	"slices"
	"testing"
)

func TestOneAmbiguousSampleDoesNotDecideAComparison(t *testing.T) {
	newEvaluation := func(distortions []float64) *evaluation {
		return &evaluation{distortions: distortions, heldOutDistortions: distortions[80:]}
	}
	base := newEvaluation(slices.Repeat([]float64{1}, 100))
	for name, c := range map[string]struct {
		distortions []float64
		expected    bool
	}{
		"one held-out sample":   {append(slices.Repeat([]float64{0.5}, 99), 60), false},
		"all samples by 5%":     {slices.Repeat([]float64{1.05}, 100), false},
		"all samples by 20%":    {slices.Repeat([]float64{1.2}, 100), true},
		"every held-out sample": {slices.Concat(slices.Repeat([]float64{0.1}, 80), slices.Repeat([]float64{1.5}, 20)), true},
	} {
		if actual := newEvaluation(c.distortions).isClearlyWorse(base); actual != c.expected {
			t.Errorf("a larger error in %s: isClearlyWorse is %v, expected %v", name, actual, c.expected)
		}
	}
}
