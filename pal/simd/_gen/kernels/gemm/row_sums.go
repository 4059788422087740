package gemm

import "github.com/tflrun/tflrun/pal/simd/gen/asm"

// defineRowSums emits the microkernel that computes each row's correction for the weight zero point.
func defineRowSums(f *asm.File) {
	usesSDOT := f.Arch == asm.ARM64 && f.Adds(asm.DotProduct)
	if f.IsExtension() && !usesSDOT {
		return
	}
	f.DefineKernel("sumRows", "(rowSums []int32, src []byte, rows []RowOffsets, segmentOffsets []int32, segmentBytes int, multiplier int32)", func(k *asm.Function) {
		accumulators, address, remainingCount := k.LoadParam("rowSums"), k.LoadParam("rows"), k.LoadLen("rows")
		weight := k.Splat(k.Param("multiplier"))
		var accumulate func(acc, x asm.Vecs)
		if usesSDOT {
			ones := k.ConstU32(0x01010101)
			accumulate = func(acc, x asm.Vecs) { k.Op(asm.SDOT, acc, x, ones) }
		} else {
			zero := k.AllocZeros(1)
			accumulate = func(acc, x asm.Vecs) { k.AccumulateInputBytes(acc, x, zero) }
		}
		for _, height := range []int{4, 1} {
			k.While(remainingCount, asm.GreaterEqual, height, func() {
				rowSums := sumRows(k, address, height, accumulate)
				k.Op(asm.MulI32, rowSums, rowSums, weight)
				k.StoreBytes(asm.At(accumulators, 0), rowSums[0], 4*height)
				k.Add(accumulators, 4*height)
				k.Add(address, 8*height)
				k.Sub(remainingCount, height)
			})
		}
	})
}

// sumRows returns a register whose first lanes hold the input sums of height rows. height is 1 or 4.
func sumRows(k *asm.Function, address asm.Reg, height int, accumulate func(acc, x asm.Vecs)) asm.Vecs {
	rows, rowSums := k.AllocRegs(height), k.AllocZeros(height)
	for i, row := range rows {
		k.LoadInt32(row, asm.Field(address, "RowOffsets_Src").Plus(8*i))
	}
	segment := k.LoadParam("segmentOffsets")
	k.Repeat(k.LoadLen("segmentOffsets"), func() {
		inputs := asm.NewStream(k.AllocReg(), asm.Bits8)
		k.LoadInt32(inputs.Pointer, asm.At(segment, 0))
		k.Add(inputs.Pointer, k.Param("src"))
		k.ForEach(k.LoadParam("segmentBytes"), 1, []asm.Stream{inputs}, func(chunk asm.Chunk) {
			k.Schedule(func() {
				for i, row := range rows {
					accumulate(rowSums[i:i+1], chunk.LoadAt(asm.Mem{Base: inputs.Pointer, Index: row}, asm.Bits8))
				}
			})
		})
		k.Add(segment, 4)
	})
	if height == 1 {
		k.Reduce(asm.AddI32, rowSums)
		return rowSums
	}
	k.TransposeAndSum(asm.AddI32, rowSums)
	rowSum := rowSums[:1]
	k.ReduceLanes(16, rowSum, func(other asm.Vecs) { k.Op(asm.AddI32, rowSum, rowSum, other) })
	return rowSum
}
