package golden

import (
	"bufio"
	"bytes"
	"cmp"
	"context"
	"encoding/csv"
	"fmt"
	"io"
	"slices"
	"strconv"
	"strings"

	"github.com/tflrun/tflrun/internal/numbers"
	"github.com/tflrun/tflrun/internal/text"
	"github.com/tflrun/tflrun/schema"
	"github.com/tflrun/tflrun/schema/npy"
)

// The formats in which Record can export arrays, in addition to .npy.
const (
	// FormatC is one C header with the model and every array and, for a single-operator model, the operator's
	// constants and options.
	FormatC = "c"
	// FormatCSV is one file per array, with one row per step.
	FormatCSV = "csv"
	// FormatRaw is one file per array, with the little-endian bytes of all steps concatenated.
	FormatRaw = "raw"
)

const writeBufferBytes = 256 << 10

// Formats returns the names that Recording.Formats accepts.
func Formats() []string { return []string{FormatC, FormatCSV, FormatRaw} }

// writeOptionalFiles writes the tables and the additional formats. To limit memory, it reads the recorded arrays back
// one at a time.
func (r *recorder) writeOptionalFiles(ctx context.Context) error {
	if r.Requantization {
		if err := r.writeTable("requantization.csv", ',', r.buildRequantizationRows()); err != nil {
			return err
		}
	}
	if len(r.Formats) == 0 && !r.Layers {
		return nil
	}
	if err := r.writeTable("tensors.csv", ',', r.buildTensorRows()); err != nil || len(r.Formats) == 0 {
		return err
	}
	var header *headerWriter
	if slices.Contains(r.Formats, FormatC) {
		header = r.newHeaderWriter()
	}
	for _, tensor := range r.tensors {
		if tensor.info.Type == schema.String {
			return schema.Unsupportedf("the string tensor %q can be stored only as .npy, not in the formats %q", tensor.info.Name, r.Formats)
		}
		array, err := r.loadArray(tensor)
		if err == nil && slices.Contains(r.Formats, FormatRaw) {
			err = r.destination.writeFile("raw/"+tensor.baseName()+".bin", array.Data)
		}
		if err == nil && slices.Contains(r.Formats, FormatCSV) {
			err = writeArrayCSV(r.destination.createFile("csv/"+tensor.baseName()+".csv"), array)
		}
		if err := cmp.Or(err, ctx.Err()); err != nil {
			return err
		}
		if header != nil {
			header.writeTensor(tensor, array)
		}
	}
	if header == nil {
		return nil
	}
	graph := getEntryGraph(r.model)
	isSingleOperator := len(graph.Operators) == 1
	if isSingleOperator {
		if err := header.writeOperator(graph, r.tensors); err != nil {
			return err
		}
	}
	if r.Requantization || isSingleOperator {
		for _, op := range r.requantizations {
			header.writeRequantization(op)
		}
	}
	return header.close()
}

func (r *recorder) loadArray(tensor *recordedTensor) (*npy.Array, error) {
	if tensor.file == nil {
		return r.Inputs[tensor.fileIndex], nil
	}
	return readArray(r.destination.root.Files(), ".", tensor.file.Name)
}

func (r *recorder) writeTable(name string, separator rune, rows [][]string) error {
	writer := csv.NewWriter(r.destination.createFile(name))
	writer.Comma = separator
	return writer.WriteAll(rows)
}

func formatRow(values ...any) []string {
	row := make([]string, len(values))
	for i, value := range values {
		row[i] = fmt.Sprint(value)
	}
	return row
}

func (r *recorder) buildRequantizationRows() [][]string {
	rows := [][]string{strings.Fields("operator name tensor channel rounding factor multiplier shift zero_point min max input left_shift")}
	for _, op := range r.requantizations {
		name := text.EscapeCell(op.name)
		for channel, multiplier := range op.Multipliers {
			rows = append(rows, formatRow(op.index, name, op.outputTensor, channel,
				multiplier.Rounding, multiplier.Factor, multiplier.Mantissa, multiplier.Exponent, op.ZeroPoint, op.Min, op.Max, "", ""))
		}
		for position, input := range op.Inputs {
			rows = append(rows, formatRow(op.index, name, op.inputTensors[position], 0,
				input.Rounding, input.Factor, input.Mantissa, input.Exponent, input.ZeroPoint, "", "", position, input.Shift))
		}
	}
	return rows
}

func (r *recorder) buildTensorRows() [][]string {
	rows := [][]string{strings.Fields("file tensor name dtype shape scale zero_point")}
	for _, tensor := range r.tensors {
		info := tensor.info
		var scale, zeroPoint any = "", ""
		if info.Quantization != nil && len(info.Quantization.Scales) == 1 {
			scale = info.Quantization.Scales[0]
			zeroPoint = info.Quantization.ZeroPoints[0]
		}
		rows = append(rows, formatRow(tensor.baseName(), info.Index, text.EscapeCell(info.Name), info.Type, info.Shape, scale, zeroPoint))
	}
	return rows
}

// appendFloatLiteral appends the shortest decimal that round-trips to value, with ".0" if it would parse as an integer.
func appendFloatLiteral(buffer []byte, value float64, bitSize int) []byte {
	start := len(buffer)
	buffer = strconv.AppendFloat(buffer, value, 'g', -1, bitSize)
	if !bytes.ContainsAny(buffer[start:], ".eNI") {
		buffer = append(buffer, ".0"...)
	}
	return buffer
}

// newNumericList is like numbers.NewList, but reads bools as the integers 0 and 1.
func newNumericList(array npy.Array) numbers.List {
	if array.Type == schema.Bool {
		array.Type = schema.Uint8
	}
	return numbers.NewList(array.Type, array.Data)
}

func writeArrayCSV(file io.Writer, array *npy.Array) error {
	writer := bufio.NewWriterSize(file, writeBufferBytes)
	for step := range array.Shape[0] {
		values := newNumericList(array.At(step))
		for i := range values.Len() {
			field := writer.AvailableBuffer()
			if i > 0 {
				field = append(field, ',')
			}
			_, _ = writer.Write(values.Append(field, i, appendFloatLiteral)) // Flush reports the first error.
		}
		_ = writer.WriteByte('\n')
	}
	return writer.Flush()
}
