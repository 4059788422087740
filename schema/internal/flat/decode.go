package flat

import (
	"encoding/binary"
	"errors"
	"fmt"
	"reflect"
	"unsafe"

	flatbuffers "github.com/google/flatbuffers/go"
)

const (
	// maxTableCount limits the number of tables in a buffer, and thereby the decoder's memory use.
	maxTableCount = 1 << 22
	// Offsets may be shared, so a small buffer can expand to a huge tree. Decoding stops after visiting budgetPerInputByte
	// * len(data) + baseBudgetBytes bytes.
	budgetPerInputByte = 3
	baseBudgetBytes    = 1 << 20
	tableCostBytes     = 16
)

var (
	// errOutOfBounds reports an offset or a length that exceeds the buffer.
	errOutOfBounds = errors.New("offset or length exceeds the file size")
	// ErrTooManyTables reports a buffer with more than maxTableCount tables.
	ErrTooManyTables = fmt.Errorf("the file has more than %d tables", maxTableCount)
	// ErrExpansionLimit reports a buffer whose shared offsets exhaust the decoding budget.
	ErrExpansionLimit = fmt.Errorf("shared offsets expand to more than %d times the file size", budgetPerInputByte)
)

// Decoder reads tables from untrusted bytes, in time and memory linear in their size.
// Vectors other than []int point into those bytes where they are aligned.
type Decoder struct {
	data        []byte
	budgetBytes int64
	tableCount  int
	// hasUnknownField is set when a table has a field after the last declared one.
	hasUnknownField bool
	intPool         []int
}

// NewDecoder returns a decoder of data.
func NewDecoder(data []byte) *Decoder {
	return &Decoder{data: data, budgetBytes: budgetPerInputByte*int64(len(data)) + baseBudgetBytes}
}

// DecodeRoot decodes the root table into the zeroed struct that destination points to. complete reports whether the
// structs declare every field that is present in the tables.
func (d *Decoder) DecodeRoot(destination any) (complete bool, err error) {
	position, err := d.followOffset(0)
	if err != nil {
		return false, fmt.Errorf("root table: %w", err)
	}
	return d.DecodeUnion(Union{position: position}, destination)
}

// DecodeUnion is like DecodeRoot for the table of union u. It leaves destination unchanged if u has no table.
func (d *Decoder) DecodeUnion(u Union, destination any) (complete bool, err error) {
	if u.position == 0 {
		return true, nil
	}
	d.hasUnknownField = false
	target := reflect.ValueOf(destination)
	err = d.decodeTable(u.position, getLayout(target.Type().Elem()), target.UnsafePointer())
	return !d.hasUnknownField, err
}

func (d *Decoder) isInBounds(position, size int64) bool {
	return position >= 0 && position+size <= int64(len(d.data))
}

func (d *Decoder) consumeBudget(bytes int64) error {
	d.budgetBytes -= bytes
	if d.budgetBytes < 0 {
		return ErrExpansionLimit
	}
	return nil
}

// followOffset returns the target of the offset stored at a position. It checks the four-byte header of the target
// table or vector.
func (d *Decoder) followOffset(position int) (int, error) {
	if !d.isInBounds(int64(position), 4) {
		return 0, errOutOfBounds
	}
	target := int64(position) + int64(flatbuffers.GetUOffsetT(d.data[position:]))
	if target == int64(position) || !d.isInBounds(target, 4) {
		return 0, errOutOfBounds
	}
	return int(target), nil
}

// vtable holds the offset of each field within a table.
type vtable struct {
	table   int
	entries []byte
}

// findField returns the position of a field, or 0 if the field is absent.
func (v vtable) findField(slot int) int {
	if 2*slot+2 <= len(v.entries) {
		offset := flatbuffers.GetVOffsetT(v.entries[2*slot:])
		if offset != 0 {
			return v.table + int(offset)
		}
	}
	return 0
}

func (d *Decoder) readVTable(table int) (vtable, error) {
	position := int64(table) - int64(flatbuffers.GetSOffsetT(d.data[table:]))
	if !d.isInBounds(position, 4) {
		return vtable{}, errOutOfBounds
	}
	size := int64(flatbuffers.GetVOffsetT(d.data[position:]))
	if size < 4 || !d.isInBounds(position, size) {
		return vtable{}, errOutOfBounds
	}
	return vtable{table, d.data[position+4 : position+size]}, nil
}

