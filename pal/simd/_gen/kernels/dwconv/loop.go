package dwconv

import (
	"slices"

	"github.com/tflrun/tflrun/pal/simd/gen/asm"
	"github.com/tflrun/tflrun/pal/simd/gen/kernels/gemm"
)

// loopState holds what a depthwise microkernel keeps from one register tile to the next. On x86 a scalar load queues behind
// the vector loads, so no input address of a tile may depend on a scalar load within that tile.
type loopState struct {
	*asm.Function
	params, blocks, src, dst, blockBytes, tapRowStride asm.Reg
	// columns holds the offsets of a window's columns after the first.
	columns []asm.Reg
	// These are on the stack. The block strides are in bytes.
	remainingElementCount, srcBlockStride, dstBlockStride, packedEnd asm.Mem
}

func (w *loopState) param(name string) asm.Mem { return asm.Field(w.params, "params_"+name) }

// emitDepthwise treats a row of pixels as one flat array. For each row of register tiles, it computes the blocks that start at
// first, first+stride and so on, below end. It reads consecutive blocks of packed, and wraps around at its end. It advances
// the arguments dst, src and rowCount in place.
func emitDepthwise(k *asm.Function, p gemm.Format, variants []variant, width int, heights []int) {
	k.InitFixedPoint()
	w, spill := newLoopState(k, p), gemm.AllocSpill(k, heights[0], width)
	for _, height := range heights {
		k.While(k.Param("rowCount"), asm.GreaterEqual, height, func() {
			k.Scope(func() { w.startRows(height) })
			k.DoWhile(func() {
				t := &gemm.Tile{Function: k, Format: p, Params: w.params, Blocks: w.blocks, InterleaveFactor: p.GroupSize, ElementCount: w.remainingElementCount, Spill: spill}
				k.Scope(func() { w.emitTile(t, variants, height, width) })
				k.Add(w.dst, w.dstBlockStride)
				remainingCount := k.LoadReg(w.remainingElementCount)
				k.Sub(remainingCount, k.Param("stride"))
				k.Move(w.remainingElementCount, remainingCount)
			}, w.remainingElementCount, asm.Greater, 0)
		})
	}
}

func newLoopState(k *asm.Function, p gemm.Format) *loopState {
	w := &loopState{
		Function: k, params: k.LoadParam("p"), blocks: k.AllocReg(), src: k.AllocReg(), dst: k.AllocReg(),
		remainingElementCount: k.AllocStack(8), srcBlockStride: k.AllocStack(8), dstBlockStride: k.AllocStack(8), packedEnd: k.AllocStack(8),
	}
	skipToFirstBlock := func(pointer, blockStride asm.Mem, elementBytes any) {
		k.Scope(func() {
			bytes, first, stride := k.LoadReg(elementBytes), k.LoadParam("first"), k.LoadParam("stride")
			k.Mul(first, bytes)
			k.Add(first, pointer)
			k.Move(pointer, first)
			k.Mul(stride, bytes)
			k.Move(blockStride, stride)
		})
	}
	skipToFirstBlock(k.Param("src"), w.srcBlockStride, gemm.TypeBytes[p.Input])
	skipToFirstBlock(k.Param("dst"), w.dstBlockStride, gemm.EpilogueField(w.params, "outputElementBytes"))
	k.Scope(func() {
		end := k.LoadParam("packed")
		k.Add(end, k.ParamLen("packed"))
		k.Move(w.packedEnd, end)
	})
	w.blockBytes = k.LoadReg(gemm.EpilogueField(w.params, "mode").Field("requant_Mode_BlockBytes"))
	w.tapRowStride = k.LoadReg(w.param("tapRowStride"))
	w.columns = k.AllocRegs(4)
	w.loadColumns()
	return w
}

// startRows points the registers to the first block of the next height rows, and advances the arguments past those rows.
func (w *loopState) startRows(height int) {
	temp := w.AllocReg()
	takePointer := func(pointer asm.Reg, argument, rowStride asm.Mem) {
		w.Move(pointer, argument)
		w.Move(temp, height)
		w.Mul(temp, rowStride)
		w.Add(temp, pointer)
		w.Move(argument, temp)
	}
	takePointer(w.src, w.Param("src"), w.param("srcRowStride"))
	takePointer(w.dst, w.Param("dst"), w.param("dstRowStride"))
	w.Move(w.blocks, w.Param("packed"))
	w.Move(temp, w.Param("rowCount"))
	w.Sub(temp, height)
	w.Move(w.Param("rowCount"), temp)
	w.Move(temp, w.Param("end"))
	w.Sub(temp, w.Param("first"))
	w.Move(w.remainingElementCount, temp)
}

func (w *loopState) loadColumns() {
	for i, column := range w.columns {
		w.Move(column, w.param("columnOffsets").Plus(8*i))
	}
}

func (w *loopState) emitTile(t *gemm.Tile, variants []variant, height, width int) {
	if w.Has(asm.LaneMasks) {
		w.Scope(func() { w.Masks.SetAtMost(gemm.StoreMask, w.LoadReg(w.remainingElementCount), width*w.LaneCount()) })
	}
	t.BlockBytes = w.blockBytes
	w.Scope(func() {
		weights := w.AllocReg()
		t.InitAccumulators(height, width, weights)
		var cases []asm.SwitchCase
		for i, window := range variants {
			cases = append(cases, asm.Case(i, func() { accumulateWindowX86(t, window, w, weights) }))
		}
		w.Switch(w.param("variantIndex"), cases...)
	})
	w.ReserveVecs(slices.Concat(t.Rows...)) // the tile's registers outlive the scope that filled them
	t.Blocks = w.LoadReg(w.blocks)
	// The pointers advance before the epilogue, so that they are ready for the loads of the next tile.
	w.Add(w.src, w.srcBlockStride)
	w.Add(w.blocks, w.param("packedBlockBytes"))
	w.If(w.packedEnd, asm.Equal, w.blocks, func() { w.Move(w.blocks, w.Param("packed")) })
	t.NextRow = func(pointer asm.Reg, row int) asm.Mem {
		if row == 0 {
			w.Move(pointer, w.dst)
		} else {
			w.Add(pointer, w.param("dstRowStride"))
		}
		return asm.At(pointer, 0)
	}
	t.WithMoreRegisters = w.withColumnRegisters
	t.EmitEpilogue()
}

// withColumnRegisters frees the registers of the columns for body.
func (w *loopState) withColumnRegisters(body func()) {
	w.Scope(func() {
		w.FreeRegs(w.columns...)
		body()
	})
	w.loadColumns()
}
