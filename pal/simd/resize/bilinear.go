package resize

import (
	"github.com/tflrun/tflrun/pal"
	"github.com/tflrun/tflrun/pal/simd"
	"github.com/tflrun/tflrun/schema"
)

type (
	horizontalKernel func(dst []int32, src []byte, b *Bilinear)
	verticalKernel   func(dst []byte, top, bottom []int32, weight int32, fraction float32, b *Bilinear)
	blendKernel      func(dst, top, bottom []byte, fraction float32, b *Bilinear)
)

// bilinearColumn is a pal.BilinearTap whose positions count bytes.
type bilinearColumn struct {
	low, high            int
	weight               int32
	fraction, complement float32
}

// Bilinear computes the rows of a resized feature map. Under a separable rule it interpolates each source row horizontally,
// to 32 bits per value, and then two such rows vertically with full vectors. Under the others it blends four pixels at once.
type Bilinear struct {
	columns                    []bilinearColumn
	channelCount, pixelBytes   int
	srcRowBytes, dstValueCount int
	elementBytes               int
	rule                       pal.BilinearRule
	// awayMask has every bit set if ties round away from zero.
	awayMask int32

	horizontal horizontalKernel
	vertical   verticalKernel
	blend      blendKernel
}

// NewBilinear prepares rows with a pixel for each tap. The rule must be one that pal gives the type.
func (t *Kernels) NewBilinear(rule pal.BilinearRule, typ schema.Type, taps []pal.BilinearTap, channelCount int) *Bilinear {
	b := &Bilinear{
		columns: make([]bilinearColumn, len(taps)), channelCount: channelCount, pixelBytes: channelCount * typ.Size(),
		dstValueCount: len(taps) * channelCount, elementBytes: typ.Size(), rule: rule, horizontal: t.horizontal[typ], vertical: t.vertical[typ], blend: t.blend,
	}
	switch rule {
	case pal.BilinearQ10:
		b.awayMask = -1
	case pal.BilinearFloatProducts:
		b.blend = t.blendProducts
	case pal.BilinearFloatFused:
		b.blend = t.blendFused
	}
	for i, tap := range taps {
		b.columns[i] = bilinearColumn{tap.Low * b.pixelBytes, tap.High * b.pixelBytes, tap.Weight, tap.Fraction, 1 - tap.Fraction}
		b.srcRowBytes = max(b.srcRowBytes, (tap.High+1)*b.pixelBytes)
	}
	return b
}

// InterpolateHorizontally resizes a source row to the output's width.
func (b *Bilinear) InterpolateHorizontally(dst []int32, src []byte) {
	b.horizontal(dst[:b.dstValueCount], src[:b.srcRowBytes], b)
}

// InterpolateVertically computes an output row from two results of InterpolateHorizontally.
func (b *Bilinear) InterpolateVertically(dst []byte, top, bottom []int32, tap pal.BilinearTap) {
	b.vertical(dst[:b.dstValueCount*b.elementBytes], top[:b.dstValueCount], bottom[:b.dstValueCount], tap.Weight, tap.Fraction, b)
}

// Blend makes an output row from two source rows.
func (b *Bilinear) Blend(dst, top, bottom []byte, fraction float32) {
	b.blend(dst[:b.dstValueCount*b.elementBytes], top[:b.srcRowBytes], bottom[:b.srcRowBytes], fraction, b)
}

func horizontalPortable[T simd.QuantizedInteger](dst []int32, src []byte, b *Bilinear) {
	for x, column := range b.columns {
		left, right := schema.View[T](src[column.low:]), schema.View[T](src[column.high:])
		for c := range b.channelCount {
			dst[x*b.channelCount+c] = int32(left[c])*(pal.BilinearOne-column.weight) + int32(right[c])*column.weight
		}
	}
}

func verticalPortable[T simd.QuantizedInteger](dst []byte, top, bottom []int32, weight int32, _ float32, b *Bilinear) {
	out := schema.View[T](dst)
	for i := range out {
		out[i] = T(b.rule.Round(int64(top[i])*int64(pal.BilinearOne-weight) + int64(bottom[i])*int64(weight)))
	}
}

func viewAsFloats(bits []int32) []float32 { return schema.View[float32](schema.BytesOf(bits)) }

func horizontalFloatPortable(dst []int32, src []byte, b *Bilinear) {
	out := viewAsFloats(dst)
	for x, column := range b.columns {
		left, right := schema.View[float32](src[column.low:]), schema.View[float32](src[column.high:])
		for c := range b.channelCount {
			out[x*b.channelCount+c] = float32(left[c]*column.complement) + float32(right[c]*column.fraction)
		}
	}
}

func verticalFloatPortable(dst []byte, top, bottom []int32, _ int32, fraction float32, _ *Bilinear) {
	out, lower := schema.View[float32](dst), viewAsFloats(bottom)
	for i, upper := range viewAsFloats(top) {
		out[i] = float32(upper*(1-fraction)) + float32(lower[i]*fraction)
	}
}

func blendPortable(dst, top, bottom []byte, fraction float32, b *Bilinear) {
	for x, column := range b.columns {
		for c := range b.channelCount {
			left, right := column.low+c, column.high+c
			value := b.rule.Blend(float32(top[left]), float32(top[right]), float32(bottom[left]), float32(bottom[right]), fraction, column.fraction)
			dst[x*b.channelCount+c] = uint8(value + 0.5)
		}
	}
}
