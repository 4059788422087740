package compare

import (
	"fmt"
	"math"
	"slices"
	"strconv"

	"github.com/tflrun/tflrun/internal/numbers"
	"github.com/tflrun/tflrun/interp/inspect"
	"github.com/tflrun/tflrun/ops"
	"github.com/tflrun/tflrun/schema"
)

// Cause is the likely source of most of a layer's local error.
type Cause string

// The values of Cause.
const (
	// InputRange means that a model input exceeds the range that it was calibrated for.
	InputRange Cause = "input outside the calibrated range"
	// Clipping means that the quantization range is too narrow for the values.
	Clipping Cause = "clipping"
	// WastedRange means that the quantization range is much wider than the values require.
	WastedRange Cause = "wasted range"
	// Mask means that an additive mask widens the range of the scores that a SOFTMAX reads.
	Mask Cause = "mask"
	// SharedScale means that a CONCATENATION forces small values to share the scale of large ones.
	SharedScale Cause = "scale shared by a concatenation"
	// ExcludedThreshold means that no quantized logit can exceed 0, so that nothing is detected.
	ExcludedThreshold Cause = "range excludes the decision threshold"
	// Rounding means that the quantization range is appropriate, and the error is ordinary quantization noise.
	Rounding Cause = "rounding"
	// PerChannel means that the weights have a per-tensor scale although their channels have very different ranges.
	PerChannel Cause = "weights need per-channel scales"
	// Weights means any other quantization error in constants.
	Weights Cause = "weight error"
	// DifferentWeights means that the weights differ from the reference's by more than quantization can explain.
	DifferentWeights Cause = "different weights"
	// Correction means that float weights deviate from the reference's in order to cancel the errors of earlier layers.
	Correction Cause = "correction of earlier errors"
	// DynamicInput means the dynamic quantization of a hybrid operator's float input.
	DynamicInput Cause = "input quantized on the fly"
	// RuleViolation means that the operator violates TFLite's quantization specification.
	RuleViolation Cause = "broken quantization rule"
	// Arithmetic means that none of the above applies: the two kernels use different approximations or precisions.
	Arithmetic Cause = "arithmetic"
)

const (
	// minUsedFraction is the fraction of the quantization range below which the cause is WastedRange.
	minUsedFraction = 1.0 / 3
	// minCauseGainDB is the reduction in weight noise that per-channel scales must give for the cause PerChannel.
	minCauseGainDB = 3
	// minNoteGainDB is the reduction at which a note suggests per-channel scales when weight error is not measured.
	minNoteGainDB = 12
)

// errorAnalyzer attributes local errors to causes.
type errorAnalyzer struct {
	*plan
	outputs []*Tensor
	// violations holds the first quantization rule violation of each candidate operator that has one, by operator index.
	violations map[int]string
	// overflows lists the candidate operators whose integer arithmetic can wrap around.
	overflows []inspect.Finding
	// perChannelGains caches the results of estimatePerChannelGain, by weights tensor.
	perChannelGains map[*schema.Tensor]float64
}

func newErrorAnalyzer(p *plan, outputs []*Tensor) *errorAnalyzer {
	analyzer := &errorAnalyzer{plan: p, outputs: outputs, violations: map[int]string{}, perChannelGains: map[*schema.Tensor]float64{}}
	model := p.candidate.model
	operators, _ := model.Operators() // The observed interpreters have already prepared the same operators.
	analyzer.overflows = inspect.FindOverflows(operators)
	violations := slices.Concat(analyzer.overflows, inspect.FindViolations(model.Schema(), model.OperatorDefinitions()...))
	for _, violation := range slices.Backward(violations) {
		if violation.Subgraph == model.Subgraph() {
			analyzer.violations[violation.Operator] = violation.Message
		}
	}
	return analyzer
}

