// Package elementwise holds the microkernels that compute each output element from the same element of their operands.
package elementwise

import (
	"github.com/tflrun/tflrun/pal/simd"
	"github.com/tflrun/tflrun/pal/simd/requant"
	"github.com/tflrun/tflrun/pal/simd/strided"
)

// Kernels holds this family's microkernels for one instruction set.
type Kernels struct {
	*simd.ISA
	requant *requant.Kernels
	strided *strided.Kernels

	// levels selects the assembly of Maps, which is in assemblyGroups. Their portable versions are closures.
	levels []simd.Level
	lookup func(dst, src []byte, table *[256]byte)
	// findInRange holds the assembly of ContainsInRange for each type, or nil.
	findInRange [simd.TypeCount]func(values []byte, count int, low, high int64) int32
	// sinCos holds the float32 sine and cosine, or nil. They copy an argument that is too large, and then return nonzero.
	sinCos [2]func(dst, src []float32) int32
}

var cache simd.Cache[Kernels]

// Select returns the microkernels for an instruction set.
func Select(isa *simd.ISA) *Kernels { return cache.Get(isa, newKernels) }

func newKernels(isa *simd.ISA) *Kernels {
	k := &Kernels{
		ISA:     isa,
		levels:  isa.Levels(),
		requant: requant.Select(isa),
		strided: strided.Select(isa),
		lookup:  lookupPortable,
	}
	k.installAssembly(isa)
	return k
}
