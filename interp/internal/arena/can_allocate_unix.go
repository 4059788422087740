//go:build unix

package arena

import (
	"math"
	"syscall"
)

// CanAllocate reports whether the operating system would now grant bytes more of memory. The Go runtime aborts the
// process when an allocation fails, so this probes with a temporary anonymous mapping.
func CanAllocate(bytes int64) bool {
	const heapArenaBytes = 64 << 20 // The Go heap grows by multiples of this.
	size := int(min(bytes+heapArenaBytes, math.MaxInt))
	mapping, err := syscall.Mmap(-1, 0, size, syscall.PROT_READ|syscall.PROT_WRITE, syscall.MAP_ANON|syscall.MAP_PRIVATE)
	return err == nil && syscall.Munmap(mapping) == nil
}
