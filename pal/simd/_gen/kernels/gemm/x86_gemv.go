package gemm

import (
	"fmt"
	"strings"

	"github.com/tflrun/tflrun/pal/simd/gen/asm"
)

// defineGemvKernels installs the x86 microkernels of a format for a single contiguous row.
func defineGemvKernels(f *asm.File, p Format, kStep, widths int) {
	var names []string
	for width := 1; width <= widths; width++ {
		names = append(names, f.DefineFunction(fmt.Sprintf("gemv%sx%d", p.Name, width), "(p *params, dst, src, packed *byte, channelCount int)",
			func(k *asm.Function) { WithFloatMode(k, p, func() { emitGemv(k, p, width, kStep*TypeBytes[p.Input]) }) }))
	}
	f.Install("t.%s.gemv = []gemvMicrokernel{%s}", p.FieldName(), strings.Join(names, ", "))
}

// emitGemv multiplies a row by consecutive panels of width vectors, until channelCount channels are computed.
func emitGemv(k *asm.Function, p Format, width, kStepBytes int) {
	k.InitFixedPoint()
	panelChannelCount := width * k.LaneCount()
	if p.isSplitK {
		panelChannelCount /= 2
	}
	t := &Tile{Function: k, Format: p, InterleaveFactor: 1, ElementCount: k.AllocStack(8), Spill: AllocSpill(k, 1, width)}
	t.Params, t.Blocks = k.LoadParam("p"), k.LoadParam("packed")
	blockBytes := k.AllocReg()
	t.BlockBytes = blockBytes
	dst, weights, src := k.LoadParam("dst"), k.AllocReg(), k.LoadParam("src")
	end := k.LoadReg(t.ParamField("rowBytes"))
	k.Add(end, src)
	t.NextRow = func(asm.Reg, int) asm.Mem { return asm.At(dst, 0) }
	k.DoWhile(func() {
		k.Move(blockBytes, t.epilogueField("mode").Field("requant_Mode_BlockBytes"))
		t.InitAccumulators(1, width, weights)
		multiplied := k.NewLabel("multiplied")
		if p.Input == "Int16" {
			k.BranchToColdPath(t.ParamField("byteInputCount"), asm.NotEqual, 0, multiplied, func() { t.multiplyByteRow(weights, src) })
		}
		k.Scope(func() { t.multiplyRow(weights, src, end, kStepBytes) })
		k.BindLabel(multiplied)
		k.Scope(func() {
			remainingCount, elementCount := k.LoadParam("channelCount"), k.LoadReg(panelChannelCount)
			k.If(remainingCount, asm.Less, elementCount, func() { k.Move(elementCount, remainingCount) })
			k.Sub(remainingCount, elementCount)
			k.Move(k.Param("channelCount"), remainingCount)
			k.Move(t.ElementCount, elementCount)
			if k.Has(asm.LaneMasks) {
				k.Masks.Set(StoreMask, elementCount)
			}
		})
		k.If(t.ParamField("sharedBlock"), asm.NotEqual, 0, func() {
			k.Move(t.Blocks, t.ParamField("sharedBlock"))
			k.Move(blockBytes, 0)
		})
		k.Scope(t.EmitEpilogue)
		k.Move(t.Blocks, weights)
		bytes := k.LoadReg(panelChannelCount)
		k.Mul(bytes, k.LoadReg(t.epilogueField("outputElementBytes")))
		k.Add(dst, bytes)
	}, k.Param("channelCount"), asm.Greater, 0)
}

func (t *Tile) multiplyRow(weights, src, end asm.Reg, kStepBytes int) {
	input := t.LoadReg(src)
	var signMask asm.Vecs
	if t.Input == "Uint8" {
		signMask = t.Splat(t.ParamField("signMask"))
	}
	emitIteration := func(accumulators []asm.Vecs) {
		t.emitMultiplyAdds(accumulators, weights, func(x asm.Vec, _ int) {
			t.broadcastInputs(x, asm.At(input, 0))
			if signMask != nil {
				t.Op(asm.Xor, asm.Vecs{x}, asm.Vecs{x}, signMask)
			}
		})
	}
	t.emitKLoop(input, end, kStepBytes, 8/t.Width(), emitIteration)
	t.IfUnlikely(t.ParamField("tailOffset"), asm.NotEqual, 0, func() {
		t.Move(input, t.ParamField("tailOffset"))
		t.Add(input, src)
		emitIteration(t.Rows)
	})
}

// multiplyByteRow is multiplyRow for 8-bit inputs and an int16 format. One shuffle widens a pair of inputs and broadcasts
// it.
func (t *Tile) multiplyByteRow(weights, src asm.Reg) {
	const pairBytes, loadBytes = 2, 8
	input, last := t.LoadReg(src), t.LoadReg(t.ParamField("byteInputCount"))
	signMask, bytes := t.AllocVecs(1), t.AllocVecs(1)
	t.SplatElement(signMask[0], t.ParamField("signMask"), 1)
	var shuffles asm.Vecs
	for first := uint32(0); first < loadBytes; first += pairBytes {
		shuffles = append(shuffles, t.SplatBits(0x80008000|first|(first+1)<<16)...)
	}
	sets := []asm.Vecs{t.Rows[0], t.AllocZeros(t.Width())} // breaks the dependency chain of the additions
	multiply := func(load string, from asm.Reg, shuffles asm.Vecs) {
		t.EmitX86(load, bytes[0], asm.At(from, 0))
		t.Op(asm.Xor, bytes, bytes, signMask)
		for i, shuffle := range shuffles {
			t.Scope(func() {
				t.emitMultiplyAdds(sets[i%2:][:1], weights, func(x asm.Vec, _ int) { t.Op(asm.ShuffleBytes, asm.Vecs{x}, bytes, asm.Vecs{shuffle}) })
			})
		}
		t.Add(from, pairBytes*len(shuffles))
	}
	t.Add(last, src)
	t.Sub(last, loadBytes)
	t.While(input, asm.LessEqual, last, func() { multiply("VPBROADCASTQ", input, shuffles) })
	t.Add(last, loadBytes-pairBytes)
	t.While(input, asm.Less, last, func() { multiply("VPBROADCASTW", input, shuffles[:1]) })
	t.Sub(input, pairBytes)
	t.If(input, asm.Less, last, func() { multiply("VPBROADCASTW", last, shuffles[:1]) }) // overlaps the previous pair if the count is odd
	t.Op(asm.AddI32, sets[0], sets[0], sets[1])
}
