package recurrent

import (
	"math"
	"slices"
	"testing"

	"github.com/tflrun/tflrun/internal/intmath"
	"github.com/tflrun/tflrun/internal/simdtest"
	"github.com/tflrun/tflrun/pal"
	"github.com/tflrun/tflrun/pal/simd/requant"
	"github.com/tflrun/tflrun/schema"
)

func generateCellParams(tc simdtest.Case) IntegerCellParams {
	params := IntegerCellParams{CellCount: tc.IntBetween(1, 100), Coupled: tc.IntN(3) == 0, HiddenType: simdtest.Choose(tc, schema.Int8, schema.Uint8, schema.Int16)}
	exponent, hiddenScale := tc.IntBetween(-15, -9), float32(0x1p-15)
	if params.HiddenType != schema.Int16 {
		hiddenScale = 0.002 + tc.Float32()/100
		params.HiddenZeroPoint = int32(tc.IntBetween(-128, 128)) + 128 - intmath.UnsignedOffset(params.HiddenType)
	}
	rounding := simdtest.Choose(tc, pal.RoundTwice, pal.RoundOnce)
	cellScale, clip := float32(math.Ldexp(1, exponent)), simdtest.Choose[float32](tc, 0, 0.7, 10)
	params.LSTMCellParams = simdtest.Choose(tc,
		pal.NewLSTMCellParams(exponent, cellScale, hiddenScale, clip),
		pal.NewMicroLSTMCellParams(rounding, exponent, cellScale, hiddenScale, clip))
	for gate := range params.RecurrentMultipliers {
		params.RecurrentMultipliers[gate] = simdtest.RandomScaler(tc, rounding, tc.IntBetween(-5, 1))
	}
	return params
}

// computeCellReference returns the new state and the hidden value of one cell.
func computeCellReference(params *IntegerCellParams, gates [MaxGateCount]int16, state int16) (int16, int32) {
	logistic := func(x int16) int16 { return pal.FixedLogistic(x, 3) }
	tanh := func(x int16, exponent int) int16 { return pal.FixedTanh(x, 15+exponent) }
	if params.Interpolates {
		logistic = pal.GateSigmoid(-12, false).Apply
		tanh = func(x int16, exponent int) int16 { return pal.GateSigmoid(exponent, true).Apply(x) }
	}
	forget := int32(logistic(gates[GateForget]))
	input := int32(logistic(gates[GateInput]))
	if params.Coupled {
		input = math.MaxInt16 - forget
	}
	forgetTerm, inputTerm := forget*int32(state), input*int32(tanh(gates[GateCell], -12))
	if params.Interpolates {
		forgetTerm, inputTerm = params.Forget.Apply(int64(forgetTerm)), params.Input.Apply(int64(inputTerm))
	} else {
		forgetTerm = pal.ShiftRightAway(forgetTerm, 15)
		inputTerm = pal.ShiftRightAway(inputTerm, 30+params.Exponent)
	}
	state = int16(params.Cell.Apply(forgetTerm + inputTerm))
	typeMin, typeMax, _ := params.HiddenType.Range()
	bounds := pal.Bounds{ZeroPoint: params.HiddenZeroPoint, Min: int32(typeMin), Max: int32(typeMax)}
	return state, bounds.Apply(params.Hidden.Apply(int64(logistic(gates[GateOutput])) * int64(tanh(state, params.Exponent))))
}

