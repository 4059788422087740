package elementwise

import (
	"strings"

	"github.com/tflrun/tflrun/pal/simd/gen/asm"
	"github.com/tflrun/tflrun/pal/simd/gen/kernels/vecmath"
)

// singleInstructions lists the operations that one instruction does on packed elements.
var singleInstructions = []struct {
	kind   string
	format laneFormat
	asm.Instruction
}{
	{"maximum", int8In32, asm.MaxI8},
	{"minimum", int8In32, asm.MinI8},
	{"maximum", uint8In32, asm.MaxU8},
	{"minimum", uint8In32, asm.MinU8},
	{"maximum", int16In32, asm.MaxI16},
	{"minimum", int16In32, asm.MinI16},
	{"maximum", int32In32, asm.MaxI32},
	{"minimum", int32In32, asm.MinI32},
	{"add", int16In32, asm.AddI16},
	{"sub", int16In32, asm.SubI16},
	{"mul", int16In32, asm.MulI16},
	{"mul", uint32In32, asm.MulI32},
	{"and", boolIn32, asm.And},
	{"or", boolIn32, asm.Or},
	{"xor", uint8In32, asm.Xor},
	{"xor", uint16In32, asm.Xor},
	{"xor", uint32In32, asm.Xor},
}

// newBinaryBody returns the body that calls combine, which leaves its result in the first operand.
func newBinaryBody(combine func(k *asm.Function, a, b asm.Vecs)) func(k mapKernel) mapBody {
	return func(k mapKernel) mapBody {
		return func(in ...asm.Vecs) asm.Vecs {
			combine(k.Function, in[0], in[1])
			return in[0]
		}
	}
}

func defineBinaryMaps(f *asm.File) {
	if f.IsExtension() {
		return
	}
	for _, single := range singleInstructions {
		defineMap(f, newUniformSpec(single.kind, single.format.withNativeLanes(), 2), newBinaryBody(func(k *asm.Function, a, b asm.Vecs) { k.Op(single.Instruction, a, a, b) }))
	}
	for _, number := range floatFormats {
		defineArithmetic(f, number, []asm.Instruction{asm.AddF32, asm.SubF32, asm.MulF32, asm.DivF32}, asm.MinF32, asm.MaxF32)
		defineMap(f, newUniformSpec("maximum", number, 2), newBinaryBody(func(k *asm.Function, a, b asm.Vecs) { k.Op(asm.MaxF32, a, a, b) }))
		defineMap(f, newUniformSpec("minimum", number, 2), newBinaryBody(func(k *asm.Function, a, b asm.Vecs) { k.Op(asm.MinF32, a, a, b) }))
	}
	defineArithmetic(f, int32In32, []asm.Instruction{asm.AddI32, asm.SubI32, asm.MulI32}, asm.MinI32, asm.MaxI32)
	defineMap(f, newUniformSpec("prelu", float32In32, 2), func(k mapKernel) mapBody {
		return func(in ...asm.Vecs) asm.Vecs { return emitLeakyRelu(k.Function, in[0], in[1]) }
	})
	defineMap(f, newUniformSpec("pow", int32In32, 2).withHighPressure(), newBinaryBody(emitIntegerPow))
	defineMap(f, newUniformSpec("atan2", float32In32, 2).withHighPressure(), newBinaryBody(vecmath.Float32.Atan2))
	for _, integer := range []laneFormat{int8In32, uint8In32, int16In32, uint16In32, int32In32} {
		defineMap(f, newUniformSpec("rightShift", integer, 2), newBinaryBody(func(k *asm.Function, a, b asm.Vecs) {
			k.Op(asm.MaxI32, b, b, k.AllocZeros(1))
			k.OpU32(asm.MinI32, b, b, uint32(8*integer.Bytes-1))
			k.ShiftRightVariable(asm.ShiftVariableI32, a, b)
		}))
	}
	defineMap(f, newUniformSpec("rightShift", uint32In32, 2), newBinaryBody(func(k *asm.Function, a, b asm.Vecs) {
		k.OpU32(asm.MinU32, b, b, 31)
		k.ShiftRightVariable(asm.ShiftVariableU32, a, b)
	}))
	for _, number := range []laneFormat{float32In32, float16AsF32, int32In32, int8In32, uint8In32} {
		defineMap(f, newUniformSpec("comparison", number, 2).withResult(boolIn32), func(k mapKernel) mapBody {
			if number == float32In32 || number == float16AsF32 {
				return k.prepareComparison(asm.EqualF32, asm.GreaterF32)
			}
			return k.prepareComparison(asm.EqualI32, asm.GreaterI32)
		})
	}
	defineMap(f, newUniformSpec("comparison", int16In32.withNativeLanes(), 2).withResult(laneFormat{"bool", asm.Uint8To16}),
		func(k mapKernel) mapBody { return k.prepareComparison(asm.EqualI16, asm.GreaterI16) })
	defineMap(f, newUniformSpec("equality", uint8In32.withNativeLanes(), 2), func(k mapKernel) mapBody {
		one, signMask := k.SplatBits(0x01010101), k.loadParam("factorA")
		return newBinaryBody(func(k *asm.Function, a, b asm.Vecs) {
			k.Op(asm.Xor, a, a, b)
			k.Op(asm.MinU8, a, a, one)
			k.Op(asm.Xor, a, a, signMask)
		})(k)
	})
	defineSelect(f, uint8In32, asm.EqualI8)
	defineSelect(f, int16In32, asm.EqualI16)
	defineSelect(f, int32In32, asm.EqualI32)
	defineFloorDivisions(f, int8In32)
	defineFloorDivisions(f, int16In32)
	defineCasts(f)
	for _, integer := range []laneFormat{int8In32, uint8In32, int16In32, int32In32, int64In64} {
		defineRangeSearch(f, integer)
	}
}

