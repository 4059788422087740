package graph

import "github.com/tflrun/tflrun/interp/internal/arena"

// planMemory assigns an offset to every value and all scratch memory. With allowAliases, values may share memory with
// the inputs of their producers.
func (c *compilation) planMemory(p *Program, allowAliases bool) error {
	p.numberValues()
	p.assignDynamicBuffers()
	for _, n := range p.Nodes {
		if scratchBytes := computeScratchBytes(n.Traits(), c.ThreadCount); scratchBytes > c.Limits.Memory {
			return n.wrapError(c.budget.reserve(scratchBytes))
		}
	}
	best := newAliasPlan(p, c.ThreadCount, aliasOptions{allowAliases: allowAliases, allowInPlaceConcatenation: allowAliases})
	layout := arena.Plan(best.rootBlocks, p.targetArenaBytes)
	// An in-place concatenation is live from when its first input is written, which can cost more than it saves.
	if best.hasInPlaceConcatenation {
		isClearlySmaller := func(size int64) bool { return size+size/16 < layout.Size }
		alternative := newAliasPlan(p, c.ThreadCount, aliasOptions{allowAliases: allowAliases})
		if isClearlySmaller(arena.ComputeLowerBound(alternative.rootBlocks)) {
			alternativeLayout := arena.Plan(alternative.rootBlocks, p.targetArenaBytes)
			if isClearlySmaller(alternativeLayout.Size) {
				best, layout = alternative, alternativeLayout
			}
		}
	}
	best.applyLayout(layout)
	return c.budget.reserve(p.countInstanceBytes())
}

// numberValues lists the values that the program refers to, and sets their id and lastUseIndex.
func (p *Program) numberValues() {
	markLastUses(&p.Graph, func(v *Value) {
		if v.id >= len(p.values) || p.values[v.id] != v {
			v.id = len(p.values)
			p.values = append(p.values, v)
		}
	})
}

// assignDynamicBuffers lets dynamic values with disjoint live ranges share a growable buffer.
func (p *Program) assignDynamicBuffers() {
	var freeBuffers []int
	buffersFreedAfter := map[int][]int{} // by schedule index
	isAssigned := map[*Value]bool{}
	assignBuffers := func(values []*Value) {
		for _, v := range values {
			if !v.IsDynamic() || isAssigned[v] {
				continue
			}
			if len(freeBuffers) > 0 {
				v.bufferIndex = freeBuffers[len(freeBuffers)-1]
				freeBuffers = freeBuffers[:len(freeBuffers)-1]
			} else {
				v.bufferIndex = p.dynamicBufferCount
				p.dynamicBufferCount++
			}
			isAssigned[v] = true
			buffersFreedAfter[v.lastUseIndex] = append(buffersFreedAfter[v.lastUseIndex], v.bufferIndex)
		}
	}
	assignBuffers(p.Inputs)
	for index, n := range p.Nodes {
		assignBuffers(n.Outputs)
		freeBuffers = append(freeBuffers, buffersFreedAfter[index]...)
	}
}

type aliasOptions struct{ allowAliases, allowInPlaceConcatenation bool }

// aliasPlan is one assignment of a program's values and scratch memory to blocks.
type aliasPlan struct {
	program       *Program
	locations     []aliasLocation // by value id
	scratchBlocks []*block        // by schedule index
	isEliminated  []bool          // by schedule index
	blocks        []*block
	// rootBlocks are the blocks that are not part of a concatenation's output. The arena planner assigns their offsets.
	rootBlocks              []arena.Block
	hasInPlaceConcatenation bool
	// updatedStates maps each value that may overwrite a fed-back input to the block of that input.
	updatedStates map[*Value]*block
	feedbackModes []FeedbackMode // by index in Program.Feedback
}

func newAliasPlan(p *Program, workerCount int, options aliasOptions) *aliasPlan {
	plan := &aliasPlan{
		program:       p,
		locations:     make([]aliasLocation, len(p.values)),
		scratchBlocks: make([]*block, len(p.Nodes)),
		isEliminated:  make([]bool, len(p.Nodes)),
	}
	for _, v := range p.Inputs {
		if v.storage == inputStorage {
			plan.locations[v.id].block = &block{Size: int64(v.StorageBytes), LastUse: len(p.Nodes), graphInput: v}
		} else {
			plan.allocateUnlessAliased(v, 0)
		}
	}
	plan.markFeedbackInputs()
	for index, n := range p.Nodes {
		if options.allowAliases && !n.hasDynamicOutputs() && n.IsPure() {
			plan.isEliminated[index] = plan.aliasViews(n) || options.allowInPlaceConcatenation && plan.aliasConcatenation(n, index)
			plan.aliasInPlaceOutput(n, index)
		}
		for _, v := range n.Outputs {
			plan.allocateUnlessAliased(v, index)
		}
		scratchBytes := computeScratchBytes(n.Traits(), workerCount)
		if scratchBytes > 0 && !n.hasDynamicOutputs() && !n.IsEliminated && !plan.isEliminated[index] {
			plan.scratchBlocks[index] = plan.newBlock(scratchBytes, index)
		}
	}
	plan.assignFeedbackOutputs()
	plan.rootBlocks = make([]arena.Block, 0, len(plan.blocks))
	for _, b := range plan.blocks {
		if b.parent.block == nil && b.feedback == nil {
			b.rootIndex = len(plan.rootBlocks)
			plan.rootBlocks = append(plan.rootBlocks, b.Block)
		}
	}
	if options.allowAliases && workerCount == 1 {
		for index, n := range p.Nodes {
			plan.allowOverlap(n, index)
		}
	}
	return plan
}

// allocateUnlessAliased gives an arena value without a location a new block that is live from scheduleIndex.
func (plan *aliasPlan) allocateUnlessAliased(v *Value, scheduleIndex int) {
	if v.storage == arenaStorage && plan.locations[v.id].block == nil {
		plan.assignLocation(v, aliasLocation{block: plan.newBlock(int64(v.StorageBytes), scheduleIndex)})
	}
}

func (plan *aliasPlan) newBlock(size int64, scheduleIndex int) *block {
	b := &block{Size: size, FirstUse: scheduleIndex, LastUse: scheduleIndex, alignment: 1}
	plan.blocks = append(plan.blocks, b)
	return b
}

// applyLayout writes the offsets into the program, given the layout of plan.rootBlocks.
func (plan *aliasPlan) applyLayout(layout arena.Layout) {
	p := plan.program
	p.arenaBytes = layout.Size
	for index, mode := range plan.feedbackModes {
		p.Feedback[index].Mode = mode
	}
	for _, v := range p.values {
		location := plan.getLocation(v)
		switch {
		case location.block == nil:
		case location.block.feedback != nil:
			v.storage = feedbackStorage
			v.feedback = location.block.feedback
			v.offset = location.offset
		case location.block.graphInput == v:
		case location.block.graphInput != nil:
			v.storage = inputStorage
			v.viewedInput = location.block.graphInput
			v.offset = location.offset
		default:
			v.offset = layout.Offsets[location.block.rootIndex] + location.offset
		}
	}
	for index, n := range p.Nodes {
		n.IsEliminated = n.IsEliminated || plan.isEliminated[index]
		if b := plan.scratchBlocks[index]; b != nil {
			n.scratchOffset = layout.Offsets[b.rootIndex]
		}
	}
}
