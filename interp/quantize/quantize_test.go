package quantize_test

import (
	"bytes"
	"context"
	"errors"
	"math"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/tflrun/tflrun/interp"
	"github.com/tflrun/tflrun/interp/quantize"
	"github.com/tflrun/tflrun/pal"
	"github.com/tflrun/tflrun/schema"
)

func TestSharedConstantsAreQuantizedPerConsumer(t *testing.T) {
	builder := newModelBuilder()
	weights, bias := builder.addConstant(generateValues(1, width*width), width, width), builder.addConstant(generateValues(2, width), width)
	x := 0
	for range 3 {
		x = builder.addOp(schema.OpFullyConnected, x, weights, bias)
	}
	builder.addOp(schema.OpAdd, x, bias)
	for _, recipe := range quantize.Recipes() {
		result := quantizeAndCheck(t, builder.Model(), quantize.Options{Recipe: quantize.Recipe(recipe), SkipNames: []string{"t4"}}, generateSamples(8))
		stored := collectWeights(result.Model)
		if stored[1].dtype != schema.Float32 || stored[0].dtype == schema.Float32 || &stored[0].data[0] != &stored[2].data[0] {
			t.Errorf("%s: expected float weights in the skipped layer, and shared integer weights in the others", recipe)
		}
	}
}

func TestFloatInterfaceAndSkippedLayers(t *testing.T) {
	for expected, options := range map[string]quantize.Options{
		"FULLY_CONNECTED FULLY_CONNECTED":                     {},
		"QUANTIZE FULLY_CONNECTED FULLY_CONNECTED DEQUANTIZE": {FloatInputs: true, FloatOutputs: true},
		"FULLY_CONNECTED DEQUANTIZE FULLY_CONNECTED QUANTIZE": {SkipNames: []string{"^.6$"}},
		"FULLY_CONNECTED QUANTIZE FULLY_CONNECTED":            {SkipNames: []string{"0"}, FloatInputs: true},
		"DEQUANTIZE FULLY_CONNECTED FULLY_CONNECTED":          {SkipOperators: []string{"fully_connected"}, FloatOutputs: true},
	} {
		options.Recipe = quantize.StaticInt8
		result := quantizeAndCheck(t, buildTwoLayerModel(), options, generateSamples(8))
		checkOperators(t, result, expected)
		graph := result.Model.Subgraphs[0]
		if graph.Tensors[graph.Inputs[0]].Name != "x" || graph.Tensors[graph.Outputs[0]].Name != "t6" {
			t.Errorf("%s: the input or output lost its name", expected)
		}
	}
}

func TestScaleRules(t *testing.T) {
	builder := newModelBuilder()
	builder.addOpWithShape(schema.OpConcatenation, schema.Shape{2, width}, builder.addOp(schema.OpLogistic, 0), builder.addOp(schema.OpAdd, 0, 0))
	result := quantizeAndCheck(t, builder.Model(), staticInt8Options, generateSamples(8))
	checkOperators(t, result, "LOGISTIC ADD QUANTIZE CONCATENATION")
	graph := result.Model.Subgraphs[0]
	q := graph.Tensors[1].Quantization
	if q.Scales[0] != 1.0/256 || q.ZeroPoints[0] != -128 {
		t.Errorf("LOGISTIC writes %v", q)
	}
	for _, index := range graph.Operators[3].Inputs {
		actual, expected := graph.Tensors[index].Quantization, graph.Tensors[graph.Outputs[0]].Quantization
		if actual.Scales[0] != expected.Scales[0] {
			t.Errorf("CONCATENATION rescales from %v to %v", actual, expected)
		}
	}
}

func TestOperatorWithoutAQuantizedFormStaysFloat(t *testing.T) {
	builder := newModelBuilder()
	builder.addOp(schema.OpSquaredDifference, builder.addOp(schema.OpSin, 0), builder.addConstant(generateValues(1, width), width))
	result := quantizeAndCheck(t, builder.Model(), staticInt16Options, generateSamples(4))
	checkLayer(t, result.Layers[0], quantize.Float, "no quantized kernel")
	checkLayer(t, result.Layers[1], quantize.Float, "no int16 kernel")
}

