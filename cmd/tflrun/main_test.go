package main

import (
	"bytes"
	"context"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/tflrun/tflrun/internal/testfiles"
	"github.com/tflrun/tflrun/schema"
)

// commandResult is the exit status and the output of a command line.
type commandResult struct {
	status         int
	stdout, stderr string
}

// runTflrun runs a command line in this process.
func runTflrun(t *testing.T, args ...string) commandResult {
	t.Helper()
	var stdout, stderr bytes.Buffer
	status := execute(t.Context(), args, &stdout, &stderr)
	return commandResult{status, stdout.String(), stderr.String()}
}

// expect checks the status, and that each text is on stdout or stderr.
func (r commandResult) expect(t *testing.T, status int, texts ...string) commandResult {
	t.Helper()
	if r.status != status {
		t.Fatalf("status %d, expected %d\n%s%s", r.status, status, r.stdout, r.stderr)
	}
	for _, text := range texts {
		if !strings.Contains(r.stdout+r.stderr, text) {
			t.Errorf("no %q in:\n%s%s", text, r.stdout, r.stderr)
		}
	}
	return r
}

func TestErrorsPrintOneLineAndSetExitStatus(t *testing.T) {
	vector := schema.Tensor{Name: "x", Shape: schema.Shape{1, 3}}
	model := testfiles.WriteModel(t, testfiles.NewIdentityModel(vector))
	modelFile, err := os.ReadFile(model)
	if err != nil {
		t.Fatal(err)
	}
	customOperatorModel := testfiles.NewIdentityModel(vector)
	*customOperatorModel.Subgraphs[0].Operators[0] = schema.Operator{Code: schema.OpCustom, CustomName: "a\x1b[2J\nb", Inputs: []int{0}, Outputs: []int{1}}
	input := testfiles.WriteNPY(t, "x.npy", schema.Shape{3}, []float32{1, 2, 3})
	table := testfiles.WriteFile(t, "y.csv", []byte("1,2,3"))
	for _, c := range []struct {
		status int
		text   string
		args   []string
	}{
		{statusBadInput, "expected a model", nil},
		{statusBadInput, "usage: tflrun run MODEL", []string{"run"}},
		{statusBadInput, "did you mean run?", []string{"rnu", model}},
		{statusBadInput, `unknown command "diff"`, []string{"diff", model, model}},
		{statusBadInput, "set --shape 1,5", []string{model, testfiles.WriteNPY(t, "x.npy", schema.Shape{1, 5}, make([]float32, 5))}},
		{statusBadInput, "unknown flag: --fast", []string{model, "--fast"}},
		{statusBadInput, "missing.tflite", []string{"missing.tflite"}},
		{statusBadInput, "missing.npy", []string{model, "missing.npy"}},
		{statusBadInput, "truncated", []string{testfiles.WriteFile(t, "cut.tflite", modelFile[:len(modelFile)/2]), input}},
		{statusBadInput, "not a TFLite model", []string{input, model}},
		{statusBadInput, "float32[2] does not fit", []string{model, testfiles.WriteNPY(t, "x.npy", schema.Shape{2}, []float32{1, 2})}},
		{statusBadInput, "quantum", []string{model, "--isa", "quantum"}},
		{statusBadInput, "reference", []string{model, "--numerics", "exact"}},
		{statusBadInput, "no signature", []string{model, "--signature", "other"}},
		{statusBadInput, "not a valid shape", []string{model, "--shape", "1,-3"}},
		{statusBadInput, "expected a size", []string{model, "--max-memory", "lots"}},
		{statusBadInput, "with an INPUT", []string{model, input, "--seed", "1"}},
		{statusBadInput, "cannot write", []string{model, input, "-o", filepath.Join(input, "out")}},
		{statusBadInput, "not a valid report path", []string{"verify", "--junit", model, input, "--outputs", input}},
		{statusBadInput, "would replace", []string{"verify", model, input, "--outputs", "x_copy=" + table, "--junit", table}},
		{statusBadInput, "--output must not be empty", []string{model, "-o", ""}},
		{statusBadInput, "not a model", []string{t.TempDir()}},
		{statusBadInput, "swap the two", []string{"compare", model, input, "--float", writeScoresModel(t)}},
		{statusBadInput, "is a directory", []string{"quantize", model, "--recipe", "dynamic_wi8_afp32", "-o", t.TempDir()}},
		{statusUnsupported, "--max-rank", []string{model, "--max-rank", "1"}},
		{statusUnsupported, "--max-memory", []string{model, "--shape", "1000,3", "--max-memory", "1KiB"}},
		{statusUnsupported, `a\x1b[2J\nb`, []string{testfiles.WriteModel(t, customOperatorModel)}},
	} {
		result := runTflrun(t, c.args...).expect(t, c.status, c.text)
		if result.stdout != "" || strings.Count(result.stderr, "\n") != 1 {
			t.Errorf("%q printed %q and %q", c.args, result.stdout, result.stderr)
		}
	}
}

