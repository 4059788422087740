package asm

import "fmt"

// x86Masks is the MaskBackend for AVX-512.
type x86Masks struct{ k *Function }

func x86MaskedMoveMnemonic(elementBytes int) string { return fmt.Sprint("VMOVDQU", 8*elementBytes) }

func (b x86Masks) Set(mask Mask, count Reg) {
	b.k.Scope(func() {
		bits := b.k.LoadReg(-1)
		b.k.EmitX86("BZHIQ", bits, bits, count)
		b.k.EmitX86("KMOVQ", mask, bits)
	})
}

func (b x86Masks) SetAtMost(mask Mask, count Reg, limit int) {
	b.k.Scope(func() {
		clamped := b.k.LoadReg(limit)
		b.k.Emit("CMPQ %s, %s", count, clamped)
		b.k.EmitX86("CMOVQLT", clamped, count)
		b.Set(mask, clamped)
	})
}

func (b x86Masks) LoadBits(mask Mask, m Mem) { b.k.EmitX86("KMOVQ", mask, m) }

func (b x86Masks) ShiftRight(dst, src Mask, laneCount int) {
	b.k.EmitX86("KSHIFTRQ", dst, src, laneCount)
}

func (b x86Masks) Load(v Vec, mask Mask, m Mem, elementBytes, byteCount int) {
	b.k.EmitX86(x86MaskedMoveMnemonic(elementBytes)+".Z", x86VectorName(v, byteCount), mask, m)
}

func (b x86Masks) Store(m Mem, mask Mask, v Vec, elementBytes, byteCount int) {
	b.k.EmitX86(x86MaskedMoveMnemonic(elementBytes), m, mask, x86VectorName(v, byteCount))
}

func (b x86Masks) FillUnselected(v Vec, mask Mask, src Vec, laneBytes int) {
	b.k.EmitX86("VPBLENDM"+x86LaneSuffix[laneBytes], v, mask, src, v)
}

func (b x86Masks) MoveIf(dst, src Vec, comparison Instruction, left, right Vec) {
	b.k.EmitX86(comparison.x86, scratchMask, left, right)
	b.k.EmitX86(x86MaskedMoveMnemonic(comparison.laneBytes()), dst, scratchMask, src)
}

func (b x86Masks) OpIfAnyBit(in Instruction, dst, src, x, bits Vec) {
	b.k.EmitX86("VPTESTMW", scratchMask, x, bits)
	b.k.EmitX86(in.x86, dst, scratchMask, dst, src)
}
