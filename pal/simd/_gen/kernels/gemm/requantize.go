package gemm

import (
	"fmt"
	"strings"

	"github.com/tflrun/tflrun/pal/simd/gen/asm"
)

// defineRequantize emits GEMM microkernels without weights, as wide as those of Batch.
func defineRequantize(f *asm.File) {
	if f.IsExtension() {
		return
	}
	defineEpilogueKernels(f, "requantize", Format{Input: "Int32"}, f.RegisterCount/8)
	defineEpilogueKernels(f, "storeFloat32", Format{Input: "Float32"}, min(f.RegisterCount/5, 4))
}

// defineEpilogueKernels installs microkernels that, in place of the k loop, add a row of 32-bit values to the initial
// accumulators.
func defineEpilogueKernels(f *asm.File, field string, p Format, maxWidth int) {
	addRows := func(t *Tile, rowOffsets asm.Reg) {
		if t.Arch == asm.ARM64 {
			t.addRowsARM64(p.addInstruction(), rowOffsets)
			return
		}
		t.Move(rowOffsets, t.Param("rows"))
		src, offset := t.LoadParam("src"), t.AllocReg()
		for i, row := range t.Rows {
			t.LoadInt32(offset, asm.Field(rowOffsets, "RowOffsets_Src").Plus(8*i))
			t.Scope(func() { t.Op(p.addInstruction(), row, row, t.Load(asm.Mem{Base: src, Index: offset}, len(row))) })
		}
	}
	var names []string
	for width := 1; width <= maxWidth; width++ {
		heights := []int{min(16/width, f.RegisterCount/4), 1}
		names = append(names, f.DefineFunction(fmt.Sprint(field, "x", width), gemmSignature, func(k *asm.Function) {
			WithFloatMode(k, p, func() { emitGemm(k, p, width, heights, addRows) })
		}))
	}
	f.Install("t.%s = []microkernel{%s}", field, strings.Join(names, ", "))
}
