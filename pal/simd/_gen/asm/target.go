package asm

// Arch is an architecture, named as in GOARCH.
type Arch string

// The architectures that have a Backend.
const (
	X86   Arch = "amd64"
	ARM64 Arch = "arm64"
)

// Feature is a set of capabilities by which a kernel description chooses an algorithm, or a Backend an instruction.
type Feature uint

const (
	// DotProduct adds four products of bytes to each int32 lane: VNNI or SDOT. VNNI also adds two products of int16.
	DotProduct Feature = 1 << iota
	// MatrixMultiply multiplies 2x8 by 8x2 blocks of int8: I8MM.
	MatrixMultiply
	// BytePairMultiply adds two products of bytes into each int16 lane: VPMADDUBSW.
	BytePairMultiply
	// MultiplyByElement multiplies a vector by one lane of another. For int16 that must be one of the first 16 registers.
	MultiplyByElement
	// Q31Multiply is a rounding doubling high multiplication of int32, with a rounding shift: SQRDMULH and SRSHL.
	Q31Multiply
	// Int64Arithmetic multiplies int64 lanes and converts them to float32: AVX-512 DQ.
	Int64Arithmetic
	// InPlaceMultiplyAdd is a fused multiply-add that overwrites a factor instead of the addend: VFMADD213.
	InPlaceMultiplyAdd
	// ExponentOps extract the exponent and the mantissa of a float, and scale by a power of two: VGETEXP, VGETMANT, VSCALEF.
	ExponentOps
	// SaturatingConversion means that a conversion from float to int32 saturates, and gives 0 for NaN. Without it, NaN and
	// values out of range give math.MinInt32.
	SaturatingConversion
	// NaNPropagation means that MinF32 and MaxF32 return a NaN from either source, not only from the second.
	NaNPropagation
	// EmbeddedRounding lets an instruction choose its rounding mode.
	EmbeddedRounding
	// TernaryLogic computes any bitwise function of three vectors: VPTERNLOG.
	TernaryLogic
	// LaneMasks are mask registers that predicate loads, stores and arithmetic. See MaskBackend.
	LaneMasks
	// TwoSourcePermute selects 16-bit or 32-bit lanes from anywhere in two vectors: VPERMT2 and VPERMI2.
	TwoSourcePermute
	// BytePermute selects bytes from anywhere in one or two vectors of any width: AVX-512 VBMI.
	BytePermute
	// MemoryOperands lets a vector instruction read its last source from memory.
	MemoryOperands
	// FastStringCopy means that REP MOVSB is faster than a vector loop on long copies.
	FastStringCopy
	// EVEX is the instruction encoding of AVX-512, which has embedded broadcasts and different mnemonics from VEX.
	EVEX
	// OutOfOrder means that the core reorders instructions, so that loads need not be scheduled ahead of their use. Only ARM64
	// has cores that do not, so only its targets declare it.
	OutOfOrder
)

// Target is one level of an instruction set.
type Target struct {
	// Name identifies the level in package simd. Suffix ends the name of each of its functions.
	Name, Suffix string
	Arch         Arch
	// Base is the level whose microkernels this one inherits unless it replaces them, or nil.
	Base                       *Target
	VectorBytes, RegisterCount int
	// RsqrtEstimateBits is the precision of the instruction that estimates a reciprocal square root.
	RsqrtEstimateBits int
	Features          Feature
}

var (
	avx2 = &Target{
		Name: "avx2", Suffix: "AVX2", Arch: X86, VectorBytes: 32, RegisterCount: 16, RsqrtEstimateBits: 12,
		Features: BytePairMultiply | InPlaceMultiplyAdd | MemoryOperands,
	}
	avxVNNI = avx2.extend("avxvnni", "AVXVNNI", DotProduct)
	avx512  = &Target{
		Name: "avx512", Suffix: "AVX512", Arch: X86, Base: avx2, VectorBytes: 64, RegisterCount: 32, RsqrtEstimateBits: 14,
		Features: avx2.Features | avx512Features,
	}
	avx512VNNI = avx512.extend("avx512vnni", "AVX512VNNI", DotProduct)
	avx512VBMI = avx512VNNI.extend("avx512vbmi", "AVX512VBMI", BytePermute)

	neon = &Target{
		Name: "neon", Suffix: "NEON", Arch: ARM64, VectorBytes: 16, RegisterCount: 32, RsqrtEstimateBits: 8,
		Features: MultiplyByElement | Q31Multiply | SaturatingConversion | NaNPropagation,
	}
	neonDot  = neon.extend("neondot", "NEONDot", DotProduct)
	neonI8MM = neonDot.extend("neoni8mm", "NEONI8MM", MatrixMultiply)

	neonDotOutOfOrder = neonDot.extend("neondot-outoforder", "NEONDotOutOfOrder", OutOfOrder)
)

// avx512Features are those of every CPU with AVX-512 F, BW, DQ and VL.
const avx512Features = EVEX | LaneMasks | TwoSourcePermute | TernaryLogic | EmbeddedRounding | ExponentOps | Int64Arithmetic | FastStringCopy

// Targets lists every level, each after its Base.
var Targets = []*Target{avx2, avxVNNI, avx512, avx512VNNI, avx512VBMI, neon, neonDot, neonDotOutOfOrder, neonI8MM}

// extend returns a level with the registers of t and additional features.
func (t *Target) extend(name, suffix string, features Feature) *Target {
	extension := *t
	extension.Name = name
	extension.Suffix = suffix
	extension.Base = t
	extension.Features |= features
	return &extension
}

// Has reports whether the target has all the features.
func (t *Target) Has(features Feature) bool { return t.Features&features == features }

// Adds reports whether the target has the features and its Base does not.
func (t *Target) Adds(features Feature) bool {
	return t.Has(features) && (t.Base == nil || !t.Base.Has(features))
}

// IsExtension reports whether the target has the vector width of its Base. It then needs only the microkernels that its
// added features improve.
func (t *Target) IsExtension() bool { return t.Base != nil && t.Base.VectorBytes == t.VectorBytes }

// LaneCount returns the number of 32-bit lanes in a vector.
func (t *Target) LaneCount() int { return t.VectorBytes / 4 }
