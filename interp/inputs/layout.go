package inputs

import (
	"fmt"
	"math"
	"slices"
	"strings"

	"github.com/tflrun/tflrun/internal/option"
	"github.com/tflrun/tflrun/schema"
)

// sampleLayout describes how a file's values divide into samples.
type sampleLayout struct {
	// shape is the tensor's shape in each sample.
	shape       schema.Shape
	sampleCount int
	// isStacked reports that the file has a sample axis, even if of length 1.
	isStacked bool
}

func newSingleLayout(shape schema.Shape) sampleLayout {
	return sampleLayout{shape: shape, sampleCount: 1}
}

func newStackedLayout(shape schema.Shape, sampleCount int) sampleLayout {
	return sampleLayout{shape: shape, sampleCount: sampleCount, isStacked: true}
}

// acceptsShape reports whether shape equals the tensor's shape on every static axis.
func (t *tensorSpec) acceptsShape(shape schema.Shape) bool {
	if len(shape) != len(t.shape) {
		return false
	}
	for axis, size := range shape {
		if size != t.shape[axis] && !t.isDynamic[axis] {
			return false
		}
	}
	return true
}

func prependBatchAxis(shape schema.Shape) schema.Shape { return append(schema.Shape{1}, shape...) }

// matchShape interprets an array as one sample or else as a stack of samples, each with or without the batch axis.
func (t *tensorSpec) matchShape(shape schema.Shape) (sampleLayout, bool) {
	switch {
	case t.acceptsShape(shape):
		return newSingleLayout(shape), true
	case t.acceptsShape(prependBatchAxis(shape)):
		return newSingleLayout(prependBatchAxis(shape)), true
	case len(shape) == 0:
	case t.acceptsShape(shape[1:]):
		return newStackedLayout(shape[1:], shape[0]), true
	case t.acceptsShape(prependBatchAxis(shape[1:])):
		return newStackedLayout(prependBatchAxis(shape[1:]), shape[0]), true
	}
	return sampleLayout{}, false
}

func (t *tensorSpec) inferArrayLayout(fileType schema.Type, shape schema.Shape) (sampleLayout, error) {
	if layout, ok := t.matchShape(shape); ok {
		return layout, nil
	}
	// Firmware usually dumps its results flattened.
	if t.role != roleInput && (len(shape) == 1 || len(shape) == 2 && shape[1] == t.shape.Elements()) {
		return t.inferFlatLayout(int64(shape.Elements()), fmt.Sprintf("the values of %v%v", fileType, shape))
	}
	return sampleLayout{}, fmt.Errorf("%v%v does not fit %v%s", fileType, shape, t, t.formatShapeHint(shape))
}

// formatShapeHint returns the likely cause of a shape mismatch as a suffix for an error message, or "".
func (t *tensorSpec) formatShapeHint(shape schema.Shape) string {
	matches := func(parts ...schema.Shape) bool {
		_, ok := t.matchShape(slices.Concat(parts...))
		return ok
	}
	rank := len(shape)
	switch {
	case rank >= 3 && matches(shape[:rank-3], shape[rank-2:], shape[rank-3:rank-2]):
		return "; the file has its channels first (NCHW) and the model expects them last (NHWC)"
	case rank >= 3 && matches(shape[:rank-3], shape[rank-1:], shape[rank-3:rank-1]):
		return "; the file has its channels last (NHWC) and the model expects them first (NCHW)"
	case matches(shape, schema.Shape{1}):
		return "; the file lacks the last axis, of size 1"
	case rank >= 2 && matches(shape[:rank-2], shape[rank-1:], shape[rank-2:rank-1]):
		return "; the last two axes are swapped"
	case shape.Valid() && shape.Elements() == t.shape.Elements():
		return "; the element count matches, so the array may only need reshaping"
	case t.role == roleInput && rank == len(t.shape):
		return fmt.Sprintf("; if the model works at that size, set %s", option.InputShape.WithValue(strings.Trim(shape.String(), "[]")))
	case t.role == roleInput:
		return fmt.Sprintf("; if the model works at another size, set it with %v", option.InputShape)
	}
	return ""
}

// inferFlatLayout divides elements that have no shape, such as a raw file's, into samples.
// description names those elements in errors.
func (t *tensorSpec) inferFlatLayout(elementCount int64, description string) (sampleLayout, error) {
	sampleSize := int64(t.shape.Elements())
	switch {
	case elementCount == sampleSize:
		return newSingleLayout(t.shape), nil
	case slices.Contains(t.isDynamic[min(1, len(t.isDynamic)):], true):
		return sampleLayout{}, fmt.Errorf("%s do not determine the shape of %v; set it with %v", description, t, option.InputShape)
	case sampleSize == 0 || elementCount == 0 || elementCount%sampleSize != 0 || elementCount/sampleSize > math.MaxInt32:
		return sampleLayout{}, fmt.Errorf("%s do not fit %v, which takes %d values per sample", description, t, sampleSize)
	}
	return newStackedLayout(t.shape, int(elementCount/sampleSize)), nil
}

// inferTableLayout accepts rows that each hold one sample, or one slice of it that spans its last axes.
func (t *tensorSpec) inferTableLayout(rowCount, columnCount int64) (sampleLayout, error) {
	description := fmt.Sprintf("%d rows of %d values", rowCount, columnCount)
	for axis := len(t.shape); axis >= 0; axis-- {
		if int64(t.shape[axis:].Elements()) == columnCount {
			return t.inferFlatLayout(rowCount*columnCount, description)
		}
	}
	hint := ""
	sampleSize := int64(t.shape.Elements())
	switch {
	case columnCount == sampleSize+1:
		hint = "; if one column holds labels or row numbers, remove it"
	case sampleSize == 1:
		hint = "; put each sample on a separate line, with a decimal point"
	}
	return sampleLayout{}, fmt.Errorf("%s do not fit %v, which takes %d values per sample%s", description, t, sampleSize, hint)
}
