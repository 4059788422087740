package elementwise

import (
	"math"
	"unsafe"

	"github.com/tflrun/tflrun/internal/memory"
	"github.com/tflrun/tflrun/pal"
	"github.com/tflrun/tflrun/schema"
)

// portableBuilder builds the portable Maps of one unquantized type.
type portableBuilder interface {
	newOperation(op pal.Operation, limits pal.Interval) *Map
	newComparison(relation pal.Relation) *Map
}

type integerBuilder[T pal.Integer] struct{}

func (integerBuilder[T]) newOperation(op pal.Operation, limits pal.Interval) *Map {
	f := pal.SelectIntegerOperation[T](op, 8*memory.SizeOf[T]())
	if f == nil || limits == pal.Unbounded() {
		return newBinaryMap(f)
	}
	low, high := convertIntegerLimits(limits)
	return newBinaryMap(func(a, b T) T { return T(min(max(int64(f(a, b)), low), high)) })
}

// convertIntegerLimits converts the ends of an activation, which are small or infinite.
func convertIntegerLimits(limits pal.Interval) (low, high int64) {
	low, high = math.MinInt64, math.MaxInt64
	if limits.Min > math.MinInt32 {
		low = int64(limits.Min)
	}
	if limits.Max < math.MaxInt32 {
		high = int64(limits.Max)
	}
	return low, high
}

func (integerBuilder[T]) newComparison(relation pal.Relation) *Map {
	return newBinaryMap(pal.SelectComparison[T](relation))
}

type floatBuilder[T pal.Float] struct{}

func withClamp[T pal.Float](op pal.Operation, limits pal.Interval) func(a, b T) T {
	f, low, high := pal.SelectFloatOperation[T](op), T(limits.Min), T(limits.Max)
	if f == nil || limits == pal.Unbounded() {
		return f
	}
	return func(a, b T) T { return min(max(f(a, b), low), high) }
}

func (floatBuilder[T]) newOperation(op pal.Operation, limits pal.Interval) *Map {
	return newBinaryMap(withClamp[T](op, limits))
}

func (floatBuilder[T]) newComparison(relation pal.Relation) *Map {
	return newBinaryMap(pal.SelectComparison[T](relation))
}

// float16Builder computes on 16-bit floats by way of float32.
type float16Builder struct {
	widen  func(uint16) float32
	narrow func(float32) uint16
}

func selectFloat16Builder(t schema.Type) float16Builder {
	if t == schema.BFloat16 {
		return float16Builder{pal.FromBFloat16, pal.ToBFloat16}
	}
	return float16Builder{pal.FromFloat16, pal.ToFloat16}
}

func (h float16Builder) newOperation(op pal.Operation, limits pal.Interval) *Map {
	f := withClamp[float32](op, limits)
	if f == nil {
		return nil
	}
	return newBinaryMap(func(a, b uint16) uint16 { return h.narrow(f(h.widen(a), h.widen(b))) })
}

func (h float16Builder) newComparison(relation pal.Relation) *Map {
	compare := pal.SelectComparison[float32](relation)
	return newBinaryMap(func(a, b uint16) bool { return compare(h.widen(a), h.widen(b)) })
}

// selectPortableBuilder treats bool as uint8.
func selectPortableBuilder(t schema.Type) portableBuilder {
	switch t {
	case schema.Float32:
		return floatBuilder[float32]{}
	case schema.Float64:
		return floatBuilder[float64]{}
	case schema.Float16, schema.BFloat16:
		return selectFloat16Builder(t)
	case schema.Int8:
		return integerBuilder[int8]{}
	case schema.Int16:
		return integerBuilder[int16]{}
	case schema.Int32:
		return integerBuilder[int32]{}
	case schema.Int64:
		return integerBuilder[int64]{}
	case schema.Uint16:
		return integerBuilder[uint16]{}
	case schema.Uint32:
		return integerBuilder[uint32]{}
	case schema.Uint64:
		return integerBuilder[uint64]{}
	}
	return integerBuilder[uint8]{}
}

