package gemm

import (
	"slices"

	"github.com/tflrun/tflrun/pal/simd/gen/asm"
)

// listTileHeights returns the register tile heights for each panel width in vectors, in descending order.
func listTileHeights(t *asm.Target, p Format) [][]int {
	if t.RegisterCount == 32 {
		return [][]int{{8, 4, 1}, {8, 4, 1}, {8, 3, 1}, {6, 2, 1}}
	}
	heights := [][]int{{8, 3, 1}, {6, 4, 2, 1}}
	if p.IsFloat() && !p.isSplitK { // a fused multiply-add leaves a register for a third vector of weights
		heights = append(heights, []int{4, 3, 2, 1})
	}
	return heights
}

func defineGemmX86(f *asm.File) {
	define := func(p Format, kStep int) {
		defineGemmKernels(f, p, kStep, listTileHeights(f.Target, p), (*Tile).multiplyRows)
		defineGemvKernels(f, p, kStep, len(listTileHeights(f.Target, p)))
	}
	for _, p := range ListX86Formats(f.Target) {
		define(p, p.GroupSize)
		switch {
		case p.GroupSize == 2:
			p.Name, p.Weight = "Int16Widening", "Int8"
			define(p, p.GroupSize)
		case p.IsFloat() || f.Has(asm.TwoSourcePermute|asm.LaneMasks):
			p.Name, p.isSplitK = p.Name+"SplitK", true
			define(p, 2*p.GroupSize)
		}
	}
	if !f.IsExtension() {
		defineNonSaturatingKernels(f)
		defineSignTransferKernels(f)
	}
}

// multiplyRows emits the k loop. Each iteration reads the inputs of every row at the next entry of kOffsets.
func (t *Tile) multiplyRows(weights asm.Reg) {
	cursor, offset := t.AllocReg(), t.AllocReg()
	rows := t.loadRowPointers(cursor, offset)
	t.Move(cursor, t.ParamField("kOffsets"))
	end := t.LoadReg(t.ParamField("kOffsets").Plus(8))
	t.ShiftLeft(end, 2)
	t.Add(end, cursor)
	// Floats are added in the same order for every tile height, so that results do not depend on the partitioning of the
	// rows.
	accumulatorSetCount := 1
	if len(t.Rows) == 1 && !t.IsFloat() {
		accumulatorSetCount = 4 / t.Width()
	}
	loadInputs := func(x asm.Vec, row int) { t.broadcastInputs(x, asm.Mem{Base: rows[row], Index: offset}) }
	prefetcher := t.newWeightPrefetcher(cursor)
	defer prefetcher.finish()
	emitIteration := func(accumulators []asm.Vecs) {
		t.LoadInt32(offset, asm.At(cursor, 0))
		prefetcher.prefetch()
		t.emitMultiplyAdds(accumulators, weights, loadInputs)
	}
	if !t.IsFloat() || len(t.Rows)*t.Width() < minUnrolledAccumulatorCount || t.Has(asm.EVEX) {
		t.emitKLoop(cursor, end, 4, accumulatorSetCount, emitIteration)
		return
	}
	iterationBytes := t.Width() * t.packedVectorBytes()
	t.Sub(end, 4*unrollCount)
	t.While(cursor, asm.LessEqual, end, func() {
		prefetcher.prefetch()
		for i := range unrollCount {
			t.LoadInt32(offset, asm.At(cursor, 4*i))
			t.Scope(func() { t.emitMultiplyAddsAt(t.Rows, asm.At(weights, i*iterationBytes), loadInputs) })
		}
		t.Add(weights, unrollCount*iterationBytes)
		t.Add(cursor, 4*unrollCount)
	})
	t.Add(end, 4*unrollCount)
	t.While(cursor, asm.NotEqual, end, func() {
		emitIteration(t.Rows)
		t.Add(cursor, 4)
	})
}

// An iteration of a float32 tile on AVX2 is so short that its scalar instructions matter, if another thread shares the core.
const unrollCount, minUnrolledAccumulatorCount = 4, 8

