package schema

import (
	"math"
	"slices"
)

// computeDenseBytes returns the data size that the shape and type imply. ok is false for a sparse tensor, an invalid
// shape, or a type without a fixed width.
func (t *Tensor) computeDenseBytes() (size int, ok bool) {
	if t.Sparsity != nil || t.Type == Resource || t.Type == String || t.Type.Bits() == 0 || !t.Shape.Valid() {
		return 0, false
	}
	return t.Type.Bytes(t.Shape.Elements()), true
}

// isBias reports whether t is a constant of at least 32 bits per element, as a bias is. A bias scale is the product of
// the input and weight scales, which can underflow to zero.
func (t *Tensor) isBias() bool { return t.Data != nil && t.Type.Bits() >= 32 }

func (t *Tensor) validate(graph *Subgraph) error {
	if !t.Shape.Valid() {
		return Invalidf("shape %.200v is negative or too large", t.Shape)
	}
	if size, ok := t.computeDenseBytes(); ok && t.Data != nil && len(t.Data) != size {
		return Invalidf("%v%.200v takes %d bytes, but the buffer has %d", t.Type, t.Shape, size, len(t.Data))
	}
	if t.Sparsity != nil {
		if err := t.validateSparsity(); err != nil {
			return err
		}
	}
	q := t.Quantization
	switch {
	case q == nil:
		return nil
	case q.Blocks != nil:
		return t.validateBlocks(graph)
	}
	return t.validateScales()
}

func (t *Tensor) validateScales() error {
	q := t.Quantization
	count := len(q.Scales)
	switch {
	case count == 0 || count != len(q.ZeroPoints):
		return Invalidf("the quantization has %d scales and %d zero points", count, len(q.ZeroPoints))
	case !isInRange(q.Axis, max(1, len(t.Shape))):
		return Invalidf("quantized axis %d is out of range for rank %d", q.Axis, len(t.Shape))
	case count > 1 && (len(t.Shape) == 0 || count != t.Shape[q.Axis]):
		return Invalidf("the quantization has %d scales for axis %d of shape %.200v", count, q.Axis, t.Shape)
	}
	return t.validateQuantizationValues()
}

// validateQuantizationValues checks the range of each scale and zero point. As in TFLite, a negative scale, or a zero point
// beyond the tensor's type, concerns only the operators that compute with it.
func (t *Tensor) validateQuantizationValues() error {
	q := t.Quantization
	// Converters give a channel whose weights are all zero a scale of zero, which is harmless.
	zeroAllowed := t.isBias() || t.Data != nil && len(q.Scales) > 1
	for _, scale := range q.Scales {
		if !(math.Abs(float64(scale)) <= math.MaxFloat32) || scale == 0 && !zeroAllowed {
			return Invalidf("scale %g is not finite and nonzero", scale)
		}
	}
	for _, zeroPoint := range q.ZeroPoints {
		if zeroPoint != int64(int32(zeroPoint)) {
			return Invalidf("zero point %d is out of range for int32", zeroPoint)
		}
	}
	return nil
}

// validateSparsity checks that a traversal stays within both the stored values and the dense shape.
func (t *Tensor) validateSparsity() error {
	s := t.Sparsity
	extents, err := s.computeExtents(t.Shape)
	if err != nil {
		return err
	}
	valueCount := 1
	for level, d := range s.Dimensions {
		extent := extents[s.TraversalOrder[level]]
		if !d.Compressed {
			if d.Size != extent {
				return Invalidf("sparse level %d has size %d, not %d", level, d.Size, extent)
			}
			if extent > 0 && valueCount > maxElementCount/extent {
				return Invalidf("sparse level %d is too large", level)
			}
			valueCount *= extent
			continue
		}
		if len(d.Segments) != valueCount+1 || d.Segments[0] != 0 || !slices.IsSorted(d.Segments) || d.Segments[valueCount] != len(d.Indices) {
			return Invalidf("the segments of sparse level %d do not match the indices", level)
		}
		if slices.ContainsFunc(d.Indices, func(index int) bool { return !isInRange(index, extent) }) {
			return Invalidf("sparse level %d has an index outside the size of %d", level, extent)
		}
		valueCount = len(d.Indices)
	}
	size := t.Type.Bytes(valueCount)
	if len(t.Data) < size {
		return Invalidf("%d sparse values take %d bytes, but the buffer has %d", valueCount, size, len(t.Data))
	}
	return nil
}

// computeExtents returns the size of each axis counted in blocks, followed by the size of each block axis.
func (s *Sparsity) computeExtents(shape Shape) ([]int, error) {
	levelCount := len(shape) + len(s.BlockMap)
	if len(s.TraversalOrder) != levelCount || len(s.Dimensions) != levelCount {
		return nil, Invalidf("the sparsity parameters do not describe %d levels", levelCount)
	}
	extents := append(slices.Clone(shape), make([]int, len(s.BlockMap))...)
	seen := make([]bool, levelCount)
	for level, axis := range s.TraversalOrder {
		if !isInRange(axis, levelCount) || seen[axis] || (axis < len(shape)) != (level < len(shape)) {
			return nil, Invalidf("sparse traversal order %.200v is not a permutation of the axes followed by the block axes", Shape(s.TraversalOrder))
		}
		seen[axis] = true
		if axis >= len(shape) {
			extents[axis] = s.Dimensions[level].Size
		}
	}
	clear(seen)
	for block, axis := range s.BlockMap {
		size := extents[len(shape)+block]
		if !isInRange(axis, len(shape)) || seen[axis] || size <= 0 || shape[axis]%size != 0 {
			return nil, Invalidf("sparse blocks of %d do not fit axis %d of shape %.200v", size, axis, shape)
		}
		seen[axis] = true
		extents[axis] /= size
	}
	return extents, nil
}
