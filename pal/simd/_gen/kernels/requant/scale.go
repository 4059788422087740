package requant

import (
	"slices"

	"github.com/tflrun/tflrun/pal/simd/gen/asm"
)

// The planes of a block of requantization constants, in the order that pal/simd/requant defines.
const (
	PlaneBias = iota
	planeFactor
	planeShift
	planeRoundEven
	planeRoundOdd
	planeSignEven
	planeSignOdd
	planeLeftShift
	planeUpperLimit
	planeLowerLimit
	planePreRoundOffset
	planePreRoundMask
)

func PlaneAddress(k *asm.Function, block asm.Reg, plane int) asm.Mem {
	return asm.At(block, plane*k.VectorBytes)
}

// Scale multiplies x by the requant.VectorMultiplier at m. The result equals that of its pal.Scaler up to a magnitude of 2^28.
func Scale(k *asm.Function, m asm.Mem, x asm.Vecs) {
	k.Scope(func() {
		ScaleColumns(k, m.Field("requant_VectorMultiplier_mode"), k.LoadReg(m.Field("requant_VectorMultiplier_block")), 0, []asm.Vecs{x}, false)
	})
}

// ScaleFixedPoint is a shorter Scale for pal.RoundTwice and pal.RoundOnce.
func ScaleFixedPoint(k *asm.Function, m asm.Mem, x asm.Vecs) {
	k.Scope(func() {
		mode, block := m.Field("requant_VectorMultiplier_mode"), k.LoadReg(m.Field("requant_VectorMultiplier_block"))
		k.If(mode.Field("requant_Mode_ShiftsLeft"), asm.NotEqual, 0, func() { ShiftLeft(k, block, x) })
		cases := []asm.SwitchCase{asm.Case("requant_ScaleAway", func() { ScaleFixed(k, block, x, true) })}
		if k.Has(asm.Q31Multiply) {
			cases = append(cases, asm.Case("requant_ScaleOnce", func() { scaleOnceARM64(k, block, x) }))
		}
		k.Switch(mode.Field("requant_Mode_Rule"), cases...)
	})
}

// LimitScaled clamps the result of Scale to ±2^28, so that adding to it cannot overflow.
func LimitScaled(k *asm.Function, x asm.Vecs) {
	k.OpU32(asm.MinI32, x, x, 1<<28)
	k.OpU32(asm.MaxI32, x, x, 1<<32-1<<28)
}

// ScaleColumns requantizes each column of accumulators with its block of constants, under the requant.Mode at mode. The
// blocks start at first, and are blockBytes apart.
func ScaleColumns(k *asm.Function, mode asm.Mem, first asm.Reg, blockBytes any, columns []asm.Vecs, allowsSplitRules bool) {
	forEachColumn := func(rule func(k *asm.Function, block asm.Reg, x asm.Vecs)) func() {
		return func() {
			block := first
			if len(columns) > 1 {
				block = k.LoadReg(first)
			}
			k.Schedule(func() {
				for i, x := range columns {
					if i > 0 {
						k.Add(block, blockBytes)
					}
					k.Scope(func() { rule(k, block, x) })
				}
			})
		}
	}
	k.IfUnlikely(mode.Field("requant_Mode_ShiftsLeft"), asm.NotEqual, 0, func() {
		k.If(mode.Field("requant_Mode_PreRounds"), asm.NotEqual, 0, forEachColumn(preRound))
		forEachColumn(ShiftLeft)()
	})
	cases := []asm.SwitchCase{
		asm.Case("requant_ScaleAway", forEachColumn(func(k *asm.Function, block asm.Reg, x asm.Vecs) { ScaleFixed(k, block, x, true) })),
		asm.Case("requant_ScaleUp", forEachColumn(func(k *asm.Function, block asm.Reg, x asm.Vecs) { ScaleFixed(k, block, x, false) })),
		asm.Case("requant_ScaleFloat32", forEachColumn(ScaleFloat32)),
		asm.Case("requant_ScaleFloat64", forEachColumn(scaleFloat64)),
	}
	if allowsSplitRules {
		cases = append([]asm.SwitchCase{
			asm.Case("requant_ScaleSplitUp", forEachColumn(func(k *asm.Function, block asm.Reg, x asm.Vecs) { scaleSplit(k, block, x, false) })),
			asm.Case("requant_ScaleSplitAway", forEachColumn(func(k *asm.Function, block asm.Reg, x asm.Vecs) { scaleSplit(k, block, x, true) })),
		}, cases...)
	}
	if allowsSplitRules && HasMantissaRule(k.Target) {
		cases = slices.Insert(cases, 0, asm.Case("requant_ScaleMantissa", forEachColumn(scaleMantissa)))
	}
	if k.Has(asm.Q31Multiply) {
		cases = append(cases, asm.Case("requant_ScaleOnce", forEachColumn(scaleOnceARM64)))
	}
	k.Switch(mode.Field("requant_Mode_Rule"), append(cases, asm.Case("requant_ScaleNone", func() {}))...)
}

