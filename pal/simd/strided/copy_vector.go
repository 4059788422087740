package strided

import (
	"slices"
	"unsafe"

	"github.com/tflrun/tflrun/internal/memory"
)

// transposer transposes elements of one size in tiles. Its kernel needs at least one tile's rows and columns.
type transposer struct {
	size, rows, columns int
	kernel              func(dst, src *byte, rows, columns, dstStride, srcStride int)
}

// runCopier copies runs that have at least that many bytes.
type runCopier struct {
	bytes  int
	kernel func(dst, src *byte, g *grid)
	// gather returns nonzero if a run lies outside src.
	gather func(dst, src []byte, offsets []int, runBytes int) int32
}

func offsetPointer(p unsafe.Pointer, offset int) *byte { return (*byte)(unsafe.Add(p, offset)) }

// Copy is the built-in copy, but leaves its result in the cache. It is also quicker where a vector is a cache line.
func (t *Kernels) Copy(dst, src []byte) {
	if len(src) < minLongCopyBytes {
		copy(dst, src)
		return
	}
	t.copyLong(dst, src)
}

const (
	minLongCopyBytes = 1 << 10
	// On x86, the built-in copy writes past the cache from twice this size.
	maxCachedCopyBytes = 512 << 10
	minStringCopyBytes = 6 << 10
	// Assembly cannot be preempted, so it copies only this much in a call.
	maxBytesPerCall = 1 << 22
)

func (t *Kernels) copyLong(dst, src []byte) {
	size := min(len(dst), len(src))
	to, from := uintptr(memory.Address(dst, 0)), uintptr(memory.Address(src, 0))
	if to-from < uintptr(size) || from-to < uintptr(size) {
		copy(dst, src)
		return
	}
	if t.VectorBytes < cacheLineBytes {
		for done := 0; done < size; done += maxCachedCopyBytes {
			copy(dst[done:], src[done:min(size, done+maxCachedCopyBytes)])
		}
		return
	}
	// The string instruction is slow where it writes just ahead of what it reads, going by the offsets in a page.
	const pageBytes = 4096
	aliases := (to-from-1)%pageBytes < cacheLineBytes-1
	for done := copy(dst[:min(int(-to%cacheLineBytes), size)], src); done < size; done += maxBytesPerCall {
		part := src[done:min(size, done+maxBytesPerCall)]
		if len(part) >= minStringCopyBytes && !aliases {
			t.copyString(dst[done:], part)
		} else {
			t.CopyRows(dst[done:], part, 0, 0, 1, len(part), 0)
		}
	}
}

// selectVectorKernel returns an assembly kernel for the grid, or nil.
func (t *Kernels) selectVectorKernel(g grid) gridKernel {
	c := g.columns
	if bytes := c.Count * g.runBytes; c.SrcStride == 0 && c.DstStride == g.runBytes && 8%g.runBytes == 0 && g.rows.SrcStride == 0 && t.VectorBytes > 0 &&
		(bytes >= 4*t.VectorBytes || t.VectorBytes == cacheLineBytes && bytes >= 8) && g.rows.Count*bytes <= maxBytesPerCall {
		return func(dst, src unsafe.Pointer, _ grid) { t.fill(dst, src, &g) }
	}
	choices := [...]func(*Kernels, grid) gridKernel{(*Kernels).selectTransposeKernel, (*Kernels).planShuffle}
	if c.SrcStride == 0 {
		slices.Reverse(choices[:]) // a transpose would load each value as often as it repeats
	}
	for _, choose := range choices {
		if kernel := choose(t, g); kernel != nil {
			return kernel
		}
	}
	if g.runBytes <= 16 {
		return nil
	}
	return t.selectRunCopyKernel(g)
}

// fill repeats one run of 1, 2, 4 or 8 bytes over the grid.
func (t *Kernels) fill(dst, src unsafe.Pointer, g *grid) {
	bytes, pattern := g.columns.Count*g.runBytes, repeatTo8Bytes(sliceBytes(src, 0, g.runBytes))
	const minClearBytes = 512 << 10 // beyond the L2 cache, clear is quicker than vectors
	if pattern == 0 && bytes >= minClearBytes {
		fillRows(dst, src, *g)
		return
	}
	t.fillWords(sliceBytes(dst, 0, bytes), g.rows.DstStride, g.rows.Count, bytes, int64(pattern))
}

// prefersVectorCopy reports whether a simple vector loop is the fastest way to copy a run. Copy is faster on long runs,
// which with NEON begin at 128 bytes.
func prefersVectorCopy(runBytes, vectorBytes int) bool {
	return runBytes >= vectorBytes && (runBytes <= 8*vectorBytes || vectorBytes >= 32 && runBytes < minStringCopyBytes)
}

// findRunCopier returns the widest copier that suits a run, or nil.
func (t *Kernels) findRunCopier(runBytes int) *runCopier {
	for i, c := range slices.Backward(t.runCopiers) {
		if prefersVectorCopy(runBytes, c.bytes) {
			return &t.runCopiers[i]
		}
	}
	return nil
}

func (t *Kernels) selectRunCopyKernel(g grid) gridKernel {
	c := t.findRunCopier(g.runBytes)
	if c == nil || g.rows.Count*g.columns.Count*g.runBytes > maxBytesPerCall {
		return nil
	}
	return func(dst, src unsafe.Pointer, _ grid) { c.kernel((*byte)(dst), (*byte)(src), &g) }
}

func (t *Kernels) selectTransposeKernel(g grid) gridKernel {
	if g.columns.DstStride != g.runBytes || g.rows.SrcStride != g.runBytes {
		return nil
	}
	for _, tile := range slices.Backward(t.transposers) {
		if tile.size == g.runBytes && tile.rows <= g.rows.Count && tile.columns <= g.columns.Count {
			return tile.newGridKernel(g)
		}
	}
	return nil
}

// A transposition processes blocks of rows, few enough for their partly written cache lines to stay in the cache.
const transposeBlockRows, transposeBlockColumns = 32, 1 << 14

func (t transposer) newGridKernel(g grid) gridKernel {
	if g.rows.Count > transposeBlockRows || g.columns.Count > transposeBlockColumns {
		return t.transpose
	}
	kernel := t.kernel
	return func(dst, src unsafe.Pointer, g grid) {
		kernel((*byte)(dst), (*byte)(src), g.rows.Count, g.columns.Count, g.rows.DstStride, g.columns.SrcStride)
	}
}

func (t transposer) transpose(dst, src unsafe.Pointer, g grid) {
	for row, rows := 0, 0; row < g.rows.Count; row += rows {
		rows = chooseBlockLength(g.rows.Count-row, max(transposeBlockRows, 4*t.rows), t.rows)
		for column, columns := 0, 0; column < g.columns.Count; column += columns {
			columns = chooseBlockLength(g.columns.Count-column, transposeBlockColumns, t.columns)
			to, from := offsetPointer(dst, row*g.rows.DstStride+column*t.size), offsetPointer(src, row*t.size+column*g.columns.SrcStride)
			t.kernel(to, from, rows, columns, g.rows.DstStride, g.columns.SrcStride)
		}
	}
}

// chooseBlockLength returns blockLength, or all of remaining if less than a tile would be left.
func chooseBlockLength(remaining, blockLength, tile int) int {
	if remaining < blockLength+tile {
		return remaining
	}
	return blockLength
}
