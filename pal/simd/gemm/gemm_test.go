package gemm_test

import (
	"bytes"
	"math"
	"slices"
	"testing"

	"github.com/tflrun/tflrun/internal/intmath"
	"github.com/tflrun/tflrun/internal/simdtest"
	"github.com/tflrun/tflrun/internal/window"
	"github.com/tflrun/tflrun/pal"
	"github.com/tflrun/tflrun/pal/simd"
	"github.com/tflrun/tflrun/pal/simd/gemm"
	"github.com/tflrun/tflrun/pal/simd/gemm/gemmtest"
	"github.com/tflrun/tflrun/schema"
)

// runOnAllKernels runs check with the microkernels of each instruction set, and with the emulated ones of AVX-512.
func runOnAllKernels(t *testing.T, caseCount int, check func(tc simdtest.Case, kernels *gemm.Kernels)) {
	emulated := gemm.NewEmulatedAVX512Kernels()
	simdtest.Run(t, caseCount, func(tc simdtest.Case) {
		check(tc, gemm.Select(tc.ISA))
		if tc.ISA == simd.Portable() {
			check(tc, emulated)
		}
	})
}

// plannedMatMul is a convolution of one output column, whose taps are the segments of each row.
type plannedMatMul struct {
	*gemmtest.Convolution
	format gemm.Format
	plan   *gemm.Plan
	packed []byte
}

func planMatMul(tc simdtest.Case, kernels *gemm.Kernels, c *gemmtest.Convolution) plannedMatMul {
	shape := gemm.Shape{SegmentCount: c.X.KernelSize, SegmentSize: c.InputChannelCount / c.GroupCount, GroupCount: c.GroupCount}
	microkernels := kernels.SelectMicrokernels(c.Operands(), shape, c.Y.OutputSize)
	addressing := gemm.Addressing{HasDenseOutput: true}
	for segment := range shape.SegmentCount {
		addressing.SegmentOffsets = append(addressing.SegmentOffsets, int32(segment*c.InputChannelCount*microkernels.Input.Size()))
	}
	plan := kernels.NewPlan(microkernels, c.Operands(), shape, addressing)
	return plannedMatMul{Convolution: c, format: microkernels.Format, plan: plan, packed: c.Pack(tc, plan)}
}

func (m plannedMatMul) packInput(tc simdtest.Case, src []byte) *gemmtest.PackedInput {
	return m.PackInput(tc, src, m.format, 1, 1, m.format.OverreadBytes(m.InputChannelCount/m.GroupCount))
}

// multiply computes the panels in two ranges, the later one first.
func (m plannedMatMul) multiply(tc simdtest.Case, src []byte) []byte {
	input, dst := m.packInput(tc, src), simdtest.NewGuarded[byte](tc, m.OutputBytes())
	rows := make([]gemm.RowOffsets, m.Y.OutputSize)
	for i := range rows {
		rows[i] = gemm.RowOffsets{Src: int32(i * input.RowStride), Dst: int32(i * len(dst) / len(rows))}
	}
	scratch, splitPanel := gemmtest.NewPoisoned(tc, m.plan.ScratchBytes(len(rows))), tc.IntN(m.plan.PanelCount()+1)
	m.plan.Multiply(dst, input.Data, m.packed, scratch, rows, gemm.Residual{}, splitPanel, m.plan.PanelCount())
	m.plan.Multiply(dst, input.Data, m.packed, scratch, rows, gemm.Residual{}, 0, splitPanel)
	return dst
}

var inputTypes = []schema.Type{schema.Int8, schema.Int8, schema.Uint8, schema.Int16, schema.Float32}

