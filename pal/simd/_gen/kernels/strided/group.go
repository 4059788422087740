// Package strided describes the microkernels for strided copies, transposition and input packing.
package strided

import "github.com/tflrun/tflrun/pal/simd/gen/asm"

// Group lists the output package and its assembly files.
var Group = asm.Group{
	Package: "strided",
	Families: []asm.Family{
		{Name: "copy", Define: defineStridedCopies},
		{Name: "pack", Define: definePacking},
	},
}
