package asm

import (
	"fmt"
	"strings"
)

func (b x86) InitFixedPoint() {
	if b.k.Has(LaneMasks) {
		b.emit("KMOVW", EvenLaneMask, b.k.Data(0x5555))
	}
}

// MulQ31 multiplies the even and the odd lanes separately into 64 bits.
func (b x86) MulQ31(dst, left, right Vecs) {
	k := b.k
	k.Scope(func() {
		odd, oddFactor, roundingOffset := k.AllocVec(), k.AllocVec(), k.DataU64(1<<30)
		for i, even := range dst {
			b.emit("VPSHUFD", odd, left.At(i), 0xf5)
			b.emit("VPSHUFD", oddFactor, right.At(i), 0xf5)
			b.emit("VPMULDQ", odd, odd, oddFactor)
			b.emit("VPMULDQ", even, left.At(i), right.At(i))
			b.emit("VPADDQ", odd, odd, roundingOffset)
			b.emit("VPADDQ", even, even, roundingOffset)
			b.emit("VPADDQ", odd, odd, odd)
			b.emit("VPSRLQ", even, even, 31)
			if k.Has(LaneMasks) {
				k.Masks.FillUnselected(even, EvenLaneMask, odd, 4)
			} else {
				b.emit("VPBLENDD", even, odd, even, 0x55)
			}
		}
	})
}

func (b x86) MulI64(left, right Vecs) {
	if b.k.Has(Int64Arithmetic) {
		b.emitGroup("VPMULLQ", left, left, right)
		return
	}
	b.k.mulI64ByHalves(left, right, func() { b.emitGroup("VPMULUDQ", left, left, right) })
}

func (b x86) MulWidening(products, pair Vecs) {
	low, high := products[1:], pair[:1]
	b.k.Op(MulI16, low, pair[:1], pair[1:])
	b.emitGroup("VPMULHW", high, pair[:1], pair[1:])
	b.k.Op(ZipLow16, products[:1], low, high)
	b.k.Op(ZipHigh16, products[1:], low, high)
}

func (b x86) MulWideningInPlace(x, high, factor Vecs) {
	k := b.k
	k.Scope(func() {
		highBits := k.AllocVecs(1)
		b.emitGroup("VPMULHW", highBits, x, factor)
		k.Op(MulI16, x, x, factor)
		k.Op(ZipHigh16, high, x, highBits)
		k.Op(ZipLow16, x, x, highBits)
	})
}

func (b x86) AccumulateProductsI16(acc, x, weights Vecs) {
	b.emitGroup("VPMADDWD", x, x, weights)
	b.k.Op(AddI32, acc, acc, x)
}

// WidenBytePairs interleaves the two operands, so that each 32-bit lane holds one pair.
func (b x86) WidenBytePairs(first, second, zero Vecs) [2]Vecs {
	k := b.k
	pairs := [2]Vecs{k.AllocVecs(2), k.AllocVecs(2)}
	for i, zip := range []Instruction{ZipLow8, ZipHigh8} {
		pair := pairs[i]
		k.Op(zip, pair[1:], first, second)
		k.Op(ZipLow8, pair[:1], pair[1:], zero)
		k.Op(ZipHigh8, pair[1:], pair[1:], zero)
	}
	return pairs
}

func (b x86) AccumulatePairs(acc, pair, weights Vecs) {
	for i := range acc {
		b.k.DotX86I16(acc[i], pair[i], weights[0])
	}
}

func (b x86) PrepareQuadSums(signed bool) func(x Vecs) {
	ones8, ones16 := b.k.SplatBits(0x01010101), b.k.SplatBits(0x00010001)
	return func(x Vecs) {
		b.k.MulAddBytePairs(x, x, ones8, signed)
		b.emitGroup("VPMADDWD", x, x, ones16)
	}
}

func (b x86) AccumulateInputBytes(acc, x, zero Vecs) {
	b.emit("VPSADBW", x[0], x[0], zero[0])
	b.k.Op(AddI32, acc, acc, x)
}

