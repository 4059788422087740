package gemm

import (
	"math/bits"
	"slices"

	"github.com/tflrun/tflrun/pal/simd/gen/asm"
)

// arm64Gemm describes the ARM64 microkernels of one format.
type arm64Gemm struct {
	Format
	kStep int
	// heights lists the tile heights for panels of up to two vectors, and for wider ones.
	heights  [2][]int
	multiply func(l *arm64Loop)
}

func listARM64Gemms(t *asm.Target) []arm64Gemm {
	newGemm := func(name, operands string, group, kStep int, heights [2][]int, multiply func(*arm64Loop)) arm64Gemm {
		return arm64Gemm{Format: Format{Name: name, Input: operands, Weight: operands, GroupSize: group}, kStep: kStep, heights: heights, multiply: multiply}
	}
	tallTiles, shortTiles := [2][]int{{8, 3, 1}, {6, 2, 1}}, [2][]int{{4, 1}, {3, 1}}
	switch {
	case !t.IsExtension():
		return []arm64Gemm{
			newGemm("Float32", "Float32", 1, 2, tallTiles, (*arm64Loop).multiplyByElement),
			newGemm("Float32ShortK", "Float32", 1, 1, tallTiles, (*arm64Loop).multiplyByElement),
			newGemm("Int16", "Int16", 1, 4, tallTiles, (*arm64Loop).multiplyByElement),
			newGemm("Int8ShortK", "Int8", 2, 4, shortTiles, func(l *arm64Loop) { l.multiplyPairs(false) }),
			newGemm("Int8", "Int8", 2, 8, shortTiles, func(l *arm64Loop) { l.multiplyPairs(false) }),
			newGemm("Int8Paired", "Int8", 2, 8, shortTiles, func(l *arm64Loop) { l.multiplyPairs(true) }),
			newGemm("Int8PairedShortK", "Int8", 2, 4, shortTiles, func(l *arm64Loop) { l.multiplyPairs(true) }),
			newGemm("Int8RGB", "Int8", 2, 12, shortTiles, func(l *arm64Loop) { l.multiplyPairs(true) }),
		}
	case t.Adds(asm.DotProduct):
		return []arm64Gemm{
			newGemm("Int8", "Int8", 4, 8, tallTiles, (*arm64Loop).multiplyByElement),
			newGemm("Int8ShortK", "Int8", 4, 4, tallTiles, (*arm64Loop).multiplyByElement),
			newGemm("Int8RGB", "Int8", 4, 12, tallTiles, (*arm64Loop).multiplyByElement),
			newGemm("Int8LongK", "Int8", 4, 16, tallTiles, (*arm64Loop).multiplyByElement),
		}
	case t.Adds(asm.MatrixMultiply):
		return []arm64Gemm{newGemm("Int8", "Int8", 8, 8, [2][]int{{8, 2, 1}, {6, 2, 1}}, (*arm64Loop).multiplyMatrices)}
	}
	return nil
}

func defineGemmARM64(f *asm.File) {
	for _, g := range listARM64Gemms(f.Target) {
		heights := [][]int{g.heights[0], g.heights[0], g.heights[1], g.heights[1]}
		defineKernelsARM64(f, g.Format, g.kStep, heights, func(t *Tile, weights asm.Reg) { g.multiply(t.newARM64Loop(g.kStep, weights)) })
	}
	switch {
	case !f.IsExtension():
		skewed := Format{Name: skewedName, Input: "Int8", Weight: "Int8", GroupSize: 2}
		defineKernelsARM64(f, skewed, skewedKStep, slices.Repeat([][]int{{4, 2, 1}}, 4), (*Tile).multiplySkewed)
		f.Install("t.hasHighHalfRules = true")
	case f.Adds(asm.DotProduct):
		f.Install("t.int8Paired, t.int8PairedShortK, t.int8Skewed = nil, nil, nil")
	case f.Adds(asm.OutOfOrder):
		defineOutOfOrderGemms(f)
	case f.Adds(asm.MatrixMultiply):
		f.Install("t.int8ShortK, t.int8RGB, t.int8LongK = nil, nil, nil // two SDOT iterations take longer than one SMMLA iteration")
	}
}

// arm64Loop is the software-pipelined k loop of an ARM64 microkernel: each iteration loads the first operands of the next.
type arm64Loop struct {
	*Tile
	kStep int
	// The inputs of a row are at its start plus offset. offset is loaded from kOffsets at end plus next, where next counts
	// up to 0.
	starts                     []asm.Reg
	weights, offset, next, end asm.Reg
	// The vectorCount weight vectors of an iteration rotate through the registers of ring.
	ring        asm.Vecs
	vectorCount int
	// reloadOffsets leads from weights to each of some consecutive weight vectors. weights advances after those.
	// In llvm-mca's in-order models, every other addressing mode stalls the multiplications.
	reloadOffsets []asm.Reg
	// burst is how many loads the schedule groups together, or 0 to spread them out.
	burst int
}

