package sparse

import (
	"fmt"
	"slices"
	"strings"

	"github.com/tflrun/tflrun/pal/simd/gen/asm"
)

// x86AccumulatorCount is the size of a register tile that leaves AVX2 enough registers for the operands.
const x86AccumulatorCount = 12

func defineMultiply(f *asm.File) {
	if f.IsExtension() && !f.Adds(asm.OutOfOrder) {
		return
	}
	maxWidth := 16
	if f.Arch == asm.X86 {
		maxWidth = x86AccumulatorCount
		// On in-order ARM64 cores, the GEMM loops gain more from their scheduling than skipping inputs would.
		defineWidths(f, "multiplyInputs", x86AccumulatorCount/2, emitMultiplyInputs,
			"(accumulators, biases, inputs, masks, panel *byte, rowCount, inputStride, maskStride, blockMask, prefetchBytes int)")
	}
	defineWidths(f, "multiplyWeights", maxWidth, emitMultiplyWeights, "(accumulators, biases, weights, masks, panel *byte, rowCount int)")
}

// defineWidths installs a microkernel for each panel width in vectors.
func defineWidths(f *asm.File, field string, maxWidth int, emit func(k *asm.Function, width int), signature string) {
	var names []string
	for width := 1; width <= maxWidth; width++ {
		names = append(names, f.DefineFunction(fmt.Sprint(field, "x", width), signature, func(k *asm.Function) { emit(k, width) }))
	}
	f.Install("t.%s = []%sMicrokernel{%s}", field, field, strings.Join(names, ", "))
}

// tileLoop holds the registers that both microkernels keep from one register tile to the next.
type tileLoop struct {
	*asm.Function
	dst, biases, masks, mask, panel asm.Reg
	// panelStride is an int on x86, and otherwise an asm.Reg.
	panelStride any
}

func newTileLoop(k *asm.Function, panelStride int) tileLoop {
	k.FlushSubnormals()
	l := tileLoop{
		Function: k, dst: k.LoadParam("accumulators"), biases: k.LoadParam("biases"), masks: k.LoadParam("masks"), mask: k.AllocReg(),
		panel: k.LoadParam("panel"), panelStride: panelStride,
	}
	if k.Arch != asm.X86 {
		l.panelStride = k.LoadReg(panelStride)
	}
	return l
}

func (l tileLoop) load(v asm.Vecs, src asm.Reg) {
	for i := range v {
		l.LoadBytes(v[i], asm.At(src, i*l.VectorBytes), l.VectorBytes)
	}
}

// emitTile initializes the accumulators, runs accumulate with the index of each bit of mask, and stores them at dst, which
// it advances.
func (l tileLoop) emitTile(accumulators asm.Vecs, loadBiases func(), accumulate func(index asm.Reg)) {
	l.If(l.biases, asm.Equal, 0, func() { l.load(accumulators, l.dst) })
	l.If(l.biases, asm.NotEqual, 0, loadBiases)
	l.While(l.mask, asm.NotEqual, 0, func() {
		index := l.AllocReg()
		l.PopLowestBit(index, l.mask)
		accumulate(index)
	})
	for i, accumulator := range accumulators {
		l.StoreBytes(asm.At(l.dst, i*l.VectorBytes), accumulator, l.VectorBytes)
	}
	l.Add(l.dst, len(accumulators)*l.VectorBytes)
}

// addressPanelRow sets dst to panel + index*panelStride.
func (l tileLoop) addressPanelRow(dst, index asm.Reg) asm.Mem {
	if dst != index {
		l.Move(dst, index)
	}
	l.Mul(dst, l.panelStride)
	l.Add(dst, l.panel)
	return asm.At(dst, 0)
}

