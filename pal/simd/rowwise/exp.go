package rowwise

import (
	"math"

	"github.com/tflrun/tflrun/pal"
)

// LookupExponentials sets dst to table[maxima[row]-x] for each 8-bit logit x of src, whose rows have width elements. It sets
// sums[row] to the sum of [pal.RescaleExponential] over the row's results, which may wrap around.
func (k *Kernels) LookupExponentials(dst, sums []int32, src, maxima []byte, width int, table *pal.SoftmaxTable) {
	k.lookupExp(dst[:len(maxima)*width], sums[:len(maxima)], src[:len(maxima)*width], maxima, width, table)
}

func lookupExpPortable(dst, sums []int32, src, maxima []byte, width int, table *pal.SoftmaxTable) {
	for row, maxLogit := range maxima {
		var sum int32
		out := dst[row*width:][:width]
		for i, x := range src[row*width:][:width] {
			exponential := table[maxLogit-x]
			out[i] = exponential
			sum += pal.RescaleExponential(exponential)
		}
		sums[row] = sum
	}
}

// ComputeReciprocals replaces each value by its [pal.ReciprocalOfNormalized].
func (k *Kernels) ComputeReciprocals(values []int32) { k.reciprocal(values) }

func reciprocalPortable(values []int32) {
	for i, x := range values {
		values[i] = pal.ReciprocalOfNormalized(x)
	}
}

// ComputeExponentials sets dst to exp((x-maxima[row]) * beta) for each x of src, whose rows have width elements. It sets
// sums[row] to the sum of the row's results. dst may be src.
func (k *Kernels) ComputeExponentials(dst, sums, src, maxima []float32, width int, beta float32) {
	k.exp(dst[:len(maxima)*width], sums[:len(maxima)], src[:len(maxima)*width], maxima, width, beta)
}

func expPortable(dst, sums, src, maxima []float32, width int, beta float32) {
	for row, maxLogit := range maxima {
		var sum float64
		for i := row * width; i < (row+1)*width; i++ {
			exponential := math.Exp(float64((src[i] - maxLogit) * beta))
			dst[i] = float32(exponential)
			sum += exponential
		}
		sums[row] = float32(sum)
	}
}
