package main

import (
	"encoding/json"
	"encoding/xml"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/tflrun/tflrun/internal/testfiles"
	"github.com/tflrun/tflrun/internal/testfiles/shared"
	"github.com/tflrun/tflrun/schema"
)

const recordedCase = "../../interp/golden/testdata/v1"

func TestGoldenThenVerify(t *testing.T) {
	model, dir := recordedCase+"/model.tflite", filepath.Join(t.TempDir(), "case")
	runTflrun(t, "golden", model).expect(t, statusBadInput, "-o")
	runTflrun(t, "golden", model, "-o", dir, "--cut", "9").expect(t, statusBadInput, "no operator 9")
	runTflrun(t, "golden", model, "-o", dir, "--format", "hex").expect(t, statusBadInput, "c, csv, raw")
	runTflrun(t, "golden", model, "-o", dir, "--steps", "2000000000").expect(t, statusBadInput, "1048576 steps")
	runTflrun(t, "golden", model, recordedCase+"/input_0.npy", "-o", dir, "--json").expect(t, statusOK, `"steps": 4`)
	runTflrun(t, "golden", model, "-o", dir).expect(t, statusBadInput, "--force")
	runTflrun(t, "golden", model, "-o", dir, "--numerics", "tflm", "--seed", "1").expect(t, statusBadInput, "other inputs")
	runTflrun(t, "golden", model, "-o", dir, "--numerics", "xnnpack").expect(t, statusOK, "4 steps of xnnpack, beside reference")
	runTflrun(t, "verify", dir).expect(t, statusOK, "2 passed")
	runTflrun(t, "verify", dir, "--numerics", "tflm").expect(t, statusBadInput, "nothing to check")
	runTflrun(t, "verify", dir, "--shape", "1,2").expect(t, statusBadInput, "--shape does not apply")
	runTflrun(t, "verify", model).expect(t, statusBadInput, "--outputs")
	runTflrun(t, "verify", dir, "--outputs", recordedCase+"/reference", "--layers", recordedCase+"/reference").expect(t, statusOK, "5 layers")
	runTflrun(t, "verify", model, dir+"/input_0.npy", "--outputs", recordedCase+"/xnnpack").expect(t, statusMismatch, "these outputs match xnnpack")
	runTflrun(t, "golden", model, "-o", dir, "--seed", "1", "--force").expect(t, statusOK, "removed the results of xnnpack")
	testfiles.WriteFile(t, dir+"/manifest.json", []byte(`{"version": 99}`))
	runTflrun(t, "verify", dir).expect(t, statusUnsupported, "newer release")
	runTflrun(t, "golden", model, "-o", dir, "--force").expect(t, statusUnsupported, "newer release")
}

func TestVerifyReportsKeepNamesAsText(t *testing.T) {
	model := testfiles.WriteModel(t, testfiles.NewIdentityModel(schema.Tensor{Name: "]]><a b=\"\x00\x1b[2J\n", Shape: schema.Shape{2}}))
	junit := filepath.Join(t.TempDir(), "report.xml")
	args := []string{"verify", model, testfiles.WriteFile(t, "x.csv", []byte("1,2")), "--outputs", testfiles.WriteFile(t, "y.csv", []byte("1,nan"))}
	if result := runTflrun(t, append(args, "--junit", junit)...).expect(t, statusMismatch, "first at [1]"); strings.ContainsAny(result.stdout, "\x00\x1b") {
		t.Errorf("printed %q", result.stdout)
	}
	var suites struct {
		Failures []string `xml:"testsuite>testcase>failure"`
	}
	content, _ := os.ReadFile(junit)
	if err := xml.Unmarshal(content, &suites); err != nil || len(suites.Failures) != 1 || !strings.Contains(suites.Failures[0], "]]><a b=") {
		t.Errorf("%v in %s", err, content)
	}
	var document struct{ Failed int }
	printed := runTflrun(t, append(args, "--json")...).expect(t, statusMismatch, `"largest": "Infinity"`).stdout
	if err := json.Unmarshal([]byte(printed), &document); err != nil || document.Failed != 1 {
		t.Errorf("%v in %s", err, printed)
	}
}

func TestCorpusOutputOfAnotherRuntimeIsNamed(t *testing.T) {
	dir := t.TempDir()
	if err := os.CopyFS(dir, os.DirFS(shared.Path(t, "corpus", "tiny_ad_int8"))); err != nil {
		t.Fatal(err)
	}
	runTflrun(t, "verify", dir).expect(t, statusOK, "3 passed")
	if err := os.Rename(dir+"/xnnpack/output_0.npy", dir+"/reference/output_0.npy"); err != nil {
		t.Fatal(err)
	}
	runTflrun(t, "verify", dir, "--numerics", "reference").expect(t, statusMismatch, "these outputs match xnnpack")
}

func TestResetStateIsRecorded(t *testing.T) {
	stateful, dir := shared.Path(t, "corpus", "wakeword_stream_int8"), t.TempDir()
	runTflrun(t, "golden", stateful+"/model.tflite", stateful+"/input_0.npy", "-o", dir, "--reset-state").expect(t, statusOK)
	runTflrun(t, "verify", dir).expect(t, statusOK)
	// The corpus carries state over, so the outputs diverge after the first sample.
	runTflrun(t, "verify", dir, "--outputs", stateful+"/reference").expect(t, statusMismatch)
}

func TestGoldenExportsExistingCases(t *testing.T) {
	const cases = "../../testdata/ops/"
	dir := filepath.Join(t.TempDir(), "cases")
	runTflrun(t, "golden", cases+"GELU.zip", "-o", dir, "--numerics", "tflm").expect(t, statusUnsupported, "TFLite Micro has no kernel")
	runTflrun(t, "golden", recordedCase, "-o", dir, "--seed", "1").expect(t, statusBadInput, "--seed does not apply")
	runTflrun(t, "golden", recordedCase, "-o", dir, "--cut", "some").expect(t, statusBadInput, "indices or all")
	if _, err := os.Stat(dir); err == nil {
		t.Errorf("a failed command created %s", dir)
	}
	runTflrun(t, "golden", cases+"TANH.zip", "-o", dir, "--numerics", "tflm", "--format", "c").expect(t, statusOK, "skipped", "type uint8", "can deviate")
	runTflrun(t, "verify", dir).expect(t, statusOK)

	dir = filepath.Join(t.TempDir(), "case")
	runTflrun(t, "golden", recordedCase, "-o", dir, "--cut", "all").expect(t, statusOK, "1 case of reference")
	runTflrun(t, "verify", dir).expect(t, statusOK, "6 passed")
}
