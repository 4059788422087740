package inspect

import (
	"fmt"
	"math"
	"slices"

	"github.com/tflrun/tflrun/interp/internal/quantrules"
	"github.com/tflrun/tflrun/ops"
	"github.com/tflrun/tflrun/pal"
	"github.com/tflrun/tflrun/schema"
)

// The kinds of violation.
const (
	// BiasScale is a bias whose scale is not input scale * weight scale, or whose zero point is not 0.
	BiasScale = "bias-scale"
	// SameScale is an operator that must keep its scale and zero point, and does not.
	SameScale = "same-scale"
	// FixedRange is an operator such as SOFTMAX whose output lacks the prescribed scale and zero point.
	FixedRange = "fixed-range"
	// WeightZeroPoint is signed weights with a zero point other than 0.
	WeightZeroPoint = "weight-zero-point"
	// WeightAxis is weights with scales along another axis than that of the output channels.
	WeightAxis = "weight-axis"
	// Int16ZeroPoint is an int16 activation with a zero point other than 0.
	Int16ZeroPoint = "int16-zero-point"
	// ParameterRange is a negative scale, or a zero point beyond the range of its tensor's type.
	ParameterRange = "parameter-range"
	// BlockSize is a block size that does not divide its dimension.
	BlockSize = "block-size"
	// Overflow is a 32-bit accumulator that overflows for some input.
	Overflow = "accumulator-overflow"
	// ArithmeticOverflow is any other integer arithmetic that wraps around for some input, in the runtime and in tflrun.
	ArithmeticOverflow = "arithmetic-overflow"
)

// scaleTolerance is the relative tolerance for equal scales, which converters derive with different rounding.
const scaleTolerance = 1e-3

// checker collects the violations of a model, one operator at a time.
type checker struct {
	rules    quantrules.Rules
	findings []Finding
	// isModelValid reports that the tensors' data can be read.
	isModelValid bool
	weightSums   map[weightSumsKey]*weightSums

	graph *schema.Subgraph
	op    *schema.Operator
	// location identifies op, and checked holds the tensors of graph that checkTensor has visited.
	location Finding
	checked  map[int]bool
}

// FindViolations lists a model's violations of the quantization rules, without compiling it. The model's indices must
// be valid. definitions adds operators to the builtin ones or replaces them, as interp.WithOperators does.
func FindViolations(parsed *schema.Model, definitions ...*ops.Operator) []Finding {
	c := &checker{
		rules:        quantrules.New(slices.Concat(ops.All(), definitions)),
		isModelValid: parsed.Validate() == nil,
		weightSums:   map[weightSumsKey]*weightSums{},
	}
	for subgraph, graph := range parsed.Subgraphs {
		c.graph = graph
		c.checked = map[int]bool{schema.Absent: true}
		for index, op := range graph.Operators {
			c.op = op
			c.location = Finding{Subgraph: subgraph, Operator: index, Name: op.Name()}
			for _, tensor := range slices.Concat(op.Inputs, op.Outputs) {
				c.checkTensor(tensor)
			}
			if len(op.Outputs) > 0 {
				c.checkScales()
				c.checkWeights()
			}
		}
	}
	return c.findings
}

func (c *checker) addViolation(kind, format string, args ...any) {
	f := c.location
	f.Kind = kind
	f.Message = fmt.Sprintf(format, args...)
	c.findings = append(c.findings, f)
}

// getValidScales returns a tensor's scales, or nil if they are missing or malformed.
func getValidScales(t *schema.Tensor) []float32 {
	if t == nil || t.Quantization == nil {
		return nil
	}
	q := t.Quantization
	if len(q.Scales) > 0 && len(q.Scales) == len(q.ZeroPoints) && !slices.ContainsFunc(q.Scales, isNonFinite) {
		return q.Scales
	}
	return nil
}

// getPerTensorParams returns the scale and zero point of t. ok is false unless t has valid per-tensor quantization.
func getPerTensorParams(t *schema.Tensor) (params pal.QuantizationParams, ok bool) {
	if len(getValidScales(t)) != 1 {
		return params, false
	}
	return pal.QuantizationParams{Type: t.Type, Scale: t.Quantization.Scales[0], ZeroPoint: pal.Saturate32(t.Quantization.ZeroPoints[0])}, true
}

func formatParams(params pal.QuantizationParams) string {
	return fmt.Sprintf("scale %.6g and zero point %d", params.Scale, params.ZeroPoint)
}

// areEquivalent reports whether a and b have the same zero point and, within scaleTolerance, the same scale.
func areEquivalent(a, b pal.QuantizationParams) bool {
	return a.ZeroPoint == b.ZeroPoint && isClose(float64(a.Scale), float64(b.Scale))
}

// isClose compares two scales within scaleTolerance. Differences in the subnormal range of float32 count as zero.
func isClose(a, b float64) bool { return math.Abs(a-b) <= scaleTolerance*max(a, b)+0x1p-126 }

func isNonzero(x int64) bool { return x != 0 }

func (c *checker) checkTensor(index int) {
	if c.checked[index] {
		return
	}
	c.checked[index] = true
	t := c.graph.Tensors[index]
	q := t.Quantization
	switch {
	case q == nil:
	case q.Blocks != nil:
		// The block_shape encoding allows a partial last block.
		size := q.Blocks.Size
		if size <= 0 || len(t.Shape) == 0 || len(q.Blocks.Shape) == 0 && t.Shape[len(t.Shape)-1]%size != 0 {
			c.addViolation(BlockSize, "blocks of %d do not divide the last axis of %.200q, of shape %.200v", size, t.Name, t.Shape)
		}
	case !hasParametersInRange(t):
		c.addViolation(ParameterRange, "%.200q has a negative scale, or a zero point that does not fit %v", t.Name, t.Type)
	case t.Type == schema.Int16 && t.Data == nil && !c.isWideningSoftmax():
		position := slices.IndexFunc(q.ZeroPoints, isNonzero)
		if position >= 0 {
			c.addViolation(Int16ZeroPoint, "the int16 tensor %.200q has the zero point %d, not 0", t.Name, q.ZeroPoints[position])
		}
	}
}

