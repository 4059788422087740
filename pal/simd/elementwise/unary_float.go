package elementwise

import (
	"sync"
	"unsafe"

	"github.com/tflrun/tflrun/pal"
	"github.com/tflrun/tflrun/schema"
)

// functionKernels holds the name of each function's microkernel, and its approximate instruction count.
var functionKernels = [pal.FunctionCount]struct {
	assembly     *assemblyGroup
	instructions int
}{
	pal.FnAbs: {&absAssembly, 3}, pal.FnNeg: {&negAssembly, 3}, pal.FnSign: {&signAssembly, 6}, pal.FnSquare: {&squareAssembly, 3},
	pal.FnSqrt: {&sqrtAssembly, 12}, pal.FnRsqrt: {&rsqrtAssembly, 20}, pal.FnFloor: {&floorAssembly, 3}, pal.FnCeil: {&ceilAssembly, 3},
	pal.FnRound: {&roundAssembly, 3}, pal.FnHardSwish: {&hardSwishAssembly, 6}, pal.FnExp: {&expAssembly, 16}, pal.FnLog: {&logAssembly, 24},
	pal.FnSin: {&sinAssembly, 20}, pal.FnCos: {&cosAssembly, 20}, pal.FnLogistic: {&logisticAssembly, 20}, pal.FnTanh: {&tanhAssembly, 20},
	pal.FnElu: {&eluAssembly, 20}, pal.FnGelu: {&geluAssembly, 30}, pal.FnGeluTanh: {&geluTanhAssembly, 24},
}

func newFloatMap(typ schema.Type, f func(x float32) float32) *Map {
	if typ == schema.Float32 {
		return NewUnaryMap(f)
	}
	h := selectFloat16Builder(typ)
	return NewUnaryMap(func(x uint16) uint16 { return h.narrow(f(h.widen(x))) })
}

// float16Tables holds every value of the functions that round several times, which is slow in any loop.
var float16Tables = [pal.FunctionCount]func() *[1 << 16]uint16{
	pal.FnGelu:     sync.OnceValue(pal.FnGelu.TabulateFloat16),
	pal.FnGeluTanh: sync.OnceValue(pal.FnGeluTanh.TabulateFloat16),
}

// NewFunction returns the Map of a function of floats of 16 or 32 bits. The assembly of a transcendental function is
// within a few units in the last place of pal's.
func (k *Kernels) NewFunction(f pal.Function, typ schema.Type) *Map {
	if table := float16Tables[f]; table != nil && typ == schema.Float16 {
		return newFloat16Lookup(table())
	}
	m := newFloatMap(typ, f.Apply)
	if (f == pal.FnSin || f == pal.FnCos) && typ == schema.Float32 && k.sinCos[0] != nil {
		m.microkernel, m.cyclesPerElement = withLargeAngleFallback(k.sinCos[f-pal.FnSin], f), 1
	}
	return k.withAssembly(m, functionKernels[f].instructions, functionKernels[f].assembly, typ)
}

// withLargeAngleFallback computes in Go the arguments that the assembly passes through because they are too large. They are
// outside [-1, 1], unlike any result.
func withLargeAngleFallback(sinCos func(dst, src []float32) int32, f pal.Function) microkernel {
	return func(dst, a, _, _ unsafe.Pointer, _, columns int, _ *Map) {
		results := unsafe.Slice((*float32)(dst), columns)
		if sinCos(results, unsafe.Slice((*float32)(a), columns)) == 0 {
			return
		}
		for i, x := range results {
			if x < -1 || x > 1 {
				results[i] = f.Apply(x)
			}
		}
	}
}

// NewSwish returns the Map of x * logistic(x) in float32, bit-identical to LOGISTIC followed by MUL.
func (k *Kernels) NewSwish() *Map {
	m := NewUnaryMap(func(x float32) float32 { return x * pal.FnLogistic.Apply(x) })
	return k.withAssembly(m, functionKernels[pal.FnLogistic].instructions, &swishAssembly, schema.Float32)
}

// NewPower returns the Map that raises float32 values to a small positive power, by multiplying.
func (k *Kernels) NewPower(exponent int) *Map {
	m := NewUnaryMap(func(x float32) float32 {
		power := x
		for range exponent - 1 {
			power *= x
		}
		return power
	})
	m.shift = int32(exponent - 1)
	return k.withAssembly(m, 3+exponent, &powerAssembly, schema.Float32)
}

// NewClamp returns the Map that limits floats to an interval.
func (k *Kernels) NewClamp(limits pal.Interval, typ schema.Type) *Map {
	m := newFloatMap(typ, limits.Clamp)
	m.setFloatLimits(limits)
	return k.withAssembly(m, 3, &clampAssembly, typ)
}

// NewLeakyRelu returns the Map that multiplies negative floats by alpha.
func (k *Kernels) NewLeakyRelu(alpha float32, typ schema.Type) *Map {
	prelu := pal.SelectFloatOperation[float32](pal.Prelu)
	m := newFloatMap(typ, func(x float32) float32 { return prelu(x, alpha) })
	m.factorA = floatBits(alpha)
	return k.withAssembly(m, 4, &leakyReluAssembly, typ)
}

// NewFakeQuant returns the Map that rounds float32 values to a grid.
func (k *Kernels) NewFakeQuant(q pal.FakeQuant) *Map {
	m := NewUnaryMap(q.Apply)
	m.setFloatLimits(q.Interval)
	m.factorA, m.factorB = floatBits(q.InverseScale), floatBits(q.Scale)
	return k.withAssembly(m, 10, &fakeQuantAssembly, schema.Float32)
}

// NewSignFunction returns the Map of FnAbs, FnNeg or FnSign for signed integers, which wrap around, or for float64.
func (k *Kernels) NewSignFunction(f pal.Function, typ schema.Type) *Map {
	build := newSignFunction[float64]
	switch typ {
	case schema.Int8:
		build = newSignFunction[int8]
	case schema.Int16:
		build = newSignFunction[int16]
	case schema.Int32:
		build = newSignFunction[int32]
	case schema.Int64:
		build = newSignFunction[int64]
	}
	return k.withAssembly(build(f), 3, functionKernels[f].assembly, typ)
}

func newSignFunction[T pal.Integer | pal.Float](f pal.Function) *Map {
	switch f {
	case pal.FnAbs:
		return NewUnaryMap(func(x T) T { return max(x, -x) })
	case pal.FnNeg:
		return NewUnaryMap(func(x T) T { return -x })
	}
	return NewUnaryMap(pal.Sign[T])
}
