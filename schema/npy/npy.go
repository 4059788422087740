// Package npy reads and writes NumPy's .npy arrays.
package npy

import (
	"errors"
	"fmt"
	"io"
	"os"

	"github.com/tflrun/tflrun/schema"
)

// ErrNotNPY reports a file that does not start with the .npy magic string.
var ErrNotNPY = errors.New("not a .npy file")

// Array is an array held entirely in memory.
type Array struct {
	Type  schema.Type
	Shape schema.Shape
	// Data holds the values, little-endian and in row-major order. Read aligns it for schema.View. Strings are padded
	// with NUL bytes to one width, as in NumPy's type S.
	Data []byte
}

// At returns the subarray at index along the leading axis, without copying.
func (a *Array) At(index int) Array {
	size := len(a.Data) / a.Shape[0]
	return Array{a.Type, a.Shape[1:], a.Data[index*size:][:size]}
}

// Read reads one array of any version, order and byte order.
func Read(r io.Reader) (*Array, error) {
	reader, err := NewReader(r)
	if err != nil {
		return nil, err
	}
	data, err := reader.Next(nil, reader.Remaining())
	if err != nil {
		return nil, err
	}
	return &Array{reader.Type, reader.Shape, data}, nil
}

// ReadFile reads the array in a file.
func ReadFile(path string) (*Array, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer func() { _ = file.Close() }()
	array, err := Read(file)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	return array, nil
}

// Write writes the array, producing the same bytes as numpy.save.
func Write(w io.Writer, a *Array) error {
	elementBytes := a.Type.Size()
	if a.Type == schema.String {
		elementBytes = max(a.StringWidth(), 1)
	}
	var err error
	switch {
	case !a.Shape.Valid() || elementBytes > 0 && len(a.Data) != elementBytes*a.Shape.Elements():
		err = fmt.Errorf("%d bytes are not a %v%v array", len(a.Data), a.Type, a.Shape)
	case a.Type == schema.String:
		err = WriteStringHeader(w, elementBytes, a.Shape)
	default:
		err = WriteHeader(w, a.Type, a.Shape)
	}
	if err == nil {
		_, err = w.Write(a.Data)
	}
	return err
}
