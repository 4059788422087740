package gemm

import (
	"fmt"
	"strings"

	"github.com/tflrun/tflrun/pal/simd/gen/asm"
	"github.com/tflrun/tflrun/pal/simd/gen/kernels/requant"
)

// backend holds the descriptions that belong to one architecture.
type backend struct{ defineGemm, definePeaks func(f *asm.File) }

var backends = map[asm.Arch]backend{
	asm.X86:   {defineGemm: defineGemmX86, definePeaks: definePeaksX86},
	asm.ARM64: {defineGemm: defineGemmARM64, definePeaks: definePeaksARM64},
}

func defineGemm(f *asm.File) {
	backends[f.Arch].defineGemm(f)
	if !f.IsExtension() {
		f.Install("t.hasSplitRules, t.hasMantissaRule = %t, %t", requant.HasSplitRules(f.Target), requant.HasMantissaRule(f.Target))
	}
}

const gemmSignature = "(p *params, dst, src, packed []byte, rows []RowOffsets, rowSums []int32, " +
	"residual *byte, residualOffsets *int32, firstChannel, channelCount int)"

// defineGemmKernels installs a microkernel for each panel width. multiply emits the k loop, which reads kStep inputs of each
// row per iteration.
func defineGemmKernels(f *asm.File, p Format, kStep int, tileHeights [][]int, multiply func(t *Tile, weights asm.Reg)) {
	var panels []string
	for i, heights := range tileHeights {
		name := f.DefineFunction(fmt.Sprintf("gemm%sx%d", p.Name, i+1), gemmSignature,
			func(k *asm.Function) { WithFloatMode(k, p, func() { emitGemm(k, p, i+1, heights, multiply) }) })
		panels = append(panels, name)
	}
	f.Install("t.%s = &Microkernels{Format: %s, gemm: []microkernel{%s}}", p.FieldName(), p.FormatLiteral(f, kStep), strings.Join(panels, ", "))
	if p.Name == "Int16" || p.Name == "Float32" {
		defineBatchKernels(f, p, tileHeights, multiply)
	}
}

// emitGemm multiplies all rows by one panel of width vectors, in register tiles of the given heights. It advances the rows
// and rowSums arguments in place.
func emitGemm(k *asm.Function, p Format, width int, heights []int, multiply func(t *Tile, weights asm.Reg)) {
	accumulateInHighRegisters(k)
	k.InitFixedPoint()
	setStoreMask(k)
	spill := AllocSpill(k, heights[0], width)
	invariants := hoistInvariantsARM64(k, p, heights[0], width)
	for _, height := range heights {
		k.While(k.ParamLen("rows"), asm.GreaterEqual, height, func() {
			t := &Tile{Function: k, Format: p, InterleaveFactor: 1, ElementCount: k.Param("channelCount"), Spill: spill, invariants: invariants}
			t.Params, t.Blocks = k.ReadReg(k.Param("p")), k.ReadReg(k.Param("packed"))
			t.BlockBytes = t.epilogueField("mode").Field("requant_Mode_BlockBytes")
			weights := k.AllocReg()
			switch {
			case k.Arch == asm.ARM64:
				t.initAccumulatorsARM64(height, width, weights)
			case p.Weight != "Int8" || p.widensWeights() || p.hasSymmetricWeights:
				t.InitAccumulators(height, width, weights)
			default:
				t.InitAccumulators(height, width, weights)
				t.subtractRowSums()
			}
			k.Scope(func() { multiply(t, weights) })
			t.storeAndAdvanceRows(weights)
		})
	}
}

func setStoreMask(k *asm.Function) {
	if k.Has(asm.LaneMasks) {
		k.Scope(func() { k.Masks.Set(StoreMask, k.LoadParam("channelCount")) })
	}
}

// storeAndAdvanceRows emits the epilogue for the first entries of the parameter rows, and removes them. It clobbers temp.
func (t *Tile) storeAndAdvanceRows(temp asm.Reg) {
	height := t.height
	base := t.ReadReg(t.Param("dst"))
	rowOffsets := t.ReadRegInto(temp, t.Param("rows"))
	t.NextRow = func(offset asm.Reg, row int) asm.Mem {
		t.LoadInt32(offset, asm.Field(rowOffsets, "RowOffsets_Dst").Plus(8*row))
		return asm.Mem{Base: base, Index: offset}
	}
	if t.Arch == asm.ARM64 && height > 1 {
		t.NextRow = t.newPipelinedNextRow(base, rowOffsets)
	}
	t.branchUnlessAdjacent = func(distance asm.Reg, rowBytes int, otherwise asm.Label) {
		t.Branch(t.ParamField("denseRowStride"), asm.NotEqual, rowBytes, otherwise)
		first := t.AllocReg()
		t.LoadInt32(first, asm.Field(rowOffsets, "RowOffsets_Dst"))
		t.LoadInt32(distance, asm.Field(rowOffsets, "RowOffsets_Dst").Plus(8*(height-1)))
		t.Sub(distance, first)
		t.Branch(distance, asm.NotEqual, (height-1)*rowBytes, otherwise)
	}
	t.hasPostOps = true
	t.Scope(t.EmitEpilogue)
	t.Add(rowOffsets, 8*height)
	t.Move(t.Param("rows"), rowOffsets)
	rowCount := t.ReadRegInto(base, t.ParamLen("rows"))
	t.Sub(rowCount, height)
	t.Move(t.ParamLen("rows"), rowCount)
}

// accumulateInHighRegisters keeps the low vector registers free for the operands, as MultiplyByElement requires.
func accumulateInHighRegisters(k *asm.Function) {
	if k.Has(asm.MultiplyByElement) {
		k.PreferHighVecs()
	}
}

// subtractRowSums applies the correction for the weight zero point, unless rowSums is empty.
func (t *Tile) subtractRowSums() {
	t.IfUnlikely(t.ParamLen("rowSums"), asm.NotEqual, 0, func() {
		rowSums, rowSum := t.LoadParam("rowSums"), t.AllocVec()
		for i, row := range t.Rows {
			if t.isSplitK {
				t.splatEvenLanes(rowSum, asm.At(rowSums, 4*i))
			} else {
				t.SplatInto(rowSum, asm.At(rowSums, 4*i))
			}
			t.Op(asm.SubI32, row, row, asm.Vecs{rowSum})
		}
		t.Add(rowSums, 4*len(t.Rows))
		t.Move(t.Param("rowSums"), rowSums)
	})
}
