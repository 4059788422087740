package gemmdirect

import "github.com/tflrun/tflrun/pal/simd/gen/asm"

var arm64Backend = backend{
	byteInputType:  "Int8",
	addDotProducts: func(k *asm.Function, acc, inputs, weights asm.Vec) { k.Op1(asm.SDOT, acc, inputs, weights) },
	prefetchToL2:   func(k *asm.Function, m asm.Mem) { k.Emit("PRFM %v, PLDL2KEEP", m) },

	prepareSignExtension: prepareSignExtensionARM64,
	int16VectorCount:     2,
	addInt16Products:     addInt16ProductsARM64,
	prepareWidening:      prepareWideningARM64,
}

var (
	shl8     = asm.ARM64Shift(0x4f085400, "shl D.16b, N.16b", 0)
	sshr8    = asm.ARM64Shift(0x4f080400, "sshr D.16b, N.16b", 8)
	addp16   = asm.ARM64Instruction(0x4e60bc00, "addp D.8h, N.8h, M.8h")
	saddlp16 = asm.ARM64Instruction(0x4e602800, "saddlp D.4s, N.8h")
)

func prepareSignExtensionARM64(k *asm.Function, fieldBits int) func(dst, packed asm.Vecs, firstBit int) {
	return func(dst, packed asm.Vecs, firstBit int) {
		if leftShift := 8 - fieldBits - firstBit; leftShift > 0 {
			k.Shift(shl8, dst, packed, leftShift)
			packed = dst
		}
		k.Shift(sshr8, dst, packed, 8-fieldBits)
	}
}

func addInt16ProductsARM64(k *asm.Function, accumulators asm.Vecs, inputs, weights asm.Vec, isFirst bool) {
	instructions := asm.SMLAL8
	if isFirst {
		instructions = asm.SMULL8
	}
	for half, in := range instructions {
		k.Op1(in, accumulators[half], inputs, weights)
	}
}

func prepareWideningARM64(k *asm.Function) func(accumulators asm.Vecs) {
	return func(accumulators asm.Vecs) {
		k.Op1(addp16, accumulators[0], accumulators[0], accumulators[1])
		k.Op1(saddlp16, accumulators[0], accumulators[0])
	}
}
