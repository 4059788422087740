//go:build unix

package guard

import (
	"os"
	"testing"

	"golang.org/x/sys/unix"
)

// New returns a region of at least size bytes, which is unmapped when the test ends.
func New(t testing.TB, size int) Region {
	pageSize := os.Getpagesize()
	usableSize := (size + pageSize - 1) / pageSize * pageSize
	mapping, err := unix.Mmap(-1, 0, usableSize+2*pageSize, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_ANON|unix.MAP_PRIVATE)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = unix.Munmap(mapping) })
	for _, guardPage := range [][]byte{mapping[:pageSize], mapping[pageSize+usableSize:]} {
		if err := unix.Mprotect(guardPage, unix.PROT_NONE); err != nil {
			t.Fatal(err)
		}
	}
	return mapping[pageSize:][:usableSize]
}
