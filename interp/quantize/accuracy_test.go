package quantize_test

import (
	"bytes"
	"errors"
	"math"
	"slices"
	"strings"
	"testing"

	"github.com/tflrun/tflrun/interp"
	"github.com/tflrun/tflrun/interp/internal/equalize"
	"github.com/tflrun/tflrun/interp/quantize"
	"github.com/tflrun/tflrun/schema"
)

// measureSQNR calibrates on all of calibration, whatever the recipe, and returns the SQNR on test.
func measureSQNR(t *testing.T, model *schema.Model, options quantize.Options, calibration, test [][]float32) (float64, *quantize.Result) {
	t.Helper()
	options.Calibration = []quantize.Data{newCalibrationData(model, calibration)}
	result := must(quantize.Quantize(t.Context(), model, options))
	return computeSQNR(runModel(t, model, test), runModel(t, result.Model, test)), result
}

// checkGain checks that options give at least minSQNR on unseen samples, and minGain more than MinMaxAlgorithm.
func checkGain(t *testing.T, model *schema.Model, options quantize.Options, samples [][]float32, minSQNR, minGain float64) *quantize.Result {
	t.Helper()
	calibration, test := samples[:len(samples)*3/4], samples[len(samples)*3/4:]
	sqnr, result := measureSQNR(t, model, options, calibration, test)
	options.Algorithm, options.SkipQualityCheck = quantize.MinMaxAlgorithm, true
	baseline, _ := measureSQNR(t, model, options, calibration, test)
	if !(sqnr >= minSQNR && sqnr >= baseline+minGain) {
		t.Errorf("%s: SQNR %.1f dB, and %.1f dB with minmax; expected %g dB and a gain of %g dB", options.Recipe, sqnr, baseline, minSQNR, minGain)
	}
	return result
}

func scaleValues(values []float32, getFactor func(index int) float32) []float32 {
	for i := range values {
		values[i] *= getFactor(i)
	}
	return values
}

func TestMaskGetsTheRangeThatSoftmaxCanUse(t *testing.T) {
	for _, maskValue := range []float32{-1e4, -math.MaxFloat32, float32(math.Inf(-1))} {
		builder := newModelBuilder()
		mask := builder.addConstant(slices.Repeat([]float32{0, maskValue, maskValue, maskValue}, width/4), width)
		builder.addOp(schema.OpSoftmax, builder.addOp(schema.OpAdd, builder.addFullyConnected(0, generateValues(1, width*width), generateValues(2, width)), mask))
		builder.Operators[2].Options = &schema.SoftmaxOptions{Beta: 1}
		sqnr, result := measureSQNR(t, builder.Model(), staticInt8Options, generateSamples(40), generateSamples(80)[40:])
		checkOperators(t, result, "FULLY_CONNECTED ADD SOFTMAX")
		if !(sqnr > 25) {
			t.Errorf("mask %g: SQNR %.1f dB", maskValue, sqnr)
		}
	}
}

func TestSaturatedInputsGetNoLevels(t *testing.T) {
	for _, code := range []schema.OpCode{schema.OpLogistic, schema.OpTanh, schema.OpRelu6} {
		builder := newModelBuilder()
		weights := scaleValues(generateValues(1, width*width), func(i int) float32 { return []float32{100, 1}[min(i/width, 1)] })
		builder.addOp(code, builder.addFullyConnected(0, weights, generateValues(2, width)))
		checkGain(t, builder.Model(), staticInt8Options, generateSamples(80), 25, 10)
	}
}

func TestOutlierSampleIsIgnored(t *testing.T) {
	model := buildTwoLayerModel()
	expected := must(must(tryQuantize(t, model, staticInt8Options, generateSamples(60))).Model.Marshal())
	for name, outlier := range map[string][]float32{
		"one value":    scaleValues(generateValues(1, width), func(i int) float32 { return []float32{1e12, 1}[min(i, 1)] }),
		"entire frame": scaleValues(generateValues(1, width), func(int) float32 { return 255 }),
	} {
		for _, position := range []int{0, 60} {
			result := must(tryQuantize(t, model, staticInt8Options, slices.Insert(generateSamples(60), position, outlier)))
			if !bytes.Equal(must(result.Model.Marshal()), expected) || len(result.Notes) != 1 || !strings.Contains(result.Notes[0], "is an outlier") {
				t.Errorf("%s at index %d changed the model, or has the notes %q", name, position, result.Notes)
			}
		}
	}
}

