// Package recurrent describes the microkernels for LSTM and SVDF.
package recurrent

import "github.com/tflrun/tflrun/pal/simd/gen/asm"

// Group lists the output package and its assembly files.
var Group = asm.Group{
	Package: "recurrent",
	Families: []asm.Family{
		{Name: "lstm", Define: defineLSTM},
		{Name: "svdf", Define: defineTimeFilter},
	},
}
