package quantize

import (
	"math"
	"slices"

	"github.com/tflrun/tflrun/interp/quantize/internal/ranges"
	"github.com/tflrun/tflrun/interp/quantize/internal/recipe"
	"github.com/tflrun/tflrun/pal"
	"github.com/tflrun/tflrun/schema"
)

// The limits of a tensor are the interval to which it can be clamped without a noticeable change of any consumer's result.
// Values beyond them, such as an attention mask's -10,000, need no quantization levels.

// monotoneOperators only select or copy values, so clamping their inputs is the same as clamping their outputs.
var monotoneOperators = []schema.OpCode{
	schema.OpReshape, schema.OpTranspose, schema.OpSqueeze, schema.OpExpandDims, schema.OpSlice, schema.OpStridedSlice,
	schema.OpConcatenation, schema.OpPack, schema.OpUnpack, schema.OpSplit, schema.OpSplitV, schema.OpSelect, schema.OpSelectV2,
	schema.OpBroadcastTo, schema.OpTile, schema.OpGather, schema.OpGatherND, schema.OpPadV2, schema.OpMaxPool2D,
	schema.OpMaximum, schema.OpMinimum, schema.OpReduceMax, schema.OpReduceMin, schema.OpDepthToSpace, schema.OpSpaceToDepth,
}

// getLimits returns the limits of a tensor. They are unbounded unless the ranges come from histograms.
func (p *plan) getLimits(tensor int) pal.Interval {
	if limits, ok := p.limits[tensor]; ok {
		return limits
	}
	return pal.Unbounded()
}

// propagateLimits fills p.limits, in reverse execution order.
func (p *plan) propagateLimits() error {
	p.limits = map[int]pal.Interval{}
	for _, index := range p.graph.Outputs {
		p.limits[index] = pal.Unbounded()
	}
	for _, n := range slices.Backward(p.nodes) {
		if readsOnlyShape(n) {
			continue
		}
		if n.Code == schema.OpAdd || n.Code == schema.OpSub || n.Code == schema.OpMul {
			if err := p.measureConstants(n); err != nil {
				return err
			}
		}
		for position, index := range n.Inputs {
			limits := pal.Unbounded()
			if p.isFloat(index) && len(n.Outputs) > 0 {
				limits = p.computeInputLimits(n, position)
			}
			if previous, ok := p.limits[index]; ok {
				limits = ranges.Merge(limits, previous)
			}
			p.limits[index] = limits
		}
	}
	return nil
}

// computeInputLimits returns the limits that n alone gives to one of its inputs.
func (p *plan) computeInputLimits(n *node, position int) pal.Interval {
	// exp(-cutoff) is a fraction of one quantization step of a probability.
	cutoff := float32(12)
	if n.config.ActivationType == schema.Int8 {
		cutoff = 7
	}
	limits := pal.Unbounded()
	switch n.Code {
	case schema.OpRelu:
		limits.Min = 0
	case schema.OpRelu6:
		limits = pal.Interval{Min: 0, Max: 6}
	case schema.OpReluN1To1:
		limits = pal.Interval{Min: -1, Max: 1}
	case schema.OpHardSwish:
		limits.Min = -3
	case schema.OpGelu:
		limits.Min = -float32(math.Sqrt(2 * float64(cutoff+1)))
	case schema.OpLogistic:
		limits = pal.Interval{Min: -cutoff, Max: cutoff}
	case schema.OpTanh:
		limits = pal.Interval{Min: -cutoff / 2, Max: cutoff / 2}
	case schema.OpSoftmax:
		options, isValid := n.Options.(*schema.SoftmaxOptions)
		rowMax, isMeasured := p.profile.minRowMaxima[n.Inputs[0]]
		if isValid && isMeasured && options.Beta > 0 && rowMax < ranges.InfinityThreshold {
			// All the other elements of a row may be clamped, and their errors add up.
			shape := p.graph.Tensors[n.Inputs[0]].Shape
			limits.Min = min(rowMax-(cutoff+float32(math.Log(float64(max(shape[len(shape)-1], 16)))))/options.Beta, 0)
		}
	case schema.OpAdd, schema.OpSub, schema.OpMul:
		if len(n.Inputs) == 2 && p.isFloat(n.Inputs[1-position]) && n.Activation() == schema.ActivationNone {
			return p.computeOperandLimits(n, position, cutoff)
		}
	default:
		if slices.Contains(monotoneOperators, n.Code) && n.Activation() == schema.ActivationNone {
			limits = ranges.Empty
			for _, index := range n.Outputs {
				limits = ranges.Merge(limits, p.getLimits(index))
			}
		}
	}
	return limits
}

