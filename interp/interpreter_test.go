package interp_test

import (
	"context"
	"errors"
	"fmt"
	"runtime"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/tflrun/tflrun/interp"
	"github.com/tflrun/tflrun/schema"
)

func TestOutputsDoNotAliasInputsOrConstants(t *testing.T) {
	g := &graphBuilder{}
	x, constant := g.addInput("x", schema.Int32, 2), g.addInt32Constant(7, 8)
	sum := g.addInt32Operator(schema.OpAdd, x, constant)
	g.Inputs = append(g.Inputs, x)
	g.setOutputs(x, g.addInt32Operator(schema.OpReshape, x, g.addInt32Constant(1, 2)), constant, sum, sum, g.addTensor("never written", schema.Int32, 2))
	it := newTestInterpreter(t, buildModel(g))
	for range 2 {
		setInt32s(it.Input(1), 1, 2)
		invokeAndCheck(t, it, 1, 2)
		checkInt32s(t, it.Input(0), 1, 2)
		setInt32s(it.Input(0), 0, 0)
		for k, expected := range [][]int32{{1, 2}, {1, 2}, {7, 8}, {8, 10}, {8, 10}, {0, 0}} {
			checkInt32s(t, it.Output(k), expected...)
		}
		for k := range it.NumOutputs() {
			setInt32s(it.Output(k), -1, -1)
		}
	}
}

func TestMisalignedConstant(t *testing.T) {
	g := &graphBuilder{}
	constant := g.addInt32Constant(7, 8)
	g.Tensors[constant].Data = append(make([]byte, 1, 16), g.Tensors[constant].Data...)[1:]
	g.setOutputs(g.addInt32Operator(schema.OpAdd, g.addInput("x", schema.Int32, 2), constant))
	it := must(must(interp.CompileModel(buildModel(g))).NewObservedInterpreter(func(o *interp.Observation) error {
		if &o.Inputs[1].Bytes()[0] == &g.Tensors[constant].Data[0] {
			return errors.New("the kernel received the misaligned bytes")
		}
		return nil
	}))
	invokeAndCheck(t, it, 7, 8)
}

func TestZeroSizeTensors(t *testing.T) {
	g := &graphBuilder{}
	empty := g.addInput("empty", schema.Int32, 0)
	none := g.addInt32Operator(schema.OpAdd, empty, empty)
	it := newTestInterpreter(t, buildModel(g.setOutputs(g.addInt32Operator(schema.OpConcatenation, none, g.addInput("x", schema.Int32, 1), empty), none)))
	setInt32s(it.Input(1), 4)
	invokeAndCheck(t, it, 4)
	checkInt32s(t, it.Output(1))
}

func TestResize(t *testing.T) {
	g, counter := &graphBuilder{}, &countingOperator{}
	x := g.addCustomOperator("counter", g.addInput("x", schema.Int32, 1), g.addInt32Constant(1))
	model := must(interp.CompileModel(buildModel(g.setOutputs(g.addInt32Operator(schema.OpAdd, x, g.addInput("y", schema.Int32, 3)))), counter.asOption()))
	it, other := must(model.NewInterpreter()), must(model.NewInterpreter())
	input := it.Input(0)
	setInt32s(it.Input(1), 10, 20, 30)
	if err := errors.Join(it.Resize(schema.Shape{2, 1}), other.Resize(schema.Shape{2, 1}, nil)); err != nil {
		t.Fatal(err)
	}
	setInt32s(input, 1, 2)
	invokeAndCheck(t, it, 11, 21, 31, 12, 22, 32)
	if counter.prepareCount != 2 || counter.cacheMissCount != 1 {
		t.Errorf("two shapes took %d Prepares and %d cache misses, expected 2 and 1", counter.prepareCount, counter.cacheMissCount)
	}
	checkError(t, it.Resize(schema.Shape{2}), interp.ErrInvalidModel, "operator 1 (ADD)")
	invokeAndCheck(t, it, 11, 21, 31, 12, 22, 32)
	if actual := fmt.Sprint(it.Output(0).Shape(), model.Outputs()[0].Shape); actual != "[2,3] [3]" {
		t.Errorf("the interpreter's and the model's outputs have the shapes %s", actual)
	}
}

func TestResizeReleasesMemoryBudget(t *testing.T) {
	it := newTestInterpreter(t, buildModel(newDoublingGraph(1)), interp.WithLimits(interp.Limits{Memory: 10_000}))
	for length := 1000; length < 1100; length++ {
		if err := it.Resize(schema.Shape{length}); err != nil {
			t.Fatal(err)
		}
	}
	checkError(t, it.Resize(schema.Shape{2000}), interp.ErrLimit)
}

