package interp

import (
	"slices"

	"github.com/tflrun/tflrun/interp/internal/graph"
	"github.com/tflrun/tflrun/schema"
)

// TensorInfo describes a tensor. Its slices and pointers are shared, and must not be modified.
type TensorInfo struct {
	// Index is the tensor's index in its subgraph.
	Index int
	Name  string
	// SignatureName is the name of an input or output in the signature, or empty.
	SignatureName string
	Type          schema.Type
	Shape         schema.Shape
	// ShapeSignature is the file's shape with -1 for each dynamic dimension, or nil.
	ShapeSignature schema.Shape
	// Dynamic says that each invocation determines the shape.
	Dynamic bool
	// HasFeedback marks an input or output that WithFeedback binds.
	HasFeedback bool
	// Quantization is nil unless the tensor has scales.
	Quantization *schema.Quantization
}

func describeTensor(index int, t *schema.Tensor) TensorInfo {
	return TensorInfo{
		Index: index, Name: t.Name, Type: t.Type,
		Shape: t.Shape, ShapeSignature: t.ShapeSignature, Quantization: t.Quantization,
	}
}

// describeValue describes v, which is nil for an omitted input.
func describeValue(v *graph.Value) TensorInfo {
	if v == nil {
		return TensorInfo{Index: schema.Absent}
	}
	info := describeTensor(v.Location.Index, &v.Tensor.Tensor)
	info.Dynamic = v.IsDynamic()
	return info
}

// withCompiledShapes returns a copy of infos with the shapes of the corresponding values of a program.
func withCompiledShapes(infos []TensorInfo, values []*graph.Value) []TensorInfo {
	infos = slices.Clone(infos)
	for position, v := range values {
		infos[position].Dynamic = v.IsDynamic()
		if !v.IsDynamic() {
			infos[position].Shape = v.Shape
		}
	}
	return infos
}
