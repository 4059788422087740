package ops_test

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/tflrun/tflrun/internal/testfiles"
	"github.com/tflrun/tflrun/interp"
	"github.com/tflrun/tflrun/schema"
)

// modelCall is a model of one operator. Its inputs all have data, but only those with a name are constants.
type modelCall struct {
	code    schema.OpCode
	options any
	output  schema.Tensor
	inputs  []schema.Tensor
}

type customOptions struct {
	name string
	data []byte
}

func (c modelCall) run(t *testing.T, options ...interp.Option) ([]byte, error) {
	op := &schema.Operator{Code: c.code, Options: c.options, Outputs: []int{0}}
	if custom, ok := c.options.(customOptions); ok {
		op.CustomName, op.CustomOptions, op.Options = custom.name, custom.data, nil
	}
	graph := &schema.Subgraph{Tensors: []*schema.Tensor{&c.output}, Outputs: []int{0}, Operators: []*schema.Operator{op}}
	var inputData [][]byte
	for _, input := range c.inputs {
		if input.Name == "" {
			graph.Inputs = append(graph.Inputs, len(graph.Tensors))
			inputData = append(inputData, input.Data)
			input.Data = nil
		}
		if input.Name != "scales" {
			op.Inputs = append(op.Inputs, len(graph.Tensors))
		}
		graph.Tensors = append(graph.Tensors, &input)
	}
	model, err := interp.CompileModel(&schema.Model{Subgraphs: []*schema.Subgraph{graph}}, options...)
	if err != nil {
		return nil, err
	}
	it, err := model.NewInterpreter()
	if err != nil {
		return nil, err
	}
	defer it.Close()
	for i, data := range inputData {
		copy(it.Input(i).Bytes(), data)
	}
	err = it.Invoke(t.Context())
	return slices.Clone(it.Output(0).Bytes()), err
}

// assertOutput checks the output on every instruction set.
func assertOutput[T schema.Element](t *testing.T, c modelCall, expected []T) {
	t.Helper()
	for i, isa := range interp.ISAs() {
		actual, err := c.run(t, interp.WithISA(isa), interp.WithThreads(1+i%2))
		if err != nil {
			t.Fatal(err)
		}
		if !slices.Equal(schema.View[T](actual), expected) {
			t.Fatalf("on %s: actual %.300s, expected %.300s", isa, fmt.Sprint(schema.View[T](actual)), fmt.Sprint(expected))
		}
	}
}

func generateValues[T int8 | int16 | int32 | int64 | float32](r *rand.Rand, count int, low, high int64) []T {
	values := make([]T, count)
	for i := range values {
		values[i] = T(low + r.Int64N(high-low+1))
	}
	return values
}

// newTensor returns a tensor with the given values. It is quantized unless scale is 0.
func newTensor[T schema.Element](name string, typ schema.Type, scale float32, values []T, shape ...int) schema.Tensor {
	t := schema.Tensor{Name: name, Type: typ, Shape: shape, Data: append([]byte{}, schema.BytesOf(values)...)}
	if scale != 0 {
		t.Quantization = testfiles.NewQuantization(scale, 0)
	}
	return t
}

func newOutputTensor(typ schema.Type, scale float32) schema.Tensor {
	t := newTensor[int8]("result", typ, scale, nil)
	t.Data = nil
	return t
}
