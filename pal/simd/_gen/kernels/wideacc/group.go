// Package wideacc describes the microkernels for requantizing accumulators wider than 32 bits.
package wideacc

import "github.com/tflrun/tflrun/pal/simd/gen/asm"

// Group lists the output package and its assembly files.
var Group = asm.Group{
	Package: "wideacc",
	Families: []asm.Family{
		{Name: "wideacc", Define: defineWideacc},
	},
}
