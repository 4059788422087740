package gemm

import "github.com/tflrun/tflrun/pal/simd/gen/asm"

func definePeaksARM64(f *asm.File) {
	vectorOperands := func(in asm.Instruction) func(*asm.Function, asm.Vec, asm.Vec, asm.Vec) {
		return func(k *asm.Function, acc, x, w asm.Vec) { k.Op1(in, acc, x, w) }
	}
	byElement := func(in asm.Instruction, bytes int) func(*asm.Function, asm.Vec, asm.Vec, asm.Vec) {
		return func(k *asm.Function, acc, x, w asm.Vec) { k.OpByElementARM64(in, acc, w, x, 0, bytes) }
	}
	switch {
	case !f.IsExtension():
		definePeak(f, "Float32", "Float32", 4, byElement(asm.FMLAByElement, 4))
		definePeak(f, "Int16", "Int16", 4, byElement(asm.SMLAL16ByElement[0], 2))
		definePeak(f, "Int8", "Int8", 8, vectorOperands(asm.SMLAL8[0]))
	case f.Adds(asm.DotProduct):
		definePeak(f, "Int8", "Int8", 16, byElement(asm.SDOTByElement, 4))
	case f.Adds(asm.MatrixMultiply):
		definePeak(f, "Int8", "Int8", 32, vectorOperands(asm.SMMLA))
	}
}
