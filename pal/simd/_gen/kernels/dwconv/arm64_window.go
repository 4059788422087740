package dwconv

import (
	"slices"

	"github.com/tflrun/tflrun/pal/simd/gen/asm"
	"github.com/tflrun/tflrun/pal/simd/gen/kernels/gemm"
)

// listFormatsARM64 widens bytes as it loads them, unless the target has DotProduct.
func listFormatsARM64(t *asm.Target) []gemm.Format {
	switch {
	case !t.IsExtension():
		return []gemm.Format{
			{Name: "Float32", Input: "Float32", Weight: "Float32", GroupSize: 1},
			{Name: "Int16", Input: "Int16", Weight: "Int16", GroupSize: 1},
			{Name: "Int8", Input: "Int8", Weight: "Int16", GroupSize: 1},
			pairedFormat,
		}
	case t.Adds(asm.DotProduct):
		return []gemm.Format{{Name: "Int8", Input: "Int8", Weight: "Int8", GroupSize: 4}}
	}
	return nil
}

var (
	trn1  = asm.ARM64Instruction(0x4e002800, "trn1 D.16b, N.16b, M.16b")
	sxtl2 = asm.ARM64Instruction(0x4f08a400, "sxtl2 D.8h, N.16b")
	trn2  = asm.ARM64Instruction(0x4e006800, "trn2 D.16b, N.16b, M.16b")
)

// arm64Window accumulates a window into a register tile, in passes over as many columns as keep their weights in registers.
type arm64Window struct {
	*gemm.Tile
	variant
	loop    *arm64Loop
	weights asm.Mem
	// rowOffsets has a register for each input row after those of loop.rowOffsets, or else fewer, which each pass reuses
	// cyclically.
	rowOffsets []asm.Reg
	// loadedWeights maps the index of a weight vector to its register.
	loadedWeights map[int]asm.Vec
}

func accumulateWindowARM64(t *gemm.Tile, w variant, loop *arm64Loop, weights asm.Mem) {
	a := &arm64Window{Tile: t, variant: w, loop: loop, weights: weights, loadedWeights: map[int]asm.Vec{}}
	if t.Name == pairedFormat.Name {
		t.Schedule(a.accumulatePaired)
		return
	}
	if w.kernelSize > 0 {
		t.Schedule(a.accumulateUnrolled)
		return
	}
	a.kernelSize, a.stride = 1, 1 // each group of taps is a window of one row
	tapOffsets, remainingCount := t.LoadReg(t.ParamField("tapOffsets")), t.LoadReg(t.ParamField("tapOffsets").Plus(8))
	taps := t.AllocRegs(t.GroupSize)
	t.DoWhile(func() {
		t.Schedule(func() {
			for i, tap := range taps {
				t.LoadInt32(tap, asm.At(tapOffsets, 4*i))
				t.Add(tap, loop.src)
			}
			a.accumulateGroup(taps, taps[0], 0)
			t.Add(weights.Base, w.termCount*t.Width()*t.WeightBytes())
			t.Add(tapOffsets, 4*t.GroupSize)
		})
		t.Sub(remainingCount, t.GroupSize)
	}, remainingCount, asm.NotEqual, 0)
}

func (a *arm64Window) accumulateUnrolled() {
	pointers := a.AllocRegs(min(a.GroupSize, a.kernelSize))
	a.rowOffsets = a.AllocRegs(min(max(a.inputRowCount()-1-len(a.loop.rowOffsets), 0), a.FreeRegCount()))
	for y := 0; y < a.inputRowCount() && a.hasAllRowOffsets(); y++ {
		a.setRowOffset(y)
	}
	for first := 0; first < a.kernelSize; first += a.GroupSize {
		taps := slices.Clone(pointers[:min(a.GroupSize, a.kernelSize-first)])
		for i, tap := range taps {
			taps[i] = a.addressColumn(tap, first+i)
		}
		if a.GroupSize == 4 && len(taps) == 1 {
			a.accumulateLastColumn(taps[0], first/a.GroupSize)
		} else {
			a.accumulateGroup(taps, pointers[0], first/a.GroupSize)
		}
	}
}

