package elementwise

import (
	"math"

	"github.com/tflrun/tflrun/pal"
	"github.com/tflrun/tflrun/schema"
)

// NewQuantizedFunctionMap returns the portable Map of a function between quantized types.
func NewQuantizedFunctionMap(c pal.QuantizedFunction, from, to schema.Type) *Map {
	switch from {
	case schema.Int8:
		return newTypedFunctionMap[int8](c, to)
	case schema.Uint8:
		return newTypedFunctionMap[uint8](c, to)
	case schema.Int16:
		return newTypedFunctionMap[int16](c, to)
	}
	return newTypedFunctionMap[int32](c, to)
}

func newTypedFunctionMap[T quantizedValue](c pal.QuantizedFunction, to schema.Type) *Map {
	switch to.Size() {
	case 1:
		return NewUnaryMap(func(q T) int8 { return int8(c(int32(q))) })
	case 2:
		return NewUnaryMap(func(q T) int16 { return int16(c(int32(q))) })
	}
	return NewUnaryMap(func(q T) int32 { return c(int32(q)) })
}

// NewRequantize returns the Map that applies r. Between 8-bit types a lookup table is faster.
func (k *Kernels) NewRequantize(r pal.RequantizeParams, from, to schema.Type) *Map {
	m := NewQuantizedFunctionMap(r.Apply, from, to)
	hasKernel := r.Positive.Rounding == pal.RoundTwice || r.Positive.Rounding == pal.RoundOnce
	if r.Positive.Shift > 0 || !hasKernel || from == schema.Int32 && r.InputZeroPoint != 0 ||
		to == schema.Int32 && (r.ZeroPoint != 0 || r.Positive.Factor*(1<<16) > maxExactResult) {
		return m
	}
	m.zeroPointA, m.scaleA = r.InputZeroPoint, k.requant.NewVectorMultiplier(r.Positive.Scaler)
	m.setBounds(r.Bounds)
	if r.Positive == r.Negative && !r.Positive.Negates {
		return k.withAssembly(m, 16, &requantizeAssembly, from, to)
	}
	sign := map[bool]int32{false: 1, true: -1}
	m.factorA = sign[r.Positive.Negates]
	m.factorB = sign[r.Negative.Negates]
	m.scaleOut = k.requant.NewVectorMultiplier(r.Negative.Scaler)
	return k.withAssembly(m, 30, &signedRequantizeAssembly, from, to)
}

// NewInt16Sqrt returns the Map of the int16 square root.
func (k *Kernels) NewInt16Sqrt(in, out pal.QuantizationParams) *Map {
	m := NewQuantizedFunctionMap(pal.ElementwiseRules{}.NewQuantizedFunction(pal.FnSqrt, in, out), schema.Int16, schema.Int16)
	m.zeroPointA = in.ZeroPoint
	m.factorA = floatBits(in.Scale)
	m.factorB = floatBits(out.Scale)
	m.setBounds(out.Bounds())
	return k.withAssembly(m, 30, &quantizedSqrtAssembly, schema.Int16)
}

// NewQuantize returns the Map from float32 to a type of 8 or 16 bits.
func (k *Kernels) NewQuantize(q pal.Quantizer, to schema.Type) *Map {
	m := NewUnaryMap(func(x float32) int8 { return int8(q.Apply(x)) })
	if to == schema.Int16 {
		m = NewUnaryMap(func(x float32) int16 { return int16(q.Apply(x)) })
	}
	narrow := q.Max-q.Min < math.MaxUint8
	if q.InFloat64 || q.Factor < 0x1p-60 || q.Factor > 0x1p60 || narrow && q.Multiplies {
		return m
	}
	assembly, scale, inverse := &quantizeAssembly, q.Factor, 1/q.Factor
	if q.Multiplies {
		assembly, scale, inverse = &quantizeEvenAssembly, inverse, scale
	}
	m.factorA = floatBits(inverse)
	m.factorB = floatBits(-scale)
	m.zeroPointOut = q.ZeroPoint
	if narrow {
		assembly = &quantizeNarrowAssembly
	} else if to.Size() == 1 {
		m.zeroPointOut = int32(uint32(uint16(q.ZeroPoint)) * 0x10001) // it is added in 16 bits
		if !q.Multiplies && isSplitReciprocalExact(scale) {
			assembly, m.factorB = &quantizeSplitAssembly, floatBits(float32(1/float64(scale)-float64(inverse)))
		}
	}
	m.setFloatLimits(pal.Interval{Min: scale * float32(q.Min-q.ZeroPoint), Max: scale * float32(q.Max-q.ZeroPoint)})
	return k.withAssembly(m, 9, assembly, to)
}