// checkTimeStep runs cell on gates and state, and compares the results with computeCellReference.
func checkTimeStep(tc simdtest.Case, cell *IntegerCell, gates, state []int16) {
	previousGates := slices.Clone(gates)
	previousState := slices.Clone(state)
	hidden := simdtest.NewGuarded[uint8](tc, cell.PaddedCount*cell.hiddenBytes)
	cell.UpdateState(state, gates)
	cell.ComputeHidden(hidden, state, gates)
	for i := range cell.CellCount {
		var cellGates [MaxGateCount]int16
		for gate := range cell.GateCount {
			cellGates[gate] = cell.Gate(previousGates, gate)[i]
		}
		expectedState, expected := computeCellReference(&cell.params, cellGates, previousState[i])
		actual := int32(hidden[i])
		switch cell.params.HiddenType {
		case schema.Int8:
			actual = int32(int8(actual))
		case schema.Int16:
			actual = int32(schema.View[int16](hidden)[i])
		}
		if state[i] != expectedState || actual != expected {
			tc.Fatalf("gates %v and state %d give state %d and hidden value %d, expected %d and %d", cellGates, previousState[i], state[i], actual, expectedState, expected)
		}
	}
}

func TestIntegerCell(t *testing.T) {
	simdtest.Run(t, 200, func(tc simdtest.Case) {
		params := generateCellParams(tc)
		cell := Select(tc.ISA).NewIntegerCell(params)
		limit := int64(1) << simdtest.Choose(tc, 14, 17, 31)
		inputTerms := simdtest.RandomInts[int16](tc, cell.GateBufferLength(), math.MinInt16, math.MaxInt16)
		acc := simdtest.RandomInts[int32](tc, cell.GateBufferLength(), -limit, limit-1)
		gates := simdtest.NewGuarded[int16](tc, cell.GateCount*cell.PaddedCount)
		cell.AccumulateGates(gates, inputTerms, acc)
		for gate := range cell.GateCount {
			expected := make([]int16, params.CellCount)
			for i := range expected {
				expected[i] = saturate16(int64(inputTerms[gate*params.CellCount+i]) + int64(params.Recurrent.Apply(params.RecurrentMultipliers[gate].Apply(int64(acc[gate*params.CellCount+i])))))
			}
			simdtest.AssertEqual(tc, cell.Gate(gates, gate), expected)
		}
		checkTimeStep(tc, cell, gates, simdtest.RandomInts[int16](tc, cell.PaddedCount, math.MinInt16, math.MaxInt16))
	})
}

// Each case sweeps one activation over all int16 arguments. The other gates are set so that its LSB affects the output.
func TestIntegerCellActivations(t *testing.T) {
	const count, caseCount = 1 << 16, MaxGateCount + 7
	caseIndex := 0
	simdtest.Run(t, caseCount, func(tc simdtest.Case) {
		sweptInput := caseIndex % caseCount
		caseIndex++
		exponent := -15 + max(sweptInput-MaxGateCount, 0)
		cell := Select(tc.ISA).NewIntegerCell(IntegerCellParams{
			LSTMCellParams: pal.NewLSTMCellParams(exponent, 1, 0x1p-15, 0), CellCount: count, HiddenType: schema.Int16,
		})
		gates := slices.Repeat([]int16{math.MaxInt16}, MaxGateCount*count)
		state := make([]int16, count)
		values := state
		if sweptInput < MaxGateCount {
			values = cell.Gate(gates, sweptInput)
		}
		for i := range values {
			if sweptInput == GateForget || sweptInput >= MaxGateCount {
				cell.Gate(gates, GateCell)[i], state[i] = 0, math.MinInt16
			}
			values[i] = int16(i)
		}
		checkTimeStep(tc, cell, gates, state)
	})
}

func TestAddScaledProducts(t *testing.T) {
	simdtest.Run(t, 100, func(tc simdtest.Case) {
		count := tc.IntN(100)
		scaler := simdtest.RandomScaler(tc, simdtest.Choose(tc, pal.RoundTwice, pal.RoundTwiceUp), tc.IntBetween(-18, 2))
		generate := func() []int16 { return simdtest.RandomInts[int16](tc, count, math.MinInt16, math.MaxInt16) }
		actual := generate()
		a := generate()
		b := generate()
		expected := make([]int16, count)
		for i := range expected {
			expected[i] = saturate16(int64(actual[i]) + int64(scaler.Apply(int64(a[i])*int64(b[i]))))
		}
		Select(tc.ISA).AddScaledProducts(actual, a, b, new(requant.Select(tc.ISA).NewVectorMultiplier(scaler)))
		simdtest.AssertEqual(tc, actual, expected)
	})
}

