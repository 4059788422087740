package preprocess

import (
	"math"
	"testing"

	"github.com/tflrun/tflrun/internal/simdtest"
	"github.com/tflrun/tflrun/schema"
)

func newRandomRow(tc simdtest.Case, width int) (row Row) {
	for channel := range row {
		row[channel] = simdtest.RandomInts[uint8](tc, width, 0, 255)
	}
	return row
}

func TestColorKernelsMatchPortable(t *testing.T) {
	simdtest.Run(t, 60, func(tc simdtest.Case) {
		k, width := Select(tc.ISA), tc.IntBetween(1, 150)
		input, actual, expected := newRandomRow(tc, width), newRandomRow(tc, width), newRandomRow(tc, width)
		assertRowsEqual := func() {
			for channel := range actual {
				simdtest.AssertEqual(tc, actual[channel], expected[channel])
			}
		}
		k.ConvertFullRange(actual, input)
		convertFullRangePortable(expected[0], expected[1], expected[2], input[0], input[1], input[2])
		assertRowsEqual()
		k.ConvertLimitedRange(actual, input)
		convertLimitedRangePortable(expected[0], expected[1], expected[2], input[0], input[1], input[2])
		assertRowsEqual()
		k.ComputeLuma(actual[0], input)
		computeLumaPortable(expected[0], input[0], input[1], input[2])
		assertRowsEqual()
		pixels := simdtest.RandomInts[uint8](tc, 4*width, 0, 255)
		k.SplitRGBA(actual, pixels)
		splitRGBAPortable(expected[0], expected[1], expected[2], pixels)
		assertRowsEqual()
	})
}

func TestUpsampleChroma(t *testing.T) {
	simdtest.Run(t, 60, func(tc simdtest.Case) {
		width := tc.IntBetween(1, 150)
		rows, rounding := newRandomRow(tc, width), &ChromaRounding{int16(tc.IntBetween(0, 8)), int16(tc.IntBetween(0, 8))}
		actual, expected := simdtest.NewGuarded[uint8](tc, 2*width), make([]byte, 2*width)
		Select(tc.ISA).UpsampleChroma(actual, rows[0], rows[1], rounding)
		for x := range expected {
			nearX, farX := x/2, max(0, min(x/2-1+2*(x%2), width-1))
			sum := 9*int(rows[0][nearX]) + 3*int(rows[0][farX]) + 3*int(rows[1][nearX]) + int(rows[1][farX])
			expected[x] = byte((sum + int(rounding[1-x%2])) / 16)
		}
		simdtest.AssertEqual(tc, actual, expected)
	})
}

// computeExactPixel evaluates the definition of the inverse DCT in ITU-T T.81.
func computeExactPixel(block *Block, quantization *[64]int32, x, y int) float64 {
	evaluateBasis := func(position, frequency int) float64 {
		if frequency == 0 {
			return math.Sqrt(0.5)
		}
		return math.Cos(float64((2*position+1)*frequency) * math.Pi / 16)
	}
	pixel := 128.0
	for i, coefficient := range block {
		pixel += float64(int32(coefficient)*quantization[i]) * evaluateBasis(x, i%8) * evaluateBasis(y, i/8) / 4
	}
	return max(0, min(pixel, 255))
}

func TestInverseDCT(t *testing.T) {
	simdtest.Run(t, 30, func(tc simdtest.Case) {
		// The larger coefficients come only from damaged files, and overflow.
		limit := simdtest.Choose[int64](tc, 3, 20, math.MaxInt16)
		blocks := make([]Block, tc.IntBetween(1, 3))
		for i := range blocks {
			blocks[i] = Block(simdtest.RandomInts[int16](tc, 64, -limit, limit))
		}
		quantization := (*[64]int32)(simdtest.RandomInts[int32](tc, 64, 1, 10))
		rowStride := 8*len(blocks) + tc.IntN(3)
		actual := simdtest.NewGuarded[uint8](tc, 7*rowStride+8*len(blocks))
		expected := make([]byte, len(actual))
		Select(tc.ISA).InverseDCT(actual, rowStride, blocks, quantization)
		inverseDCTPortable(expected, rowStride, blocks, quantization)
		simdtest.AssertEqual(tc, actual, expected)
		for i := 0; i < 64 && limit < math.MaxInt16; i++ {
			exact := computeExactPixel(&blocks[0], quantization, i%8, i/8)
			if pixel := actual[i/8*rowStride+i%8]; math.Abs(float64(pixel)-exact) > 1 {
				tc.Fatalf("pixel %d is %d, expected %g", i, pixel, exact)
			}
		}
	})
}

func TestRowFilter(t *testing.T) {
	simdtest.Run(t, 100, func(tc simdtest.Case) {
		input := simdtest.RandomInts[uint8](tc, tc.IntBetween(1, 60), 0, 255)
		windows, maxTapCount := make([]Window, tc.IntBetween(1, 13)), tc.IntBetween(1, len(input))
		expected := make([]byte, len(windows))
		for x := range windows {
			tapCount := tc.IntBetween(1, maxTapCount)
			windows[x] = Window{tc.IntN(len(input) - tapCount + 1), simdtest.RandomInts[int32](tc, tapCount, 0, int64(3<<WeightBits/2/tapCount))}
			sum := 1 << (WeightBits - 1)
			for i, weight := range windows[x].Weights {
				sum += int(weight) * int(input[windows[x].Start+i])
			}
			expected[x] = byte(min(255, sum>>WeightBits))
		}
		filter := Select(tc.ISA).NewRowFilter(windows, len(input))
		actual := filter.NewOutput()
		filter.Apply(actual, input)
		simdtest.AssertEqual(tc, actual, expected)
	})
}

func TestAccumulateAndRoundRows(t *testing.T) {
	simdtest.Run(t, 60, func(tc simdtest.Case) {
		k, width := Select(tc.ISA), tc.IntBetween(1, 150)
		rows, weights := newRandomRow(tc, width), simdtest.RandomInts[int32](tc, 3, 0, 1<<WeightBits/2)
		accumulators, actual, expected := simdtest.NewGuarded[int32](tc, width), simdtest.NewGuarded[uint8](tc, width), make([]byte, width)
		for i, row := range rows {
			k.AccumulateRow(accumulators, row, weights[i])
		}
		k.RoundRow(actual, accumulators)
		for x := range expected {
			sum := weights[0]*int32(rows[0][x]) + weights[1]*int32(rows[1][x]) + weights[2]*int32(rows[2][x])
			expected[x] = byte(min(255, math.Round(float64(sum)/(1<<WeightBits))))
		}
		simdtest.AssertEqual(tc, actual, expected)
	})
}

func TestComputeDot(t *testing.T) {
	simdtest.Run(t, 30, func(tc simdtest.Case) {
		length := RoundUpDotLength(tc.IntBetween(1, 200))
		a, b := simdtest.RandomFloats(tc, length, 1), simdtest.RandomFloats(tc, length, 1)
		var actualSums, expectedSums PartialSums
		actual := Select(tc.ISA).ComputeDot(&actualSums, a, b)
		sumProductsPortable((*[partialSumCount]float32)(&expectedSums), a, b)
		simdtest.AssertEqual(tc, schema.BytesOf(actualSums[:]), schema.BytesOf(expectedSums[:]))
		var expected float64
		for i := range a {
			expected += float64(a[i]) * float64(b[i])
		}
		if math.Abs(float64(actual)-expected) > 1e-5 {
			tc.Errorf("dot product is %g, expected %g", actual, expected)
		}
	})
}
