package inputs

import (
	"fmt"
	"math"

	"github.com/tflrun/tflrun/internal/memlimit"
	"github.com/tflrun/tflrun/internal/option"
	"github.com/tflrun/tflrun/pal/simd"
	"github.com/tflrun/tflrun/pal/simd/elementwise"
	"github.com/tflrun/tflrun/schema"
)

// Integers selects the interpretation of a file's integers where their type does not determine it.
type Integers string

// The interpretations of integers. The zero value acts as IntegersStored where that is unambiguous, and is otherwise an error.
const (
	// IntegersStored takes each integer as the tensor's raw, already quantized value.
	IntegersStored Integers = "stored"
	// IntegersReal takes each integer as a real value, which is quantized for a quantized input.
	IntegersReal Integers = "real"
	// IntegersShift maps 0..255 to -128..127 for an int8 input, and the reverse for a uint8 input.
	IntegersShift Integers = "shift"
	// IntegersBits reinterprets the bits of a byte, so that 255 is -1.
	IntegersBits Integers = "bits"
)

// tensorValue is one tensor's data in one sample.
type tensorValue struct {
	elementType schema.Type
	shape       schema.Shape
	data        []byte
	// quantization is nil if data holds real values.
	quantization *schema.Quantization
	// image is nil unless data holds the pixels of an image.
	image *imageOrigin
}

// newTensorValue allocates zeroed data, whose address and capacity are multiples of 8 bytes.
// It fails if that would exceed the process memory limit.
func newTensorValue(elementType schema.Type, shape schema.Shape) (*tensorValue, error) {
	v := &tensorValue{elementType: elementType, shape: shape}
	byteCount := elementType.Bytes(shape.Elements())
	err := memlimit.Allocate(int64(byteCount), func() { v.data = schema.BytesOf(make([]uint64, (byteCount+7)/8))[:byteCount] })
	return v, err
}

// converter turns a file's values into real values, or into the tensor's raw integers.
type converter func(*tensorValue) (*tensorValue, error)

func (convert converter) applyLazily(v *tensorValue) *lazyValue {
	return &lazyValue{compute: func() (*tensorValue, error) { return convert(v) }}
}

var oppositeByteTypes = map[schema.Type]schema.Type{schema.Int8: schema.Uint8, schema.Uint8: schema.Int8}

func isByte(t schema.Type) bool { return t == schema.Int8 || t == schema.Uint8 }

func isInteger(t schema.Type) bool {
	_, _, ok := t.Range()
	return ok
}

func isFloat(t schema.Type) bool {
	return t == schema.Float16 || t == schema.BFloat16 || t == schema.Float32 || t == schema.Float64
}

func isComplex(t schema.Type) bool { return t == schema.Complex64 || t == schema.Complex128 }

// acceptsRealValues reports whether the tensor is float or quantized.
func (t *tensorSpec) acceptsRealValues() bool { return isFloat(t.elementType) || t.quantization != nil }

// newConverter returns the conversion of fileType values for the tensor, or an error if it is invalid or ambiguous.
func (t *tensorSpec) newConverter(fileType schema.Type, integers Integers) (converter, error) {
	switch {
	case integers == "" && t.expectsNormalizedAudio(fileType):
		return t.newAmplitudeConverter(fileType)
	case isFloat(fileType) && t.acceptsRealValues(),
		isComplex(fileType) && isComplex(t.elementType),
		isInteger(fileType) && (isFloat(t.elementType) || t.acceptsRealValues() && integers == IntegersReal):
		// Fill converts real values, since the result depends on the interpreter's model.
		return func(v *tensorValue) (*tensorValue, error) { return v, nil }, nil
	case fileType == t.elementType:
		return func(v *tensorValue) (*tensorValue, error) {
			v.quantization = t.quantization
			return v, nil
		}, nil
	case !isInteger(fileType) || !isInteger(t.elementType) && t.elementType != schema.Bool:
		return nil, fmt.Errorf("%v values do not fit %v", fileType, t)
	case integers == "" && isByte(fileType) && isByte(t.elementType):
		return nil, fmt.Errorf("%v values for %v are ambiguous: %s", fileType, t, t.formatByteHint())
	case integers != IntegersStored && t.quantization != nil && fileType.Bits() < t.elementType.Bits():
		return nil, fmt.Errorf("%v values for quantized %v are ambiguous: %s takes them as already quantized, and %s quantizes them",
			fileType, t, option.Integers.WithValue(IntegersStored), option.Integers.WithValue(IntegersReal))
	}
	return func(v *tensorValue) (*tensorValue, error) { return t.convertIntegers(v, integers) }, nil
}

