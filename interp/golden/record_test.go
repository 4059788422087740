package golden_test

import (
	"archive/zip"
	"context"
	"errors"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/tflrun/tflrun/internal/testfiles"
	"github.com/tflrun/tflrun/interp"
	"github.com/tflrun/tflrun/interp/golden"
	"github.com/tflrun/tflrun/schema"
	"github.com/tflrun/tflrun/schema/npy"
)

func TestRecordReproducesFixture(t *testing.T) {
	expectedFiles := readTree(fixtureDir)
	dir := t.TempDir()
	c := newRandomCase(t, []byte(expectedFiles["model.tflite"]), 4, 9)
	must(c.Record(t.Context(), dir, golden.Recording{Layers: true}))
	must(c.Record(t.Context(), dir, golden.Recording{Profile: "xnnpack"}))
	actualFiles := readTree(dir)
	for name, content := range expectedFiles {
		if name != "manifest.json" && actualFiles[name] != content {
			t.Errorf("%s differs from the fixture", name)
		}
	}
	actual := must(golden.Open(dir)).Manifest
	expected := must(golden.Open(fixtureDir)).Manifest
	if actual.ModelSHA256 != expected.ModelSHA256 || *actual.Seed != 9 || len(actual.Profiles) != 2 || actual.Profiles["xnnpack"].TflrunVersion == "" {
		t.Errorf("actual manifest %+v, expected %+v", actual, expected)
	}
}

func TestRandomCaseEndsWithEdgeValues(t *testing.T) {
	shape := schema.Shape{64}
	model := testfiles.NewIdentityModel(
		schema.Tensor{Name: "a", Type: schema.Int8, Shape: shape, Quantization: testfiles.NewQuantization(0.01, 7)},
		schema.Tensor{Name: "b", Type: schema.Float32, Shape: shape},
		schema.Tensor{Name: "c", Type: schema.Int32, Shape: shape})
	c := newRandomCase(t, must(model.Marshal()), 8, 0)
	assertEdgeSteps(t, schema.View[int8](c.Inputs[0].Data), -128, 127, 7)
	assertEdgeSteps(t, schema.View[float32](c.Inputs[1].Data), -1, 1, 0)
	assertEdgeSteps(t, schema.View[int32](c.Inputs[2].Data), 0, 1, 0)
}

// assertEdgeSteps checks the distinct values in steps 4 to 7 of an input with 64 values per step.
func assertEdgeSteps[T int8 | int32 | float32](t *testing.T, values []T, minValue, maxValue, zero T) {
	t.Helper()
	for i, expected := range [][]T{{minValue}, {maxValue}, {zero}, {minValue, maxValue}} {
		step := 4 + i
		actual := slices.Compact(slices.Sorted(slices.Values(values[step*64:][:64])))
		if !slices.Equal(actual, expected) {
			t.Errorf("step %d has the values %v, expected %v", step, actual, expected)
		}
	}
}

// recordAndCancel cancels a recording to dir after stepCount steps. At each step it checks that the fixture copy under
// root still passes, as it must if the process were killed there.
func recordAndCancel(t *testing.T, c *golden.Case, root, dir, profile string, stepCount int) {
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	_, err := c.Record(ctx, dir, golden.Recording{Profile: profile, Force: true, Progress: func(done, _ int) {
		if done == stepCount {
			cancel()
		}
		report := must(golden.Verify(t.Context(), []string{root}, golden.Options{}))
		if report.Count(golden.Passed) != 2 || len(report) != 2 {
			t.Errorf("report while recording is %v, expected 2 passes", report)
		}
	}})
	if !errors.Is(err, context.Canceled) {
		t.Errorf("error is %v, expected context.Canceled", err)
	}
}

