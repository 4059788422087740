package ops

import (
	"iter"
	"slices"

	"github.com/tflrun/tflrun/internal/memory"
	"github.com/tflrun/tflrun/pal/simd/strided"
)

// weightSlice describes the strided copy that gathers a subconvolution's weights from a weight matrix, in the order that
// conv.Params defines. Weights that it does not copy are zero. Offsets and strides count elements. The zero value is the
// entire matrix, unchanged. It is comparable.
type weightSlice struct {
	axes                 [5]strided.Axis
	axisCount            int
	srcOffset, dstOffset int
}

func newWeightSlice(axes ...strided.Axis) weightSlice {
	s := weightSlice{axisCount: len(axes)}
	copy(s.axes[:s.axisCount], axes)
	return s
}

func (s *weightSlice) needsGather() bool { return s.axisCount > 0 }

// weightGather is a weightSlice prepared for one element type. Its zero value copies nothing.
type weightGather struct {
	copier                         strided.Copier
	dstBytes, srcOffset, dstOffset int
	// isPartial says that the copy leaves some weights unset. Each of their bytes is set to zeroPoint.
	isPartial bool
	zeroPoint byte
}

func (l *linear) newWeightGather(sub *subconvolution) *weightGather {
	slice := &sub.weights
	if !slice.needsGather() {
		return &weightGather{}
	}
	size, copiedCount := l.arithmetic.Weights.Size(), 1
	byteAxes := make([]strided.Axis, slice.axisCount)
	for i, axis := range slice.axes[:slice.axisCount] {
		byteAxes[i] = strided.Axis{Count: axis.Count, DstStride: axis.DstStride * size, SrcStride: axis.SrcStride * size}
		copiedCount *= axis.Count
	}
	weightCount := sub.params.OutputChannelCount * sub.params.Depth()
	return &weightGather{
		copier:   strided.Select(l.n.ISA).NewCopier(size, byteAxes),
		dstBytes: weightCount * size, srcOffset: slice.srcOffset * size, dstOffset: slice.dstOffset * size,
		isPartial: copiedCount < weightCount, zeroPoint: byte(l.arithmetic.WeightZeroPoint),
	}
}

func (g *weightGather) copyWeights(dst, matrix []byte) {
	if g.isPartial {
		fillBytes(dst[:g.dstBytes], g.zeroPoint)
	}
	g.copier.Run(dst, g.dstOffset, matrix, g.srcOffset)
}

func fillBytes(dst []byte, value byte) {
	for filledCount := copy(dst, []byte{value}); filledCount < len(dst); {
		filledCount += copy(dst[filledCount:], dst[:filledCount])
	}
}

// getWeights returns the subconvolution's weights: matrix itself, or a copy in scratch.
func (g *weightGather) getWeights(matrix, scratch []byte) []byte {
	if g.dstBytes == 0 {
		return matrix
	}
	g.copyWeights(scratch, matrix)
	return scratch[:g.dstBytes]
}

func (l *linear) matrixBytes() int { return l.arithmetic.Weights.Bytes(l.matrixElementCount) }

// gatherMatrices yields the weights of sub for each constant weight matrix. Each is valid until the next is yielded.
func (l *linear) gatherMatrices(sub *subconvolution) iter.Seq[[]byte] {
	return func(yield func([]byte) bool) {
		gather := l.newWeightGather(sub)
		scratch := memory.Aligned(gather.dstBytes)
		for matrix := range slices.Chunk(l.weights.data, l.matrixBytes()) {
			if !yield(gather.getWeights(matrix, scratch)) {
				return
			}
		}
	}
}
