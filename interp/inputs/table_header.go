package inputs

import (
	"errors"
	"fmt"
	"io"
	"slices"
	"strconv"
	"strings"
	"unicode"

	"github.com/tflrun/tflrun/internal/option"
)

// Header says whether a table starts with a header row.
type Header string

// The values of Header. The zero value skips leading rows of column names, and rejects a row that could also be data.
const (
	// HeaderYes skips the first row whatever it holds, along with any title or unit rows.
	HeaderYes Header = "yes"
	// HeaderNo reads every row as data.
	HeaderNo Header = "no"
)

// maxHeaderRowCount bounds the rows that are buffered before the first row of numbers.
const maxHeaderRowCount = 1 << 12

// missingValueWords lists, in lowercase, words that spreadsheets, databases and loggers write in place of a number.
var missingValueWords = []string{
	"na", "n/a", "n.a.", "n.a", "<na>", "n/d", "n.d.", "k.a.", "nat", "null", "(null)", `\n`, "nil", "none", "undefined",
	"missing", "unknown", "invalid", "err", "error", "ovf", "overflow", "no data", "no value", "not available", "true", "false",
}

// isColumnName reports whether a cell can only be a name, and not a missing or malformed value such as n/a, #DIV/0! or 5%.
func isColumnName(cell string) bool {
	firstAlphanumeric := strings.TrimLeftFunc(cell, func(r rune) bool { return !unicode.IsLetter(r) && !unicode.IsDigit(r) })
	lowercase := strings.ToLower(cell)
	switch {
	case strings.IndexFunc(firstAlphanumeric, unicode.IsLetter) != 0, slices.Contains(missingValueWords, lowercase):
		return false
	case strings.HasPrefix(cell, "#"):
		return cell != strings.ToUpper(cell) // Spreadsheet errors are uppercase in every language.
	}
	return !strings.HasPrefix(lowercase, "err:") && !strings.HasPrefix(lowercase, "nan(") && !strings.HasPrefix(lowercase, "-nan")
}

// isDefaultHeader reports whether cells are 0, 1, 2 and so on, which pandas writes for unnamed columns.
func isDefaultHeader(cells []string) bool {
	for i, cell := range cells {
		if cell != strconv.Itoa(i) {
			return false
		}
	}
	return len(cells) > 0
}

// startsWithIndexHeader reports whether the first of several cells is what pandas or R writes above an unnamed index column.
func startsWithIndexHeader(cells []string) bool {
	return len(cells) > 1 && (cells[0] == "" || cells[0] == "Unnamed: 0")
}

// tableHeader describes the rows that precede a table's data.
type tableHeader struct {
	rowCount int
	// namesRow is the first of those rows that spans all columns, unlike a title. Its cells are nil if there is none.
	namesRow       tableRow
	hasIndexColumn bool
}

// getValues returns a data row's cells without the index column.
func (h *tableHeader) getValues(row tableRow) []string {
	if h.hasIndexColumn {
		return row.cells[1:]
	}
	return row.cells
}

// readTableHeader reads up to and including the first data row, which it returns. That row may be invalid, or pandas'
// default header: only the row count can tell the latter from data.
func readTableHeader(scanner *rowScanner, mode Header) (tableHeader, tableRow, error) {
	var candidates []tableRow
	for len(candidates) < maxHeaderRowCount {
		row, err := scanner.readRow()
		if errors.Is(err, io.EOF) {
			break
		}
		if err != nil {
			return tableHeader{}, tableRow{}, err
		}
		isCandidate := !slices.ContainsFunc(row.cells, isNumber) ||
			startsWithIndexHeader(row.cells) && isDefaultHeader(row.cells[1:]) ||
			mode == HeaderYes && len(candidates) == 0
		if mode == HeaderNo || !isCandidate {
			return classifyHeaderRows(candidates, row, mode)
		}
		candidates = append(candidates, row)
	}
	return tableHeader{}, tableRow{}, errors.New("the file holds no rows of numbers")
}

// classifyHeaderRows checks that each of the candidates, the rows before firstNumericRow, is a title, names or units.
// It returns the first data row, which is a candidate if one follows the names and has a missing value.
func classifyHeaderRows(candidates []tableRow, firstNumericRow tableRow, mode Header) (tableHeader, tableRow, error) {
	var h tableHeader
	columnCount := len(firstNumericRow.cells)
	for _, row := range candidates {
		followsNames := h.namesRow.cells != nil
		spansAllColumns := len(row.cells) >= columnCount && (row.separator == firstNumericRow.separator || row.separator != ' ')
		if !followsNames && spansAllColumns && startsWithIndexHeader(row.cells) {
			h.hasIndexColumn = true
		}
		cells := h.getValues(row)
		if row.separator == ' ' && (columnCount == 1 || !spansAllColumns) {
			cells = []string{strings.Join(cells, " ")} // The words are one cell of text.
		}
		hasName := slices.ContainsFunc(cells, isColumnName)
		hasOnlyNames := hasName && !slices.ContainsFunc(cells, func(cell string) bool { return !isColumnName(cell) })
		// Column names are distinct, whereas an error text tends to fill a row.
		isRepetition := !slices.ContainsFunc(cells, func(cell string) bool { return cell != cells[0] })
		var isHeader bool
		switch {
		case followsNames && !hasName:
			return h, row, nil
		case followsNames:
			isHeader = hasOnlyNames && !isRepetition
		case !spansAllColumns:
			isHeader = hasName
		default:
			isHeader = hasOnlyNames && (len(cells) == 1 || !isRepetition) || h.hasIndexColumn && isDefaultHeader(cells)
		}
		if !isHeader && mode != HeaderYes {
			return h, row, fmt.Errorf("line %d, %s, may be a header or a row with missing values; if it is a header, set %s",
				row.lineNumber, row.formatExcerpt(), option.Header.WithValue(HeaderYes))
		}
		if spansAllColumns && !followsNames {
			h.namesRow = row
		}
		h.rowCount++
	}
	return h, firstNumericRow, nil
}

// formatExcerpt quotes the start of a row.
func (r tableRow) formatExcerpt() string {
	const maxCellCount = 8
	excerpt := strings.Join(r.cells[:min(len(r.cells), maxCellCount)], string(r.separator))
	if len(r.cells) > maxCellCount {
		excerpt += string(r.separator) + "..."
	}
	return fmt.Sprintf("%.80q", excerpt)
}
