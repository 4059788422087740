package winograd

import "github.com/tflrun/tflrun/pal/simd/gen/asm"

// lineAddresser computes the addresses of the vectors of a row or a column of a tile.
type lineAddresser struct {
	*asm.Function
	// Vector i of a line is at offsets[i-1] from the first. Without enough registers for those, pointer steps by stride.
	offsets         []asm.Reg
	stride, pointer asm.Reg
}

// newLineAddresser prepares for lines of vectorCount vectors. It keeps their offsets in registers if pointer is empty.
func newLineAddresser(k *asm.Function, stride, pointer asm.Reg, vectorCount int) lineAddresser {
	l := lineAddresser{Function: k, offsets: []asm.Reg{stride}, stride: stride, pointer: pointer}
	for pointer == "" && len(l.offsets) < vectorCount-1 {
		offset := k.LoadReg(l.offsets[len(l.offsets)-1])
		k.Add(offset, stride)
		l.offsets = append(l.offsets, offset)
	}
	return l
}

// startLine returns the function that addresses the vectors of the line at start. An address is valid until its next call.
func (l lineAddresser) startLine(start asm.Reg) func(index int) asm.Mem {
	if l.pointer == "" {
		offsets := append([]asm.Reg{""}, l.offsets...)
		return func(index int) asm.Mem { return asm.Mem{Base: start, Index: offsets[index]} }
	}
	l.Move(l.pointer, start)
	position := 0
	return func(index int) asm.Mem {
		for ; position < index; position++ {
			l.Add(l.pointer, l.stride)
		}
		for ; position > index; position-- {
			l.Sub(l.pointer, l.stride)
		}
		return asm.At(l.pointer, 0)
	}
}
