package interp_test

import (
	"bytes"
	"errors"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/tflrun/tflrun/internal/testfiles"
	"github.com/tflrun/tflrun/interp"
	"github.com/tflrun/tflrun/schema"
)

// networkGenerator generates a random int8 graph from the operators that the optimizer fuses.
type networkGenerator struct {
	graphBuilder
	*rand.Rand
	featureMaps []int
}

func (g *networkGenerator) addFeatureMap(shape schema.Shape, q *schema.Quantization) int {
	if q == nil {
		q = testfiles.NewQuantization(0.02*float32(1+g.IntN(3)), int64(g.IntN(3)-1)*100)
	}
	index := g.addTensor("feature map", schema.Int8, shape...)
	g.Tensors[index].Quantization = q
	g.featureMaps = append(g.featureMaps, index)
	return index
}

func (g *networkGenerator) addWeights(shape ...int) int {
	index := g.addTensor("weights", schema.Int8, shape...)
	t := g.Tensors[index]
	t.Quantization = testfiles.NewQuantization(0.002, 0)
	t.Data = make([]byte, t.Shape.Elements())
	for i := range t.Data {
		t.Data[i] = byte(g.Int())
	}
	return index
}

// addPadding adds a PAD of x, in half of the cases between a random TRANSPOSE and its inverse.
func (g *networkGenerator) addPadding(x int) {
	addTranspose := func(x int, order []int) int {
		var shape schema.Shape
		var axes []int32
		for _, axis := range order {
			shape = append(shape, g.Tensors[x].Shape[axis])
			axes = append(axes, int32(axis))
		}
		y := g.addFeatureMap(shape, g.Tensors[x].Quantization)
		g.addOperator(schema.OpTranspose, nil, []int{x, g.addInt32Constant(axes...)}, y)
		return y
	}
	padding := [4][2]int32{1: {g.Int32N(3), 1}, 2: {0, g.Int32N(3)}, 3: {0, g.Int32N(8) / 7}}
	permutation, inverse := []int{0, 1, 2, 3}, make([]int, 4)
	keptCount := len(g.featureMaps)
	isTransposed := g.IntN(2) == 0
	if isTransposed {
		permutation = g.Perm(4)
		x = addTranspose(x, permutation)
	}
	var amounts []int32
	shape := slices.Clone(g.Tensors[x].Shape)
	for i, axis := range permutation {
		amounts = append(amounts, padding[axis][:]...)
		inverse[axis] = i
		shape[i] += int(padding[axis][0] + padding[axis][1])
	}
	paddings, padded := g.addInt32Constant(amounts...), g.addFeatureMap(shape, g.Tensors[x].Quantization)
	g.Tensors[paddings].Shape = schema.Shape{4, 2}
	g.addOperator(schema.OpPad, nil, []int{x, paddings}, padded)
	if isTransposed {
		padded = addTranspose(padded, inverse)
	}
	g.featureMaps = append(g.featureMaps[:keptCount], padded)
}

func (g *networkGenerator) addRandomLayer() {
	// The input is usually the most recent tensor, so that chains form, but sometimes one that already has a consumer.
	x := g.featureMaps[max(len(g.featureMaps)-1-g.IntN(5)/4*g.IntN(3), 0)]
	in := g.Tensors[x]
	batch, height, width, channels := in.Shape[0], in.Shape[1], in.Shape[2], in.Shape[3]
	stride, kernelSize := 1+g.IntN(4)/3, 1+2*g.IntN(3)
	strided := schema.Shape{batch, (height + stride - 1) / stride, (width + stride - 1) / stride, channels}
	switch g.IntN(9) {
	case 0, 1:
		strided[3] = 1 + g.IntN(40)
		options := &schema.Conv2DOptions{StrideH: stride, StrideW: stride, DilationH: 1, DilationW: 1}
		g.addOperator(schema.OpConv2D, options, []int{x, g.addWeights(strided[3], kernelSize, kernelSize, channels)}, g.addFeatureMap(strided, nil))
	case 2:
		options := &schema.DepthwiseConv2DOptions{StrideH: stride, StrideW: stride, DilationH: 1, DilationW: 1}
		g.addOperator(schema.OpDepthwiseConv2D, options, []int{x, g.addWeights(1, kernelSize, kernelSize, channels)}, g.addFeatureMap(strided, nil))
	case 3:
		g.addPadding(x)
	case 4:
		g.addOperator(schema.OpQuantize, nil, []int{x}, g.addFeatureMap(in.Shape, in.Quantization)) // the identity, which becomes a view
	case 5:
		g.addOperator([]schema.OpCode{schema.OpQuantize, schema.OpHardSwish, schema.OpRelu}[g.IntN(3)], nil, []int{x}, g.addFeatureMap(in.Shape, nil))
	case 6:
		options := &schema.Pool2DOptions{StrideH: stride, StrideW: stride, FilterH: 1 + g.IntN(4), FilterW: 1 + g.IntN(4)}
		g.addOperator([]schema.OpCode{schema.OpMaxPool2D, schema.OpAveragePool2D}[g.IntN(2)], options, []int{x}, g.addFeatureMap(strided, in.Quantization))
	default:
		logistic := g.addFeatureMap(in.Shape, testfiles.NewQuantization(1.0/256, -128))
		g.addOperator(schema.OpLogistic, nil, []int{x}, logistic)
		operands := [][]int{{x, logistic}, {logistic, x}, {logistic, logistic}}[g.IntN(3)]
		g.addOperator([]schema.OpCode{schema.OpMul, schema.OpSub}[g.IntN(2)], nil, operands, g.addFeatureMap(in.Shape, nil))
	}
}

