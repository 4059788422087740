package ops_test

import (
	"math"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/tflrun/tflrun/internal/testfiles"
	"github.com/tflrun/tflrun/pal"
	"github.com/tflrun/tflrun/schema"
)

func packInt4(values []int8) []byte {
	packed := make([]byte, schema.Int4.Bytes(len(values)))
	pal.Pack(packed, values, schema.Int4)
	return packed
}

func computeDotProduct[A, B int8 | int16 | float32](a []A, b []B) (sum int64) {
	for i := range a {
		sum += int64(a[i]) * int64(b[i])
	}
	return sum
}

func TestInt16AccumulatorsDoNotOverflow(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	for _, depth := range []int{5, 511, 513, 1024, 1031, 4096, 70001} {
		for _, names := range [][2]string{{"weights", "bias"}, {"", "bias"}, {"weights", ""}} {
			const rowCount, channelCount = 2, 3
			x, w := generateValues[int16](random, rowCount*depth, math.MinInt16, math.MinInt16+99), generateValues[int8](random, channelCount*depth, -128, -127)
			bias, scale := generateValues[int64](random, channelCount, -int64(depth)<<21, 0), float32(depth)*256
			multiplier, expected := pal.NewScaler(pal.RoundWide, 1/float64(scale)), make([]int16, rowCount*channelCount)
			for i := range expected {
				expected[i] = int16(multiplier.Apply(computeDotProduct(x[i/channelCount*depth:][:depth], w[i%channelCount*depth:]) + bias[i%channelCount]))
			}
			input, biases := newTensor("", schema.Int16, 1, x, rowCount, 1, depth, 1), newTensor(names[1], schema.Int64, 1, bias, channelCount)
			assertOutput(t, modelCall{schema.OpFullyConnected, nil, newOutputTensor(schema.Int16, scale), []schema.Tensor{
				input, newTensor(names[0], schema.Int8, 1, w, channelCount, depth), biases,
			}}, expected)

			channelsLast := make([]int8, len(w))
			for i, weight := range w {
				channelsLast[i%depth*channelCount+i/depth] = weight
			}
			options := &schema.DepthwiseConv2DOptions{Padding: schema.PaddingValid, StrideW: 1, StrideH: 1, DilationW: 1, DilationH: 1}
			assertOutput(t, modelCall{schema.OpDepthwiseConv2D, options, newOutputTensor(schema.Int16, scale), []schema.Tensor{
				input, newTensor(names[0], schema.Int8, 1, channelsLast, 1, 1, depth, channelCount), biases,
			}}, expected)
		}
	}
}

func TestLargeInt4FullyConnected(t *testing.T) {
	const rowCount, depth, channelCount, zeroPoint = 3, 1001, 150, -7
	random := rand.New(rand.NewPCG(3, 4))
	x, w, bias := generateValues[int8](random, rowCount*depth, -128, 127), generateValues[int8](random, channelCount*depth, -8, 7), generateValues[int32](random, channelCount, -999, 999)
	multiplier, expected := pal.NewScaler(pal.RoundTwice, 1.0/300), make([]int8, rowCount*channelCount)
	for i := range expected {
		weights := w[i%channelCount*depth:][:depth]
		sum := computeDotProduct(weights, x[i/channelCount*depth:]) - computeDotProduct(weights, slices.Repeat([]int8{zeroPoint}, depth)) + int64(bias[i%channelCount])
		expected[i] = int8(pal.Bounds{Min: -128, Max: 127}.Apply(multiplier.Apply(sum)))
	}
	input := newTensor("", schema.Int8, 1, x, rowCount, depth)
	input.Quantization.ZeroPoints[0] = zeroPoint
	for _, name := range []string{"weights", ""} {
		assertOutput(t, modelCall{schema.OpFullyConnected, nil, newOutputTensor(schema.Int8, 300), []schema.Tensor{
			input, newTensor(name, schema.Int4, 1, packInt4(w), channelCount, depth), newTensor("bias", schema.Int32, 1, bias, channelCount),
		}}, expected)
	}
}

// generateExactRows returns rows of floats that hybrid operators quantize exactly, with the scale 1.
func generateExactRows(random *rand.Rand, rowCount, depth int) []float32 {
	values := generateValues[float32](random, rowCount*depth, -100, 155)
	for row := range slices.Chunk(values, depth) {
		row[0], row[1] = -100, 155
	}
	return values
}

