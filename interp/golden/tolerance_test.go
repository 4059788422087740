package golden_test

import (
	"bytes"
	"math"
	"math/rand/v2"
	"os"
	"slices"
	"testing"

	"github.com/tflrun/tflrun/internal/testfiles"
	"github.com/tflrun/tflrun/internal/testfiles/shared"
	"github.com/tflrun/tflrun/interp/golden"
	"github.com/tflrun/tflrun/schema"
	"github.com/tflrun/tflrun/schema/npy"
)

// outputFault damages the last step of an output. previous is the step before it, and rowLength the size of the last axis.
type outputFault struct {
	name   string
	inject func(values, previous []float32, rowLength int)
}

func findMaxMagnitude(values []float32) float32 { return max(slices.Max(values), -slices.Min(values)) }

func newScaleFault(factor float32) func(values, _ []float32, _ int) {
	return func(values, _ []float32, _ int) {
		for i := range values {
			values[i] *= factor
		}
	}
}

// newOffsetFault adds fraction times the largest magnitude to every stride-th value.
func newOffsetFault(fraction float32, stride int) func(values, _ []float32, _ int) {
	return func(values, _ []float32, _ int) {
		offset := fraction * findMaxMagnitude(values)
		for i := 0; i < len(values); i += stride {
			values[i] += offset
		}
	}
}

var outputFaults = []outputFault{
	{"scaled by 1.03", newScaleFault(1.03)},
	{"scaled by 0.97", newScaleFault(0.97)},
	{"scaled by 2", newScaleFault(2)},
	{"negated", newScaleFault(-1)},
	{"all zero", newScaleFault(0)},
	{"offset by 2%", newOffsetFault(0.02, 1)},
	{"offset by -2%", newOffsetFault(-0.02, 1)},
	{"every 8th value offset by 25%", newOffsetFault(0.25, 8)},
	{"one value offset by 50%", newOffsetFault(0.5, math.MaxInt32)},
	{"stale", func(values, previous []float32, _ int) { copy(values, previous) }},
	{"second half stale", func(values, previous []float32, _ int) { copy(values[len(values)/2:], previous[len(values)/2:]) }},
	{"shifted left", func(values, _ []float32, _ int) { copy(values, values[1:]) }},
	{"shifted right", func(values, _ []float32, _ int) { copy(values[1:], values) }},
	{"reversed", func(values, _ []float32, _ int) { slices.Reverse(values) }},
	{"pairs swapped", func(values, _ []float32, _ int) {
		for pair := range slices.Chunk(values, 2) {
			slices.Reverse(pair)
		}
	}},
	{"last row zero", func(values, _ []float32, rowLength int) { clear(values[len(values)-rowLength:]) }},
	{"first row sorted", func(values, _ []float32, rowLength int) { slices.Sort(values[:rowLength]) }},
	{"clipped at half the range", func(values, _ []float32, _ int) {
		limit := findMaxMagnitude(values) / 2
		for i, value := range values {
			values[i] = max(-limit, min(value, limit))
		}
	}},
	{"one mantissa bit", func(values, _ []float32, _ int) {
		for i, value := range values {
			values[i] = math.Float32frombits(math.Float32bits(value) &^ (1<<22 - 1))
		}
	}},
	{"one NaN", func(values, _ []float32, _ int) { values[len(values)/3] = float32(math.NaN()) }},
}

// assertFaultsFail checks that output passes, and that it fails with each of faults.
func assertFaultsFail(t *testing.T, c *golden.Case, profile string, output *npy.Array, faults []outputFault) {
	model := must(c.Compile(profile))
	check := func(array *npy.Array) golden.Result {
		return c.Check(t.Context(), model, &golden.Expected{Outputs: []*npy.Array{array}}, golden.Options{})
	}
	assertResult(t, check(output), golden.Passed, "")
	lastStep := output.Shape[0] - 1
	for _, fault := range faults {
		damaged := &npy.Array{Type: output.Type, Shape: output.Shape, Data: bytes.Clone(output.Data)}
		values := schema.View[float32](damaged.At(lastStep).Data)
		previous := make([]float32, len(values))
		if lastStep > 0 {
			previous = schema.View[float32](output.At(lastStep - 1).Data)
		}
		fault.inject(values, previous, output.Shape[len(output.Shape)-1])
		if result := check(damaged); result.Status != golden.Failed {
			t.Errorf("%s: %v", fault.name, result)
		}
	}
}

