package interp_test

import (
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/tflrun/tflrun/interp"
	"github.com/tflrun/tflrun/schema"
)

// addSignature names the inputs and outputs of a subgraph after their tensors.
func addSignature(model *schema.Model, key string, subgraph int) {
	g := model.Subgraphs[subgraph]
	nameTensors := func(indices []int) (named []schema.NamedTensor) {
		for _, index := range indices {
			named = append(named, schema.NamedTensor{Name: g.Tensors[index].Name, Tensor: index})
		}
		return named
	}
	model.Signatures = append(model.Signatures, schema.Signature{Key: key, Subgraph: subgraph, Inputs: nameTensors(g.Inputs), Outputs: nameTensors(g.Outputs)})
}

// newCacheGraph returns a graph that writes updateLength values to a cache of length 6, and also returns the cache doubled.
func newCacheGraph(updateLength int) *graphBuilder {
	g := &graphBuilder{}
	update, position := g.addInput("update", schema.Int32, updateLength), g.addInput("position", schema.Int32, 1)
	cache := g.addInt32Operator(schema.OpReshape, g.addInput("cache_0", schema.Int32, 2, 3), g.addInt32Constant(6))
	updated := g.addInt32Operator(schema.OpDynamicUpdateSlice, cache, update, position)
	output := g.addInt32Operator(schema.OpReshape, updated, g.addInt32Constant(2, 3))
	g.Tensors[output].Name = "cache_0"
	return g.setOutputs(g.addInt32Operator(schema.OpAdd, updated, updated), output)
}

func newCacheModel() *schema.Model {
	model := buildModel(newCacheGraph(1), newCacheGraph(3))
	addSignature(model, "decode", 0)
	addSignature(model, "prefill", 1)
	return model
}

func TestFeedbackSharesCacheAcrossSignaturesInPlace(t *testing.T) {
	decode := newTestInterpreter(t, newCacheModel(), interp.WithFeedback("cache_*", "cache_*"))
	prefill := must(decode.Signature("prefill"))
	address := &decode.Input(2).Bytes()[0]
	setInt32s(prefill.Input(0), 1, 2, 3)
	invokeAndCheck(t, prefill, 2, 4, 6, 0, 0, 0)
	setInt32s(decode.Input(0), 7)
	setInt32s(decode.Input(1), 3)
	invokeAndCheck(t, decode, 2, 4, 6, 14, 0, 0)
	for _, tensor := range []*interp.Tensor{decode.Input(2), decode.Output(1), prefill.Input(2), prefill.Output(1)} {
		checkInt32s(t, tensor, 1, 2, 3, 7, 0, 0)
		if &tensor.Bytes()[0] != address || !tensor.Info().HasFeedback {
			t.Errorf("tensor %q is not bound to the buffer of the cache", tensor.Name())
		}
	}
	if allocationCount := testing.AllocsPerRun(3, func() { _ = decode.Invoke(t.Context()) }); allocationCount != 0 {
		t.Errorf("Invoke allocates %v times, expected 0", allocationCount)
	}
	decode.Reset()
	invokeAndCheck(t, decode, 0, 0, 0, 14, 0, 0)
}

func TestInitializerRunsInEachInitialState(t *testing.T) {
	callCount := 0
	decode := newTestInterpreter(t, newCacheModel(),
		interp.WithFeedback("prefill:cache_0", "decode:cache_0"), interp.WithFeedback("1", "input_2"),
		interp.WithInitializer("prefill", func(it *interp.Interpreter) error {
			callCount++
			setInt32s(it.Input(0), 1, 2, int32(callCount))
			return nil
		}))
	setInt32s(decode.Input(0), 5)
	setInt32s(decode.Input(1), 4)
	invokeAndCheck(t, decode, 2, 4, 2, 0, 10, 0)
	setInt32s(decode.Input(1), 5)
	invokeAndCheck(t, decode, 2, 4, 2, 0, 10, 10)
	decode.Reset()
	invokeAndCheck(t, decode, 2, 4, 4, 0, 0, 10)
}

// newRandomStateGraph returns a graph with one input, two states, and one more output, all of 8 values.
func newRandomStateGraph(random *rand.Rand) *graphBuilder {
	g := &graphBuilder{}
	values := []int{g.addInput("a", schema.Int32, 8), g.addInput("b", schema.Int32, 8), g.addInput("x", schema.Int32, 8)}
	pick := func() int { return values[random.IntN(len(values))] }
	slice := func(v int, begin, size int32) int {
		return g.addInt32Operator(schema.OpSlice, v, g.addInt32Constant(begin), g.addInt32Constant(size))
	}
	operators := []func() int{
		func() int { return g.addInt32Operator(schema.OpSub, pick(), pick()) },
		func() int { return g.addInt32Operator(schema.OpReshape, pick(), g.addInt32Constant(8)) },
		func() int { return g.addInt32Operator(schema.OpReverseV2, pick(), g.addInt32Constant(0)) },
		func() int {
			return g.addInt32Operator(schema.OpConcatenation, slice(pick(), 2, 6), slice(pick(), 0, 2))
		},
		func() int { return slice(g.addInt32Operator(schema.OpConcatenation, pick(), pick()), 4, 8) },
		func() int {
			return g.addInt32Operator(schema.OpDynamicUpdateSlice, pick(), slice(pick(), 1, 3), g.addInt32Constant(2))
		},
	}
	for range 1 + random.IntN(5) {
		values = append(values, operators[random.IntN(len(operators))]())
	}
	return g.setOutputs(values[len(values)-1], pick(), pick())
}

