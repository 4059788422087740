package quantize_test

import (
	"bytes"
	"math"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/tflrun/tflrun/interp"
	"github.com/tflrun/tflrun/interp/quantize"
	"github.com/tflrun/tflrun/schema"
)

// Each .tflite file is ai-edge-quantizer's output for the digits classifier under the recipe of the same stem.
func TestJSONRecipesMatchAIEdgeQuantizer(t *testing.T) {
	for _, name := range []string{"algorithms", "scopes", "decomposed"} {
		t.Run(name, func(t *testing.T) {
			candidate := must(schema.Parse(quantizeDigits(t, quantize.Options{RecipeJSON: must(os.ReadFile("testdata/" + name + ".json"))})))
			reference := must(interp.ReadModel("testdata/" + name + ".tflite"))
			actual, expected := collectWeights(candidate), collectWeights(reference)
			if len(actual) != len(expected) {
				t.Fatalf("got %d layers, expected %d", len(actual), len(expected))
			}
			isClose := func(a, b float32) bool { return math.Abs(float64(a/b)-1) < 1e-4 }
			for layer, w := range expected {
				if a := actual[layer]; a.dtype != w.dtype || !bytes.Equal(a.data, w.data) || !slices.EqualFunc(a.scales, w.scales, isClose) {
					t.Errorf("layer %d has %v, expected %v", layer, a, w)
				}
			}
			if sqnr := computeSQNR(runDigitsModel(t, reference), runDigitsModel(t, candidate)); !(sqnr > 60) {
				t.Errorf("the outputs agree to %.1f dB", sqnr)
			}
		})
	}
}

const (
	int8Weights     = `"weight_tensor_config": {"num_bits": 8, "granularity": "CHANNELWISE"}, "compute_precision": "INTEGER"`
	int8Activations = `"activation_tensor_config": {"num_bits": 8, "symmetric": true}, ` + int8Weights
)

func formatRule(regex, operation, algorithm, config string) string {
	return `{"regex": "` + regex + `", "operation": "` + operation + `", "algorithm_key": "` + algorithm + `", "op_config": {` + config + `}}`
}

func TestJSONRecipeMixesStaticAndDynamicLayers(t *testing.T) {
	rules := []string{
		formatRule(".*", "*", "OCTAV", int8Activations),
		formatRule("^t6;$", "FULLY_CONNECTED", "GPTQ", int8Weights),
		formatRule(".*", "OUTPUT", "no_quantize", ""),
	}
	options := quantize.Options{RecipeJSON: []byte("\ufeff[" + strings.Join(rules, ",\r\n") + "]")}
	result := quantizeAndCheck(t, buildTwoLayerModel(), options, generateSamples(20))
	checkOperators(t, result, "FULLY_CONNECTED DEQUANTIZE FULLY_CONNECTED")
	checkLayer(t, result.Layers[1], quantize.Dynamic, "")
	if input := must(interp.CompileModel(result.Model)).Inputs()[0]; input.Type != schema.Int8 || input.Quantization.ZeroPoints[0] != 0 {
		t.Errorf("the input is %v with %+v, expected symmetric int8", input.Type, input.Quantization)
	}
}

func TestRotationOfEmbeddingAndDynamicShape(t *testing.T) {
	for _, algorithm := range []string{"HADAMARD_ROTATION", "DECOMPOSED_HADAMARD_ROTATION"} {
		builder := newModelBuilder()
		builder.Tensors[0].ShapeSignature = schema.Shape{-1, width}
		row := builder.addTensor(schema.Tensor{Type: schema.Int32, Shape: schema.Shape{1}, Data: schema.BytesOf([]int32{1})})
		embedding := builder.addOp(schema.OpEmbeddingLookup, row, builder.addConstant(generateValues(3, 2*width), 2, width))
		builder.addOp(schema.OpAdd, embedding, builder.addFullyConnected(0, generateValues(1, width*width), generateValues(2, width)))
		options := quantize.Options{RecipeJSON: []byte("[" + formatRule("", "*", algorithm, int8Weights) + "]")}
		if result := quantizeAndCheck(t, builder.Model(), options, generateSamples(4)); len(result.Model.Subgraphs[0].Operators) < 5 {
			t.Errorf("%s added no rotation", algorithm)
		}
	}
}

func TestDequantizedWeightsAreRecovered(t *testing.T) {
	// The integers do not reach the limits of their type, so min/max would choose other scales.
	values, expected := make([]float32, width*width), make([]int8, width*width)
	for i := range values {
		expected[i] = int8(i*7%23 - 11)
		values[i] = float32(expected[i]) * 0.003 * float32(i/width+1)
	}
	builder := newModelBuilder()
	builder.addFullyConnected(0, values, generateValues(2, width))
	options := quantize.Options{RecipeJSON: []byte("[" + formatRule("", "*", "dequantized_weight_recovery", int8Weights) + "]")}
	graph := quantizeAndCheck(t, builder.Model(), options, generateSamples(4)).Model.Subgraphs[0]
	if actual := schema.View[int8](graph.Tensors[graph.Operators[0].Inputs[1]].Data); !slices.Equal(actual, expected) {
		t.Errorf("the weights are %v, expected %v", actual, expected)
	}
	if _, err := tryQuantize(t, buildTwoLayerModel(), options, nil); err == nil || !strings.Contains(err.Error(), "are not dequantized int8 values") {
		t.Errorf("got %v for weights without a grid", err)
	}
}

func TestUnsupportedJSONRecipeIsRejectedByName(t *testing.T) {
	const minMax = "min_max_uniform_quantize"
	for expected, rule := range map[string]string{
		"no rules":                     "",
		"not a JSON list":              "{",
		"regex is missing":             `{"operation": "*"}`,
		"RE2":                          formatRule("(?!a)", "*", minMax, int8Weights),
		`operation "DENSE"`:            formatRule("", "DENSE", minMax, int8Weights),
		"OSCAR":                        formatRule("", "*", "OSCAR", int8Weights),
		"skip_check":                   formatRule("", "*", minMax, `"skip_check": true, `+int8Weights),
		`dtype "UINT"`:                 formatRule("", "INPUT", minMax, `"activation_tensor_config": {"num_bits": 8, "dtype": "UINT"}, `+int8Weights),
		"num_bits 3":                   formatRule("", "*", minMax, strings.Replace(int8Weights, "8", "3", 1)),
		"asymmetric weights":           formatRule("", "*", minMax, strings.Replace(int8Weights, "8", `8, "symmetric": false`, 1)),
		"operation CONV_2D: Hadamard":  formatRule("", "CONV_2D", "HADAMARD_ROTATION", int8Weights),
		"does not support Hadamard":    formatRule("", "*", "HADAMARD_ROTATION", int8Activations),
		"weight_tensor_config is miss": formatRule("", "*", minMax, ""),
	} {
		options := quantize.Options{RecipeJSON: []byte("[" + rule + "]")}
		if err := options.Check(); err == nil || !strings.Contains(err.Error(), expected) {
			t.Errorf("got %v, expected an error with %q", err, expected)
		}
	}
}
