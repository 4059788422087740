package interp_test

import (
	"slices"
	"strings"
	"testing"

	"github.com/tflrun/tflrun/interp"
	"github.com/tflrun/tflrun/schema"
)

// newStringInterpreter returns an interpreter for one operator whose output is a string tensor.
func newStringInterpreter(t *testing.T, g *graphBuilder, code schema.OpCode, options any, inputs []int, compileOptions ...interp.Option) *interp.Interpreter {
	out := g.addTensor("out", schema.String)
	g.setOutputs(out).addOperator(code, options, inputs, out)
	it := must(must(interp.CompileModel(buildModel(g), compileOptions...)).NewInterpreter())
	t.Cleanup(it.Close)
	return it
}

func assertStrings(t *testing.T, it *interp.Interpreter, expected ...string) {
	t.Helper()
	if err := it.Invoke(t.Context()); err != nil {
		t.Fatal(err)
	}
	if actual := must(it.Output(0).Strings()); !slices.Equal(actual, expected) {
		t.Errorf("output is %q, expected %q", actual, expected)
	}
}

func TestStringInputsKeepTheirContent(t *testing.T) {
	g := &graphBuilder{}
	it := newStringInterpreter(t, g, schema.OpSqueeze, nil, []int{g.addInput("text", schema.String, 2)})
	assertStrings(t, it, "", "")
	for _, values := range [][]string{{"a", "ends with NUL\x00"}, {strings.Repeat("long", 1000), "\xff"}} {
		checkError(t, it.Input(0).SetStrings(values[:1]), nil, "takes 2 strings, not 1")
		if err := it.Input(0).SetStrings(values); err != nil {
			t.Fatal(err)
		}
		assertStrings(t, it, values...)
		it.Reset()
		assertStrings(t, it, values...)
	}
	if err := it.Resize(schema.Shape{3}); err != nil {
		t.Fatal(err)
	}
	assertStrings(t, it, "", "", "")
	copy(it.Input(0).Bytes(), strings.Repeat("\xff", 24)) // invalid handles
	assertStrings(t, it, "", "", "")
}

func TestStringsCountAgainstMemoryLimit(t *testing.T) {
	g := &graphBuilder{}
	options := &schema.SkipGramOptions{NgramSize: 3, MaxSkipSize: 100}
	it := newStringInterpreter(t, g, schema.OpSkipGram, options, []int{g.addInput("text", schema.String, 1)}, interp.WithLimits(interp.Limits{Memory: 1 << 20}))
	checkError(t, it.Input(0).SetStrings([]string{strings.Repeat("x", 2<<20)}), interp.ErrLimit, "memory limit")
	setSentence := func(sentence string) {
		if err := it.Input(0).SetStrings([]string{sentence}); err != nil {
			t.Fatal(err)
		}
	}
	// The n-grams of an invocation are discarded by the next one.
	longWord := strings.Repeat("x", 10_000)
	setSentence("a b " + longWord)
	for range 200 {
		assertStrings(t, it, "a b "+longWord)
	}
	setSentence(strings.Repeat("word ", 80)) // 82,160 n-grams
	checkError(t, it.Invoke(t.Context()), interp.ErrLimit, "memory limit")
}

func TestDamagedStringConstants(t *testing.T) {
	for substring, header := range map[string][]int32{
		"does not hold the 2 strings": {1, 12, 12},
		"string 0 of tensor":          {2, 16, 15, 16},
		"string 1 of tensor":          {2, 16, 16, 17},
	} {
		g := &graphBuilder{}
		constant := g.addTensor("words", schema.String, 2)
		g.Tensors[constant].Data = schema.BytesOf(header)
		checkError(t, getCompileError(buildModel(g.setOutputs(constant))), interp.ErrInvalidModel, substring)
	}
}

func TestUnseededRandomStreamsDiffer(t *testing.T) {
	for seed, isReproducible := range map[int64]bool{0: false, 7: true} {
		g := &graphBuilder{}
		shape, out := g.addTensor("shape", schema.Int32, 1), g.addTensor("out", schema.Float32)
		g.Tensors[shape].Data = schema.BytesOf([]int32{8})
		g.setOutputs(out).addOperator(schema.OpRandomUniform, &schema.RandomOptions{Seed: seed}, []int{shape}, out)
		model := must(interp.CompileModel(buildModel(g)))
		it := must(model.NewInterpreter())
		var outputs [2]string
		for i := range outputs {
			it.Reset()
			if err := it.Invoke(t.Context()); err != nil {
				t.Fatal(err)
			}
			outputs[i] = string(it.Output(0).Bytes())
		}
		it.Close()
		if !model.Stateful() || outputs[0] == outputs[1] != isReproducible {
			t.Errorf("with seed %d, Stateful is %t and the outputs around a reset are %x", seed, model.Stateful(), outputs)
		}
	}
}
