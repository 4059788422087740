package softmax

import (
	"github.com/tflrun/tflrun/internal/intmath"
	"github.com/tflrun/tflrun/pal"
	"github.com/tflrun/tflrun/pal/simd"
	"github.com/tflrun/tflrun/schema"
)

const (
	// RowTileSize is the maximum number of rows that a microkernel computes at once.
	RowTileSize = 16
	// MaxChannelCount is the maximum length of a row. It keeps the shifts of the microkernels below 32.
	MaxChannelCount = 64
)

// ChannelMajor is the fixed-point SOFTMAX or LOG_SOFTMAX of transposed 8-bit logits: the values of one channel are
// contiguous. Each vector lane computes one row, so no horizontal reduction is needed.
type ChannelMajor struct {
	kernel kernel
	// channelStride is in elements.
	channelCount, channelStride int
	outputType                  schema.Type
	outputBytes                 int
	// logits is nil for SOFTMAX.
	exponentials, logits *pal.SoftmaxTable
}

// NewSoftmax prepares a SOFTMAX of channelCount channels that are channelStride elements apart. outputType is inputType
// or int16.
func (k *Kernels) NewSoftmax(inputType, outputType schema.Type, channelCount, channelStride int, exponentials *pal.SoftmaxTable) *ChannelMajor {
	s := &ChannelMajor{
		kernel: k.softmax[inputType], channelCount: channelCount, channelStride: channelStride,
		outputType: outputType, outputBytes: outputType.Size(), exponentials: exponentials,
	}
	if outputType == schema.Int16 {
		s.kernel = k.softmaxToInt16[inputType]
	}
	return s
}

// NewLogSoftmax is NewSoftmax for LOG_SOFTMAX, whose input and output both have the type typ.
func (k *Kernels) NewLogSoftmax(typ schema.Type, channelCount, channelStride int, exponentials, logits *pal.SoftmaxTable) *ChannelMajor {
	s := k.NewSoftmax(typ, typ, channelCount, channelStride, exponentials)
	s.kernel = k.logSoftmax[typ]
	s.logits = logits
	return s
}

// Apply computes the first rowCount rows. It may read and write rowCount rounded up to a multiple of RowTileSize. dst may be
// src if the two have the same type.
func (s *ChannelMajor) Apply(dst, src []byte, rowCount int) {
	_ = [MaxChannelCount]struct{}{}[s.channelCount-1] // bounds check
	elementCount := (s.channelCount-1)*s.channelStride + intmath.RoundUp(rowCount, RowTileSize)
	s.kernel(dst[:elementCount*s.outputBytes:len(dst)], src[:elementCount:len(src)], rowCount, s)
}

func softmaxPortable[In int8 | uint8, Out simd.QuantizedInteger](dst, src []byte, rowCount int, s *ChannelMajor) {
	in, out := schema.View[In](src), schema.View[Out](dst)
	table := s.exponentials
	bounds := pal.QuantizationParams{Type: s.outputType}.Bounds()
	bounds.ZeroPoint = bounds.Min
	if s.logits != nil {
		table = s.logits
		bounds.ZeroPoint = bounds.Max
	}
	end := s.channelCount * s.channelStride
	for row := range rowCount {
		maxLogit := in[row]
		for i := row; i < end; i += s.channelStride {
			maxLogit = max(maxLogit, in[i])
		}
		var sum int64
		for i := row; i < end; i += s.channelStride {
			sum += int64(pal.RescaleExponential(s.exponentials[byte(maxLogit-in[i])]))
		}
		multiplier := s.computeMultiplier(sum)
		for i := row; i < end; i += s.channelStride {
			out[i] = Out(bounds.Apply(multiplier.Apply(table[byte(maxLogit-in[i])])))
		}
	}
}

// computeMultiplier returns the multiplier from the table entries of a row to its outputs, given the sum of its exponentials.
func (s *ChannelMajor) computeMultiplier(sum int64) pal.RowMultiplier {
	if s.logits != nil {
		return pal.ComputeLogSoftmaxMultiplier(sum)
	}
	normalizedSum, exponent := pal.NormalizeSoftmaxSum(sum, s.outputType.Bits())
	return pal.NewRowMultiplier(pal.QuantizedMultiplier{Mantissa: pal.ReciprocalOfNormalized(normalizedSum), Exponent: exponent}, 0)
}
