package compare_test

import (
	"path/filepath"
	"slices"
	"testing"

	"github.com/tflrun/tflrun/internal/testfiles"
	"github.com/tflrun/tflrun/internal/testfiles/shared"
	"github.com/tflrun/tflrun/interp/compare"
	"github.com/tflrun/tflrun/schema"
)

func newScalarWeights(value float32) schema.Tensor {
	return newConstantMatrix(newFloatTensor(0), 1, value)
}

func TestCorpusModelsAreFullyPaired(t *testing.T) {
	for _, name := range []string{"tiny_resnet", "tiny_vww", "tiny_ad", "mnist", "mnist_lstm"} {
		dir := shared.Path(t, "corpus", name+"_int8")
		candidate := readModel(dir)
		reference := readModel(shared.Path(t, "corpus", name+"_float"))
		report := compareModels(t, candidate, reference, filepath.Join(dir, "input_0.npy"))
		if len(report.Layers) != len(candidate.Subgraphs[0].Operators) || len(report.Unpaired)+len(report.UnpairedReference) > 0 {
			t.Errorf("%s: %d layers, unpaired %v and %v", name, len(report.Layers), report.Unpaired, report.UnpairedReference)
		}
		// The two mnist models come from separate training runs.
		cause := report.Worst(1)[0].Cause
		if (cause == compare.DifferentWeights) != (name == "mnist") {
			t.Errorf("%s: the cause of the worst layer is %q", name, cause)
		}
	}
}

func TestParallelBranchesArePairedByWeights(t *testing.T) {
	newModel := func(firstWeight, secondWeight float32, swapOperands bool) *schema.Model {
		var builder testfiles.GraphBuilder
		input := builder.AddTensor(newFloatTensor(1))
		first := builder.AddOperator(schema.OpFullyConnected, nil, newFloatTensor(1), input, builder.AddTensor(newScalarWeights(firstWeight)))
		second := builder.AddOperator(schema.OpFullyConnected, nil, newFloatTensor(1), input, builder.AddTensor(newScalarWeights(secondWeight)))
		if swapOperands {
			first, second = second, first
		}
		builder.AddOperator(schema.OpSub, nil, newFloatTensor(1), first, second)
		return builder.Model()
	}
	report := compareModels(t, newModel(2, 5, false), newModel(5, 2, true), writeSamples(t, 1, 3))
	if len(report.Layers) != 3 || slices.ContainsFunc(report.Layers, func(layer *compare.Tensor) bool { return layer.MaxError != 0 }) {
		t.Errorf("%d layers, expected 3 without error. %s", len(report.Layers), report.Summary())
	}
}

func TestFusedActivationIsPairedWithSeparateRelu(t *testing.T) {
	var builder testfiles.GraphBuilder
	input := builder.AddTensor(newFloatTensor(1))
	weights := builder.AddTensor(newScalarWeights(2))
	bias := builder.AddTensor(newScalarWeights(1))
	preActivation := builder.AddOperator(schema.OpFullyConnected, nil, newFloatTensor(1), input, weights, bias)
	builder.AddOperator(schema.OpRelu6, nil, newFloatTensor(1), preActivation)
	report := compareModels(t, newUint8LinearModel(6), builder.Model(), writeSamples(t, 1, -3, 1, 5))
	if report.Outputs[0].MaxError > 6.0/255 || len(report.UnpairedReference) != 1 || report.UnpairedReference[0].Operator != "FULLY_CONNECTED" {
		t.Errorf("%s Unpaired: %v, expected only FULLY_CONNECTED", report.Summary(), report.UnpairedReference)
	}
}

func TestOutputsArePairedAfterAppendedOperators(t *testing.T) {
	newNegationModel := func(operatorCount int) *schema.Model {
		var builder testfiles.GraphBuilder
		tensor := builder.AddTensor(newFloatTensor(1))
		for range operatorCount {
			tensor = builder.AddOperator(schema.OpNeg, nil, newFloatTensor(1), tensor)
		}
		return builder.Model()
	}
	report := compareModels(t, newNegationModel(3), newNegationModel(1), writeSamples(t, 1, 3))
	if report.Verdict != compare.Identical || len(report.Unpaired) != 2 {
		t.Errorf("%s Unpaired: %v, expected identical outputs and 2 unpaired tensors", report.Summary(), report.Unpaired)
	}
}
