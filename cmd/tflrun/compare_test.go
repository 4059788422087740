package main

import (
	"encoding/json"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/tflrun/tflrun/internal/testfiles"
)

func compareDigits(t *testing.T, args ...string) commandResult {
	t.Helper()
	const directory = "../../testdata/digits/"
	args = append([]string{"compare", directory + "int8/model.tflite"}, args...)
	for i := range args {
		args[i] = strings.Replace(args[i], "digits:", directory, 1)
	}
	return runTflrun(t, args...)
}

func TestCompareReportsAndSetsTheStatus(t *testing.T) {
	// The real runtime's outputs have an SQNR of 48.86 dB.
	pair := []string{"digits:float/input_0.npy", "--float", "digits:float/model.tflite"}
	compareWith := func(flags ...string) commandResult { return compareDigits(t, append(flags, pair...)...) }
	compareWith("--layers").expect(t, statusOK, "close to the reference's over 10 steps: SQNR 48.9 dB", "Worst of 7 layers", "RMSE/scale")
	compareWith("--min-sqnr", "48.8", "--min-top1", "100%", "--min-cosine", "0.9999", "--max-error", "0.004").expect(t, statusOK)
	compareWith("--min-sqnr", "48.9").expect(t, statusMismatch, "expected at least 48.9")
	compareWith("--max-error", "0.003", "--min-own-sqnr", "90").expect(t, statusMismatch, "Missed thresholds:", "maximum error", "own SQNR")
	compareWith("--min-top1", "98").expect(t, statusBadInput, "98%")

	var document struct {
		Outputs, Layers []struct {
			Name string
			SQNR float64 `json:"sqnr_db"`
		}
	}
	result := compareWith("--json", "--min-sqnr", "60").expect(t, statusMismatch)
	if err := json.Unmarshal([]byte(result.stdout), &document); err != nil || len(document.Layers) != 7 || int(document.Outputs[0].SQNR*100) != 4885 {
		t.Errorf("unexpected result %+v, %v", document, err)
	}
}

func TestCompareWithoutAFloatModel(t *testing.T) {
	compareDigits(t, "digits:seven.png").expect(t, statusOK, "close to", "the error of the weights is not included")
	compareDigits(t, "digits:seven.png", "--float", "digits:float/model.tflite").expect(t, statusOK, "close to")
	compareDigits(t, "digits:seven.npy", "--against", "digits:int8/model.tflite", "--json").expect(t, statusOK, `"sqnr_db": "Infinity"`, `"identical"`)
	result := compareDigits(t, "digits:pictures.npy", "--against-numerics", "xnnpack").expect(t, statusOK, "arithmetic")
	if strings.Contains(result.stdout, "not included") {
		t.Errorf("two profiles have the same weights:\n%s", result.stdout)
	}
}

func TestCompareWritesReportsButNeverOverAnInput(t *testing.T) {
	htmlPath := filepath.Join(t.TempDir(), "report.html")
	result := compareDigits(t, "digits:seven.npy", "--html", htmlPath, "--csv", "-").expect(t, statusOK)
	content, err := os.ReadFile(htmlPath)
	if err != nil || strings.Count(string(content), "<figure") != 8 || !strings.HasPrefix(result.stdout, "kind,index,") {
		t.Errorf("%v, with the table %s", err, result.stdout)
	}
	table := testfiles.WriteFile(t, "x.csv", []byte(strings.Repeat("0.5,", 63)+"0.5\n"))
	compareDigits(t, table, "--csv", table).expect(t, statusBadInput, "would replace")
	compareDigits(t, table, "--csv", "more.npy").expect(t, statusBadInput, "not a valid report path")
	compareDigits(t, table, "--csv", "-", "--json").expect(t, statusBadInput, "same destination")
	compareDigits(t, table, "--html", filepath.Join(table, "r.html")).expect(t, statusBadInput, "cannot write", "close to")
}