// loadRowPointers returns new registers with the address of each row of the tile. It clobbers rowOffsets and src.
func (t *Tile) loadRowPointers(rowOffsets, src asm.Reg) []asm.Reg {
	t.Move(rowOffsets, t.Param("rows"))
	t.Move(src, t.Param("src"))
	rows := t.AllocRegs(len(t.Rows))
	for i, row := range rows {
		t.LoadInt32(row, asm.Field(rowOffsets, "RowOffsets_Src").Plus(8*i))
		t.Add(row, src)
	}
	return rows
}

// emitMultiplyAdds emits one iteration of the k loop, and advances weights. load broadcasts the inputs of a row to x.
func (t *Tile) emitMultiplyAdds(accumulators []asm.Vecs, weights asm.Reg, load func(x asm.Vec, row int)) {
	t.emitMultiplyAddsAt(accumulators, asm.At(weights, 0), load)
	t.Add(weights, t.Width()*t.packedVectorBytes())
}

func (t *Tile) emitMultiplyAddsAt(accumulators []asm.Vecs, weights asm.Mem, load func(x asm.Vec, row int)) {
	if t.transfersSigns {
		t.emitSignTransferProducts(accumulators, weights, load)
		return
	}
	w, x := t.loadWeightOperands(weights, len(accumulators)), t.AllocVec()
	for i, row := range accumulators {
		load(x, i)
		for j, acc := range row {
			t.MulAdd(t.Function, acc, x, w[j])
		}
	}
}

func (t *Tile) broadcastInputs(x asm.Vec, inputs asm.Mem) {
	if t.isSplitK {
		t.EmitX86("VBROADCASTSD", x, inputs)
	} else {
		t.EmitX86("VBROADCASTSS", x, inputs)
	}
}

// packedVectorBytes returns the size of one vector of weights in memory.
func (t *Tile) packedVectorBytes() int {
	if t.widensWeights() {
		return t.VectorBytes / 2
	}
	return t.VectorBytes
}

// loadWeightOperands returns the weights of one iteration, as registers or memory operands. A single row is limited by
// memory latency, and on AVX2 memory operands let out-of-order execution run further ahead.
func (t *Tile) loadWeightOperands(weights asm.Mem, rows int) (w []any) {
	for i := range t.Width() {
		stored := weights.Plus(i * t.packedVectorBytes())
		switch {
		case t.widensWeights():
			w = append(w, t.AllocVec())
			t.EmitX86("VPMOVSXBW", w[i], stored)
		case rows == 1 && !t.Has(asm.DotProduct) && !t.Has(asm.EVEX):
			w = append(w, stored)
		default:
			w = append(w, t.Load(stored, 1)[0])
		}
	}
	return w
}

// emitKLoop runs body while cursor advances by stride up to end. A single row is limited by the latency of its
// multiply-adds, so consecutive iterations can use accumulatorSetCount separate sets of accumulators.
func (t *Tile) emitKLoop(cursor, end asm.Reg, stride, accumulatorSetCount int, body func(accumulators []asm.Vecs)) {
	emitIteration := func(accumulators []asm.Vecs) {
		t.Scope(func() { body(accumulators) })
		t.Add(cursor, stride)
	}
	if accumulatorSetCount == 1 {
		t.AlignCode(64)
		t.DoWhile(func() { emitIteration(t.Rows) }, cursor, asm.NotEqual, end)
		return
	}
	last := t.LoadReg(end)
	t.Sub(last, stride*accumulatorSetCount)
	t.If(cursor, asm.Less, last, func() {
		partial := slices.Collect(slices.Chunk(t.AllocZeros((accumulatorSetCount-1)*t.Width()), t.Width()))
		t.DoWhile(func() {
			emitIteration(t.Rows)
			for _, accumulators := range partial {
				emitIteration([]asm.Vecs{accumulators})
			}
		}, cursor, asm.LessEqual, last)
		for _, accumulators := range partial {
			t.Op(t.addInstruction(), t.Rows[0], t.Rows[0], accumulators)
		}
	})
	t.While(cursor, asm.NotEqual, end, func() { emitIteration(t.Rows) })
}