func newBlockwiseWeights(w []int8, elementType schema.Type, size int, shape ...int) schema.Tensor {
	weights := newTensor("weights", elementType, 0, w, shape...)
	if elementType == schema.Int4 {
		weights.Data = packInt4(w)
	}
	weights.Quantization = &schema.Quantization{Blocks: &schema.BlockwiseQuantization{Scales: 3, ZeroPoints: schema.Absent, Size: size}}
	return weights
}

func TestBlocksOfAnySize(t *testing.T) {
	const rowCount, channelCount, blockCount = 50, 5, 3
	random := rand.New(rand.NewPCG(5, 6))
	for _, size := range []int{3, 16, 32, 40} {
		x, w := generateExactRows(random, rowCount, blockCount*size), generateValues[int8](random, channelCount*blockCount*size, -8, 7)
		scales, expected := make([]uint16, channelCount*blockCount), make([]float32, rowCount*channelCount)
		for block := range scales {
			scales[block] = pal.ToFloat16(float32(block) / 4)
			for row := range rowCount {
				expected[row*channelCount+block/blockCount] += float32(block) / 4 * float32(computeDotProduct(w[block*size:][:size], x[(row*blockCount+block%blockCount)*size:]))
			}
		}
		assertOutput(t, modelCall{schema.OpFullyConnected, nil, newOutputTensor(schema.Float32, 0), []schema.Tensor{
			newTensor("", schema.Float32, 0, x, rowCount, blockCount*size), newBlockwiseWeights(w, schema.Int4, size, channelCount, blockCount*size),
			newTensor("scales", schema.Float16, 0, scales, channelCount, blockCount),
		}}, expected)
	}
}

// The output's shape need not be one that a convolution would turn into the input's.
func TestTransposeConvScattersEachInput(t *testing.T) {
	random := rand.New(rand.NewPCG(7, 8))
	for iteration := range 60 {
		sizes := generateValues[int32](random, 8, 1, 5)
		height, width := int(sizes[0]), int(sizes[1])
		depth, channelCount := int(sizes[2])+1, int(sizes[3])
		kernelHeight, kernelWidth := int(sizes[4]), int(sizes[5])
		o := &schema.TransposeConvOptions{Padding: schema.PaddingSame, StrideH: int(sizes[6]), StrideW: int(sizes[7])}
		rowCount, columnCount := 1+random.IntN(height*o.StrideH+3), 1+random.IntN(width*o.StrideW+3)
		computePadding := func(size, taps, stride int) int { return max((size-1)/stride*stride+taps-size, 0) / 2 }
		x, w := generateExactRows(random, 2, height*width*depth), generateValues[int8](random, channelCount*kernelHeight*kernelWidth*depth, -127, 127)
		expected := make([]float32, 2*rowCount*columnCount*channelCount)
		for pixel := range 2 * height * width {
			for tap := range channelCount * kernelHeight * kernelWidth {
				y := pixel/width%height*o.StrideH + tap/kernelWidth%kernelHeight - computePadding(rowCount, kernelHeight, o.StrideH)
				c := pixel%width*o.StrideW + tap%kernelWidth - computePadding(columnCount, kernelWidth, o.StrideW)
				if y >= 0 && y < rowCount && c >= 0 && c < columnCount {
					expected[((pixel/width/height*rowCount+y)*columnCount+c)*channelCount+tap/kernelWidth/kernelHeight] += float32(computeDotProduct(w[tap*depth:][:depth], x[pixel*depth:]))
				}
			}
		}
		float16Weights := make([]uint16, len(w))
		for i, weight := range w {
			float16Weights[i] = pal.ToFloat16(float32(weight))
		}
		name, shape := []string{"weights", ""}[iteration%2], []int{channelCount, kernelHeight, kernelWidth, depth}
		for _, weights := range []schema.Tensor{newTensor(name, schema.Int8, 1, w, shape...), newTensor(name, schema.Float16, 0, float16Weights, shape...)} {
			assertOutput(t, modelCall{schema.OpTransposeConv, o, newOutputTensor(schema.Float32, 0), []schema.Tensor{
				newShapeTensor(2, rowCount, columnCount, channelCount), weights, newTensor("", schema.Float32, 0, x, 2, height, width, depth),
			}}, expected)
		}
	}
}

func newShapeTensor(sizes ...int) schema.Tensor {
	values := make([]int32, len(sizes))
	for i, size := range sizes {
		values[i] = int32(size)
	}
	return newTensor("shape", schema.Int32, 0, values, len(values))
}

