package inputs

import (
	"fmt"

	"github.com/tflrun/tflrun/interp"
	"github.com/tflrun/tflrun/schema"
)

// MemoryUsage bounds the live memory that reading a Set takes. Open computes it from file headers, without decoding.
// The total is ResidentBytes, plus SampleBytes for each live Sample, plus DecodeBytes for each concurrent Fill.
type MemoryUsage struct {
	// ResidentBytes is held once for the set: pipes, arrays in Fortran order, and the line buffers of tables.
	ResidentBytes int64
	// SampleBytes is the most that one Sample holds, including the buffers of its type conversion.
	SampleBytes int64
	// DecodeBytes is the most that decoding and resizing one image takes during Fill. It is 0 without images.
	DecodeBytes int64
	// ImageBytes is the size of the largest result of Sample.DecodeImage.
	ImageBytes int64
}

// MemoryUsage returns the bounds on the memory that reading the set takes.
func (s *Set) MemoryUsage() MemoryUsage { return s.memory }

// addInput accounts for the sources of one input, of which one is open at a time.
func (m *MemoryUsage) addInput(sources []source) {
	var residentBytes, sampleBytes int64
	for _, s := range sources {
		residentBytes = max(residentBytes, s.memory.ResidentBytes)
		sampleBytes = max(sampleBytes, s.memory.SampleBytes)
		m.DecodeBytes = max(m.DecodeBytes, s.memory.DecodeBytes)
		m.ImageBytes = max(m.ImageBytes, s.memory.ImageBytes)
	}
	m.ResidentBytes += residentBytes
	m.SampleBytes += sampleBytes
}

// estimateSampleBytes bounds the memory of one sample of the given shape: the file's values, and their converted copy.
func (t *tensorSpec) estimateSampleBytes(fileType schema.Type, shape schema.Shape) int64 {
	elementBytes := int64(fileType.Size())
	switch {
	case fileType == t.elementType:
	case isInteger(fileType):
		elementBytes += int64(schema.Int64.Size() + t.elementType.Size()) // The range check widens integers to int64.
	default:
		elementBytes += int64(schema.Float32.Size())
	}
	return elementBytes * int64(shape.Elements())
}

// limitError reports an input that exceeds Options.MaxBytes. It wraps the same errors as a model that exceeds its limits.
type limitError string

// newLimitError reports that subject takes byteCount bytes.
func newLimitError(subject string, byteCount, maxBytes int64) error {
	return limitError(fmt.Sprintf("%s takes %d bytes, which exceeds the memory limit of %d bytes", subject, byteCount, maxBytes))
}

func (e limitError) Error() string { return string(e) }
func (limitError) Unwrap() []error { return []error{interp.ErrLimit, interp.ErrUnsupported} }
