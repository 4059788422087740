package softmax

import (
	"math"
	"slices"
	"testing"

	"github.com/tflrun/tflrun/internal/intmath"
	"github.com/tflrun/tflrun/internal/simdtest"
	"github.com/tflrun/tflrun/pal"
	"github.com/tflrun/tflrun/pal/simd"
	"github.com/tflrun/tflrun/schema"
)

// computeReference returns the unrounded outputs of one row, computed in float64.
func computeReference(logits []float64, outputType schema.Type, isLog bool) []float64 {
	typeMin, typeMax, _ := outputType.Range()
	var sum float64
	for _, x := range logits {
		sum += math.Exp(x)
	}
	outputs := make([]float64, len(logits))
	for i, x := range logits {
		if isLog {
			outputs[i] = max(16*(x-math.Log(sum))+float64(typeMax), float64(typeMin))
		} else {
			outputs[i] = min(math.Ldexp(math.Exp(x)/sum, outputType.Bits())+float64(typeMin), float64(typeMax))
		}
	}
	return outputs
}

// checkChannelMajor requires outputs that are within 1 LSB of float64 arithmetic, and equal to those of the portable version.
func checkChannelMajor[In int8 | uint8, Out simd.QuantizedInteger](tc simdtest.Case, inputType, outputType schema.Type) {
	channelCount := simdtest.Choose(tc, tc.IntBetween(1, 5), tc.IntBetween(1, MaxChannelCount), MaxChannelCount)
	rowCount := tc.IntBetween(1, 70)
	stride := intmath.RoundUp(rowCount, RowTileSize)
	scale := float32(math.Exp2(-12 * tc.Float64()))
	isLog := inputType == outputType && tc.IntN(2) == 0
	src := simdtest.RandomValues[In](tc, channelCount*stride)
	for channel := range channelCount {
		src[channel*stride] = src[0] // equal logits give row 0 the largest possible sum
	}
	run := func(isa *simd.ISA) []Out {
		exponentials := pal.NewFixedPointExpTable(scale, 1)
		s := Select(isa).NewSoftmax(inputType, outputType, channelCount, stride, exponentials)
		if isLog {
			s = Select(isa).NewLogSoftmax(inputType, channelCount, stride, exponentials, pal.NewFixedPointLogitTable(scale))
		}
		dst := simdtest.NewGuarded[Out](tc, len(src))
		s.Apply(schema.BytesOf(dst), schema.BytesOf(src), rowCount)
		return dst
	}
	actual, portable := run(tc.ISA), run(simd.Portable())

	// The sum of the exponentials is Q12.19, so each term may add 2^-20 to the relative error of an int16 output.
	tolerance := 1.0
	if outputType == schema.Int16 {
		tolerance += float64(channelCount) / 16
	}
	typeMin, _, _ := outputType.Range()
	logits := make([]float64, channelCount)
	for row := range rowCount {
		for channel := range logits {
			logits[channel] = float64(scale) * float64(src[channel*stride+row])
		}
		for channel, expected := range computeReference(logits, outputType, isLog) {
			i := channel*stride + row
			// TFLite outputs the minimum for a logit beyond its input radius, which is at least 15.5 below the maximum.
			isCutOff := isLog && logits[channel] < slices.Max(logits)-15.5 && int64(actual[i]) == typeMin
			if math.Abs(float64(actual[i])-expected) > tolerance && !isCutOff || actual[i] != portable[i] {
				tc.Fatalf("channel %d of row %d is %d, expected %g (portable %d)", channel, row, actual[i], expected, portable[i])
			}
		}
	}
}

func TestChannelMajor(t *testing.T) {
	simdtest.Run(t, 200, func(tc simdtest.Case) {
		checkChannelMajor[int8, int8](tc, schema.Int8, schema.Int8)
		checkChannelMajor[uint8, uint8](tc, schema.Uint8, schema.Uint8)
		checkChannelMajor[int8, int16](tc, schema.Int8, schema.Int16)
		checkChannelMajor[uint8, int16](tc, schema.Uint8, schema.Int16)
	})
}
