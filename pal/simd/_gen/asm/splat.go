package asm

import (
	"math"
	"slices"
)

// Splat returns a new register with the 32 bits at m in every lane.
func (k *Function) Splat(m Mem) Vecs {
	v := k.AllocVecs(1)
	k.SplatInto(v[0], m)
	return v
}

// Splat64 returns a new register with the 64 bits at m in every lane.
func (k *Function) Splat64(m Mem) Vecs {
	v := k.AllocVecs(1)
	k.Splat64Into(v[0], m)
	return v
}

// SplatBits returns a new register with bits in every lane, from 4 bytes of read-only data.
func (k *Function) SplatBits(bits uint32) Vecs { return k.Splat(k.Data(bits)) }

// SplatFloat is SplatBits for a float32.
func (k *Function) SplatFloat(value float32) Vecs { return k.SplatBits(math.Float32bits(value)) }

// SplatNext returns a new register for each of the count 32-bit values at pointer, and advances pointer past them.
func (k *Function) SplatNext(pointer Reg, count int) []Vecs {
	splats := make([]Vecs, count)
	for i := range splats {
		splats[i] = k.Splat(At(pointer, 4*i))
	}
	k.Add(pointer, 4*count)
	return splats
}

// SplatParam returns a new register with an int64 parameter in every lane, truncated if laneBytes is 4.
func (k *Function) SplatParam(name string, laneBytes int) Vecs {
	if laneBytes == 8 {
		return k.Splat64(k.Param(name))
	}
	v := k.AllocVecs(1)
	k.Scope(func() {
		pointer := k.AllocReg()
		k.LoadAddress(pointer, k.Param(name))
		k.SplatInto(v[0], At(pointer, 0))
	})
	return v
}

// DataU64 returns the address of a read-only vector with bits in every 64-bit lane.
func (k *Function) DataU64(bits uint64) Mem {
	return k.Data(slices.Repeat([]uint32{uint32(bits), uint32(bits >> 32)}, k.VectorBytes/8)...)
}

// ConstF32 returns a new register with value in every lane.
func (k *Function) ConstF32(value float32) Vecs { return k.ConstU32(math.Float32bits(value)) }

// ConstU64 returns a new register with bits in every 64-bit lane.
func (k *Function) ConstU64(bits uint64) Vecs { return k.Load(k.DataU64(bits), 1) }

// ConstF64 returns a new register with value in every 64-bit lane.
func (k *Function) ConstF64(value float64) Vecs { return k.ConstU64(math.Float64bits(value)) }

// ConstSequence returns a new register whose 32-bit lane i holds first + i*increment.
func (k *Function) ConstSequence(first, increment uint32) Vecs {
	values := make([]uint32, k.LaneCount())
	for i := range values {
		values[i] = first + uint32(i)*increment
	}
	return k.Load(k.Data(values...), 1)
}

// OpU32 is Op with a constant as the second source.
func (k *Function) OpU32(in Instruction, dst, x Vecs, bits uint32) {
	k.Scope(func() { k.Op(in, dst, x, k.ConstU32(bits)) })
}

// OpF32 is OpU32 for a float32 constant.
func (k *Function) OpF32(in Instruction, dst, x Vecs, value float32) {
	k.OpU32(in, dst, x, math.Float32bits(value))
}

// OpF64 is OpU32 for a float64 constant.
func (k *Function) OpF64(in Instruction, dst, x Vecs, value float64) {
	k.Scope(func() { k.Op(in, dst, x, k.ConstF64(value)) })
}
