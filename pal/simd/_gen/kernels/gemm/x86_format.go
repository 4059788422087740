package gemm

import "github.com/tflrun/tflrun/pal/simd/gen/asm"

// ListX86Formats returns the multiply-accumulate formats that an x86 target does not inherit.
func ListX86Formats(t *asm.Target) (formats []Format) {
	float32s := Format{Name: "Float32", Input: "Float32", Weight: "Float32", GroupSize: 1, MulAdd: mulAddFloat32}
	int8s := Format{Name: "Int8", Input: "Uint8", Weight: "Int8", GroupSize: 4, MulAdd: (*asm.Function).DotX86U8}
	int16s := Format{Name: "Int16", Input: "Int16", Weight: "Int16", GroupSize: 2, MulAdd: (*asm.Function).DotX86I16}
	if !t.IsExtension() {
		formats = append(formats, float32s)
	}
	switch {
	case t.Adds(asm.DotProduct):
		formats = append(formats, int8s, int16s)
	case !t.IsExtension():
		int16s.TempCount = 1
		formats = append(formats, int16s)
	}
	return formats
}

func mulAddFloat32(k *asm.Function, acc, x asm.Vec, weights any) {
	k.EmitX86("VFMADD231PS", acc, x, weights)
}