func TestZeroWeightChannelPreservesBias(t *testing.T) {
	weights, bias := generateValues(1, width*width), generateValues(2, width)
	clear(weights[:width])
	bias[0] = 5
	builder := newModelBuilder()
	builder.addFullyConnected(0, weights, bias)
	for _, options := range []quantize.Options{staticInt8Options, staticInt16Options} {
		result := quantizeAndCheck(t, builder.Model(), options, generateSamples(8))
		checkLayer(t, result.Layers[0], quantize.Static, "bias fits")
		actual := runModel(t, result.Model, generateSamples(1))[0]
		if math.Abs(float64(actual-5)) > 0.05 {
			t.Errorf("%s: the channel with zero weights gives %v, expected 5", options.Recipe, actual)
		}
	}
}

func TestTensorsThatAreAllZero(t *testing.T) {
	builder := newModelBuilder()
	zero := builder.addOp(schema.OpMul, builder.addOp(schema.OpSub, 0, 0), builder.addConstant(make([]float32, width), width))
	builder.addOp(schema.OpAdd, builder.addFullyConnected(zero, generateValues(1, width*width), generateValues(2, width)), builder.addFullyConnected(0, make([]float32, width*width), generateValues(3, width)))
	quantizeAndCheck(t, builder.Model(), staticInt8Options, generateSamples(4))
	quantizeAndCheck(t, builder.Model(), staticInt16Options, generateSamples(4))
}

func TestInfiniteConstants(t *testing.T) {
	mask := make([]float32, width)
	mask[3] = float32(math.Inf(-1))
	builder := newModelBuilder()
	builder.addOp(schema.OpMaximum, 0, builder.addConstant(mask, width))
	checkLayer(t, quantizeAndCheck(t, builder.Model(), staticInt8Options, generateSamples(4)).Layers[0], quantize.Static, "")
	builder.addOp(schema.OpLogistic, builder.addOp(schema.OpAdd, builder.Outputs[0], 1))
	checkLayer(t, quantizeAndCheck(t, builder.Model(), staticInt8Options, generateSamples(4)).Layers[1], quantize.Static, "")
	minMaxOptions := quantize.Options{Recipe: quantize.StaticInt8, Algorithm: quantize.MinMaxAlgorithm}
	checkLayer(t, quantizeAndCheck(t, builder.Model(), minMaxOptions, generateSamples(4)).Layers[1], quantize.Float, "no scale can represent")
}

func TestFloat16WeightsAreQuantized(t *testing.T) {
	builder := newModelBuilder()
	addFloat16Constant := func(values []float32, shape ...int) int {
		bits := make([]uint16, len(values))
		for i, x := range values {
			bits[i] = pal.ToFloat16(x)
		}
		return builder.addOpWithShape(schema.OpDequantize, shape, builder.addTensor(schema.Tensor{Type: schema.Float16, Shape: shape, Data: schema.BytesOf(bits)}))
	}
	builder.addOp(schema.OpFullyConnected, 0, addFloat16Constant(generateValues(1, width*width), width, width), addFloat16Constant(generateValues(2, width), width))
	for _, recipe := range []quantize.Recipe{quantize.StaticInt8, quantize.DynamicInt8} {
		result := quantizeAndCheck(t, builder.Model(), quantize.Options{Recipe: recipe}, generateSamples(4))
		checkOperators(t, result, "FULLY_CONNECTED")
		if len(result.Model.Subgraphs[0].Tensors) != 4 {
			t.Errorf("%s did not remove the float16 tensors", recipe)
		}
	}
}

func TestQuantizedWeightsAreKept(t *testing.T) {
	for _, first := range []quantize.Recipe{quantize.DynamicInt8, quantize.WeightOnlyInt8} {
		model := must(tryQuantize(t, buildTwoLayerModel(), quantize.Options{Recipe: first, PerTensor: true}, nil)).Model
		for _, second := range []quantize.Recipe{quantize.StaticInt8, quantize.DynamicInt4} {
			actual, expected := collectWeights(quantizeAndCheck(t, model, quantize.Options{Recipe: second}, generateSamples(4)).Model)[0], collectWeights(model)[0]
			if !bytes.Equal(actual.data, expected.data) || !slices.Equal(actual.scales, expected.scales) {
				t.Errorf("%s changed the weights from %s", second, first)
			}
		}
	}
}

