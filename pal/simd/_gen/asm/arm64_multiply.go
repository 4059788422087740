package asm

// InitFixedPoint emits nothing: SQRDMULH needs no constants.
func (arm64) InitFixedPoint() {}

func (b arm64) MulQ31(dst, left, right Vecs) { b.k.Op(sqrdmulh32, dst, left, right) }

func (b arm64) MulI64(left, right Vecs) {
	b.k.mulI64ByHalves(left, right, func() {
		b.k.Op(xtn64, left, left)
		b.k.Op(xtn64, right, right)
		b.k.Op(umull32, left, left, right)
	})
}

func (b arm64) MulWidening(products, pair Vecs) {
	for half, in := range smull16 {
		b.emitVector(in, products[half], pair[0], pair[1])
	}
}

func (b arm64) MulWideningInPlace(x, high, factor Vecs) {
	b.k.Op(smull16[1], high, x, factor)
	b.k.Op(smull16[0], x, x, factor)
}

func (b arm64) AccumulateProductsI16(acc, x, weights Vecs) {
	for _, in := range SMLAL16 {
		b.k.Op(in, acc, x, weights)
	}
}

// WidenBytePairs keeps each operand in its own register.
func (b arm64) WidenBytePairs(first, second, zero Vecs) [2]Vecs {
	pairs := [2]Vecs{b.k.AllocVecs(2), b.k.AllocVecs(2)}
	for i, zip := range []Instruction{ZipLow8, ZipHigh8} {
		b.k.Op(zip, pairs[i], Vecs{first[0], second[0]}, zero)
	}
	return pairs
}

func (b arm64) AccumulatePairs(acc, pair, weights Vecs) {
	for i, operand := range pair {
		for half, in := range SMLAL16ByElement {
			b.k.OpByElementARM64(in, acc[half], operand, weights[0], 2*i, 2)
		}
	}
}

func (b arm64) PrepareQuadSums(signed bool) func(x Vecs) {
	addPairs := uaddlp8
	if signed {
		addPairs = saddlp8
	}
	return func(x Vecs) {
		b.k.Op(addPairs, x, x)
		b.k.Op(saddlp16, x, x)
	}
}

func (b arm64) AccumulateInputBytes(acc, x, _ Vecs) {
	b.emitVector(saddlp8, x[0], x[0])
	b.emitVector(SADALP16, acc[0], x[0])
}
