package strided

import (
	"fmt"

	"github.com/tflrun/tflrun/pal/simd/gen/asm"
)

// elementZips holds the instructions that interleave the low and the high halves of 128 bits, by element size.
var elementZips = map[int][2]asm.Instruction{
	1: {asm.ZipLow8, asm.ZipHigh8},
	2: {asm.ZipLow16, asm.ZipHigh16},
	4: {asm.ZipLow32, asm.ZipHigh32},
	8: {asm.ZipLow64, asm.ZipHigh64},
}

// defineStridedCopies emits the inner loops of strided copies.
func defineStridedCopies(f *asm.File) {
	if f.Base == nil || f.Adds(asm.BytePermute) {
		defineShuffles(f)
	}
	if f.IsExtension() {
		return
	}
	// A target inherits the kernels for the vector widths of its Base.
	narrowest := 8
	if f.Base != nil {
		narrowest = 2 * f.Base.VectorBytes
	}
	if f.Has(asm.FastStringCopy) {
		defineStringCopy(f)
	}
	for width := narrowest; width <= f.VectorBytes; width *= 2 {
		for size := 1; size <= 8 && (width > 8 || size <= 2); size *= 2 {
			name := f.DefineFunction(fmt.Sprintf("transpose%dBy%d", size, width), "(dst, src *byte, rows, columns, dstStride, srcStride int)",
				func(k *asm.Function) { k.WithVectorBytes(width, func() { emitTranspose(k, size, width) }) })
			f.Install("t.transposers = append(t.transposers, transposer{%d, %d, %d, %s})", size, min(width, 16)/size, width/size, name)
		}
		if width >= min(32, f.VectorBytes) {
			name := f.DefineFunction(fmt.Sprint("copyRunsBy", width), "(dst, src *byte, runs *grid)",
				func(k *asm.Function) { k.WithVectorBytes(width, func() { copyGridRuns(k) }) })
			gather := f.DefineFunction(fmt.Sprint("gatherRunsBy", width), "(dst, src []byte, offsets []int, runBytes int) int32",
				func(k *asm.Function) { k.WithVectorBytes(width, func() { gatherVectors(k) }) })
			f.Install("t.runCopiers = append(t.runCopiers, runCopier{%d, %s, %s})", width, name, gather)
		}
	}
}

// gatherVectors stops at an offset that is out of range, and returns the number of remaining runs.
func gatherVectors(k *asm.Function) {
	dst, offsets, remaining, runBytes, last, maxOffset := k.LoadParam("dst"), k.LoadParam("offsets"), k.LoadLen("offsets"), k.LoadParam("runBytes"), k.LoadParam("runBytes"), k.LoadLen("src")
	first, stop := k.LoadParam("src"), k.NewLabel("stop")
	k.Sub(last, k.VectorBytes)
	k.Sub(maxOffset, runBytes)
	k.Repeat(remaining, func() {
		src := k.LoadReg(asm.At(offsets, 0))
		k.Branch(src, asm.Less, 0, stop)
		k.Branch(src, asm.Greater, maxOffset, stop)
		k.Add(src, first)
		copyRun(k, dst, src, last, 4) // nothing prefetches these runs, so several loads go first
		k.Add(dst, runBytes)
		k.Add(offsets, 8)
	})
	k.BindLabel(stop)
	k.StoreInt32(k.Param("ret"), remaining)
}

// emitTranspose works a tile at a time, down the rows of dst and then across. A tile is width bytes of a few rows.
func emitTranspose(k *asm.Function, size, width int) {
	tileRows := min(width, 16) / size
	dstStrip, srcStrip, dstStride, srcStride := k.LoadParam("dst"), k.LoadParam("src"), k.LoadParam("dstStride"), k.LoadParam("srcStride")
	var emitTile func(src asm.Reg, store func(row asm.Vec))
	if size == 4 {
		strides := k.NewRowStrides(srcStride)
		emitTile = func(src asm.Reg, store func(row asm.Vec)) {
			rows := k.AllocVecs(tileRows)
			k.LoadTransposed(rows, src, strides)
			for _, row := range rows {
				store(row)
			}
		}
	} else {
		halfTile := k.LoadReg(tileRows / 2)
		k.Mul(halfTile, srcStride)
		emitTile = func(src asm.Reg, store func(row asm.Vec)) {
			tile := transposedTile{k, elementZips[size], width, k.AllocVec(), store}
			tile.transpose(src, srcStride, halfTile, tileRows)
		}
	}
	emitOverlappingTiles(k, k.LoadParam("columns"), width/size, size, dstStrip, srcStrip, srcStride, func() {
		dst, src := k.LoadReg(dstStrip), k.LoadReg(srcStrip)
		emitOverlappingTiles(k, k.LoadParam("rows"), tileRows, size, src, dst, dstStride, func() {
			row := k.LoadReg(dst)
			emitTile(k.LoadReg(src), func(v asm.Vec) {
				k.StoreBytes(asm.At(row, 0), v, width)
				k.Add(row, dstStride)
			})
		})
	})
}

