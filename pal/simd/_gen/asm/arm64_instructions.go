package asm

// ARM64Instruction returns an instruction that only ARM64 has. encoding has zeros in its register fields, and syntax is in
// GNU syntax with D, N and M for the registers.
func ARM64Instruction(encoding uint32, syntax string) Instruction {
	return Instruction{encoding: encoding, syntax: syntax}
}

// ARM64Shift is ARM64Instruction for a shift by an immediate. rightShiftBits is the lane width of a right shift, and 0 for
// a left shift.
func ARM64Shift(encoding uint32, syntax string, rightShiftBits int) ShiftInstruction {
	return ShiftInstruction{ARM64Instruction(encoding, syntax), rightShiftBits}
}

// Instructions that only ARM64 has, named by mnemonic and the width of the source lanes.
var (
	SDOT     = ARM64Instruction(0x4e809400, "sdot D.4s, N.16b, M.16b")
	SMMLA    = ARM64Instruction(0x4e80a400, "smmla D.4s, N.16b, M.16b")
	SADALP16 = ARM64Instruction(0x4e606800, "sadalp D.4s, N.8h")
	SXTL8    = ARM64Instruction(0x0f08a400, "sxtl D.8h, N.8b")

	bsl        = ARM64Instruction(0x6e601c00, "bsl D.16b, N.16b, M.16b")
	trn1       = ARM64Instruction(0x4e802800, "trn1 D.4s, N.4s, M.4s")
	neg32      = ARM64Instruction(0x6ea0b800, "neg D.4s, N.4s")
	saddlp8    = ARM64Instruction(0x4e202800, "saddlp D.8h, N.16b")
	uaddlp8    = ARM64Instruction(0x6e202800, "uaddlp D.8h, N.16b")
	saddlp16   = ARM64Instruction(0x4e602800, "saddlp D.4s, N.8h")
	sqrdmulh32 = ARM64Instruction(0x6ea0b400, "sqrdmulh D.4s, N.4s, M.4s")
	umull32    = ARM64Instruction(0x2ea0c000, "umull D.2d, N.2s, M.2s")

	sxtl32   = ARM64Instruction(0x0f20a400, "sxtl D.2d, N.2s")
	uxtl8    = ARM64Instruction(0x2f08a400, "uxtl D.8h, N.8b")
	uxtl16   = ARM64Instruction(0x2f10a400, "uxtl D.4s, N.4h")
	uxtl32   = ARM64Instruction(0x2f20a400, "uxtl D.2d, N.2s")
	xtn16    = ARM64Instruction(0x0e212800, "xtn D.8b, N.8h")
	xtn32    = ARM64Instruction(0x0e612800, "xtn D.4h, N.4s")
	xtn64    = ARM64Instruction(0x0ea12800, "xtn D.2s, N.2d")
	fcvtl16  = ARM64Instruction(0x0e217800, "fcvtl D.4s, N.4h")
	fcvtl32  = ARM64Instruction(0x0e617800, "fcvtl D.2d, N.2s")
	fcvtn32  = ARM64Instruction(0x0e216800, "fcvtn D.4h, N.4s")
	fcvtn64  = ARM64Instruction(0x0e616800, "fcvtn D.2s, N.2d")
	fcvtas32 = ARM64Instruction(0x4e21c800, "fcvtas D.4s, N.4s")
	fcvtas64 = ARM64Instruction(0x4e61c800, "fcvtas D.2d, N.2d")
	fcvtzs64 = ARM64Instruction(0x4ee1b800, "fcvtzs D.2d, N.2d")
	scvtf64  = ARM64Instruction(0x4e61d800, "scvtf D.2d, N.2d")
)

// Widening multiplications read half of each source, so they come in pairs: low half, then high half.
var (
	SMULL8  = [2]Instruction{ARM64Instruction(0x0e20c000, "smull D.8h, N.8b, M.8b"), ARM64Instruction(0x4e20c000, "smull2 D.8h, N.16b, M.16b")}
	SMLAL8  = [2]Instruction{ARM64Instruction(0x0e208000, "smlal D.8h, N.8b, M.8b"), ARM64Instruction(0x4e208000, "smlal2 D.8h, N.16b, M.16b")}
	SMLAL16 = [2]Instruction{ARM64Instruction(0x0e608000, "smlal D.4s, N.4h, M.4h"), ARM64Instruction(0x4e608000, "smlal2 D.4s, N.8h, M.8h")}
	smull16 = [2]Instruction{ARM64Instruction(0x0e60c000, "smull D.4s, N.4h, M.4h"), ARM64Instruction(0x4e60c000, "smull2 D.4s, N.8h, M.8h")}
)

// Instructions for OpByElementARM64.
var (
	FMLAByElement = ARM64Instruction(0x4f801000, "fmla D.4s, N.4s, M.s")
	SDOTByElement = ARM64Instruction(0x4f80e000, "sdot D.4s, N.16b, M.4b")
	// The last source of SMLAL16ByElement must be one of the first 16 registers.
	SMLAL16ByElement = [2]Instruction{ARM64Instruction(0x0f402000, "smlal D.4s, N.4h, M.h"), ARM64Instruction(0x4f402000, "smlal2 D.4s, N.8h, M.h")}
)
