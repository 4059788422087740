//go:build !unix

package guard

import "testing"

// New returns ordinary memory, since guard pages are implemented only for Unix.
func New(_ testing.TB, size int) Region { return make(Region, (size+4095)&^4095) }
