package golden

import (
	"cmp"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strings"

	"github.com/tflrun/tflrun/internal/intmath"
	"github.com/tflrun/tflrun/internal/lazyregexp"
	"github.com/tflrun/tflrun/internal/numbers"
	"github.com/tflrun/tflrun/schema"
	"github.com/tflrun/tflrun/schema/npy"
)

// weightOperands holds the input positions of the weights and the bias.
var weightOperands = map[schema.OpCode]map[int]string{
	schema.OpConv2D:          {1: "weights", 2: "bias"},
	schema.OpDepthwiseConv2D: {1: "weights", 2: "bias"},
	schema.OpConv3D:          {1: "weights", 2: "bias"},
	schema.OpFullyConnected:  {1: "weights", 2: "bias"},
	schema.OpBatchMatMul:     {1: "weights"},
	schema.OpTransposeConv:   {1: "weights", 3: "bias"},
	schema.OpConv3DTranspose: {1: "weights", 3: "bias"},
}

// writeOperator writes the operands and options of the only operator of graph, so that a kernel can be called without
// parsing the model. recordedTensors starts with the inputs and outputs, whose values the header already has.
func (h *headerWriter) writeOperator(graph *schema.Subgraph, recordedTensors []*recordedTensor) error {
	op := graph.Operators[0]
	h.printf("\n/* The operator, its operands and its options. */\n")
	h.defineString("operator", op.Name())
	names := map[int]string{schema.Absent: "none"}
	shapes := map[int]schema.Shape{}
	for _, tensor := range recordedTensors {
		if tensor.prefix == tensorPrefix {
			break
		}
		index := tensor.info.Index
		names[index] = cmp.Or(names[index], tensor.baseName())
		shapes[index] = tensor.info.Shape
		if err := h.writeProperties(tensor.baseName(), graph, graph.Tensors[index], tensor.info.Shape); err != nil {
			return err
		}
	}
	var inputNames []string
	for position, index := range op.Inputs {
		if names[index] == "" {
			tensor := graph.Tensors[index]
			names[index] = fmt.Sprint("variable_", position)
			if tensor.Data != nil {
				names[index] = cmp.Or(weightOperands[op.Code][position], fmt.Sprint("constant_", position))
			}
			shapes[index] = tensor.Shape
			if err := h.writeOperand(names[index], graph, tensor); err != nil {
				return err
			}
		}
		inputNames = append(inputNames, names[index])
	}
	for position, index := range op.Intermediates {
		if err := h.writeOperand(fmt.Sprint("intermediate_", position), graph, graph.Tensors[index]); err != nil {
			return err
		}
	}
	h.printf("\n")
	h.defineString("operands", strings.Join(inputNames, ", "))
	h.writeBuiltinOptions(op.Options)
	h.writeCustomOptions(op.CustomOptions)
	h.writePadding(op, shapes)
	return nil
}

// writeOperand writes a tensor that is neither an input nor an output of the model, with its values if it is constant.
func (h *headerWriter) writeOperand(name string, graph *schema.Subgraph, tensor *schema.Tensor) error {
	if err := h.writeProperties(name, graph, tensor, tensor.Shape); err != nil {
		return err
	}
	h.defineString(name+"_name", tensor.Name)
	h.defineMacro(name+"_count", tensor.Shape.Elements())
	h.writePerTensorQuantization(name, tensor.Quantization)
	if tensor.Data == nil || !numbers.IsNumeric(tensor.Type) {
		return nil
	}
	if tensor.Type.Bits() < 8 && tensor.Sparsity == nil {
		h.writeArray(name+"_packed", numbers.NewList(schema.Uint8, tensor.Data))
	}
	return h.writeConstant(name, tensor)
}

// writeConstant writes the dense values of a constant, one in each array element.
func (h *headerWriter) writeConstant(name string, tensor *schema.Tensor) error {
	values, err := numbers.ReadConstant(tensor)
	if err == nil {
		h.writeArray(name, newNumericList(npy.Array{Type: values.Type, Data: values.Data}))
	}
	return err
}

// writeProperties writes the type, the shape and the quantization arrays of a tensor.
func (h *headerWriter) writeProperties(name string, graph *schema.Subgraph, tensor *schema.Tensor, shape schema.Shape) error {
	h.printf("\n")
	h.defineString(name+"_type", tensor.Type.String())
	h.defineMacro(name+"_rank", len(shape))
	for axis, size := range shape {
		h.defineMacro(fmt.Sprint(name, "_dim_", axis), size)
	}
	writeInt32Array(h, name+"_shape", shape)
	quantization := tensor.Quantization
	if quantization == nil {
		return nil
	}
	blocks := quantization.Blocks
	if blocks == nil {
		h.defineMacro(name+"_scale_count", len(quantization.Scales))
		h.defineMacro(name+"_quantized_dimension", quantization.Axis)
		h.writeArray(name+"_scales", numbers.NewList(schema.Float32, schema.BytesOf(quantization.Scales)))
		writeInt32Array(h, name+"_zero_points", quantization.ZeroPoints)
		return nil
	}
	h.defineMacro(name+"_scale_count", graph.Tensors[blocks.Scales].Shape.Elements())
	h.defineMacro(name+"_block_size", blocks.Size)
	if blocks.Shape != nil {
		writeInt32Array(h, name+"_block_shape", blocks.Shape)
		writeInt32Array(h, name+"_scales_shape", graph.Tensors[blocks.Scales].Shape)
	}
	err := h.writeConstant(name+"_scales", graph.Tensors[blocks.Scales])
	if err == nil && blocks.ZeroPoints != schema.Absent {
		err = h.writeConstant(name+"_zero_points", graph.Tensors[blocks.ZeroPoints])
	}
	return err
}

