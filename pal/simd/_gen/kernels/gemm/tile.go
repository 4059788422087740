package gemm

import (
	"math/bits"
	"slices"

	"github.com/tflrun/tflrun/pal/simd/gen/asm"
	"github.com/tflrun/tflrun/pal/simd/gen/kernels/requant"
)

// Tile is a register tile: a row of accumulator vectors for each of several output rows. GEMM and depthwise microkernels
// fill it differently, and share its epilogue.
type Tile struct {
	*asm.Function
	Format
	Rows []asm.Vecs
	// Params points to the microkernel's params, and Blocks to the epilogue block of the first column.
	Params, Blocks asm.Reg
	// BlockBytes is the asm.Reg or asm.Mem that holds the size of an epilogue block.
	BlockBytes any
	// WithMoreRegisters, if set, runs body with more free registers.
	WithMoreRegisters func(body func())
	// InterleaveFactor is the number of vectors of a row that were interleaved from one load. Narrowing restores their
	// order.
	InterleaveFactor int
	// height is the number of output rows. Each entry of Rows holds rowsPerEntry of them side by side.
	height, rowsPerEntry int
	// ElementCount is the number of elements of each row to store. It is less than the tile's width for a partial tile.
	ElementCount asm.Mem
	// Spill is stack memory for a partial tile, on targets without lane masks.
	Spill asm.Mem
	// NextRow returns the address of a row's output, using the temporary register. It is called for the rows in order.
	NextRow func(temp asm.Reg, row int) asm.Mem
	// isHalfWidth says that a row has only half a vector of outputs.
	isHalfWidth bool
	// hasPostOps says that the function has the parameters residual, residualOffsets and firstChannel.
	hasPostOps bool
	// invariants is set in the GEMM microkernels of ARM64.
	invariants *arm64Invariants
	// branchUnlessAdjacent, if set, jumps to otherwise unless the output rows have rowBytes each and are contiguous.
	branchUnlessAdjacent func(temp asm.Reg, rowBytes int, otherwise asm.Label)
}

// EpilogueField returns a field of the gemm.Epilogue with which the struct at params starts.
func EpilogueField(params asm.Reg, name string) asm.Mem {
	return asm.Field(params, "gemm_Epilogue_"+name)
}

// ParamField returns a field of the output package's params struct.
func (t *Tile) ParamField(name string) asm.Mem { return asm.Field(t.Params, "params_"+name) }

func (t *Tile) epilogueField(name string) asm.Mem { return EpilogueField(t.Params, name) }
func (t *Tile) rule() asm.Mem                     { return t.epilogueField("mode").Field("requant_Mode_Rule") }
func (t *Tile) Width() int                        { return len(t.Rows[0]) }

func (t *Tile) columns() []asm.Vecs {
	columns := make([]asm.Vecs, t.Width())
	for _, row := range t.Rows {
		for j, v := range row {
			columns[j] = append(columns[j], v)
		}
	}
	return columns
}

// InitAccumulators allocates the accumulators and loads their initial values. It sets weights to the address after the
// epilogue blocks.
func (t *Tile) InitAccumulators(height, width int, weights asm.Reg) {
	t.allocateAccumulators(height, width)
	t.Move(weights, t.Blocks)
	if t.isSplitK {
		t.initSplitKAccumulators(weights)
		return
	}
	t.Schedule(func() {
		for _, column := range t.columns() {
			t.LoadBytes(column[0], requant.PlaneAddress(t.Function, weights, requant.PlaneBias), t.VectorBytes)
			t.Copy(column[1:], column[:1])
			t.Add(weights, t.BlockBytes)
		}
	})
}

func (t *Tile) allocateAccumulators(height, width int) {
	t.Rows = slices.Collect(slices.Chunk(t.AllocVecs(height*width), width))
	t.height, t.rowsPerEntry = height, 1
}

// StoreMask is the mask register that holds a bit for each element of a row to store.
const StoreMask asm.Mask = 2

// EmitEpilogue requantizes, clamps and stores the tile.
func (t *Tile) EmitEpilogue() {
	if t.isSplitK {
		t.reduceLanePairs()
	}
	if t.IsFloat() {
		t.emitFloatEpilogue()
		return
	}
	if t.Has(asm.Q31Multiply) {
		t.emitEpilogueARM64()
		return
	}
	t.scaleAndStore(func() { t.store8(t.narrowToBytes()) }, func() {})
}

// scaleAndStore emits every rule but the high-half rules, and then either store8, or a wider store and afterWideStore.
func (t *Tile) scaleAndStore(store8, afterWideStore func()) {
	requant.ScaleColumns(t.Function, t.epilogueField("mode"), t.Blocks, t.BlockBytes, t.columns(), requant.HasSplitRules(t.Target))
	cases := []asm.SwitchCase{asm.Case("gemm_Store8", store8)}
	if t.InterleaveFactor <= 2 {
		cases = append(cases,
			asm.Case("gemm_Store16", func() { t.store16(); afterWideStore() }),
			asm.Case("gemm_Store32", func() { t.store32(); afterWideStore() }))
	}
	t.Switch(t.epilogueField("storeType"), cases...)
}

