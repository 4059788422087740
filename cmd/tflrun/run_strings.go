package main

import (
	"fmt"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/tflrun/tflrun/internal/memlimit"
	"github.com/tflrun/tflrun/interp"
)

// summarizeStrings returns a line with the first strings of a tensor, quoted and truncated.
func summarizeStrings(t *interp.Tensor) ([]string, error) {
	const maxCharacterCount = 200
	values, err := t.Strings()
	parts := []string{"values"}
	for _, value := range values[:min(len(values), maxListedValues)] {
		quoted := fmt.Sprintf("%.*q", maxCharacterCount, value)
		if utf8.RuneCountInString(value) > maxCharacterCount {
			quoted += "..."
		}
		parts = append(parts, quoted)
	}
	if len(values) > maxListedValues {
		parts = append(parts, "...")
	}
	return []string{strings.Join(parts, " ")}, err
}

// appendJSONStrings appends the elements of a string tensor as a JSON array. JSON cannot hold a string that is not valid UTF-8,
// so that becomes an object with its bytes in Base64.
func appendJSONStrings(buffer []byte, t *interp.Tensor) ([]byte, error) {
	values, err := t.Strings()
	if err != nil {
		return nil, err
	}
	buffer = append(buffer, '[')
	for i, value := range values {
		var element any = value
		if !utf8.ValidString(value) {
			element = map[string][]byte{"base64": []byte(value)}
		}
		encoded := encodeJSON(element)
		if addedBytes := len(encoded) + 1; cap(buffer)-len(buffer) < addedBytes {
			if err := memlimit.Allocate(int64(cap(buffer)+addedBytes)*5/4, func() { buffer = slices.Grow(buffer, addedBytes) }); err != nil {
				return nil, err
			}
		}
		if i > 0 {
			buffer = append(buffer, ',')
		}
		buffer = append(buffer, encoded...)
	}
	return append(buffer, ']'), nil
}
