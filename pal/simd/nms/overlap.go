package nms

// HasOverlapsAny reports whether the instruction set has OverlapsAny. Portable code does not.
func (t *Kernels) HasOverlapsAny() bool { return t.overlapsAny != nil }

// OverlapsAny reports whether the intersection over union of a box with any of count others reaches a positive threshold.
// coordinates holds the others' tops, lefts, bottoms and rights as four arrays, stride elements apart.
func (t *Kernels) OverlapsAny(coordinates []float32, stride, count int, top, left, bottom, right, threshold float32) bool {
	return t.overlapsAny(coordinates[:3*stride+count:len(coordinates)], 4*stride, count, top, left, bottom, right, threshold) != 0
}
