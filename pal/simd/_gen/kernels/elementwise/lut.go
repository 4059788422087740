package elementwise

import (
	"slices"

	"github.com/tflrun/tflrun/pal/simd/gen/asm"
	"github.com/tflrun/tflrun/pal/simd/gen/kernels/vecmath"
)

func defineLookups(f *asm.File) {
	if f.IsExtension() && !f.Adds(asm.BytePermute) {
		return
	}
	f.DefineKernel("lookup", "(dst, src []byte, table *[256]byte)", func(k *asm.Function) {
		dst, src := k.LoadStream("dst", asm.Bits8), k.LoadStream("src", asm.Bits8)
		lookUp, unroll := k.PrepareLookup8(k.LoadParam("table"))
		k.ForEach(k.LoadLen("dst"), unroll, []asm.Stream{dst, src}, func(chunk asm.Chunk) { chunk.Store(dst, lookUp(chunk.Load(src))) })
	})
	if f.IsExtension() {
		return
	}
	defineMap(f, mapSpec{name: "xorAndClamp", dst: byteFormat, operands: []laneFormat{byteFormat}},
		func(k mapKernel) mapBody {
			before, low, high, after := k.loadParam("zeroPointA"), k.loadParam("low"), k.loadParam("high"), k.loadParam("zeroPointOut")
			return newUnaryBody(func(k *asm.Function, x asm.Vecs) {
				k.Op(asm.Xor, x, x, before)
				k.Op(asm.MaxU8, x, x, low)
				k.Op(asm.MinU8, x, x, high)
				k.Op(asm.Xor, x, x, after)
			})(k)
		})
	for i, kernelName := range []string{"fixedLogistic", "fixedTanh"} {
		defineMap(f, newUniformSpec(kernelName, int16In32.withNativeLanes(), 1).withHighPressure(), func(k mapKernel) mapBody {
			doubles := k.loadParam("factorA")
			return newUnaryBody(func(k *asm.Function, x asm.Vecs) {
				k.Scope(func() {
					again := k.AllocLike(x)
					k.Op(asm.And, again, x, doubles)
					k.Op(asm.AddSatI16, x, x, again)
				})
				vecmath.FixedSigmoids(k, x, slices.Repeat([]vecmath.Sigmoid{{IsTanh: i == 1}}, len(x))...)
			})(k)
		})
	}
	defineMap(f, newUniformSpec("interpolatedLookup", int16In32, 1).withHighPressure(), mapKernel.prepareInt16Lookup)
	defineMap(f, newUniformSpec("logistic", int16In32, 1).withHighPressure(), func(k mapKernel) mapBody { return k.prepareSigmoid16(false) })
	defineMap(f, newUniformSpec("tanh", int16In32, 1).withHighPressure(), func(k mapKernel) mapBody { return k.prepareSigmoid16(true) })
}

// prepareInt16Lookup returns the body of pal.Int16LUT, whose differences and sums wrap around in 16 bits.
func (k mapKernel) prepareInt16Lookup() mapBody {
	table := k.LoadReg(k.paramAddress("table"))
	return func(in ...asm.Vecs) asm.Vecs {
		x, entries, slope := in[0], k.AllocLike(in[0]), k.AllocLike(in[0])
		k.Shift(asm.ShiftRightI32, entries, x, 7)
		k.OpU32(asm.AddI32, entries, entries, 256)
		k.LookUpAdjacent16(entries, table, 513)
		k.Shift(asm.ShiftLeftI32, slope, entries, 16)
		k.Op(asm.SubI32, slope, entries, slope)
		k.Shift(asm.ShiftRightI32, slope, slope, 16)
		k.OpU32(asm.And, x, x, 127)
		k.Op(asm.MulI32, x, x, slope)
		k.OpU32(asm.AddI32, x, x, 64)
		k.Shift(asm.ShiftRightI32, x, x, 7)
		k.Op(asm.AddI32, x, x, entries)
		k.Shift(asm.ShiftLeftI32, x, x, 16)
		k.Shift(asm.ShiftRightI32, x, x, 16)
		return x
	}
}

// prepareSigmoid16 returns the body of pal.Sigmoid16.
func (k mapKernel) prepareSigmoid16(isTanh bool) mapBody {
	table, factor, half, shift := k.LoadReg(k.paramAddress("table")), k.loadParam("factorA"), k.loadParam("zeroPointA"), k.loadParam("shift")
	k.EncodeRightShift(shift, nil)
	fraction, saturatedValue, center, outputShift, outputCenter := 9, uint32(0x7fff<<10), uint32(1<<24), 10, uint32(1<<24)
	if isTanh {
		fraction, saturatedValue, center, outputShift, outputCenter = 8, 0xffff<<8, 1<<23, 8, 0
	}
	return func(in ...asm.Vecs) asm.Vecs {
		x, negative, index := in[0], k.AllocLike(in[0]), k.AllocLike(in[0])
		k.Op(asm.MulI32, x, x, factor)
		k.Op(asm.AddI32, x, x, half)
		k.Op(asm.ShiftVariableI32, x, x, shift)
		k.Shift(asm.ShiftRightI32, negative, x, 31)
		k.Op(asm.AbsI32, x, x)
		k.Shift(asm.ShiftRightU32, index, x, fraction)
		k.Scope(func() {
			entries, slope := k.AllocLike(x), k.AllocLike(x)
			k.OpU32(asm.MinI32, entries, index, 254)
			k.LookUpAdjacent16(entries, table, 256)
			k.Shift(asm.ShiftRightU32, slope, entries, 16)
			k.OpU32(asm.And, entries, entries, 0xffff)
			k.Op(asm.SubI32, slope, slope, entries)
			k.OpU32(asm.And, x, x, 1<<fraction-1)
			k.Op(asm.MulI32, x, x, slope)
			k.Shift(asm.ShiftLeftI32, entries, entries, fraction)
			k.Op(asm.AddI32, x, x, entries)
		})
		k.Scope(func() { k.Compare(asm.GreaterI32, index, index, k.ConstU32(254)) })
		k.Scope(func() { k.Blend(index, k.ConstU32(saturatedValue), x) })
		k.OpU32(asm.SubI32, x, index, center)
		k.Op(asm.Xor, x, x, negative)
		k.OpU32(asm.AddI32, x, x, outputCenter+1<<(outputShift-1))
		k.Shift(asm.ShiftRightI32, x, x, outputShift)
		return x
	}
}
