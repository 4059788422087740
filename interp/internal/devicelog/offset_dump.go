package devicelog

import (
	"bytes"
	"encoding/binary"
	"encoding/hex"
	"errors"
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"

	"github.com/tflrun/tflrun/internal/lazyregexp"
	"github.com/tflrun/tflrun/internal/option"
)

// offsetDump is the output of od, xxd or hexdump: lines that start with a byte offset, the first of which is 0.
type offsetDump struct {
	// offsetWidth is the number of digits of an offset. hasColon reports the colon that xxd writes after it.
	offsetWidth int
	hasColon    bool
	// hasPaddedFields reports fields that are aligned with spaces, as od writes decimal numbers.
	hasPaddedFields bool
	lines           []dumpLine
}

type dumpLine struct {
	lineNumber int
	offset     string
	// fields is empty in the line that ends a dump with its length.
	fields []string
	// isRepeated reports a following "*", which repeats the line up to the next offset.
	isRepeated bool
}

var getDumpLinePattern = lazyregexp.New(`^([0-9a-fA-F]{4,16})(:?)(?:(\s+)(.*))?$`)

// addDumpLine adds line to the open dump, or starts a dump with it. It returns false for any other line.
func (s *logScanner) addDumpLine(line string, isSelected bool) (isDumpLine bool, err error) {
	if line == "*" {
		if s.openDump == nil {
			return false, errors.New("a \"*\" stands for repeated lines, but the dump has no offsets from 0 that give their number; dump with -v")
		}
		lines := s.openDump.dump.lines
		lines[len(lines)-1].isRepeated = true
		return true, nil
	}
	if s.openDump == nil && !strings.HasPrefix(line, "0000") || s.options.Prefix != "" && !isSelected {
		return false, nil
	}
	match := getDumpLinePattern().FindStringSubmatch(line)
	if match == nil {
		return false, nil
	}
	offset, hasColon, gap, content := match[1], match[2] != "", match[3], cutASCIIColumn(match[4])
	hasASCIIColumn := content != match[4]
	if hasColon {
		content = cutXXDCharacters(content)
	}
	fields := strings.Fields(content)
	if s.openDump == nil {
		// Without a colon, a zero that is as wide as the next field is a value.
		if strings.Trim(offset, "0") != "" || len(fields) == 0 || !isNumber(fields[0]) ||
			!hasColon && (len(offset) < 6 || len(offset) == len(fields[0])) || hasColon && !hasOnly(fields[0], isHexDigit) ||
			hasColon && strings.ContainsAny(content, ",-.[") {
			return false, nil
		}
		s.openDump = s.findOrAddSeries(selectedLabel+"dump", outputLabel)
		s.openDump.dump = &offsetDump{offsetWidth: len(offset), hasColon: hasColon}
	}
	target := s.openDump
	dump := target.dump
	if len(offset) != dump.offsetWidth || hasColon != dump.hasColon {
		return false, nil
	}
	// hexdump -C has two spaces after the offset and after the eighth byte.
	isCanonical := hasASCIIColumn || len(offset) == 8 && gap == "  "
	dump.hasPaddedFields = dump.hasPaddedFields || !hasColon && !isCanonical && len(fields) > 0 && strings.Contains(gap+content, "  ")
	target.lastLineNumber = s.lineNumber
	target.tokenCount += len(fields)
	target.maxRowTokenCount = max(target.maxRowTokenCount, len(fields))
	if int64(target.tokenCount+len(dump.lines)) > 2*s.options.maxTokenCount() && len(dump.lines) > 0 {
		target.isTooLong = true
		return true, nil
	}
	dump.lines = append(dump.lines, dumpLine{lineNumber: s.lineNumber, offset: offset, fields: fields})
	s.retainedBytes += int64(len(s.line)+16*len(fields)) + rowBytes
	return true, nil
}

// cutXXDCharacters removes the column of characters, which two spaces precede. Two spaces may also divide the bytes.
func cutXXDCharacters(content string) string {
	digits, rest, _ := strings.Cut(content, "  ")
	restFields := strings.Fields(rest)
	isByte := func(field string) bool { return len(field) == 2 && isHex(field) }
	if len(digits) == len("00 ")*8-1 && len(restFields) > 0 && isByte(restFields[0]) && !strings.HasPrefix(rest, " ") && len(rest) != 8 {
		moreDigits, _, _ := strings.Cut(rest, "  ")
		return digits + " " + moreDigits
	}
	return digits
}

// fieldFormat is the base of a dump's fields, and the number of bytes in each.
type fieldFormat struct{ base, byteCount int }

// fieldFormatsByWidth has the formats that od writes with a fixed number of digits.
var fieldFormatsByWidth = map[int]fieldFormat{
	2: {16, 1}, 4: {16, 2}, 8: {16, 4}, 16: {16, 8}, 3: {8, 1}, 6: {8, 2}, 11: {8, 4}, 22: {8, 8},
}

