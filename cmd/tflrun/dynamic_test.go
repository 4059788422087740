package main

import (
	"path/filepath"
	"testing"

	"github.com/tflrun/tflrun/internal/testfiles/shared"
)

// The model's height and width are dynamic. The file stores them as 1, which its unpadded convolution rejects.
func TestDynamicDimensionsNeedNoFlag(t *testing.T) {
	recorded, directory := shared.Path(t, "cases", "models", "dynamic_valid_conv"), t.TempDir()
	model, input := filepath.Join(recorded, "model.tflite"), filepath.Join(recorded, "input_0.npy")
	outputs, newCase, quantized := filepath.Join(directory, "out"), filepath.Join(directory, "case"), filepath.Join(directory, "int8.tflite")

	runTflrun(t, "inspect", model).expect(t, statusOK, "yes")
	runTflrun(t, "verify", recorded).expect(t, statusOK, "2 passed")
	runTflrun(t, model, input, "-o", outputs, "--dump", outputs).expect(t, statusOK)
	runTflrun(t, "verify", model, input, "--outputs", filepath.Join(recorded, "litert")).expect(t, statusOK, "1 passed")
	runTflrun(t, "verify", recorded, "--outputs", filepath.Join(outputs, "output_0.npy")).expect(t, statusOK, "1 passed")
	runTflrun(t, "golden", model, input, "-o", newCase, "--layers", "--cut", "0").expect(t, statusOK)
	runTflrun(t, "golden", model, "-o", newCase, "--numerics", "litert").expect(t, statusOK)
	runTflrun(t, "golden", model, "-o", newCase, "--numerics", "tflm").expect(t, statusUnsupported, "cannot resize input")
	runTflrun(t, "verify", newCase).expect(t, statusOK)
	runTflrun(t, "quantize", model, "--recipe", "dynamic_wi8_afp32", "-o", quantized).expect(t, statusOK)
	runTflrun(t, "quantize", model, "--recipe", "static_wi8_ai8", "--calibrate", input, "-o", quantized).expect(t, statusOK)
	runTflrun(t, "compare", quantized, input, "--float", model, "--min-sqnr", "20").expect(t, statusOK)
	runTflrun(t, "compare", quantized, input, "--min-sqnr", "20").expect(t, statusOK)

	const inputBytes = 16 * 20 * 3 * 4
	measured := runBenchJSON(t, model, input, "--profile")
	if measured["arena_bytes"].(float64) < inputBytes || measured["macs"] == 0.0 {
		t.Errorf("bench did not measure the resized model: %v", measured)
	}

	// Random inputs have no shape to resize to.
	runTflrun(t, model).expect(t, statusBadInput, "--shape")
	runTflrun(t, "bench", model).expect(t, statusBadInput, "--shape")
	runTflrun(t, "golden", model, "-o", filepath.Join(directory, "random")).expect(t, statusBadInput, "--shape")
}
