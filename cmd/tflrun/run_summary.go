package main

import (
	"cmp"
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"

	"github.com/tflrun/tflrun/internal/memlimit"
	"github.com/tflrun/tflrun/internal/numbers"
	"github.com/tflrun/tflrun/interp"
	"github.com/tflrun/tflrun/interp/run"
	"github.com/tflrun/tflrun/pal"
	"github.com/tflrun/tflrun/schema"
)

// maxListedValues is the number of values that a summary lists.
const maxListedValues = 10

// outputFormatter formats one output of the model.
type outputFormatter struct {
	run.Output
	// topCount is the number of classes to show, or 0 unless the output holds class scores.
	topCount int
}

func (o *outputFormatter) name() string { return cmp.Or(o.SignatureName, o.Name) }

func (o *outputFormatter) formatHeader(position int, shape schema.Shape) string {
	header := formatPrintable("output %d, %s: %v%v", position, o.name(), o.Type, shape)
	if q := o.Quantization; q != nil && len(q.Scales) == 1 {
		header += fmt.Sprintf(", scale %g, zero point %d", q.Scales[0], q.ZeroPoints[0])
	}
	return header + "\n"
}

// findTopRows returns the top classes of each row of scores, or nil if there are none to show.
func (o *outputFormatter) findTopRows(shape schema.Shape, scores []float32) (rows [][]run.Class) {
	if o.topCount == 0 || len(shape) == 0 || len(scores) == 0 {
		return nil
	}
	for row := range slices.Chunk(scores, shape[len(shape)-1]) {
		rows = append(rows, o.FindTopClasses(row, o.topCount))
	}
	return rows
}

// summarizeTensor describes a tensor in lines that are safe to print. With brief, each line is self-contained.
func (o *outputFormatter) summarizeTensor(t *interp.Tensor, brief bool) ([]string, error) {
	switch {
	case t.Shape().Elements() == 0:
		return []string{"empty"}, nil
	case t.Type() == schema.String:
		return summarizeStrings(t)
	case !numbers.IsNumeric(t.Type()):
		return []string{fmt.Sprintf("%d bytes", len(t.Bytes()))}, nil
	}
	values, floats, err := readDequantized(t)
	if err != nil {
		return nil, err
	}
	if rows := o.findTopRows(t.Shape(), floats); rows != nil {
		return formatClasses(rows, brief), nil
	}
	parts := []string{"values " + formatFirstValues(values)}
	if t.Quantization() != nil && !brief {
		quantized, err := readValues(t, false)
		if err != nil {
			return nil, err
		}
		parts = append(parts, "stored "+formatFirstValues(quantized))
	}
	if o.ValueLabels != nil {
		var labels []string
		for _, x := range floats[:min(len(floats), maxListedValues)] {
			labels = append(labels, formatPrintable("%s", o.ValueLabels.Lookup(int(pal.RoundAway(x)))))
		}
		parts = append(parts, "labels "+strings.Join(labels, ", "))
	}
	if len(floats) > maxListedValues {
		parts = append(parts, formatStatistics(floats))
	}
	if brief {
		return []string{strings.Join(parts, "; ")}, nil
	}
	return parts, nil
}

// readValues returns a tensor's values. The result may alias the tensor's memory.
func readValues(t *interp.Tensor, dequantize bool) (numbers.List, error) {
	if t.Type() == schema.Float32 {
		return numbers.NewList(schema.Float32, t.Bytes()), nil
	}
	elementType, data, err := numbers.ExportTensor(t, dequantize)
	return numbers.NewList(elementType, data), err
}

// readDequantized returns a tensor's dequantized values, both exactly and rounded to float32.
func readDequantized(t *interp.Tensor) (values numbers.List, floats []float32, err error) {
	values, err = readValues(t, true)
	if err != nil {
		return values, nil, err
	}
	if values.Type == schema.Float32 {
		return values, schema.View[float32](values.Data), nil
	}
	err = memlimit.Allocate(4*int64(values.Len()), func() { floats = make([]float32, values.Len()) })
	for i := range floats {
		floats[i] = float32(values.Float(i))
	}
	return values, floats, err
}

func formatFirstValues(values numbers.List) string {
	appendFloat := func(buffer []byte, x float64, bitCount int) []byte {
		return strconv.AppendFloat(buffer, x, 'g', 6, bitCount)
	}
	var buffer []byte
	for i := range min(values.Len(), maxListedValues) {
		buffer = values.Append(append(buffer, ' '), i, appendFloat)
	}
	if values.Len() > maxListedValues {
		buffer = append(buffer, " ..."...)
	}
	return string(buffer[1:])
}

func formatClasses(rows [][]run.Class, brief bool) (lines []string) {
	for rowIndex, classes := range rows {
		var cells []string
		for _, class := range classes {
			name := "class " + strconv.Itoa(class.Index)
			if class.Label != "" {
				name = formatPrintable("%s (class %d)", class.Label, class.Index)
			}
			cells = append(cells, fmt.Sprintf("%.4f %s", class.Score, name))
		}
		switch {
		case len(rows) > 1:
			lines = append(lines, fmt.Sprintf("row %d: %s", rowIndex, strings.Join(cells, ", ")))
		case brief:
			lines = append(lines, strings.Join(cells, ", "))
		default:
			lines = cells
		}
	}
	return lines
}

func formatStatistics(values []float32) string {
	minValue, maxValue := float32(math.Inf(1)), float32(math.Inf(-1))
	sum, nanCount := 0.0, 0
	for _, x := range values {
		if math.IsNaN(float64(x)) {
			nanCount++
			continue
		}
		minValue, maxValue = min(minValue, x), max(maxValue, x)
		sum += float64(x)
	}
	if nanCount == len(values) {
		return "all NaN"
	}
	line := fmt.Sprintf("min %.6g, mean %.6g, max %.6g at position %d",
		minValue, sum/float64(len(values)-nanCount), maxValue, slices.Index(values, maxValue))
	if nanCount > 0 {
		line += fmt.Sprintf(", %d NaN", nanCount)
	}
	return line
}