func TestMultiply(t *testing.T) {
	runOnAllKernels(t, 200, func(tc simdtest.Case, kernels *gemm.Kernels) {
		groupCount, segmentCount := simdtest.Choose(tc, 1, 1, 2, 3), simdtest.Choose(tc, 1, 1, 2, 3)
		channelsPerGroup := simdtest.Choose(tc, tc.IntBetween(1, 20), tc.IntBetween(1, 80))
		segmentSize := simdtest.Choose(tc, tc.IntBetween(1, 40), tc.IntBetween(1, 40), 8*tc.IntBetween(1, 12), tc.IntBetween(127, 131))
		c := gemmtest.NewMatMul(tc.IntBetween(1, 19), groupCount*segmentSize, groupCount*channelsPerGroup)
		c.GroupCount = groupCount
		c.X = window.Axis{InputSize: segmentCount, OutputSize: 1, KernelSize: segmentCount, Stride: 1, Dilation: 1}
		c.GenerateOperands(tc, simdtest.Choose(tc, inputTypes...), schema.Int8, schema.Int8, schema.Uint8, schema.Int16, schema.Int32)
		src := c.GenerateInput(tc)
		c.AssertOutput(tc, planMatMul(tc, kernels, c).multiply(tc, src), c.ComputeReference(src))
	})
}

func TestGEMV(t *testing.T) {
	simdtest.Run(t, 200, func(tc simdtest.Case) {
		depth := simdtest.Choose(tc, tc.IntBetween(1, 9), tc.IntBetween(1, 99), 8*tc.IntBetween(1, 40), tc.IntBetween(600, 1500))
		c := gemmtest.NewMatMul(1, depth, simdtest.Choose(tc, tc.IntBetween(1, 20), tc.IntBetween(1, 150)))
		c.GenerateOperands(tc, simdtest.Choose(tc, inputTypes...), schema.Int8, schema.Int16, schema.Int32)
		m := planMatMul(tc, gemm.Select(tc.ISA), c)
		if !m.plan.SupportsGEMV() {
			tc.Skip("there is no GEMV microkernel for these operands")
		}
		src, dst := c.GenerateInput(tc), simdtest.NewGuarded[byte](tc, c.OutputBytes())
		input := src
		convertsInput := m.format.OverreadBytes(depth) == 0 && tc.IntN(4) > 0
		if !convertsInput {
			input = m.packInput(tc, src).Data
		}
		gemv, splitPanel := m.plan.NewGEMV(convertsInput), simdtest.Choose(tc, 0, tc.IntN(m.plan.PanelCount()))
		gemv.Multiply(dst, input, m.packed, splitPanel, m.plan.PanelCount())
		gemv.Multiply(dst, input, m.packed, 0, splitPanel)
		c.AssertOutput(tc, dst, c.ComputeReference(src))
	})
}

// The sum of two products of -128 and -128 overflows int16, wherever in a row they are.
func TestMultiplyMinimumBytes(t *testing.T) {
	runOnAllKernels(t, 200, func(tc simdtest.Case, kernels *gemm.Kernels) {
		byteType, depth := simdtest.Choose(tc, schema.Int8, schema.Uint8), tc.IntBetween(1, 40)
		minByte := byte(intmath.UnsignedOffset(byteType))
		c := gemmtest.NewMatMul(tc.IntBetween(1, 9), depth, tc.IntBetween(1, 5))
		c.Arithmetic = gemm.Arithmetic{Input: byteType, Weights: byteType, Output: schema.Int32, WeightZeroPoint: gemmtest.GenerateZeroPoint(tc, byteType)}
		c.IsConstant = true
		c.WeightData = bytes.Repeat([]byte{minByte + 1}, depth*c.OutputChannelCount)
		first := tc.IntN(len(c.WeightData))
		c.WeightData[first] = minByte
		c.WeightData[(first+simdtest.Choose(tc, 2, 8, tc.IntN(10)))%len(c.WeightData)] = minByte
		src := bytes.Repeat([]byte{minByte}, depth*c.Y.InputSize)
		c.AssertOutput(tc, planMatMul(tc, kernels, c).multiply(tc, src), c.ComputeReference(src))
	})
}

