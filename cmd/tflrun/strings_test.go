package main

import (
	"path/filepath"
	"slices"
	"testing"

	"github.com/tflrun/tflrun/internal/testfiles"
	"github.com/tflrun/tflrun/schema"
	"github.com/tflrun/tflrun/schema/npy"
)

func TestStringsStayText(t *testing.T) {
	squeezeModel := testfiles.NewIdentityModel(schema.Tensor{Name: "x", Type: schema.String, Shape: schema.Shape{1}})
	*squeezeModel.Subgraphs[0].Operators[0] = schema.Operator{Code: schema.OpSqueeze, Inputs: []int{0}, Outputs: []int{1}}
	model := testfiles.WriteModel(t, squeezeModel)
	lines := testfiles.WriteFile(t, "lines.txt", []byte("12\r\n\r\n\x1b[2J \"é\"\r\n\xff\r\n"))
	runTflrun(t, model, lines).expect(t, 0, `"12"`, `""`, `"\x1b[2J \"é\""`, `"\xff"`)
	runTflrun(t, model, lines, "--json").expect(t, 0, `"values":["12"]`, `"values":[{"base64":"/w=="}]`)
	runTflrun(t, model, testfiles.WriteFile(t, "x.csv", []byte("a,b"))).expect(t, statusBadInput, "one string on each line")

	outputDirectory, caseDirectory := t.TempDir(), filepath.Join(t.TempDir(), "case")
	runTflrun(t, model, lines, "-o", outputDirectory).expect(t, 0)
	runTflrun(t, "golden", model, filepath.Join(outputDirectory, "output_0.npy"), "-o", caseDirectory).expect(t, 0)
	runTflrun(t, "verify", caseDirectory).expect(t, 0)
	array, err := npy.ReadFile(filepath.Join(caseDirectory, "reference", "output_0.npy"))
	if err != nil {
		t.Fatal(err)
	}
	if actual, expected := array.Strings(), []string{"12", "", "\x1b[2J \"é\"", "\xff"}; !slices.Equal(actual, expected) {
		t.Errorf("the case holds %q, expected %q", actual, expected)
	}
}