// emitMultiplyWeights computes a row for each output channel, whose nonzero weights are consecutive in memory.
func emitMultiplyWeights(k *asm.Function, width int) {
	l, weights, accumulators := newTileLoop(k, width*k.VectorBytes), k.LoadParam("weights"), k.AllocVecs(width)
	splatBias := func() {
		k.SplatInto(accumulators[0], asm.At(l.biases, 0))
		k.Copy(accumulators[1:], accumulators[:1])
		k.Add(l.biases, 4)
	}
	k.RepeatNonzero(k.LoadParam("rowCount"), func() {
		k.Move(l.mask, asm.At(l.masks, 0))
		k.Add(l.masks, 8)
		l.emitTile(accumulators, splatBias, func(index asm.Reg) {
			if k.Arch == asm.ARM64 {
				l.multiplyRowARM64(accumulators, weights, index)
				return
			}
			weight := k.Splat(asm.At(weights, 0))
			k.Add(weights, 4)
			row := l.addressPanelRow(index, index)
			for i, accumulator := range accumulators {
				k.EmitX86("VFMADD231PS", accumulator, weight[0], row.Plus(i*k.VectorBytes))
			}
		})
	})
}

// emitMultiplyInputs computes a row for each pixel, whose inputs it reads in place. The rows of a tile share their loads of the
// weights, and skip the inputs that are zero in all of them. Adjacent pixels have mostly the same zeros.
func emitMultiplyInputs(k *asm.Function, width int) {
	const inputBytes, maxHeight = 4, 4
	l, inputs := newTileLoop(k, width*k.VectorBytes/inputBytes), k.LoadParam("inputs")
	prefetchWeights, remainingCount := prepareWeightPrefetch(l), k.LoadParam("rowCount")
	for _, height := range []int{min(x86AccumulatorCount/width, maxHeight), 1} {
		k.While(remainingCount, asm.GreaterEqual, height, func() {
			rows := k.AllocRegs(height)
			k.Move(l.mask, 0)
			for _, row := range rows {
				k.EmitX86("ORQ", l.mask, asm.At(l.masks, 0))
				k.Add(l.masks, k.Param("maskStride"))
				k.Move(row, inputs)
				k.Add(inputs, k.Param("inputStride"))
			}
			k.And(l.mask, k.Param("blockMask"))
			prefetchWeights()
			accumulators := k.AllocVecs(height * width)
			tile := slices.Collect(slices.Chunk(accumulators, width))
			loadBiases := func() {
				l.load(tile[0], l.biases)
				k.Copy(accumulators[width:], tile[0])
			}
			l.emitTile(accumulators, loadBiases, func(index asm.Reg) {
				k.ShiftLeft(index, 2)
				multiplyTile(l, tile, rows, index)
			})
			k.Sub(remainingCount, height)
		})
	}
}

// prepareWeightPrefetch returns a function that prefetches prefetchBytes more of the weights after the block, which are the next to be used.
func prepareWeightPrefetch(l tileLoop) func() {
	const stepBytes, cacheLineBytes = 256, 64
	upcoming := l.AllocReg()
	l.EmitX86("POPCNTQ", upcoming, l.Param("blockMask"))
	l.ShiftLeft(upcoming, 2)
	l.addressPanelRow(upcoming, upcoming)
	return func() {
		l.Scope(func() {
			remainingBytes := l.LoadParam("prefetchBytes")
			l.While(remainingBytes, asm.Greater, 0, func() {
				for offset := 0; offset < stepBytes; offset += cacheLineBytes {
					l.EmitX86("PREFETCHT1", asm.At(upcoming, offset))
				}
				l.Add(upcoming, stepBytes)
				l.Sub(remainingBytes, stepBytes)
			})
		})
	}
}

// multiplyTile adds the products of the input at offset in each of rows, and the corresponding row of the panel. It clobbers offset.
func multiplyTile(l tileLoop, tile []asm.Vecs, rows []asm.Reg, offset asm.Reg) {
	splatInput := func(row asm.Reg) asm.Vecs { return l.Splat(asm.Mem{Base: row, Index: offset}) }
	if len(tile) > len(tile[0]) {
		weights := l.Load(l.addressPanelRow(l.AllocReg(), offset), len(tile[0]))
		for i, row := range rows {
			l.Scope(func() { l.Op(asm.MulAddF32, tile[i], weights, splatInput(row)) })
		}
		return
	}
	var inputs asm.Vecs
	for _, row := range rows {
		inputs = append(inputs, splatInput(row)...)
	}
	panelRow := l.addressPanelRow(offset, offset)
	for j := range tile[0] {
		l.Scope(func() {
			weights := l.Load(panelRow.Plus(j*l.VectorBytes), 1)
			for i, input := range inputs {
				l.Op1(asm.MulAddF32, tile[i][j], weights[0], input)
			}
		})
	}
}