// groupForBytes returns the accumulators that narrow into each register of bytes. Narrow rows share a register, which saves
// instructions.
func (t *Tile) groupForBytes() (groups []asm.Vecs) {
	for rows := range slices.Chunk(t.Rows, 4/t.Width()) {
		groups = append(groups, slices.Concat(rows...))
	}
	return groups
}

// narrowToBytes leaves the outputs in the first register of each group. They are unsigned, so that saturation alone
// implements most activations.
func (t *Tile) narrowToBytes() (groups []asm.Vecs) {
	int32Groups := t.groupForBytes()
	saturate := func() {
		t.Schedule(func() {
			for _, group := range int32Groups {
				groups = append(groups, t.Pack(group, 4, true))
			}
		})
		int16Vectors := slices.Concat(groups...)
		if requant.HasSplitRules(t.Target) {
			t.If(t.rule(), asm.GreaterEqual, "$const_requant_ScaleSplitUp", func() { requant.HalveRoundingUp(t.Function, int16Vectors) })
		}
		t.addZeroPoint(int16Vectors)
	}
	if requant.HasMantissaRule(t.Target) {
		done := t.NewLabel("packed")
		t.BranchToColdPath(t.rule(), asm.NotEqual, "$const_requant_ScaleMantissa", done, saturate)
		t.Scope(func() { requant.PackTruncating(t.Function, int32Groups) })
		t.BindLabel(done)
	} else {
		saturate()
	}
	t.Schedule(func() {
		for i, group := range groups {
			groups[i] = t.Pack(group, 2, false)
		}
	})
	return groups
}

// addZeroPoint adds the output's zero point to int16 lanes.
func (t *Tile) addZeroPoint(x asm.Vecs) {
	t.IfUnlikely(t.epilogueField("hasZeroPoint"), asm.NotEqual, 0, func() { t.Op(asm.AddSatI16, x, x, t.Splat(t.epilogueField("zeroPoint"))) })
}

// store8 clamps and stores the result of narrowToBytes.
func (t *Tile) store8(groups []asm.Vecs) {
	t.clampAndFlipBytes(slices.Concat(groups...))
	t.store(1, groups, 4/t.Width())
}

// signBits converts four bytes between int8 and uint8.
const signBits = 0x80808080

// clampAndFlipBytes clamps unsigned bytes, restores their order, and converts them to the signedness of the output.
func (t *Tile) clampAndFlipBytes(packed asm.Vecs) {
	t.IfUnlikely(t.epilogueField("hasClamp"), asm.NotEqual, 0, func() {
		t.Op(asm.MaxU8, packed, packed, t.Splat(t.epilogueField("min")))
		t.Op(asm.MinU8, packed, packed, t.Splat(t.epilogueField("max")))
	})
	if t.InterleaveFactor < 4 {
		t.RestoreOrder(packed, 4/t.InterleaveFactor)
	}
	if t.Has(asm.BytePairMultiply) { // such targets multiply unsigned inputs, so most outputs stay unsigned
		t.IfUnlikely(t.epilogueField("flipsSign"), asm.NotEqual, 0, func() { t.Op(asm.Xor, packed, packed, t.SplatBits(signBits)) })
	} else {
		t.If(t.epilogueField("flipsSign"), asm.NotEqual, 0, func() { t.OpU32(asm.Xor, packed, packed, signBits) })
	}
}

func (t *Tile) store16() {
	all := slices.Concat(t.Rows...)
	t.If(t.epilogueField("hasZeroPoint"), asm.NotEqual, 0, func() { t.Op(asm.AddI32, all, all, t.Splat(t.epilogueField("zeroPoint"))) })
	t.If(t.epilogueField("hasClamp"), asm.NotEqual, 0, func() {
		t.Op(asm.MaxI32, all, all, t.Splat(t.epilogueField("min")))
		t.Op(asm.MinI32, all, all, t.Splat(t.epilogueField("max")))
	})
	var groups []asm.Vecs
	for _, row := range t.Rows {
		groups = append(groups, t.Pack(row, 4, true))
	}
	if t.InterleaveFactor == 1 {
		t.RestoreOrder(slices.Concat(groups...), 2)
	}
	t.store(2, groups, 1)
}

func (t *Tile) store32() {
	if t.InterleaveFactor == 2 {
		for pair := range slices.Chunk(slices.Concat(t.Rows...), 2) {
			t.Interleave128(pair)
		}
	}
	t.store(4, t.Rows, 1)
}

