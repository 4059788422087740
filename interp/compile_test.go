package interp_test

import (
	"errors"
	"slices"
	"testing"

	"github.com/tflrun/tflrun/interp"
	"github.com/tflrun/tflrun/ops"
	"github.com/tflrun/tflrun/schema"
)

func getCompileError(model *schema.Model, options ...interp.Option) error {
	_, err := interp.CompileModel(model, options...)
	return err
}

func TestCompileWithUsesOnlyItsList(t *testing.T) {
	data := must(buildModel(newDoublingGraph(2)).Marshal())
	if _, err := interp.CompileWith(data, []*ops.Operator{ops.Add}); err != nil {
		t.Error(err)
	}
	_, err := interp.CompileWith(data, []*ops.Operator{ops.Mul})
	checkError(t, err, interp.ErrUnsupported, "operator 0 (ADD)")
}

func TestBuiltinCanBeReplaced(t *testing.T) {
	product := *ops.Mul
	product.Code = schema.OpAdd
	it := newTestInterpreter(t, buildModel(newDoublingGraph(1)), interp.WithOperators(&product))
	setInt32s(it.Input(0), 5)
	invokeAndCheck(t, it, 25)
}

func TestInvalidOptions(t *testing.T) {
	for substring, option := range map[string]interp.Option{
		"threads":               interp.WithThreads(-1),
		"choose from":           interp.WithNumerics("exact"),
		"is unknown":            interp.WithISA("mmx"),
		"no signature":          interp.WithSignature("serve"),
		`no input "y"`:          interp.WithInputShape("y", schema.Shape{1}),
		"2 shapes are given":    interp.WithInputShapes(nil, nil),
		"cannot have the shape": interp.WithInputShapes(schema.Shape{-1}),
		"negative":              interp.WithLimits(interp.Limits{Rank: -1}),
		"Prepare":               interp.WithOperators(&ops.Operator{}),
	} {
		checkError(t, getCompileError(buildModel(newDoublingGraph(2)), option), nil, substring)
	}
}

func TestErrorListsAllUnsupportedOperators(t *testing.T) {
	main, branch := &graphBuilder{}, &graphBuilder{}
	branch.setOutputs(branch.addCustomOperator("ethos-u", branch.addInput("x", schema.Int32, 2)))
	x := main.addInput("x", schema.Int32, 2)
	for _, name := range []string{"FlexErf", "edgetpu-custom-op", "mine\n", "FlexErf"} {
		x = main.addCustomOperator(name, x)
	}
	main.addInt32Operator(-3, x)
	main.addOperator(schema.OpAdd, &schema.AddOptions{Activation: schema.ActivationSignBit}, []int{x, x}, main.addTensor("sum", schema.Int32))
	main.addOperator(schema.OpSub, nil, []int{main.addInput("text", schema.String), x}, main.addTensor("sum", schema.Int32))
	main.addOperator(schema.OpIf, &schema.IfOptions{ThenSubgraph: 1, ElseSubgraph: 1}, []int{main.addInput("c", schema.Bool), x}, main.addTensor("y", schema.Int32))

	err := getCompileError(buildModel(main, branch))
	checkError(t, err, interp.ErrUnsupported, "operator 0 (FlexErf) and 1 more", "TensorFlow", "Edge TPU", `mine\n`,
		"Circle", "fused activation", `tensor "text"`, "operator 0 (ethos-u) of subgraph 1", "Ethos-U NPU")
	var locations [][2]int
	if list, ok := errors.AsType[*interp.UnsupportedError](err); ok {
		for _, o := range list.Operators {
			locations = append(locations, [2]int{o.Subgraph, o.Index})
		}
	}
	if expected := [][2]int{{0, 0}, {0, 1}, {0, 2}, {0, 3}, {0, 4}, {0, 5}, {0, 6}, {1, 0}}; !slices.Equal(locations, expected) {
		t.Errorf("operator locations are %v, expected %v", locations, expected)
	}
}

