package gemm

import (
	"fmt"
	"strings"

	"github.com/tflrun/tflrun/pal/simd/gen/asm"
)

// defineKernelsARM64 is defineGemmKernels that also installs the microkernels for a single row, unless the inputs are int16.
func defineKernelsARM64(f *asm.File, p Format, kStep int, tileHeights [][]int, multiply func(t *Tile, weights asm.Reg)) {
	defineGemmKernels(f, p, kStep, tileHeights, multiply)
	if p.Input == "Int16" {
		return
	}
	var names []string
	for width := 1; width <= len(tileHeights); width++ {
		names = append(names, f.DefineFunction(fmt.Sprintf("gemv%sx%d", p.Name, width), "(p *params, dst, src, packed *byte, channelCount int)",
			func(k *asm.Function) { WithFloatMode(k, p, func() { emitGemvARM64(k, p, kStep, width, multiply) }) }))
	}
	f.Install("t.%s.gemv = []gemvMicrokernel{%s}", p.FieldName(), strings.Join(names, ", "))
}

// emitGemvARM64 runs the k loop of a GEMM tile of one row on consecutive panels, until channelCount channels are computed.
func emitGemvARM64(k *asm.Function, p Format, kStep, width int, multiply func(t *Tile, weights asm.Reg)) {
	accumulateInHighRegisters(k)
	t := &Tile{Function: k, Format: p, InterleaveFactor: 1, ElementCount: k.Param("channelCount"), Spill: AllocSpill(k, 1, width)}
	t.Params, t.Blocks = k.LoadParam("p"), k.LoadParam("packed")
	dst, blockBytes := k.LoadParam("dst"), k.LoadReg(t.epilogueField("mode").Field("requant_Mode_BlockBytes"))
	t.BlockBytes = blockBytes
	t.NextRow = func(asm.Reg, int) asm.Mem { return asm.At(dst, 0) }
	t.invariants = &arm64Invariants{weights: k.AllocStack(8), isSingleRow: true}
	panelChannelCount, panelBytes := width*k.LaneCount(), k.LoadReg(width)
	k.Mul(panelBytes, blockBytes)
	k.Scope(func() {
		weights := k.LoadReg(t.Blocks)
		k.Add(weights, panelBytes)
		k.Move(t.invariants.weights, weights)
		iterationCount, weightBytes := k.LoadReg(t.ParamField("kOffsets").Plus(8)), k.LoadReg(panelChannelCount*kStep*TypeBytes[p.Weight])
		k.Mul(weightBytes, iterationCount)
		k.Add(panelBytes, weightBytes)
		if p.Name == skewedName { // the list of iterations has a terminator, and an even length
			k.Add(iterationCount, 2)
			k.And(iterationCount, -2)
			k.AddScaled(panelBytes, iterationCount, 8)
		}
	})
	t.invariants.hoistLoopInvariants(k, p, t.Params, width, countReservedRegisters(1))
	advance := func(m asm.Mem, increment any) {
		k.Scope(func() {
			value := k.ReadReg(m)
			k.Add(value, increment)
			k.Move(m, value)
		})
	}
	k.DoWhile(func() {
		temp := k.AllocReg()
		t.InitAccumulators(1, width, temp)
		k.Scope(func() { multiply(t, temp) })
		k.Scope(t.EmitEpilogue)
		k.Add(t.Blocks, panelBytes)
		advance(t.invariants.weights, panelBytes)
		if p.Name == skewedName {
			advance(t.invariants.iterationList, panelBytes)
		}
		k.Move(temp, panelChannelCount)
		k.Mul(temp, t.epilogueField("outputElementBytes"))
		k.Add(dst, temp)
		advance(k.Param("channelCount"), -panelChannelCount)
	}, k.Param("channelCount"), asm.Greater, 0)
}
