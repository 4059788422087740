package asm

import (
	"math"
	"slices"
)

func (b x86) Pack(v Vecs, laneBytes int, signed bool) (packed Vecs) {
	mnemonic := "VPACKUS"
	if signed {
		mnemonic = "VPACKSS"
	}
	mnemonic += x86LaneSuffix[laneBytes] + x86LaneSuffix[laneBytes/2]
	for pair := range slices.Chunk(v, 2) {
		b.emit(mnemonic, pair[0], pair[0], pair.At(1))
		packed = append(packed, pair[0])
	}
	return packed
}

func (b x86) RestoreOrder(v Vecs, sourceCount int) {
	k := b.k
	if k.VectorBytes == 32 && sourceCount == 2 {
		b.emitGroup("VPERMQ $0xd8,", v, v)
		return
	}
	var indices []uint32
	for source := range sourceCount {
		for block := range k.VectorBytes / 16 {
			for lane := range 4 / sourceCount {
				indices = append(indices, uint32(4*block+source*4/sourceCount+lane))
			}
		}
	}
	k.Scope(func() { k.Op(Permute32, v, k.Load(k.Data(indices...), 1), v) })
}

func (b x86) WidenLanes(c *Conversion, x Vec) {
	b.emit(c.widen.x86, x, x86VectorName(x, c.storedBytes(b.k.Target)))
}

func (b x86) NarrowLanes(c *Conversion, x Vec) {
	low := x86VectorName(x, c.storedBytes(b.k.Target))
	switch {
	case b.k.Has(EVEX):
		b.emit(c.narrow.x86, low, x)
	case c.narrow.vex != "":
		b.emit(c.narrow.vex, low, x)
	default:
		b.emit("VPSHUFD", x, x, 0x08)
		b.emit("VPERMQ", x, x, 0x08)
		if c.elementBytes == 1 {
			b.emit("VPSHUFB", low, low, b.k.Data(0x0c080400, 0, 0, 0))
		}
	}
}

func (b x86) RoundToInt(x Vecs) {
	b.k.OpU32(Or, x, x, 1) // moves a tie away from zero, and no other value across a tie
	b.k.Op(FloatToIntEven, x, x)
}

func (b x86) TruncateToInt(x Vecs) {
	k := b.k
	mask := k.AllocLike(x)
	k.Compare(EqualF32, mask, x, x)
	k.Op(And, x, x, mask)
	k.Compare(GreaterF32, mask, x, k.ConstF32(0x1p31-128))
	k.Op(FloatToIntZero, x, x)
	k.Op(Xor, x, x, mask) // an overflow gave math.MinInt32
}

// halfVectorSuffix ends the VEXTRACT or VINSERT mnemonic for half of a vector.
func (b x86) halfVectorSuffix() string {
	if b.k.VectorBytes == 64 {
		return "I64X4"
	}
	return "I128"
}

func (b x86) ConvertI32ToF64(low Vec) Vecs {
	v := Vecs{low, b.k.AllocVec()}
	b.emit("VEXTRACT"+b.halfVectorSuffix(), x86VectorName(v[1], b.k.VectorBytes/2), low, 1)
	for _, x := range v {
		b.WidenLanes(Int32AsFloat64, x)
	}
	return v
}

func (b x86) RoundF64ToI32(v Vecs) Vecs {
	k := b.k
	k.Scope(func() {
		roundingOffset := k.AllocVec()
		for _, x := range v {
			b.emit("VMINPD", x, x, k.DataU64(math.Float64bits(0x1p30)))
			b.emit("VPAND", roundingOffset, x, k.DataU64(1<<63))
			b.emit("VPOR", roundingOffset, roundingOffset, k.DataU64(math.Float64bits(0.5)-1))
			b.emit("VADDPD", x, x, roundingOffset)
			b.NarrowLanes(Int32AsFloat64, x)
		}
	})
	b.emit("VINSERT"+b.halfVectorSuffix(), v[0], v[0], x86VectorName(v[1], k.VectorBytes/2), 1)
	return v[:1]
}
