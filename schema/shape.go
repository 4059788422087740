package schema

import (
	"math"
	"strconv"
	"strings"
)

// Shape lists a tensor's dimensions, outermost first. A scalar has none.
type Shape []int

// maxElementCount keeps the byte size of the widest element type within an int.
const maxElementCount = math.MaxInt / 16

// Elements returns the product of the dimensions. It is meaningful only for a Valid shape.
func (s Shape) Elements() int {
	count := 1
	for _, d := range s {
		count *= d
	}
	return count
}

// Valid reports whether no dimension is negative and no product of dimensions, in bytes, can overflow an int.
func (s Shape) Valid() bool {
	count := 1
	for _, d := range s {
		if d < 0 || d > math.MaxInt32 || d > maxElementCount/count {
			return false
		}
		count *= max(d, 1)
	}
	return true
}

// String formats the shape as [1,224,224,3].
func (s Shape) String() string {
	parts := make([]string, len(s))
	for i, d := range s {
		parts[i] = strconv.Itoa(d)
	}
	return "[" + strings.Join(parts, ",") + "]"
}