func TestFailedRecordChangesNoFile(t *testing.T) {
	dir := copyFixture(t)
	root := filepath.Dir(dir)
	sameCase := must(golden.Open(dir))
	before := readTree(root)
	for _, c := range []*golden.Case{sameCase, newRandomCase(t, sameCase.Model, 4, 2)} {
		if _, err := c.Record(t.Context(), dir, golden.Recording{}); !errors.Is(err, fs.ErrExist) {
			t.Errorf("without Force: error is %v, expected fs.ErrExist", err)
		}
		if _, err := c.Record(t.Context(), root, golden.Recording{Force: true}); !errors.Is(err, fs.ErrExist) {
			t.Errorf("into a directory that is not a case: error is %v, expected fs.ErrExist", err)
		}
		options := golden.Recording{Force: true, InputFiles: []string{dir + "/xnnpack/../reference/output_0.npy"}}
		if _, err := c.Record(t.Context(), dir, options); err == nil || !strings.Contains(err.Error(), "would replace input") {
			t.Errorf("over an input file: error is %v", err)
		}
		for _, destination := range []string{dir, filepath.Join(root, "new", "case")} {
			for _, profile := range []string{"reference", "tflm"} {
				recordAndCancel(t, c, root, destination, profile, 1)
				recordAndCancel(t, c, root, destination, profile, 4)
			}
		}
	}
	if !maps.Equal(before, readTree(root)) {
		t.Error("a failed recording changed the files")
	}
}

func TestRecordRemovesStaleResultsAndKeepsUserFiles(t *testing.T) {
	const unknownField = `"unknown": 18446744073709551615`
	dir := copyFixture(t)
	editFile(t, dir, "manifest.json", replaceFirst("{", "{"+unknownField+","))
	userFiles := []string{"notes.txt", "reference/device.log", "xnnpack/device.log"}
	for _, name := range userFiles {
		testfiles.WriteFile(t, filepath.Join(dir, name), []byte(name))
	}
	c := must(golden.Open(dir))
	before := readTree(dir)
	must(c.Record(t.Context(), dir, golden.Recording{Profile: "tflm", InputFiles: []string{dir + "/model.tflite", dir + "/input_0.npy"}}))
	must(c.Record(t.Context(), dir, golden.Recording{Force: true}))
	after := readTree(dir)
	if after["xnnpack/output_0.npy"] != before["xnnpack/output_0.npy"] || after["tflm/output_0.npy"] == "" ||
		after["reference/tensor_3.npy"] != "" || !strings.Contains(after["manifest.json"], unknownField) {
		t.Errorf("after adding and replacing a profile: %v\n%s", slices.Sorted(maps.Keys(after)), after["manifest.json"])
	}

	result := must(newRandomCase(t, c.Model, 4, 2).Record(t.Context(), dir, golden.Recording{Force: true}))
	expected := append(userFiles, "input_0.npy", "manifest.json", "model.tflite", "reference/layers.tsv", "reference/output_0.npy")
	slices.Sort(expected)
	actual := slices.Sorted(maps.Keys(readTree(dir)))
	if !slices.Equal(actual, expected) || len(result.Removed) != 2 {
		t.Errorf("after replacing the case: files %v and result %+v, expected %v and 2 removed profiles", actual, result, expected)
	}
	golden.Test(t, dir)
}

func TestReplacingCaseUnlinksSymlinkedProfile(t *testing.T) {
	dir := copyFixture(t)
	target := filepath.Join(t.TempDir(), "results")
	panicOnError(os.Rename(dir+"/reference", target))
	if err := os.Symlink(target, dir+"/reference"); err != nil {
		t.Skip(err)
	}
	before := readTree(target)
	must(newRandomCase(t, must(golden.Open(dir)).Model, 4, 2).Record(t.Context(), dir, golden.Recording{Force: true}))
	golden.Test(t, dir)
	if !maps.Equal(before, readTree(target)) {
		t.Error("the recording changed files outside the case")
	}
}

