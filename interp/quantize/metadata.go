package quantize

import (
	"cmp"
	"encoding/binary"
	"fmt"
	"slices"

	"github.com/tflrun/tflrun/schema"
)

// The metadata entries that hold tensor or operator indices, which quantization changes.
const (
	// offlineMemoryPlanName is the entry in which TFLite Micro finds the arena offset of each tensor.
	offlineMemoryPlanName = "OfflineMemoryAllocation"
	// controlDependenciesName is the entry that lists the control edges of each subgraph. LiteRT keeps their order
	// when it partitions the graph for a delegate.
	controlDependenciesName    = "model_control_dependencies"
	controlDependenciesVersion = 1
)

// rewriteMetadata returns the metadata of the quantized model, and a note for each entry that it removes.
// operatorMaps holds, for each subgraph, the new index of each operator, or schema.Absent if it was removed.
func rewriteMetadata(entries []schema.Metadata, operatorMaps [][]int) (rewritten []schema.Metadata, notes []string) {
	for _, entry := range entries {
		switch entry.Name {
		case offlineMemoryPlanName:
			notes = append(notes, fmt.Sprintf("metadata %s is removed: the plan is for the float model's tensors", entry.Name))
			continue
		case controlDependenciesName:
			data, ok := remapControlDependencies(entry.Data, operatorMaps)
			if !ok {
				notes = append(notes, fmt.Sprintf("metadata %s is removed: the entry is not a version %d edge list for this model",
					entry.Name, controlDependenciesVersion))
				continue
			}
			entry.Data = data
		}
		rewritten = append(rewritten, entry)
	}
	return rewritten, notes
}

// controlEdge requires the operator with index from to run before the one with index to.
type controlEdge struct{ from, to int }

// remapControlDependencies rewrites the operator indices in a model_control_dependencies entry. ok is false if data is
// malformed or does not match the model.
//
// The entry is a sequence of varints: the version, the subgraph count, and for each subgraph the edge count followed by
// the two zigzag-encoded operator indices of each edge.
func remapControlDependencies(data []byte, operatorMaps [][]int) (remapped []byte, ok bool) {
	reader := varintReader{data: data}
	if reader.readUnsigned() != controlDependenciesVersion || reader.readUnsigned() != uint64(len(operatorMaps)) {
		return nil, false
	}
	remapped = binary.AppendUvarint(remapped, controlDependenciesVersion)
	remapped = binary.AppendUvarint(remapped, uint64(len(operatorMaps)))
	for _, operatorMap := range operatorMaps {
		var edges []controlEdge
		for remainingCount := reader.readUnsigned(); remainingCount > 0 && !reader.failed; remainingCount-- {
			edges = append(edges, controlEdge{from: reader.readIndex(len(operatorMap)), to: reader.readIndex(len(operatorMap))})
		}
		if reader.failed {
			return nil, false
		}
		edges = remapControlEdges(edges, operatorMap)
		remapped = binary.AppendUvarint(remapped, uint64(len(edges)))
		for _, edge := range edges {
			remapped = binary.AppendVarint(remapped, int64(edge.from))
			remapped = binary.AppendVarint(remapped, int64(edge.to))
		}
	}
	return remapped, len(reader.data) == 0
}

// remapControlEdges applies operatorMap to edges. A removed operator is contracted into its last predecessor, which
// preserves every order that passed through it without increasing the edge count.
func remapControlEdges(edges []controlEdge, operatorMap []int) (remapped []controlEdge) {
	representatives := slices.Clone(operatorMap)
	// Operators are in execution order, so sorting by target resolves each predecessor before its successors.
	for _, edge := range slices.SortedFunc(slices.Values(edges), func(a, b controlEdge) int { return cmp.Compare(a.to, b.to) }) {
		if operatorMap[edge.to] == schema.Absent {
			representatives[edge.to] = max(representatives[edge.to], representatives[edge.from])
		}
	}
	for _, edge := range edges {
		from, to := representatives[edge.from], representatives[edge.to]
		if from != schema.Absent && to != schema.Absent && from != to {
			remapped = append(remapped, controlEdge{from: from, to: to})
		}
	}
	return remapped
}

// varintReader consumes varints from data. After the first failure, failed stays set.
type varintReader struct {
	data   []byte
	failed bool
}

func (r *varintReader) readUnsigned() uint64 {
	value, byteCount := binary.Uvarint(r.data)
	if byteCount <= 0 {
		r.failed = true
		return 0
	}
	r.data = r.data[byteCount:]
	return value
}

// readIndex reads a zigzag-encoded value, which must be in [0, count).
func (r *varintReader) readIndex(count int) int {
	zigzag := r.readUnsigned()
	isNegative := zigzag%2 != 0
	if isNegative || zigzag/2 >= uint64(count) {
		r.failed = true
		return 0
	}
	return int(zigzag / 2)
}
