package asm

func (b x86) PrepareLookup8(table Reg) (lookUp func(indices Vecs) Vecs, unroll int) {
	k := b.k
	if !k.Has(BytePermute) {
		return b.prepareShuffleLookup(table), 2
	}
	quarters := k.Load(At(table, 0), 4)
	return func(indices Vecs) Vecs {
		entries := k.AllocLike(indices)
		k.Copy(entries, indices)
		b.emitGroup("VPERMI2B", entries, quarters[0:1], quarters[1:2])
		for i, v := range indices {
			b.emit("VPMOVB2M", scratchMask, v)
			b.emit("VPERMI2B", v, scratchMask, quarters[2], quarters[3])
			b.emit("VMOVDQU8", entries[i], scratchMask, v)
		}
		return entries
	}, 4
}

// prepareShuffleLookup looks up each half of the table in 8 rows of 16 entries. The index decreases by 16 for each row, and
// VPSHUFB gives zero once it is negative. Each row is stored XORed with the previous one, so the XOR of all results is the entry.
func (b x86) prepareShuffleLookup(table Reg) func(indices Vecs) Vecs {
	k := b.k
	rows := k.AllocStack(256)
	k.Scope(func() {
		row := k.AllocVec()
		for i := range 16 {
			k.LoadBytes(row, At(table, 16*i), 16)
			if i%8 > 0 {
				b.emit("VXORPS", x86VectorName(row, 16), x86VectorName(row, 16), At(table, 16*i-16))
			}
			k.StoreBytes(rows.Plus(16*i), row, 16)
		}
	})
	rowLength, low7Bits := k.SplatBits(0x10101010), k.SplatBits(0x7f7f7f7f)
	return func(indices Vecs) Vecs {
		rowIndices := k.AllocLike(indices)
		halves := []Vecs{k.AllocLike(indices), k.AllocLike(indices)}
		shuffled, row := k.AllocLike(indices), k.AllocVecs(1)
		k.Op(And, rowIndices, indices, low7Bits)
		for i := range 8 {
			for half, entries := range halves {
				k.Splat128Into(row[0], rows.Plus(128*half+16*i))
				if i == 0 {
					k.Op(ShuffleBytes, entries, row, rowIndices)
					continue
				}
				k.Op(ShuffleBytes, shuffled, row, rowIndices)
				k.Op(Xor, entries, entries, shuffled)
			}
			if i < 7 {
				k.Op(SubI8, rowIndices, rowIndices, rowLength)
			}
		}
		// The top bit of each index selects the half.
		if !k.Has(LaneMasks) {
			b.emitGroup("VPBLENDVB", indices, halves[0], halves[1], indices)
			return indices
		}
		for i, v := range indices {
			b.emit("VPMOVB2M", scratchMask, v)
			b.emit("VMOVDQU8", halves[0][i], scratchMask, halves[1][i])
		}
		return halves[0]
	}
}

// PrepareLookup32 permutes each block of 32 entries and blends the results in a binary tree, which is faster than a gather.
func (b x86) PrepareLookup32(table Reg, inRegisters bool) func(indices Vecs) Vecs {
	k := b.k
	if !k.Has(TwoSourcePermute) {
		return func(indices Vecs) Vecs { return b.gather32(indices, table, 4) }
	}
	loadBlock := func(block int) Vecs { return k.Load(At(table, 2*block*k.VectorBytes), 2) }
	if inRegisters {
		all := k.Load(At(table, 0), 16)
		loadBlock = func(block int) Vecs { return all[2*block:] }
	}
	masks := []Mask{2, 3, 4}
	var lookUpSubtree func(indices Vecs, firstBlock, level int) Vecs
	lookUpSubtree = func(indices Vecs, firstBlock, level int) (entries Vecs) {
		if level < 0 {
			entries = k.AllocLike(indices)
			k.Copy(entries, indices)
			k.Scope(func() {
				block := loadBlock(firstBlock)
				b.emitGroup("VPERMI2D", entries, block[:1], block[1:])
			})
			return entries
		}
		entries = lookUpSubtree(indices, firstBlock, level-1)
		k.Scope(func() {
			upper := lookUpSubtree(indices, firstBlock+1<<level, level-1)
			b.emit("VPBLENDMD", entries[0], masks[level], entries[0], upper[0])
		})
		return entries
	}
	return func(indices Vecs) Vecs {
		for level, mask := range masks {
			b.emit("VPTESTMD.BCST", mask, indices[0], k.Data(32<<level))
		}
		return lookUpSubtree(indices, 0, len(masks)-1)
	}
}

// LookUpAdjacent16 permutes each block of 64 entries under a mask, which is faster than a gather.
func (b x86) LookUpAdjacent16(indices Vecs, table Reg, entryCount int) {
	k := b.k
	k.Scope(func() {
		if !k.Has(TwoSourcePermute) {
			k.Copy(indices, b.gather32(indices, table, 2))
			return
		}
		blockIndices := k.AllocLike(indices)
		k.Shift(ShiftLeftI32, blockIndices, indices, 16)
		k.Op(Or, indices, indices, blockIndices)
		k.OpU32(AddI32, indices, indices, 1<<16)
		for i, v := range indices {
			b.emit("VPSRLW", blockIndices[i], v, 6)
		}
		for block := 0; 64*block < entryCount; block++ {
			k.Scope(func() {
				current, entries := k.SplatBits(uint32(block)*0x10001), k.Load(At(table, 128*block), 2)
				for i, v := range indices {
					b.emit("VPCMPEQW", scratchMask, blockIndices[i], current[0])
					b.emit("VPERMI2W", v, scratchMask, entries[0], entries[1])
				}
			})
		}
	})
}

// gather32 returns new 256-bit registers with the 32 bits at table + index*entryBytes for each index.
func (b x86) gather32(indices Vecs, table Reg, entryBytes int) Vecs {
	k := b.k
	entries := k.AllocLike(indices)
	k.Scope(func() {
		mask := k.AllocVec()
		for i, v := range indices {
			if v == 4 { // QEMU 7 decodes index register 4 as no index
				v = k.AllocVec()
				k.Copy(Vecs{v}, indices[i:])
			}
			b.emit("VPCMPEQD", mask, mask, mask)
			b.emit("VPXOR", entries[i], entries[i], entries[i])
			k.Emit("VPGATHERDD Y%d, (%s)(Y%d*%d), Y%d", mask, table, v, entryBytes, entries[i])
		}
	})
	return entries
}
