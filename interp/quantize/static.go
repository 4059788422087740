package quantize

import (
	"slices"

	"github.com/tflrun/tflrun/interp/internal/quantrules"
	"github.com/tflrun/tflrun/interp/quantize/internal/ranges"
	"github.com/tflrun/tflrun/interp/quantize/internal/recipe"
	"github.com/tflrun/tflrun/ops"
	"github.com/tflrun/tflrun/pal"
	"github.com/tflrun/tflrun/schema"
)

// maxRescaleFactor bounds the ratio of an operator's accumulator scale to its output scale. Runtimes reject a ratio of
// 256, and a finer output scale only adds quantization levels that can never occur.
const maxRescaleFactor = 128

// computeCalibratedParams returns quantization parameters that cover the ranges of all the given tensors.
func (r *rewriter) computeCalibratedParams(config recipe.Config, tensors ...int) pal.QuantizationParams {
	valueRange := ranges.Empty
	allConstant := true
	for _, index := range tensors {
		valueRange = ranges.Merge(valueRange, r.getRange(index, config))
		allConstant = allConstant && r.constants[index] != nil
	}
	params := chooseParams(config, valueRange)
	if ranges.ComputeMaxAbs(valueRange) == 0 && !allConstant {
		params.Scale = zeroActivationScale
	}
	return params
}

// chooseOutputParams returns the parameters of tensor index when its producer does not constrain them: those that its
// consumers require, or else the calibrated ones.
func (r *rewriter) chooseOutputParams(config recipe.Config, index int) pal.QuantizationParams {
	if params, ok := r.getConsumerParams(config, index); ok {
		return params
	}
	return r.computeCalibratedParams(config, index)
}

// getSharedParams returns the parameters that all operands of n must share, and whether n has that constraint.
func (r *rewriter) getSharedParams(n *node) (pal.QuantizationParams, bool) {
	switch {
	case n.rule.Scales == ops.InputsTakeOutputScale:
		return r.chooseOutputParams(n.config, n.Outputs[0]), true
	case n.rule.Scales == ops.WideOutputTakesInputScale && n.config.ActivationType == schema.Int16:
		return r.computeCalibratedParams(n.config, n.Inputs[n.operandPositions[0]], n.Outputs[0]), true
	case !r.isFloat(n.Outputs[0]):
		// A comparison preserves equality only if both operands are rounded identically.
		var operands []int
		for _, position := range n.operandPositions {
			operands = append(operands, n.Inputs[position])
		}
		return r.computeCalibratedParams(n.config, operands...), true
	}
	return floatParams, false
}

// quantizeStatic replaces the inputs of op with quantized tensors, and returns the parameters of its outputs.
func (r *rewriter) quantizeStatic(n *node, op *schema.Operator, layer *Layer) (output pal.QuantizationParams, err error) {
	shared, isShared := r.getSharedParams(n)
	operands := make([]pal.QuantizationParams, len(n.operandPositions))
	for i, position := range n.operandPositions {
		index := n.Inputs[position]
		operands[i] = r.producerParams[index]
		if isShared {
			operands[i] = shared
		} else if operands[i].Type != n.config.ActivationType {
			operands[i] = r.chooseOutputParams(n.config, index)
		}
		if op.Inputs[position], err = r.convertOperand(index, operands[i]); err != nil {
			return floatParams, err
		}
	}
	op.Options = adjustIntegerOptions(op.Options, n.config.ActivationType)
	if n.Code == schema.OpAveragePool2D && n.rule.Scales == ops.FreeScales {
		r.convertPoolToMean(op)
	}
	if fixed, ok := quantrules.GetFixedOutputParams(n.rule.Scales, n.config.ActivationType, n.config.ActivationType); ok {
		return fixed, nil
	}
	if isShared || n.rule.Scales == ops.OutputTakesInputScale {
		return operands[0], nil
	}
	output = r.chooseOutputParams(n.config, n.Outputs[0])
	if n.weights != schema.Absent {
		return r.quantizeLinear(n, op, operands[0], output, layer)
	}
	if ranges.ComputeMaxAbs(r.getRange(n.Outputs[0], n.config)) == 0 {
		output.Scale = max(output.Scale, operands[0].Scale)
	}
	output.Scale = max(output.Scale, computeAccumulatorScale(n.Code, operands)/maxRescaleFactor)
	return output, nil
}

