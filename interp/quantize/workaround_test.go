package quantize_test

import (
	"slices"
	"testing"

	"github.com/tflrun/tflrun/interp/quantize"
	"github.com/tflrun/tflrun/schema"
)

// These tests cover the workarounds for configurations that LiteRT computes incorrectly.

func TestBatchMatMulWorkarounds(t *testing.T) {
	builder := newModelBuilder()
	builder.addOpWithShape(schema.OpBatchMatMul, schema.Shape{2, 1, 4}, 0, builder.addConstant(generateValues(1, 2*width*4), 2, width, 4))
	checkOperators(t, quantizeAndCheck(t, builder.Model(), quantize.Options{Recipe: quantize.DynamicInt8}, generateSamples(4)), "DEQUANTIZE BATCH_MATMUL")
	q := quantizeAndCheck(t, builder.Model(), staticInt8Options, generateSamples(4)).Model.Subgraphs[0].Tensors[1].Quantization
	if len(q.Scales) != 1 {
		t.Errorf("integer BATCH_MATMUL has %d weight scales", len(q.Scales))
	}
}

func TestDivisionNearZeroStaysFloat(t *testing.T) {
	builder := newModelBuilder()
	builder.addOp(schema.OpDiv, 0, builder.addConstant([]float32{2}, 1))
	checkLayer(t, quantizeAndCheck(t, builder.Model(), staticInt8Options, generateSamples(4)).Layers[0], quantize.Float, "round to zero")
	checkLayer(t, quantizeAndCheck(t, builder.Model(), staticInt8Options, [][]float32{slices.Repeat([]float32{1, 3}, width/2)}).Layers[0], quantize.Static, "")
}

func TestOddLengthInt4RowsUseDequantize(t *testing.T) {
	for length, expected := range map[int]string{3: "DEQUANTIZE EMBEDDING_LOOKUP", 4: "EMBEDDING_LOOKUP"} {
		builder := newModelBuilder()
		row := builder.addTensor(schema.Tensor{Type: schema.Int32, Shape: schema.Shape{1}, Data: schema.BytesOf([]int32{1})})
		builder.addOpWithShape(schema.OpEmbeddingLookup, schema.Shape{1, length}, row, builder.addConstant(generateValues(1, 2*length), 2, length))
		checkOperators(t, quantizeAndCheck(t, builder.Model(), quantize.Options{Recipe: quantize.DynamicInt4}, generateSamples(1)), expected)
	}
}

func TestDynamicDepthwiseRepeatsPerTensorScale(t *testing.T) {
	scales := collectWeights(must(schema.Parse(quantizeDigits(t, quantize.Options{Recipe: quantize.DynamicInt8, PerTensor: true}))))[1].scales
	if len(scales) < 2 || slices.Min(scales) != slices.Max(scales) {
		t.Errorf("scales %v", scales)
	}
}

func TestBatchMatMulWithDynamicBatchAxisUsesDequantize(t *testing.T) {
	for expected, signature := range map[string]schema.Shape{"BATCH_MATMUL": nil, "DEQUANTIZE BATCH_MATMUL": {-1, 2, 1, width / 2}} {
		builder := newModelBuilder()
		builder.Tensors[0].Shape = schema.Shape{1, 2, 1, width / 2}
		builder.Tensors[0].ShapeSignature = signature
		builder.addOpWithShape(schema.OpBatchMatMul, schema.Shape{1, 2, 1, 4}, 0, builder.addConstant(generateValues(1, 2*width), width/2, 4))
		checkOperators(t, quantizeAndCheck(t, builder.Model(), quantize.Options{Recipe: quantize.DynamicInt8}, generateSamples(4)), expected)
	}
}
