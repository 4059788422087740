package reduce

import (
	"github.com/tflrun/tflrun/internal/memory"
	"github.com/tflrun/tflrun/pal/simd"
	"github.com/tflrun/tflrun/schema"
)

type argMinMaxKernel func(dst []int32, src []byte, a *ArgMinMax)

// maxByteVectorSize is the number of bytes that Kernels.argMinMaxBytes compares at once, unless vectors are narrower.
const maxByteVectorSize = 32

// ArgMinMax finds the index of the first minimum or maximum along an axis. A NaN is selected only at index 0.
type ArgMinMax struct {
	axisSize int
	// axisStride is the stride in bytes along the axis, and outputStride the stride between the first inputs of two outputs.
	axisStride, outputStride int
	isMin                    bool
	kernel                   argMinMaxKernel
	// orderMask is XORed into 32-bit lanes. For argmin it reverses their order, so that the assembly always finds a maximum.
	orderMask uint32

	// byteKernel, if not nil, is Kernels.argMinMaxBytes. Only it reads the remaining fields.
	byteKernel argMinMaxKernel
	// byteOrderMask is XORed into the inputs, so that the result is the unsigned minimum.
	byteOrderMask uint32
	// The last vector of a row starts at tailOffset, and its lanes have the indices tailIndices. tailMask is 0xff in the
	// lanes beyond the end of the row.
	tailOffset            int
	tailIndices, tailMask [maxByteVectorSize]byte
}

// NewArgMinMax prepares a search along an axis of axisSize values that are innerSize elements apart. Both must be positive.
func (k *Kernels) NewArgMinMax(typ schema.Type, isMin bool, axisSize, innerSize int) *ArgMinMax {
	a := &ArgMinMax{
		axisSize: axisSize, axisStride: innerSize * typ.Size(), outputStride: typ.Size(),
		isMin: isMin, kernel: k.argMinMaxStrided[typ], byteOrderMask: ^uint32(0),
	}
	if isMin {
		a.byteOrderMask = 0
		a.orderMask = ^uint32(0)
		if typ == schema.Float32 {
			a.orderMask = 1 << 31
		}
	}
	if innerSize > 1 {
		return a
	}
	a.outputStride = axisSize * typ.Size()
	a.kernel = k.argMinMaxContiguous[typ]
	if typ.Size() == 1 && axisSize <= 256 {
		a.byteKernel = k.argMinMaxBytes
		a.tailOffset = max(axisSize-min(k.VectorBytes, maxByteVectorSize), 0)
		if typ == schema.Int8 {
			a.byteOrderMask ^= 0x80808080
		}
		for i := range a.tailMask {
			a.tailIndices[i] = byte(a.tailOffset + i)
			if i >= axisSize {
				a.tailMask[i] = 0xff
			}
		}
	}
	return a
}

// FindIndices fills dst, which must not be empty, with the indices for consecutive rows of src or, if innerSize exceeds 1,
// for consecutive channels.
func (a *ArgMinMax) FindIndices(dst []int32, src []byte) {
	memory.AssertLength(src, (len(dst)-1)*a.outputStride+(a.axisSize-1)*a.axisStride+min(a.outputStride, a.axisStride))
	if a.byteKernel != nil && len(src) >= maxByteVectorSize {
		rowCount := min(len(dst), (len(src)-maxByteVectorSize)/a.outputStride+1)
		a.byteKernel(dst[:rowCount], src, a)
		dst, src = dst[rowCount:], src[rowCount*a.outputStride:]
	}
	if len(dst) > 0 {
		a.kernel(dst, src, a)
	}
}

func argMinMaxPortable[T simd.Number](dst []int32, src []byte, a *ArgMinMax) {
	inputs := schema.View[T](src)
	axisStride := a.axisStride / memory.SizeOf[T]()
	outputStride := a.outputStride / memory.SizeOf[T]()
	for output := range dst {
		values := inputs[output*outputStride:]
		best, bestIndex := values[0], 0
		for i := range a.axisSize {
			x := values[i*axisStride]
			if !a.isMin && x > best || a.isMin && x < best {
				best, bestIndex = x, i
			}
		}
		dst[output] = int32(bestIndex)
	}
}
