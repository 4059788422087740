package recurrent

import (
	"github.com/tflrun/tflrun/pal"
	"github.com/tflrun/tflrun/pal/simd/requant"
	"github.com/tflrun/tflrun/schema"
)

// GateNormScratchBytes is the size of the scratch buffer of GateNormalizer.Apply: requantization parameters for two lanes.
const GateNormScratchBytes = (requant.PlaneLowerLimit + 1) * 2 * 4

// GateNormalizer is the layer normalization of one gate of an integer LSTM.
type GateNormalizer struct {
	pal.GateNorm
	kernels *Kernels
	weights []int16
	bias    []int32
	// output is Output with the rounding of the assembly, which is also that of the inverse standard deviation.
	output requant.VectorMultiplier
}

// NewGateNormalizer prepares the normalization of a gate of len(weights) values.
func (k *Kernels) NewGateNormalizer(norm pal.GateNorm, weights []int16, bias []int32) *GateNormalizer {
	output := pal.Scaler{QuantizedMultiplier: norm.Output}
	if norm.UsesNEON {
		output.Rounding = pal.RoundTwiceUp
	}
	return &GateNormalizer{GateNorm: norm, kernels: k, weights: weights, bias: bias[:len(weights)], output: k.requant.NewVectorMultiplier(output)}
}

// Apply normalizes a gate in place.
func (n *GateNormalizer) Apply(gate []int16, scratch []byte) {
	// The assembly sums the values, and the high and low 15 bits of their squares, in 32 bits. It also returns
	// the maximum of the high bits.
	const maxAssemblyLength = 1 << 15
	gate = gate[:len(n.weights)]
	if n.kernels.computeMoments == nil || len(gate) > maxAssemblyLength {
		n.applyPortable(gate)
		return
	}
	buffer := schema.View[int32](scratch[:GateNormScratchBytes])
	n.kernels.computeMoments(buffer, gate)
	sumSquares := int64(buffer[1])<<15 + int64(buffer[2])
	if int64(buffer[3])<<15 >= pal.MinOverflowingSquare {
		sumSquares -= n.ComputeSquaresOverflow(gate)
	}
	mean, inverseStddev := n.Moments(int64(buffer[0]), sumSquares, len(gate))
	inverseMultiplier := pal.Scaler{Rounding: n.output.Rounding, QuantizedMultiplier: inverseStddev}
	for lane := range 2 {
		requant.Mode{Rule: requant.ScaleAway, ShiftsLeft: 1}.Put(buffer, 2, lane, inverseMultiplier)
	}
	if !n.UsesNEON {
		n.kernels.normalizeGate(gate, n.weights, n.bias, buffer, &n.output, mean)
		return
	}
	tiesUpCount := n.CountTiesUpValues(len(gate))
	if tiesUpCount > 0 {
		n.kernels.normalizeGateTiesUp(gate[:tiesUpCount], n.weights, n.bias, buffer, &n.output, mean)
	}
	for i := tiesUpCount; i < len(gate); i++ {
		gate[i] = n.GateNorm.Apply(gate[i], mean, inverseStddev, n.weights[i], n.bias[i])
	}
}

func (n *GateNormalizer) applyPortable(gate []int16) {
	var sum, sumSquares int64
	for _, x := range gate {
		sum += int64(x)
		sumSquares += int64(x) * int64(x)
	}
	mean, inverseStddev := n.Moments(sum, sumSquares-n.ComputeSquaresOverflow(gate), len(gate))
	tiesUpCount := n.CountTiesUpValues(len(gate))
	for i, x := range gate {
		if i < tiesUpCount {
			gate[i] = n.ApplyTiesUp(x, mean, inverseStddev, n.weights[i], n.bias[i])
		} else {
			gate[i] = n.GateNorm.Apply(x, mean, inverseStddev, n.weights[i], n.bias[i])
		}
	}
}
