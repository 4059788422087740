package interp_test

import (
	"math/rand/v2"
	"path/filepath"
	"slices"
	"testing"

	"github.com/tflrun/tflrun/internal/testfiles/shared"
	"github.com/tflrun/tflrun/interp"
	"github.com/tflrun/tflrun/schema"
)

// aliasGraphGenerator builds a graph of views, concatenations and in-place arithmetic, and computes the expected
// values of each tensor.
type aliasGraphGenerator struct {
	graphBuilder
	*rand.Rand
	expectedValues map[int][]int32
	tensors        []int
}

func (g *aliasGraphGenerator) recordTensor(tensor int, values []int32) {
	g.expectedValues[tensor] = values
	g.tensors = append(g.tensors, tensor)
}

func (g *aliasGraphGenerator) generateValues(count int) []int32 {
	values := make([]int32, count)
	for i := range values {
		values[i] = g.Int32N(19) - 9
	}
	return values
}

// pickTensor prefers recent tensors, so that many have short live ranges.
func (g *aliasGraphGenerator) pickTensor() int {
	return g.tensors[len(g.tensors)-1-g.IntN(1+g.IntN(min(len(g.tensors), 8)))]
}

func (g *aliasGraphGenerator) addRandomOperator() {
	x := g.pickTensor()
	values := g.expectedValues[x]
	length := int32(len(values))
	switch g.IntN(7) {
	case 0:
		g.recordTensor(g.addInt32Operator(schema.OpReshape, x, g.addInt32Constant(-1)), values)
	case 1:
		begin := g.Int32N(length)
		size := 1 + g.Int32N(length-begin)
		g.recordTensor(g.addInt32Operator(schema.OpSlice, x, g.addInt32Constant(begin), g.addInt32Constant(size)), values[begin:][:size])
	case 2:
		if y, z := g.pickTensor(), g.pickTensor(); length < 300 {
			g.recordTensor(g.addInt32Operator(schema.OpConcatenation, x, y, z), slices.Concat(values, g.expectedValues[y], g.expectedValues[z]))
		}
	case 3:
		reversed := slices.Clone(values)
		slices.Reverse(reversed)
		g.recordTensor(g.addInt32Operator(schema.OpReverseV2, x, g.addInt32Constant(0)), reversed)
	default:
		y := g.pickTensor()
		other := g.expectedValues[y]
		if len(other) != len(values) && len(other) != 1 {
			other = g.generateValues(len(values))
			y = g.addInt32Constant(other...)
		}
		difference := make([]int32, length)
		for i := range difference {
			difference[i] = values[i] - other[i%len(other)]
		}
		g.recordTensor(g.addInt32Operator(schema.OpSub, x, y), difference)
	}
}

func TestAliasingPreservesResults(t *testing.T) {
	for seed := range uint64(3000) {
		g := &aliasGraphGenerator{Rand: rand.New(rand.NewPCG(seed, 0)), expectedValues: map[int][]int32{}}
		constant := g.generateValues(16)
		g.recordTensor(g.addInt32Constant(constant...), constant)
		g.recordTensor(g.addInput("x", schema.Int32, 16), g.generateValues(16))
		if seed%4 == 0 { // A shape that is an input makes the consumers dynamic.
			length := g.addInput("length", schema.Int32, 1)
			g.expectedValues[length] = []int32{16}
			g.recordTensor(g.addInt32Operator(schema.OpReshape, g.Inputs[0], length), g.expectedValues[g.Inputs[0]])
		}
		for range 2 + g.IntN(25) {
			g.addRandomOperator()
			if g.IntN(6) == 0 {
				g.Outputs = append(g.Outputs, g.pickTensor())
			}
		}
		g.Outputs = append(g.Outputs, g.tensors[len(g.tensors)-1])
		it := newTestInterpreter(t, buildModel(&g.graphBuilder))
		for k, tensor := range g.Inputs {
			setInt32s(it.Input(k), g.expectedValues[tensor]...)
		}
		for range 2 {
			invokeAndCheck(t, it, g.expectedValues[g.Outputs[0]]...)
		}
		for k, tensor := range g.Inputs {
			checkInt32s(t, it.Input(k), g.expectedValues[tensor]...)
			clear(it.Input(k).Bytes())
		}
		for k, tensor := range g.Outputs {
			checkInt32s(t, it.Output(k), g.expectedValues[tensor]...)
		}
		it = newTestInterpreter(t, buildModel(&g.graphBuilder), interp.WithDisposableInputs())
		for range 2 {
			for k, tensor := range g.Inputs {
				setInt32s(it.Input(k), g.expectedValues[tensor]...)
			}
			invokeAndCheck(t, it, g.expectedValues[g.Outputs[0]]...)
			for k, tensor := range g.Outputs {
				checkInt32s(t, it.Output(k), g.expectedValues[tensor]...)
			}
		}
		if t.Failed() {
			t.Fatal("seed", seed)
		}
	}
}

func TestAliasedValuesNeedNoExtraMemory(t *testing.T) {
	const length = 1024
	g := &graphBuilder{}
	x := g.addInput("x", schema.Int32, length)
	concatenated := g.addInt32Operator(schema.OpConcatenation, g.addInt32Operator(schema.OpAdd, x, x), g.addInt32Operator(schema.OpMul, x, x))
	model := must(interp.CompileModel(buildModel(g.setOutputs(g.addInt32Operator(schema.OpNeg, g.addInt32Operator(schema.OpReshape, concatenated, g.addInt32Constant(2, -1)))))))
	if steps := formatSteps(must(model.NewInterpreter())); steps != "ADD MUL NEG" || model.ArenaBytes() != 3*4*length {
		t.Errorf("steps are %s with an arena of %d bytes, expected ADD MUL NEG in 12 KiB", steps, model.ArenaBytes())
	}
}