// newHybridCase returns a case of layerCount dynamic-range FULLY_CONNECTED layers, each followed by SIN, and the output
// of another correct implementation, which computes in float64.
func newHybridCase(t *testing.T, layerCount int) (*golden.Case, *npy.Array) {
	const stepCount, rowCount, width = 2, 16, 64
	const weightScale = 1.0 / 450
	random := rand.New(rand.NewPCG(5, 6))
	input := make([]float32, stepCount*rowCount*width)
	for i := range input {
		input[i] = float32(random.NormFloat64())
	}
	activations := slices.Clone(input)
	activation := schema.Tensor{Shape: schema.Shape{rowCount, width}}
	var builder testfiles.GraphBuilder
	tensor := builder.AddTensor(activation)
	for range layerCount {
		weights := make([]int8, width*width)
		for i := range weights {
			weights[i] = int8(random.IntN(255) - 127)
		}
		weightTensor := builder.AddTensor(schema.Tensor{
			Type: schema.Int8, Shape: schema.Shape{width, width}, Data: schema.BytesOf(weights), Quantization: testfiles.NewQuantization(weightScale, 0),
		})
		tensor = builder.AddOperator(schema.OpFullyConnected, &schema.FullyConnectedOptions{}, activation, tensor, weightTensor, schema.Absent)
		tensor = builder.AddOperator(schema.OpSin, nil, activation, tensor)
		for row := range slices.Chunk(activations, width) {
			inputScale := float64(findMaxMagnitude(row)) / 127
			sums := make([]float64, width)
			for i, weight := range weights {
				sums[i/width] += float64(weight) * math.Round(float64(row[i%width])/inputScale)
			}
			for i, sum := range sums {
				row[i] = float32(math.Sin(sum * inputScale * weightScale))
			}
		}
	}
	shape := schema.Shape{stepCount, rowCount, width}
	c := newCaseFromFiles(t, builder.Model(), testfiles.WriteNPY(t, "x.npy", shape, input))
	return c, &npy.Array{Type: schema.Float32, Shape: shape, Data: schema.BytesOf(activations)}
}

func TestHybridModelsPassWhileFaultsFail(t *testing.T) {
	for _, layerCount := range []int{2, 24} {
		c, output := newHybridCase(t, layerCount)
		assertFaultsFail(t, c, "reference", output, outputFaults)
	}
}

func TestShallowHybridModelIsHeldToLessThanTwoPercent(t *testing.T) {
	c, output := newHybridCase(t, 2)
	assertFaultsFail(t, c, "reference", output, []outputFault{
		{"scaled by 1.01", newScaleFault(1.01)},
		{"offset by 0.5%", newOffsetFault(0.005, 1)},
		{"one value offset by 2.1%", newOffsetFault(0.021, math.MaxInt32)},
	})
}

func TestStaleStepFailsWithinTheTolerance(t *testing.T) {
	c, output := newHybridCase(t, 2)
	copy(c.Inputs[0].At(1).Data, c.Inputs[0].At(0).Data)
	copy(output.At(1).Data, output.At(0).Data)
	model := must(c.Compile("reference"))
	expected := &golden.Expected{Outputs: []*npy.Array{output}}
	assertResult(t, c.Check(t.Context(), model, expected, golden.Options{}), golden.Passed, "")
	newScaleFault(1.001)(schema.View[float32](c.Inputs[0].At(1).Data)[:64], nil, 0)
	assertResult(t, c.Check(t.Context(), model, expected, golden.Options{}), golden.Failed, "repeat step 0 exactly")
}

func TestExplicitToleranceReplacesMeasurement(t *testing.T) {
	c, output := newHybridCase(t, 2)
	newScaleFault(1.03)(schema.View[float32](output.Data), nil, 0)
	expected := &golden.Expected{Outputs: []*npy.Array{output}}
	model := must(c.Compile("reference"))
	assertResult(t, c.Check(t.Context(), model, expected, golden.Options{Tolerance: new(0.04)}), golden.Passed, "")
	assertResult(t, c.Check(t.Context(), model, expected, golden.Options{Tolerance: new(0.02)}), golden.Failed, "tolerance 0.02")
}

// TFLRUN_FAULTS=1 also injects every fault, which takes minutes.
func TestLiteRTPassesOnDeepHybridModels(t *testing.T) {
	cases := [][]string{{"transformers", "minilm_int8"}, {"corpus", "tiny_kws_hybrid"}}
	var faults []outputFault
	if os.Getenv("TFLRUN_FAULTS") != "" {
		cases = append(cases, []string{"transformers", "minilm_int4"}, []string{"transformers", "whisper_encoder_int8"})
		faults = outputFaults
	}
	for _, path := range cases {
		t.Run(path[1], func(t *testing.T) {
			c := must(golden.Open(shared.Path(t, path...)))
			assertFaultsFail(t, c, "xnnpack", must(c.ReadExpected("xnnpack")).Outputs[0], faults)
		})
	}
}

// The case is a random model with LiteRT's outputs. A last-bit difference moves one quantized state value by a step.
func TestRecurrentHybridOperatorHasMeasuredTolerance(t *testing.T) {
	c := must(golden.Open("testdata/hybrid_rnn_state"))
	assertFaultsFail(t, c, "optimized", must(c.ReadExpected("optimized")).Outputs[0], []outputFault{
		{"scaled by 1.03", newScaleFault(1.03)},
		{"offset by 2%", newOffsetFault(0.02, 1)},
	})
}
