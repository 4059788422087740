package ops

import (
	"math"

	"github.com/tflrun/tflrun/schema"
)

// toDimension converts size to a dimension. One that overflows int becomes a value that SetShape rejects.
func toDimension(size int64) int {
	if size != int64(int(size)) {
		return math.MinInt
	}
	return int(size)
}

// multiplySizes returns a * b, or -1 on overflow, which ReserveScratch treats as too large.
func multiplySizes(a, b int) int {
	if !(schema.Shape{a, b}).Valid() {
		return -1
	}
	return a * b
}
