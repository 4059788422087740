package strided

import "github.com/tflrun/tflrun/pal/simd/gen/asm"

// defineStringCopy emits a copy by REP MOVSB.
func defineStringCopy(f *asm.File) {
	f.DefineKernel("copyString", "(dst, src []byte)", func(k *asm.Function) {
		k.Move(asm.Reg("DI"), k.Param("dst"))
		k.Move(asm.Reg("SI"), k.Param("src"))
		k.Move(asm.Reg("CX"), k.ParamLen("src"))
		k.Emit("REP; MOVSB")
	})
}
