//go:build (amd64 || arm64) && !purego

package interp_test

import (
	"fmt"
	"os"
	"path"
	"slices"
	"testing"

	"github.com/tflrun/tflrun/internal/fpenv"
	"github.com/tflrun/tflrun/internal/testfiles/shared"
	"github.com/tflrun/tflrun/interp"
	"github.com/tflrun/tflrun/pal/simd"
	"github.com/tflrun/tflrun/schema"
)

const subnormal = 0x1p-130

// forEachVectorISA runs check on a single-threaded interpreter of each instruction set but the portable one, which cannot
// flush subnormals. Input 0 repeats inputPattern.
func forEachVectorISA(t *testing.T, model *schema.Model, inputPattern []float32, check func(t *testing.T, it *interp.Interpreter)) {
	for _, isa := range interp.ISAs() {
		if isa == simd.Portable().Name {
			continue
		}
		t.Run(isa, func(t *testing.T) {
			it := newTestInterpreter(t, model, interp.WithISA(isa), interp.WithThreads(1))
			input := must(interp.Data[float32](it.Input(0)))
			for i := range input {
				input[i] = inputPattern[i%len(inputPattern)]
			}
			check(t, it)
		})
	}
}

// invokeAndCheckFlags returns output 0, and checks that no arithmetic has used or produced a subnormal. An x86 microkernel
// that flushes also clears the flags, so callers must check the output as well.
func invokeAndCheckFlags(t *testing.T, it *interp.Interpreter, hasSubnormalOperands bool) []float32 {
	t.Helper()
	var err error
	state := fpenv.Observe(func() { err = it.Invoke(t.Context()) })
	if err != nil {
		t.Fatal(err)
	}
	isFlushed := !state.UsedSubnormal && !state.Underflowed
	if simd.IsARM64 { // a flushed result sets the underflow flag there
		isFlushed = state.FlushedSubnormal == hasSubnormalOperands
	}
	if !isFlushed || !state.HasDefaultControl {
		t.Errorf("Invoke leaves the floating-point state %+v", state)
	}
	return must(interp.Data[float32](it.Output(0)))
}

func checkRepeats(t *testing.T, actual []float32, expectedPattern ...float32) {
	t.Helper()
	for i, value := range actual {
		if expected := expectedPattern[i%len(expectedPattern)]; value != expected {
			t.Fatalf("element %d is %g, expected %g", i, value, expected)
		}
	}
}

// buildFloatOperatorModel returns a model of one operator. Each of constantShapes adds an operand filled with constant.
func buildFloatOperatorModel(code schema.OpCode, options any, shape []int, constant float32, constantShapes ...[]int) *schema.Model {
	g := &graphBuilder{}
	inputs := []int{g.addInput("x", schema.Float32, shape...)}
	for _, constantShape := range constantShapes {
		index := g.addTensor("constant", schema.Float32, constantShape...)
		g.Tensors[index].Data = schema.BytesOf(slices.Repeat([]float32{constant}, int(g.Tensors[index].Shape.Elements())))
		inputs = append(inputs, index)
	}
	output := g.addTensor("y", schema.Float32)
	g.addOperator(code, options, inputs, output)
	return buildModel(g.setOutputs(output))
}

func TestSubnormalWeightsEqualZeros(t *testing.T) {
	file := must(os.ReadFile(shared.Path(t, "cases", "models", "subnormal_weights.tflite")))
	zeroed := must(schema.Parse(slices.Clone(file)))
	for _, tensor := range zeroed.Subgraphs[0].Tensors {
		constants := schema.View[float32](tensor.Data)
		for i, value := range constants {
			if max(value, -value) < 0x1p-126 {
				constants[i] = 0
			}
		}
	}
	forEachVectorISA(t, must(schema.Parse(file)), []float32{1, -3, 0.7}, func(t *testing.T, it *interp.Interpreter) {
		reference := newTestInterpreter(t, zeroed, interp.WithISA(path.Base(t.Name())), interp.WithThreads(1))
		copy(reference.Input(0).Bytes(), it.Input(0).Bytes())
		checkRepeats(t, invokeAndCheckFlags(t, it, true), invokeAndCheckFlags(t, reference, false)...)
	})
}

func TestSubnormalMaskedSoftmax(t *testing.T) {
	// The narrow rows are transposed, and use other microkernels than the wide ones.
	for _, width := range []int{4, 64} {
		t.Run(fmt.Sprint(width), func(t *testing.T) {
			model := buildFloatOperatorModel(schema.OpSoftmax, &schema.SoftmaxOptions{Beta: 1}, []int{256, width}, 0)
			forEachVectorISA(t, model, []float32{0, -95, -1e4, -1e9}, func(t *testing.T, it *interp.Interpreter) {
				checkRepeats(t, invokeAndCheckFlags(t, it, false), 4/float32(width), 0, 0, 0)
			})
		})
	}
}

func TestSubnormalInputsAreFlushed(t *testing.T) {
	const large = 0x1p100
	convolution := &schema.Conv2DOptions{StrideH: 1, StrideW: 1, DilationH: 1, DilationW: 1}
	newDepthwise := func(stride int) *schema.DepthwiseConv2DOptions {
		return &schema.DepthwiseConv2DOptions{StrideH: stride, StrideW: stride, DilationH: 1, DilationW: 1, DepthMultiplier: 1}
	}
	image := []int{1, 9, 9, 24}
	for name, model := range map[string]*schema.Model{
		"GEMM":              buildFloatOperatorModel(schema.OpConv2D, convolution, image, large, []int{8, 3, 3, 24}),
		"GEMV":              buildFloatOperatorModel(schema.OpFullyConnected, nil, []int{1, 40}, large, []int{20, 40}),
		"depthwise":         buildFloatOperatorModel(schema.OpDepthwiseConv2D, newDepthwise(1), image, large, []int{1, 3, 3, 24}),
		"strided depthwise": buildFloatOperatorModel(schema.OpDepthwiseConv2D, newDepthwise(2), image, large, []int{1, 3, 3, 24}),
		"MUL":               buildFloatOperatorModel(schema.OpMul, nil, image, large, []int{24}),
		"DIV":               buildFloatOperatorModel(schema.OpDiv, nil, image, 1/large, []int{24}),
		"TANH":              buildFloatOperatorModel(schema.OpTanh, nil, image, 0),
	} {
		t.Run(name, func(t *testing.T) {
			forEachVectorISA(t, model, []float32{subnormal}, func(t *testing.T, it *interp.Interpreter) {
				checkRepeats(t, invokeAndCheckFlags(t, it, true), 0)
			})
		})
	}
}

func TestSubnormalConversionIsExact(t *testing.T) {
	model := buildFloatOperatorModel(schema.OpCast, nil, []int{37}, 0)
	model.Subgraphs[0].Tensors[1].Type = schema.Float64
	forEachVectorISA(t, model, []float32{subnormal}, func(t *testing.T, it *interp.Interpreter) {
		if err := it.Invoke(t.Context()); err != nil {
			t.Fatal(err)
		}
		if actual := must(interp.Data[float64](it.Output(0))); slices.Min(actual) != subnormal || slices.Max(actual) != subnormal {
			t.Errorf("the output is %v, expected %g in each element", actual, subnormal)
		}
	})
}
