// Package flat reads and writes FlatBuffers tables that are declared as Go structs.
//
// A field tagged `slot:"N"` is the table's Nth field, and `default:"V"` gives an integer or boolean a default other
// than zero. The Go type decides the encoding: int is 32 bits wide, a pointer to a struct is a table, and a slice of
// structs is a vector of tables. Like the rest of tflrun, the package needs a little-endian machine.
package flat

import (
	"reflect"
	"strconv"
	"sync"
	"sync/atomic"
)

// Blob is a byte vector that any number of tables may share, since decoding does not copy it.
type Blob []byte

// Union occupies two slots: the 1-based member tag, and the offset of that member's table.
type Union struct {
	Member uint8
	// Value points to the struct that Encode writes. Decoding leaves it nil: see Decoder.DecodeUnion.
	Value    any
	position int
}

type kind uint8

const (
	kindScalar kind = iota // encoded with its in-memory representation
	kindBool
	kindInt
	kindString
	kindBlob
	kindScalars
	kindInts
	kindTable
	kindTables
	kindUnion
)

type field struct {
	name   string
	index  int
	offset uintptr
	slot   int
	kind   kind
	// widthBytes is the encoded size of a scalar, or of a vector's element.
	widthBytes   int
	defaultValue int64
	goType       reflect.Type
	// table caches the result of getTableLayout.
	table atomic.Pointer[layout]
}

// getTableLayout returns the layout of a field's table, or of each of its tables. It is computed on first use, since a file has
// few of the tables that the schema declares.
func (f *field) getTableLayout() *layout {
	if f.table.Load() == nil {
		f.table.Store(getLayout(f.goType.Elem()))
	}
	return f.table.Load()
}

type layout struct {
	goType    reflect.Type
	fields    []field
	slotCount int
}

var layoutCache sync.Map

func getLayout(t reflect.Type) *layout {
	if cached, ok := layoutCache.Load(t); ok {
		return cached.(*layout)
	}
	l := &layout{goType: t, fields: make([]field, 0, t.NumField())}
	for i := range t.NumField() {
		declared := t.Field(i)
		slot, err := strconv.Atoi(declared.Tag.Get("slot"))
		if err != nil {
			continue
		}
		l.fields = append(l.fields, field{name: declared.Name, index: i, offset: declared.Offset, slot: slot, goType: declared.Type})
		f := &l.fields[len(l.fields)-1]
		if text, ok := declared.Tag.Lookup("default"); ok {
			f.defaultValue, _ = strconv.ParseInt(text, 10, 64)
		}
		f.classify(declared.Type)
		if f.kind == kindUnion {
			slot++
		}
		l.slotCount = max(l.slotCount, slot+1)
	}
	layoutCache.Store(t, l)
	return l
}

// classify sets the field's encoding from its Go type t.
func (f *field) classify(t reflect.Type) {
	f.widthBytes = 4
	switch t.Kind() {
	case reflect.Bool:
		f.kind, f.widthBytes = kindBool, 1
	case reflect.Int:
		f.kind = kindInt
	case reflect.String:
		f.kind, f.widthBytes = kindString, 1
	case reflect.Pointer:
		f.kind = kindTable
	case reflect.Struct:
		f.kind = kindUnion
	case reflect.Slice:
		element := t.Elem()
		switch {
		case t == reflect.TypeFor[Blob]():
			f.kind, f.widthBytes = kindBlob, 1
		case element.Kind() == reflect.Int:
			f.kind = kindInts
		case element.Kind() == reflect.Struct:
			f.kind = kindTables
		default:
			f.kind, f.widthBytes = kindScalars, int(element.Size())
		}
	default:
		f.kind, f.widthBytes = kindScalar, int(t.Size())
	}
}
