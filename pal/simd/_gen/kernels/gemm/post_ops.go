package gemm

import (
	"slices"

	"github.com/tflrun/tflrun/pal/simd/gen/asm"
)

// emitFloatEpilogue adds the residual, clamps, scales the negative outputs, and stores the tile. A bound that is infinite
// is skipped, since the comparisons compete with the multiplications.
func (t *Tile) emitFloatEpilogue() {
	all := slices.Concat(t.Rows...)
	hasPostOps := t.hasPostOps && t.rowsPerEntry == 1
	if hasPostOps {
		t.If(t.Param("residual"), asm.NotEqual, 0, t.addResidual)
	}
	t.If(t.epilogueField("hasClamp"), asm.NotEqual, 0, func() {
		t.Op(asm.MaxF32, all, t.Splat(t.epilogueField("min")), all)
		t.If(t.epilogueField("hasFloatMax"), asm.NotEqual, 0, func() { t.Op(asm.MinF32, all, t.Splat(t.epilogueField("max")), all) })
	})
	if hasPostOps {
		t.IfUnlikely(t.epilogueField("negativeSlopes"), asm.NotEqual, 0, t.scaleNegatives)
	}
	t.store(4, t.Rows, 1)
}

// addResidual adds a row of the residual to each row of the tile, and advances the parameter residualOffsets.
func (t *Tile) addResidual() {
	residual, rowOffsets, offset := t.LoadParam("residual"), t.LoadParam("residualOffsets"), t.AllocReg()
	addressRow := func(row int) asm.Mem {
		t.LoadInt32(offset, asm.At(rowOffsets, 4*row))
		t.Add(offset, residual)
		return asm.At(offset, 0)
	}
	channelCount := t.LoadReg(t.epilogueField("residualChannelCount"))
	t.Sub(channelCount, t.Param("firstChannel"))
	added := t.NewLabel("added")
	t.BranchToColdPath(channelCount, asm.Less, t.Width()*t.LaneCount(), added, func() {
		for j, column := range t.columns() {
			t.Branch(channelCount, asm.LessEqual, 0, added)
			t.Scope(func() {
				load, values := t.preparePrefixLoad(channelCount), t.AllocVec()
				for i, accumulator := range column {
					load(values, addressRow(i).Plus(j*t.VectorBytes))
					t.Op1(asm.AddF32, accumulator, accumulator, values)
				}
			})
			t.Sub(channelCount, t.LaneCount())
		}
	})
	for i, row := range t.Rows {
		t.Scope(func() { t.addVectors(row, addressRow(i)) })
	}
	t.BindLabel(added)
	t.Add(rowOffsets, 4*len(t.Rows))
	t.Move(t.Param("residualOffsets"), rowOffsets)
}

// addVectors adds the consecutive vectors at m to row.
func (t *Tile) addVectors(row asm.Vecs, m asm.Mem) {
	if !t.Has(asm.MemoryOperands) {
		t.Op(asm.AddF32, row, row, t.Load(m, len(row)))
		return
	}
	for i, accumulator := range row {
		t.EmitX86("VADDPS", accumulator, accumulator, m.Plus(i*t.VectorBytes))
	}
}

// preparePrefixLoad returns a function that loads up to count float32 values, and clears the other lanes. count is
// positive.
func (t *Tile) preparePrefixLoad(count asm.Reg) func(v asm.Vec, m asm.Mem) {
	switch {
	case t.Has(asm.LaneMasks):
		t.Masks.Set(asm.RemainderMask, count)
		return func(v asm.Vec, m asm.Mem) { t.Masks.Load(v, asm.RemainderMask, m, 4, t.VectorBytes) }
	case t.Arch == asm.X86:
		mask := t.AllocVecs(1)
		t.Emit("VMOVQ %s, X%d", count, mask[0])
		t.SplatLane0(mask[0])
		t.Scope(func() { t.Compare(asm.GreaterI32, mask, mask, t.ConstSequence(0, 1)) })
		return func(v asm.Vec, m asm.Mem) { t.EmitX86("VMASKMOVPS", v, mask[0], m) }
	}
	return func(v asm.Vec, m asm.Mem) {
		loaded, third := t.NewLabel("loaded"), t.AllocVec()
		for _, elementCount := range []int{1, 2} {
			t.LoadBytes(v, m, 4*elementCount)
			t.Branch(count, asm.Equal, elementCount, loaded)
		}
		t.LoadBytes(third, m.Plus(8), 4)
		t.Op1(asm.ZipLow64, v, v, third)
		t.Branch(count, asm.Equal, 3, loaded)
		t.LoadBytes(v, m, t.VectorBytes)
		t.BindLabel(loaded)
		t.FreeVecs(third)
	}
}

// scaleNegatives multiplies each negative output by the slope of its channel.
func (t *Tile) scaleNegatives() {
	slopes, zeros := t.LoadReg(t.epilogueField("negativeSlopes")), t.AllocZeros(1)
	t.AddScaled(slopes, t.LoadParam("firstChannel"), 4)
	for j, column := range t.columns() {
		t.Scope(func() {
			slope, scaled := t.Load(asm.At(slopes, j*t.VectorBytes), 1), t.AllocVecs(1)
			for output := range slices.Chunk(column, 1) {
				t.Op(asm.MulF32, scaled, output, slope)
				t.ReplaceWhere(output, scaled, asm.GreaterF32, zeros, output)
			}
		})
	}
}
