package asm

import (
	"fmt"
	"strings"
)

func (b arm64) LoadBytes(v Vec, m Mem, byteCount int)  { b.transfer(v, m, byteCount, true) }
func (b arm64) StoreBytes(m Mem, v Vec, byteCount int) { b.transfer(v, m, byteCount, false) }

// transfer loads or stores the low byteCount bytes of v.
func (b arm64) transfer(v Vec, m Mem, byteCount int, isLoad bool) {
	if m.Index != "" && m == (Mem{Base: m.Base, Index: m.Index}) && byteCount >= 4 {
		b.transferIndexed(v, m, byteCount, isLoad)
		return
	}
	m = b.addIndex(m, arm64Scratch)
	if m.Base == "SB" {
		b.LoadAddress(arm64Scratch, m)
		m = At(arm64Scratch, 0)
	}
	if byteCount >= 4 {
		mnemonic := map[int]string{4: "FMOVS", 8: "FMOVD", 16: "FMOVQ"}[byteCount]
		if isLoad {
			b.k.Emit("%s %v, F%d", mnemonic, m, v)
		} else {
			b.k.Emit("%s F%d, %v", mnemonic, v, m)
		}
		return
	}
	// Go's assembler has no vector load or store of 1 or 2 bytes.
	b.LoadAddress(arm64Scratch, m)
	base := arm64Number(arm64Scratch)
	encoding := 0x3d000000 | uint32(byteCount-1)<<30 | base<<5 | uint32(v)
	mnemonic := "str"
	if isLoad {
		encoding |= 1 << 22
		mnemonic = "ldr"
	}
	b.emit(encoding, fmt.Sprintf("%s %c%d, [x%d]", mnemonic, "bh"[byteCount-1], v, base))
}

// transferIndexed loads or stores 4, 8 or 16 bytes at m.Base + m.Index.
func (b arm64) transferIndexed(v Vec, m Mem, byteCount int, isLoad bool) {
	base, index, indexName := arm64Number(m.Base), uint32(31), "xzr"
	if m.Index != ZeroRegARM64 {
		index = arm64Number(m.Index)
		indexName = fmt.Sprint("x", index)
	}
	encoding := map[int]uint32{4: 0xbc206800, 8: 0xfc206800, 16: 0x3ca06800}[byteCount] | index<<16 | base<<5 | uint32(v)
	mnemonic := "str"
	if isLoad {
		encoding |= 1 << 22
		mnemonic = "ldr"
	}
	b.emit(encoding, fmt.Sprintf("%s %c%d, [x%d, %s]", mnemonic, "sdq"[byteCount/8], v, base, indexName))
}

// LoadPairARM64 fills two registers with the consecutive vectors at m, which has only a base and an offset.
func (k *Function) LoadPairARM64(v Vecs, m Mem) {
	base := arm64Number(m.Base)
	encoding := 0xad400000 | uint32(m.Offset/16)<<15 | uint32(v[1])<<10 | base<<5 | uint32(v[0])
	arm64{k}.emit(encoding, fmt.Sprintf("ldp q%d, q%d, [x%d, #%d]", v[0], v[1], base, m.Offset))
}

// formatRegisterList returns one to four consecutive registers in GNU syntax.
func formatRegisterList(v Vecs) string {
	var names []string
	for i, register := range v {
		if register != v[0]+Vec(i) {
			panic(fmt.Sprintf("the registers %v are not consecutive", v))
		}
		names = append(names, fmt.Sprintf("v%d.4s", register))
	}
	return "{" + strings.Join(names, ", ") + "}"
}

// encodeLD1 returns the encoding and the syntax of an LD1 without a post-index.
func encodeLD1(v Vecs, pointer Reg) (encoding uint32, syntax string) {
	opcode, base := []uint32{0x7, 0xa, 0x6, 0x2}[len(v)-1], arm64Number(pointer)
	return 0x4c400800 | opcode<<12 | base<<5 | uint32(v[0]), fmt.Sprintf("ld1 %s, [x%d]", formatRegisterList(v), base)
}

