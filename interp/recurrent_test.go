package interp_test

import (
	"archive/zip"
	"context"
	"errors"
	"slices"
	"strings"
	"testing"

	"github.com/tflrun/tflrun/interp"
	"github.com/tflrun/tflrun/interp/golden"
	"github.com/tflrun/tflrun/schema"
)

// forEachRecurrentModel calls check for the model of each golden case of a recurrent operator, with a function that parses
// a new copy. It first verifies that the unmodified model compiles, so that a rejection is due to the test's change.
func forEachRecurrentModel(t *testing.T, check func(t *testing.T, parseModel func() recurrentModel)) {
	for _, name := range []string{"UNIDIRECTIONAL_SEQUENCE_LSTM", "LSTM", "UNIDIRECTIONAL_SEQUENCE_RNN", "RNN", "SVDF"} {
		archive := must(zip.OpenReader("../testdata/ops/" + name + ".zip"))
		for _, dir := range must(golden.Find(archive)) {
			file := must(golden.Read(archive, dir)).Model
			t.Run(dir, func(t *testing.T) {
				if _, err := interp.Compile(file); err != nil {
					t.Fatal(err)
				}
				check(t, func() recurrentModel {
					model := must(schema.Parse(slices.Clone(file)))
					return recurrentModel{model, model.Subgraphs[0], model.Subgraphs[0].Operators[0]}
				})
			})
		}
		_ = archive.Close()
	}
}

type recurrentModel struct {
	*schema.Model
	graph *schema.Subgraph
	op    *schema.Operator
}

func (m recurrentModel) getInput(input int) *schema.Tensor {
	return m.graph.Tensors[m.op.Inputs[input]]
}

// operandCorruptions each corrupt an operand, or report that they do not apply to it.
var operandCorruptions = map[string]func(t *schema.Tensor) bool{
	"longer": func(t *schema.Tensor) bool {
		t.Shape = append(slices.Clone(t.Shape[:len(t.Shape)-1]), t.Shape[len(t.Shape)-1]+1)
		return true
	},
	"empty":         func(t *schema.Tensor) bool { t.Shape = make(schema.Shape, len(t.Shape)); return true },
	"scalar":        func(t *schema.Tensor) bool { t.Shape = schema.Shape{}; return !t.Variable },
	"one more axis": func(t *schema.Tensor) bool { t.Shape = append(schema.Shape{1}, t.Shape...); return !t.Variable },
	"other type":    func(t *schema.Tensor) bool { t.Type, t.Quantization = schema.Uint32, nil; return true },
	"no scale":      func(t *schema.Tensor) bool { t.Quantization = nil; return t.Type.Size() <= 2 },
	"no variable":   func(t *schema.Tensor) bool { t.Variable = !t.Variable; return !t.Variable },
}

func TestRecurrentOperandsAreChecked(t *testing.T) {
	forEachRecurrentModel(t, func(t *testing.T, parseModel func() recurrentModel) {
		for input, tensor := range parseModel().op.Inputs {
			for name, corrupt := range operandCorruptions {
				m := parseModel()
				if tensor == schema.Absent || !corrupt(m.getInput(input)) {
					continue
				}
				// As in TFLite, the basic kernel assumes the scales of its input and its states.
				if options, ok := m.op.Options.(*schema.LSTMOptions); ok && options.KernelType == schema.LSTMBasic && name == "no scale" && m.getInput(input).Data == nil {
					continue
				}
				if operand := m.getInput(input); operand.Data != nil {
					operand.Data = make([]byte, operand.Type.Bytes(operand.Shape.Elements()))
				}
				if _, err := interp.CompileModel(m.Model); err == nil {
					t.Errorf("input %d is accepted with the corruption %q", input, name)
				}
			}
		}
	})
}

func TestRecurrentOperandsMustBePresent(t *testing.T) {
	const svdfBias, projection, projectionBias = 3, 16, 17
	forEachRecurrentModel(t, func(t *testing.T, parseModel func() recurrentModel) {
		for input, tensor := range parseModel().op.Inputs {
			m := parseModel()
			if tensor == schema.Absent || input == projection || input == projectionBias || input == svdfBias && m.op.Code == schema.OpSVDF {
				continue
			}
			m.op.Inputs[input] = schema.Absent
			if _, err := interp.CompileModel(m.Model); err == nil {
				t.Errorf("input %d is accepted when omitted", input)
			}
		}
	})
}