func TestResultDoesNotDependOnSampleOrder(t *testing.T) {
	// There are more samples than the quantizer retains.
	model, samples := buildTwoLayerModel(), generateSamples(1500)
	for _, recipe := range []quantize.Recipe{quantize.StaticInt8, quantize.WeightOnlyInt4} {
		_, expected := measureSQNR(t, model, quantize.Options{Recipe: recipe, Workers: 1}, samples, nil)
		slices.Reverse(samples)
		_, actual := measureSQNR(t, model, quantize.Options{Recipe: recipe, Workers: 3}, samples, nil)
		if !bytes.Equal(must(actual.Model.Marshal()), must(expected.Model.Marshal())) {
			t.Errorf("%s depends on the order of the samples", recipe)
		}
		if actual.Steps != len(samples) || actual.Outputs[0].SampleCount >= len(samples) {
			t.Errorf("%s read %d samples and retained %d", recipe, actual.Steps, actual.Outputs[0].SampleCount)
		}
	}
}

func TestReportedSQNRIsThatOfTheModel(t *testing.T) {
	samples := generateSamples(20)
	expected, result := measureSQNR(t, buildTwoLayerModel(), staticInt8Options, samples, samples)
	if output := result.Outputs[0]; math.Abs(output.SQNR-expected) > 1e-3 || output.SampleCount != len(samples) || output.Name != "t6" {
		t.Errorf("got %+v, expected %.3f dB", output, expected)
	}
}

func TestRareDetectionsSurvive(t *testing.T) {
	// Half of the logits lie between -200 and 0, and a few of the others slightly exceed 0.
	builder := newModelBuilder()
	weights := scaleValues(generateValues(1, width*width), func(i int) float32 { return []float32{8, 0.5}[i/width%2] })
	logits := builder.addFullyConnected(0, weights, slices.Repeat([]float32{-120, -1.8}, width/2))
	image := builder.addOpWithShape(schema.OpReshape, schema.Shape{1, 1, 1, width}, logits)
	builder.Operators[1].Options = &schema.ReshapeOptions{NewShape: []int{1, 1, 1, width}}
	builder.addOpWithShape(schema.OpDepthToSpace, schema.Shape{1, 2, 2, width / 4}, image)
	builder.Operators[2].Options = &schema.DepthToSpaceOptions{BlockSize: 2}
	model, samples := builder.Model(), generateSamples(400)
	_, result := measureSQNR(t, model, staticInt8Options, samples[:100], nil)
	actual := runModel(t, result.Model, samples[100:])
	detectionCount, retainedCount, falseCount := 0, 0, 0
	for i, expected := range runModel(t, model, samples[100:]) {
		switch {
		case expected > 0 && actual[i] > 0:
			detectionCount++
			retainedCount++
		case expected > 0:
			detectionCount++
		case actual[i] > 0:
			falseCount++
		}
	}
	if detectionCount < 50 || 10*retainedCount < 9*detectionCount || 10*falseCount > detectionCount {
		t.Errorf("the model retains %d of %d detections, and adds %d", retainedCount, detectionCount, falseCount)
	}
}

func TestSampleWithExtremeLogitsIsIgnored(t *testing.T) {
	// The logits are -exp(3 * x), so a slightly larger input gives a far larger output.
	builder := newModelBuilder()
	builder.addOp(schema.OpMul, builder.addOp(schema.OpExp, builder.addOp(schema.OpMul, 0, builder.addConstant([]float32{3}))), builder.addConstant([]float32{-1}))
	samples := generateSamples(30)
	samples[7][0] = 3
	sqnr, result := measureSQNR(t, builder.Model(), staticInt8Options, samples, samples[8:])
	if !(sqnr > 25) || len(result.Notes) != 1 || !strings.Contains(result.Notes[0], "sample 7 is an outlier") {
		t.Errorf("SQNR %.1f dB, notes %q", sqnr, result.Notes)
	}
}

