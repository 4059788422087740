package interp

import (
	"fmt"
	"reflect"

	"github.com/tflrun/tflrun/ops"
	"github.com/tflrun/tflrun/pal/simd"
	"github.com/tflrun/tflrun/pal/simd/elementwise"
	"github.com/tflrun/tflrun/schema"
)

// Tensor is an input or output of an interpreter, or of an operator under observation.
type Tensor struct {
	info       TensorInfo
	array      *ops.Array
	isConstant bool
	isa        *simd.ISA
	stringStorage
	// quantizer and dequantizer are the microkernels of SetFloats and Floats, created on first use.
	quantizer, dequantizer *elementwise.Map
}

// Info describes the tensor, with its current shape.
func (t *Tensor) Info() TensorInfo {
	info := t.info
	info.Shape = t.array.Shape
	return info
}

// Name returns the tensor's name in the graph.
func (t *Tensor) Name() string { return t.info.Name }

// Type returns the type of the elements.
func (t *Tensor) Type() schema.Type { return t.info.Type }

// Shape returns the current shape, which must not be modified. That of a Dynamic tensor is valid until the next invocation.
func (t *Tensor) Shape() schema.Shape { return t.array.Shape }

// Quantization returns the scales and zero points, or nil if there are none.
func (t *Tensor) Quantization() *schema.Quantization { return t.info.Quantization }

// IsConstant reports whether the tensor is a constant of the file or the result of constant folding, as an operand of an
// Observation may be. All interpreters of the model share the data of a constant, so it must not be modified.
func (t *Tensor) IsConstant() bool { return t.isConstant }

// Bytes returns the tensor's memory without copying: its elements in row-major order. The slice is valid until Resize or, for a
// tensor that is Dynamic or HasFeedback, until the next invocation. A string tensor holds handles: use Strings and SetStrings.
func (t *Tensor) Bytes() []byte { return t.array.Data }

// Data returns the same memory as Bytes, as elements. T must be the tensor's type, or uint16 for the bits of a
// float16 or bfloat16 tensor.
func Data[T schema.Element](t *Tensor) ([]T, error) {
	if goType := reflect.TypeFor[T](); goType.Kind() != getReflectKind(t.Type()) {
		return nil, fmt.Errorf("tensor %q is %v, not %v", t.Name(), t.Type(), goType)
	}
	return schema.View[T](t.Bytes()), nil
}

var reflectKinds = [...]reflect.Kind{
	schema.Int8: reflect.Int8, schema.Int16: reflect.Int16, schema.Int32: reflect.Int32, schema.Int64: reflect.Int64,
	schema.Uint8: reflect.Uint8, schema.Uint16: reflect.Uint16, schema.Uint32: reflect.Uint32, schema.Uint64: reflect.Uint64,
	schema.Float16: reflect.Uint16, schema.BFloat16: reflect.Uint16, schema.Float32: reflect.Float32, schema.Float64: reflect.Float64,
	schema.Complex64: reflect.Complex64, schema.Complex128: reflect.Complex128, schema.Bool: reflect.Bool,
}

func getReflectKind(t schema.Type) reflect.Kind {
	if int(t) < len(reflectKinds) {
		return reflectKinds[t]
	}
	return reflect.Invalid
}
