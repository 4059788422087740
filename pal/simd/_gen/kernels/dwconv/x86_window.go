package dwconv

import (
	"slices"

	"github.com/tflrun/tflrun/pal/simd/gen/asm"
	"github.com/tflrun/tflrun/pal/simd/gen/kernels/gemm"
)

// listFormatsX86 adds to the formats of GEMM one that widens bytes as it loads them, for targets without DotProduct.
func listFormatsX86(t *asm.Target) []gemm.Format {
	formats := gemm.ListX86Formats(t)
	if t.Has(asm.DotProduct) {
		return formats
	}
	bytes := formats[1]
	bytes.Name, bytes.Input = "Int8", "Uint8"
	return append(formats, bytes)
}

// tapUse adds a group of taps to one row of the tile, with weights that start at the given vector.
type tapUse struct {
	row    asm.Vecs
	vector int
}

func accumulateWindowX86(t *gemm.Tile, w variant, state *loopState, weights asm.Reg) {
	s := &x86Window{Tile: t, variant: w, state: state, weights: weights, row: t.AllocReg()}
	if s.widensInputs() && t.VectorBytes == 32 {
		s.pairShuffles = t.Load(t.Data(pairShuffles()...), 2)
	}
	if w.kernelSize == 0 {
		state.withColumnRegisters(s.accumulateListedTaps)
		return
	}
	groups := slices.Collect(slices.Chunk(append([]asm.Reg{""}, state.columns[:w.kernelSize-1]...), t.GroupSize))
	for g, columns := range groups {
		if g > 0 {
			t.Add(weights, w.kernelSize*s.vectorsPerGroup()*t.VectorBytes)
		}
		t.Scope(func() { s.accumulateColumns(columns) })
	}
}

// x86Window accumulates a window into a register tile on x86.
type x86Window struct {
	*gemm.Tile
	variant
	state        *loopState
	weights, row asm.Reg
	// pairShuffles is set if 8-bit inputs are widened by shuffles, which works only for vectors of two 128-bit blocks.
	pairShuffles asm.Vecs
}

// widensInputs reports whether 8-bit inputs are multiplied as pairs of int16.
func (t *x86Window) widensInputs() bool { return t.Input == "Uint8" && t.Weight == "Int16" }

// pairShuffles returns two shuffles of 128 bits that hold 8 bytes of each of two taps. They widen and interleave the first
// and the last four.
func pairShuffles() (values []uint32) {
	for i := range uint32(16) {
		element := i/8*4 + i%4
		values = append(values, 0x80008000|element|(8+element)<<16)
	}
	return values
}

// vectorsPerGroup returns how many vectors of weights a group of taps has.
func (t *x86Window) vectorsPerGroup() int { return t.termCount * t.Width() }

func (t *x86Window) accumulateListedTaps() {
	offsets, remainingCount := t.LoadReg(t.ParamField("tapOffsets")), t.LoadReg(t.ParamField("tapOffsets").Plus(8))
	t.DoWhile(func() {
		taps, loadedWeights := t.addressTaps(loadTapOffsets(t.Tile, offsets, t.GroupSize)), t.preloadWeights(t.vectorsPerGroup())
		t.Move(t.row, t.state.src)
		for _, accumulators := range t.Rows {
			t.accumulateTaps(taps, loadedWeights, []tapUse{{accumulators, 0}})
			t.Add(t.row, t.ParamField("srcRowStride"))
		}
		t.Add(t.weights, t.vectorsPerGroup()*t.VectorBytes)
		t.Add(offsets, 4*t.GroupSize)
		t.Sub(remainingCount, t.GroupSize)
	}, remainingCount, asm.Greater, 0)
}

// accumulateColumns accumulates all rows of a group of window columns. An unpaired last column pairs vertically adjacent
// taps.
func (t *x86Window) accumulateColumns(columns []asm.Reg) {
	rowStep := 1
	if t.GroupSize == 2 && len(columns) == 1 {
		rowStep = 2
	}
	loadedWeights, inputRows := t.preloadWeights((t.kernelSize+rowStep-1)/rowStep*t.vectorsPerGroup()), (len(t.Rows)-1)*t.stride+t.kernelSize
	rows := t.newRowCursor(columns)
	for y := range inputRows {
		var uses []tapUse
		for i, accumulators := range t.Rows {
			tap := y - i*t.stride
			if tap >= 0 && tap < t.kernelSize && tap%rowStep == 0 {
				uses = append(uses, tapUse{accumulators, tap / rowStep * t.vectorsPerGroup()})
			}
		}
		if uses != nil {
			t.accumulateTaps(rows.addressRows(y, min(rowStep, inputRows-y)), loadedWeights, uses)
		}
	}
}

// rowCursor addresses the taps of a group of window columns in ascending input rows.
type rowCursor struct {
	*x86Window
	columns []asm.Reg
	// y is the input row that x86Window.row points to. For a single column, it points to that column.
	y int
}

func (t *x86Window) newRowCursor(columns []asm.Reg) *rowCursor {
	if len(columns) == 1 {
		t.LoadAddress(t.row, asm.Mem{Base: t.state.src, Index: columns[0]})
	} else {
		t.Move(t.row, t.state.src)
	}
	return &rowCursor{x86Window: t, columns: columns}
}

