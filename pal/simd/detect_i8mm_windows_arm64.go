//go:build !purego

package simd

import "golang.org/x/sys/windows"

// hasI8MM asks Windows itself, which package cpu does not do for this feature. Older versions know only of the SVE
// form of the instructions, which implies the other.
func hasI8MM() bool {
	return windows.IsProcessorFeaturePresent(windows.PF_ARM_V82_I8MM_INSTRUCTIONS_AVAILABLE) ||
		windows.IsProcessorFeaturePresent(windows.PF_ARM_SVE_I8MM_INSTRUCTIONS_AVAILABLE)
}
