package quantize_test

import (
	"bytes"
	"slices"
	"strings"
	"testing"

	"github.com/tflrun/tflrun/interp/quantize"
	"github.com/tflrun/tflrun/pal"
	"github.com/tflrun/tflrun/schema"
)

// newControlDependencies encodes the control edges of a model with one subgraph. operatorIndices holds the source and
// the target of each edge. All values are below 64, so each varint is one byte.
func newControlDependencies(operatorIndices ...byte) schema.Metadata {
	const version, subgraphCount = 1, 1
	data := []byte{version, subgraphCount, byte(len(operatorIndices) / 2)}
	for _, index := range operatorIndices {
		data = append(data, 2*index) // zigzag encoding
	}
	return schema.Metadata{Name: "model_control_dependencies", Data: data}
}

func checkMetadata(t *testing.T, result *quantize.Result, expected schema.Metadata) {
	t.Helper()
	actual := result.Model.Metadata
	if len(actual) != 1 || actual[0].Name != expected.Name || !bytes.Equal(actual[0].Data, expected.Data) {
		t.Errorf("metadata %v, expected %v", actual, expected)
	}
}

func TestControlDependenciesFollowInsertedOperators(t *testing.T) {
	model := buildTwoLayerModel()
	model.Metadata = []schema.Metadata{newControlDependencies(0, 1)}
	result := quantizeAndCheck(t, model, quantize.Options{Recipe: quantize.WeightOnlyInt8}, generateSamples(4))
	checkOperators(t, result, "DEQUANTIZE FULLY_CONNECTED DEQUANTIZE FULLY_CONNECTED")
	checkMetadata(t, result, newControlDependencies(1, 3))
}

func TestControlDependenciesBypassRemovedOperators(t *testing.T) {
	builder := newModelBuilder()
	float16Weights := make([]uint16, width*width)
	for i, x := range generateValues(1, len(float16Weights)) {
		float16Weights[i] = pal.ToFloat16(x)
	}
	shape := schema.Shape{width, width}
	source := builder.addTensor(schema.Tensor{Type: schema.Float16, Shape: shape, Data: schema.BytesOf(float16Weights)})
	firstWeights := builder.addOpWithShape(schema.OpDequantize, shape, source)
	first := builder.addOp(schema.OpFullyConnected, 0, firstWeights)
	secondWeights := builder.addOpWithShape(schema.OpDequantize, shape, source)
	builder.addOp(schema.OpAdd, first, builder.addOp(schema.OpFullyConnected, 0, secondWeights))
	model := builder.Model()
	model.Metadata = []schema.Metadata{newControlDependencies(2, 3, 1, 2, 0, 1, 3, 4)}
	result := quantizeAndCheck(t, model, quantize.Options{Recipe: quantize.DynamicInt8}, generateSamples(4))
	checkOperators(t, result, "FULLY_CONNECTED FULLY_CONNECTED ADD")
	checkMetadata(t, result, newControlDependencies(0, 1, 1, 2))
}

func TestMetadataThatCannotBeRemappedIsRemoved(t *testing.T) {
	const name = "model_control_dependencies"
	for _, entry := range []schema.Metadata{
		{Name: "OfflineMemoryAllocation", Data: make([]byte, 12)},
		newControlDependencies(0, 2),              // operator index out of range
		{Name: name, Data: []byte{1, 1, 1, 1, 2}}, // negative operator index
		{Name: name, Data: []byte{2, 1, 0}},       // unknown version
		{Name: name, Data: []byte{1, 2, 0, 0}},    // wrong subgraph count
		{Name: name, Data: []byte{1, 1, 100, 0}},  // truncated
		{Name: name, Data: []byte{1, 1, 0, 0}},    // trailing byte
	} {
		model := buildTwoLayerModel()
		model.Metadata = []schema.Metadata{entry}
		result := must(tryQuantize(t, model, quantize.Options{Recipe: quantize.WeightOnlyInt8}, nil))
		if len(result.Model.Metadata) > 0 || len(result.Notes) != 1 || !strings.Contains(result.Notes[0], entry.Name) {
			t.Errorf("%v: metadata %v, notes %q", entry, result.Model.Metadata, result.Notes)
		}
	}
}

func TestBlockShapeIsPreserved(t *testing.T) {
	const blockSize = width / 2
	blockShape := schema.Shape{1, blockSize}
	builder := newModelBuilder()
	scales := builder.addTensor(schema.Tensor{
		Type: schema.Float16, Shape: schema.Shape{width, 2}, Data: schema.BytesOf(slices.Repeat([]uint16{pal.ToFloat16(0.25)}, 2*width)),
	})
	blockwise := builder.addTensor(schema.Tensor{
		Type: schema.Int4, Shape: schema.Shape{width, width}, Data: schema.BytesOf(generateValues(1, width*width/8)),
		Quantization: &schema.Quantization{
			Blocks: &schema.BlockwiseQuantization{Scales: scales, ZeroPoints: schema.Absent, Size: blockSize, Shape: blockShape},
		},
	})
	hidden := builder.addOp(schema.OpFullyConnected, 0, builder.addOpWithShape(schema.OpDequantize, schema.Shape{width, width}, blockwise))
	builder.addFullyConnected(hidden, generateValues(2, width*width), generateValues(3, width))
	result := quantizeAndCheck(t, builder.Model(), quantize.Options{Recipe: quantize.DynamicInt8}, generateSamples(4))
	graph := must(schema.Parse(must(result.Model.Marshal()))).Subgraphs[0]
	actual := graph.Tensors[graph.Operators[0].Inputs[0]].Quantization.Blocks
	if !slices.Equal(actual.Shape, blockShape) {
		t.Errorf("block shape %v, expected %v", actual.Shape, blockShape)
	}
}
