package golden_test

import (
	"bytes"
	"encoding/json"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/tflrun/tflrun/internal/testfiles"
	"github.com/tflrun/tflrun/interp/golden"
	"github.com/tflrun/tflrun/interp/inputs"
	"github.com/tflrun/tflrun/schema"
	"github.com/tflrun/tflrun/schema/npy"
)

const noFault = -1

// simulateDevice returns a case of eight int8 ADD operators that each add a constant, and a device's dump by operator.
// The device rounds one value in 8 differently in every operator, and adds 5 to one value of faultyOperator.
func simulateDevice(t *testing.T, faultyOperator int) (*golden.Case, [][]int8) {
	const valueCount = 64
	random := rand.New(rand.NewPCG(7, 8))
	activation := schema.Tensor{Type: schema.Int8, Shape: schema.Shape{valueCount}, Quantization: testfiles.NewQuantization(0.5, 0)}
	constant := activation
	constant.Data = bytes.Repeat([]byte{2}, valueCount)
	var builder testfiles.GraphBuilder
	tensor := builder.AddTensor(activation)
	constantTensor := builder.AddTensor(constant)
	input := make([]int8, valueCount)
	for i := range input {
		input[i] = int8(random.IntN(100) - 50)
	}
	var dumps [][]int8
	values := input
	for operator := range 8 {
		tensor = builder.AddOperator(schema.OpAdd, &schema.AddOptions{}, activation, tensor, constantTensor)
		values = slices.Clone(values)
		for i := range values {
			values[i] += 2
			if i%8 == 0 {
				values[i]++
			}
		}
		if operator == faultyOperator {
			values[3] += 5
		}
		dumps = append(dumps, values)
	}
	return newCaseFromFiles(t, builder.Model(), testfiles.WriteNPY(t, "x.npy", schema.Shape{valueCount}, input)), dumps
}

// checkDumps prints the dumps of operators with formatValue, and checks those files.
func checkDumps(t *testing.T, c *golden.Case, dumps [][]int8, operators []int, formatValue func(int8) string, options golden.Options) golden.Result {
	dir := t.TempDir()
	for _, operator := range operators {
		var log strings.Builder
		for _, value := range dumps[operator] {
			log.WriteString(formatValue(value) + " ")
		}
		testfiles.WriteFile(t, fmt.Sprintf("%s/tensor_%d.log", dir, operator+2), []byte(log.String()))
	}
	model := must(c.Compile("reference"))
	return c.Check(t.Context(), model, must(c.ReadResults(t.Context(), model, nil, []string{dir}, inputs.Options{})), options)
}

func formatQuantized(value int8) string   { return fmt.Sprint(value) }
func formatDequantized(value int8) string { return fmt.Sprintf("%.2f", 0.5*float64(value)) }

var allOperators = []int{0, 1, 2, 3, 4, 5, 6, 7}

func TestFaultyOperatorIsNamedDespiteDrift(t *testing.T) {
	c, dumps := simulateDevice(t, 5)
	expectedText := fmt.Sprintf(`wrong on its own inputs: operator 5 (ADD), tensor 7 "", step 0: 9 of 64 values differ, by up to 5; first at [0]: actual %d, expected %d`,
		dumps[5][0], dumps[4][0]+2)
	for tolerance, expectedStatus := range map[uint64]golden.Status{0: golden.Failed, 1: golden.Failed, 2: golden.Failed, 7: golden.Failed, 8: golden.Passed} {
		result := checkDumps(t, c, dumps, allOperators, formatQuantized, golden.Options{IntegerTolerance: tolerance})
		assertResult(t, result, expectedStatus, expectedText)
		assertResult(t, result, expectedStatus, "7 layers differ by rounding only")
		if strings.Contains(result.String(), "first differing layer") || len(result.Layers) != 8 || result.Layers[5].Status != golden.LayerFault {
			t.Errorf("tolerance %d: %v\nexpected 8 layers, and only operator 5 to be blamed", tolerance, result)
		}
		must(json.Marshal(result))
	}
	assertResult(t, checkDumps(t, c, dumps, allOperators, formatDequantized, golden.Options{}), golden.Failed, "wrong on its own inputs: operator 5 ")
}

func TestDriftAloneHasNoSuspect(t *testing.T) {
	c, dumps := simulateDevice(t, noFault)
	result := checkDumps(t, c, dumps, allOperators, formatQuantized, golden.Options{})
	assertResult(t, result, golden.Failed, "8 layers differ by rounding only")
	if result.Suspect != nil || result.Layers[7].Cumulative.MaxError != 8 || result.Layers[7].Isolated.MaxError != 1 {
		t.Errorf("actual result: %v\nexpected no suspect, and errors of 8 and 1 in the last layer", result)
	}
}

func TestPartialDumpListsUncheckedOperators(t *testing.T) {
	c, dumps := simulateDevice(t, 4)
	result := checkDumps(t, c, dumps, []int{0, 1, 2, 5}, formatQuantized, golden.Options{})
	assertResult(t, result, golden.Failed, "wrong on the nearest dumped inputs: operator 5 ")
	assertResult(t, result, golden.Failed, "may also be in operators 3-4,")
	assertResult(t, result, golden.Failed, "unchecked, for lack of a dump: operators 3-4, 6-7")
}

// The fixture's layers come from TensorFlow.
func TestIsolationDoesNotChangeTheModel(t *testing.T) {
	c := must(golden.Open(fixtureDir))
	model := must(c.Compile("reference"))
	expected := must(c.ReadExpected("reference"))
	damaged := *expected
	damaged.Tensors = maps.Clone(expected.Tensors)
	original := expected.Tensors[6]
	damaged.Tensors[6] = &npy.Array{Type: original.Type, Shape: original.Shape, Data: make([]byte, len(original.Data))}
	if result := c.Check(t.Context(), model, &damaged, golden.Options{}); result.Suspect == nil || result.Suspect.Operator != 1 {
		t.Errorf("actual result: %v\nexpected the suspect to be operator 1", result)
	}
	assertResult(t, c.Check(t.Context(), model, expected, golden.Options{}), golden.Passed, "5 layers")
}
