package inspect

import (
	"math"

	"github.com/tflrun/tflrun/internal/numbers"
	"github.com/tflrun/tflrun/interp"
	"github.com/tflrun/tflrun/pal"
	"github.com/tflrun/tflrun/schema"
)

// FindOverflows lists the prepared operators that report an ArithmeticOverflow.
func FindOverflows(operators []interp.Operator) (findings []Finding) {
	for _, op := range operators {
		if op.Overflow != "" {
			findings = append(findings, Finding{Kind: ArithmeticOverflow, Subgraph: op.Subgraph, Operator: op.Index, Name: op.Name, Message: op.Overflow})
		}
	}
	return findings
}

// weightSums holds, for each output channel, the sum of the positive weights and that of the negative ones.
type weightSums struct{ positive, negative []float64 }

// weightSumsKey is the cache key under which operators with the same weights share their weightSums.
type weightSumsKey struct {
	data         *byte
	dtype        schema.Type
	elementCount int
	channels     numbers.ChannelLayout
	zeroPoint    int64
}

// computeOffsetRange returns the range of quantized value minus zero point for the type of t.
func computeOffsetRange(t *schema.Tensor) pal.Interval {
	minValue, maxValue, ok := t.Type.Range()
	if !ok {
		// A hybrid operator quantizes its input to 8 bits with any zero point.
		return pal.Interval{Min: -math.MaxUint8, Max: math.MaxUint8}
	}
	params, _ := getPerTensorParams(t)
	zeroPoint := int64(params.ZeroPoint)
	return pal.Interval{Min: float32(minValue - zeroPoint), Max: float32(maxValue - zeroPoint)}
}

// uses32BitAccumulator reports whether the operator accumulates in int32.
func (c *checker) uses32BitAccumulator(input, weights, bias *schema.Tensor) bool {
	op := pal.LinearOp{Code: c.op.Code, Input: input.Type, Weights: weights.Type, HasBias: bias != nil}
	if bias != nil {
		op.Bias = bias.Type
	}
	switch o := c.op.Options.(type) {
	case *schema.Conv2DOptions:
		op.BiasOption = o.BiasType
	case *schema.FullyConnectedOptions:
		op.BiasOption = o.BiasType
	case *schema.TransposeConvOptions:
		op.BiasOption = o.BiasType
	}
	return !op.HasInt64Accumulators()
}

// checkOverflow reports the first output channel whose int32 accumulator can overflow. In the worst case, each input
// is the minimum or maximum of its range, according to the sign of its weight. axis is the output channel axis of
// weights.
func (c *checker) checkOverflow(input, weights, bias *schema.Tensor, axis int) {
	if weights.Shape.Elements() == 0 || !c.uses32BitAccumulator(input, weights, bias) {
		return
	}
	channels := numbers.NewChannelLayout(weights.Shape, axis)
	inputRange, weightRange := computeOffsetRange(input), computeOffsetRange(weights)
	minInput, maxInput := float64(inputRange.Min), float64(inputRange.Max)
	depth := weights.Shape.Elements() / channels.Count
	if c.op.Code == schema.OpBatchMatMul {
		depth /= weights.Shape[:max(0, len(weights.Shape)-2)].Elements()
	}
	biases, maxBias := c.readBiases(bias, channels.Count)
	bound := float64(depth)*max(-minInput, maxInput)*float64(max(-weightRange.Min, weightRange.Max)) + maxBias
	if bound <= math.MaxInt32 {
		return
	}
	if weights.Data == nil || len(weights.Shape) > 2 && c.op.Code == schema.OpBatchMatMul {
		c.addViolation(Overflow, "a sum of %d products can reach %.4g, which overflows 32 bits", depth, bound)
		return
	}
	sums := c.computeWeightSums(weights, channels)
	for channel, positive := range sums.positive {
		negative := sums.negative[channel]
		offset := 0.0
		if biases.Data != nil {
			offset = biases.Float(channel)
		}
		minAcc := positive*minInput + negative*maxInput + offset
		maxAcc := positive*maxInput + negative*minInput + offset
		if minAcc < math.MinInt32 || maxAcc > math.MaxInt32 {
			c.addViolation(Overflow, "the accumulator of channel %d ranges from %.0f to %.0f, which overflows 32 bits", channel, minAcc, maxAcc)
			return
		}
	}
}

// readBiases returns the values of a constant int32 bias and their maximum magnitude, or an empty list for any other
// bias.
func (c *checker) readBiases(bias *schema.Tensor, channelCount int) (list numbers.List, maxMagnitude float64) {
	if bias == nil || bias.Data == nil || bias.Type != schema.Int32 || bias.Shape.Elements() != channelCount {
		return list, 0
	}
	list, err := numbers.ReadConstant(bias)
	if err != nil {
		return list, 0
	}
	for i := range channelCount {
		maxMagnitude = max(maxMagnitude, math.Abs(list.Float(i)))
	}
	return list, maxMagnitude
}

// computeWeightSums returns empty sums for unreadable weights, which Report.Errors already lists.
func (c *checker) computeWeightSums(weights *schema.Tensor, channels numbers.ChannelLayout) *weightSums {
	if len(weights.Data) == 0 {
		return &weightSums{}
	}
	key := weightSumsKey{
		data: &weights.Data[0], dtype: weights.Type, elementCount: weights.Shape.Elements(), channels: channels,
		zeroPoint: weights.Quantization.ZeroPoints[0],
	}
	if c.weightSums[key] != nil {
		return c.weightSums[key]
	}
	sums := &weightSums{}
	c.weightSums[key] = sums
	if rawValues, err := numbers.ReadConstant(weights); err == nil {
		sums.positive, sums.negative = make([]float64, channels.Count), make([]float64, channels.Count)
		for i := range rawValues.Len() {
			weight, channel := rawValues.Float(i)-float64(key.zeroPoint), channels.ChannelIndex(i)
			sums.positive[channel] += max(weight, 0)
			sums.negative[channel] += min(weight, 0)
		}
	}
	return sums
}
