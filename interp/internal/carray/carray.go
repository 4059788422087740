// Package carray extracts a model from C or C++ source, in which firmware keeps it as an array of bytes.
package carray

import (
	"bytes"
	"errors"
	"fmt"
	"strconv"
	"unicode/utf16"

	"github.com/tflrun/tflrun/schema"
)

// ErrNoModel reports text in which no array starts like a model.
var ErrNoModel = errors.New("no array in the source holds a TFLite model; a header may only declare it")

// identifierEnd is the offset of the end of a flatbuffer's file identifier.
const identifierEnd = 8

// HasModelIdentifier reports whether data starts like a .tflite or Circle file.
func HasModelIdentifier(data []byte) bool {
	return len(data) >= identifierEnd && (string(data[4:identifierEnd]) == "TFL3" || string(data[4:identifierEnd]) == "CIR0")
}

// Extract returns the bytes of the only array in source that holds a model. An array is a list of integer or character
// literals, with or without braces, or a sequence of string literals. source is UTF-8, or UTF-16LE with a byte order
// mark, which PowerShell's redirection writes.
func Extract(source []byte) ([]byte, error) {
	if bytes.HasPrefix(source, []byte("\xff\xfe")) {
		source = []byte(string(utf16.Decode(schema.View[uint16](source[:len(source)&^1]))))
	}
	s := &scanner{source: source}
	var model []byte
	var modelOffset int
	isAfterBrace := false
	for token := s.readToken(); len(token) > 0; token = s.readToken() {
		if !isLiteral(token) {
			isAfterBrace = token[0] == '{'
			continue
		}
		offset := s.offset
		values, end := s.readArray(token)
		switch {
		case !HasModelIdentifier(values):
		case model != nil:
			return nil, fmt.Errorf("the arrays at lines %d and %d both hold a model; keep only one", s.findLine(modelOffset), s.findLine(offset))
		case len(end) == 0 && isAfterBrace:
			return nil, fmt.Errorf("the array at line %d has no closing brace, so the file is truncated", s.findLine(offset))
		case len(end) > 0 && end[0] != '}' && end[0] != ';':
			return nil, fmt.Errorf("line %d: unexpected %.20q in the array, whose elements must be bytes", s.findLine(s.offset), end)
		default:
			model = values
			modelOffset = offset
		}
		isAfterBrace = len(end) > 0 && end[0] == '{'
	}
	if model == nil {
		return nil, ErrNoModel
	}
	return model, nil
}

// scanner splits C source into tokens, without its comments.
type scanner struct {
	source []byte
	offset int
}

func (s *scanner) findLine(offset int) int { return 1 + bytes.Count(s.source[:offset], []byte("\n")) }

func isDigit(c byte) bool { return c >= '0' && c <= '9' }

func isWordCharacter(c byte) bool { return isDigit(c) || c|0x20 >= 'a' && c|0x20 <= 'z' || c == '_' }

func isLiteral(token []byte) bool {
	return isDigit(token[0]) || len(token) > 1 && (token[0] == '-' || token[0] == '"' || token[0] == '\'')
}

// skipPast advances beyond the next terminator, or to the end.
func (s *scanner) skipPast(terminator string) {
	_, rest, _ := bytes.Cut(s.source[s.offset:], []byte(terminator))
	s.offset = len(s.source) - len(rest)
}

// readToken returns a word, a number with its sign, a quoted literal or one other character. It is empty at the end.
func (s *scanner) readToken() []byte {
	for s.offset < len(s.source) {
		start := s.offset
		c := s.source[start]
		s.offset++
		var next byte
		if s.offset < len(s.source) {
			next = s.source[s.offset]
		}
		switch {
		case c <= ' ' || c == '\\': // A backslash continues the line of a macro.
			continue
		case c == '/' && next == '/':
			s.skipPast("\n")
			continue
		case c == '/' && next == '*':
			s.offset++
			s.skipPast("*/")
			continue
		case c == '"' || c == '\'':
			s.skipQuoted(c)
		case isWordCharacter(c) || c == '-' && isDigit(next):
			for s.offset < len(s.source) && isWordCharacter(s.source[s.offset]) {
				s.offset++
			}
		}
		return s.source[start:s.offset]
	}
	return nil
}

// skipQuoted advances beyond the closing quote, or the end of the line.
func (s *scanner) skipQuoted(quote byte) {
	for s.offset < len(s.source) {
		c := s.source[s.offset]
		s.offset++
		if c == quote || c == '\n' {
			return
		}
		if c == '\\' {
			s.offset = min(s.offset+1, len(s.source))
		}
	}
}

// readArray returns the bytes of the literals that start with token, and the first token that is not part of them.
func (s *scanner) readArray(token []byte) (values, end []byte) {
	for len(token) > 0 && isLiteral(token) {
		isString := token[0] == '"'
		var ok bool
		if values, ok = appendLiteral(values, token); !ok {
			break
		}
		token = s.readToken()
		if len(token) > 0 && token[0] == ',' {
			token = s.readToken()
		} else if !isString {
			break
		}
	}
	return values, token
}

// appendLiteral appends the bytes of a literal. It reports false if the literal is malformed, or out of range.
func appendLiteral(values, token []byte) ([]byte, bool) {
	quote := token[0]
	if quote != '"' && quote != '\'' {
		for token[len(token)-1]|0x20 == 'u' {
			token = token[:len(token)-1]
		}
		value, err := strconv.ParseInt(string(token), 0, 16)
		return append(values, byte(value)), err == nil && value >= -128 && value <= 255
	}
	if token[len(token)-1] != quote {
		return values, false
	}
	for content := token[1 : len(token)-1]; len(content) > 0; {
		value, length := decodeCharacter(content)
		if length == 0 {
			return values, false
		}
		values = append(values, value)
		content = content[length:]
	}
	return values, true
}

// decodeCharacter returns the first character or C escape sequence of content, and its length, which is 0 if it is malformed.
func decodeCharacter(content []byte) (value byte, length int) {
	const escapes, escaped = `abfnrtv\'"?`, "\a\b\f\n\r\t\v\\'\"?"
	if content[0] != '\\' {
		return content[0], 1
	}
	if len(content) == 1 {
		return 0, 0
	}
	if index := bytes.IndexByte([]byte(escapes), content[1]); index >= 0 {
		return escaped[index], 2
	}
	start, base, maxEnd, digits := 1, 8, 4, "01234567"
	if content[1] == 'x' {
		start, base, maxEnd, digits = 2, 16, len(content), "0123456789abcdefABCDEF"
	}
	sequence := content[start:min(maxEnd, len(content))]
	digitCount := len(sequence) - len(bytes.TrimLeft(sequence, digits))
	number, err := strconv.ParseUint(string(sequence[:digitCount]), base, 8)
	if err != nil {
		return 0, 0
	}
	return byte(number), start + digitCount
}
