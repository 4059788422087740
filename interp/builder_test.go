package interp_test

import (
	"errors"
	"slices"
	"strings"
	"testing"

	"github.com/tflrun/tflrun/interp"
	"github.com/tflrun/tflrun/ops"
	"github.com/tflrun/tflrun/schema"
)

// graphBuilder builds a subgraph for a test.
type graphBuilder struct{ schema.Subgraph }

func (g *graphBuilder) addTensor(name string, t schema.Type, shape ...int) int {
	g.Tensors = append(g.Tensors, &schema.Tensor{Name: name, Type: t, Shape: shape})
	return len(g.Tensors) - 1
}

func (g *graphBuilder) addInput(name string, t schema.Type, shape ...int) int {
	g.Inputs = append(g.Inputs, g.addTensor(name, t, shape...))
	return len(g.Tensors) - 1
}

// addInt32Constant adds a constant vector.
func (g *graphBuilder) addInt32Constant(values ...int32) int {
	index := g.addTensor("constant", schema.Int32, len(values))
	g.Tensors[index].Data = schema.BytesOf(values)
	return index
}

func (g *graphBuilder) addOperator(code schema.OpCode, options any, inputs []int, outputs ...int) *schema.Operator {
	if options == nil {
		options = code.NewOptions()
	}
	op := &schema.Operator{Code: code, Options: options, Inputs: inputs, Outputs: outputs}
	g.Operators = append(g.Operators, op)
	return op
}

// addInt32Operator adds an operator with one int32 output, whose shape is left for the interpreter to infer.
func (g *graphBuilder) addInt32Operator(code schema.OpCode, inputs ...int) int {
	out := g.addTensor(strings.ToLower(code.String()), schema.Int32)
	g.addOperator(code, nil, inputs, out)
	return out
}

func (g *graphBuilder) addCustomOperator(name string, inputs ...int) int {
	out := g.addTensor(name, schema.Int32)
	g.addOperator(schema.OpCustom, nil, inputs, out).CustomName = name
	return out
}

func (g *graphBuilder) setOutputs(outputs ...int) *graphBuilder {
	g.Outputs = outputs
	return g
}

func buildModel(graphs ...*graphBuilder) *schema.Model {
	model := &schema.Model{}
	for _, g := range graphs {
		model.Subgraphs = append(model.Subgraphs, &g.Subgraph)
	}
	return model
}

// newDoublingGraph returns a graph that adds a vector to itself.
func newDoublingGraph(length int) *graphBuilder {
	g := &graphBuilder{}
	x := g.addInput("x", schema.Int32, length)
	return g.setOutputs(g.addInt32Operator(schema.OpAdd, x, x))
}

// countingOperator is a custom operator that copies its input, and counts the calls of its Prepare, its cache builder and its Eval.
type countingOperator struct{ prepareCount, cacheMissCount, evalCount int }

func (c *countingOperator) asOption() interp.Option {
	return interp.WithOperators(&ops.Operator{
		Code: schema.OpCustom, CustomName: "counter", Inputs: 1, OptionalInputs: 1, Outputs: 1,
		Prepare: func(n *ops.Node) (ops.Eval, error) {
			c.prepareCount++
			ops.Cached(n, "weights", func() int { c.cacheMissCount++; return 0 })
			return func(f *ops.Frame) error {
				c.evalCount++
				copy(f.Out[0], f.In[0])
				return nil
			}, n.SetShape(0, n.Inputs[0].Shape)
		},
	})
}

func newTestInterpreter(t testing.TB, model *schema.Model, options ...interp.Option) *interp.Interpreter {
	t.Helper()
	compiled, err := interp.CompileModel(model, options...)
	if err != nil {
		t.Fatal(err)
	}
	it := must(compiled.NewInterpreter())
	t.Cleanup(it.Close)
	return it
}

func setInt32s(tensor *interp.Tensor, values ...int32) {
	copy(must(interp.Data[int32](tensor)), values)
}

func checkInt32s(t *testing.T, tensor *interp.Tensor, expected ...int32) {
	t.Helper()
	if actual := must(interp.Data[int32](tensor)); !slices.Equal(actual, expected) {
		t.Errorf("tensor %q is %v, expected %v", tensor.Name(), actual, expected)
	}
}

// invokeAndCheck invokes the model, and compares output 0 with expected.
func invokeAndCheck(t *testing.T, it *interp.Interpreter, expected ...int32) {
	t.Helper()
	if err := it.Invoke(t.Context()); err != nil {
		t.Fatal(err)
	}
	checkInt32s(t, it.Output(0), expected...)
}

// checkError checks that err wraps kind, unless that is nil, and that its one-line message contains each of substrings.
func checkError(t *testing.T, err, kind error, substrings ...string) {
	t.Helper()
	if err == nil || kind != nil && !errors.Is(err, kind) || strings.Contains(err.Error(), "\n") {
		t.Fatalf("error is %q, expected one line that wraps %v", err, kind)
	}
	for _, substring := range substrings {
		if !strings.Contains(err.Error(), substring) {
			t.Errorf("error %q does not contain %q", err, substring)
		}
	}
}

func checkInvokeDoesNotAllocate(t *testing.T, it *interp.Interpreter) {
	t.Helper()
	ctx := t.Context()
	if allocationCount := testing.AllocsPerRun(20, func() { _ = it.Invoke(ctx) }); allocationCount != 0 {
		t.Errorf("Invoke allocates %v times", allocationCount)
	}
}

// formatSteps returns the names of the operators that run after optimization, separated by spaces.
func formatSteps(it *interp.Interpreter) string {
	var names []string
	for _, step := range it.Steps() {
		names = append(names, step.Name)
	}
	return strings.Join(names, " ")
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}
