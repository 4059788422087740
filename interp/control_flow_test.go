package interp_test

import (
	"context"
	"slices"
	"testing"
	"time"

	"github.com/tflrun/tflrun/interp"
	"github.com/tflrun/tflrun/ops"
	"github.com/tflrun/tflrun/schema"
)

// buildLoopModel returns a model that applies the operators of addBody to a vector, as many times as input 0 says.
func buildLoopModel(addBody func(body *graphBuilder, x int) int) *schema.Model {
	main, condition, body := &graphBuilder{}, &graphBuilder{}, &graphBuilder{}
	for _, g := range []*graphBuilder{main, condition, body} {
		g.addInput("remaining", schema.Int32, 1)
		g.addInput("x", schema.Int32, 1)
	}
	shouldContinue := condition.addTensor("more", schema.Bool)
	condition.setOutputs(shouldContinue).addOperator(schema.OpNotEqual, nil, []int{0, condition.addInt32Constant(0)}, shouldContinue)
	body.setOutputs(body.addInt32Operator(schema.OpSub, 0, body.addInt32Constant(1)), addBody(body, 1))
	result := main.addTensor("result", schema.Int32)
	main.setOutputs(result).addOperator(schema.OpWhile, &schema.WhileOptions{CondSubgraph: 1, BodySubgraph: 2}, []int{0, 1}, main.addTensor("zero", schema.Int32), result)
	return buildModel(main, condition, body)
}

func TestWhile(t *testing.T) {
	fixed := newTestInterpreter(t, buildLoopModel(func(g *graphBuilder, x int) int { return g.addInt32Operator(schema.OpAdd, x, x) }))
	growing := newTestInterpreter(t, buildLoopModel(func(g *graphBuilder, x int) int { return g.addInt32Operator(schema.OpConcatenation, x, 0) }))
	if fixed.Output(0).Info().Dynamic || !growing.Output(0).Info().Dynamic {
		t.Error("only the growing loop should have a dynamic output")
	}
	for _, iterationCount := range []int32{3, 0, 4, 1} {
		for _, it := range []*interp.Interpreter{fixed, growing} {
			setInt32s(it.Input(0), iterationCount)
			setInt32s(it.Input(1), 7)
		}
		invokeAndCheck(t, fixed, 7<<iterationCount)
		invokeAndCheck(t, growing, append([]int32{7}, []int32{4, 3, 2, 1}[4-iterationCount:]...)...)
	}
	setInt32s(growing.Input(0), 4)
	checkInvokeDoesNotAllocate(t, fixed)
	checkInvokeDoesNotAllocate(t, growing)
}

func TestInfiniteLoopsAreInterrupted(t *testing.T) {
	it := newTestInterpreter(t, buildLoopModel(func(_ *graphBuilder, x int) int { return x }))
	setInt32s(it.Input(0), -1)
	ctx, cancel := context.WithTimeout(t.Context(), time.Millisecond)
	defer cancel()
	if err := it.Invoke(ctx); err != context.DeadlineExceeded { //nolint:errorlint // It must not be wrapped.
		t.Errorf("error is %v, expected context.DeadlineExceeded", err)
	}
	doubling := buildLoopModel(func(g *graphBuilder, x int) int { return g.addInt32Operator(schema.OpConcatenation, x, x) })
	it = newTestInterpreter(t, doubling, interp.WithLimits(interp.Limits{Memory: 1 << 20}))
	setInt32s(it.Input(0), -1)
	checkError(t, it.Invoke(t.Context()), interp.ErrLimit, "operator 0 (WHILE)")
}

func TestCaseChoosesABranch(t *testing.T) {
	main, twice, same := &graphBuilder{}, &graphBuilder{}, &graphBuilder{}
	twice.setOutputs(twice.addInt32Operator(schema.OpConcatenation, twice.addInput("x", schema.Int32, 1), 0))
	same.setOutputs(same.addInput("x", schema.Int32, 1))
	inputs := []int{main.addInput("index", schema.Int32), main.addInput("x", schema.Int32, 1)}
	out := main.addTensor("y", schema.Int32)
	main.setOutputs(out).addOperator(schema.OpStablehloCase, &schema.StableHLOCaseOptions{BranchSubgraphs: []int{1, 2, 3}}, inputs, out)
	it := must(must(interp.Compile(must(buildModel(main, newDoublingGraph(1), twice, same).Marshal()))).NewInterpreter())
	setInt32s(it.Input(1), 5)
	for index, expected := range map[int32][]int32{0: {10}, 1: {5, 5}, 2: {5}, 3: {5}, -1: {5}} {
		setInt32s(it.Input(0), index)
		invokeAndCheck(t, it, expected...)
	}
}

