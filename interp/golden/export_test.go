package golden_test

import (
	"bytes"
	"encoding/csv"
	"math"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/tflrun/tflrun/internal/testfiles"
	"github.com/tflrun/tflrun/interp/golden"
	"github.com/tflrun/tflrun/interp/inputs"
	"github.com/tflrun/tflrun/schema"
)

func readCSV(path string) [][]string {
	return must(csv.NewReader(bytes.NewReader(must(os.ReadFile(path)))).ReadAll())
}

// assertCExpression compiles and runs a program that includes the golden.h of the case in dir, as C99 and as C++11,
// and checks that expression is true.
func assertCExpression(t *testing.T, dir, expression string) {
	source := testfiles.WriteFile(t, "main.c", []byte("#include <string.h>\n#include \"golden.h\"\nint main(void) { return !("+expression+"); }\n"))
	runCProgram(t, source, dir+"/reference")
}

// runCProgram compiles source as C99 and as C++11, and checks that it exits with status 0.
func runCProgram(t *testing.T, source, includeDir string) {
	for compiler, languageFlags := range map[string][]string{"gcc": {"-xc", "-std=c99"}, "g++": {"-xc++", "-std=c++11"}} {
		if _, err := exec.LookPath(compiler); err != nil {
			t.Skip(err)
		}
		program := filepath.Join(t.TempDir(), "check.exe")
		args := append(languageFlags, "-Wall", "-Wextra", "-pedantic", "-Werror", "-I", includeDir, "-o", program, source)
		for _, command := range []*exec.Cmd{exec.CommandContext(t.Context(), compiler, args...), exec.CommandContext(t.Context(), program)} {
			if output, err := command.CombinedOutput(); err != nil {
				t.Fatalf("%s: %v\n%s", command, err, output)
			}
		}
	}
}

func TestRequantizationMatchesTensorScales(t *testing.T) {
	c := must(golden.Open(fixtureDir))
	dir := t.TempDir()
	must(c.Record(t.Context(), dir, golden.Recording{Requantization: true, Formats: []string{golden.FormatC}}))
	graph := must(schema.Parse(c.Model)).Subgraphs[0]
	getScale := func(tensor int) float64 { return float64(graph.Tensors[tensor].Quantization.Scales[0]) }
	op := graph.Operators[0]
	fraction, shift := math.Frexp(getScale(op.Inputs[0]) * getScale(op.Inputs[1]) / getScale(op.Outputs[0]))
	// Columns 6 to 9 are multiplier, shift, zero_point and min.
	row := readCSV(dir + "/reference/requantization.csv")[1]
	expected := []string{strconv.Itoa(int(math.Round(fraction * (1 << 31)))), strconv.Itoa(shift), "13"}
	if !slices.Equal(row[6:9], expected) {
		t.Errorf("multiplier, shift and zero point are %v, expected %v", row[6:9], expected)
	}
	assertCExpression(t, dir, "golden_operator_0_multiplier[0] == "+row[6]+" && GOLDEN_OPERATOR_0_MIN == "+row[9]+" && golden_model[4] == 'T'")
}

func TestRequantizationListsInputsOfAdd(t *testing.T) {
	newScalar := func(scale float32, zeroPoint int64) schema.Tensor {
		return schema.Tensor{Type: schema.Int8, Shape: schema.Shape{1}, Quantization: testfiles.NewQuantization(scale, zeroPoint)}
	}
	var builder testfiles.GraphBuilder
	builder.Inputs = []int{builder.AddTensor(newScalar(4, 5)), builder.AddTensor(newScalar(1.5, -7))}
	builder.AddOperator(schema.OpAdd, nil, newScalar(2, 0), builder.Inputs...)
	c := newRandomCase(t, must(builder.Model().Marshal()), 1, 0)
	dir := t.TempDir()
	must(c.Record(t.Context(), dir, golden.Recording{Requantization: true, Formats: []string{golden.FormatC}}))
	var actual []string
	for _, row := range readCSV(dir + "/reference/requantization.csv")[1:] {
		actual = append(actual, row[2]+" "+strings.Join(row[6:], ","))
	}
	// The common scale is twice the larger input scale, 8. The input multipliers are therefore 1/2 and 3/16, and the
	// output multiplier is 8 / 2 / 2^20.
	expected := []string{"2 1073741824,-17,0,-128,127,,", "0 1073741824,0,5,,,0,20", "1 1610612736,-2,-7,,,1,20"}
	if !slices.Equal(actual, expected) {
		t.Errorf("actual rows %q, expected %q", actual, expected)
	}
	assertCExpression(t, dir, "GOLDEN_OPERATOR_0_INPUT_1_MULTIPLIER == 3 << 29 && GOLDEN_OPERATOR_0_INPUT_1_LEFT_SHIFT == 20")
}

func TestExportsEscapeNamesAndPreserveExtremeValues(t *testing.T) {
	const name = "=1+1,*/\"\\??/\n\t\x1b\xff#error é"
	inf := float32(math.Inf(1))
	model := testfiles.NewIdentityModel(
		schema.Tensor{Name: name, Shape: schema.Shape{7}},
		schema.Tensor{Name: "0", Type: schema.Int64, Shape: schema.Shape{2}},
		schema.Tensor{Name: "empty", Shape: schema.Shape{0}},
		schema.Tensor{Name: "flag", Type: schema.Bool},
		schema.Tensor{Name: "int", Type: schema.Int32})
	c := newCaseFromFiles(t, model,
		testfiles.WriteNPY(t, "a.npy", schema.Shape{7}, []float32{float32(math.NaN()), inf, -inf, 1e-45, math.MaxFloat32, 1e6, 3}),
		testfiles.WriteNPY(t, "b.npy", schema.Shape{2}, []int64{math.MinInt64, math.MaxInt64}),
		testfiles.WriteNPY(t, "c.npy", schema.Shape{0}, []float32{}),
		testfiles.WriteNPY(t, "d.npy", schema.Shape{}, []bool{true}),
		testfiles.WriteNPY(t, "e.npy", schema.Shape{}, []int32{math.MinInt32}))
	dir := t.TempDir()
	must(c.Record(t.Context(), dir, golden.Recording{Layers: true, Formats: golden.Formats()}))
	const expectedName = `'=1+1,*/"\??/\n\t\x1b\xff#error é`
	actualName := readCSV(dir + "/reference/tensors.csv")[1][2]
	if actualName != expectedName {
		t.Errorf("name in tensors.csv is %s, expected %s", actualName, expectedName)
	}
	compiled := must(c.Compile("reference"))
	for _, format := range []string{golden.FormatCSV, golden.FormatRaw} {
		paths := []string{filepath.Join(dir, "reference", format)}
		expected := must(c.ReadResults(t.Context(), compiled, paths, paths, inputs.Options{}))
		assertResult(t, c.Check(t.Context(), compiled, expected, golden.Options{}), golden.Passed, "5 outputs and 5 layers")
	}
	assertCExpression(t, dir, `isnan(golden_output_0[0][0]) && golden_output_0[0][2] == -INFINITY && golden_output_0[0][3] > 0 &&
		golden_output_1[0][0] == INT64_MIN && golden_output_1[0][1] == INT64_MAX && GOLDEN_OUTPUT_2_COUNT == 0 &&
		golden_output_3[0][0] == 1 && golden_output_4[0][0] == INT32_MIN && strlen(GOLDEN_INPUT_0_NAME) == `+strconv.Itoa(len(name)))
}