func TestBlockwiseActivationIsUnfused(t *testing.T) {
	model := buildTwoLayerModel()
	model.Subgraphs[0].Operators[0].Options = &schema.FullyConnectedOptions{Activation: schema.ActivationRelu}
	result := quantizeAndCheck(t, model, quantize.Options{Recipe: quantize.DynamicInt4, BlockSize: 32}, generateSamples(4))
	checkOperators(t, result, "FULLY_CONNECTED RELU FULLY_CONNECTED")
}

func TestOnlySignaturesWithDataAreQuantized(t *testing.T) {
	model := buildTwoLayerModel()
	model.Subgraphs = append(model.Subgraphs, buildTwoLayerModel().Subgraphs[0])
	for i, key := range []string{"first", "second"} {
		model.Signatures = append(model.Signatures, schema.Signature{
			Key: key, Subgraph: i, Inputs: []schema.NamedTensor{{Name: "in"}}, Outputs: []schema.NamedTensor{{Name: "out", Tensor: 6}},
		})
	}
	options := staticInt8Options
	options.Calibration = []quantize.Data{newCalibrationData(model, generateSamples(4), interp.WithSignature("second"))}
	result := must(quantize.Quantize(t.Context(), model, options))
	checkLayer(t, result.Layers[0], quantize.Float, `signature "first" has no calibration data`)
	checkLayer(t, result.Layers[2], quantize.Static, "")
	for key, expected := range map[string]schema.Type{"first": schema.Float32, "second": schema.Int8} {
		actual := must(interp.CompileModel(result.Model, interp.WithSignature(key))).Outputs()[0].Type
		if actual != expected {
			t.Errorf("%s gives %v, expected %v", key, actual, expected)
		}
	}
}

func TestStatePersistsUnlessReset(t *testing.T) {
	builder := newModelBuilder()
	identity := make([]float32, width*width)
	for i := range width {
		identity[i*width+i] = 1
	}
	matrix, state := builder.addConstant(identity, width, width), builder.addTensor(schema.Tensor{Shape: schema.Shape{1, width}, Variable: true})
	builder.addOp(schema.OpRNN, 0, matrix, matrix, builder.addConstant(make([]float32, width), width), state)
	ones := slices.Repeat([][]float32{slices.Repeat([]float32{1}, width)}, 10)
	for reset, maxValue := range map[bool]float32{false: 10, true: 1} {
		options := quantize.Options{Recipe: quantize.StaticInt8, Ranges: quantize.ExtremeRanges, ResetState: reset, Workers: 4}
		graph := must(tryQuantize(t, builder.Model(), options, ones)).Model.Subgraphs[0]
		actual := graph.Tensors[graph.Outputs[0]].Quantization.Scales[0]
		if actual != maxValue/255 {
			t.Errorf("reset %v: scale %v, expected %v/255", reset, actual, maxValue)
		}
	}
}

func TestMinMaxDoesNotClipRareOutlier(t *testing.T) {
	rows := generateSamples(300)
	rows[150][0] = 20
	result := must(tryQuantize(t, buildTwoLayerModel(), quantize.Options{Recipe: quantize.StaticInt8, Algorithm: quantize.MinMaxAlgorithm}, rows))
	if result.Ranges != quantize.ExtremeRanges || result.Steps != 300 {
		t.Errorf("%s ranges from %d samples", result.Ranges, result.Steps)
	}
}

