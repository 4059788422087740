package gemm

import (
	"math"

	"github.com/tflrun/tflrun/schema"
)

// acceptsAllChannels reports whether, for each output channel, accept returns true for some bounds on the channel's
// accumulator. It first tries bounds that follow from the types alone, which are cheap and usually sufficient, and then
// tighter ones from the values of the weights. The bias must be constant or absent.
func (k *Kernels) acceptsAllChannels(o *Operands, accept func(channel int, minAccumulator, maxAccumulator int64) bool) bool {
	minInput, maxInput := computeValueRange(o.Input, o.InputZeroPoint)
	maxDotProduct := int64(o.Depth) * max(-minInput, maxInput) * o.MaxWeightMagnitude()
	sumWeights := k.NewWeightSummer(o)
	for channel := range o.ChannelCount {
		var bias int64
		if !o.IsUnbiased && o.Constants.Bias != nil {
			bias = int64(schema.View[int32](o.Constants.Bias)[channel])
		}
		if accept(channel, bias-maxDotProduct, bias+maxDotProduct) {
			continue
		}
		if o.Constants == nil || o.Weights.Size() > 1 {
			return false
		}
		positive, negative := sumWeights(channel)
		if !accept(channel, bias+positive*minInput+negative*maxInput, bias+positive*maxInput+negative*minInput) {
			return false
		}
	}
	return true
}

// constantOutput records whether a channel has the same output for every input. Training produces such channels, with a
// huge bias and a tiny multiplier, which float32 arithmetic could not requantize exactly.
type constantOutput struct {
	isConstant bool
	// value is the output minus its zero point.
	value int16
}

// constantOutputFinder collects the constant outputs of a multiplication.
type constantOutputFinder struct {
	operands *Operands
	// outputs is nil until the first constant output is found.
	outputs []constantOutput
}

// recordIfConstant reports whether all accumulators in a range give the same output, and if so records it for channel.
func (f *constantOutputFinder) recordIfConstant(channel int, minAccumulator, maxAccumulator int64) bool {
	r := f.operands.Requantization
	output := r.Apply(channel, minAccumulator)
	if max(-minAccumulator, maxAccumulator) > math.MaxInt32 || output != r.Apply(channel, maxAccumulator) {
		return false
	}
	if f.outputs == nil {
		f.outputs = make([]constantOutput, f.operands.ChannelCount)
	}
	f.outputs[channel] = constantOutput{isConstant: true, value: int16(output - r.ZeroPoint)}
	return true
}

func (e *Epilogue) hasConstantOutput(channel int) bool {
	return e.constantOutputs != nil && e.constantOutputs[channel].isConstant
}
