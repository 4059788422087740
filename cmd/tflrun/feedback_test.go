package main

import (
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/tflrun/tflrun/internal/testfiles"
	"github.com/tflrun/tflrun/schema"
)

// writeAccumulatorModel writes a model whose signature "step" returns sum = state + x, and whose "start" returns sum = -seed.
func writeAccumulatorModel(t *testing.T) string {
	newVector := func(name string) schema.Tensor { return schema.Tensor{Name: name, Shape: schema.Shape{2}} }
	var step, start testfiles.GraphBuilder
	step.Inputs = []int{step.AddTensor(newVector("state")), step.AddTensor(newVector("x"))}
	step.AddOperator(schema.OpAdd, nil, newVector("sum"), step.Inputs...)
	start.AddOperator(schema.OpNeg, nil, newVector("sum"), start.AddTensor(newVector("seed")))
	model := step.Model()
	model.Subgraphs = append(model.Subgraphs, start.Model().Subgraphs[0])
	model.Signatures = []schema.Signature{{Key: "step"}, {Key: "start", Subgraph: 1}}
	return testfiles.WriteModel(t, model)
}

func checkFloatFile(t *testing.T, path string, expected ...float32) {
	t.Helper()
	content, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	actual := make([]float32, len(expected))
	copy(schema.BytesOf(actual), content[max(len(content)-4*len(expected), 0):])
	if !slices.Equal(actual, expected) {
		t.Errorf("%s ends with %v, expected %v", path, actual, expected)
	}
}

func TestRunFeedsOutputsBack(t *testing.T) {
	model := writeAccumulatorModel(t)
	steps := testfiles.WriteNPY(t, "x.npy", schema.Shape{3, 2}, []float32{1, 2, 3, 4, 5, 6})
	initial := testfiles.WriteNPY(t, "initial.npy", schema.Shape{2}, []float32{100, 200})
	for _, c := range []struct {
		args     []string
		expected []float32
	}{
		{[]string{steps}, []float32{1, 2, 4, 6, 9, 12}},
		{[]string{initial, steps}, []float32{101, 202, 104, 206, 109, 212}},
		{[]string{steps, "state=" + initial, "--reset-state"}, []float32{101, 202, 103, 204, 105, 206}},
		{[]string{steps, "--init-signature", "start", "--init-input", initial}, []float32{-99, -198, -96, -194, -91, -188}},
	} {
		directory := t.TempDir()
		runTflrun(t, append([]string{"run", model, "--feedback", "sum=state", "-o", directory}, c.args...)...).expect(t, statusOK)
		checkFloatFile(t, filepath.Join(directory, "output_0.npy"), c.expected...)
	}
	runTflrun(t, model, steps, steps, "--feedback", "sum=state").expect(t, statusBadInput, "only an initial value")
	runTflrun(t, model, "--feedback", "sum").expect(t, statusBadInput, "OUTPUT=INPUT")
	runTflrun(t, model, "--init-signature", "start").expect(t, statusBadInput, `no file for input "seed"`)
	runTflrun(t, model, "--init-input", initial).expect(t, statusBadInput, "needs --init-signature")
	runTflrun(t, "bench", model, "--feedback", "sum=state", "--num_runs", "3", "--min_secs", "0", "--warmup_min_secs", "0").expect(t, statusOK)
}

func TestGoldenCaseReplaysFeedback(t *testing.T) {
	model, directory := writeAccumulatorModel(t), filepath.Join(t.TempDir(), "case")
	steps := testfiles.WriteNPY(t, "x.npy", schema.Shape{3, 2}, []float32{1, 2, 3, 4, 5, 6})
	seed := testfiles.WriteNPY(t, "seed.npy", schema.Shape{2}, []float32{100, 200})
	runTflrun(t, "golden", model, steps, "-o", directory, "--format", "raw",
		"--feedback", "sum=state", "--init-signature", "start", "--init-input", seed).expect(t, statusOK)
	checkFloatFile(t, filepath.Join(directory, "reference", "output_0.npy"), -99, -198, -96, -194, -91, -188)
	checkFloatFile(t, filepath.Join(directory, "reference", "raw", "input_0.bin"), -100, -200, -99, -198, -96, -194)
	runTflrun(t, "verify", directory).expect(t, statusOK, "1 passed")
	runTflrun(t, "verify", directory, "--feedback", "sum=state").expect(t, statusBadInput, "does not apply to a CASE")
	runTflrun(t, "golden", model, steps, "-o", directory, "--feedback", "sum=state").expect(t, statusBadInput, "another initializing signature")
}

func TestCalibrationAndComparisonFeedOutputsBack(t *testing.T) {
	var g testfiles.GraphBuilder
	g.Inputs = []int{g.AddTensor(schema.Tensor{Name: "state", Shape: schema.Shape{2}}), g.AddTensor(schema.Tensor{Name: "x", Shape: schema.Shape{2}})}
	g.AddOperator(schema.OpAdd, nil, schema.Tensor{Name: "sum", Shape: schema.Shape{2}}, g.Inputs...)
	model, quantized := testfiles.WriteModel(t, g.Model()), filepath.Join(t.TempDir(), "int8.tflite")
	steps := testfiles.WriteNPY(t, "x.npy", schema.Shape{40, 2}, slices.Repeat([]float32{1, 2, 2, 1, -1, -2, -2, -1}, 10))
	runTflrun(t, "quantize", model, "--calibrate", steps, "--recipe", "static_wi8_ai16", "-o", quantized, "--feedback", "0=0").expect(t, statusOK)
	// Without feedback during calibration, the range of the sum would be that of x, and it would be clipped.
	runTflrun(t, "compare", quantized, steps, "--float", model, "--feedback", "0=0", "--min-sqnr", "25").expect(t, statusOK)
}