// formatByteHint describes the two conversions between int8 and uint8.
func (t *tensorSpec) formatByteHint() string {
	shift, bits := option.Integers.WithValue(IntegersShift), option.Integers.WithValue(IntegersBits)
	if t.elementType == schema.Int8 {
		return fmt.Sprintf("%s maps 0..255 to -128..127, as for pixels, and %s keeps the bytes, so 255 is -1", shift, bits)
	}
	return fmt.Sprintf("%s maps -128..127 to 0..255, as for pixels, and %s keeps the bytes, so -1 is 255", shift, bits)
}

// convertIntegers converts integers to the tensor's type, and fails for one that is out of range.
func (t *tensorSpec) convertIntegers(v *tensorValue, integers Integers) (*tensorValue, error) {
	minValue, maxValue, _ := t.elementType.Range()
	var offset int64
	switch {
	case t.elementType == schema.Bool:
		maxValue = 1
	case isByte(t.elementType) && integers == IntegersShift:
		minValue, maxValue, _ = oppositeByteTypes[t.elementType].Range()
		offset = 128 // Modulo 256, this also subtracts 128.
	case isByte(t.elementType) && integers == IntegersBits:
		minValue, maxValue = math.MinInt8, math.MaxUint8
	}
	widened, err := newTensorValue(schema.Int64, v.shape)
	if err != nil {
		return nil, err
	}
	castElements(widened.data, schema.Int64, v.data, v.elementType)
	elements := schema.View[int64](widened.data)
	for i, element := range elements {
		didOverflow := element < 0 && v.elementType == schema.Uint64
		if didOverflow || element < minValue || element > maxValue {
			return nil, t.newOutOfRangeError(v.elementType, i, element, integers)
		}
		elements[i] += offset
	}
	converted, err := newTensorValue(t.elementType, v.shape)
	if err != nil {
		return nil, err
	}
	converted.quantization = t.quantization
	castElements(converted.data, t.elementType, widened.data, schema.Int64)
	return converted, nil
}

func (t *tensorSpec) newOutOfRangeError(fileType schema.Type, index int, element int64, integers Integers) error {
	var fileValue any = element
	if fileType == schema.Uint64 {
		fileValue = uint64(element)
	}
	hint := ""
	if t.quantization != nil {
		hint = fmt.Sprintf("; %s quantizes the values", option.Integers.WithValue(IntegersReal))
	}
	if isByte(t.elementType) && integers == "" && element >= math.MinInt8 && element <= math.MaxUint8 {
		hint += "; " + t.formatByteHint()
	}
	return fmt.Errorf("%v value %d at index %d does not fit %v%s", fileType, fileValue, index, t, hint)
}

// castElements casts each element of input to outputType. A complex element counts as two floats, and a float input
// requires a float output.
func castElements(output []byte, outputType schema.Type, input []byte, inputType schema.Type) {
	switch inputType {
	case schema.Complex64:
		inputType = schema.Float32
	case schema.Complex128:
		inputType = schema.Float64
	}
	outputBytes := len(input) / inputType.Size() * outputType.Size()
	elementwise.Select(simd.Best()).NewCast(inputType, outputType).Apply(output[:outputBytes], input)
}