func TestNames(t *testing.T) {
	g := &graphBuilder{}
	a, b := g.addInput("arg", schema.Int32, 1), g.addInput("arg", schema.Int32, 1)
	model := buildModel(g.setOutputs(g.addInt32Operator(schema.OpSub, a, b)))
	model.Signatures = []schema.Signature{{
		Key: "serve", Inputs: []schema.NamedTensor{{Name: "right", Tensor: b}, {Name: "left", Tensor: a}},
	}}
	it := newTestInterpreter(t, model, interp.WithInputShape("right", schema.Shape{2}))
	setInt32s(must(it.InputNamed("left")), 10)
	setInt32s(must(it.InputNamed("right")), 1, 2)
	invokeAndCheck(t, it, 9, 8)
	if must(it.OutputNamed("sub")) != it.Output(0) || it.Input(0).Info().SignatureName != "left" || must(it.Signature("serve")) != it {
		t.Error("lookups by name and by position return different tensors")
	}
	_, err := it.InputNamed("arg")
	checkError(t, err, nil, "more than one input")
	_, err = it.OutputNamed("logits")
	checkError(t, err, nil, `no output "logits"`, `"sub"`)
}

func TestObserverSeesEliminatedOperators(t *testing.T) {
	g := &graphBuilder{}
	x := g.addInput("x", schema.Int32, 2)
	g.addInt32Operator(schema.OpMul, x, x)
	viewed := g.addInt32Operator(schema.OpReshape, x, g.addInt32Operator(schema.OpShape, x))
	model := must(interp.CompileModel(buildModel(g.setOutputs(g.addInt32Operator(schema.OpAdd, addCompositeCall(g, 1, viewed), x)), newDoublingGraph(2))))
	var observed []string
	isQuiet, observerErr := false, error(nil)
	it := must(model.NewObservedInterpreter(func(o *interp.Observation) error {
		if !isQuiet {
			observed = append(observed, fmt.Sprint(o.Index, " ", o.Name, must(interp.Data[int32](o.Inputs[0])), must(interp.Data[int32](o.Outputs[0]))))
		}
		return observerErr
	}))
	setInt32s(it.Input(0), 2, 3)
	invokeAndCheck(t, it, 6, 9)
	expected := []string{"0 MUL[2 3] [4 9]", "1 SHAPE[2 3] [2]", "2 RESHAPE[2 3] [2 3]", "3 STABLEHLO_COMPOSITE[2 3] [4 6]", "4 ADD[4 6] [6 9]"}
	if !slices.Equal(observed, expected) || len(must(model.Operators())) != len(expected) {
		t.Errorf("observed %q, expected %q", observed, expected)
	}
	if steps := formatSteps(must(model.NewInterpreter())); steps != "ADD ADD" {
		t.Errorf("steps without an observer are %s, expected ADD ADD", steps)
	}
	isQuiet = true
	checkInvokeDoesNotAllocate(t, it)
	observerErr = errors.New("observer error")
	checkError(t, it.Invoke(t.Context()), observerErr)
}

func TestObserverCanOverwriteOutputs(t *testing.T) {
	g := &graphBuilder{}
	x := g.addInput("x", schema.Int32, 1)
	folded := g.addInt32Operator(schema.OpNeg, g.addInt32Constant(3))
	g.setOutputs(g.addInt32Operator(schema.OpAdd, g.addInt32Operator(schema.OpNeg, x), folded))
	var isConstant []bool
	it := must(must(interp.CompileModel(buildModel(g))).NewObservedInterpreter(func(o *interp.Observation) error {
		isConstant = append(isConstant, o.Outputs[0].IsConstant())
		if o.Index == 1 {
			setInt32s(o.Outputs[0], 50)
		}
		return nil
	}))
	invokeAndCheck(t, it, 47)
	if expected := []bool{true, false, false}; !slices.Equal(isConstant, expected) {
		t.Errorf("IsConstant of the outputs is %v, expected %v", isConstant, expected)
	}
}

func TestInvokeTimed(t *testing.T) {
	it := newTestInterpreter(t, buildModel(newDoublingGraph(1<<20)))
	checkError(t, it.InvokeTimed(t.Context(), nil), nil, "times has length 0")
	setInt32s(it.Input(0), 21)
	times := []time.Duration{time.Hour}
	for times[0] == time.Hour {
		if err := it.InvokeTimed(t.Context(), times); err != nil {
			t.Fatal(err)
		}
	}
	if actual := must(interp.Data[int32](it.Output(0)))[0]; actual != 42 || times[0] < time.Hour {
		t.Errorf("output is %d and total time is %v, expected 42 and over an hour", actual, times[0])
	}
}

