package devicelog

import (
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/tflrun/tflrun/internal/option"
	"github.com/tflrun/tflrun/internal/text"
)

// reading is one interpretation of a series. All lengths are in bytes of tensor data.
type reading struct {
	series   *series
	encoding encoding
	// numbers is series.text. rows lacks a header row, an index column and stray lines.
	numbers        string
	rows           []row
	hasIndexColumn bool
	// dumpedData holds the bytes of an offsetDump, which has no rows.
	dumpedData []byte

	fullStepLength int
	// stepLengths has the printed length of each step, unless err says why the series does not fit the tensor.
	stepLengths []int
	err         error
}

func newTooManyStepsError(options *Options) error {
	return fmt.Errorf("there are more values than the inputs' %s of %d values each", text.FormatCount(options.StepCount, "step", "steps"), options.ElementCount)
}

// listReadings returns at least one reading of s.
func listReadings(s *series, options *Options) []*reading {
	base := reading{series: s, fullStepLength: options.ElementCount * options.Type.Size()}
	if options.ValuesPerStep > 0 {
		base.fullStepLength = min(options.ValuesPerStep, options.ElementCount) * options.Type.Size()
	}
	if s.isTooLong {
		base.err = newTooManyStepsError(options)
		return []*reading{&base}
	}
	if s.dump != nil {
		base.encoding = dumpedBytes
		if base.dumpedData, base.err = s.dump.decodeBytes(options); base.err == nil {
			base.err = base.setStreamLengths(len(base.dumpedData), options)
		}
		return []*reading{&base}
	}
	base.numbers = string(s.text)
	base.rows = s.rows
	var encodings []encoding
	err := base.dropHeaderRow(options)
	if err == nil {
		base.dropNonValues(options)
		encodings, err = listEncodings(base.numbers, base.rows, options)
	}
	if err != nil {
		base.err = err
		return []*reading{&base}
	}
	var readings []*reading
	for _, encoding := range encodings {
		r := base
		r.encoding = encoding
		r.err = r.divideIntoSteps(options)
		readings = append(readings, &r)
	}
	return readings
}

func (r *reading) getFirstToken(row row) string {
	token, _, _ := strings.Cut(r.numbers[row.start:row.end], " ")
	return token
}

// dropNonValues removes stray lines and an index column, where the row lengths prove that they are such.
func (r *reading) dropNonValues(options *Options) {
	isStray := func(row row) bool { return 2*row.tokenCount < options.ElementCount }
	isComplete := func(row row) bool { return row.tokenCount == options.ElementCount }
	remaining := slices.DeleteFunc(slices.Clone(r.rows), isStray)
	if len(remaining) == options.StepCount && isAll(remaining, isComplete) {
		r.rows = remaining
	}
	if r.startsWithIndexColumn(options) {
		r.hasIndexColumn = true
		r.rows = slices.Clone(r.rows)
		for i := range r.rows {
			row := &r.rows[i]
			row.start += len(r.getFirstToken(*row)) + 1
			row.tokenCount--
		}
	}
}

func isAll[T any](elements []T, predicate func(T) bool) bool {
	return !slices.ContainsFunc(elements, func(element T) bool { return !predicate(element) })
}

// dropHeaderRow removes a first row that numbers the columns, as "0,1,2" or "c1,c2,c3" does, and cannot be data.
func (r *reading) dropHeaderRow(options *Options) error {
	if options.HasHeader != nil || len(r.rows) < 2 || r.series.label != "" || r.rows[0].tokenCount != options.ElementCount {
		return nil
	}
	names := strings.Fields(r.numbers[r.rows[0].start:r.rows[0].end])
	letters := strings.TrimRight(names[0], "0123456789")
	firstIndex := parseIndex(names[0][len(letters):])
	for i, name := range names {
		if name != letters+strconv.Itoa(firstIndex+i) || firstIndex > min(1, len(letters)) {
			return nil
		}
	}
	hasDecimalData := strings.ContainsAny(r.numbers[r.rows[1].start:], ".-")
	// One or two values that count from 0 are common data.
	const minHeaderColumnCount = 3
	switch {
	case len(r.rows) == options.StepCount+1, r.rows[1].tokenCount == len(names)+1, letters != "" && hasDecimalData:
		r.rows = r.rows[1:]
	case len(names) >= minHeaderColumnCount && options.IsSpreadsheet:
		return fmt.Errorf("line %d may be a header or data; set %s to skip it, or %s to read it as data",
			r.rows[0].lineNumber, option.Header.WithValue("yes"), option.Header.WithValue("no"))
	}
	return nil
}

// startsWithIndexColumn reports whether each row has one number more than a step, and starts with a counter or a time.
func (r *reading) startsWithIndexColumn(options *Options) bool {
	stepTokenCount := r.fullStepLength / options.Type.Size()
	if len(r.rows) > options.StepCount || !isAll(r.rows, func(row row) bool { return row.tokenCount == stepTokenCount+1 }) {
		return false
	}
	// A wrapped stream of exactly all steps is the simpler reading.
	if len(r.rows)*(stepTokenCount+1) == options.StepCount*stepTokenCount {
		return false
	}
	previous := -1.0
	for _, row := range r.rows {
		value, ok := parseDecimal(r.getFirstToken(row))
		if !ok || !(value > previous) {
			return false
		}
		previous = value
	}
	return len(r.rows) > 1 || previous == 0 || options.StepCount == 1 && previous == 1
}

