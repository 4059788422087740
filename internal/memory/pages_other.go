//go:build !linux

package memory

// Populate does nothing where the system cannot fault in many pages with one call.
func Populate([]byte) {}
