package flat

import (
	"fmt"
	"math"
	"reflect"
	"slices"
	"unsafe"

	flatbuffers "github.com/google/flatbuffers/go"
)

const (
	// BlobAlignment is the alignment of every Blob, counted from the start of the buffer.
	BlobAlignment = 16
	// maxBufferBytes is the maximum size to which the builder can grow on 32-bit targets.
	maxBufferBytes = 1<<30 - 1
)

// Encode returns a buffer with a four-letter identifier, whose root table is the struct that root points to.
// Default values and nil slices are omitted. sizeHint is the expected size in bytes, or 0.
func Encode(root any, identifier string, sizeHint int) ([]byte, error) {
	// The builder fills its memory from the end, so the size must be a multiple of BlobAlignment for blobs to be aligned.
	size := (max(sizeHint, 1024) + BlobAlignment - 1) &^ (BlobAlignment - 1)
	e := encoder{builder: flatbuffers.NewBuilder(size), limitBytes: max(size, maxBufferBytes)}
	table := e.encodeTable(reflect.ValueOf(root).Elem())
	if !e.reserve(0) {
		return nil, e.err
	}
	e.builder.FinishWithFileIdentifier(table, []byte(identifier))
	return e.builder.FinishedBytes(), nil
}

// encoder has a sticky error: it writes nothing after the first failure.
type encoder struct {
	builder    *flatbuffers.Builder
	limitBytes int
	err        error
}

// reserve reports whether size bytes and one more table fit in the buffer, since the builder panics if they do not.
func (e *encoder) reserve(size int64) bool {
	const maxTableBytes = 1024
	if e.err == nil && int64(e.builder.Offset())+size+maxTableBytes > int64(e.limitBytes) {
		e.err = fmt.Errorf("the tables need more than %d bytes", e.limitBytes)
	}
	return e.err == nil
}

func (e *encoder) toInt32(value int64) int32 {
	if e.err == nil && (value < math.MinInt32 || value > math.MaxInt32) {
		e.err = fmt.Errorf("%d does not fit in 32 bits", value)
	}
	return int32(value)
}

func (e *encoder) encodeTable(v reflect.Value) flatbuffers.UOffsetT {
	l := getLayout(v.Type())
	children := make([]flatbuffers.UOffsetT, len(l.fields))
	for i := range l.fields {
		children[i] = e.encodeChild(&l.fields[i], v.Field(l.fields[i].index))
	}
	if !e.reserve(0) {
		return 0
	}
	e.builder.StartObject(l.slotCount)
	for i := range l.fields {
		f := &l.fields[i]
		value := v.Field(f.index)
		switch f.kind {
		case kindScalar, kindBool, kindInt:
			e.encodeScalar(f, value)
		case kindUnion:
			e.builder.PrependUOffsetTSlot(f.slot+1, children[i], 0)
			e.builder.PrependUint8Slot(f.slot, value.Interface().(Union).Member, 0)
		default:
			e.builder.PrependUOffsetTSlot(f.slot, children[i], 0)
		}
	}
	return e.builder.EndObject()
}

func (e *encoder) encodeScalar(f *field, v reflect.Value) {
	var bits int64
	switch {
	case f.kind == kindInt:
		bits = int64(e.toInt32(v.Int()))
	case v.CanInt():
		bits = v.Int()
	case v.CanUint():
		bits = int64(v.Uint())
	case v.CanFloat():
		bits = int64(math.Float32bits(float32(v.Float())))
	case v.Bool():
		bits = 1
	}
	switch f.widthBytes {
	case 1:
		e.builder.PrependInt8Slot(f.slot, int8(bits), int8(f.defaultValue))
	case 4:
		e.builder.PrependInt32Slot(f.slot, int32(bits), int32(f.defaultValue))
	default:
		e.builder.PrependInt64Slot(f.slot, bits, f.defaultValue)
	}
}

// encodeChild writes the string, vector or table that field f references, and returns its offset, or 0 if there is
// none.
func (e *encoder) encodeChild(f *field, v reflect.Value) flatbuffers.UOffsetT {
	switch f.kind {
	case kindScalar, kindBool, kindInt:
		return 0
	case kindString:
		// An empty string is written too: runtimes require some strings, such as a variable's container, to be present.
		if !e.reserve(int64(v.Len())) {
			return 0
		}
		return e.builder.CreateString(v.String())
	case kindUnion:
		v = reflect.ValueOf(v.Interface().(Union).Value)
	}
	switch {
	case !v.IsValid() || v.IsNil():
		return 0
	case v.Kind() == reflect.Pointer:
		return e.encodeTable(v.Elem())
	}
	return e.encodeVector(f, v)
}

func (e *encoder) encodeVector(f *field, v reflect.Value) flatbuffers.UOffsetT {
	count := v.Len()
	base := v.UnsafePointer()
	alignment := f.widthBytes
	switch f.kind {
	case kindTables:
		return e.encodeTableVector(v)
	case kindBlob:
		alignment = BlobAlignment
	case kindInts:
		narrowed := make([]int32, count)
		for i := range narrowed {
			narrowed[i] = e.toInt32(v.Index(i).Int())
		}
		base = unsafe.Pointer(unsafe.SliceData(narrowed))
	}
	if !e.reserve(int64(count) * int64(f.widthBytes)) {
		return 0
	}
	e.builder.StartVector(f.widthBytes, count, alignment)
	content := unsafe.Slice((*byte)(base), count*f.widthBytes)
	e.builder.Pad(len(content))
	copy(e.builder.Bytes[e.builder.Head():], content)
	return e.builder.EndVector(count)
}

func (e *encoder) encodeTableVector(v reflect.Value) flatbuffers.UOffsetT {
	tables := make([]flatbuffers.UOffsetT, v.Len())
	// The builder writes backward, so reverse order puts the tables into the file in order.
	for i := range slices.Backward(tables) {
		tables[i] = e.encodeTable(v.Index(i))
	}
	if !e.reserve(4 * int64(len(tables))) {
		return 0
	}
	return e.builder.CreateVectorOfTables(tables)
}
