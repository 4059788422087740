package run

import (
	"archive/zip"
	"bytes"
	"fmt"
	"io/fs"
	"math"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/tflrun/tflrun/internal/memlimit"
	"github.com/tflrun/tflrun/internal/testfiles"
	"github.com/tflrun/tflrun/interp"
	"github.com/tflrun/tflrun/interp/inputs"
	"github.com/tflrun/tflrun/schema"
)

// openIdentity compiles a model whose output equals its input, and opens the input files for it.
func openIdentity(t *testing.T, input schema.Tensor, files ...string) (*interp.Model, *inputs.Set) {
	t.Helper()
	model, err := interp.CompileModel(testfiles.NewIdentityModel(input))
	if err != nil {
		t.Fatal(err)
	}
	var set *inputs.Set
	if len(files) == 0 {
		set, err = inputs.Random(model, 64, 0)
	} else {
		set, err = inputs.Open(model, files, inputs.Options{})
	}
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(set.Close)
	return model, set
}

func TestTextAndFilesKeepSampleOrder(t *testing.T) {
	const sampleCount = 30000
	values := make([]int32, sampleCount)
	var expectedText, actualText bytes.Buffer
	for i := range values {
		values[i] = int32(i)
		fmt.Fprintln(&expectedText, []int{i})
	}
	model, set := openIdentity(t, schema.Tensor{Type: schema.Int32, Shape: schema.Shape{1}},
		testfiles.WriteNPY(t, "x.npy", schema.Shape{sampleCount}, values))
	paths, err := Run(t.Context(), model, set, Options{
		WorkerCount:     4,
		OutputDirectory: t.TempDir(),
		Writer:          &actualText,
		Format: func(buffer []byte, _ *inputs.Sample, it *interp.Interpreter) ([]byte, error) {
			return fmt.Appendln(buffer, schema.View[int32](it.Output(0).Bytes())), nil
		},
	})
	if err != nil || len(paths) != 1 {
		t.Fatalf("Run returned %v, %v", paths, err)
	}
	if actualText.String() != expectedText.String() {
		t.Errorf("the text is out of order: %.100q", &actualText)
	}
	actual, err := os.ReadFile(paths[0])
	if err != nil || !bytes.Equal(actual, testfiles.EncodeNPY(t, schema.Shape{sampleCount, 1}, values)) {
		t.Errorf("%s holds %.200q, %v", paths[0], actual, err)
	}
}

func TestSamplesOfDifferentShapesAreArchived(t *testing.T) {
	samples := [][]float32{{1}, {2}, slices.Repeat([]float32{3, 4}, maxFileBufferBytes), {5, 6}}
	var files []string
	for _, values := range samples {
		files = append(files, testfiles.WriteNPY(t, "x.npy", schema.Shape{len(values)}, values))
	}
	model, set := openIdentity(t, schema.Tensor{Shape: schema.Shape{1}, ShapeSignature: schema.Shape{-1}}, files...)
	directory := t.TempDir()
	stale := testfiles.WriteNPY(t, filepath.Join(directory, "output_0.npy"), schema.Shape{1}, []float32{9})
	if _, err := Run(t.Context(), model, set, Options{OutputDirectory: directory}); err != nil {
		t.Fatal(err)
	}
	if _, err := os.Stat(stale); err == nil {
		t.Errorf("%s of an earlier run remains", stale)
	}
	archive, err := zip.OpenReader(filepath.Join(directory, "output_0.npz"))
	if err != nil {
		t.Fatal(err)
	}
	defer func() { _ = archive.Close() }()
	for index, values := range samples {
		actual, err := fs.ReadFile(archive, fmt.Sprintf("step_%d.npy", index))
		if err != nil || !bytes.Equal(actual, testfiles.EncodeNPY(t, schema.Shape{len(values)}, values)) {
			t.Errorf("sample %d is %.200q, %v", index, actual, err)
		}
	}
}

func TestWorkerCountFollowsMemoryLimit(t *testing.T) {
	const tensorBytes = 64 << 20
	model, set := openIdentity(t, schema.Tensor{Shape: schema.Shape{tensorBytes / 4}})
	p := &pipeline{options: Options{WorkerCount: 8, OutputDirectory: "out"}, model: model, set: set}
	// A worker holds at least the input tensor and a copy of the output, and at most two more tensors.
	for _, test := range []struct {
		limitBytes         int64
		minCount, maxCount int
	}{{200 << 20, 1, 1}, {1 << 30, 2, 7}, {16 << 30, 8, 8}} {
		restore := memlimit.Set(test.limitBytes)
		count := p.planWorkers().CountWorkers()
		restore()
		if count < test.minCount || count > test.maxCount {
			t.Errorf("%d workers under a limit of %d bytes, expected %d to %d", count, test.limitBytes, test.minCount, test.maxCount)
		}
	}
}

func TestFindTopClassesOrdersTiesAndNaN(t *testing.T) {
	output := Output{AxisLabels: Labels{"a", "b", "c", "d"}}
	scores := []float32{float32(math.NaN()), 1, 2, 1}
	for count, expected := range map[int]string{0: "[]", 2: "[{2 c 2} {1 b 1}]", 9: "[{2 c 2} {1 b 1} {3 d 1} {0 a NaN}]"} {
		if actual := fmt.Sprint(output.FindTopClasses(scores, count)); actual != expected {
			t.Errorf("the top %d classes are %s, expected %s", count, actual, expected)
		}
	}
}

func TestReadLabelsDropsOnlyTrailingEmptyLines(t *testing.T) {
	labels, err := readLabels(strings.NewReader("\r\n cat \r\n\r\ndog\r\n\r\n"))
	if expected := (Labels{"", "cat", "", "dog"}); err != nil || !slices.Equal(labels, expected) {
		t.Errorf("labels are %q (%v), expected %q", labels, err, expected)
	}
}
