package dynquant

import (
	"fmt"

	"github.com/tflrun/tflrun/pal/simd/gen/asm"
	"github.com/tflrun/tflrun/pal/simd/gen/kernels/vecmath"
)

// defineDynquant emits the microkernels that run before and after a hybrid operator's integer multiplication.
func defineDynquant(f *asm.File) {
	if f.IsExtension() {
		return
	}
	f.DefineKernel("SumWeights", "(sums []WeightSum, weights []byte, depth int, signMask, zeroPoint int32)", sumWeights)
	f.DefineKernel("findRanges", "(rowParams, src []float32, rowCount, depth int)", findRanges)
	for _, rounding := range []string{"TiesAway", "TiesEven", "ZeroPointFirst", "ZeroPointFused"} {
		for format, element := range []asm.Element{asm.Int8To32, asm.Uint8To32, asm.Int16To32, asm.Bits32} {
			f.DefineKernel(fmt.Sprintf("quantize%s[%d]", rounding, format),
				"(dst []byte, src, rowParams []float32, segmentCount, width, dstStride, paramsStride int)",
				func(k *asm.Function) { emitQuantize(k, element, rounding) })
		}
	}
	f.DefineKernel("rescaleRows", "(dst, accumulators, addend, rowParams []float32, r *Rescaler, rowCount, width, addendStride, paramsStride int)", rescaleRows)
}

func sumWeights(k *asm.Function) {
	dst, src := k.LoadParam("sums"), k.LoadStream("weights", asm.Uint8To32)
	signMask, zeroPoint, zeros := k.Splat(k.Param("signMask")), k.Splat(k.Param("zeroPoint")), k.AllocZeros(1)
	k.Repeat(k.LoadLen("sums"), func() {
		sums := k.AllocZeros(2)
		k.ForEach(k.LoadParam("depth"), 4, []asm.Stream{src}, func(chunk asm.Chunk) {
			x, positive := chunk.Load(src), chunk.AllocVecs()
			k.Op(asm.Xor, x, x, signMask)
			k.Op(asm.SubI32, x, x, zeroPoint)
			chunk.FillUnused(x, zeros)
			k.Op(asm.MaxI32, positive, x, zeros)
			k.AccumulateGroup(sums[:1], asm.AddI32, x)
			k.AccumulateGroup(sums[1:], asm.AddI32, positive)
		})
		for i, sum := range sums {
			k.Reduce(asm.AddI32, asm.Vecs{sum})
			k.StoreBytes(asm.At(dst, 4*i), sum, 4)
		}
		k.Add(dst, 8)
	})
}

func findRanges(k *asm.Function) {
	const unroll = 4
	src, dst := k.LoadStream("src", asm.Bits32), k.LoadParam("rowParams")
	k.Repeat(k.LoadParam("rowCount"), func() {
		minValue, maxValue := k.AllocZeros(unroll), k.AllocZeros(unroll)
		k.ForEach(k.LoadParam("depth"), unroll, []asm.Stream{src}, func(chunk asm.Chunk) {
			x := chunk.Load(src)
			k.Op(asm.MinF32, minValue[:len(x)], x, minValue)
			k.Op(asm.MaxF32, maxValue[:len(x)], x, maxValue)
		})
		for i, extremes := range []asm.Vecs{minValue, maxValue} {
			combine := []asm.Instruction{asm.MinF32, asm.MaxF32}[i]
			k.Op(combine, extremes[:2], extremes[:2], extremes[2:])
			k.Op(combine, extremes[:1], extremes[:1], extremes[1:])
			k.Reduce(combine, extremes[:1])
			k.StoreBytes(asm.At(dst, 4*i), extremes[0], 4)
		}
		k.Add(dst, "$(4*const_RowParamCount)")
	})
}

func emitQuantize(k *asm.Function, element asm.Element, rounding string) {
	segment, src, params := k.LoadParam("dst"), k.LoadStream("src", asm.Bits32), k.LoadParam("rowParams")
	width, dstStride, paramsStride := k.LoadParam("width"), k.LoadParam("dstStride"), k.LoadParam("paramsStride")
	k.Repeat(k.LoadParam("segmentCount"), func() {
		dst := asm.NewStream(k.LoadReg(segment), element)
		inverseScale := k.Splat(asm.At(params, 8))
		zeroPoint := k.Splat(asm.At(params, 4))
		minValue, maxValue := k.Splat(asm.At(params, 12)), k.SplatBits(255)
		var floatOffset, offset asm.Vecs // the zero point of int8
		if rounding == "ZeroPointFirst" || rounding == "ZeroPointFused" {
			floatOffset, offset = k.SplatFloat(-128), k.AllocVecs(1)
			k.Op(asm.AddF32, floatOffset, floatOffset, zeroPoint)
			k.Op(asm.SubF32, floatOffset, floatOffset, minValue)
			k.Op(asm.FloatToIntZero, offset, floatOffset)
		}
		k.Op(asm.FloatToIntZero, append(zeroPoint, minValue...), append(zeroPoint, minValue...))
		k.Op(asm.AddI32, maxValue, maxValue, minValue)
		k.ForEach(k.LoadReg(width), 4, []asm.Stream{dst, src}, func(chunk asm.Chunk) {
			x := chunk.Load(src)
			if rounding == "ZeroPointFused" {
				vecmath.MulAddInPlace(k, x, inverseScale, floatOffset)
			} else {
				k.Op(asm.MulF32, x, x, inverseScale)
			}
			if rounding == "ZeroPointFirst" {
				k.Op(asm.AddF32, x, x, floatOffset)
			}
			if rounding == "TiesEven" {
				k.Op(asm.FloatToIntEven, x, x)
			} else {
				k.RoundToInt(x)
			}
			if offset != nil {
				k.Op(asm.SubI32, x, x, offset)
			}
			if element.Bytes == 1 {
				k.Op(asm.AddI32, x, x, zeroPoint) // the store saturates
			} else {
				k.Op(asm.MaxI32, x, x, minValue)
				k.Op(asm.MinI32, x, x, maxValue)
			}
			if element == asm.Bits32 {
				k.Op(asm.IntToFloat, x, x)
			}
			chunk.Store(dst, x)
		})
		k.Add(segment, dstStride)
		k.Add(params, paramsStride)
	})
}