// emitOverlappingTiles runs body for each tile of count positions, which must fill at least one; the last tile overlaps the
// one before it. From one position to the next, near advances by size and far by stride.
func emitOverlappingTiles(k *asm.Function, count asm.Reg, tile, size int, near, far, stride asm.Reg, body func()) {
	loop := k.NewLabel("loop")
	k.BindLabel(loop)
	k.Scope(body)
	k.Sub(count, tile)
	k.Add(near, tile*size)
	for remaining := tile; remaining > 0; remaining -= 8 {
		k.AddScaled(far, stride, min(remaining, 8))
	}
	k.Branch(count, asm.GreaterEqual, tile, loop)
	k.If(count, asm.Greater, 0, func() {
		k.Sub(count, tile)
		k.AddScaled(near, count, size)
		k.Mul(count, stride)
		k.Add(far, count)
		k.Move(count, tile)
		k.Jump(loop)
	})
}

// transposedTile turns source rows into destination rows. Interleaving each row of the first half with its match in
// the second separates the first half of the columns from the rest; repeating that leaves one column in each vector.
type transposedTile struct {
	*asm.Function
	zips  [2]asm.Instruction
	width int
	temp  asm.Vec
	store func(row asm.Vec)
}

// transpose handles count source rows in each 128 bits of a vector.
func (t *transposedTile) transpose(row, stride, halfTile asm.Reg, count int) {
	low, cursor := t.AllocVecs(count/2), t.AllocReg()
	high, spill := t.AllocVecs(1), asm.Mem{}
	spilled := count >= t.RegisterCount
	if spilled {
		spill = t.AllocStack(count / 2 * t.VectorBytes)
	} else {
		high = append(high, t.AllocVecs(count/2-1)...)
	}
	for i := range low {
		pair := [2]*asm.Vec{&low[i], &high[i%len(high)]}
		t.Move(cursor, row)
		for part := range 2 * t.VectorBytes / 16 {
			v := *pair[part%2]
			if part < 2 {
				t.LoadBytes(v, asm.At(cursor, 0), min(t.width, 16))
			} else {
				t.Load128(v, asm.At(cursor, 0), part/2)
			}
			t.Add(cursor, halfTile)
		}
		t.Add(row, stride)
		t.zip(pair[0], pair[1])
		if spilled {
			t.StoreBytes(spill.Plus(i*t.VectorBytes), high[0], t.VectorBytes)
		}
	}
	t.separate(low)
	if t.width == 8 {
		return
	}
	if spilled {
		high = low
		for i, v := range high {
			t.LoadBytes(v, spill.Plus(i*t.VectorBytes), t.VectorBytes)
		}
	}
	t.separate(high)
}

// zip replaces a and b with their interleaved low and high halves.
func (t *transposedTile) zip(a, b *asm.Vec) {
	t.Op(t.zips[0], asm.Vecs{t.temp}, asm.Vecs{*a}, asm.Vecs{*b})
	t.Op(t.zips[1], asm.Vecs{*b}, asm.Vecs{*a}, asm.Vecs{*b})
	*a, t.temp = t.temp, *a
}

func (t *transposedTile) separate(v asm.Vecs) {
	half := len(v) / 2
	if half > 0 {
		for i := range half {
			t.zip(&v[i], &v[half+i])
		}
		t.separate(v[:half])
		t.separate(v[half:])
		return
	}
	t.store(v[0])
	if t.width == 8 {
		t.Op(elementZips[8][1], v, v, v)
		t.store(v[0])
	}
}

// copyRun copies vectors up to one at the offset last, which overlaps the one before it.
func copyRun(k *asm.Function, dst, src, last asm.Reg, unroll int) {
	offset, v := k.LoadReg(0), k.AllocVec()
	copyAt := func(offset asm.Reg) {
		k.LoadBytes(v, asm.Mem{Base: src, Index: offset}, k.VectorBytes)
		k.StoreBytes(asm.Mem{Base: dst, Index: offset}, v, k.VectorBytes)
	}
	if unroll > 1 {
		lastGroup := k.LoadReg(last)
		k.Sub(lastGroup, (unroll-1)*k.VectorBytes)
		k.While(offset, asm.Less, lastGroup, func() {
			for i, v := range k.Load(asm.Mem{Base: src, Index: offset}, unroll) {
				k.StoreBytes(asm.Mem{Base: dst, Index: offset, Offset: i * k.VectorBytes}, v, k.VectorBytes)
			}
			k.Add(offset, unroll*k.VectorBytes)
		})
	}
	k.While(offset, asm.Less, last, func() {
		copyAt(offset)
		k.Add(offset, k.VectorBytes)
	})
	copyAt(last)
}

// copyGridRuns copies runs of at least one vector.
func copyGridRuns(k *asm.Function) {
	dstRow, srcRow, g := k.LoadParam("dst"), k.LoadParam("src"), k.LoadParam("runs")
	rows, columns := asm.Field(g, "grid_rows"), asm.Field(g, "grid_columns")
	last, dstIncrement, srcIncrement := k.LoadReg(asm.Field(g, "grid_runBytes")), k.LoadReg(columns.Field("Axis_DstStride")), k.LoadReg(columns.Field("Axis_SrcStride"))
	k.Sub(last, k.VectorBytes)
	k.Repeat(k.LoadReg(rows.Field("Axis_Count")), func() {
		dst, src := k.LoadReg(dstRow), k.LoadReg(srcRow)
		k.Repeat(k.LoadReg(columns.Field("Axis_Count")), func() {
			copyRun(k, dst, src, last, 1)
			k.Add(dst, dstIncrement)
			k.Add(src, srcIncrement)
		})
		k.Add(dstRow, rows.Field("Axis_DstStride"))
		k.Add(srcRow, rows.Field("Axis_SrcStride"))
	})
}
