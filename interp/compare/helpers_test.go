package compare_test

import (
	"math"
	"path/filepath"
	"testing"

	"github.com/tflrun/tflrun/internal/testfiles"
	"github.com/tflrun/tflrun/interp"
	"github.com/tflrun/tflrun/interp/compare"
	"github.com/tflrun/tflrun/interp/inputs"
	"github.com/tflrun/tflrun/schema"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func readModel(dir string) *schema.Model {
	return must(interp.ReadModel(filepath.Join(dir, "model.tflite")))
}

// compareWithOptions compiles both models and compares them on inputFiles. reference may be nil.
func compareWithOptions(t *testing.T, candidate, reference *schema.Model, options compare.Options, inputFiles ...string) (*compare.Report, error) {
	t.Helper()
	compiledCandidate := must(interp.CompileModel(candidate))
	var compiledReference *interp.Model
	if reference != nil {
		compiledReference = must(interp.CompileModel(reference))
	}
	set := must(inputs.Open(compiledCandidate, inputFiles, inputs.Options{SplitBatches: true}))
	defer set.Close()
	return compare.Run(t.Context(), compiledCandidate, compiledReference, set, options)
}

// compareModels is compareWithOptions with default options. An error fails the test.
func compareModels(t *testing.T, candidate, reference *schema.Model, inputFiles ...string) *compare.Report {
	t.Helper()
	report, err := compareWithOptions(t, candidate, reference, compare.Options{}, inputFiles...)
	if err != nil {
		t.Fatal(err)
	}
	return report
}

func assertNear(t *testing.T, name string, actual compare.Metric, expected, tolerance float64) {
	t.Helper()
	if !(math.Abs(float64(actual)-expected) <= tolerance) {
		t.Errorf("%s is %v, expected %v", name, actual, expected)
	}
}

func newFloatTensor(length int) schema.Tensor {
	return schema.Tensor{Type: schema.Float32, Shape: schema.Shape{1, length}}
}

func newQuantizedTensor(length int, elementType schema.Type, scale float32, zeroPoint int64) schema.Tensor {
	return schema.Tensor{Type: elementType, Shape: schema.Shape{1, length}, Quantization: testfiles.NewQuantization(scale, zeroPoint)}
}

// newConstantMatrix returns a constant with the type and quantization of template.
func newConstantMatrix[T schema.Element](template schema.Tensor, rowCount int, values ...T) schema.Tensor {
	template.Shape = schema.Shape{rowCount, len(values) / rowCount}
	template.Data = schema.BytesOf(values)
	return template
}

// writeSamples writes values to a .npy file as samples of sampleLength values each, and returns its path.
func writeSamples(t *testing.T, sampleLength int, values ...float32) string {
	return testfiles.WriteNPY(t, "x.npy", schema.Shape{len(values) / sampleLength, sampleLength}, values)
}

// newQuantizeModel returns a model that quantizes its input to int8 with scale 1 and zero point 0.
func newQuantizeModel(length int) *schema.Model {
	var builder testfiles.GraphBuilder
	builder.AddOperator(schema.OpQuantize, nil, newQuantizedTensor(length, schema.Int8, 1, 0), builder.AddTensor(newFloatTensor(length)))
	return builder.Model()
}

// newUint8LinearModel returns a uint8 FULLY_CONNECTED model that computes 2x + 1, with the output range [0, rangeMax].
// Its bias has no quantization parameters: the value 8 has the implied scale 0.125.
func newUint8LinearModel(rangeMax float32) *schema.Model {
	var builder testfiles.GraphBuilder
	input := builder.AddTensor(newQuantizedTensor(1, schema.Uint8, 0.125, 128))
	weights := builder.AddTensor(newConstantMatrix(newQuantizedTensor(0, schema.Uint8, 1, 100), 1, uint8(102)))
	bias := builder.AddTensor(schema.Tensor{Type: schema.Int32, Shape: schema.Shape{1}, Data: schema.BytesOf([]int32{8})})
	builder.AddOperator(schema.OpFullyConnected, nil, newQuantizedTensor(1, schema.Uint8, rangeMax/255, 0), input, weights, bias)
	return builder.Model()
}
