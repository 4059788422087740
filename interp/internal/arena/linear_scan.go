package arena

import (
	"cmp"
	"math"
	"slices"
)

// planLinearScan allocates and frees the blocks in schedule order with a best-fit free list. byFirstUse holds their indices
// sorted by FirstUse.
func planLinearScan(blocks []Block, byFirstUse []int) Layout {
	layout := Layout{Offsets: make([]int64, len(blocks))}
	byLastUse := sortBlockIndices(blocks, func(b *Block) int64 { return int64(b.LastUse) })
	free := freeList{{0, math.MaxInt64}}
	for _, i := range byFirstUse {
		for ; blocks[byLastUse[0]].LastUse < blocks[i].FirstUse; byLastUse = byLastUse[1:] {
			expired := byLastUse[0]
			free.release(byteRange{layout.Offsets[expired], layout.Offsets[expired] + blocks[expired].Size})
		}
		layout.Offsets[i] = free.allocate(blocks[i].Size)
		layout.Size = max(layout.Size, layout.Offsets[i]+blocks[i].Size)
	}
	return layout
}

// byteRange is the offsets [begin, end).
type byteRange struct{ begin, end int64 }

func (r byteRange) size() int64 { return r.end - r.begin }

// freeList holds the unused ranges in ascending order. The last range is unbounded.
type freeList []byteRange

// maxProbeCount bounds the ranges that allocate examines, so that fragmentation cannot make the scan quadratic.
const maxProbeCount = 1024

// allocate removes size bytes from the start of the smallest range that is large enough, and returns their offset.
func (l *freeList) allocate(size int64) int64 {
	ranges := *l
	best := len(ranges) - 1
	for i, r := range ranges[:min(best, maxProbeCount)] {
		if r.size() >= size && r.size() < ranges[best].size() {
			best = i
		}
	}
	offset := ranges[best].begin
	ranges[best].begin += size
	if ranges[best].size() == 0 {
		*l = slices.Delete(ranges, best, best+1)
	}
	return offset
}

// release inserts r, and coalesces it with the adjacent ranges.
func (l *freeList) release(r byteRange) {
	ranges := *l
	first, _ := slices.BinarySearchFunc(ranges, r.begin, func(r byteRange, begin int64) int { return cmp.Compare(r.begin, begin) })
	end := first
	if first > 0 && ranges[first-1].end == r.begin {
		first--
		r.begin = ranges[first].begin
	}
	if ranges[end].begin == r.end {
		r.end = ranges[end].end
		end++
	}
	*l = slices.Replace(ranges, first, end, r)
}
