package reduce

import (
	"encoding/binary"
	"math"

	"github.com/tflrun/tflrun/internal/memory"
	"github.com/tflrun/tflrun/schema"
)

// Op is a reduction operation.
type Op int

// The reduction operations. Integer arithmetic wraps around. Max and Min ignore NaN. Mean supports only float32 and
// [Reducer.ReduceWindows].
const (
	Sum Op = iota
	SumSquares
	Product
	Mean
	Max
	Min
	opCount
)

type (
	windowKernel func(dst, src []byte, r *Reducer, outputCount, channelCount, rowCount, tapCount int)
	rowKernel    func(dst, src []byte, r *Reducer, outputCount, length int)
)

// reduceKernels holds the microkernels of one operation on one type.
type reduceKernels struct {
	windows windowKernel
	rows    rowKernel
}

// Strides is the memory layout of a reduction, in bytes.
type Strides struct {
	// Dst is the stride between outputs, and Src the stride between their first inputs.
	Dst, Src int
	// Row is the stride between the rows of a window, and Tap the stride between the taps of a row.
	Row, Tap int
}

// broadcastValue is one accumulator value, repeated to fill the widest vector.
type broadcastValue = [memory.CacheLine]byte

// Reducer is a prepared reduction. Pooling, MEAN, normalization and softmax all use it.
type Reducer struct {
	strides Strides
	// initial is the value that accumulators start from. For Max and Min it is one clamping bound, and limit is the other.
	// Mean clamps to [meanMin, limit].
	initial, meanMin, limit broadcastValue
	op                      Op
	inputBytes, accBytes    int
	accType                 schema.Type
	reduceKernels
}

// NewReducer prepares a reduction of inputType into accumulators of accType. accType is inputType or, for a sum of
// integers, a wider signed type.
func (k *Kernels) NewReducer(op Op, inputType, accType schema.Type, strides Strides) *Reducer {
	r := &Reducer{
		strides: strides, op: op, inputBytes: inputType.Size(), accBytes: accType.Size(), accType: accType,
		reduceKernels: selectPortable(inputType, accType),
	}
	assembly := k.reduce[op][inputType]
	if accType == schema.Int64 {
		assembly = k.reduce64[op][inputType]
	}
	if assembly.windows != nil && (op >= Max || accType.Size() >= 4) {
		r.reduceKernels = assembly
	}
	if op == Sum && accType == schema.Int16 && k.sum16[inputType] != nil {
		r.windows = k.sum16[inputType]
	}
	switch op {
	case Product:
		r.SetInitialValue(1)
	case Mean, Max, Min:
		r.SetBounds(math.Inf(-1), math.Inf(1))
	}
	return r
}

// SetInitialValue sets the value from which ReduceWindows starts each sum or product.
func (r *Reducer) SetInitialValue(value float64) { r.initial = r.broadcast(value) }

// SetBounds makes ReduceWindows clamp each mean, maximum or minimum to [minValue, maxValue].
func (r *Reducer) SetBounds(minValue, maxValue float64) {
	lower, upper := r.broadcast(minValue), r.broadcast(maxValue)
	switch r.op {
	case Mean:
		r.meanMin, r.limit = lower, upper
	case Min:
		r.initial, r.limit = upper, lower
	default:
		r.initial, r.limit = lower, upper
	}
}

// broadcast converts value to the accumulator type, with saturation, and repeats it.
func (r *Reducer) broadcast(value float64) (vector broadcastValue) {
	bits := uint64(math.Float32bits(float32(value)))
	if typeMin, typeMax, isInteger := r.accType.Range(); isInteger {
		switch {
		case value <= float64(typeMin):
			bits = uint64(typeMin)
		case value >= float64(typeMax):
			bits = uint64(typeMax)
		default:
			bits = uint64(int64(value))
		}
	}
	binary.LittleEndian.PutUint64(vector[:], bits)
	for i := r.accBytes; i < len(vector); i++ {
		vector[i] = vector[i-r.accBytes]
	}
	return vector
}

// ReduceWindows computes outputCount outputs of channelCount contiguous channels. Each channel reduces a window of rowCount
// by tapCount inputs, in row-major order. All counts must be positive.
func (r *Reducer) ReduceWindows(dst, src []byte, outputCount, channelCount, rowCount, tapCount int) {
	s := &r.strides
	memory.AssertLength(dst, (outputCount-1)*s.Dst+channelCount*r.accBytes)
	memory.AssertLength(src, (outputCount-1)*s.Src+(rowCount-1)*s.Row+(tapCount-1)*s.Tap+channelCount*r.inputBytes)
	if s.Src == channelCount*r.inputBytes && s.Dst == channelCount*r.accBytes {
		channelCount *= outputCount // contiguous outputs merge into one
		outputCount = 1
	}
	r.windows(dst, src, r, outputCount, channelCount, rowCount, tapCount)
}

// ReduceRows writes outputCount contiguous accumulators to dst. Each reduces a row of length contiguous inputs, in an
// unspecified order. length must be positive.
func (r *Reducer) ReduceRows(dst, src []byte, outputCount, length int) {
	memory.AssertLength(dst, outputCount*r.accBytes)
	memory.AssertLength(src, (outputCount-1)*r.strides.Src+length*r.inputBytes)
	r.rows(dst, src, r, outputCount, length)
}
