package nms

import (
	"testing"

	"github.com/tflrun/tflrun/internal/simdtest"
)

func TestOverlapsAny(t *testing.T) {
	simdtest.Run(t, 1000, func(tc simdtest.Case) {
		if !Select(tc.ISA).HasOverlapsAny() {
			return
		}
		// Integer coordinates produce overlaps that equal the threshold.
		generateBox := func() [4]float32 {
			top, left := float32(tc.IntBetween(-6, 6)), float32(tc.IntBetween(-6, 6))
			return [4]float32{top, left, top + float32(tc.IntN(6)), left + float32(tc.IntN(6))}
		}
		area := func(b [4]float32) float32 { return max(b[2]-b[0], 0) * max(b[3]-b[1], 0) }
		b, count, threshold, expected := generateBox(), tc.IntN(40), simdtest.Choose[float32](tc, 0.125, 0.25, 0.5, 1), false
		stride := count + tc.IntN(3)
		coordinates := simdtest.NewGuarded[float32](tc, 3*stride+count)
		for i := range count {
			c := generateBox()
			for coordinate, x := range c {
				coordinates[coordinate*stride+i] = x
			}
			intersection := area([4]float32{max(b[0], c[0]), max(b[1], c[1]), min(b[2], c[2]), min(b[3], c[3])})
			expected = expected || intersection/(area(b)+area(c)-intersection) >= threshold
		}
		simdtest.AssertEqual(tc, []bool{Select(tc.ISA).OverlapsAny(coordinates, stride, count, b[0], b[1], b[2], b[3], threshold)}, []bool{expected})
	})
}