// convertToFloat32 converts the graph to float32, whose results reveal a change in the order of accumulation.
func (g *networkGenerator) convertToFloat32() {
	for _, t := range g.Tensors {
		if t.Type != schema.Int8 {
			continue
		}
		t.Type = schema.Float32
		t.Quantization = nil
		if t.Data != nil {
			t.Data = g.generateFloats(len(t.Data), 0.1)
		}
	}
	for _, op := range g.Operators {
		if op.Code == schema.OpQuantize {
			op.Code = schema.OpRelu6
		}
	}
}

func (g *networkGenerator) generateFloats(count int, deviation float64) []byte {
	values := make([]float32, count)
	for i := range values {
		values[i] = float32(deviation * g.NormFloat64())
	}
	return schema.BytesOf(values)
}

// An observed interpreter runs each operator unfused, which the golden cases verify, so it is the oracle for fusions.
func TestFusionsPreserveResults(t *testing.T) {
	operatorCount, stepCount := 0, 0
	for seed := range uint64(450) {
		g := &networkGenerator{Rand: rand.New(rand.NewPCG(seed, 1))}
		maxSide := []int{12, 2, 12, 60}[seed/7%4] // large feature maps have several row tiles, which allow chains and overlaps
		g.Inputs = []int{g.addFeatureMap(schema.Shape{1 + g.IntN(4)/3, 1 + g.IntN(2*maxSide), 1 + g.IntN(maxSide), 1 + g.IntN(20)}, nil)}
		for range 8 {
			g.addRandomLayer()
		}
		g.setOutputs(g.featureMaps[len(g.featureMaps)-1], g.featureMaps[1+g.IntN(len(g.featureMaps)-1)])
		isFloat := seed >= 300
		options := []interp.Option{interp.WithISA(interp.ISAs()[int(seed)%len(interp.ISAs())]), interp.WithThreads(1 + g.IntN(2))}
		if isFloat {
			g.convertToFloat32()
		}
		if g.IntN(2) == 0 {
			options = append(options, interp.WithDisposableInputs())
		}
		model, err := interp.CompileModel(buildModel(&g.graphBuilder), options...)
		if err != nil {
			t.Fatalf("seed %d: %v", seed, err)
		}
		optimized, err := model.NewInterpreter()
		if err != nil {
			t.Fatal(err)
		}
		unoptimized, err := model.NewObservedInterpreter(ignoreObservation)
		if err != nil {
			t.Fatal(err)
		}
		for i := range optimized.Input(0).Bytes() {
			optimized.Input(0).Bytes()[i] = byte(g.Int())
		}
		if isFloat {
			input := optimized.Input(0).Bytes()
			copy(input, g.generateFloats(len(input)/4, 1))
		}
		copy(unoptimized.Input(0).Bytes(), optimized.Input(0).Bytes())
		for _, it := range []*interp.Interpreter{optimized, unoptimized} {
			if err := it.Invoke(t.Context()); err != nil {
				t.Fatalf("seed %d: %v", seed, err)
			}
		}
		for k := range g.Outputs {
			if !bytes.Equal(optimized.Output(k).Bytes(), unoptimized.Output(k).Bytes()) {
				t.Errorf("seed %d: output %d changes when the graph is optimized", seed, k)
			}
		}
		if isFloat {
			continue // float graphs have no LUTs to fuse
		}
		poolCount := strings.Count(formatSteps(optimized), "POOL") // no rule fuses an int8 pool
		operatorCount += len(g.Operators) - poolCount
		for _, step := range optimized.Steps() {
			if step.Chained == nil { // a chain counts once
				stepCount++
			}
		}
		stepCount -= poolCount
	}
	if 2*stepCount > operatorCount {
		t.Errorf("%d operators became %d steps; most should be fused", operatorCount, stepCount)
	}
}

