package inputs

import (
	"errors"
	"fmt"
	"io"
	"math"
	"strconv"
	"strings"

	"github.com/tflrun/tflrun/internal/option"
	"github.com/tflrun/tflrun/internal/text"
	"github.com/tflrun/tflrun/schema"
)

// tableInfo is the result of the validation pass over a text file of numbers.
type tableInfo struct {
	header                tableHeader
	rowCount, columnCount int64
	// possibleHeaderRow is the first data row if that is 0, 1, 2 and so on, and no row of names precedes it.
	possibleHeaderRow *tableRow
	// hasNonInteger reports a value that is not an int64. hasFloatSyntax also reports one such as 2.0 or 1e3.
	hasNonInteger, hasFloatSyntax bool
	// firstPoint and firstComma describe the first value with each decimal mark, for errors.
	firstPoint, firstComma string
	// isCommaDecimal reports a value in which the comma cannot be a thousands separator.
	isCommaDecimal bool
	// bufferBytes bounds the memory for reading one row.
	bufferBytes int64
}

func parseNumber(cell string) (float64, error) {
	return strconv.ParseFloat(strings.Replace(cell, ",", ".", 1), 64)
}

func isNumber(cell string) bool {
	_, err := parseNumber(cell)
	return err == nil
}

func isInt64(cell string) bool {
	_, err := strconv.ParseInt(cell, 10, 64)
	return err == nil
}

func scanTable(r io.Reader, options Options) (*tableInfo, error) {
	scanner := newRowScanner(r, options.MaxBytes)
	header, row, err := readTableHeader(scanner, options.Header)
	if err != nil {
		return nil, err
	}
	t := &tableInfo{header: header}
	if header.namesRow.cells == nil && options.Header != HeaderNo && isDefaultHeader(row.cells) {
		t.possibleHeaderRow = new(row)
	}
	for ; err == nil; row, err = scanner.readRow() {
		if err := t.addRow(row); err != nil {
			hint := ""
			if t.rowCount == 1 && header.rowCount == 0 && options.Header == "" {
				hint = "; if the line is a header, set " + option.Header.WithValue(HeaderYes)
			}
			return nil, fmt.Errorf("line %d: %w%s", row.lineNumber, err, hint)
		}
	}
	t.bufferBytes = scanner.peakBytes
	switch {
	case !errors.Is(err, io.EOF):
		return nil, err
	case t.firstComma != "" && t.firstPoint != "":
		return nil, fmt.Errorf("%s has a comma but %s has a point; use one decimal mark and no thousands separators", t.firstComma, t.firstPoint)
	case t.firstComma != "" && !t.isCommaDecimal:
		return nil, fmt.Errorf("the comma in %s may mark decimals or thousands; use a decimal point and no thousands separators", t.firstComma)
	}
	return t, nil
}

func (t *tableInfo) addRow(row tableRow) error {
	cells := t.header.getValues(row)
	t.rowCount++
	if t.rowCount == 1 {
		t.columnCount = int64(len(cells))
	}
	for column, cell := range cells {
		value, err := parseNumber(cell)
		switch {
		case cell == "":
			return fmt.Errorf("value %d is missing", column+1)
		case err != nil:
			return fmt.Errorf("value %d, %.40q, is not a number", column+1, cell)
		}
		t.hasNonInteger = t.hasNonInteger || value != math.Trunc(value) || math.Abs(value) >= 1<<63 && !isInt64(cell)
		t.hasFloatSyntax = t.hasFloatSyntax || t.hasNonInteger || strings.ContainsAny(cell, ".,eE")
		t.recordDecimalMark(cell, row.lineNumber)
	}
	// A trailing separator is harmless unless the header or the first row has a column there.
	namesRow := t.header.namesRow
	hasEmptyColumn := int64(len(cells)) < t.columnCount || len(row.cells) < len(namesRow.cells) && row.separator == namesRow.separator
	switch {
	case len(cells) == 0, hasEmptyColumn && row.fieldCount > len(row.cells):
		return fmt.Errorf("value %d is missing", len(cells)+1)
	case int64(len(cells)) != t.columnCount:
		return fmt.Errorf("the row has %d values, but the first row has %d", len(cells), t.columnCount)
	}
	return nil
}

