package gemm

import (
	"encoding/binary"

	"github.com/tflrun/tflrun/internal/intmath"
)

// Kernels.int8Skewed loads 16 inputs of a row into one vector, whose two halves hold four pairs of inputs each. It multiplies
// that vector in four permutations: in permutation p, lane l of each half holds pair l^p. Over all four, each output channel
// meets every pair, without the broadcast that int8Paired needs for each one.
//
// Widening a 16-bit sum takes one instruction, as does a multiplication. A sum of the products of two or four permutations
// cannot overflow if the magnitudes of its weights add up to at most 255. So the weights of a panel are followed by
// a list of its k iterations, ordered by the fastest skewedVariant that is exact for each. An entry has the index of the
// iteration in its low 32 bits, and a bit for the variant in its high 32 bits. The entry 0 ends the list. Iterations whose
// weights are all zero are omitted.

// skewedPairDistance is the distance between the two halves, whose products are added in 16 bits.
const skewedPairDistance = 8

// skewWeights reorders the weights of a panel of vectorCount vectors in place, from [k iteration][half][pair][vector][lane] to
// [k iteration][permutation][vector][half][lane]. Each lane holds two weights, so four lanes are one uint64.
func skewWeights(weights []byte, vectorCount int) {
	const oddLanes, highLanes = 0xffff0000ffff0000, 0xffffffff00000000
	const bytesPerVector, maxVectorCount = 64, 4
	swapLanes := func(a, b, mask uint64) (uint64, uint64) {
		difference := (a ^ b) & mask
		return a ^ difference, b ^ difference
	}
	var original [bytesPerVector * maxVectorCount]byte
	for size := bytesPerVector * vectorCount; len(weights) > 0; weights = weights[size:] {
		copy(original[:size], weights)
		for half := range 2 {
			for vector := range vectorCount {
				var words [4]uint64
				for pair := range words {
					words[pair] = binary.LittleEndian.Uint64(original[8*((4*half+pair)*vectorCount+vector):])
				}
				words[0], words[1] = swapLanes(words[0], words[1], oddLanes)
				words[2], words[3] = swapLanes(words[2], words[3], oddLanes)
				words[0], words[2] = swapLanes(words[0], words[2], highLanes)
				words[1], words[3] = swapLanes(words[1], words[3], highLanes)
				for permutation, word := range words {
					binary.LittleEndian.PutUint64(weights[8*(2*(permutation*vectorCount+vector)+half):], word)
				}
			}
		}
	}
}

// skewedVariant is a loop of the microkernels. It adds the products of the permutations p and p^masks[0] in 16 bits. In a panel
// of four vectors, the last two use masks[1] instead. Masks of 0 stand for all four permutations.
type skewedVariant struct {
	masks [2]int
	// skipsLowHalf says that the loop multiplies only the last 8 inputs, as the overlapping last iteration of a segment may.
	skipsLowHalf bool
}

// skewedVariants lists the loops in the order of the microkernels. A last loop, which widens the products of each permutation, is always exact.
var skewedVariants = [...]skewedVariant{
	{}, {masks: [2]int{1, 3}}, {masks: [2]int{1, 3}, skipsLowHalf: true}, {masks: [2]int{3, 2}}, {masks: [2]int{2, 1}},
}

func computeIterationListBytes(iterationCount int) int {
	return intmath.RoundUp(8*(iterationCount+1), 16)
}

// packSkewed converts the interleaved weights at the start of packed with skewWeights, and appends the list of iterations.
func packSkewed(packed []byte, vectorCount, iterationCount int) {
	iterationBytes := 64 * vectorCount
	weights, list := packed[:iterationCount*iterationBytes], packed[iterationCount*iterationBytes:]
	skewWeights(weights, vectorCount)
	// This is a counting sort. Until its last step, the last byte of entry i holds the variant of iteration i.
	const variantByte, omitted = 7, len(skewedVariants) + 1
	var starts [omitted + 2]int
	clear(list)
	for i := range iterationCount {
		variant := omitted
		if iteration := weights[i*iterationBytes:][:iterationBytes]; !areAllZero(iteration, 8) {
			variant = selectSkewedVariant(iteration, vectorCount)
		}
		list[8*i+variantByte] = byte(variant)
		starts[variant+1]++
	}
	for variant := range omitted {
		starts[variant+1] += starts[variant]
	}
	for i := range iterationCount {
		variant := int(list[8*i+variantByte])
		list[8*i+variantByte] = 0
		if variant != omitted {
			entry := list[8*starts[variant]:]
			binary.LittleEndian.PutUint32(entry, uint32(i))
			entry[4] = 1 << variant
			starts[variant]++
		}
	}
}

// areAllZero reports whether the first 8 of every stride bytes are zero.
func areAllZero(weights []byte, stride int) bool {
	for ; len(weights) > 0; weights = weights[stride:] {
		if binary.LittleEndian.Uint64(weights) != 0 {
			return false
		}
	}
	return true
}

// selectSkewedVariant returns the index of the fastest exact loop for the skewed weights of one iteration.
func selectSkewedVariant(weights []byte, vectorCount int) int {
	const lowBits, highBits = 0x0101010101010101, 0x8080808080808080
	loadMagnitudes := func(offset int) uint64 {
		word := binary.LittleEndian.Uint64(weights[offset:])
		signs := word >> 7 & lowBits
		return (word ^ signs*0xff) + signs
	}
	findCarries := func(a, b uint64) uint64 { return (a&b | (a|b)&^(a+b)) & highBits }
	// carries[g][mask] is not zero if a sum of the permutations p and p^mask can overflow in the vectors that use masks[g].
	var carries [2][4]uint64
	for vector := range vectorCount {
		var sums [4]uint64 // no byte overflows, since pairsFitInt16 holds
		for p := range sums {
			offset := 16 * (p*vectorCount + vector)
			sums[p] = loadMagnitudes(offset) + loadMagnitudes(offset+8)
		}
		group := intmath.FromBool(vectorCount == 4 && vector >= 2)
		for p, a := range sums {
			for q, b := range sums[:p] {
				carries[group][p^q] |= findCarries(a, b)
			}
		}
		carries[0][0] |= findCarries(sums[0], sums[1]) | findCarries(sums[2], sums[3]) | findCarries(sums[0]+sums[1], sums[2]+sums[3])
	}
	isLowHalfZero := areAllZero(weights, 16)
	for i, variant := range skewedVariants {
		if carries[0][variant.masks[0]]|carries[1][variant.masks[1]] == 0 && variant.skipsLowHalf == isLowHalfZero {
			return i
		}
	}
	return len(skewedVariants)
}
