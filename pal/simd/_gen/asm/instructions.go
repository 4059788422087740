package asm

import "strings"

// Instruction is a vector operation that is one instruction on each architecture that has it.
type Instruction struct {
	// x86 is the mnemonic in Go's assembler, possibly followed by an immediate operand.
	x86 string
	// encoding is the ARM64 machine code with zeros in the register fields. syntax is the same in GNU syntax, with D, N and M
	// for the registers; a test assembles it and compares the two.
	encoding uint32
	syntax   string
	// pseudo names an operation that is no instruction.
	pseudo string
}

// ShiftInstruction is a shift by an immediate. Its encoding includes the marker bit of the lane width.
type ShiftInstruction struct {
	Instruction
	// rightShiftBits is the lane width of a right shift, which ARM64 encodes as the width minus the amount, and otherwise 0.
	rightShiftBits int
}

func newInstruction(x86 string, encoding uint32, syntax string) Instruction {
	return Instruction{x86: x86, encoding: encoding, syntax: syntax}
}

// laneBytes returns the width of a comparison's lanes.
func (in Instruction) laneBytes() int {
	switch {
	case strings.Contains(in.syntax, ".2d"):
		return 8
	case strings.Contains(in.syntax, ".8h"):
		return 2
	case strings.Contains(in.syntax, ".16b"):
		return 1
	}
	return 4
}

// InPlace returns the form of MulAddF32 or MulAddF64 that multiplies the destination by the first source and adds the second.
// It requires InPlaceMultiplyAdd.
func (in Instruction) InPlace() Instruction {
	return Instruction{x86: strings.Replace(in.x86, "231", "213", 1)}
}

// Bitwise operations.
var (
	And = newInstruction("VPAND", 0x4e201c00, "and D.16b, N.16b, M.16b")
	Or  = newInstruction("VPOR", 0x4ea01c00, "orr D.16b, N.16b, M.16b")
	Xor = newInstruction("VPXOR", 0x6e201c00, "eor D.16b, N.16b, M.16b")
)

// Integer arithmetic. The suffix is the lane type.
var (
	AddI8 = newInstruction("VPADDB", 0x4e208400, "add D.16b, N.16b, M.16b")
	SubI8 = newInstruction("VPSUBB", 0x6e208400, "sub D.16b, N.16b, M.16b")
	MinI8 = newInstruction("VPMINSB", 0x4e206c00, "smin D.16b, N.16b, M.16b")
	MaxI8 = newInstruction("VPMAXSB", 0x4e206400, "smax D.16b, N.16b, M.16b")
	MinU8 = newInstruction("VPMINUB", 0x6e206c00, "umin D.16b, N.16b, M.16b")
	MaxU8 = newInstruction("VPMAXUB", 0x6e206400, "umax D.16b, N.16b, M.16b")

	AddI16    = newInstruction("VPADDW", 0x4e608400, "add D.8h, N.8h, M.8h")
	SubI16    = newInstruction("VPSUBW", 0x6e608400, "sub D.8h, N.8h, M.8h")
	MulI16    = newInstruction("VPMULLW", 0x4e609c00, "mul D.8h, N.8h, M.8h")
	AddSatI16 = newInstruction("VPADDSW", 0x4e600c00, "sqadd D.8h, N.8h, M.8h")
	SubSatI16 = newInstruction("VPSUBSW", 0x4e602c00, "sqsub D.8h, N.8h, M.8h")
	MinI16    = newInstruction("VPMINSW", 0x4e606c00, "smin D.8h, N.8h, M.8h")
	MaxI16    = newInstruction("VPMAXSW", 0x4e606400, "smax D.8h, N.8h, M.8h")
	MinU16    = newInstruction("VPMINUW", 0x6e606c00, "umin D.8h, N.8h, M.8h")
	AbsI16    = newInstruction("VPABSW", 0x4e60b800, "abs D.8h, N.8h")
	// AverageU16 rounds up.
	AverageU16 = newInstruction("VPAVGW", 0x6e601400, "urhadd D.8h, N.8h, M.8h")
	// MulQ15 is the rounding doubling high product.
	MulQ15 = newInstruction("VPMULHRSW", 0x6e60b400, "sqrdmulh D.8h, N.8h, M.8h")

	AddI32 = newInstruction("VPADDD", 0x4ea08400, "add D.4s, N.4s, M.4s")
	SubI32 = newInstruction("VPSUBD", 0x6ea08400, "sub D.4s, N.4s, M.4s")
	MulI32 = newInstruction("VPMULLD", 0x4ea09c00, "mul D.4s, N.4s, M.4s")
	MinI32 = newInstruction("VPMINSD", 0x4ea06c00, "smin D.4s, N.4s, M.4s")
	MaxI32 = newInstruction("VPMAXSD", 0x4ea06400, "smax D.4s, N.4s, M.4s")
	MinU32 = newInstruction("VPMINUD", 0x6ea06c00, "umin D.4s, N.4s, M.4s")
	AbsI32 = newInstruction("VPABSD", 0x4ea0b800, "abs D.4s, N.4s")

	AddI64 = newInstruction("VPADDQ", 0x4ee08400, "add D.2d, N.2d, M.2d")
	SubI64 = newInstruction("VPSUBQ", 0x6ee08400, "sub D.2d, N.2d, M.2d")
)

