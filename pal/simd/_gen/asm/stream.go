package asm

import "slices"

// Element maps values of Bytes in memory to lanes of LaneBytes: loads widen them, and stores saturate them.
type Element struct {
	Bytes, LaneBytes int
	Signed           bool
}

// Common elements. The names give the type in memory, and the width of a wider lane.
var (
	Bits8     = Element{1, 1, false} // int8 or uint8
	Bits16    = Element{2, 2, true}  // int16 or float16
	Bits32    = Element{4, 4, true}  // int32 or float32
	Bits64    = Element{8, 8, true}  // int64 or float64
	Uint8To16 = Element{1, 2, false}
	Int8To32  = Element{1, 4, true}
	Uint8To32 = Element{1, 4, false}
	Int16To32 = Element{2, 4, true}
)

// Stream is an array that ForEach iterates over, by advancing Pointer.
type Stream struct {
	Pointer Reg
	Element
}

// NewStream returns the stream of elements e at pointer.
func NewStream(pointer Reg, e Element) Stream { return Stream{pointer, e} }

// LoadStream returns the stream of a slice or pointer parameter, in a new register.
func (k *Function) LoadStream(name string, e Element) Stream { return Stream{k.LoadParam(name), e} }

// Chunk is the part of the streams that one iteration of a loop processes.
type Chunk struct {
	Function *Function
	// VectorCount is the size of the iteration's register groups.
	VectorCount int
	// ElementCount is the number of elements, or 0 if RemainderMask selects them.
	ElementCount int
	LaneBytes    int
}

// NewChunk returns a chunk of elementCount lanes of laneBytes in vectorCount vectors.
func (k *Function) NewChunk(vectorCount, elementCount, laneBytes int) Chunk {
	return Chunk{k, vectorCount, elementCount, laneBytes}
}

// ForEach runs body over count elements of the streams, which all have the same LaneBytes, and accesses no memory beyond
// them. body is emitted for unroll vectors, for one vector, and for the remainder. ForEach clobbers count, and leaves each
// stream's pointer at its end.
func (k *Function) ForEach(count Reg, unroll int, streams []Stream, body func(c Chunk)) {
	k.ForEachUnrolled(count, []int{unroll, 1}, streams, body)
}

// ForEachUnrolled is ForEach with a loop for each of several descending unroll factors, the last of which is 1.
func (k *Function) ForEachUnrolled(count Reg, unrolls []int, streams []Stream, body func(c Chunk)) {
	k.emitStreamLoops(count, unrolls, streams, k.Has(LaneMasks), body)
}

// ForEachUnmasked is ForEach for rows that may be computed in place. A load stalls on a masked store less than a vector
// before it, so the remainder is processed in descending powers of two on every target.
func (k *Function) ForEachUnmasked(count Reg, unroll int, streams []Stream, body func(c Chunk)) {
	k.emitStreamLoops(count, []int{unroll, 1}, streams, false, body)
}

func (k *Function) emitStreamLoops(count Reg, unrolls []int, streams []Stream, maskRemainder bool, body func(c Chunk)) {
	laneBytes := streams[0].LaneBytes
	laneCount := k.VectorBytes / laneBytes
	emitIteration := func(vectorCount, elementCount int) {
		k.Scope(func() { body(k.NewChunk(vectorCount, elementCount, laneBytes)) })
		for _, s := range streams {
			if elementCount > 0 {
				k.Add(s.Pointer, elementCount*s.Bytes)
			} else {
				k.AddScaled(s.Pointer, count, s.Bytes)
			}
		}
		if elementCount > 0 {
			k.Sub(count, elementCount)
		}
	}
	for _, vectorCount := range slices.Compact(unrolls) {
		k.While(count, GreaterEqual, vectorCount*laneCount, func() { emitIteration(vectorCount, vectorCount*laneCount) })
	}
	k.If(count, Greater, 0, func() {
		if maskRemainder {
			k.Masks.Set(RemainderMask, count)
			emitIteration(1, 0)
			return
		}
		for elementCount := laneCount / 2; elementCount > 0; elementCount /= 2 {
			k.If(count, GreaterEqual, elementCount, func() { emitIteration(1, elementCount) })
		}
	})
}

// IsMasked reports whether RemainderMask selects the chunk's elements.
func (c Chunk) IsMasked() bool { return c.ElementCount == 0 }

// AllocVecs allocates a group of VectorCount registers.
func (c Chunk) AllocVecs() Vecs { return c.Function.AllocVecs(c.VectorCount) }

// Load returns new registers with the chunk's elements of src. Lanes beyond them are zero.
func (c Chunk) Load(src Stream) Vecs { return c.LoadAt(At(src.Pointer, 0), src.Element) }

// LoadAt is Load from any address, such as a stream's pointer plus an index.
func (c Chunk) LoadAt(m Mem, e Element) Vecs {
	v := c.AllocVecs()
	c.Function.loadChunk(c, v, m, e)
	return v
}

// Store writes v to the chunk's elements of dst. If that narrows the lanes, it clobbers v.
func (c Chunk) Store(dst Stream, v Vecs) {
	k, m := c.Function, At(dst.Pointer, 0)
	v = k.Narrow(v, dst.Element)
	if c.IsMasked() {
		k.Masks.Store(m, RemainderMask, v[0], dst.Bytes, k.VectorBytes*dst.Bytes/dst.LaneBytes)
		return
	}
	byteCount := c.ElementCount * dst.Bytes
	for offset := 0; offset < byteCount; offset += k.VectorBytes {
		k.StoreBytes(m.Plus(offset), v.At(offset/k.VectorBytes), min(byteCount, k.VectorBytes))
	}
}

// FillUnused sets the lanes of v beyond the chunk to those of identity, so that they do not affect a reduction.
func (c Chunk) FillUnused(v, identity Vecs) {
	k := c.Function
	switch {
	case c.IsMasked():
		k.Masks.FillUnselected(v[0], RemainderMask, identity[0], c.LaneBytes)
	case c.ElementCount*c.LaneBytes < k.VectorBytes:
		mask := make([]uint32, k.LaneCount())
		for i := range c.ElementCount * c.LaneBytes {
			mask[i/4] |= 0xff << (i % 4 * 8)
		}
		k.Scope(func() {
			used := k.Load(k.Data(mask...), 1)
			k.Blend(used, v, identity)
			k.Copy(v, used)
		})
	}
}

// ForEachStrided emits visit for each of results, with pointer advanced by stride from one to the next, and then restores
// pointer.
func (k *Function) ForEachStrided(pointer, stride Reg, results []Vecs, visit func(result Vecs)) {
	for i, result := range results {
		if i > 0 {
			k.Add(pointer, stride)
		}
		k.Scope(func() { visit(result) })
	}
	for range len(results) - 1 {
		k.Sub(pointer, stride)
	}
}