// rescaleRows emits a loop for each rule and accumulator type, with and without weight sums.
func rescaleRows(k *asm.Function) {
	k.FlushSubnormals()
	r := k.LoadParam("r")
	minValue, maxValue := k.Splat(asm.Field(r, "Rescaler_Clamp")), k.Splat(asm.Field(r, "Rescaler_Clamp").Plus(4))
	done := k.NewLabel("done")
	for rule := range 3 {
		for _, hasFloatAccumulators := range []bool{false, true} {
			for _, hasWeightSums := range []bool{false, true} {
				k.Scope(func() {
					next := k.NewLabel("next")
					k.Scope(func() {
						flag := k.AllocReg()
						k.LoadUint8(flag, asm.Field(r, "Rescaler_Rule"))
						k.Branch(flag, asm.NotEqual, rule, next)
						k.LoadUint8(flag, asm.Field(r, "Rescaler_HasFloatAccumulators"))
						k.Branch(flag, mismatchCondition(hasFloatAccumulators), 0, next)
					})
					k.Branch(asm.Field(r, "Rescaler_WeightSums"), mismatchCondition(hasWeightSums), 0, next)
					emitRescaleLoop(k, r, rule, hasFloatAccumulators, hasWeightSums, minValue, maxValue)
					k.Jump(done)
					k.BindLabel(next)
				})
			}
		}
	}
	k.BindLabel(done)
}

// mismatchCondition returns the comparison with 0 that holds if a flag differs from expected.
func mismatchCondition(expected bool) asm.Condition {
	if expected {
		return asm.Equal
	}
	return asm.NotEqual
}

func emitRescaleLoop(k *asm.Function, r asm.Reg, rule int, hasFloatAccumulators, hasWeightSums bool, minValue, maxValue asm.Vecs) {
	dst, accumulators, addend := k.LoadStream("dst", asm.Bits32), k.LoadStream("accumulators", asm.Bits32), k.LoadStream("addend", asm.Bits32)
	params := k.LoadParam("rowParams")
	scales := asm.NewStream(k.LoadReg(asm.Field(r, "Rescaler_Scales")), asm.Bits32)
	weightSums := asm.NewStream(k.LoadReg(asm.Field(r, "Rescaler_WeightSums")), asm.Bits32)
	width, rowBytes := k.LoadParam("width"), k.LoadParam("width")
	paddingBytes := k.LoadReg(asm.Field(r, "Rescaler_RowPadding"))
	addendStride, paramsStride := k.LoadParam("addendStride"), k.LoadParam("paramsStride")
	k.ShiftLeft(rowBytes, 2)
	k.ShiftLeft(paddingBytes, 2)
	k.Repeat(k.LoadParam("rowCount"), func() {
		scale, zeroPoint := k.Splat(asm.At(params, 0)), k.Splat(asm.At(params, 4))
		streams := []asm.Stream{dst, accumulators, addend, scales}
		multiply, subtract := asm.MulF32, asm.SubF32
		if hasWeightSums {
			streams = append(streams, weightSums)
		}
		if !hasFloatAccumulators {
			multiply, subtract = asm.MulI32, asm.SubI32
			k.Op(asm.FloatToIntZero, zeroPoint, zeroPoint)
		}
		k.ForEachUnmasked(k.LoadReg(width), k.RegisterCount/8, streams, func(chunk asm.Chunk) {
			x := chunk.Load(accumulators)
			if hasWeightSums {
				correction := chunk.Load(weightSums)
				k.Op(multiply, correction, correction, zeroPoint)
				k.Op(subtract, x, x, correction)
			}
			if !hasFloatAccumulators {
				k.Op(asm.IntToFloat, x, x)
			}
			weightScale, y := chunk.Load(scales), chunk.Load(addend)
			rescale(k, rule, y, x, scale, weightScale)
			vecmath.Clamp(k, y, minValue, maxValue)
			chunk.Store(dst, y)
		})
		for _, s := range streams[2:] {
			k.Sub(s.Pointer, rowBytes)
		}
		k.Add(accumulators.Pointer, paddingBytes)
		k.Add(dst.Pointer, asm.Field(r, "Rescaler_DstPaddingBytes"))
		k.Add(addend.Pointer, addendStride)
		k.Add(params, paramsStride)
	})
}

// rescale adds the scaled accumulators x to y, in the order of operations of a pal.RescaleRule.
func rescale(k *asm.Function, rule int, y, x, inputScale, weightScale asm.Vecs) {
	const byProduct, weightFirst = 0, 1
	switch rule {
	case byProduct:
		k.Op(asm.MulF32, weightScale, weightScale, inputScale)
		k.Op(asm.MulF32, x, x, weightScale)
	case weightFirst:
		k.Op(asm.MulF32, x, x, weightScale)
		k.Op(asm.MulF32, x, x, inputScale)
	default:
		k.Op(asm.MulF32, x, x, inputScale)
		k.Op(asm.MulAddF32, y, x, weightScale)
		return
	}
	k.Op(asm.AddF32, y, y, x)
}
