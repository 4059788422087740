package compat

import (
	"bytes"
	"encoding/csv"
	"errors"
	"fmt"
	"hash/crc32"
	"os"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/tflrun/tflrun/internal/testfiles"
	"github.com/tflrun/tflrun/interp"
	"github.com/tflrun/tflrun/pal"
	"github.com/tflrun/tflrun/schema"
	"github.com/tflrun/tflrun/schema/npy"
)

var wheelProfile = must(pal.LookupProfile("tflm"))

// checkModel also returns the compiled model, which is nil if tflrun rejects it.
func checkModel(parsed *schema.Model, profile *pal.Profile, options ...interp.Option) (*interp.Model, Arena, error) {
	model, err := interp.CompileModel(parsed, append(options, interp.WithNumerics(profile.Name))...)
	if err != nil {
		return nil, Arena{}, err
	}
	arena, err := CheckMicro(model, profile)
	return model, arena, err
}

// checkCaseValues applies CheckMicroValues to every step of a case with one input.
func checkCaseValues(t *testing.T, c recordedCase, model *interp.Model) error {
	it := must(model.NewObservedInterpreter(func(observation *interp.Observation) error { return CheckMicroValues(model, observation) }))
	defer it.Close()
	input := must(npy.Read(bytes.NewReader(must(c.readFile("input_0.npy")))))
	for step := range input.Shape[0] {
		copy(it.Input(0).Bytes(), input.At(step).Data)
		if err := it.Invoke(t.Context()); err != nil {
			return err
		}
	}
	return nil
}

func TestMicroRulesAgreeWithOperatorCases(t *testing.T) {
	for _, c := range listOperatorCases(t, "*") {
		parsed := must(schema.Parse(c.readModel()))
		for _, profile := range pal.Profiles() {
			if !profile.IsMicro {
				continue
			}
			model, _, err := checkModel(parsed, profile)
			if err == nil && strings.Contains(c.name, "SOFTMAX") {
				err = checkCaseValues(t, c, model)
			}
			if (err == nil) != c.hasResults(profile) || err != nil && !errors.Is(err, schema.ErrUnsupported) {
				t.Errorf("%s: the runtime of %s ran it: %t, but the error is: %v", c.name, profile.Name, c.hasResults(profile), err)
			}
		}
	}
}

// readWheelArenas returns the head, total and minimum sizes that oracle.micro_arena measured, by case name and checksum.
func readWheelArenas() map[string][3]int64 {
	arenas := map[string][3]int64{}
	for _, row := range must(csv.NewReader(bytes.NewReader(must(os.ReadFile("testdata/micro_arena.csv")))).ReadAll())[1:] {
		var sizes [3]int64
		for i := range sizes {
			sizes[i] = must(strconv.ParseInt(row[2+i], 10, 64))
		}
		arenas[row[0]+" "+row[1]] = sizes
	}
	return arenas
}

// checkArenas compares the cases that have a measurement, and fails if there are fewer than minCount.
func checkArenas(t *testing.T, cases []recordedCase, minCount int) {
	arenas := readWheelArenas()
	var totalRatios, allocationRatios []float64
	for _, c := range cases {
		file := c.readModel()
		expected, ok := arenas[fmt.Sprintf("%s %08x", c.name, crc32.ChecksumIEEE(file))]
		if !ok {
			continue
		}
		_, arena, err := checkModel(must(schema.Parse(file)), wheelProfile)
		if err != nil {
			continue // The wheel also allocates models that it misreads.
		}
		totalRatio := float64(arena.TotalBytes) / float64(expected[1])
		allocationRatio := float64(arena.AllocationBytes) / float64(expected[2])
		if arena.TensorBytes != expected[0] || min(totalRatio, allocationRatio) < 1 || totalRatio > 1.1 {
			t.Errorf("%s: the arena is %+v, and the wheel's head, total and minimum are %v", c.name, arena, expected)
		}
		totalRatios = append(totalRatios, totalRatio)
		allocationRatios = append(allocationRatios, allocationRatio)
	}
	if len(totalRatios) < minCount {
		t.Fatalf("only %d models have a measurement; regenerate testdata/micro_arena.csv", len(totalRatios))
	}
	t.Logf("%d models: the total is %.4f to %.4f of the wheel's, and the allocation size %.4f to %.4f", len(totalRatios),
		slices.Min(totalRatios), slices.Max(totalRatios), slices.Min(allocationRatios), slices.Max(allocationRatios))
}

func TestArenaOfOperatorCases(t *testing.T) { checkArenas(t, listOperatorCases(t, "*"), 700) }
func TestArenaOfCorpus(t *testing.T)        { checkArenas(t, listCorpusCases(t), 18) }

func TestMicroRulesAgreeWithCorpus(t *testing.T) {
	arenas := readWheelArenas()
	for _, c := range listCorpusCases(t) {
		file := c.readModel()
		_, isAllocated := arenas[fmt.Sprintf("%s %08x", c.name, crc32.ChecksumIEEE(file))]
		// The wheel allocates these models too. It fails to invoke the first two, and computes wrong outputs for the third.
		expectedToRun := isAllocated && !containsWord("dilated_dynamic_float movenet_int8 mnist_weight_only", c.name)
		if err := CheckMicroOperators(must(schema.Parse(file)), wheelProfile); (err == nil) != expectedToRun {
			t.Errorf("%s: the wheel runs it: %t, but the error is: %v", c.name, expectedToRun, err)
		}
	}
}