// fusibleFloatPairs holds the pairs of float operators that become one step. Each function adds the first
// operator, and returns the code and inputs of the second.
var fusibleFloatPairs = []func(g *networkGenerator, x, intermediate int) (code schema.OpCode, inputs []int){
	func(g *networkGenerator, x, squares int) (schema.OpCode, []int) {
		g.addOperator(schema.OpMul, nil, []int{x, x}, squares)
		return schema.OpMean, []int{squares, g.addInt32Constant(g.Int32N(2))}
	},
	func(g *networkGenerator, x, squares int) (schema.OpCode, []int) {
		g.addOperator(schema.OpSquare, nil, []int{x}, squares)
		return schema.OpSum, []int{squares, g.addInt32Constant(g.Int32N(2))}
	},
	func(g *networkGenerator, x, logistic int) (schema.OpCode, []int) {
		g.addOperator(schema.OpLogistic, nil, []int{x}, logistic)
		return schema.OpMul, [][]int{{x, logistic}, {logistic, x}}[g.IntN(2)]
	},
}

func TestFloatFusionsPreserveResults(t *testing.T) {
	for seed := range 90 {
		g := &networkGenerator{Rand: rand.New(rand.NewPCG(uint64(seed), 1))}
		x, result := g.addInput("x", schema.Float32, 1+g.IntN(40), 1+g.IntN(200)), g.addTensor("result", schema.Float32)
		code, inputs := fusibleFloatPairs[seed%len(fusibleFloatPairs)](g, x, g.addTensor("intermediate", schema.Float32))
		g.addOperator(code, nil, inputs, result)
		model := must(interp.CompileModel(buildModel(g.setOutputs(result)), interp.WithISA(interp.ISAs()[g.IntN(len(interp.ISAs()))])))
		optimized, unoptimized := must(model.NewInterpreter()), must(model.NewObservedInterpreter(ignoreObservation))
		copy(optimized.Input(0).Bytes(), g.generateFloats(len(optimized.Input(0).Bytes())/4, 1))
		copy(unoptimized.Input(0).Bytes(), optimized.Input(0).Bytes())
		if err := errors.Join(optimized.Invoke(t.Context()), unoptimized.Invoke(t.Context())); err != nil {
			t.Fatal(err)
		}
		if len(optimized.Steps()) != 1 || !bytes.Equal(optimized.Output(0).Bytes(), unoptimized.Output(0).Bytes()) {
			t.Errorf("seed %d: steps are %s, expected one step with a bit-identical result", seed, formatSteps(optimized))
		}
	}
}

func TestPaddingBetweenTransposesIsFused(t *testing.T) {
	g := &networkGenerator{Rand: rand.New(rand.NewPCG(1, 1))}
	q := testfiles.NewQuantization(0.1, 3)
	g.Inputs = []int{g.addFeatureMap(schema.Shape{1, 5, 6, 7}, q)}
	nchw, padded, nhwc := g.addFeatureMap(schema.Shape{1, 7, 5, 6}, q), g.addFeatureMap(schema.Shape{1, 7, 7, 8}, q), g.addFeatureMap(schema.Shape{1, 7, 8, 7}, q)
	paddings, result := g.addInt32Constant(0, 0, 0, 0, 1, 1, 1, 1), g.addFeatureMap(schema.Shape{1, 7, 8, 2}, nil)
	g.Tensors[paddings].Shape = schema.Shape{4, 2}
	g.addOperator(schema.OpTranspose, nil, []int{g.Inputs[0], g.addInt32Constant(0, 3, 1, 2)}, nchw)
	g.addOperator(schema.OpPad, nil, []int{nchw, paddings}, padded)
	g.addOperator(schema.OpTranspose, nil, []int{padded, g.addInt32Constant(0, 2, 3, 1)}, nhwc)
	g.addOperator(schema.OpConv2D, &schema.Conv2DOptions{StrideH: 1, StrideW: 1, DilationH: 1, DilationW: 1}, []int{nhwc, g.addWeights(2, 3, 3, 7)}, result)
	if steps := formatSteps(newTestInterpreter(t, buildModel(g.setOutputs(result)))); steps != "CONV_2D" {
		t.Errorf("steps are %s, expected CONV_2D", steps)
	}
}
