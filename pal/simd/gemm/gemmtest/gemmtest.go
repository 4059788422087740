// Package gemmtest generates random convolutions and computes their reference results, for the tests of the GEMM, depthwise
// and Winograd microkernels and of the convolution planner.
package gemmtest

import (
	"math"

	"github.com/tflrun/tflrun/internal/intmath"
	"github.com/tflrun/tflrun/internal/memory"
	"github.com/tflrun/tflrun/internal/simdtest"
	"github.com/tflrun/tflrun/internal/window"
	"github.com/tflrun/tflrun/pal"
	"github.com/tflrun/tflrun/pal/simd/gemm"
	"github.com/tflrun/tflrun/schema"
)

// Convolution is a 2-D convolution of NHWC feature maps, with its weights and bias.
type Convolution struct {
	gemm.Arithmetic
	BatchSize                                         int
	Y, X                                              window.Axis
	InputChannelCount, OutputChannelCount, GroupCount int
	// IsDepthwise says that the weights are channels-last, and that GroupCount equals InputChannelCount.
	IsDepthwise bool
	// Bias is nil if there is none.
	WeightData, Bias []byte
	// IsConstant and IsUnbiased say what the planner is told about the weights and the bias.
	IsConstant, IsUnbiased bool
}

// NewMatMul returns the geometry of a matrix multiplication.
func NewMatMul(rowCount, depth, columnCount int) *Convolution {
	return &Convolution{
		BatchSize: 1, Y: window.Pointwise(rowCount), X: window.Pointwise(1),
		InputChannelCount: depth, OutputChannelCount: columnCount, GroupCount: 1,
	}
}

// Depth returns the number of products in each output.
func (c *Convolution) Depth() int {
	return c.Y.KernelSize * c.X.KernelSize * c.InputChannelCount / c.GroupCount
}

// OutputBytes returns the size of the dense output.
func (c *Convolution) OutputBytes() int {
	return c.BatchSize * c.Y.OutputSize * c.X.OutputSize * c.OutputChannelCount * c.Output.Size()
}

// Operands returns the description that the microkernel packages take.
func (c *Convolution) Operands() *gemm.Operands {
	o := &gemm.Operands{
		Arithmetic: c.Arithmetic, ChannelCount: c.OutputChannelCount, Depth: c.Depth(), IsChannelsLast: c.IsDepthwise, IsUnbiased: c.IsUnbiased,
	}
	if c.IsConstant {
		o.Constants = &gemm.Constants{Weights: c.WeightData, Bias: c.Bias}
	}
	return o
}

// GenerateAxis returns a window with a random stride, dilation and padding.
func GenerateAxis(tc simdtest.Case, inputSize, kernelSize int) window.Axis {
	a := window.Axis{
		InputSize: inputSize, KernelSize: kernelSize,
		Stride: simdtest.Choose(tc, 1, 1, 1, 2, 2, 3), Dilation: simdtest.Choose(tc, 1, 1, 1, 2, 3),
	}
	extent := a.Extent(1)
	a.Padding = simdtest.Choose(tc, 0, extent/2, tc.IntN(extent+1))
	a.OutputSize = max((inputSize+a.Padding+simdtest.Choose(tc, 0, extent/2)-extent)/a.Stride+1, 1)
	return a
}

// GenerateValues returns count guarded values. Floats are small integers, so that every order of additions is exact.
func GenerateValues(tc simdtest.Case, valueType schema.Type, count int) []byte {
	switch valueType {
	case schema.Float32:
		values := simdtest.NewGuarded[float32](tc, count)
		for i := range values {
			values[i] = float32(tc.IntBetween(-9, 9))
		}
		return schema.BytesOf(values)
	case schema.Int16:
		return schema.BytesOf(simdtest.RandomInts[int16](tc, count, math.MinInt16, math.MaxInt16))
	}
	return simdtest.RandomInts[uint8](tc, count, 0, math.MaxUint8)
}

// Prune sets a random fraction of the float32 values to zero, with either sign.
func Prune(tc simdtest.Case, values []byte) {
	zeroFraction := simdtest.Choose(tc, 0, 0.5, 0.8, 0.8, 0.97, 1)
	for i := range len(values) / 4 {
		if tc.Float64() < zeroFraction {
			schema.View[float32](values)[i] *= 0
		}
	}
}

// GenerateInput returns a random dense input.
func (c *Convolution) GenerateInput(tc simdtest.Case) []byte {
	return GenerateValues(tc, c.Input, c.BatchSize*c.Y.InputSize*c.X.InputSize*c.InputChannelCount)
}

