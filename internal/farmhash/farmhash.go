// Package farmhash computes FarmHash's Fingerprint64, whose values are fixed across versions and platforms.
package farmhash

import (
	"encoding/binary"
	"math/bits"
)

// The odd multipliers of the algorithm.
const (
	k0 uint64 = 0xc3a5c85c97cb3127
	k1 uint64 = 0xb492b66fbe98f273
	k2 uint64 = 0x9ae16a3b2f90404f
)

const blockBytes = 64

func load64(data []byte, offset int) uint64  { return binary.LittleEndian.Uint64(data[offset:]) }
func rotateRight(x uint64, count int) uint64 { return bits.RotateLeft64(x, -count) }
func xorShift(x uint64) uint64               { return x ^ x>>47 }

// mixPair hashes two values into one.
func mixPair(u, v, multiplier uint64) uint64 {
	return xorShift((v^xorShift((u^v)*multiplier))*multiplier) * multiplier
}

// Fingerprint64 returns the hash of data.
func Fingerprint64(data []byte) uint64 {
	size := len(data)
	multiplier := k2 + 2*uint64(size)
	switch {
	case size == 0:
		return k2
	case size < 4:
		y := uint64(data[0]) + uint64(data[size/2])<<8
		z := uint64(size) + uint64(data[size-1])<<2
		return xorShift(y*k2^z*k0) * k2
	case size < 8:
		first := uint64(binary.LittleEndian.Uint32(data))
		last := uint64(binary.LittleEndian.Uint32(data[size-4:]))
		return mixPair(uint64(size)+first<<3, last, multiplier)
	case size <= 16:
		a := load64(data, 0) + k2
		b := load64(data, size-8)
		return mixPair(rotateRight(b, 37)*multiplier+a, (rotateRight(a, 25)+b)*multiplier, multiplier)
	case size <= blockBytes:
		return hashMedium(data, multiplier)
	}
	return hashLong(data)
}

// hashMedium hashes 17 to 64 bytes.
func hashMedium(data []byte, multiplier uint64) uint64 {
	size := len(data)
	a := load64(data, 0) * k2
	if size <= 32 {
		a = load64(data, 0) * k1
	}
	b := load64(data, 8)
	c := load64(data, size-8) * multiplier
	y := rotateRight(a+b, 43) + rotateRight(c, 30) + load64(data, size-16)*k2
	z := mixPair(y, a+rotateRight(b+k2, 18)+c, multiplier)
	if size <= 32 {
		return z
	}
	e := load64(data, 16) * multiplier
	f := load64(data, 24)
	g := (y + load64(data, size-32)) * multiplier
	h := (z + load64(data, size-24)) * multiplier
	return mixPair(rotateRight(e+f, 43)+rotateRight(g, 30)+h, e+rotateRight(f+a, 18)+g, multiplier)
}

// blockState is the state of hashing more than 64 bytes.
type blockState struct {
	x, y, z uint64
	v, w    [2]uint64
}

// mixHalfBlock hashes the first 32 bytes of data with two seeds.
func mixHalfBlock(data []byte, a, b uint64) [2]uint64 {
	last := load64(data, 24)
	a += load64(data, 0)
	sum := a + load64(data, 8) + load64(data, 16)
	return [2]uint64{sum + last, rotateRight(b+a+last, 21) + rotateRight(sum, 44) + a}
}

// addBlock mixes the first 64 bytes of block into the state.
func (s *blockState) addBlock(block []byte, multiplier, weight uint64) {
	x := rotateRight(s.x+s.y+s.v[0]+load64(block, 8), 37)*multiplier ^ s.w[1]*weight
	s.y = rotateRight(s.y+s.v[1]+load64(block, 48), 42)*multiplier + s.v[0]*weight + load64(block, 40)
	z := rotateRight(s.z+s.w[0], 33) * multiplier
	s.v = mixHalfBlock(block, s.v[1]*multiplier, x+s.w[0])
	s.w = mixHalfBlock(block[32:], z+s.w[1], s.y+load64(block, 16))
	s.x, s.z = z, x
}

func hashLong(data []byte) uint64 {
	seed := uint64(81)
	s := blockState{x: seed*k2 + load64(data, 0), y: seed*k1 + 113}
	s.z = xorShift(s.y*k2+113) * k2
	for rest := data; len(rest) > blockBytes; rest = rest[blockBytes:] {
		s.addBlock(rest, k1, 1)
	}
	// The last block may overlap the one before it.
	multiplier := k1 + s.z&0xff<<1
	s.w[0] += uint64((len(data) - 1) % blockBytes)
	s.v[0] += s.w[0]
	s.w[0] += s.v[0]
	s.addBlock(data[len(data)-blockBytes:], multiplier, 9)
	return mixPair(mixPair(s.v[0], s.w[0], multiplier)+xorShift(s.y)*k0+s.z, mixPair(s.v[1], s.w[1], multiplier)+s.x, multiplier)
}
