// Package winograd holds the microkernels and the weight packing of Winograd's algorithm for 3x3 convolutions.
//
// For 8-bit operands, F(4x4, 3x3) computes a tile of 4x4 outputs with 36 multiplications for each pair of channels, instead
// of 144. It transforms the tile's 6x6 inputs and the weights to 36 interpolation points, where the convolution is 36 matrix
// multiplications, and transforms their results back.
//
// That is exact. The interpolation points are small integers, so both transformed operands fit int16. The output transform
// gives each output times 9 times a power of two of at most 64, modulo 2^32. Nine is invertible modulo 2^32, and 26 bits
// remain after the shift.
//
// For float32, F(2x2, 3x3) takes 16 multiplications instead of 36. It is the only tile size in which no input outside an
// output's window enters the computation of that output. In a larger one, such inputs cancel only up to rounding errors.
//
// There is no portable form: without vectors, the transforms cost more than they save.
package winograd

import (
	"github.com/tflrun/tflrun/pal/simd"
	"github.com/tflrun/tflrun/pal/simd/gemm"
	"github.com/tflrun/tflrun/schema"
)

const (
	// MaxOutputTileSize is the largest width and height of a tile, in outputs.
	MaxOutputTileSize = 4
	tapCount          = 3 * 3
	// maxAccumulator is the largest magnitude that 26 bits hold.
	maxAccumulator = 1<<25 - 1
)

// tileStrides locates the arrays that a transform reads and writes, one for each position in a tile. All are in bytes.
type tileStrides struct {
	srcRowStride, srcColumnStride int
	// srcNextTileOffset is the offset of the second to last column from column 0. The last follows srcColumnStride later.
	srcNextTileOffset int
	// dstStride is the distance between the destination's arrays, of which each row has as many as an input tile has columns.
	dstStride int
}

// transform transforms elementCount elements of each array, rounded up to full vectors. A float32 output transform returns
// a nonzero value if any result is not finite. The others return 0.
type transform func(dst, src []byte, strides *tileStrides, elementCount int) uint32

// variant is the algorithm for one type of input.
type variant struct {
	// inputType is the type that the input transform reads, and operandType that of the matrix multiplications.
	inputType, operandType schema.Type
	outputTileSize         int
	// The transforms are nil for portable code.
	transformInput, transformWeights, transformOutput transform
}

// Kernels holds this family's microkernels for one instruction set.
type Kernels struct {
	isa  *simd.ISA
	gemm *gemm.Kernels

	int8, float32 variant
}

var cache simd.Cache[Kernels]

// Select returns the microkernels for an instruction set.
func Select(isa *simd.ISA) *Kernels { return cache.Get(isa, newKernels) }

func newKernels(isa *simd.ISA) *Kernels {
	k := &Kernels{
		isa: isa, gemm: gemm.Select(isa),
		int8:    variant{inputType: schema.Int8, operandType: schema.Int16, outputTileSize: MaxOutputTileSize},
		float32: variant{inputType: schema.Float32, operandType: schema.Float32, outputTileSize: 2},
	}
	k.installAssembly(isa)
	return k
}

// IsAvailable reports whether the instruction set has the microkernels.
func (k *Kernels) IsAvailable() bool { return k.int8.transformInput != nil }

// OverreadBytes returns how far the input transform may read past its last input.
func (k *Kernels) OverreadBytes() int { return k.isa.VectorBytes }

// AcceptsWeights reports whether the algorithm may be used for the constant weights of o.
//
// With 8-bit weights, no dot product may exceed maxAccumulator. Float32 weights must have no zeros, and both signs in each
// channel, as trained ones do. Otherwise a direct convolution guarantees the sign of some outputs, or that they are exactly
// 0, which the transforms would not.
func (k *Kernels) AcceptsWeights(o *gemm.Operands) bool {
	if o.Weights == schema.Float32 {
		return o.HasDenseMixedSigns()
	}
	const maxMagnitudeSum = maxAccumulator / 128
	if o.MaxWeightMagnitude()*int64(o.Depth) <= maxMagnitudeSum {
		return true
	}
	sumWeights := k.gemm.NewWeightSummer(o)
	for channel := range o.ChannelCount {
		positive, negative := sumWeights(channel)
		if positive-negative > maxMagnitudeSum {
			return false
		}
	}
	return true
}
