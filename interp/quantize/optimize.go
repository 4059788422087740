package quantize

import (
	"cmp"
	"errors"
	"math"
	"slices"

	"github.com/tflrun/tflrun/internal/memlimit"
	"github.com/tflrun/tflrun/interp/internal/equalize"
	"github.com/tflrun/tflrun/interp/quantize/internal/recipe"
	"github.com/tflrun/tflrun/schema"
)

// allSamples is the sample limit of an evaluation on every retained sample.
const allSamples = math.MaxInt

func (q *quantizer) usesAlgorithm(algorithm recipe.Algorithm) bool {
	return q.recipe.Uses(func(c recipe.Config) bool { return c.Algorithm == algorithm })
}

// comparesStreamedRanges reports whether the candidates are AverageRanges and ExtremeRanges.
func (q *quantizer) comparesStreamedRanges() bool {
	isMinMax := !q.recipe.Uses(func(c recipe.Config) bool { return c.Algorithm != recipe.MinMax })
	return q.recipe.IsStatic() && isMinMax && (q.Ranges == "" || q.Ranges == BestRanges)
}

// usesHistograms reports whether activations are quantized with ranges from the retained samples.
func (q *quantizer) usesHistograms() bool {
	return q.recipe.IsStatic() && !q.comparesStreamedRanges() && q.Ranges != ExtremeRanges && q.Ranges != AverageRanges
}

// profileSource measures the float model without the outlier samples that the options allow it to ignore. It also
// returns the groups of each subgraph that may be equalized.
func (q *quantizer) profileSource() (*modelVariant, map[int][]*equalize.Group, error) {
	ignoresOutliers := q.usesHistograms() || !q.recipe.IsStatic()
	if ignoresOutliers {
		q.removeOutliers()
	}
	original := newModelVariant(q.source)
	groups := map[int][]*equalize.Group{}
	for _, c := range q.calibrations {
		if q.usesAlgorithm(recipe.Auto) && ignoresOutliers {
			groups[c.subgraph] = equalize.FindGroups(q.source, c.subgraph)
		}
		channelTensors := map[int]bool{}
		for _, group := range groups[c.subgraph] {
			for _, tensor := range group.Tensors {
				channelTensors[tensor] = true
			}
		}
		if err := q.profileSubgraph(original, c, channelTensors); err != nil {
			return nil, nil, err
		}
		if ignoresOutliers {
			c.findScoreOutputs()
			q.markScoreOutliers(c)
		}
	}
	if ignoresOutliers && q.removeOutliers() {
		return q.profileSource()
	}
	return original, groups, nil
}

// optimize returns the best quantized model that it finds for the options.
func (q *quantizer) optimize() (*evaluation, error) {
	original, groups, err := q.profileSource()
	if err != nil {
		return nil, err
	}
	base, err := q.chooseRanges(original)
	if err == nil {
		base, err = q.chooseEqualization(base, groups)
	}
	if err == nil {
		base, err = q.chooseRotation(base)
	}
	if err != nil {
		return nil, err
	}
	if q.MinSQNR != 0 || q.MaxSize != 0 {
		return q.searchPrecisions(base)
	}
	return q.chooseRounding(base)
}

// chooseRanges returns the evaluation of the best range estimator that the options allow.
func (q *quantizer) chooseRanges(variant *modelVariant) (*evaluation, error) {
	c := candidate{variant: variant, ranges: q.Ranges}
	switch {
	case q.comparesStreamedRanges():
		ranges, err := q.compareStreamedRanges(variant)
		if err != nil {
			return nil, err
		}
		c.ranges = ranges
	case q.usesHistograms() && q.Ranges != HistogramRanges:
		c.ranges = HistogramRanges
		fromHistograms, err := q.evaluateCandidate(c, q.countComparisonSamples())
		if err != nil {
			return nil, err
		}
		c.ranges = ExtremeRanges
		return q.keepBetter(fromHistograms, c)
	}
	return q.evaluateCandidate(c, q.countComparisonSamples())
}

// minNoiseRatio is the factor, 0.5 dB, by which a candidate must reduce the noise power to replace the preferred one. A
// smaller reduction may be due to chance.
const minNoiseRatio = 1.122

// keepBetter evaluates alternative, and returns it if it is clearly better than preferred.
func (q *quantizer) keepBetter(preferred *evaluation, alternative candidate) (*evaluation, error) {
	e, err := q.evaluateCandidate(alternative, q.countComparisonSamples())
	if err == nil && minNoiseRatio*e.computeDistortion() >= preferred.computeDistortion() {
		return preferred, nil
	}
	return e, err
}

