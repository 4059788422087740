package main

import (
	"bytes"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/tflrun/tflrun/internal/testfiles"
	"github.com/tflrun/tflrun/schema/npy"
)

const digitsDirectory = "../../testdata/digits/"

func TestDigitsClassifierLabelsSample(t *testing.T) {
	for _, model := range []string{"float", "int8"} {
		for _, sample := range []string{"seven.npy", "seven.png"} {
			printed := runTflrun(t, digitsDirectory+model+"/model.tflite", digitsDirectory+sample, "--top", "1").expect(t, statusOK)
			if !strings.Contains(printed.stdout, "seven (class 7)") || printed.stderr != "" {
				t.Errorf("%s on %s printed %q and %q", model, sample, printed.stdout, printed.stderr)
			}
		}
	}
}

func TestDigitsClassifierAccuracyOnHeldOutImages(t *testing.T) {
	labels, err := npy.ReadFile(digitsDirectory + "answers.npy")
	if err != nil {
		t.Fatal(err)
	}
	for _, model := range []string{"float", "int8"} {
		var result struct {
			Steps []struct {
				Outputs []struct{ Top [][]struct{ Index byte } }
			}
		}
		printed := runTflrun(t, digitsDirectory+model+"/model.tflite", digitsDirectory+"pictures.npy", "--json").expect(t, statusOK)
		if err := json.Unmarshal([]byte(printed.stdout), &result); err != nil {
			t.Fatal(err)
		}
		correctCount := 0
		for i, sample := range result.Steps {
			if sample.Outputs[0].Top[0][0].Index == labels.Data[i] {
				correctCount++
			}
		}
		if correctCount < 95 {
			t.Errorf("%s classifies %d of %d images correctly", model, correctCount, len(labels.Data))
		}
	}
}

func TestEvalGatesOnAccuracy(t *testing.T) {
	// LiteRT's outputs for the pictures give these accuracies.
	args := []string{"eval", digitsDirectory + "int8/model.tflite", digitsDirectory + "pictures.npy", "--truth", digitsDirectory + "answers.npy"}
	runTflrun(t, append(args, "--json", "--min-top1", "96%")...).expect(t, statusOK, `"top1_accuracy": 0.96,`, `"label": "seven"`)
	report := filepath.Join(t.TempDir(), "report.xml")
	args = append(args, "--float", digitsDirectory+"float/model.tflite", "--min-top1", "100%", "--junit", report)
	runTflrun(t, args...).expect(t, statusMismatch, "float top-1", "actual top-1 accuracy 96%, expected at least 100%")
	if content, err := os.ReadFile(report); err != nil || !strings.Contains(string(content), `tests="2" failures="1"`) {
		t.Errorf("the JUnit report is %q, with the error %v", content, err)
	}
}

// writeCArray writes a model file as `xxd -i` does, and returns the path of the source.
func writeCArray(t *testing.T, modelPath string) string {
	model, err := os.ReadFile(modelPath)
	if err != nil {
		t.Fatal(err)
	}
	source := []byte("unsigned char model[] = {")
	for _, value := range model {
		source = fmt.Appendf(source, " 0x%02x,", value)
	}
	return testfiles.WriteFile(t, "model_data.cc", fmt.Appendf(source, "\n};\nunsigned int model_len = %d;\n", len(model)))
}

func TestEveryCommandOpensCArray(t *testing.T) {
	quantized := writeCArray(t, digitsDirectory+"int8/model.tflite")
	float := writeCArray(t, digitsDirectory+"float/model.tflite")
	pictures := digitsDirectory + "pictures.npy"
	directory := t.TempDir()
	runTflrun(t, quantized, digitsDirectory+"seven.png").expect(t, statusOK, "seven (class 7)")
	runTflrun(t, "inspect", quantized).expect(t, statusOK, "CONV_2D")
	runTflrun(t, "bench", quantized, "--runs", "1", "--warmup", "0").expect(t, statusOK, "latency")
	runTflrun(t, "compare", quantized, pictures, "--float", float).expect(t, statusOK, "close")
	runTflrun(t, "eval", quantized, pictures, "--truth", digitsDirectory+"answers.npy").expect(t, statusOK, "96.00%")
	runTflrun(t, "quantize", float, "--recipe", "dynamic_wi8_afp32", "-o", filepath.Join(directory, "dynamic.tflite")).expect(t, statusOK)
	runTflrun(t, "verify", quantized, digitsDirectory+"int8/input_0.npy", "--outputs", digitsDirectory+"int8/reference/output_0.npy").expect(t, statusOK)
	runTflrun(t, "golden", quantized, "-o", filepath.Join(directory, "case")).expect(t, statusOK)
	expected, _ := os.ReadFile(digitsDirectory + "int8/model.tflite")
	if actual, err := os.ReadFile(filepath.Join(directory, "case", "model.tflite")); err != nil || !bytes.Equal(actual, expected) {
		t.Errorf("the case's model differs from the array's bytes, with the error %v", err)
	}
	header := testfiles.WriteFile(t, "model_data.h", []byte("extern const unsigned char model[];\n"))
	runTflrun(t, "inspect", header).expect(t, statusBadInput, "a header may only declare it")
}
