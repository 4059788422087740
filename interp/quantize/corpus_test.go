package quantize_test

import (
	"errors"
	"strings"
	"testing"

	"github.com/tflrun/tflrun/internal/testfiles/shared"
	"github.com/tflrun/tflrun/interp"
	"github.com/tflrun/tflrun/interp/inputs"
	"github.com/tflrun/tflrun/interp/quantize"
)

func quantizeFiles(t *testing.T, modelPath, dataPath string, options quantize.Options) (*quantize.Result, error) {
	t.Helper()
	model := must(interp.Open(modelPath))
	set := must(inputs.Open(model, []string{dataPath}, inputs.Options{SplitBatches: true}))
	defer set.Close()
	options.Calibration = []quantize.Data{quantize.FromFiles(model, set)}
	return quantize.Quantize(t.Context(), model.Schema(), options)
}

// TestAccuracyCases checks that each option set fails, and that its remedy gives a usable model.
func TestAccuracyCases(t *testing.T) {
	getPath := func(parts ...string) string {
		return shared.Path(t, append([]string{"cases", "accuracy"}, parts...)...)
	}
	minMaxOptions := quantize.Options{Recipe: quantize.StaticInt8, Algorithm: quantize.MinMaxAlgorithm}
	for _, c := range []struct {
		modelPath, dataPath string
		options             quantize.Options
		cause               string
	}{
		{getPath("attention_mask", "model.tflite"), getPath("attention_mask", "input_0.npy"), minMaxOptions, "masks"},
		{digitsModel, getPath("digits_with_outlier.npy"), minMaxOptions, "outliers"},
		{getPath("concatenated_boxes_and_scores", "model.tflite"), getPath("concatenated_boxes_and_scores", "input_0.npy"), staticInt8Options, "CONCATENATION"},
	} {
		_, err := quantizeFiles(t, c.modelPath, c.dataPath, c.options)
		qualityErr, ok := errors.AsType[*quantize.QualityError](err)
		if !ok || qualityErr.Remedy == nil || !strings.Contains(qualityErr.Cause, c.cause) {
			t.Fatalf("%s: got %v, expected a remedy and the cause %q", c.dataPath, err, c.cause)
		}
		output := must(quantizeFiles(t, c.modelPath, c.dataPath, qualityErr.Remedy.Apply(c.options))).Outputs[0]
		if output.SQNR < 28 || output.WorstGroup != "" && output.WorstGroupSQNR < 28 {
			t.Errorf("%s: the remedy gives %+v", c.dataPath, output)
		}
	}
}
