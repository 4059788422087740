package bench

import (
	"context"
	"slices"
	"time"

	"github.com/tflrun/tflrun/interp"
	"github.com/tflrun/tflrun/pal/simd"
	"github.com/tflrun/tflrun/pal/simd/gemm"
	"github.com/tflrun/tflrun/schema"
)

// Layer is one scheduled operator, with its median time in microseconds.
type Layer struct {
	interp.Operator
	Time float64
}

// maxLayerSampleCount bounds the number of samples of each layer.
const maxLayerSampleCount = 512

// Profile times each scheduled operator of a warmed-up interpreter, and subtracts the clock's overhead.
func Profile(ctx context.Context, budget Budget, it *interp.Interpreter) ([]Layer, error) {
	groupTimes := make([]time.Duration, len(it.Steps()))
	times := make([][]float64, len(groupTimes))
	// Runs are averaged in groups, which compensates for a coarse clock.
	minGroupTime := max(budget.MinTime/maxLayerSampleCount, minTicksPerSample*measureClock().resolution)
	minGroupSize := max(1, budget.RunCount/maxLayerSampleCount)
	inputs, err := snapshotInputs(it)
	if err != nil {
		return nil, err
	}
	start := time.Now()
	for runCount := int64(0); runCount == 0 || !budget.isExhausted(runCount, time.Since(start)); {
		clear(groupTimes)
		var groupSize int64
		for begin := time.Now(); groupSize < minGroupSize || time.Since(begin) < minGroupTime; {
			if err := it.InvokeTimed(ctx, groupTimes); err != nil {
				return nil, err
			}
			inputs.restore()
			groupSize++
			if budget.isExhausted(runCount+groupSize, time.Since(start)) {
				break
			}
		}
		runCount += groupSize
		for i, groupTime := range groupTimes {
			times[i] = append(times[i], max(0, Microseconds(groupTime)/float64(groupSize)-Microseconds(measureClock().overhead)))
		}
	}
	layers := make([]Layer, len(groupTimes))
	for i, step := range it.Steps() {
		layers[i] = Layer{step, computeMedian(times[i])}
	}
	return layers, nil
}

// PeakRates holds one core's peak multiply-accumulates per second, by operand type.
// They are 0 for the portable instruction set.
type PeakRates struct {
	Int8    float64 `json:"int8"`
	Int16   float64 `json:"int16"`
	Float32 float64 `json:"float32"`
}

// MeasurePeakRates times the multiply instructions of an instruction set, with no memory traffic. It takes milliseconds.
func MeasurePeakRates(isa string) (rates PeakRates, err error) {
	table, err := simd.Lookup(isa)
	if err != nil {
		return rates, err
	}
	for _, kernel := range gemm.Select(table).PeakKernels() {
		rate := &rates.Int8
		if kernel.OperandType == schema.Float32 {
			rate = &rates.Float32
		} else if kernel.OperandType.Bits() > 8 {
			rate = &rates.Int16
		}
		*rate = max(*rate, measurePeakRate(kernel))
	}
	rates.Int8 = max(rates.Int8, rates.Int16) // int8 operands can be widened to int16.
	return rates, nil
}

func measurePeakRate(kernel gemm.PeakKernel) (rate float64) {
	const repeatCount, iterationCount = 20, 10_000
	minGroupTime := max(200*time.Microsecond, minTicksPerSample*measureClock().resolution/4)
	for range repeatCount {
		start := time.Now()
		macs := 0.0
		for macs == 0 || time.Since(start) < minGroupTime {
			kernel.Run(iterationCount)
			macs += iterationCount * float64(kernel.MACsPerIteration)
		}
		rate = max(rate, macs/time.Since(start).Seconds())
	}
	return rate
}

// SelectRate returns the peak rate that applies to an operator.
func (r PeakRates) SelectRate(op interp.Operator) float64 {
	// A dynamic-range operator has float inputs and outputs, but multiplies int8 values.
	multipliesInt8 := slices.ContainsFunc(op.Inputs, func(t interp.TensorInfo) bool {
		return t.Quantization != nil && t.Type.Bits() <= 8
	})
	switch {
	case slices.ContainsFunc(op.Inputs, func(t interp.TensorInfo) bool { return t.Type == schema.Int16 }):
		return r.Int16
	case multipliesInt8:
		return r.Int8
	}
	return r.Float32
}
