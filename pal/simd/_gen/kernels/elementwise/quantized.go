package elementwise

import (
	"github.com/tflrun/tflrun/pal/simd/gen/asm"
	"github.com/tflrun/tflrun/pal/simd/gen/kernels/requant"
	"github.com/tflrun/tflrun/pal/simd/gen/kernels/vecmath"
)

func defineQuantizedMaps(f *asm.File) {
	// VNNI shortens AccumulatePairs.
	if !f.IsExtension() || f.Arch == asm.X86 && f.Adds(asm.DotProduct) {
		defineMap(f, mapSpec{name: "linearAdd", dst: byteFormat, operands: []laneFormat{byteFormat, byteFormat}, highPressure: true},
			mapKernel.prepareLinearAdd)
	}
	if f.IsExtension() {
		return
	}
	defineMap(f, mapSpec{name: "floatMul", dst: byteFormat, operands: []laneFormat{byteFormat, byteFormat}, highPressure: true},
		mapKernel.prepareFloatMul)
	for _, q := range quantizedFormats {
		defineMap(f, newUniformSpec("quantizedAdd", q, 2), mapKernel.prepareAdd)
		defineMap(f, newUniformSpec("quantizedComparison", q, 2).withResult(boolIn32), func(k mapKernel) mapBody {
			rescaleInputs, compare := k.prepareInputRescale(), k.prepareComparison(asm.EqualI32, asm.GreaterI32)
			return func(in ...asm.Vecs) asm.Vecs {
				rescaleInputs(in[0], in[1])
				return compare(in...)
			}
		})
		defineMap(f, newUniformSpec("quantizedDiv", q, 2).withHighPressure(), func(k mapKernel) mapBody { return k.prepareDiv(false) })
		defineMap(f, newUniformSpec("quantizedDivOnce", q, 2).withHighPressure(), func(k mapKernel) mapBody { return k.prepareDiv(true) })
		defineMap(f, mapSpec{name: "quantizedPrelu", variant: []laneFormat{q, q}, dst: q, operands: []laneFormat{q, q}, highPressure: true},
			mapKernel.preparePrelu)
		defineMap(f, mapSpec{name: "quantizedMul", variant: []laneFormat{int16In32, q}, dst: q, operands: []laneFormat{int16In32, int16In32}},
			mapKernel.prepareMul)
		if q != int16In32 {
			defineMap(f, mapSpec{name: "quantizedMul", variant: []laneFormat{q, q}, dst: q, operands: []laneFormat{q, q}},
				mapKernel.prepareMul)
		}
	}
	defineMap(f, mapSpec{name: "quantizedPrelu", variant: []laneFormat{int16In32, int8In32}, dst: int16In32, operands: []laneFormat{int16In32, int8In32}, highPressure: true},
		mapKernel.preparePrelu)
}

var byteFormat = uint8In32.withNativeLanes()

// scaleFixedPoint multiplies x by the named multiplier of the Map, whose rounding must be pal.RoundTwice or pal.RoundOnce.
func (k mapKernel) scaleFixedPoint(name string, x asm.Vecs) {
	requant.ScaleFixedPoint(k.Function, k.paramAddress(name), x)
}

// prepareOutputClamp returns the function that clamps and adds the output zero point.
func (k mapKernel) prepareOutputClamp() func(x asm.Vecs) asm.Vecs {
	zero, low, high := k.newLazyParam("zeroPointOut"), k.newLazyParam("low"), k.newLazyParam("high")
	return func(x asm.Vecs) asm.Vecs {
		// Clamping first keeps a huge value from wrapping around.
		k.applyParam(asm.MaxI32, x, low)
		k.applyParam(asm.MinI32, x, high)
		k.applyParam(asm.AddI32, x, zero)
		return x
	}
}

// prepareZeroPointSubtraction returns the function that subtracts the zero points from two operands.
func (k mapKernel) prepareZeroPointSubtraction() func(a, b asm.Vecs) {
	k.InitFixedPoint()
	zeroPointA, zeroPointB := k.newLazyParam("zeroPointA"), k.newLazyParam("zeroPointB")
	return func(a, b asm.Vecs) {
		k.applyParam(asm.SubI32, a, zeroPointA)
		k.applyParam(asm.SubI32, b, zeroPointB)
	}
}

