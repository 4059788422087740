// Package requant describes the microkernels for requantization, whose steps other descriptions also inline.
package requant

import "github.com/tflrun/tflrun/pal/simd/gen/asm"

// Group lists the output package and its assembly files.
var Group = asm.Group{
	Package: "requant",
	Families: []asm.Family{
		{Name: "requantize", Define: defineScaleAccumulators},
	},
}
