package compare_test

import (
	"bytes"
	"math"
	"slices"
	"strings"
	"testing"

	"github.com/tflrun/tflrun/internal/testfiles"
	"github.com/tflrun/tflrun/interp/compare"
	"github.com/tflrun/tflrun/interp/quantize"
	"github.com/tflrun/tflrun/schema"
)

// tensorFactory returns an int8 activation for the candidate, and a float32 one for the reference.
type tensorFactory func(length int, scale float32, zeroPoint int64) schema.Tensor

// buildModelPair calls build for a quantized model and for its float original.
func buildModelPair(build func(*testfiles.GraphBuilder, tensorFactory, bool)) (candidate, reference *schema.Model) {
	var candidateBuilder, referenceBuilder testfiles.GraphBuilder
	build(&candidateBuilder, func(length int, scale float32, zeroPoint int64) schema.Tensor {
		return newQuantizedTensor(length, schema.Int8, scale, zeroPoint)
	}, true)
	build(&referenceBuilder, func(length int, _ float32, _ int64) schema.Tensor { return newFloatTensor(length) }, false)
	return candidateBuilder.Model(), referenceBuilder.Model()
}

// writeSineSamples writes samples whose values are offset + amplitude * sin(i * i).
func writeSineSamples(t *testing.T, sampleCount, sampleLength int, offset, amplitude float64) string {
	values := make([]float32, sampleCount*sampleLength)
	for i := range values {
		values[i] = float32(offset + amplitude*math.Sin(float64(i*i)))
	}
	return writeSamples(t, sampleLength, values...)
}

func assertWorstLayer(t *testing.T, report *compare.Report, cause compare.Cause, advice, flags string) {
	t.Helper()
	worst := report.Worst(1)[0]
	if worst.Cause != cause || !strings.Contains(worst.Advice, advice) || worst.Fix == nil || worst.Fix.Flags != flags {
		t.Errorf("operator %d has %+v and %+v, expected %q with %q and %q", worst.Index, worst.LocalError, worst.Fix, cause, advice, flags)
	}
}

func TestLayersAreRankedByEffect(t *testing.T) {
	// The output is 1.5 * x + 100 * (1.01 * x). The candidate has the weights 1 and 1, so the first layer's error is a
	// third of its signal, and the second's a hundredth. At the output they are 0.5 * x and x.
	newModel := func(firstWeight, secondWeight float32) *schema.Model {
		var builder testfiles.GraphBuilder
		addLayer := func(name string, input int, weight float32) int {
			output := newFloatTensor(1)
			output.Name = name
			return builder.AddOperator(schema.OpFullyConnected, nil, output, input, builder.AddTensor(newScalarWeights(weight)))
		}
		input := builder.AddTensor(newFloatTensor(1))
		first := addLayer("first", input, firstWeight)
		amplified := addLayer("amplified", addLayer("second", input, secondWeight), 100)
		builder.AddOperator(schema.OpAdd, nil, newFloatTensor(1), first, amplified)
		return builder.Model()
	}
	input := writeSamples(t, 1, 1, 2, 3)
	worst := compareModels(t, newModel(1, 1), newModel(1.5, 1.01), input).Worst(2)
	if worst[0].Name != "second" || worst[0].Fix.Flags != "--skip 1" {
		t.Fatalf("the worst layer is %q with %+v, expected \"second\"", worst[0].Name, worst[0].Fix)
	}
	assertNear(t, "effect", *worst[0].Effect, 1/1.25, 1e-3)
	assertNear(t, "gain", *worst[0].Fix.GainDB, 10*math.Log10(5), 0.01)

	worst = must(compareWithOptions(t, newModel(1, 1), newModel(1.5, 1.01), compare.Options{EffectSampleCount: -1}, input)).Worst(1)
	if worst[0].Name != "first" || worst[0].Effect != nil {
		t.Errorf("without effects, the worst layer is %q, expected \"first\"", worst[0].Name)
	}
}

func TestMaskIsNamed(t *testing.T) {
	for _, maskValue := range []float32{-1e4, -1.8e36} {
		candidate, reference := buildModelPair(func(b *testfiles.GraphBuilder, newTensor tensorFactory, isQuantized bool) {
			scores := b.AddTensor(newTensor(4, 3.0/127, 0))
			mask := b.AddTensor(newConstantMatrix(newFloatTensor(0), 1, 0, 0, 0, maskValue))
			if isQuantized {
				mask = b.AddOperator(schema.OpQuantize, nil, newTensor(4, -maskValue/255, 127), mask)
			}
			sum := b.AddOperator(schema.OpAdd, nil, newTensor(4, -maskValue/255, 127), scores, mask)
			b.AddOperator(schema.OpSoftmax, &schema.SoftmaxOptions{Beta: 1}, newTensor(4, 1.0/256, -128), sum)
		})
		report := compareModels(t, candidate, reference, writeSineSamples(t, 20, 4, 0, 3))
		assertWorstLayer(t, report, compare.Mask, "from operator 0, QUANTIZE", "--skip 0 --skip 1")
	}
}

