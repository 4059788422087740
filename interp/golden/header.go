package golden

import (
	"bufio"
	"fmt"
	"math"
	"strings"

	"github.com/tflrun/tflrun/internal/numbers"
	"github.com/tflrun/tflrun/internal/text"
	"github.com/tflrun/tflrun/schema"
	"github.com/tflrun/tflrun/schema/npy"
)

// headerWriter writes golden.h, which is valid as C99 and as C++. Names from the model appear only in string literals.
type headerWriter struct {
	writer *bufio.Writer
	// prefix starts every identifier.
	prefix string
}

// newHeaderWriter creates golden.h, and writes its preamble and the model.
func (r *recorder) newHeaderWriter() *headerWriter {
	h := &headerWriter{writer: bufio.NewWriterSize(r.destination.createFile("golden.h"), writeBufferBytes), prefix: r.Prefix}
	h.printf(`/* A golden case for the %[2]s profile, written by tflrun. Each array has a row for each step. */
#ifndef %[1]s
#define %[1]s

#include <math.h>
#include <stdint.h>

#if defined(__GNUC__)
#define %[3]s static const __attribute__((unused))
#define %[4]s __attribute__((aligned(16)))
#else
#define %[3]s static const
#define %[4]s
#endif

`, h.formatMacroName("h"), r.Profile, h.formatMacroName("data"), h.formatMacroName("aligned"))
	resetState := 0
	if r.Manifest.ResetState {
		resetState = 1
	}
	h.defineMacro("steps", r.Manifest.Steps)
	h.defineMacro("reset_state", resetState)
	h.defineMacro("model_bytes", len(r.Model))
	h.writeArray("model", numbers.NewList(schema.Uint8, r.Model))
	return h
}

// printf ignores write errors, because bufio.Writer retains the first one and close returns it.
func (h *headerWriter) printf(format string, args ...any) {
	_, _ = fmt.Fprintf(h.writer, format, args...)
}

func (h *headerWriter) close() error {
	h.printf("\n#endif\n")
	return h.writer.Flush()
}

// formatMacroName returns an uppercase name. It cannot collide with a variable, whose suffix is lowercase.
func (h *headerWriter) formatMacroName(suffix string) string {
	return strings.ToUpper(h.prefix + "_" + suffix)
}

func (h *headerWriter) defineMacro(suffix string, value any) {
	h.printf("#define %s (%v)\n", h.formatMacroName(suffix), value)
}

func (h *headerWriter) defineString(suffix, value string) {
	h.printf("#define %s %s\n", h.formatMacroName(suffix), text.QuoteCString(value))
}

func (h *headerWriter) writeTensor(tensor *recordedTensor, array *npy.Array) {
	name := tensor.baseName()
	firstStep := newNumericList(array.At(0))
	h.printf("\n/* %v%v */\n", array.Type, array.Shape[1:])
	h.defineString(name+"_name", tensor.info.Name)
	h.defineMacro(name+"_count", firstStep.Len())
	h.writePerTensorQuantization(name, tensor.info.Quantization)
	h.beginArray(name, firstStep.Type, fmt.Sprintf("[%d][%d]", array.Shape[0], max(firstStep.Len(), 1)))
	for step := range array.Shape[0] {
		h.printf("\n {")
		h.writeValues(newNumericList(array.At(step)))
		h.printf("\n },")
	}
	h.printf("\n};\n")
}

// writePerTensorQuantization writes nothing unless quantization has exactly one scale.
func (h *headerWriter) writePerTensorQuantization(name string, quantization *schema.Quantization) {
	if quantization != nil && len(quantization.Scales) == 1 {
		zeroPoints := numbers.NewList(schema.Int64, schema.BytesOf(quantization.ZeroPoints))
		h.defineMacro(name+"_scale", string(appendCFloat(nil, float64(quantization.Scales[0]), 32)))
		h.defineMacro(name+"_zero_point", string(appendCLiteral(nil, zeroPoints, 0)))
	}
}

func (h *headerWriter) writeRequantization(op operatorRequantization) {
	name := fmt.Sprint("operator_", op.index)
	var multipliers, shifts []int32
	for _, multiplier := range op.Multipliers {
		multipliers = append(multipliers, multiplier.Mantissa)
		shifts = append(shifts, int32(multiplier.Exponent))
	}
	h.printf("\n")
	h.defineString(name+"_name", op.name)
	h.defineMacro(name+"_channels", len(multipliers))
	h.defineMacro(name+"_zero_point", op.ZeroPoint)
	h.defineMacro(name+"_min", op.Min)
	h.defineMacro(name+"_max", op.Max)
	for position, input := range op.Inputs {
		inputName := fmt.Sprintf("%s_input_%d", name, position)
		h.defineMacro(inputName+"_zero_point", input.ZeroPoint)
		h.defineMacro(inputName+"_left_shift", input.Shift)
		h.defineMacro(inputName+"_multiplier", input.Mantissa)
		h.defineMacro(inputName+"_shift", input.Exponent)
	}
	h.writeArray(name+"_multiplier", numbers.NewList(schema.Int32, schema.BytesOf(multipliers)))
	h.writeArray(name+"_shift", numbers.NewList(schema.Int32, schema.BytesOf(shifts)))
}

func (h *headerWriter) writeArray(name string, values numbers.List) {
	h.beginArray(name, values.Type, fmt.Sprintf("[%d]", max(values.Len(), 1)))
	h.writeValues(values)
	h.printf("\n};\n")
}

// beginArray writes an array definition up to the opening brace of its initializer.
func (h *headerWriter) beginArray(name string, elementType schema.Type, dimensions string) {
	var cType string
	switch elementType {
	case schema.Float16, schema.Float32:
		cType = "float"
	case schema.Float64:
		cType = "double"
	default:
		cType = elementType.String() + "_t"
	}
	h.printf("%s %s %s_%s%s %s = {", h.formatMacroName("data"), cType, h.prefix, name, dimensions, h.formatMacroName("aligned"))
}

func (h *headerWriter) writeValues(values numbers.List) {
	if values.Len() == 0 {
		h.printf("0") // C has no empty arrays.
	}
	valuesPerLine := max(24/values.Type.Size(), 6)
	for i := range values.Len() {
		field := h.writer.AvailableBuffer()
		if i%valuesPerLine == 0 {
			field = append(field, "\n "...)
		}
		field = appendCLiteral(append(field, ' '), values, i)
		_, _ = h.writer.Write(append(field, ','))
	}
}

func appendCLiteral(buffer []byte, values numbers.List, index int) []byte {
	switch {
	case values.Type == schema.Int64 && values.Integer(index) == math.MinInt64:
		// C parses a negative literal as a negated positive one, and 2^63 does not fit a signed type.
		return append(buffer, "-9223372036854775807 - 1"...)
	case values.Type == schema.Uint64:
		return append(values.Append(buffer, index, nil), 'u')
	}
	return values.Append(buffer, index, appendCFloat)
}

func appendCFloat(buffer []byte, value float64, bitSize int) []byte {
	switch {
	case math.IsNaN(value):
		return append(buffer, "NAN"...)
	case math.IsInf(value, 1):
		return append(buffer, "INFINITY"...)
	case math.IsInf(value, -1):
		return append(buffer, "-INFINITY"...)
	case bitSize == 32:
		return append(appendFloatLiteral(buffer, value, bitSize), 'f')
	}
	return appendFloatLiteral(buffer, value, bitSize)
}
