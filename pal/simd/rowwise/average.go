package rowwise

import (
	"math"

	"github.com/tflrun/tflrun/pal"
	"github.com/tflrun/tflrun/pal/simd"
	"github.com/tflrun/tflrun/schema"
)

type averageKernel func(dst, sums []byte, length int, divisor, minValue, maxValue float32)

// Averager divides each 32-bit value of sums by count, and writes the quotients to dst.
type Averager func(dst, sums []byte, count int)

// MaxAverageCount returns the largest count for which an Averager to the integer type typ is exact. The assembly divides
// in float32.
func MaxAverageCount(typ schema.Type) int { return 1<<(24-typ.Bits()) - 1 }

// NewAverager returns an Averager that clamps to bounds. For an integer outputType it rounds half away from zero.
func (k *Kernels) NewAverager(outputType schema.Type, bounds pal.Interval) Averager {
	return newAverager(k.average[outputType], outputType.Size(), bounds)
}

// NewRMSAverager returns a float32 Averager that takes the square root before it clamps, which converts sums of squares
// to root mean squares.
func (k *Kernels) NewRMSAverager(bounds pal.Interval) Averager {
	return newAverager(k.rootMeanSquare, 4, bounds)
}

func newAverager(kernel averageKernel, outputBytes int, bounds pal.Interval) Averager {
	return func(dst, sums []byte, count int) {
		length := len(sums) / 4
		kernel(dst[:length*outputBytes], sums, length, float32(count), bounds.Min, bounds.Max)
	}
}

func averagePortable[T simd.QuantizedInteger](dst, sums []byte, _ int, divisor, minValue, maxValue float32) {
	out := schema.View[T](dst)
	bounds := pal.Bounds{Min: int32(minValue), Max: int32(maxValue)}
	for i, sum := range schema.View[int32](sums) {
		out[i] = T(bounds.Apply(pal.DivideRoundAway(sum, int32(divisor))))
	}
}

func averageFloat32Portable(dst, sums []byte, _ int, divisor, minValue, maxValue float32) {
	out := schema.View[float32](dst)
	for i, sum := range schema.View[float32](sums) {
		out[i] = min(max(sum/divisor, minValue), maxValue)
	}
}

func rootMeanSquarePortable(dst, sums []byte, _ int, divisor, minValue, maxValue float32) {
	out := schema.View[float32](dst)
	for i, sum := range schema.View[float32](sums) {
		out[i] = min(max(float32(math.Sqrt(float64(sum/divisor))), minValue), maxValue)
	}
}