// prepareInputRescale returns the function that applies a pal.InputRescale to each of two operands.
func (k mapKernel) prepareInputRescale() func(a, b asm.Vecs) {
	subtractZeroPoints, shiftA, shiftB := k.prepareZeroPointSubtraction(), k.newLazyParam("factorA"), k.newLazyParam("factorB")
	return func(a, b asm.Vecs) {
		subtractZeroPoints(a, b)
		k.applyParam(asm.ShiftLeftVariable32, a, shiftA)
		k.applyParam(asm.ShiftLeftVariable32, b, shiftB)
		for i, name := range []string{"scaleA", "scaleB"} {
			k.If(k.paramAddress(name).Field("requant_VectorMultiplier_block"), asm.NotEqual, 0, func() { k.scaleFixedPoint(name, []asm.Vecs{a, b}[i]) })
		}
	}
}

func (k mapKernel) prepareAdd() mapBody {
	rescaleInputs, clampOutput := k.prepareInputRescale(), k.prepareOutputClamp()
	return func(in ...asm.Vecs) asm.Vecs {
		a, b := in[0], in[1]
		rescaleInputs(a, b)
		k.Switch(k.paramAddress("variant"),
			asm.Case("combineAdd", func() { k.Op(asm.AddI32, a, a, b) }),
			asm.Case("combineFloorAdd", func() {
				for i, name := range []string{"floorShiftA", "floorShiftB"} {
					k.Scope(func() {
						shift := k.Splat(k.paramAddress(name))
						k.EncodeRightShift(shift, nil)
						k.Op(asm.ShiftVariableI32, in[i], in[i], shift)
					})
				}
				k.Op(asm.AddI32, a, a, b)
			}),
			asm.Case("combineSubtract", func() { k.Op(asm.SubI32, a, a, b) }),
			asm.Case("combineSquaredDifference", func() {
				k.Op(asm.SubI32, a, a, b)
				k.Op(asm.MulI32, a, a, a)
			}))
		k.scaleFixedPoint("scaleOut", a)
		return clampOutput(a)
	}
}

func (k mapKernel) prepareMul() mapBody {
	subtractZeroPoints, clampOutput := k.prepareZeroPointSubtraction(), k.prepareOutputClamp()
	return func(in ...asm.Vecs) asm.Vecs {
		subtractZeroPoints(in[0], in[1])
		k.Op(asm.MulI32, in[0], in[0], in[1])
		k.Switch(k.paramAddress("scaleOut").Field("requant_VectorMultiplier_mode").Field("requant_Mode_Rule"),
			asm.Case("requant_ScaleFloat32", func() {
				requant.ScaleFloat32(k.Function, k.LoadReg(k.paramAddress("scaleOut").Field("requant_VectorMultiplier_block")), in[0])
			}),
			asm.Case("requant_ScaleAway", func() { k.scaleFixedPoint("scaleOut", in[0]) }))
		return clampOutput(in[0])
	}
}

func (k mapKernel) preparePrelu() mapBody {
	subtractZeroPoints, clampOutput := k.prepareZeroPointSubtraction(), k.prepareOutputClamp()
	return func(in ...asm.Vecs) asm.Vecs {
		subtractZeroPoints(in[0], in[1])
		negative := k.AllocLike(in[0])
		k.Shift(asm.ShiftRightI32, negative, in[0], 31)
		k.Op(asm.MulI32, in[1], in[0], in[1])
		return clampOutput(k.scaleBySign(negative, in[0], in[1]))
	}
}

// scaleBySign replaces the mask negative by negativeInput times scaleOut where it is set, and elsewhere by positiveInput
// times scaleA.
func (k mapKernel) scaleBySign(negative, positiveInput, negativeInput asm.Vecs) asm.Vecs {
	k.scaleFixedPoint("scaleA", positiveInput)
	k.scaleFixedPoint("scaleOut", negativeInput)
	k.Blend(negative, negativeInput, positiveInput)
	return negative
}

