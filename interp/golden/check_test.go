package golden_test

import (
	"encoding/json"
	"fmt"
	"math"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/tflrun/tflrun/internal/testfiles"
	"github.com/tflrun/tflrun/internal/testfiles/shared"
	"github.com/tflrun/tflrun/interp/golden"
	"github.com/tflrun/tflrun/interp/inputs"
	"github.com/tflrun/tflrun/schema"
	"github.com/tflrun/tflrun/schema/npy"
)

// checkExternalResults checks result files against the fixture under the reference profile.
func checkExternalResults(t *testing.T, outputs, layers []string) (golden.Result, error) {
	c := must(golden.Open(fixtureDir))
	model := must(c.Compile("reference"))
	expected, err := c.ReadResults(t.Context(), model, outputs, layers, inputs.Options{})
	if err != nil {
		return golden.Result{}, err
	}
	return c.Check(t.Context(), model, expected, golden.Options{}), nil
}

// encodeInEveryFormat returns files, by name, that hold the four steps of the fixture's int8 output.
func encodeInEveryFormat(t *testing.T, data []byte) map[string][]byte {
	const scale, zeroPoint = 0.009593016, -128
	values := schema.View[int8](data)
	stepLength := len(values) / 4
	formatText := func(formatValue func(int8) string, separator string) []byte {
		var content []byte
		for row := range slices.Chunk(values, stepLength) {
			for _, value := range row {
				content = append(content, formatValue(value)+separator...)
			}
			content = append(content, "\r\n"...)
		}
		return content
	}
	var int32Values []int32
	for _, value := range values {
		int32Values = append(int32Values, int32(value))
	}
	return map[string][]byte{
		"raw.bin":            data,
		"first_step.bin":     data[:stepLength],
		"flat.npy":           testfiles.EncodeNPY(t, schema.Shape{len(values)}, values),
		"int32.npy":          testfiles.EncodeNPY(t, schema.Shape{4, 1, 6, 28}, int32Values),
		"uart.csv":           formatText(func(q int8) string { return fmt.Sprint(q) }, ", "),
		"savetxt.txt":        formatText(func(q int8) string { return fmt.Sprintf("%.18e", float64(q)) }, " "),
		"two_steps.bin":      data[:2*stepLength],
		"uart.log":           append([]byte("Booting v1.2\r\n"), formatText(func(q int8) string { return fmt.Sprintf("0x%02x", uint8(q)) }, " ")...),
		"three_decimals.txt": formatText(func(q int8) string { return fmt.Sprintf("%.3f", scale*(float64(q)-zeroPoint)) }, " "),
		"first_values.txt":   []byte(fmt.Sprint("out: ", values[:40], " ...")),
		"dequantized.csv":    formatText(func(q int8) string { return fmt.Sprintf("%f", scale*(float64(q)-zeroPoint)) }, ";"),
	}
}

func TestExternalResultsInEveryFormat(t *testing.T) {
	data := must(npy.ReadFile(fixtureDir + "/reference/tensor_12.npy")).Data
	for _, expectedStatus := range []golden.Status{golden.Passed, golden.Failed} {
		if expectedStatus == golden.Failed {
			data[30] ^= 1
		}
		for name, content := range encodeInEveryFormat(t, data) {
			path := testfiles.WriteFile(t, name, content)
			assertResult(t, must(checkExternalResults(t, []string{path}, nil)), expectedStatus, "")
			result := must(checkExternalResults(t, nil, []string{"t12=" + path}))
			assertResult(t, result, expectedStatus, "")
			if result.Status == golden.Failed && (result.FirstLayer.Operator != 4 || result.FirstLayer.MismatchCount != 1) {
				t.Errorf("%s: %v\nexpected one mismatch at operator 4", name, result)
			}
		}
	}
	assertResult(t, must(checkExternalResults(t, nil, []string{fixtureDir + "/reference/layers.tsv"})), golden.Passed, "5 layers")
}

func TestDeviceLogs(t *testing.T) {
	c := must(golden.Open(shared.Path(t, "corpus", "tiny_kws_int8")))
	dir := shared.Path(t, "cases", "device-logs")
	c.Inputs[0] = must(npy.ReadFile(dir + "/input_0.npy"))
	model := must(c.Compile("tflm"))
	for _, path := range slices.Concat(must(filepath.Glob(dir+"/*.txt")), must(filepath.Glob(dir+"/*.log"))) {
		expected := must(c.ReadResults(t.Context(), model, []string{path}, nil, inputs.Options{}))
		expectedText := "over 8 steps"
		if filepath.Base(path) == "first_three_steps.txt" {
			expectedText = "checked 36 of 96 values"
		}
		assertResult(t, c.Check(t.Context(), model, expected, golden.Options{}), golden.Passed, expectedText)
	}
}

func TestIntegerFloatsInTheRealRangeAreAmbiguous(t *testing.T) {
	path := testfiles.WriteFile(t, "output.txt", []byte(strings.Repeat("0.00 1.00 ", 84)))
	if _, err := checkExternalResults(t, []string{path}, nil); err == nil || !strings.Contains(err.Error(), "quantized or dequantized") {
		t.Errorf("error is %v, expected one about two readings", err)
	}
}

func TestReadResultsListsItsFiles(t *testing.T) {
	c := must(golden.Open(fixtureDir))
	output := filepath.Join(fixtureDir, "xnnpack", "output_0.npy")
	checksums := filepath.Join(fixtureDir, "reference", "layers.tsv")
	layer := filepath.Join(fixtureDir, "reference", "tensor_12.npy")
	outputArgs := []string{filepath.Dir(output)}
	layerArgs := []string{checksums, "t12=" + layer}
	actual := must(c.ReadResults(t.Context(), must(c.Compile("reference")), outputArgs, layerArgs, inputs.Options{})).Files
	expected := []string{output, checksums, layer}
	if !slices.Equal(actual, expected) {
		t.Errorf("actual files %q, expected %q", actual, expected)
	}
}

