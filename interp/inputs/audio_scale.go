package inputs

import (
	"fmt"
	"math"

	"github.com/tflrun/tflrun/internal/option"
	"github.com/tflrun/tflrun/interp/inputs/internal/audiofile"
	"github.com/tflrun/tflrun/schema"
)

// pcm16FullScale is the int16 amplitude that corresponds to 1.
const pcm16FullScale = 1 << 15

// expectsNormalizedAudio reports that the metadata declares the tensor a waveform, whose real values are in -1..1, and
// that fileType values are not already quantized for it.
func (t *tensorSpec) expectsNormalizedAudio(fileType schema.Type) bool {
	if t.readMetadata == nil || !t.acceptsRealValues() {
		return false
	}
	metadata, _ := t.readMetadata()
	isWiderPCM := fileType == schema.Int16 && isByte(t.elementType)
	return metadata.Audio != nil && (isFloat(fileType) || isWiderPCM || isInteger(fileType) && isFloat(t.elementType))
}

// newAmplitudeConverter scales int16 PCM, and rejects other values that are evidently not normalized.
func (t *tensorSpec) newAmplitudeConverter(fileType schema.Type) (converter, error) {
	hint := fmt.Sprintf("%v takes audio from -1 to 1; use a WAV file, an int16 .npy file or scaled floats, or set %s to keep the values",
		t, option.Integers.WithValue(IntegersReal))
	if fileType != schema.Int16 && !isFloat(fileType) {
		return nil, fmt.Errorf("the full scale of %v values is unknown: %s", fileType, hint)
	}
	return func(v *tensorValue) (*tensorValue, error) {
		normalized, err := newTensorValue(schema.Float32, v.shape)
		if err != nil {
			return nil, err
		}
		castElements(normalized.data, schema.Float32, v.data, fileType)
		amplitudes := schema.View[float32](normalized.data)
		for i, amplitude := range amplitudes {
			if fileType == schema.Int16 {
				amplitudes[i] /= pcm16FullScale
			} else if !(math.Abs(float64(amplitude)) <= audiofile.MaxAmplitude) {
				return nil, fmt.Errorf("%v value %g at index %d is out of range: %s", fileType, amplitude, i, hint)
			}
		}
		return normalized, nil
	}, nil
}
