package gemm

import (
	"slices"

	"github.com/tflrun/tflrun/pal/simd/gen/asm"
)

// The microkernels of this file load up to four vectors with each LD1, directly before their first use. Register renaming
// hides that latency, so they need no software pipelining. An in-order core would stall on every such load.

// minWeightRegisterCount is the number of weight vectors that even the tallest tile loads at once.
const minWeightRegisterCount = 2

// outOfOrderGemm describes the microkernels of one format.
type outOfOrderGemm struct {
	name, operands string
	kStep          int
}

var outOfOrderGemms = []outOfOrderGemm{
	{"Int8", "Int8", 8}, {"Int8RGB", "Int8", 12}, {"Int8LongK", "Int8", 16},
	{"Int8K24", "Int8", 24}, {"Int8K32", "Int8", 32}, {"Int8K48", "Int8", 48},
	{"Float32LongK", "Float32", 4},
}

func defineOutOfOrderGemms(f *asm.File) {
	for _, g := range outOfOrderGemms {
		format := Format{Name: g.name, Input: g.operands, Weight: g.operands, GroupSize: 4 / TypeBytes[g.operands]}
		inputBytes := g.kStep * TypeBytes[g.operands]
		inputRegisterCount, _ := splitInputs(f.Target, inputBytes)
		var heights [][]int
		for width := 1; width <= 4; width++ {
			maxHeight := (f.RegisterCount - minWeightRegisterCount) / (width + inputRegisterCount)
			heights = append(heights, []int{min(maxHeight&^1, 8), 2, 1})
		}
		defineKernelsARM64(f, format, g.kStep, heights, func(t *Tile, weights asm.Reg) { t.multiplyOutOfOrder(inputBytes, weights) })
		f.Install("t.%s.hasRelativeKOffsets = true", format.FieldName())
	}
}

// splitInputs returns the number and the size of the registers that hold byteCount bytes of a row. They are half vectors if that
// avoids an overread.
func splitInputs(t *asm.Target, byteCount int) (registerCount, registerBytes int) {
	registerBytes = t.VectorBytes
	if byteCount%t.VectorBytes == t.VectorBytes/2 {
		registerBytes /= 2
	}
	return (byteCount + registerBytes - 1) / registerBytes, registerBytes
}

// multiplyOutOfOrder emits a k loop that reads inputBytes of each row per iteration. Each load of inputs advances the row's
// pointer by the iteration's entry of kOffsets.
func (t *Tile) multiplyOutOfOrder(inputBytes int, weights asm.Reg) {
	increment := t.AllocReg()
	pointers := t.loadRowAddresses(increment)
	kOffset, kEnd := t.LoadReg(t.invariants.kStart), t.ReadReg(t.invariants.kEnd)
	t.Move(weights, t.invariants.weights)

	t.PreferLowVecs() // LD1 needs consecutive registers
	inputRegisterCount, registerBytes := splitInputs(t.Target, inputBytes)
	inputs := slices.Collect(slices.Chunk(t.AllocVecs(len(t.Rows)*inputRegisterCount), inputRegisterCount))
	weightVectors := t.AllocVecs(min(t.FreeVecCount(), 4))
	const elementBytes = 4 // one float32, or one group of int8
	vectorCount, multiplyAdd := t.Width()*inputBytes/elementBytes, asm.SDOTByElement
	if t.IsFloat() {
		multiplyAdd = asm.FMLAByElement
	}

	top := t.NewLabel("kLoop")
	t.BindLabel(top)
	t.Emit("MOVW.P 4(%s), %s", kOffset, increment)
	for i, pointer := range pointers {
		t.LoadAndAdvanceARM64(inputs[i], pointer, increment, registerBytes)
	}
	for first := 0; first < vectorCount; first += len(weightVectors) {
		loaded := weightVectors[:min(len(weightVectors), vectorCount-first)]
		t.LoadNextARM64(loaded, weights)
		for j, w := range loaded {
			column, offset := (first+j)%t.Width(), (first+j)/t.Width()*elementBytes
			for i, row := range t.Rows {
				t.OpByElementARM64(multiplyAdd, row[column], w, inputs[i][offset/registerBytes], offset%registerBytes, elementBytes)
			}
		}
	}
	t.Branch(kOffset, asm.NotEqual, kEnd, top)
}
