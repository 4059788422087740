package requant

import (
	"slices"

	"github.com/tflrun/tflrun/pal/simd/gen/asm"
)

var arm64Backend = backend{
	shiftLeft:       func(k *asm.Function, _ asm.Reg, x, amount asm.Vecs) { k.Op(sqshl, x, x, amount) },
	scaleFixed:      scaleFixedARM64,
	prepareRowScale: prepareRowScaleARM64,
	mulQ31Floor:     func(k *asm.Function, x, factor, _ asm.Vecs) { k.Op(sqdmulh, x, x, factor) },
	splatPlane:      (*asm.Function).SplatInto,
}

var (
	sqshl    = asm.ARM64Instruction(0x4ea04c00, "sqshl D.4s, N.4s, M.4s")
	srshl    = asm.ARM64Instruction(0x4ea05400, "srshl D.4s, N.4s, M.4s")
	sqdmulh  = asm.ARM64Instruction(0x4ea0b400, "sqdmulh D.4s, N.4s, M.4s")
	ssra     = asm.ARM64Shift(0x4f201400, "ssra D.4s, N.4s", 32)
	uzp2     = asm.ARM64Instruction(0x4e405800, "uzp2 D.8h, N.8h, M.8h")
	trn2     = asm.ARM64Instruction(0x4e406800, "trn2 D.8h, N.8h, M.8h")
	sqrshrun = [2]asm.ShiftInstruction{
		asm.ARM64Shift(0x2f088c00, "sqrshrun D.8b, N.8h", 8),
		asm.ARM64Shift(0x6f088c00, "sqrshrun2 D.16b, N.8h", 8),
	}
	sqrshrn = [2]asm.ShiftInstruction{
		asm.ARM64Shift(0x0f089c00, "sqrshrn D.8b, N.8h", 8),
		asm.ARM64Shift(0x4f089c00, "sqrshrn2 D.16b, N.8h", 8),
	}
)

// ShiftLeftARM64 shifts int32 lanes left with saturation, or right where amount is negative.
func ShiftLeftARM64(k *asm.Function, x, amount asm.Vecs) { k.Op(sqshl, x, x, amount) }

func prepareRowScaleARM64(k *asm.Function, multiplier, shift, _ asm.Vecs) func(x, temp asm.Vecs) {
	k.EncodeRightShift(shift, nil)
	return func(x, temp asm.Vecs) { roundTwiceARM64(k, x, multiplier, shift, temp, true) }
}

func scaleFixedARM64(k *asm.Function, block asm.Reg, x asm.Vecs, roundsTiesAway bool) {
	factor, shift := k.Load(PlaneAddress(k, block, planeFactor), 1), k.Load(PlaneAddress(k, block, planeShift), 1)
	roundTwiceARM64(k, x, factor, shift, factor, roundsTiesAway)
}

// roundTwiceARM64 is ScaleFixed with its constants in registers. It clobbers temp, which may be the factor.
func roundTwiceARM64(k *asm.Function, x, factor, shift, temp asm.Vecs, roundsTiesAway bool) {
	k.MulQ31(x, x, factor)
	if roundsTiesAway {
		// A right shift is encoded as a negative amount. In those lanes, 1 is subtracted from negative values so that their
		// ties round down.
		signs := append(temp, k.AllocVecs(min(k.FreeVecCount(), len(x)-len(temp)))...)
		for group := range slices.Chunk(x, len(signs)) {
			k.Op(asm.And, signs[:len(group)], group, shift)
			k.Shift(ssra, group, signs, 31)
		}
	}
	k.Op(srshl, x, x, shift)
}

// scaleOnceARM64 rounds only in the shift. On x86 that is ScaleFixed with other constants.
func scaleOnceARM64(k *asm.Function, block asm.Reg, x asm.Vecs) {
	k.Op(sqdmulh, x, x, k.Load(PlaneAddress(k, block, planeFactor), 1))
	k.Op(srshl, x, x, k.Load(PlaneAddress(k, block, planeShift), 1))
}

// The high-half rules, which epilogue_high_half.go in package gemm explains, have these three steps.

// ScaleIntoHighHalves multiplies each column by the constants of its block. The blocks start at first.
func ScaleIntoHighHalves(k *asm.Function, first asm.Reg, columns []asm.Vecs, roundsTiesAway bool) {
	const planeCount = planeShift + 1
	for i, x := range columns {
		constants := k.AllocVecs(2)
		k.LoadPairARM64(constants, PlaneAddress(k, first, i*planeCount+planeFactor))
		k.MulQ31(x, x, constants[:1])
		if roundsTiesAway {
			k.Shift(ssra, x, x, 31)
		}
		k.Op(sqshl, x, x, constants[1:])
		k.FreeVecs(constants...)
	}
}

// PackHighHalves is asm.Function.Pack for the high halves of 32-bit lanes. If interleaves is set, it alternates the lanes of
// the first and the second half of x.
func PackHighHalves(k *asm.Function, x asm.Vecs, interleaves bool) (packed asm.Vecs) {
	if interleaves {
		packed = x[:len(x)/2]
		k.Op(trn2, packed, packed, x[len(x)/2:])
		return packed
	}
	for pair := range slices.Chunk(x, 2) {
		k.Op1(uzp2, pair[0], pair[0], pair.At(1))
		packed = append(packed, pair[0])
	}
	return packed
}

// RoundHighHalves narrows one or two vectors of high halves to bytes in the first.
func RoundHighHalves(k *asm.Function, int16Vectors asm.Vecs, isSigned bool) {
	const fractionBits = 7
	narrow := sqrshrun
	if isSigned {
		narrow = sqrshrn
	}
	for i := range int16Vectors {
		k.Shift(narrow[i], int16Vectors[:1], int16Vectors[i:], fractionBits)
	}
}
