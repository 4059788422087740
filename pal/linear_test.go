package pal

import (
	"testing"

	"github.com/tflrun/tflrun/schema"
)

// TFLite leaves its optimized int16 kernel for weights with a zero point, but sees none among those of channels.
func TestPerChannelZeroPointsKeepTheOptimizedRounding(t *testing.T) {
	profile := Profile{OptimizedLinear: true, FullyConnectedInFloat64: true}
	for perChannel, expected := range map[bool]Rounding{true: RoundTwiceUp, false: RoundFloat64} {
		op := LinearOp{
			Code: schema.OpFullyConnected, Input: schema.Int16, Weights: schema.Int8, Output: schema.Int16,
			ChannelCount: 2, WeightZeroPoint: 1, PerChannel: perChannel,
		}
		if actual := profile.ComputeMultipliers(&op, 1, []float32{0.5, 0.25}, 1)[0].Rounding; actual != expected {
			t.Errorf("per channel %v: actual %v, expected %v", perChannel, actual, expected)
		}
	}
}