// defineArithmetic takes the instructions that add, subtract, multiply and perhaps divide.
func defineArithmetic(f *asm.File, number laneFormat, basic []asm.Instruction, minimum, maximum asm.Instruction) {
	for i, operation := range basic {
		defineMap(f, newUniformSpec([]string{"add", "sub", "mul", "div"}[i], number, 2), func(k mapKernel) mapBody {
			low, high := k.loadParam("low"), k.loadParam("high")
			return newBinaryBody(func(k *asm.Function, a, b asm.Vecs) {
				k.Op(operation, a, a, b)
				k.Op(maximum, a, low, a)
				k.Op(minimum, a, high, a)
			})(k)
		})
	}
	defineMap(f, newUniformSpec("squaredDifference", number, 2), newBinaryBody(func(k *asm.Function, a, b asm.Vecs) {
		k.Op(basic[1], a, a, b)
		k.Op(basic[2], a, a, a)
	}))
}

// emitIntegerPow squares and multiplies until no exponent has a bit left.
func emitIntegerPow(k *asm.Function, base, exponent asm.Vecs) {
	power, one, zero := k.AllocLike(base), k.ConstU32(1), k.AllocZeros(1)
	consumeExponentBit := func(factor asm.Vecs) {
		k.Op(asm.And, factor, exponent, one)
		k.Compare(asm.EqualI32, factor, factor, zero)
		k.Blend(factor, one, base)
		k.Shift(asm.ShiftRightI32, exponent, exponent, 1)
	}
	k.Op(asm.MaxI32, exponent, exponent, zero)
	consumeExponentBit(power)
	again, done := k.NewLabel("loop"), k.NewLabel("done")
	k.BindLabel(again)
	k.Scope(func() {
		bits := k.AllocZeros(1)
		for _, v := range exponent {
			k.Op(asm.Or, bits, bits, asm.Vecs{v})
		}
		k.JumpIfZero(bits, done)
	})
	factor := k.AllocLike(base)
	k.Op(asm.MulI32, base, base, base)
	consumeExponentBit(factor)
	k.Op(asm.MulI32, power, power, factor)
	k.Jump(again)
	k.BindLabel(done)
	k.Copy(base, power)
}

// prepareComparison returns the body that evaluates the predicate in the Map's variant, and selects high or low by it.
func (k mapKernel) prepareComparison(equality, greaterThan asm.Instruction) mapBody {
	ifTrue, ifFalse := k.newLazyParam("high"), k.newLazyParam("low")
	return func(in ...asm.Vecs) asm.Vecs {
		a, b := in[0], in[1]
		cases := []asm.SwitchCase{
			asm.Case("predicateEqual", func() { k.Compare(equality, a, a, b) }),
			asm.Case("predicateGreater", func() { k.Compare(greaterThan, a, a, b) }),
			asm.Case("predicateLess", func() { k.Compare(greaterThan, a, b, a) }),
		}
		if equality == asm.EqualF32 {
			cases = append(cases,
				asm.Case("predicateNotLess", func() { emitEitherComparison(k.Function, equality, greaterThan, a, a, b) }),
				asm.Case("predicateNotGreater", func() { emitEitherComparison(k.Function, equality, greaterThan, a, b, a) }))
		}
		k.Switch(k.paramAddress("variant"), cases...)
		k.Scope(func() { k.Blend(a, ifTrue(), ifFalse()) })
		return a
	}
}

