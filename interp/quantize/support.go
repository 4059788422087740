package quantize

import (
	"fmt"
	"slices"

	"github.com/tflrun/tflrun/interp/quantize/internal/ranges"
	"github.com/tflrun/tflrun/interp/quantize/internal/recipe"
	"github.com/tflrun/tflrun/ops"
	"github.com/tflrun/tflrun/pal"
	"github.com/tflrun/tflrun/schema"
)

// Each check function returns the reason why an operator cannot be quantized in some mode, or "" if it can. Most
// reasons are configurations that LiteRT rejects or computes incorrectly.

const (
	reasonAlreadyQuantized = "the weights are already quantized"
	reasonUnbounded        = "a tensor has values that no scale can represent: NaN, infinity, or a magnitude of at least 1e9"
)

func (p *plan) checkWeightSupport(n *node) string {
	if n.weights == schema.Absent {
		return ""
	}
	weights, c := p.graph.Tensors[n.weights], p.constants[n.weights]
	axis := p.rules.ChannelAxis(n.Operator, weights)
	switch {
	case c == nil:
		return "the weights are not constant"
	case axis < 0 || axis >= len(weights.Shape) || len(weights.Shape) < 2 || weights.Shape.Elements() == 0:
		return fmt.Sprintf("the weight shape %v is not supported", weights.Shape)
	case !c.IsFloat():
		if n.config.Mode != recipe.Static || !p.canReuseQuantizedWeights(n, c.Source) {
			return reasonAlreadyQuantized
		}
		return ""
	case weights.Type != schema.Float32:
		return fmt.Sprintf("the operator reads %v weights directly", weights.Type)
	case !p.getStats(n.weights).IsBounded():
		return reasonUnbounded
	case n.config.BlockSize > 0 && len(weights.Shape) != 2:
		return "the operator has no blockwise kernel"
	case n.config.WeightType == schema.Float16 && ranges.ComputeMaxAbs(p.getStats(n.weights).Finite) > maxFloat16:
		return "the weights exceed the range of float16"
	case n.config.Mode != recipe.Static && weights.Shape.Elements() < n.config.MinWeightCount:
		return fmt.Sprintf("the recipe requires at least %d weights", n.config.MinWeightCount)
	case n.config.Rotation != recipe.NoRotation && n.Code == schema.OpFullyConnected && !p.isFloat(n.Inputs[0]):
		return "the input is not float32"
	}
	return ""
}

const maxFloat16 = 65504

// canReuseQuantizedWeights reports whether a statically quantized operator can use weights that are already quantized.
func (p *plan) canReuseQuantizedWeights(n *node, weights *schema.Tensor) bool {
	q := weights.Quantization
	if weights.Type != schema.Int8 || q == nil || q.Blocks != nil || weights.Sparsity != nil || len(n.operandPositions) == 0 {
		return false
	}
	perChannel := n.Code != schema.OpBatchMatMul && q.Axis == p.rules.ChannelAxis(n.Operator, weights)
	return (len(q.Scales) == 1 || perChannel) && slices.Min(q.Scales) > 0 &&
		!slices.ContainsFunc(q.ZeroPoints, func(z int64) bool { return z != 0 })
}

// checkDynamicSupport returns the reason why n must fall back from dynamic-range to weight-only quantization.
func (p *plan) checkDynamicSupport(n *node) string {
	const fallbackNote = ", so DEQUANTIZE expands the weights"
	if n.Code == schema.OpCustom {
		return "a custom operator declares no kernel for float inputs with integer weights" + fallbackNote
	}
	if n.Code == schema.OpEmbeddingLookup {
		if p.graph.Tensors[n.weights].Shape[1:].Elements()*n.config.WeightType.Bits()%8 != 0 {
			return "LiteRT misreads rows that do not fill their last byte" + fallbackNote
		}
		return ""
	}
	if len(n.operandPositions) == 0 || !p.isFloat(n.Inputs[n.operandPositions[0]]) {
		return "the input is not float32" + fallbackNote
	}
	bias := p.constants[n.bias]
	if n.bias != schema.Absent && (bias == nil || !bias.IsFloat()) {
		return "the bias is not a float constant" + fallbackNote
	}
	input, weights := p.graph.Tensors[n.Inputs[n.operandPositions[0]]], p.graph.Tensors[n.weights]
	switch n.Code {
	case schema.OpBatchMatMul:
		batchAxisCount := 0
		for axis, size := range input.Shape[:max(len(input.Shape)-2, 0)] {
			// A dynamic dimension is stored as 1, but can be larger at run time.
			isDynamic := axis < len(input.ShapeSignature) && input.ShapeSignature[axis] < 0
			if size > 1 || isDynamic {
				batchAxisCount++
			}
		}
		if batchAxisCount > 1 || weights.Shape[:len(weights.Shape)-2].Elements() > 1 {
			return "LiteRT applies the wrong scales across batches" + fallbackNote
		}
	case schema.OpConv2D:
		if len(input.Shape) == 4 && len(weights.Shape) == 4 && input.Shape[3] != weights.Shape[3] {
			return "LiteRT has no dynamic grouped convolution" + fallbackNote
		}
	}
	return ""
}

