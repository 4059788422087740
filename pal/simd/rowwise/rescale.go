package rowwise

import (
	"math"

	"github.com/tflrun/tflrun/internal/intmath"
	"github.com/tflrun/tflrun/pal"
	"github.com/tflrun/tflrun/pal/simd"
	"github.com/tflrun/tflrun/schema"
)

// newTypeBounds returns the Bounds that add zeroPoint and saturate to the range of T.
func newTypeBounds[T simd.QuantizedInteger](zeroPoint int32) pal.Bounds {
	switch any(T(0)).(type) {
	case int8:
		return pal.Bounds{ZeroPoint: zeroPoint, Min: math.MinInt8, Max: math.MaxInt8}
	case uint8:
		return pal.Bounds{ZeroPoint: zeroPoint, Max: math.MaxUint8}
	}
	return pal.Bounds{ZeroPoint: zeroPoint, Min: math.MinInt16, Max: math.MaxInt16}
}

// Requantizer multiplies row i of src, which has width elements, by the fixed-point multiplier rows[i]. The magnitude of
// a product must be less than 2^30.
type Requantizer func(dst []byte, src []int32, rows []pal.RowMultiplier, width int)

type requantizeKernel func(dst []byte, src []int32, rows []pal.RowMultiplier, width int, zeroPoint int32)

// NewRequantizer returns a Requantizer that adds zeroPoint and saturates to the quantized type outputType. rounding is
// pal.RoundTwice or pal.RoundOnce.
func (k *Kernels) NewRequantizer(rounding pal.Rounding, outputType schema.Type, zeroPoint int32) Requantizer {
	kernel := k.requantize[outputType]
	if rounding == pal.RoundOnce {
		kernel = k.requantizeOnce[outputType]
	}
	outputBytes := outputType.Size()
	return func(dst []byte, src []int32, rows []pal.RowMultiplier, width int) {
		kernel(dst[:len(rows)*width*outputBytes], src[:len(rows)*width], rows, width, zeroPoint)
	}
}

func newPortableRequantizeKernel[T simd.QuantizedInteger](roundsOnce bool) requantizeKernel {
	return func(dst []byte, src []int32, rows []pal.RowMultiplier, width int, zeroPoint int32) {
		out := schema.View[T](dst)
		bounds := newTypeBounds[T](zeroPoint)
		for row, multiplier := range rows {
			for i := row * width; i < (row+1)*width; i++ {
				if roundsOnce {
					out[i] = T(bounds.Apply(multiplier.ApplyOnce(src[i])))
				} else {
					out[i] = T(bounds.Apply(multiplier.Apply(src[i])))
				}
			}
		}
	}
}

type affineKernel func(dst, src []byte, rows []pal.RowAffine, width int, m *AffineMap)

// AffineMap applies a different float32 affine function to each row of 32-bit values.
type AffineMap struct {
	// isInt32Input, isTiesEven and isFused are 0 or 1, for the assembly.
	isInt32Input, isTiesEven, isFused int
	outputBytes                       int
	rounding                          pal.FloatRounding
	zeroPoint                         int32
	kernel                            affineKernel
}

// NewFloatAffineMap returns the AffineMap from float32 to float32.
func (k *Kernels) NewFloatAffineMap() *AffineMap {
	return &AffineMap{outputBytes: 4, kernel: k.affine[schema.Float32]}
}

// NewQuantizingAffineMap returns the AffineMap from float32 or int32 that rounds, adds zeroPoint and saturates to the
// quantized type outputType. No result may be NaN.
func (k *Kernels) NewQuantizingAffineMap(
	inputType, outputType schema.Type, mulAdd pal.MulAddRule, rounding pal.FloatRounding, zeroPoint int32,
) *AffineMap {
	return &AffineMap{
		isInt32Input: intmath.FromBool(inputType == schema.Int32),
		isTiesEven:   intmath.FromBool(rounding == pal.TiesEven),
		isFused:      intmath.FromBool(mulAdd == pal.MulAddFused),
		outputBytes:  outputType.Size(),
		rounding:     rounding,
		zeroPoint:    zeroPoint,
		kernel:       k.affine[outputType],
	}
}

// Apply applies rows[i] to row i of src, which has width elements. dst may be src.
func (m *AffineMap) Apply(dst, src []byte, rows []pal.RowAffine, width int) {
	m.kernel(dst[:len(rows)*width*m.outputBytes], src[:len(rows)*width*4], rows, width, m)
}

func affinePortable[T simd.QuantizedInteger](dst, src []byte, rows []pal.RowAffine, width int, m *AffineMap) {
	out := schema.View[T](dst)
	bounds := newTypeBounds[T](m.zeroPoint)
	floats, ints := schema.View[float32](src), schema.View[int32](src)
	for row, affine := range rows {
		for i := row * width; i < (row+1)*width; i++ {
			x := floats[i]
			if m.isInt32Input != 0 {
				x = float32(ints[i])
			}
			out[i] = T(bounds.Apply(m.rounding.Round(affine.Apply(m.isFused != 0, x))))
		}
	}
}

func affineFloat32Portable(dst, src []byte, rows []pal.RowAffine, width int, _ *AffineMap) {
	out, in := schema.View[float32](dst), schema.View[float32](src)
	for row, affine := range rows {
		for i := row * width; i < (row+1)*width; i++ {
			out[i] = affine.Apply(pal.MulAddSeparate, in[i])
		}
	}
}