// Inputs of 0 and 255 saturate a sum of two byte products if any input does. The weights are of every distribution that
// the non-saturating microkernels treat differently: sparse, small, near the limit of a pair, and beyond int8.
func TestMultiplyDoesNotSaturate(t *testing.T) {
	simdtest.Run(t, 400, func(tc simdtest.Case) {
		weightType := simdtest.Choose(tc, schema.Int8, schema.Uint8)
		c := gemmtest.NewMatMul(tc.IntBetween(5, 19), tc.IntBetween(1, 70), tc.IntBetween(1, 40))
		c.Arithmetic = gemm.Arithmetic{Input: schema.Uint8, Weights: weightType, Output: schema.Int32}
		c.InputZeroPoint = gemmtest.GenerateZeroPoint(tc, schema.Uint8)
		c.WeightZeroPoint = gemmtest.GenerateZeroPoint(tc, weightType)
		c.IsConstant = true
		outliers := []int{62, 63, 64, 65, 66, 126, 127, 128, 129, 254, 255}[:simdtest.Choose(tc, 5, 7, 7, 11)]
		typicalMagnitude, outlierInterval := simdtest.Choose(tc, 0, 2, 64), simdtest.Choose(tc, 2, 8, 200)
		minWeight, maxWeight, _ := weightType.Range()
		c.WeightData = make([]byte, c.Depth()*c.OutputChannelCount)
		for i := range c.WeightData {
			weight := tc.IntBetween(-typicalMagnitude, typicalMagnitude)
			if tc.IntN(outlierInterval) == 0 {
				weight = simdtest.Choose(tc, outliers...) * simdtest.Choose(tc, -1, 1)
			}
			c.WeightData[i] = byte(min(max(int64(weight)+int64(c.WeightZeroPoint), minWeight), maxWeight))
		}
		src := make([]byte, c.Depth()*c.Y.InputSize)
		for i := range src {
			src[i] = simdtest.Choose[byte](tc, 0, 255, 255)
		}
		c.AssertOutput(tc, planMatMul(tc, gemm.Select(tc.ISA), c).multiply(tc, src), c.ComputeReference(src))
	})
}

// Weights from -127 to 127 allow the sign transfer, whose pairs of products are largest for inputs of -128.
func TestMultiplyFewRowsBySymmetricWeights(t *testing.T) {
	simdtest.Run(t, 200, func(tc simdtest.Case) {
		rowCount := simdtest.Choose(tc, 1, tc.IntBetween(1, gemm.MaxMemoryBoundRowCount))
		c := gemmtest.NewMatMul(rowCount, tc.IntBetween(1, 70), tc.IntBetween(1, 150))
		c.GenerateOperands(tc, schema.Int8, schema.Int8, schema.Uint8, schema.Int16, schema.Int32)
		c.Weights, c.WeightZeroPoint, c.IsConstant = schema.Int8, 0, true
		src := c.GenerateInput(tc)
		for i := range src {
			src[i] = simdtest.Choose(tc, 0x80, 0x80, 0, 127, src[i])
		}
		for i := range c.WeightData {
			c.WeightData[i] = byte(simdtest.Choose(tc, -127, 127, tc.IntBetween(-127, 127)))
		}
		m, expected := planMatMul(tc, gemm.Select(tc.ISA), c), c.ComputeReference(src)
		if m.format.Weight.Size() != 1 {
			tc.Errorf("the packed weights are %v, expected 8-bit weights", m.format.Weight)
		}
		c.AssertOutput(tc, m.multiply(tc, src), expected)
		if rowCount == 1 && m.plan.SupportsGEMV() {
			gemv, dst := m.plan.NewGEMV(false), simdtest.NewGuarded[byte](tc, c.OutputBytes())
			gemv.Multiply(dst, m.packInput(tc, src).Data, m.packed, 0, m.plan.PanelCount())
			c.AssertOutput(tc, dst, expected)
		}
	})
}

