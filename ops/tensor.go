package ops

import (
	"slices"

	"github.com/tflrun/tflrun/schema"
)

// Tensor is an operand as Prepare sees it. The embedded struct is a private copy of the model's: Shape is the actual
// shape, and Data, aligned for its type, is set for every input that is constant or computed from constants only.
// An output arrives with the shape that the file declares; Prepare replaces it with the one that it infers.
type Tensor struct {
	schema.Tensor
	// BlockScales and BlockZeroPoints are the tensors that Quantization.Blocks names, or nil.
	BlockScales, BlockZeroPoints *schema.Tensor
	// IsFolded marks a constant that tflrun computed from other constants or from shapes, and that LiteRT computes at run
	// time.
	IsFolded bool
}

// isStatic reports whether LiteRT, too, treats the tensor as a constant. That decides which of its kernels runs an operator.
func (t *Tensor) isStatic() bool { return t.IsConstant() && !t.IsFolded }

// IsConstant reports whether Data holds the tensor's value.
func (t *Tensor) IsConstant() bool { return t.Data != nil }

// Rank returns the number of dimensions.
func (t *Tensor) Rank() int { return len(t.Shape) }

// Elements returns the number of values.
func (t *Tensor) Elements() int { return t.Shape.Elements() }

// Bytes returns the size of the tensor's dense storage.
func (t *Tensor) Bytes() int { return t.Type.Bytes(t.Elements()) }

// CheckRank returns an error unless the tensor has that many dimensions.
func (t *Tensor) CheckRank(rank int) error {
	if t.Rank() != rank {
		return schema.Invalidf("tensor %q has the shape %v, but needs %d dimensions", t.Name, t.Shape, rank)
	}
	return nil
}

// WantType returns an error unless the tensor's type is in the set.
func (t *Tensor) WantType(types TypeSet) error {
	if !types.Has(t.Type) {
		return schema.Unsupportedf("type %v is not supported for tensor %q", t.Type, t.Name)
	}
	return nil
}

// Axis turns an axis that may count from the end into an index of Shape.
func (t *Tensor) Axis(axis int) (int, error) {
	if axis < -t.Rank() || axis >= t.Rank() {
		return 0, schema.Invalidf("axis %d is out of range for tensor %q of shape %v", axis, t.Name, t.Shape)
	}
	if axis < 0 {
		axis += t.Rank()
	}
	return axis, nil
}

// checkSameType returns an error unless every tensor that is present has the type of the first.
func checkSameType(first *Tensor, others ...*Tensor) error {
	for _, t := range others {
		if t != nil && t.Type != first.Type {
			return schema.Invalidf("tensor %q is %v, but %q is %v", t.Name, t.Type, first.Name, first.Type)
		}
	}
	return nil
}

// checkSingleElement returns an error unless the tensor holds a single value, at any rank.
func (t *Tensor) checkSingleElement() error {
	if t.Elements() != 1 {
		return schema.Invalidf("tensor %q has the shape %v, but must hold one value", t.Name, t.Shape)
	}
	return nil
}

// checkElementCount returns an error unless the tensor holds that many values, at any rank.
func (t *Tensor) checkElementCount(count int) error {
	if t.Elements() != count {
		return schema.Invalidf("tensor %q holds %d values, but must hold %d", t.Name, t.Elements(), count)
	}
	return nil
}

// getDataOrNil returns the bytes of a tensor that may be absent.
func getDataOrNil(t *Tensor) []byte {
	if t == nil {
		return nil
	}
	return t.Data
}

// checkSameShape returns an error unless every tensor has the shape of the first.
func checkSameShape(first *Tensor, others ...*Tensor) error {
	for _, t := range others {
		if !slices.Equal(t.Shape, first.Shape) {
			return schema.Invalidf("tensor %q has the shape %v, but %q has %v", t.Name, t.Shape, first.Name, first.Shape)
		}
	}
	return nil
}
