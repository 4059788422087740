//go:build !purego

package simd

import "golang.org/x/sys/cpu"

func hasFeature(feature Feature) bool {
	switch feature {
	case "neon":
		return true // Go requires it
	case "dotprod":
		return cpu.ARM64.HasASIMDDP
	case "i8mm":
		return hasI8MM()
	}
	return false
}
