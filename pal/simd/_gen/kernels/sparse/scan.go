package sparse

import (
	"math"

	"github.com/tflrun/tflrun/pal/simd/gen/asm"
)

func defineScans(f *asm.File) {
	if f.IsExtension() {
		return
	}
	f.DefineKernel("findMaxMagnitude", "(values []float32) uint32", emitFindMaxMagnitude)
	if f.Has(asm.MemoryOperands) && f.Base == nil {
		f.DefineKernel("findNonzeros", "(masks []byte, values *byte)", emitFindNonzeros)
	}
}

func emitFindMaxMagnitude(k *asm.Function) {
	values, maximum, magnitudeBits := k.LoadStream("values", asm.Bits32), k.AllocZeros(1), k.ConstU32(math.MaxInt32)
	k.ForEach(k.LoadLen("values"), 8, []asm.Stream{values}, func(chunk asm.Chunk) {
		x := chunk.Load(values)
		k.Op(asm.And, x, x, magnitudeBits)
		k.AccumulateGroup(maximum, asm.MaxI32, x)
	})
	k.Reduce(asm.MaxI32, maximum)
	k.SetResult(maximum)
}

// emitFindNonzeros writes one byte of masks for each vector of eight values.
func emitFindNonzeros(k *asm.Function) {
	const isNotEqualOrUnordered = "VCMPPS $0x04,"
	masks, values, remainingCount, zeros := k.LoadParam("masks"), k.LoadParam("values"), k.LoadLen("masks"), k.AllocZeros(1)
	for _, unrollCount := range []int{4, 1} {
		k.While(remainingCount, asm.GreaterEqual, unrollCount, func() {
			isNonzero, bits := k.AllocVec(), k.AllocReg()
			for i := range unrollCount {
				k.EmitX86(isNotEqualOrUnordered, isNonzero, zeros[0], asm.At(values, i*k.VectorBytes))
				k.EmitX86("VMOVMSKPS", bits, isNonzero)
				k.EmitX86("MOVB", asm.At(masks, i), bits)
			}
			k.Add(values, unrollCount*k.VectorBytes)
			k.Add(masks, unrollCount)
			k.Sub(remainingCount, unrollCount)
		})
	}
}
