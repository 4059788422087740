package devicelog

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"strings"

	"github.com/tflrun/tflrun/internal/memlimit"
	"github.com/tflrun/tflrun/internal/text"
	"github.com/tflrun/tflrun/interp"
)

// row is a run, together with the lines that continue it.
type row struct {
	lineNumber, lineCount int
	// start and end locate the numbers in series.text.
	start, end       int
	tokenCount       int
	stepIndex, index int
	hasEllipsis      bool
	nextWord         string
}

// series is all runs with the same label.
type series struct {
	label string
	kind  labelKind
	// text holds the numbers of rows, each followed by a space.
	text []byte
	rows []row
	// dump is set, in place of text and rows, for a dump with byte offsets.
	dump *offsetDump
	// isTooLong reports that the series has more numbers than all steps could hold. The excess was discarded.
	isTooLong bool

	// These cover the discarded rows too.
	firstLineNumber, lastLineNumber int
	tokenCount, maxRowTokenCount    int
	// excerpt is the start of the first line.
	excerpt string
}

func (s *series) formatLocation() string {
	if s.firstLineNumber == s.lastLineNumber {
		return fmt.Sprintf("line %d (%q)", s.firstLineNumber, s.excerpt)
	}
	return fmt.Sprintf("lines %d to %d (%q)", s.firstLineNumber, s.lastLineNumber, s.excerpt)
}

// logScanner collects the series of a text.
type logScanner struct {
	options       *Options
	series        []*series
	seriesByLabel map[string]*series
	// textLineCount is the number of lines that are not blank.
	textLineCount int
	// maxWidth is the length in bytes of the longest line.
	maxWidth   int
	lineNumber int
	line       string
	// openSeries is the series whose last row ended the previous line, so that this line may continue it, or nil.
	openSeries *series
	// openDump is the series of a dump that may have more lines, or nil.
	openDump *series
	// isUnderNonOutputHeading reports that the lines since a heading such as "input:" all had numbers.
	isUnderNonOutputHeading bool
	// retainedBytes estimates the memory of series, of which checkedBytes have been checked against the limits.
	retainedBytes, checkedBytes int64
}

// The approximate memory of a row and of a series, including the slack of growing slices and maps.
const (
	rowBytes    = 160
	seriesBytes = 400
)

// scanLog collects the series. Unless terminalWidth is 0, it joins each line of that many bytes with the next one.
func scanLog(open func() (io.ReadCloser, error), terminalWidth int, options *Options) (*logScanner, error) {
	r, err := open()
	if err != nil {
		return nil, err
	}
	defer func() { _ = r.Close() }()
	s := &logScanner{options: options, seriesByLabel: map[string]*series{}}
	// A line is copied while it is parsed.
	maxLineBytes := int(min(256<<20, max(options.MaxBytes/4, bufio.MaxScanTokenSize)))
	lines := text.NewLineScanner(r, maxLineBytes)
	var line []byte
	for hasLine := true; hasLine; {
		hasLine = lines.Scan()
		piece := lines.Bytes()
		s.lineNumber++
		s.maxWidth = max(s.maxWidth, len(piece))
		err := s.checkMemory(int64(len(line) + len(piece)))
		// A line that fills its last row exactly is followed by another with the same prefix.
		if err == nil && len(line) > 0 && len(piece) > 0 && piece[0] == line[0] && !isNumber(string(line[:1])+"0") {
			err = s.addLine(cleanLine(string(line)))
			line = line[:0]
		}
		line = append(line, piece...)
		if err == nil && (len(piece) != terminalWidth || len(piece) == 0 || len(line) > maxLineBytes) {
			err = s.addLine(cleanLine(string(line)))
			line = line[:0]
		}
		if err != nil {
			return nil, fmt.Errorf("line %d: %w", s.lineNumber, err)
		}
	}
	if errors.Is(lines.Err(), bufio.ErrTooLong) {
		return nil, newLimitError(fmt.Sprintf("line %d", s.lineNumber), int64(maxLineBytes))
	}
	return s, lines.Err()
}

// limitError wraps the same errors as a model that exceeds interp.Limits.
type limitError string

func newLimitError(subject string, maxBytes int64) error {
	return limitError(fmt.Sprintf("%s exceeds the memory limit of %d bytes", subject, maxBytes))
}

func (e limitError) Error() string { return string(e) }
func (limitError) Unwrap() []error { return []error{interp.ErrLimit, interp.ErrUnsupported} }

// checkMemory checks the limits before a line of lineBytes is parsed, once per checkIntervalBytes of growth.
func (s *logScanner) checkMemory(lineBytes int64) error {
	const checkIntervalBytes = 1 << 20
	if s.retainedBytes+lineBytes < s.checkedBytes+checkIntervalBytes {
		return nil
	}
	s.checkedBytes = s.retainedBytes
	if s.retainedBytes > s.options.MaxBytes {
		return newLimitError("storing the numbers of the file", s.options.MaxBytes)
	}
	return memlimit.Check(4*lineBytes + s.retainedBytes/2)
}

// selectedLabel starts the label of the runs that follow Options.Prefix.
const selectedLabel = "* "

