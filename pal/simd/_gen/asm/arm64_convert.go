package asm

import "slices"

// widenGroup extends the elements at the low end of v[0] to the lanes of the whole group.
func (b arm64) widenGroup(v Vecs, e Element) {
	for size := e.Bytes; size < e.LaneBytes; size *= 2 {
		stride := e.LaneBytes / size / 2
		encoding := 0x0f00a400 | uint32(size)<<19
		mnemonic := "sxtl"
		if !e.Signed {
			encoding |= 1 << 29
			mnemonic = "uxtl"
		}
		lowOperands := map[int]string{1: " D.8h, N.8b", 2: " D.4s, N.4h", 4: " D.2d, N.2s"}[size]
		highOperands := map[int]string{1: "2 D.8h, N.16b", 2: "2 D.4s, N.8h", 4: "2 D.2d, N.4s"}[size]
		for i := 0; i < len(v); i += 2 * stride {
			if i+stride < len(v) {
				b.emit(encoding|1<<30, mnemonic+highOperands, v[i+stride], v[i])
			}
			b.emit(encoding, mnemonic+lowOperands, v[i], v[i])
		}
	}
}

func (b arm64) Pack(v Vecs, laneBytes int, signed bool) (packed Vecs) {
	encoding, mnemonic := uint32(0x2e212800), "sqxtun"
	if signed {
		encoding, mnemonic = 0x0e214800, "sqxtn"
	}
	encoding |= uint32(laneBytes/4) << 22
	lowOperands := map[int]string{2: " D.8b, N.8h", 4: " D.4h, N.4s", 8: " D.2s, N.2d"}[laneBytes]
	highOperands := map[int]string{2: "2 D.16b, N.8h", 4: "2 D.8h, N.4s", 8: "2 D.4s, N.2d"}[laneBytes]
	for pair := range slices.Chunk(v, 2) {
		b.emit(encoding, mnemonic+lowOperands, pair[0], pair[0])
		if len(pair) == 2 {
			b.emit(encoding|1<<30, mnemonic+highOperands, pair[0], pair[1])
		}
		packed = append(packed, pair[0])
	}
	return packed
}

// RestoreOrder emits nothing: Pack keeps the order.
func (arm64) RestoreOrder(Vecs, int) {}

func (b arm64) WidenLanes(c *Conversion, x Vec) {
	for _, in := range c.widen.arm64 {
		b.emitVector(in, x, x)
	}
}

func (b arm64) NarrowLanes(c *Conversion, x Vec) {
	for _, in := range c.narrow.arm64 {
		b.emitVector(in, x, x)
	}
}

func (b arm64) RoundToInt(x Vecs)    { b.k.Op(fcvtas32, x, x) }
func (b arm64) TruncateToInt(x Vecs) { b.k.Op(FloatToIntZero, x, x) }

func (b arm64) ConvertI32ToF64(low Vec) Vecs {
	v := Vecs{low, b.k.AllocVec()}
	b.widenGroup(v, Element{Bytes: 4, LaneBytes: 8, Signed: true})
	b.k.Op(scvtf64, v, v)
	return v
}

func (b arm64) RoundF64ToI32(v Vecs) Vecs {
	b.k.Op(fcvtas64, v, v)
	return b.Pack(v, 8, true)
}
