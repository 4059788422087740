package matmul

import (
	"fmt"

	"github.com/tflrun/tflrun/pal/simd/gen/asm"
)

const (
	// maxTileHeight equals matmul.MaxTileHeight.
	maxTileHeight = 6
	// rowsPerPointer is the number of rows of lhs that are addressed from one register, with multiples of the stride as indices.
	rowsPerPointer = 3
)

func defineMatMul(f *asm.File) {
	if f.IsExtension() {
		return
	}
	const signature = "(dst, lhs, rhs []byte, tileCount, columnCount, depth, dstStride, lhsStride, rhsStride int)"
	for height := 1; height <= maxTileHeight; height++ {
		f.DefineKernel(fmt.Sprintf("multiply[%d]", height), signature, func(k *asm.Function) { emitMatMul(k, height) })
		f.Install("t.tileWidths[%d] = %d", height, listTileWidths(f.Target, height)[0]*f.LaneCount())
	}
}

// listTileWidths returns the widths in vectors of the register tiles with height rows, in descending order. A low tile
// must be wide to hide the latency of its multiply-adds.
func listTileWidths(t *asm.Target, height int) []int {
	switch {
	case height == 1:
		return []int{8, 4, 2, 1}
	case height <= 3 || t.RegisterCount == 32:
		return []int{4, 2, 1}
	}
	return []int{2, 1}
}

// emitMatMul multiplies tileCount tiles of height rows by each chunk of the columns of rhs.
func emitMatMul(k *asm.Function, height int) {
	k.FlushSubnormals()
	dst, rhs := k.LoadStream("dst", asm.Bits32), k.LoadStream("rhs", asm.Bits32)
	lhsStride := k.LoadParam("lhsStride")
	doubleStride := k.LoadReg(lhsStride)
	k.Add(doubleStride, lhsStride)
	rowIndices := [rowsPerPointer]asm.Reg{"", lhsStride, doubleStride}
	rhsStride := k.LoadParam("rhsStride")
	widths := listTileWidths(k.Target, height)
	k.ForEachUnrolled(k.LoadParam("columnCount"), widths, []asm.Stream{dst, rhs}, func(chunk asm.Chunk) {
		dstRow, lhsTile := asm.NewStream(k.LoadReg(dst.Pointer), asm.Bits32), k.LoadParam("lhs")
		k.RepeatNonzero(k.LoadParam("tileCount"), func() {
			t := tile{Chunk: chunk, rowIndices: rowIndices, rhsStride: rhsStride}
			for range height {
				t.accumulators = append(t.accumulators, k.AllocZeros(chunk.VectorCount))
			}
			unrollFactor := 1
			if k.Has(asm.MemoryOperands) && chunk.VectorCount > 1 && height > 1 {
				unrollFactor = 4 // only x86 adds both an index and a displacement to an address
			}
			k.Scope(func() { t.emitKLoop(lhsTile, rhs.Pointer, unrollFactor) })
			for _, row := range t.accumulators {
				chunk.Store(dstRow, row)
				k.Add(dstRow.Pointer, k.Param("dstStride"))
				k.Add(lhsTile, lhsStride)
			}
		})
	})
}

// tile is a register tile: the columns of a Chunk, for a few rows.
type tile struct {
	asm.Chunk
	accumulators []asm.Vecs
	// rowIndices holds the offsets of consecutive rows of lhs from one of lhsPointers.
	rowIndices        [rowsPerPointer]asm.Reg
	lhsPointers       []asm.Reg
	rhsRow, rhsStride asm.Reg
}

func (t *tile) emitKLoop(lhs, rhs asm.Reg, unrollFactor int) {
	k := t.Function
	t.lhsPointers = []asm.Reg{k.LoadReg(lhs)}
	if len(t.accumulators) > rowsPerPointer {
		second := k.LoadReg(lhs)
		k.Add(second, t.rowIndices[1])
		k.Add(second, t.rowIndices[2])
		t.lhsPointers = append(t.lhsPointers, second)
	}
	t.rhsRow = k.LoadReg(rhs)
	remaining := k.LoadParam("depth")
	emitIterations := func(count int) {
		for i := range count {
			k.Scope(func() { t.emitMultiplyAdds(4 * i) })
		}
		for _, pointer := range t.lhsPointers {
			k.Add(pointer, 4*count)
		}
	}
	if unrollFactor == 1 {
		k.RepeatNonzero(remaining, func() { emitIterations(1) })
		return
	}
	k.While(remaining, asm.GreaterEqual, unrollFactor, func() {
		emitIterations(unrollFactor)
		k.Sub(remaining, unrollFactor)
	})
	k.Repeat(remaining, func() { emitIterations(1) })
}

// emitMultiplyAdds accumulates the products of the next row of rhs with the element at lhsOffset of each row of lhs.
func (t *tile) emitMultiplyAdds(lhsOffset int) {
	k, height := t.Function, len(t.accumulators)
	loadFactor := func(factor asm.Vec, row int) {
		address := asm.Mem{Base: t.lhsPointers[row/rowsPerPointer], Index: t.rowIndices[row%rowsPerPointer], Offset: lhsOffset}
		if k.Has(asm.MultiplyByElement) {
			k.LoadBytes(factor, address, 4)
		} else {
			k.SplatInto(factor, address)
		}
	}
	if k.FreeVecCount() <= t.VectorCount {
		// The row of rhs does not fit beside the accumulators, so it is loaded one vector at a time.
		factors := k.AllocVecs(height)
		for row, factor := range factors {
			loadFactor(factor, row)
		}
		for column := range t.VectorCount {
			k.Scope(func() {
				vector := k.Load(asm.At(t.rhsRow, column*k.VectorBytes), 1)[0]
				for row, factor := range factors {
					emitMultiplyAdd(k, t.accumulators[row][column], vector, factor)
				}
			})
		}
	} else {
		vectors := t.LoadAt(asm.At(t.rhsRow, 0), asm.Bits32)
		// Loads run ahead of the multiply-adds as far as the registers allow, for in-order cores.
		factors := k.AllocVecs(min(height, k.FreeVecCount()))
		for row, factor := range factors {
			loadFactor(factor, row)
		}
		for row, accumulators := range t.accumulators {
			for column, accumulator := range accumulators {
				emitMultiplyAdd(k, accumulator, vectors[column], factors.At(row))
			}
			if row+len(factors) < height {
				loadFactor(factors.At(row), row+len(factors))
			}
		}
	}
	k.Add(t.rhsRow, t.rhsStride)
}

func emitMultiplyAdd(k *asm.Function, accumulator, vector, factor asm.Vec) {
	if k.Has(asm.MultiplyByElement) {
		k.OpByElementARM64(asm.FMLAByElement, accumulator, vector, factor, 0, 4)
	} else {
		k.Op1(asm.MulAddF32, accumulator, vector, factor)
	}
}