func newZeroTensor(elementType schema.Type, shape ...int) schema.Tensor {
	t := newTensor("", elementType, 0, make([]byte, elementType.Bytes(schema.Shape(shape).Elements())), shape...)
	if elementType != schema.Float32 {
		t.Quantization = testfiles.NewQuantization(1, 0)
	}
	return t
}

func newLinearCall(code schema.OpCode, options any, output schema.Type, inputs ...schema.Tensor) modelCall {
	c := modelCall{code, options, newZeroTensor(output), inputs}
	c.output.Data = nil
	return c
}

func TestLinearOperatorsAcceptEmptyTensors(t *testing.T) {
	const f32 = schema.Float32
	conv := &schema.Conv2DOptions{StrideW: 1, StrideH: 1, DilationW: 1, DilationH: 1}
	assertOutput[float32](t, newLinearCall(schema.OpConv2D, conv, f32, newZeroTensor(f32, 1, 0, 3, 2), newZeroTensor(schema.Int8, 4, 3, 3, 2)), nil)
	assertOutput[float32](t, newLinearCall(schema.OpFullyConnected, nil, f32, newZeroTensor(f32, 0, 3), newZeroTensor(f32, 2, 3)), nil)
	assertOutput(t, newLinearCall(schema.OpFullyConnected, nil, f32, newZeroTensor(f32, 3, 0), newZeroTensor(f32, 2, 0)), make([]float32, 6))
	assertOutput[float32](t, newLinearCall(schema.OpBatchMatMul, nil, f32, newZeroTensor(f32, 0, 2, 3), newZeroTensor(f32, 1, 3, 4)), nil)
	noDepth := newLinearCall(schema.OpBatchMatMul, nil, schema.Int8, newZeroTensor(schema.Int8, 2, 0), newZeroTensor(schema.Int8, 0, 1))
	noDepth.output.Quantization.ZeroPoints[0] = -5
	assertOutput(t, noDepth, []int8{-5, -5})
}

