// Package arena is a static memory planner: it packs blocks with known live ranges into one allocation.
package arena

import (
	"cmp"
	"math/rand/v2"
	"slices"
)

// Block is Size bytes that are live from schedule index FirstUse to LastUse, inclusive.
type Block struct {
	Size              int64
	FirstUse, LastUse int
	// Overlap may be nil.
	Overlap *Overlap
}

// Layout gives each block an aligned offset in an arena of Size bytes.
type Layout struct {
	Offsets []int64
	Size    int64
}

// Two blocks interfere if their live ranges intersect.
const (
	// With more than maxInterferenceCount interfering pairs, the blocks are planned in groups of groupSize.
	maxInterferenceCount = groupSize * groupSize
	groupSize            = 1 << 10
	// maxSearchCost bounds the blocks and interferences that all attempts together visit.
	maxSearchCost   = 1 << 18
	maxAttemptCount = 200
	maxOverlapCount = 12
)

// Plan assigns offsets so that interfering blocks are disjoint, except as their Overlap allows. It searches for further
// overlaps while the layout is larger than targetSize.
func Plan(blocks []Block, targetSize int64) Layout {
	blocks = alignBlocks(blocks, chooseAlignment(blocks))
	byFirstUse := sortBlockIndices(blocks, func(b *Block) int64 { return int64(b.FirstUse) })
	best := planLinearScan(blocks, byFirstUse)
	liveBytes := computeLiveBytes(blocks, 1)
	peakBytes := slices.Max(liveBytes)
	lowerBound := ComputeLowerBound(blocks)
	acceptableSize := peakBytes + max(peakBytes/64, min(peakBytes/16, 4*Alignment))
	canGainFromOverlaps := lowerBound < peakBytes-peakBytes/64
	if best.Size <= acceptableSize && !canGainFromOverlaps {
		return best
	}
	interferences, pairCount := buildInterferenceGraph(blocks, byFirstUse)
	bySize := sortBlockIndices(blocks, func(b *Block) int64 { return -b.Size })
	if pairCount > maxInterferenceCount {
		if layout := planInGroups(blocks, bySize); layout.Size < best.Size {
			return layout
		}
		return best
	}
	attemptCount := min(maxAttemptCount, 1+maxSearchCost/(len(blocks)+2*pairCount))
	search := &layoutSearch{blocks: blocks, interferences: interferences, best: best}
	if canGainFromOverlaps {
		order := search.tryOverlaps(bySize, liveBytes, min(1+attemptCount/16, maxOverlapCount))
		search.refineOrder(order, max(targetSize, lowerBound+lowerBound/256), attemptCount/4)
	}
	search.refineOrder(bySize, acceptableSize, attemptCount)
	return search.best
}

// layoutSearch holds the smallest layout found so far.
type layoutSearch struct {
	blocks        []Block
	interferences [][]int32
	best          Layout
}

// refineOrder is a randomized local search over allocation orders. It stops when a layout is no larger than targetSize.
func (s *layoutSearch) refineOrder(order []int, targetSize int64, attemptCount int) {
	random := rand.New(rand.NewPCG(1, 1))
	for ; attemptCount > 0 && s.best.Size > targetSize; attemptCount-- {
		layout := planFirstFit(s.blocks, s.interferences, order)
		if layout.Size < s.best.Size {
			s.best = layout
		}
		// Blocks that end above targetSize are allocated earlier in the next attempt. Randomization prevents cycles.
		promoteBlocks(order, random, func(i int) bool { return layout.Offsets[i]+s.blocks[i].Size > targetSize })
	}
}

// planInGroups plans groups of blocks of similar size separately, at consecutive offsets. With so many blocks live at
// once, each group is nearly full whenever the entire arena is.
func planInGroups(blocks []Block, bySize []int) Layout {
	layout := Layout{Offsets: make([]int64, len(blocks))}
	for members := range slices.Chunk(bySize, groupSize) {
		group := make([]Block, len(members))
		for position, i := range members {
			group[position] = blocks[i]
			group[position].Overlap = nil
		}
		groupLayout := Plan(group, 0)
		for position, i := range members {
			layout.Offsets[i] = layout.Size + groupLayout.Offsets[position]
		}
		layout.Size += AlignSize(groupLayout.Size)
	}
	return layout
}

// sortBlockIndices returns the indices of the non-empty blocks in ascending order of getKey, and then of index.
func sortBlockIndices(blocks []Block, getKey func(*Block) int64) []int {
	order := make([]int, 0, len(blocks))
	keys := make([]int64, len(blocks))
	for i := range blocks {
		if blocks[i].Size > 0 {
			order = append(order, i)
			keys[i] = getKey(&blocks[i])
		}
	}
	slices.SortFunc(order, func(a, b int) int {
		if keys[a] == keys[b] {
			return a - b
		}
		return cmp.Compare(keys[a], keys[b])
	})
	return order
}

// promoteBlocks moves each block index for which isSelected holds to a random earlier position of order.
func promoteBlocks(order []int, random *rand.Rand, isSelected func(int) bool) {
	ranks := make([]int, slices.Max(order)+1)
	for rank, i := range order {
		if isSelected(i) {
			rank = random.IntN(rank+1) - 1
		}
		ranks[i] = rank
	}
	slices.SortStableFunc(order, func(a, b int) int { return ranks[a] - ranks[b] })
}

// buildInterferenceGraph returns the adjacency list of each block, or nil if pairCount exceeds maxInterferenceCount.
func buildInterferenceGraph(blocks []Block, byFirstUse []int) (interferences [][]int32, pairCount int) {
	forEachPair := func(visit func(i, j int)) {
		for position, i := range byFirstUse {
			for _, j := range byFirstUse[position+1:] {
				if blocks[j].FirstUse > blocks[i].LastUse || pairCount > maxInterferenceCount {
					break
				}
				visit(i, j)
			}
		}
	}
	degrees := make([]int, len(blocks))
	forEachPair(func(i, j int) {
		degrees[i]++
		degrees[j]++
		pairCount++
	})
	if pairCount > maxInterferenceCount {
		return nil, pairCount
	}
	interferences = make([][]int32, len(blocks))
	storage := make([]int32, 2*pairCount)
	for i, degree := range degrees {
		interferences[i] = storage[:0]
		storage = storage[degree:]
	}
	forEachPair(func(i, j int) {
		interferences[i] = append(interferences[i], int32(j))
		interferences[j] = append(interferences[j], int32(i))
	})
	return interferences, pairCount
}

// planFirstFit gives each block, in the given order, the lowest offset that the blocks allocated before it leave free.
func planFirstFit(blocks []Block, interferences [][]int32, order []int) Layout {
	layout := Layout{Offsets: make([]int64, len(blocks))}
	isAllocated := make([]bool, len(blocks))
	var forbidden []byteRange
	for _, i := range order {
		forbidden = forbidden[:0]
		for _, j := range interferences[i] {
			if isAllocated[j] {
				forbidden = append(forbidden, computeForbiddenRange(blocks, i, int(j), layout.Offsets[j]))
			}
		}
		slices.SortFunc(forbidden, func(a, b byteRange) int { return cmp.Compare(a.begin, b.begin) })
		var offset int64
		for _, r := range forbidden {
			if offset+blocks[i].Size <= r.begin {
				break
			}
			offset = max(offset, r.end)
		}
		layout.Offsets[i] = offset
		isAllocated[i] = true
		layout.Size = max(layout.Size, offset+blocks[i].Size)
	}
	return layout
}
