package gemm

import (
	"slices"

	"github.com/tflrun/tflrun/pal/simd/gen/asm"
)

// pack_skewed.go in package gemm describes the algorithm of this file, its weights, and the list of iterations after them.
const (
	skewedName  = "Int8Skewed"
	skewedKStep = 16
)

// xorPairIndex[i] moves each pair of inputs to the lane whose index differs by an XOR with i.
var xorPairIndex = map[int]asm.Instruction{
	1: asm.ARM64Instruction(0x6e600800, "rev32 D.8h, N.8h"),
	2: asm.ARM64Instruction(0x4ea00800, "rev64 D.4s, N.4s"),
	3: asm.ARM64Instruction(0x4e600800, "rev64 D.8h, N.8h"),
}

// skewedVariant is a loop body. It visits the permutations by XORing the pair indices with each of masks in alternation.
type skewedVariant struct {
	masks [2]int
	// chainLength is the number of permutations whose products are added in 16 bits.
	chainLength int
	// skipsLowHalf omits the first 8 inputs.
	skipsLowHalf bool
}

// skewedVariants is in the order of its namesake in package gemm.
var skewedVariants = []skewedVariant{
	{masks: [2]int{1, 3}, chainLength: 4},
	{masks: [2]int{1, 3}, chainLength: 2},
	{masks: [2]int{1, 3}, chainLength: 2, skipsLowHalf: true},
	{masks: [2]int{3, 2}, chainLength: 2},
	{masks: [2]int{2, 1}, chainLength: 2},
	{masks: [2]int{1, 3}, chainLength: 1},
}

func computeSkewedIterationBytes(k *asm.Function, width int) int {
	return width * k.LaneCount() * skewedKStep
}

// multiplySkewed emits a loop for each variant, over the consecutive list entries that select it.
func (t *Tile) multiplySkewed(weights asm.Reg) {
	const firstVariantBit = 32
	list, entry := t.AllocReg(), t.AllocReg()
	l := t.newARM64Loop(skewedKStep, weights)
	kOffsets, firstWeights := t.ReadReg(t.ParamField("kOffsets")), t.ReadReg(t.invariants.weights)
	iterationBytes := t.ReadReg(t.invariants.iterationBytes)
	t.Move(list, t.invariants.iterationList)
	t.Emit("MOVD.P 8(%s), %s", list, entry)
	for i, variant := range skewedVariants {
		top, end := t.NewLabel("kLoop"), t.NewLabel("endKLoop")
		t.Emit("TBZ $%d, %s, %s", firstVariantBit+i, entry, end)
		t.BindLabel(top)
		t.Emit("MOVW (%s)(%s.UXTW<<2), %s", kOffsets, entry, l.offset)
		t.Emit("UMADDL %s, %s, %s, %s", iterationBytes, firstWeights, entry, weights)
		t.Emit("MOVD.P 8(%s), %s", list, entry)
		t.Scope(func() { t.Schedule(func() { l.emitSkewedIteration(variant) }) })
		t.Emit("TBNZ $%d, %s, %s", firstVariantBit+i, entry, top)
		t.BindLabel(end)
	}
}

func (l *arm64Loop) emitSkewedIteration(variant skewedVariant) {
	inputs, ring := l.AllocVecs(len(l.Rows)), l.AllocVecs(4)
	l.loadInputs(inputs)
	permutation, products, visitCounts := 0, make([]asm.Vecs, l.Width()), make([]int, l.Width())
	// multiply starts or continues the 16-bit sums of the columns [first, end), and widens those that are complete.
	multiply := func(first, end int) {
		for column := first; column < end; column++ {
			if column%2 == 0 {
				ring = append(ring[2:], ring[:2]...)
				if m := asm.At(l.weights, (permutation*l.Width()+column)*l.VectorBytes); column+1 < end {
					l.LoadPairARM64(ring, m)
				} else {
					l.LoadBytes(ring[0], m, l.VectorBytes)
				}
			}
			for half := range 2 {
				instructions := asm.SMLAL8
				if half == 0 && variant.skipsLowHalf {
					continue
				}
				if products[column] == nil {
					products[column], instructions = l.AllocLike(inputs), asm.SMULL8
				}
				l.Op(instructions[half], products[column], asm.Vecs{ring[column%2]}, inputs)
			}
			visitCounts[column]++
			if visitCounts[column]%variant.chainLength == 0 {
				l.Op(asm.SADALP16, l.columns()[column], products[column])
				l.FreeVecs(products[column]...)
				products[column] = nil
			}
		}
	}
	// The sums of four columns do not fit in the registers, so the last two columns start when the first sums are complete.
	earlyColumnCount, delay := l.Width(), 0
	if l.Width() == 4 {
		earlyColumnCount, delay = 2, variant.chainLength-1
	}
	const permutationCount = 4
	for i := range permutationCount + delay {
		if i > 0 {
			mask := variant.masks[(i-1)%2]
			l.Op(xorPairIndex[mask], inputs, inputs)
			permutation ^= mask
		}
		ranges := [][2]int{{0, earlyColumnCount}, {earlyColumnCount, l.Width()}}
		switch {
		case i < delay:
			ranges = ranges[:1]
		case i >= permutationCount:
			ranges = ranges[1:]
		case products[l.Width()-1] != nil:
			slices.Reverse(ranges)
		}
		for _, columns := range ranges {
			multiply(columns[0], columns[1])
		}
	}
}
