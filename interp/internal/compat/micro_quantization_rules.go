package compat

import (
	"fmt"
	"math"

	"github.com/tflrun/tflrun/schema"
)

const (
	unequalQuantizationReason = "requires the input and the output to have the same scale and zero point"
	biasScaleReasonFormat     = "requires the bias scale %.6g, not %.6g"
)

func checkQuantized(n node) string {
	if hasType(n.input(0), "int8 int16") && !isQuantized(n.input(0)) {
		return fmt.Sprintf("has no kernel for unquantized %v", n.input(0).Type)
	}
	return ""
}

// checkZeroPoint is for the kernels that initialize an accumulator to 0 instead of the zero point.
func checkZeroPoint(n node) string {
	if hasZeroPoint(n.input(0)) {
		return fmt.Sprintf("computes incorrect results for the input zero point %d", getZeroPoint(n.input(0)))
	}
	return ""
}

func checkSameQuantization(n node) string {
	if n.input(0).Type == schema.Int8 && !haveSameQuantization(n.input(0), n.output()) {
		return unequalQuantizationReason
	}
	return ""
}

func checkPerTensor(position int) rule {
	return func(n node) string {
		if !hasUniformQuantization(n.input(position)) {
			return fmt.Sprintf("ignores the per-channel or blockwise scales of input %d", position)
		}
		return ""
	}
}

func checkSpaceToBatch(n node) string {
	paddings := n.input(2)
	hasPadding := paddings.Data == nil || containsValue(paddings, func(_ int, padding float64) bool { return padding != 0 })
	if n.profile.SpaceToBatchIgnoresZeroPoint && hasPadding && hasZeroPoint(n.output()) {
		return fmt.Sprintf("pads with 0 instead of the zero point %d", getZeroPoint(n.output()))
	}
	return ""
}

func checkSVDF(n node) string {
	const maxScaleError = 1e-5
	if !n.hasInput(3) {
		return "crashes without a bias"
	}
	if n.input(0).Type != schema.Int8 {
		return ""
	}
	biasScale := float64(getScale(n.input(3)))
	expectedScale := float64(getScale(n.input(4))) * float64(getScale(n.input(2)))
	if math.Abs(biasScale-expectedScale) >= maxScaleError {
		return fmt.Sprintf(biasScaleReasonFormat, expectedScale, biasScale)
	}
	return ""
}

var quantizeOutputTypes = map[schema.Type]string{
	schema.Float32: "int8 int16",
	schema.Int32:   "int8 int16",
	schema.Int16:   "int8 int16 int32",
	schema.Int8:    "int8 uint8 int16 int32",
	schema.Uint8:   "int8",
}

func checkQuantize(n node) string {
	inputType := n.input(0).Type
	switch {
	case !hasType(n.output(), quantizeOutputTypes[inputType]):
		return fmt.Sprintf("cannot quantize %v to %v", inputType, n.output().Type)
	case isPerChannel(n.output()):
		return "rejects an output with per-channel scales"
	}
	return checkPerTensor(0)(n)
}

func checkInt16ZeroPoints(n node) string {
	for _, t := range []*schema.Tensor{n.input(0), n.input(1), n.output()} {
		if t.Type == schema.Int16 && hasZeroPoint(t) {
			return fmt.Sprintf("requires the int16 tensor %q to have the zero point 0", t.Name)
		}
	}
	return ""
}

func checkAbs(n node) string {
	if n.input(0).Type == schema.Int8 {
		return checkQuantized(n)
	}
	return ""
}

func checkPool(n node) string {
	const maxScaleError = 1e-6
	input := n.input(0)
	scaleError := math.Abs(float64(getScale(input) - getScale(n.output())))
	if input.Type != schema.Float32 && (scaleError > maxScaleError || getZeroPoint(input) != getZeroPoint(n.output())) {
		return unequalQuantizationReason
	}
	return ""
}

func checkComparison(n node) string {
	if n.input(0).Type == schema.Int16 && n.profile.RejectsInt16Equality {
		return "has no kernel for type int16"
	}
	if n.input(0).Type == schema.Int8 && (!isQuantized(n.input(0)) || hasLargeComparisonScale(n)) {
		return "aborts on an int8 comparison unless both inputs have a scale below 1"
	}
	return ""
}

func checkLogistic(n node) string {
	if n.output().Type == schema.Int8 && getZeroPoint(n.output()) != math.MinInt8 {
		return fmt.Sprintf("requires the output zero point -128, not %d", getZeroPoint(n.output()))
	}
	return ""
}

func checkSoftmax(n node) string {
	output := n.output()
	expectedScale := 1.0 / 256
	expectedZeroPoint := int64(math.MinInt8)
	relativeTolerance := 1e-3
	switch {
	case output.Type == schema.Float32:
		return ""
	case output.Type == schema.Int8:
		relativeTolerance = 0
	case n.input(0).Type == schema.Int8:
		expectedScale = 1.0 / 65536
		expectedZeroPoint = math.MinInt16
	case hasZeroPoint(n.input(0)):
		return checkInt16ZeroPoints(n)
	default:
		expectedScale = 1.0 / 32768
		expectedZeroPoint = 0
	}
	if math.Abs(float64(getScale(output))/expectedScale-1) > relativeTolerance || getZeroPoint(output) != expectedZeroPoint {
		return fmt.Sprintf("requires the output scale %g and zero point %d", expectedScale, expectedZeroPoint)
	}
	return ""
}

// checkBiasScale is for a FULLY_CONNECTED, whose bias scale is checked only if the weights have one scale.
func checkBiasScale(n node) string {
	// The tolerance is in output quantization steps.
	const tolerance = 0.02
	if n.input(0).Type == schema.Float32 || isPerChannel(n.input(1)) || !n.hasInput(2) {
		return ""
	}
	biasScale := float64(getScale(n.input(2)))
	expectedScale := float64(getScale(n.input(0))) * float64(getScale(n.input(1)))
	if math.Abs(biasScale-expectedScale) > tolerance*float64(getScale(n.output())) {
		return fmt.Sprintf(biasScaleReasonFormat, expectedScale, biasScale)
	}
	return ""
}
