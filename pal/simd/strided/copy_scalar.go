package strided

import (
	"encoding/binary"
	"unsafe"
)

const cacheLineBytes = 64

// word is what one instruction can move. Byte arrays need no alignment on any CPU.
type word interface {
	[1]byte | [2]byte | [4]byte | [8]byte | [16]byte
}

// selectScalarKernel returns the portable kernel for a grid, whose axes it may exchange.
func (t *Kernels) selectScalarKernel(g *grid) gridKernel {
	c := g.columns
	if c.SrcStride == 0 && c.DstStride == g.runBytes && 8%g.runBytes == 0 && c.Count*g.runBytes >= 8 && c.Count > 2 {
		return fillRows
	}
	if g.columns.Count <= 4 && g.rows.Count > g.columns.Count && g.runBytes < 16 {
		g.rows, g.columns = g.columns, g.rows
	}
	kernel := t.selectRunKernels(g.runBytes).grid
	if g.rows.Count > 1 && g.columns.Count > 2*columnBlockLength && g.runBytes < cacheLineBytes {
		return withColumnBlocking(kernel)
	}
	return kernel
}

const columnBlockLength = 128

// withColumnBlocking visits all rows for a few columns at a time, so that the cache lines that the rows share stay in cache.
func withColumnBlocking(kernel gridKernel) gridKernel {
	return func(dst, src unsafe.Pointer, g grid) {
		columns := g.columns.Count
		for c := 0; c < columns; c += columnBlockLength {
			g.columns.Count = min(columnBlockLength, columns-c)
			kernel(unsafe.Add(dst, c*g.columns.DstStride), unsafe.Add(src, c*g.columns.SrcStride), g)
		}
	}
}

// runKernels holds the kernels for one range of run lengths.
type runKernels struct {
	grid   gridKernel
	gather func(dst, src []byte, offsets []int, runBytes int)
}

func (t *Kernels) selectRunKernels(runBytes int) runKernels {
	switch {
	case runBytes == 1:
		return runKernels{copyWords[[1]byte], gatherWords[[1]byte]}
	case runBytes == 2:
		return runKernels{copyWords[[2]byte], gatherWords[[2]byte]}
	case runBytes == 3:
		return runKernels{copyWordPairs[[2]byte], gatherWordPairs[[2]byte]}
	case runBytes == 4:
		return runKernels{copyWords[[4]byte], gatherWords[[4]byte]}
	case runBytes > 4 && runBytes < 8:
		return runKernels{copyWordPairs[[4]byte], gatherWordPairs[[4]byte]}
	case runBytes == 8:
		return runKernels{copyWords[[8]byte], gatherWords[[8]byte]}
	case runBytes > 8 && runBytes < 16:
		return runKernels{copyWordPairs[[8]byte], gatherWordPairs[[8]byte]}
	case runBytes == 16:
		return runKernels{copyWords[[16]byte], gatherWords[[16]byte]}
	case runBytes > 16 && runBytes <= 32:
		return runKernels{copyWordPairs[[16]byte], gatherWordPairs[[16]byte]}
	}
	return runKernels{t.copyRuns, t.gatherRuns}
}

func copyWord[W word](dst, src unsafe.Pointer, dstOffset, srcOffset int) {
	*(*W)(unsafe.Add(dst, dstOffset)) = *(*W)(unsafe.Add(src, srcOffset))
}

// copyWords copies runs of exactly one word.
func copyWords[W word](dst, src unsafe.Pointer, g grid) {
	dstIncrement, srcIncrement := g.columns.DstStride, g.columns.SrcStride
	for r := range g.rows.Count {
		d, s, remaining := r*g.rows.DstStride, r*g.rows.SrcStride, g.columns.Count
		for ; remaining >= 2; remaining -= 2 {
			copyWord[W](dst, src, d, s)
			copyWord[W](dst, src, d+dstIncrement, s+srcIncrement)
			d, s = d+2*dstIncrement, s+2*srcIncrement
		}
		if remaining > 0 {
			copyWord[W](dst, src, d, s)
		}
	}
}

// copyWordPairs copies runs of up to two words, as a first and a last word that may overlap.
func copyWordPairs[W word](dst, src unsafe.Pointer, g grid) {
	var w W
	dstEnd, srcEnd := unsafe.Add(dst, g.runBytes-len(w)), unsafe.Add(src, g.runBytes-len(w))
	dstIncrement, srcIncrement := g.columns.DstStride, g.columns.SrcStride
	for r := range g.rows.Count {
		d, s := r*g.rows.DstStride, r*g.rows.SrcStride
		for range g.columns.Count {
			copyWord[W](dst, src, d, s)
			copyWord[W](dstEnd, srcEnd, d, s)
			d, s = d+dstIncrement, s+srcIncrement
		}
	}
}

func sliceBytes(p unsafe.Pointer, offset, size int) []byte {
	return unsafe.Slice((*byte)(unsafe.Add(p, offset)), size)
}

func (t *Kernels) copyRuns(dst, src unsafe.Pointer, g grid) {
	for r := range g.rows.Count {
		d, s := r*g.rows.DstStride, r*g.rows.SrcStride
		for range g.columns.Count {
			t.Copy(sliceBytes(dst, d, g.runBytes), sliceBytes(src, s, g.runBytes))
			d, s = d+g.columns.DstStride, s+g.columns.SrcStride
		}
	}
}

// fillRows repeats a run of 1, 2, 4 or 8 bytes along each row, which has at least 8 bytes.
func fillRows(dst, src unsafe.Pointer, g grid) {
	const storedBytes, copiedBytes = 128, 8192
	size := g.columns.Count * g.runBytes
	for r := range g.rows.Count {
		row, pattern := sliceBytes(dst, r*g.rows.DstStride, size), repeatTo8Bytes(sliceBytes(src, r*g.rows.SrcStride, g.runBytes))
		if pattern == 0 && size > 32 {
			clear(row)
			continue
		}
		filled := min(size, storedBytes)
		for i := 0; i < filled-8; i += 8 {
			binary.LittleEndian.PutUint64(row[i:i+8], pattern)
		}
		binary.LittleEndian.PutUint64(row[filled-8:], pattern)
		for filled < size {
			filled += copy(row[filled:], row[:min(filled, copiedBytes)])
		}
	}
}

func repeatTo8Bytes(b []byte) uint64 {
	switch len(b) {
	case 1:
		return uint64(b[0]) * 0x0101010101010101
	case 2:
		return uint64(binary.LittleEndian.Uint16(b)) * 0x0001000100010001
	case 4:
		return uint64(binary.LittleEndian.Uint32(b)) * 0x0000000100000001
	}
	return binary.LittleEndian.Uint64(b)
}
