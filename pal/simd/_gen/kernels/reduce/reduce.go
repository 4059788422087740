package reduce

import (
	"github.com/tflrun/tflrun/pal/simd/gen/asm"
	"github.com/tflrun/tflrun/pal/simd/gen/kernels/tensortype"
)

// reduction describes one operation on one type. If not nil, square is applied to each input, and limit clamps each result
// of emitWindows.
type reduction struct {
	in, acc       asm.Element
	combine       asm.Instruction
	square, limit *asm.Instruction
	// isMean divides each float32 result by the window size, and clamps it.
	isMean bool
}

const windowsSignature = "(dst, src []byte, r *Reducer, outputCount, channelCount, rowCount, tapCount int)"

func defineReductions(f *asm.File) {
	if f.IsExtension() {
		return
	}
	define := func(field, op, typ string, r reduction) {
		name := field + op + typ
		f.Install("t.%s[%s][schema.%s] = reduceKernels{%s, %s}", field, op, typ,
			f.DefineFunction(name+"Windows", windowsSignature, r.emitWindows),
			f.DefineFunction(name+"Rows", "(dst, src []byte, r *Reducer, outputCount, length int)", r.emitRows))
	}
	for _, t := range []tensortype.Type{tensortype.Int8, tensortype.Uint8, tensortype.Int16, tensortype.Int32, tensortype.Float32, tensortype.Int64} {
		field := "reduce"
		if t == tensortype.Int64 {
			field = "reduce64"
		}
		define(field, "Sum", t.Name, reduction{in: t.Widened, acc: asm.Element{Bytes: t.Widened.LaneBytes, LaneBytes: t.Widened.LaneBytes, Signed: true}, combine: t.Add})
		define(field, "Max", t.Name, reduction{in: t.Native, acc: t.Native, combine: t.Max, limit: &t.Min})
		define(field, "Min", t.Name, reduction{in: t.Native, acc: t.Native, combine: t.Min, limit: &t.Max})
		if t.Native == asm.Bits32 {
			define(field, "SumSquares", t.Name, reduction{in: asm.Bits32, acc: asm.Bits32, combine: t.Add, square: &t.Mul})
			define(field, "Product", t.Name, reduction{in: asm.Bits32, acc: asm.Bits32, combine: t.Mul})
		}
	}
	f.Install("t.reduce[Mean][schema.Float32].windows = %s",
		f.DefineFunction("reduceMeanFloat32Windows", windowsSignature, reduction{in: asm.Bits32, acc: asm.Bits32, combine: asm.AddF32, isMean: true}.emitWindows))
	for _, t := range []tensortype.Type{tensortype.Int8, tensortype.Uint8} {
		tensortype.DefineKernel(f, "sum16", t, windowsSignature,
			reduction{in: asm.Element{Bytes: 1, LaneBytes: 2, Signed: t.Widened.Signed}, acc: asm.Bits16, combine: asm.AddI16}.emitWindows)
	}
	define("reduce64", "Sum", "Int16", reduction{in: asm.Element{Bytes: 2, LaneBytes: 8, Signed: true}, acc: tensortype.Int64.Native, combine: asm.AddI64})
	define("reduce64", "Sum", "Int32", reduction{in: asm.Element{Bytes: 4, LaneBytes: 8, Signed: true}, acc: tensortype.Int64.Native, combine: asm.AddI64})
}

func (r reduction) load(chunk asm.Chunk, src asm.Stream) asm.Vecs {
	x := chunk.Load(src)
	if r.square != nil {
		chunk.Function.Op(*r.square, x, x, x)
	}
	return x
}

// emitPrologue flushes subnormals if the reduction multiplies floats.
func (r reduction) emitPrologue(k *asm.Function) {
	if r.isMean || r.combine == asm.MulF32 || r.square != nil && *r.square == asm.MulF32 {
		k.FlushSubnormals()
	}
}

func (r reduction) emitRows(k *asm.Function) {
	r.emitPrologue(k)
	dst := k.LoadParam("dst")
	row := k.LoadParam("src")
	reducer := k.LoadParam("r")
	initial := k.Load(asm.Field(reducer, "Reducer_initial"), 1)
	sumsBytes := r.in.Bytes == 1 && r.acc == asm.Bits32
	var sumQuads func(x asm.Vecs)
	if sumsBytes {
		sumQuads = k.PrepareQuadSums(r.in.Signed)
	}
	stride := k.LoadReg(asm.Field(reducer, "Reducer_strides").Field("Strides_Src"))
	k.RepeatNonzero(k.LoadParam("outputCount"), func() {
		acc, src := k.AllocVecs(1), asm.NewStream(k.LoadReg(row), r.in)
		if sumsBytes {
			src.Element = asm.Bits8
		}
		k.Copy(acc, initial)
		k.ForEach(k.LoadParam("length"), 4, []asm.Stream{src}, func(chunk asm.Chunk) {
			x := r.load(chunk, src)
			if sumsBytes {
				sumQuads(x)
			} else {
				chunk.FillUnused(x, initial)
			}
			if len(x) > 1 && (r.combine == asm.MaxNumberF32 || r.combine == asm.MinNumberF32) {
				k.Op(r.combine, x, x, initial) // a NaN must not become a second source
			}
			k.AccumulateGroup(acc, r.combine, x)
		})
		k.ReduceLanes(max(r.acc.Bytes, 4), acc, func(other asm.Vecs) { k.Accumulate(r.combine, acc, other) })
		other := k.AllocVecs(1)
		for bytes := 2; bytes >= r.acc.Bytes; bytes /= 2 {
			k.Shift(asm.ShiftRightU32, other, acc, 8*bytes)
			k.Op(r.combine, acc, acc, other)
		}
		k.StoreBytes(asm.At(dst, 0), acc[0], r.acc.Bytes)
		k.Add(dst, r.acc.Bytes)
		k.Add(row, stride)
	})
}
