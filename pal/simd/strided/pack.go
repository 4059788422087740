package strided

import "encoding/binary"

// PixelGrid selects PixelCount pixels from each row. The other fields are in bytes.
type PixelGrid struct {
	PixelCount, PixelBytes, DstPixelStride, SrcPixelStride, DstRowStride, SrcRowStride int
}

func newPixelKernel(runs func(dst, src []byte, dstStride, srcStride, count, bytes int, xorMask uint32)) func([]byte, []byte, *PixelGrid, int, uint32) {
	return func(dst, src []byte, g *PixelGrid, rows int, xorMask uint32) {
		for y := range rows {
			runs(dst[y*g.DstRowStride:], src[y*g.SrcRowStride:], g.DstPixelStride, g.SrcPixelStride, g.PixelCount, g.PixelBytes, xorMask)
		}
	}
}

func copyRowsPortable(dst, src []byte, dstStride, srcStride, count, bytes int, xorMask uint32) {
	for i := range count {
		runBytes := dst[i*dstStride:][:bytes]
		copy(runBytes, src[i*srcStride:][:bytes])
		if xorMask != 0 {
			for j := range runBytes {
				runBytes[j] ^= byte(xorMask)
			}
		}
	}
}

func widenRowsPortable(dst, src []byte, dstStride, srcStride, count, bytes int, xorMask uint32) {
	for i := range count {
		to, from := dst[i*dstStride:][:2*bytes], src[i*srcStride:][:bytes]
		for ; len(from) >= 4 && len(to) >= 8; to, from = to[8:], from[4:] {
			x := uint64(binary.LittleEndian.Uint32(from))
			x = (x | x<<16) & 0x0000ffff0000ffff
			x = (x | x<<8) & 0x00ff00ff00ff00ff
			binary.LittleEndian.PutUint64(to, x^uint64(xorMask)*(1<<32+1))
		}
		for j, b := range from {
			to[2*j], to[2*j+1] = b^byte(xorMask), 0
		}
	}
}

func fillRowsPortable(dst []byte, stride, count, bytes int, pattern uint32) {
	for i := range count {
		runBytes := dst[i*stride:][:bytes]
		for j := range runBytes {
			runBytes[j] = byte(pattern >> (j & 3 * 8))
		}
	}
}

func addToInt16sPortable(values []int16, pattern uint32) {
	for i := range values {
		values[i] += int16(pattern)
	}
}
