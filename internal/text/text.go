// Package text reads text files in common encodings, and escapes untrusted text for output.
package text

import (
	"bufio"
	"bytes"
	"io"
	"math"
	"strconv"
	"strings"
	"unicode/utf8"

	"github.com/tflrun/tflrun/internal/lazyregexp"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// NewReader decodes UTF-8, or UTF-16 with a byte order mark.
func NewReader(r io.Reader) io.Reader {
	return transform.NewReader(r, unicode.BOMOverride(transform.Nop))
}

// NewLineScanner scans the text of NewReader in lines of up to maxBytes that end in LF, CRLF or CR.
func NewLineScanner(r io.Reader, maxBytes int) *bufio.Scanner {
	lines := bufio.NewScanner(NewReader(r))
	lines.Buffer(nil, maxBytes)
	// The scanner passes a long line again after each read. Skipping the part already searched keeps the time linear.
	searchedBytes := 0
	lines.Split(func(data []byte, atEOF bool) (int, []byte, error) {
		end := len(data)
		if index := bytes.IndexAny(data[searchedBytes:], "\r\n"); index >= 0 {
			end = searchedBytes + index
		}
		rest := data[end:]
		if len(data) == 0 || !atEOF && (len(rest) == 0 || string(rest) == "\r") {
			searchedBytes = end
			return 0, nil, nil
		}
		searchedBytes = 0
		if bytes.HasPrefix(rest, []byte("\r\n")) {
			return end + 2, data[:end], nil
		}
		return min(end+1, len(data)), data[:end], nil
	})
	return lines
}

// EscapeNonPrintable escapes what a terminal would interpret or hide, such as control characters and invalid UTF-8.
func EscapeNonPrintable(s string) string {
	var out strings.Builder
	for len(s) > 0 {
		r, size := utf8.DecodeRuneInString(s)
		if strconv.IsGraphic(r) && (r != utf8.RuneError || size > 1) {
			out.WriteRune(r)
		} else {
			out.WriteString(strings.Trim(strconv.Quote(s[:size]), `"`))
		}
		s = s[size:]
	}
	return out.String()
}

// The pattern also matches after a semicolon, which is the field separator of spreadsheets in many locales.
var getFormulaPrefixPattern = lazyregexp.New(`(^|;)([\s"]*[=+@-])`)

// EscapeCell escapes text for a CSV or TSV field: no line breaks or tabs, and an apostrophe before a spreadsheet formula.
func EscapeCell(s string) string {
	return getFormulaPrefixPattern().ReplaceAllString(EscapeNonPrintable(s), "$1'$2")
}

// FormatCount formats count, followed by the singular or plural noun.
func FormatCount(count int, singular, plural string) string {
	if count == 1 {
		return "1 " + singular
	}
	return strconv.Itoa(count) + " " + plural
}

// AppendJSONFloat appends a float32 or float64, as bitCount says. A non-finite value becomes "NaN", "Infinity" or "-Infinity".
func AppendJSONFloat(out []byte, x float64, bitCount int) []byte {
	switch {
	case math.IsNaN(x):
		return append(out, `"NaN"`...)
	case math.IsInf(x, 1):
		return append(out, `"Infinity"`...)
	case math.IsInf(x, -1):
		return append(out, `"-Infinity"`...)
	}
	return strconv.AppendFloat(out, x, 'g', -1, bitCount)
}
