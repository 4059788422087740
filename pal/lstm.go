package pal

import "math"

// GateExponent is the power of two that is the scale of an integer LSTM's gates before their activation.
const GateExponent = -12

// LSTMCellParams holds the parameters of an integer LSTM's cell update. Activations are in Q0.
type LSTMCellParams struct {
	// Exponent is the power of two that is the scale of the cell state.
	Exponent int
	// Interpolates takes the activations from Sigmoid16 rather than from FixedLogistic and FixedTanh.
	Interpolates bool
	// Forget scales the forget gate times the cell, Input the input gate times the cell gate, and Hidden the output
	// gate times the cell's tanh.
	Forget, Input, Hidden Scaler
	// Recurrent clamps a gate's recurrent contribution before it is added to the input's, and Cell clamps the new cell
	// state.
	Recurrent, Cell Bounds
}

// Int16Bounds returns the Bounds that only saturate to int16.
func Int16Bounds() Bounds { return Bounds{Min: math.MinInt16, Max: math.MaxInt16} }

// HasFixedTanh reports whether TFLite's own integer LSTM can take a cell state with the scale 2^exponent.
func HasFixedTanh(exponent int) bool { return exponent >= -15 && exponent <= -9 }

// HasInterpolatedTanh is HasFixedTanh for TFLite Micro.
func HasInterpolatedTanh(exponent int) bool { return exponent >= -30 && exponent <= 0 }

// NewLSTMCellParams returns the arithmetic of TFLite's integer LSTM, for an exponent that HasFixedTanh.
func NewLSTMCellParams(exponent int, cellScale, hiddenScale, clip float32) LSTMCellParams {
	// Products of two activations stay below 2^30, which the largest mantissa leaves as they are.
	shiftAway := func(shift int) Scaler {
		return Scaler{RoundTwice, math.Ldexp(1, -shift), QuantizedMultiplier{math.MaxInt32, -shift}}
	}
	c := LSTMCellParams{
		Exponent: exponent, Forget: shiftAway(15), Input: shiftAway(30 + exponent),
		Hidden:    NewScaler(RoundTwice, float64(float32(0x1p-30/float64(hiddenScale)))),
		Recurrent: Bounds{Min: -1 << 17, Max: 1 << 17}, Cell: Int16Bounds(),
	}
	if limit := min(Truncate(float64(clip/cellScale)), math.MaxInt16); limit > 0 {
		c.Cell = Bounds{Min: -limit, Max: limit}
	}
	return c
}

// NewMicroLSTMCellParams returns the arithmetic of TFLite Micro's integer LSTM.
func NewMicroLSTMCellParams(rounding Rounding, exponent int, cellScale, hiddenScale, clip float32) LSTMCellParams {
	c := LSTMCellParams{
		Exponent: exponent, Interpolates: true, Forget: NewScaler(rounding, 0x1p-15),
		Input: NewScaler(rounding, 0x1p-30/float64(cellScale)), Hidden: NewScaler(rounding, 0x1p-30/float64(hiddenScale)),
		Recurrent: Int16Bounds(), Cell: Int16Bounds(),
	}
	if clip > 0 {
		limit := min(Truncate(float64(clip)/float64(cellScale)), math.MaxInt16)
		c.Cell = Bounds{Min: -limit, Max: limit}
	}
	return c
}

// GateSigmoid returns the interpolated logistic or tanh of values with the scale 2^exponent.
func GateSigmoid(exponent int, isTanh bool) Sigmoid16 {
	shift := exponent - GateExponent
	return Sigmoid16{3 << max(shift, 0), max(-shift, 0), isTanh}
}

// GateNorm is the layer normalization of an integer LSTM's gate.
type GateNorm struct {
	// Output scales the weighted values, and MinVariance replaces a variance that rounds to zero.
	Output      QuantizedMultiplier
	MinVariance int32
	// UsesNEON follows TFLite's NEON code: see Apply, CountTiesUpValues and ComputeSquaresOverflow.
	UsesNEON bool
}

// LSTMVectorLength is how many values the vector loops of TFLite's integer LSTM process at once. They round ties up.
const LSTMVectorLength = 16

// NewGateNorm returns the normalization for weights of the given scale.
func NewGateNorm(scale float32, usesNEON bool) GateNorm {
	m := Decompose(float64(scale))
	m.Exponent -= GateExponent
	return GateNorm{m, max(1, Truncate(float64(10000*scale))), usesNEON}
}

// CountTiesUpValues returns how many of the first of a gate's valueCount values ApplyTiesUp computes.
func (n GateNorm) CountTiesUpValues(valueCount int) int {
	if !n.UsesNEON {
		return 0
	}
	return valueCount - valueCount%LSTMVectorLength
}

// MinOverflowingSquare is the square that some value must reach for ComputeSquaresOverflow to be nonzero.
const MinOverflowingSquare = 1 << 29

// ComputeSquaresOverflow returns the amount by which the runtime's sum of the squares of gate is too small. In each full
// vector of 8 values, the NEON code adds four squares at a time in int32.
func (n GateNorm) ComputeSquaresOverflow(gate []int16) (overflow int64) {
	for ; n.UsesNEON && len(gate) >= 8; gate = gate[8:] {
		for _, values := range [...][]int16{gate[:4], gate[4:8]} {
			var sum int64
			for _, x := range values {
				sum += int64(x) * int64(x)
			}
			overflow += sum - int64(int32(sum))
		}
	}
	return overflow
}

// Moments returns the mean of count values, with 10 bits of fraction, and the inverse of their standard deviation.
func (n GateNorm) Moments(sum, squares int64, count int) (mean int32, inverse QuantizedMultiplier) {
	mean = int32(sum << 10 / int64(count))
	variance := int32((squares*int64(1<<20/count) - int64(mean)*int64(mean)) / (1 << 20))
	if variance < 1 {
		variance = n.MinVariance
	}
	return mean, inverseSqrt(variance)
}

// Apply returns one normalized value. The weighted sum wraps around in 32 bits, as it does in TFLite, unless UsesNEON is set.
func (n GateNorm) Apply(x int16, mean int32, inverse QuantizedMultiplier, weight int16, bias int32) int16 {
	weighted := int64(inverse.Scale(int32(x)<<10-mean))*int64(weight) + int64(bias)
	if !n.UsesNEON {
		weighted = int64(int32(weighted))
	}
	return saturateFixed[int16](int64(n.Output.Scale(int32((weighted + 1<<9 + weighted>>63) >> 10))))
}

// ApplyTiesUp is Apply in the vector loop of the NEON code, which rounds ties up.
func (n GateNorm) ApplyTiesUp(x int16, mean int32, inverse QuantizedMultiplier, weight int16, bias int32) int16 {
	weighted := int64(inverse.scaleTiesUp(int32(x)<<10-mean))*int64(weight) + int64(bias)
	return saturateFixed[int16](int64(n.Output.scaleTiesUp(int32((weighted + 1<<9) >> 10))))
}
