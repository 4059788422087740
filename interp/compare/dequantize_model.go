package compare

import (
	"cmp"
	"errors"
	"fmt"
	"reflect"
	"slices"

	"github.com/tflrun/tflrun/internal/memlimit"
	"github.com/tflrun/tflrun/internal/numbers"
	"github.com/tflrun/tflrun/internal/option"
	"github.com/tflrun/tflrun/interp"
	"github.com/tflrun/tflrun/interp/internal/quantrules"
	"github.com/tflrun/tflrun/ops"
	"github.com/tflrun/tflrun/schema"
)

// dequantizedModel is a quantized model converted to float: constants are dequantized, and QUANTIZE and DEQUANTIZE
// become identity casts. Tensors and operators keep their indices. An operator whose output range starts at zero gets
// back the RELU or RELU6 that the converter replaced with that range.
type dequantizedModel struct {
	*schema.Model
	rules                  quantrules.Rules
	convertedTensorCount   int
	impliedActivationCount int
	// remainingBytes is the memory budget that is left for dequantized constants.
	remainingBytes int64
}

// dequantizeModel converts original to float. maxBytes limits the size of the dequantized constants; 0 selects a default.
func dequantizeModel(original *interp.Model, maxBytes int64) (*dequantizedModel, error) {
	model := original.Schema()
	if err := model.Validate(); err != nil {
		return nil, err
	}
	converted := &dequantizedModel{
		Model:          new(*model),
		rules:          quantrules.New(original.OperatorDefinitions()),
		remainingBytes: cmp.Or(maxBytes, computeDefaultBudget(model)),
	}
	converted.Subgraphs = make([]*schema.Subgraph, len(model.Subgraphs))
	for i, subgraph := range model.Subgraphs {
		var err error
		if converted.Subgraphs[i], err = converted.convertSubgraph(subgraph); err != nil {
			return nil, dequantizeError{err}
		}
	}
	return converted, nil
}

// computeDefaultBudget returns 1 GiB plus 16 times the size of the model's buffers, which is the expansion of int2 to
// float32. Only shared or sparse buffers can expand further.
func computeDefaultBudget(model *schema.Model) int64 {
	budgetBytes := int64(1 << 30)
	visitedBuffers := map[*byte]bool{}
	for _, subgraph := range model.Subgraphs {
		for _, tensor := range subgraph.Tensors {
			if len(tensor.Data) > 0 && !visitedBuffers[&tensor.Data[0]] {
				visitedBuffers[&tensor.Data[0]] = true
				budgetBytes += 16 * int64(len(tensor.Data))
			}
		}
	}
	return budgetBytes
}

// dequantizeError matches interp.ErrUnsupported. It does not wrap its cause, which may match ErrInvalidModel although
// only the converted model is invalid.
type dequantizeError struct{ cause error }

func (e dequantizeError) Error() string {
	return fmt.Sprintf("the model cannot be converted to float, so specify its original in %v: %v", option.ReferenceModel, e.cause)
}

func (e dequantizeError) Is(target error) bool {
	return target == interp.ErrUnsupported || target == interp.ErrLimit && errors.Is(e.cause, target)
}

func (m *dequantizedModel) convertSubgraph(original *schema.Subgraph) (*schema.Subgraph, error) {
	converted := new(*original)
	converted.Tensors = slices.Clone(original.Tensors)
	for index, tensor := range resolveQuantization(m.rules, original) {
		if tensor.Quantization == nil {
			continue
		}
		var err error
		if converted.Tensors[index], err = m.convertTensor(original, tensor); err != nil {
			return nil, fmt.Errorf("tensor %d %q: %w", index, tensor.Name, err)
		}
	}
	usesRelu6 := slices.ContainsFunc(original.Operators, func(op *schema.Operator) bool {
		rangeMax, ok := findImpliedRelu(original, op)
		return ok && rangeMax > minRelu6RangeMax && rangeMax < maxRelu6RangeMax
	})
	converted.Operators = make([]*schema.Operator, len(original.Operators))
	for index, op := range original.Operators {
		converted.Operators[index] = new(*op)
		if err := m.convertOperator(original, converted, converted.Operators[index], usesRelu6); err != nil {
			return nil, fmt.Errorf("operator %d (%v): %w", index, op.Code, err)
		}
	}
	return converted, nil
}

