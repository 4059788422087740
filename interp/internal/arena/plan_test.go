package arena

import (
	"math/rand/v2"
	"testing"
	"unsafe"
)

// checkLayout fails unless the layout is aligned, and blocks overlap only as allowed. It returns the peak of live bytes.
func checkLayout(t *testing.T, blocks []Block, layout Layout) (peakBytes int64) {
	t.Helper()
	for i, a := range blocks {
		offset := layout.Offsets[i]
		if offset%MinAlignment != 0 || offset < 0 || offset+a.Size > layout.Size {
			t.Fatalf("block %d of %d bytes has the offset %d in an arena of %d bytes", i, a.Size, offset, layout.Size)
		}
		var liveBytes int64
		for j, b := range blocks {
			if b.FirstUse > a.FirstUse || b.LastUse < a.FirstUse {
				continue
			}
			liveBytes += b.Size
			mayOverlap := a.Overlap != nil && a.Overlap.Block == j && offset+a.Overlap.Distance <= layout.Offsets[j]
			if i != j && !mayOverlap && max(offset, layout.Offsets[j]) < min(offset+a.Size, layout.Offsets[j]+b.Size) {
				t.Fatalf("blocks %d and %d overlap", i, j)
			}
		}
		peakBytes = max(peakBytes, liveBytes)
	}
	if lowerBound := ComputeLowerBound(blocks); lowerBound > min(peakBytes, layout.Size) {
		t.Fatalf("the lower bound of %d bytes exceeds the peak of %d or the layout of %d", lowerBound, peakBytes, layout.Size)
	}
	return peakBytes
}

// generateBlocks returns the outputs of a sequential network. With skipProbability, an output also feeds a skip connection
// of fewer than maxSkipLength layers.
func generateBlocks(random *rand.Rand, layerCount int, skipProbability float64, maxSkipLength int) []Block {
	blocks := make([]Block, layerCount)
	for i := range blocks {
		blocks[i] = Block{Size: random.Int64N(1 << (10 + random.IntN(11))), FirstUse: i, LastUse: i + 1}
		if random.Float64() < skipProbability {
			blocks[i].LastUse += random.IntN(maxSkipLength)
		}
	}
	return blocks
}

func TestPlanIsNearPeakLiveBytes(t *testing.T) {
	random := rand.New(rand.NewPCG(3, 4))
	for iteration := range 500 {
		blocks := generateBlocks(random, 1+random.IntN(200), random.Float64(), 1+random.IntN(20))
		layout := Plan(blocks, 0)
		peakBytes := checkLayout(t, blocks, layout)
		if layout.Size > peakBytes+peakBytes/10 {
			t.Errorf("iteration %d: %d bytes for a peak of %d", iteration, layout.Size, peakBytes)
		}
	}
}

func TestAlignmentDependsOnBlockSizes(t *testing.T) {
	for sizes, expected := range map[[2]int64]int64{
		{16, 16}: 32, {1, 16}: 24, {192, 96}: 288, {640, 8}: 656, {10_001, 9_001}: 10_048 + 9_024,
	} {
		blocks := []Block{{Size: sizes[0]}, {Size: sizes[1]}}
		layout := Plan(blocks, 0)
		checkLayout(t, blocks, layout)
		if layout.Size != expected {
			t.Errorf("blocks of %v bytes take %d, expected %d", sizes, layout.Size, expected)
		}
	}
}

func TestPlanWithOverlaps(t *testing.T) {
	const iterationCount = 300
	random := rand.New(rand.NewPCG(7, 8))
	belowPeakCount := 0
	for range iterationCount {
		blocks := generateBlocks(random, 2+random.IntN(60), random.Float64()/2, 1+random.IntN(5))
		for i := 1; i < len(blocks); i++ {
			blocks[i].Size += 1 << 19
			if blocks[i-1].LastUse == i {
				blocks[i].Overlap = &Overlap{Block: i - 1, Distance: random.Int64N(1 + blocks[i].Size>>random.IntN(6))}
			}
		}
		layout := Plan(blocks, 0)
		if layout.Size < checkLayout(t, blocks, layout) {
			belowPeakCount++
		}
	}
	if belowPeakCount < iterationCount/4 {
		t.Errorf("only %d of %d layouts are smaller than their peak of live bytes", belowPeakCount, iterationCount)
	}
}

func TestPlanBeyondMaxInterferenceCount(t *testing.T) {
	blocks := generateBlocks(rand.New(rand.NewPCG(5, 6)), 4000, 1, 2000)
	layout := Plan(blocks, 0)
	peakBytes := checkLayout(t, blocks, layout)
	if layout.Size > peakBytes+peakBytes/10 {
		t.Errorf("%d bytes for a peak of %d", layout.Size, peakBytes)
	}
}

func TestPlanWithOnlyEmptyBlocks(t *testing.T) {
	for _, blocks := range [][]Block{nil, {{Size: 0, FirstUse: 3, LastUse: 4}}} {
		if layout := Plan(blocks, 0); layout.Size != 0 || len(layout.Offsets) != len(blocks) {
			t.Errorf("layout of %+v is %+v", blocks, layout)
		}
	}
}

func TestEnsureAligned(t *testing.T) {
	getAddress := func(data []byte) uintptr { return uintptr(unsafe.Pointer(&data[0])) }
	buffer := []byte("0123456789abcdefghijklmnopqrstuvwxyz")
	for offset := range 8 {
		data := buffer[offset:]
		actual := EnsureAligned(data, 8)
		isCopy := &actual[0] != &data[0]
		if getAddress(actual)%8 != 0 || string(actual) != string(data) || isCopy != (getAddress(data)%8 != 0) {
			t.Errorf("offset %d: result is %q at %#x", offset, actual, getAddress(actual))
		}
	}
}
