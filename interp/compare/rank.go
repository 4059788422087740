package compare

import (
	"cmp"
	"math"
	"slices"

	"github.com/tflrun/tflrun/schema"
)

// minNarrowWeightFraction is the least harmful fraction of the error of weights below 8 bits. A correction that cancels only
// part of what it could makes the measured fraction too small.
const minNarrowWeightFraction = 0.25

// assignEffects sets the Effect of each tensor that has a local error, unless no effect was measured.
func (p *plan) assignEffects(tensorsByIndex []*Tensor, totals measurements) {
	distortions := make([]float64, len(p.probes))
	var totalDistortion float64
	survivingFractions := p.computeSurvivingFractions(totals)
	for i, probe := range p.probes {
		effect, local := &totals.effectStats[i], &totals.errorStats[i].local
		roundingFraction := computeRoundingFraction(effect, local)
		operatorFraction := 1 - computeCancellingFraction(effect, local)
		if weights := p.candidate.findWeights(p.candidate.getProducer(probe.candidateTensor)); weights != nil && weights.Type.Bits() < 8 {
			operatorFraction = max(operatorFraction, minNarrowWeightFraction)
		}
		harmfulFraction := roundingFraction + (1-roundingFraction)*operatorFraction
		distortions[i] = effect.computeDistortion() * harmfulFraction * survivingFractions[p.candidate.getSource(probe.candidateTensor)]
		totalDistortion += distortions[i]
		if tensor := tensorsByIndex[probe.candidateTensor]; tensor.LocalError != nil && harmfulFraction > 0 {
			tensor.roundingFraction = roundingFraction / harmfulFraction
		}
	}
	for i, probe := range p.probes {
		if tensor := tensorsByIndex[probe.candidateTensor]; tensor.LocalError != nil && totalDistortion > 0 {
			tensor.Effect = new(Metric(distortions[i] / totalDistortion))
		}
	}
}

func (t *Tensor) getEffect() float64 {
	if t.LocalError == nil || t.Effect == nil {
		return 0
	}
	return float64(*t.Effect)
}

func (t *Tensor) hasRangeFault() bool {
	return t.LocalError != nil && (t.Cause == Clipping || t.Cause == WastedRange || t.Cause == InputRange)
}

// minRangeFaultMarginDB is how much lower a bad range's local SQNR must be to rank before a fixed output range.
const minRangeFaultMarginDB = 10

// assignRanks ranks the tensors by descending effect on the outputs, and then by ascending local SQNR, except that:
//   - A range that loses the detections ranks first, since SQNR does not show that loss.
//   - Changing a tensor's range without rescaling the bias of its consumer also causes a RuleViolation in the consumer.
//     The range is the root cause of both, so it ranks before that consumer.
//   - On confident samples, a saturated SOFTMAX or LOGISTIC hides every error but the rounding of its fixed range. A much
//     worse range ranks before it, since other samples will show its effect.
func (p *plan) assignRanks(report *Report, tensorsByIndex []*Tensor) {
	ranked := slices.DeleteFunc(slices.Concat(report.Inputs, report.Layers), func(tensor *Tensor) bool {
		return tensor.LocalError == nil || tensor.Cause == ""
	})
	type sortKey struct{ effect, sqnr float64 }
	compareKeys := func(a, b sortKey) int { return cmp.Or(cmp.Compare(b.effect, a.effect), cmp.Compare(a.sqnr, b.sqnr)) }
	keys := map[*Tensor]sortKey{}
	for _, tensor := range ranked {
		key := sortKey{effect: tensor.getEffect(), sqnr: float64(tensor.OwnSQNR)}
		if tensor.Cause == ExcludedThreshold && slices.ContainsFunc(report.Outputs, (*Tensor).losesDetections) {
			key.effect++
		}
		keys[tensor] = key
	}
	for _, tensor := range ranked {
		if tensor.Cause == Rounding && tensor.Index != schema.Absent && p.hasFixedOutputRange(p.candidate.Operators[tensor.Index]) {
			var maxEffect float64
			for _, other := range ranked {
				if other.hasRangeFault() && other.OwnSQNR < tensor.OwnSQNR-minRangeFaultMarginDB {
					maxEffect = max(maxEffect, other.getEffect())
				}
			}
			if maxEffect > 0 {
				keys[tensor] = sortKey{effect: min(maxEffect, keys[tensor].effect), sqnr: keys[tensor].sqnr}
			}
		}
		if tensor.Cause != RuleViolation {
			continue
		}
		for _, index := range p.candidate.Operators[tensor.Index].Inputs {
			if index != schema.Absent && tensorsByIndex[index] != nil && tensorsByIndex[index].hasRangeFault() {
				input := tensorsByIndex[index]
				keys[input] = slices.MinFunc([]sortKey{keys[input], keys[tensor]}, compareKeys)
			}
		}
	}
	slices.SortStableFunc(ranked, func(a, b *Tensor) int { return compareKeys(keys[a], keys[b]) })
	for i, tensor := range ranked {
		tensor.Rank = i + 1
	}
}

// computeRoundingFraction returns the fraction of a probe's effect that is due to the quantization of its output. Where
// that was not measured, it is the fraction of the local error.
func computeRoundingFraction(effect *effectStats, local *localErrorStats) float64 {
	if effect.products.isRoundedUp() && local.totalError < 8*local.quantizationError {
		return 1
	}
	if effect.splitDistortion > 0 {
		return math.Min(1, effect.roundingDistortion/effect.splitDistortion)
	}
	if local.totalError > 0 {
		return math.Min(1, local.quantizationError/local.totalError)
	}
	return 0
}