// isSplitReciprocalExact reports whether x times the inverse, as the sum of two floats, rounds to the same integer up to 255
// as the float32 quotient does. That product is off by about 4 parts in 2^49. The quotient rounds up from just below
// each tie, where its mantissa of 25 bits ends in 16 ones. So a quotient misses that point by at least as many parts in
// 2^49 as the divisor's mantissa misses a multiple of 2^16, and by 2^16 of them if it is one.
func isSplitReciprocalExact(divisor float32) bool {
	lowMantissa := int16(math.Float32bits(divisor))
	return lowMantissa == 0 || lowMantissa > 8 || lowMantissa < -8
}

// NewChannelQuantize returns the Map from float32 values, float32 scales and int32 zero points to 8 or 16 bits.
func (k *Kernels) NewChannelQuantize(to schema.Type) *Map {
	bounds := pal.QuantizationParams{Type: to}.Bounds()
	quantize := func(x, scale float32, zero int32) int32 {
		q := pal.Quantizer{Factor: scale, ZeroPoint: zero, Min: bounds.Min, Max: bounds.Max}
		return q.Apply(x)
	}
	m := newTernaryMap(func(x, scale float32, zero int32) int8 { return int8(quantize(x, scale, zero)) })
	if to == schema.Int16 {
		m = newTernaryMap(func(x, scale float32, zero int32) int16 { return int16(quantize(x, scale, zero)) })
	}
	m.low, m.high = floatBits(-1<<17), floatBits(1<<17) // storing saturates
	return k.withAssembly(m, 12, &channelQuantizeAssembly, to)
}

// NewDequantize returns the Map to float32 from int16, uint8 or, for any other type, int8.
func (k *Kernels) NewDequantize(d pal.Dequantizer) *Map {
	from := schema.Int8
	m := NewUnaryMap(func(q int8) float32 { return d.Apply(int32(q)) })
	switch d.Type {
	case schema.Uint8:
		from, m = d.Type, NewUnaryMap(func(q uint8) float32 { return d.Apply(int32(q)) })
	case schema.Int16:
		from, m = d.Type, NewUnaryMap(func(q int16) float32 { return d.Apply(int32(q)) })
	}
	m.zeroPointA = d.ZeroPoint
	m.factorA = floatBits(d.Scale)
	m.factorB = floatBits(d.Offset)
	if d.MulAdd == pal.MulAddFused {
		return k.withAssembly(m, 4, &dequantizeFusedAssembly, from)
	}
	return k.withAssembly(m, 4, &dequantizeAssembly, from)
}

// NewChannelDequantize returns the Map from integers, float32 scales and int32 zero points to float32.
func (k *Kernels) NewChannelDequantize(from schema.Type) *Map {
	m := newTernaryMap(dequantize[int16])
	switch from {
	case schema.Int8:
		m = newTernaryMap(dequantize[int8])
	case schema.Uint8:
		m = newTernaryMap(dequantize[uint8])
	}
	return k.withAssembly(m, 6, &channelDequantizeAssembly, from)
}

func dequantize[T quantizedValue](q T, scale float32, zero int32) float32 {
	return pal.QuantizationParams{Scale: scale, ZeroPoint: zero}.Dequantize(int32(q))
}
