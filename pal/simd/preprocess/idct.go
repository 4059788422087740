package preprocess

// BlockSize is the width and the height of a Block.
const BlockSize = 8

// Block holds the quantized DCT coefficients of 8x8 pixels, in row-major order.
type Block [BlockSize * BlockSize]int16

// The factors of the inverse DCT have factorBits fraction bits. The column pass keeps 2 of them, and the row pass also
// divides by 8.
const (
	factorBits      = 13
	columnPassShift = factorBits - 2
	rowPassShift    = factorBits + 2 + 3
)

// InverseDCT dequantizes and transforms a row of blocks into 8 rows of output. It uses the factorization of Loeffler,
// Ligtenberg and Moschytz with the precision of libjpeg's default method, whose pixels it reproduces.
func (t *Kernels) InverseDCT(output []byte, rowStride int, blocks []Block, quantization *[64]int32) {
	t.inverseDCT(output[:(BlockSize-1)*rowStride+BlockSize*len(blocks)], rowStride, blocks, quantization)
}

func inverseDCTPortable(output []byte, rowStride int, blocks []Block, quantization *[64]int32) {
	for blockIndex := range blocks {
		var workspace [BlockSize][BlockSize]int32
		var x [BlockSize]int32
		for column := range BlockSize {
			for row := range x {
				x[row] = int32(blocks[blockIndex][row*BlockSize+column]) * quantization[row*BlockSize+column]
			}
			transformVector(&x, 1<<(columnPassShift-1))
			for row, value := range x {
				workspace[row][column] = value >> columnPassShift
			}
		}
		for row := range workspace {
			transformVector(&workspace[row], 128<<rowPassShift+1<<(rowPassShift-1))
			pixels := output[row*rowStride+blockIndex*BlockSize:][:BlockSize]
			for column := range pixels {
				pixels[column] = clampToByte(workspace[row][column] >> rowPassShift)
			}
		}
	}
}

// transformVector applies the 8-point inverse DCT in place, with factorBits fraction bits, and adds offset.
func transformVector(x *[BlockSize]int32, offset int32) {
	common := (x[1] + x[3] + x[5] + x[7]) * 9633
	z17, z35 := (x[1]+x[7])*-7373, (x[3]+x[5])*-20995
	z37, z15 := (x[3]+x[7])*-16069+common, (x[1]+x[5])*-3196+common
	odd := [4]int32{x[1]*12299 + z17 + z15, x[3]*25172 + z35 + z37, x[5]*16819 + z35 + z15, x[7]*2446 + z17 + z37}

	z26 := (x[2] + x[6]) * 4433
	outer, inner := z26+x[2]*6270, z26-x[6]*15137
	sum, difference := (x[0]+x[4])<<factorBits+offset, (x[0]-x[4])<<factorBits+offset
	even := [4]int32{sum + outer, difference + inner, difference - inner, sum - outer}
	for i := range even {
		x[i], x[BlockSize-1-i] = even[i]+odd[i], even[i]-odd[i]
	}
}
