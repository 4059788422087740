package main

import (
	"encoding/json"
	"path/filepath"
	"strings"
	"testing"

	"github.com/tflrun/tflrun/internal/testfiles"
	"github.com/tflrun/tflrun/schema"
)

func TestInspectShowsAModel(t *testing.T) {
	const model = "../../testdata/digits/int8/model.tflite"
	runTflrun(t, "inspect", model, "--strict", "--tensors").expect(t, statusOK,
		"int8[1,8,8,1]", "zero point -128", "CONV_2D+RELU", "16 scales along axis 0", "10 lines: zero | one |", "no violation")
	var document struct {
		Runs bool
		MACs int64
	}
	// 64 pixels by 16 channels of 3x3, 3x3 and 16 weights, and a 256 by 10 matrix.
	err := json.Unmarshal([]byte(runTflrun(t, "inspect", model, "--json").expect(t, statusOK).stdout), &document)
	if err != nil || !document.Runs || document.MACs != 64*16*(9+9+16)+2560 {
		t.Errorf("unexpected result %+v, %v", document, err)
	}
}

func TestInspectPrintsReportDespiteFailureStatus(t *testing.T) {
	model := testfiles.NewIdentityModel(schema.Tensor{Name: "a\x1b[2J", Type: schema.Int8, Quantization: testfiles.NewQuantization(1, 0)})
	model.Subgraphs[0].Tensors[1].Quantization = testfiles.NewQuantization(2, 0)
	path := testfiles.WriteModel(t, model)
	runTflrun(t, "inspect", path).expect(t, statusOK, "[same-scale]")
	runTflrun(t, "inspect", path, "--strict").expect(t, statusMismatch, "1 violation of")
	runTflrun(t, "inspect", path, "--signature", "other").expect(t, statusBadInput, "no signature")

	*model.Subgraphs[0].Operators[0] = schema.Operator{Code: schema.OpCustom, CustomName: "ethos-u", Inputs: []int{0}, Outputs: []int{1}}
	result := runTflrun(t, "inspect", testfiles.WriteModel(t, model), "--tensors").expect(t, statusUnsupported, "UNSUPPORTED", "Vela", `a\x1b[2J`)
	if strings.Contains(result.stdout, "\x1b") {
		t.Errorf("a name controls the terminal: %q", result.stdout)
	}
}

func TestInspectShowsMicroResolverAndArena(t *testing.T) {
	args := []string{"inspect", "../../testdata/digits/int8/model.tflite", "--numerics", "tflm"}
	// The wheel's planner needs 2048 bytes.
	runTflrun(t, args...).expect(t, statusOK, "2048  tensors and scratch", "MicroMutableOpResolver<6> resolver;", "resolver.AddDepthwiseConv2D();")
	runTflrun(t, append(args, "--json")...).expect(t, statusOK, `"tensor_bytes": 2048`, `"AddConv2D"`)

	model := testfiles.NewIdentityModel(schema.Tensor{})
	*model.Subgraphs[0].Operators[0] = schema.Operator{Code: schema.OpCustom, CustomName: "a\");\n", Inputs: []int{0}, Outputs: []int{1}}
	runTflrun(t, "inspect", testfiles.WriteModel(t, model), "--numerics", "tflm").expect(t, statusUnsupported, `resolver.AddCustom("a\042);\012", `)
}

func TestMicroProfilesRejectUint8(t *testing.T) {
	input := schema.Tensor{Type: schema.Uint8, Shape: schema.Shape{2}, Quantization: testfiles.NewQuantization(1, 0)}
	model := testfiles.WriteModel(t, testfiles.NewIdentityModel(input))
	for _, profile := range []string{"tflm", "tflm-single"} {
		runTflrun(t, "inspect", model, "--numerics", profile).expect(t, statusUnsupported, "does not run", "no kernel for type uint8")
		runTflrun(t, "golden", model, "-o", filepath.Join(t.TempDir(), "case"), "--numerics", profile).expect(t, statusUnsupported, "type uint8")
		runTflrun(t, "run", model, "--numerics", profile).expect(t, statusOK)
	}
}

func TestSoftmaxOverflowIsReported(t *testing.T) {
	for scale, expectedStatus := range map[float32]int{0.001: statusOK, 30: statusMismatch} {
		var builder testfiles.GraphBuilder
		newTensor := func(scale float32) schema.Tensor {
			return schema.Tensor{Type: schema.Int16, Shape: schema.Shape{1, 4}, Quantization: testfiles.NewQuantization(scale, 0)}
		}
		builder.Inputs = []int{builder.AddTensor(newTensor(scale))}
		builder.AddOperator(schema.OpSoftmax, &schema.SoftmaxOptions{Beta: 1}, newTensor(1.0/32768), builder.Inputs...)
		model := testfiles.WriteModel(t, builder.Model())
		result := runTflrun(t, "inspect", model, "--strict").expect(t, expectedStatus)
		if expectedStatus == statusMismatch {
			result.expect(t, expectedStatus, "[arithmetic-overflow]")
			runTflrun(t, "compare", model, testfiles.WriteNPY(t, "x.npy", schema.Shape{1, 4}, []int16{1, 2, 3, 4})).expect(t, statusOK, "Operator 0 (SOFTMAX) can overflow")
		}
	}
}
