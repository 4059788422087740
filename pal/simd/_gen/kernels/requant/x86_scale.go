package requant

import "github.com/tflrun/tflrun/pal/simd/gen/asm"

var x86Backend = backend{
	shiftLeft:       shiftLeftX86,
	scaleFixed:      scaleFixedX86,
	prepareRowScale: prepareRowScaleX86,
	mulQ31Floor:     func(k *asm.Function, x, factor, temp asm.Vecs) { mulQ31UniformX86(k, x, factor, temp, false) },
	splatPlane:      (*asm.Function).Splat64Into,
}

// shiftLeftX86 clamps first, so that the shift cannot overflow.
func shiftLeftX86(k *asm.Function, block asm.Reg, x, amount asm.Vecs) {
	k.Op(asm.MinI32, x, x, k.Load(PlaneAddress(k, block, planeUpperLimit), 1))
	k.Op(asm.MaxI32, x, x, k.Load(PlaneAddress(k, block, planeLowerLimit), 1))
	k.Op(asm.ShiftLeftVariable32, x, x, amount)
}

// scaleFixedX86 multiplies the even and the odd lanes separately into 64 bits.
func scaleFixedX86(k *asm.Function, block asm.Reg, x asm.Vecs, roundsTiesAway bool) {
	// Both roundings merge into one constant that is added to the 64-bit product, minus 2^31 for a negative accumulator.
	odd := k.AllocVec()
	var sign asm.Vec
	if roundsTiesAway {
		sign = k.AllocVec()
	}
	// The odd lanes' factors are read one lane further on.
	constants := k.LoadIfFree(PlaneAddress(k, block, planeFactor), PlaneAddress(k, block, planeFactor).Plus(4),
		PlaneAddress(k, block, planeRoundEven), PlaneAddress(k, block, planeRoundOdd), PlaneAddress(k, block, planeShift))
	if roundsTiesAway {
		constants = append(constants, k.LoadIfFree(PlaneAddress(k, block, planeSignEven), PlaneAddress(k, block, planeSignOdd))...)
	}
	for _, even := range x {
		k.EmitX86("VPSHUFD", odd, even, 0xf5)
		for half, v := range (asm.Vecs{even, odd}) {
			if roundsTiesAway {
				k.EmitX86("VPAND", sign, v, constants[5+half])
			}
			k.EmitX86("VPMULDQ", v, v, constants[half])
			k.EmitX86("VPADDQ", v, v, constants[2+half])
			if roundsTiesAway {
				k.EmitX86("VPSUBQ", v, v, sign)
			}
		}
		if k.Has(asm.LaneMasks) {
			k.EmitX86("VPSHUFD", odd, asm.EvenLaneMask, even, 0xf5)
		} else {
			k.EmitX86("VPSHUFD", even, even, 0xf5)
			k.EmitX86("VPBLENDD", odd, odd, even, 0x55)
		}
		k.EmitX86("VPSRAVD", even, odd, constants[4])
	}
}

func prepareRowScaleX86(k *asm.Function, multiplier, shift, one asm.Vecs) func(x, temp asm.Vecs) {
	roundingOffset := k.AllocZeros(1)
	k.Op(asm.ShiftLeftVariable32, roundingOffset, one, shift)
	k.Shift(asm.ShiftRightU32, roundingOffset, roundingOffset, 1)
	return func(x, temp asm.Vecs) {
		mulQ31UniformX86(k, x, multiplier, temp, true)
		shiftAwayX86(k, x, shift, roundingOffset, temp)
	}
}

// mulQ31UniformX86 is the Q31 product of x and a factor that is the same in every lane, rounded to nearest or down.
func mulQ31UniformX86(k *asm.Function, x, factor, odd asm.Vecs, toNearest bool) {
	for i, even := range x {
		k.EmitX86("VPSHUFD", odd[i], even, 0xf5)
		for _, v := range (asm.Vecs{even, odd[i]}) {
			k.EmitX86("VPMULDQ", v, v, factor[0])
			if toNearest {
				k.EmitX86("VPADDQ", v, v, k.DataU64(1<<30))
			}
		}
		k.EmitX86("VPSRLQ", even, even, 31)
		k.EmitX86("VPADDQ", odd[i], odd[i], odd[i])
		if k.Has(asm.TernaryLogic) {
			k.EmitX86("VPTERNLOGD", even, odd[i], k.DataU64(1<<32-1), 0xe4)
		} else {
			k.EmitX86("VPBLENDD", even, even, odd[i], 0xaa)
		}
	}
}

// shiftAwayX86 is pal.ShiftRightAway, done on the magnitude.
func shiftAwayX86(k *asm.Function, x, amount, half, sign asm.Vecs) {
	k.Shift(asm.ShiftRightI32, sign, x, 31)
	k.Op(asm.AbsI32, x, x)
	k.Op(asm.AddI32, x, x, half)
	k.Op(asm.ShiftVariableU32, x, x, amount)
	k.NegateWhere(sign, x)
}
