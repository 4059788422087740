package dynquant

import "github.com/tflrun/tflrun/schema"

// WeightSum holds the sum of a segment of weights, and the sum of the positive ones.
type WeightSum struct{ Total, Positive int32 }

// MaxSumLength is the longest segment whose WeightSum cannot overflow.
const MaxSumLength = 1 << 23

func sumWeightsPortable(sums []WeightSum, weights []byte, depth int, signMask, zeroPoint int32) {
	for i := range sums {
		var sum WeightSum
		for _, stored := range weights[i*depth:][:depth] {
			weight := (int32(stored) ^ signMask) - zeroPoint
			sum.Total += weight
			sum.Positive += max(weight, 0)
		}
		sums[i] = sum
	}
}

// mapSegmentSums returns convert of the WeightSum of each segment of depth int8 weights.
func (k *Kernels) mapSegmentSums(weights []byte, depth int, convert func(WeightSum) int32) []int32 {
	sums := make([]WeightSum, len(weights)/depth)
	k.SumWeights(sums, weights, depth, 128, 128)
	results := make([]int32, len(sums))
	for i, sum := range sums {
		results[i] = convert(sum)
	}
	return results
}

// ComputeWeightSums returns the sum of each segment of depth int8 weights, as Rescaler.WeightSums holds it for int32
// accumulators.
func (k *Kernels) ComputeWeightSums(weights []byte, depth int) []float32 {
	return schema.View[float32](schema.BytesOf(k.mapSegmentSums(weights, depth, func(sum WeightSum) int32 { return sum.Total })))
}

// ComputeL1Norms returns the sum of the magnitudes of each segment of depth int8 weights.
func (k *Kernels) ComputeL1Norms(weights []byte, depth int) []int32 {
	return k.mapSegmentSums(weights, depth, func(sum WeightSum) int32 { return 2*sum.Positive - sum.Total })
}
