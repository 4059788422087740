package quantize_test

import (
	"bytes"
	"math/rand/v2"
	"strconv"
	"strings"
	"testing"

	"github.com/tflrun/tflrun/internal/testfiles"
	"github.com/tflrun/tflrun/interp"
	"github.com/tflrun/tflrun/interp/quantize"
	"github.com/tflrun/tflrun/schema"
)

const width = 32

// modelBuilder builds a graph whose input is a row of width values, and whose tensors are named after their indices.
type modelBuilder struct{ testfiles.GraphBuilder }

func newModelBuilder() *modelBuilder {
	builder := &modelBuilder{}
	builder.Inputs = []int{builder.AddTensor(schema.Tensor{Name: "x", Shape: schema.Shape{1, width}})}
	return builder
}

func (builder *modelBuilder) withIndexName(t schema.Tensor) schema.Tensor {
	t.Name = "t" + strconv.Itoa(len(builder.Tensors))
	return t
}

func (builder *modelBuilder) addTensor(t schema.Tensor) int {
	return builder.AddTensor(builder.withIndexName(t))
}

func (builder *modelBuilder) addConstant(values []float32, shape ...int) int {
	return builder.addTensor(schema.Tensor{Shape: shape, Data: schema.BytesOf(values)})
}

func (builder *modelBuilder) addOpWithShape(code schema.OpCode, shape schema.Shape, inputs ...int) int {
	return builder.AddOperator(code, nil, builder.withIndexName(schema.Tensor{Shape: shape}), inputs...)
}

func (builder *modelBuilder) addOp(code schema.OpCode, inputs ...int) int {
	return builder.addOpWithShape(code, schema.Shape{1, width}, inputs...)
}

func (builder *modelBuilder) addFullyConnected(input int, weights, bias []float32) int {
	return builder.addOp(schema.OpFullyConnected, input, builder.addConstant(weights, width, width), builder.addConstant(bias, width))
}

// generateValues returns seeded values in [-1, 1).
func generateValues(seed, count int) []float32 {
	random, values := rand.New(rand.NewPCG(uint64(seed), 0)), make([]float32, count)
	for i := range values {
		values[i] = 2*random.Float32() - 1
	}
	return values
}

func generateSamples(count int) (samples [][]float32) {
	for index := range count {
		samples = append(samples, generateValues(100+index, width))
	}
	return samples
}

func newCalibrationData(model *schema.Model, samples [][]float32, options ...interp.Option) quantize.Data {
	return quantize.FromFunc(must(interp.CompileModel(model, options...)), len(samples), func(index int, it *interp.Interpreter) error {
		_, err := it.Input(0).SetFloats(samples[index])
		return err
	})
}

func tryQuantize(t *testing.T, model *schema.Model, options quantize.Options, samples [][]float32) (*quantize.Result, error) {
	t.Helper()
	if options.NeedsCalibration() && samples != nil {
		options.Calibration = []quantize.Data{newCalibrationData(model, samples)}
	}
	return quantize.Quantize(t.Context(), model, options)
}

func runModel(t *testing.T, model *schema.Model, samples [][]float32, options ...interp.Option) (all []float32) {
	t.Helper()
	it := must(must(interp.Compile(must(model.Marshal()), options...)).NewInterpreter())
	for _, sample := range samples {
		must(it.Input(0).SetFloats(sample))
		if err := it.Invoke(t.Context()); err != nil {
			t.Fatal(err)
		}
		all = append(all, must(it.Output(0).Floats(nil))...)
	}
	return all
}

// quantizeAndCheck quantizes a model, and checks the SQNR of the result and that the float model is unchanged.
func quantizeAndCheck(t *testing.T, model *schema.Model, options quantize.Options, samples [][]float32) *quantize.Result {
	t.Helper()
	before := must(model.Marshal())
	result := must(tryQuantize(t, model, options, samples))
	if !bytes.Equal(before, must(model.Marshal())) {
		t.Error("the float model changed")
	}
	// One quantization to 8 bits gives an SQNR of about 48 dB, one to 4 bits about 23 dB, and one to 2 bits 9 dB.
	minSQNR := 30.0
	if strings.Contains(string(options.Recipe), "wi4") {
		minSQNR = 15
	} else if strings.Contains(string(options.Recipe), "wi2") {
		minSQNR = 3
	}
	actual := computeSQNR(runModel(t, model, samples), runModel(t, result.Model, samples))
	if !(actual > minSQNR) {
		t.Errorf("%s: SQNR %.1f dB", options.Recipe, actual)
	}
	return result
}

func checkOperators(t *testing.T, result *quantize.Result, expected string) {
	t.Helper()
	var names []string
	for _, op := range result.Model.Subgraphs[0].Operators {
		names = append(names, op.Name())
	}
	actual := strings.Join(names, " ")
	if actual != expected {
		t.Errorf("operators %s, expected %s", actual, expected)
	}
}

func checkLayer(t *testing.T, layer quantize.Layer, form quantize.Form, note string) {
	t.Helper()
	if layer.Form != form || !strings.Contains(layer.Note, note) {
		t.Errorf("got %+v, expected %s with the note %q", layer, form, note)
	}
}

var (
	staticInt8Options  = quantize.Options{Recipe: quantize.StaticInt8}
	staticInt16Options = quantize.Options{Recipe: quantize.StaticInt16}
)

func buildTwoLayerModel() *schema.Model {
	builder := newModelBuilder()
	builder.addFullyConnected(builder.addFullyConnected(0, generateValues(1, width*width), generateValues(2, width)), generateValues(3, width*width), generateValues(4, width))
	return builder.Model()
}