// accumulateLastColumn accumulates a group of one column, two rows at a time. Each lane holds an even and an odd element of
// both rows, and the packed weights select one of the elements.
func (a *arm64Window) accumulateLastColumn(pointer asm.Reg, group int) {
	rows := map[int]asm.Vec{}
	load := func(y int) asm.Vec {
		if _, isLoaded := rows[y]; !isLoaded {
			if !a.hasAllRowOffsets() {
				a.setRowOffset(y)
			}
			rows[y] = a.Load(asm.Mem{Base: pointer, Index: a.getRowOffset(y)}, 1)[0]
		}
		return rows[y]
	}
	for y := 0; y < a.inputRowCount(); y += a.stride {
		upper, lower := load(y), load(min(y+1, a.inputRowCount()-1))
		pairs := a.AllocVecs(2)
		a.Op1(asm.ZipLow16, pairs[0], upper, lower)
		a.Op1(asm.ZipHigh16, pairs[1], upper, lower)
		a.FreeVecs(upper)
		if a.stride > 1 && lower != upper {
			a.FreeVecs(lower)
		}
		for i := range a.Rows {
			if tap := y - i*a.stride; tap >= 0 && tap < a.kernelSize && tap%2 == 0 {
				for column := range a.Width() {
					a.multiplyRow(i, group*a.kernelSize+tap/2, column, pairs.At(column))
				}
			}
		}
		a.FreeVecs(pairs...)
	}
}

// addressColumn returns a register that points to the first row of column x of the window. It may use temp.
func (a *arm64Window) addressColumn(temp asm.Reg, x int) asm.Reg {
	if x == 0 {
		return a.loop.src
	}
	a.Move(temp, a.ParamField("columnOffsets").Plus(8*(x-1)))
	a.Add(temp, a.loop.src)
	return temp
}

func (a *arm64Window) widensInputs() bool { return a.Input != a.Weight }

func (a *arm64Window) inputRowCount() int { return (len(a.Rows)-1)*a.stride + a.kernelSize }

func (a *arm64Window) hasAllRowOffsets() bool {
	return len(a.loop.rowOffsets)+len(a.rowOffsets) >= a.inputRowCount()-1
}

// getRowOffset returns the register with the offset of input row y, or no register for the first row.
func (a *arm64Window) getRowOffset(y int) asm.Reg {
	switch fixed := a.loop.rowOffsets; {
	case y == 0:
		return ""
	case y <= len(fixed):
		return fixed[y-1]
	default:
		return a.rowOffsets[(y-1-len(fixed))%len(a.rowOffsets)]
	}
}

func (a *arm64Window) setRowOffset(y int) {
	if y > len(a.loop.rowOffsets) {
		a.AddARM64(a.getRowOffset(y), a.getRowOffset(y-1), a.getRowOffset(1))
	}
}

// accumulateGroup accumulates one group of window columns. taps point to their first row. temp may be the first of those.
func (a *arm64Window) accumulateGroup(taps []asm.Reg, temp asm.Reg, group int) {
	tapCount := len(taps)
	const minTempCount = 4 // for forEachTransposed
	columnsPerPass := 2
	switch {
	case a.IsFloat():
		columnsPerPass = 1
	case a.widensInputs(), a.GroupSize == 4 && tapCount < 4 && a.Width()*a.kernelSize*a.termCount+minTempCount <= a.FreeVecCount():
		columnsPerPass = a.Width()
	}
	loadBytes := min(columnsPerPass*a.LaneCount()*gemm.TypeBytes[a.Input]*a.GroupSize, a.VectorBytes)
	for first := 0; first < a.Width(); first += columnsPerPass {
		if first > 0 && a.GroupSize == 1 {
			a.LoadAddress(temp, asm.At(taps[0], loadBytes))
			taps = []asm.Reg{temp}
		}
		for y := range a.inputRowCount() {
			if !a.hasAllRowOffsets() {
				a.setRowOffset(y)
			}
			inputs := a.AllocVecs(tapCount)
			for i, tap := range taps {
				a.LoadBytes(inputs[i], asm.Mem{Base: tap, Index: a.getRowOffset(y)}, loadBytes)
			}
			multiply := func(column int, x asm.Vec) { a.multiply(group, y, column, x) }
			if a.GroupSize == 4 {
				a.forEachTransposed(inputs, first, first+columnsPerPass, multiply)
				continue
			}
			if a.widensInputs() {
				inputs = append(inputs, a.AllocVec())
				a.Op1(sxtl2, inputs[1], inputs[0])
				a.Op1(asm.SXTL8, inputs[0], inputs[0])
			}
			for column := range columnsPerPass {
				multiply(first+column, inputs[column/2])
			}
			a.FreeVecs(inputs...)
		}
	}
}

