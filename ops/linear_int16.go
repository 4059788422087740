package ops

import (
	"math"
	"slices"

	"github.com/tflrun/tflrun/internal/intmath"
	"github.com/tflrun/tflrun/pal/simd/dynquant"
	"github.com/tflrun/tflrun/pal/simd/elementwise"
	"github.com/tflrun/tflrun/pal/simd/strided"
	"github.com/tflrun/tflrun/pal/simd/wideacc"
	"github.com/tflrun/tflrun/schema"
)

const maxInt16Magnitude = 1 << 15

// prepareInt64Accumulators returns the results of Prepare for an int16 input with 64-bit accumulators. The microkernels
// accumulate in 32 bits. Unless that provably suffices, they compute partial sums, over ranges of the input channels or over
// digits of the inputs, which a second pass combines.
func (l *linear) prepareInt64Accumulators() (Eval, error) {
	channelCount := l.outputChannelCount()
	if err := l.n.Compiler.Reserve(32 * int64(channelCount)); err != nil {
		return nil, err
	}
	bias := make([]float64, channelCount)
	var maxBiasMagnitude float64
	if l.bias.isDynamic() {
		maxBiasMagnitude = math.Inf(1)
	} else if l.bias.data != nil {
		elementwise.Select(l.n.ISA).NewCast(l.biasTensor.Type, schema.Float64).Apply(schema.BytesOf(bias), l.bias.data)
		maxBiasMagnitude = max(slices.Max(bias), -slices.Min(bias))
	}
	weightNorm := l.boundWeightNorm(1, (math.MaxInt32-maxBiasMagnitude)/maxInt16Magnitude)
	if weightNorm*maxInt16Magnitude+maxBiasMagnitude <= math.MaxInt32 {
		int32Bias := make([]int32, channelCount)
		for i, value := range bias {
			int32Bias[i] = int32(value)
		}
		l.bias = operand{data: schema.BytesOf(int32Bias)}
		return l.prepareDirect()
	}

	layout := wideacc.PartialSums{ChannelCount: channelCount, PartCount: 1, RowStride: channelCount, Radix: 1}
	if weightNorm*maxInt16Magnitude > math.MaxInt32 && !l.splitChannels(&layout, weightNorm) {
		if err := l.splitDigits(&layout, weightNorm); err != nil {
			return nil, err
		}
	}
	partialSums := reserveScratchBuffer(l.n, multiplySizes(4*layout.PartCount, l.n.Outputs[0].Elements()))
	combine, err := l.newCombineEval(layout, partialSums)
	if err != nil {
		return nil, err
	}
	l.arithmetic.Output = schema.Int32
	l.arithmetic.Requantization = nil
	l.bias = operand{}
	multiply, err := l.newBatchEval(l.input.buffer, partialSums)
	return sequenceEvals(multiply, combine), err
}

// newCombineEval returns the Eval that computes the output from the partial sums and the bias.
func (l *linear) newCombineEval(layout wideacc.PartialSums, partialSums bufferFunc) (Eval, error) {
	combiner := wideacc.Select(l.n.ISA).NewCombiner(layout, l.arithmetic.Requantization)
	convertBias := func(dst, src []byte) {}
	if l.biasTensor != nil {
		cast := elementwise.Select(l.n.ISA).NewCast(l.biasTensor.Type, schema.Float64)
		convertBias = func(dst, src []byte) { cast.Apply(dst[:8*layout.ChannelCount], src) }
	}
	bias, err := l.convertOperand(l.bias, 8*combiner.PaddedChannelCount(), convertBias)
	rowCount := l.n.Outputs[0].Elements() / layout.ChannelCount
	return Parallel(rowCount, float64(layout.ChannelCount*layout.PartCount), func(f *Frame, _, begin, end int) {
		combiner.CombineRows(Out[int16](f, 0)[begin*layout.ChannelCount:], schema.View[int32](partialSums(f))[begin*layout.RowStride:],
			schema.View[float64](bias.getBytes(f)), end-begin)
	}), err
}

// boundWeightNorm returns an upper bound on the L1 norm of the weights of any partial sum, if the input channels are split
// into partCount parts. It reads the weights only if their type does not already give a bound of at most sufficientBound.
func (l *linear) boundWeightNorm(partCount int, sufficientBound float64) float64 {
	minWeight, maxWeight, _ := l.weightsTensor.Type.Range()
	zeroPoint := int64(l.arithmetic.WeightZeroPoint)
	canReadWeights := l.arithmetic.Weights == schema.Int8 && !l.weights.isDynamic()
	var bound float64
	for i := range l.subconvolutions {
		sub := &l.subconvolutions[i]
		depth := sub.params.Depth()
		typeBound := float64(max(zeroPoint-minWeight, maxWeight-zeroPoint)) * float64(depth/partCount)
		if typeBound <= sufficientBound || typeBound > math.MaxInt32 || !canReadWeights || sub.params.IsDepthwise {
			bound = max(bound, typeBound)
			continue
		}
		segmentSize := depth
		if partCount > 1 {
			segmentSize = sub.params.InputChannelCount / partCount
		}
		for weights := range l.gatherMatrices(sub) {
			norm := findMaxPartNorm(dynquant.Select(l.n.ISA).ComputeL1Norms(weights, segmentSize), depth/segmentSize, partCount)
			bound = max(bound, float64(norm)+math.Abs(float64(zeroPoint))*float64(depth/partCount))
		}
	}
	return bound
}

