package asm

// scalarInstruction holds the mnemonics of a 64-bit operation with two operands.
type scalarInstruction struct{ x86, arm64 string }

// LoadReg returns a new register with the value of a Reg, an immediate or 64 bits of memory.
func (k *Function) LoadReg(src any) Reg {
	r := k.AllocReg()
	k.Move(r, src)
	return r
}

// Add adds src, a Reg, an immediate or 64 bits of memory, to dst.
func (k *Function) Add(dst Reg, src any) { k.emitScalar(scalarInstruction{"ADDQ", "ADD"}, dst, src) }

// Sub subtracts src from dst.
func (k *Function) Sub(dst Reg, src any) { k.emitScalar(scalarInstruction{"SUBQ", "SUB"}, dst, src) }

// And sets dst to dst & src.
func (k *Function) And(dst Reg, src any) { k.emitScalar(scalarInstruction{"ANDQ", "AND"}, dst, src) }

// Mul multiplies dst by src, a Reg or 64 bits of memory.
func (k *Function) Mul(dst Reg, src any) { k.emitScalar(scalarInstruction{"IMULQ", "MUL"}, dst, src) }

// ShiftLeft shifts dst left by amount bits.
func (k *Function) ShiftLeft(dst Reg, amount int) {
	k.emitScalar(scalarInstruction{"SHLQ", "LSL"}, dst, amount)
}
