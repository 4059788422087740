package argmaxpool

import (
	"github.com/tflrun/tflrun/internal/memory"
)

// microkernel pairs the contiguous pixels of values and indices with pixels of unpooled, which are pixelStride bytes apart.
type microkernel = func(values []float32, indices []uint32, unpooled []float32, pixelStride, pixelCount, channelCount int, index uint32)

// UpdateMax replaces each of values that is less than the matching element of unpooled, and stores index beside it in
// indices. Pixel p of values matches pixel p*stride of unpooled.
func (t *Kernels) UpdateMax(values []float32, indices []uint32, unpooled []float32, channelCount, stride int, index uint32) {
	runChecked(t.updateMax, values, indices, unpooled, channelCount, stride, index)
}

// Unpool is the inverse of UpdateMax: it stores in unpooled the values whose entry in indices equals index, and zero for the
// others.
func (t *Kernels) Unpool(values []float32, indices []uint32, unpooled []float32, channelCount, stride int, index uint32) {
	runChecked(t.unpool, values, indices, unpooled, channelCount, stride, index)
}

func runChecked(kernel microkernel, values []float32, indices []uint32, unpooled []float32, channelCount, stride int, index uint32) {
	if len(values) == 0 {
		return
	}
	pixelCount := len(values) / channelCount
	memory.AssertLength(indices, len(values))
	memory.AssertLength(unpooled, ((pixelCount-1)*stride+1)*channelCount)
	kernel(values, indices, unpooled, 4*stride*channelCount, pixelCount, channelCount, index)
}

func updateMaxPortable(values []float32, indices []uint32, unpooled []float32, pixelStride, pixelCount, channelCount int, index uint32) {
	for pixel := range pixelCount {
		best, from := values[pixel*channelCount:][:channelCount], indices[pixel*channelCount:][:channelCount]
		for c, x := range unpooled[pixelStride/4*pixel:][:channelCount] {
			if x > best[c] {
				best[c], from[c] = x, index
			}
		}
	}
}

func unpoolPortable(values []float32, indices []uint32, unpooled []float32, pixelStride, pixelCount, channelCount int, index uint32) {
	for pixel := range pixelCount {
		out, from := unpooled[pixelStride/4*pixel:][:channelCount], indices[pixel*channelCount:][:channelCount]
		for c, x := range values[pixel*channelCount:][:channelCount] {
			if from[c] != index {
				x = 0
			}
			out[c] = x
		}
	}
}
