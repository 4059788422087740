package quantize_test

import (
	"bytes"
	"slices"
	"testing"

	"github.com/tflrun/tflrun/interp/quantize"
	"github.com/tflrun/tflrun/pal"
	"github.com/tflrun/tflrun/schema"
)

func TestFloatLayerIsNoWorseThanItsQuantizedForm(t *testing.T) {
	// The samples span few dimensions, so the second layer can cancel much of the first one's rounding error.
	model, samples := buildTwoLayerModel(), generateCorrelatedSamples(300)
	measure := func(precision quantize.Precision) float64 {
		options := quantize.Options{Recipe: quantize.WeightOnlyInt4, Precisions: []quantize.LayerPrecision{{Layer: "1", Precision: precision}}}
		sqnr, _ := measureSQNR(t, model, options, samples[:200], samples[200:])
		return sqnr
	}
	expected := measure(quantize.Int8Precision)
	for _, precision := range []quantize.Precision{quantize.Float16Precision, quantize.FloatPrecision} {
		if actual := measure(precision); !(actual > expected-0.1) {
			t.Errorf("%s gives %.1f dB, and int8 %.1f dB", precision, actual, expected)
		}
	}
}

func TestInputOfSkippedLayerIsStillEqualized(t *testing.T) {
	options := quantize.Options{Recipe: quantize.StaticInt8, SkipNames: []string{"2"}}
	checkGain(t, buildUnbalancedModel(40, schema.OpRelu), options, generateSamples(120), 28, 12)
}

func TestCorrectionDoesNotEnlargeFloatWeights(t *testing.T) {
	builder := newModelBuilder()
	var float16Bits []uint16
	for _, value := range generateValues(3, width*width) {
		float16Bits = append(float16Bits, pal.ToFloat16(value))
	}
	matrixShape := schema.Shape{width, width}
	expanded := builder.addOpWithShape(schema.OpDequantize, matrixShape, builder.addTensor(schema.Tensor{Type: schema.Float16, Shape: matrixShape, Data: schema.BytesOf(float16Bits)}))
	shared := builder.addConstant(generateValues(4, width*width), width, width)
	hidden := builder.addFullyConnected(0, generateValues(1, width*width), generateValues(2, width))
	for _, weights := range []int{expanded, shared, shared} {
		hidden = builder.addOp(schema.OpFullyConnected, hidden, weights, builder.addConstant(generateValues(5, width), width))
	}
	samples := generateCorrelatedSamples(100)
	sqnr, result := measureSQNR(t, builder.Model(), quantize.Options{Recipe: quantize.DynamicInt4, SkipNames: []string{"2", "3", "4"}}, samples, samples)
	var actual []schema.Type
	for _, tensor := range result.Model.Subgraphs[0].Tensors {
		if tensor.Data != nil && len(tensor.Shape) == 2 {
			actual = append(actual, tensor.Type)
		}
	}
	expected := []schema.Type{schema.Float32, schema.Float16, schema.Int4}
	if slices.Sort(actual); !slices.Equal(actual, expected) || !(sqnr > 25) {
		t.Errorf("the weights have the types %v, expected %v; SQNR %.1f dB", actual, expected, sqnr)
	}
}

func TestFloatLayerWithExactInputIsUnchanged(t *testing.T) {
	model := buildTwoLayerModel()
	_, result := measureSQNR(t, model, quantize.Options{Recipe: quantize.DynamicInt8, Algorithm: quantize.GPTQAlgorithm, SkipNames: []string{"0"}}, generateSamples(20), nil)
	readBias := func(m *schema.Model) []byte {
		return m.Subgraphs[0].Tensors[m.Subgraphs[0].Operators[0].Inputs[2]].Data
	}
	if !bytes.Equal(readBias(result.Model), readBias(model)) {
		t.Error("the bias of operator 0 changed")
	}
}
