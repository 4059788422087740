package weights

import (
	"math"
	"slices"
)

// RotateHadamard multiplies each block of size values, in place, by the orthonormal Hadamard matrix of Sylvester's
// construction, which is its own inverse. size is a power of two.
func RotateHadamard(values []float32, size int) {
	stride := 1
	// One pass computes two stages of butterflies.
	for ; 4*stride <= size; stride *= 4 {
		for start := 0; start < len(values); start += 4 * stride {
			a := values[start:][:stride]
			b, c, d := values[start+stride:][:len(a)], values[start+2*stride:][:len(a)], values[start+3*stride:][:len(a)]
			for i := range a {
				sumAB, differenceAB, sumCD, differenceCD := a[i]+b[i], a[i]-b[i], c[i]+d[i], c[i]-d[i]
				a[i], b[i], c[i], d[i] = sumAB+sumCD, differenceAB+differenceCD, sumAB-sumCD, differenceAB-differenceCD
			}
		}
	}
	if stride < size {
		for pair := range slices.Chunk(values, 2*stride) {
			a, b := pair[:stride], pair[stride:]
			for i := range a {
				a[i], b[i] = a[i]+b[i], a[i]-b[i]
			}
		}
	}
	scale := float32(1 / math.Sqrt(float64(size)))
	for i := range values {
		values[i] *= scale
	}
}
