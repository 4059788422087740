package conv

import (
	"math"

	"github.com/tflrun/tflrun/internal/window"
	"github.com/tflrun/tflrun/pal/simd/dwconv"
	"github.com/tflrun/tflrun/pal/simd/gemm"
	"github.com/tflrun/tflrun/pal/simd/winograd"
	"github.com/tflrun/tflrun/schema"
)

// Params describes a 2-D convolution of NHWC feature maps. A matrix multiplication is a convolution with a pointwise
// window. Every size is at least 1.
type Params struct {
	gemm.Arithmetic
	BatchSize int
	Y, X      window.Axis
	// The weights have the shape [OutputChannelCount, Y.KernelSize, X.KernelSize, InputChannelCount/GroupCount].
	InputChannelCount, OutputChannelCount, GroupCount int
	// IsDepthwise says that each input channel is a group, and that the weights have the shape
	// [Y.KernelSize, X.KernelSize, OutputChannelCount]. WeightRange must then be set.
	IsDepthwise bool
	WeightRange dwconv.WeightRange

	// Constants and IsUnbiased are those of gemm.Operands.
	Constants  *gemm.Constants
	IsUnbiased bool
	// WeightLayoutRowCount, unless 0, replaces the number of output pixels in the choice of the packed weight layout.
	// Matrix multiplications that differ only in their row count can then share packed weights.
	WeightLayoutRowCount int

	// OutputLayout is the layout of the output, or nil for dense NHWC. A depthwise convolution needs adjacent pixels.
	OutputLayout *Layout
	// OutputLUT, unless nil, maps each byte of an 8-bit output.
	OutputLUT *[256]byte
	// PostOps must be approved by Planner.SupportsPostOps. The residual has the pixels of the output.
	PostOps gemm.PostOps
	// residualLayout is the layout of the residual, or nil for dense NHWC.
	residualLayout *Layout
	// HasRectifiedInput says that the input comes from a ReLU, so that many of its values are zero.
	HasRectifiedInput bool
	// hasSharedLayout says that the input is already in the microkernel's layout, not dense NHWC.
	hasSharedLayout bool
	// isTileFused says that FuseTiles has made the convolution a producer, a consumer or both.
	isTileFused bool
	// Producer must be set for the consumer of FuseTiles.
	Producer *Producer

	// ThreadCount is the number of threads that will share the items.
	ThreadCount int
	// Each increment of ShrinkLevel, up to MaxShrinkLevel, trades a little speed for less scratch memory and a shorter
	// overlap distance.
	ShrinkLevel int
}

// MaxShrinkLevel is the maximum of Params.ShrinkLevel.
const MaxShrinkLevel = 3

// NewMatMulParams returns the geometry that multiplies rowCount rows of depth inputs by weights of the shape
// [columnCount, depth].
func NewMatMulParams(rowCount, depth, columnCount int) Params {
	return Params{
		BatchSize: 1, Y: window.Pointwise(rowCount), X: window.Pointwise(1),
		InputChannelCount: depth, OutputChannelCount: columnCount, GroupCount: 1,
	}
}

// Depth returns the number of products in each output.
func (c *Params) Depth() int {
	return c.Y.KernelSize * c.X.KernelSize * (c.InputChannelCount / c.GroupCount)
}

func (c *Params) outputPixelCount() int { return c.BatchSize * c.Y.OutputSize * c.X.OutputSize }
func (c *Params) inputPixelBytes() int  { return c.InputChannelCount * c.Input.Size() }
func (c *Params) outputPixelBytes() int { return c.OutputChannelCount * c.Output.Size() }

// MACs returns the number of multiply-accumulates.
func (c *Params) MACs() int64 {
	return int64(c.Depth()) * int64(c.outputPixelCount()*c.OutputChannelCount)
}

// PlanBytes bounds the memory of the Plan, without the packed weights.
func (c *Params) PlanBytes() int64 {
	return 32 * (int64(c.X.OutputSize+c.GroupCount) + int64(c.Y.KernelSize)*int64(c.X.KernelSize))
}

func (c *Params) newOperands() *gemm.Operands {
	return &gemm.Operands{
		Arithmetic: c.Arithmetic, ChannelCount: c.OutputChannelCount, Depth: c.Depth(), IsChannelsLast: c.IsDepthwise,
		Constants: c.Constants, IsUnbiased: c.IsUnbiased, PostOps: c.PostOps,
	}
}

// channelRepeatCount returns how many times input packing repeats each channel: the depth multiplier for the depthwise
// microkernels, and otherwise 1.
func (c *Params) channelRepeatCount() int {
	if c.usesDepthwiseKernel() {
		return c.OutputChannelCount / c.InputChannelCount
	}
	return 1
}

// validate rejects sizes that overflow the microkernels' 32-bit offsets.
func (c *Params) validate() error {
	const tileSize = winograd.MaxOutputTileSize
	packedPixelBytes := float64(c.InputChannelCount*c.channelRepeatCount()) * float64(max(c.Input.Size(), 2))
	inputRowBytes := (float64(c.X.PaddedSize(tileSize)) + float64(c.X.Stride)) * packedPixelBytes
	outputBytes := float64(c.X.OutputSize) * float64(c.OutputChannelCount) * 4
	if c.OutputLayout != nil {
		outputBytes = float64(c.OutputLayout.RowStride)
	}
	if c.Y.KernelSize == 3 && c.X.KernelSize == 3 {
		outputBytes *= tileSize
	}
	windowBytes := inputRowBytes*float64(c.Y.Extent(2)) + outputBytes
	inputBytes := float64(c.BatchSize) * float64(c.Y.PaddedSize(tileSize)) * inputRowBytes
	if windowBytes > math.MaxInt32/2 {
		return schema.Unsupportedf("the rows under one window take %.0f bytes, which exceeds the limit of 1 GiB", windowBytes)
	}
	if inputBytes > math.MaxInt/2 {
		return schema.Unsupportedf("the padded input takes %.0f bytes, which exceeds the limit of %d", inputBytes, math.MaxInt/2)
	}
	return nil
}
