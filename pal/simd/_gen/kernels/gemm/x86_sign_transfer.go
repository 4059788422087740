package gemm

import "github.com/tflrun/tflrun/pal/simd/gen/asm"

// defineSignTransferKernels installs the int8 microkernels for few rows, on targets with BytePairMultiply and no DotProduct.
// They multiply the magnitude of each input by a weight that has taken its sign. VPMADDUBSW then cannot saturate, since a
// pair of products is at most 2*128*127 in magnitude. No weight may be -128, whose negation overflows.
func defineSignTransferKernels(f *asm.File) {
	p := Format{Name: "Int8SignTransfer", Input: "Int8", Weight: "Int8", GroupSize: 4, hasSymmetricWeights: true, transfersSigns: true}
	heights := [][]int{{2, 1}, {2, 1}, {2, 1}, {2, 1}}
	defineGemmKernels(f, p, p.GroupSize, heights, (*Tile).multiplyRows)
	defineGemvKernels(f, p, p.GroupSize, len(heights))
}

// emitSignTransferProducts is emitMultiplyAddsAt for a Format with transfersSigns.
func (t *Tile) emitSignTransferProducts(accumulators []asm.Vecs, weights asm.Mem, load func(x asm.Vec, row int)) {
	ones, x, magnitudes, products := t.SplatBits(0x00010001), t.AllocVec(), t.AllocVecs(1), t.AllocVecs(1)
	for i, row := range accumulators {
		t.Scope(func() {
			load(x, i)
			t.EmitX86("VPABSB", magnitudes[0], x)
			transferSigns := t.PrepareSignTransfer(x)
			for j := range row {
				t.LoadBytes(products[0], weights.Plus(j*t.VectorBytes), t.VectorBytes)
				transferSigns(products[0])
				t.MulAddBytePairs(products, magnitudes, products, false)
				t.AccumulateProductsI16(row[j:][:1], products, ones)
			}
		})
	}
}