// compareStreamedRanges returns ExtremeRanges if it raises the mean SQNR of the outputs or changes none, and otherwise
// AverageRanges.
func (q *quantizer) compareStreamedRanges(variant *modelVariant) (Ranges, error) {
	average, err := q.evaluateCandidate(candidate{variant: variant, ranges: AverageRanges, hasFloatInterface: true}, allSamples)
	if err != nil {
		return "", err
	}
	extremes, err := q.evaluateCandidate(candidate{variant: variant, ranges: ExtremeRanges, hasFloatInterface: true}, allSamples)
	if err != nil {
		return "", err
	}
	const maxSQNR = 600
	var excessGain float64
	for i, output := range extremes.outputs {
		if gain := min(output.complete.Entire.SQNR, maxSQNR) - min(average.outputs[i].complete.Entire.SQNR, maxSQNR); gain != 0 {
			excessGain += gain - 10*math.Log10(minNoiseRatio)
		}
	}
	if excessGain >= 0 {
		return ExtremeRanges, nil
	}
	return AverageRanges, nil
}

// chooseEqualization returns base, or its equalized version unless that is clearly worse.
func (q *quantizer) chooseEqualization(base *evaluation, groups map[int][]*equalize.Group) (*evaluation, error) {
	b, err := q.planCandidate(base.candidate)
	if err != nil {
		return nil, err
	}
	var scalings []equalize.Scaling
	for _, p := range b.plans {
		for _, group := range groups[p.subgraphIndex] {
			scaling, isUseful, err := group.ChooseScaling(q.ctx, p.profile.channelRanges, p.describePrecision)
			if err != nil {
				return nil, err
			}
			if isUseful {
				scalings = append(scalings, scaling)
			}
		}
	}
	if len(scalings) == 0 {
		return base, nil
	}
	model, err := equalize.Apply(q.ctx, q.source, scalings)
	if err != nil {
		return nil, err
	}
	c := base.candidate
	c.variant = newModelVariant(model)
	c.variant.isEqualized = true
	if q.usesHistograms() {
		c.ranges = HistogramRanges
		for _, calibration := range q.calibrations {
			if err := q.profileSubgraph(c.variant, calibration, nil); err != nil {
				return nil, err
			}
		}
	}
	equalized, err := q.evaluateCandidate(c, q.countComparisonSamples())
	if err != nil || !equalized.isClearlyWorse(base) {
		return equalized, err
	}
	// Equalization can add weight error, which the fit reduces more than it does the error of activations.
	fittedBase, err := q.evaluateFitted(base)
	if err != nil {
		return nil, err
	}
	fittedEqualized, err := q.evaluateFitted(equalized)
	if err == nil && fittedEqualized.isClearlyWorse(fittedBase) {
		return base, nil
	}
	return equalized, err
}

// describePrecision returns the step counts of the operator with an index, for the noise model of equalization.
func (p *plan) describePrecision(index int) (precision equalize.Precision) {
	n := p.nodes[index]
	if n.form == "" || n.weights == schema.Absent {
		return precision
	}
	if !n.hasFloatWeights() {
		precision.WeightStepCount = 1<<(n.config.WeightType.Bits()-1) - 1
		precision.PerTensor = p.getScaleAxis(n) == schema.Absent
	}
	if n.form == Dynamic {
		precision.InputStepCount = math.MaxUint8
	}
	// The input is rounded to the narrowest type among the operator and its producer, even if one of them is float.
	for _, other := range p.nodes[:index+1] {
		if other.form == Static && (other == n || slices.Contains(other.Outputs, n.Inputs[0])) {
			stepCount := 1<<other.config.ActivationType.Bits() - 1
			precision.InputStepCount = min(cmp.Or(precision.InputStepCount, stepCount), stepCount)
		}
	}
	return precision
}

// evaluateFitted returns the evaluation of base with fitted weights, or base itself if the options or the memory limit do
// not allow a fit.
func (q *quantizer) evaluateFitted(base *evaluation) (*evaluation, error) {
	if base.fitted != nil {
		return base.fitted, nil
	}
	if !q.recipe.Uses(allowsFitting) {
		return base, nil
	}
	c := base.candidate
	c.fitsWeights = true
	fitted, err := q.evaluateCandidate(c, q.countComparisonSamples())
	if errors.Is(err, memlimit.ErrExceeded) && !q.usesAlgorithm(recipe.GPTQ) {
		base.result.Notes = append(base.result.Notes, "the weights are not fitted to the calibration data: "+err.Error())
		fitted, err = base, nil
	}
	base.fitted = fitted
	return fitted, err
}

// chooseRounding returns the complete evaluation of base with fitted weights, or of base if those are clearly worse.
func (q *quantizer) chooseRounding(base *evaluation) (*evaluation, error) {
	best, err := q.evaluateFitted(base)
	if err != nil {
		return nil, err
	}
	if !q.usesAlgorithm(recipe.GPTQ) && best.isClearlyWorse(base) {
		best = base
	}
	return q.completeEvaluation(best)
}