func parseDigitsModel() *schema.Model {
	return must(schema.Parse(must(os.ReadFile("../../../testdata/digits/int8/model.tflite"))))
}

func TestOfflinePlan(t *testing.T) {
	// The sizes are the wheel's.
	for expectedBytes, offsets := range map[int64]map[int]int32{2048: {}, 5024: {10: 4000}, 3548: {10: 512, 12: 1500}, 2088: {0: 1000, 11: 16}} {
		model := parseDigitsModel()
		plan := append([]int32{1, 0, 17}, slices.Repeat([]int32{unset}, 17)...)
		for tensor, offset := range offsets {
			plan[3+tensor] = offset
		}
		model.Metadata = append(model.Metadata, schema.Metadata{Name: offlinePlanName, Data: schema.BytesOf(plan)})
		if _, arena, err := checkModel(model, wheelProfile); err != nil || arena.TensorBytes != expectedBytes {
			t.Errorf("offsets %v: the arena is %+v with error %v, expected %d tensor bytes", offsets, arena, err, expectedBytes)
		}
		model.Metadata[len(model.Metadata)-1].Data = schema.BytesOf(plan[:10])
		if _, _, err := checkModel(model, wheelProfile); !errors.Is(err, schema.ErrUnsupported) {
			t.Errorf("a truncated plan has the error %v", err)
		}
	}
}

// The wheel rejects or misreads each of these changes to an operator case.
func TestMicroRejectsQuantizationParameters(t *testing.T) {
	scaleInput := func(input, _ *schema.Tensor) {
		input.Quantization = testfiles.NewQuantization(100*getScale(input), getZeroPoint(input))
	}
	shiftOutput := func(_, output *schema.Tensor) { output.Quantization = testfiles.NewQuantization(getScale(output), 3) }
	for _, c := range []struct {
		operator, variant string
		edit              func(input, output *schema.Tensor)
		expectedReason    string
	}{
		{"AVERAGE_POOL_2D", "int8", scaleInput, "same scale"},
		{"MAX_POOL_2D", "int8", shiftOutput, "same scale"},
		{"FULLY_CONNECTED", "int8", scaleInput, "bias scale"},
		{"LESS", "int8", scaleInput, "scale below 1"},
		{"LOGISTIC", "int8", shiftOutput, "zero point -128"},
		{"SOFTMAX", "int8_to_int16", shiftOutput, "zero point -32768"},
		{"CONV_2D", "int16_bias64", shiftOutput, "zero point 0"},
		{"CONCATENATION", "int16", shiftOutput, "zero point 0"},
		{"MUL", "int16", shiftOutput, "zero point 0"},
		{"PAD", "int16", shiftOutput, "zero point 0"},
	} {
		model := parseOperatorCase(t, c.operator, c.variant)
		graph := model.Subgraphs[0]
		c.edit(graph.Tensors[graph.Inputs[0]], graph.Tensors[graph.Outputs[0]])
		if err := CheckMicroOperators(model, wheelProfile); err == nil || !strings.Contains(err.Error(), c.expectedReason) {
			t.Errorf("%s: the error is %v, expected %q", c.operator, err, c.expectedReason)
		}
	}
}

func TestMicroUsesStoredShapes(t *testing.T) {
	_, _, err := checkModel(parseOperatorCase(t, "TANH", "int8"), wheelProfile, interp.WithInputShapes(schema.Shape{99}))
	if !errors.Is(err, schema.ErrUnsupported) || !strings.Contains(err.Error(), "cannot resize input") {
		t.Errorf("a resized input has the error %v", err)
	}
	model := parseDigitsModel()
	model.Subgraphs[0].Tensors[10].Shape = schema.Shape{1, 1, 1, 16}
	if _, _, err := checkModel(model, wheelProfile); err == nil || !strings.Contains(err.Error(), "stored shape [1,1,1,16]") {
		t.Errorf("a stale shape has the error %v", err)
	}
}

func TestRulesAcceptOperatorsWithoutOperands(t *testing.T) {
	graph := &schema.Subgraph{}
	for code := range schema.OpStablehloCase {
		op := &schema.Operator{Code: code}
		if _, isRandom := code.NewOptions().(*schema.RandomOptions); isRandom {
			op.Options = &schema.RandomOptions{Seed: 1} // Without a seed, the results do deviate.
		}
		graph.Operators = append(graph.Operators, op)
	}
	for name := range customKernels {
		graph.Operators = append(graph.Operators, &schema.Operator{Code: schema.OpCustom, CustomName: name})
	}
	model := &schema.Model{Subgraphs: []*schema.Subgraph{graph}}
	for _, profile := range pal.Profiles() {
		if findings := FindDeviations(model, profile); len(findings) > 0 {
			t.Errorf("%s has the deviations %v", profile.Name, findings)
		}
	}
	if _, err := planArena(model, nil); err != nil {
		t.Error(err)
	}
	if resolver := BuildMicroResolver(model); len(resolver.Methods) != len(builtinKernels)+len(customKernels) {
		t.Errorf("the methods are not distinct: %v", resolver.Methods)
	}
}
