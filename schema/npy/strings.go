package npy

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"io"
	"math"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/tflrun/tflrun/internal/memlimit"
	"github.com/tflrun/tflrun/schema"
)

// codePointBytes is the size of a character in NumPy's type U.
const codePointBytes = 4

// NewStringArray returns the array of values, which must have an entry for each element of shape.
func NewStringArray(shape schema.Shape, values []string) (*Array, error) {
	a := &Array{Type: schema.String, Shape: shape}
	return a, a.SetStrings(0, values)
}

// StringWidth returns the size in bytes of each element of a string array, or 0 if it has no data.
func (a *Array) StringWidth() int { return len(a.Data) / max(a.Shape.Elements(), 1) }

// Strings returns a copy of the elements of a string array, without their padding.
func (a *Array) Strings() []string {
	values, width := make([]string, a.Shape.Elements()), a.StringWidth()
	for i := range values {
		values[i] = string(bytes.TrimRight(a.Data[i*width:][:width], "\x00"))
	}
	return values
}

// SetStrings stores values in a string array, from the flat index first. It widens all elements if necessary, so Data may be nil
// initially. NumPy cannot tell a final NUL byte from padding, so that is an error.
func (a *Array) SetStrings(first int, values []string) error {
	width := 1
	for i, value := range values {
		if strings.HasSuffix(value, "\x00") {
			return fmt.Errorf("string %d ends with a NUL byte, which a .npy file cannot hold", first+i)
		}
		width = max(width, len(value))
	}
	if width > a.StringWidth() {
		// Doubling bounds the total cost of widening.
		if err := a.WidenStrings(max(width, 2*a.StringWidth())); err != nil {
			return err
		}
	}
	width = a.StringWidth()
	for i, value := range values {
		element := a.Data[(first+i)*width:][:width]
		clear(element[copy(element, value):])
	}
	return nil
}

// WidenStrings replaces Data by a copy whose elements have width bytes, which must be at least StringWidth.
func (a *Array) WidenStrings(width int) error {
	count, previous, previousWidth := a.Shape.Elements(), a.Data, a.StringWidth()
	if count > math.MaxInt32/width {
		return schema.Unsupportedf("%d strings padded to %d bytes exceed the limit of %d bytes for an array", count, width, math.MaxInt32)
	}
	if err := memlimit.Allocate(int64(count*width), func() { a.Data = make([]byte, count*width) }); err != nil {
		return err
	}
	for i := range count {
		copy(a.Data[i*width:], previous[i*previousWidth:][:previousWidth])
	}
	return nil
}

// WriteStringHeader is WriteHeader for strings that are padded with NUL to width bytes.
func WriteStringHeader(w io.Writer, width int, shape schema.Shape) error {
	return writeHeader(w, fmt.Sprintf("|S%d", max(width, 1)), shape)
}

// convertToUTF8 re-encodes each element of width bytes in place, from little-endian UTF-32.
func convertToUTF8(data []byte, width int) error {
	for element := range slices.Chunk(data, width) {
		length := 0
		for offset := 0; offset < width; offset += codePointBytes {
			codePoint := rune(binary.LittleEndian.Uint32(element[offset:]))
			if !utf8.ValidRune(codePoint) {
				return fmt.Errorf("the array holds the invalid Unicode code point %#x; save it as bytes", uint32(codePoint))
			}
			length += utf8.EncodeRune(element[length:], codePoint)
		}
		clear(element[length:])
	}
	return nil
}