// store writes groups of registers. Each group holds rowsPerGroup rows, whose elements have size bytes.
func (t *Tile) store(size int, groups []asm.Vecs, rowsPerGroup int) {
	elementCount := t.Width() * t.LaneCount()
	if t.isHalfWidth {
		elementCount /= 2
	}
	rowBytes := elementCount * size / t.rowsPerEntry
	rowsPerGroup *= t.rowsPerEntry
	dst, temp := t.AllocReg(), t.AllocVec()
	storeRows := func(getAddress func(row int) asm.Mem) {
		for row := range t.height {
			m := getAddress(row)
			if t.Arch == asm.ARM64 && m.Index != "" && rowBytes > t.VectorBytes { // no store has both an index and an offset
				t.LoadAddress(dst, m)
				m = asm.At(dst, 0)
			}
			for storedBytes := 0; storedBytes < rowBytes; {
				offset := row%rowsPerGroup*rowBytes + storedBytes
				v := groups[row/rowsPerGroup][offset/t.VectorBytes]
				if !t.Has(asm.LaneMasks) && offset%t.VectorBytes == 16 && rowBytes-storedBytes >= 16 {
					t.Store128(m.Plus(storedBytes), v, 1)
					storedBytes += 16
					continue
				}
				if offset%t.VectorBytes > 0 {
					t.RotateBytes(temp, v, offset%t.VectorBytes)
					v = temp
				}
				storedBytes += t.storePartialRow(m.Plus(storedBytes), v, size, storedBytes/t.VectorBytes, min(rowBytes-storedBytes, t.VectorBytes))
			}
		}
	}
	storeDirectly := func() {
		storeRows(func(row int) asm.Mem { return t.NextRow(dst, row) })
	}
	done := t.NewLabel("stored")
	defer t.BindLabel(done)
	// Narrow rows that share a register can often be stored together.
	if t.branchUnlessAdjacent != nil && rowsPerGroup > 1 && t.height%rowsPerGroup == 0 && rowsPerGroup*rowBytes == t.VectorBytes {
		separateRows := t.NewLabel("separateRows")
		t.Scope(func() { t.branchUnlessAdjacent(dst, rowBytes, separateRows) })
		first := t.NextRow(dst, 0)
		for i, group := range groups {
			t.StoreBytes(first.Plus(i*t.VectorBytes), group[0], t.VectorBytes)
		}
		t.Jump(done)
		t.BindLabel(separateRows)
	}
	if t.Has(asm.LaneMasks) {
		for i := 1; i*t.VectorBytes < rowBytes; i++ {
			t.Masks.ShiftRight(StoreMask+asm.Mask(i), StoreMask, i*t.VectorBytes/size)
		}
		storeDirectly()
		return
	}
	t.BranchToColdPath(t.ElementCount, asm.Less, elementCount, done, func() {
		storeRows(func(row int) asm.Mem { return t.Spill.Plus(row * rowBytes) })
		copyOut := func() { t.copySpill(dst, size, rowBytes) }
		if t.WithMoreRegisters != nil {
			t.WithMoreRegisters(copyOut)
		} else {
			copyOut()
		}
	})
	storeDirectly()
}

// storePartialRow stores at most bytes from v, which is register index of its row, and returns the number of bytes stored.
func (t *Tile) storePartialRow(m asm.Mem, v asm.Vec, size, index, bytes int) int {
	if t.Has(asm.LaneMasks) {
		t.Masks.Store(m, StoreMask+asm.Mask(index), v, size, bytes)
		return bytes
	}
	for bytes&(bytes-1) != 0 {
		bytes &= bytes - 1
	}
	t.StoreBytes(m, v, bytes)
	return bytes
}

// copySpill copies the first ElementCount elements of each spilled row to the output, in one piece for each bit of that count.
func (t *Tile) copySpill(dst asm.Reg, size, rowBytes int) {
	rowAddresses := t.Spill.Plus(len(t.Rows) * rowBytes)
	for row := range t.Rows {
		t.LoadAddress(dst, t.NextRow(dst, row))
		t.Move(rowAddresses.Plus(8*row), dst)
	}
	offset, src, address, v := t.LoadReg(0), t.AllocReg(), t.AllocReg(), t.AllocVec()
	for pieceBytes := 1 << (bits.Len(uint(rowBytes-1)) - 1); pieceBytes >= size; pieceBytes /= 2 {
		t.Move(dst, t.ElementCount)
		t.And(dst, pieceBytes/size)
		t.If(dst, asm.NotEqual, 0, func() {
			t.LoadAddress(src, t.Spill)
			t.Add(src, offset)
			t.LoadAddress(address, rowAddresses)
			t.RepeatNonzero(t.LoadReg(len(t.Rows)), func() {
				t.Move(dst, asm.At(address, 0))
				for i := 0; i < pieceBytes; i += t.VectorBytes {
					t.LoadBytes(v, asm.At(src, i), min(pieceBytes, t.VectorBytes))
					t.StoreBytes(asm.Mem{Base: dst, Index: offset, Offset: i}, v, min(pieceBytes, t.VectorBytes))
				}
				t.Add(address, 8)
				t.Add(src, rowBytes)
			})
			t.Add(offset, pieceBytes)
		})
	}
}

// AllocSpill reserves the stack memory of Tile.Spill.
func AllocSpill(k *asm.Function, height, width int) asm.Mem {
	if k.Has(asm.LaneMasks) {
		return asm.Mem{}
	}
	return k.AllocStack(height * (width*k.VectorBytes + 8))
}