// linearAddDigitBits is the size of the two digits into which each weight of a pal.LinearAdd is split.
const linearAddDigitBits = 15

// prepareLinearAdd returns the body of a pal.LinearAdd.
func (k mapKernel) prepareLinearAdd() mapBody {
	prepareSum := k.prepareWeightedSum
	if k.Arch == asm.ARM64 {
		prepareSum = k.prepareWeightedSumARM64
	}
	combine := prepareSum()
	sum := k.newUint8Body(k.loadParam("zeroPointA"), k.loadParam("zeroPointOut"), k.newLazyParam("low"), k.newLazyParam("high"), combine)
	return func(in ...asm.Vecs) (results asm.Vecs) {
		k.IfUnlikely(k.paramAddress("substitutions").Plus(8), asm.NotEqual, 0, func() { k.substituteOperands(in[0], in[1]) })
		k.Schedule(func() { results = sum(in...) })
		return results
	}
}

// prepareWeightedSum returns the function that computes two int16 vectors of sums from two vectors of unsigned bytes.
func (k mapKernel) prepareWeightedSum() func(a, b asm.Vec) asm.Vecs {
	bias, shift := k.loadParam("zeroPointB"), k.loadParam("shift")
	digits, zero := []asm.Vecs{k.loadParam("factorA"), k.loadParam("factorB")}, k.AllocZeros(1)
	k.EncodeRightShift(shift, zero)
	return func(a, b asm.Vec) asm.Vecs {
		int16s := asm.Vecs{a, b}
		for h, pair := range k.WidenBytePairs(int16s[:1], int16s[1:], zero) {
			k.Scope(func() {
				accumulators := asm.Vecs{int16s[h], k.AllocVec()}
				k.Copy(accumulators, bias)
				k.AccumulatePairs(accumulators, pair, digits[0])
				k.Shift(asm.ShiftRightI32, accumulators, accumulators, linearAddDigitBits)
				k.AccumulatePairs(accumulators, pair, digits[1])
				k.Op(asm.ShiftVariableI32, accumulators, accumulators, shift)
				k.Pack(accumulators, 4, true)
			})
		}
		return int16s
	}
}

func (k mapKernel) substituteOperands(a, b asm.Vecs) {
	substitution := k.LoadReg(k.paramAddress("substitutions"))
	k.RepeatNonzero(k.LoadReg(k.paramAddress("substitutions").Plus(8)), func() {
		constants, found, temp := k.SplatNext(substitution, 4), k.AllocVecs(1), k.AllocVecs(1)
		for i := range a {
			k.Compare(asm.EqualI8, found, a[i:], constants[0])
			k.Compare(asm.EqualI8, temp, b[i:], constants[1])
			k.Op(asm.And, found, found, temp)
			for j, x := range []asm.Vecs{a[i : i+1], b[i : i+1]} {
				k.Op(asm.And, temp, found, constants[2+j])
				k.Op(asm.Xor, x, x, temp)
			}
		}
	})
}

// prepareFloatMul returns the body that applies a pal.FloatMultiplier to the product of two 8-bit values.
func (k mapKernel) prepareFloatMul() mapBody {
	signMask, offset, factor, roundingOffset, zero := k.loadParam("shift"), k.loadParam("zeroPointOut"), k.loadParam("factorA"), k.loadParam("factorB"), k.AllocZeros(1)
	zeros, sign, low, high := asm.Vecs{k.loadParam("zeroPointA")[0], k.loadParam("zeroPointB")[0]}, k.loadParam("offsetSignMask"), k.newLazyParam("low"), k.newLazyParam("high")
	return k.newUint8Body(signMask, offset, low, high, func(a, b asm.Vec) asm.Vecs {
		int16s := k.AllocVecs(2)
		for h, zip := range []asm.Instruction{asm.ZipLow8, asm.ZipHigh8} {
			k.Scope(func() {
				pair, accumulators := k.AllocVecs(2), asm.Vecs{int16s[h], k.AllocVec()}
				k.Op(zip, pair, asm.Vecs{a, b}, zero)
				k.Op(asm.SubI16, pair, pair, zeros)
				k.MulWidening(accumulators, pair)
				k.Op(asm.IntToFloat, pair, accumulators)
				k.AndOr(accumulators, sign, roundingOffset)
				k.Op(asm.MulAddF32, accumulators, pair, factor)
				k.Op(asm.FloatToIntEven, accumulators, accumulators)
				k.Pack(accumulators, 4, true)
			})
		}
		return int16s
	})
}