func writeInt32Array[T int | int64](h *headerWriter, name string, values []T) {
	converted := make([]int32, len(values))
	for i, value := range values {
		converted[i] = int32(value)
	}
	h.writeArray(name, numbers.NewList(schema.Int32, schema.BytesOf(converted)))
}

var getWordBoundaryPattern = lazyregexp.New(`([a-z])([A-Z])`)

// writeBuiltinOptions writes each field of an options struct of package schema, named in snake case.
func (h *headerWriter) writeBuiltinOptions(options any) {
	if options == nil {
		return
	}
	for field, value := range reflect.ValueOf(options).Elem().Fields() {
		h.writeOption("option_"+strings.ToLower(getWordBoundaryPattern().ReplaceAllString(field.Name, "${1}_${2}")), value.Interface())
	}
}

// getAttributeNamePattern returns a pattern for the names from a model that are safe in an identifier, and stay distinct in uppercase.
var getAttributeNamePattern = lazyregexp.New(`^[a-z][a-z0-9_]{0,63}$`)

// writeCustomOptions writes the raw options of a custom operator and, if they are a FlexBuffers map, its scalars.
func (h *headerWriter) writeCustomOptions(data []byte) {
	if len(data) == 0 {
		return
	}
	h.writeOption("custom_options", data)
	attributes, _ := schema.ParseAttributes(data) // Custom options can have any format.
	for _, name := range slices.Sorted(maps.Keys(attributes)) {
		switch attributes[name].(type) {
		case bool, int64, float64, string:
			if getAttributeNamePattern().MatchString(name) {
				h.writeOption("attribute_"+name, attributes[name])
			}
		}
	}
}

// writeOption writes a scalar as a macro, and a slice as an array with a macro for its length.
func (h *headerWriter) writeOption(name string, option any) {
	switch value := option.(type) {
	case bool:
		h.defineMacro(name, intmath.FromBool(value))
	case int64:
		h.defineMacro(name, string(appendCLiteral(nil, numbers.NewList(schema.Int64, schema.BytesOf([]int64{value})), 0)))
	case float32:
		h.defineMacro(name, string(appendCFloat(nil, float64(value), 32)))
	case float64:
		h.defineMacro(name, string(appendCFloat(nil, value, 64)))
	case string:
		h.defineString(name, value)
	case fmt.Stringer:
		// An enumeration has the number and the name of the file format.
		h.defineMacro(name, fmt.Sprintf("%d", option))
		h.defineString(name+"_name", value.String())
	case []int:
		h.defineMacro(name+"_count", len(value))
		writeInt32Array(h, name, value)
	case []float32:
		h.defineMacro(name+"_count", len(value))
		h.writeArray(name, numbers.NewList(schema.Float32, schema.BytesOf(value)))
	case []byte:
		h.defineMacro(name+"_count", len(value))
		h.writeArray(name, numbers.NewList(schema.Uint8, value))
	default:
		h.defineMacro(name, value)
	}
}

// writePadding writes the padding, in pixels, of a 2-D convolution or pool. That of TRANSPOSE_CONV crops its output.
// shapes holds the operands' shapes by tensor index.
func (h *headerWriter) writePadding(op *schema.Operator, shapes map[int]schema.Shape) {
	// The arrays hold the height and the width.
	var stride, filter [2]int
	dilation := [2]int{1, 1}
	input := 0
	switch options := op.Options.(type) {
	case *schema.Conv2DOptions:
		stride = [2]int{options.StrideH, options.StrideW}
		dilation = [2]int{options.DilationH, options.DilationW}
	case *schema.DepthwiseConv2DOptions:
		stride = [2]int{options.StrideH, options.StrideW}
		dilation = [2]int{options.DilationH, options.DilationW}
	case *schema.TransposeConvOptions:
		stride = [2]int{options.StrideH, options.StrideW}
		input = 2
	case *schema.Pool2DOptions:
		stride = [2]int{options.StrideH, options.StrideW}
		filter = [2]int{options.FilterH, options.FilterW}
	default:
		return
	}
	paddedShape := shapes[op.Inputs[input]]
	stridedShape := shapes[op.Outputs[0]]
	if len(paddedShape) != 4 || len(stridedShape) != 4 {
		return // The operator's output is not an output of the model.
	}
	if op.Code == schema.OpTransposeConv {
		paddedShape, stridedShape = stridedShape, paddedShape
	}
	if weightOperands[op.Code] != nil {
		filter = [2]int(shapes[op.Inputs[1]][1:3])
	}
	for axis, sides := range [][2]string{{"top", "bottom"}, {"left", "right"}} {
		extent := (stridedShape[axis+1]-1)*stride[axis] + (filter[axis]-1)*dilation[axis] + 1
		total := max(extent-paddedShape[axis+1], 0)
		h.defineMacro("padding_"+sides[0], total/2)
		h.defineMacro("padding_"+sides[1], total-total/2)
	}
}
