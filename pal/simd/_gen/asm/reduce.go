package asm

// MaxI64 and MinI64 are valid only in Accumulate and AccumulateGroup, which compare and select: AVX2 and NEON have no such
// instructions.
var (
	MaxI64 = Instruction{pseudo: "MaxI64"}
	MinI64 = Instruction{pseudo: "MinI64"}
)

// Accumulate combines x into acc, lane by lane.
func (k *Function) Accumulate(combine Instruction, acc, x Vecs) {
	switch combine {
	case MaxI64:
		k.ReplaceWhere(acc, x, GreaterI64, x, acc)
	case MinI64:
		k.ReplaceWhere(acc, x, GreaterI64, acc, x)
	default:
		k.Op(combine, acc, x, acc)
	}
}

// AccumulateGroup combines the group x, which it clobbers, into the one register of acc by a tree reduction. Only the last
// instruction depends on acc.
func (k *Function) AccumulateGroup(acc Vecs, combine Instruction, x Vecs) {
	for count := len(x) / 2; count > 0; count /= 2 {
		k.Accumulate(combine, x[:count], x[count:2*count])
	}
	k.Accumulate(combine, acc, x[:1])
}

// Reduce combines the 32-bit lanes of v horizontally, and leaves the result in every lane.
func (k *Function) Reduce(combine Instruction, v Vecs) {
	k.ReduceLanes(4, v, func(other Vecs) { k.Op(combine, v, v, other) })
}

// ReduceLanes is Reduce for lanes of 4, 8 or 16 bytes. combine must combine the register other into v.
func (k *Function) ReduceLanes(laneBytes int, v Vecs, combine func(other Vecs)) {
	k.Scope(func() {
		other := k.AllocVec()
		for distance := k.VectorBytes / 2; distance >= laneBytes; distance /= 2 {
			k.shuffleForReduction(other, v[0], distance)
			combine(Vecs{other})
		}
	})
}

// TransposeAndSum takes four registers, and sets lane r of each 128-bit block of v[0] to the sum of that block of v[r].
func (k *Function) TransposeAndSum(add Instruction, v Vecs) {
	k.Scope(func() {
		high := k.AllocVecs(2)
		even, odd := Vecs{v[0], v[2]}, Vecs{v[1], v[3]}
		k.Op(ZipHigh32, high, even, odd)
		k.Op(ZipLow32, even, even, odd)
		k.Op(add, even, even, high)
		k.Op(ZipHigh64, high[:1], v[:1], v[2:3])
		k.Op(ZipLow64, v[:1], v[:1], v[2:3])
		k.Op(add, v[:1], v[:1], high[:1])
	})
}
