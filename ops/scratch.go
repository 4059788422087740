package ops

import (
	"math"
	"unsafe"
)

// Region locates scratch memory. The memory is aligned for any element type, and has undefined content when Eval begins.
type Region struct {
	offset, size int
}

// skipBytes returns the region without its first byteCount bytes.
func (r Region) skipBytes(byteCount int) Region {
	return Region{r.offset + byteCount, r.size - byteCount}
}

// ReserveScratch reserves memory for the duration of one Eval; see Frame.Scratch.
func (n *Node) ReserveScratch(bytes int) Region { return reserveRegion(&n.Traits.ScratchBytes, bytes) }

// ReserveWorkerScratch reserves memory for each worker of a Job; see Frame.WorkerScratch.
func (n *Node) ReserveWorkerScratch(bytes int) Region {
	return reserveRegion(&n.Traits.WorkerScratchBytes, bytes)
}

// reserveRegion appends a region to the scratch memory of size *totalBytes. A negative bytes means that it overflowed.
func reserveRegion(totalBytes *int, bytes int) Region {
	// Sizes saturate instead of overflowing, so that the memory limit rejects an oversized request.
	const maxBytes = math.MaxInt / 4 &^ 63
	if bytes < 0 || bytes > maxBytes {
		bytes = maxBytes
	}
	// A region smaller than a cache line is aligned only to the next power of two.
	alignment := 8
	for alignment < min(bytes, 64) {
		alignment *= 2
	}
	region := Region{offset: (*totalBytes + alignment - 1) &^ (alignment - 1), size: bytes}
	*totalBytes = min(region.offset+bytes, maxBytes)
	return region
}

// workerArray is per-worker scratch memory for count elements of type T, which must not contain pointers.
type workerArray[T any] struct {
	region Region
	count  int
}

func newWorkerArray[T any](n *Node, count int) workerArray[T] {
	var element T
	return workerArray[T]{n.ReserveWorkerScratch(toDimension(int64(count) * int64(unsafe.Sizeof(element)))), count}
}

func (a workerArray[T]) get(f *Frame, worker int) []T {
	return unsafe.Slice((*T)(unsafe.Pointer(unsafe.SliceData(f.WorkerScratch(a.region, worker)))), a.count)
}

// intScratch is scratch memory for count values of type int.
type intScratch struct {
	region Region
	count  int
}

func (n *Node) reserveIntScratch(count int) intScratch {
	return intScratch{n.ReserveScratch(count * int(unsafe.Sizeof(count))), count}
}

func (s intScratch) get(f *Frame) []int {
	return unsafe.Slice((*int)(unsafe.Pointer(unsafe.SliceData(f.Scratch(s.region)))), s.count)
}

// resizeOutput is Frame.Resize with the dimensions copied to scratch memory, which keeps them from escaping to the heap.
func (s intScratch) resizeOutput(f *Frame, output int, dimensions ...int) error {
	copy(s.get(f), dimensions)
	return f.Resize(output, s.get(f))
}
