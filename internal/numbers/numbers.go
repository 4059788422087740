// Package numbers converts the values of a tensor of any type to a NumPy-compatible type, for export and printing.
package numbers

import (
	"encoding/binary"
	"fmt"
	"strconv"

	"github.com/tflrun/tflrun/internal/memlimit"
	"github.com/tflrun/tflrun/interp"
	"github.com/tflrun/tflrun/pal"
	"github.com/tflrun/tflrun/schema"
	"github.com/tflrun/tflrun/schema/npy"
)

// IsNumeric reports whether t is a number or bool type, as opposed to a string, resource or variant.
func IsNumeric(t schema.Type) bool { return t.Bits() > 0 && t != schema.Resource && t != schema.String }

// ExportType returns the NumPy-compatible type that holds values of t: float32 for bfloat16 or if dequantize is set,
// int8 for types narrower than a byte, and otherwise t.
func ExportType(t schema.Type, dequantize bool) schema.Type {
	switch {
	case dequantize || t == schema.BFloat16:
		return schema.Float32
	case t.Bits() > 0 && t.Size() == 0:
		return schema.Int8
	}
	return t
}

// ExportTensor returns the ExportType of t and a copy of its values in that type. Strings have the layout of npy.Array.
func ExportTensor(t *interp.Tensor, dequantize bool) (schema.Type, []byte, error) {
	if t.Type() == schema.String {
		return exportStrings(t)
	}
	exportType := ExportType(t.Type(), dequantize && t.Quantization() != nil)
	if !IsNumeric(exportType) {
		return 0, nil, schema.Unsupportedf("tensor %q has the non-numeric type %v", t.Name(), exportType)
	}
	sizeBytes := len(t.Bytes())
	if exportType != t.Type() {
		sizeBytes = exportType.Bytes(t.Shape().Elements())
	}
	data, err := allocateAligned(sizeBytes)
	switch {
	case err != nil:
	case exportType == t.Type():
		copy(data, t.Bytes())
	case exportType == schema.Float32:
		var values []float32
		values, err = t.Floats(schema.View[float32](data))
		data = schema.BytesOf(values)
	default:
		pal.Unpack(schema.View[int8](data), t.Bytes(), t.Type(), 0)
	}
	return exportType, data, err
}

func exportStrings(t *interp.Tensor) (schema.Type, []byte, error) {
	values, err := t.Strings()
	if err != nil {
		return 0, nil, err
	}
	array, err := npy.NewStringArray(t.Shape(), values)
	if err != nil {
		return 0, nil, fmt.Errorf("tensor %q: %w", t.Name(), err)
	}
	return schema.String, array.Data, nil
}

// allocateAligned returns sizeBytes zeroed bytes that are aligned for every element type, or an error if they would
// exceed the process memory limit.
func allocateAligned(sizeBytes int) (data []byte, err error) {
	err = memlimit.Allocate(int64(sizeBytes), func() { data = schema.BytesOf(make([]uint64, (sizeBytes+7)/8))[:sizeBytes] })
	return data, err
}

// List is a sequence of integers, bools or floats.
type List struct {
	Type schema.Type
	Data []byte
}

// NewList wraps aligned data of an ExportType t. A complex value counts as two floats.
func NewList(t schema.Type, data []byte) List {
	switch t {
	case schema.Complex64:
		t = schema.Float32
	case schema.Complex128:
		t = schema.Float64
	}
	return List{t, data}
}

// Len returns the number of values.
func (l List) Len() int { return len(l.Data) / l.Type.Size() }

// IsFloat reports whether the values are floats.
func (l List) IsFloat() bool {
	return l.Type == schema.Float16 || l.Type == schema.Float32 || l.Type == schema.Float64
}

// Integer returns value i of an integer or bool list. A uint64 above math.MaxInt64 wraps around.
func (l List) Integer(i int) int64 {
	var padded [8]byte
	size := l.Type.Size()
	copy(padded[:], l.Data[i*size:][:size])
	value := int64(binary.LittleEndian.Uint64(padded[:]))
	minValue, _, _ := l.Type.Range()
	if minValue < 0 {
		return value << (64 - 8*size) >> (64 - 8*size)
	}
	return value
}

// Float returns value i of any list. An integer above 2^53 in magnitude is rounded.
func (l List) Float(i int) float64 {
	switch l.Type {
	case schema.Float16:
		return float64(pal.FromFloat16(schema.View[uint16](l.Data)[i]))
	case schema.Float32:
		return float64(schema.View[float32](l.Data)[i])
	case schema.Float64:
		return schema.View[float64](l.Data)[i]
	case schema.Uint64:
		return float64(uint64(l.Integer(i)))
	}
	return float64(l.Integer(i))
}

// Append appends the text of value i to out. It formats integers and bools exactly, and floats with appendFloat.
func (l List) Append(out []byte, i int, appendFloat func(out []byte, x float64, bits int) []byte) []byte {
	switch {
	case l.IsFloat():
		return appendFloat(out, l.Float(i), max(32, l.Type.Bits()))
	case l.Type == schema.Bool:
		return strconv.AppendBool(out, l.Integer(i) != 0)
	case l.Type == schema.Uint64:
		return strconv.AppendUint(out, uint64(l.Integer(i)), 10)
	}
	return strconv.AppendInt(out, l.Integer(i), 10)
}
