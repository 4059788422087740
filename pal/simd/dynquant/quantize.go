package dynquant

import (
	"math"

	"github.com/tflrun/tflrun/internal/intmath"
	"github.com/tflrun/tflrun/pal"
	"github.com/tflrun/tflrun/schema"
)

// The float32 quantization parameters of a row, in their order in memory.
const (
	paramScale = iota
	// paramZeroPoint is the stored value that represents 0.
	paramZeroPoint
	paramInverseScale
	// paramMin is the smallest stored value.
	paramMin
	// RowParamCount is the number of parameters of a row.
	RowParamCount
)

// UnitRowParams are the parameters of a row that is not quantized. They must not be modified.
var UnitRowParams = [RowParamCount]float32{paramScale: 1}

// The storage formats of a quantized value q with the zero point z.
const (
	formatInt8    = iota // q
	formatUint8          // q+128
	formatInt16          // q-z
	formatFloat32        // q-z
	formatCount
)

// quantizeMicrokernel quantizes segmentCount contiguous segments of width values, each with its own rowParams.
type quantizeMicrokernel func(dst []byte, src, rowParams []float32, segmentCount, width, dstStride, paramsStride int)

// RowQuantizer quantizes float32 rows, each with parameters chosen from its range.
type RowQuantizer struct {
	kernels              *Kernels
	rule                 pal.InputRule
	format, elementBytes int
	quantize             quantizeMicrokernel
}

// NewRowQuantizer returns a quantizer that stores a value q with the zero point z as Int8 q, as Uint8 q+128, or as Int16 or
// Float32 q-z.
func (k *Kernels) NewRowQuantizer(rule pal.InputRule, storedType schema.Type) *RowQuantizer {
	formats := map[schema.Type]int{schema.Int8: formatInt8, schema.Uint8: formatUint8, schema.Int16: formatInt16, schema.Float32: formatFloat32}
	format := formats[storedType]
	q := &RowQuantizer{kernels: k, rule: rule, format: format, elementBytes: storedType.Size(), quantize: k.quantizeTiesAway[format]}
	switch rule {
	case pal.InputAsymmetricEven:
		q.quantize = k.quantizeTiesEven[format]
	case pal.InputZeroPointFirst:
		q.quantize = k.quantizeZeroPointFirst[format]
	case pal.InputZeroPointFused:
		q.quantize = k.quantizeZeroPointFused[format]
	}
	return q
}

// ComputeParams writes to rowParams the quantization parameters of each row of depth values in src.
func (q *RowQuantizer) ComputeParams(rowParams, src []float32, depth int) {
	rowCount := len(src) / depth
	rowParams = rowParams[:rowCount*RowParamCount]
	q.kernels.findRanges(rowParams, src, rowCount, depth)
	for ; len(rowParams) >= RowParamCount; rowParams = rowParams[RowParamCount:] {
		params := q.rule.ChooseParams(rowParams[0], rowParams[1])
		var storedZeroPoint int32
		switch q.format {
		case formatInt8:
			storedZeroPoint = params.ZeroPoint
		case formatUint8:
			storedZeroPoint = params.ZeroPoint + 128
		}
		*(*[RowParamCount]float32)(rowParams) = [...]float32{
			paramScale: params.Scale, paramZeroPoint: float32(storedZeroPoint), paramInverseScale: params.InverseScale,
			paramMin: float32(math.MinInt8 + storedZeroPoint - params.ZeroPoint),
		}
	}
}

// FillZeroPoint sets all of dst to the stored zero point of a row with an 8-bit format.
func (q *RowQuantizer) FillZeroPoint(dst []byte, params []float32) {
	q.kernels.strided.FillRows(dst, 0, 1, len(dst), intmath.Replicate(int32(params[paramZeroPoint]), 1))
}

// QuantizeSegments divides src into segmentCount equal segments, and stores them dstStride bytes apart. rowParams holds the
// parameters of each segment, or one set for all.
func (q *RowQuantizer) QuantizeSegments(dst []byte, src, rowParams []float32, segmentCount, dstStride int) {
	width := len(src) / segmentCount
	paramsStride := computeRowStride(rowParams, RowParamCount, segmentCount)
	q.quantize(dst[:(segmentCount-1)*dstStride+width*q.elementBytes], src, rowParams, segmentCount, width, dstStride, paramsStride)
}

// QuantizeRows calls ComputeParams, and stores the quantized rows contiguously.
func (q *RowQuantizer) QuantizeRows(dst []byte, rowParams, src []float32, depth int) {
	rowCount := len(src) / depth
	q.ComputeParams(rowParams, src, depth)
	q.QuantizeSegments(dst, src, rowParams[:rowCount*RowParamCount], rowCount, depth*q.elementBytes)
}

func findRangesPortable(rowParams, src []float32, rowCount, depth int) {
	for row := range rowCount {
		var minValue, maxValue float32
		for _, x := range src[row*depth:][:depth] {
			if x < minValue {
				minValue = x
			}
			if x > maxValue {
				maxValue = x
			}
		}
		rowParams[row*RowParamCount], rowParams[row*RowParamCount+1] = minValue, maxValue
	}
}

func newPortableQuantizer(format int, rule pal.InputRule) quantizeMicrokernel {
	return func(dst []byte, src, rowParams []float32, segmentCount, width, dstStride, paramsStride int) {
		for segment := range segmentCount {
			output, params := dst[segment*dstStride:], rowParams[segment*paramsStride/4:]
			zeroPoint, minStored := int32(params[paramZeroPoint]), int32(params[paramMin])
			inverseScale := params[paramInverseScale]
			for i, x := range src[segment*width:][:width] {
				var q int32
				switch rule {
				case pal.InputAsymmetric:
					q = pal.RoundAway(float32(x * inverseScale))
				case pal.InputAsymmetricEven:
					q = pal.RoundEven(float32(x * inverseScale))
				default:
					int8ZeroPoint := zeroPoint - minStored + math.MinInt8
					q = rule.Quantize(x, pal.RowQuantization{InverseScale: inverseScale, ZeroPoint: int8ZeroPoint}) - int8ZeroPoint
				}
				q = min(max(q, minStored-zeroPoint), minStored+math.MaxUint8-zeroPoint) + zeroPoint
				switch format {
				case formatInt16:
					schema.View[int16](output)[i] = int16(q)
				case formatFloat32:
					schema.View[float32](output)[i] = float32(q)
				default:
					output[i] = byte(q)
				}
			}
		}
	}
}
