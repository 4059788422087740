package arena

import (
	"slices"
	"unsafe"

	"github.com/tflrun/tflrun/internal/memory"
)

const (
	// Alignment is the size in bytes of a cache line, and of the widest vector.
	Alignment = 64
	// MinAlignment is sufficient for every element type.
	MinAlignment = 8
)

// AlignSize rounds size up to a multiple of Alignment.
func AlignSize(size int64) int64 { return roundUp(size, Alignment) }

// roundUp rounds size up to a multiple of alignment, which is a power of two.
func roundUp(size, alignment int64) int64 { return (size + alignment - 1) &^ (alignment - 1) }

// IsAligned reports whether the address of data is a multiple of alignment.
func IsAligned(data []byte, alignment int) bool {
	return uintptr(unsafe.Pointer(unsafe.SliceData(data)))%uintptr(alignment) == 0
}

// EnsureAligned returns data if it IsAligned, and otherwise an aligned copy.
func EnsureAligned(data []byte, alignment int) []byte {
	if IsAligned(data, alignment) {
		return data
	}
	aligned := memory.Aligned(len(data))
	copy(aligned, data)
	return aligned
}

// chooseAlignment returns Alignment, or less if the blocks are so small that padding would enlarge the arena by over 1/32.
func chooseAlignment(blocks []Block) int64 {
	const largeBlockBytes = 1 << 10 * Alignment
	if slices.ContainsFunc(blocks, func(b Block) bool { return b.Size >= largeBlockBytes }) {
		return Alignment
	}
	unpaddedPeak := slices.Max(computeLiveBytes(blocks, 1))
	for alignment := int64(Alignment); ; alignment /= 2 {
		if slices.Max(computeLiveBytes(blocks, alignment)) <= unpaddedPeak+unpaddedPeak/32 || alignment == MinAlignment {
			return alignment
		}
	}
}

// alignBlocks returns a copy of blocks with sizes and overlap distances rounded up to multiples of alignment, so that
// every offset will be a multiple too.
func alignBlocks(blocks []Block, alignment int64) []Block {
	blocks = slices.Clone(blocks)
	for i := range blocks {
		b := &blocks[i]
		b.Size = roundUp(b.Size, alignment)
		if b.Overlap != nil {
			b.Overlap = &Overlap{Block: b.Overlap.Block, Distance: roundUp(b.Overlap.Distance, alignment)}
		}
	}
	return blocks
}
