package arena

import (
	"cmp"
	"slices"
)

// Overlap lets a block share memory with another whose LastUse is its FirstUse, as a node's output may with its input.
type Overlap struct {
	// Block is the index of the other block.
	Block int
	// Distance is the minimum number of bytes by which the block must start before the other.
	Distance int64
}

// computeForbiddenRange returns the range that block i must not intersect, if it interferes with block j at offset.
func computeForbiddenRange(blocks []Block, i, j int, offset int64) byteRange {
	r := byteRange{offset, offset + blocks[j].Size}
	if overlap := blocks[i].Overlap; overlap != nil && overlap.Block == j {
		r.begin += max(blocks[i].Size-overlap.Distance, 0)
	}
	if overlap := blocks[j].Overlap; overlap != nil && overlap.Block == i {
		r.end = offset + min(overlap.Distance, blocks[j].Size)
	}
	return r
}

// tryOverlaps searches for a layout that overlaps make smaller by at least 1/64, and returns the last allocation order
// that it tried. It uses the overlap at the schedule index with the most live bytes, then those at the top two, and so on
// up to maxCount. Fewer are preferred, since each consecutive overlap raises the offsets further.
func (s *layoutSearch) tryOverlaps(bySize []int, liveBytes []int64, maxCount int) (lastOrder []int) {
	blocks := s.blocks
	lastOrder = slices.Clone(bySize)
	var overlapping []int
	for i, b := range blocks {
		if b.Overlap != nil {
			overlapping = append(overlapping, i)
		}
	}
	getLiveBytes := func(i int) int64 { return liveBytes[blocks[i].FirstUse] }
	slices.SortStableFunc(overlapping, func(a, b int) int { return cmp.Compare(getLiveBytes(b), getLiveBytes(a)) })
	peakBytes := slices.Max(liveBytes)
	for count := 1; count <= min(len(overlapping), maxCount); count++ {
		if getLiveBytes(overlapping[count-1]) < min(s.best.Size, peakBytes)/8*7 {
			break
		}
		for _, order := range listOverlapOrders(blocks, overlapping[:count], bySize) {
			layout := planFirstFit(blocks, s.interferences, order)
			if layout.Size < s.best.Size-s.best.Size/64 {
				s.best = layout
			}
			lastOrder = order
		}
	}
	return lastOrder
}

// listOverlapOrders returns allocation orders in which first fit can apply the overlaps of the blocks in overlapping.
func listOverlapOrders(blocks []Block, overlapping, bySize []int) [][]int {
	var pairs, longLived, shortLived []int
	// An output can overlap only an input at a higher offset, so later blocks are allocated first.
	latestFirst := func(a, b int) int { return blocks[b].FirstUse - blocks[a].FirstUse }
	for _, i := range slices.SortedFunc(slices.Values(overlapping), latestFirst) {
		pairs = append(pairs, i, blocks[i].Overlap.Block)
	}
	pairs = slices.Compact(pairs)
	for _, i := range bySize {
		switch {
		case slices.Contains(pairs, i):
		case blocks[i].LastUse-blocks[i].FirstUse > 1:
			longLived = append(longLived, i) // such as a residual connection, which could fragment the memory above the pairs
		default:
			shortLived = append(shortLived, i)
		}
	}
	return [][]int{
		slices.Concat(longLived, pairs, shortLived),
		slices.Concat(pairs, longLived, shortLived),
		slices.Concat(longLived, shortLived, pairs),
	}
}