// setStreamLengths divides length consecutive bytes into steps, the last of which may be incomplete.
func (r *reading) setStreamLengths(length int, options *Options) error {
	switch {
	case length%options.Type.Size() != 0 || length == 0:
		return fmt.Errorf("%d bytes are not a positive multiple of the size of %v", length, options.Type)
	case (length-1)/r.fullStepLength >= options.StepCount:
		return newTooManyStepsError(options)
	}
	for ; length > 0; length -= r.fullStepLength {
		r.stepLengths = append(r.stepLengths, min(length, r.fullStepLength))
	}
	return nil
}

// divideIntoSteps sets stepLengths. Either the rows are a stream of complete steps that is wrapped anywhere, or each
// record, which is a row or a block of rows, has the first values of one step.
func (r *reading) divideIntoSteps(options *Options) error {
	rowLengths := make([]int, len(r.rows))
	totalLength := 0
	for i, row := range r.rows {
		rowLengths[i] = r.encoding.countBytes(r.numbers, row, options.Type)
		totalLength += rowLengths[i]
	}
	elementBytes := options.Type.Size()
	if totalLength == options.StepCount*r.fullStepLength {
		return r.setStreamLengths(totalLength, options)
	}
	for i, row := range r.rows {
		if row.nextWord != "" && rowLengths[i]%r.fullStepLength != 0 {
			return fmt.Errorf("line %d: value %d, %q, is not a number", row.lineNumber+row.lineCount-1, row.tokenCount+1, row.nextWord)
		}
		if row.lineCount > 1 && rowLengths[i] > r.fullStepLength && rowLengths[i]%r.fullStepLength != 0 {
			return r.newRowLengthError(i, rowLengths[i], options)
		}
	}
	records, areDelimited := r.findRecords(rowLengths, options)
	isPartial := options.ValuesPerStep == 0 && len(records) > 1 && len(records) <= options.StepCount &&
		records[0] < r.fullStepLength && records[0]%elementBytes == 0 && slices.Min(records) == slices.Max(records)
	hasWholeSteps := totalLength%r.fullStepLength == 0
	// One value on each line is the usual way to print a stream.
	isColumn := records[0] == elementBytes && len(records) < options.StepCount
	switch {
	case isPartial && !areDelimited && (hasWholeSteps || isColumn):
		return fmt.Errorf("the %d rows may each hold the first %d values of a step, or be steps of %d values that are wrapped; set %s or %s",
			len(records), records[0]/elementBytes, options.ElementCount,
			option.DumpValues.WithValue(records[0]/elementBytes), option.DumpValues.WithValue(options.ElementCount))
	case isPartial:
		r.stepLengths = records
		return nil
	}
	if err := r.checkWrapping(rowLengths, hasWholeSteps, options); err != nil {
		return err
	}
	return r.setStreamLengths(totalLength, options)
}

// findRecords returns the lengths of the blocks of rows, if the text marks any, and otherwise rowLengths. areDelimited
// reports that the text also says that each record is a step: by a step index, an ellipsis, or indices that restart.
func (r *reading) findRecords(rowLengths []int, options *Options) (records []int, areDelimited bool) {
	areDelimited = true
	maxRowLength := slices.Max(rowLengths)
	for i, row := range r.rows {
		if i == 0 {
			records = append(records, rowLengths[i])
			continue
		}
		previous := r.rows[i-1]
		startsStep := row.stepIndex != previous.stepIndex || previous.hasEllipsis || row.index == 0 && previous.index > 0
		isAfterGap := row.lineNumber > previous.lineNumber+previous.lineCount && row.stepIndex == noIndex
		if startsStep || isAfterGap || rowLengths[i-1] < maxRowLength {
			areDelimited = areDelimited && (startsStep || rowLengths[i-1] < maxRowLength)
			records = append(records, 0)
		}
		records[len(records)-1] += rowLengths[i]
	}
	switch {
	case len(records) == 1 && r.rows[0].stepIndex != noIndex:
		return records, true
	case len(records) == 1, !areDelimited && slices.Min(records) != slices.Max(records) && len(r.rows) <= options.StepCount:
		return rowLengths, false
	}
	return records, areDelimited
}

func (r *reading) newRowLengthError(rowIndex, length int, options *Options) error {
	elementBytes := options.Type.Size()
	return fmt.Errorf("line %d: %d values do not fit steps of %d values", r.rows[rowIndex].lineNumber, length/elementBytes, r.fullStepLength/elementBytes)
}

// checkWrapping rejects rows that are no stream of steps because a value is missing or added. The rows must end at every
// step boundary, or ignore the boundaries altogether.
func (r *reading) checkWrapping(rowLengths []int, hasWholeSteps bool, options *Options) error {
	last := len(rowLengths) - 1
	hasEqualRows := last == 0 || slices.Min(rowLengths[:last]) == slices.Max(rowLengths)
	// A step in one row with too many values is more likely an extra column than the start of the next step.
	hasExtraValues := rowLengths[0] > r.fullStepLength && rowLengths[0] < 2*r.fullStepLength && (last == 0 || rowLengths[last] == rowLengths[0])
	if hasWholeSteps && !slices.Contains(rowLengths, r.fullStepLength) || hasEqualRows && !hasExtraValues {
		return nil
	}
	// offset is the position in the current step.
	offset := 0
	hasCompleteStep := false
	for i, length := range rowLengths {
		offset += length
		// Only the last step may be cut short.
		isShort := i < last && length < r.fullStepLength && rowLengths[0] == r.fullStepLength
		if offset > r.fullStepLength || isShort || i == last && offset < r.fullStepLength && !hasCompleteStep {
			return r.newRowLengthError(i, length, options)
		}
		if offset == r.fullStepLength {
			offset = 0
			hasCompleteStep = true
		}
	}
	return nil
}
