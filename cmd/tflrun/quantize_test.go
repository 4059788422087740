package main

import (
	"encoding/json"
	"math"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/tflrun/tflrun/internal/testfiles"
	"github.com/tflrun/tflrun/interp"
	"github.com/tflrun/tflrun/interp/quantize"
	"github.com/tflrun/tflrun/schema"
)

func TestQuantizedDigitsModelClassifiesSample(t *testing.T) {
	const directory = "../../testdata/digits/"
	for _, recipe := range quantize.Recipes() {
		out := filepath.Join(t.TempDir(), "out.tflite")
		args := []string{"quantize", directory + "float/model.tflite", "--recipe", recipe, "-o", out}
		if quantize.Recipe(recipe).Calibrated() {
			args = append(args, "--calibrate", directory+"pictures.npy", "--skip-op", "SOFTMAX")
			runTflrun(t, args...).expect(t, statusOK, "calibration steps: 100", "left in float:\n  SOFTMAX (6): skipped as asked")
		}
		var summary quantizeSummary
		if err := json.Unmarshal([]byte(runTflrun(t, append(args, "--json")...).expect(t, statusOK).stdout), &summary); err != nil {
			t.Fatal(err)
		}
		if summary.QuantizedCount == 0 || int64(summary.OutputBytes) >= summary.InputBytes {
			t.Errorf("%s: %+v", recipe, summary)
		}
		if strings.Contains(recipe, "wi2") {
			continue // Without calibration data, 2 bits are too few for this model.
		}
		runTflrun(t, out, directory+"seven.png").expect(t, statusOK, "seven (class 7)")
	}
}

func TestQuantizeRejectsDestroyedOutputWithWorkingRemedy(t *testing.T) {
	var g testfiles.GraphBuilder
	shape := schema.Shape{1, 4}
	input := g.AddTensor(schema.Tensor{Name: "x", Shape: shape})
	boxes := g.AddOperator(schema.OpMul, nil, schema.Tensor{Name: "boxes", Shape: shape}, input, g.AddTensor(schema.Tensor{Data: schema.BytesOf([]float32{640})}))
	scores := g.AddOperator(schema.OpLogistic, nil, schema.Tensor{Name: "scores", Shape: shape}, input)
	g.AddOperator(schema.OpConcatenation, &schema.ConcatenationOptions{Axis: 1}, schema.Tensor{Name: "y", Shape: schema.Shape{1, 8}}, boxes, scores)
	data := testfiles.WriteNPY(t, "x.npy", schema.Shape{2, 1, 4}, []float32{-1, 0.3, 1, 0.5, 0.1, -0.4, 0.8, -0.7})
	out := filepath.Join(t.TempDir(), "out.tflite")
	args := []string{"quantize", testfiles.WriteModel(t, g.Model()), "--recipe", "static_wi8_ai8", "--calibrate", data, "-o", out}
	runTflrun(t, args...).expect(t, statusMismatch, "operator 2 (CONCATENATION) gives one scale", "quantize again with --float-outputs")
	runTflrun(t, append(args, "--json")...).expect(t, statusMismatch, `"--float-outputs"`)
	if _, err := os.Stat(out); err == nil {
		t.Error("the destroyed model was written")
	}
	runTflrun(t, append(args, "--float-outputs")...).expect(t, statusOK, "output y: SQNR", "CONCATENATION (2)")
	runTflrun(t, append(args, "--no-quality-check")...).expect(t, statusOK, "destroyed")
}

func TestQuantizeCalibratesEachSignature(t *testing.T) {
	x, y := schema.Tensor{Name: "x", Shape: schema.Shape{1, 2}}, schema.Tensor{Name: "y", Shape: schema.Shape{1, 2}}
	model := testfiles.NewIdentityModel(x, y)
	model.Subgraphs = append(model.Subgraphs, testfiles.NewIdentityModel(x).Subgraphs[0])
	model.Signatures = []schema.Signature{{Key: "pair"}, {Key: "single", Subgraph: 1}}
	writeRange := func(name string, maxValue float32) string {
		return testfiles.WriteNPY(t, name+".npy", schema.Shape{1, 2}, []float32{0, maxValue})
	}
	out := filepath.Join(t.TempDir(), "out.tflite")
	runTflrun(t, "quantize", testfiles.WriteModel(t, model), "--recipe", "static_wi8_ai8",
		"--signature", "single", "--calibrate", writeRange("a", 3), "--signature", "pair", "--calibrate", writeRange("b", 1), writeRange("c", 2), "-o", out,
	).expect(t, statusOK)
	result, err := interp.ReadModel(out)
	if err != nil {
		t.Fatal(err)
	}
	var actual []float32
	for _, graph := range result.Subgraphs {
		for _, index := range graph.Inputs {
			actual = append(actual, graph.Tensors[index].Quantization.Scales[0])
		}
	}
	if expected := []float32{1.0 / 255, 2.0 / 255, 3.0 / 255}; !slices.Equal(actual, expected) {
		t.Errorf("input scales %v, expected %v", actual, expected)
	}
}

func TestQuantizeRejectsInvalidInputAndWritesNothing(t *testing.T) {
	model := testfiles.WriteModel(t, testfiles.NewIdentityModel(schema.Tensor{Name: "x", Shape: schema.Shape{1, 2}}))
	valid := testfiles.WriteNPY(t, "good.npy", schema.Shape{1, 2}, []float32{1, 2})
	nan := testfiles.WriteNPY(t, "nan.npy", schema.Shape{2, 1, 2}, []float32{1, 2, float32(math.NaN()), 4})
	directory, link := t.TempDir(), filepath.Join(t.TempDir(), "link.tflite")
	if err := os.Link(model, link); err != nil {
		t.Fatal(err)
	}
	for _, c := range []struct {
		text string
		args []string
	}{
		{"needs calibration data", nil},
		{"NaN", []string{"--calibrate", nan}},
		{"would replace input", []string{"--calibrate", valid, "-o", model}},
		{"would replace input", []string{"--calibrate", valid, "-o", link}},
		{"would replace input", []string{"--calibrate", "x=" + valid, "-o", valid}},
		{"follows no --calibrate", []string{valid}},
		{"has no --calibrate", []string{"--signature", "a"}},
		{"no-such", []string{"--calibrate", valid, "--signature", "no-such"}},
		{"unknown recipe", []string{"--recipe", "int8"}},
		{"--recipe is required", []string{"--recipe", ""}},
		{"--output must not be empty", []string{"-o", ""}},
		{"multiple of 32", []string{"--recipe", "dynamic_wi4_afp32", "--block-size", "0"}},
		{"requires --calibrate", []string{"--recipe", "dynamic_wi8_afp32", "--mean", "1"}},
		{"expected LAYER=TYPE", []string{"--calibrate", valid, "--precision", "int16"}},
		{"must be positive", []string{"--calibrate", valid, "--max-size", "0"}},
		{`"OSCAR" is not supported`, []string{"--recipe", testfiles.WriteFile(t, "r.json", []byte(`[{"regex": "", "operation": "*", "algorithm_key": "OSCAR"}]`))}},
	} {
		args := []string{"quantize", model, "--recipe", "static_wi8_ai8", "-o", filepath.Join(directory, "out.tflite")}
		runTflrun(t, append(args, c.args...)...).expect(t, statusBadInput, c.text)
	}
	if entries, err := os.ReadDir(directory); err != nil || len(entries) > 0 {
		t.Errorf("the output directory holds %v (%v)", entries, err)
	}
	runTflrun(t, model, valid).expect(t, statusOK)
}
