package dwconv

import (
	"bytes"
	"math"
	"slices"

	"github.com/tflrun/tflrun/internal/intmath"
	"github.com/tflrun/tflrun/internal/window"
	"github.com/tflrun/tflrun/pal/simd/gemm"
	"github.com/tflrun/tflrun/schema"
)

// WeightRange classifies the range of 8-bit weights after their zero point is subtracted.
type WeightRange uint8

const (
	fitsInt8 WeightRange = iota
	fitsSumOfTwoInt8
	needsInt16
	// fitsSymmetricInt8 is fitsInt8 without -128, so that the sum of two products fits int16.
	fitsSymmetricInt8
)

// ComputeWeightRange returns the WeightRange of weights. If weights is nil, it returns the widest that is possible.
func ComputeWeightRange(weights []byte, weightType schema.Type, zeroPoint int32) WeightRange {
	isInt8 := weightType == schema.Int8 && zeroPoint == 0
	if isInt8 && weights != nil && bytes.IndexByte(weights, 0x80) < 0 {
		return fitsSymmetricInt8
	}
	if isInt8 || weightType.Size() != 1 {
		return fitsInt8
	}
	if weights == nil {
		return needsInt16
	}
	offset := intmath.UnsignedOffset(weightType)
	unsignedZeroPoint := zeroPoint + offset
	minUnsigned, maxUnsigned := byte(unsignedZeroPoint), byte(unsignedZeroPoint)
	for _, weight := range weights {
		minUnsigned = min(minUnsigned, weight+byte(offset))
		maxUnsigned = max(maxUnsigned, weight+byte(offset))
	}
	minWeight, maxWeight := int32(minUnsigned)-unsignedZeroPoint, int32(maxUnsigned)-unsignedZeroPoint
	switch {
	case maxWeight > 2*math.MaxInt8:
		return needsInt16
	case maxWeight > math.MaxInt8 || minWeight < math.MinInt8:
		return fitsSumOfTwoInt8
	case minWeight > math.MinInt8:
		return fitsSymmetricInt8
	}
	return fitsInt8
}

// Config is a microkernel and one of its code paths.
type Config struct {
	*microkernel
	variant variant
	// rowInterleave is the distance between the output rows of a register tile. It equals the dilation for an unrolled
	// window, so that the rows still share their inputs.
	rowInterleave int
}

// SelectConfig returns the fastest Config for the window that y and x describe.
func (k *Kernels) SelectConfig(a *gemm.Arithmetic, weightRange WeightRange, y, x window.Axis) Config {
	c := Config{microkernel: k.int16, variant: variant{termCount: 1}, rowInterleave: 1}
	switch {
	case a.Input == schema.Float32:
		c.microkernel = k.float32
	case a.Output == schema.Int32 || a.Input.Size() > 1 || k.int8 == nil:
	case k.int8.Weight == schema.Int16:
		c.microkernel = k.int8
	case a.Weights.Size() == 1 && a.Output.Size() == 1 && weightRange != needsInt16:
		c.microkernel = k.int8
		c.variant.termCount = 1 + intmath.FromBool(weightRange == fitsSumOfTwoInt8)
	}
	unrolled := variant{kernelSize: y.KernelSize, stride: y.Stride, termCount: c.variant.termCount}
	if x.KernelSize == y.KernelSize && (y.Stride == 1 || y.Dilation == 1) && slices.Contains(c.variants, unrolled) {
		c.variant = unrolled
		c.rowInterleave = y.Dilation
		if c.microkernel == k.int8 && k.int8Paired != nil && weightRange == fitsSymmetricInt8 {
			c.microkernel = k.int8Paired
		}
	}
	return c
}

func (c Config) blockElementCount() int { return c.blockVectorCount * c.LaneCount }

// OverreadBytes returns how far the microkernel may read past its last input.
func (c Config) OverreadBytes() int { return c.blockElementCount() * c.Input.Size() }

// RowAlignment returns the number of output rows that fill the register tiles.
func (c Config) RowAlignment() int { return c.tileHeight * c.rowInterleave }
