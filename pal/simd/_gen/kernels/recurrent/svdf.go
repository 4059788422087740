package recurrent

import (
	"github.com/tflrun/tflrun/pal/simd/gen/asm"
	"github.com/tflrun/tflrun/pal/simd/gen/kernels/requant"
)

// These constants must match pal/simd/recurrent/time_filter.go.
const (
	chunkBytes   = 16
	rowsPerBlock = 4
)

func defineTimeFilter(f *asm.File) {
	if f.IsExtension() {
		return
	}
	const signature = "(dst, state *byte, f *TimeFilter)"
	f.DefineKernel("timeFilterInt16", signature, func(k *asm.Function) { emitTimeFilter(k, asm.Int8To32) })
	f.DefineKernel("timeFilterFloat32", signature, func(k *asm.Function) { emitTimeFilter(k, asm.Bits32) })
}

func emitTimeFilter(k *asm.Function, outputElement asm.Element) {
	isFloat, add := outputElement == asm.Bits32, asm.AddI32
	if isFloat {
		add = asm.AddF32
		k.FlushSubnormals()
	}
	k.InitFixedPoint()
	filter := k.LoadParam("f")
	param := func(name string) asm.Mem { return asm.Field(filter, "TimeFilter_"+name) }
	packed := k.LoadReg(param("packed"))
	rowBytes := k.LoadReg(param("rowBytes"))
	unit := k.LoadReg(0)
	k.DoWhile(func() {
		k.Scope(func() {
			lastUnit := k.LoadReg(param("unitCount"))
			k.Sub(lastUnit, k.LaneCount())
			k.If(unit, asm.Greater, lastUnit, func() { k.Move(unit, lastUnit) })
		})
		output := k.Load(asm.At(packed, 0), 1)
		k.Add(packed, k.VectorBytes)
		acc := k.AllocZeros(rowsPerBlock)
		k.Scope(func() { accumulateChunks(k, acc, packed, rowBytes, unit, isFloat) })
		k.TransposeAndSum(add, acc)
		k.Op(add, output, output, acc[:1])
		dst := asm.NewStream(k.LoadParam("dst"), outputElement)
		for range outputElement.Bytes {
			k.Add(dst.Pointer, unit)
		}
		if !isFloat {
			requant.Scale(k, param("multiplier"), output)
			requant.LimitScaled(k, output)
			k.Op(asm.AddI32, output, output, k.Splat(param("zeroPoint")))
		}
		k.NewChunk(1, k.LaneCount(), 4).Store(dst, output)
		k.Add(unit, k.LaneCount())
	}, param("unitCount"), asm.Greater, unit)
}

// accumulateChunks multiplies the state rows of one vector of units, starting at unit, by their weights. The 128-bit block q
// of acc[r] accumulates row 4q+r.
func accumulateChunks(k *asm.Function, acc asm.Vecs, packed, rowBytes, unit asm.Reg, isFloat bool) {
	offsets := []asm.Reg{"", rowBytes, k.LoadReg(rowBytes), k.LoadReg(rowBytes)}
	k.Add(offsets[2], rowBytes)
	k.Add(offsets[3], offsets[2])
	chunk, remaining := k.LoadReg(unit), k.LoadReg(rowBytes)
	k.Mul(chunk, rowBytes)
	k.Add(chunk, k.Param("state"))
	k.DoWhile(func() {
		k.If(remaining, asm.Less, chunkBytes, func() {
			k.Add(chunk, remaining)
			k.Sub(chunk, chunkBytes)
		})
		x, rows := k.AllocVecs(rowsPerBlock), k.LoadReg(chunk)
		for block := range k.VectorBytes / chunkBytes {
			if block > 0 {
				k.AddScaled(rows, rowBytes, rowsPerBlock)
			}
			for r, v := range x {
				k.Load128(v, asm.Mem{Base: rows, Index: offsets[r]}, block)
			}
		}
		weights := k.Load(asm.At(packed, 0), rowsPerBlock)
		if isFloat {
			k.Op(asm.MulAddF32, acc, x, weights)
		} else {
			k.AccumulateProductsI16(acc, x, weights)
		}
		k.Add(packed, rowsPerBlock*k.VectorBytes)
		k.Add(chunk, chunkBytes)
		k.Sub(remaining, chunkBytes)
	}, remaining, asm.Greater, 0)
}