func TestConcurrentRecordingsKeepAllProfiles(t *testing.T) {
	c := must(golden.Open(fixtureDir))
	dir := filepath.Join(t.TempDir(), "case")
	var recordings sync.WaitGroup
	for _, profile := range interp.NumericsProfiles() {
		recordings.Go(func() {
			if _, err := c.Record(t.Context(), dir, golden.Recording{Profile: profile}); err != nil {
				t.Error(err)
			}
		})
	}
	recordings.Wait()
	recorded := must(golden.Open(dir))
	if !slices.Equal(recorded.Profiles(), interp.NumericsProfiles()) || len(recorded.Manifest.Profiles) != len(interp.NumericsProfiles()) {
		t.Errorf("results for %v and manifest entries %v, expected every profile", recorded.Profiles(), recorded.Manifest.Profiles)
	}
	golden.Test(t, dir)
}

func TestExtractedOperatorsMatchFixtureLayers(t *testing.T) {
	dir := t.TempDir()
	must(must(golden.Open(fixtureDir)).Record(t.Context(), dir, golden.Recording{ExtractOperators: []int{2, 3}}))
	actualFiles := readTree(dir + "/reference")
	expectedFiles := readTree(fixtureDir + "/reference")
	for actualName, expectedName := range map[string]string{
		"operator_2/input_0.npy":            "tensor_6.npy",
		"operator_2/reference/output_0.npy": "tensor_9.npy",
		"operator_3/reference/output_0.npy": "tensor_11.npy",
	} {
		if actualFiles[actualName] != expectedFiles[expectedName] {
			t.Errorf("%s differs from the fixture's %s", actualName, expectedName)
		}
	}
	golden.Test(t, dir)
}

// The operators cover state, subgraphs, blockwise scales and data-dependent shapes.
func TestExtractOperatorsWithSpecialOperands(t *testing.T) {
	for _, operator := range []string{"SVDF", "WHILE", "EMBEDDING_LOOKUP", "RESHAPE"} {
		archive := must(zip.OpenReader("../../testdata/ops/" + operator + ".zip"))
		for _, name := range must(golden.Find(archive)) {
			c := must(golden.Read(archive, name))
			if len(must(schema.Parse(c.Model)).Subgraphs[0].Operators) > 1 || !strings.HasSuffix(name, "_0") {
				continue
			}
			dir := t.TempDir()
			must(c.Record(t.Context(), dir, golden.Recording{ExtractOperators: []int{0}}))
			extracted := must(golden.Open(dir + "/reference/operator_0"))
			result := extracted.Check(t.Context(), must(extracted.Compile("reference")), must(c.ReadExpected("reference")), golden.Options{})
			assertResult(t, result, golden.Passed, "")
		}
		panicOnError(archive.Close())
	}
}

func TestLayerWithVaryingShapeKeepsFirstStep(t *testing.T) {
	graph := &schema.Subgraph{
		Tensors: []*schema.Tensor{
			{Type: schema.Bool, Shape: schema.Shape{2}},
			{Type: schema.Int64, Shape: schema.Shape{1, 1}},
			{Type: schema.Int64, Shape: schema.Shape{2}},
		},
		Inputs:  []int{0},
		Outputs: []int{2},
		Operators: []*schema.Operator{
			{Code: schema.OpWhere, Inputs: []int{0}, Outputs: []int{1}},
			{Code: schema.OpShape, Inputs: []int{1}, Outputs: []int{2}, Options: &schema.ShapeOptions{OutType: schema.Int64}},
		},
	}
	maskFile := testfiles.WriteNPY(t, "x.npy", schema.Shape{3, 2}, []bool{false, true, true, false, true, true})
	c := newCaseFromFiles(t, &schema.Model{Subgraphs: []*schema.Subgraph{graph}}, maskFile)
	dir := t.TempDir()
	result := must(c.Record(t.Context(), dir, golden.Recording{Layers: true}))
	expected := testfiles.EncodeNPY(t, schema.Shape{1, 1, 1}, []int64{1})
	if readTree(dir)["reference/tensor_1.npy"] != string(expected) || len(result.Notes) != 1 {
		t.Errorf("array %v and notes %q, expected [[[1]]] and one note", must(npy.ReadFile(dir+"/reference/tensor_1.npy")), result.Notes)
	}
	golden.Test(t, dir)
}
