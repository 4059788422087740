// Package gemmdirect describes the microkernels that multiply by row-major weights without packing them.
package gemmdirect

import "github.com/tflrun/tflrun/pal/simd/gen/asm"

// Group lists the output package and its assembly files.
var Group = asm.Group{
	Package: "gemmdirect",
	Families: []asm.Family{
		{Name: "gemv", Define: defineGemvKernels},
		{Name: "gemm", Define: defineGemmKernels},
	},
}
