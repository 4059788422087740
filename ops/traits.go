package ops

import (
	"github.com/tflrun/tflrun/internal/layout"
	"github.com/tflrun/tflrun/pal"
)

// Traits is what Prepare declares about a node to the optimizer, the memory planner and the reports. Every field is
// optional: the node's Eval must be correct whether or not its traits are used.
type Traits struct {
	// These fields allow operands to share memory.

	// Views says that output K equals the byte range of an input that Views[K] locates, so Eval may be skipped.
	Views []View
	// IsConcatenation says that the only output is the bytes of all inputs in order, so they may be produced in place.
	IsConcatenation bool
	// InPlace lists inputs that may share their memory with output 0, which has the same size in bytes.
	InPlace []int
	// OverlapDistance says that on one thread, output 0 may overlap input OverlapInput if it starts at least that many
	// bytes before that input.
	OverlapDistance *int
	OverlapInput    int

	// These fields describe what the node computes, for the patterns of fusion rules.

	// LUT says that each byte of the only output is LUT[b], where b is the corresponding byte of input 0.
	LUT *[256]byte
	// ComposeLUT is set for an elementwise function f of two 8-bit inputs with an 8-bit output. It returns the lookup table
	// of f(a[x], b[x]), where a nil table is the identity, and has no side effects.
	ComposeLUT func(a, b *[256]byte) *[256]byte
	// Clamp says that the float32 output is input 0 clamped to this interval.
	Clamp *pal.Interval
	// Sum says that the float32 output is the sum of the two inputs, clamped to this interval.
	Sum *pal.Interval
	// NegativeSlopes says that the float32 output is input 0 with its negative values multiplied by a slope. There is one
	// slope, or one for each index of the last axis.
	NegativeSlopes []float32
	// IsSquare says that the float32 output is the square of input 0.
	IsSquare bool
	// IsProduct says that the float32 output is the product of the two inputs.
	IsProduct bool
	// Padding says that the output is input 0 with that many elements before and after each axis, which dequantize to 0.
	Padding [][2]int
	// Permutation says that axis i of the output is axis Permutation[i] of input 0, with the same quantization parameters.
	Permutation []int
	// Layout says that the only output is a strided copy of input 0, and maps its elements to their offsets there.
	Layout *layout.Layout
	// Rows says that the output is computed row by row.
	Rows *RowFunction
	// MatMul says that the output is the matrix product of the two inputs.
	MatMul *MatMul
	// MaskedAttention is set by fused attention that skips masked keys.
	MaskedAttention *MaskedAttention

	// These fields describe the fusions that the kernel accepts.

	// Fusions lists the fields of Node.Fusion that Prepare implements for this node.
	Fusions FusionSet
	// PackedInput, unless nil, says that Prepare implements Fusion.WritesPackedInput and Fusion.ReadsPackedInput.
	PackedInput *PackedInput
	// Strided prepares the kernel again for other layouts of its operands.
	Strided *Strided
	// Convolution is the one trait that is not optional: Prepare returns no Eval with it, and Convolution.Plan does.
	Convolution Convolution

	// Constant holds the value of each output if that does not depend on the inputs' values, as for SHAPE.
	Constant [][]byte
	// Stateful marks a node that reads or modifies state: it is never constant-folded, eliminated or reordered.
	// A node with a variable tensor among its inputs is implicitly stateful.
	Stateful bool
	// MayEndInvocation says that Eval may return ErrEndInvocation. The later operators then keep their previous outputs.
	MayEndInvocation bool
	// DynamicShapes says that only Eval knows the output shapes, and obtains their memory from Frame.Resize.
	DynamicShapes bool

	// MACs counts the multiply-accumulates of one Eval.
	MACs int64
	// Requantization is how the node converts accumulators to integer outputs, for reports.
	Requantization *pal.Requantization
	// Overflow, for reports, describes the inputs for which the runtime's integer arithmetic wraps around. Eval reproduces
	// the wrapped values. It is empty if no input overflows.
	Overflow string

	// ScratchBytes and WorkerScratchBytes are the totals of Node.ReserveScratch and Node.ReserveWorkerScratch.
	ScratchBytes, WorkerScratchBytes int
}

// View locates an output at a byte offset in an input.
type View struct {
	Input, Offset int
}
