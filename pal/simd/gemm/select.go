package gemm

import (
	"bytes"

	"github.com/tflrun/tflrun/internal/intmath"
	"github.com/tflrun/tflrun/schema"
)

// Shape describes the input rows of a matrix multiplication.
type Shape struct {
	// A row consists of SegmentCount segments of SegmentSize contiguous inputs.
	SegmentCount, SegmentSize int
	// The output channels form GroupCount equal groups. The segments of group g start g*SegmentSize inputs later.
	GroupCount int
	// HasManyRows allows a layout of the weights that a GEMV cannot read.
	HasManyRows bool
}

// MaxMemoryBoundRowCount is the largest number of rows for which loading the weights, not multiplying, limits the speed.
const MaxMemoryBoundRowCount = 4

// pairDistance is the distance between the inputs whose products Kernels.int8Paired adds in 16 bits.
const pairDistance = 2

// maxRGBSegmentSize is the largest segment of Kernels.int8RGB.
const maxRGBSegmentSize = 10

// SelectMicrokernels returns the fastest microkernels for rowCount rows of the given shape.
func (k *Kernels) SelectMicrokernels(o *Operands, shape Shape, rowCount int) *Microkernels {
	hasByteOperands := o.Input != schema.Int16 && o.Weights != schema.Int16
	switch {
	case o.Input == schema.Float32:
		return k.selectFloat32(o, shape)
	case hasByteOperands && k.int8 != nil:
		return k.selectInt8(o, shape)
	case hasByteOperands && k.prefersNonSaturating(o, shape, rowCount):
		return k.withSchedule(k.getSchedule(o, shape))
	case k.int8SignTransfer != nil && rowCount <= MaxMemoryBoundRowCount && allowsSignTransfer(o):
		return k.int8SignTransfer
	case k.int16Widening != nil && prefersWidening(o, rowCount):
		return k.int16Widening
	}
	return k.int16
}

func (k *Kernels) selectFloat32(o *Operands, shape Shape) *Microkernels {
	const epilogueCost, maxSplitKPanelCount = 2, 3 // each panel loads the inputs again
	hasNegligiblePadding := func(m *Microkernels) bool {
		return 64*intmath.RoundUp(shape.SegmentSize, m.KStep) <= 65*shape.SegmentSize
	}
	switch splitK := k.float32SplitK; {
	case splitK != nil && o.ChannelCount/shape.GroupCount <= maxSplitKPanelCount*len(splitK.gemm)*splitK.LaneCount &&
		shape.SegmentSize >= splitK.KStep && prefersSplitK(splitK.Format, k.float32.Format, o, shape, epilogueCost):
		return splitK
	case k.float32LongK != nil && hasNegligiblePadding(k.float32LongK):
		return k.float32LongK
	case k.float32ShortK != nil && !hasNegligiblePadding(k.float32):
		return k.float32ShortK
	}
	return k.float32
}

func (k *Kernels) selectInt8(o *Operands, shape Shape) *Microkernels {
	const epilogueCost = 4
	paddedSize := func(m *Microkernels) int { return intmath.RoundUp(shape.SegmentSize, m.KStep) }
	switch {
	case k.int8SplitK != nil && prefersSplitK(k.int8SplitK.Format, k.int8.Format, o, shape, epilogueCost):
		return k.int8SplitK
	case k.int8RGB != nil && shape.SegmentSize > k.int8.KStep && shape.SegmentSize <= maxRGBSegmentSize &&
		(k.int8Paired == nil || pairsFitInt16(o, pairDistance)):
		return k.int8RGB
	case k.int8Skewed != nil && shape.SegmentSize > k.int8.KStep && pairsFitInt16(o, skewedPairDistance):
		return k.int8Skewed
	case k.int8ShortK != nil && 4*paddedSize(k.int8) > 5*paddedSize(k.int8ShortK):
		if k.int8PairedShortK != nil && pairsFitInt16(o, pairDistance) {
			return k.int8PairedShortK
		}
		return k.int8ShortK
	case k.int8K48 != nil && paddedSize(k.int8K48) == shape.SegmentSize:
		return k.int8K48
	case k.int8K32 != nil && paddedSize(k.int8K32) == shape.SegmentSize:
		return k.int8K32
	case k.int8LongK != nil && 12*paddedSize(k.int8LongK) <= 13*paddedSize(k.int8): // worth up to a twelfth more padding
		return k.int8LongK
	case k.int8K24 != nil && paddedSize(k.int8K24) == paddedSize(k.int8):
		return k.int8K24
	case k.int8Paired != nil && pairsFitInt16(o, pairDistance):
		return k.int8Paired
	}
	return k.int8
}

