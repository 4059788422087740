package asm

import (
	"fmt"
	"slices"
	"strings"
)

// x86 is the Backend for AVX2 and AVX-512.
type x86 struct{ k *Function }

// evexMnemonics holds the AVX-512 equivalents of the mnemonics that have only a VEX encoding.
var evexMnemonics = map[string]string{
	"VPAND": "VPANDD", "VPANDN": "VPANDND", "VPOR": "VPORD", "VPXOR": "VPXORD",
	"VROUNDPS": "VRNDSCALEPS", "VROUNDPD": "VRNDSCALEPD", "VRSQRTPS": "VRSQRT14PS",
	"VBROADCASTI128": "VBROADCASTI32X4", "VINSERTI128": "VINSERTI32X4", "VEXTRACTI128": "VEXTRACTI32X4",
}

// EmitX86 emits an instruction with its operands in Intel order, destination first. A Vec has the target's vector width.
// mnemonic may end with an immediate operand, as in "VPERMQ $0xd8,".
func (k *Function) EmitX86(mnemonic string, operands ...any) {
	k.requireArch(X86, mnemonic)
	name, _, _ := strings.Cut(mnemonic, " ")
	if evexName, ok := evexMnemonics[name]; ok && k.Has(EVEX) {
		mnemonic = evexName + mnemonic[len(name):]
	}
	var texts []string
	for _, operand := range slices.Backward(operands) {
		switch register := operand.(type) {
		case Vec:
			operand = x86VectorName(register, k.VectorBytes)
		case Mask:
			operand = fmt.Sprint("K", int(register))
		}
		texts = append(texts, formatOperand(operand))
	}
	k.Emit("%s %s", mnemonic, strings.Join(texts, ", "))
}

// x86VectorName returns the name of the smallest register that holds the low byteCount bytes of v.
func x86VectorName(v Vec, byteCount int) string {
	switch {
	case byteCount <= 16:
		return fmt.Sprint("X", int(v))
	case byteCount <= 32:
		return fmt.Sprint("Y", int(v))
	}
	return fmt.Sprint("Z", int(v))
}

// x86LaneSuffix holds the letter that ends an integer mnemonic, by lane width in bytes.
var x86LaneSuffix = map[int]string{1: "B", 2: "W", 4: "D", 8: "Q"}

func (b x86) emit(mnemonic string, operands ...any) { b.k.EmitX86(mnemonic, operands...) }

// emitGroup is Op for a mnemonic.
func (b x86) emitGroup(mnemonic string, dst Vecs, sources ...Vecs) {
	b.k.Op(Instruction{x86: mnemonic}, dst, sources...)
}

func (x86) generalRegisters() []Reg {
	return []Reg{"AX", "BX", "CX", "DX", "SI", "DI", "R8", "R9", "R10", "R11", "R12", "R13", "R14", "R15"}
}

func (x86) stackAddress(offset int) Mem { return At("SP", offset) }

func (b x86) emitReturn() {
	b.k.Emit("VZEROUPPER")
	b.k.Emit("RET")
}

// setFlushToZero loads MXCSR from a constant, which takes a few cycles; reading it to preserve the status flags would take
// tens. The constant has the sticky inexact flag set, so that ordinary arithmetic does not change the register.
func (b x86) setFlushToZero(isEnabled bool) {
	const defaultControl, inexactFlag, flushToZero, denormalsAreZero = 0x1f80, 1 << 5, 1 << 15, 1 << 6
	mxcsr := uint32(defaultControl | inexactFlag)
	if isEnabled {
		mxcsr |= flushToZero | denormalsAreZero
	}
	b.emit("LDMXCSR", b.k.Data(mxcsr))
}

func (b x86) emitScalar(op scalarInstruction, dst Reg, src any) { b.emit(op.x86, dst, src) }

func (b x86) decrementAndBranch(counter Reg, to Label) {
	b.emit("DECQ", counter)
	b.emit("JNE", to)
}

func (b x86) Move(dst, src any)                { b.emit("MOVQ", dst, src) }
func (b x86) LoadInt32(dst Reg, src Mem)       { b.emit("MOVLQSX", dst, src) }
func (b x86) LoadUint8(dst Reg, src Mem)       { b.emit("MOVBQZX", dst, src) }
func (b x86) StoreInt32(dst Mem, src Reg)      { b.emit("MOVL", dst, src) }
func (b x86) LoadAddress(dst Reg, m Mem)       { b.emit("LEAQ", dst, m) }
func (x86) IndexedAddress(base, index Reg) Mem { return Mem{Base: base, Index: index} }

func (b x86) AddScaled(dst, index Reg, scale int) {
	b.k.Emit("LEAQ (%s)(%s*%d), %[1]s", dst, index, scale)
}

func (b x86) PopLowestBit(index, bits Reg) {
	b.emit("TZCNTQ", index, bits)
	b.emit("BLSRQ", bits, bits)
}

func (b x86) Branch(left any, c Condition, right any, to Label) {
	b.k.Emit("CMPQ %s, %s", formatOperand(left), formatOperand(right))
	b.k.Emit("J%s %s", c, to)
}

// schedule keeps the order: every CPU with AVX2 executes out of order.
func (x86) schedule(_ int, body func()) { body() }
