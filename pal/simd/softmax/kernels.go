// Package softmax holds the quantized softmax microkernels for channel-major rows.
package softmax

import (
	"github.com/tflrun/tflrun/pal/simd"
	"github.com/tflrun/tflrun/schema"
)

type kernel func(dst, src []byte, rowCount int, s *ChannelMajor)

// Kernels holds this family's microkernels for one instruction set. Arrays are indexed by the type of the logits.
type Kernels struct {
	*simd.ISA

	// softmaxToInt16 has int16 outputs. The others have outputs of the type of the logits.
	softmax, softmaxToInt16, logSoftmax [simd.TypeCount]kernel
}

var cache simd.Cache[Kernels]

// Select returns the microkernels for an instruction set.
func Select(isa *simd.ISA) *Kernels { return cache.Get(isa, newKernels) }

func newKernels(isa *simd.ISA) *Kernels {
	k := &Kernels{ISA: isa}
	installPortable[int8](k, schema.Int8)
	installPortable[uint8](k, schema.Uint8)
	k.installAssembly(isa)
	return k
}

func installPortable[T int8 | uint8](k *Kernels, typ schema.Type) {
	k.softmax[typ] = softmaxPortable[T, T]
	k.softmaxToInt16[typ] = softmaxPortable[T, int16]
	k.logSoftmax[typ] = softmaxPortable[T, T]
}