func TestInvalidExternalResultsAreRejected(t *testing.T) {
	data := must(npy.ReadFile(fixtureDir + "/reference/output_0.npy")).Data
	for expectedText, outputs := range map[string][]string{
		"has 8 steps":       {testfiles.WriteFile(t, "a.bin", slices.Concat(data, data))},
		"do not fit output": {testfiles.WriteFile(t, "a.bin", data[1:])},
		"both hold":         {fixtureDir + "/reference", fixtureDir + "/xnnpack"},
		"no file is named":  {t.TempDir()},
		"has no output":     {"logits=" + fixtureDir + "/input_0.npy"},
	} {
		if _, err := checkExternalResults(t, outputs, nil); err == nil || !strings.Contains(err.Error(), expectedText) {
			t.Errorf("error is %v, expected %q", err, expectedText)
		}
	}
}

func TestCompare(t *testing.T) {
	newFloatArray := func(values ...float32) npy.Array {
		return npy.Array{Type: schema.Float32, Shape: schema.Shape{len(values)}, Data: schema.BytesOf(values)}
	}
	newInt64Scalar := func(value int64) npy.Array {
		return npy.Array{Type: schema.Int64, Data: schema.BytesOf([]int64{value})}
	}
	nan, inf := float32(math.NaN()), float32(math.Inf(1))
	for i, test := range []struct {
		actual, expected npy.Array
		shouldMatch      bool
	}{
		{newFloatArray(100, 0.009, -nan, inf), newFloatArray(100, 0, nan, inf), true},
		{newFloatArray(100, 0.011, inf), newFloatArray(100, 0, inf), false},
		{newFloatArray(nan), newFloatArray(1), false},
		{newFloatArray(inf), newFloatArray(-inf), false},
		{newFloatArray(1), newFloatArray(1, 1), false},
		{newInt64Scalar(math.MaxInt64), newInt64Scalar(math.MaxInt64 - 1), false},
		{newInt64Scalar(math.MaxInt64), newInt64Scalar(math.MinInt64), false},
	} {
		if err := golden.Compare(test.actual, test.expected, 1e-4); (err == nil) != test.shouldMatch {
			t.Errorf("pair %d: error is %v, but shouldMatch is %t", i, err, test.shouldMatch)
		}
	}
}

// newSequentialCase returns a case that applies the unary operators in opCodes in sequence to an input of two floats.
func newSequentialCase(t *testing.T, input []float32, opCodes ...schema.OpCode) *golden.Case {
	graph := &schema.Subgraph{Tensors: []*schema.Tensor{{Shape: schema.Shape{2}}}, Inputs: []int{0}, Outputs: []int{len(opCodes)}}
	for i, code := range opCodes {
		output := &schema.Tensor{Shape: schema.Shape{2}}
		if code == schema.OpQuantize {
			output.Type = schema.Int8
			output.Quantization = testfiles.NewQuantization(1, 0)
		}
		graph.Tensors = append(graph.Tensors, output)
		graph.Operators = append(graph.Operators, &schema.Operator{Code: code, Inputs: []int{i}, Outputs: []int{i + 1}})
	}
	return newCaseFromFiles(t, &schema.Model{Subgraphs: []*schema.Subgraph{graph}}, testfiles.WriteNPY(t, "x.npy", schema.Shape{2}, input))
}

func TestToleranceDependsOnUpstreamOperators(t *testing.T) {
	const exp, abs, quantize, dequantize = schema.OpExp, schema.OpAbs, schema.OpQuantize, schema.OpDequantize
	// The input is {4, 0}: e^4 is 54.598 and e^0 is 1.
	for _, test := range []struct {
		opCodes        []schema.OpCode
		expectedOutput []float32
		expectedStatus golden.Status
	}{
		{[]schema.OpCode{exp}, []float32{54.598, 1.005}, golden.Passed},
		{[]schema.OpCode{exp}, []float32{54.598, 1.006}, golden.Failed},
		{[]schema.OpCode{exp}, []float32{54.598, float32(math.NaN())}, golden.Failed},
		{[]schema.OpCode{quantize, dequantize}, []float32{4, 1e-6}, golden.Failed},
		{[]schema.OpCode{exp, quantize, dequantize}, []float32{55, 1}, golden.Passed},
		{[]schema.OpCode{exp, quantize, dequantize}, []float32{54, 1}, golden.Close},
		{[]schema.OpCode{exp, quantize, dequantize}, []float32{55, 8}, golden.Failed},
		{[]schema.OpCode{abs, quantize, dequantize}, []float32{4, 0.25}, golden.Failed},
	} {
		c := newSequentialCase(t, []float32{4, 0}, test.opCodes...)
		model := must(c.Compile("reference"))
		expected := &golden.Expected{Outputs: []*npy.Array{{Shape: schema.Shape{1, 2}, Data: schema.BytesOf(test.expectedOutput)}}}
		result := c.Check(t.Context(), model, expected, golden.Options{})
		strictResult := c.Check(t.Context(), model, expected, golden.Options{Strict: true})
		if result.Status != test.expectedStatus || strictResult.OK() != (test.expectedStatus == golden.Passed) {
			t.Errorf("%v against %v: %v; strict status %s; expected %s", test.opCodes, test.expectedOutput, result, strictResult.Status, test.expectedStatus)
		}
		if _, err := json.Marshal(result); err != nil {
			t.Error(err)
		}
	}
}