var operationAssembly = [pal.OperationCount]*assemblyGroup{
	pal.Add: &addAssembly, pal.Sub: &subAssembly, pal.Mul: &mulAssembly, pal.Div: &divAssembly, pal.Maximum: &maximumAssembly, pal.Minimum: &minimumAssembly,
	pal.SquaredDifference: &squaredDifferenceAssembly, pal.Prelu: &preluAssembly, pal.Pow: &powAssembly, pal.Atan2: &atan2Assembly,
	pal.FloorDiv: &floorDivAssembly, pal.FloorMod: &floorModAssembly, pal.And: &andAssembly, pal.Or: &orAssembly, pal.Xor: &xorAssembly,
	pal.RightShift: &rightShiftAssembly,
}

var clampedAssembly = [pal.OperationCount]*assemblyGroup{
	pal.Add: &addClampedAssembly, pal.Sub: &subClampedAssembly, pal.Mul: &mulClampedAssembly, pal.Div: &divClampedAssembly,
}

func isFloat(t schema.Type) bool {
	return t == schema.Float32 || t == schema.Float16 || t == schema.BFloat16 || t == schema.Float64
}

// NewOperation returns the Map of an operation on unquantized numbers, or nil if typ does not have it. Only addition,
// subtraction, multiplication and division may have limits.
func (k *Kernels) NewOperation(op pal.Operation, typ schema.Type, limits pal.Interval) *Map {
	if typ == schema.Complex64 && op == pal.Mul {
		return k.withAssembly(newMap(multiplyComplex, 8, [maxOperands]int{8, 8}), 12, operationAssembly[op], typ)
	}
	if typ == schema.Int64 && op == pal.FloorMod {
		return newMap(floorModInt64, 8, [maxOperands]int{8, 8})
	}
	if op == pal.Xor {
		typ = [...]schema.Type{1: schema.Uint8, 2: schema.Uint16, 4: schema.Uint32, 8: schema.Uint64}[typ.Size()]
	}
	m := selectPortableBuilder(typ).newOperation(op, limits)
	if m == nil {
		return nil
	}
	if isFloat(typ) {
		m.setFloatLimits(limits)
	} else {
		m.low64, m.high64 = convertIntegerLimits(limits)
		m.low, m.high = pal.Saturate32(m.low64), pal.Saturate32(m.high64)
		if limits != pal.Unbounded() && (typ != schema.Int32 || op == pal.Div) {
			return k.withAssembly(m, typ.Size(), clampedAssembly[op], typ)
		}
	}
	return k.withAssembly(m, typ.Size(), operationAssembly[op], typ)
}

// multiplyComplex rounds each step to float32, as C does; Go's own product works in float64.
func multiplyComplex(dst, a, b, _ unsafe.Pointer, rows, columns int, m *Map) {
	for row := range rows {
		results := unsafe.Slice((*complex64)(dst), rows*columns)[row*columns:][:columns]
		left, right := getOperandRow[complex64](m, 0, a, row), getOperandRow[complex64](m, 1, b, row)
		for i := range results {
			x, y := left.get(i), right.get(i)
			results[i] = complex(float32(real(x)*real(y))-float32(imag(x)*imag(y)), float32(real(x)*imag(y))+float32(imag(x)*real(y)))
		}
	}
}

// floorModInt64 has no SIMD version, so it at least avoids a function call per element.
func floorModInt64(dst, a, b, _ unsafe.Pointer, rows, columns int, m *Map) {
	for row := range rows {
		results := unsafe.Slice((*int64)(dst), rows*columns)[row*columns:][:columns]
		left, right := getOperandRow[int64](m, 0, a, row), getOperandRow[int64](m, 1, b, row)
		for i := range results {
			results[i] = pal.FloorModulo(left.get(i), right.get(i))
		}
	}
}

func (c *mapParams) setFloatLimits(limits pal.Interval) {
	c.low, c.high = floatBits(limits.Min), floatBits(limits.Max)
}
