// Package devicelog reads the values of a tensor from the text that a device or a dump tool printed.
//
// Each line is split into runs of numbers. Runs with the same preceding text form a series, one of which holds the
// tensor. The series, the number base and the division into steps follow from the structure of the text alone, never
// from the values that the model computes. A text with two readings is an error that names the option which selects one.
package devicelog

import (
	"errors"
	"fmt"
	"io"
	"slices"

	"github.com/tflrun/tflrun/internal/text"
	"github.com/tflrun/tflrun/schema"
)

// ErrNoValues is returned for a text without numbers that could be a tensor's values.
var ErrNoValues = errors.New("the file holds no rows of numbers")

// Options describes the tensor, and selects a reading of an ambiguous text.
type Options struct {
	// Type is the element type, and ElementCount the positive number of elements in one step.
	Type         schema.Type
	ElementCount int
	// StepCount is the number of steps that the device was given. The text may hold fewer.
	StepCount int
	// Base is 8, 10 or 16, or 0 to infer it.
	Base int
	// Prefix selects the lines that contain it. The values follow it.
	Prefix string
	// ValuesPerStep is how many leading elements of each step were printed, or 0 to infer it.
	ValuesPerStep int
	// IsSpreadsheet marks a CSV or TSV file, whose numbers are decimal unless they have leading zeros or hexadecimal digits.
	IsSpreadsheet bool
	// HasHeader says whether the first line is a header. If it is nil, that is inferred.
	HasHeader *bool
	// MaxBytes bounds the length of a line, and the memory for the numbers in the text.
	MaxBytes int64
}

// Values holds the numbers that a text has for a tensor.
type Values struct {
	// Type is int64 or float64 if IsDecimal is set. Otherwise the text held bit patterns, and Type is Options.Type.
	Type      schema.Type
	IsDecimal bool
	// Data holds the printed elements of all steps without padding, aligned for schema.View.
	Data []byte
	// ElementCounts has the number of printed elements for each step.
	ElementCounts []int
	// Precision is the zero value unless a number has a decimal point or an exponent.
	Precision Precision
	// Description says which lines were read, and how. It is empty for a text that is only a table of decimal numbers.
	Description string
}

// Read parses the text that open returns. If that has no valid reading, it is opened again, to join the lines that a
// terminal has broken at a fixed column, even within a number.
func Read(open func() (io.ReadCloser, error), options Options) (*Values, error) {
	log, err := scanLog(open, 0, &options)
	if err != nil {
		return nil, err
	}
	chosen, err := chooseReading(log.series, &options)
	if err != nil && log.maxWidth >= minTerminalWidth {
		if joinedLog, joinErr := scanLog(open, log.maxWidth, &options); joinErr == nil {
			joined, joinErr := chooseReading(joinedLog.series, &options)
			if joinErr == nil && joined.hasOneStepPerRow() {
				log, chosen, err = joinedLog, joined, nil
			}
		}
	}
	if err != nil {
		return nil, err
	}
	values, err := chosen.decodeValues(&options)
	if err != nil {
		return nil, err
	}
	values.Description = chosen.describe(log.textLineCount)
	return values, nil
}

// minTerminalWidth is the narrowest column at which lines are joined.
const minTerminalWidth = 32

func (r *reading) hasOneStepPerRow() bool {
	return len(r.rows) == len(r.stepLengths) && slices.Min(r.stepLengths) == r.fullStepLength
}

// describe returns Values.Description. textLineCount is the number of lines that are not blank.
func (r *reading) describe(textLineCount int) string {
	lineCount := 0
	for _, row := range r.rows {
		lineCount += row.lineCount
	}
	skippedCount := textLineCount - lineCount
	hasWrappedSteps := len(r.rows) > len(r.stepLengths) && slices.Min(r.stepLengths) < r.fullStepLength
	if r.encoding == decimalValues && skippedCount <= 0 && !r.hasIndexColumn && !hasWrappedSteps {
		return ""
	}
	description := fmt.Sprintf("read %s as %s of %s", r.series.formatLocation(),
		text.FormatCount(len(r.stepLengths), "step", "steps"), r.encoding)
	if r.hasIndexColumn {
		description += ", without the first column"
	}
	if skippedCount > 0 && r.series.dump == nil {
		description += "; skipped " + text.FormatCount(skippedCount, "other line", "other lines")
	}
	return description
}
