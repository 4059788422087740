package ops

import "github.com/tflrun/tflrun/pal"

// Fusion describes the work of adjacent float32 operators that a kernel performs in addition to its operator. The zero value
// is no fusion.
//
// Prepare lists the fusions that its kernel supports in Traits.Fusions. To apply one, the optimizer calls Prepare again
// with Node.Fusion set, and discards the first kernel.
type Fusion struct {
	// SquareInput squares each element of input 0 before the operator reads it.
	SquareInput bool
	// MultiplyByInput multiplies each element of the output by the same element of input 0.
	MultiplyByInput bool
	// Clamp, unless nil, clamps the output after the operator's fused activation.
	Clamp *pal.Interval
	// SkipsRows adds a last input with a bool for each row of the output. A row for which that is false may stay undefined.
	SkipsRows bool
	// WritesPackedInput adds an output for the rows that Traits.PackedInput describes. ReadsPackedInput inserts such a value
	// among the inputs, at PackedInputPosition, and the kernel then ignores the elements of input 0.
	WritesPackedInput, ReadsPackedInput bool
}

// PackedInputPosition is the input of Fusion.ReadsPackedInput.
const PackedInputPosition = biasInput + 1

// PackedInput describes the quantized and packed copy of input 0 that a matrix multiplication makes.
type PackedInput struct {
	// Key is a comparable value that is equal for two nodes only if they pack the same input into the same bytes.
	Key any
	// Bytes is a multiple of 4.
	Bytes int
}

// FusionSet is a set of the fields of Fusion.
type FusionSet uint8

// Sets of one fusion, to be combined with |.
const (
	FuseSquareInput FusionSet = 1 << iota
	FuseMultiplyByInput
	FuseClamp
	// FuseSkipRows also says that each row of the output, along its last axis, depends only on the same row of input 0.
	FuseSkipRows
)

// Has reports whether the set contains every member of subset.
func (s FusionSet) Has(subset FusionSet) bool { return s&subset == subset }

// acceptClampFusion declares FuseClamp, and returns the interval to which the kernel must clamp its output: activation,
// followed by Fusion.Clamp. With a fused clamp, the node is no longer a pure product or square.
func (n *Node) acceptClampFusion(activation pal.Interval) pal.Interval {
	n.Traits.Fusions |= FuseClamp
	if n.Fusion.Clamp == nil {
		return activation
	}
	n.Traits.IsProduct = false
	n.Traits.IsSquare = false
	return activation.Compose(*n.Fusion.Clamp)
}

// Convolution is the immutable description of a convolution or matrix multiplication of input 0, whose tiling and weight
// packing are deferred until the optimizer has finished. Each fusion method returns a modified copy, or false if the
// fusion is unsupported or unprofitable.
//
// It is an interface so that a program without such an operator does not link the planner and its microkernels.
type Convolution interface {
	// WithInputPadding returns a convolution that reads the input without padding, and pads it implicitly.
	WithInputPadding(padding SpatialPadding) (Convolution, bool)
	// WithOutputClamp returns a convolution that also clamps its float32 output to interval.
	WithOutputClamp(interval pal.Interval) (Convolution, bool)
	// WithOutputLUT returns a convolution that also maps each byte of its 8-bit output through lut.
	WithOutputLUT(lut *[256]byte) (Convolution, bool)

	// WithResidual returns a convolution that adds input inputIndex to its float32 output, before any other fusion. That
	// input has the shape of the output, except that its last axis may be shorter: it has channelCount elements.
	WithResidual(inputIndex, channelCount int) (Convolution, bool)
	// WithNegativeSlopes returns a convolution that ends with a float32 PRELU, with one slope or one for each channel.
	WithNegativeSlopes(slopes []float32) (Convolution, bool)
	// WithRectifiedInput returns a convolution that expects many zeros in its input.
	WithRectifiedInput() (Convolution, bool)

	// IsRectified reports whether the output is float32, and clamped at zero.
	IsRectified() bool
	// ResidualInput returns the inputIndex of WithResidual, or 0.
	ResidualInput() int

	// WithProducer returns a convolution that reads the input of producer, and runs producer one row tile at a time, so
	// that the intermediate tensor is never stored in full. It declines an intermediate tensor that stays in the cache and,
	// with its padding, takes at most maxIntermediateBytes.
	//
	// The receiver must be the only consumer of the intermediate tensor. As for ShareLayout, no further fusion may be
	// applied between the two convolutions.
	WithProducer(producer Convolution, maxIntermediateBytes int64) (Convolution, bool)
	// ShareLayout makes producer write the intermediate tensor in the layout that the receiver's microkernel reads, which
	// saves packing the input. Any other consumer must use ShareResidualLayout.
	ShareLayout(producer Convolution) (SharedLayout, bool)
	// ShareResidualLayout returns a convolution that reads its residual in the layout of a SharedLayout.Producer.
	ShareResidualLayout(producer Convolution) (Convolution, bool)

	// Plan selects the microkernel and tiles, packs constant weights, and returns the Eval. It reserves scratch memory and
	// declares the output's overlap distance in n. It stays within budget, unless nil, if that costs little time.
	Plan(n *Node, budget *ScratchBudget) (Eval, error)
}

// SpatialPadding is the number of zero pixels on each side of an NHWC feature map.
type SpatialPadding struct {
	Top, Bottom, Left, Right int
}

// SharedLayout is a pair of convolutions that agree on a layout for their intermediate tensor.
type SharedLayout struct {
	Producer, Consumer Convolution
	// IntermediateBytes is the size of the intermediate tensor in that layout.
	IntermediateBytes int
}

// ScratchBudget is the scratch memory that each worker can use without enlarging the arena.
type ScratchBudget struct {
	Bytes int64
	// ToleranceBytes is how far a slower plan may exceed Bytes and still be preferred to the fastest plan.
	ToleranceBytes int64
	// OutputOverlapsInput says that the output may overlap the input, and that the memory saved is added to Bytes.
	OutputOverlapsInput bool
}
