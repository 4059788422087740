package rowwise

import "math"

// SoftmaxAlignment is a multiple of the number of lanes of every instruction set.
const SoftmaxAlignment = 16

type softmaxKernel func(dst, src []float32, rowCount, width int, beta float32)

// ComputeSoftmax sets each of rowCount rows of dst to the softmax of beta times that row of src. dst may be src.
//
// Leading and trailing columns whose probability is zero may be left out, at multiples of SoftmaxAlignment, without a change
// in the other results.
func (k *Kernels) ComputeSoftmax(dst, src []float32, rowCount, width int, beta float32) {
	kernel := k.softmax
	if beta != 1 {
		kernel = k.scaledSoftmax
	}
	kernel(dst[:rowCount*width:len(dst)], src[:rowCount*width:len(src)], rowCount, width, beta)
}

func softmaxPortable(dst, src []float32, rowCount, width int, beta float32) {
	for row := range rowCount {
		logits, probabilities := src[row*width:][:width], dst[row*width:][:width]
		maxLogit := [1]float32{float32(math.Inf(-1))}
		for _, x := range logits {
			if x > maxLogit[0] {
				maxLogit[0] = x
			}
		}
		var sum [1]float32
		expPortable(probabilities, sum[:], logits, maxLogit[:], width, beta)
		reciprocal := 1 / sum[0]
		for i := range probabilities {
			probabilities[i] *= reciprocal
		}
	}
}
