package gemm

import (
	"bytes"
	"math"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/tflrun/tflrun/internal/intmath"
	"github.com/tflrun/tflrun/pal"
	"github.com/tflrun/tflrun/pal/simd/dynquant"
	"github.com/tflrun/tflrun/schema"
)

// Arithmetic holds the types and the quantization parameters of a matrix multiplication or convolution. Integer
// accumulators have 32 bits and wrap around.
type Arithmetic struct {
	// Input and Weights are each Int8, Uint8 or Int16, or both Float32.
	Input, Weights                  schema.Type
	InputZeroPoint, WeightZeroPoint int32
	// Output is Int8, Uint8 or Int16, computed with Requantization; Int32 for the raw accumulators; or Float32, limited
	// to Clamp.
	Output         schema.Type
	Requantization *pal.Requantization
	Clamp          pal.Interval
}

// Constants holds weights and a bias that are known when the multiplication is planned. Bias may be nil.
type Constants struct {
	Weights, Bias []byte
	// schedule caches the analysis of Weights, since a layer is planned several times.
	schedule      *schedule
	scheduleMutex sync.Mutex
	// These cache the results of the methods of Operands with the same names.
	hasDenseMixedSigns, hasMinWeight atomic.Pointer[bool]
	// nonzeroCount caches the result of Operands.CountNonzeroWeights.
	nonzeroCount atomic.Pointer[int]
}

// Operands describes the operands of a matrix multiplication or convolution. No plan retains it.
type Operands struct {
	Arithmetic
	// Each of ChannelCount outputs of a row accumulates Depth products.
	ChannelCount, Depth int
	// The weights have the shape [ChannelCount, Depth], or [Depth, ChannelCount] if IsChannelsLast is set.
	IsChannelsLast bool
	// Constants is nil if the weights or the bias change between invocations. Known values allow faster microkernels.
	Constants *Constants
	// IsUnbiased says that there is no bias, which allows some of those microkernels too.
	IsUnbiased bool
	// PostOps requires Kernels.SupportsPostOps, and excludes a GEMV.
	PostOps PostOps
}

// HasDenseMixedSigns reports whether no weight is zero, and each output channel has weights of both signs. The weights must be
// float32 constants of the shape [ChannelCount, Depth].
func (o *Operands) HasDenseMixedSigns() bool {
	if cached := o.Constants.hasDenseMixedSigns.Load(); cached != nil {
		return *cached
	}
	result := true
	for channel := range slices.Chunk(schema.View[uint32](o.Constants.Weights), o.Depth) {
		// The sign bit of zeros is set by a magnitude of 0, and that of signChanges by a sign that differs from the first.
		var zeros, signChanges uint32
		for _, bits := range channel {
			zeros |= bits&math.MaxInt32 - 1
			signChanges |= bits ^ channel[0]
		}
		if int32(signChanges&^zeros) >= 0 {
			result = false
			break
		}
	}
	o.Constants.hasDenseMixedSigns.Store(&result)
	return result
}

// hasMinWeight reports whether any weight is the minimum of its type. The weights must be 8-bit constants.
func (o *Operands) hasMinWeight() bool {
	cached := o.Constants.hasMinWeight.Load()
	if cached == nil {
		cached = new(bytes.IndexByte(o.Constants.Weights, byte(intmath.UnsignedOffset(o.Weights))) >= 0)
		o.Constants.hasMinWeight.Store(cached)
	}
	return *cached
}

// CountNonzeroWeights returns how many weights are not zero. They must be float32 constants.
func (o *Operands) CountNonzeroWeights() int {
	if cached := o.Constants.nonzeroCount.Load(); cached != nil {
		return *cached
	}
	count := 0
	for _, bits := range schema.View[uint32](o.Constants.Weights)[:o.ChannelCount*o.Depth] {
		count += intmath.FromBool(bits&math.MaxInt32 != 0)
	}
	o.Constants.nonzeroCount.Store(&count)
	return count
}

// computeValueRange returns the range of the values of valueType, minus zeroPoint.
func computeValueRange(valueType schema.Type, zeroPoint int32) (minValue, maxValue int64) {
	minValue, maxValue, _ = valueType.Range()
	return minValue - int64(zeroPoint), maxValue - int64(zeroPoint)
}

// MaxWeightMagnitude returns the largest magnitude that the type of the weights allows, after subtracting their zero point.
func (a *Arithmetic) MaxWeightMagnitude() int64 {
	minWeight, maxWeight := computeValueRange(a.Weights, a.WeightZeroPoint)
	return max(-minWeight, maxWeight)
}

// NewWeightSummer returns a function that sums the positive and the negative weights of an output channel separately,
// after subtracting their zero point. The weights must be 8-bit constants.
func (k *Kernels) NewWeightSummer(o *Operands) func(channel int) (positive, negative int64) {
	signMask := intmath.UnsignedOffset(o.Weights)
	sums := make([]dynquant.WeightSum, 1)
	var gathered []byte
	return func(channel int) (positive, negative int64) {
		weights := o.Constants.Weights[channel*o.Depth:][:o.Depth]
		if o.IsChannelsLast {
			gathered = gathered[:0]
			for i := range o.Depth {
				gathered = append(gathered, o.Constants.Weights[i*o.ChannelCount+channel])
			}
			weights = gathered
		}
		for chunk := range slices.Chunk(weights, dynquant.MaxSumLength) {
			k.dynquant.SumWeights(sums, chunk, len(chunk), signMask, o.WeightZeroPoint+signMask)
			positive += int64(sums[0].Positive)
			negative += int64(sums[0].Total - sums[0].Positive)
		}
		return positive, negative
	}
}

// WidenWeights converts rowCount equal rows of integer weights in src to int16, and subtracts their zero point. The rows
// of dst are dstStride bytes apart.
func (k *Kernels) WidenWeights(dst, src []byte, dstStride, rowCount int, a *Arithmetic) {
	convertRows := k.strided.CopyRows
	if a.Weights.Size() == 1 {
		convertRows = k.strided.WidenRows
	}
	signMask := intmath.UnsignedOffset(a.Weights)
	rowBytes := len(src) / rowCount
	convertRows(dst, src, dstStride, rowBytes, rowCount, rowBytes, intmath.Replicate(signMask, 2))
	if a.WeightZeroPoint+signMask != 0 {
		k.strided.AddToInt16s(schema.View[int16](dst), intmath.Replicate(-a.WeightZeroPoint-signMask, 2))
	}
}
