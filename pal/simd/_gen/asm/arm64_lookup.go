package asm

import "fmt"

// PrepareLookup8 keeps the table in 16 registers, and looks up each 64 entries with one TBL or TBX.
func (b arm64) PrepareLookup8(table Reg) (lookUp func(indices Vecs) Vecs, unroll int) {
	k := b.k
	rows := k.Load(At(table, 0), 16)
	blockLength := k.ConstU32(0x40404040)
	return func(indices Vecs) Vecs {
		entries := k.AllocLike(indices)
		for i := 0; i < len(rows); i += 4 {
			in := ARM64Instruction(0x4e006000, "tbl")
			if i > 0 {
				in = ARM64Instruction(0x4e007000, "tbx")
				k.Op(SubI8, indices, indices, blockLength)
			}
			in.syntax += fmt.Sprintf(" D.16b, { N.16b, v%d.16b, v%d.16b, v%d.16b }, M.16b", rows[i+1], rows[i+2], rows[i+3])
			k.Op(in, entries, rows[i:i+1], indices)
		}
		return entries
	}, 4
}

func (b arm64) PrepareLookup32(table Reg, _ bool) func(indices Vecs) Vecs {
	return func(indices Vecs) Vecs { return b.gather32(indices, table, 4) }
}

func (b arm64) LookUpAdjacent16(indices Vecs, table Reg, _ int) {
	b.k.Scope(func() { b.Copy(indices, b.gather32(indices, table, 2)) })
}

// gather32 returns new registers with the 32 bits at table + index*entryBytes for each index. entryBytes is 2 or 4.
func (b arm64) gather32(indices Vecs, table Reg, entryBytes int) Vecs {
	k := b.k
	entries := k.AllocLike(indices)
	k.Scope(func() {
		address := k.AllocReg()
		for lane := range k.LaneCount() {
			for i, v := range indices {
				k.Emit("VMOV V%d.S[%d], %s", v, lane, address)
				k.Emit("ADD %s<<%d, %s, %[1]s", address, entryBytes/2, table)
				k.Emit("VLD1 (%s), V%d.S[%d]", address, entries[i], lane)
			}
		}
	})
	return entries
}