// prefersSplitK compares estimated instruction counts per row. epilogueCost is the instruction count of the epilogue for
// one vector.
func prefersSplitK(splitK, regular Format, o *Operands, shape Shape, epilogueCost float64) bool {
	// A panel of one vector is limited by its loads, and adding the lane pairs costs instructions.
	const minIterationCost, laneReductionCost = 1.35, 1.25
	channelCount := o.ChannelCount / shape.GroupCount
	estimateCost := func(format Format, costPerVector float64) float64 {
		vectorCount := float64(intmath.DivideRoundUp(channelCount, format.LaneCount))
		iterationCount := float64(shape.SegmentCount * intmath.DivideRoundUp(shape.SegmentSize, format.KStep))
		return max(vectorCount, minIterationCost)*iterationCount + vectorCount*costPerVector
	}
	splitKCost := estimateCost(splitK, epilogueCost/2+laneReductionCost)
	if channelCount > splitK.LaneCount {
		splitKCost += epilogueCost / 2
	}
	return splitKCost < estimateCost(regular, epilogueCost)
}

// prefersNonSaturating reports whether int8NonSaturating applies, and takes fewer instructions than int16.
func (k *Kernels) prefersNonSaturating(o *Operands, shape Shape, rowCount int) bool {
	if k.int8NonSaturating == nil || o.Constants == nil || o.IsChannelsLast || rowCount <= MaxMemoryBoundRowCount {
		return false
	}
	return k.getSchedule(o, shape).instructionCount < k.countInt16Instructions(o.ChannelCount, shape)
}

// countInt16Instructions returns the equivalent of schedule.instructionCount for the int16 microkernels.
func (k *Kernels) countInt16Instructions(channelCount int, shape Shape) int {
	vectorCount := intmath.DivideRoundUp(channelCount/shape.GroupCount, k.int16.LaneCount)
	panelCount := intmath.DivideRoundUp(vectorCount, len(k.int16.gemm))
	iterationCount := shape.GroupCount * shape.SegmentCount * intmath.DivideRoundUp(shape.SegmentSize, k.int16.KStep)
	return iterationCount * (panelCount + 2*vectorCount)
}

// EstimateRowCycles returns a rough estimate of the time to multiply one row of the given shape, for comparisons.
func (m *Microkernels) EstimateRowCycles(channelCount int, shape Shape) float64 {
	if m.schedule != nil {
		const instructionsPerCycle = 5 // the rate that Format.EstimateRowCycles implies for int16
		return float64(m.schedule.instructionCount) / instructionsPerCycle
	}
	return float64(shape.GroupCount) * m.Format.EstimateRowCycles(shape.SegmentCount*shape.SegmentSize, channelCount/shape.GroupCount)
}

// EstimateRowCycles is Microkernels.EstimateRowCycles for two multiply-accumulate sequences per cycle.
func (f Format) EstimateRowCycles(depth, channelCount int) float64 {
	return float64(depth) * float64(intmath.RoundUp(channelCount, f.LaneCount)) / float64(2*f.LaneCount*f.GroupSize)
}

// allowsSignTransfer reports whether the inputs are int8, and the weights are int8 constants that can all be negated.
func allowsSignTransfer(o *Operands) bool {
	return o.Input == schema.Int8 && o.Weights == schema.Int8 && o.WeightZeroPoint == 0 && o.Constants != nil && !o.hasMinWeight()
}

// prefersWidening reports whether the weights are many, fit int8 after subtracting their zero point, and are each loaded
// only once because all rows fit one register tile.
func prefersWidening(o *Operands, rowCount int) bool {
	const minWeightCount, maxTileHeight = 32 << 10, 6
	fitsInt8 := o.Weights.Size() == 1 && o.WeightZeroPoint+intmath.UnsignedOffset(o.Weights) == 128
	return fitsInt8 && rowCount <= maxTileHeight && o.Depth*o.ChannelCount >= minWeightCount
}

// pairsFitInt16 reports whether the weights are known to have no two -128 that are distance apart. Converters never
// produce -128 in int8 weights, and uint8 weights have few zeros, which become -128.
func pairsFitInt16(o *Operands, distance int) bool {
	if o.Constants == nil {
		return false
	}
	if !o.hasMinWeight() {
		return true
	}
	minWeight := byte(intmath.UnsignedOffset(o.Weights))
	if o.IsChannelsLast {
		distance *= o.ChannelCount
	}
	for remaining := o.Constants.Weights; ; {
		i := bytes.IndexByte(remaining, minWeight)
		if i < 0 || i+distance >= len(remaining) {
			return true
		}
		if remaining[i+distance] == minWeight {
			return false
		}
		remaining = remaining[i+1:]
	}
}
