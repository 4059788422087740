package gemm_test

import (
	"math"
	"testing"

	"github.com/tflrun/tflrun/internal/intmath"
	"github.com/tflrun/tflrun/internal/simdtest"
	"github.com/tflrun/tflrun/pal"
	"github.com/tflrun/tflrun/pal/simd"
	"github.com/tflrun/tflrun/pal/simd/gemm"
	"github.com/tflrun/tflrun/pal/simd/gemm/gemmtest"
	"github.com/tflrun/tflrun/pal/simd/requant"
	"github.com/tflrun/tflrun/schema"
)

// generateThresholdMatMul returns a multiplication by weights of 1 whose channel i has its bias at the accumulator where the
// output changes from i-128 to the next value. Random inputs would rarely hit those.
func generateThresholdMatMul(tc simdtest.Case, rowCount int) *gemmtest.Convolution {
	const channelCount, mantissaRange = 256, 1 << 23
	r := &pal.Requantization{ZeroPoint: gemmtest.GenerateZeroPoint(tc, schema.Int8), Min: -128, Max: 127}
	rounding := simdtest.Choose(tc, pal.RoundTwice, pal.RoundTwiceUp, pal.RoundOnce)
	minExponent, maxExponent := simdtest.Choose(tc, -14, -14, -23), simdtest.Choose(tc, 2, 2, 0, -1)
	allowsMantissaRule := tc.IntN(2) == 0
	if allowsMantissaRule {
		r.Min = r.ZeroPoint
		minExponent, maxExponent = simdtest.Choose(tc, -14, -16, -17, -18), -1
	}
	bias, weights := make([]int32, channelCount), make([]byte, channelCount)
	for channel := range channelCount {
		multiplier := simdtest.RandomScaler(tc, rounding, tc.IntBetween(minExponent, maxExponent))
		r.Multipliers = append(r.Multipliers, multiplier)
		output := float64(int32(channel)-128-r.ZeroPoint) + 0.5
		if multiplier.Factor < 0x1p-15 && tc.IntN(100) > 0 {
			output -= 0.25 // the output of this channel is constant
		}
		if allowsMantissaRule && math.Abs(output/multiplier.Factor) > mantissaRange-1<<15 {
			output = math.Floor(tc.Float64()*mantissaRange*multiplier.Factor*0.99) + 0.5
		}
		bias[channel] = pal.Truncate(min(max(output/multiplier.Factor, -0x1p30), 0x1p30))
		weights[channel] = 1
	}
	c := gemmtest.NewMatMul(rowCount, 1, channelCount)
	c.Arithmetic = gemm.Arithmetic{Input: schema.Int8, Weights: schema.Int8, Output: schema.Int8, Requantization: r}
	c.WeightData, c.Bias = weights, schema.BytesOf(bias)
	c.IsConstant = true
	return c
}

func TestRequantizationAtEveryThreshold(t *testing.T) {
	runOnAllKernels(t, 240, func(tc simdtest.Case, kernels *gemm.Kernels) {
		rowCount := 256
		if kernels != gemm.Select(tc.ISA) {
			rowCount = 8 // the emulator is slow
		}
		c := generateThresholdMatMul(tc, rowCount)
		src := simdtest.NewGuarded[byte](tc, rowCount)
		for i := range src {
			src[i] = byte(i - rowCount/2)
		}
		c.AssertOutput(tc, planMatMul(tc, kernels, c).multiply(tc, src), c.ComputeReference(src))
	})
}

func TestEpilogueSelectsTheFastestRule(t *testing.T) {
	for _, c := range []struct {
		name                string
		rounding            pal.Rounding
		minOutput           int32
		depth, expectedRule int
	}{
		{name: "ReLU", minOutput: 0, depth: 64, expectedRule: requant.ScaleMantissa},
		{name: "deep ReLU", minOutput: 0, depth: 256, expectedRule: requant.ScaleSplitUp},
		{name: "no activation", minOutput: -128, depth: 64, expectedRule: requant.ScaleSplitAway},
		{name: "single rounding, ReLU", rounding: pal.RoundOnce, minOutput: 0, depth: 64, expectedRule: requant.ScaleMantissa},
		{name: "single rounding, no activation", rounding: pal.RoundOnce, minOutput: -128, depth: 64, expectedRule: requant.ScaleSplitUp},
	} {
		if c.rounding == pal.RoundOnce && simd.IsARM64 {
			continue // an ARM64 build selects requant.ScaleOnce, even for the emulated x86 microkernels
		}
		o := &gemm.Operands{
			Input: schema.Int8, Weights: schema.Int8, Output: schema.Int8, ChannelCount: 1, Depth: c.depth, IsUnbiased: true,
			Requantization: &pal.Requantization{Multipliers: []pal.Scaler{pal.NewScaler(c.rounding, 0.003)}, Min: c.minOutput, Max: 127},
		}
		epilogue := gemm.NewEmulatedAVX512Kernels().NewEpilogue(o, gemm.Format{}, false)
		if epilogue.Rule() != c.expectedRule {
			t.Errorf("%s: the rule is %d, expected %d", c.name, epilogue.Rule(), c.expectedRule)
		}
	}
}

func TestMatrixRequantizer(t *testing.T) {
	simdtest.Run(t, 150, func(tc simdtest.Case) {
		if tc.ISA == simd.Portable() {
			tc.Skip("a Requantizer needs vectors")
		}
		const accumulatorBits = 20
		rowCount, channelCount := tc.IntBetween(1, 5), tc.IntBetween(1, 200)
		outputType := simdtest.Choose(tc, schema.Int8, schema.Int16)
		a := &gemm.Arithmetic{Output: outputType, Requantization: gemmtest.GenerateRequantization(tc, outputType, channelCount, accumulatorBits)}
		rowStride := intmath.RoundUp(channelCount, tc.ISA.VectorBytes/4)
		accumulators := simdtest.RandomInts[int32](tc, rowCount*rowStride, -1<<accumulatorBits, 1<<accumulatorBits)
		bias := simdtest.RandomInts[int32](tc, channelCount, -1<<accumulatorBits, 1<<accumulatorBits)
		dst := simdtest.NewGuarded[byte](tc, rowCount*channelCount*outputType.Size())
		gemm.Select(tc.ISA).NewMatrixRequantizer(a, bias, rowCount, rowStride).Run(dst, schema.BytesOf(accumulators))
		actual, expected := make([]int32, rowCount*channelCount), make([]int32, rowCount*channelCount)
		for i := range expected {
			row, channel := i/channelCount, i%channelCount
			actual[i] = simdtest.ElementAt(dst, outputType, i)
			expected[i] = a.Requantization.Apply(channel, int64(accumulators[row*rowStride+channel]+bias[channel]))
		}
		simdtest.AssertEqual(tc, actual, expected)
	})
}
