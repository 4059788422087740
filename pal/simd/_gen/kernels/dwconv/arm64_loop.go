package dwconv

import (
	"slices"

	"github.com/tflrun/tflrun/pal/simd/gen/asm"
	"github.com/tflrun/tflrun/pal/simd/gen/kernels/gemm"
)

// arm64Loop holds what an ARM64 microkernel keeps from one register tile to the next. Its inner loop runs along the rows of
// a tile, so that consecutive tiles differ only in three pointers.
type arm64Loop struct {
	*asm.Function
	format                   gemm.Format
	variants                 []variant
	width                    int
	params, blocks, src, dst asm.Reg
	// rowOffsets[i] leads from the first input row of a tile to row i+1.
	rowOffsets []asm.Reg
	// These are on the stack, unless they are pinned. elementCount counts from the tile to the end of its row.
	elementCount, srcIncrement, dstIncrement, packedEnd, spill asm.Mem
}

func (l *arm64Loop) param(name string) asm.Mem { return asm.Field(l.params, "params_"+name) }

// emitDepthwiseARM64 is emitDepthwise with its two loops interchanged.
func emitDepthwiseARM64(k *asm.Function, p gemm.Format, variants []variant, width int, heights []int) {
	l := &arm64Loop{
		Function: k, format: p, variants: variants, width: width,
		params: k.LoadParam("p"), blocks: k.AllocReg(), src: k.AllocReg(), dst: k.AllocReg(),
		elementCount: k.AllocStack(8), srcIncrement: k.AllocStack(8), dstIncrement: k.AllocStack(8), packedEnd: k.AllocStack(8),
		spill: gemm.AllocSpill(k, heights[0], width),
	}
	l.emitPrologue()
	for _, height := range heights {
		k.While(k.Param("rowCount"), asm.GreaterEqual, height, func() {
			l.emitRows(height)
			k.Scope(func() {
				rowCount := k.LoadReg(height)
				l.addProduct(k.Param("src"), rowCount, l.param("srcRowStride"))
				l.addProduct(k.Param("dst"), rowCount, l.param("dstRowStride"))
				k.Move(rowCount, k.Param("rowCount"))
				k.Sub(rowCount, height)
				k.Move(k.Param("rowCount"), rowCount)
			})
		})
	}
}

// addProduct adds factor times multiplicand to the value at m.
func (l *arm64Loop) addProduct(m asm.Mem, factor asm.Reg, multiplicand any) {
	l.Scope(func() {
		sum := l.LoadReg(multiplicand)
		l.Mul(sum, factor)
		l.Add(sum, m)
		l.Move(m, sum)
	})
}

// emitPrologue advances the parameters src and dst to the element first, and loads what every tile reads.
func (l *arm64Loop) emitPrologue() {
	const rowOffsetCount = 5 // for a 3x3 window of stride 1
	const reservedCount = 8  // for the weights, the taps and the offsets of further rows
	l.rowOffsets = l.AllocRegs(rowOffsetCount)
	l.Move(l.rowOffsets[0], l.param("tileRowStride"))
	for i, offset := range l.rowOffsets[1:] {
		l.AddARM64(offset, l.rowOffsets[i], l.rowOffsets[0])
	}
	l.Pin(reservedCount, l.elementCount, l.Param("packed"), l.Param("stride"), l.param("dstRowStride"), l.param("variantIndex"),
		l.packedEnd, l.dstIncrement, l.srcIncrement)
	initPointer := func(pointer, increment asm.Mem, elementBytes any) {
		l.Scope(func() {
			byteCount := l.LoadReg(elementBytes)
			l.addProduct(pointer, byteCount, l.Param("first"))
			l.Mul(byteCount, l.Param("stride"))
			l.Move(increment, byteCount)
		})
	}
	initPointer(l.Param("src"), l.srcIncrement, gemm.TypeBytes[l.format.Input])
	initPointer(l.Param("dst"), l.dstIncrement, gemm.EpilogueField(l.params, "outputElementBytes"))
	l.Move(l.blocks, l.ParamLen("packed"))
	l.Add(l.blocks, l.Param("packed"))
	l.Move(l.packedEnd, l.blocks)
}

