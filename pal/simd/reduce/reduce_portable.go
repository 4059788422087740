package reduce

import (
	"encoding/binary"
	"unsafe"

	"github.com/tflrun/tflrun/pal/simd"
	"github.com/tflrun/tflrun/schema"
)

func selectPortable(inputType, accType schema.Type) reduceKernels {
	switch inputType {
	case schema.Int8:
		return selectPortableForInput[int8](accType)
	case schema.Uint8:
		return selectPortableForInput[uint8](accType)
	case schema.Int16:
		return selectPortableForInput[int16](accType)
	case schema.Int32:
		return selectPortableForInput[int32](accType)
	case schema.Int64:
		return reduceKernels{reduceWindowsPortable[int64, int64], reduceRowsPortable[int64, int64]}
	}
	return reduceKernels{reduceWindowsPortable[float32, float32], reduceRowsPortable[float32, float32]}
}

func selectPortableForInput[In simd.Number](accType schema.Type) reduceKernels {
	switch accType {
	case schema.Int16:
		return reduceKernels{reduceWindowsPortable[In, int16], reduceRowsPortable[In, int16]}
	case schema.Int32:
		return reduceKernels{reduceWindowsPortable[In, int32], reduceRowsPortable[In, int32]}
	case schema.Int64:
		return reduceKernels{reduceWindowsPortable[In, int64], reduceRowsPortable[In, int64]}
	}
	return reduceKernels{reduceWindowsPortable[In, In], reduceRowsPortable[In, In]}
}

// extractScalar returns the first element of vector.
func extractScalar[T simd.Number](vector *broadcastValue) T {
	aligned := binary.NativeEndian.Uint64(vector[:])
	return *(*T)(unsafe.Pointer(&aligned))
}

func reduceWindowsPortable[In, Acc simd.Number](dst, src []byte, r *Reducer, outputCount, channelCount, rowCount, tapCount int) {
	initial, limit := extractScalar[Acc](&r.initial), extractScalar[Acc](&r.limit)
	for output := range outputCount {
		acc := schema.View[Acc](dst[output*r.strides.Dst:])[:channelCount]
		for c := range acc {
			acc[c] = initial
		}
		for row := range rowCount {
			for tap := range tapCount {
				accumulateChannels(r.op, acc, schema.View[In](src[output*r.strides.Src+row*r.strides.Row+tap*r.strides.Tap:])[:channelCount])
			}
		}
		if r.op < Mean {
			continue
		}
		for c, x := range acc {
			if r.op == Mean {
				acc[c] = min(max(x/Acc(rowCount*tapCount), extractScalar[Acc](&r.meanMin)), limit)
			} else if r.op == Max && x > limit || r.op == Min && x < limit {
				acc[c] = limit
			}
		}
	}
}

func accumulateChannels[In, Acc simd.Number](op Op, acc []Acc, values []In) {
	acc = acc[:len(values)]
	switch op {
	case Sum, Mean:
		for c, x := range values {
			acc[c] += Acc(x)
		}
	case SumSquares:
		for c, x := range values {
			acc[c] += square[Acc](x)
		}
	case Product:
		for c, x := range values {
			acc[c] *= Acc(x)
		}
	case Max:
		for c, x := range values {
			acc[c] = maxIgnoringNaN(acc[c], Acc(x))
		}
	default:
		for c, x := range values {
			acc[c] = minIgnoringNaN(acc[c], Acc(x))
		}
	}
}

// square returns x*x, rounded before it is accumulated, as in a MUL followed by a SUM.
func square[Acc, In simd.Number](x In) Acc { return Acc(Acc(x) * Acc(x)) } //nolint:unconvert // It forbids fused multiply-add.

// maxIgnoringNaN and minIgnoringNaN return acc if x is NaN, unlike the builtin max and min.
func maxIgnoringNaN[T simd.Number](acc, x T) T {
	if x > acc {
		return x
	}
	return acc
}

func minIgnoringNaN[T simd.Number](acc, x T) T {
	if x < acc {
		return x
	}
	return acc
}

func reduceRowsPortable[In, Acc simd.Number](dst, src []byte, r *Reducer, outputCount, length int) {
	initial := extractScalar[Acc](&r.initial)
	results := schema.View[Acc](dst)[:outputCount]
	for output := range results {
		results[output] = reduceRow(r.op, initial, schema.View[In](src[output*r.strides.Src:])[:length])
	}
}

func reduceRow[In, Acc simd.Number](op Op, acc Acc, values []In) Acc {
	switch op {
	case Sum:
		for _, x := range values {
			acc += Acc(x)
		}
	case SumSquares:
		for _, x := range values {
			acc += square[Acc](x)
		}
	case Product:
		for _, x := range values {
			acc *= Acc(x)
		}
	case Max:
		for _, x := range values {
			acc = maxIgnoringNaN(acc, Acc(x))
		}
	default:
		for _, x := range values {
			acc = minIgnoringNaN(acc, Acc(x))
		}
	}
	return acc
}
