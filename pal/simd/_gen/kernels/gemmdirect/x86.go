package gemmdirect

import (
	"encoding/binary"
	"slices"

	"github.com/tflrun/tflrun/pal/simd/gen/asm"
)

var x86Backend = backend{
	byteInputType:  "Uint8",
	addDotProducts: func(k *asm.Function, acc, inputs, weights asm.Vec) { k.DotX86U8(acc, inputs, weights) },
	prefetchToL2:   func(k *asm.Function, m asm.Mem) { k.EmitX86("PREFETCHT1", m) },

	prepareSignExtension: prepareSignExtensionX86,
	int16VectorCount:     1,
	addInt16Products:     addInt16ProductsX86,
	prepareWidening:      prepareWideningX86,
}

// prepareSignExtensionX86 looks the values up, because x86 has no shift of bytes.
func prepareSignExtensionX86(k *asm.Function, fieldBits int) func(dst, packed asm.Vecs, firstBit int) {
	var values []byte
	for index := range 16 {
		values = append(values, byte(int8(index<<(8-fieldBits))>>(8-fieldBits)))
	}
	var lanes []uint32
	for lane := range slices.Chunk(values, 4) {
		lanes = append(lanes, binary.LittleEndian.Uint32(lane))
	}
	table, mask := k.Load(k.Data(slices.Repeat(lanes, k.VectorBytes/16)...), 1), k.SplatBits(0x0f0f0f0f)
	return func(dst, packed asm.Vecs, firstBit int) {
		if firstBit > 0 {
			k.Shift(asm.ShiftRightU32, dst, packed, firstBit)
			packed = dst
		}
		k.Op(asm.And, dst, packed, mask)
		k.Op(asm.ShuffleBytes, dst, table, dst)
	}
}

func addInt16ProductsX86(k *asm.Function, accumulators asm.Vecs, inputs, weights asm.Vec, isFirst bool) {
	if isFirst {
		k.EmitX86("VPMADDUBSW", accumulators[0], inputs, weights)
		return
	}
	k.Scope(func() {
		pairs := k.AllocVecs(1)
		k.EmitX86("VPMADDUBSW", pairs[0], inputs, weights)
		k.Op(asm.AddI16, accumulators, accumulators, pairs)
	})
}

func prepareWideningX86(k *asm.Function) func(accumulators asm.Vecs) {
	ones := k.SplatBits(0x00010001)
	return func(accumulators asm.Vecs) { k.EmitX86("VPMADDWD", accumulators[0], accumulators[0], ones[0]) }
}