func TestBranchesWriteToCallerOutputs(t *testing.T) {
	// The branch returns one value twice, a second value, a view of the second, and its input.
	main, branch := &graphBuilder{}, newDoublingGraph(1)
	double := branch.Outputs[0]
	triple := branch.addInt32Operator(schema.OpAdd, double, 0)
	branch.setOutputs(double, double, triple, branch.addInt32Operator(schema.OpReshape, triple, branch.addInt32Constant(1)), 0)
	index, x := main.addInput("index", schema.Int32), main.addInput("x", schema.Int32, 1)
	var results []int
	for range 2 {
		for range branch.Outputs {
			results = append(results, main.addTensor("y", schema.Int32))
		}
		outputs := results[len(results)-len(branch.Outputs):]
		main.addOperator(schema.OpStablehloCase, &schema.StableHLOCaseOptions{BranchSubgraphs: []int{1}}, []int{index, x}, outputs...)
		x = outputs[3]
	}
	it := newTestInterpreter(t, buildModel(main.setOutputs(main.addInt32Operator(schema.OpConcatenation, results...)), branch))
	for x := range int32(3) {
		setInt32s(it.Input(1), x)
		invokeAndCheck(t, it, 2*x, 2*x, 3*x, 3*x, x, 6*x, 6*x, 9*x, 9*x, 3*x)
	}
	checkInvokeDoesNotAllocate(t, it)
}

func TestCallsMustMatchTheirSubgraphs(t *testing.T) {
	for _, call := range []func(*graphBuilder, int, int) int{addCaseCall, addCompositeCall} {
		for substring, corrupt := range map[string]func(main, callee *graphBuilder){
			"has 2 inputs":                       func(_, callee *graphBuilder) { callee.addInput("more", schema.Int32) },
			"has 1 outputs":                      func(_, callee *graphBuilder) { callee.setOutputs() },
			"is int32, but the argument is int8": func(main, _ *graphBuilder) { main.Tensors[0].Type = schema.Int8 },
			`"y" is int8`:                        func(main, _ *graphBuilder) { main.Tensors[main.Outputs[0]].Type = schema.Int8 },
		} {
			main, callee := &graphBuilder{}, newDoublingGraph(1)
			corrupt(main.setOutputs(call(main, 1, main.addInput("x", schema.Int32, 1))), callee)
			checkError(t, getCompileError(buildModel(main, callee)), interp.ErrInvalidModel, "operator 0 (STABLEHLO_C", substring)
		}
	}
}

func TestOneDecompositionWithDifferentWeights(t *testing.T) {
	main, callee := &graphBuilder{}, &graphBuilder{}
	callee.setOutputs(callee.addCustomOperator("packed", callee.addInput("weights", schema.Int32, 1), callee.addInput("x", schema.Int32, 1)))
	x := main.addInput("x", schema.Int32, 1)
	for _, weight := range []int32{2, 3} {
		out := main.addTensor("y", schema.Int32)
		main.addOperator(schema.OpStablehloComposite, &schema.StableHLOCompositeOptions{DecompositionSubgraph: 1}, []int{main.addInt32Constant(weight), x}, out)
		x = out
	}
	it := newTestInterpreter(t, buildModel(main.setOutputs(x), callee), interp.WithOperators(&ops.Operator{
		Code: schema.OpCustom, CustomName: "packed", Inputs: 2, Outputs: 1,
		Prepare: func(n *ops.Node) (ops.Eval, error) {
			weight := ops.Cached(n, 0, func() int32 { return schema.View[int32](n.Inputs[0].Data)[0] })
			return func(f *ops.Frame) error {
				ops.Out[int32](f, 0)[0] = weight * ops.In[int32](f, 1)[0]
				return nil
			}, n.SetShape(0, schema.Shape{1})
		},
	}))
	setInt32s(it.Input(0), 7)
	invokeAndCheck(t, it, 42)
}

func (g *graphBuilder) addVariableHandle() int {
	handle := g.addTensor("handle", schema.Resource)
	g.addOperator(schema.OpVarHandle, &schema.VarHandleOptions{SharedName: "total"}, nil, handle)
	return handle
}

func (g *graphBuilder) addReadVariable() int {
	total := g.addTensor("total", schema.Int32, 1)
	g.addOperator(schema.OpReadVariable, nil, []int{g.addVariableHandle()}, total)
	return total
}

