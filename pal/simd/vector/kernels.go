// Package vector holds microkernels that unpack, scale, accumulate and generate vectors.
package vector

import (
	"github.com/tflrun/tflrun/pal/simd"
	"github.com/tflrun/tflrun/schema"
)

// Kernels holds this family's microkernels for one instruction set.
type Kernels struct {
	*simd.ISA

	// unpack expands all of src, which holds values of a sub-byte type. It is nil in portable code.
	unpack     [max(schema.Int2, schema.Int4, schema.Uint4) + 1]func(dst []int8, src []byte)
	scaleInt8s func(dst []float32, src []int8, scales []float32, width int)
	// These add consecutive runs of src to those at the offsets of dst.
	accumulate8, accumulate32, accumulate64, accumulateFloat, accumulateBool func(dst, src []byte, offsets []int, runBytes int)
	// extendRange32 and extendRange64 compute each further vector of dst by adding step to the one before. They are nil in
	// portable code.
	extendRange32, extendRange64 func(dst []byte, vectorCount int, step int64)
}

var cache simd.Cache[Kernels]

// Select returns the microkernels for an instruction set.
func Select(isa *simd.ISA) *Kernels { return cache.Get(isa, newKernels) }

func newKernels(isa *simd.ISA) *Kernels {
	k := &Kernels{
		ISA:             isa,
		scaleInt8s:      scaleInt8sPortable,
		accumulate8:     accumulatePortable[int8],
		accumulate32:    accumulatePortable[int32],
		accumulate64:    accumulatePortable[int64],
		accumulateFloat: accumulatePortable[float32],
		accumulateBool:  accumulateBoolPortable,
	}
	k.installAssembly(isa)
	return k
}
