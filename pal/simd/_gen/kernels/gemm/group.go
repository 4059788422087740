// Package gemm describes the microkernels for matrix multiplication, and the accumulator tile that the other convolution kernels share.
package gemm

import "github.com/tflrun/tflrun/pal/simd/gen/asm"

// Group lists the output package and its assembly files.
var Group = asm.Group{
	Package: "gemm",
	Families: []asm.Family{
		{Name: "gemm", Define: defineGemm},
		{Name: "float_writer", Define: defineFloatWriters},
		{Name: "peak", Define: definePeaks},
		{Name: "requantize", Define: defineRequantize},
		{Name: "row_sums", Define: defineRowSums},
	},
}