// convertTensor returns a float32 copy of a quantized tensor of subgraph.
func (m *dequantizedModel) convertTensor(subgraph *schema.Subgraph, tensor *schema.Tensor) (*schema.Tensor, error) {
	m.convertedTensorCount++
	converted := new(*tensor)
	converted.Type = schema.Float32
	converted.Quantization = nil
	converted.Sparsity = nil
	if tensor.Data == nil {
		return converted, nil
	}
	floatBytes := getFloat32Bytes(tensor.Shape)
	if floatBytes > m.remainingBytes {
		return nil, fmt.Errorf("dequantizing needs %d bytes, but only %d remain: %w", floatBytes, m.remainingBytes, interp.ErrLimit)
	}
	m.remainingBytes -= floatBytes
	if err := memlimit.Check(floatBytes); err != nil {
		return nil, err
	}
	values, err := numbers.DequantizeConstant(subgraph, tensor)
	converted.Data = schema.BytesOf(values)
	return converted, err
}

// resolveQuantization returns the tensors of subgraph with the types and quantization parameters that the kernels use,
// which may differ from those in the file.
func resolveQuantization(rules quantrules.Rules, subgraph *schema.Subgraph) []*schema.Tensor {
	tensors := slices.Clone(subgraph.Tensors)
	overrideTensor := func(index int, elementType schema.Type, quantization *schema.Quantization) {
		tensors[index] = new(*subgraph.Tensors[index])
		tensors[index].Type = elementType
		tensors[index].Quantization = quantization
	}
	for _, op := range subgraph.Operators {
		rule := rules.Lookup(op)
		for position, index := range op.Inputs {
			tensor := quantrules.Input(subgraph, op, position)
			switch {
			case tensor == nil:
			case rule.Weights != nil && position == rule.Weights.Bias:
				quantization := deriveBiasQuantization(rules.Operands(subgraph, op), quantrules.Input(subgraph, op, rule.Weights.Input))
				isIntegerVector := tensor.Data != nil && len(tensor.Shape) == 1 && tensor.Type != schema.Float32
				if quantization != nil && !hasScale(tensor) && isIntegerVector && (len(quantization.Scales) == 1 || len(quantization.Scales) == tensor.Shape[0]) {
					overrideTensor(index, tensor.Type, quantization)
				}
			case tensor.Type == schema.Uint8 && tensor.Data != nil && tensor.Quantization != nil && tensor.Quantization.Blocks == nil && isHybrid(subgraph, op):
				// Early converters labeled the symmetric int8 weights of hybrid operators as uint8.
				quantization := new(*tensor.Quantization)
				quantization.ZeroPoints = make([]int64, len(quantization.Scales))
				overrideTensor(index, schema.Int8, quantization)
			case tensor.Type.Bits() >= 32 && tensor.Quantization != nil && (!hasScale(tensor) || rule.Operands != nil && !slices.Contains(rule.Operands, position)):
				overrideTensor(index, tensor.Type, nil) // A shape or index tensor with unused quantization parameters.
			}
		}
	}
	return tensors
}

func hasScale(tensor *schema.Tensor) bool {
	quantization := tensor.Quantization
	return quantization != nil && (quantization.Blocks != nil || slices.ContainsFunc(quantization.Scales, func(scale float32) bool { return scale != 0 }))
}

// deriveBiasQuantization returns the scales inputScale * weightScale that TFLite's specification prescribes for a bias,
// or nil. The input is operands[0].
func deriveBiasQuantization(operands []*schema.Tensor, weights *schema.Tensor) *schema.Quantization {
	if len(operands) == 0 || weights == nil || operands[0].Quantization == nil || weights.Quantization == nil {
		return nil
	}
	inputScales := operands[0].Quantization.Scales
	if len(inputScales) != 1 {
		return nil
	}
	scales := slices.Clone(weights.Quantization.Scales)
	for i := range scales {
		scales[i] *= inputScales[0]
	}
	return &schema.Quantization{Scales: scales, ZeroPoints: make([]int64, len(scales))}
}

