package memory

import (
	"os"
	"unsafe"

	"golang.org/x/sys/unix"
)

// Populate faults in the whole pages of memory with one call, since page faults are most of the time that loading takes.
// Where the kernel declines, they happen one by one as usual. Huge pages would be quicker still on some machines, but
// take many milliseconds in a virtual one whose host has reclaimed them.
func Populate(memory []byte) {
	page := os.Getpagesize()
	if len(memory) >= 2*page {
		_ = unix.Madvise(memory[-uintptr(unsafe.Pointer(&memory[0]))%uintptr(page):], unix.MADV_POPULATE_WRITE)
	}
}