// GenerateZeroPoint returns a zero point for valueType, often an extreme one.
func GenerateZeroPoint(tc simdtest.Case, valueType schema.Type) int32 {
	if valueType.Size() > 1 {
		return 0
	}
	return int32(simdtest.Choose(tc, 0, 128, 255, tc.IntN(256))) - intmath.UnsignedOffset(valueType)
}

// GenerateRequantization returns a requantization that maps accumulators of accumulatorBits to most of outputType's range.
func GenerateRequantization(tc simdtest.Case, outputType schema.Type, channelCount, accumulatorBits int) *pal.Requantization {
	typeMin, typeMax, _ := outputType.Range()
	r := &pal.Requantization{ZeroPoint: GenerateZeroPoint(tc, outputType), Min: int32(typeMin), Max: int32(typeMax)}
	r.Min = simdtest.Choose(tc, r.Min, r.Min, r.ZeroPoint)
	r.Max = simdtest.Choose(tc, r.Max, r.Max, r.ZeroPoint/2+r.Max/2)
	rounding, hasOutliers := simdtest.Choose(tc, simdtest.AllRoundings...), tc.IntN(4) == 0
	for range simdtest.Choose(tc, 1, channelCount, channelCount) {
		exponent := outputType.Bits() - 2 - accumulatorBits + tc.IntN(3)
		if hasOutliers && tc.IntN(4) == 0 {
			exponent = tc.IntBetween(-33, 3)
		}
		r.Multipliers = append(r.Multipliers, simdtest.RandomScaler(tc, rounding, exponent))
	}
	return r
}

// GenerateOperands sets everything but the geometry at random. An integer input gets one of outputTypes.
func (c *Convolution) GenerateOperands(tc simdtest.Case, inputType schema.Type, outputTypes ...schema.Type) {
	c.Arithmetic = gemm.Arithmetic{
		Input: inputType, Weights: inputType, Output: inputType, Clamp: simdtest.Choose(tc, pal.Unbounded(), pal.Interval{Min: 0, Max: 60}),
	}
	c.Bias = GenerateValues(tc, schema.Float32, c.OutputChannelCount)
	if inputType != schema.Float32 {
		c.Weights = simdtest.Choose(tc, schema.Int8, schema.Int8, schema.Uint8)
		c.Output = simdtest.Choose(tc, outputTypes...)
		c.InputZeroPoint = GenerateZeroPoint(tc, inputType)
		c.WeightZeroPoint = simdtest.Choose(tc, 0, GenerateZeroPoint(tc, c.Weights))
		accumulatorBits := inputType.Bits() + 5 + int(math.Log2(float64(c.Depth()))/2)
		c.Requantization = GenerateRequantization(tc, c.Output, c.OutputChannelCount, accumulatorBits)
		c.Bias = schema.BytesOf(simdtest.RandomInts[int32](tc, c.OutputChannelCount, -1<<accumulatorBits, 1<<accumulatorBits))
	}
	if tc.IntN(5) == 0 {
		c.Bias = nil
		c.IsUnbiased = tc.IntN(4) > 0
	}
	c.WeightData = GenerateValues(tc, c.Weights, c.Depth()*c.OutputChannelCount)
	c.IsConstant = tc.IntN(3) > 0
}

func readValue(values []byte, valueType schema.Type, index int) int64 {
	if valueType == schema.Float32 {
		return int64(schema.View[float32](values)[index])
	}
	return int64(simdtest.ElementAt(values, valueType, index))
}

// computeAccumulator evaluates the definition of a convolution for one output. Floats must be integers.
func (c *Convolution) computeAccumulator(src []byte, image, y, x, channel int) int64 {
	var accumulator int64
	if c.Bias != nil && c.Input == schema.Float32 {
		accumulator = readValue(c.Bias, schema.Float32, channel)
	} else if c.Bias != nil {
		accumulator = readValue(c.Bias, schema.Int32, channel)
	}
	channelsPerGroup, group := c.InputChannelCount/c.GroupCount, channel/(c.OutputChannelCount/c.GroupCount)
	tapCount := c.Y.KernelSize * c.X.KernelSize
	for tap := range tapCount {
		row := c.Y.InputStart(y) + tap/c.X.KernelSize*c.Y.Dilation
		column := c.X.InputStart(x) + tap%c.X.KernelSize*c.X.Dilation
		if row < 0 || row >= c.Y.InputSize || column < 0 || column >= c.X.InputSize {
			continue
		}
		inputIndex := ((image*c.Y.InputSize+row)*c.X.InputSize+column)*c.InputChannelCount + group*channelsPerGroup
		weightIndex := (channel*tapCount + tap) * channelsPerGroup
		if c.IsDepthwise {
			weightIndex = tap*c.OutputChannelCount + channel
		}
		for k := range channelsPerGroup {
			input := readValue(src, c.Input, inputIndex+k) - int64(c.InputZeroPoint)
			accumulator += input * (readValue(c.WeightData, c.Weights, weightIndex+k) - int64(c.WeightZeroPoint))
		}
	}
	return accumulator
}