func (p *plan) checkStaticSupport(n *node) string {
	if !p.rules.SupportsType(n.Operator, n.config.ActivationType) {
		return fmt.Sprintf("the operator has no %v kernel", n.config.ActivationType)
	}
	if n.Activation() > schema.ActivationRelu6 {
		return fmt.Sprintf("the fused activation %v has no integer kernel", n.Activation())
	}
	if len(n.operandPositions) == 0 || n.rule.Weights != nil && n.getInput(n.rule.Weights.Input) == schema.Absent {
		return "a required operand is missing"
	}
	if n.weights != schema.Absent && (n.rule.Scales != ops.FreeScales || !p.isFloat(n.Outputs[0])) {
		return "an operator with weights needs a float output and the scale rule FreeScales"
	}
	tensors := slices.Clone(n.Outputs)
	for _, position := range n.operandPositions {
		tensors = append(tensors, n.Inputs[position])
		if !p.isFloat(n.Inputs[position]) {
			return fmt.Sprintf("input %d is not float32", position)
		}
	}
	for _, index := range tensors {
		c := p.constants[index]
		switch {
		case !p.isFloat(index):
		case p.graph.Tensors[index].Variable:
			return "an operand is a variable"
		case p.graph.Tensors[index].Shape.Elements() == 0 && (n.Code == schema.OpSum || n.Code == schema.OpMean):
			return "the reduction has an empty tensor"
		case c != nil && !c.IsFloat():
			return "a constant operand is already quantized"
		case !p.isQuantizable(index):
			return reasonUnbounded
		case n.Code == schema.OpMul && !p.getStats(index).IsBounded():
			return reasonUnbounded
		}
	}
	if n.bias != schema.Absent {
		c := p.constants[n.bias]
		switch {
		case c == nil || !c.IsFloat() || c.Source.Shape.Elements() != p.countOutputChannels(n):
			return "the bias is not a float constant with one value per channel"
		case p.getStats(n.bias).HasNaN:
			return reasonUnbounded
		}
	}
	return p.checkRangeSupport(n)
}

// isQuantizable reports whether a tensor can be quantized. Infinities are allowed if saturating them changes no
// consumer's result.
func (p *plan) isQuantizable(tensor int) bool {
	stats := p.getStats(tensor)
	if stats.IsBounded() || stats.HasNaN || slices.Contains(p.graph.Outputs, tensor) {
		return stats.IsBounded()
	}
	if !stats.HasPositiveInfinity && p.getLimits(tensor).Min > -ranges.InfinityThreshold {
		return true
	}
	return !slices.ContainsFunc(p.consumers[tensor], func(n *node) bool {
		switch n.Code {
		case schema.OpMaxPool2D, schema.OpReduceMax, schema.OpMaximum:
			return stats.HasPositiveInfinity
		case schema.OpReduceMin, schema.OpMinimum:
			return stats.HasNegativeInfinity
		}
		// An operator that only forwards its inputs is checked through its output.
		return n.rule.Scales != ops.InputsTakeOutputScale
	})
}

func (p *plan) checkRangeSupport(n *node) string {
	lastOperandRange := p.getStats(n.Inputs[n.operandPositions[len(n.operandPositions)-1]]).Finite
	switch n.Code {
	case schema.OpDiv:
		if canRoundToZero(n, lastOperandRange) || canRoundToZero(n, p.getStats(n.Outputs[0]).Finite) {
			return "the divisor or quotient could round to zero, which LiteRT's integer kernel computes incorrectly"
		}
	case schema.OpEqual, schema.OpNotEqual:
		sharedRange := ranges.Merge(lastOperandRange, p.getStats(n.Inputs[0]).Finite)
		if chooseParams(n.config, sharedRange).Scale >= 1 {
			return "LiteRT compares only at scales below 1"
		}
	}
	return ""
}

// canRoundToZero reports whether valueRange comes within one quantization step of zero at the precision of n.
func canRoundToZero(n *node, valueRange pal.Interval) bool {
	scale := chooseParams(n.config, valueRange).Scale
	return valueRange.Min < scale && valueRange.Max > -scale
}
