// Package nms describes the microkernels for non-maximum suppression.
package nms

import "github.com/tflrun/tflrun/pal/simd/gen/asm"

// Group lists the output package and its assembly files.
var Group = asm.Group{
	Package: "nms",
	Families: []asm.Family{
		{Name: "nms", Define: defineOverlap},
	},
}
