// Package dynquant describes the microkernels for dynamic-range quantization.
package dynquant

import "github.com/tflrun/tflrun/pal/simd/gen/asm"

// Group lists the output package and its assembly files.
var Group = asm.Group{
	Package: "dynquant",
	Families: []asm.Family{
		{Name: "dynquant", Define: defineDynquant},
	},
}
