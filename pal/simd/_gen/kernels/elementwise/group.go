// Package elementwise describes the microkernels for elementwise operators.
package elementwise

import "github.com/tflrun/tflrun/pal/simd/gen/asm"

// Group lists the output package and its assembly files.
var Group = asm.Group{
	Package: "elementwise",
	Families: []asm.Family{
		{Name: "lut", Define: defineLookups},
		{Name: "convert", Define: defineConversionMaps},
		{Name: "unary", Define: defineUnaryMaps},
		{Name: "binary", Define: defineBinaryMaps},
		{Name: "quantized", Define: defineQuantizedMaps},
		{Name: "lanes64", Define: define64BitMaps},
	},
}
