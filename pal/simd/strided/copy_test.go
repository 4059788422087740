package strided

import (
	"slices"
	"testing"

	"github.com/tflrun/tflrun/internal/simdtest"
)

// generateAxes returns the axes that read a dense tensor in another order, reversing, skipping and repeating some axes.
func generateAxes(tc simdtest.Case, runBytes int) (axes []Axis, dstBytes, srcBytes, srcOffset int) {
	srcBytes = runBytes
	for range tc.IntBetween(1, 4) {
		count := simdtest.Choose(tc, tc.IntBetween(1, 4), tc.IntBetween(2, 9), tc.IntBetween(8, 40), tc.IntBetween(30, 300), tc.IntBetween(1, 20_000))
		count = max(min(count, 100_000/srcBytes, 100_000/(runBytes*countPositions(axes))), 1)
		step := simdtest.Choose(tc, 1, 1, 1, 1, 1, -1, 2, -3, 0)
		axes = append(axes, Axis{Count: count, SrcStride: step * srcBytes})
		srcOffset -= (count - 1) * min(step, 0) * srcBytes
		srcBytes *= (count-1)*max(step, -step) + 1
	}
	tc.Shuffle(len(axes), func(i, j int) { axes[i], axes[j] = axes[j], axes[i] })
	dstBytes = runBytes
	for i := range axes {
		axes[i].DstStride = dstBytes + simdtest.Choose(tc, 0, 0, 0, 0, 0, 1, runBytes, tc.IntN(30))
		dstBytes += (axes[i].Count - 1) * axes[i].DstStride
	}
	return axes, dstBytes, srcBytes, srcOffset
}

func countPositions(axes []Axis) int {
	count := 1
	for _, a := range axes {
		count *= a.Count
	}
	return count
}

func copyNaively(dst []byte, dstOffset int, src []byte, srcOffset, runBytes int, axes []Axis) {
	if len(axes) == 0 {
		copy(dst[dstOffset:], src[srcOffset:srcOffset+runBytes])
		return
	}
	for i := range axes[0].Count {
		copyNaively(dst, dstOffset+i*axes[0].DstStride, src, srcOffset+i*axes[0].SrcStride, runBytes, axes[1:])
	}
}

func TestCopier(t *testing.T) {
	simdtest.Run(t, 1500, func(tc simdtest.Case) {
		runBytes := simdtest.Choose(tc, 1, 1, 1, 2, 2, 3, 4, 4, 8, tc.IntBetween(5, 33), tc.IntBetween(16, 600))
		axes, dstBytes, srcBytes, srcOffset := generateAxes(tc, runBytes)
		dst, src := simdtest.RandomInts[uint8](tc, dstBytes, 0, 255), simdtest.RandomInts[uint8](tc, srcBytes, 0, 255)
		expected := slices.Clone(dst)
		copyNaively(expected, 0, src, srcOffset, runBytes, axes)
		copier := Select(tc.ISA).NewCopier(runBytes, axes)
		copier.Run(dst, 0, src, srcOffset)
		if !slices.Equal(dst, expected) {
			tc.Fatalf("runs of %d along %v differ from the naive copy", runBytes, axes)
		}
	})
}

func TestGatherAndScatter(t *testing.T) {
	simdtest.Run(t, 200, func(tc simdtest.Case) {
		runBytes, runCount := simdtest.Choose(tc, 1, 2, 4, 8, tc.IntBetween(1, 40), tc.IntBetween(32, 1500)), tc.IntBetween(1, 20)
		src, offsets := simdtest.RandomInts[uint8](tc, runCount*runBytes, 0, 255), tc.Perm(runCount)
		var expected []byte
		for i := range offsets {
			offsets[i] *= runBytes
			expected = append(expected, src[offsets[i]:][:runBytes]...)
		}
		gathered := simdtest.NewGuarded[byte](tc, len(src))
		Select(tc.ISA).SelectGather(runBytes)(gathered, src, offsets, runBytes)
		simdtest.AssertEqual(tc, gathered, expected)
		if 8%runBytes == 0 {
			restored := simdtest.NewGuarded[byte](tc, len(src))
			SelectScatter(runBytes)(restored, gathered, offsets, runBytes)
			simdtest.AssertEqual(tc, restored, src)
		}
	})
}

func TestCopy(t *testing.T) {
	simdtest.Run(t, 150, func(tc simdtest.Case) {
		unit := simdtest.Choose(tc, 1, 1, 1, 1, 1, 1, 1, 192) // which can pass maxCachedCopyBytes
		actual := simdtest.RandomInts[uint8](tc, unit*tc.IntBetween(1, 12_000), 0, 255)
		expected := slices.Clone(actual)
		to, from, size := unit*tc.IntN(len(actual)/unit), unit*tc.IntN(len(actual)/unit), tc.IntN(unit*4000)
		copy(expected[to:], expected[from:min(from+size, len(actual))])
		Select(tc.ISA).Copy(actual[to:], actual[from:min(from+size, len(actual))])
		simdtest.AssertEqual(tc, actual, expected)
	})
}
