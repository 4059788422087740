package devicelog

import (
	"encoding/binary"
	"encoding/hex"
	"fmt"
	"iter"
	"math"
	"strconv"
	"strings"

	"github.com/tflrun/tflrun/internal/memlimit"
	"github.com/tflrun/tflrun/schema"
)

// encoding is how the numbers of a series represent elements. Its value describes it in messages.
type encoding string

const (
	decimalValues encoding = "decimal values"
	// octalValues and hexValues have the bits of one element in each number, which may be sign-extended.
	octalValues encoding = "octal values"
	hexValues   encoding = "hexadecimal values"
	// hexBytes has one or more bytes in each number, in memory order. Elements are little-endian.
	hexBytes encoding = "hexadecimal bytes"
	// dumpedBytes is the encoding of an offsetDump.
	dumpedBytes encoding = "dumped bytes"
)

// splitRows yields the numbers of rows, each with its row. numbers is the text of their series.
func splitRows(numbers string, rows []row) iter.Seq2[*row, string] {
	return func(yield func(*row, string) bool) {
		for i := range rows {
			for token := range strings.FieldsSeq(numbers[rows[i].start:rows[i].end]) {
				if !yield(&rows[i], token) {
					return
				}
			}
		}
	}
}

// listEncodings returns the encodings that the syntax of the numbers allows, or an error if there is none.
func listEncodings(numbers string, rows []row, options *Options) ([]encoding, error) {
	var nonDecimal, nonHex string // The first number that is not valid in that base, with its line.
	minWidth, maxWidth := math.MaxInt, 0
	fitsElement, isByteString := true, true
	hasLeadingZero, dependsOnBase := false, false
	for r, token := range splitRows(numbers, rows) {
		if nonDecimal == "" && !isDecimal(token) {
			nonDecimal = fmt.Sprintf("%.40q on line %d", token, r.lineNumber)
		}
		if nonHex == "" && !isHex(token) {
			nonHex = fmt.Sprintf("%.40q on line %d", token, r.lineNumber)
		}
		if nonHex != "" {
			continue
		}
		digits, hasPrefix := cutHexPrefix(token)
		minWidth = min(minWidth, len(digits))
		maxWidth = max(maxWidth, len(digits))
		hasLeadingZero = hasLeadingZero || len(digits) > 1 && digits[0] == '0'
		dependsOnBase = dependsOnBase || len(strings.TrimLeft(digits, "0")) > 1
		if fitsElement {
			_, fitsElement = parseElementBits(digits, 16, options.Type)
		}
		// Several bytes in one of several numbers on a line could be a word of either byte order.
		isByteString = isByteString && len(digits)%2 == 0 && !hasPrefix && (r.tokenCount == r.lineCount || len(digits) > 16)
	}
	elementWidth := 2 * options.Type.Size()
	_, _, isInteger := options.Type.Range()
	var hexEncodings []encoding
	if fitsElement && (maxWidth > 2 || elementWidth == 2 || isInteger && minWidth < 2) {
		hexEncodings = append(hexEncodings, hexValues)
	} else if maxWidth <= 2 {
		hexEncodings = append(hexEncodings, hexBytes)
	}
	if isByteString && maxWidth > elementWidth {
		hexEncodings = append(hexEncodings, hexBytes)
	}
	// Numbers with only decimal digits may be hexadecimal if they all have the width of a byte or of an element.
	mayBeHex := nonHex == "" && (minWidth == maxWidth && (maxWidth == 2 || maxWidth == elementWidth) || minWidth > 20) &&
		(hasLeadingZero || !options.IsSpreadsheet) && (dependsOnBase || maxWidth != elementWidth)
	switch {
	case options.Base == 8:
		return []encoding{octalValues}, nil
	case options.Base == 10 && nonDecimal != "":
		return nil, fmt.Errorf("%s is not a decimal number", nonDecimal)
	case options.Base == 16 && nonHex != "":
		return nil, fmt.Errorf("%s is not a hexadecimal number", nonHex)
	case nonDecimal != "" && nonHex != "":
		return nil, fmt.Errorf("%s is not a decimal number, and %s is not a hexadecimal one", nonDecimal, nonHex)
	case options.Base == 10, options.Base == 0 && nonDecimal == "" && !mayBeHex:
		return []encoding{decimalValues}, nil
	case options.Base == 0 && nonDecimal == "":
		return append([]encoding{decimalValues}, hexEncodings...), nil
	case len(hexEncodings) == 0:
		return nil, fmt.Errorf("hexadecimal numbers of up to %d digits are not %v values, and their byte order is unknown; print single bytes",
			maxWidth, options.Type)
	}
	return hexEncodings, nil
}

