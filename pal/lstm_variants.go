package pal

import "math"

// BasicLSTMCellExponent is the power of two that is the scale of the cell state in LSTM's basic kernel.
const BasicLSTMCellExponent = -11

// UpdateBasicLSTMCell returns the next cell state and hidden state of LSTM's basic uint8 kernel, from gates in Q3 before their
// activation.
func UpdateBasicLSTMCell(state, inputGate, cellGate, forgetGate, outputGate int16) (newState int16, hidden uint8) {
	const gateIntegerBits, stateIntegerBits = 15 + GateExponent, 15 + BasicLSTMCellExponent
	added := fixedMul(FixedLogistic(inputGate, gateIntegerBits), FixedTanh(cellGate, gateIntegerBits))
	kept := fixedMul(FixedLogistic(forgetGate, gateIntegerBits), state)
	newState = saturateFixed[int16](int64(fixedShiftRight(added, stateIntegerBits)) + int64(kept))
	squashed := FixedTanh(fixedShiftLeft(newState, stateIntegerBits-gateIntegerBits), gateIntegerBits)
	output := fixedShiftRight(fixedMul(FixedLogistic(outputGate, gateIntegerBits), squashed), 8)
	return newState, uint8(128 + min(output, math.MaxInt8))
}

// NormalizeGateInFloat is the layer normalization of an LSTM with 8-bit gates, which computes in float32 and writes Q3. The
// weights have the given scale, and the biases 2^-10 times that.
func NormalizeGateInFloat(gate, weights []int16, biases []int32, scale float32) {
	var sum, squareSum float32
	for _, x := range gate {
		sum += float32(x)
		squareSum += float32(float32(x) * float32(x))
	}
	count := float32(len(gate))
	mean := sum / count
	variance := float32(squareSum/count) - float32(mean*mean)
	if variance == 0 {
		variance = 1e-8
	}
	inverseDeviation := 1 / float32(math.Sqrt(float64(variance)))
	for i, x := range gate {
		normalized := float32((float32(x) - mean) * inverseDeviation)
		weighted := float32(float32(normalized*float32(weights[i]))*scale) + float32(float32(biases[i])*float32(scale*0x1p-10))
		gate[i] = saturateFixed[int16](int64(RoundAway(float64(weighted) * (1 << -GateExponent))))
	}
}

// truncateToQ0 converts a value from -1 to 1, rounding toward zero.
func truncateToQ0(x float32) int32 { return min(int32(x*(1<<15)), math.MaxInt16) }

func computeLogisticInFloat(gate int16) int32 {
	return truncateToQ0(1 / (1 + float32(Exp(-math.Ldexp(float64(gate), GateExponent)))))
}

func computeTanhInFloat(x int16, exponent int) int32 {
	return truncateToQ0(float32(tanh(math.Ldexp(float64(x), exponent))))
}

// UpdateCellInFloat returns the next cell state and the cell output of an LSTM with 8-bit gates, both in Q0, from gates in Q3
// before their activation. The activations are computed in float32. A positive limit clips the state.
func UpdateCellInFloat(state, forgetGate, cellGate, outputGate int16, limit int32) (newState, output int16) {
	forget := computeLogisticInFloat(forgetGate)
	kept := ShiftRightAway(forget*int32(state), 15)
	added := ShiftRightAway((math.MaxInt16-forget)*computeTanhInFloat(cellGate, GateExponent), 15)
	newState = saturateFixed[int16](int64(kept + added))
	if limit > 0 {
		newState = int16(min(max(int32(newState), -limit), limit))
	}
	return newState, int16(ShiftRightAway(computeLogisticInFloat(outputGate)*computeTanhInFloat(newState, -15), 15))
}
