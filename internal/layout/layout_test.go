package layout

import (
	"math/rand/v2"
	"testing"

	"github.com/tflrun/tflrun/schema"
)

// generateView returns a random reshaped, sliced, broadcast and transposed view of elementCount elements.
func generateView(random *rand.Rand, elementCount int) Layout {
	var axes []Axis
	offset := 0
	for stride := 1; stride < elementCount; {
		count := 2 + random.IntN(elementCount/stride-1)
		for elementCount/stride%count != 0 {
			count++
		}
		a := Axis{count, stride}
		stride *= count
		switch random.IntN(8) {
		case 0:
			first := random.IntN(count)
			offset += first * a.Stride
			a.Count = 1 + random.IntN(count-first)
		case 1:
			axes = append(axes, Axis{Count: 2})
		}
		axes = append(axes, a)
	}
	random.Shuffle(len(axes), func(i, j int) { axes[i], axes[j] = axes[j], axes[i] })
	return New(offset, axes...)
}

func checkOffsets(t *testing.T, actual Layout, elementCount int, locateExpected func(index int) int) {
	t.Helper()
	if actual.ElementCount() != elementCount {
		t.Fatalf("%v has %d elements, expected %d", actual, actual.ElementCount(), elementCount)
	}
	for index := range elementCount {
		if offset, expected := actual.Locate(index), locateExpected(index); offset != expected {
			t.Fatalf("%v maps index %d to %d, expected %d", actual, index, offset, expected)
		}
	}
}

func TestOperationsKeepOffsets(t *testing.T) {
	const caseCount = 2000
	random := rand.New(rand.NewPCG(1, 2))
	var composedCount, invertedCount, splitCount int
	for range caseCount {
		inner := generateView(random, []int{24, 64, 90}[random.IntN(3)])
		outer := generateView(random, inner.ElementCount())
		if composed, ok := outer.Compose(inner); ok {
			composedCount++
			checkOffsets(t, composed, outer.ElementCount(), func(index int) int { return inner.Locate(outer.Locate(index)) })
		}
		if inverse, ok := inner.Invert(); ok {
			invertedCount++
			checkOffsets(t, NewDense(inner.ElementCount()), inverse.ElementCount(), func(index int) int { return inverse.Locate(inner.Locate(index)) })
		}
		width := 1 + random.IntN(4)
		if rows, stride, ok := inner.SplitRows(width); ok {
			splitCount++
			checkOffsets(t, inner, rows.ElementCount()*width, func(index int) int { return rows.Locate(index/width) + index%width*stride })
		}
		distinct, indices := inner.RemoveBroadcasts()
		checkOffsets(t, inner, indices.ElementCount(), func(index int) int { return distinct.Locate(indices.Locate(index)) })
	}
	if min(composedCount, invertedCount, splitCount) < caseCount/4 {
		t.Errorf("of %d cases, only %d were composed, %d inverted and %d split", caseCount, composedCount, invertedCount, splitCount)
	}
}

func TestBroadcastOfTransposedBlocks(t *testing.T) {
	expected := []int{0, 2, 1, 3, 0, 2, 1, 3, 4, 6, 5, 7, 4, 6, 5, 7}
	actual := NewBroadcast(schema.Shape{2, 1}, schema.Shape{1, 2, 2}, Axis{2, 1}, Axis{2, 2})
	checkOffsets(t, actual, len(expected), func(index int) int { return expected[index] })
}
