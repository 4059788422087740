// Package preprocess describes the microkernels that decode, convert and resample images and audio.
package preprocess

import "github.com/tflrun/tflrun/pal/simd/gen/asm"

// Group lists the output package and its assembly files.
var Group = asm.Group{
	Package: "preprocess",
	Families: []asm.Family{
		{Name: "color", Define: defineColor},
		{Name: "idct", Define: defineInverseDCT},
		{Name: "resample", Define: defineResample},
	},
}

// groupSize is the number of int32 lanes that the inverse DCT and the horizontal filter process at once. Wider vectors
// would not be full, so their targets inherit those microkernels.
const groupSize = 8

// opConstant is OpU32 for a signed constant.
func opConstant(k *asm.Function, in asm.Instruction, dst, x asm.Vecs, value int32) {
	k.OpU32(in, dst, x, uint32(value))
}

func loadStreams(k *asm.Function, e asm.Element, names ...string) (streams []asm.Stream) {
	for _, name := range names {
		streams = append(streams, k.LoadStream(name, e))
	}
	return streams
}