// buildUnbalancedModel returns two layers between which half of the channels are ratio times smaller than the others.
func buildUnbalancedModel(ratio float32, activation schema.OpCode) *schema.Model {
	builder := newModelBuilder()
	first := scaleValues(generateValues(1, width*width), func(i int) float32 { return []float32{1, 1 / ratio}[i/width%2] })
	second := scaleValues(generateValues(3, width*width), func(i int) float32 { return []float32{1, ratio}[i%2] })
	hidden := builder.addOp(activation, builder.addFullyConnected(0, first, make([]float32, width)))
	builder.addFullyConnected(hidden, second, generateValues(4, width))
	return builder.Model()
}

func TestEqualizationRecoversSmallChannels(t *testing.T) {
	model, samples := buildUnbalancedModel(40, schema.OpRelu), generateSamples(120)
	result := checkGain(t, model, staticInt8Options, samples, 28, 12)
	equalized := must(equalize.Reapply(t.Context(), model, must(schema.Parse(must(result.Model.Marshal())))))
	if sqnr := computeSQNR(runModel(t, model, samples), runModel(t, equalized, samples)); equalized == model || sqnr < 100 {
		t.Errorf("the equalized float model has an SQNR of %.1f dB", sqnr)
	}
	// With the hidden tensor as the output, both models must compute the same rescaled values.
	readHidden := func(m *schema.Model) []float32 {
		graph := *m.Subgraphs[0]
		graph.Outputs = graph.Operators[1].Outputs
		return runModel(t, &schema.Model{Subgraphs: []*schema.Subgraph{&graph}}, samples)
	}
	if sqnr := computeSQNR(readHidden(equalized), readHidden(result.Model)); !(sqnr > 25) {
		t.Errorf("the hidden tensors agree to %.1f dB", sqnr)
	}
}

// generateCorrelatedSamples returns samples whose values are a random walk with an offset.
func generateCorrelatedSamples(count int) [][]float32 {
	samples := generateSamples(count)
	for _, sample := range samples {
		sample[0] = 3*sample[0] + 2
		for i := 1; i < width; i++ {
			sample[i] = sample[i-1] + sample[i]/4
		}
	}
	return samples
}

func TestCalibrationImprovesEveryKindOfLayer(t *testing.T) {
	models := map[string]func(*modelBuilder){
		"FULLY_CONNECTED": func(b *modelBuilder) {
			b.addFullyConnected(0, generateValues(1, width*width), generateValues(2, width))
		},
		"BATCH_MATMUL": func(b *modelBuilder) {
			b.addOpWithShape(schema.OpBatchMatMul, schema.Shape{1, 8}, 0, b.addConstant(generateValues(1, width*8), width, 8))
		},
		"grouped CONV_2D": func(b *modelBuilder) {
			b.Tensors[0].Shape = schema.Shape{1, 2, 4, 4}
			b.addOpWithShape(schema.OpConv2D, schema.Shape{1, 2, 2, 6}, 0, b.addConstant(generateValues(1, 6*18), 6, 3, 3, 2), b.addConstant(generateValues(2, 6), 6))
			b.Operators[0].Options = &schema.Conv2DOptions{StrideW: 2, StrideH: 1, DilationW: 1, DilationH: 1}
		},
	}
	for name, build := range models {
		t.Run(name, func(t *testing.T) {
			builder := newModelBuilder()
			build(builder)
			checkGain(t, builder.Model(), quantize.Options{Recipe: quantize.WeightOnlyInt4}, generateCorrelatedSamples(200), 20, 6)
		})
	}
	for _, recipe := range []quantize.Recipe{"static_wi4_ai8", "dynamic_wi4b32_afp32", "dynamic_wi4c_hr_afp32", "default_af32w4float", "dynamic_wi2_afp32"} {
		checkGain(t, buildTwoLayerModel(), quantize.Options{Recipe: recipe}, generateCorrelatedSamples(200), 15, 6)
	}
}

