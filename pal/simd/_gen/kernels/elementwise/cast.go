package elementwise

import (
	"slices"

	"github.com/tflrun/tflrun/pal/simd/gen/asm"
	"github.com/tflrun/tflrun/pal/simd/gen/kernels/vecmath"
)

func defineCast(f *asm.File, from, to laneFormat, convert func(k mapKernel, x asm.Vecs)) {
	defineMap(f, mapSpec{name: "cast", variant: []laneFormat{from, to}, dst: to, operands: []laneFormat{from}},
		func(k mapKernel) mapBody {
			return newUnaryBody(func(_ *asm.Function, x asm.Vecs) { convert(k, x) })(k)
		})
}

// defineCasts emits the conversions between types of up to 32 bits.
func defineCasts(f *asm.File) {
	unchanged := func(mapKernel, asm.Vecs) {}
	defineCast(f, float16AsF32, float32In32, unchanged)
	defineCast(f, float32In32, float16AsF32, unchanged)
	defineCast(f, laneFormat{"bfloat16", uint16In32.Element}, float32In32, func(k mapKernel, x asm.Vecs) { k.Shift(asm.ShiftLeftI32, x, x, 16) })
	integers := []laneFormat{int8In32, uint8In32, int16In32, uint16In32, int32In32}
	for _, from := range integers {
		for _, float := range floatFormats {
			defineCast(f, from, float, func(k mapKernel, x asm.Vecs) { k.Op(asm.IntToFloat, x, x) })
			defineCast(f, float, from, mapKernel.TruncateToInt)
		}
		for _, to := range integers {
			if to.Bytes > from.Bytes && (to.Signed || !from.Signed) {
				defineCast(f, from, to, unchanged)
			} else if to.Bytes != from.Bytes {
				to.Signed = false // so that storing the low bits does not saturate
				defineCast(f, from, to, func(k mapKernel, x asm.Vecs) { k.OpU32(asm.And, x, x, 1<<(8*to.Bytes)-1) })
			}
		}
	}
	defineCast(f, uint32In32, float32In32, func(k mapKernel, x asm.Vecs) {
		high := k.AllocLike(x)
		k.Shift(asm.ShiftRightU32, high, x, 16)
		k.OpU32(asm.And, x, x, 0xffff)
		k.Op(asm.IntToFloat, x, x)
		k.Op(asm.IntToFloat, high, high)
		vecmath.MulAddConst(k.Function, x, high, 1<<16)
	})
	for _, number := range append(integers, floatFormats...) {
		defineCast(f, number, boolIn32, func(k mapKernel, x asm.Vecs) {
			k.Compare(map[bool]asm.Instruction{true: asm.EqualF32, false: asm.EqualI32}[slices.Contains(floatFormats, number)], x, x, k.AllocZeros(1))
			k.OpU32(asm.AddI32, x, x, 1)
		})
	}
}
