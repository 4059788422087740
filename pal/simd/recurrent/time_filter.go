package recurrent

import (
	"math"
	"unsafe"

	"github.com/tflrun/tflrun/internal/intmath"
	"github.com/tflrun/tflrun/internal/memory"
	"github.com/tflrun/tflrun/pal"
	"github.com/tflrun/tflrun/pal/simd/requant"
	"github.com/tflrun/tflrun/schema"
)

// TimeFilterParams describes the second stage of an SVDF: the output of unit i is Bias[i] plus the dot product of row i of
// the state and row i of Weights.
type TimeFilterParams struct {
	UnitCount, TapCount int
	// IsFloat selects float32 for all operands. Otherwise the state and weights are int16, and the int32 accumulators, which
	// wrap around, are requantized to int8 with Scaler and ZeroPoint.
	IsFloat   bool
	Scaler    pal.Scaler
	ZeroPoint int32
	// Bias may be nil.
	Weights, Bias []byte
}

type timeFilterKernel func(dst, state *byte, f *TimeFilter)

// TimeFilter is a prepared TimeFilterParams. It has its own copy of the weights.
type TimeFilter struct {
	kernel                           timeFilterKernel
	unitCount, rowBytes, outputBytes int
	multiplier                       requant.VectorMultiplier
	zeroPoint                        int32
	// For the portable microkernels, packed holds the biases and then the weights. For the assembly it holds, for each
	// vector of units, their biases and then rowsPerBlock vectors for each chunk of a row.
	packed []byte
}

const (
	// The assembly reads rows in chunks of chunkBytes. Each 128-bit block of a vector accumulates rowsPerBlock rows.
	chunkBytes   = 16
	rowsPerBlock = 4
)

// PackedBytes returns an upper bound on the size of the packed weights and biases.
func (params *TimeFilterParams) PackedBytes() int64 {
	return 4*int64(len(params.Weights)) + 8*int64(params.UnitCount)
}

// NewTimeFilter prepares a filter.
func (k *Kernels) NewTimeFilter(params TimeFilterParams) *TimeFilter {
	f := &TimeFilter{
		kernel: k.timeFilterFloat32, unitCount: params.UnitCount, zeroPoint: params.ZeroPoint,
		rowBytes: 4 * params.TapCount, outputBytes: 4 * params.UnitCount,
	}
	portable := timeFilterFloat32Portable
	if !params.IsFloat {
		f.kernel = k.timeFilterInt16
		f.rowBytes = 2 * params.TapCount
		f.outputBytes = params.UnitCount
		f.multiplier = k.requant.NewVectorMultiplier(params.Scaler)
		portable = timeFilterInt16Portable
	}
	if params.Bias == nil {
		params.Bias = make([]byte, 4*params.UnitCount)
	}
	laneCount := k.VectorBytes / 4
	if laneCount > 0 && params.UnitCount >= laneCount && f.rowBytes >= chunkBytes {
		f.pack(&params, laneCount)
		return f
	}
	f.kernel = portable
	f.packed = memory.Aligned(4*params.UnitCount + len(params.Weights))
	copy(f.packed[copy(f.packed, params.Bias):], params.Weights)
	return f
}

// pack packs the weights for the assembly. The last vector of units overlaps the previous one, as does the last chunk of a
// row, whose weights are zero in the overlap.
func (f *TimeFilter) pack(params *TimeFilterParams, laneCount int) {
	f.packed = memory.Aligned(intmath.RoundUp(f.unitCount, laneCount) * (4 + intmath.RoundUp(f.rowBytes, chunkBytes)))
	dst := f.packed
	for unit := 0; unit < f.unitCount; unit += laneCount {
		firstUnit := min(unit, f.unitCount-laneCount)
		dst = dst[copy(dst, params.Bias[4*firstUnit:][:4*laneCount]):]
		for start := 0; start < f.rowBytes; start += chunkBytes {
			newBytes := min(chunkBytes, f.rowBytes-start)
			for lane := range laneCount {
				end := (lane%rowsPerBlock*laneCount/rowsPerBlock + lane/rowsPerBlock + 1) * chunkBytes
				copy(dst[end-newBytes:end], params.Weights[(firstUnit+lane)*f.rowBytes+start:])
			}
			dst = dst[laneCount*chunkBytes:]
		}
	}
}

// Apply computes every unit's output from the state.
func (f *TimeFilter) Apply(dst, state []byte) {
	f.kernel(getCheckedPointer(dst, f.outputBytes), getCheckedPointer(state, f.unitCount*f.rowBytes), f)
}

func computeDotProduct[T int16 | float32, Acc int32 | float32](f *TimeFilter, state *byte, unit int) Acc {
	acc := schema.View[Acc](f.packed)[unit]
	row := schema.View[T](unsafe.Slice(state, f.unitCount*f.rowBytes)[unit*f.rowBytes:])
	for i, weight := range schema.View[T](f.packed[4*f.unitCount+unit*f.rowBytes:][:f.rowBytes]) {
		acc += Acc(weight) * Acc(row[i])
	}
	return acc
}

func timeFilterInt16Portable(dst, state *byte, f *TimeFilter) {
	outputs := unsafe.Slice(dst, f.unitCount)
	bounds := pal.Bounds{ZeroPoint: f.zeroPoint, Min: math.MinInt8, Max: math.MaxInt8}
	for unit := range outputs {
		outputs[unit] = byte(bounds.Apply(f.multiplier.Apply(int64(computeDotProduct[int16, int32](f, state, unit)))))
	}
}

func timeFilterFloat32Portable(dst, state *byte, f *TimeFilter) {
	outputs := schema.View[float32](unsafe.Slice(dst, f.outputBytes))
	for unit := range outputs {
		outputs[unit] = computeDotProduct[float32, float32](f, state, unit)
	}
}
