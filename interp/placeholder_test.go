package interp_test

import (
	"errors"
	"slices"
	"testing"

	"github.com/tflrun/tflrun/interp"
	"github.com/tflrun/tflrun/schema"
)

// addDynamicInput adds an input with the given shape signature, and stores each -1 as 1 like the converter.
func (g *graphBuilder) addDynamicInput(name string, elementType schema.Type, signature ...int) int {
	index := g.addInput(name, elementType, slices.Clone(signature)...)
	tensor := g.Tensors[index]
	tensor.ShapeSignature = signature
	for axis, size := range signature {
		tensor.Shape[axis] = max(size, 1)
	}
	return index
}

// addWindowSum adds a VALID convolution with one filter, all of whose weights are 1.
func (g *graphBuilder) addWindowSum(input, height, width, channelCount int, activation schema.Activation) int {
	weights, output := g.addTensor("weights", schema.Float32, 1, height, width, channelCount), g.addTensor("sums", schema.Float32)
	g.Tensors[weights].Data = schema.BytesOf(slices.Repeat([]float32{1}, height*width*channelCount))
	options := &schema.Conv2DOptions{Padding: schema.PaddingValid, StrideH: 1, StrideW: 1, DilationH: 1, DilationW: 1, Activation: activation}
	g.addOperator(schema.OpConv2D, options, []int{input, weights}, output)
	return output
}

func TestPlaceholderDimensionsAreNotValidated(t *testing.T) {
	for name, test := range map[string]struct {
		signature, shape schema.Shape
		build            func(g *graphBuilder, input int) int
		expected         []float32
	}{
		"VALID convolution": {
			schema.Shape{-1, -1, -1, 3}, schema.Shape{1, 3, 4, 3},
			func(g *graphBuilder, input int) int { return g.addWindowSum(input, 3, 3, 3, schema.ActivationNone) },
			[]float32{27, 27},
		},
		"window longer than any probe size": {
			schema.Shape{-1, 1, -1, 1}, schema.Shape{1, 1, 5001, 1},
			func(g *graphBuilder, input int) int { return g.addWindowSum(input, 1, 5000, 1, schema.ActivationNone) },
			[]float32{5000, 5000},
		},
		"RESHAPE into frames of a prime length": {
			schema.Shape{1, -1}, schema.Shape{1, 2 * 163},
			func(g *graphBuilder, input int) int {
				frames := g.addTensor("frames", schema.Float32)
				g.addOperator(schema.OpReshape, nil, []int{input, g.addInt32Constant(-1, 1, 163, 1)}, frames)
				return g.addWindowSum(frames, 1, 163, 1, schema.ActivationNone)
			},
			[]float32{163, 163},
		},
	} {
		t.Run(name, func(t *testing.T) {
			g := &graphBuilder{}
			g.setOutputs(test.build(g, g.addDynamicInput("signal", schema.Float32, test.signature...)))
			model, err := interp.Compile(must(buildModel(g).Marshal()))
			if err != nil {
				t.Fatal(err)
			}
			checkError(t, model.CheckInputShapes(), interp.ErrResizeRequired)
			if operators := must(model.Operators()); len(operators) != len(g.Operators) {
				t.Errorf("Operators lists %d operators, expected %d", len(operators), len(g.Operators))
			}
			for _, observer := range []interp.Observer{nil, ignoreObservation} {
				it := must(model.NewObservedInterpreter(observer))
				if actual := it.Input(0).Info().ShapeSignature; !slices.Equal(actual, test.signature) {
					t.Errorf("shape signature is %v, expected %v", actual, test.signature)
				}
				err := it.Invoke(t.Context())
				checkError(t, err, interp.ErrResizeRequired, `input "signal"`, "Resize", "operator 0")
				if errors.Is(err, interp.ErrInvalidModel) {
					t.Errorf("a valid model is reported as invalid: %v", err)
				}
				checkError(t, it.Resize(it.Input(0).Shape()), interp.ErrInvalidModel, "operator 0")
				if err := it.Resize(test.shape); err != nil {
					t.Fatal(err)
				}
				must(it.Input(0).SetFloats(slices.Repeat([]float32{1}, test.shape.Elements())))
				if err := it.Invoke(t.Context()); err != nil {
					t.Fatal(err)
				}
				if actual := must(it.Output(0).Floats(nil)); !slices.Equal(actual, test.expected) || it.Output(0).Info().Dynamic {
					t.Errorf("output %+v is %v, expected a static %v", it.Output(0).Info(), actual, test.expected)
				}
			}
		})
	}
}

func TestPlaceholderInputsCanBeResizedOneAtATime(t *testing.T) {
	g := &graphBuilder{}
	for _, name := range []string{"left", "right"} {
		g.Outputs = append(g.Outputs, g.addInt32Operator(schema.OpReshape, g.addDynamicInput(name, schema.Int32, -1), g.addInt32Constant(-1, 2)))
	}
	it := newTestInterpreter(t, buildModel(g))
	if err := it.Resize(schema.Shape{2}); err != nil {
		t.Fatal(err)
	}
	checkError(t, it.Invoke(t.Context()), interp.ErrResizeRequired, `input "right"`)
	if err := it.Resize(nil, schema.Shape{4}); err != nil {
		t.Fatal(err)
	}
	setInt32s(it.Input(0), 5, 6)
	invokeAndCheck(t, it, 5, 6)
	checkError(t, it.Resize(schema.Shape{1}), interp.ErrInvalidModel, "RESHAPE")
	invokeAndCheck(t, it, 5, 6)
}

func TestErrorsAtEverySizeAreReportedByCompile(t *testing.T) {
	for name, test := range map[string]struct {
		build func(g *graphBuilder) int
		kind  error
		text  string
	}{
		"wrong channel count after a failing placeholder": {func(g *graphBuilder) int {
			sums := g.addWindowSum(g.addDynamicInput("x", schema.Float32, -1, -1, -1, 3), 3, 3, 3, schema.ActivationNone)
			return g.addWindowSum(sums, 1, 1, 5, schema.ActivationNone)
		}, interp.ErrInvalidModel, "operator 1 (CONV_2D)"},
		"unsupported activation after a failing placeholder": {func(g *graphBuilder) int {
			sums := g.addWindowSum(g.addDynamicInput("x", schema.Float32, -1, -1, -1, 3), 3, 3, 3, schema.ActivationNone)
			return g.addWindowSum(sums, 1, 1, 1, schema.ActivationSignBit)
		}, interp.ErrUnsupported, "operator 1 (CONV_2D)"},
		"broadcast of a static axis": {func(g *graphBuilder) int {
			return g.addInt32Operator(schema.OpAdd, g.addDynamicInput("x", schema.Int32, -1, 2), g.addInt32Constant(1, 2, 3))
		}, interp.ErrInvalidModel, "operator 0 (ADD)"},
		"operands that do not depend on the input": {func(g *graphBuilder) int {
			g.addDynamicInput("x", schema.Int32, -1)
			return g.addInt32Operator(schema.OpReshape, g.addInt32Constant(1, 2, 3), g.addInt32Constant(2))
		}, interp.ErrInvalidModel, "operator 0 (RESHAPE)"},
	} {
		t.Run(name, func(t *testing.T) {
			g := &graphBuilder{}
			checkError(t, getCompileError(buildModel(g.setOutputs(test.build(g)))), test.kind, test.text)
		})
	}
}