// Floating-point arithmetic.
var (
	AddF32       = newInstruction("VADDPS", 0x4e20d400, "fadd D.4s, N.4s, M.4s")
	SubF32       = newInstruction("VSUBPS", 0x4ea0d400, "fsub D.4s, N.4s, M.4s")
	MulF32       = newInstruction("VMULPS", 0x6e20dc00, "fmul D.4s, N.4s, M.4s")
	DivF32       = newInstruction("VDIVPS", 0x6e20fc00, "fdiv D.4s, N.4s, M.4s")
	SqrtF32      = newInstruction("VSQRTPS", 0x6ea1f800, "fsqrt D.4s, N.4s")
	RoundEvenF32 = newInstruction("VROUNDPS $8,", 0x4e218800, "frintn D.4s, N.4s")
	FloorF32     = newInstruction("VROUNDPS $9,", 0x4e219800, "frintm D.4s, N.4s")
	CeilF32      = newInstruction("VROUNDPS $10,", 0x4ea18800, "frintp D.4s, N.4s")
	// MinF32 and MaxF32 return a NaN from the second source, and from the first only with NaNPropagation.
	MinF32 = newInstruction("VMINPS", 0x4ea0f400, "fmin D.4s, N.4s, M.4s")
	MaxF32 = newInstruction("VMAXPS", 0x4e20f400, "fmax D.4s, N.4s, M.4s")
	// MinNumberF32 and MaxNumberF32 ignore a NaN in the first source.
	MinNumberF32 = newInstruction("VMINPS", 0x4ea0c400, "fminnm D.4s, N.4s, M.4s")
	MaxNumberF32 = newInstruction("VMAXPS", 0x4e20c400, "fmaxnm D.4s, N.4s, M.4s")
	// MulAddF32 adds the product of its sources to its destination, with one rounding.
	MulAddF32 = newInstruction("VFMADD231PS", 0x4e20cc00, "fmla D.4s, N.4s, M.4s")

	AddF64    = newInstruction("VADDPD", 0x4e60d400, "fadd D.2d, N.2d, M.2d")
	SubF64    = newInstruction("VSUBPD", 0x4ee0d400, "fsub D.2d, N.2d, M.2d")
	MulF64    = newInstruction("VMULPD", 0x6e60dc00, "fmul D.2d, N.2d, M.2d")
	DivF64    = newInstruction("VDIVPD", 0x6e60fc00, "fdiv D.2d, N.2d, M.2d")
	FloorF64  = newInstruction("VROUNDPD $9,", 0x4e619800, "frintm D.2d, N.2d")
	MinF64    = newInstruction("VMINPD", 0x4ee0f400, "fmin D.2d, N.2d, M.2d")
	MaxF64    = newInstruction("VMAXPD", 0x4e60f400, "fmax D.2d, N.2d, M.2d")
	MulAddF64 = newInstruction("VFMADD231PD", 0x4e60cc00, "fmla D.2d, N.2d, M.2d")
)