// MulAddBytePairs sets each int16 lane of dst to the sum of two adjacent bytes of x times their weights, from 0 to 127.
// signed is the signedness of x. It requires BytePairMultiply.
func (k *Function) MulAddBytePairs(dst, x, weights Vecs, signed bool) {
	if signed {
		x, weights = weights, x
	}
	x86{k}.emitGroup("VPMADDUBSW", dst, x, weights)
}

// PrepareSignTransfer returns a function that negates each int8 lane of v whose lane of signs is negative. Where signs is
// zero, the lane of v may be cleared. It requires BytePairMultiply.
func (k *Function) PrepareSignTransfer(signs Vec) func(v Vec) {
	if !k.Has(EVEX) {
		return func(v Vec) { k.EmitX86("VPSIGNB", v, v, signs) }
	}
	zero := k.AllocZeros(1)[0]
	k.EmitX86("VPMOVB2M", scratchMask, signs)
	return func(v Vec) { k.EmitX86("VPSUBB", v, scratchMask, zero, v) }
}

// DotX86I16 adds the products of each two adjacent int16 lanes of x and weights, a Vec or a Mem, to an int32 lane of acc.
// Without DotProduct it needs one free register.
func (k *Function) DotX86I16(acc, x Vec, weights any) {
	if k.Has(DotProduct) {
		x86{k}.emitVNNI("VPDPWSSD", 0x52, acc, x, weights)
		return
	}
	k.Scope(func() {
		products := k.AllocVec()
		k.EmitX86("VPMADDWD", products, x, weights)
		k.Op1(AddI32, acc, acc, products)
	})
}

// DotX86U8 adds the products of each four uint8 lanes of x and int8 lanes of weights, a Vec or a Mem, to an int32 lane of
// acc. It requires DotProduct.
func (k *Function) DotX86U8(acc, x Vec, weights any) {
	x86{k}.emitVNNI("VPDPBUSD", 0x50, acc, x, weights)
}

// x86Registers holds the number and the GNU name of each general register.
var x86Registers = map[Reg]struct {
	number int
	name   string
}{
	"AX": {0, "rax"}, "CX": {1, "rcx"}, "DX": {2, "rdx"}, "BX": {3, "rbx"}, "SI": {6, "rsi"}, "DI": {7, "rdi"},
	"R8": {8, "r8"}, "R9": {9, "r9"}, "R10": {10, "r10"}, "R11": {11, "r11"}, "R12": {12, "r12"}, "R13": {13, "r13"},
	"R14": {14, "r14"}, "R15": {15, "r15"},
}

// emitVNNI emits a dot product. Go's assembler has only the EVEX form, so the VEX form of AVX-VNNI is encoded here.
func (b x86) emitVNNI(mnemonic string, opcode int, acc, x Vec, weights any) {
	if b.k.Has(EVEX) {
		b.emit(mnemonic, acc, x, weights)
		return
	}
	var (
		mod, rm      int   // the fields of the ModRM byte
		addressBytes []int // the SIB byte and the displacement
		source       string
	)
	prefixes := "{vex}"
	switch weights := weights.(type) {
	case Vec:
		mod, rm = 3, int(weights)
		source = fmt.Sprint("%ymm", int(weights))
	case Mem:
		base := x86Registers[weights.Base]
		mod, rm = 2, base.number
		source = fmt.Sprintf("%d(%%%s)", weights.Offset, base.name)
		if rm&7 == 4 {
			addressBytes = append(addressBytes, 0x24)
		}
		addressBytes = append(addressBytes, weights.Offset, weights.Offset>>8, weights.Offset>>16, weights.Offset>>24)
		prefixes += " {disp32}"
	}
	code := []int{0xc4, 0xe2 ^ int(acc)>>3<<7 ^ rm>>3<<5, int(15-x)<<3 | 5, opcode, mod<<6 | int(acc)&7<<3 | rm&7}
	var directives []string
	for _, value := range append(code, addressBytes...) {
		directives = append(directives, fmt.Sprintf("BYTE $%#02x", value&0xff))
	}
	b.k.Emit("%s // %s %s %s, %%ymm%d, %%ymm%d", strings.Join(directives, "; "), prefixes, strings.ToLower(mnemonic), source, x, acc)
}
