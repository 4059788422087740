// Package stats describes the microkernels for tensor statistics.
package stats

import "github.com/tflrun/tflrun/pal/simd/gen/asm"

// Group lists the output package and its assembly files.
var Group = asm.Group{
	Package: "stats",
	Families: []asm.Family{
		{Name: "stats", Define: defineStats},
	},
}
