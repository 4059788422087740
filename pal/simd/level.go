package simd

// Level is a target of the assembly generator: the microkernels that need one set of CPU features.
type Level string

// The levels of x86-64 and of ARM64.
const (
	AVX2       Level = "avx2"
	AVXVNNI    Level = "avxvnni"
	AVX512     Level = "avx512"
	AVX512VNNI Level = "avx512vnni"
	AVX512VBMI Level = "avx512vbmi"
	NEON       Level = "neon"
	NEONDot    Level = "neondot"
	NEONI8MM   Level = "neoni8mm"
	// NEONDotOutOfOrder has the instructions of NEONDot, in an order that suits only out-of-order cores.
	NEONDotOutOfOrder Level = "neondot-outoforder"
)

// Feature is a CPU feature, by its name in LLVM.
type Feature string

// Features returns every feature that the level's instructions need, beyond the architecture's baseline.
func (l Level) Features() []Feature {
	switch l {
	case AVX2:
		return []Feature{"avx2", "fma", "bmi", "bmi2", "f16c", "popcnt"}
	case AVXVNNI:
		return append(AVX2.Features(), "avxvnni")
	case AVX512:
		return append(AVX2.Features(), "avx512f", "avx512bw", "avx512dq", "avx512vl")
	case AVX512VNNI:
		return append(AVX512.Features(), "avx512vnni")
	case AVX512VBMI:
		return append(AVX512VNNI.Features(), "avx512vbmi")
	case NEON:
		return []Feature{"neon"}
	case NEONDot, NEONDotOutOfOrder:
		return append(NEON.Features(), "dotprod")
	case NEONI8MM:
		return append(NEONDot.Features(), "i8mm")
	}
	panic("simd: unknown level " + l)
}

func isLevelUnsupported(level Level) bool {
	for _, feature := range level.Features() {
		if !hasFeature(feature) {
			return true
		}
	}
	return IsARM64 && level == NEONDotOutOfOrder && mayHaveInOrderCores()
}
