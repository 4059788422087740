package interp_test

import (
	"math"
	"os"
	"slices"
	"testing"

	"github.com/tflrun/tflrun/internal/numbers"
	"github.com/tflrun/tflrun/internal/testfiles/shared"
	"github.com/tflrun/tflrun/interp"
	"github.com/tflrun/tflrun/interp/golden"
	"github.com/tflrun/tflrun/schema"
)

// These corpus cases have no recorded outputs. Each is one matrix multiplication, whose expected result is computed in float64.

// forEachProductSample runs a case on every instruction set, and calls check with the dequantized weights and
// each sample's input and output.
func forEachProductSample(t *testing.T, name string, code schema.OpCode, check func(weights []float32, in, out *interp.Tensor)) {
	corpusDir := shared.Path(t, "corpus")
	c := must(golden.Read(os.DirFS(corpusDir), name))
	for i, isa := range interp.ISAs() {
		model := must(c.Compile("reference", interp.WithISA(isa), interp.WithThreads(1+i%2)))
		graph := model.Schema().Subgraphs[0]
		op := graph.Operators[slices.IndexFunc(graph.Operators, func(op *schema.Operator) bool { return op.Code == code })]
		weights, it := must(numbers.DequantizeConstant(graph, graph.Tensors[op.Inputs[1]])), must(model.NewInterpreter())
		t.Cleanup(it.Close)
		for sample := range c.Inputs[0].Shape[0] {
			if err := c.SetInputs(it, sample); err != nil {
				t.Fatal(err)
			}
			if err := it.Invoke(t.Context()); err != nil {
				t.Fatal(err)
			}
			check(weights, it.Input(0), it.Output(0))
			if t.Failed() {
				t.Fatalf("on %s, sample %d", isa, sample)
			}
		}
	}
}

// LiteRT returns zeros for this model, because its weights have a scale for each column.
func TestCorpusEinsumMatchesArithmetic(t *testing.T) {
	const size = 128
	forEachProductSample(t, "einsum_int16", schema.OpBatchMatMul, func(weights []float32, in, out *interp.Tensor) {
		x := schema.View[int16](in.Bytes())
		factor := float64(in.Quantization().Scales[0]) / float64(out.Quantization().Scales[0])
		for i, actual := range schema.View[int16](out.Bytes()) {
			var expected float64
			for k, value := range x[i/size*size:][:size] {
				expected += float64(value) * float64(weights[k*size+i%size])
			}
			expected = min(max(expected*factor, math.MinInt16), math.MaxInt16)
			// The result is rounded, and the multiplier is normalized to 15 significant bits.
			if math.Abs(float64(actual)-expected) > 0.51+math.Abs(expected)*0x1p-15 {
				t.Errorf("element %d is %d, expected %.2f", i, actual, expected)
				return
			}
		}
	})
}

func TestCorpusBlockwiseMatchesArithmetic(t *testing.T) {
	forEachProductSample(t, "fc_blockwise_int4", schema.OpFullyConnected, func(weights []float32, in, out *interp.Tensor) {
		x, actual := schema.View[float32](in.Bytes()), schema.View[float32](out.Bytes())
		minInput, maxInput := float64(min(slices.Min(x), 0)), float64(max(slices.Max(x), 0))
		scale := (maxInput - minInput) / 255
		expected, maxMagnitude := make([]float64, len(actual)), 0.0
		for channel := range expected {
			for k, value := range x {
				quantized := min(math.Round(float64(value)/scale), math.Round(minInput/scale)+255)
				expected[channel] += quantized * scale * float64(weights[channel*len(x)+k])
			}
			maxMagnitude = max(maxMagnitude, math.Abs(expected[channel]))
		}
		for channel := range expected {
			if !(math.Abs(float64(actual[channel])-expected[channel]) < 1e-5*maxMagnitude) {
				t.Errorf("element %d is %g, expected %g", channel, actual[channel], expected[channel])
				return
			}
		}
	})
}
