// Package counterrng implements the counter-based random number generators Philox4x32-10 and Threefry2x32-20. Each maps a
// key and a counter to a block of random bits.
package counterrng

import "math/bits"

// Philox returns the block for a key and a 128-bit counter.
func Philox(key, counterLow, counterHigh uint64) [4]uint32 {
	const (
		roundCount                   = 10
		multiplier0, multiplier1     = 0xD2511F53, 0xCD9E8D57
		keyIncrement0, keyIncrement1 = 0x9E3779B9, 0xBB67AE85
	)
	block := [4]uint32{uint32(counterLow), uint32(counterLow >> 32), uint32(counterHigh), uint32(counterHigh >> 32)}
	key0, key1 := uint32(key), uint32(key>>32)
	for range roundCount {
		high0, low0 := bits.Mul32(multiplier0, block[0])
		high1, low1 := bits.Mul32(multiplier1, block[2])
		block = [4]uint32{high1 ^ block[1] ^ key0, low1, high0 ^ block[3] ^ key1, low0}
		key0 += keyIncrement0
		key1 += keyIncrement1
	}
	return block
}

// Threefry returns the block for a key and a counter.
func Threefry(key, counter uint64) [2]uint32 {
	const injectionCount, parity = 5, 0x1BD11BDA
	rotations := [2][4]int{{13, 15, 26, 6}, {17, 29, 16, 24}}
	keys := [3]uint32{uint32(key), uint32(key >> 32), uint32(key) ^ uint32(key>>32) ^ parity}
	x0, x1 := uint32(counter)+keys[0], uint32(counter>>32)+keys[1]
	for i := range injectionCount {
		for _, rotation := range rotations[i%2] {
			x0 += x1
			x1 = bits.RotateLeft32(x1, rotation) ^ x0
		}
		x0 += keys[(i+1)%3]
		x1 += keys[(i+2)%3] + uint32(i+1)
	}
	return [2]uint32{x0, x1}
}
