package asm

// x86MoveMnemonic returns the instruction that loads or stores byteCount bytes, 4 or more.
func x86MoveMnemonic(byteCount int) string {
	switch byteCount {
	case 4:
		return "VMOVSS"
	case 8:
		return "VMOVSD"
	}
	return "VMOVUPS"
}

func (b x86) LoadBytes(v Vec, m Mem, byteCount int) {
	name := x86VectorName(v, byteCount)
	if byteCount >= 4 {
		b.emit(x86MoveMnemonic(byteCount), name, m)
		return
	}
	b.emit("VPXOR", v, v, v)
	b.emit("VPINSR"+x86LaneSuffix[byteCount], name, name, m, 0)
}

func (b x86) StoreBytes(m Mem, v Vec, byteCount int) {
	name := x86VectorName(v, byteCount)
	if byteCount >= 4 {
		b.emit(x86MoveMnemonic(byteCount), m, name)
		return
	}
	b.emit("VPEXTR"+x86LaneSuffix[byteCount], m, name, 0)
}

func (b x86) Load128(v Vec, m Mem, index int) {
	if index == 0 {
		b.LoadBytes(v, m, 16)
		return
	}
	b.emit("VINSERTI128", v, v, m, index)
}

func (b x86) Store128(m Mem, v Vec, index int) { b.emit("VEXTRACTI128", m, v, index) }
func (b x86) LoadFloat16(v Vec, m Mem)         { b.emit("VCVTPH2PS", v, m) }

func (b x86) loadChunk(c Chunk, v Vecs, m Mem, e Element) {
	ratio := e.LaneBytes / e.Bytes
	mnemonic := x86MaskedMoveMnemonic(e.Bytes)
	if ratio > 1 {
		mnemonic = "VPMOVZX"
		if e.Signed {
			mnemonic = "VPMOVSX"
		}
		mnemonic += x86LaneSuffix[e.Bytes] + x86LaneSuffix[e.LaneBytes]
	}
	byteCount := c.ElementCount / c.VectorCount * e.Bytes
	for i, x := range v {
		src := m.Plus(i * b.k.VectorBytes / ratio)
		switch {
		case c.IsMasked():
			b.emit(mnemonic+".Z", x, RemainderMask, src)
		case ratio == 1:
			b.LoadBytes(x, src, byteCount)
		case byteCount*ratio == b.k.VectorBytes:
			b.emit(mnemonic, x, src)
		default:
			b.LoadBytes(x, src, byteCount)
			b.emit(mnemonic, x, x86VectorName(x, 16))
		}
	}
}

func (b x86) Prefetch(m Mem, byteCount int) {
	const cacheLineBytes = 64
	for offset := 0; offset < byteCount; offset += cacheLineBytes {
		b.emit("PREFETCHT0", m.Plus(offset))
	}
}

func (b x86) SplatInto(v Vec, m Mem)    { b.emit("VBROADCASTSS", v, m) }
func (b x86) Splat64Into(v Vec, m Mem)  { b.emit("VBROADCASTSD", v, m) }
func (b x86) Splat128Into(v Vec, m Mem) { b.emit("VBROADCASTI128", v, m) }
func (b x86) ConstU32(bits uint32) Vecs { return b.k.SplatBits(bits) }

func (b x86) SplatElement(v Vec, m Mem, elementBytes int) {
	b.emit("VPBROADCAST"+x86LaneSuffix[elementBytes], v, m)
}
