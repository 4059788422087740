package elementwise

import (
	"math"
	"unsafe"

	"github.com/tflrun/tflrun/internal/memory"
	"github.com/tflrun/tflrun/pal"
	"github.com/tflrun/tflrun/schema"
)

// NewCast returns the Map that converts numbers as C does: integers wrap, floats are truncated, and a complex number
// gives its real part. A float that is beyond an integer type saturates, and NaN becomes zero.
func (k *Kernels) NewCast(from, to schema.Type) *Map {
	if from == schema.Bool {
		from = schema.Uint8
	}
	m := newPortableCast(from, to)
	switch [2]schema.Type{from, to} {
	case [2]schema.Type{schema.Complex64, schema.Float32}:
		from, to = schema.Int64, schema.Int32
	case [2]schema.Type{schema.Float32, schema.Complex64}:
		from, to = schema.Uint32, schema.Int64
	case [2]schema.Type{schema.Uint8, schema.Int64}:
		from = schema.Bool // which the assembly takes for any byte
	}
	return k.withAssembly(m, 4, &castAssembly, from, to)
}

func newPortableCast(from, to schema.Type) *Map {
	switch from {
	case schema.Float32:
		return newNumberCast[float32](to)
	case schema.Float64:
		return newNumberCast[float64](to)
	case schema.Float16, schema.BFloat16:
		return newCastViaFloat32(to, selectFloat16Builder(from).widen)
	case schema.Complex64:
		return newCastViaFloat32(to, func(c complex64) float32 { return real(c) })
	case schema.Int8:
		return newNumberCast[int8](to)
	case schema.Int16:
		return newNumberCast[int16](to)
	case schema.Int32:
		return newNumberCast[int32](to)
	case schema.Int64:
		return newNumberCast[int64](to)
	case schema.Uint16:
		return newNumberCast[uint16](to)
	case schema.Uint32:
		return newNumberCast[uint32](to)
	case schema.Uint64:
		return newNumberCast[uint64](to)
	}
	return newNumberCast[uint8](to)
}

// newNumberCast casts from a type that Go has. To another such type, it needs no function call per element.
func newNumberCast[A pal.Integer | pal.Float](to schema.Type) *Map {
	switch to {
	case schema.Float32:
		return newDirectCast[A, float32](to)
	case schema.Float64:
		return newDirectCast[A, float64](to)
	case schema.Bool:
		return NewUnaryMap(func(x A) bool { return x != 0 })
	case schema.Float16, schema.BFloat16, schema.Complex64:
		return newCastViaFloat32(to, func(x A) float32 { return float32(x) })
	}
	switch to.Size() {
	case 1:
		return newDirectCast[A, int8](to)
	case 2:
		return newDirectCast[A, int16](to)
	case 4:
		return newDirectCast[A, int32](to)
	}
	return newDirectCast[A, int64](to)
}

func newDirectCast[A, R pal.Integer | pal.Float](to schema.Type) *Map {
	qmin, qmax, _ := to.Range()
	m := newMap(func(dst, a, _, _ unsafe.Pointer, _, columns int, _ *Map) {
		results, low, high := unsafe.Slice((*R)(dst), columns), A(qmin), A(qmax)
		for i, x := range unsafe.Slice((*A)(a), columns) {
			truncates := A(1)/2 != 0 && R(1)/2 == 0 // a constant: A is a float type and R is not
			switch {
			case !truncates:
				results[i] = R(x)
			case x > low && x < high:
				results[i] = R(int64(x))
			default:
				results[i] = R(truncateSaturating(float64(x), qmin, qmax))
			}
		}
	}, memory.SizeOf[R](), [maxOperands]int{memory.SizeOf[A]()})
	m.cyclesPerElement = 2
	return m
}

// newCastViaFloat32 casts what a function reads as float32.
func newCastViaFloat32[A schema.Element](to schema.Type, read func(A) float32) *Map {
	switch to {
	case schema.Float32:
		return NewUnaryMap(read)
	case schema.Float64:
		return NewUnaryMap(func(x A) float64 { return float64(read(x)) })
	case schema.Float16, schema.BFloat16:
		narrow := selectFloat16Builder(to).narrow
		return NewUnaryMap(func(x A) uint16 { return narrow(read(x)) })
	case schema.Complex64:
		return NewUnaryMap(func(x A) complex64 { return complex(read(x), 0) })
	case schema.Bool:
		return NewUnaryMap(func(x A) bool { return read(x) != 0 })
	}
	qmin, qmax, _ := to.Range()
	convert := func(x A) int64 { return truncateSaturating(float64(read(x)), qmin, qmax) }
	switch to.Size() {
	case 1:
		return NewUnaryMap(func(x A) int8 { return int8(convert(x)) })
	case 2:
		return NewUnaryMap(func(x A) int16 { return int16(convert(x)) })
	case 4:
		return NewUnaryMap(func(x A) int32 { return int32(convert(x)) })
	}
	return NewUnaryMap(convert)
}

func truncateSaturating(x float64, qmin, qmax int64) int64 {
	switch {
	case x >= float64(qmax):
		return qmax
	case x <= float64(qmin):
		return qmin
	case math.IsNaN(x):
		return 0
	}
	return int64(x)
}
