//go:build !purego

package simd

import "golang.org/x/sys/cpu"

func hasFeature(feature Feature) bool {
	switch feature {
	case "avx2":
		return cpu.X86.HasAVX2
	case "fma":
		return cpu.X86.HasFMA
	case "popcnt":
		return cpu.X86.HasPOPCNT
	case "bmi":
		return cpu.X86.HasBMI1
	case "bmi2":
		return cpu.X86.HasBMI2
	case "f16c":
		return cpu.X86.HasF16C
	case "avxvnni":
		return cpu.X86.HasAVXVNNI
	case "avx512f":
		return cpu.X86.HasAVX512F
	case "avx512bw":
		return cpu.X86.HasAVX512BW
	case "avx512dq":
		return cpu.X86.HasAVX512DQ
	case "avx512vl":
		return cpu.X86.HasAVX512VL
	case "avx512vnni":
		return cpu.X86.HasAVX512VNNI
	case "avx512vbmi":
		return cpu.X86.HasAVX512VBMI
	}
	return false
}
