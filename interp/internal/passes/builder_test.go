package passes

import (
	"bytes"
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"

	"github.com/tflrun/tflrun/internal/testfiles"
	"github.com/tflrun/tflrun/interp/internal/graph"
	"github.com/tflrun/tflrun/ops"
	"github.com/tflrun/tflrun/pal"
	"github.com/tflrun/tflrun/pal/simd"
	"github.com/tflrun/tflrun/schema"
)

// modelBuilder builds a graph whose activations all have one element type. Output shapes are left to shape inference.
type modelBuilder struct {
	testfiles.GraphBuilder
	elementType schema.Type
	random      *rand.Rand
}

func newModelBuilder(elementType schema.Type) *modelBuilder {
	return &modelBuilder{elementType: elementType, random: rand.New(rand.NewPCG(1, 2))}
}

func (b *modelBuilder) newTensor(shape ...int) schema.Tensor {
	t := schema.Tensor{Type: b.elementType, Shape: shape}
	switch b.elementType {
	case schema.Int8:
		t.Quantization = testfiles.NewQuantization(0.05, 3)
	case schema.Int16:
		t.Quantization = testfiles.NewQuantization(0.0002, 0)
	}
	return t
}

func (b *modelBuilder) addInput(shape ...int) int {
	index := b.AddTensor(b.newTensor(shape...))
	b.Inputs = append(b.Inputs, index)
	return index
}

func (b *modelBuilder) addRandomConstant(shape ...int) int {
	t := b.newTensor(shape...)
	if t.Quantization != nil {
		t.Quantization = testfiles.NewQuantization(0.001, 0)
	}
	t.Data = make([]byte, t.Type.Bytes(t.Shape.Elements()))
	fillRandom(t.Data, t.Type, b.random)
	return b.AddTensor(t)
}

func (b *modelBuilder) addInt32Constant(shape schema.Shape, values ...int32) int {
	return b.AddTensor(schema.Tensor{Type: schema.Int32, Shape: shape, Data: schema.BytesOf(values)})
}

// addOperator adds an operator with the default options.
func (b *modelBuilder) addOperator(code schema.OpCode, inputs ...int) int {
	output := b.newTensor()
	if code == schema.OpLogistic && output.Quantization != nil {
		output.Quantization = testfiles.NewQuantization(1.0/256, -128)
	}
	return b.AddOperator(code, nil, output, inputs...)
}

// addConvolution adds a CONV_2D with SAME padding, and as many output channels as input channels.
func (b *modelBuilder) addConvolution(input, kernelSize, channelCount int) int {
	options := &schema.Conv2DOptions{StrideH: 1, StrideW: 1, DilationH: 1, DilationW: 1}
	return b.AddOperator(schema.OpConv2D, options, b.newTensor(), input, b.addRandomConstant(channelCount, kernelSize, kernelSize, channelCount))
}

func fillRandom(data []byte, elementType schema.Type, random *rand.Rand) {
	if elementType == schema.Float32 {
		values := schema.View[float32](data)
		for i := range values {
			values[i] = float32(random.NormFloat64())
		}
		return
	}
	for i := range data {
		data[i] = byte(random.Uint32())
	}
}

// runResult is a compiled program and its outputs for seeded random inputs.
type runResult struct {
	program *graph.Program
	outputs [][]byte
}

func compileAndRun(t *testing.T, model *schema.Model, isa *simd.ISA, optimize func(*graph.Graph)) runResult {
	t.Helper()
	return runWithConfig(t, model, graph.Config{Operators: ops.All(), Optimize: optimize, Numerics: pal.Profiles()[0], ISA: isa, ThreadCount: 1})
}

func runWithConfig(t *testing.T, model *schema.Model, config graph.Config) runResult {
	t.Helper()
	module := graph.NewModule(model, config)
	var shapes []schema.Shape
	for _, index := range model.Subgraphs[0].Inputs {
		shapes = append(shapes, model.Subgraphs[0].Tensors[index].Shape)
	}
	program, err := module.Compile(0, shapes, false)
	if err != nil {
		t.Fatal(err)
	}
	instance, err := graph.NewExecutor(module, config.ThreadCount).NewInstance(program, nil)
	if err != nil {
		t.Fatal(err)
	}
	random := rand.New(rand.NewPCG(3, 4))
	for _, v := range program.Inputs {
		fillRandom(instance.Array(v).Data, v.Type, random)
	}
	if err := instance.Invoke(t.Context(), graph.Instrumentation{}); err != nil {
		t.Fatal(err)
	}
	result := runResult{program: program}
	for _, v := range program.Outputs {
		result.outputs = append(result.outputs, instance.Array(v).Data)
	}
	return result
}

// formatSchedule lists the operators of the program. "+N" follows a chain with N producers, and "(packed)" an operator whose
// output is not dense.
func (r runResult) formatSchedule() string {
	var names []string
	for _, n := range r.program.Nodes {
		name := n.Op.Name()
		if n.ChainedProducer != nil {
			name += fmt.Sprintf("+%d", n.ChainLength()-1)
		}
		if n.Outputs[0].StorageBytes != n.Outputs[0].Bytes() {
			name += "(packed)"
		}
		names = append(names, name)
	}
	return strings.Join(names, " ")
}

func (r runResult) checkSchedule(t *testing.T, expected string) {
	t.Helper()
	if actual := r.formatSchedule(); actual != expected {
		t.Errorf("schedule is %q, expected %q", actual, expected)
	}
}

func (r runResult) checkSameOutputs(t *testing.T, unoptimized runResult) {
	t.Helper()
	for position, expected := range unoptimized.outputs {
		if !bytes.Equal(r.outputs[position], expected) {
			t.Errorf("output %d differs from that of the unoptimized graph", position)
		}
	}
}

func skipOptimization(*graph.Graph) {}
