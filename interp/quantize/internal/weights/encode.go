// Package weights chooses the scales of weight tensors and rounds them, with or without calibration data.
package weights

import (
	"math"

	"github.com/tflrun/tflrun/internal/memlimit"
	"github.com/tflrun/tflrun/internal/parallel"
	"github.com/tflrun/tflrun/pal"
	"github.com/tflrun/tflrun/schema"
)

// Format describes how a weight tensor is stored.
type Format struct {
	// Type is Int2, Int4 or Int8, or a floating-point type, which has no scales.
	Type schema.Type
	// Axis has one scale per index. It is schema.Absent for one scale per tensor.
	Axis int
	// BlockSize, if not 0, gives a float16 scale to each run of that many elements.
	BlockSize    int
	IsAsymmetric bool
}

// IsFloat reports whether the weights are floating-point values.
func (f Format) IsFloat() bool {
	return f.Type == schema.Float32 || f.Type == schema.Float16 || f.Type == schema.BFloat16
}

// getLimits returns the range of the quantized values. The integer kernels rely on symmetric int8 weights never being -128.
func (f Format) getLimits() (minValue, maxValue float32) {
	typeMin, typeMax, _ := f.Type.Range()
	if !f.IsAsymmetric {
		typeMin = max(typeMin, -math.MaxInt8)
	}
	return float32(typeMin), float32(typeMax)
}

// Params holds one scale and one zero point for each group of weights.
type Params struct{ Scales, ZeroPoints []float32 }

// scaleGroups maps weights to scales: element i has scale i / runLength % groupCount.
type scaleGroups struct{ runLength, groupCount int }

func (f Format) getGroups(shape schema.Shape) scaleGroups {
	switch {
	case f.BlockSize > 0:
		return scaleGroups{runLength: f.BlockSize, groupCount: shape.Elements() / f.BlockSize}
	case f.Axis == schema.Absent:
		return scaleGroups{runLength: shape.Elements(), groupCount: 1}
	}
	return scaleGroups{runLength: shape[f.Axis+1:].Elements(), groupCount: shape[f.Axis]}
}

// forEachRun calls visit for each run of elements in [from, to) that share a scale.
func (g scaleGroups) forEachRun(from, to int, visit func(from, to, group int)) {
	group := from / g.runLength % g.groupCount
	end := from - from%g.runLength + g.runLength
	for from < to {
		visit(from, min(end, to), group)
		from, end = end, end+g.runLength
		group++
		if group == g.groupCount {
			group = 0
		}
	}
}

// Encode quantizes and packs values, which must not be empty.
func Encode(values []float32, shape schema.Shape, format Format, params Params, workerCount int) ([]byte, error) {
	sizeBytes := format.Type.Bytes(len(values))
	if err := memlimit.Check(int64(sizeBytes)); err != nil {
		return nil, err
	}
	data := make([]byte, sizeBytes)
	groups := format.getGroups(shape)
	minValue, maxValue := format.getLimits()
	const chunkLength = 1 << 14
	parallel.ForEachRange(workerCount, len(values), chunkLength, func(begin, end int) {
		var quantized [chunkLength]int8
		groups.forEachRun(begin, end, func(from, to, group int) {
			QuantizeValues(quantized[from-begin:], values[from:to], params.Scales[group], params.ZeroPoints[group], minValue, maxValue)
		})
		pal.Pack(data[format.Type.Bytes(begin):format.Type.Bytes(end)], quantized[:end-begin], format.Type)
	})
	return data, nil
}

// Adding magicBias to a float32 rounds it to an integer, ties to even, and leaves that integer in the low mantissa bits.
const magicBias = 0x1.8p23

// QuantizeValues quantizes src into dst in float32 arithmetic, rounding ties to even, as ai-edge-quantizer does.
// src must not contain NaN.
func QuantizeValues[T int8 | int16](dst []T, src []float32, scale, zeroPoint, minValue, maxValue float32) {
	dst = dst[:len(src)]
	for i, x := range src {
		dst[i] = T(math.Float32bits(clamp(float32(x/scale)+zeroPoint, minValue, maxValue) + magicBias))
	}
}

// clamp is faster than the builtins min and max, which also order NaN and signed zeros.
func clamp(x, minValue, maxValue float32) float32 {
	if x < minValue {
		return minValue
	}
	if x > maxValue {
		return maxValue
	}
	return x
}

// roundToLevel returns the integer in [minValue, maxValue] that is nearest to x.
func roundToLevel(x, minValue, maxValue float32) float32 {
	return float32(clamp(x, minValue, maxValue)+magicBias) - magicBias
}

// EncodeFloats converts values to dtype, which is Float32 or Float16.
func EncodeFloats(values []float32, dtype schema.Type) []byte {
	if dtype == schema.Float32 {
		return schema.BytesOf(values)
	}
	bits := make([]uint16, len(values))
	for i, x := range values {
		bits[i] = pal.ToFloat16(x)
	}
	return schema.BytesOf(bits)
}