func TestIncompletePeepholeWeightsAreRejected(t *testing.T) {
	const inputPeephole, forgetPeephole, inputBias = 9, 10, 12
	forEachRecurrentModel(t, func(t *testing.T, parseModel func() recurrentModel) {
		m := parseModel()
		if in := m.op.Inputs; len(in) > inputBias && in[inputBias] != schema.Absent && in[forgetPeephole] == schema.Absent {
			in[inputPeephole] = in[inputBias]
			if _, err := interp.CompileModel(m.Model); err == nil || !strings.Contains(err.Error(), "peephole") {
				t.Errorf("unexpected error %v", err)
			}
		}
	})
}

func TestRecurrentOptionsAreChecked(t *testing.T) {
	forEachRecurrentModel(t, func(t *testing.T, parseModel func() recurrentModel) {
		m, expected := parseModel(), schema.ActivationSignBit.String()
		switch o := m.op.Options.(type) {
		case *schema.UnidirectionalSequenceLSTMOptions:
			o.Activation = schema.ActivationSignBit
		case *schema.SequenceRNNOptions:
			o.Activation = schema.ActivationSignBit
		case *schema.RNNOptions:
			o.Activation = schema.ActivationSignBit
		case *schema.LSTMOptions:
			o.CellClip, expected = -1, "negative"
		case *schema.SVDFOptions:
			o.Rank, expected = 0, "rank 0"
		}
		if _, err := interp.CompileModel(m.Model); err == nil || !strings.Contains(err.Error(), expected) {
			t.Errorf("error is %v, expected one with %q", err, expected)
		}
	})
}

// invokeOnPattern returns the output for an input whose bytes are all 0x3f.
func invokeOnPattern(t *testing.T, it *interp.Interpreter) []byte {
	for i := range it.Input(0).Bytes() {
		it.Input(0).Bytes()[i] = 0x3f
	}
	if err := it.Invoke(context.Background()); err != nil {
		t.Fatal(err)
	}
	return slices.Clone(it.Output(0).Bytes())
}

func TestRecurrentWeightsMayBeInputs(t *testing.T) {
	forEachRecurrentModel(t, func(t *testing.T, parseModel func() recurrentModel) {
		expected := invokeOnPattern(t, newTestInterpreter(t, parseModel().Model))
		m := parseModel()
		weights := m.getInput(2).Data
		m.getInput(2).Data, m.graph.Inputs = nil, append(m.graph.Inputs, m.op.Inputs[2])
		it := newTestInterpreter(t, m.Model)
		invokeOnPattern(t, it)
		it.Reset()
		copy(it.Input(it.NumInputs()-1).Bytes(), weights)
		if actual := invokeOnPattern(t, it); !slices.Equal(actual, expected) {
			t.Errorf("output is %v, expected %v", actual, expected)
		}
	})
}

// countdownContext is a context that is canceled after remainingCalls calls of Err.
type countdownContext struct {
	context.Context
	remainingCalls int
}

func (c *countdownContext) Err() error {
	c.remainingCalls--
	if c.remainingCalls < 0 {
		return context.Canceled
	}
	return nil
}

func TestCancelingLongSequencePreservesState(t *testing.T) {
	forEachRecurrentModel(t, func(t *testing.T, parseModel func() recurrentModel) {
		var timeMajor bool
		m := parseModel()
		switch o := m.op.Options.(type) {
		case *schema.UnidirectionalSequenceLSTMOptions:
			timeMajor = o.TimeMajor
		case *schema.SequenceRNNOptions:
			timeMajor = o.TimeMajor
		default:
			return
		}
		m.getInput(0).Shape[map[bool]int{true: 0, false: 1}[timeMajor]] = 5000
		expected, it := invokeOnPattern(t, newTestInterpreter(t, m.Model)), newTestInterpreter(t, m.Model)
		if err := it.Invoke(&countdownContext{t.Context(), 50}); !errors.Is(err, context.Canceled) {
			t.Fatalf("unexpected error %v", err)
		}
		if !slices.Equal(invokeOnPattern(t, it), expected) {
			t.Error("the canceled invocation changed the state")
		}
	})
}
