// Package matmul describes the microkernels that multiply strided float32 matrices.
package matmul

import "github.com/tflrun/tflrun/pal/simd/gen/asm"

// Group lists the output package and its assembly files.
var Group = asm.Group{
	Package: "matmul",
	Families: []asm.Family{
		{Name: "matmul", Define: defineMatMul},
	},
}
