// Package vector describes the microkernels for row gathering, scattering and unpacking.
package vector

import "github.com/tflrun/tflrun/pal/simd/gen/asm"

// Group lists the output package and its assembly files.
var Group = asm.Group{
	Package: "vector",
	Families: []asm.Family{
		{Name: "vector", Define: defineVectorKernels},
	},
}
