// Package guard gives tests memory between guard pages, so that an out-of-bounds access by assembly code faults.
package guard

// Region is memory with an inaccessible guard page on each side.
type Region []byte

// SliceAtGuardPage returns the last size bytes of the region if atEnd is set, and otherwise the first size bytes.
func (r Region) SliceAtGuardPage(size int, atEnd bool) []byte {
	if atEnd {
		r = r[len(r)-size:]
	}
	return r[:size:size]
}