func (s *logScanner) addLine(line string) error {
	s.line = line
	continuedSeries := s.openSeries
	s.openSeries = nil
	if line == "" {
		s.isUnderNonOutputHeading = false
		return nil
	}
	s.textLineCount++
	if s.textLineCount == 1 && s.options.HasHeader != nil && *s.options.HasHeader {
		return nil
	}
	isSelected := false
	if s.options.Prefix != "" {
		if _, rest, ok := strings.Cut(line, s.options.Prefix); ok {
			line = strings.TrimSpace(rest)
			isSelected = true
		}
	}
	if isDumpLine, err := s.addDumpLine(line, isSelected); isDumpLine || err != nil {
		return err
	}
	isComment := strings.HasPrefix(line, "# ")
	runs, trailingKind := parseLine(cutASCIIColumn(line))
	if len(runs) == 0 {
		s.isUnderNonOutputHeading = trailingKind == nonOutputLabel && strings.ContainsAny(line[max(0, len(line)-1):], ":=[{")
	}
	for i, r := range runs {
		switch {
		case isSelected && i == 0:
			r.label = selectedLabel
			r.kind = outputLabel
		case isComment:
			r.label = "comment " + r.label
			r.kind = max(r.kind, metadataLabel)
		case i == 0 && (len(runs) == 1 || r.label == "") && continuedSeries != nil && s.isContinuation(continuedSeries, &r):
			s.appendRun(continuedSeries, &r, true)
			continue
		case r.kind != unknownLabel:
			s.isUnderNonOutputHeading = false
		case s.isUnderNonOutputHeading:
			r.label += "input "
			r.kind = nonOutputLabel
		}
		if s.options.Prefix == "" || r.label == selectedLabel {
			s.appendRun(s.findOrAddSeries(r.label, r.kind), &r, false)
		}
	}
	return nil
}

// isContinuation reports whether r is the wrapped remainder of the last row of previous. Such a line repeats none of
// the row's label, or only the logger's part of it.
func (s *logScanner) isContinuation(previous *series, r *run) bool {
	lastRow := previous.rows[len(previous.rows)-1]
	if r.label == previous.label || !strings.HasPrefix(previous.label, r.label) || lastRow.tokenCount < 2 || previous.kind == metadataLabel {
		return false
	}
	if previous.kind == nonOutputLabel {
		return r.tokenCount != s.options.ElementCount || lastRow.lineCount > 1 && lastRow.tokenCount%r.tokenCount == 0
	}
	maxTokenCount := s.options.ElementCount
	if len(r.text) == r.tokenCount*len("ff ") || len(r.text) == r.tokenCount*len("0xff ") && r.text[1] == 'x' {
		maxTokenCount *= s.options.Type.Size()
	}
	// Excess values after a wrapped row belong to it too, so that they are reported rather than skipped.
	return r.tokenCount < maxTokenCount && (lastRow.tokenCount < maxTokenCount || lastRow.lineCount > 1)
}

func (s *logScanner) findOrAddSeries(label string, kind labelKind) *series {
	if existing := s.seriesByLabel[label]; existing != nil {
		return existing
	}
	const maxExcerptLength = 32
	excerpt := fmt.Sprintf("%.*s", maxExcerptLength, s.line)
	if len(excerpt) < len(s.line) {
		excerpt += "..."
	}
	added := &series{label: label, kind: kind, firstLineNumber: s.lineNumber, excerpt: excerpt}
	s.seriesByLabel[label] = added
	s.series = append(s.series, added)
	s.retainedBytes += seriesBytes + int64(len(label))
	return added
}

// maxTokenCount bounds the numbers of a series that fits: all bytes of all steps, each with an index, and a header.
func (o *Options) maxTokenCount() int64 {
	return 2 * int64(o.StepCount+2) * int64(o.ElementCount) * int64(o.Type.Size())
}

func (s *logScanner) appendRun(target *series, r *run, isContinuation bool) {
	target.lastLineNumber = s.lineNumber
	target.tokenCount += r.tokenCount
	target.maxRowTokenCount = max(target.maxRowTokenCount, r.tokenCount)
	if int64(target.tokenCount) > s.options.maxTokenCount() && target.kind != nonOutputLabel {
		target.isTooLong = true
		return
	}
	if target.kind == nonOutputLabel && !isContinuation {
		target.rows = target.rows[:0] // Only isContinuation reads these rows.
	}
	if !isContinuation {
		target.rows = append(target.rows, row{lineNumber: s.lineNumber, start: len(target.text), stepIndex: r.stepIndex, index: r.index})
	}
	if target.kind != nonOutputLabel {
		target.text = append(target.text, r.text...)
		s.retainedBytes += 2*int64(len(r.text)) + rowBytes
	}
	last := &target.rows[len(target.rows)-1]
	last.end = len(target.text)
	last.lineCount++
	last.tokenCount += r.tokenCount
	last.hasEllipsis = r.hasEllipsis
	last.nextWord = fmt.Sprintf("%.40s", r.nextWord)
	target.maxRowTokenCount = max(target.maxRowTokenCount, last.tokenCount)
	if r.endsLine {
		s.openSeries = target
	}
}
