package inputs

import (
	"fmt"
	"math"
	"slices"

	"github.com/tflrun/tflrun/internal/option"
	"github.com/tflrun/tflrun/schema"
)

// chooseNormalization decides how pixel values map to the tensor's values, and fails if nothing determines that.
func (b *binder) chooseNormalization(converter *imageConverter) error {
	spec := converter.spec
	optionNames := fmt.Sprintf("%v and %v", option.Mean, option.Std)
	if b.options.Mean != nil || b.options.Std != nil {
		if !spec.acceptsRealValues() {
			return fmt.Errorf("%s produce real values, which do not fit %v", optionNames, spec)
		}
		return converter.setNormalization(b.options.Mean, b.options.Std, optionNames)
	}
	// TFLite's task library also passes pixels to a uint8 input unchanged.
	if spec.elementType == schema.Uint8 && (spec.quantization == nil || spec.hasPixelRange()) {
		return nil
	}
	metadata, err := spec.readMetadata()
	switch {
	case err != nil:
		return fmt.Errorf("%w; set %s instead", err, optionNames)
	case spec.acceptsRealValues() && (metadata.Mean != nil || metadata.Std != nil):
		return converter.setNormalization(metadata.Mean, metadata.Std, "the mean and std in the model's metadata")
	case spec.elementType == schema.Int8 && spec.hasPixelRange():
		minValue, maxValue := computeRealRange(spec.elementType, spec.quantization)
		b.addNote("pixels 0..255 are mapped to the full range of %v, %.3g to %.3g; %s override that", spec, minValue, maxValue, optionNames)
		return nil
	case !spec.acceptsRealValues():
		return fmt.Errorf("an image does not fit %v, which is neither uint8, float nor quantized", spec)
	}
	return fmt.Errorf("the model does not specify how to normalize images for %v; set %s, "+
		"such as 127.5 and 127.5 for -1..1, 0 and 255 for 0..1, or 0 and 1 for 0..255", spec, optionNames)
}

// hasPixelRange reports whether an 8-bit tensor's real range is, within one quantization step, one that is commonly
// used for black to white.
func (t *tensorSpec) hasPixelRange() bool {
	if t.quantization == nil || len(t.quantization.Scales) != 1 {
		return false
	}
	minValue, maxValue := computeRealRange(t.elementType, t.quantization)
	tolerance := 1.01 * float64(t.quantization.Scales[0])
	return slices.ContainsFunc([][2]float64{{0, 1}, {-1, 1}, {0, 255}, {-128, 127}}, func(common [2]float64) bool {
		return math.Abs(minValue-common[0]) <= tolerance && math.Abs(maxValue-common[1]) <= tolerance
	})
}

// setNormalization builds the lookup tables for mean and std, which default to 0 and 1. origin names them in errors.
func (c *imageConverter) setNormalization(mean, std []float32, origin string) error {
	if len(mean) == 0 {
		mean = []float32{0}
	}
	if len(std) == 0 {
		std = []float32{1}
	}
	for _, values := range [][]float32{mean, std} {
		if len(values) != 1 && len(values) != c.channelCount {
			return fmt.Errorf("%s have %d values, but %v has %d channel(s)", origin, len(values), c.spec, c.channelCount)
		}
		if slices.ContainsFunc(values, func(x float32) bool { return math.IsNaN(float64(x)) || math.IsInf(float64(x), 0) }) {
			return fmt.Errorf("%s must be finite, not %v", origin, values)
		}
	}
	if slices.Contains(std, 0) {
		return fmt.Errorf("%s would divide by zero", origin)
	}
	c.normalizationTables = make([][256]float32, c.channelCount)
	for channel := range c.normalizationTables {
		for pixelValue := range 256 {
			c.normalizationTables[channel][pixelValue] = (float32(pixelValue) - mean[channel%len(mean)]) / std[channel%len(std)]
		}
	}
	return nil
}
