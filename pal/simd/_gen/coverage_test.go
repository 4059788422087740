package main

import (
	"maps"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/tflrun/tflrun/pal/simd/gen/asm"
)

// tableEntryPattern matches the key or the field of the kernel table that an install statement sets.
var tableEntryPattern = regexp.MustCompile(`(?m)^t\.(?:\w+\("(.*?)"|(.*?) = )`)

// listTableEntries returns the entries of the kernel tables, as package.entry, that the named targets of arch set.
func listTableEntries(arch asm.Arch, targetNames ...string) map[string]bool {
	entries := map[string]bool{}
	for _, group := range groups {
		for _, family := range group.Families {
			file := family.Generate(arch)
			for _, target := range asm.Targets {
				if !slices.Contains(targetNames, target.Name) {
					continue
				}
				for _, match := range tableEntryPattern.FindAllStringSubmatch(file.InstallStatements(target), -1) {
					entries[group.Package+"."+match[1]+match[2]] = true
				}
			}
		}
	}
	return entries
}

// The few kernels that only AVX-512 has, such as int64 to float32 conversion, need instructions that NEON lacks too.
func TestNEONHasEveryKernelOfAVX2(t *testing.T) {
	x86Entries, neonEntries := listTableEntries(asm.X86, "avx2", "avxvnni"), listTableEntries(asm.ARM64, "neon")
	if len(x86Entries) == 0 {
		t.Fatal("found no x86 kernels")
	}
	for _, entry := range slices.Sorted(maps.Keys(x86Entries)) {
		// Without these variants, a GEMM still runs on the general vector kernels.
		isVariant := strings.HasSuffix(entry, ".int16Widening") || strings.HasSuffix(entry, ".gemv") || strings.HasSuffix(entry, "SplitK") ||
			strings.HasSuffix(entry, ".int8NonSaturating") || strings.HasSuffix(entry, ".int8SignTransfer") ||
			strings.HasPrefix(entry, "gemm.scheduleKernels.") || entry == "sparse.findNonzeros" || entry == "sparse.multiplyInputs" ||
			entry == "gemmdirect.gemmBytePairs" || entry == "gemmdirect.widenWeights" || entry == "gemmdirect.flagLargePairs"
		if !neonEntries[entry] && !isVariant {
			t.Errorf("target neon does not set %s", entry)
		}
	}
}
