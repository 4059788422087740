package elementwise

import "github.com/tflrun/tflrun/pal/simd/gen/asm"

// laneFormat is a tensor type and its representation in vector lanes.
type laneFormat struct {
	name string
	asm.Element
}

// The formats of 32-bit lanes, in which a float16 becomes a float32.
var (
	int8In32     = laneFormat{"int8", asm.Int8To32}
	uint8In32    = laneFormat{"uint8", asm.Uint8To32}
	boolIn32     = laneFormat{"bool", asm.Uint8To32}
	int16In32    = laneFormat{"int16", asm.Int16To32}
	uint16In32   = laneFormat{"uint16", asm.Element{Bytes: 2, LaneBytes: 4, Signed: false}}
	int32In32    = laneFormat{"int32", asm.Bits32}
	uint32In32   = laneFormat{"uint32", asm.Bits32}
	float32In32  = laneFormat{"float32", asm.Bits32}
	float16AsF32 = laneFormat{"float16", asm.Element{Bytes: 2, LaneBytes: 4, Signed: false}}
	// narrowedBytes is for a body that narrows its results itself.
	narrowedBytes = laneFormat{"", asm.Uint8To32}

	quantizedFormats = []laneFormat{int8In32, uint8In32, int16In32}
	floatFormats     = []laneFormat{float32In32, float16AsF32}
)

// The formats of 64-bit lanes. Those named AsF64 hold a float64; storing an integer keeps its low bits.
var (
	int64In64     = laneFormat{"int64", asm.Element{Bytes: 8, LaneBytes: 8, Signed: true}}
	int32In64     = laneFormat{"int32", asm.Element{Bytes: 4, LaneBytes: 8, Signed: true}}
	uint32In64    = laneFormat{"uint32", asm.Element{Bytes: 4, LaneBytes: 8, Signed: false}}
	float64In64   = laneFormat{"float64", asm.Element{Bytes: 8, LaneBytes: 8, Signed: true}}
	complex64In64 = laneFormat{"complex64", asm.Element{Bytes: 8, LaneBytes: 8, Signed: true}}
	boolIn64      = laneFormat{"bool", asm.Element{Bytes: 1, LaneBytes: 8, Signed: false}}
	int32AsF64    = laneFormat{"int32", asm.Element{Bytes: 4, LaneBytes: 8, Signed: false}}
	float32AsF64  = laneFormat{"float32", asm.Element{Bytes: 4, LaneBytes: 8, Signed: true}}
)

// withNativeLanes returns the format with lanes as wide as its elements.
func (f laneFormat) withNativeLanes() laneFormat {
	return laneFormat{f.name, asm.Element{Bytes: f.Bytes, LaneBytes: f.Bytes, Signed: f.Signed}}
}

// conversions holds the formats that an asm.Element cannot describe.
var conversions = map[laneFormat]*asm.Conversion{
	float16AsF32: asm.Float16AsFloat32,
	float32AsF64: asm.Float32AsFloat64,
	int32AsF64:   asm.Int32AsFloat64,
	int32In64:    asm.Int32AsInt64,
	uint32In64:   asm.Uint32AsInt64,
	boolIn64:     asm.BoolAsInt64,
}

// loadFormat is Chunk.LoadAt for a format.
func loadFormat(chunk asm.Chunk, m asm.Mem, f laneFormat) asm.Vecs {
	if conversion, ok := conversions[f]; ok {
		return chunk.LoadConverted(m, conversion)
	}
	return chunk.LoadAt(m, f.Element)
}

// storeFormat is Chunk.Store for a format.
func storeFormat(chunk asm.Chunk, dst asm.Stream, f laneFormat, v asm.Vecs) {
	if conversion, ok := conversions[f]; ok {
		chunk.StoreConverted(asm.At(dst.Pointer, 0), conversion, v)
		return
	}
	if f == narrowedBytes {
		dst.Element = asm.Bits8
	}
	chunk.Store(dst, v)
}
