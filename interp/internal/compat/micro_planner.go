package compat

import (
	"cmp"
	"encoding/binary"
	"slices"

	"github.com/tflrun/tflrun/schema"
)

const (
	// unset is the time of a buffer that no operator uses, and the offset of one that the offline plan omits.
	unset = -1

	offlinePlanName = "OfflineMemoryAllocation"
	// maxCallCount bounds the traversal of a model whose subgraphs call each other recursively or exponentially often.
	maxCallCount = 1 << 12
)

// buffer is a tensor or a scratch buffer. It is live from firstUse to lastUse, both inclusive.
type buffer struct {
	bytes             int64
	firstUse, lastUse int
	// isPlanned is false for a tensor that is stored in the model file or in the persistent section.
	isPlanned bool
	offset    int64
}

func newBuffer(bytes int64) *buffer {
	return &buffer{bytes: bytes, firstUse: unset, lastUse: unset, isPlanned: true, offset: unset}
}

// markDefined starts the buffer's lifetime, unless it has started.
func (b *buffer) markDefined(time int) {
	if b.firstUse == unset {
		b.firstUse = time
	}
}

// readOfflinePlan returns the offset of each tensor of all subgraphs in order, or nil if the model has no plan. The plan
// is a list of 32-bit integers: a version, a subgraph index, the tensor count, and the offsets.
func readOfflinePlan(model *schema.Model) (offsets []int32, err error) {
	const headerLength = 3
	tensorCount := 0
	for _, graph := range model.Subgraphs {
		tensorCount += len(graph.Tensors)
	}
	for _, metadata := range model.Metadata {
		if metadata.Name != offlinePlanName {
			continue
		}
		values := make([]int32, headerLength+tensorCount)
		if _, err := binary.Decode(metadata.Data, binary.LittleEndian, values); err != nil || int(values[headerLength-1]) != tensorCount {
			return nil, schema.Unsupportedf("TFLite Micro requires the %s metadata to have %d offsets, one for each tensor", offlinePlanName, tensorCount)
		}
		offsets = values[headerLength:]
		if index := slices.IndexFunc(offsets, func(offset int32) bool { return offset < unset }); index >= 0 {
			return nil, schema.Unsupportedf("the %s metadata has the offset %d, which is outside TFLite Micro's arena", offlinePlanName, offsets[index])
		}
	}
	return offsets, nil
}

// lifetimeAnalysis assigns lifetimes on one timeline, on which a called subgraph runs within its caller.
type lifetimeAnalysis struct {
	model *schema.Model
	// tensors is indexed by subgraph and tensor.
	tensors   [][]*buffer
	scratch   map[*schema.Operator][]*buffer
	time      int
	callCount int
}

func (a *lifetimeAnalysis) visitSubgraph(subgraphIndex int) error {
	a.callCount++
	if a.callCount > maxCallCount {
		return schema.Unsupportedf("TFLite Micro's memory planner inlines subgraphs, and the model has more than %d calls", maxCallCount)
	}
	graph := a.model.Subgraphs[subgraphIndex]
	tensors := a.tensors[subgraphIndex]
	markLive := func(tensorIndices []int) {
		for _, index := range tensorIndices {
			tensors[index].markDefined(a.time)
			tensors[index].lastUse = a.time
		}
	}
	markLive(graph.Inputs)
	for _, op := range graph.Operators {
		a.time++
		startTime := a.time
		markLive(op.Outputs)
		for _, callee := range op.Subgraphs() {
			a.time++
			if err := a.visitSubgraph(callee); err != nil {
				return err
			}
		}
		for _, index := range slices.Concat(op.Inputs, op.Outputs) {
			if index != schema.Absent {
				tensors[index].lastUse = a.time
			}
		}
		for _, scratch := range a.scratch[op] {
			scratch.markDefined(startTime)
			scratch.lastUse = a.time
		}
	}
	markLive(graph.Outputs)
	return nil
}

// assignOffsets is the greedy-by-size first-fit algorithm of GreedyMemoryPlanner. It keeps the offsets of the offline
// plan, and returns the size of the region that holds all buffers.
func assignOffsets(buffers []*buffer) (totalBytes int64) {
	var placed, remaining []*buffer
	// Of two buffers with the same size, the later one is placed first.
	for _, b := range slices.Backward(buffers) {
		b.bytes = alignUp(b.bytes, bufferAlignment)
		if b.offset == unset {
			remaining = append(remaining, b)
		} else {
			placed = append(placed, b)
		}
	}
	slices.SortStableFunc(remaining, func(a, b *buffer) int { return cmp.Compare(b.bytes, a.bytes) })
	compareOffsets := func(a, b *buffer) int { return cmp.Compare(a.offset, b.offset) }
	slices.SortFunc(placed, compareOffsets)
	for _, b := range remaining {
		b.offset = 0
		for _, other := range placed {
			if other.firstUse > b.lastUse || b.firstUse > other.lastUse {
				continue
			}
			if other.offset-b.offset >= b.bytes {
				break
			}
			b.offset = max(b.offset, other.offset+other.bytes)
		}
		index, _ := slices.BinarySearchFunc(placed, b, compareOffsets)
		placed = slices.Insert(placed, index, b)
	}
	for _, b := range placed {
		totalBytes = max(totalBytes, b.offset+b.bytes)
	}
	return totalBytes
}