// findCause decomposes the local error into clipping, rounding of the output, and the remainder that the operator adds.
// It returns the cause of the component with the largest effect, and advice for the user.
func (a *errorAnalyzer) findCause(tensor *Tensor, local *localErrorStats, effect *effectStats) (Cause, string) {
	op := a.candidate.getProducer(tensor.Tensor)
	if tensor.Range != nil && computeRoundingFraction(effect, local) >= 0.5 || op == nil {
		return a.findRangeCause(tensor, op, local.clippingError >= local.quantizationError/2)
	}
	if violation, ok := a.violations[tensor.Index]; ok {
		return RuleViolation, violation
	}
	hasQuantizedConstant := slices.ContainsFunc(op.Inputs, a.isLowPrecisionConstant)
	// The dequantized model has the candidate's weights, except for those that the candidate quantizes at run time.
	hasEqualWeights := a.candidate.Subgraph == a.reference.Subgraph ||
		a.dequantized != nil && !slices.ContainsFunc(op.Inputs, a.isConstantQuantizedAtRunTime)
	gainDB := a.estimatePerChannelGain(op)
	switch {
	case a.dequantized != nil && tensor.Range == nil && hasQuantizedConstant:
		return DynamicInput, "the operator quantizes its float input to 8 bits on every invocation, and a few large values make the scale coarse"
	case hasEqualWeights:
	case a.hasFloatWeights(op) && computeCancellingFraction(effect, local) > 0.5:
		return Correction, "the weights differ from the reference's so as to cancel part of the input's error; this needs no fix"
	case a.hasUnrelatedWeights(op, tensor.Tensor):
		return DifferentWeights, "the weights are not a quantization of the reference's; check that the model was quantized from this reference"
	case gainDB >= minCauseGainDB:
		return PerChannel, fmt.Sprintf("the %v weights have one scale for channels with very different ranges; per-channel scales would reduce their noise by about %.0f dB",
			a.candidate.findWeights(op).Type, gainDB)
	case hasQuantizedConstant:
		return Weights, "most of the error comes from quantized constants; use more bits or smaller blocks, or keep the layer in float"
	}
	return Arithmetic, "the error exceeds the output's rounding error, because the kernels differ in their approximations or intermediate precision"
}

func (a *errorAnalyzer) hasFloatWeights(op *schema.Operator) bool {
	weights := a.candidate.findWeights(op)
	return weights != nil && weights.Quantization == nil
}

// isLowPrecisionConstant reports whether a candidate tensor is a constant that is stored with at most 16 bits.
func (a *errorAnalyzer) isLowPrecisionConstant(tensor int) bool {
	return tensor != schema.Absent && a.candidate.properties[tensor].isConstant &&
		a.candidate.Tensors[a.candidate.getSource(tensor)].Type.Bits() <= 16
}

// isConstantQuantizedAtRunTime reports whether a candidate tensor is the output of a QUANTIZE operator on a constant.
func (a *errorAnalyzer) isConstantQuantizedAtRunTime(tensor int) bool {
	if tensor == schema.Absent || !a.candidate.properties[tensor].isConstant {
		return false
	}
	op := a.candidate.getProducer(tensor)
	return op != nil && op.Code == schema.OpQuantize
}

// findRangeCause explains an error that is dominated by the quantization of tensor. op is nil for a model input.
func (a *errorAnalyzer) findRangeCause(tensor *Tensor, op *schema.Operator, isMostlyClipping bool) (Cause, string) {
	if tensor.Range == nil {
		return Rounding, "the values are rounded to " + tensor.Type
	}
	ranges := fmt.Sprintf("they span %.4g to %.4g, and the range is %.4g to %.4g", tensor.ReferenceMin, tensor.ReferenceMax, tensor.RangeMin, tensor.RangeMax)
	isInput := a.candidate.getProducer(a.candidate.getSource(tensor.Tensor)) == nil
	// A quantization range must include zero.
	requiredFraction := (max(tensor.ReferenceMax, 0) - min(tensor.ReferenceMin, 0)) / (tensor.RangeMax - tensor.RangeMin)
	if op != nil {
		if cause, advice := a.findConsumerCause(tensor, op, requiredFraction); cause != "" {
			return cause, advice
		}
	}
	clipped := fmt.Sprintf("%s of the values are clipped: %s", formatPercent(tensor.ClippedFraction), ranges)
	underused := fmt.Sprintf("the values need only %s of the range: %s", formatPercent(requiredFraction), ranges)
	switch {
	case op != nil && a.hasFixedOutputRange(op):
		return Rounding, fmt.Sprintf("the operator has a fixed output range, with scale %.3g; only more bits or a float output would help", tensor.Scale)
	case isMostlyClipping && isInput:
		return InputRange, clipped + "; check the normalization, or calibrate on data like this"
	case isMostlyClipping:
		return Clipping, clipped + "; calibrate on data like this"
	case requiredFraction < minUsedFraction && op != nil && a.candidate.rules.Lookup(op).Scales == ops.OutputTakesInputScale:
		return WastedRange, underused + ", which must equal the range of the operator's input"
	case requiredFraction < minUsedFraction:
		return WastedRange, underused + "; look for outliers in the calibration data"
	}
	return Rounding, fmt.Sprintf("the range fits the values, with scale %.3g; only more bits, or clipping outliers, would help", tensor.Scale)
}