// addressRows returns the taps of rowCount rows, starting at y. Only a single column may have two rows: it leaves the index
// register to the row stride, which also halves the updates of the pointer.
func (c *rowCursor) addressRows(y, rowCount int) []asm.Mem {
	stride := c.state.tapRowStride
	isNextRow := len(c.columns) == 1 && rowCount == 1 && y == c.y+1
	if isNextRow {
		return []asm.Mem{{Base: c.row, Index: stride}}
	}
	if y > c.y {
		c.AddScaled(c.row, stride, y-c.y)
		c.y = y
	}
	if len(c.columns) > 1 {
		return c.addressTaps(c.columns)
	}
	return []asm.Mem{{Base: c.row}, {Base: c.row, Index: stride}}[:rowCount]
}

func (t *x86Window) addressTaps(offsets []asm.Reg) (taps []asm.Mem) {
	for _, offset := range offsets {
		taps = append(taps, asm.Mem{Base: t.row, Index: offset})
	}
	return taps
}

// preloadWeights loads as many of count weight vectors as fit in the registers that accumulateTaps does not need.
func (t *x86Window) preloadWeights(count int) []any {
	reserved := t.AllocVecs(map[int]int{1: 1, 2: 3, 4: 5}[t.GroupSize] - len(t.pairShuffles)/2 + t.TempCount)
	var addresses []asm.Mem
	for i := range count {
		addresses = append(addresses, asm.At(t.weights, i*t.VectorBytes))
	}
	loadedWeights := t.LoadIfFree(addresses...)
	t.FreeVecs(reserved...)
	return loadedWeights
}

// accumulateTaps interleaves a group of taps, so that each lane holds those of one element, and adds them to every row of the
// tile that uses them.
func (t *x86Window) accumulateTaps(taps []asm.Mem, weights []any, uses []tapUse) {
	for column := 0; column < t.Width(); column += t.GroupSize {
		t.Scope(func() {
			for j, x := range t.loadInterleaved(taps, column/t.GroupSize) {
				for _, use := range uses {
					for term := range t.termCount {
						t.MulAdd(t.Function, use.row[column+j], x, weights[use.vector+term*t.Width()+column+j])
					}
				}
			}
		})
	}
}

func (t *x86Window) loadInterleaved(taps []asm.Mem, vector int) (inputs asm.Vecs) {
	if t.pairShuffles == nil {
		for _, tap := range taps {
			x := t.AllocVec()
			if t.widensInputs() {
				t.EmitX86("VPMOVZXBW", x, tap.Plus(vector*t.VectorBytes/2))
			} else {
				t.LoadBytes(x, tap.Plus(vector*t.VectorBytes), t.VectorBytes)
			}
			inputs = append(inputs, x)
		}
		return interleave(t.Tile, inputs)
	}
	inputs = t.AllocVecs(2)
	for i, tap := range taps {
		t.Splat128Into(inputs[i], tap)
	}
	t.EmitX86("VSHUFPD", inputs[1], inputs[0], inputs[len(taps)-1], 0b1100)
	t.Op(asm.ShuffleBytes, inputs, inputs[1:], t.pairShuffles)
	return inputs
}

// interleave gives each lane the taps of one element, and clobbers in. A missing tap has zero weights, so its value does not
// matter.
func interleave(t *gemm.Tile, in asm.Vecs) asm.Vecs {
	zip := func(low, high asm.Instruction, a, b, dstLow, dstHigh asm.Vec) {
		t.Op(high, asm.Vecs{dstHigh}, asm.Vecs{a}, asm.Vecs{b})
		t.Op(low, asm.Vecs{dstLow}, asm.Vecs{a}, asm.Vecs{b})
	}
	switch t.GroupSize {
	case 1:
		return in
	case 2:
		high := t.AllocVec()
		zip(asm.ZipLow16, asm.ZipHigh16, in[0], in.At(1), in[0], high)
		return asm.Vecs{in[0], high}
	}
	r := append(slices.Clone(in), t.AllocVecs(5-len(in))...)
	zip(asm.ZipLow8, asm.ZipHigh8, r[0], in.At(1), r[0], r[4])
	secondLow, secondHigh := r[0], r[4]
	if len(in) > 2 {
		secondLow, secondHigh = r[2], r[1]
		zip(asm.ZipLow8, asm.ZipHigh8, r[2], in[len(in)-1], secondLow, secondHigh)
	}
	zip(asm.ZipLow16, asm.ZipHigh16, r[0], secondLow, r[0], r[3])
	zip(asm.ZipLow16, asm.ZipHigh16, r[4], secondHigh, r[4], r[2])
	return asm.Vecs{r[0], r[3], r[4], r[2]}
}

func loadTapOffsets(t *gemm.Tile, offsets asm.Reg, count int) []asm.Reg {
	taps := t.AllocRegs(count)
	for i, tap := range taps {
		t.LoadInt32(tap, asm.At(offsets, 4*i))
	}
	return taps
}
