package schema

import (
	"bytes"
	"reflect"
	"testing"
	"unsafe"

	"github.com/tflrun/tflrun/schema/internal/flat"
)

// checkRoundTrip writes a parsed model, and checks that the file parses to the same model and is aligned.
func checkRoundTrip(t *testing.T, expected *Model, maxInline int64) []byte {
	t.Helper()
	data, err := expected.marshal(maxInline)
	if err != nil {
		t.Fatal(err)
	}
	actual, err := Parse(data)
	if err != nil {
		t.Fatal(err)
	}
	names, err := expected.EmbeddedFiles()
	if err != nil {
		t.Fatal(err)
	}
	for _, name := range names {
		before, _ := expected.ReadEmbeddedFile(name)
		if after, err := actual.ReadEmbeddedFile(name); err != nil || !bytes.Equal(before, after) {
			t.Errorf("embedded file %s changed: %v", name, err)
		}
	}
	for _, graph := range actual.Subgraphs {
		for _, tensor := range graph.Tensors {
			if len(tensor.Data) == 0 {
				continue
			}
			offset := uintptr(unsafe.Pointer(&tensor.Data[0])) - uintptr(unsafe.Pointer(&data[0]))
			if offset%16 != 0 {
				t.Errorf("%s is at offset %d", tensor.Name, offset)
			}
		}
	}
	actual.Archive = expected.Archive
	if !reflect.DeepEqual(actual, expected) {
		t.Error("the model changed")
	}
	return data
}

func TestMarshalInlineAndByOffset(t *testing.T) {
	for _, maxInline := range []int64{maxInlineBytes, 0} {
		checkRoundTrip(t, mustParse(t, buildModelWithMetadata(t)), maxInline)
	}
}

func TestAllOptionsRoundTrip(t *testing.T) {
	graph := &Subgraph{}
	for code := range OpCode(len(opNames)) {
		op := &Operator{Code: code, Version: 2, Options: code.NewOptions()}
		if op.Options == nil {
			continue
		}
		for _, field := range reflect.ValueOf(op.Options).Elem().Fields() {
			switch field.Kind() {
			case reflect.Bool:
				field.SetBool(code%2 == 0)
			case reflect.String:
				field.SetString("text")
			case reflect.Slice:
				field.Set(reflect.MakeSlice(field.Type(), 3, 3))
			default:
				field.Set(reflect.ValueOf(1).Convert(field.Type()))
			}
		}
		graph.Operators = append(graph.Operators, op)
	}
	graph.Tensors = []*Tensor{}
	checkRoundTrip(t, &Model{Subgraphs: []*Subgraph{graph, {Tensors: []*Tensor{}, Operators: []*Operator{}}}}, maxInlineBytes)
}

func TestMarshalStoresEqualConstantsOnce(t *testing.T) {
	constant := func(fill byte) *Tensor {
		return &Tensor{Type: Uint8, Shape: Shape{4096}, Data: bytes.Repeat([]byte{fill}, 4096)}
	}
	model := &Model{Subgraphs: []*Subgraph{{Tensors: []*Tensor{constant(1), constant(2), constant(1)}}}}
	data, err := model.Marshal()
	estimate := model.EstimateMarshalBytes()
	if estimate < int64(len(data)) || estimate > 4*4096 {
		t.Errorf("estimated %d bytes for a file of %d", estimate, len(data))
	}
	if err != nil || len(data)/4096 != 2 {
		t.Errorf("got %d bytes and %v", len(data), err)
	}
}

func TestMarshalRejectsLossyOutput(t *testing.T) {
	type newer struct {
		Option int `slot:"0"`
	}
	w := buildTestModel()
	w.OperatorCodes[0].Code, w.firstOperator().Options2 = OpStablehloIota, flat.Union{Member: 11, Value: &newer{Option: 1}}
	_, err := mustParse(t, mustEncode(t, w, tfliteIdentifier)).Marshal()
	checkError(t, err, ErrUnsupported, "(STABLEHLO_IOTA): the operator has options")

	_, err = mustParse(t, mustEncode(t, &struct {
		Version   uint32         `slot:"0"`
		Subgraphs []wireSubgraph `slot:"2"`
		Future    int            `slot:"20"`
	}{formatVersion, make([]wireSubgraph, 1), 1}, tfliteIdentifier)).Marshal()
	checkError(t, err, ErrUnsupported, "does not know")

	_, err = (&Model{Subgraphs: []*Subgraph{{Operators: []*Operator{{Code: OpAdd, Options: &MulOptions{}}}}}}).Marshal()
	checkError(t, err, ErrInvalidModel, "MulOptions")
}

// decodeWireModel serializes model and decodes the raw tables, as another runtime would see them.
func decodeWireModel(t *testing.T, model *Model, inlineLimitBytes int64) (*wireModel, *flat.Decoder) {
	t.Helper()
	decoder := flat.NewDecoder(checkRoundTrip(t, model, inlineLimitBytes))
	var w wireModel
	if _, err := decoder.DecodeRoot(&w); err != nil {
		t.Fatal(err)
	}
	return &w, decoder
}

func TestMarshalPreservesBlockEncoding(t *testing.T) {
	for _, expected := range []wireBlockwiseQuantization{{Size: 4}, {Shape: Shape{1, 4}}, {Size: 4, Shape: Shape{1, 4}}} {
		expected.Scales, expected.ZeroPoints = blockScalesTensor, Absent
		source := buildTestModel()
		source.tensor(blockTensor).Quantization.Details.Value = &expected
		written, decoder := decodeWireModel(t, mustParse(t, mustEncode(t, source, tfliteIdentifier)), maxInlineBytes)
		var actual wireBlockwiseQuantization
		if _, err := decoder.DecodeUnion(written.tensor(blockTensor).Quantization.Details, &actual); err != nil || !reflect.DeepEqual(actual, expected) {
			t.Errorf("got %+v, %v; expected %+v", actual, err, expected)
		}
	}
}

func TestMarshalPreservesVariantTypes(t *testing.T) {
	expected := []wireVariantType{{Shape: Shape{2, 3}, Type: Int32, HasRank: true}, {}}
	source := buildTestModel()
	source.Subgraphs[0].Tensors = append(source.Subgraphs[0].Tensors, wireTensor{Type: Variant, VariantTypes: expected})
	written, _ := decodeWireModel(t, mustParse(t, mustEncode(t, source, tfliteIdentifier)), maxInlineBytes)
	actual := written.tensor(blockScalesTensor + 1).VariantTypes
	if !reflect.DeepEqual(actual, expected) {
		t.Errorf("got %+v, expected %+v", actual, expected)
	}
}

func TestMarshalKeepsMetadataInsideFlatbuffer(t *testing.T) {
	written, _ := decodeWireModel(t, mustParse(t, mustEncode(t, buildTestModel(), tfliteIdentifier)), 0)
	buffer := written.Buffers[written.tensor(weightsTensor).Buffer]
	if buffer.Offset <= 1 {
		t.Errorf("the weights are not stored after the flatbuffer: %+v", buffer)
	}
	buffer = written.Buffers[written.Metadata[0].Index]
	if string(buffer.Data) != "1.5.0" {
		t.Errorf("the metadata is not inline: %+v", buffer)
	}
}
