package golden_test

import (
	"archive/zip"
	"bytes"
	"context"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/tflrun/tflrun/internal/testfiles"
	"github.com/tflrun/tflrun/interp/golden"
	"github.com/tflrun/tflrun/schema/npy"
)

func TestMatchingProfileIsReported(t *testing.T) {
	dir := copyFixture(t)
	referenceOutput := must(npy.ReadFile(dir + "/reference/output_0.npy"))
	xnnpackOutput := must(npy.ReadFile(dir + "/xnnpack/output_0.npy"))
	var mismatchCount int64
	for i := range referenceOutput.Data {
		if referenceOutput.Data[i] != xnnpackOutput.Data[i] {
			mismatchCount++
		}
	}
	panicOnError(os.Rename(dir+"/xnnpack/output_0.npy", dir+"/reference/output_0.npy"))
	result := verifyReference(t, dir, golden.Options{})
	assertResult(t, result, golden.Failed, "these outputs match xnnpack")
	if result.Outputs[0].MismatchCount != mismatchCount || result.FirstLayer != nil || result.Divergence == nil {
		t.Errorf("actual result: %v\nexpected %d mismatches, no differing layer dump, and a divergent layer", result, mismatchCount)
	}
	options := golden.Options{IntegerTolerance: uint64(result.Outputs[0].MaxError)}
	assertResult(t, verifyReference(t, dir, options), golden.Passed, "")
}

func TestFirstDifferingLayerIsReported(t *testing.T) {
	dir := copyFixture(t)
	editFile(t, dir, "reference/tensor_9.npy", toggleLastBit)
	assertResult(t, verifyReference(t, dir, golden.Options{}), golden.Failed,
		`(1 of 5 differ): operator 2 (CONV_2D), tensor 9 "t9", step 3: 1 of 168 values differ, by up to 1; first at [0,5,0,27]: actual `)
	editFile(t, dir, "reference/layers.tsv", replaceFirst("b10e2057", "b10e2056"))
	assertResult(t, verifyReference(t, dir, golden.Options{}), golden.Failed,
		`operator 1 (DEPTHWISE_CONV_2D), tensor 6 "t6", step 0: the CRC-32 differs: actual b10e2057, expected b10e2056`)
}

func TestCorruptCasesAreErrors(t *testing.T) {
	for _, test := range []struct {
		file string
		// edit is nil to delete the file.
		edit         func([]byte) []byte
		expectedText string
	}{
		{"manifest.json", func([]byte) []byte { return []byte(`{"version": 3, "steps": []}`) }, "use a newer release"},
		{"manifest.json", replaceFirst(`"version"`, `"other"`), "has no version"},
		{"manifest.json", replaceFirst(`"steps": 4`, `"steps": 3`), "input_0.npy has 4 steps"},
		{"model.tflite", toggleLastBit, "SHA-256"},
		{"input_0.npy", replaceFirst("|i1", "|u1"), "input_0.npy has type uint8"},
		{"input_0.npy", nil, "has 0 input files"},
		{"model.tflite", nil, "model.tflite"},
		{"reference/output_0.npy", nil, "reference/output_0.npy is missing"},
		{"reference/output_0.npy", replaceFirst("(4,", "(1,"), "4 steps"},
		{"reference/output_0.npy", func(content []byte) []byte { return content[:200] }, "reference/output_0.npy"},
		{"reference/layers.tsv", replaceFirst("\t6\t", "\t5\t"), "which no operator computes"},
		{"reference/layers.tsv", replaceFirst("b10e2057", "none"), "line 3"},
	} {
		dir := copyFixture(t)
		if test.edit == nil {
			panicOnError(os.Remove(filepath.Join(dir, test.file)))
		} else {
			editFile(t, dir, test.file, test.edit)
		}
		assertResult(t, verifyReference(t, dir, golden.Options{}), golden.Errored, test.expectedText)
	}
}

// fakeTB counts the calls of Error.
type fakeTB struct{ errorCount int }

func (*fakeTB) Helper()                  {}
func (*fakeTB) Context() context.Context { return context.Background() }
func (*fakeTB) Log(...any)               {}
func (tb *fakeTB) Error(...any)          { tb.errorCount++ }

func TestCaseWithoutResultsDoesNotPass(t *testing.T) {
	dirWithoutResults := copyFixture(t)
	panicOnError(os.RemoveAll(dirWithoutResults + "/reference"))
	panicOnError(os.Rename(dirWithoutResults+"/xnnpack", dirWithoutResults+"/npu"))
	for _, dir := range []string{t.TempDir(), dirWithoutResults} {
		var tb fakeTB
		golden.Test(&tb, dir)
		if _, err := golden.Verify(t.Context(), []string{dir}, golden.Options{}); !errors.Is(err, golden.ErrNothingToCheck) || tb.errorCount != 1 {
			t.Errorf("error %v and %d test failures, expected ErrNothingToCheck and 1", err, tb.errorCount)
		}
	}
	paths := []string{fixtureDir, dirWithoutResults}
	report := must(golden.Verify(t.Context(), paths, golden.Options{}))
	assertResult(t, report[2], golden.Skipped, `"npu"`)
	report = must(golden.Verify(t.Context(), paths, golden.Options{Strict: true, Profiles: []string{"xnnpack"}}))
	assertResult(t, report[1], golden.Errored, "no results for xnnpack")
}

func TestZipBombIsRejected(t *testing.T) {
	var content bytes.Buffer
	archive := zip.NewWriter(&content)
	for _, name := range []string{"model.tflite", "input_0.npy"} {
		must(archive.CreateRaw(&zip.FileHeader{Name: name, Method: zip.Deflate, UncompressedSize64: 100 << 20}))
	}
	panicOnError(archive.Close())
	_, err := golden.Verify(t.Context(), []string{testfiles.WriteFile(t, "bomb.zip", content.Bytes())}, golden.Options{})
	if err == nil || !strings.Contains(err.Error(), "times its size") {
		t.Errorf("error is %v, expected one about the compression ratio", err)
	}
}

func TestListFilesReturnsOnlyCaseFiles(t *testing.T) {
	dir := copyFixture(t)
	expected := []string{"cases.zip"}
	for name := range readTree(dir) {
		expected = append(expected, filepath.Join(dir, name))
	}
	slices.Sort(expected)
	testfiles.WriteFile(t, dir+"/report.xml", nil)
	testfiles.WriteFile(t, dir+"/reference/device.log", nil)
	actual := must(golden.ListFiles([]string{filepath.Dir(dir), "cases.zip"}))
	slices.Sort(actual)
	if !slices.Equal(actual, expected) {
		t.Errorf("actual files %q, expected %q", actual, expected)
	}
}
