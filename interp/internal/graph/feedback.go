package graph

import (
	"slices"
	"unsafe"

	"github.com/tflrun/tflrun/schema"
)

// FeedbackPort names the input of an entry point that reads one state, and the output that writes it.
type FeedbackPort struct {
	// Input and Output are positions. Either may be schema.Absent.
	Input, Output int
	// NeedsConversion says that the bytes of the output are not those of the state.
	NeedsConversion bool
}

// FeedbackMode says how the output of a FeedbackPort reaches the state.
type FeedbackMode uint8

const (
	// FeedbackCopied leaves the output in the instance's memory, from which the caller copies it.
	FeedbackCopied FeedbackMode = iota
	// FeedbackInPlace computes the output in the buffer of the state.
	FeedbackInPlace
	// FeedbackDoubleBuffered computes the output in a second buffer, which the caller then swaps with the first.
	FeedbackDoubleBuffered
)

// Feedback is a FeedbackPort of a program.
type Feedback struct {
	// Input or Output is nil if the port has none.
	Input, Output *Value
	Mode          FeedbackMode
	// canShareOutput says that the state can hold the output's bytes without affecting another output.
	canShareOutput bool
}

// feedbackBuffer identifies one of the two buffers of a Feedback.
type feedbackBuffer struct {
	index    int // in Program.Feedback
	isSecond bool
}

// connectFeedback sets p.Feedback.
func (p *Program) connectFeedback(ports []FeedbackPort) {
	listingCounts := map[*Value]int{}
	for _, v := range p.Outputs {
		listingCounts[v]++
	}
	for _, port := range ports {
		var f Feedback
		if port.Input != schema.Absent {
			f.Input = p.Inputs[port.Input]
		}
		if port.Output != schema.Absent {
			f.Output = p.Outputs[port.Output]
			hasStateSize := f.Input == nil || f.Input.StorageBytes == f.Output.StorageBytes
			f.canShareOutput = hasStateSize && !port.NeedsConversion && !f.Output.IsDynamic() && listingCounts[f.Output] == 1
		}
		p.Feedback = append(p.Feedback, f)
	}
}

// countFeedbackBytes returns the size of the buffers that the program's feedback needs.
func (p *Program) countFeedbackBytes() (total int64) {
	for _, f := range p.Feedback {
		if f.Input != nil {
			total += int64(f.Input.StorageBytes)
		}
		if f.Mode == FeedbackDoubleBuffered || f.Mode == FeedbackInPlace && f.Input == nil {
			total += int64(f.Output.StorageBytes)
		}
	}
	return total
}

// markFeedbackInputs makes the block of each fed-back input the first buffer of its state. It also finds the values that
// may overwrite that buffer: those from which in-place operators and views lead to the fed-back output.
func (plan *aliasPlan) markFeedbackInputs() {
	p := plan.program
	plan.updatedStates = map[*Value]*block{}
	for index, f := range p.Feedback {
		if f.Input == nil {
			continue
		}
		b := plan.locations[f.Input.id].block
		b.feedback = &feedbackBuffer{index: index}
		b.LastUse = f.Input.lastUseIndex
		if f.canShareOutput {
			plan.updatedStates[f.Output] = b
		}
	}
	for _, n := range slices.Backward(p.Nodes) {
		if len(n.Outputs) == 0 || plan.updatedStates[n.Outputs[0]] == nil {
			continue
		}
		positions := n.Traits().InPlace
		if views := n.Traits().Views; len(views) > 0 {
			positions = []int{views[0].Input}
		}
		for _, position := range positions {
			v := n.Inputs[position]
			if v.StorageBytes == n.Outputs[0].StorageBytes && v.lastUseIndex < len(p.Nodes) {
				plan.updatedStates[v] = plan.updatedStates[n.Outputs[0]]
			}
		}
	}
}

// assignFeedbackOutputs selects the mode of each Feedback, and takes the blocks of fed-back outputs out of the arena.
func (plan *aliasPlan) assignFeedbackOutputs() {
	p := plan.program
	outputCounts := map[*block]int{}
	for _, v := range p.Outputs {
		outputCounts[plan.getLocation(v).block]++
	}
	plan.feedbackModes = make([]FeedbackMode, len(p.Feedback))
	for index, f := range p.Feedback {
		if !f.canShareOutput {
			continue
		}
		b := plan.getLocation(f.Output).block
		switch {
		case b.feedback != nil:
			plan.feedbackModes[index] = FeedbackInPlace
		case plan.getFullBlock(f.Output) == nil || outputCounts[b] > 1:
		case f.Input == nil:
			plan.feedbackModes[index] = FeedbackInPlace
			b.feedback = &feedbackBuffer{index: index}
		default:
			plan.feedbackModes[index] = FeedbackDoubleBuffered
			b.feedback = &feedbackBuffer{index: index, isSecond: true}
		}
	}
}

// bufferBinding holds every slice through which an instance accesses a feedbackBuffer.
type bufferBinding struct {
	data       []byte
	references []bufferReference
}

type bufferReference struct {
	slice *[]byte
	value *Value
}

func (in *Instance) getBufferBinding(buffer feedbackBuffer) *bufferBinding {
	if buffer.isSecond {
		return &in.feedbackBindings[buffer.index][1]
	}
	return &in.feedbackBindings[buffer.index][0]
}

// collectFeedbackReferences sets in.feedbackBindings.
func (in *Instance) collectFeedbackReferences() {
	in.feedbackBindings = make([][2]bufferBinding, len(in.Feedback))
	addReference := func(v *Value, slice *[]byte) {
		if v != nil && v.storage == feedbackStorage {
			binding := in.getBufferBinding(*v.feedback)
			binding.references = append(binding.references, bufferReference{slice, v})
		}
	}
	for _, v := range in.values {
		addReference(v, &in.Array(v).Data)
	}
	for i := range in.boundNodes {
		b := &in.boundNodes[i]
		for position, v := range b.node.Inputs {
			addReference(v, &b.frame.In[position])
		}
		for position, v := range b.node.Outputs {
			addReference(v, &b.frame.Out[position])
		}
	}
}

// BindFeedback gives the Feedback at index the buffer of its state, and the second one that FeedbackDoubleBuffered needs.
// Every Feedback must be bound before Invoke.
func (in *Instance) BindFeedback(index int, state, second []byte) {
	for i, data := range [2][]byte{state, second} {
		binding := &in.feedbackBindings[index][i]
		if unsafe.SliceData(binding.data) == unsafe.SliceData(data) {
			continue
		}
		binding.data = data
		for _, reference := range binding.references {
			v := reference.value
			*reference.slice = data[v.offset:][:v.StorageBytes:v.StorageBytes]
		}
	}
}
