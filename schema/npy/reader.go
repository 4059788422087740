package npy

import (
	"bytes"
	"fmt"
	"io"
	"math"
	"slices"

	"github.com/tflrun/tflrun/internal/memlimit"
	"github.com/tflrun/tflrun/schema"
)

// initialBufferBytes limits the first allocation, since the size in the header is untrusted. The buffer then doubles
// as data arrives.
const initialBufferBytes = 1 << 20

// Reader streams an array's values in row-major order, and so along its leading axis. Only an array in Fortran order
// is loaded entirely into memory.
type Reader struct {
	Type  schema.Type
	Shape schema.Shape
	// ElementBytes is the size of a value, which for strings depends on the file.
	ElementBytes int

	source                        io.Reader
	remainingCount                int64
	fortran, bigEndian, isUnicode bool
}

// NewReader reads an array's header, and nothing after it.
func NewReader(r io.Reader) (*Reader, error) {
	h, err := readHeader(r)
	if err != nil {
		return nil, err
	}
	count := int64(1)
	for _, size := range h.shape {
		count *= int64(size)
	}
	return &Reader{
		Type: h.elementType, Shape: h.shape, ElementBytes: h.elementBytes, source: r, remainingCount: count,
		fortran: h.fortran && len(h.shape) > 1 && count > 0, bigEndian: h.bigEndian, isUnicode: h.isUnicode,
	}, nil
}

// Remaining returns the number of unread values, according to the header.
func (r *Reader) Remaining() int64 { return r.remainingCount }

// IsStreaming reports whether Next reads only what it returns, as it does unless the array is in Fortran order.
func (r *Reader) IsStreaming() bool { return !r.fortran }

// Next returns the next count values, little-endian and aligned. It reuses buffer, which is nil or an earlier result.
func (r *Reader) Next(buffer []byte, count int64) ([]byte, error) {
	if count < 0 || count > r.remainingCount {
		return nil, fmt.Errorf("the array has %d values left, not %d", r.remainingCount, count)
	}
	if r.fortran {
		all, err := r.readValues(nil, r.remainingCount)
		if err == nil {
			err = memlimit.Check(int64(len(all))) // toRowMajor makes a copy.
		}
		if err != nil {
			return nil, err
		}
		r.source = bytes.NewReader(toRowMajor(all, r.Shape, r.ElementBytes))
		r.fortran = false
	}
	data, err := r.readValues(buffer, count)
	if err != nil {
		return nil, err
	}
	r.remainingCount -= count
	return data, r.normalize(data)
}

func (r *Reader) readValues(buffer []byte, count int64) ([]byte, error) {
	if count > int64(math.MaxInt/2/r.ElementBytes) {
		return nil, fmt.Errorf("%d %v values do not fit in memory", count, r.Type)
	}
	size := int(count) * r.ElementBytes
	data := buffer[:0]
	for len(data) < size {
		if len(data) == cap(data) {
			capacity := min(size, max(initialBufferBytes, 2*len(data)))
			err := memlimit.Allocate(int64(capacity), func() { data = append(schema.BytesOf(make([]uint64, (capacity+7)/8))[:0], data...) })
			if err != nil {
				return nil, err
			}
		}
		n, err := io.ReadFull(r.source, data[len(data):min(size, cap(data))])
		if err != nil {
			return nil, wrapTruncationError(err, fmt.Sprintf("%v%.100v values", r.Type, r.Shape))
		}
		data = data[:len(data)+n]
	}
	return data, nil
}

// normalize converts values to little-endian, and each nonzero bool to 1, as Go requires. It converts Unicode
// strings to UTF-8.
func (r *Reader) normalize(data []byte) error {
	width := r.Type.Size()
	switch r.Type {
	case schema.String:
		width = codePointBytes
	case schema.Bool:
		for i, b := range data {
			data[i] = min(b, 1)
		}
	case schema.Complex64, schema.Complex128:
		width /= 2
	}
	if r.bigEndian && width > 1 && (r.Type != schema.String || r.isUnicode) {
		for value := range slices.Chunk(data, width) {
			slices.Reverse(value)
		}
	}
	if r.isUnicode {
		return convertToUTF8(data, r.ElementBytes)
	}
	return nil
}

// toRowMajor reorders values whose first index varies fastest.
func toRowMajor(data []byte, shape schema.Shape, width int) []byte {
	// Axes of size 1 do not affect the order, and removing them bounds the work per value.
	shape = slices.DeleteFunc(slices.Clone(shape), func(size int) bool { return size == 1 })
	strides, index := make([]int, len(shape)), make([]int, len(shape))
	for axis, stride := 0, width; axis < len(shape); axis++ {
		strides[axis] = stride
		stride *= shape[axis]
	}
	result := make([]byte, len(data))
	sourceOffset := 0
	for value := range slices.Chunk(result, width) {
		copy(value, data[sourceOffset:])
		for axis := len(shape) - 1; axis >= 0; axis-- {
			sourceOffset += strides[axis]
			index[axis]++
			if index[axis] < shape[axis] {
				break
			}
			sourceOffset -= strides[axis] * shape[axis]
			index[axis] = 0
		}
	}
	return result
}