func (p *plan) hasFixedOutputRange(op *schema.Operator) bool {
	rule := p.candidate.rules.Lookup(op).Scales
	return rule == ops.OutputZeroToOne || rule == ops.OutputMinusOneToOne
}

// estimatePerChannelGain returns by how many dB per-channel scales would reduce the quantization noise of the weights
// of op. It returns 0 unless op has weights with a per-tensor scale.
func (a *errorAnalyzer) estimatePerChannelGain(op *schema.Operator) float64 {
	weights := a.candidate.findWeights(op)
	if weights == nil || weights.Quantization == nil || len(weights.Quantization.Scales) != 1 {
		return 0
	}
	if gainDB, ok := a.perChannelGains[weights]; ok {
		return gainDB
	}
	values := a.candidate.readConstant(weights)
	axis := a.candidate.rules.ChannelAxis(op, weights)
	if values == nil || axis >= len(weights.Shape) {
		return 0
	}
	layout := numbers.NewChannelLayout(weights.Shape, axis)
	maxMagnitudes := make([]float64, layout.Count)
	for i, value := range values {
		channel := layout.ChannelIndex(i)
		maxMagnitudes[channel] = max(maxMagnitudes[channel], math.Abs(float64(value)))
	}
	// Noise power is proportional to the square of the scale, and the scale to the largest magnitude that it covers.
	var meanSquare float64
	for _, magnitude := range maxMagnitudes {
		meanSquare += magnitude * magnitude / float64(len(maxMagnitudes))
	}
	tensorMagnitude := slices.Max(maxMagnitudes)
	if tensorMagnitude > 0 {
		a.perChannelGains[weights] = float64(computeDecibels(tensorMagnitude*tensorMagnitude, meanSquare))
	}
	return a.perChannelGains[weights]
}

// hasUnrelatedWeights reports whether the mean absolute difference between the weights of op and those of the reference
// operator that is paired through the tensor output exceeds twice the largest scale.
func (a *errorAnalyzer) hasUnrelatedWeights(op *schema.Operator, output int) bool {
	referenceOp := a.reference.getProducer(a.matches[output].referenceTensor)
	// The weights of a layer with a prefix are transformed too.
	if prefix, _ := a.findPrefix(op); referenceOp == nil || prefix != nil {
		return false
	}
	candidate := a.candidate.findWeights(op)
	reference := a.reference.findWeights(referenceOp)
	if candidate == nil || reference == nil || !slices.Equal(candidate.Shape, reference.Shape) || candidate.Quantization == nil {
		return false
	}
	var maxScale float32
	for _, quantization := range []*schema.Quantization{candidate.Quantization, reference.Quantization} {
		if quantization == nil {
			continue
		}
		if quantization.Blocks != nil {
			return false
		}
		maxScale = max(maxScale, slices.Max(quantization.Scales))
	}
	candidateValues := a.candidate.readConstant(candidate)
	referenceValues := a.reference.readConstant(reference)
	if candidateValues == nil || referenceValues == nil {
		return false
	}
	difference := newStatsCalculator(a.isa).measureDistance(candidateValues, referenceValues)
	return difference.Sum > 2*float64(maxScale)*float64(len(candidateValues))
}

// findPerChannelCandidates returns the indices of the operators whose per-channel gain is at least minNoteGainDB.
func (a *errorAnalyzer) findPerChannelCandidates() (indices []string) {
	for index, op := range a.candidate.Operators {
		if a.estimatePerChannelGain(op) >= minNoteGainDB {
			indices = append(indices, strconv.Itoa(index))
		}
	}
	return indices
}
