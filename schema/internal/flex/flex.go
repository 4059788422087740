// Package flex decodes untrusted FlexBuffers, the schemaless variant of FlatBuffers.
package flex

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"math"
)

// The types of value. The typed vectors list their element types in the order int, uint, float (, key, string).
const (
	typeNull           = 0
	typeInt            = 1
	typeUint           = 2
	typeFloat          = 3
	typeKey            = 4
	typeString         = 5
	typeIndirectInt    = 6
	typeMap            = 9
	typeVector         = 10
	typeVectorOfInt    = 11
	typeVectorOfKey    = 14
	typeVectorOfString = 15
	typeVectorOfInt2   = 16
	typeBlob           = 25
	typeBool           = 26
	typeVectorOfBool   = 36
)

const (
	maxDepth = 32
	// Values may be shared, so decoding stops after visitFactor times the buffer's size.
	budgetPerInputByte = 8
)

var errOutOfBounds = errors.New("offset or length exceeds the buffer size")

// decoder has a sticky error: after the first failure, every read returns zero.
type decoder struct {
	data        []byte
	budgetBytes int64
	err         error
}

// Decode returns the root value as nil, bool, int64, uint64, float64, string, []byte, []any or map[string]any.
func Decode(data []byte) (any, error) {
	if len(data) < 3 {
		return nil, errOutOfBounds
	}
	d := decoder{data: data, budgetBytes: budgetPerInputByte * int64(len(data))}
	width := int(data[len(data)-1])
	root := d.decodePacked(len(data)-2-width, width, data[len(data)-2], 0)
	if d.err != nil {
		return nil, d.err
	}
	return root, nil
}

func (d *decoder) setError(err error) {
	if d.err == nil {
		d.err = err
	}
}

func (d *decoder) readBytes(position int, size uint64) []byte {
	if position < 0 || position > len(d.data) || size > uint64(len(d.data)-position) {
		d.setError(errOutOfBounds)
		return nil
	}
	d.budgetBytes -= int64(size)
	if d.budgetBytes < 0 {
		d.setError(fmt.Errorf("shared offsets expand to more than %d times the buffer size", budgetPerInputByte))
	}
	if d.err != nil {
		return nil
	}
	return d.data[position : position+int(size)]
}

func (d *decoder) readUint(position, width int) uint64 {
	if width != 1 && width != 2 && width != 4 && width != 8 {
		d.setError(fmt.Errorf("a value is %d bytes wide", width))
	}
	var value [8]byte
	copy(value[:], d.readBytes(position, uint64(width)))
	return binary.LittleEndian.Uint64(value[:])
}

// readSize reads a length or an offset, neither of which can exceed the buffer's size.
func (d *decoder) readSize(position, width int) int {
	value := d.readUint(position, width)
	if value > uint64(len(d.data)) {
		d.setError(errOutOfBounds)
		return 0
	}
	return int(value)
}

// decodePacked decodes a value whose type byte also gives the byte width of the referenced data.
func (d *decoder) decodePacked(position, width int, typeAndWidth byte, depth int) any {
	return d.decodeValue(position, width, typeAndWidth>>2, 1<<(typeAndWidth&3), depth)
}

func (d *decoder) decodeValue(position, width int, kind byte, childWidth, depth int) any {
	if depth > maxDepth {
		d.setError(fmt.Errorf("nesting depth exceeds %d", maxDepth))
	}
	if d.err != nil {
		return nil
	}
	if kind <= typeFloat || kind == typeBool {
		return d.decodeScalar(position, width, kind)
	}
	position, width = position-d.readSize(position, width), childWidth
	switch {
	case kind == typeKey:
		return d.decodeKey(position)
	case kind == typeString:
		return string(d.readBytes(position, d.readUint(position-width, width)))
	case kind == typeBlob:
		return d.readBytes(position, d.readUint(position-width, width))
	case kind < typeMap:
		return d.decodeScalar(position, width, kind-typeIndirectInt+typeInt)
	case kind == typeMap:
		return d.decodeMap(position, width, depth)
	case kind == typeVector:
		return d.decodeVector(position, width, depth)
	case kind <= typeVectorOfString:
		// Strings end in a zero byte as keys do, and the width of their lengths is not recorded.
		return d.decodeTypedVector(position, width, d.readSize(position-width, width), min(kind, typeVectorOfKey)-typeVectorOfInt+typeInt)
	case kind < typeBlob:
		return d.decodeTypedVector(position, width, 2+int(kind-typeVectorOfInt2)/3, typeInt+(kind-typeVectorOfInt2)%3)
	case kind == typeVectorOfBool:
		return d.decodeTypedVector(position, width, d.readSize(position-width, width), typeBool)
	}
	d.setError(fmt.Errorf("a value has the unknown type %d", kind))
	return nil
}

func (d *decoder) decodeScalar(position, width int, kind byte) any {
	bits := d.readUint(position, width)
	switch {
	case d.err != nil || kind == typeNull:
	case kind == typeBool:
		return bits != 0
	case kind == typeInt:
		return int64(bits<<(64-8*width)) >> (64 - 8*width)
	case kind == typeUint && bits > math.MaxInt64:
		return bits
	case kind == typeUint:
		return int64(bits)
	case width == 4:
		return float64(math.Float32frombits(uint32(bits)))
	case width == 8:
		return math.Float64frombits(bits)
	default:
		d.setError(fmt.Errorf("a float is %d bytes wide", width))
	}
	return nil
}

func (d *decoder) decodeKey(position int) string {
	if d.readBytes(position, 1) == nil {
		return ""
	}
	// A missing terminator becomes a size that is out of bounds.
	return string(d.readBytes(position, uint64(bytes.IndexByte(d.data[position:], 0))))
}

func (d *decoder) decodeTypedVector(position, width, count int, kind byte) []any {
	values := []any{}
	for i := 0; i < count && d.err == nil; i++ {
		values = append(values, d.decodeValue(position+i*width, width, kind, 1, 0))
	}
	return values
}

// decodeVector decodes values that are followed by a type byte each.
func (d *decoder) decodeVector(position, width, depth int) []any {
	count := d.readSize(position-width, width)
	types := d.readBytes(position+len(d.readBytes(position, uint64(count)*uint64(width))), uint64(count))
	values := make([]any, len(types))
	for i, typeAndWidth := range types {
		values[i] = d.decodePacked(position+i*width, width, typeAndWidth, depth+1)
	}
	return values
}

// decodeMap decodes a vector that is preceded by the offset and the width of a vector of keys.
func (d *decoder) decodeMap(position, width, depth int) map[string]any {
	values := d.decodeVector(position, width, depth)
	keysPosition := position - 3*width - d.readSize(position-3*width, width)
	entries := map[string]any{}
	for i, key := range d.decodeTypedVector(keysPosition, d.readSize(position-2*width, width), len(values), typeKey) {
		name, _ := key.(string)
		entries[name] = values[i]
	}
	return entries
}
