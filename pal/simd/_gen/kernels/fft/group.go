// Package fft describes the microkernels for the fast Fourier transform.
package fft

import "github.com/tflrun/tflrun/pal/simd/gen/asm"

// Group lists the output package and its assembly files.
var Group = asm.Group{
	Package: "fft",
	Families: []asm.Family{
		{Name: "fft", Define: defineFFT},
	},
}
