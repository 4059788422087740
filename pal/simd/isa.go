package simd

import (
	"fmt"
	"runtime"
	"slices"
	"strings"
)

// ISA is an instruction set that a user can select. It is immutable.
type ISA struct {
	Name string
	// VectorBytes is the width of a vector register, or 0 for portable code.
	VectorBytes int

	// index is the position in isas.
	index int
	// levels must all be supported. Of optionalLevels, those that the CPU supports are added.
	levels, optionalLevels []Level
}

// isas lists the instruction sets of every architecture, the slowest of each first.
var isas = [...]ISA{
	{index: 0, Name: "portable"},
	{index: 1, Name: "avx2", VectorBytes: 32, levels: []Level{AVX2}},
	{index: 2, Name: "avxvnni", VectorBytes: 32, levels: []Level{AVX2, AVXVNNI}},
	{index: 3, Name: "avx512", VectorBytes: 64, levels: []Level{AVX2, AVX512}},
	{index: 4, Name: "avx512vnni", VectorBytes: 64, levels: []Level{AVX2, AVX512, AVX512VNNI}, optionalLevels: []Level{AVX512VBMI}},
	{index: 5, Name: "neon", VectorBytes: 16, levels: []Level{NEON}},
	{index: 6, Name: "neondot-inorder", VectorBytes: 16, levels: []Level{NEON, NEONDot}},
	{index: 7, Name: "neondot", VectorBytes: 16, levels: []Level{NEON, NEONDot}, optionalLevels: []Level{NEONDotOutOfOrder}},
	{index: 8, Name: "neoni8mm", VectorBytes: 16, levels: []Level{NEON, NEONDot, NEONI8MM}},
}

// IsARM64 reports whether the assembly, if there is any, is ARM64's.
const IsARM64 = runtime.GOARCH == "arm64"

// Levels returns the levels whose assembly the instruction set uses on this CPU. A later one overrides an earlier one.
func (isa *ISA) Levels() []Level {
	return slices.DeleteFunc(slices.Concat(isa.levels, isa.optionalLevels), isLevelUnsupported)
}

func (isa *ISA) isSupported() bool { return !slices.ContainsFunc(isa.levels, isLevelUnsupported) }

// Supported returns the instruction sets that this CPU can run, from the portable one to the fastest.
func Supported() []*ISA {
	var supported []*ISA
	for i := range isas {
		if isas[i].isSupported() {
			supported = append(supported, &isas[i])
		}
	}
	return supported
}

// Portable returns the instruction set that uses no assembly.
func Portable() *ISA { return &isas[0] }

// Best returns the fastest instruction set that this CPU can run.
func Best() *ISA {
	i := len(isas) - 1
	for !isas[i].isSupported() {
		i--
	}
	return &isas[i]
}

// Lookup returns the instruction set with that name, or an error if the name is unknown or the CPU lacks it.
func Lookup(name string) (*ISA, error) {
	problem := "is unknown"
	for i := range isas {
		if isas[i].Name != name {
			continue
		}
		if isas[i].isSupported() {
			return &isas[i], nil
		}
		problem = "is not available on this CPU or in this build"
	}
	var names []string
	for _, isa := range Supported() {
		names = append(names, isa.Name)
	}
	return nil, fmt.Errorf("the instruction set %q %s: choose from %s", name, problem, strings.Join(names, ", "))
}
