package preprocess

import "github.com/tflrun/tflrun/pal/simd/gen/asm"

// The constants of preprocess.InverseDCT.
const (
	factorBits       = 13
	columnPassShift  = 11
	rowPassShift     = 18
	workspaceRowSize = 4 * groupSize
)

func defineInverseDCT(f *asm.File) {
	if f.IsExtension() || f.LaneCount() > groupSize {
		return
	}
	f.DefineKernel("inverseDCT", "(output []byte, rowStride int, blocks []Block, quantization *[64]int32)", emitInverseDCT)
}

// emitInverseDCT transforms LaneCount columns at a time into a transposed workspace, and then as many rows at a time.
func emitInverseDCT(k *asm.Function) {
	output, rowStride := k.LoadParam("output"), k.LoadParam("rowStride")
	block, quantization := k.LoadParam("blocks"), k.LoadParam("quantization")
	workspace := k.AllocStack(groupSize * workspaceRowSize)
	laneCount, blockCount := k.LaneCount(), k.VectorBytes/16
	k.Repeat(k.LoadLen("blocks"), func() {
		for column := 0; column < groupSize; column += laneCount {
			k.Scope(func() {
				var x asm.Vecs
				for row := range groupSize {
					index := row*groupSize + column
					v := k.NewChunk(1, laneCount, 4).LoadAt(asm.At(block, 2*index), asm.Int16To32)
					k.Scope(func() { k.Op(asm.MulI32, v, v, k.Load(asm.At(quantization, 4*index), 1)) })
					x = append(x, v...)
				}
				for i, v := range transformAndTranspose(k, x, columnPassShift, 0) {
					for b := range blockCount {
						k.Store128(workspace.Plus((column+4*b+i%4)*workspaceRowSize+i/4*16), v, b)
					}
				}
			})
		}
		rowPointer := k.LoadReg(output)
		for row := 0; row < groupSize; row += laneCount {
			k.Scope(func() {
				x := k.AllocVecs(groupSize)
				for column, v := range x {
					for b := range blockCount {
						k.Load128(v, workspace.Plus(column*workspaceRowSize+4*row+16*b), b)
					}
				}
				y := transformAndTranspose(k, x, rowPassShift, 128)
				// Each 128-bit block of the two packed registers holds two rows of 8 bytes.
				packed := k.Pack(k.Pack(asm.Vecs{y[0], y[4], y[1], y[5], y[2], y[6], y[3], y[7]}, 4, true), 2, false)
				for i := range laneCount {
					v := packed[i%4/2]
					if offset := i/4*16 + i%2*8; offset > 0 {
						k.RotateBytes(y[7], v, offset)
						v = y[7]
					}
					k.StoreBytes(asm.At(rowPointer, 0), v, groupSize)
					k.Add(rowPointer, rowStride)
				}
			})
		}
		k.Add(output, groupSize)
		k.Add(block, 2*groupSize*groupSize)
	})
}

// transformAndTranspose applies the 8-point inverse DCT to each lane of x, which it clobbers, rounds away shift bits, and
// adds levelShift. It then transposes the 4x4 matrices in the 128-bit blocks of the first four results, and of the last four.
func transformAndTranspose(k *asm.Function, x asm.Vecs, shift int, levelShift int32) asm.Vecs {
	temp := k.AllocVecs(5)
	add := func(dst, a, b asm.Vec) { k.Op1(asm.AddI32, dst, a, b) }
	multiply := func(dst, a asm.Vec, factor int32) { opConstant(k, asm.MulI32, asm.Vecs{dst}, asm.Vecs{a}, factor) }
	// butterfly returns a + b and a - b. It exchanges a for a temporary register.
	butterfly := func(a, b asm.Vec) (sum, difference asm.Vec) {
		sum = temp[0]
		add(sum, a, b)
		k.Op1(asm.SubI32, b, a, b)
		temp[0] = a
		return sum, b
	}

	// The odd part, in place.
	z := temp[:4]
	k.Op(asm.AddI32, z, asm.Vecs{x[7], x[5], x[7], x[5]}, asm.Vecs{x[1], x[3], x[3], x[1]})
	add(temp[4], z[2], z[3])
	multiply(temp[4], temp[4], 9633)
	for i, factor := range []int32{-7373, -20995, -16069, -3196} {
		multiply(z[i], z[i], factor)
	}
	k.Op(asm.AddI32, z[2:], z[2:], temp[4:])
	odd := asm.Vecs{x[1], x[3], x[5], x[7]}
	for i, factor := range []int32{12299, 25172, 16819, 2446} {
		multiply(odd[i], odd[i], factor)
	}
	k.Op(asm.AddI32, odd, odd, asm.Vecs{z[0], z[1], z[1], z[0]})
	k.Op(asm.AddI32, odd, odd, asm.Vecs{z[3], z[2], z[3], z[2]})

	// The even part, with the rounding offset.
	rotated := asm.Vecs{x[2], x[6]}
	add(temp[4], x[2], x[6])
	multiply(temp[4], temp[4], 4433)
	multiply(x[2], x[2], 6270)
	multiply(x[6], x[6], -15137)
	k.Op(asm.AddI32, rotated, rotated, temp[4:])
	k.Shift(asm.ShiftLeftI32, asm.Vecs{x[0], x[4]}, asm.Vecs{x[0], x[4]}, factorBits)
	opConstant(k, asm.AddI32, x[:1], x[:1], levelShift<<shift+1<<(shift-1))
	sum, difference := butterfly(x[0], x[4])
	var even [4]asm.Vec
	even[0], even[3] = butterfly(sum, x[2])
	even[1], even[2] = butterfly(difference, x[6])

	y := make(asm.Vecs, groupSize)
	for i := range even {
		y[i], y[groupSize-1-i] = butterfly(even[i], odd[i])
	}
	k.Shift(asm.ShiftRightI32, y, y, shift)
	for _, rows := range []asm.Vecs{y[:4], y[4:]} {
		first, second := asm.Vecs{rows[0], rows[2]}, asm.Vecs{rows[1], rows[3]}
		k.Op(asm.ZipLow32, temp[:2], first, second)
		k.Op(asm.ZipHigh32, temp[2:4], first, second)
		k.Op(asm.ZipLow64, first, asm.Vecs{temp[0], temp[2]}, asm.Vecs{temp[1], temp[3]})
		k.Op(asm.ZipHigh64, second, asm.Vecs{temp[0], temp[2]}, asm.Vecs{temp[1], temp[3]})
	}
	return y
}
