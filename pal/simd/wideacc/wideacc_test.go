package wideacc

import (
	"testing"

	"github.com/tflrun/tflrun/internal/simdtest"
	"github.com/tflrun/tflrun/pal"
	"github.com/tflrun/tflrun/schema"
)

func TestDigitsReconstructTheValue(t *testing.T) {
	simdtest.Run(t, 100, func(tc simdtest.Case) {
		src, bitCount := simdtest.RandomInts[int16](tc, tc.IntN(150), -32768, 32767), tc.IntBetween(1, 16)
		digit, actual := simdtest.NewGuarded[int16](tc, len(src)), make([]int16, len(src))
		for firstBit := 0; firstBit < 16; firstBit += bitCount {
			Select(tc.ISA).ExtractDigit(digit, src, firstBit, bitCount)
			for i, d := range digit {
				actual[i] += d << firstBit
				if int(d) >= 1<<bitCount || (d < 0) != (src[i] < 0 && firstBit+bitCount >= 16) {
					tc.Fatalf("%d bits from bit %d of %d are %d", bitCount, firstBit, src[i], d)
				}
			}
		}
		simdtest.AssertEqual(tc, actual, src)
	})
}

func TestCombiner(t *testing.T) {
	simdtest.Run(t, 600, func(tc simdtest.Case) {
		rounding := simdtest.Choose(tc, pal.RoundWide, pal.RoundTwiceUp, pal.RoundFloat64)
		rowCount := tc.IntBetween(1, 3)
		layout := PartialSums{ChannelCount: tc.IntBetween(1, 50), PartCount: tc.IntBetween(1, 3), Radix: simdtest.Choose(tc, 1.0, 64)}
		layout.PartStride = layout.ChannelCount
		layout.RowStride = layout.PartCount * layout.ChannelCount
		magnitudeBits := tc.IntBetween(2, 31)
		minOutput, maxOutput, _ := schema.Int16.Range()
		r := &pal.Requantization{ZeroPoint: int32(tc.IntBetween(-9, 9)), Min: int32(simdtest.Choose(tc, minOutput, -20)), Max: int32(maxOutput)}
		for range layout.ChannelCount {
			r.Multipliers = append(r.Multipliers, simdtest.RandomScaler(tc, rounding, simdtest.Choose(tc, tc.IntBetween(-34, 34), tc.IntBetween(-8, 12)-magnitudeBits)))
		}
		c := Select(tc.ISA).NewCombiner(layout, r)
		partialSums := simdtest.RandomInts[int32](tc, rowCount*layout.RowStride, -1<<magnitudeBits, 1<<magnitudeBits-1)
		bias := simdtest.NewGuarded[float64](tc, c.PaddedChannelCount())
		for i := range bias {
			bias[i] = float64(tc.Int64N(8<<magnitudeBits) - 4<<magnitudeBits)
		}
		dst := simdtest.NewGuarded[int16](tc, rowCount*layout.ChannelCount)
		c.CombineRows(dst, partialSums, bias, rowCount)
		actual, expected := make([]int32, rowCount*layout.ChannelCount), make([]int32, rowCount*layout.ChannelCount)
		for i := range expected {
			channel, accumulator := i%layout.ChannelCount, int64(0)
			for part := range layout.PartCount {
				accumulator = accumulator*int64(layout.Radix) + int64(partialSums[i/layout.ChannelCount*layout.RowStride+part*layout.PartStride+channel])
			}
			actual[i] = int32(dst[i])
			expected[i] = r.Apply(channel, accumulator+int64(bias[channel]))
		}
		simdtest.AssertEqual(tc, actual, expected)
	})
}
