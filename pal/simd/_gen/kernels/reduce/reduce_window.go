package reduce

import (
	"slices"

	"github.com/tflrun/tflrun/pal/simd/gen/asm"
	"github.com/tflrun/tflrun/pal/simd/gen/kernels/vecmath"
)

// emitWindows makes the channel loop outermost, so that a feature map with few channels computes its remainder mask once.
func (r reduction) emitWindows(k *asm.Function) {
	const unroll, maxUnrolledTapCount = 4, 8
	r.emitPrologue(k)
	dst := k.LoadStream("dst", r.acc)
	src := k.LoadStream("src", r.in)
	reducer := k.LoadParam("r")
	initial := k.Load(asm.Field(reducer, "Reducer_initial"), 1)
	limit := k.Load(asm.Field(reducer, "Reducer_limit"), 1)
	finalize := func(acc asm.Vecs) {
		if r.limit != nil {
			k.Accumulate(*r.limit, acc, limit)
		}
	}
	if r.isMean {
		meanMin := k.Load(asm.Field(reducer, "Reducer_meanMin"), 1)
		divisor := k.AllocVecs(1)
		stackSlot := k.AllocStack(8)
		k.Scope(func() {
			windowSize := k.LoadParam("rowCount")
			k.Mul(windowSize, k.LoadParam("tapCount"))
			k.Move(stackSlot, windowSize)
			k.Op(asm.IntToFloat, divisor, k.Splat(stackSlot))
		})
		finalize = func(acc asm.Vecs) {
			k.Op(asm.DivF32, acc, acc, divisor)
			vecmath.Clamp(k, acc, meanMin, limit)
		}
	}
	w := windowLoop{reduction: r, initial: initial, finalize: finalize, rowCount: k.LoadParam("rowCount"), tapCount: k.LoadParam("tapCount")}
	stride := func(name string) asm.Mem { return asm.Field(reducer, "Reducer_strides").Field("Strides_" + name) }
	w.windowStride, w.rowStride = k.LoadReg(stride("Src")), k.LoadReg(stride("Row"))
	channelCount := k.LoadParam("channelCount")
	k.ForEach(channelCount, unroll, []asm.Stream{dst, src}, func(chunk asm.Chunk) {
		w.chunk = chunk
		w.output = dst.Pointer
		w.window = src.Pointer
		tapStride := k.LoadReg(stride("Tap"))
		k.WithSavedRegs([]asm.Reg{reducer, channelCount}, []asm.Reg{dst.Pointer, src.Pointer}, func() {
			w.tapStride = tapStride
			w.dstStride = k.LoadReg(stride("Dst"))
			outputCount := k.LoadParam("outputCount")
			// Unrolling over outputs amortizes the loop overhead of a small window.
			outputUnroll := unroll / chunk.VectorCount
			if r.isMean && k.RegisterCount > 16 {
				outputUnroll = max(outputUnroll, 2)
			}
			if outputUnroll > 1 {
				k.If(w.tapCount, asm.LessEqual, maxUnrolledTapCount, func() {
					k.While(outputCount, asm.GreaterEqual, outputUnroll, func() {
						w.emitOutputs(outputUnroll)
						k.Sub(outputCount, outputUnroll)
					})
				})
			}
			k.Repeat(outputCount, func() { w.emitOutputs(1) })
		})
	})
}

// windowLoop iterates over the outputs for one chunk of channels. Its strides stay in registers.
type windowLoop struct {
	reduction
	chunk                                                             asm.Chunk
	output, window                                                    asm.Reg
	rowCount, tapCount, windowStride, rowStride, tapStride, dstStride asm.Reg
	initial                                                           asm.Vecs
	finalize                                                          func(acc asm.Vecs)
}

// prepareLoad returns a function that loads a tap, and one that restores the channel order of the accumulators. Widening
// 8-bit values is slower than adding them, so targets with BytePairMultiply multiply by 0 and 1 instead, which separates the
// even channels from the odd ones.
func (w windowLoop) prepareLoad() (load func(tap asm.Reg) asm.Vecs, reorder func(acc asm.Vecs)) {
	k := w.chunk.Function
	if !k.Has(asm.BytePairMultiply) || w.chunk.VectorCount == 1 || w.in.Bytes != 1 || w.in.LaneBytes != 2 {
		return func(tap asm.Reg) asm.Vecs { return w.load(w.chunk, asm.NewStream(tap, w.in)) }, func(asm.Vecs) {}
	}
	evenOddWeights := append(k.SplatBits(0x00010001), k.SplatBits(0x01000100)...)
	load = func(tap asm.Reg) asm.Vecs {
		x := w.chunk.AllocVecs()
		for i := 0; i < len(x); i += 2 {
			k.LoadBytes(x[i+1], asm.At(tap, i/2*k.VectorBytes), k.VectorBytes)
			k.MulAddBytePairs(x[i:i+2], x[i+1:i+2], evenOddWeights, w.in.Signed)
		}
		return x
	}
	return load, func(acc asm.Vecs) {
		for pair := range slices.Chunk(acc, 2) {
			k.Scope(func() { interleave16(k, pair) })
		}
	}
}

// interleave16 interleaves the 16-bit lanes of two vectors.
func interleave16(k *asm.Function, pair asm.Vecs) {
	var order []uint32
	for block := range uint32(k.VectorBytes / 16) {
		halfLaneCount := uint32(k.LaneCount() / 2)
		order = append(order, 2*block, 2*block+1, halfLaneCount+2*block, halfLaneCount+2*block+1)
	}
	permuted := k.AllocLike(pair)
	k.Op(asm.Permute32, permuted, k.Load(k.Data(order...), 1), pair)
	k.Op(asm.ZipLow16, pair[:1], permuted[:1], permuted[1:])
	k.Op(asm.ZipHigh16, pair[1:], permuted[:1], permuted[1:])
}

func (w windowLoop) emitOutputs(outputCount int) {
	k := w.chunk.Function
	row := k.LoadReg(w.window)
	accs := make([]asm.Vecs, outputCount)
	for i := range accs {
		accs[i] = w.chunk.AllocVecs()
		k.Copy(accs[i], w.initial)
	}
	load, reorder := w.prepareLoad()
	k.RepeatNonzero(k.LoadReg(w.rowCount), func() {
		tap := k.LoadReg(row)
		k.RepeatNonzero(k.LoadReg(w.tapCount), func() {
			k.ForEachStrided(tap, w.windowStride, accs, func(acc asm.Vecs) { k.Accumulate(w.combine, acc, load(tap)) })
			k.Add(tap, w.tapStride)
		})
		k.Add(row, w.rowStride)
	})
	for _, acc := range accs {
		w.finalize(acc)
		reorder(acc)
		w.chunk.Store(asm.NewStream(w.output, w.acc), acc)
		k.Add(w.output, w.dstStride)
		k.Add(w.window, w.windowStride)
	}
}