// inferFieldFormat returns the format of the fields. Decimal fields have the size of the tensor's elements.
func (d *offsetDump) inferFieldFormat(options *Options) (fieldFormat, error) {
	width := len(d.lines[0].fields[0])
	format, isFixedWidth := fieldFormatsByWidth[width]
	hasLeadingZero := false
	for _, line := range d.lines {
		for _, field := range line.fields {
			hasLeadingZero = hasLeadingZero || field[0] == '0'
			isFixedWidth = isFixedWidth && (len(field) == width || d.hasColon) && hasOnly(field, isHexDigit) &&
				(format.base == 16 || strings.Trim(field, "01234567") == "")
		}
	}
	switch {
	case !isFixedWidth || d.hasPaddedFields || options.Base == 10:
		return fieldFormat{base: 10, byteCount: options.Type.Size()}, nil
	case width == 3 && !hasLeadingZero && options.Base == 0:
		return format, fmt.Errorf("the bytes may be octal or decimal; set %s or %s", option.DumpBase.WithValue(8), option.DumpBase.WithValue(10))
	case d.hasColon && width > 4:
		return format, fmt.Errorf("groups of %d digits may be in either byte order; dump single bytes, as xxd -g1 does", width)
	}
	return format, nil
}

// appendField appends the bytes of one field. od writes little-endian words, and xxd bytes in memory order.
func (d *offsetDump) appendField(data []byte, field string, format fieldFormat, options *Options) ([]byte, error) {
	if d.hasColon && format.base == 16 {
		return hex.AppendDecode(data, []byte(field))
	}
	bitCount := 8 * format.byteCount
	bits, err := strconv.ParseUint(field, format.base, bitCount)
	_, _, isInteger := options.Type.Range()
	switch {
	case format.base == 10 && !isInteger && bitCount >= 32:
		value, ok := parseDecimal(field)
		bits, err = math.Float64bits(value), nil
		if bitCount == 32 {
			bits = uint64(math.Float32bits(float32(value)))
		}
		if !ok {
			err = strconv.ErrSyntax
		}
	case err != nil:
		var signed int64
		signed, err = strconv.ParseInt(field, format.base, bitCount)
		bits = uint64(signed)
	}
	return binary.LittleEndian.AppendUint64(data, bits)[:len(data)+format.byteCount], err
}

// decodeBytes returns the dumped memory. Several dumps in a row are concatenated.
func (d *offsetDump) decodeBytes(options *Options) ([]byte, error) {
	format, err := d.inferFieldFormat(options)
	if err != nil {
		return nil, err
	}
	// The offsets of od are octal, decimal or hexadecimal. Those of 7 digits are hexadecimal only from hexdump.
	offsetBases := []int{16, 10}
	if d.offsetWidth == 7 {
		offsetBases = []int{8, 10, 16}
	}
	var results [][]byte
	var firstErr error
	for _, base := range offsetBases {
		data, err := d.expandLines(format, base, options)
		if err == nil {
			results = append(results, data)
		} else if firstErr == nil {
			firstErr = err
		}
	}
	results = slices.CompactFunc(results, bytes.Equal)
	if len(results) > 1 {
		results = slices.DeleteFunc(results, func(data []byte) bool { return len(data)%(options.ElementCount*options.Type.Size()) != 0 })
		firstErr = errors.New("the base of the offsets, and so the number of lines that \"*\" stands for, is ambiguous; dump with -v")
	}
	if len(results) != 1 {
		return nil, firstErr
	}
	return results[0], nil
}

// expandLines decodes the lines, and checks that each offset in offsetBase follows from the previous line.
func (d *offsetDump) expandLines(format fieldFormat, offsetBase int, options *Options) ([]byte, error) {
	maxBytes := int64(options.StepCount) * int64(options.ElementCount) * int64(options.Type.Size())
	var data []byte
	// dumpStart and lineStart are the offsets in data of the current dump and of the previous line.
	dumpStart, lineStart := 0, 0
	for i, line := range d.lines {
		offset, err := strconv.ParseInt(line.offset, offsetBase, 32)
		isAfterRepeat := i > 0 && d.lines[i-1].isRepeated
		if offset == 0 && !isAfterRepeat {
			dumpStart = len(data)
		}
		missingBytes := int64(dumpStart) + offset - int64(len(data))
		lineBytes := int64(len(data) - lineStart)
		switch {
		case err != nil:
			return nil, fmt.Errorf("line %d: offset %s is not a 31-bit number in base %d", line.lineNumber, line.offset, offsetBase)
		case int64(dumpStart)+offset > maxBytes:
			return nil, newTooManyStepsError(options)
		case isAfterRepeat && lineBytes > 0 && missingBytes > 0 && missingBytes%lineBytes == 0:
			if err := checkAllocation(missingBytes, options); err != nil {
				return nil, err
			}
			data = append(data, bytes.Repeat(data[lineStart:], int(missingBytes/lineBytes))...)
		case len(line.fields) == 0 && missingBytes <= 0 && -missingBytes < int64(format.byteCount):
			data = data[:len(data)+int(missingBytes)] // od pads the last word with zeros.
		case missingBytes != 0 || isAfterRepeat:
			return nil, fmt.Errorf("line %d: offset %s does not follow from the previous line, which has %d bytes of %v values",
				line.lineNumber, line.offset, lineBytes, options.Type)
		}
		lineStart = len(data)
		for _, field := range line.fields {
			if data, err = d.appendField(data, field, format, options); err != nil {
				return nil, fmt.Errorf("line %d: %.40q is not a %d-byte number in base %d", line.lineNumber, field, format.byteCount, format.base)
			}
		}
	}
	if d.lines[len(d.lines)-1].isRepeated {
		return nil, errors.New("the dump ends in \"*\", without the offset that gives the number of repeated lines")
	}
	return data, nil
}
