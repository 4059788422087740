package interp

import (
	"math"

	"github.com/tflrun/tflrun/pal"
	"github.com/tflrun/tflrun/schema"
)

// codec converts between float32 values and as many leading elements of data. Only integer types use params.
type codec struct {
	decode func(values []float32, data []byte, params pal.QuantizationParams)
	encode func(data []byte, values []float32, params pal.QuantizationParams) (clippedCount int)
}

var codecs = map[schema.Type]codec{
	schema.Int8:     newIntegerCodec[int8](),
	schema.Uint8:    newIntegerCodec[uint8](),
	schema.Int16:    newIntegerCodec[int16](),
	schema.Uint16:   newIntegerCodec[uint16](),
	schema.Int32:    newIntegerCodec[int32](),
	schema.Uint32:   newIntegerCodec[uint32](),
	schema.Int64:    newIntegerCodec[int64](),
	schema.Uint64:   newIntegerCodec[uint64](),
	schema.Float16:  newCastCodec(pal.FromFloat16, pal.ToFloat16),
	schema.BFloat16: newCastCodec(pal.FromBFloat16, pal.ToBFloat16),
	schema.Float64:  newCastCodec(func(x float64) float32 { return float32(x) }, func(x float32) float64 { return float64(x) }),
	schema.Bool: newCastCodec(func(b uint8) float32 { return float32(min(b, 1)) }, func(x float32) uint8 {
		if x == 0 {
			return 0
		}
		return 1
	}),
	schema.Float32: {
		decode: func(values []float32, data []byte, _ pal.QuantizationParams) { copy(schema.BytesOf(values), data) },
		encode: func(data []byte, values []float32, _ pal.QuantizationParams) int {
			copy(data, schema.BytesOf(values))
			return 0
		},
	},
}

// newCastCodec returns the codec of a type that is not quantized.
func newCastCodec[T schema.Element](toFloat32 func(T) float32, fromFloat32 func(float32) T) codec {
	return codec{
		decode: func(values []float32, data []byte, _ pal.QuantizationParams) {
			for i, element := range schema.View[T](data)[:len(values)] {
				values[i] = toFloat32(element)
			}
		},
		encode: func(data []byte, values []float32, _ pal.QuantizationParams) int {
			elements := schema.View[T](data)
			for i, x := range values {
				elements[i] = fromFloat32(x)
			}
			return 0
		},
	}
}

type integer interface {
	int8 | uint8 | int16 | uint16 | int32 | uint32 | int64 | uint64
}

func newIntegerCodec[T integer]() codec { return codec{decode: dequantize[T], encode: quantize[T]} }

func dequantize[T integer](values []float32, data []byte, params pal.QuantizationParams) {
	for i, q := range schema.View[T](data)[:len(values)] {
		values[i] = float32(params.DequantizeFloat64(float64(q)))
	}
}

// quantize rounds half away from zero and saturates. It stores NaN as the zero point, and counts it as clipped.
func quantize[T integer](data []byte, values []float32, params pal.QuantizationParams) (clippedCount int) {
	elements := schema.View[T](data)[:len(values)]
	qmin, qmax, _ := params.Type.Range()
	lowerBound, exclusiveUpperBound := float64(qmin), float64(qmax)+1
	for i, x := range values {
		// The sum of a float32 and 0.5 is exact in float64.
		scaled := float64(x / params.Scale)
		q := math.Trunc(scaled+math.Copysign(0.5, scaled)) + float64(params.ZeroPoint)
		switch {
		case q >= lowerBound && q < exclusiveUpperBound:
			elements[i] = T(q)
			continue
		case q < lowerBound:
			elements[i] = T(qmin)
		case q >= exclusiveUpperBound:
			elements[i] = T(qmax)
		default:
			elements[i] = T(params.ZeroPoint)
		}
		clippedCount++
	}
	return clippedCount
}
