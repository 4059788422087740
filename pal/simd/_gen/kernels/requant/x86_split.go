package requant

import (
	"slices"

	"github.com/tflrun/tflrun/pal/simd/gen/asm"
)

// The planes of a block under the split rules, which pal/simd/gemm/epilogue_split.go explains.
const (
	planeHigh = planeFactor + iota
	planeLow
	planeRoundingOffset
	planeSignMask
	// The mantissa rule, which epilogue_mantissa.go explains, has this plane instead of the sign mask.
	planeOutputOffset = planeSignMask
)

// withRoundDown names an instruction that rounds toward minus infinity. Without EmbeddedRounding, the kernel must have set MXCSR so.
func withRoundDown(k *asm.Function, name string) string {
	if k.Has(asm.EmbeddedRounding) {
		return name + ".RD_SAE"
	}
	return name
}

// scaleSplit sets x to twice the requantized accumulators, rounded toward negative infinity.
func scaleSplit(k *asm.Function, block asm.Reg, x asm.Vecs, roundsTiesAway bool) {
	constants, scaled := k.Load(PlaneAddress(k, block, planeHigh), 3), k.AllocVec()
	high, low, roundingOffset := constants[0], constants[1], constants[2]
	var sign any
	if roundsTiesAway {
		sign = k.LoadIfFree(PlaneAddress(k, block, planeSignMask))[0]
	}
	k.Op(asm.IntToFloat, x, x)
	for _, acc := range x {
		if roundsTiesAway && !k.Has(asm.TernaryLogic) {
			k.EmitX86("VPAND", scaled, acc, sign)
			k.EmitX86("VPXOR", scaled, scaled, roundingOffset)
		} else {
			k.Copy(asm.Vecs{scaled}, asm.Vecs{roundingOffset})
			if roundsTiesAway {
				k.EmitX86("VPTERNLOGD", scaled, acc, sign, 0x78) // scaled ^= sum & sign
			}
		}
		k.EmitX86(withRoundDown(k, "VFMADD231PS"), scaled, acc, low)
		k.EmitX86(withRoundDown(k, "VFMADD213PS"), acc, high, scaled)
	}
	for _, acc := range x {
		k.EmitX86(withRoundDown(k, "VCVTPS2DQ"), acc, acc)
	}
}

// HalveRoundingUp completes scaleSplit on 16-bit lanes.
func HalveRoundingUp(k *asm.Function, x asm.Vecs) {
	k.Op(asm.MulQ15, x, x, k.SplatBits(0x40004000))
}

// scaleMantissa leaves the requantized accumulators, including the zero point, in the low 16 bits of each lane.
func scaleMantissa(k *asm.Function, block asm.Reg, x asm.Vecs) {
	constants, scaled := k.Load(PlaneAddress(k, block, planeHigh), 3), k.AllocVec()
	high, low, roundingOffset, offset := constants[0], constants[1], constants[2], k.Load(PlaneAddress(k, block, planeOutputOffset), 1)[0]
	for _, acc := range x {
		k.Copy(asm.Vecs{scaled}, asm.Vecs{roundingOffset})
		k.EmitX86("VFMADD231PS.RD_SAE", scaled, acc, low)
		k.EmitX86("VFMADD213PS.RD_SAE", acc, high, scaled)
	}
	for _, acc := range x {
		k.EmitX86("VADDPS.RD_SAE", acc, acc, offset)
	}
}

// PackTruncating narrows int32 lanes to int16 in the same order as asm.Function.Pack, but without saturation.
func PackTruncating(k *asm.Function, groups []asm.Vecs) {
	var wordIndices []uint32
	for lane := range k.LaneCount() {
		first := uint32(lane/4*8 + lane%2*4 + lane/2%2*2*k.LaneCount())
		wordIndices = append(wordIndices, first|(first+2)<<16)
	}
	indices := k.Load(k.Data(wordIndices...), 1)[0]
	for _, group := range groups {
		for pair := range slices.Chunk(group, 2) {
			k.EmitX86("VPERMT2W", pair[0], indices, pair.At(1))
		}
	}
}
