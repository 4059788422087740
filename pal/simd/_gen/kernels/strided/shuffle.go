package strided

import (
	"fmt"
	"strings"

	"github.com/tflrun/tflrun/pal/simd/gen/asm"
)

// The masks of the bytes that one iteration writes and reads, with BytePermute.
const (
	writeMask asm.Mask = 1
	readMask  asm.Mask = 2
)

// defineShuffles emits the kernels of a strided.shuffler. Without BytePermute, a shuffle stays within 128 bits.
func defineShuffles(f *asm.File) {
	width, names := 16, make([]string, 8)
	if f.Has(asm.BytePermute) {
		width = f.VectorBytes
	}
	const signature = "(dst, src *byte, s *shuffle, lines, iterationCount int)"
	for i := range names {
		names[i] = f.DefineFunction(fmt.Sprint("shuffle", i+1), signature, func(k *asm.Function) { emitShuffleLoop(k, i+1, width) })
	}
	f.Install("t.shufflers = append(t.shufflers, shuffler{%d, [...]func%s{%s}})", width, signature, strings.Join(names, ", "))
}

// emitShuffleLoop writes one vector in each iteration of each line, from the bytes of taps source vectors.
func emitShuffleLoop(k *asm.Function, taps, width int) {
	const indexStride = 64
	inPairs := width < k.VectorBytes
	s, dst, src := k.LoadParam("s"), k.AllocReg(), k.AllocReg()
	indices, offsets := make([]asm.Vecs, taps), make([]asm.Reg, taps)
	for i := range offsets {
		indices[i], offsets[i] = k.AllocVecs(1), k.LoadReg(asm.Field(s, "shuffle_taps").Plus(8*i))
		index := asm.Field(s, "shuffle_indices").Plus(indexStride * i)
		if inPairs {
			k.Splat128Into(indices[i][0], index)
		} else {
			k.LoadBytes(indices[i][0], index, width)
		}
	}
	if k.Has(asm.BytePermute) {
		k.Masks.LoadBits(writeMask, asm.Field(s, "shuffle_written"))
		k.Masks.LoadBits(readMask, asm.Field(s, "shuffle_read"))
	}
	dstIncrement, srcIncrement := k.LoadReg(asm.Field(s, "shuffle_dstIncrement")), any(asm.Field(s, "shuffle_srcIncrement"))
	if k.FreeRegCount() > 2 {
		srcIncrement = k.LoadReg(srcIncrement)
	}
	k.RepeatNonzero(k.LoadParam("lines"), func() {
		for i, pointer := range []asm.Reg{dst, src} {
			line := k.Param([]string{"dst", "src"}[i])
			k.Move(pointer, line)
			k.Scope(func() {
				next := k.LoadReg(asm.Field(s, "shuffle_lines").Field([]string{"Axis_DstStride", "Axis_SrcStride"}[i]))
				k.Add(next, pointer)
				k.Move(line, next)
			})
		}
		k.Add(dst, asm.Field(s, "shuffle_dst"))
		iterationCount, emitLoop := k.LoadParam("iterationCount"), k.RepeatNonzero
		if inPairs {
			k.While(iterationCount, asm.GreaterEqual, 2, func() {
				emitShufflePair(k, dst, src, dstIncrement, srcIncrement, offsets, indices)
				k.Sub(iterationCount, 2)
			})
			emitLoop = k.Repeat
		}
		emitLoop(iterationCount, func() {
			k.WithVectorBytes(width, func() { emitShuffle(k, asm.At(dst, 0), src, offsets, indices) })
			k.Add(dst, dstIncrement)
			k.Add(src, srcIncrement)
		})
	})
}

// emitShufflePair does one iteration in each half of a 256-bit vector.
func emitShufflePair(k *asm.Function, dst, src, dstIncrement asm.Reg, srcIncrement any, offsets []asm.Reg, indices []asm.Vecs) {
	x := k.AllocVecs(len(offsets))
	for i, offset := range offsets {
		k.LoadBytes(x[i], asm.Mem{Base: src, Index: offset}, 16)
	}
	k.Add(src, srcIncrement)
	for i, offset := range offsets {
		k.Load128(x[i], asm.Mem{Base: src, Index: offset}, 1)
		k.Op(asm.ShuffleBytes, x[i:i+1], x[i:], indices[i])
		if i > 0 {
			k.Op(asm.Or, x[:1], x, x[i:])
		}
	}
	k.Add(src, srcIncrement)
	stored := k.NewLabel("stored")
	k.BranchToColdPath(dstIncrement, asm.NotEqual, 16, stored, func() {
		k.StoreBytes(asm.At(dst, 0), x[0], 16)
		k.Store128(asm.Mem{Base: dst, Index: dstIncrement}, x[0], 1)
	})
	k.StoreBytes(asm.At(dst, 0), x[0], k.VectorBytes)
	k.BindLabel(stored)
	k.AddScaled(dst, dstIncrement, 2)
}

func emitShuffle(k *asm.Function, dst asm.Mem, src asm.Reg, offsets []asm.Reg, indices []asm.Vecs) {
	result, x := k.AllocVecs(1), k.AllocVecs(1)
	for i, offset := range offsets {
		tap := (asm.Mem{Base: src, Index: offset})
		switch {
		case k.Has(asm.BytePermute) && i == 0:
			k.Masks.Load(result[0], readMask, tap, 1, k.VectorBytes)
			k.Op(asm.PermuteBytes, result, indices[i], result)
		case k.Has(asm.BytePermute):
			k.LoadBytes(x[0], tap, k.VectorBytes)
			k.Op(asm.PermuteBytes2, x, indices[i], result)
			result, x = x, result
		case i == 0:
			k.LoadBytes(result[0], tap, k.VectorBytes)
			k.Op(asm.ShuffleBytes, result, result, indices[i])
		default:
			k.LoadBytes(x[0], tap, k.VectorBytes)
			k.Op(asm.ShuffleBytes, x, x, indices[i])
			k.Op(asm.Or, result, result, x)
		}
	}
	if k.Has(asm.BytePermute) {
		k.Masks.Store(dst, writeMask, result[0], 1, k.VectorBytes)
	} else {
		k.StoreBytes(dst, result[0], k.VectorBytes)
	}
}