func TestOutlierChannelIsRotated(t *testing.T) {
	const depth, channelCount = 512, 256
	builder := newModelBuilder()
	builder.Tensors[0].Shape = schema.Shape{1, depth}
	builder.addOpWithShape(schema.OpFullyConnected, schema.Shape{1, channelCount}, 0, builder.addConstant(generateValues(1, channelCount*depth), channelCount, depth))
	var samples [][]float32
	for seed := range 5 {
		samples = append(samples, append([]float32{30}, generateValues(2+seed, depth-1)...))
	}
	result := checkGain(t, builder.Model(), quantize.Options{Recipe: quantize.DynamicInt8}, samples, 35, 8)
	checkOperators(t, result, "RESHAPE FULLY_CONNECTED RESHAPE FULLY_CONNECTED")
}

func TestTiedWeightsAreStoredOnce(t *testing.T) {
	builder := newModelBuilder()
	table := builder.addConstant(generateValues(1, width*width), width, width)
	row := builder.addTensor(schema.Tensor{Type: schema.Int32, Shape: schema.Shape{1}, Data: schema.BytesOf([]int32{1})})
	builder.addOp(schema.OpFullyConnected, builder.addOp(schema.OpAdd, 0, builder.addOp(schema.OpEmbeddingLookup, row, table)), table)
	_, result := measureSQNR(t, builder.Model(), quantize.Options{Recipe: quantize.DynamicInt4}, generateCorrelatedSamples(50), nil)
	if operators := result.Model.Subgraphs[0].Operators; operators[0].Inputs[1] != operators[2].Inputs[1] {
		t.Errorf("the layers read the tensors %d and %d", operators[0].Inputs[1], operators[2].Inputs[1])
	}
}

func TestSamplesOfDifferentShapesAreFitted(t *testing.T) {
	builder := newModelBuilder()
	builder.Tensors[0].ShapeSignature = schema.Shape{-1, width}
	builder.addFullyConnected(builder.addOp(schema.OpRelu, 0), generateValues(1, width*width), generateValues(2, width))
	model, samples := builder.Model(), generateCorrelatedSamples(102)
	data := quantize.FromFunc(must(interp.CompileModel(model)), 100, func(index int, it *interp.Interpreter) error {
		rowCount := index%3 + 1
		if err := it.Resize(schema.Shape{rowCount, width}); err != nil {
			return err
		}
		_, err := it.Input(0).SetFloats(slices.Concat(samples[index:][:rowCount]...))
		return err
	})
	result := must(quantize.Quantize(t.Context(), model, quantize.Options{Recipe: "static_wi4_ai8", Calibration: []quantize.Data{data}}))
	if sqnr := computeSQNR(runModel(t, model, samples), runModel(t, result.Model, samples)); !slices.Contains(result.Corrections, "bias correction") || !(sqnr > 28) {
		t.Errorf("corrections %v, SQNR %.1f dB", result.Corrections, sqnr)
	}
}

func TestLayersAfterStateAreFitted(t *testing.T) {
	builder := newModelBuilder()
	state := builder.addTensor(schema.Tensor{Shape: schema.Shape{1, width}, Variable: true})
	identity := scaleValues(slices.Repeat([]float32{0.5}, width*width), func(i int) float32 { return []float32{1, 0}[min(i%(width+1), 1)] })
	matrix := builder.addConstant(identity, width, width)
	hidden := builder.addOp(schema.OpRNN, 0, matrix, matrix, builder.addConstant(make([]float32, width), width), state)
	builder.addFullyConnected(hidden, generateValues(1, width*width), generateValues(2, width))
	checkGain(t, builder.Model(), quantize.Options{Recipe: quantize.WeightOnlyInt4}, generateCorrelatedSamples(200), 20, 6)
}

func TestGlobalPoolBecomesMean(t *testing.T) {
	builder := newModelBuilder()
	builder.Tensors[0].Shape = schema.Shape{1, 4, 8, 1}
	builder.addOpWithShape(schema.OpAveragePool2D, schema.Shape{1, 1, 1, 1}, 0)
	builder.Operators[0].Options = &schema.Pool2DOptions{Padding: schema.PaddingValid, StrideW: 1, StrideH: 1, FilterW: 8, FilterH: 4}
	checkOperators(t, checkGain(t, builder.Model(), staticInt8Options, generateSamples(200), 35, 6), "MEAN")
}