// parseElementBits parses the bits of an element. A signed one may be sign-extended to 16, 32 or 64 bits, as printf
// does with a promoted argument.
func parseElementBits(digits string, base int, elementType schema.Type) (bits uint64, ok bool) {
	bits, err := strconv.ParseUint(digits, base, 64)
	bitCount := 8 * elementType.Size()
	if err != nil || bitCount == 64 || bits>>bitCount == 0 {
		return bits, err == nil
	}
	minValue, _, _ := elementType.Range()
	for _, extended := range []int64{int64(int16(bits)), int64(int32(bits)), int64(bits)} {
		if minValue <= extended && extended < 0 && bits == uint64(extended)&(math.MaxUint64>>max(0, 64-4*len(digits))) {
			return bits, true
		}
	}
	return 0, false
}

// countBytes returns the number of bytes of tensor data in a row.
func (e encoding) countBytes(numbers string, r row, elementType schema.Type) int {
	if e != hexBytes {
		return r.tokenCount * elementType.Size()
	}
	byteCount := 0
	for token := range strings.FieldsSeq(numbers[r.start:r.end]) {
		digits, _ := cutHexPrefix(token)
		byteCount += (len(digits) + 1) / 2
	}
	return byteCount
}

func checkAllocation(byteCount int64, options *Options) error {
	if byteCount > options.MaxBytes {
		return newLimitError(fmt.Sprintf("storing %d bytes of values", byteCount), options.MaxBytes)
	}
	return memlimit.Check(byteCount)
}

// decodeValues converts the numbers of a valid reading.
func (r *reading) decodeValues(options *Options) (*Values, error) {
	values := &Values{Type: options.Type}
	elementCount := 0
	for _, length := range r.stepLengths {
		values.ElementCounts = append(values.ElementCounts, length/options.Type.Size())
		elementCount += length / options.Type.Size()
	}
	if err := checkAllocation(8*int64(elementCount), options); err != nil {
		return nil, err
	}
	words := make([]uint64, elementCount+1)
	if r.encoding == decimalValues {
		r.decodeDecimals(values, words[:elementCount], options)
		return values, nil
	}
	values.Data = append(schema.BytesOf(words)[:0], r.dumpedData...)
	for row, token := range splitRows(r.numbers, r.rows) {
		digits, _ := cutHexPrefix(token)
		if r.encoding == hexBytes {
			values.Data, _ = hex.AppendDecode(values.Data, []byte("0"[:len(digits)%2]+digits)) // listEncodings checked the digits.
			continue
		}
		base := 16
		if r.encoding == octalValues {
			base = 8
		}
		bits, ok := parseElementBits(digits, base, options.Type)
		if !ok {
			return nil, fmt.Errorf("line %d: %.40q is not a %v value in base %d", row.lineNumber, token, options.Type, base)
		}
		values.Data = binary.LittleEndian.AppendUint64(values.Data, bits)[:len(values.Data)+options.Type.Size()]
	}
	return values, nil
}

// decodeDecimals stores the numbers in words: as int64 if all are integers and the tensor's type is, else as float64.
func (r *reading) decodeDecimals(values *Values, words []uint64, options *Options) {
	values.IsDecimal = true
	values.Type = schema.Int64
	values.Data = schema.BytesOf(words)
	if _, _, isInteger := options.Type.Range(); !isInteger && options.Type != schema.Bool {
		values.Type = schema.Float64
	}
	floats, integers := schema.View[float64](values.Data), schema.View[int64](values.Data)
	var digitCounts digitCounter
	index := 0
	for _, token := range splitRows(r.numbers, r.rows) {
		value, _ := parseDecimal(token) // listEncodings checked the syntax.
		if value != math.Trunc(value) || math.Abs(value) > 1<<63 {
			values.Type = schema.Float64
		}
		digitCounts.add(token)
		floats[index] = value
		index++
	}
	values.Precision = digitCounts.getPrecision()
	if values.Type == schema.Float64 {
		return
	}
	index = 0
	for _, token := range splitRows(r.numbers, r.rows) {
		// ParseInt keeps every digit of a large integer, but rejects float syntax.
		integer, err := strconv.ParseInt(token, 10, 64)
		if err != nil {
			integer = int64(floats[index])
		}
		integers[index] = integer
		index++
	}
}
