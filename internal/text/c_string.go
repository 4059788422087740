package text

import (
	"fmt"
	"strings"
)

// QuoteCString returns s as a C string literal. It uses three-digit octal escapes, because a hexadecimal escape would
// consume a following digit. It also escapes the question mark, which could start a trigraph.
func QuoteCString(s string) string {
	literal := []byte{'"'}
	for _, b := range []byte(s) {
		if b < ' ' || b > '~' || strings.IndexByte(`"\?`, b) >= 0 {
			literal = fmt.Appendf(literal, `\%03o`, b)
		} else {
			literal = append(literal, b)
		}
	}
	return string(append(literal, '"'))
}
