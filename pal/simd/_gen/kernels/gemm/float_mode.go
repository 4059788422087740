package gemm

import (
	"github.com/tflrun/tflrun/pal/simd/gen/asm"
	"github.com/tflrun/tflrun/pal/simd/gen/kernels/requant"
)

// WithFloatMode emits the body of a microkernel with the floating-point control register that it needs. A float32
// microkernel flushes subnormals. For the others, the parameter p may name a split rule, which rounds down; without
// EmbeddedRounding an instruction cannot choose its own rounding, so the entire microkernel then does.
func WithFloatMode(k *asm.Function, p Format, body func()) {
	if p.IsFloat() {
		k.FlushSubnormals()
		body()
		return
	}
	const toNearest, down = 0x1f80, 0x3f80
	set := func(mode uint32) {
		if requant.HasSplitRules(k.Target) && !k.Has(asm.EmbeddedRounding) {
			k.Scope(func() {
				rule := EpilogueField(k.LoadParam("p"), "mode").Field("requant_Mode_Rule")
				k.If(rule, asm.GreaterEqual, "$const_requant_ScaleSplitUp", func() { k.EmitX86("LDMXCSR", k.Data(mode)) })
			})
		}
	}
	set(down)
	k.Scope(body)
	set(toNearest)
}