// findMaxPartNorm returns the largest L1 norm of a part of an output channel. Segment i of a channel belongs to part
// i%partCount.
func findMaxPartNorm(segmentNorms []int32, segmentsPerChannel, partCount int) int32 {
	var maxNorm int32
	for channel := range slices.Chunk(segmentNorms, segmentsPerChannel) {
		for part := range partCount {
			var norm int32
			for segment := part; segment < segmentsPerChannel; segment += partCount {
				norm += channel[segment]
			}
			maxNorm = max(maxNorm, norm)
		}
	}
	return maxNorm
}

// splitChannels turns the convolution into a grouped one, with all output channels in each group, if some group count keeps
// the partial sums within 32 bits. It reports whether it did, and then updates layout.
func (l *linear) splitChannels(layout *wideacc.PartialSums, weightNorm float64) bool {
	const maxWeightNorm, minPartSize, maxAttemptCount = math.MaxInt32 / maxInt16Magnitude, 16, 3
	sub := &l.subconvolutions[0]
	params := &sub.params
	if params.IsDepthwise || params.GroupCount > 1 || sub.weights.needsGather() || len(l.batch) > 1 {
		return false
	}
	inputChannelCount, outputChannelCount := params.InputChannelCount, params.OutputChannelCount
	partCount := int(min(weightNorm/maxWeightNorm, float64(inputChannelCount))) + 1
	for attemptCount := 0; inputChannelCount/partCount >= minPartSize && attemptCount < maxAttemptCount; partCount++ {
		if inputChannelCount%partCount != 0 {
			continue
		}
		attemptCount++
		if l.boundWeightNorm(partCount, maxWeightNorm) > maxWeightNorm {
			continue
		}
		partSize := inputChannelCount / partCount
		tapCount := outputChannelCount * params.Y.KernelSize * params.X.KernelSize
		sub.weights = newWeightSlice(
			strided.Axis{Count: partCount, DstStride: tapCount * partSize, SrcStride: partSize},
			strided.Axis{Count: tapCount, DstStride: partSize, SrcStride: inputChannelCount},
			strided.Axis{Count: partSize, DstStride: 1, SrcStride: 1},
		)
		params.GroupCount = partCount
		params.OutputChannelCount = partCount * outputChannelCount
		layout.PartCount = partCount
		layout.PartStride = outputChannelCount
		layout.RowStride = params.OutputChannelCount
		return true
	}
	return false
}

// splitDigits replaces the input by a batch of its digits in some power-of-two radix, the most significant first, and
// updates layout.
func (l *linear) splitDigits(layout *wideacc.PartialSums, weightNorm float64) error {
	digitBits := 8
	for digitBits > 0 && float64(int(1)<<digitBits-1)*weightNorm > math.MaxInt32 {
		digitBits--
	}
	if digitBits == 0 {
		return schema.Unsupportedf("the magnitudes of a channel of weights %q may add up to more than 2^31", l.weightsTensor.Name)
	}
	digitCount := intmath.DivideRoundUp(16, digitBits)
	inputCount, outputCount := l.inputTensor.Elements(), l.n.Outputs[0].Elements()
	if err := l.n.Compiler.Reserve(batchEntryBytes * int64(digitCount) * int64(len(l.batch))); err != nil {
		return err
	}
	layout.PartCount = digitCount
	layout.PartStride = outputCount
	layout.Radix = float64(int(1) << digitBits)
	var batch []batchEntry
	for _, entry := range l.batch {
		for digit := range digitCount {
			batch = append(batch, batchEntry{
				inputOffset: entry.inputOffset + digit*inputCount, matrixIndex: entry.matrixIndex, outputOffset: entry.outputOffset + digit*outputCount,
			})
		}
	}
	l.batch = batch
	input, digits := l.input.buffer, reserveScratchBuffer(l.n, multiplySizes(2*digitCount, inputCount))
	l.input = operand{buffer: digits}
	kernels := wideacc.Select(l.n.ISA)
	l.prologue = append(l.prologue, Parallel(inputCount, float64(digitCount)/8, func(f *Frame, _, begin, end int) {
		dst, src := schema.View[int16](digits(f)), schema.View[int16](input(f))[begin:end]
		for digit := range digitCount {
			kernels.ExtractDigit(dst[digit*inputCount+begin:], src, (digitCount-1-digit)*digitBits, digitBits)
		}
	}))
	return nil
}
