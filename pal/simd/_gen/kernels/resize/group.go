// Package resize describes the microkernels for bilinear resizing.
package resize

import "github.com/tflrun/tflrun/pal/simd/gen/asm"

// Group lists the output package and its assembly files.
var Group = asm.Group{
	Package: "resize",
	Families: []asm.Family{
		{Name: "bilinear", Define: defineBilinear},
	},
}
