package compare_test

import (
	"math/rand/v2"
	"strconv"
	"strings"
	"testing"

	"github.com/tflrun/tflrun/internal/testfiles"
	"github.com/tflrun/tflrun/interp"
	"github.com/tflrun/tflrun/interp/compare"
	"github.com/tflrun/tflrun/interp/inputs"
	"github.com/tflrun/tflrun/interp/quantize"
	"github.com/tflrun/tflrun/schema"
)

// quantizeOnFile returns floatModel, quantized with the samples in a file.
func quantizeOnFile(t *testing.T, floatModel *schema.Model, samplesPath string, options quantize.Options) *schema.Model {
	t.Helper()
	model := must(interp.CompileModel(floatModel))
	set := must(inputs.Open(model, []string{samplesPath}, inputs.Options{SplitBatches: true}))
	defer set.Close()
	options.Calibration = []quantize.Data{quantize.FromFiles(model, set)}
	return must(quantize.Quantize(t.Context(), floatModel, options)).Model
}

// applyFlags returns options with the flags of a fix.
func applyFlags(options quantize.Options, flags string) quantize.Options {
	words := strings.Fields(flags)
	for i, word := range words {
		switch word {
		case "--skip":
			options.SkipNames = append(options.SkipNames, words[i+1])
		case "--precision":
			layer, precision, _ := strings.Cut(words[i+1], "=")
			options.Precisions = append(options.Precisions, quantize.LayerPrecision{Layer: layer, Precision: quantize.Precision(precision)})
		case "--float-inputs":
			options.FloatInputs = true
		case "--float-outputs":
			options.FloatOutputs = true
		}
	}
	return options
}

const chainLayerCount, chainWidth = 8, 24

// buildLayerChain returns FULLY_CONNECTED layers that contribute similar errors, and a file of correlated samples.
func buildLayerChain(t *testing.T) (model *schema.Model, samplesPath string) {
	random := rand.New(rand.NewPCG(1, 2))
	var builder testfiles.GraphBuilder
	tensor := builder.AddTensor(newFloatTensor(chainWidth))
	for index := range chainLayerCount {
		output := newFloatTensor(chainWidth)
		output.Name = "layer" + strconv.Itoa(index)
		weights := make([]float32, chainWidth*chainWidth)
		for i := range weights {
			weights[i] = (random.Float32() - 0.5) * 0.7
		}
		tensor = builder.AddOperator(schema.OpFullyConnected, nil, output, tensor,
			builder.AddTensor(newConstantMatrix(newFloatTensor(0), chainWidth, weights...)), schema.Absent)
	}
	values := make([]float32, 400*chainWidth)
	for i := 1; i < len(values); i++ {
		values[i] = 0.9*values[i-1] + random.Float32() - 0.5
	}
	return builder.Model(), writeSamples(t, chainWidth, values...)
}

func TestFirstFixGainsAsEstimatedAndMoreThanAnyLayer(t *testing.T) {
	model, samples := buildLayerChain(t)
	for _, options := range []quantize.Options{{Recipe: quantize.StaticInt8}, {Recipe: quantize.WeightOnlyInt4}} {
		report := compareModels(t, quantizeOnFile(t, model, samples, options), model, samples)
		measureGain := func(flags string) compare.Metric {
			quantized := quantizeOnFile(t, model, samples, applyFlags(options, flags))
			return must(compareWithOptions(t, quantized, model, compare.Options{EffectSampleCount: -1}, samples)).Outputs[0].SQNR - report.Outputs[0].SQNR
		}
		fix := report.Worst(1)[0].Fix
		gain := measureGain(fix.Flags)
		if !(gain > *fix.GainDB/2 && gain < *fix.GainDB*2) {
			t.Errorf("%s: %s gains %.1f dB, estimated %.1f dB", options.Recipe, fix.Flags, gain, *fix.GainDB)
		}
		for index := range chainLayerCount {
			if layerGain := measureGain("--skip " + strconv.Itoa(index)); layerGain > gain {
				t.Errorf("%s: operator %d gains %.1f dB, and %s only %.1f dB", options.Recipe, index, layerGain, fix.Flags, gain)
			}
		}
	}
}

func TestCorrectedFloatLayerGetsNoFix(t *testing.T) {
	model, samples := buildLayerChain(t)
	quantized := quantizeOnFile(t, model, samples, quantize.Options{Recipe: quantize.WeightOnlyInt4, SkipNames: []string{"4"}})
	if layer := compareModels(t, quantized, model, samples).Layers[4]; layer.Cause != compare.Correction || layer.Fix != nil || *layer.Effect > 0.02 {
		t.Errorf("operator %d has %+v and the effect %g", layer.Index, layer.LocalError, *layer.Effect)
	}
}

func TestClippingBeforeReluHasNoEffect(t *testing.T) {
	// The sums are all negative, and the range starts at 0. Only the other operand of the output has an error.
	candidate, reference := buildModelPair(func(b *testfiles.GraphBuilder, newTensor tensorFactory, _ bool) {
		input := b.AddTensor(newTensor(4, 0.25, 0))
		sum := b.AddOperator(schema.OpAdd, nil, newTensor(4, 0.01, -128), input, input)
		b.AddOperator(schema.OpAdd, nil, newTensor(4, 0.25, 0), b.AddOperator(schema.OpRelu, nil, newTensor(4, 0.01, -128), sum), input)
	})
	if sum := compareModels(t, candidate, reference, writeSineSamples(t, 20, 4, -10, 5)).Layers[0]; *sum.Effect != 0 {
		t.Errorf("the clipped sum has the effect %g", *sum.Effect)
	}
}

func TestRotationIsPartOfItsLayer(t *testing.T) {
	model, samples := buildLayerChain(t)
	report := compareModels(t, quantizeOnFile(t, model, samples, quantize.Options{Recipe: "dynamic_wi8_afp32_hadamard"}), model, samples)
	if len(report.Unpaired) == 0 || len(report.Layers) != chainLayerCount {
		t.Fatalf("%d layers are paired, and %d are not", len(report.Layers), len(report.Unpaired))
	}
	for _, layer := range report.Layers {
		if layer.LocalError == nil || layer.OwnSQNR < 35 || layer.Cause != compare.Weights || *layer.Effect < 0.02 {
			t.Errorf("operator %d has %+v, expected the error of int8 weights", layer.Index, layer.LocalError)
		}
	}
}
