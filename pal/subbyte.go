package pal

import (
	"encoding/binary"

	"github.com/tflrun/tflrun/schema"
)

// Unpack fills dst with the values of src, starting at index first. src holds int8, int4, uint4 or int2 values, with the
// first of each byte in its least significant bits.
func Unpack(dst []int8, src []byte, t schema.Type, first int) {
	bits := t.Bits()
	perByte := 8 / bits
	src = src[first/perByte:]
	done := 0
	if first%perByte == 0 {
		done = unpackFullBytes(dst, src, t)
	}
	for i := done; i < len(dst); i++ {
		at := first%perByte + i
		maxLogit := src[at/perByte] << (8 - bits - at%perByte*bits)
		if t == schema.Uint4 {
			dst[i] = int8(maxLogit >> (8 - bits))
		} else {
			dst[i] = int8(maxLogit) >> (8 - bits)
		}
	}
}

// unpackFullBytes does the bulk of Unpack, and returns how many values that was.
func unpackFullBytes(dst []int8, src []byte, t schema.Type) int {
	switch t {
	case schema.Int8:
		return copy(dst, schema.View[int8](src))
	case schema.Int4:
		for i, b := range src[:len(dst)/2] {
			*(*[2]int8)(dst[2*i:]) = [2]int8{int8(b<<4) >> 4, int8(b) >> 4}
		}
		return len(dst) &^ 1
	case schema.Uint4:
		for i, b := range src[:len(dst)/2] {
			*(*[2]int8)(dst[2*i:]) = [2]int8{int8(b & 0xf), int8(b >> 4)}
		}
		return len(dst) &^ 1
	case schema.Int2:
		for i, b := range src[:len(dst)/4] {
			*(*[4]int8)(dst[4*i:]) = int2Values[b]
		}
		return len(dst) &^ 3
	}
	return 0
}

var int2Values = func() (values [256][4]int8) {
	for b := range values {
		values[b] = [4]int8{int8(b<<6) >> 6, int8(b<<4) >> 6, int8(b<<2) >> 6, int8(b) >> 6}
	}
	return values
}()

// Pack is the inverse of Unpack: it stores the low bits of each value of src, and zeroes what is left of the last byte.
func Pack(dst []byte, src []int8, t schema.Type) {
	bits := t.Bits()
	perByte, mask := 8/bits, byte(1<<bits-1)
	for ; bits == 4 && len(src) >= 8; dst, src = dst[4:], src[8:] {
		x := binary.LittleEndian.Uint64(schema.BytesOf(src[:8])) & 0x0f0f0f0f0f0f0f0f
		x = (x | x>>4) & 0x00ff00ff00ff00ff
		x = (x | x>>8) & 0x0000ffff0000ffff
		binary.LittleEndian.PutUint32(dst, uint32(x|x>>16))
	}
	for i := range t.Bytes(len(src)) {
		var b byte
		for k, v := range src[i*perByte : min((i+1)*perByte, len(src))] {
			b |= byte(v) & mask << (k * bits)
		}
		dst[i] = b
	}
}
