package golden_test

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/tflrun/tflrun/internal/testfiles"
	"github.com/tflrun/tflrun/interp"
	"github.com/tflrun/tflrun/interp/golden"
	"github.com/tflrun/tflrun/schema"
)

const operatorCasesDir = "../../testdata/ops/"

func exportOperatorCases(t *testing.T, operator string, options golden.Recording) (dir string, results []golden.ExportResult) {
	dir = t.TempDir()
	options.Formats = []string{golden.FormatC}
	return dir, must(golden.Export(t.Context(), operatorCasesDir+operator+".zip", dir, options))
}

func TestHeaderSufficesForConvolutionKernel(t *testing.T) {
	dir, results := exportOperatorCases(t, "CONV_2D", golden.Recording{Profile: "tflm"})
	for _, result := range results {
		isRejected := strings.Contains(result.Source, "hybrid") || strings.Contains(result.Source, "uint8")
		if _, err := os.Stat(result.Directory); isRejected && (err == nil || !errors.Is(result.Err, interp.ErrUnsupported)) {
			t.Errorf("%s was exported, with the error %v", result.Source, result.Err)
		}
	}
	for _, name := range []string{"CONV_2D_int8_perchannel_1", "CONV_2D_int8_int4_perchannel_0"} {
		runCProgram(t, "testdata/convolution.c", filepath.Join(dir, name, "tflm"))
	}
}

func TestExtractAllRecordsEveryOperator(t *testing.T) {
	const source = "../../testdata/digits/int8"
	dir := t.TempDir()
	must(golden.Export(t.Context(), source, dir, golden.Recording{ExtractAll: true, Formats: []string{golden.FormatC}}))
	operatorCount := len(must(interp.Open(source + "/model.tflite")).Schema().Subgraphs[0].Operators)
	if report := must(golden.Verify(t.Context(), []string{dir}, golden.Options{})); report.Count(golden.Passed) != 1+operatorCount {
		t.Errorf("expected %d passing cases: %v", 1+operatorCount, report)
	}
	runCProgram(t, "testdata/convolution.c", dir+"/reference/operator_0/reference")
	if results := must(golden.Export(t.Context(), dir, t.TempDir(), golden.Recording{})); len(results) != 1 {
		t.Errorf("the extracted operators were exported as separate cases: %v", results)
	}
}

func TestExtractAllSkipsOperatorsThatShareState(t *testing.T) {
	_, results := exportOperatorCases(t, "READ_VARIABLE", golden.Recording{ExtractAll: true})
	if notes := fmt.Sprint(results[0].Recorded.Notes); !strings.Contains(notes, "(READ_VARIABLE) cannot be extracted") {
		t.Errorf("the notes are %s", notes)
	}
}

func TestExportRejectsCaseThatFailsVerification(t *testing.T) {
	dir := copyFixture(t)
	editFile(t, dir, "reference/output_0.npy", toggleLastBit)
	if _, err := golden.Export(t.Context(), dir, t.TempDir(), golden.Recording{}); !errors.Is(err, golden.ErrMismatch) {
		t.Errorf("the error is %v", err)
	}
}

func TestManifestListsDeviations(t *testing.T) {
	_, results := exportOperatorCases(t, "SUM", golden.Recording{Profile: "litert"})
	for _, result := range results {
		deviations := must(golden.Open(result.Directory)).Manifest.Profiles["litert"].Deviations
		isListed := slices.ContainsFunc(deviations, func(d golden.Deviation) bool { return d.Name == "SUM" && strings.Contains(d.Message, "as uint8") })
		hasNote := strings.Contains(fmt.Sprint(result.Recorded.Notes), "operator 0 (SUM): the reference kernel reads")
		expected := strings.Contains(result.Source, "SUM_int8") || strings.Contains(result.Source, "SUM_int16")
		if isListed != expected || hasNote != expected {
			t.Errorf("%s has the deviations %v and the notes %q", result.Source, deviations, result.Recorded.Notes)
		}
	}
}

func TestMicroProfileRejectsInputsThatAbortSoftmax(t *testing.T) {
	var builder testfiles.GraphBuilder
	shape := schema.Shape{1, 600}
	builder.Inputs = []int{builder.AddTensor(schema.Tensor{Type: schema.Int8, Shape: shape, Quantization: testfiles.NewQuantization(0.1, 0)})}
	output := schema.Tensor{Type: schema.Int8, Shape: shape, Quantization: testfiles.NewQuantization(1.0/256, -128)}
	builder.AddOperator(schema.OpSoftmax, &schema.SoftmaxOptions{Beta: 1}, output, builder.Inputs...)
	// With all inputs equal the exponentials sum to 600, and with one input far above the others to about 1.
	for maxInput, expectedErr := range map[int8]error{0: interp.ErrUnsupported, 127: nil} {
		values := append(make([]int8, 599), maxInput)
		c := newCaseFromFiles(t, builder.Model(), testfiles.WriteNPY(t, "x.npy", shape, values))
		if _, err := c.Record(t.Context(), t.TempDir(), golden.Recording{Profile: "tflm"}); !errors.Is(err, expectedErr) {
			t.Errorf("with the maximum %d, the error is %v, expected %v", maxInput, err, expectedErr)
		}
	}
}

func TestOperatorHeaderKeepsNamesAsText(t *testing.T) {
	const name = "*/\"\n#error ??/"
	var builder testfiles.GraphBuilder
	builder.Inputs = []int{builder.AddTensor(schema.Tensor{Shape: schema.Shape{2}})}
	constant := builder.AddTensor(schema.Tensor{Name: name, Shape: schema.Shape{2}, Data: schema.BytesOf([]float32{1.5, -2})})
	builder.AddOperator(schema.OpMul, &schema.MulOptions{Activation: schema.ActivationRelu6}, schema.Tensor{Shape: schema.Shape{2}}, builder.Inputs[0], constant)
	dir := t.TempDir()
	must(newRandomCase(t, must(builder.Model().Marshal()), 1, 0).Record(t.Context(), dir, golden.Recording{Formats: []string{golden.FormatC}}))
	assertCExpression(t, dir, fmt.Sprintf(`golden_constant_1[1] == -2 && strlen(GOLDEN_CONSTANT_1_NAME) == %d && GOLDEN_OPTION_ACTIVATION == 3 &&
		!strcmp(GOLDEN_OPTION_ACTIVATION_NAME, "RELU6") && !strcmp(GOLDEN_OPERANDS, "input_0, constant_1")`, len(name)))
}
