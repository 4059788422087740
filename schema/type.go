package schema

import "strconv"

// Type is the element type of a tensor.
type Type uint8

// The element types, numbered as in the file format.
const (
	Float32 Type = iota
	Float16
	Int32
	Uint8
	Int64
	String
	Bool
	Int16
	Complex64
	Int8
	Float64
	Complex128
	Uint64
	Resource
	Variant
	Uint32
	Uint16
	Int4
	BFloat16
	Int2
	Uint4
	Float8E4M3
	Float8E5M2
)

var typeProperties = [...]struct {
	name string
	bits int
}{
	Float32: {"float32", 32}, Float16: {"float16", 16}, Int32: {"int32", 32}, Uint8: {"uint8", 8}, Int64: {"int64", 64},
	String: {"string", 64}, Bool: {"bool", 8}, Int16: {"int16", 16}, Complex64: {"complex64", 64}, Int8: {"int8", 8},
	Float64: {"float64", 64}, Complex128: {"complex128", 128}, Uint64: {"uint64", 64}, Resource: {"resource", 32},
	Variant: {"variant", 0}, Uint32: {"uint32", 32}, Uint16: {"uint16", 16}, Int4: {"int4", 4},
	BFloat16: {"bfloat16", 16}, Int2: {"int2", 2}, Uint4: {"uint4", 4}, Float8E4M3: {"float8_e4m3fn", 8},
	Float8E5M2: {"float8_e5m2", 8},
}

// String returns the type's NumPy-style name.
func (t Type) String() string {
	if int(t) < len(typeProperties) {
		return typeProperties[t].name
	}
	return "type " + strconv.Itoa(int(t))
}

// Bits returns the width of an element in bits, or 0 for a type without a fixed width. A resource is a 32-bit handle,
// and at run time a string is a 64-bit handle.
func (t Type) Bits() int {
	if int(t) < len(typeProperties) {
		return typeProperties[t].bits
	}
	return 0
}

// Size returns the size of an element in bytes, or 0 for a type that is narrower than a byte or has no fixed width.
func (t Type) Size() int { return t.Bits() / 8 }

// Bytes returns the size in bytes of count densely packed elements.
func (t Type) Bytes(count int) int {
	return count/8*t.Bits() + (count%8*t.Bits()+7)/8 // The number of bits may not fit an int.
}

// Range returns the minimum and maximum of an integer type. The maximum of uint64 is clamped to math.MaxInt64.
// It reports false for any other type.
func (t Type) Range() (minValue, maxValue int64, ok bool) {
	switch t {
	case Int2, Int4, Int8, Int16, Int32, Int64:
		minValue = -1 << (t.Bits() - 1)
		return minValue, ^minValue, true
	case Uint4, Uint8, Uint16, Uint32, Uint64:
		return 0, ^(-1 << min(t.Bits(), 63)), true
	}
	return 0, 0, false
}