func emitEitherComparison(k *asm.Function, first, second asm.Instruction, dst, a, b asm.Vecs) {
	temp := k.AllocVecs(1)
	for i := range dst {
		k.Compare(first, temp, a[i:i+1], b[i:i+1])
		k.Compare(second, dst[i:i+1], a[i:i+1], b[i:i+1])
		k.Op(asm.Or, dst[i:i+1], dst[i:i+1], temp)
	}
}

func defineSelect(f *asm.File, value laneFormat, equality asm.Instruction) {
	spec := newUniformSpec("select", value.withNativeLanes(), 3)
	spec.operands[0] = laneFormat{"bool", asm.Element{Bytes: 1, LaneBytes: value.Bytes, Signed: false}}
	defineMap(f, spec, func(k mapKernel) mapBody {
		zero := k.AllocZeros(1)
		return func(in ...asm.Vecs) asm.Vecs {
			if !k.Has(asm.LaneMasks) {
				k.Op(equality, in[0], in[0], zero)
				k.Blend(in[0], in[2], in[1])
				return in[0]
			}
			for i, condition := range in[0] {
				k.Masks.MoveIf(in[1][i], in[2][i], equality, condition, zero[0])
			}
			return in[1]
		}
	})
}

// defineRangeSearch emits the microkernel that returns zero if every value is below low or above high.
func defineRangeSearch(f *asm.File, integer laneFormat) {
	index := strings.ToUpper(integer.name[:1]) + integer.name[1:]
	function := f.DefineFunction("findInRange"+index, "(values []byte, count int, low, high int64) int32", func(k *asm.Function) {
		exceeds := asm.GreaterI32
		if integer == int64In64 {
			exceeds = asm.GreaterI64
		}
		values, low, high := k.LoadStream("values", integer.Element), k.SplatParam("low", integer.LaneBytes), k.SplatParam("high", integer.LaneBytes)
		set, outside := k.ConstU32(1<<32-1), k.ConstU32(1<<32-1)
		k.ForEach(k.LoadParam("count"), 4, []asm.Stream{values}, func(chunk asm.Chunk) {
			x, below := chunk.Load(values), chunk.AllocVecs()
			k.Compare(exceeds, below, low, x)
			k.Compare(exceeds, x, x, high)
			k.Op(asm.Or, x, x, below)
			chunk.FillUnused(x, set)
			k.AccumulateGroup(outside, asm.And, x)
		})
		k.Op(asm.Xor, outside, outside, set)
		k.Reduce(asm.Or, outside)
		k.SetResult(outside)
	})
	f.Install("t.findInRange[schema.%s] = %s", index, function)
}

// emitWrapToType keeps only the bits of each lane that the integer type holds, so that the store does not saturate.
func emitWrapToType(k *asm.Function, x asm.Vecs, integer laneFormat) {
	k.Shift(asm.ShiftLeftI32, x, x, 32-8*integer.Bytes)
	k.Shift(map[bool]asm.ShiftInstruction{true: asm.ShiftRightI32, false: asm.ShiftRightU32}[integer.Signed], x, x, 32-8*integer.Bytes)
}

// defineFloorDivisions divides in float32, which never rounds a quotient of 16-bit values to an integer.
func defineFloorDivisions(f *asm.File, integer laneFormat) {
	quotient := func(k *asm.Function, dst, a, b asm.Vecs) {
		divisor := k.AllocLike(b)
		k.Op(asm.IntToFloat, divisor, b)
		k.Op(asm.IntToFloat, dst, a)
		k.Op(asm.DivF32, dst, dst, divisor)
		k.Op(asm.FloorF32, dst, dst)
		k.Op(asm.FloatToIntZero, dst, dst)
	}
	defineMap(f, newUniformSpec("floorDiv", integer, 2).withHighPressure(), newBinaryBody(func(k *asm.Function, a, b asm.Vecs) {
		quotient(k, a, a, b)
		emitWrapToType(k, a, integer)
	}))
	defineMap(f, newUniformSpec("floorMod", integer, 2).withHighPressure(), newBinaryBody(func(k *asm.Function, a, b asm.Vecs) {
		truncated := k.AllocLike(a)
		quotient(k, truncated, a, b)
		k.Op(asm.MulI32, truncated, truncated, b)
		k.Op(asm.SubI32, a, a, truncated)
	}))
}
