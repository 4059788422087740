// Package rowwise describes the microkernels for row normalization and softmax along rows.
package rowwise

import "github.com/tflrun/tflrun/pal/simd/gen/asm"

// Group lists the output package and its assembly files.
var Group = asm.Group{
	Package: "rowwise",
	Families: []asm.Family{
		{Name: "rowwise", Define: defineRowwise},
		{Name: "softmax", Define: defineSoftmax},
	},
}