func (t *Tile) newARM64Loop(kStep int, weights asm.Reg) *arm64Loop {
	l := &arm64Loop{Tile: t, kStep: kStep, weights: weights, offset: t.AllocReg()}
	l.starts = t.loadRowAddresses(l.offset)
	l.vectorCount = t.Width() * kStep / t.GroupSize * t.WeightBytes() / t.VectorBytes
	return l
}

// loadRowAddresses returns a register with the address of the first input of each row. It clobbers temp.
func (t *Tile) loadRowAddresses(temp asm.Reg) []asm.Reg {
	if t.invariants != nil && t.invariants.isSingleRow {
		return []asm.Reg{t.LoadParam("src")}
	}
	src, rows := t.ReadRegInto(temp, t.Param("src")), t.ReadReg(t.Param("rows"))
	addresses := t.AllocRegs(len(t.Rows))
	for i := 0; i < len(addresses); i += 2 {
		// The low 32 bits of a RowOffsets are its Src.
		if entry := asm.At(rows, 8*i); i+1 < len(addresses) {
			t.Emit("LDP %v, (%s, %s)", entry, addresses[i], addresses[i+1])
		} else {
			t.Move(addresses[i], entry)
		}
	}
	for _, address := range addresses {
		t.Emit("ADD %s.SXTW, %s, %[1]s", address, src)
	}
	return addresses
}

// run emits the loop. load reads the inputs of the first iteration. emitIteration multiplies, and loads the inputs of the
// next iteration if hasNext is true.
func (l *arm64Loop) run(load func(), emitIteration func(hasNext bool)) {
	if l.ring == nil {
		l.ring = l.AllocVecs(findLargestDivisor(l.vectorCount, l.FreeVecCount()))
	}
	firstWeights := l.weights
	if invariants := l.invariants; invariants != nil {
		l.end, l.next, l.reloadOffsets = l.ReadReg(invariants.kEnd), l.LoadReg(invariants.kStart), invariants.reloadOffsets
		firstWeights = l.ReadRegInto(l.weights, invariants.weights)
	} else {
		l.end, l.next = loadKRange(l.Function, l.Params)
		l.reloadOffsets = loadReloadOffsets(l.Function)
	}
	l.reloadOffsets = l.reloadOffsets[:findLargestDivisor(l.vectorCount, len(l.reloadOffsets))]
	l.Schedule(func() {
		l.loadNextOffset()
		load()
		for i, w := range l.ring {
			l.LoadBytes(w, asm.At(firstWeights, i*l.VectorBytes), l.VectorBytes)
		}
		l.LoadAddress(l.weights, asm.At(firstWeights, len(l.ring)*l.VectorBytes))
	})
	l.If(l.next, asm.NotEqual, 0, func() {
		top := l.NewLabel("kLoop")
		l.BindLabel(top)
		l.ScheduleInBursts(l.burst, func() { emitIteration(true) })
		l.Emit("CBNZ %s, %s", l.next, top)
	})
	l.ScheduleInBursts(l.burst, func() { emitIteration(false) })
}

func findLargestDivisor(dividend, maxDivisor int) int {
	for dividend%maxDivisor != 0 {
		maxDivisor--
	}
	return maxDivisor
}

func (l *arm64Loop) loadNextOffset() {
	l.Emit("MOVW (%s)(%s), %s", l.end, l.next, l.offset)
	l.Add(l.next, 4)
}

// reloadWeights must follow the last use of a weight vector. It loads the next vector that uses the same register.
func (l *arm64Loop) reloadWeights(vector int, hasNext bool) {
	if vector+len(l.ring) >= l.vectorCount && !hasNext {
		return
	}
	index := vector % len(l.reloadOffsets)
	l.LoadBytes(l.ring.At(vector), asm.Mem{Base: l.weights, Index: l.reloadOffsets[index]}, l.VectorBytes)
	if index == len(l.reloadOffsets)-1 {
		l.Add(l.weights, len(l.reloadOffsets)*l.VectorBytes)
	}
}

// runWith emits a loop that keeps all inputs of an iteration in registers, and calls apply for each weight vector.
func (l *arm64Loop) runWith(load func(), apply func(vector int, w asm.Vec)) {
	l.run(load, func(hasNext bool) {
		for vector := range l.vectorCount {
			apply(vector, l.ring.At(vector))
			l.reloadWeights(vector, hasNext)
		}
		if hasNext {
			l.loadNextOffset()
			load()
		}
	})
}