func TestGateNormalizer(t *testing.T) {
	simdtest.Run(t, 300, func(tc simdtest.Case) {
		count := simdtest.Choose(tc, tc.IntBetween(1, 9), tc.IntBetween(1, 200))
		magnitude := int64(1) << tc.IntBetween(0, 15)
		norm := pal.NewGateNorm(0x1p-16+tc.Float32()/4096, tc.IntN(2) == 0)
		if tc.IntN(50) == 0 {
			count = simdtest.Choose(tc, 1<<15, 1<<17)
			magnitude = 1 << 15
		}
		actual := simdtest.RandomInts[int16](tc, count, -magnitude, simdtest.Choose(tc, magnitude-1, 1-magnitude))
		expected := make([]int16, count)
		limit := int64(1) << simdtest.Choose(tc, 20, 31)
		weights := simdtest.RandomInts[int16](tc, count, math.MinInt16, math.MaxInt16)
		bias := simdtest.RandomInts[int32](tc, count, -limit, limit-1)
		var sum, sumSquares int64
		for _, x := range actual {
			sum += int64(x)
			sumSquares += int64(x) * int64(x)
		}
		mean, inverseStddev := norm.Moments(sum, sumSquares-norm.ComputeSquaresOverflow(actual), count)
		for i, x := range actual {
			apply := norm.Apply
			if i < norm.CountTiesUpValues(count) {
				apply = norm.ApplyTiesUp
			}
			expected[i] = apply(x, mean, inverseStddev, weights[i], bias[i])
		}
		Select(tc.ISA).NewGateNormalizer(norm, weights, bias).Apply(actual, schema.BytesOf(simdtest.NewGuarded[int32](tc, GateNormScratchBytes/4)))
		simdtest.AssertEqual(tc, actual, expected)
	})
}

func generateGaussian(tc simdtest.Case, count int, stddev float64) []float32 {
	values := simdtest.NewGuarded[float32](tc, count)
	for i := range values {
		values[i] = float32(tc.NormFloat64() * stddev)
	}
	return values
}

func assertClose(tc simdtest.Case, actual float32, expected float64) {
	tc.Helper()
	if !(math.Abs(float64(actual)-expected) <= 1e-5*max(1, math.Abs(expected))) {
		tc.Fatalf("value is %v, expected %v", actual, expected)
	}
}

func TestFloatCell(t *testing.T) {
	simdtest.Run(t, 100, func(tc simdtest.Case) {
		params := FloatCellParams{
			CellCount: tc.IntBetween(1, 70), Coupled: tc.IntN(3) == 0, Tanh: tc.IntN(3) > 0,
			Activation: pal.Interval{Max: 6}, Clip: simdtest.Choose(tc, pal.Unbounded(), pal.Interval{Min: -1, Max: 1}),
		}
		cell := Select(tc.ISA).NewFloatCell(params)
		activate := math.Tanh
		if !params.Tanh {
			activate = func(x float64) float64 { return min(max(x, 0), 6) }
		}
		a := generateGaussian(tc, cell.GateBufferLength(), 3)
		b := generateGaussian(tc, cell.GateBufferLength(), 3)
		state := generateGaussian(tc, cell.PaddedCount, 2)
		hidden := simdtest.NewGuarded[float32](tc, cell.PaddedCount)
		previousState := slices.Clone(state)
		cell.UpdateState(state, a, b)
		cell.ComputeHidden(hidden, state, a, b)
		for i := range params.CellCount {
			loadGate := func(gate int) float64 { return float64(a[gate*params.CellCount+i] + b[gate*params.CellCount+i]) }
			logistic := func(gate int) float64 { return 1 / (1 + math.Exp(-loadGate(gate))) }
			input := 1 - logistic(GateForget)
			if !params.Coupled {
				input = logistic(GateInput)
			}
			expected := float64(params.Clip.Clamp(float32(logistic(GateForget)*float64(previousState[i]) + input*activate(loadGate(GateCell)))))
			assertClose(tc, state[i], expected)
			assertClose(tc, hidden[i], logistic(GateOutput)*activate(expected))
		}
	})
}