func TestInvalidOptionsAndData(t *testing.T) {
	corruptSamples := func(x float64) [][]float32 {
		rows := generateSamples(9)
		rows[5][7], rows[7][0] = float32(x), float32(x)
		return rows
	}
	for expected, c := range map[string]struct {
		options quantize.Options
		rows    [][]float32
	}{
		"needs calibration data":         {staticInt8Options, nil},
		"has no samples":                 {staticInt8Options, [][]float32{}},
		`sample 5: input "x" holds NaN`:  {staticInt8Options, corruptSamples(math.NaN())},
		"holds infinity":                 {staticInt16Options, corruptSamples(math.Inf(1))},
		"unknown recipe":                 {quantize.Options{Recipe: "int8"}, nil},
		"unknown ranges":                 {quantize.Options{Recipe: quantize.StaticInt8, Ranges: "mean"}, nil},
		"multiple of 32, not 48":         {quantize.Options{Recipe: quantize.DynamicInt4, BlockSize: 48}, nil},
		"(FULLY_CONNECTED): block size":  {quantize.Options{Recipe: quantize.DynamicInt4, BlockSize: 64}, nil},
		"requires the recipe":            {quantize.Options{Recipe: quantize.DynamicInt8, BlockSize: 32}, nil},
		"incompatible with per-tensor":   {quantize.Options{Recipe: quantize.DynamicInt4, BlockSize: 32, PerTensor: true}, nil},
		`matches "conv"`:                 {quantize.Options{Recipe: quantize.DynamicInt8, SkipNames: []string{"conv"}}, nil},
		"nor a regular expression":       {quantize.Options{Recipe: quantize.DynamicInt8, SkipNames: []string{"("}}, nil},
		`no operator "ADD"`:              {quantize.Options{Recipe: quantize.DynamicInt8, SkipOperators: []string{"ADD"}}, nil},
		"unknown algorithm":              {quantize.Options{Recipe: quantize.DynamicInt8, Algorithm: "kl"}, nil},
		"gptq needs calibration data":    {quantize.Options{Recipe: quantize.DynamicInt4, Algorithm: quantize.GPTQAlgorithm}, nil},
		"size needs calibration data":    {quantize.Options{Recipe: quantize.DynamicInt4, MaxSize: 1000}, nil},
		"number of dB, not NaN":          {quantize.Options{Recipe: quantize.DynamicInt4, MinSQNR: math.NaN()}, nil},
		"index 2 is out of range":        {quantize.Options{Recipe: quantize.DynamicInt8, SkipNames: []string{"2"}}, nil},
		"unknown precision":              {quantize.Options{Recipe: quantize.DynamicInt8, Precisions: []quantize.LayerPrecision{{Layer: "0", Precision: "int3"}}}, nil},
		"int16 requires a static recipe": {quantize.Options{Recipe: quantize.DynamicInt8, Precisions: []quantize.LayerPrecision{{Layer: "0", Precision: "int16"}}}, nil},
		"LiteRT-LM":                      {quantize.Options{Recipe: "gemma4_mixed48"}, nil},
		"for another model":              {quantize.Options{Recipe: quantize.StaticInt8, Calibration: []quantize.Data{{}}}, nil},
	} {
		if _, err := tryQuantize(t, buildTwoLayerModel(), c.options, c.rows); err == nil || !strings.Contains(err.Error(), expected) {
			t.Errorf("got %v, expected an error with %q", err, expected)
		}
	}
}

func TestBiasOverflowIsRejected(t *testing.T) {
	builder := newModelBuilder()
	bias := generateValues(2, width)
	bias[3] = -1e8
	builder.addFullyConnected(0, generateValues(1, width*width), bias)
	_, err := tryQuantize(t, builder.Model(), quantize.Options{Recipe: quantize.StaticInt8, PerTensor: true}, generateSamples(2))
	expected := "operator 0 (FULLY_CONNECTED): the bias -1e+08 of channel 3"
	if err == nil || !strings.Contains(err.Error(), expected) {
		t.Errorf("got %v, expected %q", err, expected)
	}
}

func TestStopsWhenCanceled(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	model := buildTwoLayerModel()
	options := staticInt8Options
	sampleCount := 0
	options.Calibration = []quantize.Data{newCalibrationData(model, generateSamples(1000))}
	options.Progress = func(done, _ int) {
		sampleCount = done
		cancel()
	}
	if _, err := quantize.Quantize(ctx, model, options); !errors.Is(err, context.Canceled) || sampleCount == 1000 {
		t.Errorf("got %v after %d samples", err, sampleCount)
	}
}

