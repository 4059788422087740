package inputs

import (
	"bufio"
	"encoding/csv"
	"errors"
	"fmt"
	"io"
	"strings"

	"github.com/tflrun/tflrun/internal/memlimit"
	"github.com/tflrun/tflrun/internal/text"
)

// maxLineBytes allows ten million values in a row.
const maxLineBytes = 256 << 20

// stringHeaderBytes is the size of a string without its content, on a 64-bit machine.
const stringHeaderBytes = 16

// tableRow is one line of a table.
type tableRow struct {
	lineNumber int
	// cells is not empty. It excludes trailing empty cells, but ends in one if the line ends in a quoted empty string.
	cells []string
	// fieldCount includes the trailing empty cells.
	fieldCount int
	// separator is a space for any whitespace, and for a line with one cell.
	separator rune
}

// rowScanner splits lines into cells. It skips comments, and lines that hold only separators and whitespace.
type rowScanner struct {
	lines      *bufio.Scanner
	lineNumber int
	lineLimit  int
	// peakBytes bounds the memory that any row so far has taken.
	peakBytes int64
}

// newRowScanner limits a line to a quarter of maxBytes, which leaves space for its copy and its cells.
func newRowScanner(r io.Reader, maxBytes int64) *rowScanner {
	lineLimit := int(min(maxLineBytes, max(maxBytes/4, bufio.MaxScanTokenSize)))
	return &rowScanner{lines: text.NewLineScanner(r, lineLimit), lineLimit: lineLimit}
}

// readRow returns the next row, or io.EOF.
func (s *rowScanner) readRow() (tableRow, error) {
	for s.lines.Scan() {
		s.lineNumber++
		line := strings.ReplaceAll(s.lines.Text(), "\u2212", "-")
		trimmed := strings.TrimSpace(line)
		// A comment requires the space, so that a spreadsheet error such as #N/A is not one.
		if trimmed == "#" || strings.HasPrefix(trimmed, "# ") {
			continue
		}
		row, err := s.splitLine(line, findSeparator(trimmed))
		if err != nil {
			return tableRow{}, fmt.Errorf("line %d: %w", s.lineNumber, err)
		}
		if len(row.cells) > 0 {
			return row, nil
		}
	}
	err := s.lines.Err()
	switch {
	case errors.Is(err, bufio.ErrTooLong):
		return tableRow{}, limitError(fmt.Sprintf("line %d exceeds the limit of %d bytes per line", s.lineNumber+1, s.lineLimit))
	case err != nil:
		return tableRow{}, fmt.Errorf("line %d: %w", s.lineNumber+1, err)
	}
	return tableRow{}, io.EOF
}

// findSeparator tries the comma last, since beside any other separator a comma is a decimal mark.
func findSeparator(line string) rune {
	for _, separator := range ";|\t," {
		if strings.ContainsRune(line, separator) {
			return separator
		}
	}
	return ' '
}

func (s *rowScanner) splitLine(line string, separator rune) (tableRow, error) {
	cellBytes := stringHeaderBytes * int64(1+strings.Count(line, string(separator)))
	// The scanner's buffer is up to twice as long as the line, which is also copied.
	s.peakBytes = max(s.peakBytes, 3*int64(len(line))+cellBytes)
	if err := memlimit.Check(cellBytes); err != nil {
		return tableRow{}, err
	}
	cells, err := splitCells(line, separator)
	if err != nil {
		return tableRow{}, err
	}
	for i, cell := range cells {
		cells[i] = strings.TrimSpace(cell)
	}
	cellCount := len(cells)
	for cellCount > 0 && cells[cellCount-1] == "" {
		cellCount--
	}
	// pandas writes a missing value as "" where the line would otherwise be blank.
	if cellCount < len(cells) && endsInQuotedEmptyCell(line, separator) {
		cellCount++
	}
	return tableRow{lineNumber: s.lineNumber, cells: cells[:cellCount], fieldCount: len(cells), separator: separator}, nil
}

func endsInQuotedEmptyCell(line string, separator rune) bool {
	line, ok := strings.CutSuffix(strings.TrimRight(line, " \t"+string(separator)), `"`)
	return ok && strings.HasSuffix(strings.TrimSpace(line), `"`)
}

func splitCells(line string, separator rune) ([]string, error) {
	hasQuotes := strings.Contains(line, `"`)
	switch {
	case !hasQuotes && separator == ' ':
		return strings.Fields(line), nil
	case !hasQuotes:
		return strings.Split(line, string(separator)), nil
	case separator == ' ':
		line = strings.TrimSpace(line)
	}
	reader := csv.NewReader(strings.NewReader(line))
	reader.Comma = separator
	reader.LazyQuotes = true
	reader.TrimLeadingSpace = separator != '\t'
	return reader.Read()
}
