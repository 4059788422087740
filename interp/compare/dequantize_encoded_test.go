package compare_test

import (
	"testing"

	"github.com/tflrun/tflrun/internal/testfiles"
	"github.com/tflrun/tflrun/schema"
)

func TestDequantizedModelDecodesCompressedWeights(t *testing.T) {
	var builder testfiles.GraphBuilder
	input := builder.AddTensor(newQuantizedTensor(2, schema.Int8, 1, 0))
	indices := builder.AddTensor(newConstantMatrix(schema.Tensor{Type: schema.Uint8}, 1, uint8(0b10_000000)))
	// A lookup table with 1-bit indices and the values 2 and 6.
	ancillary := builder.AddTensor(newConstantMatrix[uint8](schema.Tensor{Type: schema.Uint8}, 1, 0, 1, 0, 0, 1, 1, 2, 0, 0, 0, 0, 0, 0, 0, 0, 0, 2, 6))
	weights := builder.AddOperator(schema.OpCustom, nil, newQuantizedTensor(2, schema.Int8, 0.5, 0), indices, ancillary)
	builder.Operators[0].CustomName = "TFLM_DECODE"
	builder.AddOperator(schema.OpFullyConnected, nil, newQuantizedTensor(1, schema.Int8, 4, 0), input, weights)
	// The float result 3*4 + 1*1 = 13 is quantized to 12.
	report := compareModels(t, builder.Model(), nil, writeSamples(t, 2, 4, 1))
	assertNear(t, "the maximum error", report.Outputs[0].MaxError, 1, 1e-6)
}
