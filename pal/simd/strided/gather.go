package strided

import "unsafe"

// SelectGather returns the kernel that fills dst with the runs of runBytes bytes that start at the offsets of src.
func (t *Kernels) SelectGather(runBytes int) func(dst, src []byte, offsets []int, runBytes int) {
	return t.selectRunKernels(runBytes).gather
}

// checkGatherBounds returns the address of dst, and the part of src in which a run can begin.
func checkGatherBounds(dst, src []byte, offsets []int, runBytes int) (unsafe.Pointer, []byte) {
	return unsafe.Pointer(unsafe.SliceData(dst[: len(offsets)*runBytes : len(dst)])), src[:max(len(src)-runBytes+1, 0)]
}

func gatherWords[W word](dst, src []byte, offsets []int, runBytes int) {
	var w W
	out, starts := checkGatherBounds(dst, src, offsets, runBytes)
	for i, offset := range offsets {
		copyWord[W](out, unsafe.Pointer(&starts[offset]), i*len(w), 0)
	}
}

func gatherWordPairs[W word](dst, src []byte, offsets []int, runBytes int) {
	var w W
	out, starts := checkGatherBounds(dst, src, offsets, runBytes)
	for i, offset := range offsets {
		copyWord[W](out, unsafe.Pointer(&starts[offset]), i*runBytes, 0)
		copyWord[W](out, unsafe.Pointer(&starts[offset]), i*runBytes+runBytes-len(w), runBytes-len(w))
	}
}

func (t *Kernels) gatherRuns(dst, src []byte, offsets []int, runBytes int) {
	if c := t.findRunCopier(runBytes); c != nil && len(offsets)*runBytes <= maxBytesPerCall &&
		c.gather(dst[:len(offsets)*runBytes:len(dst)], src, offsets, runBytes) == 0 {
		return
	}
	for i, offset := range offsets {
		t.Copy(dst[i*runBytes:], src[offset:offset+runBytes])
	}
}

// SelectScatter returns the kernel that writes an element of 1, 2, 4 or 8 bytes at each offset of dst that is not negative.
// The element for offsets[i] starts at src[i*srcIncrement].
func SelectScatter(size int) func(dst, src []byte, offsets []int, srcIncrement int) {
	switch size {
	case 1:
		return scatterWords[[1]byte]
	case 2:
		return scatterWords[[2]byte]
	case 4:
		return scatterWords[[4]byte]
	}
	return scatterWords[[8]byte]
}

func scatterWords[W word](dst, src []byte, offsets []int, srcIncrement int) {
	var w W
	for i, offset := range offsets {
		if offset >= 0 {
			to, from := dst[offset:offset+len(w)], src[i*srcIncrement:][:len(w)]
			copyWord[W](unsafe.Pointer(&to[0]), unsafe.Pointer(&from[0]), 0, 0)
		}
	}
}