// multiply accumulates x, from input row y, into one column of each output row whose window contains y.
func (a *arm64Window) multiply(group, y, column int, x asm.Vec) {
	for i := range a.Rows {
		if tap := y - i*a.stride; tap >= 0 && tap < a.kernelSize {
			a.multiplyRow(i, group*a.kernelSize+tap, column, x)
		}
	}
}

// multiplyRow accumulates x times the packed group of taps at weightIndex into one column of an output row. The first row loads
// the weights, and the last frees their registers.
func (a *arm64Window) multiplyRow(row, weightIndex, column int, x asm.Vec) {
	for term := range a.termCount {
		offset := ((weightIndex*a.termCount+term)*a.Width() + column) * a.WeightBytes()
		vector, half := offset/a.VectorBytes, offset%a.VectorBytes/8
		switch {
		case row > 0 || half > 0:
		case a.Input != "Int8":
			a.loadedWeights[vector] = a.Load(a.weights.Plus(offset), 1)[0]
		case vector%2 == 0:
			pair := a.AllocVecs(2)
			a.LoadPairARM64(pair, a.weights.Plus(offset))
			a.loadedWeights[vector], a.loadedWeights[vector+1] = pair[0], pair[1]
		}
		in := map[string]asm.Instruction{"Float32": asm.MulAddF32, "Int16": asm.SMLAL16[half], "Int8": asm.SDOT}[a.Weight]
		a.Op1(in, a.Rows[row][column], x, a.loadedWeights[vector])
		if row == len(a.Rows)-1 && (offset+a.WeightBytes())%a.VectorBytes == 0 {
			a.FreeVecs(a.loadedWeights[vector])
		}
	}
}

// forEachTransposed calls visit for the columns [first, end), with a vector whose lanes hold the taps of one element each,
// and frees taps. Columns 0 and 1 have the even elements, and columns 2 and 3 the odd ones.
//
// An unpaired last tap is not transposed. Its lane then holds both an even and an odd element, and the packed weights select
// one of them.
func (a *arm64Window) forEachTransposed(taps asm.Vecs, first, end int, visit func(column int, x asm.Vec)) {
	// Each 16-bit lane of pairs[parity][i] holds the taps 2i and 2i+1 of one element.
	var pairs [2]asm.Vecs
	for i := 0; i+1 < len(taps); i += 2 {
		for parity := first / 2; parity < end/2; parity++ {
			pair := taps[i]
			if parity < end/2-1 {
				pair = a.AllocVec()
			}
			a.Op1([]asm.Instruction{trn1, trn2}[parity], pair, taps[i], taps[i+1])
			pairs[parity] = append(pairs[parity], pair)
		}
		a.FreeVecs(taps[i+1])
	}
	unpaired := taps[len(taps)&^1:]
	for parity := first / 2; parity < end/2; parity++ {
		operands := append(pairs[parity], unpaired...)
		transposed := a.AllocVecs(1)
		if len(pairs[parity]) == 0 {
			pairs[parity] = a.AllocVecs(1)
		}
		transposed = append(transposed, pairs[parity][0])
		for i, zip := range []asm.Instruction{asm.ZipLow16, asm.ZipHigh16} {
			a.Op1(zip, transposed[i], operands[0], operands.At(1))
		}
		a.FreeVecs(pairs[parity][1:]...)
		if parity == end/2-1 {
			a.FreeVecs(unpaired...)
		}
		for i, x := range transposed {
			visit(2*parity+i, x)
			a.FreeVecs(x)
		}
	}
}
