// Package reduce describes the microkernels for reductions, prefix sums, argmin and argmax.
package reduce

import "github.com/tflrun/tflrun/pal/simd/gen/asm"

// Group lists the output package and its assembly files.
var Group = asm.Group{
	Package: "reduce",
	Families: []asm.Family{
		{Name: "reduce", Define: defineReductions},
		{Name: "prefix_sum", Define: definePrefixSums},
		{Name: "argminmax", Define: defineArgMinMax},
	},
}
