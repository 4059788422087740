package window

import (
	"slices"
	"testing"
)

func TestSplitRunsSeparatesPaddedWindows(t *testing.T) {
	axis := Axis{InputSize: 9, OutputSize: 5, KernelSize: 3, Stride: 2, Dilation: 1, Padding: 1}
	expected := []Run{
		{FirstOutput: 0, OutputCount: 1, FirstInput: 0, TapCount: 2},
		{FirstOutput: 1, OutputCount: 3, FirstInput: 1, TapCount: 3},
		{FirstOutput: 4, OutputCount: 1, FirstInput: 7, TapCount: 2},
	}
	if actual := axis.SplitRuns(); !slices.Equal(actual, expected) {
		t.Errorf("SplitRuns() = %+v, expected %+v", actual, expected)
	}
}

func TestPaddedSizeCoversFullTiles(t *testing.T) {
	axis := Axis{InputSize: 5, OutputSize: 5, KernelSize: 3, Stride: 1, Dilation: 2, Padding: 2}
	for tileSize, expected := range map[int]int{1: 9, 4: 12} {
		if actual := axis.PaddedSize(tileSize); actual != expected {
			t.Errorf("PaddedSize(%d) = %d, expected %d", tileSize, actual, expected)
		}
	}
}