func TestConcatenationCannotHideDeadScores(t *testing.T) {
	candidate, reference := buildModelPair(func(b *testfiles.GraphBuilder, newTensor tensorFactory, isQuantized bool) {
		boxes := b.AddTensor(newTensor(4, 1.2, -128))
		scores := b.AddOperator(schema.OpSoftmax, &schema.SoftmaxOptions{Beta: 0.005}, newTensor(4, 1.0/256, -128), boxes)
		if isQuantized {
			scores = b.AddOperator(schema.OpQuantize, nil, newTensor(4, 1.2, -128), scores)
		}
		b.AddOperator(schema.OpConcatenation, &schema.ConcatenationOptions{Axis: 1}, newTensor(8, 1.2, -128), boxes, scores)
	})
	report := compareModels(t, candidate, reference, writeSineSamples(t, 20, 4, 150, 150))
	assertWorstLayer(t, report, compare.SharedScale, "operator 2 (CONCATENATION)", "--float-outputs")
	thresholds := compare.Thresholds{MinSQNR: new(20.0)}
	missed := report.CheckThresholds(thresholds)
	if report.Outputs[0].SQNR < 40 || report.Verdict != compare.Far || len(missed) != 1 || !strings.Contains(missed[0], "CONCATENATION") {
		t.Errorf("%s Missed thresholds: %q", report.Summary(), missed)
	}
	var document bytes.Buffer
	if err := report.WriteJUnit(&document, "<model>", thresholds); err != nil {
		t.Fatal(err)
	}
	for _, expected := range []string{`tests="2" failures="1"`, `classname="&lt;model&gt;"`, "CONCATENATION"} {
		if !strings.Contains(document.String(), expected) {
			t.Errorf("the JUnit document lacks %s:\n%s", expected, &document)
		}
	}
}

func TestRangeWithoutDecisionThresholdIsNamed(t *testing.T) {
	candidate, reference := buildModelPair(func(b *testfiles.GraphBuilder, newTensor tensorFactory, _ bool) {
		input := b.AddTensor(newTensor(40, 0.25, 0))
		b.AddOperator(schema.OpAdd, nil, newTensor(40, 0.25, 127), input, input)
	})
	sample := slices.Concat(slices.Repeat([]float32{-30}, 39), []float32{1})
	report := compareModels(t, candidate, reference, writeSamples(t, 40, slices.Repeat(sample, 5)...))
	assertWorstLayer(t, report, compare.ExcludedThreshold, "the logits reach 2,", "--skip 0 --float-outputs")
	missed := report.CheckThresholds(compare.Thresholds{MinSQNR: new(20.0)})
	if report.Outputs[0].SQNR < 40 || report.Verdict != compare.Far || len(missed) != 1 || !strings.Contains(missed[0], "0 of 5 scores") {
		t.Errorf("%s Missed thresholds: %q", report.Summary(), missed)
	}
}

func TestFixWithoutFloatModelQuotesEntireName(t *testing.T) {
	model := newUint8LinearModel(6)
	model.Subgraphs[0].Tensors[3].Name = "a.b 'c'\n$(d)"
	report := compareModels(t, model, nil, writeSamples(t, 1, 0.125, 0.5, 1))
	assertWorstLayer(t, report, compare.Rounding, "", `--skip '^a\.b \x{27}c\x{27}\x{a}\$\(d\)$' --float-outputs`)
}

func TestEqualizedModelIsComparedWithRescaledReference(t *testing.T) {
	// The second hidden channel is 200 times smaller than the first, and has as much effect on the output.
	var builder testfiles.GraphBuilder
	input := builder.AddTensor(newFloatTensor(2))
	hidden := builder.AddOperator(schema.OpFullyConnected, nil, newFloatTensor(2), input,
		builder.AddTensor(newConstantMatrix[float32](newFloatTensor(0), 2, 1, 0, 0, 0.005)), schema.Absent)
	builder.AddOperator(schema.OpFullyConnected, nil, newFloatTensor(1), hidden,
		builder.AddTensor(newConstantMatrix[float32](newFloatTensor(0), 1, 1, 200)), schema.Absent)
	samples := writeSineSamples(t, 100, 2, 0, 1)
	quantized := quantizeOnFile(t, builder.Model(), samples, quantize.Options{Recipe: quantize.StaticInt8})
	report := compareModels(t, quantized, builder.Model(), samples)
	if len(report.Notes) != 1 || !strings.Contains(report.Notes[0], "equalization") || report.Layers[0].SQNR < 35 || report.Verdict != compare.Close {
		t.Errorf("%s The hidden layer has %.1f dB, and the notes are %q", report.Summary(), report.Layers[0].SQNR, report.Notes)
	}
}

func TestClippingWhereConsumerSaturatesIsNoLocalError(t *testing.T) {
	// The sums span -20 to 20, and their range is -8 to 8.
	for code, expected := range map[schema.OpCode]compare.Cause{schema.OpLogistic: compare.Rounding, schema.OpAbs: compare.Clipping} {
		candidate, reference := buildModelPair(func(b *testfiles.GraphBuilder, newTensor tensorFactory, _ bool) {
			input := b.AddTensor(newTensor(4, 10.0/127, 0))
			b.AddOperator(code, nil, newTensor(4, 1.0/256, -128), b.AddOperator(schema.OpAdd, nil, newTensor(4, 1.0/16, 0), input, input))
		})
		sum := compareModels(t, candidate, reference, writeSineSamples(t, 20, 4, 0, 10)).Layers[0]
		if sum.Cause != expected || (sum.OwnSQNR > 40) != (expected == compare.Rounding) {
			t.Errorf("%v: the cause is %q at %.1f dB, expected %q", code, sum.Cause, sum.OwnSQNR, expected)
		}
	}
}
