// Package reduce holds the microkernels of reductions, prefix sums, argmin and argmax.
package reduce

import (
	"github.com/tflrun/tflrun/pal/simd"
	"github.com/tflrun/tflrun/schema"
)

// Kernels holds this family's microkernels for one instruction set. Arrays are indexed by the input type.
type Kernels struct {
	*simd.ISA

	// reduce and reduce64 hold assembly only: where an entry is nil, NewReducer instantiates the portable version. Sums and
	// products have 32-bit accumulators in reduce, and 64-bit accumulators in reduce64.
	reduce, reduce64 [opCount][simd.TypeCount]reduceKernels
	// sum16 sums 8-bit inputs into 16-bit accumulators. It too holds assembly only.
	sum16 [simd.TypeCount]windowKernel

	prefixSum [simd.TypeCount]prefixSumKernel

	argMinMaxContiguous, argMinMaxStrided [simd.TypeCount]argMinMaxKernel
	// argMinMaxBytes replaces argMinMaxContiguous for short rows of 8-bit values. It may read maxByteVectorSize bytes from
	// the start of each row, even a shorter one. It is nil without assembly.
	argMinMaxBytes argMinMaxKernel
}

var cache simd.Cache[Kernels]

// Select returns the microkernels for an instruction set.
func Select(isa *simd.ISA) *Kernels { return cache.Get(isa, newKernels) }

func newKernels(isa *simd.ISA) *Kernels {
	argMinMax := [simd.TypeCount]argMinMaxKernel{
		schema.Int8:    argMinMaxPortable[int8],
		schema.Uint8:   argMinMaxPortable[uint8],
		schema.Int32:   argMinMaxPortable[int32],
		schema.Float32: argMinMaxPortable[float32],
	}
	k := &Kernels{
		ISA: isa,
		prefixSum: [simd.TypeCount]prefixSumKernel{
			schema.Int32:   prefixSumPortable[int32],
			schema.Int64:   prefixSumPortable[int64],
			schema.Float32: prefixSumPortable[float32],
		},
		argMinMaxContiguous: argMinMax,
		argMinMaxStrided:    argMinMax,
	}
	k.installAssembly(isa)
	return k
}
