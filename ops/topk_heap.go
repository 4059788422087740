package ops

import (
	"math"

	"github.com/tflrun/tflrun/pal/simd"
)

// heapEntry is an entry of a maxHeap. Entries are ordered by key, then by tieBreaker.
type heapEntry struct {
	key               int64
	tieBreaker, index int32
}

func (a heapEntry) less(b heapEntry) bool {
	return a.key < b.key || a.key == b.key && a.tieBreaker < b.tieBreaker
}

// computeSortKey returns an integer with the same ordering as x. NaN sorts below every number.
func computeSortKey[T simd.Number](x T) int64 {
	isFloat := T(1)/2 != 0
	if !isFloat {
		return int64(x)
	}
	const infinity = 0x7f800000
	bits := math.Float32bits(float32(x))
	magnitude := int64(bits << 1 >> 1)
	switch {
	case magnitude > infinity:
		return math.MinInt32
	case bits>>31 != 0:
		return -magnitude
	default:
		return magnitude
	}
}

// maxHeap is a binary max-heap. Where TFLite leaves the order of equal scores to the heap of the C++ standard library, that
// order is visible in the outputs. So maxHeap uses the same bottom-up algorithm: it sifts a hole down to a leaf, and then
// sifts the new entry up.
type maxHeap []heapEntry

// siftUp stores entry at the index hole or at one of its ancestors, up to root.
func (h maxHeap) siftUp(hole, root int, entry heapEntry) {
	for ; hole > root && h[(hole-1)/2].less(entry); hole = (hole - 1) / 2 {
		h[hole] = h[(hole-1)/2]
	}
	h[hole] = entry
}

// replace replaces the entry at root, and restores the heap property of that subtree.
func (h maxHeap) replace(root int, entry heapEntry) {
	hole := root
	for child := 2*hole + 1; child < len(h); child = 2*hole + 1 {
		if child+1 < len(h) && !h[child+1].less(h[child]) {
			child++
		}
		h[hole], hole = h[child], child
	}
	h.siftUp(hole, root, entry)
}

// heapify establishes the heap property.
func (h maxHeap) heapify() {
	for root := len(h)/2 - 1; root >= 0; root-- {
		h.replace(root, h[root])
	}
}

// push adds entry. cap(h) must exceed len(h).
func (h maxHeap) push(entry heapEntry) maxHeap {
	h = h[:len(h)+1]
	h.siftUp(len(h)-1, 0, entry)
	return h
}

// pop removes the largest entry, and moves it to the index len(rest).
func (h maxHeap) pop() (rest maxHeap, largest heapEntry) {
	last := len(h) - 1
	largest = h[0]
	if last > 0 {
		h[:last].replace(0, h[last])
		h[last] = largest
	}
	return h[:last], largest
}

// selectTopK fills best, which must not be empty, with the indices of the largest values, in descending order of value. If
// stable is set, equal values keep their order.
func selectTopK[T simd.Number](best maxHeap, values []T, stable bool) {
	newEntry := func(i int) heapEntry {
		if stable {
			return heapEntry{key: ^computeSortKey(values[i]), tieBreaker: int32(i), index: int32(i)}
		}
		return heapEntry{key: ^computeSortKey(values[i]), index: int32(i)}
	}
	for i := range best {
		best[i] = newEntry(i)
	}
	best.heapify()
	threshold := values[best[0].index]
	for i, x := range values[len(best):] {
		if x <= threshold {
			continue
		}
		candidate := newEntry(len(best) + i)
		if candidate.less(best[0]) {
			best.replace(0, candidate)
			threshold = values[best[0].index]
		}
	}
	for len(best) > 1 {
		best, _ = best.pop()
	}
}

// selectTopKByInsertion is a stable selectTopK that uses insertion sort, which is faster for few values.
func selectTopKByInsertion[T simd.Number](best []heapEntry, values []T) {
	last := len(best) - 1
	for i, x := range values {
		key := computeSortKey(x)
		if i > last && key <= best[last].key {
			continue
		}
		hole := min(i, last)
		for ; hole > 0 && best[hole-1].key < key; hole-- {
			best[hole] = best[hole-1]
		}
		best[hole] = heapEntry{key: key, index: int32(i)}
	}
}
