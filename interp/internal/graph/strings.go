package graph

import (
	"encoding/binary"
	"math"

	"github.com/tflrun/tflrun/ops"
	"github.com/tflrun/tflrun/schema"
)

// An element of a string tensor is an ops.StringHandle, so data movement operators copy strings like any other type. The high
// half of a handle is the index of a segment. The low half is the position, in that segment, of two 32-bit offsets: those of
// the string's start and end. A string constant of the file already has that layout, after its 32-bit count.
//
// Segment 0 is empty, so the zero handle is the empty string. Segment 1+S holds the strings that operators have created in the
// latest invocation of subgraph S. Each string tensor then has two segments: its constant data, and what SetStrings stored.
const (
	offsetBytes     = 4
	offsetPairBytes = 2 * offsetBytes
)

func newStringHandle(segment, position int) ops.StringHandle {
	return ops.StringHandle(segment)<<32 | ops.StringHandle(position)
}

// assignStringSegments sets the initial segments, which stay nil for a model without strings.
func (m *Module) assignStringSegments() {
	for subgraph, source := range m.Model.Subgraphs {
		for index, t := range source.Tensors {
			if t.Type != schema.String {
				continue
			}
			if m.stringSegments == nil {
				m.stringSegments = make([][]byte, 1+len(m.Model.Subgraphs))
				m.constantSegmentIndices = map[Location]int{}
			}
			m.constantSegmentIndices[Location{subgraph, index}] = len(m.stringSegments)
			m.stringSegments = append(m.stringSegments, t.Data, nil)
		}
	}
}

// readString returns the string whose offsets are at position in segment, and whether all of it is inside the segment.
func readString(segment []byte, position int64) (value []byte, ok bool) {
	if position+offsetPairBytes > int64(len(segment)) {
		return nil, false
	}
	start := int64(binary.LittleEndian.Uint32(segment[position:]))
	end := int64(binary.LittleEndian.Uint32(segment[position+offsetBytes:]))
	if start > end || end > int64(len(segment)) {
		return nil, false
	}
	return segment[start:end:end], true
}

// loadStringHandles validates source, the constant string tensor of v, and returns the handles of its elements.
func (b *builder) loadStringHandles(v *Value, source *schema.Tensor) ([]byte, error) {
	count := v.Elements()
	switch {
	case source.Sparsity != nil:
		return nil, schema.Unsupportedf("the sparse string tensor %q is not supported", v.Name)
	case len(source.Data)/offsetBytes <= count || int64(binary.LittleEndian.Uint32(source.Data)) < int64(count):
		return nil, schema.Invalidf("the buffer of tensor %q does not hold the %d strings of shape %v", v.Name, count, v.Shape)
	}
	if err := b.reserveMemory(int64(v.StorageBytes)); err != nil {
		return nil, err
	}
	handles := make([]ops.StringHandle, count)
	for i := range handles {
		position := offsetBytes * (1 + i)
		if _, ok := readString(source.Data, int64(position)); !ok {
			return nil, schema.Invalidf("string %d of tensor %q is outside its buffer of %d bytes", i, v.Name, len(source.Data))
		}
		handles[i] = newStringHandle(b.constantSegmentIndices[v.Location], position)
	}
	return schema.BytesOf(handles), nil
}

// ReadString returns the bytes of a string, which must not be modified. An invalid handle gives the empty string.
func (e *Executor) ReadString(handle ops.StringHandle) []byte {
	if handle>>32 >= ops.StringHandle(len(e.stringSegments)) {
		return nil
	}
	value, _ := readString(e.stringSegments[handle>>32], int64(uint32(handle)))
	return value
}

// appendString adds a string of size bytes with undefined content to a segment.
func (e *Executor) appendString(segmentIndex int, size int64) (ops.StringHandle, []byte, error) {
	previous := e.stringSegments[segmentIndex]
	start := int64(len(previous)) + offsetPairBytes
	if size < 0 || size > math.MaxInt32-start {
		return 0, nil, newLimitError("the strings of one input or invocation exceed the limit of %d bytes", math.MaxInt32)
	}
	segment := previous
	if err := e.resizeBuffer(&segment, start+size); err != nil {
		return 0, nil, err
	}
	if cap(segment) != cap(previous) {
		copy(segment, previous)
	}
	e.stringSegments[segmentIndex] = segment
	binary.LittleEndian.PutUint32(segment[len(previous):], uint32(start))
	binary.LittleEndian.PutUint32(segment[len(previous)+offsetBytes:], uint32(len(segment)))
	return newStringHandle(segmentIndex, len(previous)), segment[start:len(segment):len(segment)], nil
}

// SetStrings replaces the strings that are stored for the string tensor at location, and writes their handles. After an error,
// the remaining handles are those of empty strings.
func (e *Executor) SetStrings(location Location, handles []ops.StringHandle, values []string) error {
	segmentIndex := e.module.constantSegmentIndices[location] + 1
	e.stringSegments[segmentIndex] = e.stringSegments[segmentIndex][:0]
	clear(handles)
	for i, value := range values {
		handle, data, err := e.appendString(segmentIndex, int64(len(value)))
		if err != nil {
			return err
		}
		copy(data, value)
		handles[i] = handle
	}
	return nil
}

// discardComputedStrings empties the segment that the invocation of subgraph is about to fill.
func (e *Executor) discardComputedStrings(subgraph int) {
	if e.stringSegments != nil {
		e.computedSegmentIndex = 1 + subgraph
		e.stringSegments[1+subgraph] = e.stringSegments[1+subgraph][:0]
	}
}

func (b *boundNode) ReadString(handle ops.StringHandle) []byte { return b.executor.ReadString(handle) }

func (b *boundNode) NewString(size int64) (ops.StringHandle, []byte, error) {
	return b.executor.appendString(b.executor.computedSegmentIndex, size)
}