// ComputeReference returns the dense output for the dense input src.
func (c *Convolution) ComputeReference(src []byte) []byte {
	dst := memory.Aligned(c.OutputBytes())
	height, width := c.Y.OutputSize, c.X.OutputSize
	for i := range len(dst) / c.Output.Size() {
		pixel, channel := i/c.OutputChannelCount, i%c.OutputChannelCount
		accumulator := int32(c.computeAccumulator(src, pixel/width/height, pixel/width%height, pixel%width, channel))
		switch c.Output {
		case schema.Float32:
			schema.View[float32](dst)[i] = c.Clamp.Clamp(float32(accumulator))
		case schema.Int32:
			schema.View[int32](dst)[i] = accumulator
		case schema.Int16:
			schema.View[int16](dst)[i] = int16(c.Requantization.Apply(channel, int64(accumulator)))
		default:
			dst[i] = byte(c.Requantization.Apply(channel, int64(accumulator)))
		}
	}
	return dst
}

// AssertOutput fails the test unless two outputs of c are equal.
func (c *Convolution) AssertOutput(tc simdtest.Case, actual, expected []byte) {
	tc.Helper()
	tc.Cleanup(func() {
		if tc.Failed() {
			described := *c
			described.WeightData, described.Bias = nil, nil
			tc.Logf("%+v", described)
		}
	})
	if c.Output == schema.Float32 {
		simdtest.AssertEqual(tc, schema.View[float32](actual), schema.View[float32](expected))
	} else {
		simdtest.AssertEqual(tc, actual, expected)
	}
}

// NewPoisoned returns a guarded buffer of 0xff bytes, which are NaNs as floats.
func NewPoisoned(tc simdtest.Case, bytes int) []byte {
	buffer := schema.BytesOf(simdtest.NewGuarded[int32](tc, intmath.DivideRoundUp(bytes, 4)))
	for i := range buffer {
		buffer[i] = 0xff
	}
	return buffer[:bytes]
}

// Packer is the weight packing of a plan.
type Packer interface {
	PackedBytes() int
	PackScratchBytes() int
	Pack(dst, weights, bias, scratch []byte)
}

// Pack returns the weights and the bias of c, packed into a poisoned buffer.
func (c *Convolution) Pack(tc simdtest.Case, packer Packer) []byte {
	packed := NewPoisoned(tc, packer.PackedBytes())
	packer.Pack(packed, c.WeightData, c.Bias, NewPoisoned(tc, packer.PackScratchBytes()))
	return packed
}

// PackedInput is the first image of an input with explicit padding, in the type that a microkernel reads. Column x is pixel
// x/phaseCount of phase x%phaseCount. The strides are in bytes.
type PackedInput struct {
	Data                                []byte
	RowStride, PhaseStride, PixelStride int
	phaseCount                          int
}

// ColumnOffset returns the byte offset of a padded column within its row.
func (p *PackedInput) ColumnOffset(x int) int {
	return x%p.phaseCount*p.PhaseStride + x/p.phaseCount*p.PixelStride
}

// PackInput converts src to format, padded for full tiles of tileSize by tileSize outputs, and followed by overreadBytes.
func (c *Convolution) PackInput(tc simdtest.Case, src []byte, format gemm.Format, phaseCount, tileSize, overreadBytes int) *PackedInput {
	height, width := c.Y.PaddedSize(tileSize), c.X.PaddedSize(tileSize)
	p := &PackedInput{PixelStride: c.InputChannelCount * format.Input.Size(), phaseCount: phaseCount}
	p.PhaseStride = intmath.DivideRoundUp(width, phaseCount) * p.PixelStride
	p.RowStride = phaseCount * p.PhaseStride
	p.Data = NewPoisoned(tc, height*p.RowStride+overreadBytes)
	for pixel := range height * width {
		y, x := pixel/width-c.Y.Padding, pixel%width-c.X.Padding
		dst := p.Data[pixel/width*p.RowStride+p.ColumnOffset(pixel%width):]
		for channel := range c.InputChannelCount {
			value := c.InputZeroPoint
			if y >= 0 && y < c.Y.InputSize && x >= 0 && x < c.X.InputSize {
				value = simdtest.ElementAt(src, c.Input, (y*c.X.InputSize+x)*c.InputChannelCount+channel)
			}
			value += format.InputOffset(c.Input)
			for i := range format.Input.Size() {
				dst[channel*format.Input.Size()+i] = byte(value >> (8 * i))
			}
		}
	}
	return p
}
