package inputs

import (
	"encoding/binary"
	"fmt"
	"math/rand/v2"

	"github.com/tflrun/tflrun/interp"
	"github.com/tflrun/tflrun/pal"
	"github.com/tflrun/tflrun/schema"
)

// Random returns random samples in the shapes that the model was compiled for. A seed gives the same values on every
// machine. Floats lie in [-1, 1), and quantized and 8-bit inputs cover their full range. Other integers are likely to be
// indices or masks, and are 0 or 1. Strings are a few English words. An input with feedback gets no values.
func Random(model *interp.Model, sampleCount int, seed uint64) (*Set, error) {
	if sampleCount < 1 {
		return nil, fmt.Errorf("the sample count must be at least 1, not %d", sampleCount)
	}
	s, err := newSet(model, true)
	if err != nil {
		return nil, err
	}
	s.sampleCount = sampleCount
	s.isStacked = sampleCount > 1
	for index, spec := range s.specs {
		if spec.hasFeedback {
			s.streams = append(s.streams, nil)
			continue
		}
		s.memory.SampleBytes += spec.estimateSampleBytes(spec.elementType, spec.shape)
		s.streams = append(s.streams, &randomStream{spec: spec, generator: rand.NewPCG(seed, uint64(index))})
	}
	return s, nil
}

type randomStream struct {
	spec      *tensorSpec
	generator *rand.PCG
}

func (*randomStream) close() {}

func (r *randomStream) readNext() (*lazyValue, string, error) {
	const fileName = "random input"
	elementType := r.spec.elementType
	v, err := newTensorValue(elementType, r.spec.shape)
	if err != nil {
		return nil, fileName, err
	}
	if elementType == schema.String {
		value, err := generateStrings(r.generator, v.shape)
		return value, fileName, err
	}
	v.quantization = r.spec.quantization
	generateFloat := func() float32 { return float32(int64(r.generator.Uint64())>>40) / (1 << 23) }
	switch {
	case elementType == schema.Float32 || elementType == schema.Complex64:
		fillElements(v, generateFloat)
	case elementType == schema.Float64 || elementType == schema.Complex128:
		fillElements(v, func() float64 { return float64(generateFloat()) })
	case elementType == schema.Float16:
		fillElements(v, func() uint16 { return pal.ToFloat16(generateFloat()) })
	case elementType == schema.BFloat16:
		fillElements(v, func() uint16 { return pal.ToBFloat16(generateFloat()) })
	case isByte(elementType) || v.quantization != nil:
		// The capacity of v.data is a multiple of 8 bytes.
		for offset := 0; offset < len(v.data); offset += 8 {
			binary.LittleEndian.PutUint64(v.data[offset:offset+8], r.generator.Uint64())
		}
	default:
		elementBytes := elementType.Size()
		for offset := 0; offset < len(v.data); offset += elementBytes {
			v.data[offset] = byte(r.generator.Uint64() >> 63)
		}
	}
	return &lazyValue{value: v}, fileName, nil
}

func fillElements[T schema.Element](v *tensorValue, generate func() T) {
	elements := schema.View[T](v.data)
	for i := range elements {
		elements[i] = generate()
	}
}
