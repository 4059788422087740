package asm

import "fmt"

func (b x86) emitVector(in Instruction, registers ...Vec) {
	if in.x86 == "" {
		panic(fmt.Sprintf("instruction %+v has no x86 form", in))
	}
	operands := make([]any, len(registers))
	for i, v := range registers {
		operands[i] = v
	}
	b.emit(in.x86, operands...)
}

func (b x86) emitShift(in ShiftInstruction, dst, src Vec, amount int) {
	b.emit(in.x86, dst, src, amount)
}

func (b x86) Copy(dst, src Vecs) { b.emitGroup("VMOVAPS", dst, src) }

func (b x86) Compare(comparison Instruction, dst, left, right Vecs) {
	if !b.k.Has(EVEX) {
		b.k.Op(comparison, dst, left, right)
		return
	}
	// An EVEX comparison can only write a mask register.
	for i, d := range dst {
		b.emit(comparison.x86, scratchMask, left.At(i), right.At(i))
		b.emit("VPMOVM2"+x86LaneSuffix[comparison.laneBytes()], d, scratchMask)
	}
}

func (b x86) Blend(mask, ifSet, ifClear Vecs) {
	for i, m := range mask {
		if b.k.Has(TernaryLogic) {
			b.emit("VPTERNLOGD", m, ifSet.At(i), ifClear.At(i), 0xca)
		} else {
			b.emit("VPBLENDVB", m, ifClear.At(i), ifSet.At(i), m)
		}
	}
}

func (b x86) AndOr(x, mask, bits Vecs) {
	if b.k.Has(TernaryLogic) {
		b.emitGroup("VPTERNLOGD $0xea,", x, mask, bits)
		return
	}
	b.k.Op(And, x, x, mask)
	b.k.Op(Or, x, x, bits)
}

func (b x86) JumpIfZero(v Vecs, to Label) {
	if b.k.Has(EVEX) {
		b.emit("VPTESTMD", scratchMask, v[0], v[0])
		b.emit("KORTESTW", scratchMask, scratchMask)
	} else {
		b.emit("VPTEST", v[0], v[0])
	}
	b.emit("JEQ", to)
}

func (b x86) ShiftRightVariable(in Instruction, x, counts Vecs) { b.k.Op(in, x, x, counts) }

// EncodeRightShift emits nothing: a right shift takes positive counts.
func (x86) EncodeRightShift(_, _ Vecs) {}

func (b x86) ExtractLane0(v Vecs) Reg {
	r := b.k.AllocReg()
	b.emit("VMOVD", r, x86VectorName(v[0], 4))
	return r
}

func (b x86) SplatLane0(v Vec)          { b.emit("VPBROADCASTD", v, x86VectorName(v, 4)) }
func (b x86) DuplicateEvenLanes(x Vecs) { b.emitGroup("VMOVSLDUP", x, x) }

func (b x86) RotateBytes(dst, src Vec, offset int) {
	if b.k.Has(EVEX) {
		b.emit("VALIGND", dst, src, src, offset/4)
	} else {
		b.emit("VPERMQ", dst, src, 0xe4e4>>(offset/4)&0xff)
	}
}

func (b x86) Interleave128(pair Vecs) {
	b.k.Scope(func() {
		low := b.k.AllocVec()
		if b.k.VectorBytes == 64 {
			b.emit("VSHUFI32X4", low, pair[0], pair[1], 0x44)
			b.emit("VSHUFI32X4", pair[1], pair[0], pair[1], 0xee)
			b.emit("VSHUFI32X4", pair[0], low, low, 0xd8)
			b.emit("VSHUFI32X4", pair[1], pair[1], pair[1], 0xd8)
			return
		}
		b.emit("VPERM2I128", low, pair[0], pair[1], 0x20)
		b.emit("VPERM2I128", pair[1], pair[0], pair[1], 0x31)
		b.Copy(pair[:1], Vecs{low})
	})
}

func (b x86) shuffleForReduction(dst, src Vec, distance int) {
	const swapHalves, swapAdjacent = 0x4e, 0xb1
	switch {
	case distance < 16:
		b.emit("VPSHUFD", dst, src, map[int]int{8: swapHalves, 4: swapAdjacent}[distance])
	case b.k.VectorBytes == 64:
		b.emit("VSHUFI32X4", dst, src, src, map[int]int{32: swapHalves, 16: swapAdjacent}[distance])
	default:
		b.emit("VPERM2I128", dst, src, src, 1)
	}
}

func (b x86) ReduceMinU16(v Vec) {
	b.k.Scope(func() {
		low, high := x86VectorName(v, 16), x86VectorName(b.k.AllocVec(), 16)
		b.emit("VEXTRACTI128", high, v, 1)
		b.emit("VPMINUW", low, low, high)
		b.emit("VPHMINPOSUW", low, low)
	})
}