// isHybrid reports whether op, which must have a quantized constant, computes a float output from it.
func isHybrid(subgraph *schema.Subgraph, op *schema.Operator) bool {
	switch op.Code {
	case schema.OpDequantize, schema.OpCustom, schema.OpCast, schema.OpStablehloComposite, schema.OpIf, schema.OpWhile:
		return false
	}
	return len(op.Outputs) > 0 && subgraph.Tensors[op.Outputs[0]].Type == schema.Float32
}

// The maximum of a quantization range that was calibrated on a saturated RELU6 lies between these values.
const minRelu6RangeMax, maxRelu6RangeMax = 5.9, 6.05

// findImpliedRelu reports whether op supports a fused activation and has an output range that starts at zero, so that
// saturation acts as a RELU. rangeMax is the maximum of that range.
func findImpliedRelu(subgraph *schema.Subgraph, op *schema.Operator) (rangeMax float64, ok bool) {
	switch op.Code {
	case schema.OpConv2D, schema.OpDepthwiseConv2D, schema.OpTransposeConv, schema.OpFullyConnected, schema.OpSVDF,
		schema.OpAdd, schema.OpSub, schema.OpMul, schema.OpDiv:
		if len(op.Outputs) == 1 {
			rangeMin, rangeMax, ok := computeRepresentableRange(subgraph.Tensors[op.Outputs[0]])
			return rangeMax, ok && rangeMin == 0
		}
	}
	return 0, false
}

// convertOperator rewrites op, a copy of an operator of original, for the float tensors of converted. usesRelu6 is set
// if any implied activation in the subgraph is a saturated RELU6.
func (m *dequantizedModel) convertOperator(original, converted *schema.Subgraph, op *schema.Operator, usesRelu6 bool) error {
	isConverted := func(index int) bool {
		return index != schema.Absent && converted.Tensors[index] != original.Tensors[index]
	}
	if !slices.ContainsFunc(slices.Concat(op.Inputs, op.Outputs), isConverted) {
		return nil
	}
	op.Intermediates = nil
	switch op.Code {
	case schema.OpQuantize, schema.OpDequantize, schema.OpDensify:
		op.Code = schema.OpCast
		op.Options = nil
		return nil
	case schema.OpCast, schema.OpBitcast, schema.OpBitwiseXor, schema.OpRightShift:
		return errors.New("the operator uses the raw integers of a quantized tensor")
	case schema.OpCustom:
		if op.CustomName == ops.Decode.CustomName {
			return m.convertDecodedWeights(original, converted, op)
		}
	case schema.OpFullyConnected:
		if options, ok := op.Options.(*schema.FullyConnectedOptions); ok && len(options.QuantSpec) > 0 {
			if err := m.applyQuantSpec(original, converted, op, options.QuantSpec); err != nil {
				return err
			}
		}
	case schema.OpBatchMatMul:
		if len(op.Outputs) == 1 && original.Tensors[op.Outputs[0]].Type == schema.Int32 {
			return errors.New("the int32 output holds raw accumulators")
		}
	}
	activation := op.Activation()
	rangeMax, isImplied := findImpliedRelu(original, op)
	switch {
	case isImplied && activation == schema.ActivationNone:
		m.impliedActivationCount++
		activation = schema.ActivationRelu
		if usesRelu6 && rangeMax < maxRelu6RangeMax {
			activation = schema.ActivationRelu6
		}
	case op.Code == schema.OpSVDF && !isImplied && slices.ContainsFunc(op.Outputs, isConverted):
		activation = schema.ActivationNone // The integer SVDF kernel ignores its activation option.
	}
	op.Options = buildFloatOptions(op, activation)
	return nil
}

// buildFloatOptions returns a copy of op.Options with the given activation and without a quantized bias type or quant_spec.
func buildFloatOptions(op *schema.Operator, activation schema.Activation) any {
	options := op.Code.NewOptions()
	if options == nil {
		return nil
	}
	fields := reflect.ValueOf(options).Elem()
	if op.Options != nil {
		fields.Set(reflect.ValueOf(op.Options).Elem())
	}
	if field := fields.FieldByName("Activation"); field.IsValid() {
		field.Set(reflect.ValueOf(activation))
	}
	for _, name := range []string{"BiasType", "QuantSpec"} {
		if field := fields.FieldByName(name); field.IsValid() {
			field.SetZero()
		}
	}
	return options
}