func TestFeedbackEqualsCopyingOnRandomGraphs(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	for graphIndex := range 600 {
		model := buildModel(newRandomStateGraph(random))
		copying := newTestInterpreter(t, model)
		compiled := must(interp.CompileModel(model, interp.WithFeedback("0", "a"), interp.WithFeedback("1", "b"), interp.WithDisposableInputs()))
		bound := must(compiled.NewInterpreter())
		if graphIndex%4 == 0 {
			bound = must(compiled.NewObservedInterpreter(func(*interp.Observation) error { return nil }))
		}
		for step := range 4 {
			for i := range 8 {
				value := random.Int32N(1000)
				must(interp.Data[int32](copying.Input(2)))[i] = value
				must(interp.Data[int32](bound.Input(2)))[i] = value
			}
			if err := copying.Invoke(t.Context()); err != nil {
				t.Fatal(err)
			}
			if err := bound.Invoke(t.Context()); err != nil {
				t.Fatal(err)
			}
			for position := range 3 {
				if !slices.Equal(bound.Output(position).Bytes(), copying.Output(position).Bytes()) {
					t.Fatalf("graph %d, step %d: output %d differs from that of copying the states", graphIndex, step, position)
				}
			}
			copy(copying.Input(0).Bytes(), copying.Output(0).Bytes())
			copy(copying.Input(1).Bytes(), copying.Output(1).Bytes())
		}
	}
}

func TestFeedbackKeepsRealValuesOfQuantizedState(t *testing.T) {
	g := &graphBuilder{}
	state, x, sum := g.addInput("state", schema.Int8, 1), g.addInput("x", schema.Int8, 1), g.addTensor("sum", schema.Int8, 1)
	g.Tensors[state].Quantization = &schema.Quantization{Scales: []float32{0.5}, ZeroPoints: []int64{-20}}
	g.Tensors[x].Quantization = &schema.Quantization{Scales: []float32{1}, ZeroPoints: []int64{0}}
	g.Tensors[sum].Quantization = &schema.Quantization{Scales: []float32{1}, ZeroPoints: []int64{5}}
	g.addOperator(schema.OpAdd, nil, []int{state, x}, sum)
	it := newTestInterpreter(t, buildModel(g.setOutputs(sum)), interp.WithFeedback("sum", "state"))
	must(it.Input(1).SetFloats([]float32{3}))
	for _, expected := range []float32{3, 6, 9} {
		if err := it.Invoke(t.Context()); err != nil {
			t.Fatal(err)
		}
		if actual := must(it.Output(0).Floats(nil))[0]; actual != expected {
			t.Errorf("the sum is %v, expected %v", actual, expected)
		}
	}
}

func TestResizeZeroesOnlyResizedState(t *testing.T) {
	g := &graphBuilder{}
	state, x := g.addInput("state", schema.Int32, 2), g.addInput("x", schema.Int32, 1)
	it := newTestInterpreter(t, buildModel(g.setOutputs(g.addInt32Operator(schema.OpAdd, state, x))), interp.WithFeedback("add", "state"))
	resize := func(shapes ...schema.Shape) {
		if err := it.Resize(shapes...); err != nil {
			t.Fatal(err)
		}
		setInt32s(it.Input(1), 1, 2, 3)
	}
	resize()
	invokeAndCheck(t, it, 1, 1)
	resize(nil, schema.Shape{2})
	invokeAndCheck(t, it, 2, 3)
	checkError(t, it.Resize(nil, schema.Shape{3, 2}), nil, `output "add" of shape`)
	resize(schema.Shape{3}, schema.Shape{3})
	invokeAndCheck(t, it, 1, 2, 3)
}

func TestInvalidFeedbackIsRejected(t *testing.T) {
	for _, c := range []struct {
		message string
		options []interp.Option
	}{
		{`no output "missing"`, []interp.Option{interp.WithFeedback("missing", "cache_0")}},
		{`no input "7"`, []interp.Option{interp.WithFeedback("cache_0", "7")}},
		{"one * in each", []interp.Option{interp.WithFeedback("cache_*", "cache_0")}},
		{"no input has the same text", []interp.Option{interp.WithFeedback("cache_*", "up*")}},
		{`to input "update" of shape`, []interp.Option{interp.WithFeedback("cache_0", "update")}},
		{"of one signature", []interp.Option{interp.WithFeedback("cache_0", "cache_0"), interp.WithFeedback("add", "cache_0")}},
		{`no signature "start"`, []interp.Option{interp.WithInitializer("start", nil)}},
	} {
		_, err := interp.CompileModel(newCacheModel(), c.options...)
		checkError(t, err, nil, c.message)
	}
}