// These are fields of the encoding of LD1. A post-index register of 31 stands for the number of bytes that were loaded.
const ld1PostIndex, ld1FullVectors = 1 << 23, 1 << 30

// LoadConsecutiveARM64 fills one to four consecutive registers with the vectors at pointer, with one instruction.
func (k *Function) LoadConsecutiveARM64(v Vecs, pointer Reg) { arm64{k}.emit(encodeLD1(v, pointer)) }

// LoadNextARM64 is LoadConsecutiveARM64 that advances pointer past the vectors.
func (k *Function) LoadNextARM64(v Vecs, pointer Reg) {
	encoding, syntax := encodeLD1(v, pointer)
	arm64{k}.emit(encoding|ld1PostIndex|31<<16, fmt.Sprintf("%s, #%d", syntax, len(v)*k.VectorBytes))
}

// LoadAndAdvanceARM64 is LoadConsecutiveARM64 that loads registerBytes, 8 or 16, into each register, and adds increment to pointer.
func (k *Function) LoadAndAdvanceARM64(v Vecs, pointer, increment Reg, registerBytes int) {
	encoding, syntax := encodeLD1(v, pointer)
	if registerBytes < k.VectorBytes {
		encoding &^= ld1FullVectors
		syntax = strings.ReplaceAll(syntax, ".4s", ".2s")
	}
	index := arm64Number(increment)
	arm64{k}.emit(encoding|ld1PostIndex|index<<16, fmt.Sprintf("%s, x%d", syntax, index))
}

// SplatNextARM64 is SplatNext into one to four consecutive registers, with one instruction.
func (k *Function) SplatNextARM64(v Vecs, pointer Reg) {
	extraCount, base := uint32(len(v)-1), arm64Number(pointer)
	encoding := 0x4ddfc800 | extraCount&1<<21 | extraCount>>1<<13 | base<<5 | uint32(v[0])
	arm64{k}.emit(encoding, fmt.Sprintf("ld%dr %s, [x%d], #%d", len(v), formatRegisterList(v), base, 4*len(v)))
}

// A vector has only one 128-bit block.
func (b arm64) Load128(v Vec, m Mem, _ int)  { b.LoadBytes(v, m, 16) }
func (b arm64) Store128(m Mem, v Vec, _ int) { b.StoreBytes(m, v, 16) }
func (b arm64) Splat128Into(v Vec, m Mem)    { b.LoadBytes(v, m, 16) }

func (b arm64) LoadFloat16(v Vec, m Mem) {
	b.LoadBytes(v, m, b.k.VectorBytes/2)
	b.WidenLanes(Float16AsFloat32, v)
}

func (b arm64) loadChunk(c Chunk, v Vecs, m Mem, e Element) {
	ratio := e.LaneBytes / e.Bytes
	for i := 0; i < len(v); i += ratio {
		b.LoadBytes(v[i], m.Plus(i/ratio*b.k.VectorBytes), min(c.ElementCount*e.Bytes, b.k.VectorBytes))
		b.widenGroup(v[i:min(i+ratio, len(v))], e)
	}
}

// Prefetch emits nothing, and leaves streaming to the hardware prefetcher.
func (arm64) Prefetch(Mem, int) {}

func (b arm64) SplatInto(v Vec, m Mem)   { b.SplatElement(v, m, 4) }
func (b arm64) Splat64Into(v Vec, m Mem) { b.SplatElement(v, m, 8) }

func (b arm64) SplatElement(v Vec, m Mem, elementBytes int) {
	b.LoadBytes(v, m, elementBytes)
	b.splatLane(v, v, 0, elementBytes)
}

func (b arm64) ConstU32(bits uint32) Vecs {
	low := bits & 0xff
	if bits != low*0x01010101 {
		return b.k.Load(b.k.Data(bits, bits, bits, bits), 1)
	}
	v := b.k.AllocVecs(1)
	b.emit(0x4f00e400|low>>5<<16|low&31<<5, fmt.Sprintf("movi D.16b, #%d", low), v[0])
	return v
}
