package preprocess

// Row is one row of an image with up to three channels, each of the same length.
type Row [3][]byte

// ConvertFullRange converts YCbCr to RGB as JFIF specifies, with libjpeg's 16-bit coefficients and rounding.
func (t *Kernels) ConvertFullRange(rgb, ycbcr Row) {
	width := len(rgb[0])
	t.convertFullRange(rgb[0], rgb[1][:width], rgb[2][:width], ycbcr[0][:width], ycbcr[1][:width], ycbcr[2][:width])
}

func convertFullRangePortable(red, green, blue, lumaRow, cbRow, crRow []byte) {
	for x, level := range lumaRow {
		luma := int32(level)<<16 + 1<<15
		cb, cr := int32(cbRow[x])-128, int32(crRow[x])-128
		red[x] = clampToByte((luma + 91881*cr) >> 16)
		green[x] = clampToByte((luma - 22554*cb - 46802*cr) >> 16)
		blue[x] = clampToByte((luma + 116130*cb) >> 16)
	}
}

// ConvertLimitedRange is the BT.601 conversion for luma in 16..235, with libwebp's 14-bit coefficients and rounding.
func (t *Kernels) ConvertLimitedRange(rgb, ycbcr Row) {
	width := len(rgb[0])
	t.convertLimitedRange(rgb[0], rgb[1][:width], rgb[2][:width], ycbcr[0][:width], ycbcr[1][:width], ycbcr[2][:width])
}

// convertLimitedRangePortable truncates each product to 6 fraction bits. The constants hold the offsets 16 and 128.
func convertLimitedRangePortable(red, green, blue, lumaRow, cbRow, crRow []byte) {
	for x, level := range lumaRow {
		luma := 19077 * int32(level) >> 8
		cb, cr := int32(cbRow[x]), int32(crRow[x])
		red[x] = clampToByte((luma + 26149*cr>>8 - 14234) >> 6)
		green[x] = clampToByte((luma - 6419*cb>>8 - 13320*cr>>8 + 8708) >> 6)
		blue[x] = clampToByte((luma + 33050*cb>>8 - 17685) >> 6)
	}
}

// ComputeLuma converts RGB to BT.601 luma, with 16-bit fixed-point weights.
func (t *Kernels) ComputeLuma(luma []byte, rgb Row) {
	t.computeLuma(luma, rgb[0][:len(luma)], rgb[1][:len(luma)], rgb[2][:len(luma)])
}

func computeLumaPortable(luma, red, green, blue []byte) {
	for x := range luma {
		luma[x] = byte((19595*int32(red[x]) + 38470*int32(green[x]) + 7471*int32(blue[x]) + 1<<15) >> 16)
	}
}

// SplitRGBA deinterleaves the first three of each pixel's four bytes.
func (t *Kernels) SplitRGBA(rgb Row, pixels []byte) {
	width := len(rgb[0])
	t.splitRGBA(rgb[0], rgb[1][:width], rgb[2][:width], pixels[:4*width])
}

func splitRGBAPortable(red, green, blue, pixels []byte) {
	for x := range red {
		red[x], green[x], blue[x] = pixels[4*x], pixels[4*x+1], pixels[4*x+2]
	}
}

// ChromaRounding holds the offsets that UpsampleChroma adds before it divides by 16: for odd columns, and for even ones.
type ChromaRounding [2]int16

// UpsampleChroma computes a row of twice the width that lies between two rows. It weights the four samples around each
// pixel by 9, 3, 3 and 1, and repeats samples at the edges.
func (t *Kernels) UpsampleChroma(output, near, far []byte, rounding *ChromaRounding) {
	last := len(near) - 1
	output[0] = byte((12*int16(near[0]) + 4*int16(far[0]) + rounding[1]) >> 4)
	output[2*last+1] = byte((12*int16(near[last]) + 4*int16(far[last]) + rounding[0]) >> 4)
	t.interpolateChroma(output[1:], near, far, (*[2]int16)(rounding))
}

// interpolateChromaPortable computes the two pixels between each pair of adjacent samples.
func interpolateChromaPortable(output, near, far []byte, offsets *[2]int16) {
	left := 3*int16(near[0]) + int16(far[0])
	for x := 1; x < len(near); x++ {
		right := 3*int16(near[x]) + int16(far[x])
		output[2*x-2] = byte((3*left + right + offsets[0]) >> 4)
		output[2*x-1] = byte((3*right + left + offsets[1]) >> 4)
		left = right
	}
}
