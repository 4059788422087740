package vector

import "github.com/tflrun/tflrun/pal/simd/gen/asm"

// defineVectorKernels emits the microkernels that unpack, scale, accumulate and generate vectors.
func defineVectorKernels(f *asm.File) {
	if f.IsExtension() {
		return
	}
	defineUnpack(f, "Int4", 4, asm.Uint8To16, 0x08)
	defineUnpack(f, "Uint4", 4, asm.Uint8To16, 0)
	defineUnpack(f, "Int2", 2, asm.Uint8To32, 0x02)
	f.DefineKernel("scaleInt8s", "(dst []float32, src []int8, scales []float32, width int)", func(k *asm.Function) {
		scales, dst, src := k.LoadParam("scales"), k.LoadStream("dst", asm.Bits32), k.LoadStream("src", asm.Int8To32)
		k.Repeat(k.LoadLen("scales"), func() {
			scale := k.SplatNext(scales, 1)[0]
			k.ForEach(k.LoadParam("width"), 32/k.LaneCount(), []asm.Stream{dst, src}, func(chunk asm.Chunk) {
				x := chunk.Load(src)
				k.Op(asm.IntToFloat, x, x)
				k.Op(asm.MulF32, x, x, scale)
				chunk.Store(dst, x)
			})
		})
	})
	for _, typ := range []struct {
		name string
		add  asm.Instruction
	}{
		{"8", asm.AddI8}, {"32", asm.AddI32}, {"64", asm.AddI64},
		{"Float", asm.AddF32}, {"Bool", asm.Or},
	} {
		// A remainder is processed in power-of-two chunks, which never split an element.
		f.DefineKernel("accumulate"+typ.name, "(dst, src []byte, offsets []int, runBytes int)", func(k *asm.Function) {
			src, offsets := k.LoadStream("src", asm.Bits8), k.LoadParam("offsets")
			k.Repeat(k.LoadLen("offsets"), func() {
				dst := k.LoadStream("dst", asm.Bits8)
				k.Add(dst.Pointer, asm.At(offsets, 0))
				k.Add(offsets, 8)
				k.ForEach(k.LoadParam("runBytes"), 2, []asm.Stream{dst, src}, func(chunk asm.Chunk) {
					accumulators := chunk.Load(dst)
					k.Op(typ.add, accumulators, accumulators, chunk.Load(src))
					chunk.Store(dst, accumulators)
				})
			})
		})
	}
	const extendSignature = "(dst []byte, vectorCount int, step int64)"
	f.DefineKernel("extendRange32", extendSignature, func(k *asm.Function) { emitExtendRange(k, asm.AddI32, k.SplatParam("step", 4)) })
	f.DefineKernel("extendRange64", extendSignature, func(k *asm.Function) { emitExtendRange(k, asm.AddI64, k.SplatParam("step", 8)) })
}

// emitExtendRange writes vectors after the first of dst, each of them a step more than the one before.
func emitExtendRange(k *asm.Function, add asm.Instruction, step asm.Vecs) {
	dst := k.LoadParam("dst")
	x := k.Load(asm.At(dst, 0), 1)
	k.RepeatNonzero(k.LoadParam("vectorCount"), func() {
		k.Add(dst, k.VectorBytes)
		k.Op(add, x, x, step)
		k.StoreBytes(asm.At(dst, 0), x[0], k.VectorBytes)
	})
}

// defineUnpack expands the values of each byte into the bytes of a lane, and sign-extends them unless sign is 0.
func defineUnpack(f *asm.File, typ string, bits int, from asm.Element, sign byte) {
	function := f.DefineFunction("unpack"+typ, "(dst []int8, src []byte)", func(k *asm.Function) {
		splatByte := func(b byte) asm.Vecs { return k.SplatBits(uint32(b) * 0x01010101) }
		values, signs, negatedSigns := splatByte(1<<bits-1), splatByte(sign), splatByte(-sign)
		dst, src := k.LoadStream("dst", asm.Element{Bytes: from.LaneBytes, LaneBytes: from.LaneBytes, Signed: true}), k.LoadStream("src", from)
		k.ForEach(k.LoadLen("src"), 2, []asm.Stream{dst, src}, func(chunk asm.Chunk) {
			x, high := chunk.Load(src), chunk.AllocVecs()
			for copies := 1; copies < from.LaneBytes; copies *= 2 {
				k.Shift(asm.ShiftLeftI32, high, x, copies*(8-bits))
				k.Op(asm.Or, x, x, high)
			}
			k.Op(asm.And, x, x, values)
			k.Op(asm.Xor, x, x, signs)
			k.Op(asm.AddI8, x, x, negatedSigns)
			chunk.Store(dst, x)
		})
	})
	f.Install("t.unpack[schema.%s] = %s", typ, function)
}