// multiplyByElement keeps the kStep inputs of each row in one register, and multiplies the weights by each of its elements.
func (l *arm64Loop) multiplyByElement() {
	l.PreferLowVecs() // for SMLAL16ByElement
	inputs, elementBytes := l.AllocVecs(len(l.Rows)), l.GroupSize*TypeBytes[l.Input]
	instructions := map[string][]asm.Instruction{"Float32": {asm.FMLAByElement}, "Int16": asm.SMLAL16ByElement[:], "Int8": {asm.SDOTByElement}}[l.Input]
	l.runWith(func() { l.loadInputs(inputs) }, func(vector int, w asm.Vec) {
		for half, in := range instructions {
			index := vector*len(instructions) + half
			for i, row := range l.Rows {
				l.OpByElementARM64(in, row[index%l.Width()], w, inputs[i], index/l.Width()*elementBytes, elementBytes)
			}
		}
	})
}

// multiplyMatrices uses SMMLA, which accumulates blocks of two rows by two channels.
func (l *arm64Loop) multiplyMatrices() {
	rows, starts := l.Rows, l.starts
	if len(rows)%2 != 0 {
		rows = append(slices.Clone(rows), l.AllocVecs(l.Width()))
	}
	// Each pair of accumulators is transposed into two blocks: one in the register that the previous pair freed, and one in
	// the pair's second register.
	var upper, lower asm.Vecs
	for pair := range slices.Chunk(rows, 2) {
		upper, lower = append(upper, pair[0]...), append(lower, pair[1]...)
	}
	blocks := append(l.AllocVecs(1), upper...)
	for i := range upper {
		l.Op1(asm.ZipLow64, blocks[i], upper[i], lower[i])
		l.Op1(asm.ZipHigh64, lower[i], upper[i], lower[i])
	}
	l.FreeVecs(blocks[len(upper)])
	inputs, oddRowInputs := l.AllocVecs(len(rows)/2), l.AllocVecs(len(starts)/2)
	l.runWith(func() {
		for i, x := range inputs {
			l.LoadBytes(x, asm.Mem{Base: starts[2*i], Index: l.offset}, 8)
			if 2*i+1 < len(starts) {
				l.LoadBytes(oddRowInputs[i], asm.Mem{Base: starts[2*i+1], Index: l.offset}, 8)
				l.Op1(asm.ZipLow64, x, x, oddRowInputs[i])
			}
		}
	}, func(vector int, w asm.Vec) {
		for i, x := range inputs {
			l.Op1(asm.SMMLA, []asm.Vecs{blocks, lower}[vector%2][i*l.Width()+vector/2], x, w)
		}
	})
	for i := range slices.Backward(upper) {
		l.Op1(asm.ZipLow64, upper[i], blocks[i], lower[i])
		l.Op1(asm.ZipHigh64, lower[i], blocks[i], lower[i])
	}
}

// maxRGBSegmentSize is the number of inputs of an Int8RGB iteration that may have nonzero weights.
const maxRGBSegmentSize = 10

// multiplyPairs multiplies bytes into 16 bits, twice as many at once as into 32. If paired, it also adds two such
// products before widening them, which overflows if all four operands are -128.
func (l *arm64Loop) multiplyPairs(paired bool) {
	inputs := l.AllocVecs(len(l.Rows))
	l.ring, l.burst = l.AllocVecs(l.Width()), 4
	multiply := func(in [2]asm.Instruction, dst, x asm.Vec, pair, column int) {
		index := pair*l.Width() + column
		l.Op1(in[index%2], dst, l.ring[index/2], x)
	}
	l.run(func() { l.loadInputs(inputs) }, func(hasNext bool) {
		for first := 0; first < l.kStep; first += 4 {
			pairCount := min(2, (maxRGBSegmentSize-first)/2)
			for i, row := range l.Rows {
				var products asm.Vecs
				for pair := range pairCount {
					x := l.AllocVec()
					l.SplatLane16ARM64(x, inputs[i], first/2+pair)
					for j := range row {
						if paired && pair == 1 {
							multiply(asm.SMLAL8, products[j], x, pair, j)
						} else {
							products = append(products, l.AllocVec())
							multiply(asm.SMULL8, products[j], x, pair, j)
						}
					}
					l.FreeVecs(x)
					if !paired || pair == pairCount-1 {
						l.Op(asm.SADALP16, row, products)
						l.FreeVecs(products...)
						products = nil
					}
				}
			}
			for vector := range l.ring {
				l.reloadWeights(first/4*len(l.ring)+vector, hasNext)
			}
		}
		if hasNext {
			l.loadNextOffset()
			l.loadInputs(inputs)
		}
	})
}

// loadInputs loads the kStep inputs of each row into one register per row. The size is rounded up to a power of two.
func (l *arm64Loop) loadInputs(inputs asm.Vecs) {
	for i, x := range inputs {
		l.LoadBytes(x, asm.Mem{Base: l.starts[i], Index: l.offset}, 1<<bits.Len(uint(l.kStep*TypeBytes[l.Input]-1)))
	}
}
