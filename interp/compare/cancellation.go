package compare

import (
	"slices"

	"github.com/tflrun/tflrun/interp"
	"github.com/tflrun/tflrun/schema"
)

// A quantizer that fits weights to data makes them deviate from the float weights on purpose, to cancel errors of their input.
// That part of a layer's local error is harmless, and it makes the errors of earlier layers less harmful. It shows in the
// inner product with the layer's total error: an error that is independent of the inherited one has its entire energy in
// common with the total error, and a least-squares correction has none.

// errorProducts holds the inner products of the local and the total error of an operator with weights.
type errorProducts struct {
	signalEnergy, localEnergy, totalEnergy, sharedEnergy float64
	// levelSum is the sum of the valueCount local errors, in units of the output's scale.
	levelSum, valueCount float64
}

func (p *errorProducts) add(other errorProducts) {
	p.signalEnergy += other.signalEnergy
	p.localEnergy += other.localEnergy
	p.totalEnergy += other.totalEnergy
	p.sharedEnergy += other.sharedEnergy
	p.levelSum += other.levelSum
	p.valueCount += other.valueCount
}

// isRoundedUp reports whether the mean local error is about half of the output's scale. The quantizer adds that to the bias of
// detection logits, so that they are rounded up.
func (p *errorProducts) isRoundedUp() bool {
	return p.levelSum > 0.35*p.valueCount && p.levelSum < 0.75*p.valueCount
}

// canMeasureCancellation reports whether op has weights whose error is not hidden by a dynamic quantization of its input.
// That noise differs between the isolated operator and the entire model, so it would look like a correction.
func (g *graph) canMeasureCancellation(op *schema.Operator) bool {
	weights := g.findWeights(op)
	if weights == nil {
		return false
	}
	isHybrid := weights.Quantization != nil && g.Tensors[op.Outputs[0]].Quantization == nil && g.Tensors[op.Inputs[g.rules.Lookup(op).Weights.Input]] == weights
	return !isHybrid || weights.Type.Bits() < 8
}

// correlateErrors accumulates the errorProducts of probe for one sample. observed is its tensor in the entire candidate.
func (w *worker) correlateErrors(probe *probe, observed *interp.Tensor) error {
	localErrors, expected := w.localErrors[probe.index].total, w.referenceValues[probe.referenceTensor]
	if len(localErrors) == 0 {
		return nil
	}
	actual, err := viewAsFloats(observed, &w.actualBuffer)
	if err != nil || len(actual) != len(localErrors) || len(expected) != len(localErrors) {
		return err
	}
	products, limits := errorProducts{valueCount: float64(len(localErrors))}, probe.effectRange
	var sum float64
	for i, value := range localErrors {
		local, total := float64(value), float64(actual[i]-min(max(expected[i], limits.Min), limits.Max))
		sum += local
		products.signalEnergy += float64(expected[i]) * float64(expected[i])
		products.localEnergy += local * local
		products.totalEnergy += total * total
		products.sharedEnergy += local * total
	}
	if probe.quantizer != nil {
		products.levelSum = sum / float64(probe.quantizer.Scale)
	}
	if isFinite(products.totalEnergy) {
		w.chunk.effectStats[probe.index].products.add(products)
	}
	return nil
}

// computeWeightEnergy returns the energy of the local error without the rounding of the output.
func computeWeightEnergy(effect *effectStats, local *localErrorStats) float64 {
	if local.totalError <= local.quantizationError {
		return 0
	}
	return effect.products.localEnergy * (1 - local.quantizationError/local.totalError)
}

// computeCancellingFraction returns the fraction of the error of a layer's weights that cancels errors of its input.
func computeCancellingFraction(effect *effectStats, local *localErrorStats) float64 {
	weightEnergy := computeWeightEnergy(effect, local)
	// Weights that differ that much are not a correction, but come from another training run.
	const maxRelativeEnergy = 0.25
	if weightEnergy == 0 || weightEnergy > maxRelativeEnergy*effect.products.signalEnergy {
		return 0
	}
	return min(max(1-effect.products.sharedEnergy/weightEnergy, 0), 1)
}

// computeSurvivingFractions returns, for each source tensor of the candidate, the fraction of its error that later layers do
// not cancel. It averages over a tensor's consumers.
func (p *plan) computeSurvivingFractions(totals measurements) []float64 {
	// The fraction for one layer is bounded, since it cannot cancel all of the noise.
	const minFraction = 0.1
	g := p.candidate
	fractions := slices.Repeat([]float64{1}, len(g.Tensors))
	useCounts := make([]float64, len(g.Tensors))
	for _, op := range slices.Backward(g.Operators) {
		if len(op.Outputs) == 0 || isConversion(op) {
			continue
		}
		fraction := fractions[op.Outputs[0]]
		if probe := p.probesByTensor[op.Outputs[0]]; probe != nil {
			effect, local := &totals.effectStats[probe.index], &totals.errorStats[probe.index].local
			cancelledEnergy := computeWeightEnergy(effect, local) * computeCancellingFraction(effect, local)
			inheritedEnergy := effect.products.totalEnergy - effect.products.localEnergy + 2*cancelledEnergy
			if inheritedEnergy > 0 {
				fraction *= max(1-cancelledEnergy/inheritedEnergy, minFraction)
			}
		}
		for _, position := range g.findActivationInputs(op) {
			source := g.getSource(op.Inputs[position])
			useCounts[source]++
			fractions[source] += (fraction - fractions[source]) / useCounts[source]
		}
	}
	return fractions
}
