package asm

// Op sets each register of dst from the matching registers of the sources.
func (k *Function) Op(in Instruction, dst Vecs, sources ...Vecs) {
	for i, d := range dst {
		registers := Vecs{d}
		for _, source := range sources {
			registers = append(registers, source.At(i))
		}
		k.emitVector(in, registers...)
	}
}

// Op1 is Op for single registers. The destination is the first.
func (k *Function) Op1(in Instruction, registers ...Vec) { k.emitVector(in, registers...) }

// Shift sets dst to src shifted by amount bits.
func (k *Function) Shift(in ShiftInstruction, dst, src Vecs, amount int) {
	for i, d := range dst {
		k.emitShift(in, d, src.At(i), amount)
	}
}

// AllocZeros returns count new registers that hold zero.
func (k *Function) AllocZeros(count int) Vecs {
	v := k.AllocVecs(count)
	k.Op(Xor, v, v, v)
	return v
}

// Load returns count new registers with consecutive full vectors from m.
func (k *Function) Load(m Mem, count int) Vecs {
	v := k.AllocVecs(count)
	for i := range v {
		k.LoadBytes(v[i], m.Plus(i*k.VectorBytes), k.VectorBytes)
	}
	return v
}

// LoadIfFree loads vectors while registers are free. It returns a Vec for each of those, and the Mem for each of the rest,
// so it requires MemoryOperands.
func (k *Function) LoadIfFree(addresses ...Mem) []any {
	operands := make([]any, len(addresses))
	for i, m := range addresses {
		operands[i] = m
		if k.FreeVecCount() > 0 {
			operands[i] = k.Load(m, 1)[0]
		}
	}
	return operands
}

// NegateWhere negates the int32 lanes of x in which every bit of mask is set.
func (k *Function) NegateWhere(mask, x Vecs) {
	k.Op(Xor, x, x, mask)
	k.Op(SubI32, x, x, mask)
}

// ReplaceWhere sets x to replacement in the lanes where the comparison of a with b holds.
func (k *Function) ReplaceWhere(x, replacement Vecs, comparison Instruction, a, b Vecs) {
	k.Scope(func() {
		mask := k.AllocVecs(1)
		for i, v := range x {
			if k.Has(LaneMasks) {
				k.Masks.MoveIf(v, replacement.At(i), comparison, a.At(i), b.At(i))
				continue
			}
			k.Op1(comparison, mask[0], a.At(i), b.At(i))
			k.Blend(mask, Vecs{replacement.At(i)}, Vecs{v})
			k.Copy(Vecs{v}, mask)
		}
	})
}

// mulI64ByHalves implements MulI64 with 32-bit multiplications. mulLowHalves must set a to the unsigned 64-bit products of
// the low halves of a and b.
func (k *Function) mulI64ByHalves(a, b Vecs, mulLowHalves func()) {
	k.Scope(func() {
		cross, high := k.AllocLike(a), k.AllocLike(a)
		k.Op(SwapAdjacent32, cross, b)
		k.Op(MulI32, cross, cross, a)
		k.Shift(ShiftRightU64, high, cross, 32)
		k.Op(AddI32, cross, cross, high)
		k.Shift(ShiftLeftI64, cross, cross, 32)
		mulLowHalves()
		k.Op(AddI64, a, a, cross)
	})
}