// Conversions between int32 and float32. The result for NaN and values out of range depends on SaturatingConversion.
var (
	IntToFloat     = newInstruction("VCVTDQ2PS", 0x4e21d800, "scvtf D.4s, N.4s")
	FloatToIntEven = newInstruction("VCVTPS2DQ", 0x4e21a800, "fcvtns D.4s, N.4s")
	FloatToIntZero = newInstruction("VCVTTPS2DQ", 0x4ea1b800, "fcvtzs D.4s, N.4s")
)

// Comparisons, for Compare and ReplaceWhere. A comparison with a NaN is false.
var (
	EqualI8         = newInstruction("VPCMPEQB", 0x6e208c00, "cmeq D.16b, N.16b, M.16b")
	EqualI16        = newInstruction("VPCMPEQW", 0x6e608c00, "cmeq D.8h, N.8h, M.8h")
	GreaterI16      = newInstruction("VPCMPGTW", 0x4e603400, "cmgt D.8h, N.8h, M.8h")
	EqualI32        = newInstruction("VPCMPEQD", 0x6ea08c00, "cmeq D.4s, N.4s, M.4s")
	GreaterI32      = newInstruction("VPCMPGTD", 0x4ea03400, "cmgt D.4s, N.4s, M.4s")
	EqualI64        = newInstruction("VPCMPEQQ", 0x6ee08c00, "cmeq D.2d, N.2d, M.2d")
	GreaterI64      = newInstruction("VPCMPGTQ", 0x4ee03400, "cmgt D.2d, N.2d, M.2d")
	EqualF32        = newInstruction("VCMPPS $0x00,", 0x4e20e400, "fcmeq D.4s, N.4s, M.4s")
	GreaterF32      = newInstruction("VCMPPS $0x1e,", 0x6ea0e400, "fcmgt D.4s, N.4s, M.4s")
	GreaterEqualF32 = newInstruction("VCMPPS $0x1d,", 0x6e20e400, "fcmge D.4s, N.4s, M.4s")
	EqualF64        = newInstruction("VCMPPD $0x00,", 0x4e60e400, "fcmeq D.2d, N.2d, M.2d")
	GreaterF64      = newInstruction("VCMPPD $0x1e,", 0x6ee0e400, "fcmgt D.2d, N.2d, M.2d")
)

// Shuffles within each 128-bit block.
var (
	// The zips interleave the low or the high halves of their sources.
	ZipLow8   = newInstruction("VPUNPCKLBW", 0x4e003800, "zip1 D.16b, N.16b, M.16b")
	ZipHigh8  = newInstruction("VPUNPCKHBW", 0x4e007800, "zip2 D.16b, N.16b, M.16b")
	ZipLow16  = newInstruction("VPUNPCKLWD", 0x4e403800, "zip1 D.8h, N.8h, M.8h")
	ZipHigh16 = newInstruction("VPUNPCKHWD", 0x4e407800, "zip2 D.8h, N.8h, M.8h")
	ZipLow32  = newInstruction("VPUNPCKLDQ", 0x4e803800, "zip1 D.4s, N.4s, M.4s")
	ZipHigh32 = newInstruction("VPUNPCKHDQ", 0x4e807800, "zip2 D.4s, N.4s, M.4s")
	ZipLow64  = newInstruction("VPUNPCKLQDQ", 0x4ec03800, "zip1 D.2d, N.2d, M.2d")
	ZipHigh64 = newInstruction("VPUNPCKHQDQ", 0x4ec07800, "zip2 D.2d, N.2d, M.2d")
	// The unzips concatenate the even or the odd lanes of their sources.
	UnzipEven32 = newInstruction("VSHUFPS $0x88,", 0x4e801800, "uzp1 D.4s, N.4s, M.4s")
	UnzipOdd32  = newInstruction("VSHUFPS $0xdd,", 0x4e805800, "uzp2 D.4s, N.4s, M.4s")
	// SwapAdjacent32 exchanges the halves of each 64-bit lane.
	SwapAdjacent32 = newInstruction("VPSHUFD $0xb1,", 0x4ea00800, "rev64 D.4s, N.4s")
	// ShuffleBytes selects bytes of the first source by the indices in the second. Index 0x80 gives zero.
	ShuffleBytes = newInstruction("VPSHUFB", 0x4e000000, "tbl D.16b, { N.16b }, M.16b")
)

