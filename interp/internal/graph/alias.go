package graph

import (
	"slices"

	"github.com/tflrun/tflrun/interp/internal/arena"
)

// block is memory that one or more values share.
type block struct {
	arena.Block
	// graphInput is set if the block is the buffer of a graph input, and not part of the arena.
	graphInput *Value
	// feedback is set if the block is a buffer of a state, and not part of the arena.
	feedback *feedbackBuffer
	// parent is set once the block has become part of a concatenation's output.
	parent    aliasLocation
	alignment int64 // the strictest that any of its values needs, in bytes
	rootIndex int   // in aliasPlan.rootBlocks
}

// aliasLocation is the block of a value and its byte offset there.
type aliasLocation struct {
	block  *block
	offset int64
}

// resolveRoot returns the same location relative to the outermost block, with path compression.
func (l aliasLocation) resolveRoot() aliasLocation {
	if l.block == nil || l.block.parent.block == nil {
		return l
	}
	l.block.parent = l.block.parent.resolveRoot()
	return aliasLocation{l.block.parent.block, l.block.parent.offset + l.offset}
}

func (plan *aliasPlan) getLocation(v *Value) aliasLocation { return plan.locations[v.id].resolveRoot() }

// assignLocation stores v at location, and extends the block's live range and alignment to cover v.
func (plan *aliasPlan) assignLocation(v *Value, location aliasLocation) {
	plan.locations[v.id] = location
	location.block.LastUse = max(location.block.LastUse, v.lastUseIndex)
	location.block.alignment = max(location.block.alignment, int64(getAlignment(v.Type)))
}

// getFullBlock returns the arena block that v occupies entirely, or nil.
func (plan *aliasPlan) getFullBlock(v *Value) *block {
	if b := plan.getLocation(v).block; b != nil && b.graphInput == nil && b.feedback == nil && b.Size == int64(v.StorageBytes) {
		return b
	}
	return nil
}

// aliasViews stores the outputs of n inside the inputs that they are views of, and reports whether that was possible.
func (plan *aliasPlan) aliasViews(n *Node) bool {
	views := n.Traits().Views
	if len(views) == 0 {
		return false
	}
	var outputBytes int64
	for _, v := range n.Outputs {
		outputBytes += int64(v.StorageBytes)
	}
	locations := make([]aliasLocation, len(n.Outputs))
	for i, v := range n.Outputs {
		location := plan.getLocation(n.Inputs[views[i].Input])
		location.offset += int64(views[i].Offset)
		switch {
		case location.block == nil, location.offset%int64(getAlignment(v.Type)) != 0:
			return false
		case location.block.graphInput != nil && v.lastUseIndex == len(plan.program.Nodes) && plan.updatedStates[v] != location.block:
			return false // The graph output would change as soon as the caller wrote the next input.
		case v.lastUseIndex > location.block.LastUse && outputBytes < location.block.Size/2:
			return false // A small view would extend the live range of a large block.
		}
		locations[i] = location
	}
	for i, v := range n.Outputs {
		plan.assignLocation(v, locations[i])
	}
	return true
}

// aliasConcatenation makes the producers of a concatenation's inputs write directly into its output, where possible. It
// reports whether that holds for every input.
func (plan *aliasPlan) aliasConcatenation(n *Node, scheduleIndex int) bool {
	if !n.Traits().IsConcatenation {
		return false
	}
	output := plan.newBlock(int64(n.Outputs[0].StorageBytes), scheduleIndex)
	plan.assignLocation(n.Outputs[0], aliasLocation{block: output})
	areAllAliased := true
	var offset int64
	for v := range n.PresentInputs {
		input := plan.getFullBlock(v)
		if input != nil && input != output && offset%input.alignment == 0 {
			input.parent = aliasLocation{output, offset}
			output.FirstUse = min(output.FirstUse, input.FirstUse)
			output.LastUse = max(output.LastUse, input.LastUse)
			output.alignment = max(output.alignment, input.alignment)
			plan.hasInPlaceConcatenation = true
		} else if v.StorageBytes > 0 {
			areAllAliased = false
		}
		offset += int64(v.StorageBytes)
	}
	return areAllAliased
}

// aliasInPlaceOutput lets output 0 of n overwrite an input in Traits.InPlace whose live range ends at n.
func (plan *aliasPlan) aliasInPlaceOutput(n *Node, scheduleIndex int) {
	candidates := n.Traits().InPlace
	if len(candidates) == 0 || plan.locations[n.Outputs[0].id].block != nil {
		return
	}
	for _, candidate := range candidates {
		b := plan.getLocation(n.Inputs[candidate]).block
		isWritable := b != nil && (b.graphInput == nil || plan.updatedStates[n.Outputs[0]] == b)
		if !isWritable || b.LastUse != scheduleIndex || b.Size != int64(n.Outputs[0].StorageBytes) {
			continue
		}
		clobbersOtherInput := false
		for position, v := range n.Inputs {
			if v != nil && plan.getLocation(v).block == b && (int64(v.StorageBytes) != b.Size || !slices.Contains(candidates, position)) {
				clobbersOtherInput = true
			}
		}
		if !clobbersOtherInput {
			plan.assignLocation(n.Outputs[0], aliasLocation{block: b})
			return
		}
	}
}

// allowOverlap lets output 0 of n partially overlap Traits.OverlapInput, if the live range of that input ends at n.
func (plan *aliasPlan) allowOverlap(n *Node, scheduleIndex int) {
	distance, position := n.Traits().OverlapDistance, n.Traits().OverlapInput
	if distance == nil || n.hasDynamicOutputs() || n.IsEliminated || *distance >= n.Outputs[0].StorageBytes {
		return
	}
	input, output := plan.getFullBlock(n.Inputs[position]), plan.getFullBlock(n.Outputs[0])
	otherInputs := slices.Concat(n.Inputs[:position], n.Inputs[position+1:])
	isReadTwice := slices.ContainsFunc(otherInputs, func(v *Value) bool { return v != nil && plan.getLocation(v).block == input })
	if input != nil && output != nil && input.LastUse == scheduleIndex && output.FirstUse == scheduleIndex && !isReadTwice {
		plan.rootBlocks[output.rootIndex].Overlap = &arena.Overlap{Block: input.rootIndex, Distance: int64(*distance)}
	}
}