func (d *Decoder) decodeTable(position int, l *layout, destination unsafe.Pointer) error {
	d.tableCount++
	if d.tableCount > maxTableCount {
		return ErrTooManyTables
	}
	v, err := d.readVTable(position)
	if err != nil {
		return err
	}
	if err := d.consumeBudget(tableCostBytes + int64(max(0, len(v.entries)-2*l.slotCount))); err != nil {
		return err
	}
	for slot := l.slotCount; slot < len(v.entries)/2; slot++ {
		d.hasUnknownField = d.hasUnknownField || v.findField(slot) != 0
	}
	for i := range l.fields {
		f := &l.fields[i]
		position := v.findField(f.slot)
		if position == 0 && f.defaultValue == 0 {
			continue
		}
		if err := d.decodeField(v, position, f, unsafe.Add(destination, f.offset)); err != nil {
			return fmt.Errorf("%s: %w", f.name, err)
		}
	}
	return nil
}

func (d *Decoder) decodeField(v vtable, position int, f *field, destination unsafe.Pointer) error {
	switch f.kind {
	case kindScalar, kindBool, kindInt:
		return d.decodeScalar(position, f, destination)
	case kindUnion:
		return d.decodeUnion(position, v.findField(f.slot+1), (*Union)(destination))
	}
	position, err := d.followOffset(position)
	if err != nil {
		return err
	}
	if f.kind == kindTable {
		l := f.getTableLayout()
		child := reflect.New(l.goType).UnsafePointer()
		*(*unsafe.Pointer)(destination) = child
		return d.decodeTable(position, l, child)
	}
	return d.decodeVector(position, f, destination)
}

func (d *Decoder) decodeScalar(position int, f *field, destination unsafe.Pointer) error {
	var value [8]byte
	switch {
	case position == 0:
		binary.LittleEndian.PutUint64(value[:], uint64(f.defaultValue))
	case d.isInBounds(int64(position), int64(f.widthBytes)):
		copy(value[:], d.data[position:position+f.widthBytes])
	default:
		return errOutOfBounds
	}
	switch f.kind {
	case kindBool:
		*(*bool)(destination) = value[0] != 0
	case kindInt:
		*(*int)(destination) = int(flatbuffers.GetInt32(value[:]))
	default:
		copy(unsafe.Slice((*byte)(destination), f.widthBytes), value[:])
	}
	return nil
}

func (d *Decoder) decodeUnion(memberPosition, tablePosition int, destination *Union) (err error) {
	if !d.isInBounds(int64(memberPosition), 1) {
		return errOutOfBounds
	}
	destination.Member = d.data[memberPosition]
	if destination.Member != 0 && tablePosition != 0 {
		destination.position, err = d.followOffset(tablePosition)
	}
	return err
}

func (d *Decoder) decodeVector(position int, f *field, destination unsafe.Pointer) error {
	size := int64(flatbuffers.GetUOffsetT(d.data[position:])) * int64(f.widthBytes)
	position += 4
	if !d.isInBounds(int64(position), size) {
		return errOutOfBounds
	}
	if size == 0 {
		return nil
	}
	if f.kind != kindBlob {
		if err := d.consumeBudget(size); err != nil {
			return err
		}
	}
	content := d.data[position : position+int(size)]
	count := int(size) / f.widthBytes
	switch f.kind {
	case kindString:
		*(*string)(destination) = string(content)
	case kindInts:
		*(*[]int)(destination) = d.decodeInts(content)
	case kindTables:
		return d.decodeTableVector(position, count, f, destination)
	default:
		base := unsafe.Pointer(&content[0])
		if uintptr(base)%uintptr(f.widthBytes) != 0 {
			base = unsafe.Pointer(&make([]uint64, (size+7)/8)[0])
			copy(unsafe.Slice((*byte)(base), size), content)
		}
		setSlice(destination, base, count)
	}
	return nil
}

// setSlice points a slice of any element type to count elements at base. All slice types have the same header layout.
func setSlice(slice, base unsafe.Pointer, count int) {
	*(*[]struct{})(slice) = unsafe.Slice((*struct{})(base), count)
}

// decodeInts converts an int32 vector to []int. The many short shapes and operand lists are allocated from intPool.
func (d *Decoder) decodeInts(content []byte) []int {
	count := len(content) / 4
	if count > len(d.intPool) {
		d.intPool = make([]int, max(count, 512))
	}
	values := d.intPool[:count:count]
	d.intPool = d.intPool[count:]
	for i := range values {
		values[i] = int(flatbuffers.GetInt32(content[4*i:]))
	}
	return values
}

func (d *Decoder) decodeTableVector(position, count int, f *field, destination unsafe.Pointer) error {
	if count > maxTableCount-d.tableCount {
		return ErrTooManyTables
	}
	base := reflect.MakeSlice(f.goType, count, count).UnsafePointer()
	setSlice(destination, base, count)
	l := f.getTableLayout()
	for i := range count {
		table, err := d.followOffset(position + 4*i)
		if err == nil {
			err = d.decodeTable(table, l, unsafe.Add(base, uintptr(i)*l.goType.Size()))
		}
		if err != nil {
			return fmt.Errorf("entry %d: %w", i, err)
		}
	}
	return nil
}