func TestConstantByteWeightsNeedNoWidening(t *testing.T) {
	c := gemmtest.NewMatMul(100, 64, 64)
	c.Arithmetic = gemm.Arithmetic{Input: schema.Int8, Weights: schema.Int8, Output: schema.Int32}
	c.WeightData = bytes.Repeat([]byte{127, 100, 3, 0x90}, 64*16)
	c.IsConstant = true
	for _, isa := range simd.Supported() {
		microkernels := gemm.Select(isa).SelectMicrokernels(c.Operands(), gemm.Shape{SegmentCount: 1, SegmentSize: 64, GroupCount: 1}, 100)
		if microkernels.Input.Size() != 1 {
			t.Errorf("%s multiplies %v inputs, expected 8-bit inputs", isa.Name, microkernels.Input)
		}
	}
}

// An infinite input must make the outputs of its row infinite, not NaN, and affect no other row.
func TestMultiplyKeepsInfinityInItsRow(t *testing.T) {
	runOnAllKernels(t, 100, func(tc simdtest.Case, kernels *gemm.Kernels) {
		rowCount, depth, columnCount := tc.IntBetween(1, 9), tc.IntBetween(1, 11), tc.IntBetween(1, 20)
		c := gemmtest.NewMatMul(rowCount, depth, columnCount)
		c.Arithmetic = gemm.Arithmetic{Input: schema.Float32, Weights: schema.Float32, Output: schema.Float32, Clamp: pal.Unbounded()}
		c.WeightData = schema.BytesOf(slices.Repeat([]float32{1}, depth*columnCount))
		src := slices.Repeat([]float32{1}, rowCount*depth)
		expected := slices.Repeat([]float32{float32(depth)}, rowCount*columnCount)
		index := tc.IntN(len(src))
		src[index] = float32(math.Inf(1))
		copy(expected[index/depth*columnCount:], slices.Repeat([]float32{c.Clamp.Clamp(src[index])}, columnCount))
		c.AssertOutput(tc, planMatMul(tc, kernels, c).multiply(tc, schema.BytesOf(src)), schema.BytesOf(expected))
	})
}

func TestNarrowOutputsUseSplitK(t *testing.T) {
	kernels := gemm.NewEmulatedAVX512Kernels()
	for _, inputType := range []schema.Type{schema.Int8, schema.Float32} {
		for channelCount, expectedLaneCount := range map[int]int{8: 8, 24: 8, 16: 8, 64: 16} {
			o := &gemm.Operands{Input: inputType, Weights: inputType, ChannelCount: channelCount, Depth: 256}
			actual := kernels.SelectMicrokernels(o, gemm.Shape{SegmentCount: 1, SegmentSize: 256, GroupCount: 1}, 100).LaneCount
			if actual != expectedLaneCount {
				t.Errorf("%d %v channels use %d lanes, expected %d", channelCount, inputType, actual, expectedLaneCount)
			}
		}
	}
}

func TestWeightSummer(t *testing.T) {
	simdtest.Run(t, 60, func(tc simdtest.Case) {
		c := gemmtest.NewMatMul(1, tc.IntBetween(1, 200), tc.IntBetween(1, 40))
		c.GenerateOperands(tc, schema.Int8, schema.Int8)
		c.IsConstant = true
		o := c.Operands()
		o.IsChannelsLast = tc.IntN(2) == 0
		actual, expected := make([][2]int64, o.ChannelCount), make([][2]int64, o.ChannelCount)
		for i := range c.WeightData {
			channel := i / o.Depth
			if o.IsChannelsLast {
				channel = i % o.ChannelCount
			}
			weight := int64(simdtest.ElementAt(c.WeightData, c.Weights, i) - c.WeightZeroPoint)
			expected[channel][intmath.FromBool(weight < 0)] += weight
		}
		sumWeights := gemm.Select(tc.ISA).NewWeightSummer(o)
		for channel := range actual {
			actual[channel][0], actual[channel][1] = sumWeights(channel)
		}
		simdtest.AssertEqual(tc, actual, expected)
	})
}