// emitRows computes all blocks of height rows.
func (l *arm64Loop) emitRows(height int) {
	elementCount := l.ReadReg(l.elementCount)
	l.Move(elementCount, l.Param("end"))
	l.Sub(elementCount, l.Param("first"))
	l.Move(l.blocks, l.Param("packed"))
	l.Move(l.src, l.Param("src"))
	l.Move(l.dst, l.Param("dst"))
	nextBlock := l.NewLabel("block")
	l.BindLabel(nextBlock)
	l.Scope(func() { l.emitTile(height) })
	l.Add(l.blocks, l.param("packedBlockBytes"))
	l.Add(l.src, l.srcIncrement)
	l.Add(l.dst, l.dstIncrement)
	l.Emit("CMP %s, %s", l.ReadReg(l.packedEnd), l.blocks)
	l.Emit("CSEL EQ, %s, %s, %[2]s", l.ReadReg(l.Param("packed")), l.blocks)
	l.Emit("SUBS %s, %s", l.ReadReg(l.Param("stride")), elementCount)
	l.Emit("BGT %s", nextBlock)
}

// repeatsBiases reports whether the packed weights of a format start with a contiguous copy of the biases.
func repeatsBiases(p gemm.Format) bool { return p.Input == "Int8" }

func (l *arm64Loop) emitTile(height int) {
	t := &gemm.Tile{
		Function: l.Function, Format: l.format, Params: l.params, Blocks: l.blocks, InterleaveFactor: l.format.GroupSize,
		BlockBytes:   gemm.EpilogueField(l.params, "mode").Field("requant_Mode_BlockBytes"),
		ElementCount: l.elementCount, Spill: l.spill,
	}
	l.Scope(func() {
		weights := asm.At(l.AllocReg(), 0)
		if repeatsBiases(l.format) {
			l.Move(weights.Base, t.BlockBytes)
			l.Emit("ADD %s<<2, %s, %[1]s", weights.Base, l.blocks)
			t.LoadAccumulatorsARM64(height, l.width, weights.Base)
			weights.Offset = l.width * l.VectorBytes
		} else {
			t.InitAccumulators(height, l.width, weights.Base)
		}
		var cases []asm.SwitchCase
		labels := map[variant]asm.Label{}
		for _, window := range l.variants {
			labels[window] = l.NewLabel("window")
		}
		for i, window := range l.variants {
			cases = append(cases, asm.Case(i, func() { l.emitVariant(t, window, weights, labels) }))
		}
		l.Switch(l.param("variantIndex"), cases...)
	})
	l.ReserveVecs(slices.Concat(t.Rows...)) // the tile's registers outlive the scope that filled them
	t.NextRow = l.addressOutputRow
	t.EmitEpilogue()
}

// hasNarrowBlockFlags is the field of that name in the output package.
func hasNarrowBlockFlags(p gemm.Format) bool { return p.Input == "Int8" && p.Name != pairedFormat.Name }

// emitVariant accumulates a window, with the faster code for int8 weights if the block is flagged as narrow. labels holds the
// start of each variant.
func (l *arm64Loop) emitVariant(t *gemm.Tile, window variant, weights asm.Mem, labels map[variant]asm.Label) {
	l.BindLabel(labels[window])
	groupCount := window.kernelSize * ((window.kernelSize + t.GroupSize - 1) / t.GroupSize)
	isNarrow := weights.Plus(groupCount * window.termCount * l.width * t.WeightBytes())
	switch {
	case !hasNarrowBlockFlags(l.format) || window.kernelSize != 3:
	case window.termCount > 1:
		l.Branch(isNarrow, asm.NotEqual, 0, labels[variant{kernelSize: window.kernelSize, stride: window.stride, termCount: 1}])
	case l.format.Weight == "Int16":
		accumulated := l.NewLabel("accumulated")
		defer l.BindLabel(accumulated)
		l.BranchToColdPath(isNarrow, asm.Equal, 0, accumulated, func() { accumulateWindowARM64(t, window, l, weights) })
		paired := *t
		paired.Format = pairedFormat
		t = &paired
	}
	accumulateWindowARM64(t, window, l, weights)
}

// addressOutputRow implements gemm.Tile.NextRow. A row of bytes takes one store, whose index register saves an addition.
func (l *arm64Loop) addressOutputRow(temp asm.Reg, row int) asm.Mem {
	stride := l.ReadReg(l.param("dstRowStride"))
	switch {
	case row == 0:
		return asm.At(l.dst, 0)
	case l.format.Input != "Int8" && row == 1:
		l.AddARM64(temp, stride, l.dst)
	case row == 1:
		return asm.Mem{Base: l.dst, Index: stride}
	case l.format.Input != "Int8":
		l.Add(temp, stride)
	case row == 2:
		l.Emit("ADD %s<<1, %s, %s", stride, l.dst, temp)
	default:
		return asm.Mem{Base: temp, Index: stride}
	}
	return asm.At(temp, 0)
}