// needsMean reports whether n is a global AVERAGE_POOL_2D whose output would use less than half of its input's int8 levels.
func (p *plan) needsMean(n *node) bool {
	options, isPool := n.Options.(*schema.Pool2DOptions)
	if !isPool || n.Code != schema.OpAveragePool2D || n.config.Algorithm != recipe.Auto || n.config.ActivationType != schema.Int8 {
		return false
	}
	input, output := p.graph.Tensors[n.Inputs[0]], p.graph.Tensors[n.Outputs[0]]
	if len(input.Shape) != 4 || len(output.Shape) != 4 || len(input.ShapeSignature) == 4 && slices.Contains(input.ShapeSignature[1:3], -1) {
		return false
	}
	isGlobal := options.FilterH == input.Shape[1] && options.FilterW == input.Shape[2] && output.Shape[1:3].Elements() == 1
	computeScale := func(tensor int) float32 { return chooseParams(n.config, p.getRange(tensor, n.config)).Scale }
	return isGlobal && options.Activation == schema.ActivationNone && 2*computeScale(n.Outputs[0]) < computeScale(n.Inputs[0])
}

func (r *rewriter) convertPoolToMean(op *schema.Operator) {
	axes := &schema.Tensor{Name: "mean", Type: schema.Int32, Shape: schema.Shape{2}, Data: schema.BytesOf([]int32{1, 2})}
	*op = schema.Operator{
		Code: schema.OpMean, Inputs: []int{op.Inputs[0], r.addTensor(axes, "axes")}, Outputs: op.Outputs, Options: &schema.ReducerOptions{KeepDims: true},
	}
}

// computeAccumulatorScale returns the scale of the integer sum or product that an operator requantizes, or 0 if it has none.
func computeAccumulatorScale(code schema.OpCode, operands []pal.QuantizationParams) float32 {
	a, b := operands[0].Scale, operands[len(operands)-1].Scale
	switch code {
	case schema.OpAdd, schema.OpSub, schema.OpAveragePool2D, schema.OpRelu, schema.OpLeakyRelu, schema.OpHardSwish:
		return max(a, b)
	case schema.OpMul, schema.OpBatchMatMul:
		return a * b
	case schema.OpSquaredDifference:
		return max(a, b) * max(a, b)
	}
	return 0
}

// adjustIntegerOptions clears pot_scale_int16, which selects int16 kernels that require power-of-two scales.
func adjustIntegerOptions(options any, activations schema.Type) any {
	if activations == schema.Int16 {
		switch o := options.(type) {
		case *schema.AddOptions:
			return &schema.AddOptions{Activation: o.Activation}
		case *schema.SubOptions:
			return &schema.SubOptions{Activation: o.Activation}
		}
	}
	return options
}

// propagateConsumerParams fills r.consumerParams in reverse execution order. A producer can then write the parameters
// that its consumers require, which saves a QUANTIZE operator and its rounding error.
func (r *rewriter) propagateConsumerParams() {
	for _, n := range slices.Backward(r.nodes) {
		shared, isRequired := floatParams, false
		if n.form == Static {
			shared, isRequired = r.getSharedParams(n)
		}
		if n.form == Static && n.rule.Scales == ops.OutputTakesInputScale && len(n.Outputs) == 1 && isLayoutOperator(n) {
			shared, isRequired = r.getConsumerParams(n.config, n.Outputs[0])
		}
		for _, index := range n.Inputs {
			if previous, ok := r.consumerParams[index]; ok && previous != shared || !isRequired {
				r.consumerParams[index] = floatParams
			} else {
				r.consumerParams[index] = shared
			}
		}
	}
}

// isLayoutOperator reports whether n only rearranges its input, so that input and output have the same range.
func isLayoutOperator(n *node) bool {
	return n.Code == schema.OpReshape || n.Code == schema.OpTranspose || n.Code == schema.OpSqueeze || n.Code == schema.OpExpandDims
}

// getConsumerParams returns the parameters that all consumers of tensor index require, and whether there are any
// of the activation type of config.
func (r *rewriter) getConsumerParams(config recipe.Config, index int) (pal.QuantizationParams, bool) {
	params := r.consumerParams[index]
	return params, params.Type == config.ActivationType && !r.isGraphOutput[index]
}
