package schema

import (
	"archive/zip"
	"bytes"
	"errors"
	"strings"
	"testing"

	"github.com/tflrun/tflrun/schema/internal/flat"
)

// Tensors of buildTestModel.
const (
	inputTensor = iota
	weightsTensor
	outputTensor
	sparseTensor
	blockTensor
	blockScalesTensor
)

// buildTestModel returns a valid model that uses most of the format, in which each test corrupts one field.
func buildTestModel() *wireModel {
	perTensor := func() *wireQuantization { return &wireQuantization{Scales: []float32{0.5}, ZeroPoints: []int64{-3}} }
	indices := func(values ...uint16) flat.Union {
		return flat.Union{Member: uint16Indices, Value: &wireIndices[uint16]{values}}
	}
	return &wireModel{
		Version:       formatVersion,
		OperatorCodes: []wireOpCode{{DeprecatedCode: 9, Version: 4}, {DeprecatedCode: 32, CustomName: "Mine", Version: 1}},
		Buffers:       []wireBuffer{{}, {Data: []byte{1, 2, 3, 4, 5, 6}}, {Data: make([]byte, 8)}, {Data: []byte("1.5.0")}},
		Metadata:      []wireNamedIndex{{"min_runtime_version", 3}},
		Signatures:    []wireSignature{{Inputs: []wireNamedIndex{{"x", 0}}, Outputs: []wireNamedIndex{{"y", 2}}, Key: "serve"}},
		Subgraphs: []wireSubgraph{{
			Inputs: []int{inputTensor}, Outputs: []int{outputTensor},
			Tensors: []wireTensor{
				{Name: "in", Type: Int8, Shape: Shape{1, 3}, ShapeSignature: Shape{-1, 3}, Quantization: perTensor()},
				{Name: "weights", Type: Int8, Shape: Shape{2, 3}, Buffer: 1, Quantization: &wireQuantization{
					Scales: []float32{1, 2}, ZeroPoints: []int64{0, 0},
				}},
				{Name: "out", Type: Int8, Shape: Shape{1, 2}, Quantization: perTensor()},
				{Name: "sparse", Shape: Shape{2, 4}, Buffer: 2, Sparsity: &wireSparsity{
					TraversalOrder: []int{0, 1},
					Dimensions:     []wireDimension{{Size: 2}, {Compressed: true, Segments: indices(0, 1, 2), Indices: indices(3, 0)}},
				}},
				{Name: "blocks", Type: Int4, Shape: Shape{2, 8}, Buffer: 2, Quantization: &wireQuantization{
					Details: flat.Union{Member: blockwiseMember, Value: &wireBlockwiseQuantization{Scales: blockScalesTensor, ZeroPoints: Absent, Size: 4}},
				}},
				{Name: "scales", Type: Float16, Shape: Shape{2, 2}, Buffer: 2},
			},
			Operators: []wireOperator{
				{Inputs: []int{0, 1, Absent}, Outputs: []int{2}, Options: flat.Union{
					Member: 8, Value: &FullyConnectedOptions{Activation: ActivationRelu6, KeepNumDims: true},
				}},
				{OpCode: 1, Inputs: []int{2}, CustomOptions: []byte{7}},
			},
		}},
	}
}

func (w *wireModel) tensor(index int) *wireTensor { return &w.Subgraphs[0].Tensors[index] }
func (w *wireModel) firstOperator() *wireOperator { return &w.Subgraphs[0].Operators[0] }

func mustEncode(t testing.TB, root any, identifier string) []byte {
	t.Helper()
	data, err := flat.Encode(root, identifier, 0)
	if err != nil {
		t.Fatal(err)
	}
	return data
}

func mustParse(t testing.TB, data []byte) *Model {
	t.Helper()
	model, err := Parse(data)
	if err != nil {
		t.Fatal(err)
	}
	return model
}

func checkError(t *testing.T, err, kind error, text string) {
	t.Helper()
	if !errors.Is(err, kind) || !strings.Contains(err.Error(), text) {
		t.Errorf("got %v, expected %q of kind %v", err, text, kind)
	}
}

func appendZip(t testing.TB, data []byte, name string, content []byte) []byte {
	t.Helper()
	out := bytes.NewBuffer(bytes.Clone(data))
	archive := zip.NewWriter(out)
	archive.SetOffset(int64(len(data)))
	file, err := archive.Create(name)
	if err == nil {
		_, err = file.Write(content)
	}
	if err := errors.Join(err, archive.SetComment("a comment"), archive.Close()); err != nil {
		t.Fatal(err)
	}
	return out.Bytes()
}
