package asm

import (
	"fmt"
	"math/bits"
	"strings"
)

// arm64 is the Backend for NEON.
type arm64 struct{ k *Function }

// arm64Scratch is excluded from allocation, for building addresses and loading memory operands.
const arm64Scratch Reg = "R26"

// ZeroRegARM64 always reads as 0.
const ZeroRegARM64 Reg = "ZR"

// emit encodes an instruction that Go's assembler lacks. encoding has zeros in its register fields, and syntax is in GNU
// syntax with D, N and M for the registers, which are given in that order.
func (b arm64) emit(encoding uint32, syntax string, registers ...Vec) {
	b.k.requireArch(ARM64, syntax)
	for i, v := range registers {
		encoding |= uint32(v) << []int{0, 5, 16}[i]
		syntax = strings.ReplaceAll(syntax, "DNM"[i:i+1], fmt.Sprint("v", int(v)))
	}
	b.k.Emit("WORD $%#08x // %s", encoding, syntax)
}

// arm64Number returns the number of a general register.
func arm64Number(r Reg) (number uint32) {
	if _, err := fmt.Sscanf(string(r), "R%d", &number); err != nil {
		panic(fmt.Sprintf("register %q: %v", r, err))
	}
	return number
}

func (arm64) generalRegisters() (regs []Reg) {
	const platformRegister = 18
	for i := range 26 {
		if i != platformRegister {
			regs = append(regs, Reg(fmt.Sprint("R", i)))
		}
	}
	return regs
}

// stackAddress skips the saved link register.
func (arm64) stackAddress(offset int) Mem { return At("RSP", offset+8) }

func (b arm64) emitReturn() { b.k.Emit("RET") }

func (b arm64) setFlushToZero(isEnabled bool) {
	const flushToZero = 1 << 24
	fpcr := ZeroRegARM64
	if isEnabled {
		fpcr = arm64Scratch
		b.Move(fpcr, flushToZero)
	}
	b.k.Emit("MSR %s, FPCR", fpcr)
}

// loadIfMemory returns operand, or the scratch register with its value if it is in memory.
func (b arm64) loadIfMemory(operand any) any {
	operand = b.k.ResolvePinned(operand)
	if _, isMemory := operand.(Mem); !isMemory {
		return operand
	}
	b.Move(arm64Scratch, operand)
	return arm64Scratch
}

func (b arm64) emitScalar(op scalarInstruction, dst Reg, src any) {
	b.k.Emit("%s %s, %s", op.arm64, formatOperand(b.loadIfMemory(src)), dst)
}

func (b arm64) decrementAndBranch(counter Reg, to Label) {
	b.k.Emit("SUBS $1, %s", counter)
	b.k.Emit("BNE %s", to)
}

func (b arm64) Move(dst, src any) {
	dst, src = b.k.ResolvePinned(dst), b.k.ResolvePinned(src)
	if dst != src {
		b.k.Emit("MOVD %s, %s", formatOperand(src), formatOperand(dst))
	}
}

func (b arm64) LoadInt32(dst Reg, src Mem)  { b.k.Emit("MOVW %v, %v", src, dst) }
func (b arm64) LoadUint8(dst Reg, src Mem)  { b.k.Emit("MOVBU %v, %v", src, dst) }
func (b arm64) StoreInt32(dst Mem, src Reg) { b.k.Emit("MOVW %v, %v", src, dst) }

// addIndex returns m without an index register, by adding the base and the index into temp if m has one.
func (b arm64) addIndex(m Mem, temp Reg) Mem {
	if m.Index != "" {
		b.k.AddARM64(temp, m.Index, m.Base)
		m.Base, m.Index = temp, ""
	}
	return m
}

func (b arm64) LoadAddress(dst Reg, m Mem) {
	if m = b.addIndex(m, dst); m != At(dst, 0) {
		b.k.Emit("MOVD $%v, %v", m, dst)
	}
}

func (b arm64) IndexedAddress(base, index Reg) Mem {
	sum := b.k.AllocReg()
	b.k.AddARM64(sum, base, index)
	return At(sum, 0)
}

func (b arm64) AddScaled(dst, index Reg, scale int) {
	b.k.Emit("ADD %s<<%d, %s", index, bits.TrailingZeros(uint(scale)), dst)
}

func (b arm64) PopLowestBit(index, mask Reg) {
	b.k.Emit("RBIT %s, %s", mask, index)
	b.k.Emit("SUB $1, %s, %s", mask, arm64Scratch)
	b.k.Emit("CLZ %s, %[1]s", index)
	b.k.And(mask, arm64Scratch)
}

func (b arm64) Branch(left any, c Condition, right any, to Label) {
	if mnemonic, ok := map[Condition]string{Equal: "CBZ", NotEqual: "CBNZ"}[c]; ok && right == 0 {
		b.k.Emit("%s %s, %s", mnemonic, b.loadIfMemory(left), to)
		return
	}
	b.k.Emit("CMP %s, %s", formatOperand(right), b.loadIfMemory(left))
	b.k.Emit("B%s %s", c, to)
}

// AddARM64 sets dst to a + b.
func (k *Function) AddARM64(dst, a, b Reg) {
	k.requireArch(ARM64, "ADD")
	k.Emit("ADD %s, %s, %s", a, b, dst)
}

// OpByElementARM64 emits an instruction whose last source is the element of m at offset, an even number of bytes.
func (k *Function) OpByElementARM64(in Instruction, d, n, m Vec, offset, elementBytes int) {
	indexBits := uint32(offset>>3<<11 | offset>>1&3<<20)
	arm64{k}.emit(in.encoding|indexBits, fmt.Sprintf("%s[%d]", in.syntax, offset/elementBytes), d, n, m)
}

// SplatLane16ARM64 broadcasts one 16-bit lane of src to dst.
func (k *Function) SplatLane16ARM64(dst, src Vec, lane int) { arm64{k}.splatLane(dst, src, lane, 2) }
