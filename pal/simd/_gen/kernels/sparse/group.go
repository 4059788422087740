// Package sparse describes the microkernels that multiply a sparse float32 matrix by a dense one.
package sparse

import "github.com/tflrun/tflrun/pal/simd/gen/asm"

// Group lists the output package and its assembly files.
var Group = asm.Group{
	Package: "sparse",
	Families: []asm.Family{
		{Name: "multiply", Define: defineMultiply},
		{Name: "scan", Define: defineScans},
	},
}
