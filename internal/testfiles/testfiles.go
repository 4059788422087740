// Package testfiles writes small models and inputs for tests.
package testfiles

import (
	"bytes"
	"os"
	"path/filepath"
	"reflect"
	"testing"

	"github.com/tflrun/tflrun/schema"
	"github.com/tflrun/tflrun/schema/npy"
)

// NewIdentityModel returns a model whose output K is a copy of input K, for any shape.
func NewIdentityModel(inputs ...schema.Tensor) *schema.Model {
	graph := &schema.Subgraph{}
	for _, input := range inputs {
		inputIndex := len(graph.Tensors)
		output := input
		output.Name += "_copy"
		graph.Tensors = append(graph.Tensors, &input, &output)
		graph.Inputs = append(graph.Inputs, inputIndex)
		graph.Outputs = append(graph.Outputs, inputIndex+1)
		op := &schema.Operator{Code: schema.OpConcatenation, Inputs: []int{inputIndex}, Outputs: []int{inputIndex + 1}}
		if len(input.Shape) == 0 {
			op.Code = schema.OpSqueeze
		}
		graph.Operators = append(graph.Operators, op)
	}
	return &schema.Model{Subgraphs: []*schema.Subgraph{graph}}
}

// NewQuantization returns per-tensor quantization parameters.
func NewQuantization(scale float32, zeroPoint int64) *schema.Quantization {
	return &schema.Quantization{Scales: []float32{scale}, ZeroPoints: []int64{zeroPoint}}
}

// WriteFile writes a file, in a temporary directory unless its name is absolute, and returns its path.
func WriteFile(t testing.TB, name string, content []byte) string {
	t.Helper()
	if !filepath.IsAbs(name) {
		name = filepath.Join(t.TempDir(), name)
	}
	if err := os.MkdirAll(filepath.Dir(name), 0o700); err != nil {
		t.Fatal(err)
	}
	if err := os.WriteFile(name, content, 0o600); err != nil {
		t.Fatal(err)
	}
	return name
}

// WriteModel writes a .tflite file like WriteFile.
func WriteModel(t testing.TB, model *schema.Model) string {
	t.Helper()
	content, err := model.Marshal()
	if err != nil {
		t.Fatal(err)
	}
	return WriteFile(t, "model.tflite", content)
}

// EncodeNPY returns the content of a .npy file.
func EncodeNPY[T schema.Element](t testing.TB, shape schema.Shape, values []T) []byte {
	t.Helper()
	array := npy.Array{Shape: shape, Data: schema.BytesOf(values)}
	for array.Type.String() != reflect.TypeFor[T]().Name() {
		array.Type++
	}
	var content bytes.Buffer
	if err := npy.Write(&content, &array); err != nil {
		t.Fatal(err)
	}
	return content.Bytes()
}

// WriteNPY writes a .npy file like WriteFile.
func WriteNPY[T schema.Element](t testing.TB, name string, shape schema.Shape, values []T) string {
	t.Helper()
	return WriteFile(t, name, EncodeNPY(t, shape, values))
}