// newUint8Body returns the body that converts two operands to uint8, lets combine make two int16 vectors from each pair of
// vectors, then offsets, packs and clamps them. Unpacking and packing both stay within 128-bit lanes, so the order is
// preserved.
func (k mapKernel) newUint8Body(signMask, offset asm.Vecs, low, high func() asm.Vecs, combine func(a, b asm.Vec) asm.Vecs) mapBody {
	return func(in ...asm.Vecs) asm.Vecs {
		k.Op(asm.Xor, in[0], in[0], signMask)
		k.Op(asm.Xor, in[1], in[1], signMask)
		for i, a := range in[0] {
			k.Scope(func() {
				int16s := combine(a, in[1][i])
				k.Op(asm.AddSatI16, asm.Vecs{a, int16s[1]}, int16s, offset)
				k.Pack(asm.Vecs{a, int16s[1]}, 2, false)
			})
		}
		k.applyParam(asm.MaxU8, in[0], low)
		k.applyParam(asm.MinU8, in[0], high)
		k.Op(asm.Xor, in[0], in[0], signMask)
		return in[0]
	}
}

// emitNormalize shifts x, of at most 24 bits, left until its top two bits differ, and returns by how much.
func emitNormalize(k *asm.Function, x asm.Vecs) asm.Vecs {
	headroom := k.AllocLike(x)
	k.Shift(asm.ShiftRightI32, headroom, x, 31)
	k.Op(asm.Xor, headroom, headroom, x)
	k.Op(asm.IntToFloat, headroom, headroom)
	k.OpF32(asm.AddF32, headroom, headroom, 0.5)
	k.Shift(asm.ShiftRightI32, headroom, headroom, 23)
	k.Scope(func() { k.Op(asm.SubI32, headroom, k.ConstU32(127+30), headroom) })
	k.Op(asm.ShiftLeftVariable32, x, x, headroom)
	return headroom
}

// prepareDiv returns the body of pal.DivParams. The Map's shift is 30 minus the multiplier's exponent.
func (k mapKernel) prepareDiv(roundsOnce bool) mapBody {
	subtractZeroPoints, clampOutput, mantissa, shift := k.prepareZeroPointSubtraction(), k.prepareOutputClamp(), k.newLazyParam("factorA"), k.newLazyParam("shift")
	return func(in ...asm.Vecs) asm.Vecs {
		a, b, temp := in[0], in[1], k.AllocLike(in[0])
		subtractZeroPoints(a, b)
		k.Shift(asm.ShiftRightI32, temp, b, 31)
		k.NegateWhere(temp, a)
		k.Op(asm.AbsI32, b, b)
		right := emitNormalize(k.Function, a)
		k.Scope(func() { k.Op(asm.SubI32, right, right, emitNormalize(k.Function, b)) })
		k.applyParam(asm.AddI32, right, shift)

		k.MulQ31(a, a, vecmath.NormalReciprocal(k.Function, b, temp))
		if roundsOnce {
			k.OpU32(asm.SubI32, right, right, 1)
			k.Scope(func() { k.EncodeRightShift(right, nil) })
			k.Scope(func() { requant.ScaleRoundingOnce(k.Function, a, mantissa(), right, temp) })
			return clampOutput(a)
		}
		k.Scope(func() { k.MulQ31(a, a, mantissa()) })

		k.Shift(asm.ShiftRightI32, temp, a, 31)
		k.Op(asm.AbsI32, a, a)
		k.Op(asm.AddI32, a, a, a)
		k.ShiftRightVariable(asm.ShiftVariableU32, a, right)
		k.OpU32(asm.AddI32, a, a, 1)
		k.Shift(asm.ShiftRightU32, a, a, 1)
		k.NegateWhere(temp, a)
		return clampOutput(a)
	}
}
