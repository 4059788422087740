package simd

import "sync/atomic"

// Cache holds a family's microkernels for each instruction set. Its zero value is ready, and it is filled on first use
// rather than in an init function, so that the linker can drop the families that a program never selects.
type Cache[Kernels any] struct {
	kernels [len(isas)]atomic.Pointer[Kernels]
}

// Get returns the microkernels for isa, calling build if there are none yet.
func (c *Cache[Kernels]) Get(isa *ISA, build func(*ISA) *Kernels) *Kernels {
	entry := &c.kernels[isa.index]
	if entry.Load() == nil {
		entry.CompareAndSwap(nil, build(isa))
	}
	return entry.Load()
}
