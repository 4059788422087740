package gemm

import (
	"fmt"
	"slices"
	"strings"

	"github.com/tflrun/tflrun/pal/simd/gen/asm"
)

// defineBatchKernels installs the batched microkernels of a format, which store raw accumulators.
func defineBatchKernels(f *asm.File, p Format, tileHeights [][]int, multiply func(t *Tile, weights asm.Reg)) {
	const signature = "(p *params, dst, src, packed []byte, rows []RowOffsets, tileHeight, dstStride, srcStride int)"
	var kernels []string
	for i, heights := range tileHeights {
		name := f.DefineFunction(fmt.Sprintf("batch%sx%d", p.Name, i+1), signature, func(k *asm.Function) { emitBatch(k, p, heights[0], i+1, multiply) })
		kernels = append(kernels, fmt.Sprintf("{multiply: %s, maxTileHeight: %d}", name, heights[0]))
	}
	f.Install("t.%s.batch = []batchMicrokernel{%s}", p.FieldName(), strings.Join(kernels, ", "))
}

func emitBatch(k *asm.Function, p Format, maxHeight, width int, multiply func(t *Tile, weights asm.Reg)) {
	if p.IsFloat() {
		k.FlushSubnormals()
	}
	accumulateInHighRegisters(k)
	firstRow, remainingCount, remainingBytes := k.AllocStack(8), k.AllocStack(8), k.AllocStack(8)
	advance := func(m asm.Mem, by any) {
		k.Scope(func() {
			value := k.LoadReg(m)
			k.Add(value, by)
			k.Move(m, value)
		})
	}
	loadMatrixBytes := func() asm.Reg { return k.LoadReg(asm.Field(k.LoadParam("p"), "params_matrixBytes")) }
	k.Scope(func() {
		k.Move(firstRow, k.LoadParam("rows"))
		k.Move(remainingBytes, k.LoadLen("packed"))
	})
	k.DoWhile(func() {
		k.Scope(func() {
			k.Move(k.Param("rows"), k.LoadReg(firstRow))
			k.Move(remainingCount, k.LoadLen("rows"))
			k.Move(k.ParamLen("packed"), loadMatrixBytes()) // for weightPrefetcher
		})
		for height := maxHeight; height > 0; height-- {
			k.If(k.Param("tileHeight"), asm.GreaterEqual, height, func() {
				k.While(remainingCount, asm.GreaterEqual, height, func() {
					emitBatchTile(k, p, height, width, multiply)
					advance(k.Param("rows"), 8*height)
					advance(remainingCount, -height)
				})
			})
		}
		advance(k.Param("src"), k.Param("srcStride"))
		advance(k.Param("dst"), k.Param("dstStride"))
		bytes := loadMatrixBytes()
		advance(k.Param("packed"), bytes)
		rest := k.LoadReg(remainingBytes)
		k.Sub(rest, bytes)
		k.Move(remainingBytes, rest)
	}, remainingBytes, asm.Greater, 0)
}

// emitBatchTile computes one register tile without a bias or an epilogue, and stores full vectors.
func emitBatchTile(k *asm.Function, p Format, height, width int, multiply func(t *Tile, weights asm.Reg)) {
	t := &Tile{Function: k, Format: p, Rows: slices.Collect(slices.Chunk(k.AllocZeros(height*width), width))}
	k.Scope(func() {
		t.Params = k.LoadParam("p")
		multiply(t, k.LoadParam("packed"))
	})
	k.Scope(func() {
		dst := k.AllocReg()
		k.LoadInt32(dst, asm.Field(k.LoadParam("rows"), "RowOffsets_Dst"))
		k.Add(dst, k.Param("dst"))
		for i, acc := range slices.Concat(t.Rows...) {
			k.StoreBytes(asm.At(dst, i*k.VectorBytes), acc, k.VectorBytes)
		}
	})
}
