// Package argmaxpool describes the microkernels for max pooling that records the selected tap, and unpooling.
package argmaxpool

import "github.com/tflrun/tflrun/pal/simd/gen/asm"

// Group lists the output package and its assembly files.
var Group = asm.Group{
	Package: "argmaxpool",
	Families: []asm.Family{
		{Name: "argmaxpool", Define: defineArgmaxPool},
	},
}