func TestInvalidGraphs(t *testing.T) {
	for substring, corrupt := range map[string]func(g *graphBuilder, op *schema.Operator){
		"input count is 1, expected at least 2": func(_ *graphBuilder, op *schema.Operator) { op.Inputs = op.Inputs[:1] },
		"expected at most 2":                    func(_ *graphBuilder, op *schema.Operator) { op.Inputs = []int{0, 0, 0} },
		"input 1 is missing":                    func(_ *graphBuilder, op *schema.Operator) { op.Inputs[1] = schema.Absent },
		"output count is 0, expected 1":         func(_ *graphBuilder, op *schema.Operator) { op.Outputs = nil },
		`"add" is read before it`:               func(_ *graphBuilder, op *schema.Operator) { op.Inputs[1] = op.Outputs[0] },
		"[3]":                                   func(g *graphBuilder, op *schema.Operator) { op.Inputs[1] = g.addInt32Constant(1, 2, 3) },
	} {
		g := newDoublingGraph(2)
		corrupt(g, g.Operators[0])
		checkError(t, getCompileError(buildModel(g)), interp.ErrInvalidModel, "operator 0 (ADD)", substring)
	}
}

// buildNestedModel returns a model in which each subgraph calls the next twice.
func buildNestedModel(depth int, call func(g *graphBuilder, callee, x int) int) *schema.Model {
	var graphs []*graphBuilder
	for level := range depth {
		g := &graphBuilder{}
		graphs = append(graphs, g.setOutputs(call(g, level+1, call(g, level+1, g.addInput("x", schema.Int32, 1)))))
	}
	return buildModel(append(graphs, newDoublingGraph(1))...)
}

func addCaseCall(g *graphBuilder, callee, x int) int {
	out := g.addTensor("y", schema.Int32)
	g.addOperator(schema.OpStablehloCase, &schema.StableHLOCaseOptions{BranchSubgraphs: []int{callee}}, []int{g.addInt32Constant(0), x}, out)
	return out
}

func addCompositeCall(g *graphBuilder, callee, x int) int {
	out := g.addTensor("y", schema.Int32)
	g.addOperator(schema.OpStablehloComposite, &schema.StableHLOCompositeOptions{DecompositionSubgraph: callee}, []int{x}, out)
	return out
}

func TestLimits(t *testing.T) {
	filled := &graphBuilder{}
	filled.setOutputs(filled.addInt32Operator(schema.OpFill, filled.addInt32Constant(1<<13, 1<<13), filled.addInput("x", schema.Int32)))
	wide := &graphBuilder{}
	wide.setOutputs(wide.addInput("x", schema.Int8, slices.Repeat([]int{1}, 17)...))
	for _, test := range []struct {
		model                *schema.Model
		exceeded, sufficient interp.Limits
		substring            string
	}{
		{buildModel(filled), interp.Limits{Memory: 1 << 20}, interp.Limits{}, "memory limit of 1048576"},
		{buildModel(newDoublingGraph(1000)), interp.Limits{Memory: 6000}, interp.Limits{Memory: 9000}, "memory limit"},
		{buildModel(wide), interp.Limits{}, interp.Limits{Rank: 17}, "17 dimensions"},
		{buildNestedModel(33, addCaseCall), interp.Limits{}, interp.Limits{Nesting: 33}, "nest deeper"},
		{buildNestedModel(8, addCompositeCall), interp.Limits{Tensors: 1000}, interp.Limits{}, "more tensors"},
	} {
		err := getCompileError(test.model, interp.WithLimits(test.exceeded))
		checkError(t, err, interp.ErrLimit, test.substring)
		checkError(t, err, interp.ErrUnsupported)
		if err := getCompileError(test.model, interp.WithLimits(test.sufficient)); err != nil {
			t.Error(err)
		}
	}
}

func TestRepeatedCallsShareTheirMemory(t *testing.T) {
	model := must(interp.CompileModel(buildNestedModel(30, addCaseCall)))
	if _, err := model.NewInterpreter(); err != nil || model.ArenaBytes() > 30*256 {
		t.Errorf("%d bytes, error %v", model.ArenaBytes(), err)
	}
}

func TestRecursionIsRejected(t *testing.T) {
	for _, call := range []func(*graphBuilder, int, int) int{addCaseCall, addCompositeCall} {
		a, b := &graphBuilder{}, &graphBuilder{}
		a.setOutputs(call(a, 1, a.addInput("x", schema.Int32, 1)))
		b.setOutputs(call(b, 0, b.addInput("x", schema.Int32, 1)))
		checkError(t, getCompileError(buildModel(a, b)), interp.ErrInvalidModel, "calls itself")
	}
}

func TestAutoThreadsUsesOneThreadForTinyModel(t *testing.T) {
	if threads := must(interp.CompileModel(buildModel(newDoublingGraph(8)), interp.WithThreads(interp.AutoThreads))).Threads(); threads != 1 {
		t.Errorf("thread count is %d, expected 1", threads)
	}
}
