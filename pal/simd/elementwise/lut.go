package elementwise

import (
	"unsafe"

	"github.com/tflrun/tflrun/internal/intmath"
	"github.com/tflrun/tflrun/pal"
	"github.com/tflrun/tflrun/schema"
)

// Lookup fills dst with the table's entry for each byte of src. dst may be src.
func (k *Kernels) Lookup(dst, src []byte, table *[256]byte) { k.lookup(dst, src[:len(dst)], table) }

func lookupPortable(dst, src []byte, table *[256]byte) {
	for i, b := range src {
		dst[i] = table[b]
	}
}

// NewLookup returns the Map of an 8-bit lookup table. A table that only inverts sign bits and clamps is computed instead,
// which is faster.
func (k *Kernels) NewLookup(table *[256]byte) *Map {
	m := newMap(func(dst, a, _, _ unsafe.Pointer, _, columns int, _ *Map) {
		k.lookup(unsafe.Slice((*byte)(dst), columns), unsafe.Slice((*byte)(a), columns), table)
	}, 1, [maxOperands]int{1})
	m.cyclesPerElement = 2 / float64(max(k.VectorBytes/4, 1))
	for _, in := range [...]byte{0, 0x80} {
		for _, out := range [...]byte{0, 0x80} {
			if low, high := table[in]^out, table[^in]^out; isXorAndClamp(table, in, out, low, high) {
				m.zeroPointA = replicateByte(in)
				m.zeroPointOut = replicateByte(out)
				m.low = replicateByte(low)
				m.high = replicateByte(high)
				return k.withAssembly(m, 1, &xorAndClampAssembly)
			}
		}
	}
	return m
}

func isXorAndClamp(table *[256]byte, in, out, low, high byte) bool {
	for i, entry := range table {
		if entry != min(max(byte(i)^in, low), high)^out {
			return false
		}
	}
	return true
}

func replicateByte(b byte) int32 { return int32(intmath.Replicate(int32(b), 1)) }

func newFloat16Lookup(table *[1 << 16]uint16) *Map {
	m := newMap(func(dst, a, _, _ unsafe.Pointer, _, columns int, _ *Map) {
		lookUpFloat16(unsafe.Slice((*uint16)(dst), columns), unsafe.Slice((*uint16)(a), columns), table)
	}, 2, [maxOperands]int{2})
	m.cyclesPerElement = 1
	return m
}

// lookUpFloat16 is as quick as the gathering instructions, which load one value at a time too.
func lookUpFloat16(dst, src []uint16, table *[1 << 16]uint16) {
	i := 0
	for ; i < len(src)-7; i += 8 {
		to, from := (*[8]uint16)(dst[i:i+8]), (*[8]uint16)(src[i:i+8])
		to[0], to[1], to[2], to[3] = table[from[0]], table[from[1]], table[from[2]], table[from[3]]
		to[4], to[5], to[6], to[7] = table[from[4]], table[from[5]], table[from[6]], table[from[7]]
	}
	for ; i < len(src); i++ {
		dst[i] = table[src[i]]
	}
}

// NewInt16Lookup returns the Map of an interpolated int16 function.
func (k *Kernels) NewInt16Lookup(p *pal.Int16LUT) *Map {
	m := NewUnaryMap(p.Apply)
	var padded [9 * 64]int16
	copy(padded[:], p[:])
	m.table = unsafe.Pointer(&padded)
	return k.withAssembly(m, 30, &interpolatedLookupAssembly, schema.Int16)
}

// NewSigmoid16 returns the Map of the int16 logistic or tanh.
func (k *Kernels) NewSigmoid16(s pal.Sigmoid16) *Map {
	m := NewUnaryMap(s.Apply)
	m.factorA = s.Multiplier
	m.zeroPointA = 1 << s.Shift >> 1
	m.shift = int32(s.Shift)
	m.table = unsafe.Pointer(&pal.LogisticTable)
	if s.Shift > 30 {
		return m
	}
	if s.Tanh {
		return k.withAssembly(m, 40, &tanhAssembly, schema.Int16)
	}
	return k.withAssembly(m, 40, &logisticAssembly, schema.Int16)
}

// NewFixedSigmoid16 returns the Map of the int16 logistic or tanh in Q3.
func (k *Kernels) NewFixedSigmoid16(s pal.FixedSigmoid16) *Map {
	m, assembly := NewUnaryMap(s.Apply), &fixedLogisticAssembly
	if s.Tanh {
		assembly = &fixedTanhAssembly
	}
	if s.Doubles {
		m.factorA = -1
	}
	return k.withAssembly(m, 30, assembly, schema.Int16)
}
