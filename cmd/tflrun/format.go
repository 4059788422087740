package main

import (
	"fmt"
	"strings"
	"unicode/utf8"

	"github.com/tflrun/tflrun/internal/text"
)

// maxNameWidth is the maximum length in characters of a name in a table.
const maxNameWidth = 60

// printColumns prints a table. Each character of align is < or >, for one column.
func (c *console) printColumns(align string, rows [][]any) { c.print(appendColumns(nil, align, rows)) }

// appendColumns appends the table that printColumns prints.
func appendColumns(buffer []byte, align string, rows [][]any) []byte {
	widths := make([]int, len(align))
	for _, row := range rows {
		for i, cell := range row {
			widths[i] = max(widths[i], utf8.RuneCountInString(formatPrintable("%v", cell)))
		}
	}
	for _, row := range rows {
		var line strings.Builder
		for i, cell := range row {
			width := widths[i]
			if align[i] == '<' {
				width = -width
			}
			fmt.Fprintf(&line, "%*s  ", width, formatPrintable("%v", cell))
		}
		buffer = append(buffer, strings.TrimRight(line.String(), " ")+"\n"...)
	}
	return buffer
}

func formatThreadCount(count int) string { return text.FormatCount(count, "thread", "threads") }

func formatDuration(microseconds float64) string {
	return formatWithUnit(microseconds*1e3, 1000, " ns", " us", " ms", " s")
}

func formatBytes(bytes int64) string {
	return formatWithUnit(float64(bytes), 1024, " B", " KiB", " MiB", " GiB")
}

// formatWithUnit formats four significant digits in the largest unit that fits. Each unit is base times the one before.
func formatWithUnit(value, base float64, units ...string) string {
	for ; value >= base && len(units) > 1; units = units[1:] {
		value /= base
	}
	if value >= 1000 {
		return fmt.Sprintf("%.0f%s", value, units[0])
	}
	return fmt.Sprintf("%.4g%s", value, units[0])
}

func formatMACCount(macs int64) string {
	if macs == 0 {
		return ""
	}
	return formatWithUnit(float64(macs), 1000, "", "k", "M", "G")
}

func formatPercent(fraction float64) string { return fmt.Sprintf("%.1f%%", 100*fraction) }

// truncateName keeps both ends of a long name, since converters put the distinguishing part at either end.
func truncateName(name string, width int) string {
	runes := []rune(name)
	if len(runes) <= width {
		return name
	}
	prefixLength := (width - 3) * 2 / 3
	return string(runes[:prefixLength]) + "..." + string(runes[len(runes)-(width-3-prefixLength):])
}

// jsonFloat is a number that may not be finite. JSON has no such numbers, so it then becomes "NaN", "Infinity" or
// "-Infinity", which the number parsers of Python and JavaScript both read.
type jsonFloat float64

func (f jsonFloat) MarshalJSON() ([]byte, error) {
	return text.AppendJSONFloat(nil, float64(f), 64), nil
}