// buildAccumulatorModel returns a model whose signature "add" adds to a total that starts at 100, and "get" reads it.
func buildAccumulatorModel() *schema.Model {
	add, setup, get := &graphBuilder{}, &graphBuilder{}, &graphBuilder{}
	setup.addOperator(schema.OpAssignVariable, nil, []int{setup.addVariableHandle(), setup.addInt32Constant(100)})
	add.addOperator(schema.OpCallOnce, &schema.CallOnceOptions{InitSubgraph: 1}, nil)
	before := add.addReadVariable()
	add.setOutputs(before).addOperator(schema.OpAssignVariable, nil, []int{add.addVariableHandle(), add.addInt32Operator(schema.OpAdd, before, add.addInput("x", schema.Int32, 1))})
	model := buildModel(add, setup, get.setOutputs(get.addReadVariable()))
	model.Signatures = []schema.Signature{{Key: "get", Subgraph: 2}, {Key: "add"}}
	return model
}

func TestSignaturesShareState(t *testing.T) {
	model := must(interp.CompileModel(buildAccumulatorModel(), interp.WithSignature("get")))
	get := must(model.NewInterpreter())
	add := must(get.Signature("add"))
	setInt32s(add.Input(0), 5)
	for range 2 {
		checkError(t, get.Invoke(t.Context()), interp.ErrInvalidModel, "READ_VARIABLE", "before it is assigned")
		invokeAndCheck(t, add, 100)
		invokeAndCheck(t, add, 105)
		invokeAndCheck(t, get, 110)
		invokeAndCheck(t, must(must(model.NewInterpreter()).Signature("")), 100)
		checkInvokeDoesNotAllocate(t, add)
		get.Reset()
	}
	if !model.Stateful() || must(interp.CompileModel(buildModel(newDoublingGraph(1)))).Stateful() || !slices.Equal(model.Signatures(), []string{"get", "add"}) {
		t.Errorf("Stateful is %v and Signatures is %q, or a stateless model is Stateful", model.Stateful(), model.Signatures())
	}
	if err := add.Resize(schema.Shape{2}); err != nil {
		t.Fatal(err)
	}
	invokeAndCheck(t, add, 100)
	checkError(t, get.Invoke(t.Context()), interp.ErrInvalidModel, "int32[2]")
}

func TestVariableTensors(t *testing.T) {
	g := &graphBuilder{}
	g.addInput("unused", schema.Int8, 1)
	state := g.addTensor("state", schema.Int8, 2)
	g.Tensors[state].Variable = true
	g.Tensors[state].Quantization = &schema.Quantization{Scales: []float32{1}, ZeroPoints: []int64{-3}}
	g.setOutputs(state).addCustomOperator("count", state)
	it := newTestInterpreter(t, buildModel(g), interp.WithOperators(&ops.Operator{
		Code: schema.OpCustom, CustomName: "count", Inputs: 1, Outputs: 1,
		Prepare: func(*ops.Node) (ops.Eval, error) {
			return func(f *ops.Frame) error { f.In[0][0]++; return nil }, nil
		},
	}))
	for iteration, expected := range []int8{-2, -1, 0, -2} {
		if iteration == 3 {
			it.Reset()
		}
		if err := it.Resize(schema.Shape{iteration}); err != nil || it.Invoke(t.Context()) != nil {
			t.Fatal(err)
		}
		if actual := must(interp.Data[int8](it.Output(0))); !slices.Equal(actual, []int8{expected, -3}) {
			t.Errorf("iteration %d: the state is %v, expected [%d -3]", iteration, actual, expected)
		}
	}
}

func TestCompositeWithOmittedInput(t *testing.T) {
	buildCaller := func(decomposition *graphBuilder) *schema.Model {
		main := &graphBuilder{}
		inputs := []int{main.addInput("x", schema.Int32, 1), schema.Absent, main.addInt32Constant(10)}
		output := main.addTensor("y", schema.Int32)
		main.addOperator(schema.OpStablehloComposite, &schema.StableHLOCompositeOptions{DecompositionSubgraph: 1}, inputs, output)
		return buildModel(main.setOutputs(output), decomposition)
	}
	// buildDecomposition returns a graph of inputCount inputs that subtracts input subtrahend from input 0.
	buildDecomposition := func(inputCount, subtrahend int) *graphBuilder {
		g := &graphBuilder{}
		for range inputCount {
			g.addInput("argument", schema.Int32, 1)
		}
		return g.setOutputs(g.addInt32Operator(schema.OpSub, 0, subtrahend))
	}
	for _, decomposition := range []*graphBuilder{buildDecomposition(2, 1), buildDecomposition(3, 2)} {
		it := must(must(interp.Compile(must(buildCaller(decomposition).Marshal()))).NewInterpreter())
		setInt32s(it.Input(0), 13)
		invokeAndCheck(t, it, 3)
	}
	for _, decomposition := range []*graphBuilder{buildDecomposition(3, 1), buildDecomposition(1, 0)} {
		checkError(t, getCompileError(buildCaller(decomposition)), interp.ErrUnsupported, "input 1 is omitted")
	}
}
