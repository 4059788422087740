package compare

import (
	"fmt"
	"math"
	"slices"

	"github.com/tflrun/tflrun/pal"
	"github.com/tflrun/tflrun/schema"
)

// This file recognizes ranges that fit a tensor's values, but not their use by its consumers.

const (
	// maxMaskValue bounds the values of an additive mask. Their exponential underflows in float32.
	maxMaskValue = -100
	// minMaskScale is the scale from which SOFTMAX cannot tell its largest inputs apart.
	minMaskScale = 0.25
	// confidentLogit is the logit of a probability of 0.6.
	confidentLogit = 0.405
)

// findConsumerCause explains an error that is dominated by the quantization of tensor, which op produces. The cause is
// empty if the consumers are not the reason.
func (a *errorAnalyzer) findConsumerCause(tensor *Tensor, op *schema.Operator, requiredFraction Metric) (Cause, string) {
	copies := a.candidate.listMovedCopies(a.candidate.getSource(tensor.Tensor))
	findConsumer := func(code schema.OpCode) int {
		for _, index := range copies {
			for _, consumer := range a.candidate.getConsumers(index) {
				if a.candidate.Operators[consumer].Code == code {
					return consumer
				}
			}
		}
		return schema.Absent
	}
	softmax := findConsumer(schema.OpSoftmax)
	if softmax != schema.Absent && a.candidate.findWeights(op) == nil && min(tensor.ReferenceMin, tensor.RangeMin) <= maxMaskValue && tensor.Scale >= minMaskScale {
		return Mask, fmt.Sprintf("a mask%s stretches the range down to %.4g, so the scale %.3g erases the scores that operator %d (SOFTMAX) reads; more calibration data will not help",
			a.describeCoarsestInput(op), tensor.RangeMin, tensor.Scale, softmax)
	}

	holdsLogits := findConsumer(schema.OpLogistic) != schema.Absent || slices.ContainsFunc(a.outputs, func(output *Tensor) bool {
		return output.losesDetections() && slices.Contains(copies, a.candidate.getSource(output.Tensor))
	})
	if holdsLogits && tensor.ReferenceMin < 0 && tensor.ReferenceMax > confidentLogit && (tensor.RangeMax < confidentLogit || tensor.Scale > 2*tensor.ReferenceMax) {
		return ExcludedThreshold, fmt.Sprintf("the logits reach %.4g, but in the range %.4g to %.4g with scale %.3g none exceeds the decision threshold 0",
			tensor.ReferenceMax, tensor.RangeMin, tensor.RangeMax, tensor.Scale)
	}

	concatenation := findConsumer(schema.OpConcatenation)
	isSmallOperand := concatenation != schema.Absent && requiredFraction < minUsedFraction
	if op.Code == schema.OpConcatenation { // It has a local error only if it requantizes an operand.
		concatenation = tensor.Index
	} else if !isSmallOperand {
		return "", ""
	}
	return SharedScale, fmt.Sprintf("operator %d (CONCATENATION) gives small and large values one range, %.4g to %.4g, with scale %.3g",
		concatenation, tensor.RangeMin, tensor.RangeMax, tensor.Scale)
}

// sensitiveRanges holds, for each saturating operator, the inputs beyond which its output barely changes. For SOFTMAX
// that depends on the largest input of the row, so any lower limit below zero is accepted.
var sensitiveRanges = map[schema.OpCode]pal.Interval{
	schema.OpSoftmax: {Min: 0, Max: math.MaxFloat32}, schema.OpLogistic: {Min: -5, Max: 5}, schema.OpTanh: {Min: -2.5, Max: 2.5},
	schema.OpRelu: {Min: 0, Max: math.MaxFloat32}, schema.OpRelu6: {Min: 0, Max: 6}, schema.OpReluN1To1: {Min: -1, Max: 1},
	schema.OpHardSwish: {Min: -3, Max: math.MaxFloat32},
}

// findSignificantRanges returns each limit of the tensor's quantization range at which all its consumers saturate, and an
// infinite limit otherwise. A quantizer clips there on purpose. The second result is the same, but unbounded before a
// SOFTMAX, where only the effect shows whether the clipping is harmless.
func (g *graph) findSignificantRanges(tensor int) (significant, harmless pal.Interval) {
	rangeMin, rangeMax, isQuantized := computeRepresentableRange(g.Tensors[tensor])
	copies := g.listMovedCopies(g.getSource(tensor))
	isOutput := slices.ContainsFunc(g.Outputs, func(output int) bool { return slices.Contains(copies, g.getSource(output)) })
	if !isQuantized || isOutput {
		return pal.Unbounded(), pal.Unbounded()
	}
	hasSoftmax := false
	significant = pal.Interval{Min: float32(rangeMin), Max: float32(rangeMax)}
	// The zero point moves a limit by up to one step.
	scale := g.Tensors[tensor].Quantization.Scales[0]
	for _, index := range copies {
		for _, consumer := range g.getConsumers(index) {
			op := g.Operators[consumer]
			if isConversion(op) || len(op.Outputs) > 0 && slices.Contains(copies, op.Outputs[0]) {
				continue
			}
			hasSoftmax = hasSoftmax || op.Code == schema.OpSoftmax
			sensitive, saturates := sensitiveRanges[op.Code]
			if !saturates || significant.Min > sensitive.Min+scale {
				significant.Min = pal.Unbounded().Min
			}
			if !saturates || significant.Max < sensitive.Max-scale {
				significant.Max = pal.Unbounded().Max
			}
		}
	}
	if hasSoftmax {
		return significant, pal.Unbounded()
	}
	return significant, significant
}

// describeCoarsestInput names the input of op with the largest scale, and its producer, in parentheses after a space.
func (a *errorAnalyzer) describeCoarsestInput(op *schema.Operator) (description string) {
	var maxScale float32
	for _, index := range op.Inputs {
		if index == schema.Absent || !hasScale(a.candidate.Tensors[index]) || len(a.candidate.Tensors[index].Quantization.Scales) != 1 {
			continue
		}
		input := a.candidate.Tensors[index]
		if input.Quantization.Scales[0] <= maxScale {
			continue
		}
		maxScale = input.Quantization.Scales[0]
		origin := ""
		if producer := a.candidate.getProducer(index); producer != nil {
			origin = fmt.Sprintf(" from operator %d, %s,", a.candidate.properties[index].producer, producer.Name())
		}
		description = fmt.Sprintf(" (%q%s with scale %.3g)", input.Name, origin, maxScale)
	}
	return description
}
