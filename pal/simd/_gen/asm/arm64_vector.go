package asm

import "fmt"

func (b arm64) emitVector(in Instruction, registers ...Vec) {
	if in.syntax == "" {
		panic(fmt.Sprintf("instruction %+v has no ARM64 form", in))
	}
	b.emit(in.encoding, in.syntax, registers...)
}

func (b arm64) emitShift(in ShiftInstruction, dst, src Vec, amount int) {
	immediate := amount
	if in.rightShiftBits > 0 {
		immediate = in.rightShiftBits - amount
	}
	b.emit(in.encoding|uint32(immediate)<<16, fmt.Sprintf("%s, #%d", in.syntax, amount), dst, src)
}

func (b arm64) Copy(dst, src Vecs) { b.k.Op(Or, dst, src, src) }

func (b arm64) Compare(comparison Instruction, dst, left, right Vecs) {
	b.k.Op(comparison, dst, left, right)
}

func (b arm64) Blend(mask, ifSet, ifClear Vecs) { b.k.Op(bsl, mask, ifSet, ifClear) }

func (b arm64) AndOr(x, mask, bits Vecs) {
	b.k.Op(And, x, x, mask)
	b.k.Op(Or, x, x, bits)
}

func (b arm64) JumpIfZero(v Vecs, to Label) {
	b.k.Reduce(Or, v)
	b.k.Scope(func() { b.Branch(b.ExtractLane0(v), Equal, 0, to) })
}

func (b arm64) ShiftRightVariable(in Instruction, x, counts Vecs) {
	b.k.Op(neg32, counts, counts)
	b.k.Op(in, x, x, counts)
}

// EncodeRightShift negates counts: SSHL and USHL shift right by negative counts.
func (b arm64) EncodeRightShift(counts, zero Vecs) {
	if zero == nil {
		zero = b.k.AllocZeros(1)
	}
	b.k.Op(SubI32, counts, zero, counts)
}

func (b arm64) ExtractLane0(v Vecs) Reg {
	r := b.k.AllocReg()
	b.k.Emit("VMOV V%d.S[0], %s", v[0], r)
	return r
}

// splatLane broadcasts one lane of src to dst.
func (b arm64) splatLane(dst, src Vec, lane, laneBytes int) {
	operands := map[int]string{1: "D.16b, N.b", 2: "D.8h, N.h", 4: "D.4s, N.s", 8: "D.2d, N.d"}[laneBytes]
	b.emit(0x4e000400|uint32((2*lane+1)*laneBytes)<<16, fmt.Sprintf("dup %s[%d]", operands, lane), dst, src)
}

func (b arm64) SplatLane0(v Vec)          { b.splatLane(v, v, 0, 4) }
func (b arm64) DuplicateEvenLanes(x Vecs) { b.k.Op(trn1, x, x, x) }

func (b arm64) RotateBytes(dst, src Vec, offset int) {
	b.emit(0x6e000000|uint32(offset)<<11, fmt.Sprintf("ext D.16b, N.16b, M.16b, #%d", offset), dst, src, src)
}

// Interleave128 emits nothing: each register is one block.
func (arm64) Interleave128(Vecs) {}

func (b arm64) shuffleForReduction(dst, src Vec, distance int) { b.RotateBytes(dst, src, distance) }

func (b arm64) ReduceMinU16(v Vec) { b.emit(0x6e71a800, fmt.Sprintf("uminv h%d, N.8h", v), v, v) }
