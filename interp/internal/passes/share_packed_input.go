package passes

import (
	"slices"

	"github.com/tflrun/tflrun/interp/internal/graph"
	"github.com/tflrun/tflrun/ops"
	"github.com/tflrun/tflrun/schema"
)

// sharePackedInput quantizes and packs a value once for all the matrix multiplications that read it, such as the query, key
// and value projections of attention. The first of them writes the packed rows as a second output, so no later rule matches
// that node.
var sharePackedInput = rule{rewriteGraph: func(g *graph.Graph) (hasFired bool) {
	type groupKey struct {
		input, liveRows *graph.Value
		packing         ops.PackedInput
	}
	var keys []groupKey
	groups := map[groupKey][]*graph.Node{}
	for _, n := range g.Nodes {
		if n.Traits().PackedInput == nil || !n.IsFusible() || n.Inputs[0].Type != schema.Float32 {
			continue
		}
		key := groupKey{input: skipReshapes(n.Inputs[0]), packing: *n.Traits().PackedInput}
		if n.Prepared.Fusion.SkipsRows {
			key.liveRows = n.Inputs[len(n.Inputs)-1]
		}
		if groups[key] == nil {
			keys = append(keys, key)
		}
		groups[key] = append(groups[key], n)
	}
	for _, key := range keys {
		if len(groups[key]) > 1 && connectPackedInput(g, groups[key], key.packing.Bytes) {
			hasFired = true
		}
	}
	return hasFired
}}

// skipReshapes returns the earliest value that has the same bytes as v.
func skipReshapes(v *graph.Value) *graph.Value {
	for v.Producer != nil && len(v.Producer.Traits().Views) == 1 {
		source := v.Producer.Inputs[v.Producer.Traits().Views[0].Input]
		if source.StorageBytes != v.StorageBytes || source.Type != v.Type {
			break
		}
		v = source
	}
	return v
}

// connectPackedInput makes the first node of group write the packed rows that the others read. It reports whether the kernels
// accepted that.
func connectPackedInput(g *graph.Graph, group []*graph.Node, packedBytes int) bool {
	// The type gives the value the alignment of the row parameters in it.
	packed := &graph.Value{
		Tensor:   &ops.Tensor{Tensor: schema.Tensor{Name: "packed input", Type: schema.Int32, Shape: schema.Shape{packedBytes / 4}}},
		Location: graph.Location{Subgraph: group[0].Location.Subgraph, Index: schema.Absent}, StorageBytes: packedBytes,
	}
	replacements := make([]*graph.Node, len(group))
	for i, original := range group {
		n, fusion := new(*original), original.Prepared.Fusion
		if i == 0 {
			fusion.WritesPackedInput = true
			n.Outputs = []*graph.Value{n.Outputs[0], packed}
		} else {
			fusion.ReadsPackedInput = true
			n.Inputs = slices.Insert(slices.Clone(n.Inputs), ops.PackedInputPosition, packed)
		}
		if replacements[i] = g.PrepareReplacement(n, n.Definition, n.Inputs, fusion); replacements[i] == nil {
			return false
		}
	}
	for _, n := range replacements {
		g.Nodes[n.ScheduleIndex] = n
		n.Outputs[0].Producer = nil
	}
	return true
}