func TestMultiplyAddAndStandardize(t *testing.T) {
	simdtest.Run(t, 100, func(tc simdtest.Case) {
		count := tc.IntBetween(1, 100)
		a := generateGaussian(tc, count, 1)
		b := generateGaussian(tc, count, 1)
		actual := generateGaussian(tc, count, 1)
		expected := make([]float32, count)
		var mean, variance float64
		for i := range expected {
			expected[i] = float32(a[i]*b[i]) + actual[i]
			mean += float64(expected[i]) / float64(count)
		}
		Select(tc.ISA).MultiplyAdd(actual, a, b, actual)
		simdtest.AssertEqual(tc, actual, expected)
		for _, x := range expected {
			variance += (float64(x) - mean) * (float64(x) - mean) / float64(count)
		}
		Select(tc.ISA).Standardize(actual, 0.01)
		for i, x := range expected {
			assertClose(tc, actual[i], (float64(x)-mean)/math.Sqrt(variance+0.01))
		}
	})
}

func TestTimeFilterInt16(t *testing.T) {
	simdtest.Run(t, 200, func(tc simdtest.Case) {
		bits := tc.IntBetween(4, 15)
		params := TimeFilterParams{
			UnitCount: tc.IntBetween(1, 70), TapCount: tc.IntBetween(1, 40), ZeroPoint: int32(tc.IntBetween(-128, 127)),
			Scaler: simdtest.RandomScaler(tc, simdtest.Choose(tc, pal.RoundTwice, pal.RoundOnce), simdtest.Choose(tc, 6-2*bits, 6-2*bits, 3)),
		}
		state := simdtest.RandomInts[int16](tc, params.UnitCount*params.TapCount, -1<<bits, 1<<bits-1)
		weights := simdtest.RandomInts[int16](tc, params.UnitCount*params.TapCount, -1<<bits, 1<<bits-1)
		acc := simdtest.RandomInts[int32](tc, params.UnitCount, -1000, 1000)
		actual := simdtest.NewGuarded[int8](tc, params.UnitCount)
		expected := make([]int8, params.UnitCount)
		params.Weights, params.Bias = schema.BytesOf(weights), schema.BytesOf(acc)
		Select(tc.ISA).NewTimeFilter(params).Apply(schema.BytesOf(actual), schema.BytesOf(state))
		for i, x := range state {
			acc[i/params.TapCount] += int32(x) * int32(weights[i])
		}
		for i, sum := range acc {
			expected[i] = int8(pal.Bounds{ZeroPoint: params.ZeroPoint, Min: -128, Max: 127}.Apply(params.Scaler.Apply(int64(sum))))
		}
		simdtest.AssertEqual(tc, actual, expected)
	})
}

func TestTimeFilterFloat32(t *testing.T) {
	simdtest.Run(t, 100, func(tc simdtest.Case) {
		params := TimeFilterParams{UnitCount: tc.IntBetween(1, 70), TapCount: tc.IntBetween(1, 30), IsFloat: true}
		state := generateGaussian(tc, params.UnitCount*params.TapCount, 1)
		weights := generateGaussian(tc, params.UnitCount*params.TapCount, 1)
		actual := simdtest.NewGuarded[float32](tc, params.UnitCount)
		params.Weights = schema.BytesOf(weights)
		Select(tc.ISA).NewTimeFilter(params).Apply(schema.BytesOf(actual), schema.BytesOf(state))
		expected := make([]float64, params.UnitCount)
		for i, x := range state {
			expected[i/params.TapCount] += float64(x) * float64(weights[i])
		}
		for i := range expected {
			assertClose(tc, actual[i], expected[i])
		}
	})
}