func TestRemedyRepairsDestroyedModel(t *testing.T) {
	outlierSamples := generateSamples(30)
	outlierSamples[29][0] = 1e4
	for cause, c := range map[string]struct {
		model   *schema.Model
		options quantize.Options
		samples [][]float32
	}{
		"the ranges cover outliers": {buildTwoLayerModel(), quantize.Options{Recipe: quantize.StaticInt8, Algorithm: quantize.MinMaxAlgorithm}, outlierSamples},
		"too low for the operators": {buildUnbalancedModel(1000, schema.OpAbs), staticInt8Options, generateSamples(30)},
		"above the target of 100":   {buildTwoLayerModel(), quantize.Options{Recipe: quantize.StaticInt8, MaxSize: 100}, generateSamples(30)},
		"inputs and outputs alone":  {buildTwoLayerModel(), quantize.Options{Recipe: quantize.StaticInt8, MinSQNR: 70}, generateSamples(30)},
	} {
		_, err := tryQuantize(t, c.model, c.options, c.samples)
		qualityErr, ok := errors.AsType[*quantize.QualityError](err)
		if !ok || !strings.Contains(err.Error(), cause) || qualityErr.Remedy == nil {
			t.Errorf("got %#v, expected a remedy and %q", err, cause)
			continue
		}
		if sqnr, _ := measureSQNR(t, c.model, qualityErr.Remedy.Apply(c.options), c.samples, c.samples[:29]); !(sqnr > 15) {
			t.Errorf("%s: remedy %+v gives %.1f dB", cause, qualityErr.Remedy, sqnr)
		}
	}
}

func TestPrecisionByLayer(t *testing.T) {
	for precision, expected := range map[quantize.Precision]string{
		quantize.Int4Precision:  "FULLY_CONNECTED FULLY_CONNECTED",
		quantize.Int16Precision: "FULLY_CONNECTED QUANTIZE FULLY_CONNECTED QUANTIZE",
		quantize.FloatPrecision: "FULLY_CONNECTED DEQUANTIZE FULLY_CONNECTED QUANTIZE",
	} {
		options := quantize.Options{Recipe: quantize.StaticInt8, Precisions: []quantize.LayerPrecision{{Layer: "1", Precision: precision}}}
		sqnr, result := measureSQNR(t, buildTwoLayerModel(), options, generateSamples(20), generateSamples(20))
		checkOperators(t, result, expected)
		outputType := must(interp.CompileModel(result.Model)).Outputs()[0].Type
		if result.Layers[0].Precision != quantize.Int8Precision || result.Layers[1].Precision != precision || outputType != schema.Int8 || !(sqnr > 20) {
			t.Errorf("%s: layers %+v, output type %v, SQNR %.1f dB", precision, result.Layers, outputType, sqnr)
		}
	}
}

func TestTargetsRaiseTheSensitiveLayer(t *testing.T) {
	// The layers are added, and the one with index 1 dominates the sum.
	builder := newModelBuilder()
	addLayer := func(seed int, factor float32) int {
		return builder.addFullyConnected(0, scaleValues(generateValues(seed, width*width), func(int) float32 { return factor }), make([]float32, width))
	}
	first, second, third := addLayer(1, 0.01), addLayer(2, 1), addLayer(3, 0.01)
	builder.addOp(schema.OpAdd, builder.addOp(schema.OpAdd, first, second), third)
	model, samples := builder.Model(), generateSamples(20)
	_, smallest := measureSQNR(t, model, quantize.Options{Recipe: quantize.DynamicInt4}, samples, nil)
	maxSize := int64(len(must(smallest.Model.Marshal())) + width*width*3/4)
	for _, options := range []quantize.Options{{Recipe: quantize.DynamicInt4, MinSQNR: 35}, {Recipe: quantize.DynamicInt8, MaxSize: maxSize}} {
		sqnr, result := measureSQNR(t, model, options, samples, samples)
		var actual []quantize.Precision
		for _, layer := range result.Layers {
			actual = append(actual, layer.Precision)
		}
		sizeBytes := int64(len(must(result.Model.Marshal())))
		if !slices.Equal(actual, []quantize.Precision{"int4", "int8", "int4"}) || sqnr < 35 || sizeBytes > maxSize {
			t.Errorf("%s: precisions %v, SQNR %.1f dB, %d of %d bytes", options.Recipe, actual, sqnr, sizeBytes, maxSize)
		}
	}
}
