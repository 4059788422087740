// Package winograd describes the microkernels for the Winograd transforms.
package winograd

import "github.com/tflrun/tflrun/pal/simd/gen/asm"

// Group lists the output package and its assembly files.
var Group = asm.Group{
	Package: "winograd",
	Families: []asm.Family{
		{Name: "winograd", Define: defineWinograd},
	},
}
