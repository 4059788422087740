package asm

// Pin keeps each 64-bit memory operand in a register until the end of the function, as long as more than reservedCount
// registers are free. Move, Branch and the scalar operations then use the register instead, so a store no longer reaches
// memory. The base of each operand must not change. Targets with MemoryOperands have few registers and pin nothing.
func (k *Function) Pin(reservedCount int, operands ...Mem) {
	for _, m := range operands {
		if !k.Has(MemoryOperands) && k.FreeRegCount() > reservedCount {
			k.pinned[m] = k.LoadReg(m)
		}
	}
}

// ResolvePinned returns the register that holds operand if it is pinned, and otherwise operand.
func (k *Function) ResolvePinned(operand any) any {
	if m, ok := operand.(Mem); ok && k.pinned[m] != "" {
		return k.pinned[m]
	}
	return operand
}

// ReadReg is LoadReg that returns the register of a pinned operand instead of a copy. The caller may modify the result only
// to store it back to m.
func (k *Function) ReadReg(m Mem) Reg {
	if r, ok := k.pinned[m]; ok {
		return r
	}
	return k.LoadReg(m)
}

// ReadRegInto is ReadReg that loads an operand that is not pinned into temp.
func (k *Function) ReadRegInto(temp Reg, m Mem) Reg {
	if r, ok := k.pinned[m]; ok {
		return r
	}
	k.Move(temp, m)
	return temp
}
