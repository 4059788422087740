package gemm

import (
	"fmt"
	"strings"

	"github.com/tflrun/tflrun/pal/simd/gen/asm"
)

const (
	writerSignature = "(p *params, dst, src *byte, srcStride int, rows []RowOffsets, residual *byte, residualOffsets *int32, firstChannel, channelCount int)"
	// writerTileHeight is the number of rows that asm.Function.LoadTransposed produces.
	writerTileHeight = 4
)

// defineFloatWriters emits microkernels that load their accumulators, and consist only of the epilogue.
func defineFloatWriters(f *asm.File) {
	if !f.IsExtension() {
		defineWriter(f, "writeRows", (*Tile).loadRows)
		defineWriter(f, "writeColumns", (*Tile).loadColumns)
	}
}

// defineWriter installs a microkernel for each width. load fills the tile, and advances src past it.
func defineWriter(f *asm.File, field string, load func(t *Tile, src asm.Reg)) {
	var names []string
	for width := 1; width <= min(f.RegisterCount/5, 4); width++ {
		names = append(names, f.DefineFunction(fmt.Sprint(field, "x", width), writerSignature, func(k *asm.Function) {
			k.FlushSubnormals()
			setStoreMask(k)
			spill, params, src := AllocSpill(k, writerTileHeight, width), k.LoadParam("p"), k.LoadParam("src")
			for _, height := range []int{writerTileHeight, 1} {
				k.While(k.ParamLen("rows"), asm.GreaterEqual, height, func() {
					t := &Tile{Function: k, Format: Format{Input: "Float32"}, Params: params, ElementCount: k.Param("channelCount"), Spill: spill}
					t.allocateAccumulators(height, width)
					k.Scope(func() { load(t, src) })
					t.storeAndAdvanceRows(k.AllocReg())
				})
			}
		}))
	}
	f.Install("t.%s = []writerMicrokernel{%s}", field, strings.Join(names, ", "))
}

// loadRows loads accumulators whose rows are srcStride apart.
func (t *Tile) loadRows(src asm.Reg) {
	for _, row := range t.Rows {
		for j, accumulator := range row {
			t.LoadBytes(accumulator, asm.At(src, j*t.VectorBytes), t.VectorBytes)
		}
		t.Add(src, t.Param("srcStride"))
	}
}

// loadColumns loads transposed accumulators, whose channels are srcStride apart.
func (t *Tile) loadColumns(src asm.Reg) {
	channel, strides := t.LoadReg(src), t.NewRowStrides(t.LoadParam("srcStride"))
	unused := t.AllocVecs(writerTileHeight - len(t.Rows))
	for _, column := range t.columns() {
		t.LoadTransposed(append(column, unused...), channel, strides)
	}
	t.Add(src, 4*len(t.Rows))
}