// The weight recipes do not compile the model, so they receive operators that no kernel has validated.
func TestMalformedOperatorsDoNotPanic(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	codes := []schema.OpCode{
		schema.OpFullyConnected, schema.OpConv2D, schema.OpDepthwiseConv2D, schema.OpTransposeConv, schema.OpBatchMatMul,
		schema.OpEmbeddingLookup, schema.OpDequantize, schema.OpDensify, schema.OpShape,
	}
	const modelCount = 3000
	quantizedCount := 0
	for range modelCount {
		builder := newModelBuilder()
		for _, shape := range []schema.Shape{{}, {width}, {width, width}, {0, width}, {2, 1, width}, {1, 2, 2, width}} {
			builder.addTensor(schema.Tensor{Shape: shape, Data: append([]byte{}, schema.BytesOf(generateValues(1, shape.Elements()))...)})
		}
		pickIndices := func(maxCount, minValue int) (indices []int) {
			for range random.IntN(maxCount + 1) {
				indices = append(indices, minValue+random.IntN(len(builder.Tensors)-minValue))
			}
			return indices
		}
		for range 3 {
			builder.addOp(codes[random.IntN(len(codes))], pickIndices(4, schema.Absent)...)
			if random.IntN(4) == 0 {
				builder.Operators[len(builder.Operators)-1].Outputs = pickIndices(2, 0)
			}
		}
		options := []quantize.Options{
			{Recipe: quantize.DynamicInt8, PerTensor: true}, {Recipe: quantize.WeightOnlyInt4}, {Recipe: quantize.DynamicInt4, BlockSize: 32},
		}[random.IntN(3)]
		if result, err := quantize.Quantize(t.Context(), builder.Model(), options); err == nil {
			if err := result.Model.Validate(); err != nil {
				t.Fatal(err)
			}
			if slices.ContainsFunc(result.Layers, func(layer quantize.Layer) bool { return layer.Form != quantize.Float }) {
				quantizedCount++
			}
		}
	}
	// Without this check, the test would also pass if every model were rejected.
	if quantizedCount < modelCount/20 {
		t.Errorf("only %d of %d models have a quantized operator", quantizedCount, modelCount)
	}
}

func TestModelWithDynamicDimensions(t *testing.T) {
	const channelCount = 2
	imageShape := schema.Shape{1, 4, width / 4 / channelCount, channelCount}
	builder := newModelBuilder()
	// A 3x3 VALID window does not fit the stored height and width of 1.
	builder.Tensors[0].Shape = schema.Shape{1, 1, 1, channelCount}
	builder.Tensors[0].ShapeSignature = schema.Shape{1, -1, -1, channelCount}
	filter := builder.addConstant(generateValues(1, 4*3*3*channelCount), 4, 3, 3, channelCount)
	builder.addOpWithShape(schema.OpConv2D, schema.Shape{1, 1, 1, 4}, 0, filter, builder.addConstant(generateValues(2, 4), 4))
	builder.Operators[0].Options = &schema.Conv2DOptions{Padding: schema.PaddingValid, StrideW: 1, StrideH: 1, DilationW: 1, DilationH: 1}
	model := builder.Model()
	samples := generateSamples(8)
	expected := runModel(t, model, samples, interp.WithInputShapes(imageShape))
	for _, options := range []quantize.Options{staticInt8Options, {Recipe: quantize.DynamicInt8}} {
		if options.Recipe.Calibrated() {
			options.Calibration = []quantize.Data{quantize.FromFunc(must(interp.CompileModel(model)), len(samples), func(index int, it *interp.Interpreter) error {
				if err := it.Resize(imageShape); err != nil {
					return err
				}
				_, err := it.Input(0).SetFloats(samples[index])
				return err
			})}
		}
		result := must(quantize.Quantize(t.Context(), model, options))
		graph := result.Model.Subgraphs[0]
		signature := graph.Tensors[graph.Inputs[0]].ShapeSignature
		if !slices.Equal(signature, builder.Tensors[0].ShapeSignature) {
			t.Errorf("%s: input shape signature %v", options.Recipe, signature)
		}
		sqnr := computeSQNR(expected, runModel(t, result.Model, samples, interp.WithInputShapes(imageShape)))
		if result.Layers[0].Form == quantize.Float || !(sqnr > 30) {
			t.Errorf("%s: layer %+v, SQNR %.1f dB", options.Recipe, result.Layers[0], sqnr)
		}
	}
}
