package quantize_test

import (
	"reflect"
	"slices"
	"testing"

	"github.com/tflrun/tflrun/interp"
	"github.com/tflrun/tflrun/interp/quantize"
	"github.com/tflrun/tflrun/ops"
	"github.com/tflrun/tflrun/schema"
)

// reverseOperator reverses the elements of a float32 or int8 tensor.
var reverseOperator = &ops.Operator{
	Code: schema.OpCustom, CustomName: "Reverse", Inputs: 1, Outputs: 1, Types: ops.Float32 | ops.Int8,
	Quantization: ops.QuantizationRule{Scales: ops.OutputTakesInputScale},
	Prepare: func(n *ops.Node) (ops.Eval, error) {
		eval := evalReverse[float32]
		if n.Inputs[0].Type == schema.Int8 {
			eval = evalReverse[int8]
		}
		return eval, n.SetShape(0, n.Inputs[0].Shape)
	},
}

func evalReverse[T float32 | int8](f *ops.Frame) error {
	output := ops.Out[T](f, 0)
	copy(output, ops.In[T](f, 0))
	slices.Reverse(output)
	return nil
}

func TestRuleOfCustomOperatorIsApplied(t *testing.T) {
	builder := newModelBuilder()
	builder.addOp(schema.OpCustom, builder.addFullyConnected(0, generateValues(1, width*width), generateValues(2, width)))
	builder.Operators[1].CustomName = reverseOperator.CustomName
	model := builder.Model()
	samples := generateSamples(4)
	withReverse := interp.WithOperators(reverseOperator)
	quantizeWith := func(options quantize.Options) *quantize.Result {
		options.Calibration = []quantize.Data{newCalibrationData(model, samples, withReverse)}
		return must(quantize.Quantize(t.Context(), model, options))
	}

	result := quantizeWith(staticInt8Options)
	checkOperators(t, result, "FULLY_CONNECTED Reverse")
	graph := result.Model.Subgraphs[0]
	input, output := graph.Tensors[graph.Operators[1].Inputs[0]], graph.Tensors[graph.Operators[1].Outputs[0]]
	if output.Type != schema.Int8 || !reflect.DeepEqual(input.Quantization, output.Quantization) {
		t.Errorf("input %+v, output %v %+v", input.Quantization, output.Type, output.Quantization)
	}
	sqnr := computeSQNR(runModel(t, model, samples, withReverse), runModel(t, result.Model, samples, withReverse))
	if !(sqnr > 30) {
		t.Errorf("SQNR %.1f dB", sqnr)
	}
	checkLayer(t, quantizeWith(staticInt16Options).Layers[1], quantize.Float, "no int16 kernel")
}

func TestWeightsOfCustomOperatorAreQuantized(t *testing.T) {
	dense := *ops.FullyConnected
	dense.Code = schema.OpCustom
	dense.CustomName = "Dense"
	builder := newModelBuilder()
	builder.addOp(schema.OpCustom, 0, builder.addConstant(generateValues(1, width*width), width, width))
	builder.Operators[0].CustomName = dense.CustomName
	options := quantize.Options{Recipe: quantize.DynamicInt8, Compile: []interp.Option{interp.WithOperators(&dense)}}
	result := must(quantize.Quantize(t.Context(), builder.Model(), options))
	checkOperators(t, result, "DEQUANTIZE Dense")
	checkLayer(t, result.Layers[0], quantize.WeightOnly, "custom operator")
}
