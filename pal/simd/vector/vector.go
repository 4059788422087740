package vector

import (
	"github.com/tflrun/tflrun/internal/memory"
	"github.com/tflrun/tflrun/pal"
	"github.com/tflrun/tflrun/schema"
)

// Unpack is pal.Unpack.
func (t *Kernels) Unpack(dst []int8, src []byte, typ schema.Type, first int) {
	shift := 1 // from bytes to values
	if typ == schema.Int2 {
		shift = 2
	}
	if unpack := t.unpack[typ]; unpack != nil && first>>shift<<shift == first {
		bytes := len(dst) >> shift
		unpack(dst, src[first>>shift:first>>shift+bytes])
		dst, first = dst[bytes<<shift:], first+bytes<<shift
	}
	if len(dst) > 0 {
		pal.Unpack(dst, src, typ, first)
	}
}

// ScaleInt8s fills dst with consecutive groups of the values of src, each times its own scale.
func (t *Kernels) ScaleInt8s(dst []float32, src []int8, scales []float32, width int) {
	t.scaleInt8s(dst[:len(scales)*width:len(dst)], src[:len(scales)*width:len(src)], scales, width)
}

func scaleInt8sPortable(dst []float32, src []int8, scales []float32, width int) {
	for g, scale := range scales {
		group := dst[g*width:][:width]
		for i, v := range src[g*width:][:width] {
			group[i] = float32(v) * scale
		}
	}
}

// SelectAccumulate returns the kernel that adds the elements of src to the first elements of dst, for float32, bool, int32,
// int64 or an 8-bit integer. Integers wrap around, and bools are combined by OR.
func (t *Kernels) SelectAccumulate(typ schema.Type) func(dst, src []byte) {
	kernel, start := t.selectAccumulateKernel(typ), []int{0}
	return func(dst, src []byte) { kernel(dst[:len(src):len(dst)], src, start, len(src)) }
}

// SelectScatterAdd returns the kernel that adds consecutive runs of src at the offsets of dst, for the types of
// SelectAccumulate.
func (t *Kernels) SelectScatterAdd(typ schema.Type) func(dst, src []byte, offsets []int, runBytes int) {
	kernel := t.selectAccumulateKernel(typ)
	return func(dst, src []byte, offsets []int, runBytes int) {
		for _, offset := range offsets {
			_ = dst[offset : offset+runBytes : len(dst)]
		}
		kernel(dst, src[:len(offsets)*runBytes:len(src)], offsets, runBytes)
	}
}

func (t *Kernels) selectAccumulateKernel(typ schema.Type) func(dst, src []byte, offsets []int, runBytes int) {
	return map[schema.Type]func(dst, src []byte, offsets []int, runBytes int){
		schema.Int8: t.accumulate8, schema.Uint8: t.accumulate8, schema.Int32: t.accumulate32, schema.Int64: t.accumulate64,
		schema.Float32: t.accumulateFloat, schema.Bool: t.accumulateBool,
	}[typ]
}

func accumulatePortable[T int8 | int32 | int64 | float32](dst, src []byte, offsets []int, runBytes int) {
	for r, offset := range offsets {
		accumulators := schema.View[T](dst[offset:])
		for i, v := range schema.View[T](src[r*runBytes:][:runBytes]) {
			accumulators[i] += v
		}
	}
}

func accumulateBoolPortable(dst, src []byte, offsets []int, runBytes int) {
	for r, offset := range offsets {
		for i, v := range src[r*runBytes:][:runBytes] {
			dst[offset+i] |= v
		}
	}
}

// FillRange fills dst with start, start+step and so on. Floats accumulate their rounding errors, and integers wrap.
func FillRange[T int32 | int64 | float32](t *Kernels, dst []T, start, step T) {
	var extend func(dst []byte, vectorCount int, step int64)
	switch any(start).(type) {
	case int32:
		extend = t.extendRange32
	case int64:
		extend = t.extendRange64
	}
	head, lanes := len(dst), t.VectorBytes/memory.SizeOf[T]()
	if extend != nil && head > lanes {
		head = lanes + head%lanes
	}
	for i := range dst[:head] {
		dst[i] = start
		start += step
	}
	if head < len(dst) {
		extend(schema.BytesOf(dst[head-lanes:]), (len(dst)-head)/lanes, int64(lanes)*int64(step))
	}
}