func TestCanceledAndClosed(t *testing.T) {
	it := newTestInterpreter(t, buildModel(newDoublingGraph(1)))
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	checkError(t, it.Invoke(ctx), context.Canceled)
	invokeAndCheck(t, it, 0)
	it.Close()
	checkError(t, it.Invoke(t.Context()), interp.ErrClosed)
	checkError(t, it.Resize(), interp.ErrClosed)
}

func TestManyInterpretersOnOneModel(t *testing.T) {
	g := &graphBuilder{}
	x := g.addInput("x", schema.Int32, 1)
	sequence := g.addInt32Operator(schema.OpRange, g.addInt32Operator(schema.OpReshape, g.addInt32Constant(0), g.addInt32Constant()), g.addInput("length", schema.Int32), g.addInt32Operator(schema.OpReshape, g.addInt32Constant(1), g.addInt32Constant()))
	model := must(interp.CompileModel(buildModel(g.setOutputs(g.addInt32Operator(schema.OpMul, sequence, x))), interp.WithThreads(2)))
	var group sync.WaitGroup
	for id := range int32(6) {
		group.Go(func() {
			it := must(model.NewInterpreter())
			defer it.Close()
			for iteration := range int32(20) {
				length := 50_000 + iteration
				err := it.Resize(slices.Repeat(schema.Shape{1}, 1+int(iteration%3)))
				setInt32s(it.Input(0), id)
				setInt32s(it.Input(1), length)
				if err := errors.Join(err, it.Invoke(t.Context())); err != nil {
					t.Error(err)
					return
				}
				if out := must(interp.Data[int32](it.Output(0))); len(out) != int(length) || out[length-1] != id*(length-1) || out[7] != 7*id {
					t.Errorf("interpreter %d has a wrong output in iteration %d", id, iteration)
				}
			}
		})
	}
	group.Wait()
}

func TestRepeatedInvokeDoesNotLeak(t *testing.T) {
	goroutines := runtime.NumGoroutine()
	it := newTestInterpreter(t, buildModel(newDoublingGraph(4)), interp.WithThreads(2))
	threaded := newTestInterpreter(t, buildModel(newDoublingGraph(1<<16)), interp.WithThreads(2))
	invokeRepeatedly := func(count int) (allocated uint64) {
		for i := range count {
			next := it
			if i%1000 == 0 {
				next = threaded
			}
			if err := next.Invoke(t.Context()); err != nil {
				t.Fatal(err)
			}
		}
		var stats runtime.MemStats
		runtime.ReadMemStats(&stats)
		return stats.TotalAlloc
	}
	// The Go runtime may start a thread or two meanwhile.
	before := invokeRepeatedly(10_000)
	if allocated := invokeRepeatedly(1_000_000) - before; allocated > 64<<10 {
		t.Errorf("%d bytes were allocated", allocated)
	}
	// Workers exit even without Close; if they do not, the test times out.
	for runtime.NumGoroutine() > goroutines {
		time.Sleep(10 * time.Millisecond)
	}
}

// newAdditionChain returns a graph of small additions, each of which also reads the result from skipLength operators earlier.
func newAdditionChain(length, skipLength int) *graphBuilder {
	g := &graphBuilder{}
	values := []int{g.addInput("x", schema.Int32, 4)}
	for i := range length {
		values = append(values, g.addInt32Operator(schema.OpAdd, values[i], values[max(i-skipLength, 0)]))
	}
	return g.setOutputs(values[length])
}

func BenchmarkCompile(b *testing.B) {
	for _, size := range [][2]int{{2000, 3}, {20_000, 3}, {2000, 1000}, {20_000, 10_000}} {
		model := buildModel(newAdditionChain(size[0], size[1]))
		b.Run(fmt.Sprintf("operators=%d/live=%d", size[0], size[1]), func(b *testing.B) {
			b.ReportAllocs()
			for b.Loop() {
				must(must(interp.CompileModel(model)).NewInterpreter())
			}
		})
	}
}

// BenchmarkOverhead runs 55 operators that each copy one element.
func BenchmarkOverhead(b *testing.B) {
	g := &graphBuilder{}
	x := g.addInput("x", schema.Int32, 1)
	for range 55 {
		x = g.addCustomOperator("counter", x)
	}
	it, ctx := newTestInterpreter(b, buildModel(g.setOutputs(x)), new(countingOperator).asOption()), b.Context()
	for b.Loop() {
		_ = it.Invoke(ctx)
	}
}