func TestLinearOperatorsRejectBadInput(t *testing.T) {
	const f32, i8, i16, maxSize = schema.Float32, schema.Int8, schema.Int16, math.MaxInt32
	image, weights, matrix, volume := newZeroTensor(f32, 1, 4, 4, 2), newZeroTensor(f32, 3, 2, 2, 2), newZeroTensor(f32, 2, 3), newZeroTensor(f32, 1, 2, 2, 2, 2)
	conv := &schema.Conv2DOptions{StrideW: 1, StrideH: 1, DilationW: 1, DilationH: 1}
	conv3D := &schema.Conv3DOptions{StrideD: 1, StrideW: 1, StrideH: 1, DilationD: 1, DilationW: 1, DilationH: 1}
	transposed, withZeroPoint := &schema.TransposeConvOptions{StrideW: 2, StrideH: 2}, newZeroTensor(i16, 2, 3)
	withZeroPoint.Quantization.ZeroPoints[0] = 1
	scales := newTensor("scales", schema.Float16, 0, make([]uint16, 2), 2, 1)
	for _, c := range []struct {
		call     modelCall
		expected string
	}{
		{newLinearCall(schema.OpConv2D, conv, f32, matrix, weights), "needs 4 dimensions"},
		{newLinearCall(schema.OpConv2D, conv, f32, image, newZeroTensor(f32, 3, 2, 2, 5)), "do not fit the channels"},
		{newLinearCall(schema.OpConv2D, conv, f32, image, weights, newZeroTensor(f32, 2)), "3 output channels"},
		{newLinearCall(schema.OpConv2D, conv, i8, image, weights), "int8 is not supported"},
		{newLinearCall(schema.OpConv2D, &schema.Conv2DOptions{}, f32, image, weights), "stride 0"},
		{newLinearCall(schema.OpFullyConnected, nil, f32, matrix, newZeroTensor(f32, 2, 4)), "do not fit the channels"},
		{newLinearCall(schema.OpFullyConnected, nil, i8, newZeroTensor(i8, 2, 3), matrix), "float32 is not supported"},
		{newLinearCall(schema.OpFullyConnected, nil, i8, newZeroTensor(i8, 2, 3), newZeroTensor(i8, 2, 3), newZeroTensor(schema.Int64, 2)), "int64 is not supported"},
		{newLinearCall(schema.OpFullyConnected, nil, i16, withZeroPoint, newZeroTensor(i8, 2, 3)), "zero point 0"},
		{newLinearCall(schema.OpFullyConnected, nil, i16, newZeroTensor(i16, 1, 1<<16), newZeroTensor(i16, 1, 1<<16)), "more than 2^31"},
		{newLinearCall(schema.OpFullyConnected, nil, f32, matrix, newBlockwiseWeights(make([]int8, 6), i8, 3, 2, 3), scales), "must be int4 or int2"},
		{newLinearCall(schema.OpFullyConnected, &schema.FullyConnectedOptions{WeightsFormat: 1}, f32, matrix, matrix), "needs 2"},
		{newLinearCall(schema.OpBatchMatMul, nil, f32, matrix, matrix), "do not fit the channels"},
		{newLinearCall(schema.OpBatchMatMul, nil, f32, matrix, newZeroTensor(f32)), "at least 2 dimensions"},
		{newLinearCall(schema.OpBatchMatMul, nil, f32, newZeroTensor(f32, 2, 1, 1), newZeroTensor(f32, 3, 1, 1)), "cannot be broadcast"},
		{newLinearCall(schema.OpTransposeConv, transposed, f32, newShapeTensor(1, 8, 8), weights, image), "does not fit input"},
		{newLinearCall(schema.OpTransposeConv, transposed, f32, newShapeTensor(1, 8, 8, 4), weights, image), "does not fit input"},
		{newLinearCall(schema.OpTransposeConv, transposed, f32, newShapeTensor(1, -8, 8, 3), weights, image), "impossible shape"},
		{newLinearCall(schema.OpTransposeConv, transposed, f32, newShapeTensor(1, maxSize, maxSize, 3), weights, image), "impossible shape"},
		{newLinearCall(schema.OpTransposeConv, transposed, f32, newShapeTensor(1, 8, 8, 3), weights, newZeroTensor(f32, 1, 0, 4, 2)), "is empty"},
		{newLinearCall(schema.OpTransposeConv, &schema.TransposeConvOptions{StrideW: 4000, StrideH: 4000}, f32, newShapeTensor(1, 4000, 4000, 3), weights, image), "limit"},
		{newLinearCall(schema.OpConv3D, conv3D, f32, volume, weights), "needs 5 dimensions"},
		{newLinearCall(schema.OpConv3D, conv3D, f32, volume, newZeroTensor(i8, 1, 1, 1, 2, 2)), "int8 is not supported"},
		{newLinearCall(schema.OpConv3DTranspose, conv3D, f32, newShapeTensor(1, 2, 2, 2, 1), newZeroTensor(f32, 1, 1, 1, 1, 3), volume), "do not fit the channels"},
	} {
		if _, err := c.call.run(t); err == nil || !strings.Contains(err.Error(), c.expected) {
			t.Errorf("%v: error %v, expected one with %q", c.call.code, err, c.expected)
		}
	}
}

// The weights are large enough to be multiplied unpacked. Their ranges select each microkernel of x86 without a dot product.
func TestLargeFullyConnectedWithFloatInput(t *testing.T) {
	const depth, channelCount = 288, 345
	random := rand.New(rand.NewPCG(7, 8))
	bias := generateValues[float32](random, channelCount, -999, 999)
	for _, c := range []struct {
		weightType   schema.Type
		maxMagnitude int64
	}{{schema.Int8, 127}, {schema.Int8, 70}, {schema.Int4, 7}, {schema.Float32, 127}} {
		w := generateValues[int8](random, channelCount*depth, -c.maxMagnitude, c.maxMagnitude)
		weights := newTensor("weights", c.weightType, 1, w, channelCount, depth)
		switch c.weightType {
		case schema.Int4:
			weights.Data = packInt4(w)
		case schema.Float32:
			floats := make([]float32, len(w))
			for i, weight := range w {
				floats[i] = float32(weight)
			}
			weights = newTensor("weights", schema.Float32, 0, floats, channelCount, depth)
		}
		for _, rowCount := range []int{1, 3, 41} {
			x, expected := generateExactRows(random, rowCount, depth), make([]float32, rowCount*channelCount)
			for i := range expected {
				expected[i] = max(float32(computeDotProduct(w[i%channelCount*depth:][:depth], x[i/channelCount*depth:]))+bias[i%channelCount], 0)
			}
			options := &schema.FullyConnectedOptions{Activation: schema.ActivationRelu, AsymmetricInputs: true}
			assertOutput(t, modelCall{schema.OpFullyConnected, options, newOutputTensor(schema.Float32, 0), []schema.Tensor{
				newTensor("", schema.Float32, 0, x, rowCount, depth), weights, newTensor("bias", schema.Float32, 0, bias, channelCount),
			}}, expected)
		}
	}
}