func TestMessagesNameFlagsInsteadOfGoOptions(t *testing.T) {
	model, input := writeScoresModel(t), testfiles.WriteNPY(t, "x.npy", schema.Shape{3}, []int8{1, 2, 3})
	unsigned := testfiles.WriteNPY(t, "y.npy", schema.Shape{3}, []uint8{1, 2, 200})
	runTflrun(t, "verify", model, input, "--outputs", unsigned).expect(t, statusBadInput, "--dump-integers shift")
	runTflrun(t, model, unsigned).expect(t, statusBadInput, "--integers shift")
	runTflrun(t, model, input, "--mean", "1").expect(t, statusBadInput, "--mean and --std")
}

func TestHelpVersionAndCompletion(t *testing.T) {
	runTflrun(t, "--help").expect(t, statusOK, "Examples:", "--numerics")
	runTflrun(t, "--version").expect(t, statusOK, "tflrun version")
	runTflrun(t, "completion", "bash").expect(t, statusOK, "__start_tflrun")
	runTflrun(t, "__complete", "run", "--numerics", "").expect(t, statusOK, "tflm")
}

type failingWriter struct{ err error }

func (w failingWriter) Write([]byte) (int, error) { return 0, w.err }

func TestClosedPipeEndsQuietly(t *testing.T) {
	model := testfiles.WriteModel(t, testfiles.NewIdentityModel(schema.Tensor{Shape: schema.Shape{1}}))
	for _, args := range [][]string{{"inspect", model}, {"inspect", model, "--json"}} {
		var stderr bytes.Buffer
		if status := execute(t.Context(), args, failingWriter{syscall.EPIPE}, &stderr); status != statusClosedPipe || stderr.Len() > 0 {
			t.Errorf("%q: status %d and message %q, expected %d and none", args, status, &stderr, statusClosedPipe)
		}
	}
}

func TestFailedPrintIsReported(t *testing.T) {
	model := testfiles.WriteModel(t, testfiles.NewIdentityModel(schema.Tensor{Shape: schema.Shape{1}}))
	// The first fails at the last flush; the second must stop long before its samples are done.
	for _, steps := range []string{"1", "2000000000"} {
		var stderr bytes.Buffer
		status := execute(t.Context(), []string{model, "--steps", steps}, failingWriter{syscall.ENOSPC}, &stderr)
		commandResult{status: status, stderr: stderr.String()}.expect(t, statusBadInput, "cannot print the results")
	}
}

func TestInterruptLeavesNothing(t *testing.T) {
	model := testfiles.WriteModel(t, testfiles.NewIdentityModel(schema.Tensor{Shape: schema.Shape{1}}))
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	var printed bytes.Buffer
	directory := filepath.Join(t.TempDir(), "out")
	status := execute(ctx, []string{model, "--steps", "2000000000", "-o", directory}, &printed, &printed)
	commandResult{status: status, stdout: printed.String()}.expect(t, statusInterrupted, "interrupted")
	if _, err := os.Stat(directory); err == nil {
		t.Error("the output directory remains")
	}
}
