package arena

import "slices"

// computeLiveBytes returns, for each schedule index, the total size of the live blocks, each rounded up to alignment.
func computeLiveBytes(blocks []Block, alignment int64) []int64 {
	scheduleLength := 0
	for i := range blocks {
		scheduleLength = max(scheduleLength, blocks[i].LastUse+1)
	}
	// liveBytes holds differences until the prefix sum below.
	liveBytes := make([]int64, scheduleLength+1)
	for i := range blocks {
		size := roundUp(blocks[i].Size, alignment)
		liveBytes[blocks[i].FirstUse] += size
		liveBytes[blocks[i].LastUse+1] -= size
	}
	for index := range scheduleLength {
		liveBytes[index+1] += liveBytes[index]
	}
	return liveBytes
}

// ComputeLowerBound returns a lower bound on the size of any layout of blocks: the peak of the live bytes, less what
// overlaps can save.
func ComputeLowerBound(blocks []Block) int64 {
	liveBytes := computeLiveBytes(blocks, 1)
	for _, b := range blocks {
		if b.Overlap != nil {
			liveBytes[b.FirstUse] -= min(max(b.Size-b.Overlap.Distance, 0), blocks[b.Overlap.Block].Size)
		}
	}
	return slices.Max(liveBytes)
}
