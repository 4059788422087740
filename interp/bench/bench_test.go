package bench

import (
	"errors"
	"slices"
	"testing"
	"time"

	"github.com/tflrun/tflrun/internal/testfiles/shared"
	"github.com/tflrun/tflrun/interp"
	"github.com/tflrun/tflrun/schema"
)

func TestBudget(t *testing.T) {
	b := Budget{RunCount: 10, MinTime: time.Second, MaxTime: time.Minute}
	for _, c := range []struct {
		runs      int64
		elapsed   time.Duration
		exhausted bool
	}{{9, 2 * time.Second, false}, {99, time.Millisecond, false}, {10, time.Second, true}, {1, time.Minute, true}} {
		if b.isExhausted(c.runs, c.elapsed) != c.exhausted {
			t.Errorf("%+v", c)
		}
	}
}

func TestBatchesKeepTheRunCountExact(t *testing.T) {
	for _, runCount := range []int64{1, 2, 1000, 12345} {
		var s sampler
		var callCount int64
		err := s.collectSamples(Budget{RunCount: runCount}, func() error { callCount++; return nil }, &inputSnapshot{})
		if err != nil || callCount != runCount || s.runCount != runCount {
			t.Errorf("%d calls and %d counted for %d runs: %v", callCount, s.runCount, runCount, err)
		}
	}
}

func TestLatencyStatistics(t *testing.T) {
	s := sampler{capacity: maxSampleCount, minTime: 1000, batchSize: 1, elapsed: 20100 * time.Microsecond}
	for runTime := 200.0; runTime > 0; runTime-- {
		s.addSample(runTime, 1)
	}
	expected := Latency{Median: 100.5, P90: 180, P99: 198, Min: 1, Mean: 100.5, Max: 200, RunCount: 200, BatchSize: 1}
	expected.RunsPerSecond = 200 / s.elapsed.Seconds()
	if actual := computeLatency([]sampler{s}); actual != expected {
		t.Errorf("actual %+v, expected %+v", actual, expected)
	}
}

func TestReservoirIsBoundedAndUniform(t *testing.T) {
	s := sampler{capacity: maxSampleCount}
	for i := range 3 * maxSampleCount {
		s.addSample(float64(i), 1)
	}
	if medianFraction := computeMedian(s.reservoir) / (3 * maxSampleCount); len(s.reservoir) != maxSampleCount || medianFraction < 0.45 || medianFraction > 0.55 {
		t.Errorf("%d samples, with their median at %v of the run", len(s.reservoir), medianFraction)
	}
}

func TestMeasureReturnsTheInterpretersError(t *testing.T) {
	model, err := interp.Open("../../testdata/digits/int8/model.tflite")
	if err != nil {
		t.Fatal(err)
	}
	open, openErr := model.NewInterpreter()
	closed, closedErr := model.NewInterpreter()
	if err := errors.Join(openErr, closedErr); err != nil {
		t.Fatal(err)
	}
	defer open.Close()
	closed.Close()
	if _, err := Measure(t.Context(), Budget{RunCount: 1}, Budget{RunCount: 1}, open, closed); !errors.Is(err, interp.ErrClosed) {
		t.Errorf("Measure returned %v", err)
	}
}

func TestEverySIMDISAHasPeakRates(t *testing.T) {
	for _, isa := range interp.ISAs() {
		rates, err := MeasurePeakRates(isa)
		if hasRates := min(rates.Int8, rates.Int16, rates.Float32) > 0; err != nil || hasRates != (isa != "portable") {
			t.Errorf("%s: %+v, %v", isa, rates, err)
		}
	}
}