// Shifts by a count in each lane. The counts of a right shift must go through EncodeRightShift.
var (
	ShiftLeftVariable32 = newInstruction("VPSLLVD", 0x6ea04400, "ushl D.4s, N.4s, M.4s")
	ShiftVariableI32    = newInstruction("VPSRAVD", 0x4ea04400, "sshl D.4s, N.4s, M.4s")
	ShiftVariableU32    = newInstruction("VPSRLVD", 0x6ea04400, "ushl D.4s, N.4s, M.4s")
)

// Shifts by an immediate, for Shift.
var (
	ShiftLeftI16  = ShiftInstruction{newInstruction("VPSLLW", 0x4f105400, "shl D.8h, N.8h"), 0}
	ShiftRightI16 = ShiftInstruction{newInstruction("VPSRAW", 0x4f100400, "sshr D.8h, N.8h"), 16}
	ShiftLeftI32  = ShiftInstruction{newInstruction("VPSLLD", 0x4f205400, "shl D.4s, N.4s"), 0}
	ShiftRightI32 = ShiftInstruction{newInstruction("VPSRAD", 0x4f200400, "sshr D.4s, N.4s"), 32}
	ShiftRightU32 = ShiftInstruction{newInstruction("VPSRLD", 0x6f200400, "ushr D.4s, N.4s"), 32}
	ShiftLeftI64  = ShiftInstruction{newInstruction("VPSLLQ", 0x4f405400, "shl D.2d, N.2d"), 0}
	ShiftRightU64 = ShiftInstruction{newInstruction("VPSRLQ", 0x6f400400, "ushr D.2d, N.2d"), 64}
)

// Instructions that require a feature.
var (
	// Permute32 selects lanes from anywhere in the second source by the indices in the first. Every x86 target has it.
	Permute32 = Instruction{x86: "VPERMD"}
	// PermuteBytes is Permute32 for bytes. It requires BytePermute.
	PermuteBytes = Instruction{x86: "VPERMB"}
	// PermuteBytes2 selects bytes from the destination and the second source by the indices in the first. It requires BytePermute.
	PermuteBytes2 = Instruction{x86: "VPERMT2B"}

	// ScaleF32 multiplies the first source by 2 to the power of the second. It requires ExponentOps.
	ScaleF32 = Instruction{x86: "VSCALEFPS"}
	// ExponentF32 returns floor(log2(|x|)) as a float. It requires ExponentOps.
	ExponentF32 = Instruction{x86: "VGETEXPPS"}
	// MantissaF32 scales by a power of two into [0.75, 1.5), and gives NaN for a negative value. It requires ExponentOps.
	MantissaF32 = Instruction{x86: "VGETMANTPS $15,"}

	// RsqrtEstimateF32 estimates the reciprocal square root to RsqrtEstimateBits, which must be at least 12.
	RsqrtEstimateF32 = Instruction{x86: "VRSQRTPS"}
	// NegMulAddInPlaceF32 sets the destination to the second source minus its product with the first. It requires
	// InPlaceMultiplyAdd.
	NegMulAddInPlaceF32 = Instruction{x86: "VFNMADD213PS"}
)