func hasParametersInRange(t *schema.Tensor) bool {
	minValue, maxValue, isInteger := t.Type.Range()
	isOutOfRange := func(zeroPoint int64) bool { return isInteger && (zeroPoint < minValue || zeroPoint > maxValue) }
	isNegative := func(scale float32) bool { return scale < 0 }
	return !slices.ContainsFunc(t.Quantization.Scales, isNegative) && !slices.ContainsFunc(t.Quantization.ZeroPoints, isOutOfRange)
}

// isWideningSoftmax reports whether the operator is a SOFTMAX of 8-bit values, whose int16 output maps all 16 bits to [0, 1).
func (c *checker) isWideningSoftmax() bool {
	input := quantrules.Input(c.graph, c.op, 0)
	return c.op.Code == schema.OpSoftmax && input != nil && input.Type.Bits() == 8
}

func (c *checker) checkScales() {
	rule := c.rules.Lookup(c.op)
	output := c.graph.Tensors[c.op.Outputs[0]]
	operands := c.rules.Operands(c.graph, c.op)
	if len(operands) == 0 {
		operands = append(operands, c.rules.Weights(c.graph, c.op))
	}
	switch rule.Scales {
	case ops.OutputTakesInputScale:
		// The quantizer keeps the scale across RELU6, but the kernel requantizes, so other scales are valid.
		if c.op.Code != schema.OpRelu6 {
			_ = slices.ContainsFunc(c.op.Outputs, func(index int) bool { return c.checkSameParams(operands[0], c.graph.Tensors[index]) })
		}
	case ops.InputsTakeOutputScale:
		// The uint8 scheme allows CONCATENATION to requantize.
		if c.op.Code != schema.OpConcatenation || output.Type != schema.Uint8 {
			_ = slices.ContainsFunc(operands, func(operand *schema.Tensor) bool { return c.checkSameParams(operand, output) })
		}
	case ops.OutputZeroToOne, ops.OutputMinusOneToOne:
		c.checkFixedRange(rule.Scales, output)
	}
}

// checkSameParams adds a violation and returns true if input and output differ in scale or zero point.
func (c *checker) checkSameParams(input, output *schema.Tensor) bool {
	from, inputOK := getPerTensorParams(input)
	to, outputOK := getPerTensorParams(output)
	if !inputOK || !outputOK || areEquivalent(from, to) {
		return false
	}
	c.addViolation(SameScale, "input %.200q has %s, but the output has %s; the operator does not requantize",
		input.Name, formatParams(from), formatParams(to))
	return true
}

func (c *checker) checkFixedRange(rule ops.ScaleRule, output *schema.Tensor) {
	inputType := output.Type
	if c.isWideningSoftmax() {
		inputType = schema.Int8
	}
	actual, isQuantized := getPerTensorParams(output)
	expected, isFixed := quantrules.GetFixedOutputParams(rule, inputType, output.Type)
	if isQuantized && isFixed && !areEquivalent(actual, expected) {
		c.addViolation(FixedRange, "the output must have %s, but has %s", formatParams(expected), formatParams(actual))
	}
}

func (c *checker) checkWeights() {
	weights := c.rules.Weights(c.graph, c.op)
	operands := c.rules.Operands(c.graph, c.op)
	scales := getValidScales(weights)
	if scales == nil || len(weights.Shape) == 0 || len(operands) == 0 {
		return
	}
	q := weights.Quantization
	input := operands[0]
	bias := quantrules.Input(c.graph, c.op, c.rules.Lookup(c.op).Weights.Bias)
	axis := c.rules.ChannelAxis(c.op, weights)
	// The second operand of BATCH_MATMUL counts as an activation, even if it is constant.
	symmetric := weights.Type != schema.Uint8 && weights.Data != nil && c.op.Code != schema.OpBatchMatMul
	position := slices.IndexFunc(q.ZeroPoints, isNonzero)
	if position >= 0 && symmetric {
		c.addViolation(WeightZeroPoint, "the %v weights %.200q have the zero point %d, not 0", weights.Type, weights.Name, q.ZeroPoints[position])
	}
	if len(scales) > 1 && q.Axis != axis {
		c.addViolation(WeightAxis, "weights %.200q have scales along axis %d, but the output channels are axis %d", weights.Name, q.Axis, axis)
		return
	}
	if in, ok := getPerTensorParams(input); ok && getValidScales(bias) != nil {
		c.checkBias(float64(in.Scale), scales, bias)
	}
	if c.isModelValid && axis >= 0 && axis < len(weights.Shape) {
		c.checkOverflow(input, weights, bias, axis)
	}
}

func (c *checker) checkBias(inputScale float64, weightScales []float32, bias *schema.Tensor) {
	q := bias.Quantization
	position := slices.IndexFunc(q.ZeroPoints, isNonzero)
	if position >= 0 {
		c.addViolation(BiasScale, "bias %.200q has the zero point %d, not 0", bias.Name, q.ZeroPoints[position])
	}
	for channel := range max(len(weightScales), len(q.Scales)) {
		actual := float64(q.Scales[channel%len(q.Scales)])
		expected := inputScale * float64(weightScales[channel%len(weightScales)])
		if !isClose(actual, expected) {
			c.addViolation(BiasScale, "bias %.200q has the scale %.6g in channel %d, but input scale times weight scale is %.6g",
				bias.Name, actual, channel, expected)
			return
		}
	}
}