// computeOperandLimits is computeInputLimits for ADD, SUB and MUL.
func (p *plan) computeOperandLimits(n *node, position int, cutoff float32) pal.Interval {
	operand, other := n.Inputs[position], n.Inputs[1-position]
	isGate := func(consumer *node) bool { return consumer.Code == schema.OpLogistic && consumer.Outputs[0] == other }
	output, stats := p.getLimits(n.Outputs[0]), p.getStats(other)
	otherRange := stats.Finite
	limits := pal.Unbounded()
	switch {
	case n.Code == schema.OpMul && slices.ContainsFunc(p.consumers[operand], isGate):
		// x * logistic(x) vanishes for a large negative x.
		limits.Min = -cutoff - 2
	case ranges.IsEmpty(otherRange) || stats.HasNaN || stats.HasPositiveInfinity:
	case n.Code == schema.OpAdd:
		// If both operands are clamped, their sum must still be below the output's limit.
		limits.Min = min(output.Min-max(otherRange.Max, 0), 0)
	case n.Code == schema.OpSub && position == 0 && stats.IsBounded():
		limits.Min = min(output.Min+min(otherRange.Min, 0), 0)
	case n.Code == schema.OpSub && position == 1:
		limits.Max = max(max(otherRange.Max, 0)-output.Min, 0)
	case n.Code == schema.OpMul && p.constants[other] != nil && stats.IsBounded() && otherRange.Min > 0:
		limits = pal.Interval{Min: output.Min / otherRange.Min, Max: output.Max / otherRange.Min}
	}
	return limits
}

// getRange returns the range in which to quantize a tensor to the activation type of config.
func (p *plan) getRange(tensor int, config recipe.Config) pal.Interval {
	stats := p.getStats(tensor)
	isConstant := p.constants[tensor] != nil
	if !isConstant && p.ranges == AverageRanges {
		return p.profile.movingAverages[tensor]
	}
	valueRange := stats.Clamp(p.getLimits(tensor))
	if histogram := p.profile.histograms[tensor]; histogram != nil && !isConstant && config.ActivationType == schema.Int8 {
		grid := ranges.Grid{StepCount: math.MaxUint8, IsSymmetric: config.SymmetricActivations, CoversExtremes: p.ranges == ExtremeRanges}
		// An input often lies on a grid that its extremes preserve, and the extremes of an output matter to its user.
		minGain := 1.05
		if slices.Contains(p.graph.Inputs, tensor) || slices.Contains(p.graph.Outputs, tensor) {
			minGain = 2
		}
		valueRange = histogram.ChooseRange(valueRange, p.getLimits(tensor), grid, minGain)
	}
	if p.isScoreLogits[tensor] {
		// The calibration data may hold no confident detection.
		const confidentLogit = 6
		valueRange.Max = max(valueRange.Max, min(confidentLogit, -valueRange.Min/8))
	}
	if stats.HasNegativeInfinity && p.getLimits(tensor).Min > -ranges.InfinityThreshold {
		// LiteRT's QUANTIZE adds the zero point to an int32 that has saturated, which wraps if the zero point is negative.
		valueRange.Min = min(valueRange.Min, -1.02*valueRange.Max)
	}
	return valueRange
}
