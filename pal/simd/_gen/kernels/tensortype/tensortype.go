// Package tensortype holds the vector operations of each tensor type, for kernels that have a version for each.
package tensortype

import "github.com/tflrun/tflrun/pal/simd/gen/asm"

// Type is a tensor type. Name is that of its constant in package schema.
type Type struct {
	Name string
	// Widened has lanes of at least 32 bits, which Add and Mul take. Native has lanes of the type's width, for Max and Min.
	Widened, Native    asm.Element
	Add, Mul, Max, Min asm.Instruction
}

// The supported types.
var (
	Int8 = Type{
		Name: "Int8", Widened: asm.Int8To32, Native: asm.Bits8,
		Add: asm.AddI32, Mul: asm.MulI32, Max: asm.MaxI8, Min: asm.MinI8,
	}
	Uint8 = Type{
		Name: "Uint8", Widened: asm.Uint8To32, Native: asm.Bits8,
		Add: asm.AddI32, Mul: asm.MulI32, Max: asm.MaxU8, Min: asm.MinU8,
	}
	Int16 = Type{
		Name: "Int16", Widened: asm.Int16To32, Native: asm.Bits16,
		Add: asm.AddI32, Mul: asm.MulI32, Max: asm.MaxI16, Min: asm.MinI16,
	}
	Int32 = Type{
		Name: "Int32", Widened: asm.Bits32, Native: asm.Bits32,
		Add: asm.AddI32, Mul: asm.MulI32, Max: asm.MaxI32, Min: asm.MinI32,
	}
	Float32 = Type{
		Name: "Float32", Widened: asm.Bits32, Native: asm.Bits32,
		Add: asm.AddF32, Mul: asm.MulF32, Max: asm.MaxNumberF32, Min: asm.MinNumberF32,
	}
	Int64 = Type{
		Name: "Int64", Widened: asm.Bits64, Native: asm.Bits64,
		Add: asm.AddI64, Max: asm.MaxI64, Min: asm.MinI64,
	}
)

// DefineKernel defines a function, and installs it in a field of the kernel table that is an array indexed by type.
func DefineKernel(f *asm.File, field string, t Type, signature string, body func(k *asm.Function)) {
	f.Install("t.%s[schema.%s] = %s", field, t.Name, f.DefineFunction(field+t.Name, signature, body))
}
