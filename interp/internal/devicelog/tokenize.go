package devicelog

import (
	"iter"
	"strconv"
	"strings"
	"unicode"

	"github.com/tflrun/tflrun/internal/lazyregexp"
)

var (
	getANSIEscapePattern = lazyregexp.New(`(\x1b|\^\[|␛)\[[0-9;?]*[A-Za-z]`)
	// getASCIIColumnPattern returns a pattern for the characters after the bytes in the dumps of hexdump -C, od -z, ESP-IDF and Zephyr.
	getASCIIColumnPattern = lazyregexp.New(`^(.*?(?:^|\s)[0-9a-fA-F]{2}(?:(?: {1,2}[0-9a-fA-F]{2})+ +| {2,}))(\|.{1,18}|>.{1,16}<)$`)
	// This pattern needs four bytes, since a time of day has three fields.
	getColonSeparatedBytesPattern = lazyregexp.New(`\b[0-9a-fA-F]{2}(:[0-9a-fA-F]{2}){3,}\b`)
	// getTimePattern returns a pattern for a time of day anywhere, or minutes and seconds at the start of a line. It includes the day
	// that syslog writes before it.
	getTimePattern = lazyregexp.New(`(^[A-Z][a-z]{2} +\d+ )?\d+:\d\d:\d\d([.,:]\d{3,})*|^\W?\d+:\d\d\.\d{3}\b`)
)

// cleanLine removes terminal escapes and non-printable characters, which a serial port delivers after a reset.
func cleanLine(line string) string {
	if strings.ContainsAny(line, "\x1b^␛") {
		line = getANSIEscapePattern().ReplaceAllLiteralString(line, "")
	}
	line = strings.TrimLeftFunc(line, func(r rune) bool { return r > unicode.MaxASCII && r != '−' || unicode.IsControl(r) })
	return strings.TrimSpace(strings.Map(func(r rune) rune {
		switch {
		case r == '−':
			return '-'
		case r == 0:
			return -1
		case r > unicode.MaxASCII && unicode.IsSpace(r):
			return ' '
		}
		return r
	}, line))
}

// cutASCIIColumn removes the column of characters that ends a line of a hex dump.
func cutASCIIColumn(line string) string {
	const maxDumpLineBytes = 256
	if len(line) > maxDumpLineBytes || !strings.Contains(line, " |") && !strings.HasSuffix(line, "<") {
		return line
	}
	match := getASCIIColumnPattern().FindStringSubmatch(line)
	if match == nil || strings.HasPrefix(match[2], "| ") && isNumber(strings.Trim(match[2], "| ")) {
		return line
	}
	return strings.TrimSpace(match[1])
}

// normalizePunctuation removes times of day, and rewrites angle brackets, decimal commas and colons between bytes.
func normalizePunctuation(line string) string {
	if start := strings.LastIndexByte(line, '<'); start >= 0 && strings.HasSuffix(line, ">") {
		line = line[:start] + "[" + line[start+1:len(line)-1] + "]"
	}
	if hasColonBetweenDigits(line) {
		line = getColonSeparatedBytesPattern().ReplaceAllStringFunc(line, func(bytes string) string { return strings.ReplaceAll(bytes, ":", " ") })
		line = getTimePattern().ReplaceAllLiteralString(line, " @ ")
	}
	if !strings.Contains(line, ",") || strings.Contains(line, ".") || !strings.ContainsAny(strings.TrimRight(line, ";"), ";\t") {
		return line
	}
	for field := range strings.FieldsFuncSeq(line, func(r rune) bool { return r == ';' || r == '\t' }) {
		if strings.Contains(field, ",") && !isDecimal(strings.Replace(strings.Trim(field, `" `), ",", ".", 1)) || strings.HasSuffix(field, ",") {
			return line
		}
	}
	return strings.ReplaceAll(line, ",", ".")
}

func hasColonBetweenDigits(line string) bool {
	for i := 1; i+1 < len(line); i++ {
		if line[i] == ':' && isHexDigit(line[i-1]) && isHexDigit(line[i+1]) {
			return true
		}
	}
	return false
}

// missingValue is the token for an empty field between two separators.
const missingValue = "(empty)"

// tokenize yields the words, numbers and punctuation of a line. It drops the separators between values.
func tokenize(line string) iter.Seq[string] {
	const (
		spaces      = " \t\"'"
		separators  = ",;|"
		punctuation = "[]{}():="
	)
	return func(yield func(string) bool) {
		isAfterSeparator, hasEmptyField := false, false
		for start, end := 0, 0; start < len(line); start = end {
			end = start + 1
			switch character := line[start]; {
			case strings.IndexByte(spaces, character) >= 0:
				continue
			case strings.IndexByte(separators, character) >= 0:
				hasEmptyField = isAfterSeparator
				isAfterSeparator = true
				continue
			case strings.IndexByte(punctuation, character) < 0:
				for end < len(line) && strings.IndexByte(spaces+separators+punctuation, line[end]) < 0 {
					end++
				}
			}
			if hasEmptyField && !yield(missingValue) || !yield(line[start:end]) {
				return
			}
			isAfterSeparator, hasEmptyField = false, false
		}
	}
}

func isDigit(character byte) bool { return '0' <= character && character <= '9' }

func isHexDigit(character byte) bool {
	return isDigit(character) || 'a' <= character|0x20 && character|0x20 <= 'f'
}

func hasOnly(token string, isAllowed func(byte) bool) bool {
	for i := range len(token) {
		if !isAllowed(token[i]) {
			return false
		}
	}
	return token != ""
}

// cutHexPrefix removes 0x or 0X.
func cutHexPrefix(token string) (digits string, hasPrefix bool) {
	if len(token) > 2 && token[0] == '0' && token[1]|0x20 == 'x' {
		return token[2:], true
	}
	return token, false
}

func isHex(token string) bool {
	digits, _ := cutHexPrefix(token)
	return hasOnly(digits, isHexDigit)
}

// parseDecimal parses a number as printf, Python or a C literal writes it.
func parseDecimal(token string) (value float64, ok bool) {
	if strings.Contains(token, ".") {
		token = strings.TrimSuffix(token, "f")
	}
	magnitude := strings.TrimLeft(token, "+-")
	switch {
	case strings.EqualFold(magnitude, "nan"):
		token = magnitude // ParseFloat rejects the sign that printf writes.
	case strings.EqualFold(magnitude, "inf"), strings.EqualFold(magnitude, "infinity"):
	case magnitude == "", !isDigit(magnitude[0]) && magnitude[0] != '.', strings.ContainsAny(magnitude, "_xX"):
		return 0, false
	}
	value, err := strconv.ParseFloat(token, 64)
	return value, err == nil
}

func isDecimal(token string) bool {
	_, ok := parseDecimal(token)
	return ok
}

func isNumber(token string) bool { return isHex(token) || isDecimal(token) }

func isEllipsis(token string) bool { return strings.HasPrefix(token, "..") || token == "…" }