// preRound rounds x to a multiple of a power of two, ties up. That is the first step of pal.RoundPreShift.
func preRound(k *asm.Function, block asm.Reg, x asm.Vecs) {
	apply := func(instruction asm.Instruction, plane int) {
		k.Scope(func() { k.Op(instruction, x, x, k.Load(PlaneAddress(k, block, plane), 1)) })
	}
	apply(asm.MinI32, planeUpperLimit)
	apply(asm.AddI32, planePreRoundOffset)
	apply(asm.And, planePreRoundMask)
}

func ShiftLeft(k *asm.Function, block asm.Reg, x asm.Vecs) {
	backends[k.Arch].shiftLeft(k, block, x, k.Load(PlaneAddress(k, block, planeLeftShift), 1))
}

func ScaleFloat32(k *asm.Function, block asm.Reg, x asm.Vecs) {
	k.Op(asm.IntToFloat, x, x)
	k.Op(asm.MulF32, x, x, k.Load(PlaneAddress(k, block, planeFactor), 1))
	if !k.Has(asm.SaturatingConversion) {
		k.Op(asm.MinF32, x, x, k.SplatFloat(1<<30)) // overflow would convert to the most negative integer
	}
	k.Op(asm.FloatToIntEven, x, x)
}

// scaleFloat64 finds the factors of the low and high half of the lanes in the two rounding planes.
func scaleFloat64(k *asm.Function, block asm.Reg, x asm.Vecs) {
	for _, low := range x {
		k.Scope(func() {
			float64s := k.ConvertI32ToF64(low)
			for i := range float64s {
				k.Scope(func() {
					k.Op(asm.MulF64, float64s[i:i+1], float64s[i:], k.Load(PlaneAddress(k, block, planeRoundEven+i), 1))
				})
			}
			k.RoundF64ToI32(float64s)
		})
	}
}

// ScaleFixed does both roundings of a fixed-point multiplication. The second rounds ties up, or away from zero.
func ScaleFixed(k *asm.Function, block asm.Reg, x asm.Vecs, roundsTiesAway bool) {
	backends[k.Arch].scaleFixed(k, block, x, roundsTiesAway)
}

// SplatBlock expands twoLaneBlock to a block of full vectors on the stack, and returns its address.
func SplatBlock(k *asm.Function, twoLaneBlock asm.Reg) asm.Reg {
	block := k.AllocReg()
	k.LoadAddress(block, k.AllocStack((planeLowerLimit+1)*k.VectorBytes))
	k.Scope(func() {
		v := k.AllocVec()
		for plane := planeFactor; plane <= planeLowerLimit; plane++ {
			backends[k.Arch].splatPlane(k, v, asm.At(twoLaneBlock, 8*plane))
			k.StoreBytes(PlaneAddress(k, block, plane), v, k.VectorBytes)
		}
	})
	return block
}
