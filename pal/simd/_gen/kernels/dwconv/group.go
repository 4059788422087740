// Package dwconv describes the microkernels for depthwise convolution.
package dwconv

import "github.com/tflrun/tflrun/pal/simd/gen/asm"

// Group lists the output package and its assembly files.
var Group = asm.Group{
	Package: "dwconv",
	Families: []asm.Family{
		{Name: "dwconv_clipped", Define: defineClipped},
		{Name: "dwconv", Define: defineDepthwise},
	},
}