func TestPeakRateFollowsOperandTypes(t *testing.T) {
	rates := PeakRates{Int8: 8, Int16: 16, Float32: 32}
	weights := interp.TensorInfo{Type: schema.Int8, Quantization: &schema.Quantization{}}
	floats, int16s := interp.TensorInfo{Type: schema.Float32}, interp.TensorInfo{Type: schema.Int16}
	var actual []float64
	for _, inputs := range [][]interp.TensorInfo{{weights, weights}, {floats, weights}, {int16s, weights}, {floats, floats}} {
		actual = append(actual, rates.SelectRate(interp.Operator{Inputs: inputs}))
	}
	if !slices.Equal(actual, []float64{8, 8, 16, 32}) {
		t.Errorf("the peak rates are %v", actual)
	}
}

func TestARMName(t *testing.T) {
	core := func(implementer, part string) string {
		return "processor\t: 0\nCPU implementer\t: " + implementer + "\nCPU part\t: " + part + "\n\n"
	}
	little, big := core("0x41", "0xd05"), core("0x41", "0xd0b")
	for cpuinfo, expected := range map[string]string{
		little + little + big:                    "2x Cortex-A55 + 1x Cortex-A76",
		big + "Model\t\t: Raspberry Pi 5\n":      "1x Cortex-A76 (Raspberry Pi 5)",
		core("0x48", "0xd40"):                    "1x implementer 0x48 part 0xd40",
		"model\t: 2\nmodel name\t: AMD EPYC\n\n": "",
	} {
		if actual := describeARMCores(cpuinfo); actual != expected {
			t.Errorf("actual %q, expected %q", actual, expected)
		}
	}
}

func TestDisposableInputsAreRestored(t *testing.T) {
	var hashes []uint32
	for _, options := range [][]interp.Option{nil, {interp.WithDisposableInputs()}} {
		model, err := interp.Open("../../testdata/digits/int8/model.tflite", options...)
		if err != nil {
			t.Fatal(err)
		}
		it, err := model.NewInterpreter()
		if err != nil {
			t.Fatal(err)
		}
		for i := range it.Input(0).Bytes() {
			it.Input(0).Bytes()[i] = byte(i * i)
		}
		_, measureErr := Measure(t.Context(), Budget{RunCount: 3}, Budget{RunCount: 50}, it)
		_, profileErr := Profile(t.Context(), Budget{RunCount: 5}, it)
		if err := errors.Join(measureErr, profileErr, it.Invoke(t.Context())); err != nil {
			t.Fatal(err)
		}
		hashes = append(hashes, HashOutputs(it))
	}
	if hashes[0] != hashes[1] {
		t.Error("the timed runs lost their inputs")
	}
}

func TestProfileSeparatesChainedConvolutions(t *testing.T) {
	for _, threadCount := range []int{1, 2} {
		model, err := interp.Open(shared.Path(t, "corpus", "mobilenet_v1_float", "model.tflite"), interp.WithThreads(threadCount))
		if err != nil {
			t.Fatal(err)
		}
		operators, err := model.Operators()
		if err != nil {
			t.Fatal(err)
		}
		it, err := model.NewInterpreter()
		if err != nil {
			t.Fatal(err)
		}
		t.Cleanup(it.Close)
		layers, err := Profile(t.Context(), Budget{RunCount: 1}, it)
		if err != nil {
			t.Fatal(err)
		}
		var chainedCount int
		for i, layer := range layers {
			expected := operators[layer.Index]
			if layer.Name != expected.Name || layer.MACs != expected.MACs || !slices.Equal(layer.Inputs[0].Shape, expected.Inputs[0].Shape) {
				t.Errorf("layer %d is %+v, expected %+v", i, layer.Operator, expected)
			}
			for distance := 1; distance <= len(layer.Chained); distance++ {
				chainedCount++
				if producer := layers[i-distance]; producer.Index != layer.Chained[len(layer.Chained)-distance] {
					t.Errorf("layer %d is chained to %v, but layer %d is operator %d", i, layer.Chained, i-distance, producer.Index)
				}
			}
		}
		if chainedCount == 0 {
			t.Error("the model has no chain")
		}
	}
}
