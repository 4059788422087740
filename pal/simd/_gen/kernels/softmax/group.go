// Package softmax describes the microkernels for quantized softmax over channel-major rows.
package softmax

import "github.com/tflrun/tflrun/pal/simd/gen/asm"

// Group lists the output package and its assembly files.
var Group = asm.Group{
	Package: "softmax",
	Families: []asm.Family{
		{Name: "softmax", Define: defineSoftmax},
	},
}
