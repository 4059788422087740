package sparse

import (
	"slices"

	"github.com/tflrun/tflrun/pal/simd/gen/asm"
)

// multiplyRowARM64 adds the products of the next weight and the row of the panel at index, and advances weights. It clobbers
// index. An in-order core stalls less on single loads, and an out-of-order one decodes pairs faster.
func (l tileLoop) multiplyRowARM64(accumulators asm.Vecs, weights, index asm.Reg) {
	l.Emit("MADD %s, %s, %s, %[3]s", l.panelStride, l.panel, index)
	weight, row := l.AllocVec(), asm.At(index, 0)
	l.Emit("FMOVS.P 4(%s), F%d", weights, weight)
	values := l.AllocVecs(min(len(accumulators), l.FreeVecCount()&^1))
	loadWidth := 1
	if l.Has(asm.OutOfOrder) {
		loadWidth = 2
	}
	for group := range slices.Chunk(accumulators, len(values)) {
		for loaded := range slices.Chunk(values[:len(group)], loadWidth) {
			if len(loaded) == 2 {
				l.LoadPairARM64(loaded, row)
			} else {
				l.LoadBytes(loaded[0], row, l.VectorBytes)
			}
			row = row.Plus(len(loaded) * l.VectorBytes)
		}
		for i, accumulator := range group {
			l.OpByElementARM64(asm.FMLAByElement, accumulator, values[i], weight, 0, 4)
		}
	}
}