func TestDisposableInputsShareTheirMemory(t *testing.T) {
	const length = 1024
	g := &graphBuilder{}
	x, y := g.addInput("x", schema.Int32, length), g.addInput("y", schema.Int32, 1)
	model := must(interp.CompileModel(buildModel(g.setOutputs(g.addInt32Operator(schema.OpSub, x, y))), interp.WithDisposableInputs()))
	if model.ArenaBytes() > 4*length+64 {
		t.Errorf("the arena has %d bytes, expected one tensor", model.ArenaBytes())
	}
	it := must(model.NewInterpreter())
	setInt32s(it.Input(1), 5)
	if err := it.Resize(schema.Shape{2}, nil); err != nil {
		t.Fatal(err)
	}
	setInt32s(it.Input(0), 7, 1)
	invokeAndCheck(t, it, 2, -4)
}

func TestShapeArithmeticIsStatic(t *testing.T) {
	g := &graphBuilder{}
	x := g.addInput("x", schema.Int32, 2, 3)
	shape := g.addInt32Operator(schema.OpMul, g.addInt32Operator(schema.OpShape, x), g.addInt32Constant(2, 1))
	it := newTestInterpreter(t, buildModel(g.setOutputs(g.addInt32Operator(schema.OpBroadcastTo, g.addInt32Operator(schema.OpSlice, x, g.addInt32Constant(0, 0), g.addInt32Constant(1, -1)), shape))))
	if info := it.Output(0).Info(); info.Dynamic || !slices.Equal(info.Shape, schema.Shape{4, 3}) || formatSteps(it) != "BROADCAST_TO" {
		t.Errorf("output is %+v and steps are %s, expected a static [4,3] from BROADCAST_TO", info, formatSteps(it))
	}
}

func TestConstantFoldingLimits(t *testing.T) {
	huge := &graphBuilder{}
	huge.setOutputs(huge.addInt32Operator(schema.OpTile, huge.addInt32Constant(1), huge.addInt32Constant(1<<20)))
	if steps := formatSteps(newTestInterpreter(t, buildModel(huge))); steps != "TILE" {
		t.Errorf("steps are %q, expected an unfolded TILE", steps)
	}
	failing := &graphBuilder{}
	it := newTestInterpreter(t, buildModel(failing.setOutputs(failing.addInt32Operator(schema.OpDiv, failing.addInt32Constant(1), failing.addInt32Constant(0)))))
	checkError(t, it.Invoke(t.Context()), nil, "operator 0 (DIV)")
}

func TestDynamicNodesArePreparedOnlyWhenTheyChange(t *testing.T) {
	g, counter := &graphBuilder{}, &countingOperator{}
	x := g.addInput("x", schema.Int32, 2)
	it := newTestInterpreter(t, buildModel(g.setOutputs(g.addCustomOperator("counter", g.addInt32Operator(schema.OpTile, x, g.addInput("times", schema.Int32, 1))))),
		counter.asOption(), interp.WithLimits(interp.Limits{Memory: 1 << 20}))
	for iteration, repeatCount := range []int32{1, 1, 3, 3, 0, 1} {
		setInt32s(it.Input(0), int32(iteration), 9)
		setInt32s(it.Input(1), repeatCount)
		invokeAndCheck(t, it, slices.Repeat([]int32{int32(iteration), 9}, int(repeatCount))...)
	}
	if counter.prepareCount != 4 || counter.cacheMissCount != 1 || counter.evalCount != 5 || !it.Output(0).Info().Dynamic {
		t.Errorf("counts are %+v, expected 4 Prepares, 1 cache miss and 5 Evals", *counter)
	}
	checkInvokeDoesNotAllocate(t, it)
	for repeatCount, kind := range map[int32]error{-1: interp.ErrInvalidModel, 1 << 20: interp.ErrLimit, 100_000: interp.ErrLimit} {
		setInt32s(it.Input(1), repeatCount)
		checkError(t, it.Invoke(t.Context()), kind, "operator ")
	}
	setInt32s(it.Input(1), 1)
	invokeAndCheck(t, it, 5, 9)
}

func TestSmallArenasAreNearPeakLiveBytes(t *testing.T) {
	corpusDir := shared.Path(t, "corpus")
	if !slices.Contains(interp.ISAs(), "avx2") {
		t.Skip("the expected sizes hold for the scratch memory of the x86 microkernels")
	}
	for name, liveBytes := range map[string]int64{
		"hello_world_int8": 16 + 16, "tiny_ad_int8": 640 + 128, "fc_blockwise_int4": 2 * 4 * 1024,
		"mnist_lstm_int8": 28*28 + 28*20, "tiny_kws_int8": 2 * 25 * 5 * 64, "micro_speech_int8": 49*40 + 25*20*8,
		"tiny_resnet_int8": 3 * 32 * 32 * 16,
	} {
		model := must(interp.Open(filepath.Join(corpusDir, name, "model.tflite"), interp.WithDisposableInputs(), interp.WithThreads(1)))
		if bytes := model.ArenaBytes(); bytes > liveBytes+liveBytes/10 {
			t.Errorf("%s has an arena of %d bytes for %d live bytes", name, bytes, liveBytes)
		}
	}
}