func (t *tableInfo) recordDecimalMark(cell string, lineNumber int) {
	location := &t.firstPoint
	if integerPart, fraction, ok := strings.Cut(cell, ","); ok {
		integerPart = strings.TrimLeft(integerPart, "+-")
		t.isCommaDecimal = t.isCommaDecimal || len(fraction) != 3 || len(integerPart) > 3 || integerPart == "" || integerPart[0] == '0'
		location = &t.firstComma
	}
	if *location == "" && strings.ContainsAny(cell, ".,") {
		*location = fmt.Sprintf("%.40q on line %d", cell, lineNumber)
	}
}

// inferLayout divides the rows into samples. It skips possibleHeaderRow if mode says so, or if the rows fill complete
// samples only without it.
func (t *tableInfo) inferLayout(spec *tensorSpec, mode Header) (sampleLayout, error) {
	layout, err := spec.inferTableLayout(t.rowCount, t.columnCount)
	if t.possibleHeaderRow == nil {
		return layout, err
	}
	headerLayout, headerErr := spec.inferTableLayout(t.rowCount-1, t.columnCount)
	switch {
	case mode == HeaderYes, err != nil && headerErr == nil:
		t.header.rowCount++
		return headerLayout, headerErr
	case err == nil && headerErr == nil:
		return sampleLayout{}, fmt.Errorf("line %d, %s, may be a header or data; set %s to skip it, or %s to read it as data",
			t.possibleHeaderRow.lineNumber, t.possibleHeaderRow.formatExcerpt(), option.Header.WithValue(HeaderYes), option.Header.WithValue(HeaderNo))
	}
	return layout, err
}

func (b *binder) newTableSource(f file, spec *tensorSpec) (source, error) {
	options := b.options
	table, err := readFile(f, func(r io.Reader) (*tableInfo, error) { return scanTable(r, options) })
	if err != nil {
		return source{}, err
	}
	layout, err := table.inferLayout(spec, options.Header)
	if err != nil {
		return source{}, err
	}
	if table.header.rowCount > 0 {
		b.addNote("%s: skipped %s", f.name, text.FormatCount(table.header.rowCount, "header row", "header rows"))
	}
	// Unless Options.Integers is set, the syntax decides: 2.0 is a real value and 2 is a raw one.
	usesSyntax := options.Integers == ""
	fileType := schema.Int64
	switch {
	case table.hasNonInteger, isFloat(spec.elementType), usesSyntax && table.hasFloatSyntax && spec.acceptsRealValues():
		fileType = schema.Float64
	case usesSyntax && spec.quantization != nil:
		b.addNote("%s: the integers are taken as already quantized; %s would quantize them", f.name, option.Integers.WithValue(IntegersReal))
	}
	convert, err := spec.newConverter(fileType, options.Integers)
	newReader := func(r io.Reader) (valueReader, error) {
		scanner := newRowScanner(r, options.MaxBytes)
		for range table.header.rowCount {
			if _, err := scanner.readRow(); err != nil {
				return nil, errFileChanged
			}
		}
		return func() (*lazyValue, error) {
			v, err := newTensorValue(fileType, layout.shape)
			if err != nil {
				return nil, err
			}
			return convert.applyLazily(v), table.readSample(scanner, v)
		}, nil
	}
	memory := MemoryUsage{ResidentBytes: table.bufferBytes, SampleBytes: spec.estimateSampleBytes(fileType, layout.shape)}
	return source{file: f, sampleLayout: layout, memory: memory, newReader: newReader}, err
}

// readSample fills v, whose type is int64 or float64, from the next rows.
func (t *tableInfo) readSample(scanner *rowScanner, v *tensorValue) error {
	floats, integers := schema.View[float64](v.data), schema.View[int64](v.data)
	for index := 0; index < len(floats); {
		row, err := scanner.readRow()
		if errors.Is(err, io.EOF) || err == nil && int64(len(t.header.getValues(row))) != t.columnCount {
			err = errFileChanged
		}
		if err != nil {
			return err
		}
		for _, cell := range t.header.getValues(row) {
			value, err := parseNumber(cell)
			if err != nil {
				return errFileChanged
			}
			if v.elementType == schema.Float64 {
				floats[index] = value
			} else if integers[index], err = strconv.ParseInt(cell, 10, 64); err != nil {
				// ParseInt keeps every digit of a large integer, but rejects float syntax.
				integers[index] = int64(value)
			}
			index++
		}
	}
	return nil
}
